//! Deletes what is past its retention and not held, after a signed record that says so.

use std::collections::{BTreeMap, HashSet};

use futures::TryStreamExt;
use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;

use super::due::{Candidates, Due};
use super::hold::locked_versions;
use super::{MaintainError, Maintainer, Result, require_sound};
use crate::catalog::{Day, Finding, Ledger, Listing, Problem};
use crate::digest::Digest;
use crate::format::layout;
use crate::format::ledger_entry::{Action, Expiry, Proof};
use crate::format::manifest::Object;
use crate::progress::SharedMeter;
use crate::store::VersionKind;
use crate::verify::Verification;

#[derive(Default, Serialize)]
pub struct Expired {
    /// False for a plan.
    pub deleted: bool,
    /// Rows by table.
    pub rows: BTreeMap<String, u64>,
    /// Rows, then indexes and policies, then manifests: nothing goes before what depends on it.
    pub paths: Vec<String>,
    /// Objects that are due, and stay for a hold.
    pub held: usize,
    /// What failed verification, and stays.
    pub skipped: Vec<Finding>,
    /// What the store would not delete.
    pub failed: Vec<String>,
}

impl Maintainer {
    /// Changes nothing unless `deletes`.
    pub async fn expire(&self, deletes: bool, progress: &SharedMeter) -> Result<Expired> {
        let (mut expired, mut from) = (
            Expired {
                deleted: deletes,
                ..Expired::default()
            },
            None,
        );
        loop {
            from = self
                .pass(&mut expired, Candidates::since(from), progress)
                .await?;
            if from.is_none() || !expired.failed.is_empty() {
                let mut seen = HashSet::new();
                expired.paths.retain(|path| seen.insert(path.clone()));
                return Ok(expired);
            }
        }
    }

    /// Returns the day at which another pass must go on, if more is due than one can hold.
    async fn pass(
        &self,
        expired: &mut Expired,
        mut candidates: Candidates,
        progress: &SharedMeter,
    ) -> Result<Option<Date>> {
        let deletes = expired.deleted;
        let verification = Verification::run_with(
            self.archive.clone(),
            None,
            progress,
            async |day, verification| {
                // Rows that arrived after a hold was placed get the store's hold here.
                if deletes && require_sound(&verification.ledger).is_ok() {
                    self.set_holds(
                        locked_versions(
                            &day,
                            day.paths_needed_by_holds(&verification.ledger.holds),
                        ),
                        true,
                    )
                    .await?;
                }
                candidates.add(day, verification);
                Ok(())
            },
        );
        let verification = verification.await?;
        require_sound(&verification.ledger)?;
        let skipped: Vec<_> = verification
            .outcome
            .findings
            .iter()
            .filter(|finding| finding.problem != Problem::Overdue)
            .cloned()
            .collect();
        let (due, listing) = (
            candidates.due(&verification, &skipped),
            &candidates.days.listing,
        );
        let paths = |objects: &[&Object]| {
            objects
                .iter()
                .map(|object| object.path.clone())
                .collect::<Vec<_>>()
        };
        let manifests = due
            .chains
            .iter()
            .copied()
            .flatten()
            .map(|link| link.manifest.path.clone())
            .collect();
        let stages = [paths(&due.data), paths(&due.others), manifests];
        // A plan deletes nothing, so a later pass can find the same again.
        let earlier: HashSet<_> = expired.paths.iter().collect();
        for rows in due
            .data
            .iter()
            .filter(|object| {
                layout::is_writers_object(&object.path) && !earlier.contains(&object.path)
            })
            .filter_map(|object| object.rows.as_ref())
        {
            *expired.rows.entry(rows.table.clone()).or_default() += rows.count;
        }
        expired.paths.extend(stages.concat());
        (expired.held, expired.skipped) = (candidates.held, skipped);
        if deletes && stages.iter().any(|stage| !stage.is_empty()) {
            self.record(&verification, &candidates.days, &due, &expired.skipped)
                .await?;
            for stage in stages {
                if expired.failed.is_empty() {
                    expired.failed = self.delete(listing, &stage).await?;
                }
            }
        }
        Ok(candidates.rest)
    }

