//! What a maintainer signs. These are stored formats: docs/format.md describes them, and a key may only be added.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::ids::{Sequence, WriterId};
use super::manifest::{Manifest, Object, Report, TimeRange};
use super::signed::Signed;
use crate::digest::Digest;
use crate::policy::{GAPS, REJECTIONS};
use crate::provenance::day_of;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LedgerEntry {
    pub format: u32,
    pub sequence: Sequence,
    /// The last record that its author trusted.
    pub previous: Option<Digest>,
    pub written: Timestamp,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Action {
    /// These objects are about to be stored. Readers don't use them before their commit.
    Plan(CompactionPlan),
    Commit {
        plan: Sequence,
    },
    Expiry(Expiry),
    Hold(Hold),
    Release {
        name: String,
    },
    Acknowledge {
        findings: Vec<String>,
        reason: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompactionPlan {
    pub day: Date,
    /// Whether the day had ended. A manifest that was delayed can still arrive in it.
    pub is_closed: bool,
    pub index: Object,
    pub rollups: Vec<Object>,
}

/// Whatever had expired when this was written, and was not held, may be gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expiry {
    /// Paths that it does not excuse, since they failed verification.
    pub except: Vec<String>,
    /// For each chain that it shortens, the last sequence removed.
    pub chains: BTreeMap<WriterId, Sequence>,
    /// The signed text of those last manifests, by path: their writers' word that they had expired.
    pub proof: Option<Object>,
    /// For each table, the latest `sink_time` removed.
    pub tables: BTreeMap<String, Timestamp>,
    /// The end of the latest report removed.
    pub reports: Option<Timestamp>,
}

pub type Proof = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub name: String,
    pub from: Timestamp,
    pub to: Timestamp,
    /// Empty for all.
    pub tables: Vec<String>,
    pub reason: String,
}

/// What readers need from some manifests of one day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub format: u32,
    pub spans: Vec<ChainSegment>,
    /// Manifests of the day that it leaves out, since an object of theirs was not there.
    pub pending: Vec<String>,
    pub policies: Vec<Object>,
    /// Merged wherever one follows another with no silence between.
    pub reports: Vec<Report>,
}

/// Consecutive manifests of one chain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChainSegment {
    pub writer: WriterId,
    pub first: Sequence,
    pub previous: Option<Digest>,
    pub last: Sequence,
    pub digest: Digest,
}

impl CompactionPlan {
    pub fn named(&self) -> impl Iterator<Item = &Object> {
        std::iter::once(&self.index).chain(&self.rollups)
    }
}

impl Hold {
    pub fn overlaps(&self, from: Timestamp, to: Timestamp) -> bool {
        from <= self.to && to >= self.from
    }

    /// Rejections and gaps qualify every other table, so every hold covers them.
    pub fn covers_table(&self, table: &str) -> bool {
        [REJECTIONS, GAPS].contains(&table)
            || self.tables.is_empty()
            || self.tables.iter().any(|name| name == table)
    }

    /// By when its rows were received, or by when their events happened.
    pub fn covers(&self, object: &Object) -> bool {
        let Some(rows) = object
            .rows
            .as_ref()
            .filter(|rows| self.covers_table(&rows.table))
        else {
            return false;
        };
        rows.times()
            .any(|TimeRange(from, to)| self.overlaps(from, to))
    }

    /// Whether it keeps a manifest, for the rows that it names or the time that it reports on.
    pub fn keeps(&self, manifest: &Manifest, window: TimeRange) -> bool {
        self.overlaps(window.0, window.1)
            || manifest.objects.iter().any(|object| self.covers(object))
    }
}

impl ChainSegment {
    pub fn of(manifest: &Signed<Manifest>) -> Self {
        let Manifest {
            writer,
            sequence,
            previous,
            ..
        } = &manifest.body;
        Self {
            writer: writer.clone(),
            first: *sequence,
            previous: *previous,
            last: *sequence,
            digest: manifest.digest,
        }
    }

    /// Appends it, as part of the last span if it follows that.
    pub fn join(self, spans: &mut Vec<Self>) {
        match spans.last_mut() {
            Some(last) if last.is_followed_by(&self) => {
                (last.last, last.digest) = (self.last, self.digest)
            }
            _ => spans.push(self),
        }
    }

    pub fn is_followed_by(&self, next: &Self) -> bool {
        self.writer == next.writer
            && next.first.previous() == Some(self.last)
            && next.previous == Some(self.digest)
    }
}

/// Table, `sink_day` and day of expiry. A rollup mixes only objects that agree in all three.
pub type Group = (String, Date, Date);

pub fn group_of(object: &Object) -> Option<Group> {
    object
        .rows
        .as_ref()
        .map(|rows| (rows.table.clone(), rows.day, day_of(object.expires)))
}

#[derive(Default)]
pub struct IndexDraft {
    spans: Vec<ChainSegment>,
    policies: BTreeMap<String, Object>,
    /// By writer.
    reports: BTreeMap<WriterId, Vec<Report>>,
}

impl IndexDraft {
    /// Manifests come in chain order.
    pub fn add(&mut self, manifest: &Signed<Manifest>) {
        ChainSegment::of(manifest).join(&mut self.spans);
        self.policies.extend(
            manifest
                .body
                .policies
                .iter()
                .map(|policy| (policy.path.clone(), policy.clone())),
        );
        for report in &manifest.body.reports {
            let earlier = self.reports.entry(report.writer.clone()).or_default();
            if !earlier.last_mut().is_some_and(|last| last.absorb(report)) {
                earlier.push(report.clone());
            }
        }
    }

    pub fn finish(self, pending: Vec<String>) -> Index {
        let (policies, reports) = (
            self.policies.into_values().collect(),
            self.reports.into_values().flatten().collect(),
        );
        Index {
            format: super::signed::FORMAT,
            spans: self.spans,
            pending,
            policies,
            reports,
        }
    }
}

impl Index {
    /// `manifests` are in chain order.
    pub fn of<'a>(
        manifests: impl IntoIterator<Item = &'a Signed<Manifest>>,
        pending: Vec<String>,
    ) -> Self {
        let mut draft = IndexDraft::default();
        manifests
            .into_iter()
            .for_each(|manifest| draft.add(manifest));
        draft.finish(pending)
    }

    pub fn covers(&self, writer: &WriterId, sequence: Sequence) -> bool {
        self.meets(writer, sequence, sequence)
    }

    pub fn overlaps(&self, span: &ChainSegment) -> bool {
        self.meets(&span.writer, span.first, span.last)
    }

    fn meets(&self, writer: &WriterId, first: Sequence, last: Sequence) -> bool {
        let after = self
            .spans
            .partition_point(|span| (&span.writer, span.first) <= (writer, last));
        self.spans[..after]
            .last()
            .is_some_and(|span| span.writer == *writer && first <= span.last)
    }
}
