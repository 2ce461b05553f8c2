//! Whether an answer is whole. `coverage`, `query` and `evidence` all take their verdict from here.
//!
//! `timeline` finds every hole in the archive. A [`Question`] picks those that touch its tables and times, and adds
//! what depends on the question alone: time before the archive, time that has expired, and time not yet reported.
//! Not knowing is never a pass, so each of these takes the verdict away.

mod hole;
mod lost_manifests;
mod timeline;
mod watch;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

pub use self::hole::{EVERY_NODE, Hole, HoleReason};
use self::timeline::Timeline;
use crate::catalog::{Catalog, Finding, Trust};
use crate::clock::Window;
use crate::format::manifest::TimeRange;

/// A restart takes a few seconds.
pub const DEFAULT_TOLERANCE: SignedDuration = SignedDuration::from_secs(30);

/// Some rows that an answer rests on.
#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    /// `None` for whichever tables the policies bound at each time, and for as long as the archive keeps manifests.
    pub table: Option<String>,
    pub window: Window,
}

#[derive(Clone)]
pub struct Question {
    pub scopes: Vec<Scope>,
    /// A silence up to this long is listed, and passes.
    pub tolerate: SignedDuration,
    /// Nodes that must have been watched.
    pub expected_nodes: Vec<String>,
}

