//! Finds the time that a set of ranges leaves out.

use super::hole::ONGOING;
use crate::format::manifest::TimeRange;

/// The time that is in none of the ranges, from the start of the earliest onwards.
pub(super) fn time_outside(mut ranges: Vec<TimeRange>) -> Vec<TimeRange> {
    ranges.sort_by_key(|range| range.start());
    let Some(earliest) = ranges.first() else {
        return Vec::new();
    };

    let mut outside = Vec::new();
    let mut reached = earliest.end();
    for TimeRange(from, to) in ranges {
        if from > reached {
            outside.push(TimeRange(reached, from));
        }
        reached = reached.max(to);
    }
    if reached < ONGOING {
        outside.push(TimeRange(reached, ONGOING));
    }
    outside
}

/// The parts of `range` that are in none of `others`.
pub(super) fn parts_outside(range: TimeRange, others: &[TimeRange]) -> Vec<TimeRange> {
    // The extra moment makes the search begin no later than `range` does.
    let mut ranges = others.to_vec();
    ranges.push(TimeRange::at(range.start()));

    time_outside(ranges)
        .into_iter()
        .map(|outside| outside.intersection(range))
        .filter(|part| part.has_length())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::manifest::testing::{at, range};

    #[test]
    fn what_no_range_covers_lies_between_and_after_them() {
        assert_eq!(
            time_outside(vec![range(30, 40), range(0, 20), range(5, 10)]),
            [range(20, 30), TimeRange(at(40), ONGOING)]
        );
        assert_eq!(
            time_outside(vec![range(0, 20), TimeRange(at(20), ONGOING)]),
            []
        );
    }

    #[test]
    fn a_range_keeps_its_parts_before_and_after_the_others() {
        assert_eq!(
            parts_outside(range(0, 50), &[range(10, 20), range(60, 70)]),
            [range(0, 10), range(20, 50)]
        );
        assert_eq!(parts_outside(range(10, 20), &[range(0, 50)]), []);
    }
}
