//! The one model of the writers' chains. Every reader adds what it has found, and asks this what is
//! wrong.
//!
//! A chain is kept as segments, which are runs of manifests that each hold the digest of the one
//! before. `verify` adds each manifest as a segment of its own. The other readers add an index's
//! segments in place of the manifests that it covers.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::client::ArchiveClient;
use super::finding::{Finding, Problem};
use super::heads::{ChainHead, Heads};
use super::ledger::Ledger;
use super::proofs::{ExpiredEnd, ExpiredEnds};
use crate::format::ids::{Sequence, WriterId};
use crate::format::layout;
use crate::format::ledger_entry::ChainSegment;

/// What a user is told of an archive in which nothing can be believed.
pub(crate) const NO_TRUSTED_MANIFEST: &str =
    "no manifest is signed by a trusted key; check --archive and --key";

/// What has been found of each writer's chain.
#[derive(Default)]
pub(crate) struct Chains {
    by_writer: BTreeMap<WriterId, FoundChain>,
}

/// Manifests that are gone from one chain, as a maintainer has acknowledged. Nothing says what they
/// held.
#[derive(Clone, Debug)]
pub struct LostManifests {
    /// Whose chain it is.
    pub writer: WriterId,
    /// Where in the chain they were.
    pub part: ChainPart,
    /// When the loss was acknowledged.
    pub acknowledged: Timestamp,
}

/// Where a place in a chain lies, among the manifests that are still there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChainPart {
    /// It lies before all of them.
    Start,
    /// It lies between two of them.
    Middle,
    /// It lies after all of them, or none is left.
    End,
}

/// What has been found of one chain.
#[derive(Default)]
struct FoundChain {
    /// In the order in which they were added.
    segments: Vec<ChainSegment>,
    /// The manifest with the highest sequence. Of two with that sequence, it is the first added.
    head: Option<ChainHead>,
    /// Whether the head that an earlier `verify` saved is among the segments.
    has_saved_head: bool,
}

/// Stands for a writer of which nothing has been found.
static EMPTY_CHAIN: FoundChain = FoundChain {
    segments: Vec::new(),
    head: None,
    has_saved_head: false,
};

impl Chains {
    /// Adds a segment to its writer's chain. Segments may come in any order.
    pub fn add(&mut self, segment: ChainSegment, saved: &Heads) {
        let chain = self.by_writer.entry(segment.writer.clone()).or_default();
        let end = ChainHead {
            sequence: segment.last,
            digest: segment.digest,
        };

        if let Some(saved_head) = saved.heads.get(&segment.writer) {
            // An index has only the last digest of a segment. Inside one, the maintainer's word
            // stands until `verify` reads the manifests.
            let is_inside = (segment.first..segment.last).contains(&saved_head.sequence);
            if is_inside || *saved_head == end {
                chain.has_saved_head = true;
            }
        }

        if chain.head.is_none_or(|head| head.sequence < end.sequence) {
            chain.head = Some(end);
        }
        segment.join(&mut chain.segments);
    }

    /// How many writers have a manifest.
    pub fn writer_count(&self) -> usize {
        self.by_writer.len()
    }

    /// The sequence that follows the last one found of a chain.
    pub fn next_sequence(&self, writer: &WriterId) -> Sequence {
        match self.chain(writer).head {
            Some(head) => head.sequence.next(),
            None => Sequence::FIRST,
        }
    }

    /// Whether this is the last place that has been found in its chain.
    pub fn is_head(&self, (writer, sequence): (&WriterId, Sequence)) -> bool {
        let head = self.chain(writer).head;
        head.is_some_and(|head| head.sequence == sequence)
    }

    /// The writers whose manifests don't hold together, each with its findings.
    pub(super) fn breaks(&self, ledger: &Ledger) -> BTreeMap<&WriterId, Vec<Finding>> {
        let mut broken = BTreeMap::new();
        for (writer, chain) in &self.by_writer {
            let findings = chain.breaks(ledger.expired_through.get(writer).copied());
            if !findings.is_empty() {
                broken.insert(writer, findings);
            }
        }
        broken
    }

