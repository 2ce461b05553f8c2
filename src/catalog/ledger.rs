//! The maintainers' chain: what has been compacted, expired, held and acknowledged.

use std::collections::{BTreeMap, HashSet};

use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};

use super::finding::{Finding, Problem};
use super::proofs::ExpiredEnds;
use super::reader::{ArchiveClient, Listing, Opened};
use crate::clock::{CLOCK_SLACK, Window, after};
use crate::format::ids::{Sequence, WriterId};
use crate::format::keys::Role;
use crate::format::layout::{self, ManifestPath};
use crate::format::ledger_entry::{Action, CompactionPlan, Expiry, Hold, LedgerEntry};
use crate::format::manifest::{Manifest, Object};
use crate::format::signed::Signed;
use crate::store::{Result, Version};

/// An expiry record, with the holds that bind it.
pub struct RecordedExpiry {
    pub expiry: Expiry,
    written: Timestamp,
    /// Those in force at its place in the chain.
    holds: Vec<Hold>,
    /// Those that follow it in the chain and precede it in time, because it was dated ahead.
    overtaken_holds: Vec<Hold>,
}

/// Findings, by whether a maintainer has acknowledged them.
#[derive(Default)]
pub struct SortedFindings {
    pub open: Vec<Finding>,
    /// Each with the maintainer's reason.
    pub acknowledged: Vec<(Finding, String)>,
}

pub struct AcknowledgedPlace {
    pub writer: WriterId,
    pub sequence: Sequence,
    pub problem: Problem,
    pub acknowledged: Timestamp,
}

#[derive(Default)]
pub struct Ledger {
    pub entries: Vec<Signed<LedgerEntry>>,
    /// Of each record, in the same order.
    pub versions: Vec<Version>,
    pub findings: Vec<Finding>,
    /// By sequence, with whether it is committed.
    pub plans: BTreeMap<Sequence, (CompactionPlan, bool)>,
    /// Those in force now.
    pub holds: Vec<Hold>,
    pub expiries: Vec<RecordedExpiry>,
    /// For each chain, the sequence through which it may be gone.
    pub expired: BTreeMap<WriterId, Sequence>,
    /// By the finding's ID: that finding without its detail, and the maintainer's reason.
    acknowledged: BTreeMap<String, (Finding, String)>,
    /// Each place in a writer's chain that an acknowledged finding names.
    pub acknowledged_places: Vec<AcknowledgedPlace>,
    /// The first free sequence after the last record.
    pub next: Sequence,
    seen: HashSet<String>,
}

impl Ledger {
    pub async fn read(archive: &ArchiveClient) -> Result<Self> {
        let mut ledger = Self::default();
        ledger.refresh(archive).await.map(|()| ledger)
    }

    /// Whether a record has been added since.
    pub async fn has_grown(&self, archive: &ArchiveClient) -> Result<bool> {
        Ok(archive
            .list(layout::LEDGER)
            .await?
            .keys()
            .any(|path| !self.seen.contains(path)))
    }

    /// Reads the records that have been added since.
    pub async fn refresh(&mut self, archive: &ArchiveClient) -> Result<()> {
        let listing: Listing = archive
            .list(layout::LEDGER)
            .await?
            .into_iter()
            .filter(|(path, _)| self.seen.insert(path.clone()))
            .collect();
        let opened: Vec<Opened<LedgerEntry>> = archive
            .open_all(listing, Role::Maintainer)
            .try_collect()
            .await?;
        for Opened { path, valid } in opened {
            match valid {
                Ok((record, version)) if path == layout::ledger_entry(record.body.sequence) => {
                    self.add(record, version)
                }
                Ok(_) => self.findings.push(Finding::new(
                    Problem::Untrusted,
                    &path,
                    "its path is not that of its sequence",
                )),
                Err(signature_error) => {
                    self.findings
                        .push(Finding::new(Problem::Untrusted, &path, signature_error))
                }
            }
            // Anyone who can write can fill a place, and that must not stop the next hold.
            while self.seen.contains(&layout::ledger_entry(self.next))
                && layout::ledger_entry(self.next) <= path
            {
                self.next = self.next.next();
            }
        }
        Ok(())
    }

