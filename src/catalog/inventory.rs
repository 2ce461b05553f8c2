//! The manifests and compactions of some days, with the files that they name.
//!
//! An [`Inventory`] is plain data. It answers the questions that verification, expiry and holds
//! share: which rollups stand for which objects, and which files a hold keeps.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::client::Listing;
use super::indexes::Indexes;
use super::ledger::RecordedPlan;
use crate::format::ids::{Sequence, WriterId};
use crate::format::ledger_entry::{ChainSegment, CompactionPlan, Group, Hold, Index, group_of};
use crate::format::manifest::{Manifest, Object, TimeRange};
use crate::format::signed::Signed;
use crate::policy::LockMode;

/// A manifest without its reports, which are most of its size.
pub(crate) struct ManifestSummary {
    /// Its `reports` are empty, and so are an archiver's `marks`.
    pub signed: Signed<Manifest>,
    /// The ID of the version that is signed.
    pub version: Option<String>,
    /// The first and last moment that its reports cover.
    pub window: TimeRange,
}

impl ManifestSummary {
    pub(super) fn new(mut signed: Signed<Manifest>, version: Option<String>) -> Self {
        let manifest = &mut signed.body;
        let window = manifest.window();

        manifest.reports = Vec::new();
        if let Some(partition) = &mut manifest.partition {
            partition.marks.clear();
        }
        manifest.policies.shrink_to_fit();
        manifest.objects.shrink_to_fit();

        Self {
            signed,
            version,
            window,
        }
    }

    pub fn path(&self) -> &str {
        &self.signed.path
    }

    pub fn body(&self) -> &Manifest {
        &self.signed.body
    }

    pub fn writer(&self) -> &WriterId {
        &self.body().writer
    }

    pub fn sequence(&self) -> Sequence {
        self.body().sequence
    }

    /// Its chain and its place in that. Chain order is the order of these.
    pub fn place(&self) -> (&WriterId, Sequence) {
        self.body().place()
    }
}

/// Some of the writers' objects, and the rollups that hold the same rows. They agree in their
/// table, their `sink_day` and the day on which they expire.
pub(crate) struct RollupGroup<'a> {
    pub plan: &'a CompactionPlan,
    /// Only those whose manifests are still there.
    pub sources: Vec<&'a Object>,
    pub rollups: Vec<&'a Object>,
}

impl<'a> RollupGroup<'a> {
    /// The sources, and then the rollups.
    pub fn objects(&self) -> impl Iterator<Item = &'a Object> {
        self.sources.iter().chain(&self.rollups).copied()
    }
}

/// The manifests in the folders of one day or of several, and those days' compactions.
#[derive(Default)]
pub(crate) struct Inventory {
    /// The trusted manifests, in chain order.
    pub manifests: Vec<ManifestSummary>,
    /// Committed or not, by the sequence of their ledger entries.
    pub plans: BTreeMap<Sequence, RecordedPlan>,
    /// The indexes of the committed plans, where they are intact. Each has its plan in `plans`.
    pub indexes: Indexes,
    /// The stored versions of the manifests, and of whatever the manifests and plans name.
    pub listing: Listing,
}

impl Inventory {
    /// Takes in the inventory of another day.
    pub fn absorb(&mut self, other: Self) {
        self.manifests.extend(other.manifests);
        self.manifests.sort_by(|a, b| a.place().cmp(&b.place()));
        self.plans.extend(other.plans);
        self.indexes.extend(other.indexes);
        self.listing.extend(other.listing);
    }

    /// Whether the path has any version, which need not be the one that was signed.
    pub fn is_stored(&self, path: &str) -> bool {
        self.listing.contains_key(path)
    }

    /// The plan of the ledger entry at `sequence`, which must be one of `plans`.
    pub fn plan(&self, sequence: Sequence) -> &CompactionPlan {
        &self.plans[&sequence].plan
    }

    /// Every object, policy, index and rollup that a manifest or a plan names, each once.
    pub fn named(&self) -> impl Iterator<Item = &Object> {
        let by_manifests = self.manifests.iter().flat_map(|each| each.body().named());
        let by_plans = self.plans.values().flat_map(|each| each.plan.named());

        let mut seen = HashSet::new();
        by_manifests
            .chain(by_plans)
            .filter(move |object| seen.insert((&object.path, object.sha256)))
    }

    /// The Parquet objects that the manifests name.
    pub fn writers_objects(&self) -> impl Iterator<Item = &Object> {
        let manifests = self.manifests.iter();
        manifests.flat_map(|manifest| &manifest.body().objects)
    }

