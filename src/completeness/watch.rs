//! One writer's watch over its node: its reports in order, and the silences between and after them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::hole::{Hole, HoleReason};
use crate::clock::after;
use crate::digest::Digest;
use crate::format::manifest::{ManifestKind, PauseCause, Report};
use crate::provenance::{Origin, Tally};

/// How long a report may wait for its archiver, beyond its agent's own interval.
const RELAY: SignedDuration = SignedDuration::from_secs(60);

/// By policy, the tables that an agent fills from pods and files.
pub(super) type FollowedTables = BTreeMap<Digest, BTreeSet<String>>;

pub(super) struct Watch<'a> {
    /// In order of their start, and never empty. Imports and reports by a wrong clock are left out.
    pub reports: Vec<&'a Report>,
    /// The one that was sealed last.
    pub last: &'a Report,
    /// Whether some of the writer's reports were left out for their clock.
    pub had_wrong_clock: bool,
    pub followed: &'a FollowedTables,
}

fn open_sources(report: &Report) -> impl Iterator<Item = &Tally> {
    report.sources.iter().filter(|tally| tally.open)
}

/// The time up to which every source had been read. `None` if one had not been read at all.
pub(super) fn read_through(report: &Report) -> Option<Timestamp> {
    let unread = open_sources(report).filter(|tally| tally.unread > 0);
    unread
        .map(|tally| tally.read_to)
        .fold(Some(report.sealed), Ord::min)
}

fn lists(report: &Report, origin: &Origin) -> bool {
    report.sources.iter().any(|tally| tally.origin == *origin)
}

/// Whether a pause or a missed deadline lies between two reports that follow each other without a break.
fn is_late(earlier: &Report, later: &Report) -> bool {
    let first_sealed = later.first_sealed.unwrap_or(later.sealed);
    later.pauses.is_empty()
        && later.since == earlier.sealed
        && earlier
            .deadline()
            .is_some_and(|deadline| first_sealed > deadline)
}

fn reason_for_break(last: &Report, next: &Report) -> HoleReason {
    if next.missed_a_pod {
        HoleReason::MissedPod
    } else if last.kind == ManifestKind::Stop {
        HoleReason::Restart
    } else {
        HoleReason::Crash
    }
}