    fn add(&mut self, record: Signed<LedgerEntry>, version: Version) {
        let LedgerEntry {
            sequence,
            previous,
            written,
            action,
            ..
        } = &record.body;
        let is_linked = previous.is_none_or(|previous| {
            self.entries
                .iter()
                .rev()
                .any(|earlier| earlier.digest == previous)
        });
        if *sequence > self.next || !is_linked {
            self.findings.push(Finding::new(
                Problem::BrokenChain,
                &record.path,
                "a maintainer's record before it is missing or changed",
            ));
        }
        self.next = self.next.max(sequence.next());
        match action.clone() {
            Action::Plan(plan) => drop(self.plans.insert(*sequence, (plan, false))),
            Action::Commit { plan } => self
                .plans
                .get_mut(&plan)
                .into_iter()
                .for_each(|plan| plan.1 = true),
            Action::Expiry(expiry) => {
                for (writer, through) in &expiry.chains {
                    let known = self.expired.entry(writer.clone()).or_default();
                    *known = (*known).max(*through);
                }
                let holds = self.holds.clone();
                self.expiries.push(RecordedExpiry {
                    expiry,
                    written: *written,
                    holds,
                    overtaken_holds: Vec::new(),
                });
            }
            Action::Hold(hold) => {
                for earlier in self
                    .expiries
                    .iter_mut()
                    .filter(|earlier| earlier.written > after(*written, CLOCK_SLACK))
                {
                    earlier.overtaken_holds.push(hold.clone());
                }
                self.holds.push(hold);
            }
            Action::Release { name } => self.holds.retain(|hold| hold.name != name),
            Action::Acknowledge { findings, reason } => {
                for finding in findings.iter().filter_map(|id| Finding::from_id(id)) {
                    if let Some(ManifestPath {
                        writer, sequence, ..
                    }) = ManifestPath::parse(&finding.path)
                    {
                        let place = AcknowledgedPlace {
                            writer,
                            sequence,
                            problem: finding.problem,
                            acknowledged: *written,
                        };
                        self.acknowledged_places.push(place);
                    }
                    self.acknowledged
                        .insert(finding.id(), (finding, reason.clone()));
                }
            }
        }
        self.entries.push(record);
        self.versions.push(version);
    }

    pub fn committed(&self) -> impl Iterator<Item = (Sequence, &CompactionPlan)> {
        self.plans
            .iter()
            .filter(|(_, (_, is_committed))| *is_committed)
            .map(|(sequence, (plan, _))| (*sequence, plan))
    }

    /// Whether a record explains the object's absence. One dated in the future explains nothing that is not yet due.
    pub fn expiry_explains(&self, object: &Object, now: Timestamp) -> bool {
        self.expiries.iter().any(|record| {
            object.expires <= now.min(record.written)
                && !record.expiry.except.contains(&object.path)
                && !record.all_holds().any(|hold| hold.covers(object))
        })
    }

    /// Whether a manifest that is still stored is only waiting to be deleted. An expiry record alone hides nothing.
    pub fn has_wholly_expired(&self, manifest: &Manifest, now: Timestamp) -> bool {
        self.has_expired(&manifest.writer, manifest.sequence)
            && manifest.expires <= now
            && !self
                .holds
                .iter()
                .any(|hold| hold.keeps(manifest, manifest.window()))
            && manifest
                .objects
                .iter()
                .all(|object| self.expiry_explains(object, now))
    }

    /// Each finding once, in order.
    pub fn sort_out(&self, mut findings: Vec<Finding>) -> SortedFindings {
        findings.sort();
        findings.dedup();
        let mut sorted = SortedFindings::default();
        for finding in findings {
            match self.acknowledged.get(&finding.id()) {
                Some((_, reason)) => sorted.acknowledged.push((finding, reason.clone())),
                None => sorted.open.push(finding),
            }
        }
        sorted
    }

    /// Whether a maintainer has acknowledged that a file of the plan is not what its sources give.
    pub fn knows_to_be_false(&self, plan: &CompactionPlan) -> bool {
        let problems = [Problem::Changed, Problem::WrongIndex, Problem::WrongRollup];
        plan.named().any(|object| {
            problems
                .iter()
                .any(|problem| self.acknowledges(*problem, &object.path))
        })
    }

