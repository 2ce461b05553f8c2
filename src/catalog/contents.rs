//! Finds everything that the writers have signed, reading indexes in place of manifests where that
//! hides nothing.
//!
//! An index is only a maintainer's word for some of a day's manifests. Others may have arrived
//! since, or been left out. Those are found without listing every manifest:
//!
//! - a writer that the day's indexes don't know shows among the day's folders;
//! - manifests that are left out of the middle of a chain show as a break;
//! - the end of a chain lies in the day of its last indexed manifest or in a later one, since a
//!   writer never goes back to an earlier day's folder.
//!
//! Each chain must also end in a manifest that a trusted writer signed, which vouches for those
//! before it.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use jiff::Timestamp;

use super::chains::Chains;
use super::client::{ArchiveClient, Listing};
use super::finding::{Finding, Problem};
use super::heads::Heads;
use super::indexes::{Indexes, usable_indexes};
use super::ledger::Ledger;
use super::signed_files::Opened;
use crate::digest::Digest;
use crate::format::ids::WriterId;
use crate::format::keys::SignatureError;
use crate::format::layout::{self, ManifestPath};
use crate::format::ledger_entry::{ChainSegment, CompactionPlan, Index};
use crate::format::manifest::Manifest;
use crate::format::signed::Signed;
use crate::store::Result;

/// Together, the indexes and the manifests stand for each trusted manifest once.
#[derive(Default)]
pub(super) struct Contents {
    pub indexes: Indexes,
    /// The trusted manifests that none of `indexes` covers, by path.
    pub manifests: BTreeMap<String, Signed<Manifest>>,
    pub findings: Vec<Finding>,
    /// The writers with a manifest that may be true, but that these keys or this release can't
    /// vouch for.
    pub unproven_writers: BTreeSet<WriterId>,
}

/// The last manifest of a chain, as an index gives it.
struct IndexedHead<'a> {
    writer: WriterId,
    digest: Digest,
    /// The plan of that index.
    plan: &'a CompactionPlan,
}

impl Contents {
    /// `rollups` is the listing of `rollups/`. No index is used whose merged reports span any of
    /// `edges`.
    pub async fn find(
        archive: &ArchiveClient,
        ledger: &Ledger,
        rollups: &Listing,
        edges: &[Timestamp],
    ) -> Result<Self> {
        let mut indexes = usable_indexes(archive, ledger, rollups).await?;
        indexes.retain(|_, index| !spans_an_edge(index, edges) && !may_hide_a_fork(index, ledger));
        let mut contents = Self {
            indexes,
            ..Self::default()
        };
        let days = archive.day_folders().await?;

        // Each round but the last gives up at least one index, so this ends.
        loop {
            let folders = contents.unindexed_folders(archive, ledger, &days).await?;
            let listing = archive.list_all(folders).await?;
            contents.read_manifests(archive, ledger, listing).await?;

            let unvouched = contents.read_chain_ends(archive, ledger).await?;
            if unvouched.is_empty() {
                break;
            }
            contents.give_up_indexes_of(&unvouched);
        }

        contents.read_broken_chains(archive, ledger, &days).await?;
        Ok(contents)
    }

    /// The chains that the indexes and the manifests make up.
    pub fn chains(&self, saved: &Heads) -> Chains {
        let mut chains = Chains::default();
        for segment in self.indexes.values().flat_map(|index| &index.segments) {
            chains.add(segment.clone(), saved);
        }
        for manifest in self.manifests.values() {
            chains.add(ChainSegment::of(manifest), saved);
        }
        chains
    }

    /// The indexes in use, by the name of their day's folder.
    fn indexes_by_day(&self, ledger: &Ledger) -> BTreeMap<String, Vec<&Index>> {
        let mut by_day = BTreeMap::<_, Vec<_>>::new();
        for (sequence, index) in &self.indexes {
            let day = ledger.plan(*sequence).day.to_string();
            by_day.entry(day).or_default().push(index);
        }
        by_day
    }

    fn give_up_indexes_of(&mut self, writers: &BTreeSet<WriterId>) {
        self.indexes.retain(|_, index| {
            let mut segments = index.segments.iter();
            !segments.any(|segment| writers.contains(&segment.writer))
        });
    }

    /// The folders that are known to hold manifests which no index in use covers.
    async fn unindexed_folders(
        &self,
        archive: &ArchiveClient,
        ledger: &Ledger,
        days: &[String],
    ) -> Result<BTreeSet<String>> {
        // A day counts as indexed only if all its indexes are in use.
        let mut indexed_days = self.indexes_by_day(ledger);
        for (sequence, plan) in ledger.committed() {
            if !self.indexes.contains_key(&sequence) {
                indexed_days.remove(&plan.day.to_string());
            }
        }

        let mut folders = BTreeSet::new();
        for day in days {
            if !indexed_days.contains_key(day) {
                folders.insert(layout::day_folder(day));
            }
        }

        let mut tasks = Vec::new();
        for day in indexed_days.keys() {
            let archive = archive.clone();
            let folder = layout::day_folder(day);
            tasks.push(async move { archive.folders(&folder).await });
        }
        let writers_by_day: Vec<Vec<String>> = archive.run_all(tasks).try_collect().await?;
        for ((day, indexes), writers) in indexed_days.iter().zip(writers_by_day) {
            folders.extend(folders_left_out(day, indexes, &writers));
        }
        Ok(folders)
    }

