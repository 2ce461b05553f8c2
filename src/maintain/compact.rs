//! Writes each closed day's index and rollups: a plan names them, they are stored, and a commit puts them in use.

use std::collections::BTreeMap;
use std::io::{Read, Seek, Write};

use arrow_array::RecordBatch;
use futures::TryStreamExt;
use jiff::SignedDuration;
use jiff::civil::Date;
use serde::Serialize;

use super::{MaintainError, Maintainer, Result, require_sound, rollup};
use crate::catalog::{Ledger, Listing, usable_indexes};
use crate::clock::after;
use crate::digest::Digest;
use crate::format::layout::{self, ManifestPath};
use crate::format::ledger_entry::{Action, CompactionPlan, Group, Index, group_of};
use crate::format::manifest::{Manifest, Object};
use crate::format::rowset::decode;
use crate::format::signed::Signed;
use crate::progress::SharedMeter;
use crate::provenance::day_of;

/// A day is closed once its last uploads have had this long.
const SETTLING: SignedDuration = SignedDuration::from_hours(1);

#[derive(Serialize)]
pub struct Compacted {
    pub day: Date,
    pub manifests: usize,
    pub objects: usize,
    pub rollups: usize,
    pub rows: u64,
    /// Manifests that are untrusted, or lack an object. `verify` says which.
    pub left_out: Vec<String>,
}

fn failed(error: impl std::fmt::Display) -> MaintainError {
    MaintainError::Rollup(error.to_string())
}

impl Maintainer {
    /// Compacts whatever no index covers, in the closed days or those up to `through`.
    pub async fn compact(
        &self,
        through: Option<Date>,
        progress: &SharedMeter,
    ) -> Result<Vec<Compacted>> {
        let (mut ledger, now) = (Ledger::read(&self.archive).await?, self.archive.now());
        require_sound(&ledger)?;
        let rollups = self.archive.list(layout::ROLLUPS).await?;
        let indexes = usable_indexes(&self.archive, &ledger, &rollups).await?;
        let known: Vec<_> = ledger.committed().map(|(sequence, _)| sequence).collect();
        let (open_from, mut done) = (day_of(after(now, -SETTLING)), Vec::new());
        let mut days: Vec<Date> = self
            .archive
            .folders(layout::MANIFESTS)
            .await?
            .iter()
            .filter_map(|day| day.parse().ok())
            .collect();
        days.retain(|day| through.map_or(*day < open_from, |through| *day <= through));
        progress.add_total(days.len() as u64);
        for day in days {
            let plans: Vec<_> = ledger
                .committed()
                .filter(|(sequence, plan)| plan.day == day && indexes.contains_key(sequence))
                .collect();
            let is_done = |ManifestPath {
                               writer, sequence, ..
                           }| {
                ledger.has_expired(&writer, sequence)
                    || plans
                        .iter()
                        .any(|(plan, _)| indexes[plan].covers(&writer, sequence))
            };
            let mut listing = self.archive.list(&layout::day_folder(day)).await?;
            listing.retain(|path, _| !ManifestPath::parse(path).is_some_and(is_done));
            let must_close = day < open_from && !plans.iter().any(|(_, plan)| plan.is_closed);
            if !listing.is_empty() || (must_close && !plans.is_empty()) {
                let (is_closed, is_free) = (day < open_from, |ledger: &Ledger| {
                    ledger
                        .committed()
                        .all(|(at, plan)| plan.day != day || known.contains(&at))
                });
                done.extend(
                    self.compact_day(&mut ledger, (day, is_closed, must_close), listing, is_free)
                        .await?,
                );
            }
            progress.add_done(1);
        }
        Ok(done)
    }

