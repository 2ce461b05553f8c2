//! What an archive holds, by its own signed word.
//!
//! `reader` believes only trusted keys, `ledger` is the maintainers' chain, and `chains` judges the writers'. A
//! [`Catalog`] is the quick way through an archive, which takes indexes in place of manifests. [`Days`] is the way
//! through all of it.

mod chains;
mod contents;
mod day;
mod definitions;
mod event_times;
mod finding;
mod heads;
mod ledger;
mod proofs;
mod reader;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;

pub use self::chains::{ChainPart, Chains, LostManifests};
use self::contents::Contents;
pub use self::contents::{read_indexes, usable_indexes};
pub use self::day::{Day, Days, ManifestSummary};
pub use self::definitions::{Engine, tables};
pub use self::finding::{Finding, Problem};
pub use self::heads::{Head, Heads};
pub use self::ledger::Ledger;
pub use self::proofs::{ExpiredEnds, expired_ends};
pub use self::reader::{ArchiveClient, Listing, Opened, Trust, candidates};
use crate::digest::Digest;
use crate::format::layout;
use crate::format::manifest::{Manifest, Object, Report, Rows};
use crate::format::signed::Signed;
use crate::policy::Policy;
use crate::store::Result;

/// How often a read starts over because a maintainer changed the archive under it.
const RETRIES: usize = 3;

/// A Parquet object, and the manifest or maintainer's record that names it.
#[derive(Clone, Debug)]
pub struct Entry {
    pub object: Object,
    pub manifest: String,
}

pub struct Catalog {
    pub archive: ArchiveClient,
    pub ledger: Ledger,
    /// By the store's clock.
    pub now: Timestamp,
    /// Each signed row is in one of these, unless it is unfinished, lost or expired.
    pub entries: Vec<Entry>,
    /// By writer, and then in order of time.
    pub reports: Vec<Report>,
    /// By digest, the policies that the reports name.
    pub policies: BTreeMap<Digest, Policy>,
    /// Rows that the last manifest of a chain names and that are not stored, each with its node: an upload in flight,
    /// or a node that died.
    pub unfinished: Vec<(String, Rows)>,
    /// Rows that are gone or can no longer be proven, as a maintainer has acknowledged.
    pub lost: Vec<Rows>,
    pub lost_manifests: Vec<LostManifests>,
    /// Files that were left out. A key is missing, or someone who can write has put them there.
    pub untrusted: Vec<Finding>,
    /// Signs that rows are missing, but for those that have been acknowledged.
    pub findings: Vec<Finding>,
    /// Whether recent reports came through Kafka, and so are stored some time after they are sealed.
    pub is_relayed: bool,
    /// Of `rollups/`.
    pub listing: Listing,
}

impl Catalog {
    /// An index merges a day's reports, so those that span any of `edges` give way to their manifests.
    pub async fn read(archive: ArchiveClient, edges: &[Timestamp]) -> Result<Self> {
        for _ in 0..RETRIES {
            let catalog = Self::read_once(archive.clone(), edges).await?;
            // An expiry that began meanwhile looks like tampering, and wrote its record first.
            let looks_whole = catalog.findings.is_empty() && catalog.untrusted.is_empty();
            if looks_whole || !catalog.ledger.has_grown(&archive).await? {
                return Ok(catalog);
            }
        }
        Self::read_once(archive, edges).await
    }

    async fn read_once(archive: ArchiveClient, edges: &[Timestamp]) -> Result<Self> {
        let mut ledger = Ledger::read(&archive).await?;
        let listing = archive.list(layout::ROLLUPS).await?;
        let contents = Contents::find(&archive, &ledger, &listing, edges).await?;
        let chains = contents.chains(&archive);
        let ends = expired_ends(&archive, &ledger, &listing).await?;
        ledger.note_expired_ends(&ends);
        let mut findings = chains.findings(&archive, &ledger, &ends);
        findings.extend(contents.findings);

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
            is_relayed: contents
                .manifests
                .values()
                .any(|manifest| manifest.body.partition.is_some()),
            listing,
        };
        let mut manifests: Vec<_> = contents.manifests.into_values().collect();
        manifests.retain(|manifest| {
            !catalog
                .ledger
                .has_wholly_expired(&manifest.body, catalog.now)
        });
        manifests.sort_by(|a, b| a.body.place().cmp(&b.body.place()));

        let mut policy_copies = Vec::new();
        for (sequence, index) in contents.indexes {
            let rollups = catalog.ledger.plans[&sequence].0.rollups.iter().cloned();
            catalog.entries.extend(rollups.map(|object| Entry {
                object,
                manifest: layout::ledger_entry(sequence),
            }));
            catalog.reports.extend(index.reports);
            policy_copies.extend(index.policies);
        }
        findings.extend(
            catalog
                .read_policies(policy_copies, &manifests, &chains)
                .await?,
        );
        catalog.add_manifests(manifests, &chains).await?;
        catalog.set_lost_rows_apart().await?;
        catalog.order_reports();

