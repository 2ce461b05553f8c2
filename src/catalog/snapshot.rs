//! The quick way through an archive: which objects hold its rows, and what may be missing.
//!
//! Reading a catalog checks every signature and chain that it meets. It does not read the objects,
//! and it takes a maintainer's word for what an index covers. `verify` checks those too.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;

use super::chains::{Chains, LostManifests};
use super::client::{ArchiveClient, Listing};
use super::contents::Contents;
use super::finding::{Finding, Problem};
use super::indexes::Indexes;
use super::ledger::Ledger;
use super::proofs::read_expired_ends;
use crate::digest::Digest;
use crate::format::layout;
use crate::format::manifest::{Manifest, Object, Report, Rows};
use crate::format::signed::Signed;
use crate::policy::Policy;
use crate::store::Result;

/// How often a read starts over because a maintainer changed the archive under it.
const RETRIES: usize = 3;

/// Rows that the last manifest of a chain names, and that are not stored.
pub struct UnfinishedRows {
    /// The node whose chain it is.
    pub node: String,
    /// What the manifest says of them.
    pub rows: Rows,
}

/// A Parquet object, and the signed file that names it.
#[derive(Clone, Debug)]
pub struct Entry {
    /// A writer's own object, or a rollup that stands for several.
    pub object: Object,
    /// The path of the manifest, or for a rollup that of the ledger entry.
    pub manifest: String,
}

/// What an archive held at one moment.
pub struct Catalog {
    /// The archive that was read.
    pub archive: ArchiveClient,
    /// What maintainers had done by then.
    pub ledger: Ledger,
    /// When it was read, by the store's clock.
    pub now: Timestamp,
    /// Each signed row is in one of these, unless it is unfinished, lost or expired.
    pub entries: Vec<Entry>,
    /// Sorted by writer, and then by time.
    pub reports: Vec<Report>,
    /// The policies that the reports name, by digest.
    pub policies: BTreeMap<Digest, Policy>,
    /// Rows whose upload is in flight, or whose node has died.
    pub unfinished: Vec<UnfinishedRows>,
    /// Rows that are gone or can no longer be proven, as a maintainer has acknowledged.
    pub lost: Vec<Rows>,
    /// Manifests that are gone, as a maintainer has acknowledged.
    pub lost_manifests: Vec<LostManifests>,
    /// Files that were left out. A key is missing, or someone who can write has put them there.
    pub untrusted: Vec<Finding>,
    /// Signs that rows are missing, except those that have been acknowledged.
    pub findings: Vec<Finding>,
    /// Whether recent reports came through Kafka, and so are stored some time after they are
    /// sealed.
    pub is_relayed: bool,
    /// Everything under `rollups/`.
    pub listing: Listing,
}

impl Catalog {
    /// Reads an archive's catalog.
    ///
    /// `edges` are the ends of a period for which the caller needs exact reports. An index merges a
    /// day's reports, so where a merged report spans an edge, the manifests are read instead.
    pub async fn read(archive: ArchiveClient, edges: &[Timestamp]) -> Result<Self> {
        for _ in 0..RETRIES {
            let catalog = Self::read_once(archive.clone(), edges).await?;

            // An expiry that began during the read looks like tampering. It adds its ledger entry
            // before it deletes anything, so findings are real if the ledger has not grown.
            let looks_whole = catalog.findings.is_empty() && catalog.untrusted.is_empty();
            if looks_whole || !catalog.ledger.has_grown(&archive).await? {
                return Ok(catalog);
            }
        }
        Self::read_once(archive, edges).await
    }

    /// When a policy first bound a source to the table.
    pub fn collected_since(&self, table: &str) -> Option<Timestamp> {
        let mut binding_policies = BTreeSet::new();
        for (digest, policy) in &self.policies {
            if policy.schema_of(table).is_some() {
                binding_policies.insert(digest);
            }
        }

        self.reports
            .iter()
            .filter(|report| binding_policies.contains(&report.policy))
            .map(|report| report.since)
            .min()
    }

