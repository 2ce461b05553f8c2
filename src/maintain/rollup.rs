//! Gathers the rows of a day's many small objects into a few rollups.
//!
//! Objects are grouped by their table, their `sink_day` and the day on which they expire. A group
//! gives one rollup, or several if it is large or a column has changed its type. A plan must name
//! every rollup before any is stored, so until then they wait in a temporary file.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{Read, Seek, Write};

use arrow_array::RecordBatch;
use arrow_schema::DataType;
use futures::TryStreamExt;
use jiff::Timestamp;
use jiff::civil::Date;

use super::error::{MaintainError, Result};
use super::rollup_file::encode_rollup;
use crate::catalog::{ArchiveClient, Listing};
use crate::digest::Digest;
use crate::format::encode::EncodedObject;
use crate::format::layout;
use crate::format::ledger_entry::{Group, group_of};
use crate::format::manifest::{Manifest, Object};
use crate::format::rowset::decode;
use crate::format::signed::Signed;
use crate::policy::{LockMode, Policy};

/// A rollup takes no further source once it has this many rows, since it is sorted in memory.
const FULL_ROLLUP_ROWS: usize = 400_000;

/// How an attempt to roll up a day ended.
pub(super) enum RollUpOutcome {
    /// Every row of every source is in one of these.
    Staged(StagedRollups),
    /// This source is gone, fails its digest or is not Parquet.
    UnreadableSource { path: String },
}

/// Rollups whose bytes are fixed, and that are not stored yet.
pub(super) struct StagedRollups {
    objects: Vec<Object>,
    /// A temporary file with the bytes of `objects`, end to end and in the same order.
    file: File,
}

/// What all the rollups of one group have in common.
struct RollupTemplate {
    /// The day of the manifests.
    day: Date,
    table: String,
    sink_day: Date,
    /// A rollup expires when the last source of its group does. That is at most a day after the
    /// first.
    expires: Timestamp,
    /// The columns by which rows are looked up.
    key_columns: Vec<String>,
}

/// The rows of a rollup that is being gathered.
#[derive(Default)]
struct RollupDraft {
    batches: Vec<RecordBatch>,
    rows: usize,
    /// The type of each column that `batches` have, by name.
    column_types: HashMap<String, DataType>,
}

/// Rolls up the objects that `manifests` name. `stored` has their versions.
pub(super) async fn roll_up(
    archive: &ArchiveClient,
    day: Date,
    manifests: &[Signed<Manifest>],
    stored: &Listing,
) -> Result<RollUpOutcome> {
    let policies = archive.policies(&policy_copies(manifests)).await?;
    let mut staged = StagedRollups::new()?;

    for (group, sources) in group_sources(manifests) {
        let last_expiry = sources.iter().map(|source| source.expires).max();
        let template = RollupTemplate {
            day,
            key_columns: key_columns(&group.table, &policies),
            table: group.table,
            sink_day: group.sink_day,
            expires: last_expiry.unwrap_or_default(),
        };

        let mut draft = RollupDraft::default();
        let mut files = archive.fetch_all(sources.clone(), stored);
        for source in sources {
            let file = files.try_next().await?.flatten();
            let Some(batches) = file.and_then(|file| decode(file).ok()) else {
                let path = source.path.clone();
                return Ok(RollUpOutcome::UnreadableSource { path });
            };

            if !draft.has_room_for(&batches) {
                staged.add(&template, std::mem::take(&mut draft))?;
            }
            draft.add(batches);
        }
        staged.add(&template, draft)?;
    }
    Ok(RollUpOutcome::Staged(staged))
}

/// The copies of policies that the manifests name, each once.
fn policy_copies(manifests: &[Signed<Manifest>]) -> Vec<Object> {
    let mut by_path = BTreeMap::new();
    for copy in manifests.iter().flat_map(|each| &each.body.policies) {
        by_path.insert(&copy.path, copy);
    }
    by_path.into_values().cloned().collect()
}

/// Each group's sources are in order of time, so that each of its rollups has a short period.
fn group_sources(manifests: &[Signed<Manifest>]) -> BTreeMap<Group, Vec<&Object>> {
    let mut groups = BTreeMap::<Group, Vec<&Object>>::new();
    for source in manifests.iter().flat_map(|each| &each.body.objects) {
        let group = group_of(source).unwrap_or_default();
        groups.entry(group).or_default().push(source);
    }

    for sources in groups.values_mut() {
        sources.sort_by_key(|source| source.rows.as_ref().map(|rows| rows.first));
    }
    groups
}

/// The `lookup` and `unique` fields that any of the policies gives the table.
fn key_columns(table: &str, policies: &BTreeMap<Digest, Policy>) -> Vec<String> {
    let mut columns = Vec::new();
    for schema in policies.values().flat_map(|policy| policy.schemas.values()) {
        if schema.table() == table {
            columns.extend(schema.lookup.iter().chain(&schema.unique).cloned());
        }
    }
    columns
}

impl StagedRollups {
    fn new() -> Result<Self> {
        Ok(Self {
            objects: Vec::new(),
            file: tempfile::tempfile().map_err(MaintainError::TemporaryFile)?,
        })
    }

    /// The rollups, as a plan names them.
    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// Stores the rollups one at a time, so that only one is in memory.
    pub async fn store(mut self, archive: &ArchiveClient, lock: LockMode) -> Result<()> {
        self.file.rewind().map_err(MaintainError::TemporaryFile)?;

        for rollup in &self.objects {
            let mut bytes = vec![0; rollup.size as usize];
            self.file
                .read_exact(&mut bytes)
                .map_err(MaintainError::TemporaryFile)?;
            archive.store(rollup, bytes.into(), lock).await?;
        }
        Ok(())
    }

    fn add(&mut self, template: &RollupTemplate, draft: RollupDraft) -> Result<()> {
        let table = &template.table;
        let EncodedObject { sealed, bytes } =
            encode_rollup(table, &draft.batches, &template.key_columns)
                .map_err(MaintainError::RollupEncoding)?;
        self.file
            .write_all(&bytes)
            .map_err(MaintainError::TemporaryFile)?;

        self.objects.push(Object {
            path: layout::rollup(template.day, table, template.sink_day, sealed.sha256),
            size: sealed.size,
            sha256: sealed.sha256,
            expires: template.expires,
            rows: Some(sealed.rows),
        });
        Ok(())
    }
}

impl RollupDraft {
    /// A column has one type in a file, so rows whose policy gave it another type go into the next
    /// rollup.
    fn has_room_for(&self, batches: &[RecordBatch]) -> bool {
        let mut fields = batches.iter().flat_map(|batch| batch.schema_ref().fields());
        let types_agree = fields.all(|field| {
            let known = self.column_types.get(field.name());
            known.is_none_or(|known| known == field.data_type())
        });
        self.rows < FULL_ROLLUP_ROWS && types_agree
    }

    fn add(&mut self, batches: Vec<RecordBatch>) {
        for batch in batches {
            for field in batch.schema_ref().fields() {
                let name = field.name().clone();
                self.column_types.insert(name, field.data_type().clone());
            }
            self.rows += batch.num_rows();
            self.batches.push(batch);
        }
    }
}