    /// Every object that holds rows: the writers' own, and then the rollups.
    pub fn objects_with_rows(&self) -> impl Iterator<Item = &Object> {
        self.writers_objects().chain(self.rollups())
    }

    /// The manifests of each writer in turn. No slice is empty.
    pub fn chains(&self) -> impl Iterator<Item = &[ManifestSummary]> {
        self.manifests.chunk_by(|a, b| a.writer() == b.writer())
    }

    /// The manifests that an index covers and that are still there.
    pub fn indexed_by<'a>(&'a self, index: &'a Index) -> impl Iterator<Item = &'a ManifestSummary> {
        let segments = index.segments.iter();
        segments.flat_map(|segment| self.manifests_in(segment))
    }

    /// The groups of each committed plan whose index is there.
    pub fn rollup_groups(&self) -> impl Iterator<Item = RollupGroup<'_>> {
        let indexes = self.indexes.iter();
        indexes.flat_map(|(sequence, index)| self.groups_of(self.plan(*sequence), index))
    }

    /// The paths of the objects with rows that `is_picked`, and of all others in their groups.
    ///
    /// Queries read a rollup in place of its sources, and only the sources prove the rollup. So
    /// whatever keeps one object of a group keeps them all.
    pub fn paths_with_groups(&self, is_picked: impl Fn(&Object) -> bool) -> HashSet<&str> {
        let mut paths = HashSet::new();
        for object in self.objects_with_rows() {
            if is_picked(object) {
                paths.insert(object.path.as_str());
            }
        }
        for group in self.rollup_groups() {
            if group.objects().any(&is_picked) {
                paths.extend(group.objects().map(|object| object.path.as_str()));
            }
        }
        paths
    }

    /// The paths of the objects with rows that `holds` keep.
    pub fn held_rows(&self, holds: &[Hold]) -> HashSet<&str> {
        self.paths_with_groups(|object| holds.iter().any(|hold| hold.keeps_object(object)))
    }

    /// The paths of the held rows, and of the manifests and policies without which nobody could
    /// trust and read them.
    pub fn paths_needed_by_holds(&self, holds: &[Hold]) -> BTreeSet<&str> {
        let mut paths = BTreeSet::from_iter(self.held_rows(holds));
        for manifest in &self.manifests {
            let keeps_it = |hold: &Hold| hold.keeps_manifest(manifest.body(), manifest.window);
            if holds.iter().any(keeps_it) {
                let policies = &manifest.body().policies;
                paths.insert(manifest.path());
                paths.extend(policies.iter().map(|policy| policy.path.as_str()));
            }
        }
        paths
    }

    /// The paths that were stored under an object lock. A plan does not record its lock, so the
    /// rollups count if any of the manifests does.
    pub fn locked_paths(&self) -> HashSet<&str> {
        let mut paths = HashSet::new();
        for manifest in &self.manifests {
            if manifest.body().lock != LockMode::None {
                paths.insert(manifest.path());
                paths.extend(manifest.body().named().map(|object| object.path.as_str()));
            }
        }

        if !paths.is_empty() {
            paths.extend(self.rollups().map(|rollup| rollup.path.as_str()));
        }
        paths
    }

    fn rollups(&self) -> impl Iterator<Item = &Object> {
        let plans = self.plans.values();
        plans.flat_map(|recorded| &recorded.plan.rollups)
    }

    fn manifests_in(&self, segment: &ChainSegment) -> &[ManifestSummary] {
        let first = (&segment.writer, segment.first);
        let last = (&segment.writer, segment.last);
        let start = self.manifests.partition_point(|each| each.place() < first);
        let end = self.manifests.partition_point(|each| each.place() <= last);

        // A false index can have a segment that ends before it starts.
        &self.manifests[start..end.max(start)]
    }

    fn groups_of<'a>(
        &'a self,
        plan: &'a CompactionPlan,
        index: &'a Index,
    ) -> impl Iterator<Item = RollupGroup<'a>> {
        let empty_group = || RollupGroup {
            plan,
            sources: Vec::new(),
            rollups: Vec::new(),
        };

        let mut groups = BTreeMap::<Group, RollupGroup<'a>>::new();
        for manifest in self.indexed_by(index) {
            for source in &manifest.body().objects {
                let key = group_of(source).unwrap_or_default();
                let group = groups.entry(key).or_insert_with(empty_group);
                group.sources.push(source);
            }
        }
        for rollup in &plan.rollups {
            let key = group_of(rollup).unwrap_or_default();
            let group = groups.entry(key).or_insert_with(empty_group);
            group.rollups.push(rollup);
        }
        groups.into_values()
    }
}
