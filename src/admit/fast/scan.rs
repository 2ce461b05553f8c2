//! Searches a buffer of many lines for needles in one pass.
//!
//! Each needle's search runs ahead to its next hit, so no byte is searched twice, and the lines
//! before the nearest hit cost one comparison each. Like the rest of the prefilter, this only
//! chooses which lines are judged, and so can't admit anything.

use std::ops::Range;

use super::needles::{Needles, Quoting};

/// This stands for the hit of a needle that is nowhere in the rest of the buffer.
const NO_HIT: usize = usize::MAX;

/// How far one buffer has been searched for one gate's needles. Each buffer needs a new one.
#[derive(Default)]
pub struct Scan {
    /// The offset of the next hit of each needle, and then of an escape. It is empty until the
    /// first search.
    hits: Vec<usize>,
    /// The least of `hits`. It stays 0 if any line may be a record.
    nearest: usize,
}

impl Scan {
    /// Whether a hit starts in `line`. Lines must be asked about in order.
    #[inline]
    pub(super) fn has_hit_in(
        &mut self,
        needles: &Needles,
        buffer: &[u8],
        line: Range<usize>,
    ) -> bool {
        if self.nearest >= line.end {
            return false;
        }
        self.search_from(needles, buffer, line.start);
        self.nearest < line.end
    }

    /// An offset such that no hit starts between `from` and it.
    #[inline]
    pub(super) fn next_hit(&mut self, needles: &Needles, buffer: &[u8], from: usize) -> usize {
        if self.nearest <= from {
            self.search_from(needles, buffer, from);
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
    fn a_scan_agrees_with_searching_each_line_alone() {
        let needles = Needles::new([&schema()].into_iter());
        let choices = ["\"audit\"\n", "noise\n", "\n", "\\u0061\n", "\\u003c\n"];
        let mut random = fastrand::Rng::with_seed(1);
        let lines: Vec<_> = (0..500).map(|_| choices[random.usize(..5)]).collect();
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
}
