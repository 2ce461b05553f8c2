//! An archive one day of manifests at a time, for the work that must visit all of it and can't hold all of it.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use jiff::Timestamp;
use jiff::civil::Date;

use super::{ArchiveClient, Finding, Ledger, Listing, Opened, Problem};
use crate::digest::Digest;
use crate::format::ids::{Sequence, WriterId};
use crate::format::keys::SignatureError;
use crate::format::layout::{self, ManifestPath};
use crate::format::ledger_entry::{CompactionPlan, Group, Hold, Index, IndexDraft, group_of};
use crate::format::manifest::{Manifest, Object, TimeRange};
use crate::format::signed::Signed;
use crate::policy::LockMode;
use crate::policy::signers::Approval;
use crate::store::{Result, Version, VersionKind};

/// Whole manifests are held this many at a time.
const BATCH: usize = 2048;

/// A manifest without its reports, which are most of its size.
pub struct ManifestSummary {
    pub manifest: Signed<Manifest>,
    /// The version that is signed.
    pub version: Option<String>,
    /// The first and last moment that its reports cover.
    pub window: TimeRange,
}

impl ManifestSummary {
    fn new(mut manifest: Signed<Manifest>, version: Version) -> Self {
        let body = &mut manifest.body;
        let window = body.window();
        body.reports = Vec::new();
        if let Some(partition) = &mut body.partition {
            partition.marks.clear();
        }
        body.policies.shrink_to_fit();
        body.objects.shrink_to_fit();
        Self {
            window,
            version: version.id,
            manifest,
        }
    }

    pub fn place(&self) -> (&WriterId, Sequence) {
        self.manifest.body.place()
    }
}

/// The manifests of one day's folder, or of several, with everything that they and those days' plans name.
#[derive(Default)]
pub struct Day {
    pub date: Option<Date>,
    /// In chain order.
    pub manifests: Vec<ManifestSummary>,
    /// By sequence, with whether it is committed.
    pub plans: BTreeMap<Sequence, (CompactionPlan, bool)>,
    /// Of the committed plans.
    pub indexes: BTreeMap<Sequence, Index>,
    pub listing: Listing,
    /// Each policy that ran and the approval that its agent claimed, with the first manifest that says so and its time.
    pub approvals: BTreeMap<(Digest, Option<Approval>), (String, Timestamp)>,
    /// Untrusted manifests, and indexes that differ from theirs.
    pub findings: Vec<Finding>,
}

pub struct Days {
    archive: ArchiveClient,
    folders: VecDeque<String>,
    /// Of `policies/` and `rollups/`, which grow with the days and not with the nodes.
    shared: Listing,
}

impl Days {
    pub async fn of(archive: &ArchiveClient, ledger: &Ledger) -> Result<Self> {
        let mut folders: BTreeSet<_> = archive
            .folders(layout::MANIFESTS)
            .await?
            .into_iter()
            .filter(|name| layout::is_day_folder(name))
            .collect();
        let shared = archive
            .list_all([layout::POLICIES.into(), layout::ROLLUPS.into()])
            .await?;
        let plans = ledger.plans.values().filter(|(plan, _)| {
            plan.named().any(|object| {
                shared.contains_key(&object.path) || !ledger.expiry_explains(object, archive.now())
            })
        });
        folders.extend(plans.map(|(plan, _)| plan.day.to_string()));
        let mut folders = Vec::from_iter(folders);
        folders.sort_by_key(|name| name.parse::<Date>().ok());
        Ok(Self {
            archive: archive.clone(),
            folders: folders.into(),
            shared,
        })
    }

