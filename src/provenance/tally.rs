//! The counts for one source in one period, which account for every line that was read.
//!
//! A tally has two kinds of field. Its counts, ranges, gaps and rejections are about the period,
//! and add up when periods are merged. The rest is the source's state at the period's end, which
//! carries over into the next.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::gap::Gap;
use super::origin::Origin;

/// Rejections that are at most this far apart are recorded as one interval.
const NEAR_REJECTIONS: SignedDuration = SignedDuration::from_mins(2);
/// Once a period has this many intervals of rejections, a table's last one is widened however far,
/// so that a manifest stays small.
const MAX_REJECTION_INTERVALS: usize = 16;

/// What was read from one source in one period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// The source.
    pub origin: Origin,
    /// The tables that it is bound to.
    pub tables: Vec<String>,
    /// Whether it may still print more. This is false once it has gone.
    pub open: bool,
    /// The time of the last line that was read, in this period or before.
    pub read_to: Option<Timestamp>,
    /// The time of the last row that was admitted, in this period or before.
    pub last_row: Option<Timestamp>,
    /// The bytes on disk that are still to be read.
    pub unread: u64,
    /// The lines that were read. This is `noise` + `rejected` + the sum of `admitted`.
    pub lines: u64,
    /// The lines that were no records.
    pub noise: u64,
    /// The lines that may have been records, and gave no row.
    pub rejected: u64,
    /// By table, the rows that were admitted.
    pub admitted: BTreeMap<String, u64>,
    /// By table, how many of those rows are partial: they had a withheld field or an unknown key.
    pub withheld: BTreeMap<String, u64>,
    /// By `sink_file`, the first byte that was read and the one after the last.
    pub ranges: BTreeMap<String, (u64, u64)>,
    /// The gaps that were found in the period. They may lie before it.
    pub gaps: Vec<Gap>,
    /// When the `rejected` lines were printed. The first release did not record this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejections: Vec<RejectionInterval>,
    /// Whether the source is there, and can't be listed or opened.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreadable: bool,
}

/// How far a source has been read. It is committed together with the rows that came from it.
#[derive(Serialize, Deserialize)]
pub struct Position {
    /// The source's counts so far in the open period.
    pub tally: Tally,
    /// Where to go on reading. Only `tail` looks inside. It is `None` once the source has ended.
    pub cursor: Option<Box<RawValue>>,
}

/// Lines that were rejected at about the same time, and for the same table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RejectionInterval {
    /// It is `None` if they matched no schema, and so may have been meant for any table of their
    /// source.
    pub table: Option<String>,
    /// The time of the earliest of them.
    pub from: Timestamp,
    /// The time of the latest of them.
    pub to: Timestamp,
    /// How many there are.
    pub lines: u64,
}

impl RejectionInterval {
    fn is_near(&self, from: Timestamp, to: Timestamp) -> bool {
        from.duration_since(self.to) <= NEAR_REJECTIONS
            && self.from.duration_since(to) <= NEAR_REJECTIONS
    }

    fn widen(&mut self, from: Timestamp, to: Timestamp, lines: u64) {
        self.from = self.from.min(from);
        self.to = self.to.max(to);
        self.lines += lines;
    }
}

impl Tally {
    /// The tally of an open source from which nothing has been read.
    pub fn new(origin: Origin, tables: Vec<String>) -> Self {
        Self {
            origin,
            tables,
            open: true,
            read_to: None,
            last_row: None,
            unread: 0,
            lines: 0,
            noise: 0,
            rejected: 0,
            admitted: BTreeMap::new(),
            withheld: BTreeMap::new(),
            ranges: BTreeMap::new(),
            gaps: Vec::new(),
            rejections: Vec::new(),
            unreadable: false,
        }
    }

    /// Starts the next period, and returns the one that ended.
    pub fn next_period(&mut self) -> Self {
        let mut next = Self::new(self.origin.clone(), self.tables.clone());
        next.take_state_from(self);
        std::mem::replace(self, next)
    }

    /// Whether nothing was read in the period, and no gap was found.
    pub fn is_blank(&self) -> bool {
        self.lines == 0 && self.ranges.is_empty() && self.gaps.is_empty()
    }

    /// Adds a later period of the same source.
    pub fn absorb(&mut self, later: &Self) {
        self.take_state_from(later);

        self.tables.extend(later.tables.iter().cloned());
        self.tables.sort();
        self.tables.dedup();

        self.lines += later.lines;
        self.noise += later.noise;
        self.rejected += later.rejected;
        for (table, rows) in &later.admitted {
            add_count(&mut self.admitted, table, *rows);
        }
        for (table, rows) in &later.withheld {
            add_count(&mut self.withheld, table, *rows);
        }

        for (file, (from, to)) in &later.ranges {
            self.add_range(file, *from, *to);
        }
        self.gaps.extend(later.gaps.iter().cloned());
        for interval in &later.rejections {
            self.absorb_rejections(interval);
        }
    }

