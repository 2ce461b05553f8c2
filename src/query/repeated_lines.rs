//! Shows each line once, though a node that lost its state has stored it again.
//!
//! Such a node starts over as a new writer, and reads the logs that it still has from their start.
//! The reports say which bytes each writer read, so they tell which files may hold repeats, and a
//! table with no such file is read as it is stored. There are two cases:
//!
//! - A container's log keeps its `sink_file`, so a repeat has the same file and offset.
//! - A followed file gets a new `sink_file`, because its identity is random. A repeat then has the
//!   same node, path, offset and values.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::error::Result;
use datafusion::functions::string::expr_fn::split_part;
use datafusion::prelude::{DataFrame, ident, lit};
use jiff::SignedDuration;

use super::expressions::{ShownCopy, field_columns, first_by, is_among};
use crate::format::manifest::Report;
use crate::policy::{GAPS, REJECTIONS, Schema};
use crate::provenance::{Origin, Tally};

/// With more files than this to tell apart, it is quicker to treat all rows alike.
const MAX_LISTED_FILES: usize = 100;
/// A new writer has read what it found within this time.
const BACKLOG_TIME: SignedDuration = SignedDuration::from_hours(1);

/// The rows, with only the `shown` copy of each line that was stored more than once.
pub(super) fn without_repeated_lines(
    rows: DataFrame,
    schema: &Schema,
    shown: ShownCopy,
    reports: &[Report],
) -> Result<DataFrame> {
    if schema.name == GAPS {
        return Ok(rows);
    }

    let table = schema.table();
    let rows = without_lines_read_twice(rows, files_read_twice(reports, &table), shown)?;
    without_lines_found_again(rows, schema, files_found_again(reports, &table), shown)
}

fn without_lines_read_twice(
    rows: DataFrame,
    files: BTreeSet<&str>,
    shown: ShownCopy,
) -> Result<DataFrame> {
    if files.is_empty() {
        return Ok(rows);
    }
    if files.len() > MAX_LISTED_FILES {
        return one_row_for_each_line(rows, shown);
    }

    let is_suspect = is_among("sink_file", files);
    let suspects = rows.clone().filter(is_suspect.clone())?;
    let others = rows.filter(!is_suspect)?;
    one_row_for_each_line(suspects, shown)?.union(others)
}

fn one_row_for_each_line(rows: DataFrame, shown: ShownCopy) -> Result<DataFrame> {
    let line = vec![ident("sink_file"), ident("sink_offset")];
    let is_from_no_file = ident("sink_file").is_null();
    first_by(rows, line, shown.order(), is_from_no_file)
}

/// Leaves out each row of `files` that an earlier writer stored too. No other row is touched.
fn without_lines_found_again(
    rows: DataFrame,
    schema: &Schema,
    files: Vec<&str>,
    shown: ShownCopy,
) -> Result<DataFrame> {
    if files.is_empty() {
        return Ok(rows);
    }

    let path = split_part(ident("sink_file"), lit("#"), lit(1_i64));
    let mut line = vec![ident("sink_node"), path, ident("sink_offset")];
    line.extend(field_columns(schema));

    let is_found_again = is_among("sink_file", files);
    let mut earlier_writer_first = vec![is_found_again.clone().sort(true, false)];
    earlier_writer_first.extend(shown.order());
    first_by(rows, line, earlier_writer_first, !is_found_again)
}

/// The `sink_file`s of which two writers read the same bytes.
fn files_read_twice<'a>(reports: &'a [Report], table: &str) -> BTreeSet<&'a str> {
    // By file and then by writer, this holds the first offset and the last that were read.
    let mut ranges: BTreeMap<&str, BTreeMap<_, (u64, u64)>> = BTreeMap::new();
    for report in reports {
        for tally in report.sources.iter().filter(|tally| feeds(tally, table)) {
            for (file, &(from, to)) in &tally.ranges {
                let by_writer = ranges.entry(file).or_default();
                let (first, last) = by_writer.entry(&report.writer).or_insert((from, to));
                *first = from.min(*first);
                *last = to.max(*last);
            }
        }
    }

    let mut files = BTreeSet::new();
    for (file, by_writer) in ranges {
        if any_overlap(by_writer.into_values().collect()) {
            files.insert(file);
        }
    }
    files
}

/// Whether two of the ranges share a byte. A range doesn't include its end.
fn any_overlap(mut ranges: Vec<(u64, u64)>) -> bool {
    ranges.sort_unstable();
    let mut neighbours = ranges.iter().zip(ranges.iter().skip(1));
    neighbours.any(|((_, end), (next_start, _))| next_start < end)
}

/// The `sink_file`s of the followed files that a writer began with, on a path that an earlier
/// writer of its node had read.
fn files_found_again<'a>(reports: &'a [Report], table: &str) -> Vec<&'a str> {
    let mut reads = Vec::new();
    for report in reports {
        for tally in &report.sources {
            let is_followed_file = matches!(tally.origin, Origin::File { .. });
            if is_followed_file && !tally.ranges.is_empty() && feeds(tally, table) {
                reads.push((report, tally));
            }
        }
    }
    reads.sort_by_key(|(report, _)| report.since);

    let mut first_writers = BTreeMap::new();
    let mut first_reads = BTreeMap::new();
    let mut files = Vec::new();
    for (report, tally) in reads {
        let first_writer = *first_writers
            .entry((&report.node, &tally.origin))
            .or_insert(&report.writer);
        let first_read = *first_reads
            .entry((&report.writer, &tally.origin))
            .or_insert(report.since);

        let is_later_writer = first_writer != &report.writer;
        let is_backlog = report.since.duration_since(first_read) < BACKLOG_TIME;
        if is_later_writer && is_backlog {
            files.extend(tally.ranges.keys().map(String::as_str));
        }
    }
    files
}

/// Whether the source's lines can have become rows of the table. Any line can be rejected.
fn feeds(tally: &Tally, table: &str) -> bool {
    table == REJECTIONS || tally.tables.iter().any(|name| name == table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_that_goes_on_where_another_stopped_repeats_nothing() {
        assert!(!any_overlap(vec![]));
        assert!(!any_overlap(vec![(0, 10)]));
        assert!(!any_overlap(vec![(10, 20), (0, 10)]));
    }

    #[test]
    fn one_shared_byte_is_an_overlap_in_any_order() {
        assert!(any_overlap(vec![(9, 20), (0, 10)]));
        assert!(any_overlap(vec![(50, 60), (100, 110), (0, 100)]));
    }
}