    /// The policies, oldest first by when each was last in force.
    pub fn policies_by_age(&self) -> Vec<&Policy> {
        let mut last_used = BTreeMap::new();
        for report in &self.reports {
            let time = last_used.entry(report.policy).or_insert(report.sealed);
            *time = report.sealed.max(*time);
        }

        let mut policies: Vec<_> = self.policies.iter().collect();
        policies.sort_by_key(|(digest, _)| last_used.get(*digest));
        policies.into_iter().map(|(_, policy)| policy).collect()
    }

    async fn read_once(archive: ArchiveClient, edges: &[Timestamp]) -> Result<Self> {
        let mut ledger = Ledger::read(&archive).await?;
        let listing = archive.list(layout::ROLLUPS).await?;
        let contents = Contents::find(&archive, &ledger, &listing, edges).await?;
        let chains = contents.chains(&archive.heads);

        // A maintainer may understate how far reports were removed. The proofs are signed by the
        // writers, so they correct that.
        let expired_ends = read_expired_ends(&archive, &ledger, &listing).await?;
        for end in expired_ends.values() {
            let reports_end = end.manifest.body.window().1;
            ledger.expiries[end.expiry_position].extend_removed_reports(reports_end);
        }

        let mut findings = chains.findings(&archive, &ledger, &expired_ends);
        findings.extend(contents.findings);

        let mut manifests: Vec<_> = contents.manifests.into_values().collect();
        let is_relayed = manifests
            .iter()
            .any(|manifest| manifest.body.partition.is_some());
        let mut catalog = Self {
            lost_manifests: chains.lost_manifests(&ledger, &contents.unproven_writers),
            now: archive.now(),
            archive,
            ledger,
            entries: Vec::new(),
            reports: Vec::new(),
            policies: BTreeMap::new(),
            unfinished: Vec::new(),
            lost: Vec::new(),
            untrusted: Vec::new(),
            findings: Vec::new(),
            is_relayed,
            listing,
        };

        manifests.retain(|manifest| !catalog.has_wholly_expired(&manifest.body));
        manifests.sort_by(|a, b| a.body.place().cmp(&b.body.place()));

        let indexed_policies = catalog.add_indexes(contents.indexes);
        let missing_policies = catalog
            .read_policies(indexed_policies, &manifests, &chains)
            .await?;
        findings.extend(missing_policies);

        catalog.add_manifests(manifests, &chains).await?;
        catalog.set_lost_rows_apart().await?;
        catalog.order_reports();
        catalog.add_open_findings(findings);
        Ok(catalog)
    }

    fn has_wholly_expired(&self, manifest: &Manifest) -> bool {
        self.ledger.has_wholly_expired(manifest, self.now)
    }

    /// Adds the indexes' rollups and reports. Returns the copies of policies that they name.
    fn add_indexes(&mut self, indexes: Indexes) -> Vec<Object> {
        let mut policy_copies = Vec::new();
        for (sequence, index) in indexes {
            for rollup in &self.ledger.plan(sequence).rollups {
                self.entries.push(Entry {
                    object: rollup.clone(),
                    manifest: layout::ledger_entry(sequence),
                });
            }
            self.reports.extend(index.reports);
            policy_copies.extend(index.policies);
        }
        policy_copies
    }

    /// Returns a finding for each policy that should be there and is not.
    async fn read_policies(
        &mut self,
        indexed_copies: Vec<Object>,
        manifests: &[Signed<Manifest>],
        chains: &Chains,
    ) -> Result<Vec<Finding>> {
        // A manifest is stored before its policy, and the next manifest confirms both. So a policy
        // that only the last manifest of a chain names may not be stored yet.
        let mut confirmed = indexed_copies;
        let mut unconfirmed = Vec::new();
        for manifest in manifests {
            if chains.is_head(manifest.body.place()) {
                unconfirmed.extend_from_slice(&manifest.body.policies);
            } else {
                confirmed.extend_from_slice(&manifest.body.policies);
            }
        }
        confirmed.sort_by(|a, b| a.path.cmp(&b.path));
        confirmed.dedup();

        let copies = [unconfirmed.as_slice(), &confirmed].concat();
        self.policies = self.archive.policies(&copies).await?;

        let mut findings = Vec::new();
        for copy in &confirmed {
            if !self.policies.contains_key(&copy.sha256) {
                let detail = "this policy is gone or changed, so its tables are unknown";
                findings.push(Finding::new(Problem::Missing, &copy.path, detail));
            }
        }
        Ok(findings)
    }

