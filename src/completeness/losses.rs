//! The holes for which there is a signed record: gaps, rejections, and rows that can't be read.
//!
//! These count whatever their writer's clock said, and none of them is ever tolerated.

use std::collections::HashMap;

use jiff::Timestamp;

use super::hole::{EVERY_NODE, Hole, HoleReason};
use super::lost_manifests;
use crate::catalog::Catalog;
use crate::catalog::UnfinishedRows;
use crate::format::manifest::{Report, Rows, TimeRange};
use crate::provenance::{Origin, Tally};

/// All of an archive's gaps and rejections, in no particular order.
#[derive(Default)]
pub(super) struct Losses {
    /// The times from which records may have been lost.
    pub gaps: Vec<Hole>,
    /// The runs of rejected lines.
    pub rejected: Vec<Hole>,
}

impl Losses {
    /// Finds them in the reports, and in what the catalog could not read.
    pub fn find(catalog: &Catalog) -> Self {
        let mut losses = Self::default();
        for reports in catalog.reports.chunk_by(|a, b| a.writer == b.writer) {
            losses.add_writer(reports);
        }

        for UnfinishedRows { node, rows } in &catalog.unfinished {
            losses.add_missing_rows(node, HoleReason::UnfinishedUpload, rows);
        }
        for rows in &catalog.lost {
            losses.add_missing_rows(EVERY_NODE, HoleReason::AcknowledgedLoss, rows);
        }
        let gaps = lost_manifests::gaps(&catalog.lost_manifests, &catalog.reports);
        losses.gaps.extend(gaps);
        losses
    }

    /// Adds what one writer has recorded. Its reports are in order of time.
    fn add_writer(&mut self, reports: &[Report]) {
        let mut read_to_by_source = HashMap::new();
        for report in reports {
            for tally in &report.sources {
                for gap in &tally.gaps {
                    let reason = HoleReason::Recorded(gap.reason);
                    let hole = Hole::new(&report.node, reason, gap.from, gap.to);
                    self.gaps.push(hole.of_source(tally));
                }

                let read_before = read_to_by_source.insert(&tally.origin, tally.read_to);
                self.add_rejections(report, tally, read_before.flatten());
            }
        }
    }

    /// `read_before` is how far the source had been read when the writer last reported on it.
    fn add_rejections(&mut self, report: &Report, tally: &Tally, read_before: Option<Timestamp>) {
        // These are an archiver's own. A forged message was no record, and a bad batch is also
        // recorded as a gap.
        if tally.origin == Origin::Node {
            return;
        }

        let mut undated = tally.rejected;
        for interval in &tally.rejections {
            let mut printed = TimeRange(interval.from, interval.to);
            if printed.is_implausible(report.sealed) {
                printed = printed.union(report.period());
            }

            let TimeRange(from, to) = printed;
            let mut hole = rejection(report, tally, Some(from), to, interval.lines);
            if let Some(table) = &interval.table {
                hole = hole.of_table(table);
            }
            self.rejected.push(hole);
            undated = undated.saturating_sub(interval.lines);
        }

        // The first release only counted rejections, so they may lie anywhere in what it read.
        if undated > 0 {
            let hole = rejection(report, tally, read_before, report.sealed, undated);
            self.rejected.push(hole);
        }
    }

    /// Rows that were signed and can't be read are a gap where those rows were.
    fn add_missing_rows(&mut self, node: &str, reason: HoleReason, rows: &Rows) {
        let TimeRange(from, to) = rows.times().fold(rows.received(), TimeRange::union);
        let gap = Hole::new(node, reason, Some(from), to);
        self.gaps.push(gap.of_table(&rows.table));
    }
}

fn rejection(
    report: &Report,
    tally: &Tally,
    from: Option<Timestamp>,
    to: Timestamp,
    lines: u64,
) -> Hole {
    let mut hole = Hole::new(&report.node, HoleReason::Rejected, from, to).of_source(tally);
    hole.lines = Some(lines);

    // An imported record can be about any earlier time.
    if matches!(tally.origin, Origin::Import { .. }) {
        hole.from = None;
    }
    hole
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::manifest::ManifestKind::{Data, Import};
    use crate::format::manifest::testing::{at, pod, report, with_source};

    fn only_rejection(reports: &[Report]) -> Hole {
        let mut losses = Losses::default();
        losses.add_writer(reports);
        assert_eq!(losses.rejected.len(), 1);
        losses.rejected.remove(0)
    }

    #[test]
    fn a_rejection_with_no_time_lies_anywhere_in_what_its_report_read() {
        let mut earlier = pod("a");
        earlier.read_to = Some(at(45));
        let mut later = pod("a");
        later.rejected = 3;

        let hole = only_rejection(&[
            with_source(report(Data, 0, 60), earlier),
            with_source(report(Data, 60, 120), later),
        ]);

        assert_eq!(hole.from, Some(at(45)));
        assert_eq!(hole.to, at(120));
        assert_eq!(hole.lines, Some(3));
    }

    #[test]
    fn a_rejection_with_an_impossible_time_also_lies_in_its_report() {
        let mut tally = pod("a");
        tally.add_rejection(None, Timestamp::UNIX_EPOCH);

        let hole = only_rejection(&[with_source(report(Data, 0, 60), tally)]);

        assert_eq!(hole.to, at(60));
    }

    #[test]
    fn a_rejection_in_an_import_can_be_about_any_earlier_time() {
        let schema = "shop.refund.v1".to_owned();
        let mut tally = Tally::new(Origin::Import { schema }, Vec::new());
        tally.add_rejection(None, at(1));

        let hole = only_rejection(&[with_source(report(Import, 0, 2), tally)]);

        assert_eq!(hole.from, None);
    }
}