    /// Everything that is wrong with the chains and the ledger. Some of it may have been
    /// acknowledged.
    pub fn findings(
        &self,
        archive: &ArchiveClient,
        ledger: &Ledger,
        expired_ends: &ExpiredEnds,
    ) -> Vec<Finding> {
        let mut findings = ledger.findings.clone();
        findings.extend(self.breaks(ledger).into_values().flatten());

        if self.by_writer.is_empty() && ledger.expired_through.is_empty() {
            let finding = Finding::new(Problem::Empty, layout::MANIFESTS, NO_TRUSTED_MANIFEST);
            findings.push(finding);
        }

        for (writer, head) in &archive.heads.heads {
            if !self.accounts_for_saved_head(writer, head, ledger) {
                let detail =
                    "this saved head is not in the archive: its chain was cut short or replaced";
                let finding = Finding::in_chain(Problem::Missing, writer, head.sequence, detail);
                findings.push(finding);
            }
        }

        for (writer, through) in &ledger.expired_through {
            let end = expired_ends.get(writer);
            if let Some(detail) = self.expiry_fault(writer, *through, end, archive, ledger) {
                let finding = Finding::in_chain(Problem::EarlyExpiry, writer, *through, detail);
                findings.push(finding);
            }
        }
        findings
    }

    /// The manifests whose loss has been acknowledged. That quiets the finding, but their rows and
    /// reports are still missing from every answer.
    pub(super) fn lost_manifests(
        &self,
        ledger: &Ledger,
        unproven_writers: &BTreeSet<WriterId>,
    ) -> Vec<LostManifests> {
        let mut lost = Vec::new();
        for place in &ledger.acknowledged_places {
            let chain = self.chain(&place.writer);
            let is_a_loss = match place.problem {
                Problem::Missing | Problem::BrokenChain => true,
                // An untrusted file is a mere stray, unless its folder may be a real writer's.
                Problem::Untrusted => {
                    !chain.segments.is_empty() || unproven_writers.contains(&place.writer)
                }
                _ => false,
            };

            if is_a_loss
                && !chain.contains(place.sequence)
                && !ledger.has_expired(&place.writer, place.sequence)
            {
                lost.push(LostManifests {
                    writer: place.writer.clone(),
                    part: chain.part_at(place.sequence),
                    acknowledged: place.acknowledged,
                });
            }
        }
        lost
    }

    /// The heads to save for a later reader.
    pub fn heads(&self, ledger: &Ledger, expired_ends: &ExpiredEnds) -> Heads {
        let mut saved = Heads::default();

        // A chain that has wholly expired keeps a head, since a retired key's proof counts only up
        // to one.
        for (writer, end) in expired_ends {
            let head = ChainHead {
                sequence: end.manifest.body.sequence,
                digest: end.manifest.digest,
            };
            saved.heads.insert(writer.clone(), head);
        }

        for (writer, chain) in &self.by_writer {
            let expired_end = saved.heads.get(writer);
            if let Some(head) = chain.head
                && expired_end.is_none_or(|end| end.sequence < head.sequence)
            {
                saved.heads.insert(writer.clone(), head);
            }
        }

        if let Some(entry) = ledger.entries.last() {
            let head = ChainHead {
                sequence: entry.body.sequence,
                digest: entry.digest,
            };
            saved.heads.insert(WriterId::maintainer(), head);
        }
        saved
    }

    fn chain(&self, writer: &WriterId) -> &FoundChain {
        self.by_writer.get(writer).unwrap_or(&EMPTY_CHAIN)
    }

    /// A saved head that has expired is answered for by the proof of that expiry.
    fn accounts_for_saved_head(
        &self,
        writer: &WriterId,
        head: &ChainHead,
        ledger: &Ledger,
    ) -> bool {
        if writer.is_maintainer() {
            let mut entries = ledger.entries.iter();
            return entries.any(|entry| entry.digest == head.digest);
        }
        ledger.has_expired(writer, head.sequence) || self.chain(writer).has_saved_head
    }

    /// Why the removal of a chain's start, up to `through`, can't be believed. `end` is the proof's
    /// copy of the manifest at that place.
    fn expiry_fault(
        &self,
        writer: &WriterId,
        through: Sequence,
        end: Option<&ExpiredEnd>,
        archive: &ArchiveClient,
        ledger: &Ledger,
    ) -> Option<&'static str> {
        let chain = self.chain(writer);
        let Some(end) = end else {
            // The entry is stored before its proof, and both before anything is deleted. So no
            // proof is needed while the manifest itself is there.
            if chain.contains(through) {
                return None;
            }
            return Some(
                "an expiry record removes it, without a trusted writer's word that it had expired",
            );
        };
        let copy = &end.manifest;

