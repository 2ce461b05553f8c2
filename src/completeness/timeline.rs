//! Every hole in an archive, whatever is asked of it, from the signed reports.
//!
//! Each writer's reports are judged on their own, as a [`Watch`]. Where one ends, another on the same node may follow
//! it. What is left is the time that no writer accounts for.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};

use super::hole::{EVERY_NODE, Hole, HoleReason};
use super::lost_manifests;
use super::watch::{FollowedTables, Watch};
use crate::catalog::Catalog;
use crate::clock::{after, is_plausible};
use crate::format::ids::WriterId;
use crate::format::manifest::{ManifestKind, Report, TimeRange};
use crate::provenance::{Origin, Tally};

#[derive(Default)]
pub(super) struct Timeline {
    pub gaps: Vec<Hole>,
    pub rejected: Vec<Hole>,
    pub silences: Vec<Hole>,
    /// For each running agent, the time after its last report.
    pub not_yet_reported: Vec<Hole>,
    /// By node, from each writer's first report to its last.
    pub reported: BTreeMap<String, Vec<TimeRange>>,
    /// By writer, the time that it accounts for, with reports or with silences.
    accounted: BTreeMap<WriterId, TimeRange>,
    /// From the first import to the last.
    imported: Option<TimeRange>,
    followed: FollowedTables,
}

/// Whether a report's times can be believed.
fn has_right_clock(report: &Report, now: Timestamp) -> bool {
    report.clock_error.is_none()
        && is_plausible(report.since, now)
        && is_plausible(report.sealed, now)
}

/// What none of the ranges covers, from the start of the first onwards.
fn uncovered(mut ranges: Vec<TimeRange>) -> Vec<TimeRange> {
    ranges.sort_by_key(|range| range.0);
    let Some(mut covered_to) = ranges.first().map(|range| range.1) else {
        return Vec::new();
    };
    let mut holes = Vec::new();
    for TimeRange(from, to) in ranges {
        if from > covered_to {
            holes.push(TimeRange(covered_to, from));
        }
        covered_to = covered_to.max(to);
    }
    if covered_to < Timestamp::MAX {
        holes.push(TimeRange(covered_to, Timestamp::MAX));
    }
    holes
}

/// The parts of `range` that none of `others` covers.
fn uncovered_part(range: TimeRange, others: &[TimeRange]) -> impl Iterator<Item = TimeRange> {
    let holes = uncovered([others, &[TimeRange(range.0, range.0)]].concat()).into_iter();
    holes
        .map(move |hole| TimeRange(hole.0.max(range.0), hole.1.min(range.1)))
        .filter(|part| part.0 < part.1)
}

impl Timeline {
    /// A node that is `expected` must go on being watched, even after a clean stop.
    pub fn of(catalog: &Catalog, expected: &[String]) -> Self {
        let followed = catalog
            .policies
            .iter()
            .map(|(digest, policy)| (*digest, policy.followed_tables()))
            .collect();
        let mut timeline = Self::default();
        let mut watches_by_node = BTreeMap::<&str, Vec<Watch<'_>>>::new();
        for reports in catalog.reports.chunk_by(|a, b| a.writer == b.writer) {
            timeline.add_recorded_holes(reports);
            if let Some(watch) = timeline.add_writer(reports, catalog.now, &followed) {
                watches_by_node.entry(watch.node()).or_default().push(watch);
            }
        }
        for (node, watches) in watches_by_node {
            timeline.add_node(watches, catalog, expected.iter().any(|name| name == node));
        }
        timeline.followed = followed;
        timeline.add_unwatched_time();
        timeline.add_missing_rows(catalog);
        timeline
    }

    /// The first moment for which the archive speaks.
    pub fn start(&self) -> Option<Timestamp> {
        let watched = self.reported.values().flatten().map(|range| range.0).min();
        watched.or(self.imported.map(|range| range.0))
    }

