//! One writer's watch over its node: its reports in order, and the silences between and after them.
//!
//! Within a watch, the same state goes on after each silence. It reads what was logged meanwhile,
//! or records a gap, so such a silence is tolerable unless it hid a whole log. Another writer knows
//! nothing of what this one left unread or unsent, so a silence between two watches seldom is.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::hole::{Hole, HoleReason, ONGOING};
use crate::clock::after;
use crate::digest::Digest;
use crate::format::manifest::{ManifestKind, Pause, PauseCause, Report, TimeRange};
use crate::provenance::{BreakEvidence, Origin, Tally};

/// A report may wait for its archiver for one more of its agent's intervals, and at least this.
const SHORTEST_RELAY_ALLOWANCE: SignedDuration = SignedDuration::from_secs(60);

/// By the digest of a policy, the tables that it has an agent fill from pods and files.
pub(super) type FollowedTables = BTreeMap<Digest, BTreeSet<String>>;

/// The reports by which one writer vouches for its node.
pub(super) struct Watch<'a> {
    /// They are in order of their start, and there is at least one. None is an import.
    pub reports: Vec<&'a Report>,
    /// The report that the watch ends with.
    pub last: &'a Report,
    /// Whether the writer has any report that was made by a wrong clock.
    pub had_wrong_clock: bool,
    /// The tables of every policy in the archive.
    pub followed: &'a FollowedTables,
}

