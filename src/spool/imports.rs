//! Which imports a state directory has stored, and where, so that the same one is not stored there again.
//!
//! `import/HASH@HOME` holds when an import expires. `snapshot/SCHEMA@HOME` holds a schema's [`LatestImport`].

use jiff::Timestamp;
use jiff::civil::Date;
use redb::ReadableTable;
use serde::{Deserialize, Serialize};

use super::{FACTS, OUTBOX, Result, Spool, Transaction, from_json};
use crate::format::chain::SealedBatch;
use crate::provenance::Origin;

/// The keys that start with `import/`.
const IMPORTS: std::ops::Range<&str> = "import/".."import0";

/// One import into one archive or topic.
#[derive(Clone, Copy)]
pub struct Import<'a> {
    /// Its `sink_file`.
    pub id: &'a str,
    pub schema: &'a str,
    pub home: &'a str,
}

/// The last import of a snapshot. It is still the archive's latest if its table has no more objects than these.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct LatestImport {
    pub id: String,
    pub day: Date,
    /// How many objects the table had from that day on, with the import's own.
    pub objects: usize,
}

impl Import<'_> {
    fn key(&self) -> String {
        format!("{}@{}", self.id, self.home)
    }

    fn latest_key(&self) -> String {
        format!("snapshot/{}@{}", self.schema, self.home)
    }
}

impl Spool {
    /// Whether the same rows were stored there before, and have not expired.
    pub fn has_stored(&self, import: Import<'_>, now: Timestamp) -> Result<bool> {
        Ok(self
            .fact::<Timestamp>(&import.key())?
            .is_some_and(|expires| expires > now))
    }

    /// Of the same schema, in the same place.
    pub fn latest_import(&self, import: Import<'_>) -> Result<Option<LatestImport>> {
        Ok(self.fact(&import.latest_key())?.flatten())
    }
}

impl Transaction<'_> {
    /// Also forgets the imports that have expired by `now`.
    pub fn add_import(
        &mut self,
        import: Import<'_>,
        expires: Timestamp,
        now: Timestamp,
    ) -> Result<()> {
        let is_kept =
            |_: &str, json: &[u8]| from_json(json).is_ok_and(|expires: Timestamp| expires > now);
        self.transaction
            .open_table(FACTS)?
            .retain_in(IMPORTS, is_kept)?;
        self.set(&import.key(), &expires)
    }

    /// `None` if the archive could not be listed.
    pub fn set_latest_import(
        &mut self,
        import: Import<'_>,
        latest: Option<LatestImport>,
    ) -> Result<()> {
        self.set(&import.latest_key(), &latest)
    }

    pub fn forget_imports(&mut self, home: &str) -> Result<()> {
        let is_elsewhere = |key: &str, _: &[u8]| {
            key.split_once('@')
                .is_none_or(|(_, its_home)| its_home != home)
        };
        Ok(self
            .transaction
            .open_table(FACTS)?
            .retain_in(IMPORTS, is_elsewhere)?)
    }

    /// For a chain that was in `from` and will be in `to`. The first release named no home, so its imports get `from`.
    /// Those that still wait in the outbox will be stored in `to`.
    pub fn move_imports(&mut self, from: &str, to: &str) -> Result<()> {
        let mut facts = self.transaction.open_table(FACTS)?;
        let mut homeless = Vec::new();
        for entry in facts.extract_if(IMPORTS, |key, _| !key.contains('@'))? {
            let (id, expires) = entry?;
            homeless.push((format!("{}@{from}", id.value()), expires.value().to_vec()));
        }
        for (key, expires) in homeless {
            facts.insert(&*key, &*expires)?;
        }

        for entry in self.transaction.open_table(OUTBOX)?.iter()? {
            let sealed_batch: SealedBatch = from_json(entry?.1.value())?;
            for tally in &sealed_batch.report.sources {
                let (Origin::Import { schema }, Some(id)) =
                    (&tally.origin, tally.ranges.keys().next())
                else {
                    continue;
                };
                let old = Import {
                    id,
                    schema,
                    home: from,
                };
                let new = Import { home: to, ..old };
                let expires = facts.remove(&*old.key())?.map(|json| json.value().to_vec());
                if let Some(expires) = expires {
                    facts.insert(&*new.key(), &*expires)?;
                }
            }
        }
        Ok(())
    }
}