    /// The paths that are acknowledged to be gone or changed.
    pub fn acknowledged_losses(&self) -> impl Iterator<Item = &str> {
        let findings = self.acknowledged.values().map(|(finding, _)| finding);
        let losses = findings
            .filter(|finding| matches!(finding.problem, Problem::Missing | Problem::Changed));
        losses.map(|finding| finding.path.as_str())
    }

    /// The writer and the sequence of each acknowledged break in a writer's chain.
    pub fn acknowledged_breaks(&self) -> impl Iterator<Item = (&WriterId, Sequence)> {
        let breaks = self
            .acknowledged_places
            .iter()
            .filter(|place| place.problem == Problem::BrokenChain);
        breaks.map(|place| (&place.writer, place.sequence))
    }

    pub fn is_acknowledged(&self, finding: &Finding) -> bool {
        self.acknowledged.contains_key(&finding.id())
    }

    pub fn acknowledges(&self, problem: Problem, path: &str) -> bool {
        !self.acknowledged.is_empty() && self.is_acknowledged(&Finding::new(problem, path, ""))
    }

    pub fn has_expired(&self, writer: &WriterId, sequence: Sequence) -> bool {
        self.expired
            .get(writer)
            .is_some_and(|through| sequence <= *through)
    }

    /// A maintainer may understate how far reports were removed, and the proofs are the writers' word.
    pub fn note_expired_ends(&mut self, ends: &ExpiredEnds) {
        for end in ends.values() {
            let reports = &mut self.expiries[end.record].expiry.reports;
            *reports = Some(end.manifest.body.window().1).max(*reports);
        }
    }

    /// The latest `sink_time` that expiry removed from a table, if it may have removed any in the window.
    pub fn rows_expired_through(&self, table: &str, window: Window) -> Option<Timestamp> {
        let removals = self.expiries.iter().filter_map(|record| {
            let holds = record.holds.iter().filter(|hold| hold.covers_table(table));
            record.removal_in(window, *record.expiry.tables.get(table)?, holds)
        });
        removals.max()
    }

    /// Whether expiry has removed rows of the table. Its policies may have gone with them.
    pub fn has_expired_rows_of(&self, table: &str) -> bool {
        self.expiries
            .iter()
            .any(|record| record.expiry.tables.contains_key(table))
    }

    /// The end of the latest report that expiry removed, if it may have removed any in the window.
    pub fn reports_expired_through(&self, window: Window) -> Option<Timestamp> {
        let removals = self.expiries.iter();
        removals
            .filter_map(|record| {
                record.removal_in(window, record.expiry.reports?, record.holds.iter())
            })
            .max()
    }
}

impl RecordedExpiry {
    fn all_holds(&self) -> impl Iterator<Item = &Hold> {
        self.holds.iter().chain(&self.overtaken_holds)
    }

    /// Whether it was wrong to remove a chain up to this manifest.
    pub fn goes_against_a_hold(&self, last_removed: &Manifest) -> bool {
        let window = last_removed.window();
        // Nothing shows where the removed part began, so a record that was dated ahead gets no benefit of the doubt.
        self.all_holds()
            .any(|hold| hold.keeps(last_removed, window))
            || self
                .overtaken_holds
                .iter()
                .any(|hold| hold.from <= window.1)
    }

    /// `through`, unless all of the window up to then lay under `holds`.
    fn removal_in<'a>(
        &self,
        window: Window,
        through: Timestamp,
        holds: impl Iterator<Item = &'a Hold>,
    ) -> Option<Timestamp> {
        // One row with a wild time must not make the future look expired.
        let through = through.min(self.written);
        let last = window.to.map_or(through, |to| to.min(through));
        let mut first_unheld = window.from.unwrap_or(Timestamp::MIN);

        let mut holds: Vec<_> = holds.collect();
        holds.sort_by_key(|hold| hold.from);
        for hold in holds {
            if hold.from <= first_unheld {
                first_unheld = first_unheld.max(after(hold.to, SignedDuration::from_micros(1)));
            }
        }
        (first_unheld <= last).then_some(through)
    }
}
