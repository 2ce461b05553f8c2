//! The maintainers' chain: what has been compacted, expired, held and acknowledged.
//!
//! A [`Ledger`] replays the entries in order, and keeps the state that they add up to. An entry
//! that is not trusted has no effect, and becomes a finding.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use jiff::civil::Date;

use super::client::ArchiveClient;
use super::finding::{Finding, Problem};
use super::recorded_expiry::RecordedExpiry;
use super::signed_files::Opened;
use crate::clock::Window;
use crate::format::ids::{Sequence, WriterId};
use crate::format::keys::Role;
use crate::format::layout::{self, ManifestPath};
use crate::format::ledger_entry::{
    Action, ChainSegment, CompactionPlan, Expiry, Hold, LedgerEntry,
};
use crate::format::manifest::{Manifest, Object};
use crate::format::signed::Signed;
use crate::store::{Result, Version};

/// What maintainers have done to an archive. The default is a ledger that has not been read yet.
#[derive(Default)]
pub struct Ledger {
    /// The trusted entries, in order.
    pub entries: Vec<Signed<LedgerEntry>>,
    /// The version that holds each of `entries`, in the same order.
    pub(crate) versions: Vec<Version>,
    /// What is wrong with the ledger itself. Some of it may have been acknowledged.
    pub findings: Vec<Finding>,
    /// The holds that are in force now.
    pub holds: Vec<Hold>,
    /// Every expiry, in order.
    pub expiries: Vec<RecordedExpiry>,
    /// For each chain, the sequence through which it may be gone. It never goes back.
    pub(crate) expired_through: BTreeMap<WriterId, Sequence>,
    /// The first sequence after the last entry whose path is free.
    pub(crate) next_sequence: Sequence,
    /// Every compaction that was planned, by the sequence of its entry.
    pub(super) plans: BTreeMap<Sequence, RecordedPlan>,
    /// Each place in a writer's chain that an acknowledged finding names.
    pub(super) acknowledged_places: Vec<AcknowledgedPlace>,
    /// By the ID of the finding.
    acknowledgements: BTreeMap<String, Acknowledgement>,
    /// Every path in the ledger's folder that has been listed, trusted or not.
    seen_paths: HashSet<String>,
}

/// A compaction that a maintainer has planned.
#[derive(Clone)]
pub(crate) struct RecordedPlan {
    pub plan: CompactionPlan,
    /// Until a later entry commits the plan, its files may be missing and readers don't use them.
    pub is_committed: bool,
}

/// Findings, by whether a maintainer has acknowledged them.
#[derive(Default)]
pub(crate) struct SortedFindings {
    pub open: Vec<Finding>,
    pub acknowledged: Vec<Acknowledgement>,
}

/// A finding that a maintainer has signed for, so that it no longer fails `verify`.
#[derive(serde::Serialize)]
pub struct Acknowledgement {
    /// What was wrong.
    #[serde(flatten)]
    pub finding: Finding,
    /// What the maintainer says happened.
    pub reason: String,
}

/// A place in a writer's chain that an acknowledged finding names.
pub(super) struct AcknowledgedPlace {
    pub writer: WriterId,
    pub sequence: Sequence,
    pub problem: Problem,
    pub acknowledged: Timestamp,
}

/// Reading and replaying.
impl Ledger {
    /// Reads the whole ledger.
    pub async fn read(archive: &ArchiveClient) -> Result<Self> {
        let mut ledger = Self::default();
        ledger.refresh(archive).await?;
        Ok(ledger)
    }

    /// Reads the entries that have been added since the ledger was last read.
    pub(crate) async fn refresh(&mut self, archive: &ArchiveClient) -> Result<()> {
        let mut listing = archive.list(layout::LEDGER).await?;
        listing.retain(|path, _| !self.seen_paths.contains(path));

        let files = archive.open_all(listing, Role::Maintainer).await?;
        self.replay(files);
        Ok(())
    }

    /// Whether an entry has been added since the ledger was last read.
    pub(super) async fn has_grown(&self, archive: &ArchiveClient) -> Result<bool> {
        let listing = archive.list(layout::LEDGER).await?;
        Ok(listing.keys().any(|path| !self.seen_paths.contains(path)))
    }

    /// The findings of the ledger itself that nobody has acknowledged. While there is one, a hold
    /// or a commit may be missing from what was read.
    pub fn open_findings(&self) -> impl Iterator<Item = &Finding> {
        let findings = self.findings.iter();
        findings.filter(|finding| !self.is_acknowledged(finding))
    }

