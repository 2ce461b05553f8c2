//! The one model of the writers' chains. Every reader adds what it has found, and asks this what is wrong.
//!
//! `verify` adds each manifest. The other readers add an index's spans in place of the manifests that it covers.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::finding::{Finding, Problem};
use super::heads::{Head, Heads};
use super::ledger::Ledger;
use super::proofs::{ExpiredEnd, ExpiredEnds};
use super::reader::ArchiveClient;
use crate::format::ids::{Sequence, WriterId};
use crate::format::layout;
use crate::format::ledger_entry::ChainSegment;

#[derive(Default)]
pub struct Chains {
    by_writer: BTreeMap<WriterId, Chain>,
}

/// Manifests that are gone from one chain, as a maintainer has acknowledged. Nothing says what they held.
#[derive(Clone, Debug)]
pub struct LostManifests {
    pub writer: WriterId,
    pub part: ChainPart,
    pub acknowledged: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChainPart {
    Start,
    Middle,
    /// Also a whole chain.
    End,
}

#[derive(Default)]
struct Chain {
    /// In the order in which they were added.
    spans: Vec<ChainSegment>,
    /// The manifest with the highest sequence.
    tip: Option<Head>,
    has_saved_head: bool,
}

impl Chains {
    pub fn add(&mut self, span: ChainSegment, saved: &Heads) {
        let chain = self.by_writer.entry(span.writer.clone()).or_default();
        let end = Head {
            sequence: span.last,
            digest: span.digest,
        };
        if let Some(head) = saved.heads.get(&span.writer) {
            // An index has only the last digest of a span. Inside one, the maintainer's word stands until `verify`.
            chain.has_saved_head |=
                *head == end || (span.first..span.last).contains(&head.sequence);
        }
        if chain.tip.is_none_or(|tip| tip.sequence < end.sequence) {
            chain.tip = Some(end);
        }
        span.join(&mut chain.spans);
    }

    pub fn writers(&self) -> usize {
        self.by_writer.len()
    }

    pub fn tip(&self, writer: &WriterId) -> Option<Head> {
        self.by_writer.get(writer)?.tip
    }

    pub fn is_tip(&self, (writer, sequence): (&WriterId, Sequence)) -> bool {
        self.tip(writer).is_some_and(|tip| tip.sequence == sequence)
    }

    /// The writers whose manifests don't hold together, each with its findings.
    pub fn breaks(&self, ledger: &Ledger) -> BTreeMap<&WriterId, Vec<Finding>> {
        let mut broken = BTreeMap::new();
        for (writer, chain) in &self.by_writer {
            let findings = chain.breaks(ledger.expired.get(writer).copied());
            if !findings.is_empty() {
                broken.insert(writer, findings);
            }
        }
        broken
    }

    /// Everything that is wrong with the chains, the maintainers' too. Some of it may have been acknowledged.
    pub fn findings(
        &self,
        archive: &ArchiveClient,
        ledger: &Ledger,
        ends: &ExpiredEnds,
    ) -> Vec<Finding> {
        let mut findings = ledger.findings.clone();
        findings.extend(self.breaks(ledger).into_values().flatten());

        if self.by_writer.is_empty() && ledger.expired.is_empty() {
            let detail = "no manifest is signed by a trusted key; check --archive and --key";
            findings.push(Finding::new(Problem::Empty, layout::MANIFESTS, detail));
        }
        for (writer, head) in &archive.heads.heads {
            if !self.has_saved_head(writer, head, ledger) {
                let detail =
                    "this saved head is not in the archive: its chain was cut short or replaced";
                findings.push(Finding::in_chain(
                    Problem::Missing,
                    writer,
                    head.sequence,
                    detail,
                ));
            }
        }
        for (writer, through) in &ledger.expired {
            if let Some(detail) =
                self.expiry_fault(writer, *through, ends.get(writer), archive, ledger)
            {
                findings.push(Finding::in_chain(
                    Problem::EarlyExpiry,
                    writer,
                    *through,
                    detail,
                ));
            }
        }
        findings
    }

    /// An acknowledgement quiets a finding, and what it was about is still missing.
    pub fn lost_manifests(
        &self,
        ledger: &Ledger,
        unproven_writers: &BTreeSet<WriterId>,
    ) -> Vec<LostManifests> {
        let mut lost = Vec::new();
        for place in &ledger.acknowledged_places {
            let spans = self
                .by_writer
                .get(&place.writer)
                .map_or(&[][..], |chain| &chain.spans);
            let is_there = spans
                .iter()
                .any(|span| (span.first..=span.last).contains(&place.sequence));
            let may_be_a_writers = !spans.is_empty() || unproven_writers.contains(&place.writer);
            let is_stray = place.problem == Problem::Untrusted && !may_be_a_writers;
            let is_a_loss = matches!(
                place.problem,
                Problem::Missing | Problem::BrokenChain | Problem::Untrusted
            );
            let has_expired = ledger.has_expired(&place.writer, place.sequence);
            if !is_a_loss || is_there || is_stray || has_expired {
                continue;
            }

            let part = if spans.iter().all(|span| span.last < place.sequence) {
                ChainPart::End
            } else if spans.iter().all(|span| span.first > place.sequence) {
                ChainPart::Start
            } else {
                ChainPart::Middle
            };
            lost.push(LostManifests {
                writer: place.writer.clone(),
                part,
                acknowledged: place.acknowledged,
            });
        }
        lost
    }

