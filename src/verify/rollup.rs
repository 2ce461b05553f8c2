//! Checks that an index says what its manifests say, and that rollups hold exactly their sources' rows.

use std::collections::BTreeMap;

use futures::TryStreamExt;

use super::{Link, Survey};
use crate::archive::manifest::{Manifest, Object};
use crate::archive::record::{Group, Index, group_of};
use crate::archive::rowset::RowSet;
use crate::archive::signed::Signed;
use crate::catalog::{Finding, Problem};
use crate::store::Result;

impl Survey {
    /// `manifests` are the day's, in chain order.
    pub(super) fn check_indexes(&mut self, day: &str, manifests: &[Signed<Manifest>]) {
        for (sequence, index) in &self.indexes {
            let plan = &self.ledger.plans[sequence].0;
            let is_covered = |manifest: &&Signed<Manifest>| index.covers(&manifest.body.writer, manifest.body.sequence);
            let is_expiring = self.ledger.excuses(&plan.index, self.now);
            if plan.day.to_string() == day && !is_expiring && Index::of(manifests.iter().filter(is_covered), index.pending.clone()) != *index {
                self.outcome.findings.push(Finding::new(Problem::WrongIndex, &plan.index.path, "it differs from the manifests that it covers"));
            }
        }
    }

    /// The manifests that an index covers and that are still there.
    pub fn covered<'a>(&'a self, index: &'a Index) -> impl Iterator<Item = &'a Link> {
        index.spans.iter().flat_map(|span| {
            let chain = self.chain(&span.writer);
            &chain[chain.partition_point(|link| link.place().1 < span.first)..chain.partition_point(|link| link.place().1 <= span.last)]
        })
    }

    /// For each group of a committed plan, its sources and its rollups.
    pub fn groups(&self, plan: u64) -> BTreeMap<Group, [Vec<&Object>; 2]> {
        let sources = self.covered(&self.indexes[&plan]).flat_map(|link| &link.manifest.body.objects);
        let mut groups = BTreeMap::<_, [Vec<_>; 2]>::new();
        for (side, object) in sources.map(|object| (0, object)).chain(self.ledger.plans[&plan].0.rollups.iter().map(|object| (1, object))) {
            groups.entry(group_of(object).unwrap_or_default()).or_default()[side].push(object);
        }
        groups
    }

    pub(super) async fn check_rollups(&mut self) -> Result<()> {
        let mut findings = Vec::new();
        for (sequence, index) in &self.indexes {
            let plan = &self.ledger.plans[sequence].0;
            if !index.spans.is_empty() && self.covered(index).next().is_none() && !self.ledger.excuses(&plan.index, self.now) {
                findings.push(Finding::new(Problem::WrongIndex, &plan.index.path, "none of the manifests that it covers is there"));
            }
            for [sources, rollups] in self.groups(*sequence).into_values() {
                let last_expiry = |objects: &[&Object]| objects.iter().map(|object| object.expires).max();
                // What is missing or changed has its own finding, or has expired.
                if !sources.iter().chain(&rollups).all(|object| self.is_sound(&object.path)) {
                    continue;
                }
                let (expected, found) = (self.rows_of(&sources).await?, self.rows_of(&rollups).await?);
                if expected.is_none() || expected != found || last_expiry(&sources) != last_expiry(&rollups) {
                    let path = rollups.first().map_or(&plan.index.path, |rollup| &rollup.path);
                    findings.push(Finding::new(Problem::WrongRollup, path, "its rows or its expiry differ from its sources'"));
                }
            }
        }
        self.outcome.findings.extend(findings);
        Ok(())
    }

    /// `None` if one of them can't be read as Parquet.
    async fn rows_of(&self, objects: &[&Object]) -> Result<Option<RowSet>> {
        let tasks = objects.iter().map(|object| {
            let (archive, object, listed) = (self.archive.clone(), (*object).clone(), self.listing.get(&object.path).cloned());
            async move {
                let file = match listed {
                    Some(versions) => archive.find(&object, &versions).await?.map(|(_, file)| file),
                    None => archive.fetch(&object).await?,
                };
                Ok(file.and_then(|file| RowSet::of(file).ok()))
            }
        });
        let sets: Vec<Option<RowSet>> = self.archive.each(tasks.collect()).try_collect().await?;
        Ok(sets.into_iter().try_fold(RowSet::default(), |mut all, set| {
            all.add(set?);
            Some(all)
        }))
    }
}
