//! Checks that each object is as it was signed, and that rollups hold exactly their sources' rows.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use futures::TryStreamExt;

use super::Verification;
use crate::catalog::{Day, Finding, Problem};
use crate::format::ids::{Sequence, WriterId};
use crate::format::layout;
use crate::format::manifest::Object;
use crate::format::rowset::RowSet;
use crate::store::{Result, Version, VersionKind};

/// An object that was not found. Whether it has to be there is known only once its chain has been read to the end.
pub(super) struct Absent {
    object: Object,
    /// The first and last of a writer's manifests that name it.
    sequences: (Sequence, Sequence),
    is_confirmed: bool,
}

/// `None` unless it is Parquet, and its signed count and times, by which queries prune, are true.
fn rows_in(object: &Object, file: Bytes) -> Option<RowSet> {
    RowSet::of(file)
        .ok()
        .filter(|set| object.rows.as_ref().is_some_and(|rows| set.fits(rows)))
}

impl Verification {
    pub(super) async fn check_objects(&mut self, day: &Day) -> Result<()> {
        let rolled_up: HashSet<_> = day
            .groups()
            .flat_map(|(_, group)| group.concat())
            .map(|object| &object.path)
            .collect();
        let named: Vec<_> = day
            .named()
            .filter_map(|object| Some((object, day.listing.get(&object.path)?)))
            .collect();
        let tasks = named.iter().map(|(object, versions)| {
            let (archive, needs_rows) = (self.archive.clone(), rolled_up.contains(&object.path));
            let (object, versions) = (Object::clone(object), Vec::clone(versions));
            async move {
                Ok(archive
                    .find(&object, &versions)
                    .await?
                    .map(|(version, file)| {
                        (
                            version,
                            needs_rows.then(|| rows_in(&object, file)).flatten(),
                        )
                    }))
            }
        });
        let (mut found, mut rows) = (
            std::pin::pin!(self.archive.each(tasks.collect())),
            HashMap::new(),
        );
        for (object, versions) in named {
            let version = found.try_next().await?.flatten().map(|(version, set)| {
                rows.insert(object.path.as_str(), set);
                version
            });
            self.note(object, versions, version);
        }
        for link in &day.manifests {
            let (body, (writer, sequence)) = (&link.manifest.body, link.place());
            for object in body
                .named()
                .filter(|object| !rows.contains_key(&*object.path))
            {
                // An index covers only manifests whose objects were there.
                let is_confirmed = body.follows_its_objects() || rolled_up.contains(&object.path);
                self.note_absent(
                    object,
                    (writer, sequence),
                    object.rows.is_some() && is_confirmed,
                    day,
                );
            }
        }
        for (sequence, (plan, is_committed)) in &day.plans {
            plan.named()
                .filter(|object| *is_committed && !rows.contains_key(&*object.path))
                .for_each(|object| {
                    self.note_absent(object, (&WriterId::maintainer(), *sequence), true, day)
                });
        }
        self.check_rollups(day, &rows);
        Ok(())
    }

    fn note(&mut self, object: &Object, versions: &[Version], signed: Option<Version>) {
        // Chains share a day's policy, and it counts once.
        if let Some(Version { path, id, .. }) = &signed
            && (object.rows.is_some() || self.unexplained.has(path, id))
        {
            let rows = object
                .rows
                .as_ref()
                .filter(|_| layout::is_writers_object(path))
                .map_or(0, |rows| rows.count);
            self.outcome.objects += 1;
            self.outcome.bytes += object.size;
            self.outcome.rows += rows;
        }
        self.explain(versions, signed.as_ref().map(|version| &version.id));
    }

    fn note_absent(
        &mut self,
        object: &Object,
        (writer, sequence): (&WriterId, Sequence),
        is_confirmed: bool,
        day: &Day,
    ) {
        if object.rows.is_some()
            && self.is_expiring(object)
            && !day.listing.contains_key(&object.path)
        {
            return self.outcome.expired += 1;
        }
        let fresh = || Absent {
            object: object.clone(),
            sequences: (sequence, sequence),
            is_confirmed,
        };
        self.absent
            .entry((object.path.clone(), writer.to_owned()))
            .or_insert_with(fresh)
            .sequences
            .1 = sequence;
    }

    /// Looks for each again, since an upload or an expiry may have been under way.
    pub(super) async fn check_absent(&mut self) -> Result<()> {
        let absent = std::mem::take(&mut self.absent);
        let listing = self
            .archive
            .list_all(
                absent
                    .keys()
                    .map(|(path, _)| path.clone())
                    .collect::<HashSet<_>>(),
            )
            .await?;
        for (
            (path, writer),
            Absent {
                object,
                sequences: (first, last),
                is_confirmed,
            },
        ) in absent
        {
            let versions = listing.get(&path).map_or(&[][..], Vec::as_slice);
            // Whatever its date, a policy is needed for as long as a manifest names it.
            let is_needed = object.is_policy() && !self.ledger.has_expired(&writer, last);
            match self.archive.find(&object, versions).await? {
                Some((version, _)) => self.note(&object, versions, Some(version)),
                None if versions
                    .iter()
                    .any(|version| version.kind != VersionKind::DeleteMarker) =>
                {
                    self.find(
                        Problem::Changed,
                        &path,
                        "its bytes do not match the digest that was signed",
                    )
                }
                None if self.is_expiring(&object) && !is_needed => self.outcome.expired += 1,
                None if is_confirmed || !self.chains.is_tip((&writer, first)) => self.find(
                    Problem::Missing,
                    &path,
                    "it was stored, is gone, and no expiry record explains that",
                ),
                None => self.outcome.unfinished.push(path),
            }
        }
        Ok(())
    }

    /// `rows` has each object that is as it was signed, with what [`rows_in`] found.
    fn check_rollups(&mut self, day: &Day, rows: &HashMap<&str, Option<RowSet>>) {
        let rows_of = |objects: &[&Object]| {
            objects.iter().try_fold(RowSet::default(), |all, object| {
                Some(all + rows[&*object.path]?)
            })
        };
        let last_expiry = |objects: &[&Object]| objects.iter().map(|object| object.expires).max();
        for (plan, [sources, rollups]) in day.groups() {
            let is_kept =
                |source: &&Object| rows.contains_key(&*source.path) && !self.is_expiring(source);
            if sources.iter().any(is_kept) {
                let is_excused = |rollup: &&&Object| {
                    !day.listing.contains_key(&rollup.path) && self.is_expiring(rollup)
                };
                let detail = "it is gone before its sources have expired, and readers would take it for them";
                let gone = rollups
                    .iter()
                    .filter(is_excused)
                    .map(|rollup| Finding::new(Problem::Missing, &rollup.path, detail));
                self.outcome.findings.extend(gone.collect::<Vec<_>>());
            }
            // What is missing or changed has its own finding, or has expired.
            let is_whole = sources
                .iter()
                .chain(&rollups)
                .all(|object| rows.contains_key(&*object.path));
            if is_whole
                && (rows_of(&sources).is_none_or(|expected| Some(expected) != rows_of(&rollups))
                    || last_expiry(&sources) != last_expiry(&rollups))
            {
                self.find(
                    Problem::WrongRollup,
                    &rollups.first().unwrap_or(&&plan.index).path,
                    "its rows or its expiry differ from its sources'",
                );
            }
        }
    }
}