impl Question {
    pub fn about(scopes: Vec<Scope>) -> Self {
        Self {
            scopes,
            tolerate: DEFAULT_TOLERANCE,
            expected_nodes: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Whole,
    /// Records may be missing.
    Incomplete,
    /// The archive is not as it was signed.
    Broken,
}

/// Everything that qualifies an answer.
#[derive(Default, Serialize)]
pub struct Completeness {
    pub findings: Vec<Finding>,
    /// Manifests that were left out, with whatever they name.
    pub untrusted: Vec<Finding>,
    pub gaps: Vec<Hole>,
    pub silences: Vec<Hole>,
    /// Lines that may have been records of the tables.
    pub rejected: Vec<Hole>,
    /// By table, the time through which rows that were asked for may have expired.
    pub expired: BTreeMap<String, Timestamp>,
    #[serde(flatten)]
    pub trust: Trust,
    /// The archive's own period: from its first report to the present, less what is not yet due.
    #[serde(skip)]
    pub period: Option<TimeRange>,
    /// By node, from each writer's first report to its last.
    #[serde(skip)]
    pub reported: BTreeMap<String, Vec<TimeRange>>,
}

impl Completeness {
    pub fn of(catalog: &Catalog, question: &Question) -> Self {
        let timeline = Timeline::of(catalog, &question.expected_nodes);
        let mut completeness = Self {
            findings: catalog.findings.clone(),
            untrusted: catalog.untrusted.clone(),
            trust: catalog.archive.trust(),
            ..Self::default()
        };
        for scope in &question.scopes {
            completeness.add_scope(catalog, &timeline, question, scope);
        }
        for holes in [
            &mut completeness.gaps,
            &mut completeness.silences,
            &mut completeness.rejected,
        ] {
            holes.sort();
        }
        // Two scopes can meet the same hole. Within one, two equal gaps are two events.
        if question.scopes.len() > 1 {
            completeness.gaps.dedup();
            completeness.silences.dedup();
            completeness.rejected.dedup();
        }

        let running = timeline
            .not_yet_reported
            .iter()
            .filter(|hole| hole.reason == HoleReason::NotYetReported);
        let end = running
            .filter_map(|hole| hole.from)
            .min()
            .unwrap_or(catalog.now);
        completeness.period = timeline
            .start()
            .map(|start| TimeRange(start, end.max(start)));
        completeness.reported = timeline.reported;
        completeness
    }

    pub fn verdict(&self) -> Verdict {
        let may_lack_rows = !self.untrusted.is_empty()
            || !self.gaps.is_empty()
            || !self.rejected.is_empty()
            || !self.expired.is_empty()
            || self.failing_silences().next().is_some();
        if !self.findings.is_empty() {
            Verdict::Broken
        } else if may_lack_rows {
            Verdict::Incomplete
        } else {
            Verdict::Whole
        }
    }

    pub fn failing_silences(&self) -> impl Iterator<Item = &Hole> {
        self.silences.iter().filter(|silence| !silence.tolerated)
    }

    /// Whether something that a writer may have signed for these tables and times could not be read.
    pub fn leaves_signed_rows_out(&self) -> bool {
        !self.untrusted.is_empty()
            || self
                .gaps
                .iter()
                .any(|gap| gap.reason == HoleReason::AcknowledgedLoss)
    }

    pub fn note_expired(&mut self, table: &str, through: Timestamp) {
        let latest = self.expired.entry(table.to_owned()).or_insert(through);
        *latest = through.max(*latest);
    }

    fn add_scope(
        &mut self,
        catalog: &Catalog,
        timeline: &Timeline,
        question: &Question,
        scope: &Scope,
    ) {
        let mut window = scope.window;
        let mut expired_through = catalog.ledger.reports_expired_through(window);
        if scope.table.is_none() && window.from.is_none() {
            window.from = expired_through.take();
        }
        let touches = |hole: &Hole| {
            hole.overlaps(window) && scope.table.as_ref().is_none_or(|table| hole.affects(table))
        };
        self.gaps
            .extend(timeline.gaps.iter().filter(|gap| touches(gap)).cloned());
        self.rejected.extend(
            timeline
                .rejected
                .iter()
                .filter(|rejected| touches(rejected))
                .cloned(),
        );

        let mut silences: Vec<Hole> = timeline
            .silences
            .iter()
            .filter(|silence| touches(silence))
            .cloned()
            .collect();
        silences.extend(silences_at_the_edges(
            timeline,
            question,
            window,
            expired_through,
        ));
        if let Some(table) = &scope.table {
            silences.extend(timeline.not_collected(catalog, table));
            if let Some(through) = catalog.ledger.rows_expired_through(table, window) {
                self.note_expired(table, through);
            }
        }
        silences.retain(|silence| touches(silence) && !silence.only_borders_on(window));
        let is_in_the_future = window.from > Some(catalog.now);
        let is_reversed = window.to.is_some_and(|to| window.from > Some(to));
        if is_in_the_future || is_reversed {
            let from = window.from.unwrap_or(catalog.now);
            silences.push(Hole::new(
                EVERY_NODE,
                HoleReason::NoSuchPeriod,
                Some(from),
                window.to.unwrap_or(from),
            ));
        }
        if let Some(through) = expired_through {
            silences.push(Hole::new(
                EVERY_NODE,
                HoleReason::ManifestsExpired,
                None,
                through,
            ));
        }

        // None is cut to fit, so a long silence that barely touches the window is still not tolerated.
        let end = window.to.map_or(catalog.now, |to| to.max(catalog.now));
        for mut silence in silences {
            if silence.to == Timestamp::MAX {
                silence.to = silence.from.map_or(end, |from| from.max(end));
            }
            silence.tolerated = silence.is_tolerable && silence.is_within(question.tolerate);
            self.silences.push(silence);
        }
    }
}

/// The parts of a window that lie before the first report or after the last. An open end has no such part.
fn silences_at_the_edges(
    timeline: &Timeline,
    question: &Question,
    window: Window,
    expired_through: Option<Timestamp>,
) -> Vec<Hole> {
    let mut silences = Vec::new();
    // A window must hold some reported time, however short it is.
    let has_reports_until = |time: Timestamp| window.to.is_none_or(|to| to >= time);
    let mut add_time_before = |node: &str, first: Timestamp| {
        // Where manifests have expired, the first that is left is not the first that was written.
        let is_explained = expired_through >= Some(first);
        if window.from.is_some_and(|from| from < first) && !is_explained {
            let silence = Hole::new(node, HoleReason::BeforeFirstManifest, window.from, first);
            silences.push(silence.tolerable_if(has_reports_until(first)));
        }
    };
    if let Some(start) = timeline.start() {
        add_time_before(EVERY_NODE, start);
    }
    let mut absent = Vec::from_iter(timeline.start().is_none().then_some(EVERY_NODE));
    for node in &question.expected_nodes {
        match timeline
            .reported
            .get(node)
            .and_then(|ranges| ranges.first())
        {
            Some(first) => add_time_before(node, first.0),
            None => absent.push(node),
        }
    }
    for node in absent {
        let from = window
            .from
            .or(timeline.start())
            .filter(|from| window.to.is_none_or(|to| *from < to));
        silences.push(Hole::new(node, HoleReason::NoChain, from, Timestamp::MAX));
    }

    if let Some(to) = window.to {
        for pending in timeline
            .not_yet_reported
            .iter()
            .filter(|pending| pending.from < Some(to))
        {
            silences.push(
                Hole {
                    to,
                    ..pending.clone()
                }
                .tolerable_if(window.from <= pending.from),
            );
        }
    }
    silences
}