    /// Oldest first. It can tell what lies under any of `holds`.
    pub async fn next(&mut self, ledger: &Ledger, holds: &[Hold]) -> Result<Option<Day>> {
        let Some(name) = self.folders.pop_front() else {
            return Ok(None);
        };
        let (archive, date) = (&self.archive, name.parse::<Date>().ok());
        let plans = ledger
            .plans
            .iter()
            .filter(|(_, (plan, _))| Some(plan.day) == date)
            .map(|(sequence, plan)| (*sequence, plan.clone()));
        let indexes = super::read_indexes(
            archive,
            ledger
                .committed()
                .filter(|(_, plan)| Some(plan.day) == date),
            &self.shared,
        )
        .await?;
        let mut day = Day {
            date,
            plans: plans.collect(),
            indexes,
            listing: archive.list(&layout::day_folder(&name)).await?,
            ..Day::default()
        };
        day.listing
            .retain(|path, _| ManifestPath::parse(path).is_some());
        day.read_manifests(archive).await?;
        let objects = day
            .manifests
            .iter()
            .flat_map(|link| &link.manifest.body.objects);
        let folders: BTreeSet<_> = objects
            .filter_map(|object| Some(object.rows.as_ref()?.folder()))
            .collect();
        let mut stored = archive.list_all(folders).await?;
        let versions = |object: &Object| {
            Some((
                object.path.clone(),
                stored
                    .remove(&object.path)
                    .or_else(|| self.shared.get(&object.path).cloned())?,
            ))
        };
        let named: Vec<_> = day.named().filter_map(versions).collect();
        day.listing.extend(named);
        day.read_event_times(archive, holds).await?;
        Ok(Some(day))
    }
}

impl Day {
    async fn read_manifests(&mut self, archive: &ArchiveClient) -> Result<()> {
        let mut drafts: Vec<_> = self
            .indexes
            .iter()
            .map(|(plan, index)| (plan, index, IndexDraft::default()))
            .collect();
        let mut entries: Vec<_> = self.listing.iter().collect();
        entries.sort_by_cached_key(|(path, _)| ManifestPath::parse(path));
        for entries in entries.chunks(BATCH) {
            let mut opened = archive
                .manifests(
                    entries
                        .iter()
                        .map(|(path, versions)| ((*path).clone(), (*versions).clone()))
                        .collect(),
                )
                .await?;
            opened.sort_by_cached_key(|file| ManifestPath::parse(&file.path));
            for Opened { path, valid } in opened {
                match valid {
                    Ok((manifest, version)) => {
                        let covering = drafts.iter_mut().filter(|(_, index, _)| {
                            index.covers(&manifest.body.writer, manifest.body.sequence)
                        });
                        covering.for_each(|(.., draft)| draft.add(&manifest));
                        for report in &manifest.body.reports {
                            let first = self
                                .approvals
                                .entry((report.policy, report.approval.clone()));
                            first.or_insert_with(|| (path.clone(), report.since));
                        }
                        self.manifests.push(ManifestSummary::new(manifest, version));
                    }
                    // It has just expired, or its chain will show the break.
                    Err(SignatureError::Absent)
                        if self.listing[&path]
                            .iter()
                            .all(|version| version.kind == VersionKind::Object) => {}
                    Err(signature_error) => {
                        self.findings
                            .push(Finding::new(Problem::Untrusted, &path, signature_error))
                    }
                }
            }
        }
        for (plan, index, draft) in drafts {
            if draft.finish(index.pending.clone()) != *index {
                self.findings.push(Finding::new(
                    Problem::WrongIndex,
                    &self.plans[plan].0.index.path,
                    "it differs from the manifests that it covers",
                ));
            }
        }
        Ok(())
    }

    /// Each once.
    pub fn named(&self) -> impl Iterator<Item = &Object> {
        let all = self
            .manifests
            .iter()
            .flat_map(|link| link.manifest.body.named())
            .chain(self.plans.values().flat_map(|(plan, _)| plan.named()));
        let mut seen = HashSet::new();
        all.filter(move |object| seen.insert((&object.path, object.sha256)))
    }

    /// Every object that holds rows.
    pub fn data(&self) -> impl Iterator<Item = &Object> {
        self.manifests
            .iter()
            .flat_map(|link| &link.manifest.body.objects)
            .chain(self.plans.values().flat_map(|(plan, _)| &plan.rollups))
    }