    /// A head that has expired is answered for by the proof of that expiry.
    fn has_saved_head(&self, writer: &WriterId, head: &Head, ledger: &Ledger) -> bool {
        if writer.is_maintainer() {
            return ledger
                .entries
                .iter()
                .any(|record| record.digest == head.digest);
        }
        ledger.has_expired(writer, head.sequence)
            || self
                .by_writer
                .get(writer)
                .is_some_and(|chain| chain.has_saved_head)
    }

    /// Why the removal of a chain's start, up to `through`, can't be believed.
    fn expiry_fault(
        &self,
        writer: &WriterId,
        through: Sequence,
        end: Option<&ExpiredEnd>,
        archive: &ArchiveClient,
        ledger: &Ledger,
    ) -> Option<&'static str> {
        let spans = self
            .by_writer
            .get(writer)
            .map_or(&[][..], |chain| &chain.spans);
        let Some(end) = end else {
            // The record is stored before its proof, and both before anything is deleted.
            let is_still_there = spans
                .iter()
                .any(|span| (span.first..=span.last).contains(&through));
            let fault =
                "an expiry record removes it, without a trusted writer's word that it had expired";
            return (!is_still_there).then_some(fault);
        };

        let digest = end.manifest.digest;
        let next = spans
            .iter()
            .find(|span| span.first.previous() == Some(through));
        let saved = archive
            .heads
            .heads
            .get(writer)
            .filter(|head| head.sequence == through);
        if end.manifest.body.expires > archive.now() {
            Some("an expiry record removes it before its time")
        } else if next.is_some_and(|next| next.previous != Some(digest)) {
            Some("the expiry record's copy of it is not the one that the chain holds")
        } else if saved.is_some_and(|head| head.digest != digest) {
            Some("the expiry record's copy of it is not the saved head")
        } else if ledger.expiries[end.record].goes_against_a_hold(&end.manifest.body) {
            Some("an expiry record removes it while a hold keeps it")
        } else {
            None
        }
    }

    /// A chain that has wholly expired keeps a head, since a retired key's proof counts only up to one.
    pub fn heads(&self, ledger: &Ledger, ends: &ExpiredEnds) -> Heads {
        let mut saved = Heads::default();
        for (writer, end) in ends {
            saved.heads.insert(
                writer.clone(),
                Head {
                    sequence: end.manifest.body.sequence,
                    digest: end.manifest.digest,
                },
            );
        }
        for (writer, chain) in &self.by_writer {
            let Some(tip) = chain.tip else { continue };
            if saved
                .heads
                .get(writer)
                .is_none_or(|expired| expired.sequence < tip.sequence)
            {
                saved.heads.insert(writer.clone(), tip);
            }
        }
        if let Some(record) = ledger.entries.last() {
            saved.heads.insert(
                WriterId::maintainer(),
                Head {
                    sequence: record.body.sequence,
                    digest: record.digest,
                },
            );
        }
        saved
    }
}

impl Chain {
    /// `expired` is the sequence through which the chain may be gone.
    fn breaks(&self, expired: Option<Sequence>) -> Vec<Finding> {
        let mut spans: Vec<&ChainSegment> = self.spans.iter().collect();
        spans.sort_by_key(|span| span.first);

        let mut findings = Vec::new();
        let mut before: Option<&ChainSegment> = None;
        for span in spans {
            let due = before.map_or(Sequence::FIRST, |before| before.last.next());
            let kept_from = expired
                .map_or(Sequence::FIRST, |through| through.next())
                .max(due);
            if span.first > kept_from {
                let detail = format!(
                    "manifests {kept_from} to {} of this chain are missing",
                    span.first.0 - 1
                );
                findings.push(Finding::break_before(span, kept_from, detail));
            } else if span.first < due {
                findings.push(Finding::break_before(
                    span,
                    span.first,
                    "two different manifests have this sequence",
                ));
            } else if span.first == due && before.is_some_and(|before| !before.is_followed_by(span))
            {
                let detail = "it does not hold the digest of the manifest before it";
                findings.push(Finding::break_before(span, span.first, detail));
            }
            before = Some(span);
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::Digest;

    fn span(first: u64, last: u64) -> ChainSegment {
        let digest_of = |sequence: u64| Digest::of(&sequence.to_le_bytes());
        ChainSegment {
            writer: "a_1".into(),
            first: Sequence(first),
            previous: first.checked_sub(1).map(digest_of),
            last: Sequence(last),
            digest: digest_of(last),
        }
    }

    fn broken_at(spans: Vec<ChainSegment>, expired: Option<Sequence>) -> Vec<String> {
        Chain {
            spans,
            ..Chain::default()
        }
        .breaks(expired)
        .into_iter()
        .map(|finding| finding.path)
        .collect()
    }

    #[test]
    fn spans_hold_together_in_any_order() {
        assert!(broken_at(vec![span(3, 9), span(0, 2)], None).is_empty());
    }

    #[test]
    fn only_the_expired_start_of_a_chain_may_be_missing() {
        assert!(broken_at(vec![span(3, 9)], Some(Sequence(2))).is_empty());
        assert_eq!(
            broken_at(vec![span(3, 9)], Some(Sequence(1))),
            ["manifests/*/a_1/000000000002"]
        );
    }

    #[test]
    fn a_fork_and_a_replaced_manifest_are_breaks() {
        assert_eq!(
            broken_at(vec![span(0, 4), span(4, 4)], None),
            ["manifests/*/a_1/000000000004"]
        );
        let replaced = ChainSegment {
            previous: None,
            ..span(5, 6)
        };
        assert_eq!(
            broken_at(vec![span(0, 4), replaced], None),
            ["manifests/*/a_1/000000000005"]
        );
    }
}
