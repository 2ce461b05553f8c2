//! Reads an archive one day of manifests at a time, for the work that must visit all of it and
//! can't hold all of it in memory.
//!
//! A manifest's reports are dropped as soon as it has been read. So whatever needs them is done
//! here: each index is made again from its manifests, and the claims of approval are noted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;
use jiff::civil::Date;

use super::client::{ArchiveClient, Listing};
use super::event_times::read_event_times;
use super::finding::{Finding, Problem};
use super::indexes::read_indexes;
use super::inventory::{Inventory, ManifestSummary};
use super::ledger::Ledger;
use super::signed_files::Opened;
use crate::digest::Digest;
use crate::format::ids::Sequence;
use crate::format::keys::SignatureError;
use crate::format::layout::{self, ManifestPath};
use crate::format::ledger_entry::{Hold, IndexDraft};
use crate::format::manifest::{Manifest, Object, Rows};
use crate::format::signed::Signed;
use crate::policy::signers::Approval;
use crate::store::{Result, VersionKind};

/// How many manifests are in memory with their reports at one time.
const MANIFESTS_AT_A_TIME: usize = 2048;

/// What one folder of manifests holds.
#[derive(Default)]
pub(crate) struct Day {
    /// `None` if the folder's name is not a date, as with that of the archivers' first manifests.
    pub date: Option<Date>,
    pub inventory: Inventory,
    /// Each claim that the day's reports make, and where it is first made.
    pub approval_claims: BTreeMap<ApprovalClaim, FirstClaim>,
    /// The untrusted manifests, and the indexes that differ from their manifests.
    pub findings: Vec<Finding>,
}

/// A policy that an agent ran, and the approval that the agent says it had. Nothing has checked it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ApprovalClaim {
    pub policy: Digest,
    pub approval: Option<Approval>,
}

/// The first report of a day that makes some claim.
pub(crate) struct FirstClaim {
    /// The path of the manifest that holds the report.
    pub manifest: String,
    /// The start of the report's period.
    pub since: Timestamp,
}

/// Gives each day of an archive in turn, oldest first.
pub(crate) struct DayReader {
    archive: ArchiveClient,
    /// The names of the folders that are left. Those that are not dates come first.
    folders: VecDeque<String>,
    /// These are listed only once, since they grow with the days and not with the nodes.
    policies_and_rollups: Listing,
}

/// The indexes of a day as its manifests give them, by the sequence of their plans.
type IndexDrafts = BTreeMap<Sequence, IndexDraft>;

impl DayReader {
    /// Finds out which days there are.
    pub async fn open(archive: &ArchiveClient, ledger: &Ledger) -> Result<Self> {
        let mut folders = BTreeSet::from_iter(archive.day_folders().await?);
        let policies_and_rollups = archive
            .list_all([layout::POLICIES.into(), layout::ROLLUPS.into()])
            .await?;

        // A day without manifests still counts while a file of its plans is there, or should be.
        let needs_a_visit = |object: &Object| {
            policies_and_rollups.contains_key(&object.path)
                || !ledger.expiry_explains(object, archive.now())
        };
        for recorded in ledger.plans.values() {
            if recorded.plan.named().any(needs_a_visit) {
                folders.insert(recorded.plan.day.to_string());
            }
        }

        let mut folders = Vec::from_iter(folders);
        folders.sort_by_key(|name| name.parse::<Date>().ok());
        Ok(Self {
            archive: archive.clone(),
            folders: folders.into(),
            policies_and_rollups,
        })
    }

    /// Reads the next day. Its inventory knows enough about event times to tell what any of `holds`
    /// keeps.
    pub async fn next(&mut self, ledger: &Ledger, holds: &[Hold]) -> Result<Option<Day>> {
        let Some(folder) = self.folders.pop_front() else {
            return Ok(None);
        };
        let mut day = Day {
            date: folder.parse().ok(),
            ..Day::default()
        };

        if let Some(date) = day.date {
            self.add_compactions(&mut day.inventory, date, ledger)
                .await?;
        }

        let mut listing = self.archive.list(&layout::day_folder(&folder)).await?;
        listing.retain(|path, _| ManifestPath::parse(path).is_some());
        day.read_manifests(&self.archive, listing).await?;

        self.list_named_files(&mut day.inventory).await?;
        read_event_times(&self.archive, &mut day.inventory, holds).await?;
        Ok(Some(day))
    }