    /// Takes in files that have not been seen before, in the order of their paths.
    fn replay(&mut self, files: Vec<Opened<LedgerEntry>>) {
        let paths = files.iter().map(|file| file.path.clone());
        self.seen_paths.extend(paths);

        for Opened { path, valid } in files {
            match valid {
                Ok((entry, version)) if path == layout::ledger_entry(entry.body.sequence) => {
                    self.add_entry(entry, version);
                }
                Ok(_) => self.add_untrusted(&path, "its path is not that of its sequence"),
                Err(error) => self.add_untrusted(&path, error),
            }
            self.skip_taken_sequences(&path);
        }
    }

    fn add_untrusted(&mut self, path: &str, detail: impl std::fmt::Display) {
        let finding = Finding::new(Problem::Untrusted, path, detail);
        self.findings.push(finding);
    }

    /// Anyone who can write can fill a place in the ledger, and that must not stop the next hold.
    fn skip_taken_sequences(&mut self, last_replayed: &str) {
        // The largest sequence is its own next.
        while self.next_sequence.next() != self.next_sequence {
            let path = layout::ledger_entry(self.next_sequence);
            if !self.seen_paths.contains(&path) || path.as_str() > last_replayed {
                return;
            }
            self.next_sequence = self.next_sequence.next();
        }
    }

    /// An entry after a break still takes effect, since a trusted maintainer did sign it.
    fn add_entry(&mut self, entry: Signed<LedgerEntry>, version: Version) {
        if !self.is_continued_by(&entry.body) {
            let detail = "a maintainer's record before it is missing or changed";
            let finding = Finding::new(Problem::BrokenChain, &entry.path, detail);
            self.findings.push(finding);
        }
        self.next_sequence = self.next_sequence.max(entry.body.sequence.next());

        self.apply(&entry.body);
        self.entries.push(entry);
        self.versions.push(version);
    }

    /// An entry holds the digest of the last one that its author trusted. The author may have
    /// lacked another maintainer's key, so that can be any earlier entry, or none.
    fn is_continued_by(&self, entry: &LedgerEntry) -> bool {
        let mut earlier_entries = self.entries.iter().rev();
        let is_linked = match entry.previous {
            Some(previous) => earlier_entries.any(|earlier| earlier.digest == previous),
            None => true,
        };
        is_linked && entry.sequence <= self.next_sequence
    }

    fn apply(&mut self, entry: &LedgerEntry) {
        match &entry.action {
            Action::Plan(plan) => {
                let recorded = RecordedPlan {
                    plan: plan.clone(),
                    is_committed: false,
                };
                self.plans.insert(entry.sequence, recorded);
            }
            Action::Commit { plan } => {
                if let Some(recorded) = self.plans.get_mut(plan) {
                    recorded.is_committed = true;
                }
            }
            Action::Expiry(expiry) => self.add_expiry(expiry, entry.written),
            Action::Hold(hold) => {
                for earlier in &mut self.expiries {
                    earlier.note_later_hold(hold, entry.written);
                }
                self.holds.push(hold.clone());
            }
            Action::Release { name } => self.holds.retain(|hold| hold.name != *name),
            Action::Acknowledge { findings, reason } => {
                for finding in findings.iter().filter_map(|id| Finding::from_id(id)) {
                    self.add_acknowledgement(finding, reason, entry.written);
                }
            }
        }
    }

    fn add_expiry(&mut self, expiry: &Expiry, written: Timestamp) {
        for (writer, through) in &expiry.chains {
            let known = self.expired_through.entry(writer.clone()).or_default();
            *known = (*known).max(*through);
        }

        let recorded = RecordedExpiry::new(expiry.clone(), written, self.holds.clone());
        self.expiries.push(recorded);
    }

    fn add_acknowledgement(&mut self, finding: Finding, reason: &str, written: Timestamp) {
        if let Some(path) = ManifestPath::parse(&finding.path) {
            self.acknowledged_places.push(AcknowledgedPlace {
                writer: path.writer,
                sequence: path.sequence,
                problem: finding.problem,
                acknowledged: written,
            });
        }

        let reason = reason.to_owned();
        self.acknowledgements
            .insert(finding.id(), Acknowledgement { finding, reason });
    }
}

/// Compactions and holds.
impl Ledger {
    /// The plans that have been committed, each with the sequence of its entry.
    pub fn committed(&self) -> impl Iterator<Item = (Sequence, &CompactionPlan)> {
        self.plans
            .iter()
            .filter(|(_, recorded)| recorded.is_committed)
            .map(|(sequence, recorded)| (*sequence, &recorded.plan))
    }

    /// As [`Self::committed`], for the manifests of one day.
    pub(crate) fn committed_for(
        &self,
        day: Date,
    ) -> impl Iterator<Item = (Sequence, &CompactionPlan)> {
        self.committed().filter(move |(_, plan)| plan.day == day)
    }

    /// The plan of the entry at `sequence`, which must be a plan's.
    pub(super) fn plan(&self, sequence: Sequence) -> &CompactionPlan {
        &self.plans[&sequence].plan
    }

