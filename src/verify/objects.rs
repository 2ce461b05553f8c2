//! Checks that each file that a manifest or a plan names is as it was signed.
//!
//! A file that is not found gets no finding at once, since an upload or an expiry may be under way.
//! It is noted, and looked for again after the last day.

use std::collections::HashSet;

use futures::TryStreamExt;

use super::rollups::{IntactObjects, true_rows_in};
use super::verifier::{AbsentObject, Verifier};
use crate::catalog::{ArchiveClient, Inventory, Problem};
use crate::format::ids::{Sequence, WriterId};
use crate::format::layout;
use crate::format::manifest::Object;
use crate::format::rowset::RowSet;
use crate::store::{Result, Version, VersionKind};

/// The version of an object that has its signed digest.
struct IntactVersion {
    version: Version,
    /// Its rows, if they were asked for and are as the signed description says.
    rows: Option<RowSet>,
}

impl Verifier {
    /// Checks the objects, policies, indexes and rollups of one day.
    pub async fn check_objects(&mut self, inventory: &Inventory) -> Result<()> {
        let mut grouped_paths = HashSet::new();
        for group in inventory.rollup_groups() {
            grouped_paths.extend(group.objects().map(|object| object.path.as_str()));
        }

        let intact = self.read_objects(inventory, &grouped_paths).await?;
        self.note_absent_from_manifests(inventory, &intact, &grouped_paths);
        self.note_absent_from_plans(inventory, &intact);
        self.check_rollups(inventory, &intact);
        Ok(())
    }

    /// Looks again for each object that was not found, and now decides what its absence means.
    pub async fn check_absent_objects(&mut self) -> Result<()> {
        let absent_objects = std::mem::take(&mut self.absent_objects);
        let paths: HashSet<_> = absent_objects
            .keys()
            .map(|(path, _)| path.clone())
            .collect();
        let listing = self.archive.list_all(paths).await?;

        for ((path, writer), absent) in absent_objects {
            let versions = listing.get(&path).map(Vec::as_slice).unwrap_or_default();
            match self.archive.find(&absent.object, versions).await? {
                Some((signed, _)) => self.count_intact(&absent.object, versions, &signed),
                None => self.judge_absence(absent, &writer, versions),
            }
        }
        Ok(())
    }

    /// Reads each named file that is stored. Those at `grouped_paths` are decoded too.
    async fn read_objects<'a>(
        &mut self,
        inventory: &'a Inventory,
        grouped_paths: &HashSet<&str>,
    ) -> Result<IntactObjects<'a>> {
        let mut stored = Vec::new();
        let mut tasks = Vec::new();
        for object in inventory.named() {
            if let Some(versions) = inventory.listing.get(&object.path) {
                let archive = self.archive.clone();
                let needs_rows = grouped_paths.contains(object.path.as_str());
                tasks.push(find_intact(
                    archive,
                    object.clone(),
                    versions.clone(),
                    needs_rows,
                ));
                stored.push((object, versions));
            }
        }

        let mut intact = IntactObjects::default();
        let mut results = self.archive.run_all(tasks);
        for (object, versions) in stored {
            match results.try_next().await?.flatten() {
                Some(found) => {
                    intact.insert(object, found.rows);
                    self.count_intact(object, versions, &found.version);
                }
                // It is about to be noted as absent, and gets its finding from that.
                None => self.unaccounted.account_for(versions),
            }
        }
        Ok(intact)
    }

    fn count_intact(&mut self, object: &Object, versions: &[Version], signed: &Version) {
        let signed_id = signed.id.as_deref();

        // Chains share a day's policy, and it counts only the first time.
        if object.rows.is_some() || self.unaccounted.contains(&signed.path, signed_id) {
            self.report.objects += 1;
            self.report.bytes += object.size;
        }
        if let Some(rows) = &object.rows
            && layout::is_writers_object(&signed.path)
        {
            self.report.rows += rows.count;
        }

        self.account_for_signed(versions, signed_id);
    }

    fn note_absent_from_manifests(
        &mut self,
        inventory: &Inventory,
        intact: &IntactObjects<'_>,
        grouped_paths: &HashSet<&str>,
    ) {
        for manifest in &inventory.manifests {
            for object in manifest.body().named() {
                if intact.contains(object) {
                    continue;
                }

                // An archiver signs after it has stored its objects, and an index covers only
                // manifests whose objects were there.
                let was_stored = object.rows.is_some()
                    && (manifest.body().follows_its_objects()
                        || grouped_paths.contains(object.path.as_str()));
                self.note_absent(inventory, object, manifest.place(), was_stored);
            }
        }
    }

    /// A plan is committed after its files are stored. Until then, none of them has to be there.
    fn note_absent_from_plans(&mut self, inventory: &Inventory, intact: &IntactObjects<'_>) {
        let maintainer = WriterId::maintainer();
        for (sequence, recorded) in &inventory.plans {
            for object in recorded.plan.named() {
                if recorded.is_committed && !intact.contains(object) {
                    self.note_absent(inventory, object, (&maintainer, *sequence), true);
                }
            }
        }
    }

    /// `writer` and `sequence` are the place of the manifest or ledger entry that names the object.
    fn note_absent(
        &mut self,
        inventory: &Inventory,
        object: &Object,
        (writer, sequence): (&WriterId, Sequence),
        was_stored: bool,
    ) {
        // Rows that have expired need no second look, and an archive can have very many.
        if object.rows.is_some()
            && self.expiry_explains(object)
            && !inventory.is_stored(&object.path)
        {
            self.report.expired += 1;
            return;
        }

        let absent = self
            .absent_objects
            .entry((object.path.clone(), writer.clone()))
            .or_insert_with(|| AbsentObject {
                object: object.clone(),
                first_named: sequence,
                last_named: sequence,
                was_stored,
            });
        absent.last_named = sequence;
    }

    /// `versions` are those at the object's path, none of which has its digest.
    fn judge_absence(&mut self, absent: AbsentObject, writer: &WriterId, versions: &[Version]) {
        let object = absent.object;

        let is_a_file = |version: &Version| version.kind != VersionKind::DeleteMarker;
        if versions.iter().any(is_a_file) {
            let detail = "its bytes do not match the digest that was signed";
            self.add_finding(Problem::Changed, &object.path, detail);
            return;
        }

        // Whatever its date, a policy is needed for as long as a manifest names it.
        let is_needed = object.is_policy() && !self.ledger.has_expired(writer, absent.last_named);
        if self.expiry_explains(&object) && !is_needed {
            self.report.expired += 1;
            return;
        }

        // A writer signs its next manifest only when all that the last one names is stored.
        let is_followed = !self.chains.is_head((writer, absent.first_named));
        if absent.was_stored || is_followed {
            let detail = "it was stored, is gone, and no expiry record explains that";
            self.add_finding(Problem::Missing, &object.path, detail);
        } else {
            self.report.unfinished.push(object.path);
        }
    }
}

/// This runs as a task of its own, so that hashing and decoding use every core.
async fn find_intact(
    archive: ArchiveClient,
    object: Object,
    versions: Vec<Version>,
    needs_rows: bool,
) -> Result<Option<IntactVersion>> {
    let Some((version, file)) = archive.find(&object, &versions).await? else {
        return Ok(None);
    };

    let rows = if needs_rows {
        true_rows_in(&object, file)
    } else {
        None
    };
    Ok(Some(IntactVersion { version, rows }))
}