    /// Adds the manifests' objects and reports.
    async fn add_manifests(
        &mut self,
        manifests: Vec<Signed<Manifest>>,
        chains: &Chains,
    ) -> Result<()> {
        let mut unconfirmed_paths = Vec::new();
        for manifest in &manifests {
            if may_lack_objects(&manifest.body, chains) {
                let objects = &manifest.body.objects;
                unconfirmed_paths.extend(objects.iter().map(|object| object.path.clone()));
            }
        }
        let stored = self.archive.list_all(unconfirmed_paths).await?;

        // Both sides of a fork can name one object.
        let mut added = HashSet::new();
        for Signed { path, body, .. } in manifests {
            let is_unconfirmed = may_lack_objects(&body, chains);
            let node = match body.reports.first() {
                Some(report) => &report.node,
                None => body.writer.as_str(),
            };

            for object in body.objects {
                let is_unfinished = is_unconfirmed
                    && !stored.contains_key(&object.path)
                    && !self.ledger.expiry_explains(&object, self.now);
                if is_unfinished {
                    if let Some(rows) = object.rows {
                        let node = node.to_owned();
                        self.unfinished.push(UnfinishedRows { node, rows });
                    }
                } else if added.insert((object.path.clone(), object.sha256)) {
                    let manifest = path.clone();
                    self.entries.push(Entry { object, manifest });
                }
            }
            self.reports.extend(body.reports);
        }
        Ok(())
    }

    /// Moves the objects that are acknowledged to be lost from `entries` to `lost`.
    ///
    /// An acknowledgement hides nothing by itself: an object that is as it was signed is still
    /// read.
    async fn set_lost_rows_apart(&mut self) -> Result<()> {
        let lost_paths: BTreeSet<&str> = self.ledger.acknowledged_losses().collect();
        if lost_paths.is_empty() {
            return Ok(());
        }

        for entry in std::mem::take(&mut self.entries) {
            let object = &entry.object;
            let Some(rows) = &object.rows else {
                continue;
            };

            let is_acknowledged = lost_paths.contains(object.path.as_str());
            if is_acknowledged && self.archive.fetch(object).await?.is_none() {
                self.lost.push(rows.clone());
                continue;
            }

            // A rollup that has lost a source still has its rows, but nothing can prove them now.
            let is_rollup = self.listing.contains_key(&object.path);
            if is_rollup {
                let sources_folder = rows.folder();
                let is_source = |path: &&str| path.starts_with(&sources_folder);
                if lost_paths.iter().any(is_source) {
                    self.lost.push(rows.clone());
                }
            }
            self.entries.push(entry);
        }
        Ok(())
    }

    /// Sorts the reports, and joins the parts of any that was too large for one Kafka message.
    fn order_reports(&mut self) {
        self.reports
            .sort_by(|a, b| (&a.writer, a.since, a.sealed).cmp(&(&b.writer, b.since, b.sealed)));
        self.reports
            .dedup_by(|later, earlier| earlier.join_part(later));
    }

    fn add_open_findings(&mut self, findings: Vec<Finding>) {
        for finding in self.ledger.sort_findings(findings).open {
            if finding.is_untrusted() {
                self.untrusted.push(finding);
            } else {
                self.findings.push(finding);
            }
        }
    }
}

/// An agent stores a manifest before its objects, so those of its last one may not be there yet.
fn may_lack_objects(manifest: &Manifest, chains: &Chains) -> bool {
    chains.is_head(manifest.place()) && !manifest.follows_its_objects()
}
