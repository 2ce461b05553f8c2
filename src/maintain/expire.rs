//! Deletes what is past its retention and not held.
//!
//! Each pass takes these steps, and is safe to cut short after any of them:
//!
//! 1. Verify the whole archive. `pass` picks the days to work on as they go by.
//! 2. Decide what may go. `due` has the rules.
//! 3. Add an expiry to the ledger, and store its proof.
//! 4. Delete the rows, then the indexes and policies, and then the manifests. So no file is ever
//!    left without the manifest that names it.

use std::collections::{BTreeMap, HashSet};

use futures::TryStreamExt;
use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;

use super::due::{self, Due, ExpiryInputs};
use super::error::{MaintainError, Result};
use super::maintainer::{Maintainer, require_sound};
use super::pass::ExpiryPass;
use crate::catalog::{
    ArchiveClient, Finding, Inventory, Ledger, Listing, ManifestSummary, Problem,
};
use crate::digest::Digest;
use crate::format::layout;
use crate::format::ledger_entry::{Action, Expiry, ExpiryProof, Hold};
use crate::format::manifest::Object;
use crate::progress::SharedMeter;
use crate::store::{Version, VersionKind};
use crate::verify::{CheckedDay, Verification};

/// Each check lists the ledger, which costs about as much as a few deletions.
const PATHS_BETWEEN_HOLD_CHECKS: usize = 500;

/// Whether `expire` changes the archive.
#[derive(Clone, Copy, PartialEq)]
pub enum ExpiryMode {
    /// It only says what is due.
    Preview,
    /// It deletes what is due.
    Delete,
}

/// What `expire` did, or would do. Its JSON is a documented format.
#[derive(Default, Serialize)]
pub struct ExpiryReport {
    /// False if this only says what would be deleted.
    pub deleted: bool,
    /// How many rows were chosen for deletion, by table.
    pub rows: BTreeMap<String, u64>,
    /// The files that were chosen for deletion, each once, in order. If `failed` is not empty, some
    /// of them are still stored.
    pub paths: Vec<String>,
    /// How many objects are due, and stay for a hold.
    pub held: usize,
    /// What failed verification, and stays.
    pub skipped: Vec<Finding>,
    /// The files that the store would not delete, each with its reason.
    pub failed: Vec<String>,
}

impl Maintainer {
    /// Finds out what is due, and deletes it unless this is a preview. `progress` counts the bytes
    /// that are verified.
    pub async fn expire(&self, mode: ExpiryMode, progress: &SharedMeter) -> Result<ExpiryReport> {
        let mut expired = ExpiryReport {
            deleted: mode == ExpiryMode::Delete,
            ..ExpiryReport::default()
        };

        let mut resume_from = None;
        loop {
            resume_from = self.run_pass(resume_from, &mut expired, progress).await?;
            if resume_from.is_none() || !expired.failed.is_empty() {
                break;
            }
        }

        let mut seen = HashSet::new();
        expired.paths.retain(|path| seen.insert(path.clone()));
        Ok(expired)
    }

    /// Returns the first day whose due rows did not fit in this pass. Manifests and indexes that
    /// did not fit wait for the next run.
    async fn run_pass(
        &self,
        first_day: Option<Date>,
        expired: &mut ExpiryReport,
        progress: &SharedMeter,
    ) -> Result<Option<Date>> {
        let deletes = expired.deleted;
        let mut pass = ExpiryPass::starting_at(first_day);
        let verification = self.verify_into(&mut pass, deletes, progress).await?;
        let ledger = &verification.ledger;
        require_sound(ledger)?;

        // Being overdue is the one finding that deleting the file puts right.
        let mut skipped = verification.outcome.findings;
        skipped.retain(|finding| finding.problem != Problem::Overdue);

        let due = due::decide(ExpiryInputs {
            inventory: &pass.inventory,
            other_days: &pass.other_days,
            chains: &verification.chains,
            holds: &ledger.holds,
            findings: &skipped,
            now: verification.now,
        });
        let stages = deletion_stages(&due);
        expired.count_rows(&due);
        expired.paths.extend(stages.concat());

        if deletes && stages.iter().any(|stage| !stage.is_empty()) {
            let inventory = &pass.inventory;
            let recorded = self
                .record_expiry(ledger, inventory, &due, &skipped)
                .await?;
            expired.failed = self
                .delete(&stages, &inventory.listing, recorded, &ledger.holds)
                .await?;
        }

        expired.held = pass.held_objects;
        expired.skipped = skipped;
        Ok(pass.resume_from)
    }