impl<'a> Watch<'a> {
    /// The report that it starts with.
    pub fn first(&self) -> &'a Report {
        self.reports[0]
    }

    /// The node that it is over.
    pub fn node(&self) -> &'a str {
        &self.last.node
    }

    /// From the start of its first report to the end of its last.
    pub fn period(&self) -> TimeRange {
        TimeRange(self.first().since, self.last.sealed)
    }

    /// A silence on its node, next to the reports that are `around` it.
    pub fn silence(
        &self,
        reason: HoleReason,
        from: Option<Timestamp>,
        to: Timestamp,
        around: &[&Report],
    ) -> Hole {
        let mut silence = Hole::new(self.node(), reason, from, to);
        for report in around {
            let names = open_sources(report).map(|tally| tally.origin.to_string());
            silence.sources.extend(names);
        }
        silence.tables = self.tables_followed_in(around);
        silence
    }

    /// Any pod may have come and gone in a silence, so it affects every table that the policies
    /// around it follow. If one of those is unknown, the set is empty, which stands for any table.
    fn tables_followed_in(&self, reports: &[&Report]) -> BTreeSet<String> {
        let mut tables = BTreeSet::new();
        for report in reports {
            let Some(followed) = self.followed.get(&report.policy) else {
                return BTreeSet::new();
            };
            tables.extend(followed.iter().cloned());
        }
        tables
    }

    /// The silences between its first report and its last.
    pub fn silences_within(&self) -> Vec<Hole> {
        let mut silences = Vec::new();
        let mut latest = self.first();
        for report in &self.reports {
            if report.since > latest.sealed {
                silences.push(self.break_between(latest, report));
            } else if is_late(latest, report) {
                silences.push(self.missed_heartbeat(latest, report));
            }
            for pause in &report.pauses {
                silences.push(self.pause_in(report, pause));
            }

            if report.sealed >= latest.sealed {
                latest = report;
            }
        }
        silences
    }

    fn break_between(&self, earlier: &Report, later: &Report) -> Hole {
        let is_start = later.kind == ManifestKind::Start;
        let reason = if self.had_wrong_clock && !is_start {
            HoleReason::WrongClock
        } else {
            reason_for_break(earlier, later)
        };
        let silence = self.silence(reason, Some(earlier.sealed), later.since, &[earlier, later]);

        // Only a start may follow a break. Otherwise reports are missing.
        if is_start {
            with_evidence_of(later, silence)
        } else {
            silence
        }
    }

    fn missed_heartbeat(&self, earlier: &Report, later: &Report) -> Hole {
        let reason = HoleReason::MissedHeartbeat;
        self.silence(reason, earlier.next_due, later.earliest_sealed(), &[later])
            .tolerable()
    }

    fn pause_in(&self, report: &Report, pause: &Pause) -> Hole {
        let reason = match pause.cause {
            PauseCause::SpoolFull => HoleReason::SpoolFull,
            PauseCause::Stalled => HoleReason::Stalled,
        };
        self.silence(reason, Some(pause.from), pause.to, &[report])
            .tolerable()
    }

    /// Whether it has promised another report, and that is not overdue yet. A report that
    /// `is_relayed` through Kafka is given longer.
    pub fn is_running(&self, now: Timestamp, is_relayed: bool) -> bool {
        let (Some(due), Some(mut deadline)) = (self.last.next_due, self.last.deadline()) else {
            return false;
        };
        if is_relayed {
            let interval = due.duration_since(self.last.sealed);
            deadline = after(deadline, interval.max(SHORTEST_RELAY_ALLOWANCE));
        }
        now <= deadline
    }

    /// Whether it stopped cleanly with no source left open, as when a node leaves its cluster.
    pub fn has_finished(&self) -> bool {
        self.has_stopped() && open_sources(self.last).next().is_none()
    }

    fn has_stopped(&self) -> bool {
        self.last.kind == ManifestKind::Stop
    }

    /// For a running agent, a silence for each source that it can't open, or has been behind on for
    /// two reports.
    pub fn backlogs(&self) -> Vec<Hole> {
        let mut silences = Vec::new();
        for tally in unread_sources(self.last) {
            let silence =
                |reason| Hole::new(self.node(), reason, tally.read_to, ONGOING).of_source(tally);
            if tally.unreadable {
                silences.push(silence(HoleReason::UnreadableSource));
            } else if self.was_already_behind_on(&tally.origin) {
                silences.push(silence(HoleReason::Behind).tolerable());
            }
        }
        silences
    }

    /// Whether the report before the last had bytes of this source unread. If there is no such
    /// report, the source has never been caught up with.
    fn was_already_behind_on(&self, origin: &Origin) -> bool {
        let [.., before, _] = self.reports[..] else {
            return true;
        };
        let is_behind = |tally: &Tally| tally.origin == *origin && tally.unread > 0;
        before.sources.iter().any(is_behind)
    }

    /// For a running agent, the time after its last report.
    pub fn not_yet_reported(&self) -> Hole {
        let reason = HoleReason::NotYetReported;
        self.silence(reason, Some(self.last.sealed), ONGOING, &[self.last])
            .tolerable()
    }

    /// The silence after its last report, when it is not running and no other watch follows.
    pub fn final_silence(&self) -> Hole {
        let reason = if self.has_finished() {
            HoleReason::Stopped
        } else if self.has_stopped() {
            HoleReason::StoppedWithOpenSources
        } else {
            HoleReason::NoStopManifest
        };
        let silence = self.silence(reason, read_through(self.last), ONGOING, &[self.last]);

        let had_caught_up = unread_sources(self.last).next().is_none();
        silence.tolerable_if(self.has_stopped() && had_caught_up)
    }

    /// Whether `next` has the very reports that this writer's state went on to make, as after a
    /// change of mode.
    pub fn is_continued_by(&self, next: &Self) -> bool {
        let first = next.first();
        let meets = first.since == self.last.sealed || first.sealed == self.last.sealed;
        first.kind != ManifestKind::Start && meets
    }

    /// Whether `next` began with one of the pods that this watch ended with.
    pub fn shares_a_pod_with(&self, next: &Self) -> bool {
        self.open_pods()
            .any(|tally| has_source(next.first(), &tally.origin))
    }

    fn open_pods(&self) -> impl Iterator<Item = &Tally> {
        open_sources(self.last).filter(|tally| matches!(tally.origin, Origin::Pod { .. }))
    }

    /// Whether `next` may be the same node with new state.
    pub fn may_be_followed_by(&self, next: &Self) -> bool {
        if self.is_continued_by(next) {
            return true;
        }
        let began = next.first().since;
        if began < self.last.sealed {
            return false;
        }

        // Two clusters can give one name to their nodes. So a writer that began while this one may
        // still have been running has to see one of the same pods, if there were any.
        let had_ended = self.last.deadline().is_none_or(|deadline| began > deadline);
        let had_no_pods = self.open_pods().next().is_none();
        had_ended || had_no_pods || self.shares_a_pod_with(next)
    }

    /// The silence until `next` took over.
    ///
    /// That writer knows nothing of what this one had left unread or unsent. So the silence is
    /// tolerable only after a clean stop, with every source read to its end and found again.
    pub fn silence_until(&self, next: &Self) -> Hole {
        let first = next.first();
        let reason = reason_for_break(self.last, first);
        let from = read_through(self.last);
        let silence = self.silence(reason, from, first.since, &[self.last, first]);

        let is_handed_over = |tally: &Tally| tally.unread == 0 && has_source(first, &tally.origin);
        let are_all_handed_over = open_sources(self.last).all(is_handed_over);
        if self.has_stopped() && are_all_handed_over {
            with_evidence_of(first, silence)
        } else {
            silence
        }
    }
}

