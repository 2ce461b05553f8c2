//! Whether an answer is whole. `coverage`, `query` and `evidence` all take their verdict from here.
//!
//! First, every [`Hole`] in the archive is found, whatever was asked. `losses` has the gaps and the
//! rejections. `timeline` has the silences, which it gets from each writer's `watch` over its node.
//!
//! Then each [`Scope`] of the [`Question`] picks the holes that touch its table and times.
//! `scope_silences` adds what depends on the question alone: time before the archive, time that has
//! expired, and time that is not yet reported. Not knowing is never a pass, so each of these takes
//! the verdict away.

mod hole;
mod losses;
mod lost_manifests;
mod not_collected;
mod question;
mod ranges;
mod scope_silences;
mod timeline;
mod watch;
mod wrong_clock;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

pub use self::hole::{EVERY_NODE, Hole, HoleReason};
use self::losses::Losses;
pub use self::question::{Question, Scope, Tolerance};
use self::scope_silences::EffectiveScope;
use self::timeline::{Timeline, TimelineInput};
use self::watch::FollowedTables;
use crate::catalog::{Catalog, Finding, Trust};
use crate::format::manifest::TimeRange;

/// How far an answer can be relied on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CompletenessVerdict {
    /// There is evidence for all of its tables and times, and no hole but tolerated silences.
    Whole,
    /// Records may be missing.
    Incomplete,
    /// The archive is not as it was signed.
    Broken,
}

/// Everything that qualifies an answer. Each list of holes is sorted by node, and then by start.
#[derive(Default, Serialize)]
pub struct Completeness {
    /// What was found wrong with the archive, and has not been acknowledged.
    pub findings: Vec<Finding>,
    /// The manifests that were left out, with whatever they name.
    pub untrusted: Vec<Finding>,
    /// The times from which records may have been lost.
    pub gaps: Vec<Hole>,
    /// The times in which no agent is known to have been reading, tolerated or not.
    pub silences: Vec<Hole>,
    /// The lines that may have been records of the tables, and gave no row.
    pub rejected: Vec<Hole>,
    /// By table, the time through which rows that were asked for may have expired.
    pub expired: BTreeMap<String, Timestamp>,
    /// The keys that were trusted, and whether saved heads anchored the answer.
    #[serde(flatten)]
    pub trust: Trust,
    /// The archive's own period: from its first report to the present, less what is not yet due.
    #[serde(skip)]
    pub period: Option<TimeRange>,
    /// By node, the time from each writer's first report to its last.
    #[serde(skip)]
    pub reported: BTreeMap<String, Vec<TimeRange>>,
}

impl Completeness {
    /// Finds what qualifies the archive's answer to `question`.
    pub fn of(catalog: &Catalog, question: &Question) -> Self {
        let followed: FollowedTables = catalog
            .policies
            .iter()
            .map(|(digest, policy)| (*digest, policy.followed_tables()))
            .collect();
        let timeline = Timeline::new(TimelineInput {
            reports: &catalog.reports,
            followed: &followed,
            now: catalog.now,
            is_relayed: catalog.is_relayed,
            expected_nodes: &question.expected_nodes,
        });
        let losses = Losses::find(catalog);

        let mut completeness = Self {
            findings: catalog.findings.clone(),
            untrusted: catalog.untrusted.clone(),
            trust: catalog.archive.trust(),
            ..Self::default()
        };
        for scope in &question.scopes {
            let reports_expired_through = catalog.ledger.reports_expired_through(scope.window);
            let effective = EffectiveScope::new(scope, reports_expired_through);
            completeness.add_losses(&losses, &effective);
            let silences = effective.silences(&timeline, question.tolerate);
            completeness.silences.extend(silences);

            if let Some(table) = &scope.table
                && let Some(through) = catalog.ledger.rows_expired_through(table, scope.window)
            {
                completeness.note_expired(table, through);
            }
        }
        completeness.sort_holes(question);

        completeness.period = timeline.period();
        completeness.reported = timeline.reported;
        completeness
    }

    fn add_losses(&mut self, losses: &Losses, scope: &EffectiveScope<'_>) {
        let touches = |hole: &&Hole| scope.is_touched_by(hole);
        self.gaps
            .extend(losses.gaps.iter().filter(touches).cloned());
        self.rejected
            .extend(losses.rejected.iter().filter(touches).cloned());
    }

    fn sort_holes(&mut self, question: &Question) {
        for holes in [&mut self.gaps, &mut self.silences, &mut self.rejected] {
            holes.sort();

            // Two scopes can meet the same hole. Within one scope, two equal gaps are two events.
            if question.scopes.len() > 1 {
                holes.dedup();
            }
        }
    }

    /// What all of it adds up to.
    pub fn verdict(&self) -> CompletenessVerdict {
        if !self.findings.is_empty() {
            return CompletenessVerdict::Broken;
        }

        let may_lack_rows = !self.untrusted.is_empty()
            || !self.gaps.is_empty()
            || !self.rejected.is_empty()
            || !self.expired.is_empty()
            || self.failing_silences().next().is_some();
        if may_lack_rows {
            CompletenessVerdict::Incomplete
        } else {
            CompletenessVerdict::Whole
        }
    }

    /// The silences that are not tolerated.
    pub fn failing_silences(&self) -> impl Iterator<Item = &Hole> {
        self.silences.iter().filter(|silence| !silence.tolerated)
    }

    /// Whether something that a writer may have signed for these tables and times could not be
    /// read.
    pub fn leaves_signed_rows_out(&self) -> bool {
        let is_lost = |gap: &Hole| gap.reason == HoleReason::AcknowledgedLoss;
        !self.untrusted.is_empty() || self.gaps.iter().any(is_lost)
    }

    /// Records that rows of `table` which the answer needed may have expired, up to `through`.
    pub fn note_expired(&mut self, table: &str, through: Timestamp) {
        let latest = self.expired.entry(table.to_owned()).or_insert(through);
        *latest = through.max(*latest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::manifest::testing::{TABLE, at};

    #[test]
    fn anything_but_a_tolerated_silence_makes_an_answer_incomplete() {
        fn hole() -> Hole {
            Hole::new("node", HoleReason::Restart, Some(at(0)), at(1))
        }
        let qualifications: [fn(&mut Completeness); 4] = [
            |answer| answer.gaps.push(hole()),
            |answer| answer.silences.push(hole()),
            |answer| answer.rejected.push(hole()),
            |answer| answer.note_expired(TABLE, at(0)),
        ];

        for qualify in qualifications {
            let mut answer = Completeness::default();
            answer.silences.push(Hole {
                tolerated: true,
                ..hole()
            });
            assert_eq!(answer.verdict(), CompletenessVerdict::Whole);

            qualify(&mut answer);
            assert_eq!(answer.verdict(), CompletenessVerdict::Incomplete);
        }
    }
}
