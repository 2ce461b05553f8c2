//! What a writer signs. These are stored formats: docs/format.md describes them, and a key may only be added.

use std::collections::BTreeMap;

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::ids::{Sequence, WriterId};
use super::layout::{self, ObjectPath};
use crate::clock::{CLOCK_SLACK, Window, is_plausible};
use crate::digest::Digest;
use crate::policy::LockMode;
use crate::policy::signers::Approval;
use crate::provenance::Tally;

/// How late a report may be before it counts as missed.
const GRACE: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub kind: ManifestKind,
    pub writer: WriterId,
    pub sequence: Sequence,
    pub previous: Option<Digest>,
    /// By the store's clock, as are all expiries.
    pub written: Timestamp,
    /// Never earlier than its predecessor's, or than any of its objects'.
    pub expires: Timestamp,
    pub lock: LockMode,
    pub policies: Vec<Object>,
    pub objects: Vec<Object>,
    /// An agent's own, or those of all the agents whose batches an archiver stored.
    pub reports: Vec<Report>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<Partition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ManifestKind {
    Start,
    Data,
    Heartbeat,
    Stop,
    Import,
    /// An archiver is about to store a range of Kafka offsets.
    Claim,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub path: String,
    pub size: u64,
    pub sha256: Digest,
    pub expires: Timestamp,
    /// For a Parquet file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<Rows>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    pub table: String,
    pub day: Date,
    pub count: u64,
    /// The earliest and latest `sink_time`.
    pub first: Timestamp,
    pub last: Timestamp,
    /// When their events happened, by the schema's event time fields. `None` leaves that to be read from the object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub events: Option<TimeRange>,
}

/// The earliest and the latest of some times.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeRange(pub Timestamp, pub Timestamp);

impl TimeRange {
    pub fn union(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    /// Whether a line that was read at `now` can't really have been printed at one of its ends.
    pub fn is_wild(self, now: Timestamp) -> bool {
        !is_plausible(self.0, now) || !is_plausible(self.1, now)
    }
}

/// What one agent did from `since` to `sealed`, by its own clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub kind: ManifestKind,
    pub writer: WriterId,
    pub node: String,
    pub since: Timestamp,
    pub sealed: Timestamp,
    /// In an index, where reports are merged: when the first of them was sealed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_sealed: Option<Timestamp>,
    /// `None` when no further report is promised.
    pub next_due: Option<Timestamp>,
    pub policy: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    pub sources: Vec<Tally>,
    pub pauses: Vec<Pause>,
    /// Where the node's clock is known to have been wrong: the seconds to add to its times.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock_error: Option<i64>,
    /// In a start: some pod came and went on the node since the agent last ran.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub missed_a_pod: bool,
}

/// An interval in which a running agent did not read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub cause: PauseCause,
    pub from: Timestamp,
    pub to: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PauseCause {
    SpoolFull,
    /// The process was frozen, or its disk was.
    Stalled,
}

/// An archiver's progress in one Kafka partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// Everything before this offset is in the archive, or is a gap.
    pub offset: i64,
    /// For each agent, the last batch stored.
    pub marks: BTreeMap<WriterId, HighWater>,
    pub claim: Option<Claim>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HighWater {
    pub batch: u64,
    pub sealed: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// The first offset read, and the one after the last.
    pub offsets: (i64, i64),
    /// When the chain last stored anything, and the policy for the archiver's own rows. A successor needs both to
    /// make the same rows.
    pub since: Option<Timestamp>,
    pub policy: Digest,
    /// The next manifest gives their digests.
    pub paths: Vec<String>,
}

impl Object {
    pub fn is_policy(&self) -> bool {
        self.path.starts_with(layout::POLICIES)
    }
}

impl Rows {
    /// When they were received, and when their events happened if that is known.
    pub fn times(&self) -> impl Iterator<Item = TimeRange> {
        std::iter::once(TimeRange(self.first, self.last)).chain(self.events)
    }

