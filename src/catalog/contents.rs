//! Finds everything that the writers have signed, reading indexes in place of manifests where that hides nothing.
//!
//! An index is only a maintainer's word for some of a day's manifests. Others may have arrived since, or been left
//! out. Those are found without listing every manifest:
//!
//! - a writer that the day's indexes don't know shows among the day's folders;
//! - manifests that are left out of the middle of a chain show as a break;
//! - the end of a chain lies in the day of its last indexed manifest or in a later one, since a writer never goes
//!   back to an earlier day's folder.
//!
//! Each chain must also end in a manifest that a trusted writer signed, which vouches for those before it.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use jiff::Timestamp;

use super::chains::Chains;
use super::finding::{Finding, Problem};
use super::ledger::Ledger;
use super::reader::{ArchiveClient, Listing, Opened};
use crate::format::ids::{Sequence, WriterId};
use crate::format::keys::SignatureError;
use crate::format::layout::{self, ManifestPath};
use crate::format::ledger_entry::{ChainSegment, CompactionPlan, Index};
use crate::format::manifest::{Manifest, Object};
use crate::format::signed::Signed;
use crate::store::Result;

/// By the sequence of their plans.
pub type Indexes = BTreeMap<Sequence, Index>;

/// Those of the plans' indexes that are there.
pub async fn read_indexes(
    archive: &ArchiveClient,
    plans: impl Iterator<Item = (Sequence, &CompactionPlan)>,
    listing: &Listing,
) -> Result<Indexes> {
    let plans: Vec<_> = plans
        .filter(|(_, plan)| listing.contains_key(&plan.index.path))
        .collect();
    let files: Vec<_> = archive
        .fetch_all(plans.iter().map(|(_, plan)| &plan.index), listing)
        .try_collect()
        .await?;
    let mut threads = vec![(); crate::parallel::threads()];
    let parsed = crate::parallel::map(&mut threads, files.into_iter(), |(), file| {
        serde_json::from_slice(&file?).ok()
    });
    Ok(plans
        .iter()
        .zip(parsed)
        .filter_map(|((sequence, _), index)| Some((*sequence, index?)))
        .collect())
}

/// The indexes that may stand in for manifests: each has its rollups, is not known to be false, and covers nothing
/// that an earlier one does. `listing` is of `rollups/`.
pub async fn usable_indexes(
    archive: &ArchiveClient,
    ledger: &Ledger,
    listing: &Listing,
) -> Result<Indexes> {
    let now = archive.now();
    let is_accounted_for = |rollup: &Object| {
        listing.contains_key(&rollup.path)
            || (ledger.expiry_explains(rollup, now)
                && !ledger.acknowledges(Problem::Missing, &rollup.path))
    };

    let mut usable = Indexes::new();
    let mut covered_by_day = BTreeMap::<_, Vec<ChainSegment>>::new();
    for (sequence, index) in read_indexes(archive, ledger.committed(), listing).await? {
        let plan = &ledger.plans[&sequence].0;
        let covered = covered_by_day.entry(plan.day).or_default();
        let is_expiring = index
            .spans
            .iter()
            .any(|span| ledger.has_expired(&span.writer, span.first));
        let overlaps = covered.iter().any(|span| index.overlaps(span));
        if !is_expiring
            && !overlaps
            && !ledger.knows_to_be_false(plan)
            && plan.rollups.iter().all(is_accounted_for)
        {
            covered.extend(index.spans.iter().cloned());
            usable.insert(sequence, index);
        }
    }
    Ok(usable)
}

/// Together, the indexes and the manifests stand for each trusted manifest once.
pub(super) struct Contents {
    pub indexes: Indexes,
    /// By path.
    pub manifests: BTreeMap<String, Signed<Manifest>>,
    pub findings: Vec<Finding>,
    /// The writers with a manifest that may be true, but that these keys or this release can't vouch for.
    pub unproven_writers: BTreeSet<WriterId>,
}

