//! Searches a buffer of many lines for needles in one pass.
//!
//! Each needle's search runs ahead to its next hit, so no byte is searched twice, and the lines
//! before the nearest hit cost one comparison each. Where every line is a hit, most of them are let
//! through with no search. Like the rest of the prefilter, this only chooses which lines are
//! judged, and so can't admit anything.

use std::ops::Range;

use super::needles::{Needles, Quoting};

/// This stands for the hit of a needle that is nowhere in the rest of the buffer.
const NO_HIT: usize = usize::MAX;
/// A caller may pass over lines without asking about each. Hits this far apart are not in a row.
const LONG_GAP: usize = 1 << 10;
/// After this many hits in a row, the lines in the next [`UNSEARCHED_BYTES`] count as hits.
const HITS_IN_DENSE_LOG: usize = 8;
const UNSEARCHED_BYTES: usize = 32 << 10;

/// How far one buffer has been searched for one gate's needles. Each buffer needs a new one.
#[derive(Default)]
pub struct Scan {
    /// The offset of the next hit of each needle, and then of an escape. It is empty until the
    /// first search.
    hits: Vec<usize>,
    /// The least of `hits`. It stays 0 if any line may be a record.
    nearest: usize,
    /// How many lines in a row have been found to have a hit.
    hits_in_a_row: usize,
    /// Any line that starts before this offset counts as a hit.
    unsearched_until: usize,
}

impl Scan {
    /// False only if no hit starts in `line`. Lines must be asked about in order.
    #[inline]
    pub(super) fn has_hit_in(
        &mut self,
        needles: &Needles,
        buffer: &[u8],
        line: Range<usize>,
    ) -> bool {
        if line.start < self.unsearched_until {
            return true;
        }
        if self.nearest < line.end {
            self.search_from(needles, buffer, line.start);
        }
        if self.nearest >= line.end {
            self.hits_in_a_row = 0;
            return false;
        }

        self.hits_in_a_row += 1;
        if self.hits_in_a_row == HITS_IN_DENSE_LOG {
            self.hits_in_a_row = 0;
            self.unsearched_until = line.end + UNSEARCHED_BYTES;
        }
        true
    }

    /// An offset such that no hit starts between `from` and it.
    #[inline]
    pub(super) fn next_hit(&mut self, needles: &Needles, buffer: &[u8], from: usize) -> usize {
        if from < self.unsearched_until {
            return from;
        }
        if self.nearest <= from {
            self.search_from(needles, buffer, from);
        }
        if self.nearest > from + LONG_GAP {
            self.hits_in_a_row = 0;
        }
        self.nearest
    }

    /// Searches again for each needle whose hit lies before `from`.
    fn search_from(&mut self, needles: &Needles, buffer: &[u8], from: usize) {
        let Some(finders) = needles.finders(Quoting::AsPrinted) else {
            return;
        };
        let is_first_search = self.hits.is_empty();
        self.hits.resize(finders.len() + 1, 0);

        let rest = &buffer[from..];
        for (index, hit) in self.hits.iter_mut().enumerate() {
            if is_first_search || *hit < from {
                let found = match finders.get(index) {
                    Some(finder) => finder.find(rest),
                    None => needles.find_escape(rest),
                };
                *hit = found.map_or(NO_HIT, |at| from + at);
            }
        }
        self.nearest = self.hits.iter().copied().min().unwrap_or(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::testing::schema;

    #[test]
    fn a_scan_of_a_log_that_is_not_dense_agrees_with_searching_each_line_alone() {
        let needles = Needles::new([&schema()].into_iter());
        let choices = ["\"audit\"\n", "noise\n", "\n", "\\u0061\n", "\\u003c\n"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut lines: Vec<_> = (0..500).map(|_| choices[random.usize(..5)]).collect();
        for line in lines.iter_mut().step_by(HITS_IN_DENSE_LOG) {
            *line = "noise\n";
        }
        let buffer = lines.concat();

        let mut scan = Scan::default();
        let mut start = 0;
        for line in lines {
            let end = start + line.len();
            assert_eq!(
                scan.has_hit_in(&needles, buffer.as_bytes(), start..end),
                needles.any_in(line.as_bytes(), Quoting::AsPrinted),
            );
            start = end;
        }
    }

    #[test]
    fn a_dense_stretch_is_let_through_and_the_search_goes_on_after_it() {
        let needles = Needles::new([&schema()].into_iter());
        let mut lines = vec!["\"audit\"\n"; HITS_IN_DENSE_LOG];
        lines.extend(["a noise\n"; UNSEARCHED_BYTES / 8 + 2]);
        lines.push("\"audit\"\n");
        let buffer = lines.concat();

        let mut scan = Scan::default();
        let is_hit =
            |line: usize| scan.has_hit_in(&needles, buffer.as_bytes(), 8 * line..8 * line + 8);
        let hits: Vec<bool> = (0..lines.len()).map(is_hit).collect();

        let (dense, rest) = hits.split_at(hits.len() - 3);
        assert!(dense.iter().all(|is_hit| *is_hit));
        assert_eq!(rest, [false, false, true]);
    }
}