/// Makes the silence before a start as tolerable as the start's evidence allows.
fn with_evidence_of(start: &Report, mut silence: Hole) -> Hole {
    silence.may_hide_logs = start.since_last_run == BreakEvidence::Unknown;
    silence.tolerable_if(start.since_last_run != BreakEvidence::MissedPod)
}

/// The time up to which every source had been read, or `None` if one had not been read at all.
pub(super) fn read_through(report: &Report) -> Option<Timestamp> {
    let mut through = report.sealed;
    for tally in unread_sources(report) {
        through = through.min(tally.read_to?);
    }
    Some(through)
}

fn open_sources(report: &Report) -> impl Iterator<Item = &Tally> {
    report.sources.iter().filter(|tally| tally.open)
}

fn unread_sources(report: &Report) -> impl Iterator<Item = &Tally> {
    open_sources(report).filter(|tally| tally.unread > 0)
}

fn has_source(report: &Report, origin: &Origin) -> bool {
    report.sources.iter().any(|tally| tally.origin == *origin)
}

/// Whether `later` follows without a break, and missed its deadline with no pause to explain that.
fn is_late(earlier: &Report, later: &Report) -> bool {
    let Some(deadline) = earlier.deadline() else {
        return false;
    };
    later.since == earlier.sealed && later.earliest_sealed() > deadline && later.pauses.is_empty()
}