    async fn add_compactions(
        &self,
        inventory: &mut Inventory,
        date: Date,
        ledger: &Ledger,
    ) -> Result<()> {
        for (sequence, recorded) in &ledger.plans {
            if recorded.plan.day == date {
                inventory.plans.insert(*sequence, recorded.clone());
            }
        }

        let committed = ledger.committed_for(date).collect();
        inventory.indexes =
            read_indexes(&self.archive, committed, &self.policies_and_rollups).await?;
        Ok(())
    }

    /// Adds the stored versions of whatever the inventory names to its listing.
    async fn list_named_files(&self, inventory: &mut Inventory) -> Result<()> {
        let folders: BTreeSet<_> = inventory
            .writers_objects()
            .filter_map(|object| object.rows.as_ref())
            .map(Rows::folder)
            .collect();
        let mut in_tables = self.archive.list_all(folders).await?;

        let mut stored = Vec::new();
        for object in inventory.named() {
            if let Some(versions) = in_tables.remove(&object.path) {
                stored.push((object.path.clone(), versions));
            } else if let Some(versions) = self.policies_and_rollups.get(&object.path) {
                stored.push((object.path.clone(), versions.clone()));
            }
        }
        inventory.listing.extend(stored);
        Ok(())
    }
}

impl Day {
    /// Reads the listed manifests in chain order, and checks the day's indexes against them.
    async fn read_manifests(&mut self, archive: &ArchiveClient, listing: Listing) -> Result<()> {
        let mut drafts = IndexDrafts::new();
        let mut listed: Vec<_> = listing.iter().collect();
        listed.sort_by_cached_key(|(path, _)| ManifestPath::parse(path));

        for batch in listed.chunks(MANIFESTS_AT_A_TIME) {
            let batch: Listing = batch
                .iter()
                .map(|&(path, versions)| (path.clone(), versions.clone()))
                .collect();
            let mut files = archive.manifests(batch).await?;
            files.sort_by_cached_key(|file| ManifestPath::parse(&file.path));

            for Opened { path, valid } in files {
                match valid {
                    Ok((manifest, version)) => self.add_manifest(manifest, version.id, &mut drafts),
                    Err(error) => self.add_untrusted(&path, error, &listing),
                }
            }
        }

        self.inventory.listing = listing;
        self.check_indexes(drafts);
        Ok(())
    }

    fn add_manifest(
        &mut self,
        manifest: Signed<Manifest>,
        version: Option<String>,
        drafts: &mut IndexDrafts,
    ) {
        for (sequence, index) in &self.inventory.indexes {
            if index.includes(&manifest.body.writer, manifest.body.sequence) {
                drafts.entry(*sequence).or_default().add(&manifest);
            }
        }

        for report in &manifest.body.reports {
            let claim = ApprovalClaim {
                policy: report.policy,
                approval: report.approval.clone(),
            };
            let first = || FirstClaim {
                manifest: manifest.path.clone(),
                since: report.since,
            };
            self.approval_claims.entry(claim).or_insert_with(first);
        }

        let summary = ManifestSummary::new(manifest, version);
        self.inventory.manifests.push(summary);
    }

    fn add_untrusted(&mut self, path: &str, error: SignatureError, listing: &Listing) {
        // A manifest that was listed without a delete marker has been deleted since. Either it has
        // just expired, or its chain will show the break.
        let mut versions = listing[path].iter();
        if error == SignatureError::Absent
            && versions.all(|version| version.kind == VersionKind::Object)
        {
            return;
        }

        let finding = Finding::new(Problem::Untrusted, path, error);
        self.findings.push(finding);
    }

    fn check_indexes(&mut self, mut drafts: IndexDrafts) {
        for (sequence, index) in &self.inventory.indexes {
            let draft = drafts.remove(sequence).unwrap_or_default();
            if draft.finish(index.pending.clone()) != *index {
                let path = &self.inventory.plan(*sequence).index.path;
                let detail = "it differs from the manifests that it summarises";
                let finding = Finding::new(Problem::WrongIndex, path, detail);
                self.findings.push(finding);
            }
        }
    }
}
