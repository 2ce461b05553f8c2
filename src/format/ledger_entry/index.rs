//! A summary of a day's manifests, which saves a reader from opening each of them.
//!
//! The same manifests always give the same index, so `verify` checks one by making it again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::format::ids::{Sequence, WriterId};
use crate::format::manifest::{Manifest, Object, Report};
use crate::format::signed::{FORMAT, Signed};

/// What readers need from some manifests of one day. A plan vouches for it by its digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    /// The format's version.
    pub format: u32,
    /// The manifests that it stands for, sorted by writer and sequence.
    #[serde(rename = "spans")]
    pub segments: Vec<ChainSegment>,
    /// The paths of the day's manifests that it leaves out, since they were not trusted or an
    /// object of theirs was not there.
    pub pending: Vec<String>,
    /// The copies of policies that its manifests name, sorted by path.
    pub policies: Vec<Object>,
    /// Its manifests' reports, by writer. They are merged wherever [`Report::absorb`] allows.
    pub reports: Vec<Report>,
}

impl Index {
    /// The index of `manifests`, which must be in chain order.
    pub fn of<'a>(
        manifests: impl IntoIterator<Item = &'a Signed<Manifest>>,
        pending: Vec<String>,
    ) -> Self {
        let mut draft = IndexDraft::default();
        for manifest in manifests {
            draft.add(manifest);
        }
        draft.finish(pending)
    }

    /// Whether it stands for this manifest.
    pub fn includes(&self, writer: &WriterId, sequence: Sequence) -> bool {
        self.covers_any(writer, sequence, sequence)
    }

    /// Whether it stands for any manifest of the segment.
    pub fn overlaps(&self, segment: &ChainSegment) -> bool {
        self.covers_any(&segment.writer, segment.first, segment.last)
    }

    fn covers_any(&self, writer: &WriterId, first: Sequence, last: Sequence) -> bool {
        // The spans are sorted, so of those that start by `last`, the final one reaches furthest.
        let starting_by_last = self
            .segments
            .partition_point(|span| (&span.writer, span.first) <= (writer, last));
        match self.segments[..starting_by_last].last() {
            Some(span) => span.writer == *writer && first <= span.last,
            None => false,
        }
    }
}

/// An index that is made one manifest at a time, so that they need not all be held.
#[derive(Default)]
pub struct IndexDraft {
    segments: Vec<ChainSegment>,
    /// The copies of policies, by path.
    policies: BTreeMap<String, Object>,
    /// The reports, by the agent that made them.
    reports: BTreeMap<WriterId, Vec<Report>>,
}

impl IndexDraft {
    /// Adds a manifest. They must come in chain order.
    pub fn add(&mut self, manifest: &Signed<Manifest>) {
        ChainSegment::of(manifest).join(&mut self.segments);
        for policy in &manifest.body.policies {
            self.policies.insert(policy.path.clone(), policy.clone());
        }
        for report in &manifest.body.reports {
            self.add_report(report);
        }
    }

    fn add_report(&mut self, report: &Report) {
        let earlier = self.reports.entry(report.writer.clone()).or_default();
        let was_absorbed = match earlier.last_mut() {
            Some(last) => last.absorb(report),
            None => false,
        };
        if !was_absorbed {
            earlier.push(report.clone());
        }
    }

    /// The index of all that was added. `pending` has the paths of the manifests that were not.
    pub fn finish(self, pending: Vec<String>) -> Index {
        Index {
            format: FORMAT,
            segments: self.segments,
            pending,
            policies: self.policies.into_values().collect(),
            reports: self.reports.into_values().flatten().collect(),
        }
    }
}

/// Consecutive manifests of one chain, each of which holds the digest of the one before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChainSegment {
    /// The chain's name.
    pub writer: WriterId,
    /// The sequence of the first manifest.
    pub first: Sequence,
    /// The digest that the first manifest gives for the one before it.
    pub previous: Option<Digest>,
    /// The sequence of the last manifest.
    pub last: Sequence,
    /// The digest of the last manifest.
    pub digest: Digest,
}

impl ChainSegment {
    /// The segment that has only this manifest.
    pub fn of(manifest: &Signed<Manifest>) -> Self {
        let body = &manifest.body;
        Self {
            writer: body.writer.clone(),
            first: body.sequence,
            previous: body.previous,
            last: body.sequence,
            digest: manifest.digest,
        }
    }

    /// Appends it to `segments`, as part of the last of them if it follows that one.
    pub fn join(self, segments: &mut Vec<Self>) {
        if let Some(before) = segments.last_mut()
            && before.is_followed_by(&self)
        {
            before.last = self.last;
            before.digest = self.digest;
        } else {
            segments.push(self);
        }
    }

    /// Whether `next` goes on from it in the same chain, by both sequence and digest.
    pub fn is_followed_by(&self, next: &Self) -> bool {
        self.writer == next.writer
            && next.first.previous() == Some(self.last)
            && next.previous == Some(self.digest)
    }
}