fn reason_for_break(earlier: &Report, later: &Report) -> HoleReason {
    if later.since_last_run == BreakEvidence::MissedPod {
        HoleReason::MissedPod
    } else if earlier.kind == ManifestKind::Stop {
        HoleReason::Restart
    } else {
        HoleReason::Crash
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::manifest::ManifestKind::{Data, Start, Stop};
    use crate::format::manifest::testing::{at, pod, report, with_source};

    static NO_POLICIES: FollowedTables = FollowedTables::new();

    fn watch(reports: &[Report]) -> Watch<'_> {
        Watch {
            reports: reports.iter().collect(),
            last: reports.last().unwrap(),
            had_wrong_clock: false,
            followed: &NO_POLICIES,
        }
    }

    fn silence(reason: HoleReason, from: i64, to: i64) -> Hole {
        Hole::new("node", reason, Some(at(from)), at(to))
    }

    fn behind(name: &str, read_to: i64) -> Tally {
        let mut tally = pod(name);
        tally.unread = 100;
        tally.read_to = Some(at(read_to));
        tally
    }

    #[test]
    fn prompt_reports_leave_no_silence() {
        let reports = [
            report(Start, 0, 0),
            report(Data, 0, 70),
            report(Stop, 70, 80),
        ];

        assert_eq!(watch(&reports).silences_within(), []);
    }

    #[test]
    fn a_break_is_as_tolerable_as_the_start_after_it_shows() {
        let between = |earlier, later| watch(&[report(earlier, 0, 60), later]).silences_within();
        let start = |since_last_run| Report {
            since_last_run,
            ..report(Start, 65, 65)
        };

        let restart = silence(HoleReason::Restart, 60, 65).tolerable();
        let crash = silence(HoleReason::Crash, 60, 65);
        let harmless = start(BreakEvidence::NothingMissed);
        assert_eq!(between(Stop, harmless.clone()), vec![restart.clone()]);
        assert_eq!(between(Data, harmless), [crash.clone().tolerable()]);
        assert_eq!(between(Data, report(Data, 65, 70)), [crash]);

        let of_unknown_harm = Hole {
            may_hide_logs: true,
            ..restart
        };
        assert_eq!(
            between(Stop, start(BreakEvidence::Unknown)),
            [of_unknown_harm]
        );
        assert_eq!(
            between(Stop, start(BreakEvidence::MissedPod)),
            [silence(HoleReason::MissedPod, 60, 65)]
        );
    }

    #[test]
    fn a_late_report_is_a_silence_unless_a_pause_explains_it() {
        let mut reports = [report(Data, 0, 60), report(Data, 60, 131)];
        let missed = silence(HoleReason::MissedHeartbeat, 120, 131).tolerable();
        assert_eq!(watch(&reports).silences_within(), [missed]);

        reports[1].pauses.push(Pause {
            cause: PauseCause::SpoolFull,
            from: at(70),
            to: at(130),
        });
        let pause = silence(HoleReason::SpoolFull, 70, 130).tolerable();
        assert_eq!(watch(&reports).silences_within(), [pause]);
    }

    #[test]
    fn a_merged_report_is_as_late_as_the_first_of_its_parts() {
        let mut merged = report(Data, 60, 6000);
        merged.first_sealed = Some(at(120));

        assert_eq!(
            watch(&[report(Start, 60, 60), merged]).silences_within(),
            []
        );
    }

    #[test]
    fn an_agent_runs_until_its_deadline_and_longer_through_kafka() {
        let reports = [report(Data, 0, 60)];
        let watch = watch(&reports);

        assert!(watch.is_running(at(130), false));
        assert!(!watch.is_running(at(131), false));
        assert!(watch.is_running(at(190), true));
        assert!(!watch.is_running(at(191), true));
    }

    #[test]
    fn a_source_is_behind_once_two_reports_say_so() {
        let backlogs = |before: Tally| {
            let before = with_source(report(Data, 0, 60), before);
            let last = with_source(report(Data, 60, 120), behind("a", 50));
            watch(&[before, last]).backlogs()
        };

        assert_eq!(backlogs(pod("a")), []);
        assert_eq!(backlogs(behind("a", 20))[0].from, Some(at(50)));
    }

    #[test]
    fn a_final_silence_starts_where_reading_had_got_to() {
        let reports = [with_source(report(Stop, 0, 60), behind("a", 20))];

        let silence = watch(&reports).final_silence();

        assert_eq!(silence.reason, HoleReason::StoppedWithOpenSources);
        assert_eq!(silence.from, Some(at(20)));
        assert!(!silence.is_tolerable);
    }

    #[test]
    fn a_change_of_writer_is_tolerable_only_if_nothing_was_left_behind() {
        let is_tolerable = |kind, left: Tally, found: Tally| {
            let old = [with_source(report(kind, 0, 60), left)];
            let new = [with_source(report(Start, 65, 65), found)];
            watch(&old).silence_until(&watch(&new)).is_tolerable
        };

        assert!(is_tolerable(Stop, pod("a"), pod("a")));
        assert!(!is_tolerable(Data, pod("a"), pod("a")));
        assert!(!is_tolerable(Stop, pod("a"), pod("b")));
        assert!(!is_tolerable(Stop, behind("a", 20), pod("a")));
    }

    #[test]
    fn a_writer_with_other_pods_does_not_follow_one_that_may_still_run() {
        let old = [with_source(report(Data, 0, 60), pod("a"))];
        let may_follow = |began, name| {
            let new = [with_source(report(Start, began, began), pod(name))];
            watch(&old).may_be_followed_by(&watch(&new))
        };

        assert!(may_follow(65, "a"));
        assert!(!may_follow(65, "b"));
        assert!(may_follow(131, "b"));
        assert!(!may_follow(59, "a"));
    }
}