    /// The gaps and rejections that one writer has recorded. They count whatever its clock said.
    fn add_recorded_holes(&mut self, reports: &[Report]) {
        let mut read_to = HashMap::new();
        for report in reports {
            for tally in &report.sources {
                for gap in &tally.gaps {
                    let hole = Hole::new(
                        &report.node,
                        HoleReason::Recorded(gap.reason),
                        gap.from,
                        gap.to,
                    );
                    self.gaps.push(hole.of_source(tally));
                }
                let read_before = read_to.insert(&tally.origin, tally.read_to).flatten();
                self.add_rejections(report, tally, read_before);
            }
        }
    }

    /// `read_before` is how far the source had been read at the writer's previous report.
    fn add_rejections(&mut self, report: &Report, tally: &Tally, read_before: Option<Timestamp>) {
        // An archiver's own. A forged message was no record, and a bad batch is also a gap.
        if tally.origin == Origin::Node {
            return;
        }
        let hole = |from: Option<Timestamp>, to, lines| {
            // An imported record can be about any earlier time.
            let from = from.filter(|_| !matches!(tally.origin, Origin::Import { .. }));
            Hole {
                lines: Some(lines),
                ..Hole::new(&report.node, HoleReason::Rejected, from, to).of_source(tally)
            }
        };

        let mut undated = tally.rejected;
        for rejected in &tally.rejections {
            let mut printed = TimeRange(rejected.from, rejected.to);
            if printed.is_wild(report.sealed) {
                printed = printed.union(TimeRange(report.since, report.sealed));
            }
            let hole = hole(Some(printed.0), printed.1, rejected.lines);
            self.rejected.push(match &rejected.table {
                Some(table) => hole.of_table(table),
                None => hole,
            });
            undated = undated.saturating_sub(rejected.lines);
        }
        if undated > 0 {
            self.rejected
                .push(hole(read_before, report.sealed, undated));
        }
    }