        if copy.body.expires > archive.now() {
            return Some("an expiry record removes it before its time");
        }
        if let Some(next) = chain.segment_after(through)
            && next.previous != Some(copy.digest)
        {
            return Some("the expiry record's copy of it is not the one that the chain holds");
        }
        if let Some(saved_head) = archive.heads.heads.get(writer)
            && saved_head.sequence == through
            && saved_head.digest != copy.digest
        {
            return Some("the expiry record's copy of it is not the saved head");
        }
        if ledger.expiries[end.expiry_position].goes_against_a_hold(&copy.body) {
            return Some("an expiry record removes it while a hold keeps it");
        }
        None
    }
}

impl FoundChain {
    fn contains(&self, sequence: Sequence) -> bool {
        let mut segments = self.segments.iter();
        segments.any(|segment| (segment.first..=segment.last).contains(&sequence))
    }

    /// The segment that starts right after `sequence`.
    fn segment_after(&self, sequence: Sequence) -> Option<&ChainSegment> {
        let mut segments = self.segments.iter();
        segments.find(|segment| segment.first.previous() == Some(sequence))
    }

    fn part_at(&self, sequence: Sequence) -> ChainPart {
        if self.segments.iter().all(|segment| segment.last < sequence) {
            ChainPart::End
        } else if self.segments.iter().all(|segment| segment.first > sequence) {
            ChainPart::Start
        } else {
            ChainPart::Middle
        }
    }

    /// `expired_through` is the sequence through which the chain may be gone.
    fn breaks(&self, expired_through: Option<Sequence>) -> Vec<Finding> {
        let first_unexpired = expired_through.map_or(Sequence::FIRST, Sequence::next);
        let mut segments: Vec<&ChainSegment> = self.segments.iter().collect();
        segments.sort_by_key(|segment| segment.first);

        let mut findings = Vec::new();
        let mut before = None;
        for segment in segments {
            findings.extend(break_between(before, segment, first_unexpired));
            before = Some(segment);
        }
        findings
    }
}

/// What is wrong where `segment` follows `before`, or where it starts its chain.
fn break_between(
    before: Option<&ChainSegment>,
    segment: &ChainSegment,
    first_unexpired: Sequence,
) -> Option<Finding> {
    let expected = before.map_or(Sequence::FIRST, |before| before.last.next());
    let first_required = expected.max(first_unexpired);

    if segment.first > first_required {
        let last_missing = segment.first.0 - 1;
        let detail =
            format!("manifests {first_required} to {last_missing} of this chain are missing");
        return Some(Finding::break_before(segment, first_required, detail));
    }
    if segment.first < expected {
        let detail = "two different manifests have this sequence";
        return Some(Finding::break_before(segment, segment.first, detail));
    }
    if segment.first == expected && before.is_some_and(|before| !before.is_followed_by(segment)) {
        let detail = "it does not hold the digest of the manifest before it";
        return Some(Finding::break_before(segment, segment.first, detail));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::Digest;

    fn segment(first: u64, last: u64) -> ChainSegment {
        let digest_of = |sequence: u64| Digest::of(&sequence.to_le_bytes());
        ChainSegment {
            writer: "a_1".into(),
            first: Sequence(first),
            previous: first.checked_sub(1).map(digest_of),
            last: Sequence(last),
            digest: digest_of(last),
        }
    }

    fn broken_at(segments: Vec<ChainSegment>, expired: Option<Sequence>) -> Vec<String> {
        let chain = FoundChain {
            segments,
            ..FoundChain::default()
        };
        let findings = chain.breaks(expired);
        findings.into_iter().map(|finding| finding.path).collect()
    }

    #[test]
    fn segments_hold_together_in_any_order() {
        assert!(broken_at(vec![segment(3, 9), segment(0, 2)], None).is_empty());
    }

    #[test]
    fn only_the_expired_start_of_a_chain_may_be_missing() {
        assert!(broken_at(vec![segment(3, 9)], Some(Sequence(2))).is_empty());
        assert_eq!(
            broken_at(vec![segment(3, 9)], Some(Sequence(1))),
            ["manifests/*/a_1/000000000002"]
        );
    }

    #[test]
    fn a_fork_and_a_replaced_manifest_are_breaks() {
        assert_eq!(
            broken_at(vec![segment(0, 4), segment(4, 4)], None),
            ["manifests/*/a_1/000000000004"]
        );
        let replaced = ChainSegment {
            previous: None,
            ..segment(5, 6)
        };
        assert_eq!(
            broken_at(vec![segment(0, 4), replaced], None),
            ["manifests/*/a_1/000000000005"]
        );
    }
}
