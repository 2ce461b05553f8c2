//! Reads from objects when their events happened, where their manifests don't say.
//!
//! A hold keeps rows by when they were received and by when their events happened. A manifest
//! usually has both. It may lack the event times, as it does if they are personal. An object is
//! fetched only if those times would decide whether a hold keeps it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use arrow_array::RecordBatch;
use futures::TryStreamExt;

use super::client::ArchiveClient;
use super::inventory::Inventory;
use crate::digest::Digest;
use crate::format::encode::column_times;
use crate::format::ledger_entry::Hold;
use crate::format::manifest::{Object, TimeRange};
use crate::format::rowset::decode;
use crate::policy::Policy;
use crate::store::Result;

/// Fills in `rows.events` for each stored object that lacks it, and that one of `holds` might keep
/// because of it.
pub(super) async fn read_event_times(
    archive: &ArchiveClient,
    inventory: &mut Inventory,
    holds: &[Hold],
) -> Result<()> {
    let mut times_by_path = times_of_undecided_objects(archive, inventory, holds).await?;
    if times_by_path.is_empty() {
        return Ok(());
    }

    for manifest in &mut inventory.manifests {
        for object in &mut manifest.signed.body.objects {
            if let Some(times) = times_by_path.remove(&object.path)
                && let Some(rows) = &mut object.rows
            {
                rows.events = times;
            }
        }
    }
    Ok(())
}

/// By path, the range of each object's event times, or `None` if all of them are null.
async fn times_of_undecided_objects(
    archive: &ArchiveClient,
    inventory: &Inventory,
    holds: &[Hold],
) -> Result<HashMap<String, Option<TimeRange>>> {
    let mut times_by_path = HashMap::new();
    let mut objects = inventory.writers_objects();
    if !objects.any(|object| is_undecided(object, holds)) {
        return Ok(times_by_path);
    }

    let named_policies = inventory.named().filter(|object| object.is_policy());
    let copies: Vec<_> = named_policies.cloned().collect();
    let policies = archive.policies(&copies).await?;

    let mut wanted = Vec::new();
    for manifest in &inventory.manifests {
        for object in &manifest.body().objects {
            if let Some(rows) = &object.rows
                && is_undecided(object, holds)
                && inventory.is_stored(&object.path)
            {
                let columns = EventColumns::find(&rows.table, &manifest.body().policies, &policies);
                if !columns.is_empty() {
                    wanted.push((object, columns));
                }
            }
        }
    }

    let objects: Vec<_> = wanted.iter().map(|(object, _)| *object).collect();
    let mut files = archive.fetch_all(objects, &inventory.listing);
    for (object, columns) in &wanted {
        // An object that can't be read fails verification, and stays until that is acknowledged.
        // After that, only its `sink_time` can bring it under a hold.
        if let Some(file) = files.try_next().await?.flatten()
            && let Ok(batches) = decode(file)
        {
            times_by_path.insert(object.path.clone(), columns.times_in(&batches));
        }
    }
    Ok(times_by_path)
}

/// Whether the object's event times are unknown, and could bring it under one of `holds`.
fn is_undecided(object: &Object, holds: &[Hold]) -> bool {
    let Some(rows) = &object.rows else {
        return false;
    };
    let might_keep = |hold: &Hold| hold.keeps_table(&rows.table) && !hold.keeps_object(object);
    rows.events.is_none() && holds.iter().any(might_keep)
}

/// The columns of an object that may say when its events happened.
enum EventColumns {
    /// Those that its policies name.
    Named(BTreeSet<String>),
    /// Every timestamp column. Its policy is gone, and in doubt a hold keeps more.
    Any,
}

impl EventColumns {
    /// `copies` are the policies that the object's manifest names, and `policies` those that could
    /// be read.
    fn find(table: &str, copies: &[Object], policies: &BTreeMap<Digest, Policy>) -> Self {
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

    fn contains(&self, column: &str) -> bool {
        match self {
            Self::Named(names) => names.contains(column),
            Self::Any => true,
        }
    }

    fn times_in(&self, batches: &[RecordBatch]) -> Option<TimeRange> {
        column_times(batches)
            .into_iter()
            .filter(|(column, _)| self.contains(column))
            .map(|(_, range)| range)
            .reduce(TimeRange::union)
    }
}