    pub fn chains(&self) -> impl Iterator<Item = &[ManifestSummary]> {
        self.manifests.chunk_by(|a, b| a.place().0 == b.place().0)
    }

    /// The manifests that an index covers and that are still there.
    pub fn covered<'a>(&'a self, index: &'a Index) -> impl Iterator<Item = &'a ManifestSummary> {
        index.spans.iter().flat_map(|span| {
            let start = self
                .manifests
                .partition_point(|link| link.place() < (&span.writer, span.first));
            &self.manifests[start
                ..self
                    .manifests
                    .partition_point(|link| link.place() <= (&span.writer, span.last))
                    .max(start)]
        })
    }

    /// For each group of each committed plan: the plan, its sources and its rollups.
    pub fn groups(&self) -> impl Iterator<Item = (&CompactionPlan, [Vec<&Object>; 2])> {
        self.indexes.iter().flat_map(|(sequence, index)| {
            let (plan, sources) = (
                &self.plans[sequence].0,
                self.covered(index)
                    .flat_map(|link| &link.manifest.body.objects),
            );
            let mut groups = BTreeMap::<Group, [Vec<_>; 2]>::new();
            for (side, object) in sources
                .map(|object| (0, object))
                .chain(plan.rollups.iter().map(|object| (1, object)))
            {
                groups
                    .entry(group_of(object).unwrap_or_default())
                    .or_default()[side]
                    .push(object);
            }
            groups.into_values().map(move |group| (plan, group))
        })
    }

    /// The paths of the rows that pass `test`. Queries read a rollup in place of its sources, so a group counts whole.
    pub fn with_groups(&self, test: impl Fn(&Object) -> bool) -> HashSet<&str> {
        let whole = self
            .groups()
            .map(|(_, group)| group.concat())
            .filter(|group| group.iter().any(|object| test(object)))
            .flatten();
        self.data()
            .filter(|object| test(object))
            .chain(whole)
            .map(|object| object.path.as_str())
            .collect()
    }

    pub fn held(&self, holds: &[Hold]) -> HashSet<&str> {
        self.with_groups(|object| holds.iter().any(|hold| hold.covers(object)))
    }

    /// The rows that `holds` cover, and whatever is needed to trust and read them.
    pub fn paths_needed_by_holds(&self, holds: &[Hold]) -> BTreeSet<&str> {
        let mut paths: BTreeSet<_> = self.held(holds).into_iter().collect();
        for ManifestSummary {
            manifest, window, ..
        } in &self.manifests
        {
            if holds.iter().any(|hold| hold.keeps(&manifest.body, *window)) {
                paths.insert(&manifest.path);
                paths.extend(
                    manifest
                        .body
                        .policies
                        .iter()
                        .map(|policy| policy.path.as_str()),
                );
            }
        }
        paths
    }

    /// The paths that were stored under a lock. A rollup counts if any of the day's manifests does.
    pub fn locked(&self) -> HashSet<&str> {
        let mut paths = HashSet::new();
        for ManifestSummary { manifest, .. } in self
            .manifests
            .iter()
            .filter(|link| link.manifest.body.lock != LockMode::None)
        {
            paths.insert(manifest.path.as_str());
            paths.extend(manifest.body.named().map(|object| object.path.as_str()));
        }
        if !paths.is_empty() {
            paths.extend(
                self.plans
                    .values()
                    .flat_map(|(plan, _)| &plan.rollups)
                    .map(|rollup| rollup.path.as_str()),
            );
        }
        paths
    }

    pub fn absorb(&mut self, other: Self) {
        self.manifests.extend(other.manifests);
        self.manifests.sort_by(|a, b| a.place().cmp(&b.place()));
        self.plans.extend(other.plans);
        self.indexes.extend(other.indexes);
        self.listing.extend(other.listing);
    }
}
