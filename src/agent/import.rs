//! Stores a document's records as one sealed batch, unless the same ones are stored already.
//!
//! The state remembers what it has stored. The archive may have been replaced since, or have a later snapshot from
//! another state, so it is asked too where it can be listed.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;

use super::run::{AgentProcess, Destination};
use super::{AgentConfig, AgentError, recover};
use crate::admit::RawLine;
use crate::admit::import::{ImportError, Imported};
use crate::clock::{after, days};
use crate::format::layout;
use crate::format::manifest::{ManifestKind, Report};
use crate::provenance::{Tally, day_of};
use crate::spool::{Import, LatestImport};
use crate::store::{self, Store};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("nothing was stored: {0}")]
    Input(#[from] ImportError),
    #[error(transparent)]
    Agent(#[from] AgentError),
}

#[derive(serde::Serialize)]
pub struct Outcome {
    /// The `sink_file` of its rows.
    pub id: String,
    /// False if this state directory has stored the same rows in this archive before.
    pub is_new: bool,
    pub tally: Tally,
}

/// `schema` must be one of the policy's. With no destination, nothing is stored.
pub fn import(
    config: &AgentConfig,
    destination: Option<Destination>,
    schema: &str,
    input: RawLine<'_>,
    keep_going: bool,
) -> Result<Outcome, Failure> {
    let now = Timestamp::now();
    let mut admitter = config.admitter().map_err(AgentError::from)?;
    let imported = admitter.import(schema, input, now, keep_going)?;
    super::DriftLog::default().note(&mut admitter, &Default::default());
    let mut outcome = Outcome {
        id: imported.id.clone(),
        is_new: true,
        tally: imported.tally.clone(),
    };
    if let Some(destination) = destination {
        outcome.is_new = store(config, destination, schema, imported, now)?;
    }
    Ok(outcome)
}

fn store(
    config: &AgentConfig,
    destination: Destination,
    schema_name: &str,
    imported: Imported,
    now: Timestamp,
) -> Result<bool, AgentError> {
    let policy = &config.approved.policy;
    let schema = &policy.schemas[schema_name];
    let url = match &destination {
        Destination::Archive(url) => Some(url.clone()),
        Destination::Relay { .. } => None,
    };
    let mut process = AgentProcess::open(&config.settings, destination)?;
    let (spool, limit, home) = (process.spool.clone(), process.limit, process.home.clone());
    recover(&spool, &config.settings, limit)?;
    let store = url
        .map(|url| process.block_on(store::open(&url)))
        .transpose()?;
    let archive = ArchiveView {
        process: &process,
        store,
    };

    let import = Import {
        id: &imported.id,
        schema: schema_name,
        home: &home,
    };
    if spool.has_stored(import, now)? && archive.has_lost_the_chain()? {
        tracing::warn!(
            "the archive no longer has what this state directory stored in it; storing the import again"
        );
        spool.commit(|change| change.forget_imports(&home))?;
    }
    let mut is_new = !spool.has_stored(import, now)?;
    if schema.snapshot && !is_new {
        // A snapshot that returns to an earlier state must be stored again, or the one between would stay the latest.
        let latest = spool
            .latest_import(import)?
            .filter(|latest| latest.id == imported.id);
        is_new = latest.is_none_or(|latest| {
            archive.count_objects(&schema.table(), latest.day) != Some(latest.objects)
        });
    }

    if is_new {
        let day = day_of(now);
        let earlier_objects = if schema.snapshot {
            archive.count_objects(&schema.table(), day)
        } else {
            None
        };
        let mut latest = earlier_objects.map(|objects| LatestImport {
            id: imported.id.clone(),
            day,
            objects,
        });
        // An import's rows all have one time, so its rejections are one object.
        let rejection_objects = usize::from(
            imported
                .batches
                .iter()
                .any(|batch| batch.table() != schema.table()),
        );
        let report = config.report(ManifestKind::Import, now);
        spool.commit(|change| {
            change.add_policy(policy)?;
            change.add_import(import, after(now, days(schema.retention_days)), now)?;
            change.seal(imported.batches, limit, |objects| {
                if let Some(latest) = &mut latest {
                    latest.objects += objects - rejection_objects;
                }
                Report {
                    sources: vec![imported.tally],
                    ..report.clone()
                }
            })?;
            change.set_latest_import(import, latest)?;
            // An empty one follows, to confirm the objects as a stop would.
            change.seal(Vec::new(), limit, |_| report)
        })?;
    }
    process.flush(None)?;
    Ok(is_new)
}

/// What a writer can see of its archive. It sees nothing through Kafka, or with the right only to create objects.
struct ArchiveView<'a> {
    process: &'a AgentProcess,
    store: Option<Arc<dyn Store>>,
}

impl ArchiveView<'_> {
    fn count_files(&self, folder: &str) -> Option<usize> {
        let listing = self.store.as_ref()?.list(folder, Arc::new(|_| true));
        self.process
            .block_on(listing)
            .ok()
            .map(|versions| versions.len())
    }

    /// Whether the last manifest that this state stored is known to be gone.
    fn has_lost_the_chain(&self) -> Result<bool, AgentError> {
        let spool = &self.process.spool;
        let chain = spool
            .chain()?
            .filter(|chain| chain.home == self.process.home && spool.outbox_bytes() == 0);
        let folder = chain.and_then(|chain| chain.folder_of_last_manifest());
        Ok(folder.is_some_and(|folder| self.count_files(&folder) == Some(0)))
    }

    /// In the table's folders from `first_day` on.
    fn count_objects(&self, table: &str, first_day: Date) -> Option<usize> {
        let folder = layout::table_folder(table);
        let names = self
            .process
            .block_on(self.store.as_ref()?.folders(&folder))
            .ok()?;
        let days = names
            .iter()
            .filter_map(|name| layout::day_of_rows_folder(name));
        days.filter(|day| *day >= first_day)
            .map(|day| self.count_files(&layout::rows_folder(table, day)))
            .sum()
    }
}
