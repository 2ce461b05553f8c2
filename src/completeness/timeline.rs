//! Every silence in an archive, whatever is asked of it, from the signed reports.
//!
//! Each writer's reports are judged on their own, as a [`Watch`]. Where one ends, another on the
//! same node may follow it. What is left is the time that no writer accounts for.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::hole::{EVERY_NODE, Hole, HoleReason, ONGOING};
use super::ranges::time_outside;
use super::watch::{FollowedTables, Watch};
use super::wrong_clock::{self, has_right_clock};
use crate::format::ids::WriterId;
use crate::format::manifest::{ManifestKind, Report, TimeRange};

/// All that a timeline is worked out from.
#[derive(Clone, Copy)]
pub(super) struct TimelineInput<'a> {
    /// The archive's reports, sorted by writer and then by time.
    pub reports: &'a [Report],
    /// The tables of each policy that those name.
    pub followed: &'a FollowedTables,
    /// The present, by the store's clock.
    pub now: Timestamp,
    /// Whether reports come through Kafka, and so are stored some time after they are sealed.
    pub is_relayed: bool,
    /// The nodes that must go on being watched, even after a clean stop.
    pub expected_nodes: &'a [String],
}

/// When each node was watched, and when it was not.
pub(super) struct Timeline<'a> {
    /// What it was worked out from.
    pub input: TimelineInput<'a>,
    /// The silences, in no particular order. None is marked as tolerated yet.
    pub silences: Vec<Hole>,
    /// The time after each running agent's last report, or after the last import if no agent ever
    /// ran. It is a silence only for a question whose window ends in it.
    pub not_yet_reported: Vec<Hole>,
    /// By node, the time from each writer's first report to its last, in order of their start.
    pub reported: BTreeMap<String, Vec<TimeRange>>,
    /// By writer, the time that it accounts for, with reports or with silences. Each writer that
    /// has a watch is here.
    pub accounted: BTreeMap<WriterId, TimeRange>,
    /// The time from the first import to the last.
    imported: Option<TimeRange>,
}

impl<'a> Timeline<'a> {
    /// Judges every writer, then every node, and then the archive as a whole.
    pub fn new(input: TimelineInput<'a>) -> Self {
        let mut timeline = Self {
            input,
            silences: Vec::new(),
            not_yet_reported: Vec::new(),
            reported: BTreeMap::new(),
            accounted: BTreeMap::new(),
            imported: None,
        };

        let mut watches_by_node = BTreeMap::<&str, Vec<Watch<'a>>>::new();
        for reports in input.reports.chunk_by(|a, b| a.writer == b.writer) {
            if let Some(watch) = timeline.add_writer(reports) {
                watches_by_node.entry(watch.node()).or_default().push(watch);
            }
        }
        for watches in watches_by_node.into_values() {
            timeline.add_node(watches);
        }

        timeline.add_unwatched_time();
        if timeline.accounted.is_empty()
            && let Some(imported) = timeline.imported
        {
            timeline.add_imports_alone(imported);
        }
        timeline
    }

    /// The first moment for which the archive speaks. Imports count only if no agent ever ran.
    pub fn start(&self) -> Option<Timestamp> {
        let watched = self.reported.values().flatten();
        let first_watched = watched.map(|range| range.start()).min();
        first_watched.or(self.imported.map(TimeRange::start))
    }

    /// The archive's own period: from its start to the present, less what is not yet due.
    pub fn period(&self) -> Option<TimeRange> {
        let start = self.start()?;
        let reported_by_all = self
            .not_yet_reported
            .iter()
            .filter(|pending| pending.reason == HoleReason::NotYetReported)
            .filter_map(|pending| pending.from)
            .min();
        let end = reported_by_all.unwrap_or(self.input.now);
        Some(TimeRange(start, end.max(start)))
    }

    /// The time after the first agent's start in which the archive had no agent at all.
    pub fn unwatched_time(&self) -> Vec<TimeRange> {
        time_outside(self.accounted.values().copied().collect())
    }