    fn take_state_from(&mut self, other: &Self) {
        self.open = other.open;
        self.unread = other.unread;
        self.unreadable = other.unreadable;
        self.read_to = other.read_to.or(self.read_to);
        self.last_row = other.last_row.or(self.last_row);
    }

    fn absorb_rejections(&mut self, later: &RejectionInterval) {
        if let Some(last) = self.last_rejections_of(later.table.as_deref())
            && last.is_near(later.from, later.to)
        {
            last.widen(later.from, later.to, later.lines);
        } else {
            self.rejections.push(later.clone());
        }
    }

    fn last_rejections_of(&mut self, table: Option<&str>) -> Option<&mut RejectionInterval> {
        self.rejections
            .iter_mut()
            .rfind(|interval| interval.table.as_deref() == table)
    }

    /// Counts a rejected line that was printed at `time`. The caller counts it in `lines`.
    pub fn add_rejection(&mut self, table: Option<&str>, time: Timestamp) {
        self.rejected += 1;

        let is_full = self.rejections.len() >= MAX_REJECTION_INTERVALS;
        if let Some(last) = self.last_rejections_of(table)
            && (is_full || last.is_near(time, time))
        {
            last.widen(time, time, 1);
        } else {
            self.rejections.push(RejectionInterval {
                table: table.map(str::to_owned),
                from: time,
                to: time,
                lines: 1,
            });
        }
    }

    /// Counts lines that were no records, both as noise and in `lines`.
    #[inline]
    pub fn add_noise(&mut self, lines: u64) {
        self.lines += lines;
        self.noise += lines;
    }

    /// Widens the range that was read of `file`, to take in the bytes from `from` up to `to`.
    pub fn add_range(&mut self, file: &str, from: u64, to: u64) {
        if let Some((start, end)) = self.ranges.get_mut(file) {
            *start = from.min(*start);
            *end = to.max(*end);
        } else {
            self.ranges.insert(file.to_owned(), (from, to));
        }
    }

    /// Counts an admitted row, which is partial unless it `is_whole`. The caller counts it in
    /// `lines`.
    pub fn add_row(&mut self, table: &str, is_whole: bool) {
        add_count(&mut self.admitted, table, 1);
        if !is_whole {
            add_count(&mut self.withheld, table, 1);
        }
    }
}

/// This runs for each row, so it avoids the entry API, which would copy the name every time.
#[inline]
fn add_count(counts: &mut BTreeMap<String, u64>, table: &str, rows: u64) {
    if let Some(count) = counts.get_mut(table) {
        *count += rows;
    } else {
        counts.insert(table.to_owned(), rows);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    fn lines_by_interval(tally: &Tally) -> Vec<u64> {
        tally.rejections.iter().map(|run| run.lines).collect()
    }

    #[test]
    fn a_new_period_keeps_the_state_and_drops_the_counts() {
        let mut tally = Tally::new(Origin::Node, Vec::new());
        tally.add_noise(3);
        tally.unread = 7;
        tally.read_to = Some(at(5));
        let before = tally.clone();

        assert_eq!(tally.next_period(), before);
        assert!(tally.is_blank());
        assert_eq!(tally.unread, 7);
        assert_eq!(tally.read_to, Some(at(5)));
    }

    #[test]
    fn rejections_share_an_interval_if_they_are_near_and_of_one_table() {
        let mut tally = Tally::new(Origin::Node, Vec::new());
        tally.add_rejection(Some("a"), at(0));
        tally.add_rejection(None, at(1));
        tally.add_rejection(Some("a"), at(120));
        tally.add_rejection(Some("a"), at(241));

        assert_eq!(lines_by_interval(&tally), [2, 1, 1]);
    }

    #[test]
    fn past_the_limit_the_last_interval_takes_in_every_rejection() {
        let mut tally = Tally::new(Origin::Node, Vec::new());
        for hour in 0..100 {
            tally.add_rejection(None, at(hour * 3600));
        }

        assert_eq!(tally.rejections.len(), MAX_REJECTION_INTERVALS);
        assert_eq!(tally.rejections.last().unwrap().to, at(99 * 3600));
        assert_eq!(lines_by_interval(&tally).iter().sum::<u64>(), 100);
    }
}