impl Contents {
    /// An index merges a day's reports, so one that spans any of `edges` gives way to its manifests.
    pub async fn find(
        archive: &ArchiveClient,
        ledger: &Ledger,
        rollups: &Listing,
        edges: &[Timestamp],
    ) -> Result<Self> {
        let mut indexes = usable_indexes(archive, ledger, rollups).await?;
        indexes.retain(|_, index| {
            let spans_an_edge = |edge| {
                index
                    .reports
                    .iter()
                    .any(|report| (report.since..report.sealed).contains(edge))
            };
            // Where a chain has forked, a span stands for only one of two manifests with the same sequence.
            let has_fork = ledger
                .acknowledged_breaks()
                .any(|(writer, sequence)| index.covers(writer, sequence));
            !edges.iter().any(spans_an_edge) && !has_fork
        });
        let mut days = archive.folders(layout::MANIFESTS).await?;
        days.retain(|day| layout::is_day_folder(day));

        let mut contents = Self {
            indexes,
            manifests: BTreeMap::new(),
            findings: Vec::new(),
            unproven_writers: BTreeSet::new(),
        };
        loop {
            let folders = contents.unindexed_folders(archive, ledger, &days).await?;
            contents
                .read(archive, ledger, archive.list_all(folders).await?)
                .await?;
            let unvouched = contents.read_chain_ends(archive, ledger).await?;
            if unvouched.is_empty() {
                break;
            }
            contents.indexes.retain(|_, index| {
                index
                    .spans
                    .iter()
                    .all(|span| !unvouched.contains(&span.writer))
            });
        }

        // A listing can also pass a manifest just before it is stored, and see the next.
        let mut folders = Vec::new();
        for writer in contents.chains(archive).breaks(ledger).keys() {
            folders.extend(days.iter().map(|day| layout::writer_folder(day, writer)));
        }
        contents
            .read(archive, ledger, archive.list_all(folders).await?)
            .await?;
        Ok(contents)
    }

    pub fn chains(&self, archive: &ArchiveClient) -> Chains {
        let mut chains = Chains::default();
        let indexed = self
            .indexes
            .values()
            .flat_map(|index| index.spans.iter().cloned());
        for span in indexed.chain(self.manifests.values().map(ChainSegment::of)) {
            chains.add(span, &archive.heads);
        }
        chains
    }

    fn indexes_by_day(&self, ledger: &Ledger) -> BTreeMap<String, Vec<&Index>> {
        let mut by_day = BTreeMap::<_, Vec<_>>::new();
        for (sequence, index) in &self.indexes {
            by_day
                .entry(ledger.plans[sequence].0.day.to_string())
                .or_default()
                .push(index);
        }
        by_day
    }

    /// Each day that is not wholly indexed, and in the other days each writer that no index knows.
    async fn unindexed_folders(
        &self,
        archive: &ArchiveClient,
        ledger: &Ledger,
        days: &[String],
    ) -> Result<BTreeSet<String>> {
        let mut indexed_days = self.indexes_by_day(ledger);
        for (_, plan) in ledger
            .committed()
            .filter(|(sequence, _)| !self.indexes.contains_key(sequence))
        {
            indexed_days.remove(&plan.day.to_string());
        }
        let open_days = days.iter().filter(|day| !indexed_days.contains_key(*day));
        let mut folders: BTreeSet<_> = open_days.map(layout::day_folder).collect();

        let tasks = indexed_days.keys().map(|day| {
            let archive = archive.clone();
            let folder = layout::day_folder(day);
            async move { archive.folders(&folder).await }
        });
        let writers_by_day: Vec<Vec<String>> = archive.each(tasks.collect()).try_collect().await?;
        for ((day, indexes), writers) in indexed_days.iter().zip(writers_by_day) {
            let known: BTreeSet<_> = indexes
                .iter()
                .flat_map(|index| &index.spans)
                .map(|span| &span.writer)
                .collect();
            let writers: Vec<WriterId> = writers.iter().map(|name| name.as_str().into()).collect();
            let unknown = writers.iter().filter(|writer| !known.contains(writer));
            folders.extend(unknown.map(|writer| layout::writer_folder(day, writer)));
            // A manifest that was left out may have been its chain's last, so what follows it is read too.
            let pending = indexes.iter().flat_map(|index| &index.pending);
            folders.extend(pending.filter_map(|path| Some(ManifestPath::parse(path)?.folder())));
        }
        Ok(folders)
    }