impl<'a> Watch<'a> {
    pub fn first(&self) -> &'a Report {
        self.reports[0]
    }

    pub fn node(&self) -> &'a str {
        &self.last.node
    }

    /// Any pod may have come and gone in a silence, so it touches every table that the policies around it follow.
    pub fn silence(
        &self,
        reason: HoleReason,
        from: Option<Timestamp>,
        to: Timestamp,
        around: &[&Report],
    ) -> Hole {
        let mut hole = Hole::new(self.node(), reason, from, to);
        let sources = around.iter().flat_map(|report| open_sources(report));
        hole.sources = sources.map(|tally| tally.origin.to_string()).collect();
        let tables: Option<Vec<_>> = around
            .iter()
            .map(|report| self.followed.get(&report.policy))
            .collect();
        hole.tables = tables.into_iter().flatten().flatten().cloned().collect();
        hole
    }

    /// The silences between its first report and its last. The same state goes on after each, and so reads what was
    /// logged meanwhile or records a gap.
    pub fn silences_within(&self) -> Vec<Hole> {
        let mut silences = Vec::new();
        let mut last = self.first();
        for report in &self.reports {
            if report.since > last.sealed {
                let reason = if self.had_wrong_clock && report.kind != ManifestKind::Start {
                    HoleReason::WrongClock
                } else {
                    reason_for_break(last, report)
                };
                let silence =
                    self.silence(reason, Some(last.sealed), report.since, &[last, report]);
                // Only a start may follow a break. Otherwise reports are missing.
                silences.push(
                    silence
                        .tolerable_if(report.kind == ManifestKind::Start && !report.missed_a_pod),
                );
            } else if is_late(last, report) {
                let to = report.first_sealed.unwrap_or(report.sealed);
                silences.push(
                    self.silence(HoleReason::MissedHeartbeat, last.next_due, to, &[report])
                        .tolerable_if(true),
                );
            }

            for pause in &report.pauses {
                let reason = match pause.cause {
                    PauseCause::SpoolFull => HoleReason::SpoolFull,
                    PauseCause::Stalled => HoleReason::Stalled,
                };
                silences.push(
                    self.silence(reason, Some(pause.from), pause.to, &[report])
                        .tolerable_if(true),
                );
            }
            if report.sealed >= last.sealed {
                last = report;
            }
        }
        silences
    }

    /// Whether its next report is not overdue yet.
    pub fn is_running(&self, now: Timestamp, is_relayed: bool) -> bool {
        let (Some(due), Some(deadline)) = (self.last.next_due, self.last.deadline()) else {
            return false;
        };
        let relay = if is_relayed {
            due.duration_since(self.last.sealed).max(RELAY)
        } else {
            SignedDuration::ZERO
        };
        now <= after(deadline, relay)
    }

    pub fn has_stopped(&self) -> bool {
        self.last.kind == ManifestKind::Stop
    }

    pub fn has_open_sources(&self) -> bool {
        open_sources(self.last).next().is_some()
    }

    fn unread_sources(&self) -> impl Iterator<Item = &Tally> {
        open_sources(self.last).filter(|tally| tally.unread > 0)
    }

    /// For a running agent: the sources that it can't open, or has been behind on for two reports.
    pub fn backlogs(&self) -> Vec<Hole> {
        let before = self.reports.iter().rev().nth(1);
        let mut holes = Vec::new();
        for tally in self.unread_sources() {
            let is_same = |earlier: &Tally| earlier.origin == tally.origin && earlier.unread > 0;
            let hole = |reason| {
                Hole::new(self.node(), reason, tally.read_to, Timestamp::MAX).of_source(tally)
            };
            if tally.unreadable {
                holes.push(hole(HoleReason::UnreadableSource));
            } else if before.is_none_or(|report| report.sources.iter().any(is_same)) {
                holes.push(hole(HoleReason::Behind).tolerable_if(true));
            }
        }
        holes
    }

    /// The silence after its last report, when nothing follows.
    pub fn final_silence(&self) -> Hole {
        let reason = if !self.has_stopped() {
            HoleReason::NoStopManifest
        } else if self.has_open_sources() {
            HoleReason::StoppedWithOpenSources
        } else {
            HoleReason::Stopped
        };
        let silence = self.silence(
            reason,
            read_through(self.last),
            Timestamp::MAX,
            &[self.last],
        );
        silence.tolerable_if(self.has_stopped() && self.unread_sources().next().is_none())
    }

    /// Whether `next` has the very reports that this writer's state went on to make, as after a change of mode.
    pub fn is_continued_by(&self, next: &Self) -> bool {
        next.first().kind != ManifestKind::Start
            && [next.first().since, next.first().sealed].contains(&self.last.sealed)
    }

    pub fn shares_a_pod_with(&self, next: &Self) -> bool {
        self.open_pods()
            .any(|tally| lists(next.first(), &tally.origin))
    }

    fn open_pods(&self) -> impl Iterator<Item = &Tally> {
        open_sources(self.last).filter(|tally| matches!(tally.origin, Origin::Pod { .. }))
    }

    /// Whether `next` may be the same node with new state. Two clusters can give one name to their nodes, so a writer
    /// that began while this one may still have been running has to see one of the same pods.
    pub fn may_be_followed_by(&self, next: &Self) -> bool {
        let began = next.first().since;
        let had_ended = self.last.deadline().is_none_or(|deadline| began > deadline);
        let is_same_node = self.shares_a_pod_with(next) || self.open_pods().next().is_none();
        self.is_continued_by(next) || (began >= self.last.sealed && (had_ended || is_same_node))
    }

    /// The silence until another writer took over. That one knows nothing of what this one had left unread or unsent.
    pub fn silence_until(&self, next: &Self) -> Hole {
        let reason = reason_for_break(self.last, next.first());
        let silence = self.silence(
            reason,
            read_through(self.last),
            next.first().since,
            &[self.last, next.first()],
        );
        let is_found_again = open_sources(self.last)
            .all(|tally| tally.unread == 0 && lists(next.first(), &tally.origin));
        silence.tolerable_if(reason == HoleReason::Restart && is_found_again)
    }
}