    /// Returns its watch, unless it only imported or never had a right clock.
    fn add_writer<'a>(
        &mut self,
        reports: &'a [Report],
        now: Timestamp,
        followed: &'a FollowedTables,
    ) -> Option<Watch<'a>> {
        let mut believed = Vec::new();
        let mut doubted = Vec::new();
        for report in reports {
            match (report.kind, has_right_clock(report, now)) {
                (ManifestKind::Import, true) => {
                    let time = TimeRange(report.since, report.sealed);
                    self.imported = Some(self.imported.map_or(time, |earlier| earlier.union(time)));
                }
                (ManifestKind::Import, false) => {}
                (_, true) => believed.push(report),
                (_, false) => doubted.push(report),
            }
        }

        self.add_wrong_clock(
            &doubted,
            believed.first().map(|report| report.since),
            now,
            followed,
        );
        let last = believed
            .iter()
            .copied()
            .max_by_key(|report| report.sealed)?;
        Some(Watch {
            reports: believed,
            last,
            had_wrong_clock: !doubted.is_empty(),
            followed,
        })
    }

    /// The silence of a writer whose clock was wrong from its start, until it was `right_from`, if ever. A later spell
    /// shows as a break between the reports that are believed.
    fn add_wrong_clock(
        &mut self,
        doubted: &[&Report],
        right_from: Option<Timestamp>,
        now: Timestamp,
        followed: &FollowedTables,
    ) {
        let Some(last) = doubted.last() else { return };
        let watch = Watch {
            reports: doubted.to_vec(),
            last,
            had_wrong_clock: true,
            followed,
        };
        let corrected = |report: &Report, time| {
            Some(after(time, SignedDuration::from_secs(report.clock_error?)))
        };
        let began = doubted
            .iter()
            .filter_map(|report| corrected(report, report.since))
            .min();
        let is_over = watch.has_stopped() && !watch.has_open_sources();
        let span = match right_from {
            Some(to) => began.map(|from| TimeRange(from, to)),
            None if is_over => began
                .zip(corrected(last, last.sealed))
                .map(|(from, to)| TimeRange(from, to)),
            // With no true time to go by, all that is known is that nothing vouches for the present.
            None => Some(TimeRange(began.unwrap_or(now), Timestamp::MAX)),
        };
        if let Some(TimeRange(from, to)) = span.filter(|span| span.0 < span.1) {
            self.silences
                .push(watch.silence(HoleReason::WrongClock, Some(from), to, &[last]));
        }
    }

    fn add_node(&mut self, mut watches: Vec<Watch<'_>>, catalog: &Catalog, is_expected: bool) {
        watches.sort_by_key(|watch| watch.first().since);
        // Each watch takes over from at most one other, so watches that ran side by side are judged apart.
        let mut successors: Vec<Option<&Watch<'_>>> = vec![None; watches.len()];
        for (place, next) in watches.iter().enumerate() {
            let is_free = |earlier: &usize| {
                successors[*earlier].is_none() && watches[*earlier].may_be_followed_by(next)
            };
            let likelihood = |earlier: &usize| {
                let watch = &watches[*earlier];
                (
                    watch.is_continued_by(next),
                    watch.shares_a_pod_with(next),
                    watch.last.sealed,
                )
            };
            if let Some(earlier) = (0..place).filter(is_free).max_by_key(likelihood) {
                successors[earlier] = Some(next);
            }
        }

        for (watch, successor) in watches.iter().zip(successors) {
            self.silences.extend(watch.silences_within());
            let accounted_to = match successor {
                Some(next) => {
                    if !watch.is_continued_by(next) {
                        self.silences.push(watch.silence_until(next));
                    }
                    next.first().since
                }
                None => self.add_last_watch(watch, catalog, is_expected),
            };
            let since = watch.first().since;
            self.reported
                .entry(watch.node().to_owned())
                .or_default()
                .push(TimeRange(since, watch.last.sealed));
            self.accounted
                .insert(watch.last.writer.clone(), TimeRange(since, accounted_to));
        }
    }

    /// For a watch that no other follows. Returns the time up to which it accounts for its node.
    fn add_last_watch(
        &mut self,
        watch: &Watch<'_>,
        catalog: &Catalog,
        is_expected: bool,
    ) -> Timestamp {
        if watch.is_running(catalog.now, catalog.is_relayed) {
            self.silences.extend(watch.backlogs());
            let pending = watch.silence(
                HoleReason::NotYetReported,
                Some(watch.last.sealed),
                Timestamp::MAX,
                &[watch.last],
            );
            self.not_yet_reported.push(pending.tolerable_if(true));
        } else if watch.has_stopped() && !watch.has_open_sources() && !is_expected {
            // The node has left the cluster.
            return watch.last.sealed;
        } else {
            self.silences.push(watch.final_silence());
        }
        Timestamp::MAX
    }

    /// The time after the archive's start in which it had no agent at all.
    fn add_unwatched_time(&mut self) {
        for TimeRange(from, to) in uncovered(self.accounted.values().copied().collect()) {
            let reason = if to == Timestamp::MAX {
                HoleReason::AfterLastManifest
            } else {
                HoleReason::BetweenChains
            };
            self.silences
                .push(Hole::new(EVERY_NODE, reason, Some(from), to).tolerable_if(true));
        }
        if let Some(TimeRange(first, last)) = self.imported.filter(|_| self.accounted.is_empty()) {
            let followed: BTreeSet<String> = self.followed.values().flatten().cloned().collect();
            if !followed.is_empty() {
                let silence =
                    Hole::new(EVERY_NODE, HoleReason::NoChain, Some(first), Timestamp::MAX);
                self.silences.push(Hole {
                    tables: followed,
                    ..silence
                });
            }
            let pending = Hole::new(
                EVERY_NODE,
                HoleReason::AfterLastManifest,
                Some(last),
                Timestamp::MAX,
            );
            self.not_yet_reported.push(pending.tolerable_if(true));
        }
    }

    /// Rows that were signed and can't be read are a gap where those rows were.
    fn add_missing_rows(&mut self, catalog: &Catalog) {
        let unfinished = catalog
            .unfinished
            .iter()
            .map(|(node, rows)| (node.as_str(), HoleReason::UnfinishedUpload, rows));
        let lost = catalog
            .lost
            .iter()
            .map(|rows| (EVERY_NODE, HoleReason::AcknowledgedLoss, rows));
        for (node, reason, rows) in unfinished.chain(lost) {
            let TimeRange(from, to) = rows
                .times()
                .fold(TimeRange(rows.first, rows.last), TimeRange::union);
            self.gaps
                .push(Hole::new(node, reason, Some(from), to).of_table(&rows.table));
        }
        self.gaps.extend(lost_manifests::gaps(catalog));
    }

    /// When agents ran under a policy that did not bind the table. Nodes that never bind it have another job.
    pub fn not_collected(&self, catalog: &Catalog, table: &str) -> Vec<Hole> {
        if !self.followed.values().any(|tables| tables.contains(table)) {
            return Vec::new();
        }
        let binds = |report: &Report| {
            self.followed
                .get(&report.policy)
                .is_none_or(|tables| tables.contains(table))
        };
        let mut by_node = BTreeMap::<&str, Vec<&Report>>::new();
        for report in catalog
            .reports
            .iter()
            .filter(|report| report.kind != ManifestKind::Import)
        {
            if has_right_clock(report, catalog.now) {
                by_node.entry(&report.node).or_default().push(report);
            }
        }
        by_node.retain(|_, reports| reports.iter().any(|report| binds(report)));

        let hole = |node: &str, from, to| {
            Hole::new(node, HoleReason::NotCollected, Some(from), to).of_table(table)
        };
        let mut holes = Vec::new();
        let mut accounted = Vec::new();
        for (node, reports) in by_node {
            let mut collecting = Vec::new();
            let mut never_collecting = Vec::new();
            for reports in reports.chunk_by(|a, b| a.writer == b.writer) {
                let range = self.accounted[&reports[0].writer];
                accounted.push(range);
                if !reports.iter().any(|report| binds(report)) {
                    never_collecting.push(range);
                    continue;
                }

                collecting.push(range);
                let runs: Vec<_> = reports
                    .chunk_by(|a, b| binds(a) == binds(b))
                    .map(|run| run[0])
                    .collect();
                for (place, first) in runs.iter().enumerate().filter(|(_, first)| !binds(first)) {
                    holes.push(hole(
                        node,
                        first.since,
                        runs.get(place + 1).map_or(range.1, |next| next.since),
                    ));
                }
            }
            // A writer that never binds it has another job only while one that does runs beside it.
            for range in never_collecting {
                holes.extend(
                    uncovered_part(range, &collecting)
                        .map(|TimeRange(from, to)| hole(node, from, to)),
                );
            }
        }

        // The time in which only other nodes ran.
        let unwatched = uncovered(self.accounted.values().copied().collect());
        if let Some(start) = self.start().filter(|_| !self.accounted.is_empty()) {
            accounted.push(TimeRange(start, start));
            let ranges = uncovered(accounted)
                .into_iter()
                .filter(|range| !unwatched.contains(range));
            holes.extend(ranges.map(|TimeRange(from, to)| hole(EVERY_NODE, from, to)));
        }
        holes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(from: i64, to: i64) -> TimeRange {
        TimeRange(
            Timestamp::from_second(from).unwrap(),
            Timestamp::from_second(to).unwrap(),
        )
    }

    #[test]
    fn what_no_range_covers_lies_between_and_after_them() {
        let after_all = TimeRange(range(0, 40).1, Timestamp::MAX);
        assert_eq!(
            uncovered(vec![range(30, 40), range(0, 20), range(5, 10)]),
            [range(20, 30), after_all]
        );
        assert_eq!(
            uncovered(vec![
                range(0, 20),
                TimeRange(range(0, 20).1, Timestamp::MAX)
            ]),
            []
        );
    }
}
