//! An agent's account of one period, which is the evidence that it was reading.
//!
//! While an agent runs, each report starts where the one before it ended, and promises when the
//! next is due. Reports are merged in two ways: [`Report::join_part`] puts one report together
//! again from its parts, and [`Report::absorb`] turns a run of uneventful ones into one.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::time_range::TimeRange;
use crate::clock::{CLOCK_SLACK, after};
use crate::digest::Digest;
use crate::format::ids::WriterId;
use crate::policy::signers::Approval;
use crate::provenance::{BreakEvidence, Tally};

/// How late a report may be before it counts as missed.
const GRACE: SignedDuration = SignedDuration::from_secs(10);

/// Why a manifest or a report was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ManifestKind {
    /// An agent has started, or an archiver has begun a chain.
    Start,
    /// There were rows to store.
    Data,
    /// There were no rows, and a report was due.
    Heartbeat,
    /// An agent has stopped cleanly.
    Stop,
    /// Records were imported. This says nothing of whether a node was being read.
    Import,
    /// An archiver is about to store a range of Kafka offsets.
    Claim,
}

/// What one agent did from `since` to `sealed`. Its times are by the node's own clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Why the period was ended.
    pub kind: ManifestKind,
    /// The agent's name. In fleet mode, the manifest around it has an archiver's.
    pub writer: WriterId,
    /// The node that the agent runs on.
    pub node: String,
    /// The period's start. It is the previous report's `sealed`, unless the agent restarted.
    pub since: Timestamp,
    /// The period's end.
    pub sealed: Timestamp,
    /// Where an index has merged reports, when the first of them was sealed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_sealed: Option<Timestamp>,
    /// When the next report is promised. It is `None` if none is.
    pub next_due: Option<Timestamp>,
    /// The digest of the policy in force.
    pub policy: Digest,
    /// A reviewer's signature of that policy, where the agent requires one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// One tally for each source that is open, or that changed in the period.
    pub sources: Vec<Tally>,
    /// The times at which the agent ran and did not read.
    pub pauses: Vec<Pause>,
    /// Where the node's clock is known to have been wrong, the seconds to add to its times.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock_error: Option<i64>,
    /// In a start, what the node shows of the time since the agent last ran.
    #[serde(default, skip_serializing_if = "BreakEvidence::is_unknown")]
    pub since_last_run: BreakEvidence,
}

/// An interval in which a running agent did not read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    /// Why it did not.
    pub cause: PauseCause,
    /// When it stopped reading.
    pub from: Timestamp,
    /// When it read again, or when the report was sealed if the pause went on.
    pub to: Timestamp,
}

/// Why a running agent did not read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PauseCause {
    /// The spool had no room for more rows.
    SpoolFull,
    /// The process was frozen, or its disk was.
    Stalled,
}

impl Report {
    /// From `since` to `sealed`.
    pub fn period(&self) -> TimeRange {
        TimeRange(self.since, self.sealed)
    }

    /// When it was sealed, or when the first of its reports was if it is several merged.
    pub fn earliest_sealed(&self) -> Timestamp {
        self.first_sealed.unwrap_or(self.sealed)
    }