    /// For each chain that seems to end in an index, reads its last indexed manifest and whatever follows it. Returns
    /// the writers whose own manifest does not bear the index out.
    async fn read_chain_ends(
        &mut self,
        archive: &ArchiveClient,
        ledger: &Ledger,
    ) -> Result<BTreeSet<WriterId>> {
        let chains = self.chains(archive);
        let mut ends = Vec::new();
        for (sequence, index) in &self.indexes {
            let plan = &ledger.plans[sequence].0;
            for span in index
                .spans
                .iter()
                .filter(|span| chains.is_tip((&span.writer, span.last)))
            {
                ends.push((
                    layout::writer_folder(plan.day, &span.writer),
                    span.clone(),
                    plan,
                ));
            }
        }
        let listing = archive
            .list_all(ends.iter().map(|(folder, ..)| folder.clone()))
            .await?;

        let mut last_manifests = listing.clone();
        last_manifests.retain(|path, _| {
            ManifestPath::parse(path).is_some_and(|path| chains.is_tip(path.place()))
        });
        let mut signed_digests = BTreeSet::new();
        let mut untrusted_writers = BTreeSet::new();
        for Opened { path, valid } in archive.manifests(last_manifests).await? {
            if let Ok((manifest, _)) = valid {
                signed_digests.insert(manifest.digest);
            } else if let Some(ManifestPath { writer, .. }) = ManifestPath::parse(&path) {
                untrusted_writers.insert(writer);
            }
        }

        let mut unvouched = BTreeSet::new();
        for (_, span, plan) in ends
            .into_iter()
            .filter(|(_, span, _)| !signed_digests.contains(&span.digest))
        {
            if !untrusted_writers.contains(&span.writer) {
                let detail = "it covers a manifest that is not there";
                self.findings
                    .push(Finding::new(Problem::WrongIndex, &plan.index.path, detail));
            }
            unvouched.insert(span.writer);
        }
        self.read(archive, ledger, listing).await?;
        Ok(unvouched)
    }

    /// Reads the listed manifests that are neither indexed nor read yet.
    async fn read(
        &mut self,
        archive: &ArchiveClient,
        ledger: &Ledger,
        mut listing: Listing,
    ) -> Result<()> {
        let by_day = self.indexes_by_day(ledger);
        let is_indexed = |path: ManifestPath| {
            by_day.get(&path.day).is_some_and(|indexes| {
                indexes
                    .iter()
                    .any(|index| index.covers(&path.writer, path.sequence))
            })
        };
        listing.retain(|path, _| {
            !self.manifests.contains_key(path) && !ManifestPath::parse(path).is_some_and(is_indexed)
        });

        for Opened { path, valid } in archive.manifests(listing).await? {
            let has_expired = ManifestPath::parse(&path)
                .is_some_and(|path| ledger.has_expired(&path.writer, path.sequence));
            match valid {
                Ok((manifest, _)) => {
                    self.manifests.insert(path, manifest);
                }
                Err(SignatureError::Absent) if has_expired => {}
                Err(signature_error) => {
                    if matches!(
                        signature_error,
                        SignatureError::UnknownKey
                            | SignatureError::Retired
                            | SignatureError::Format
                    ) {
                        self.unproven_writers
                            .extend(ManifestPath::parse(&path).map(|path| path.writer));
                    }
                    self.findings
                        .push(Finding::new(Problem::Untrusted, &path, signature_error));
                }
            }
        }
        Ok(())
    }
}
