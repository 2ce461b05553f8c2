//! Which imports a state has stored, and where, so that the same one is not stored there again.
//!
//! Two kinds of fact hold this. `import/HASH@DESTINATION` says when an import expires, and
//! `snapshot/SCHEMA@DESTINATION` holds a schema's [`LatestImport`].

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::Date;
use redb::ReadableTable;
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::tables::{FACTS, OUTBOX, from_json};
use super::{Spool, Transaction};
use crate::format::chain::SealedBatch;
use crate::provenance::Origin;

/// The keys that start with `import/`, since `0` is the character after `/`.
const IMPORT_KEYS: Range<&str> = "import/".."import0";

/// One import into one archive or topic.
#[derive(Clone, Copy)]
pub struct Import<'a> {
    /// The `sink_file` of its rows.
    pub id: &'a str,
    pub schema: &'a str,
    /// The archive or topic.
    pub destination: &'a str,
}

/// The last import of a snapshot. It is still the archive's latest if its table has no more objects
/// than these.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct LatestImport {
    /// The `sink_file` of its rows.
    pub id: String,
    /// The day on which it was stored.
    pub day: Date,
    /// How many objects the table had from that day on, with the import's own.
    pub objects: usize,
}

fn expiry_key(id: &str, destination: &str) -> String {
    format!("{id}@{destination}")
}

/// `None` for a key from the first release, which named no destination.
fn destination_in(key: &str) -> Option<&str> {
    key.split_once('@').map(|(_, destination)| destination)
}

fn latest_key(import: Import<'_>) -> String {
    format!("snapshot/{}@{}", import.schema, import.destination)
}

impl Spool {
    /// Whether the same rows were stored there before, and have not expired.
    pub fn has_stored(&self, import: Import<'_>, now: Timestamp) -> Result<bool> {
        let expires: Option<Timestamp> = self.fact(&expiry_key(import.id, import.destination))?;
        Ok(expires > Some(now))
    }

    /// The last import of the same schema into the same place.
    pub fn latest_import(&self, import: Import<'_>) -> Result<Option<LatestImport>> {
        self.fact(&latest_key(import))
    }
}

impl Transaction<'_> {
    /// Remembers an import until it expires, and forgets those that have expired by `now`.
    pub fn add_import(
        &mut self,
        import: Import<'_>,
        expires: Timestamp,
        now: Timestamp,
    ) -> Result<()> {
        let is_kept =
            |_: &str, json: &[u8]| from_json(json).is_ok_and(|expires: Timestamp| expires > now);
        self.writes
            .open_table(FACTS)?
            .retain_in(IMPORT_KEYS, is_kept)?;

        self.set_fact(&expiry_key(import.id, import.destination), &expires)
    }

    /// Remembers the import as its schema's latest. `latest` is `None` if the archive could not be
    /// listed.
    pub fn set_latest_import(
        &mut self,
        import: Import<'_>,
        latest: Option<LatestImport>,
    ) -> Result<()> {
        self.set_fact(&latest_key(import), &latest)
    }

    /// Forgets every import into one archive or topic.
    pub fn forget_imports(&mut self, destination: &str) -> Result<()> {
        let is_elsewhere = |key: &str, _: &[u8]| destination_in(key) != Some(destination);
        self.writes
            .open_table(FACTS)?
            .retain_in(IMPORT_KEYS, is_elsewhere)?;
        Ok(())
    }

    /// Follows a change of destination. Imports that still wait in the outbox will be stored in
    /// `to`, and the others were stored in `from`.
    pub fn move_imports(&mut self, from: &str, to: &str) -> Result<()> {
        self.add_missing_destinations(from)?;

        for id in self.imports_in_outbox()? {
            self.rename_fact(&expiry_key(&id, from), &expiry_key(&id, to))?;
        }
        Ok(())
    }

    fn add_missing_destinations(&mut self, destination: &str) -> Result<()> {
        let mut ids = Vec::new();
        for entry in self.writes.open_table(FACTS)?.range(IMPORT_KEYS)? {
            let (key, _) = entry?;
            if destination_in(key.value()).is_none() {
                ids.push(key.value().to_owned());
            }
        }

        for id in ids {
            self.rename_fact(&id, &expiry_key(&id, destination))?;
        }
        Ok(())
    }

    /// Their IDs.
    fn imports_in_outbox(&self) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for entry in self.writes.open_table(OUTBOX)?.iter()? {
            let (_, json) = entry?;
            let batch: SealedBatch = from_json(json.value())?;

            for tally in batch.report.sources {
                // An import reads one range, under its own ID.
                if matches!(tally.origin, Origin::Import { .. }) {
                    ids.extend(tally.ranges.into_keys().next());
                }
            }
        }
        Ok(ids)
    }

    /// Does nothing if there is no such fact.
    fn rename_fact(&mut self, old_key: &str, new_key: &str) -> Result<()> {
        let mut facts = self.writes.open_table(FACTS)?;
        let json = facts.remove(old_key)?.map(|json| json.value().to_vec());
        if let Some(json) = json {
            facts.insert(new_key, &*json)?;
        }
        Ok(())
    }
}