    /// Verifies the archive, and hands each day to `pass`.
    async fn verify_into(
        &self,
        pass: &mut ExpiryPass,
        deletes: bool,
        progress: &SharedMeter,
    ) -> Result<Verification> {
        let visit = async |CheckedDay { day, ledger, now }: CheckedDay<'_>| {
            // Rows that arrived after a hold was placed get the store's hold here.
            if deletes && require_sound(ledger).is_ok() {
                self.set_store_holds(&day.inventory, &ledger.holds).await?;
            }
            pass.add_day(day, &ledger.holds, now);
            Ok(())
        };
        Ok(Verification::run_with(self.archive.clone(), None, progress, visit).await?)
    }

    /// Adds the expiry to the ledger, and then stores its proof. `verified` is the ledger by which
    /// `due` was decided. Returns the ledger with the new entry.
    async fn record_expiry(
        &self,
        verified: &Ledger,
        inventory: &Inventory,
        due: &Due<'_>,
        skipped: &[Finding],
    ) -> Result<Ledger> {
        let ends = new_chain_ends(due, verified);
        let proof = self.copy_manifests(&ends, &inventory.listing).await?;
        let proof_file = serde_json::to_vec(&proof).expect("a proof has only string keys");

        let mut expiry = Expiry {
            except: skipped.iter().map(|finding| finding.path.clone()).collect(),
            chains: BTreeMap::new(),
            proof: None,
            tables: latest_removed_times(inventory, due),
            reports: ends.iter().map(|end| end.window.1).max(),
        };
        for end in &ends {
            expiry.chains.insert(end.writer().clone(), end.sequence());
        }
        if !ends.is_empty() {
            expiry.proof = Some(describe_proof(&proof_file));
        }

        // An entry that was added since the verification may be a hold. And a manifest that could
        // not be copied has been deleted by another expiry.
        let decide = |latest: &Ledger| {
            if latest.next_sequence != verified.next_sequence || proof.len() != ends.len() {
                return Err(MaintainError::ChangedMeanwhile);
            }
            Ok(Some(Action::Expiry(expiry.clone())))
        };
        let mut ledger = Ledger::default();
        self.append(&mut ledger, decide).await?;

        if let Some(object) = &expiry.proof {
            self.archive
                .create(&object.path, proof_file.into(), self.retention)
                .await?;
        }
        Ok(ledger)
    }

    /// The signed text of each manifest that is still there, by its path.
    async fn copy_manifests(
        &self,
        manifests: &[&ManifestSummary],
        listing: &Listing,
    ) -> Result<ExpiryProof> {
        let mut proof = ExpiryProof::new();
        for manifest in manifests {
            for version in &listing[manifest.path()] {
                if let Some(file) = self.archive.read(version, 0..version.size).await?
                    && Digest::of(&file) == manifest.signed.digest
                {
                    let text = String::from_utf8_lossy(&file).into_owned();
                    proof.insert(manifest.path().to_owned(), text);
                }
            }
        }
        Ok(proof)
    }

    /// Deletes stage by stage, and stops after one in which the store refuses anything. It does so
    /// under a lock that a late upload has stretched, for example. Returns those refusals.
    ///
    /// It fails as soon as `ledger` gains a hold that is not among the `known_holds`, since that
    /// may be meant to keep what is left.
    async fn delete(
        &self,
        stages: &[Vec<String>],
        listing: &Listing,
        mut ledger: Ledger,
        known_holds: &[Hold],
    ) -> Result<Vec<String>> {
        let mut refusals = Vec::new();
        for stage in stages {
            for paths in stage.chunks(PATHS_BETWEEN_HOLD_CHECKS) {
                ledger.refresh(&self.archive).await?;
                if ledger.holds.iter().any(|hold| !known_holds.contains(hold)) {
                    return Err(MaintainError::ChangedMeanwhile);
                }
                refusals.extend(self.delete_paths(paths, listing).await?);
            }

            if !refusals.is_empty() {
                break;
            }
        }
        Ok(refusals)
    }

    /// Returns the store's refusals.
    async fn delete_paths(&self, paths: &[String], listing: &Listing) -> Result<Vec<String>> {
        let mut tasks = Vec::new();
        for versions in paths.iter().filter_map(|path| listing.get(path)) {
            let deletion = delete_versions(self.archive.clone(), versions.clone());
            tasks.push(async move { Ok(deletion.await) });
        }

        let results: Vec<_> = self.archive.run_all(tasks).try_collect().await?;
        Ok(results.into_iter().filter_map(Result::err).collect())
    }
}