    /// The time after which the next report counts as missed, if one is promised.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.next_due.map(|due| after(due, GRACE))
    }

    /// Records that the node's clock was wrong, if that shows.
    ///
    /// `written` is the present by the store's clock, and `skew` is how far that is ahead of the
    /// node's.
    pub fn check_clock(&mut self, written: Timestamp, skew: SignedDuration) {
        let age = written.duration_since(self.sealed);

        // Only a clock that is ahead seals a report in the future.
        if age < -CLOCK_SLACK {
            self.clock_error = Some(age.as_secs());
            return;
        }

        // Age alone does not show a clock that is behind, since a report that waited out an outage
        // is old too. Nor does the skew, since the clock may have jumped after the sealing.
        let was_sealed_under_skew = (age - skew).abs() < skew.abs() / 2;
        if skew > CLOCK_SLACK && was_sealed_under_skew {
            self.clock_error = Some(skew.as_secs());
        }
    }

    /// Takes in another part of the same report. Returns false, with nothing changed, if `part` is
    /// not one.
    pub fn join_part(&mut self, part: &Self) -> bool {
        let is_same_report = self.kind == part.kind
            && self.period() == part.period()
            && self.writer == part.writer
            && self.node == part.node
            && self.policy == part.policy;
        if !is_same_report {
            return false;
        }

        self.add_sources(part);
        self.pauses.extend(&part.pauses);
        true
    }

    /// Takes in the writer's next report. Returns false, with nothing changed, if that would hide
    /// something that coverage must show.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let can_merge = self.is_routine()
            && next.is_routine()
            && self.is_promptly_followed_by(next)
            && self.has_same_conditions_as(next);
        if !can_merge {
            return false;
        }

        self.first_sealed = Some(self.earliest_sealed());
        self.sealed = next.sealed;
        self.next_due = next.next_due;
        self.add_sources(next);
        true
    }

    /// Whether the agent neither started, stopped nor paused in it.
    fn is_routine(&self) -> bool {
        matches!(self.kind, ManifestKind::Data | ManifestKind::Heartbeat) && self.pauses.is_empty()
    }

    fn is_promptly_followed_by(&self, next: &Self) -> bool {
        let Some(deadline) = self.deadline() else {
            return false;
        };
        next.since == self.sealed && next.sealed <= deadline
    }

    fn has_same_conditions_as(&self, other: &Self) -> bool {
        self.policy == other.policy
            && self.approval == other.approval
            && self.node == other.node
            && self.clock_error.is_some() == other.clock_error.is_some()
    }

    fn add_sources(&mut self, other: &Self) {
        for later in &other.sources {
            let is_same_source = |tally: &&mut Tally| tally.origin == later.origin;
            match self.sources.iter_mut().find(is_same_source) {
                Some(tally) => tally.absorb(later),
                None => self.sources.push(later.clone()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ManifestKind::{Data, Heartbeat, Import, Start, Stop};
    use super::*;
    use crate::format::manifest::testing::{at, pod, range, report, with_source};

    fn with_noise(report: Report, name: &str, lines: u64) -> Report {
        let mut tally = pod(name);
        tally.add_noise(lines);
        with_source(report, tally)
    }

    fn lines(report: &Report) -> Vec<u64> {
        report.sources.iter().map(|tally| tally.lines).collect()
    }

    fn stall() -> Pause {
        Pause {
            cause: PauseCause::Stalled,
            from: at(1),
            to: at(2),
        }
    }

    #[track_caller]
    fn assert_stay_apart(earlier: &Report, later: &Report) {
        let mut merged = earlier.clone();
        assert!(!merged.absorb(later));
        assert_eq!(&merged, earlier);
    }

    #[test]
    fn routine_reports_merge_and_keep_the_first_sealing() {
        let mut merged = with_noise(report(Data, 0, 60), "a", 1);

        assert!(merged.absorb(&with_noise(report(Heartbeat, 60, 120), "a", 2)));
        assert!(merged.absorb(&with_noise(report(Data, 120, 180), "b", 4)));

        assert_eq!(merged.period(), range(0, 180));
        assert_eq!(merged.first_sealed, Some(at(60)));
        assert_eq!(merged.next_due, Some(at(240)));
        assert_eq!(lines(&merged), [3, 4]);
    }

    #[test]
    fn a_report_merges_up_to_its_deadline_and_no_later() {
        assert!(report(Data, 0, 60).absorb(&report(Data, 60, 130)));
        assert_stay_apart(&report(Data, 0, 60), &report(Data, 60, 131));
    }

    #[test]
    fn merging_hides_no_break_start_stop_or_import() {
        assert_stay_apart(&report(Data, 0, 60), &report(Data, 61, 120));
        for kind in [Start, Stop, Import] {
            assert_stay_apart(&report(kind, 0, 60), &report(Data, 60, 120));
            assert_stay_apart(&report(Data, 0, 60), &report(kind, 60, 120));
        }
    }

    #[test]
    fn merging_hides_no_pause_and_no_change_of_conditions() {
        let changes: [fn(&mut Report); 4] = [
            |report| report.pauses.push(stall()),
            |report| report.policy = Digest::of(b"another"),
            |report| report.node = "another".to_owned(),
            |report| report.clock_error = Some(600),
        ];
        for change in changes {
            let mut earlier = report(Data, 0, 60);
            change(&mut earlier);
            assert_stay_apart(&earlier, &report(Data, 60, 120));

            let mut later = report(Data, 60, 120);
            change(&mut later);
            assert_stay_apart(&report(Data, 0, 60), &later);
        }
    }

    #[test]
    fn only_parts_of_one_report_are_joined() {
        let mut whole = with_noise(report(Data, 0, 60), "a", 1);
        let mut part = with_noise(report(Data, 0, 60), "b", 2);
        part.pauses.push(stall());
        let mut of_another_writer = part.clone();
        of_another_writer.writer = "node_2".into();

        assert!(!whole.join_part(&report(Data, 0, 61)));
        assert!(!whole.join_part(&report(Stop, 0, 60)));
        assert!(!whole.join_part(&of_another_writer));
        assert!(whole.join_part(&part));

        assert_eq!(lines(&whole), [1, 2]);
        assert_eq!(whole.pauses, [stall()]);
    }

    #[test]
    fn a_wrong_clock_is_told_from_an_outage() {
        let clock_error = |written: i64, skew: i64| {
            let mut report = report(Data, -60, 0);
            report.check_clock(at(written), SignedDuration::from_secs(skew));
            report.clock_error
        };

        assert_eq!(clock_error(-600, -600), Some(-600), "the clock is ahead");
        assert_eq!(clock_error(601, 600), Some(600), "the clock is behind");
        assert_eq!(clock_error(600, 0), None, "the report waited");
        assert_eq!(clock_error(1, 600), None, "the clock jumped afterwards");
    }
}