    /// Every hold that was ever placed under this name, whether or not it has been released.
    pub(crate) fn holds_ever_named(&self, name: &str) -> Vec<Hold> {
        let mut holds = Vec::new();
        for entry in &self.entries {
            if let Action::Hold(hold) = &entry.body.action
                && hold.name == name
            {
                holds.push(hold.clone());
            }
        }
        holds
    }
}

/// Expiry.
impl Ledger {
    /// Whether an expiry allows the object to be gone.
    pub fn expiry_explains(&self, object: &Object, now: Timestamp) -> bool {
        let mut expiries = self.expiries.iter();
        expiries.any(|expiry| expiry.explains(object, now))
    }

    /// Whether an expiry has removed a chain up to this place, or is about to.
    pub fn has_expired(&self, writer: &WriterId, sequence: Sequence) -> bool {
        let through = self.expired_through.get(writer);
        through.is_some_and(|through| sequence <= *through)
    }

    /// Whether any manifest in these segments has expired.
    pub(crate) fn has_begun_to_expire(&self, segments: &[ChainSegment]) -> bool {
        let mut segments = segments.iter();
        segments.any(|segment| self.has_expired(&segment.writer, segment.first))
    }

    /// Whether a manifest that is still stored is only waiting to be deleted. An expiry entry alone
    /// hides nothing: the manifest and all its objects must really be due, and not held.
    pub(super) fn has_wholly_expired(&self, manifest: &Manifest, now: Timestamp) -> bool {
        let keeps_it = |hold: &Hold| hold.keeps_manifest(manifest, manifest.window());
        let may_be_gone = |object| self.expiry_explains(object, now);

        self.has_expired(&manifest.writer, manifest.sequence)
            && manifest.expires <= now
            && !self.holds.iter().any(keeps_it)
            && manifest.objects.iter().all(may_be_gone)
    }

    /// Whether expiry has removed rows of the table. Its policies may have gone with them.
    pub fn has_expired_rows_of(&self, table: &str) -> bool {
        let mut expiries = self.expiries.iter();
        expiries.any(|recorded| recorded.expiry.tables.contains_key(table))
    }

    /// The latest `sink_time` that expiry removed from a table, if it may have removed any in the
    /// window.
    pub fn rows_expired_through(&self, table: &str, window: Window) -> Option<Timestamp> {
        self.expiries
            .iter()
            .filter_map(|expiry| expiry.rows_removed_through(table, window))
            .max()
    }

    /// The end of the latest report that expiry removed, if it may have removed any in the window.
    pub fn reports_expired_through(&self, window: Window) -> Option<Timestamp> {
        self.expiries
            .iter()
            .filter_map(|expiry| expiry.reports_removed_through(window))
            .max()
    }
}

/// Acknowledgements.
impl Ledger {
    /// Sorts findings, drops repeats, and sets apart those that have been acknowledged.
    pub(crate) fn sort_findings(&self, mut findings: Vec<Finding>) -> SortedFindings {
        findings.sort();
        findings.dedup();

        let mut sorted = SortedFindings::default();
        for finding in findings {
            match self.acknowledgements.get(&finding.id()) {
                Some(known) => {
                    let reason = known.reason.clone();
                    sorted
                        .acknowledged
                        .push(Acknowledgement { finding, reason });
                }
                None => sorted.open.push(finding),
            }
        }
        sorted
    }

    /// Whether a maintainer has acknowledged this problem of the path as a whole.
    pub(super) fn acknowledges(&self, problem: Problem, path: &str) -> bool {
        !self.acknowledgements.is_empty() && self.is_acknowledged(&Finding::new(problem, path, ""))
    }

    /// Whether a maintainer has acknowledged that a file of the plan is not what its sources give.
    pub(crate) fn knows_to_be_false(&self, plan: &CompactionPlan) -> bool {
        plan.named().any(|object| {
            self.acknowledges(Problem::Changed, &object.path)
                || self.acknowledges(Problem::WrongIndex, &object.path)
                || self.acknowledges(Problem::WrongRollup, &object.path)
        })
    }

    /// The paths that are acknowledged to be gone or changed.
    pub(super) fn acknowledged_losses(&self) -> impl Iterator<Item = &str> {
        self.acknowledgements
            .values()
            .map(|acknowledgement| &acknowledgement.finding)
            .filter(|finding| matches!(finding.problem, Problem::Missing | Problem::Changed))
            .map(|finding| finding.path.as_str())
    }

    /// The acknowledged breaks in the writers' chains.
    pub(super) fn acknowledged_breaks(&self) -> impl Iterator<Item = &AcknowledgedPlace> {
        let places = self.acknowledged_places.iter();
        places.filter(|place| place.problem == Problem::BrokenChain)
    }

    fn is_acknowledged(&self, finding: &Finding) -> bool {
        self.acknowledgements.contains_key(&finding.id())
    }
}
