//! The silences of one table alone, in which agents ran under a policy that did not bind it.
//!
//! A node that never binds the table has another job, so it has no such silence. But the time in
//! which only nodes like that ran is one, on every node.

use std::collections::BTreeMap;

use super::hole::{EVERY_NODE, Hole, HoleReason};
use super::ranges::{parts_outside, time_outside};
use super::timeline::Timeline;
use super::wrong_clock::has_right_clock;
use crate::format::manifest::{ManifestKind, Report, TimeRange};

/// Every time at which `table` was not collected. A table that no policy follows has none, since
/// only imports fill it.
pub(super) fn silences(timeline: &Timeline<'_>, table: &str) -> Vec<Hole> {
    let followed = timeline.input.followed;
    if !followed.values().any(|tables| tables.contains(table)) {
        return Vec::new();
    }

    let collection = TableCollection { timeline, table };
    let mut silences = Vec::new();
    let mut accounted = Vec::new();
    for (node, reports) in collection.reports_of_collecting_nodes() {
        let writers: Vec<_> = reports.chunk_by(|a, b| a.writer == b.writer).collect();
        for range in collection.lapses_on_node(&writers) {
            silences.push(collection.silence(node, range));
        }
        for writer in writers {
            accounted.push(collection.accounted_by(writer));
        }
    }

    for range in collection.time_of_other_nodes_alone(accounted) {
        silences.push(collection.silence(EVERY_NODE, range));
    }
    silences
}

/// A timeline, as it bears on one table.
struct TableCollection<'a> {
    timeline: &'a Timeline<'a>,
    table: &'a str,
}

impl<'a> TableCollection<'a> {
    /// Whether the report's policy binds the table. One that is unknown may.
    fn is_bound_in(&self, report: &Report) -> bool {
        let tables = self.timeline.input.followed.get(&report.policy);
        tables.is_none_or(|tables| tables.contains(self.table))
    }

    fn is_ever_bound_in(&self, reports: &[&Report]) -> bool {
        reports.iter().any(|report| self.is_bound_in(report))
    }

    /// The reports that make up the watches of each node that has ever bound the table.
    fn reports_of_collecting_nodes(&self) -> BTreeMap<&'a str, Vec<&'a Report>> {
        let input = self.timeline.input;
        let mut by_node = BTreeMap::<&str, Vec<&Report>>::new();
        for report in input.reports {
            if report.kind != ManifestKind::Import && has_right_clock(report, input.now) {
                by_node.entry(&report.node).or_default().push(report);
            }
        }
        by_node.retain(|_, reports| self.is_ever_bound_in(reports));
        by_node
    }

    /// The time that the writer of these reports accounts for.
    fn accounted_by(&self, reports: &[&Report]) -> TimeRange {
        self.timeline.accounted[&reports[0].writer]
    }

    /// When one node did not bind the table, from the reports of each of its writers.
    fn lapses_on_node(&self, writers: &[&[&Report]]) -> Vec<TimeRange> {
        let mut lapses = Vec::new();
        let mut collecting = Vec::new();
        let mut never_collecting = Vec::new();
        for reports in writers {
            if self.is_ever_bound_in(reports) {
                collecting.push(self.accounted_by(reports));
                lapses.extend(self.lapses_of_writer(reports));
            } else {
                never_collecting.push(self.accounted_by(reports));
            }
        }

        // A writer that never binds it has another job only while one that does runs beside it.
        for range in never_collecting {
            lapses.extend(parts_outside(range, &collecting));
        }
        lapses
    }

    /// From each report at which a writer was no longer binding the table, until it did again.
    fn lapses_of_writer(&self, reports: &[&Report]) -> Vec<TimeRange> {
        let mut lapses = Vec::new();
        let mut unbound_since = None;
        for report in reports {
            if !self.is_bound_in(report) {
                unbound_since = unbound_since.or(Some(report.since));
            } else if let Some(from) = unbound_since.take() {
                lapses.push(TimeRange(from, report.since));
            }
        }
        if let Some(from) = unbound_since {
            lapses.push(TimeRange(from, self.accounted_by(reports).end()));
        }
        lapses
    }

    /// The time in which only nodes that never bind the table ran. `accounted` is the time that the
    /// writers of the other nodes account for.
    fn time_of_other_nodes_alone(&self, mut accounted: Vec<TimeRange>) -> Vec<TimeRange> {
        if self.timeline.accounted.is_empty() {
            return Vec::new();
        }
        let Some(start) = self.timeline.start() else {
            return Vec::new();
        };

        // The extra moment makes the search begin at the archive's start.
        accounted.push(TimeRange::at(start));
        let mut ranges = time_outside(accounted);

        // A range with no agent at all is a silence of every table already.
        let unwatched = self.timeline.unwatched_time();
        ranges.retain(|range| !unwatched.contains(range));
        ranges
    }

    fn silence(&self, node: &str, TimeRange(from, to): TimeRange) -> Hole {
        Hole::new(node, HoleReason::NotCollected, Some(from), to).of_table(self.table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::completeness::timeline::TimelineInput;
    use crate::completeness::watch::FollowedTables;
    use crate::digest::Digest;
    use crate::format::manifest::testing::{TABLE, at, report};

    fn bound(since: i64, sealed: i64) -> Report {
        report(ManifestKind::Data, since, sealed)
    }

    fn unbound(since: i64, sealed: i64) -> Report {
        let mut report = bound(since, sealed);
        report.policy = Digest::of(b"another");
        report
    }

    fn not_collected(reports: &[Report]) -> Vec<Hole> {
        let followed = FollowedTables::from([
            (bound(0, 0).policy, [TABLE.to_owned()].into()),
            (unbound(0, 0).policy, ["another".to_owned()].into()),
        ]);
        let mut input = TimelineInput::for_test(reports, at(240));
        input.followed = &followed;
        silences(&Timeline::new(input), TABLE)
    }

    fn silence(node: &str, from: i64, to: i64) -> Hole {
        Hole::new(node, HoleReason::NotCollected, Some(at(from)), at(to)).of_table(TABLE)
    }

    #[test]
    fn a_table_is_not_collected_until_a_policy_binds_it_again() {
        let reports = [
            bound(0, 60),
            unbound(60, 120),
            unbound(120, 180),
            bound(180, 240),
        ];

        assert_eq!(not_collected(&reports), [silence("node", 60, 180)]);
    }

    #[test]
    fn a_node_with_another_job_counts_only_while_it_runs_alone() {
        let mut other = unbound(0, 240);
        other.writer = "other_1".into();
        other.node = "other".to_owned();

        let silences = not_collected(&[bound(100, 240), other]);

        assert_eq!(silences, [silence(EVERY_NODE, 0, 100)]);
    }
}
