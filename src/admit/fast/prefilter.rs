//! Tells which lines are surely noise, by SIMD search and without parsing them.
//!
//! This can't admit anything. It only lets a caller skip the judge, and a line that it lets through
//! is judged in full. What it must never do is skip a record or a rejection. So it lets through
//! every line that is too long to judge, and `needles` says why any other such line is found.

use std::ops::Range;

use super::needles::{Needles, Quoting};
use super::scan::Scan;
use crate::admit::gate::GateId;
use crate::admit::raw_line::RawLine;
use crate::policy::Schema;

/// What to search for in the lines of each gate.
pub struct Prefilter {
    /// Indexed by [`GateId`].
    needles: Vec<Needles>,
    max_line: usize,
}

impl Prefilter {
    /// A prefilter with no gates yet.
    pub fn new(max_line: usize) -> Self {
        Self {
            needles: Vec::new(),
            max_line,
        }
    }

    /// Adds the next gate, which admits these schemas.
    pub fn add_gate<'a>(&mut self, schemas: impl Iterator<Item = &'a Schema>) {
        self.needles.push(Needles::new(schemas));
    }

    /// False only if `line` is surely noise.
    #[inline]
    pub fn may_be_record(&self, gate: GateId, line: RawLine<'_>, quoting: Quoting) -> bool {
        let line = line.bytes();
        line.len() > self.max_line || self.needles[gate.0].any_in(line, quoting)
    }

    /// As [`Self::may_be_record`], for one of the lines of `buffer`. They must be asked in order.
    #[inline]
    pub fn may_be_record_in(
        &self,
        gate: GateId,
        scan: &mut Scan,
        buffer: RawLine<'_>,
        line: Range<usize>,
    ) -> bool {
        line.len() > self.max_line || scan.has_hit_in(&self.needles[gate.0], buffer.bytes(), line)
    }

    /// An offset in `buffer` such that no needle starts between `from` and it.
    #[inline]
    pub fn next_hit(
        &self,
        gate: GateId,
        scan: &mut Scan,
        buffer: RawLine<'_>,
        from: usize,
    ) -> usize {
        scan.next_hit(&self.needles[gate.0], buffer.bytes(), from)
    }
}