    /// `is_free` is false once another run has committed something for the day.
    async fn compact_day(
        &self,
        ledger: &mut Ledger,
        (day, is_closed, must_close): (Date, bool, bool),
        listing: Listing,
        is_free: impl Fn(&Ledger) -> bool,
    ) -> Result<Option<Compacted>> {
        let (mut manifests, mut left_out) = (Vec::new(), Vec::new());
        for opened in self.archive.manifests(listing).await? {
            match opened.valid {
                Ok((manifest, _)) => manifests.push(manifest),
                Err(_) => left_out.push(opened.path),
            }
        }
        manifests.sort_by(|a, b| {
            (&a.body.writer, a.body.sequence).cmp(&(&b.body.writer, b.body.sequence))
        });
        // What is left of an expired day stays for a hold, or as the end of a partition's chain.
        if !manifests.is_empty()
            && manifests
                .iter()
                .all(|manifest| manifest.body.expires <= self.archive.now())
        {
            return Ok(None);
        }
        let folders = manifests
            .iter()
            .flat_map(|manifest| &manifest.body.objects)
            .filter_map(|object| Some(object.rows.as_ref()?.folder()));
        let stored = self
            .archive
            .list_all(folders.collect::<std::collections::BTreeSet<_>>())
            .await?;
        let mut is_whole = |manifest: &Signed<Manifest>, bad: Option<&str>| {
            let is_whole = manifest
                .body
                .objects
                .iter()
                .all(|object| stored.contains_key(&object.path) && Some(&*object.path) != bad);
            left_out.extend((!is_whole).then(|| manifest.path.clone()));
            is_whole
        };
        manifests.retain(|manifest| is_whole(manifest, None));
        let (rollups, mut files) = loop {
            match self.roll_up(day, &manifests, &stored).await? {
                Ok(written) => break written,
                Err(bad) => manifests.retain(|manifest| is_whole(manifest, Some(&bad))),
            }
        };
        if manifests.is_empty() && !must_close {
            return Ok(None);
        }
        let file = serde_json::to_vec(&Index::of(&manifests, left_out.clone()))
            .expect("an index has only string keys");
        let earlier = ledger
            .committed()
            .filter(|(_, plan)| plan.day == day)
            .map(|(_, plan)| plan.index.expires);
        let expires = manifests
            .iter()
            .map(|manifest| manifest.body.expires)
            .max()
            .or(earlier.max())
            .unwrap_or(self.retention.until);
        let sha256 = Digest::of(&file);
        let index = Object {
            path: layout::index(day, sha256),
            size: file.len() as u64,
            sha256,
            expires,
            rows: None,
        };
        let plan = CompactionPlan {
            day,
            is_closed,
            index,
            rollups,
        };
        // A name that once held something false is taken for good, so readers stay with the day's sources.
        if ledger.knows_to_be_false(&plan) {
            return Ok(None);
        }
        let Some(sequence) = self
            .append(ledger, |ledger| {
                Ok(is_free(ledger).then(|| Action::Plan(plan.clone())))
            })
            .await?
        else {
            return Ok(None);
        };
        self.archive
            .store(&plan.index, file.into(), self.retention.mode)
            .await?;
        files.rewind().map_err(failed)?;
        for rollup in &plan.rollups {
            let mut file = vec![0; rollup.size as usize];
            files.read_exact(&mut file).map_err(failed)?;
            self.archive
                .store(rollup, file.into(), self.retention.mode)
                .await?;
        }
        let committed = self
            .append(ledger, |ledger| {
                Ok(is_free(ledger).then_some(Action::Commit { plan: sequence }))
            })
            .await?;
        Ok(committed.map(|_| Compacted {
            day,
            manifests: manifests.len(),
            objects: manifests
                .iter()
                .map(|manifest| manifest.body.objects.len())
                .sum(),
            rollups: plan.rollups.len(),
            rows: plan
                .rollups
                .iter()
                .filter_map(|rollup| Some(rollup.rows.as_ref()?.count))
                .sum(),
            left_out,
        }))
    }

    /// The rollups, and a temporary file of their bytes end to end. Or else the path of a source that fails its digest.
    async fn roll_up(
        &self,
        day: Date,
        manifests: &[Signed<Manifest>],
        stored: &Listing,
    ) -> Result<Result<(Vec<Object>, std::fs::File), String>> {
        let copies: BTreeMap<_, _> = manifests
            .iter()
            .flat_map(|manifest| &manifest.body.policies)
            .map(|copy| (&copy.path, copy.clone()))
            .collect();
        let policies = self
            .archive
            .policies(&copies.into_values().collect::<Vec<_>>())
            .await?;
        let mut groups = BTreeMap::<Group, Vec<&Object>>::new();
        for object in manifests.iter().flat_map(|manifest| &manifest.body.objects) {
            groups
                .entry(group_of(object).unwrap_or_default())
                .or_default()
                .push(object);
        }
        let (mut rollups, mut files) = (Vec::new(), tempfile::tempfile().map_err(failed)?);
        for ((table, sink_day, _), mut sources) in groups {
            let schemas = policies
                .values()
                .flat_map(|policy| policy.schemas.values())
                .filter(|schema| schema.table() == table);
            let keys: Vec<_> = schemas
                .flat_map(|schema| schema.lookup.iter().chain(&schema.unique))
                .cloned()
                .collect();
            let expires = sources
                .iter()
                .map(|object| object.expires)
                .max()
                .unwrap_or_default();
            sources.sort_by_key(|object| object.rows.as_ref().map(|rows| rows.first));

            let mut write = |batches: &[RecordBatch]| -> Result<()> {
                let (sealed, file) = rollup::encode(&table, batches, &keys).map_err(failed)?;
                files.write_all(&file).map_err(failed)?;
                let path = layout::rollup(day, &table, sink_day, sealed.sha256);
                rollups.push(Object {
                    path,
                    size: sealed.size,
                    sha256: sealed.sha256,
                    expires,
                    rows: Some(sealed.rows),
                });
                Ok(())
            };
            let mut fetched = self.archive.fetch_all(sources.clone(), stored);
            let mut draft = rollup::Draft::default();
            for source in &sources {
                let Some(rows) = fetched
                    .try_next()
                    .await?
                    .flatten()
                    .and_then(|file| decode(file).ok())
                else {
                    return Ok(Err(source.path.clone()));
                };
                if !draft.has_room_for(&rows) {
                    write(&std::mem::take(&mut draft).batches)?;
                }
                draft.add(rows);
            }
            write(&draft.batches)?;
        }
        Ok(Ok((rollups, files)))
    }
}