    async fn record(
        &self,
        verification: &Verification,
        days: &Day,
        due: &Due<'_>,
        skipped: &[Finding],
    ) -> Result<()> {
        let mut proof = Proof::new();
        let ends = due.chains.iter().filter_map(|start| start.last());
        let ends: Vec<_> = ends
            .filter(|end| {
                verification
                    .ledger
                    .expired
                    .get(end.place().0)
                    .is_none_or(|through| *through <= end.place().1)
            })
            .collect();
        for end in &ends {
            for version in &days.listing[&end.manifest.path] {
                let file = self
                    .archive
                    .read(version, 0..version.size)
                    .await?
                    .filter(|file| Digest::of(file) == end.manifest.digest);
                proof.extend(file.map(|file| {
                    (
                        end.manifest.path.clone(),
                        String::from_utf8_lossy(&file).into_owned(),
                    )
                }));
            }
        }
        let file = serde_json::to_vec(&proof).expect("a proof has only string keys");
        let (sha256, size, expires) = (Digest::of(&file), file.len() as u64, Timestamp::MAX);
        let object = Object {
            path: layout::expiry_proof(sha256),
            size,
            sha256,
            expires,
            rows: None,
        };
        let expiry = Expiry {
            except: skipped.iter().map(|finding| finding.path.clone()).collect(),
            chains: ends
                .iter()
                .map(|end| (end.place().0.to_owned(), end.place().1))
                .collect(),
            proof: (!ends.is_empty()).then(|| object.clone()),
            reports: ends.iter().map(|end| end.window.1).max(),
            tables: latest_removed(days, due),
        };
        let decide = |ledger: &Ledger| {
            match ledger.next == verification.ledger.next && proof.len() == ends.len() {
            true => Ok(Some(Action::Expiry(expiry.clone()))),
            false => Err(MaintainError::Refused(
                "another maintainer changed the archive meanwhile; nothing was deleted, so run it again".into(),
            )),
        }
        };
        self.append(&mut Ledger::default(), decide).await?;
        if expiry.proof.is_some() {
            self.archive
                .create(&object.path, file.into(), self.retention)
                .await?;
        }
        Ok(())
    }

    /// Returns what the store refused, as under a lock that a late upload has stretched.
    async fn delete(&self, listing: &Listing, paths: &[String]) -> Result<Vec<String>> {
        let tasks = paths
            .iter()
            .filter_map(|path| listing.get(path).cloned())
            .map(|mut versions| {
                let archive = self.archive.clone();
                versions.sort_by_key(|version| version.kind != VersionKind::DeleteMarker);
                async move {
                    for version in &versions {
                        if let Err(error) = archive.delete(version).await {
                            return Ok(Some(format!("{}: {error}", version.path)));
                        }
                    }
                    Ok(None)
                }
            });
        let refusals: Vec<_> = self.archive.each(tasks.collect()).try_collect().await?;
        Ok(refusals.into_iter().flatten().collect())
    }
}

/// By table, the latest `sink_time` that goes. No row was received after its manifest was signed, whatever its time says.
fn latest_removed(days: &Day, due: &Due<'_>) -> BTreeMap<String, Timestamp> {
    let going: HashSet<_> = due.data.iter().map(|object| &object.path).collect();
    let mut tables = BTreeMap::new();
    for manifest in days.manifests.iter().map(|link| &link.manifest.body) {
        let objects = manifest
            .objects
            .iter()
            .filter(|object| going.contains(&object.path));
        for rows in objects.filter_map(|object| object.rows.as_ref()) {
            let last = rows.last.min(manifest.written);
            let latest = tables.entry(rows.table.clone()).or_insert(last);
            *latest = last.max(*latest);
        }
    }
    tables
}
