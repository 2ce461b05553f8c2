//! Stores an input's records as one sealed batch, unless the same ones are stored already.
//!
//! The rows wait on the disk until the whole input has been admitted. They then enter the spool in
//! one transaction, and the archive under one manifest, so an import is stored whole or not at all.
//!
//! The state remembers what it has stored. The archive may have been replaced since, or have a
//! later snapshot from another state, so it is asked too where it can be listed.

mod read;

use std::io::Read;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;

pub use self::read::admit_all;
use super::run::{AgentProcess, Destination};
use super::seal::recover;
use super::{AgentConfig, AgentError, DriftLog};
use crate::admit::import::{ImportError, ImportInProgress, Imported, OnRejection};
use crate::clock::{after, day_of, days};
use crate::format::layout;
use crate::format::manifest::{ManifestKind, Report};
use crate::metrics::Metrics;
use crate::policy::Schema;
use crate::provenance::Tally;
use crate::spool::{Import, LatestImport, StagedRows};
use crate::store::{self, Store};

/// Why an import did not finish.
#[derive(Debug, thiserror::Error)]
pub enum ImportFailure {
    /// The document was refused.
    #[error("nothing was stored: {0}")]
    Input(#[from] ImportError),
    /// The state, the key or the destination failed.
    #[error(transparent)]
    Agent(#[from] AgentError),
}

/// What an import came to. `import --format json` prints it.
#[derive(serde::Serialize)]
pub struct ImportOutcome {
    /// The `sink_file` of its rows.
    pub id: String,
    /// It is false if this state directory has stored the same rows in this archive before.
    pub is_new: bool,
    /// What became of the document's items.
    pub tally: Tally,
}

/// Admits the records of `input`, and stores them. With no destination, nothing is stored.
///
/// `schema` must be one of the policy's.
pub fn import(
    config: &AgentConfig,
    destination: Option<Destination>,
    schema: &str,
    input: impl Read,
    on_rejection: OnRejection,
) -> Result<ImportOutcome, ImportFailure> {
    let now = Timestamp::now();
    let mut admitter = config.admitter().map_err(AgentError::from)?;
    let import = ImportInProgress::new(&mut admitter, schema, now, on_rejection);

    let Some(destination) = destination else {
        let imported = admit_all(import, input, &mut |_| Ok(()))?;
        DriftLog::default().note(&mut admitter, &Metrics::default());
        return Ok(ImportOutcome::new(imported, true));
    };

    let mut importer = Importer::open(config, destination, schema, now)?;
    let mut staged = StagedRows::new_in(&config.settings.state).map_err(AgentError::from)?;
    let mut stage = |rows: Vec<_>| Ok(staged.add(&rows).map_err(AgentError::from)?);
    let imported = admit_all(import, input, &mut stage)?;
    DriftLog::default().note(&mut admitter, &Metrics::default());

    let is_new = !importer.is_stored(&imported.id)?;
    if is_new {
        importer.seal(&imported, staged)?;
    }

    // Even an import that is not new may still be in the outbox, from a run that failed.
    importer.process.flush()?;
    Ok(ImportOutcome::new(imported, is_new))
}

impl ImportOutcome {
    fn new(Imported { id, tally }: Imported, is_new: bool) -> Self {
        Self { id, is_new, tally }
    }
}

/// An open state directory and its destination, for one import.
struct Importer<'a> {
    config: &'a AgentConfig,
    schema_name: &'a str,
    schema: &'a Schema,
    /// The time of all the import's rows.
    now: Timestamp,
    /// It is `None` through Kafka, where a writer sees nothing of its archive.
    store: Option<Arc<dyn Store>>,
    process: AgentProcess,
}

impl<'a> Importer<'a> {
    fn open(
        config: &'a AgentConfig,
        destination: Destination,
        schema_name: &'a str,
        now: Timestamp,
    ) -> Result<Self, AgentError> {
        let url = match &destination {
            Destination::Archive(url) => Some(url.clone()),
            Destination::Relay { .. } => None,
        };

        let process = AgentProcess::open(&config.settings, destination)?;
        recover(&process.spool, process.limit)?;

        let store = match url {
            Some(url) => Some(process.runtime().block_on(store::open(&url))?),
            None => None,
        };

        Ok(Self {
            config,
            schema_name,
            schema: &config.approved.policy.schemas[schema_name],
            now,
            store,
            process,
        })
    }

