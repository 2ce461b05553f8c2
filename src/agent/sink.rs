//! Joins `tail` to `admit`: an [`Admitter`] is the sink that the tailer feeds.
//!
//! This is where the bytes of a log become a [`RawLine`], which only `admit` can look inside.

use std::ops::Range;
use std::sync::Arc;

use crate::admit::{Admitter, GateId, RawLine, RejectionReason, Scan};
use crate::provenance::{Gap, LogId, Place, Tally};
use crate::tail::{LineDefect, LineSink, NoiseFilter};

impl NoiseFilter for Admitter {
    type Selection = GateId;
    type Search = Scan;

    fn select_schemas(&mut self, names: &[String]) -> GateId {
        self.gate(names)
    }

    #[inline]
    fn longest_line(&self) -> usize {
        self.max_line()
    }

    #[inline]
    fn end_of_noise(&self, gate: GateId, scan: &mut Scan, buffer: &[u8], from: usize) -> usize {
        self.next_hit(gate, scan, RawLine::new(buffer), from)
    }

    #[inline]
    fn wants_line_in(
        &self,
        gate: GateId,
        scan: &mut Scan,
        buffer: &[u8],
        line: Range<usize>,
    ) -> bool {
        self.may_be_record_in(gate, scan, RawLine::new(buffer), line)
    }

    #[inline]
    fn wants_line(&self, gate: GateId, line: &[u8]) -> bool {
        self.may_be_whole_record(gate, RawLine::new(line))
    }

    #[inline]
    fn wants_quoted_line(&self, gate: GateId, quoted: &[u8]) -> bool {
        self.may_be_quoted_record(gate, RawLine::new(quoted))
    }
}

impl LineSink for Admitter {
    #[inline]
    fn push_line(&mut self, gate: GateId, line: &[u8], place: Place<'_>, tally: &mut Tally) {
        let verdict = self.admit(gate, RawLine::new(line), place);
        self.count(verdict, place.time, tally);
    }

    fn push_defect(&mut self, defect: LineDefect, place: Place<'_>, tally: &mut Tally) {
        let reason = match defect {
            LineDefect::TooLong => RejectionReason::TooLong,
            LineDefect::Unframed => RejectionReason::Unframed,
        };
        let verdict = self.reject(reason, place);
        self.count(verdict, place.time, tally);
    }

    fn push_gap(&mut self, log: &Arc<LogId>, offset: u64, gap: &Gap) {
        self.add_gap(log, offset, gap);
    }

    fn is_whole_record(&self, line: &[u8]) -> bool {
        RawLine::new(line).is_whole_object()
    }

    fn buffered_bytes(&self) -> usize {
        self.pending_bytes()
    }
}