    /// Takes in one writer's imports, and its reports by a wrong clock. Returns its watch, unless
    /// those were all that it had.
    fn add_writer(&mut self, reports: &'a [Report]) -> Option<Watch<'a>> {
        let TimelineInput { now, followed, .. } = self.input;

        let mut believed = Vec::new();
        let mut doubted = Vec::new();
        for report in reports {
            if report.kind == ManifestKind::Import {
                self.add_import(report);
            } else if has_right_clock(report, now) {
                believed.push(report);
            } else {
                doubted.push(report);
            }
        }

        let had_wrong_clock = !doubted.is_empty();
        let right_from = believed.first().map(|report| report.since);
        if let Some(silence) = wrong_clock::initial_silence(doubted, right_from, now, followed) {
            self.silences.push(silence);
        }

        let last = *believed.iter().max_by_key(|report| report.sealed)?;
        Some(Watch {
            reports: believed,
            last,
            had_wrong_clock,
            followed,
        })
    }

    fn add_import(&mut self, report: &Report) {
        if has_right_clock(report, self.input.now) {
            let imported = self.imported.get_or_insert(report.period());
            *imported = imported.union(report.period());
        }
    }

    /// Takes in all the watches that have one node's name.
    fn add_node(&mut self, mut watches: Vec<Watch<'a>>) {
        watches.sort_by_key(|watch| watch.first().since);

        for (watch, successor) in watches.iter().zip(find_successors(&watches)) {
            self.silences.extend(watch.silences_within());
            let accounted_to = match successor {
                Some(next) => self.add_takeover(watch, next),
                None => self.add_last_watch(watch),
            };

            let period = watch.period();
            let reported = self.reported.entry(watch.node().to_owned()).or_default();
            reported.push(period);
            let accounted = TimeRange(period.start(), accounted_to);
            self.accounted.insert(watch.last.writer.clone(), accounted);
        }
    }

    /// Ends a watch that `next` follows. Returns the time up to which it accounts for its node.
    fn add_takeover(&mut self, watch: &Watch<'a>, next: &Watch<'a>) -> Timestamp {
        if !watch.is_continued_by(next) {
            self.silences.push(watch.silence_until(next));
        }
        next.first().since
    }

    /// Ends a watch that no other follows. Returns the time up to which it accounts for its node.
    fn add_last_watch(&mut self, watch: &Watch<'a>) -> Timestamp {
        let input = self.input;
        if watch.is_running(input.now, input.is_relayed) {
            self.silences.extend(watch.backlogs());
            self.not_yet_reported.push(watch.not_yet_reported());
            return ONGOING;
        }

        let is_expected = input.expected_nodes.iter().any(|name| name == watch.node());
        if watch.has_finished() && !is_expected {
            // The node has left the cluster.
            return watch.last.sealed;
        }

        self.silences.push(watch.final_silence());
        ONGOING
    }

    fn add_unwatched_time(&mut self) {
        for TimeRange(from, to) in self.unwatched_time() {
            let reason = if to == ONGOING {
                HoleReason::AfterLastManifest
            } else {
                HoleReason::BetweenChains
            };
            let silence = Hole::new(EVERY_NODE, reason, Some(from), to);
            self.silences.push(silence.tolerable());
        }
    }

    /// In an archive that has only imports, no agent ever filled the tables that need one, and
    /// nothing speaks for the time after the last import.
    fn add_imports_alone(&mut self, TimeRange(first, last): TimeRange) {
        let followed: BTreeSet<String> = self.input.followed.values().flatten().cloned().collect();
        if !followed.is_empty() {
            let mut silence = Hole::new(EVERY_NODE, HoleReason::NoChain, Some(first), ONGOING);
            silence.tables = followed;
            self.silences.push(silence);
        }

        let reason = HoleReason::AfterLastManifest;
        let pending = Hole::new(EVERY_NODE, reason, Some(last), ONGOING);
        self.not_yet_reported.push(pending.tolerable());
    }
}

/// How likely it is that one watch took over from another. The fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TakeoverLikelihood {
    is_continued: bool,
    shares_a_pod: bool,
    ended: Timestamp,
}

impl TakeoverLikelihood {
    fn between(earlier: &Watch<'_>, next: &Watch<'_>) -> Self {
        Self {
            is_continued: earlier.is_continued_by(next),
            shares_a_pod: earlier.shares_a_pod_with(next),
            ended: earlier.last.sealed,
        }
    }
}