    /// What the spool remembers the import by.
    fn spool_key<'b>(&'b self, id: &'b str) -> Import<'b> {
        Import {
            id,
            schema: self.schema_name,
            destination: &self.process.destination,
        }
    }

    /// Whether the same rows are at the destination already, or on their way there.
    fn is_stored(&self, id: &str) -> Result<bool, AgentError> {
        let spool = &self.process.spool;
        let key = self.spool_key(id);

        if spool.has_stored(key, self.now)? && self.has_archive_lost_the_chain()? {
            tracing::warn!(
                "the archive no longer has what this state directory stored in it; \
                 storing the import again"
            );
            spool.commit(|change| change.forget_imports(&self.process.destination))?;
        }
        if !spool.has_stored(key, self.now)? {
            return Ok(false);
        }

        // A snapshot that returns to an earlier state must be stored again, or the one between
        // would stay the latest.
        if self.schema.snapshot {
            return self.is_latest_snapshot(id);
        }
        Ok(true)
    }

    /// Whether no other snapshot has been stored since this one, from this state or another.
    fn is_latest_snapshot(&self, id: &str) -> Result<bool, AgentError> {
        let Some(latest) = self.process.spool.latest_import(self.spool_key(id))? else {
            return Ok(false);
        };
        Ok(latest.id == id && self.count_objects_since(latest.day) == Some(latest.objects))
    }

    /// Puts the rows in the outbox and remembers the import, in one transaction.
    fn seal(&self, imported: &Imported, staged: StagedRows) -> Result<(), AgentError> {
        let key = self.spool_key(&imported.id);
        let expires = after(self.now, days(self.schema.retention_days));
        let limit = self.process.limit;
        let empty_report = self.config.report(ManifestKind::Import, self.now);
        let mut latest = self.snapshot_before_sealing(&imported.id);

        let table = self.schema.table();

        self.process.spool.commit(|change| {
            change.add_policy(&self.config.approved.policy)?;
            change.add_import(key, expires, self.now)?;
            change.seal_staged(staged, &imported.id, limit, |objects| {
                if let Some(latest) = &mut latest {
                    let in_table = objects.iter().filter(|object| object.rows.table == table);
                    latest.objects += in_table.count();
                }
                Report {
                    sources: vec![imported.tally.clone()],
                    ..empty_report.clone()
                }
            })?;
            change.set_latest_import(key, latest)?;

            // An empty batch follows, to confirm the objects as a stop would.
            change.seal(Vec::new(), limit, |_| empty_report)
        })?;
        Ok(())
    }

    /// What to remember of a snapshot, before its own objects are counted in. It is `None` for any
    /// other import, and if the archive can't be listed.
    fn snapshot_before_sealing(&self, id: &str) -> Option<LatestImport> {
        if !self.schema.snapshot {
            return None;
        }

        let day = day_of(self.now);
        Some(LatestImport {
            id: id.to_owned(),
            day,
            objects: self.count_objects_since(day)?,
        })
    }

    /// Whether the last manifest that this state stored is known to be gone.
    fn has_archive_lost_the_chain(&self) -> Result<bool, AgentError> {
        let spool = &self.process.spool;
        let Some(chain) = spool.chain()? else {
            return Ok(false);
        };

        // While a batch waits, the chain's last manifest may be signed and not yet stored.
        if chain.destination != self.process.destination || spool.outbox_bytes() > 0 {
            return Ok(false);
        }
        let Some(folder) = chain.folder_of_last_manifest() else {
            return Ok(false);
        };
        Ok(self.count_files(&folder) == Some(0))
    }

    /// How many objects the schema's table has from `first_day` on, if the archive can be listed.
    fn count_objects_since(&self, first_day: Date) -> Option<usize> {
        let table = self.schema.table();
        let table_folder = layout::table_folder(&table);
        let listing = self.store.as_ref()?.folders(&table_folder);
        let names = self.process.runtime().block_on(listing).ok()?;

        let mut count = 0;
        for name in names {
            if let Some(day) = layout::day_of_rows_folder(&name)
                && day >= first_day
            {
                count += self.count_files(&layout::rows_folder(&table, day))?;
            }
        }
        Some(count)
    }

    /// `None` if the archive can't be listed, as when the writer may only create objects.
    fn count_files(&self, folder: &str) -> Option<usize> {
        let listing = self.store.as_ref()?.list(folder, Arc::new(|_| true));
        let versions = self.process.runtime().block_on(listing).ok()?;
        Some(versions.len())
    }
}