    pub fn overlaps(&self, window: Window) -> bool {
        self.times()
            .any(|TimeRange(from, to)| window.overlaps(Some(from), to))
    }

    pub fn folder(&self) -> String {
        layout::rows_folder(&self.table, self.day)
    }

    /// Where a writer stores them, under the manifest that first names them.
    pub fn object_path<'a>(&'a self, writer: &'a WriterId, sequence: Sequence) -> ObjectPath<'a> {
        ObjectPath {
            table: &self.table,
            day: self.day,
            writer,
            sequence,
        }
    }
}

impl Manifest {
    pub fn place(&self) -> (&WriterId, Sequence) {
        (&self.writer, self.sequence)
    }

    /// The first and last moment that its reports cover. A wrong clock on a node can't put that after its signing.
    pub fn window(&self) -> TimeRange {
        let periods = self
            .reports
            .iter()
            .map(|report| TimeRange(report.since, report.sealed));
        let TimeRange(from, to) = periods
            .reduce(TimeRange::union)
            .unwrap_or(TimeRange(self.written, self.written));
        TimeRange(from.min(self.written), to.min(self.written))
    }

    /// An agent stores a manifest before its objects. An archiver claims their names, stores them, and then signs.
    pub fn follows_its_objects(&self) -> bool {
        self.partition.is_some()
    }

    pub fn named(&self) -> impl Iterator<Item = &Object> {
        self.policies.iter().chain(&self.objects)
    }
}

impl Report {
    /// When it is missed if the next report has not been sealed.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.next_due.map(|due| crate::clock::after(due, GRACE))
    }

    /// Records that the node's clock was wrong, if that shows. `written` is the present by the store's clock, and
    /// `skew` is how far that is ahead of the node's.
    pub fn check_clock(&mut self, written: Timestamp, skew: SignedDuration) {
        let age = written.duration_since(self.sealed);
        // A report that waited out an outage is old too, and the node's clock may have jumped since it was sealed.
        let was_sealed_under_skew = (age - skew).abs() < skew.abs() / 2;
        if age < -CLOCK_SLACK {
            self.clock_error = Some(age.as_secs());
        } else if skew > CLOCK_SLACK && was_sealed_under_skew {
            self.clock_error = Some(skew.as_secs());
        }
    }

    /// Takes in another part of the same report. False if it is not one.
    pub fn join_part(&mut self, part: &Self) -> bool {
        let is_same_period =
            (self.kind, self.since, self.sealed) == (part.kind, part.since, part.sealed);
        if !is_same_period
            || (&self.writer, &self.node, self.policy) != (&part.writer, &part.node, part.policy)
        {
            return false;
        }
        self.add_sources(part);
        self.pauses.extend(&part.pauses);
        true
    }

    /// Takes in the writer's next report, unless something that coverage must show lies between them.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let is_routine = [self.kind, next.kind]
            .iter()
            .all(|kind| matches!(kind, ManifestKind::Data | ManifestKind::Heartbeat));
        let is_prompt = next.since == self.sealed
            && self
                .deadline()
                .is_some_and(|deadline| next.sealed <= deadline);
        let is_alike =
            (self.policy, &self.approval, &self.node) == (next.policy, &next.approval, &next.node);
        let is_same_clock = self.clock_error.is_some() == next.clock_error.is_some();
        if !(is_routine
            && is_prompt
            && is_alike
            && is_same_clock
            && self.pauses.is_empty()
            && next.pauses.is_empty())
        {
            return false;
        }
        self.first_sealed = self.first_sealed.or(Some(self.sealed));
        (self.sealed, self.next_due) = (next.sealed, next.next_due);
        self.add_sources(next);
        true
    }

    fn add_sources(&mut self, next: &Self) {
        for later in &next.sources {
            match self
                .sources
                .iter_mut()
                .find(|tally| tally.origin == later.origin)
            {
                Some(tally) => tally.absorb(later),
                None => self.sources.push(later.clone()),
            }
        }
    }
}