/// For each of a node's watches, which are in order of their start, the one that took over from it.
///
/// Each watch takes over from at most one other, so watches that ran side by side are judged apart.
fn find_successors<'w, 'a>(watches: &'w [Watch<'a>]) -> Vec<Option<&'w Watch<'a>>> {
    let mut successors = vec![None; watches.len()];
    for (index, next) in watches.iter().enumerate() {
        let predecessor = (0..index)
            .filter(|&earlier| successors[earlier].is_none())
            .filter(|&earlier| watches[earlier].may_be_followed_by(next))
            .max_by_key(|&earlier| TakeoverLikelihood::between(&watches[earlier], next));
        if let Some(earlier) = predecessor {
            successors[earlier] = Some(next);
        }
    }
    successors
}

#[cfg(test)]
impl<'a> TimelineInput<'a> {
    /// An input in which no policy is known, no node is expected and nothing is relayed.
    pub fn for_test(reports: &'a [Report], now: Timestamp) -> Self {
        static NO_POLICIES: FollowedTables = FollowedTables::new();
        Self {
            reports,
            followed: &NO_POLICIES,
            now,
            is_relayed: false,
            expected_nodes: &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::manifest::ManifestKind::{Data, Start, Stop};
    use crate::format::manifest::testing::{at, pod, range, report, with_source};

    fn timeline(reports: &[Report], now: i64) -> Timeline<'_> {
        Timeline::new(TimelineInput::for_test(reports, at(now)))
    }

    fn reasons(timeline: &Timeline<'_>) -> Vec<HoleReason> {
        timeline.silences.iter().map(|hole| hole.reason).collect()
    }

    fn by(writer: &str, mut report: Report) -> Report {
        report.writer = writer.into();
        report
    }

    #[test]
    fn the_period_ends_at_a_running_agents_last_report() {
        let reports = [report(Start, 0, 0), report(Data, 0, 60)];

        let running = timeline(&reports, 100);
        assert_eq!(running.period(), Some(range(0, 60)));
        assert_eq!(reasons(&running), []);

        let overdue = timeline(&reports, 200);
        assert_eq!(overdue.period(), Some(range(0, 200)));
        assert_eq!(reasons(&overdue), [HoleReason::NoStopManifest]);
    }

    #[test]
    fn a_node_may_leave_unless_it_is_expected() {
        let mut elsewhere = by("other_1", report(Data, 0, 100));
        elsewhere.node = "other".to_owned();
        let reports = [report(Stop, 0, 60), elsewhere];
        assert_eq!(reasons(&timeline(&reports, 100)), []);

        let expected = ["node".to_owned()];
        let mut input = TimelineInput::for_test(&reports, at(100));
        input.expected_nodes = &expected;
        assert_eq!(reasons(&Timeline::new(input)), [HoleReason::Stopped]);
    }

    #[test]
    fn time_with_no_agent_at_all_is_a_silence_on_every_node() {
        let mut later = by("other_1", report(Stop, 100, 160));
        later.node = "other".to_owned();
        let reports = [report(Stop, 0, 60), later];

        let between = Hole::new(EVERY_NODE, HoleReason::BetweenChains, Some(at(60)), at(100));
        let after = Hole::new(
            EVERY_NODE,
            HoleReason::AfterLastManifest,
            Some(at(160)),
            ONGOING,
        );
        assert_eq!(
            timeline(&reports, 200).silences,
            [between.tolerable(), after.tolerable()]
        );
    }

    #[test]
    fn one_new_writer_does_not_take_over_from_two_with_its_nodes_name() {
        let reports = [
            with_source(by("node_1", report(Data, 0, 60)), pod("a")),
            with_source(by("node_2", report(Data, 0, 70)), pod("b")),
            with_source(by("node_3", report(Start, 500, 500)), pod("a")),
        ];

        let timeline = timeline(&reports, 500);

        assert_eq!(
            reasons(&timeline),
            [HoleReason::Crash, HoleReason::NoStopManifest]
        );
        assert_eq!(timeline.silences[0].from, Some(at(60)));
    }

    #[test]
    fn a_clock_that_was_wrong_from_the_start_is_a_silence_in_true_time() {
        let mut early = report(Start, -600, -600);
        early.clock_error = Some(600);
        let reports = [early, report(Data, 60, 120)];

        let silence = Hole::new("node", HoleReason::WrongClock, Some(at(0)), at(60));
        assert_eq!(timeline(&reports, 120).silences, [silence]);
    }
}