        let open = catalog.ledger.sort_out(findings).open;
        (catalog.untrusted, catalog.findings) = open.into_iter().partition(Finding::is_untrusted);
        Ok(catalog)
    }

    /// `confirmed` are the copies that indexes name. Returns a finding for each policy that should be there and isn't.
    async fn read_policies(
        &mut self,
        mut confirmed: Vec<Object>,
        manifests: &[Signed<Manifest>],
        chains: &Chains,
    ) -> Result<Vec<Finding>> {
        // A manifest is stored before its policy, and the next manifest confirms both.
        let mut unconfirmed = Vec::new();
        for manifest in manifests {
            let copies = if chains.is_tip(manifest.body.place()) {
                &mut unconfirmed
            } else {
                &mut confirmed
            };
            copies.extend(manifest.body.policies.iter().cloned());
        }
        confirmed.sort_by(|a, b| a.path.cmp(&b.path));
        confirmed.dedup();

        self.policies = self
            .archive
            .policies(&[unconfirmed.as_slice(), &confirmed].concat())
            .await?;
        let gone = confirmed
            .iter()
            .filter(|copy| !self.policies.contains_key(&copy.sha256));
        let detail = "this policy is gone or changed, so its tables are unknown";
        Ok(gone
            .map(|copy| Finding::new(Problem::Missing, &copy.path, detail))
            .collect())
    }

    async fn add_manifests(
        &mut self,
        manifests: Vec<Signed<Manifest>>,
        chains: &Chains,
    ) -> Result<()> {
        let is_unconfirmed = |manifest: &Manifest| {
            chains.is_tip(manifest.place()) && !manifest.follows_its_objects()
        };
        let tips = manifests
            .iter()
            .filter(|manifest| is_unconfirmed(&manifest.body));
        let paths: Vec<_> = tips
            .flat_map(|tip| &tip.body.objects)
            .map(|object| object.path.clone())
            .collect();
        let stored = self.archive.list_all(paths).await?;

        // Both sides of a fork can name one object.
        let mut named = HashSet::new();
        for Signed { path, body, .. } in manifests {
            let may_lack_objects = is_unconfirmed(&body);
            let node = body
                .reports
                .first()
                .map_or(body.writer.as_str(), |report| &report.node);
            for object in body.objects {
                let is_accounted_for = stored.contains_key(&object.path)
                    || self.ledger.expiry_explains(&object, self.now);
                if may_lack_objects && !is_accounted_for {
                    self.unfinished
                        .extend(object.rows.map(|rows| (node.to_owned(), rows)));
                } else if named.insert((object.path.clone(), object.sha256)) {
                    self.entries.push(Entry {
                        object,
                        manifest: path.clone(),
                    });
                }
            }
            self.reports.extend(body.reports);
        }
        Ok(())
    }

    /// An acknowledgement hides nothing by itself: an object that is as it was signed is still read.
    async fn set_lost_rows_apart(&mut self) -> Result<()> {
        let lost_paths: BTreeSet<&str> = self.ledger.acknowledged_losses().collect();
        if lost_paths.is_empty() {
            return Ok(());
        }
        for entry in std::mem::take(&mut self.entries) {
            let Some(rows) = &entry.object.rows else {
                continue;
            };
            if lost_paths.contains(entry.object.path.as_str())
                && self.archive.fetch(&entry.object).await?.is_none()
            {
                self.lost.push(rows.clone());
                continue;
            }
            // A rollup that has lost a source still has its rows, but nothing can prove them any more.
            let is_rollup = self.listing.contains_key(&entry.object.path);
            if is_rollup
                && lost_paths
                    .iter()
                    .any(|path| path.starts_with(&rows.folder()))
            {
                self.lost.push(rows.clone());
            }
            self.entries.push(entry);
        }
        Ok(())
    }

    /// Also joins the parts of a report that was too large for one Kafka message.
    fn order_reports(&mut self) {
        self.reports
            .sort_by(|a, b| (&a.writer, a.since, a.sealed).cmp(&(&b.writer, b.since, b.sealed)));
        self.reports
            .dedup_by(|later, earlier| earlier.join_part(later));
    }

    /// When a policy first bound a source to the table.
    pub fn collected_since(&self, table: &str) -> Option<Timestamp> {
        let binding = self
            .policies
            .iter()
            .filter(|(_, policy)| policy.schema_of(table).is_some());
        let binding: BTreeSet<_> = binding.map(|(digest, _)| digest).collect();
        self.reports
            .iter()
            .filter(|report| binding.contains(&report.policy))
            .map(|report| report.since)
            .min()
    }

    /// Oldest first, by when each was last in force.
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
}
