//! Reads from objects when their events happened, where their manifests don't say. Holds go by those times.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::TryStreamExt;

use super::day::Day;
use super::reader::ArchiveClient;
use crate::digest::Digest;
use crate::format::encode::column_times;
use crate::format::ledger_entry::Hold;
use crate::format::manifest::{Object, TimeRange};
use crate::format::rowset::decode;
use crate::policy::Policy;
use crate::store::Result;

/// The columns of an object that may say when its events happened.
enum EventColumns {
    Named(BTreeSet<String>),
    /// Its policy is gone, and in doubt a hold keeps more.
    Any,
}

impl EventColumns {
    fn of(table: &str, copies: &[Object], policies: &BTreeMap<Digest, Policy>) -> Self {
        let mut names = BTreeSet::new();
        for copy in copies {
            let Some(policy) = policies.get(&copy.sha256) else {
                return Self::Any;
            };
            if let Some(schema) = policy.schema_of(table) {
                names.extend(schema.event_time_fields().map(|field| field.name.clone()));
            }
        }
        Self::Named(names)
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::Named(names) if names.is_empty())
    }

    fn has(&self, column: &str) -> bool {
        match self {
            Self::Named(names) => names.contains(column),
            Self::Any => true,
        }
    }
}

impl Day {
    /// Fills in `rows.events` for each stored object that lacks it and that one of `holds` might cover by it.
    pub(super) async fn read_event_times(
        &mut self,
        archive: &ArchiveClient,
        holds: &[Hold],
    ) -> Result<()> {
        let is_undecided = |object: &Object| {
            let Some(rows) = object.rows.as_ref().filter(|rows| rows.events.is_none()) else {
                return false;
            };
            holds
                .iter()
                .any(|hold| hold.covers_table(&rows.table) && !hold.covers(object))
        };
        if !self
            .manifests
            .iter()
            .flat_map(|link| &link.manifest.body.objects)
            .any(is_undecided)
        {
            return Ok(());
        }
        let copies: Vec<_> = self
            .named()
            .filter(|object| object.is_policy())
            .cloned()
            .collect();
        let policies = archive.policies(&copies).await?;

        let mut wanted = Vec::new();
        for manifest in self.manifests.iter().map(|link| &link.manifest.body) {
            for object in manifest
                .objects
                .iter()
                .filter(|object| is_undecided(object))
            {
                let Some(rows) = &object.rows else { continue };
                let columns = EventColumns::of(&rows.table, &manifest.policies, &policies);
                if self.listing.contains_key(&object.path) && !columns.is_empty() {
                    wanted.push((object, columns));
                }
            }
        }

        let mut found = HashMap::new();
        let mut files = archive.fetch_all(wanted.iter().map(|(object, _)| *object), &self.listing);
        for (object, columns) in &wanted {
            // One that can't be read fails verification, and so is not deleted.
            let Some(batches) = files
                .try_next()
                .await?
                .flatten()
                .and_then(|file| decode(file).ok())
            else {
                continue;
            };
            let times = column_times(&batches)
                .into_iter()
                .filter(|(column, _)| columns.has(column));
            found.insert(
                object.path.clone(),
                times.map(|(_, range)| range).reduce(TimeRange::union),
            );
        }
        drop(files);

        for object in self
            .manifests
            .iter_mut()
            .flat_map(|link| &mut link.manifest.body.objects)
        {
            if let (Some(rows), Some(events)) = (&mut object.rows, found.remove(&object.path)) {
                rows.events = events;
            }
        }
        Ok(())
    }
}