impl ExpiryReport {
    /// Adds the rows of one pass. This must come before its paths are added.
    fn count_rows(&mut self, due: &Due<'_>) {
        // If nothing is being deleted, a later pass can find the same objects again.
        let counted: HashSet<_> = self.paths.iter().collect();

        for object in &due.objects_with_rows {
            if let Some(rows) = &object.rows
                && layout::is_writers_object(&object.path)
                && !counted.contains(&object.path)
            {
                *self.rows.entry(rows.table.clone()).or_default() += rows.count;
            }
        }
    }
}

/// The paths to delete. Each stage must be gone before the next begins.
fn deletion_stages(due: &Due<'_>) -> Vec<Vec<String>> {
    let path_of = |object: &&Object| object.path.clone();
    let manifests = due.chain_prefixes.iter().copied().flatten();
    vec![
        due.objects_with_rows.iter().map(path_of).collect(),
        due.indexes_and_policies.iter().map(path_of).collect(),
        manifests.map(|each| each.path().to_owned()).collect(),
    ]
}

/// The last manifest that goes from each chain. One is left out if an earlier expiry, which was cut
/// short, has already recorded a later end. An equal end is recorded again, since that expiry may
/// have stopped before it stored its proof.
fn new_chain_ends<'a>(due: &Due<'a>, ledger: &Ledger) -> Vec<&'a ManifestSummary> {
    let mut ends = Vec::new();
    for end in due.chain_prefixes.iter().filter_map(|prefix| prefix.last()) {
        let recorded = ledger.expired_through.get(end.writer());
        if recorded.is_none_or(|recorded| *recorded <= end.sequence()) {
            ends.push(end);
        }
    }
    ends
}

/// A proof never expires.
fn describe_proof(file: &[u8]) -> Object {
    let sha256 = Digest::of(file);
    Object {
        path: layout::expiry_proof(sha256),
        size: file.len() as u64,
        sha256,
        expires: Timestamp::MAX,
        rows: None,
    }
}

/// By table, the latest `sink_time` that goes.
fn latest_removed_times(inventory: &Inventory, due: &Due<'_>) -> BTreeMap<String, Timestamp> {
    let objects = due.objects_with_rows.iter();
    let going: HashSet<_> = objects.map(|object| &object.path).collect();

    let mut tables = BTreeMap::new();
    for manifest in &inventory.manifests {
        for object in &manifest.body().objects {
            if let Some(rows) = &object.rows
                && going.contains(&object.path)
            {
                // No row was received after its manifest was signed, whatever its time says.
                let last = rows.last.min(manifest.body().written);
                let latest = tables.entry(rows.table.clone()).or_insert(last);
                *latest = last.max(*latest);
            }
        }
    }
    tables
}

/// Deletes every version of one path. The error says which path the store refused, and why.
async fn delete_versions(archive: ArchiveClient, mut versions: Vec<Version>) -> Result<(), String> {
    // Delete markers go first, so that a run which is cut short leaves no marker without its file.
    versions.sort_by_key(|version| version.kind != VersionKind::DeleteMarker);

    for version in &versions {
        if let Err(error) = archive.delete(version).await {
            return Err(format!("{}: {error}", version.path));
        }
    }
    Ok(())
}