    /// For each chain that seems to end in an index, reads its last indexed manifest and whatever
    /// follows it. Returns the writers whose own manifest does not bear the index out.
    async fn read_chain_ends(
        &mut self,
        archive: &ArchiveClient,
        ledger: &Ledger,
    ) -> Result<BTreeSet<WriterId>> {
        let chains = self.chains(&archive.heads);
        let indexed_heads = self.indexed_heads(&chains, ledger);
        let folders: Vec<_> = indexed_heads
            .iter()
            .map(|head| layout::writer_folder(head.plan.day, &head.writer))
            .collect();
        let listing = archive.list_all(folders).await?;

        let mut head_files = listing.clone();
        head_files.retain(|path, _| {
            ManifestPath::parse(path).is_some_and(|path| chains.is_head(path.place()))
        });
        let mut signed_digests = BTreeSet::new();
        let mut untrusted_writers = BTreeSet::new();
        for Opened { path, valid } in archive.manifests(head_files).await? {
            if let Ok((manifest, _)) = valid {
                signed_digests.insert(manifest.digest);
            } else if let Some(path) = ManifestPath::parse(&path) {
                untrusted_writers.insert(path.writer);
            }
        }

        let mut unvouched = BTreeSet::new();
        for head in indexed_heads {
            if signed_digests.contains(&head.digest) {
                continue;
            }
            // An untrusted manifest gets a finding of its own once the index has been given up.
            if !untrusted_writers.contains(&head.writer) {
                let detail = "it summarises a manifest that is not there";
                let finding = Finding::new(Problem::WrongIndex, &head.plan.index.path, detail);
                self.findings.push(finding);
            }
            unvouched.insert(head.writer);
        }

        self.read_manifests(archive, ledger, listing).await?;
        Ok(unvouched)
    }

    fn indexed_heads<'a>(&self, chains: &Chains, ledger: &'a Ledger) -> Vec<IndexedHead<'a>> {
        let mut heads = Vec::new();
        for (sequence, index) in &self.indexes {
            for segment in &index.segments {
                if chains.is_head((&segment.writer, segment.last)) {
                    heads.push(IndexedHead {
                        writer: segment.writer.clone(),
                        digest: segment.digest,
                        plan: ledger.plan(*sequence),
                    });
                }
            }
        }
        heads
    }

    /// Looks through every day for the manifests of each chain that has a break. An index may have
    /// left them out. A listing can also pass a manifest just before it is stored, and see the
    /// next.
    async fn read_broken_chains(
        &mut self,
        archive: &ArchiveClient,
        ledger: &Ledger,
        days: &[String],
    ) -> Result<()> {
        let mut folders = Vec::new();
        for writer in self.chains(&archive.heads).breaks(ledger).keys() {
            folders.extend(days.iter().map(|day| layout::writer_folder(day, writer)));
        }

        let listing = archive.list_all(folders).await?;
        self.read_manifests(archive, ledger, listing).await
    }

    /// Reads the listed manifests that are neither indexed nor read yet.
    async fn read_manifests(
        &mut self,
        archive: &ArchiveClient,
        ledger: &Ledger,
        mut listing: Listing,
    ) -> Result<()> {
        let by_day = self.indexes_by_day(ledger);
        listing.retain(|path, _| !self.manifests.contains_key(path) && !is_indexed(path, &by_day));

        for Opened { path, valid } in archive.manifests(listing).await? {
            match valid {
                Ok((manifest, _)) => {
                    self.manifests.insert(path, manifest);
                }
                Err(error) => self.add_untrusted(&path, error, ledger),
            }
        }
        Ok(())
    }

    fn add_untrusted(&mut self, path: &str, error: SignatureError, ledger: &Ledger) {
        if let Some(place) = ManifestPath::parse(path) {
            match error {
                // Expiry has deleted it since it was listed.
                SignatureError::Absent if ledger.has_expired(&place.writer, place.sequence) => {
                    return;
                }
                SignatureError::UnknownKey | SignatureError::Retired | SignatureError::Format => {
                    self.unproven_writers.insert(place.writer);
                }
                _ => {}
            }
        }

        let finding = Finding::new(Problem::Untrusted, path, error);
        self.findings.push(finding);
    }
}

fn spans_an_edge(index: &Index, edges: &[Timestamp]) -> bool {
    edges.iter().any(|edge| {
        let mut reports = index.reports.iter();
        reports.any(|report| (report.since..report.sealed).contains(edge))
    })
}

/// Where a chain has forked, an index stands for only one of two manifests with the same sequence.
fn may_hide_a_fork(index: &Index, ledger: &Ledger) -> bool {
    let mut breaks = ledger.acknowledged_breaks();
    breaks.any(|place| index.includes(&place.writer, place.sequence))
}

fn is_indexed(path: &str, indexes_by_day: &BTreeMap<String, Vec<&Index>>) -> bool {
    let Some(path) = ManifestPath::parse(path) else {
        return false;
    };
    let mut indexes = indexes_by_day.get(&path.day).into_iter().flatten();
    indexes.any(|index| index.includes(&path.writer, path.sequence))
}

/// The folders of an indexed day that must be read all the same. `writers` are the names of all its
/// folders.
fn folders_left_out(day: &str, indexes: &[&Index], writers: &[String]) -> Vec<String> {
    let indexed_writers: BTreeSet<_> = indexes
        .iter()
        .flat_map(|index| &index.segments)
        .map(|segment| segment.writer.as_str())
        .collect();

    let mut folders = Vec::new();
    for writer in writers {
        if !indexed_writers.contains(writer.as_str()) {
            folders.push(layout::writer_folder(day, &writer.as_str().into()));
        }
    }

    // A manifest that was left out may have been its chain's last, so what follows it is read too.
    for path in indexes.iter().flat_map(|index| &index.pending) {
        if let Some(folder) = layout::folder_of(path) {
            folders.push(folder.to_owned());
        }
    }
    folders
}
