//! The changes that one commit can make to the spool.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use arrow_array::RecordBatch;
use arrow_ipc::MetadataVersion;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_schema::ArrowError;
use jiff::civil::Date;
use redb::WriteTransaction;
use serde::Serialize;

use super::Spool;
use super::error::{Result, SpoolError};
use super::staged::StagedRows;
use super::tables::{
    BLOBS, FACTS, LastGood, OUTBOX, OpenReport, POSITIONS, ROWS, bytes_in_outbox, fact, to_json,
};
use crate::admit::AdmittedRows;
use crate::format::chain::{Chain, SealedBatch, SignedManifest};
use crate::format::encode::{self, EncodedObject, SealedObject};
use crate::format::manifest::Report;
use crate::policy::Policy;
use crate::provenance::Position;

/// redb gives a large value a power-of-two number of pages, so objects are cut into chunks of just
/// under such a size.
const CHUNK_BYTES: usize = (64 << 10) - 256;

/// Rows by their table and day. Each group becomes objects of its own.
type RowGroups = BTreeMap<(String, Date), Vec<RecordBatch>>;

/// How large a sealed object may be, where it must fit a message. `None` sets no limit.
#[derive(Clone, Copy, Default)]
pub struct MaxObjectBytes(pub Option<u64>);

/// Changes that become durable together. [`Spool::commit`] makes one.
pub struct Transaction<'a> {
    spool: &'a Spool,
    pub(super) writes: WriteTransaction,
    /// The size of the unsealed rows after this commit, if it changes them.
    unsealed_bytes: Option<u64>,
    /// What this commit adds to the outbox.
    added_outbox_bytes: u64,
}

impl<'a> Transaction<'a> {
    pub(super) fn begin(spool: &'a Spool) -> Result<Self> {
        Ok(Self {
            spool,
            writes: spool.database.begin_write()?,
            unsealed_bytes: None,
            added_outbox_bytes: 0,
        })
    }

    pub(super) fn commit(self) -> Result<()> {
        // This is counted first, since the uploader may subtract a batch as soon as it is
        // committed.
        self.spool
            .outbox_bytes
            .fetch_add(self.added_outbox_bytes, Ordering::Relaxed);
        self.writes.commit()?;

        if let Some(bytes) = self.unsealed_bytes {
            self.spool.unsealed_bytes.store(bytes, Ordering::Relaxed);
        }
        Ok(())
    }

    pub(super) fn set_fact(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        self.writes
            .open_table(FACTS)?
            .insert(key, &*to_json(value))?;
        Ok(())
    }

    /// Keeps the report that is being gathered.
    pub fn set_open_report(&mut self, open_report: &OpenReport) -> Result<()> {
        self.set_fact(fact::OPEN_REPORT, open_report)
    }

    /// Keeps a policy, so that rows which it admitted can be stored after it has been replaced.
    pub fn add_policy(&mut self, policy: &Policy) -> Result<()> {
        self.set_fact(&fact::policy(policy.digest()), policy)
    }

    /// Keeps where the chain stands. `manifest` is that of the oldest sealed batch, if signing it
    /// is what brought the chain there.
    pub fn set_chain(&mut self, chain: &Chain, manifest: Option<&SignedManifest>) -> Result<()> {
        if let Some(manifest) = manifest {
            self.set_fact(fact::SIGNED_MANIFEST, manifest)?;
        } else {
            self.writes
                .open_table(FACTS)?
                .remove(fact::SIGNED_MANIFEST)?;
        }
        self.set_fact(fact::CHAIN, chain)
    }

    /// Keeps what the agent now runs under.
    pub fn set_last_good(&mut self, last_good: &LastGood) -> Result<()> {
        // A path that is not UTF-8 has no JSON form. Null is stored then, so that an earlier policy
        // can't stand in for this one.
        let json = serde_json::to_value(last_good).ok();
        self.set_fact(fact::LAST_GOOD, &json)
    }

    /// Keeps these sources' positions. A source with no position and no counts is forgotten.
    pub fn set_positions(&mut self, positions: &[Position]) -> Result<()> {
        let mut table = self.writes.open_table(POSITIONS)?;
        for position in positions {
            let origin = serde_json::to_string(&position.tally.origin)
                .expect("an origin has only string keys");

            if position.cursor.is_none() && position.tally.is_blank() {
                table.remove(&*origin)?;
            } else {
                table.insert(&*origin, &*to_json(position))?;
            }
        }
        Ok(())
    }

    /// Keeps rows until the next seal.
    pub fn add_rows(&mut self, admitted: &[AdmittedRows]) -> Result<()> {
        let mut table = self.writes.open_table(ROWS)?;
        let mut unsealed_bytes = self.spool.unsealed_bytes();

        for rows in admitted {
            let stream = to_ipc(rows.rows()).map_err(|_| SpoolError::Encoding)?;
            let number = self.spool.next_rows_number.fetch_add(1, Ordering::Relaxed);
            table.insert((rows.table(), &*rows.day().to_string(), number), &*stream)?;
            unsealed_bytes += stream.len() as u64;
        }

        self.unsealed_bytes = Some(unsealed_bytes);
        Ok(())
    }

    /// Moves every unsealed row, and those of `admitted`, into one sealed batch in the outbox.
    /// `report` is told how many objects that has.
    pub fn seal(
        &mut self,
        admitted: Vec<AdmittedRows>,
        max_object_bytes: MaxObjectBytes,
        report: impl FnOnce(usize) -> Report,
    ) -> Result<()> {
        let mut groups = self.take_unsealed_rows()?;
        for rows in admitted {
            let group = groups.entry((rows.table().to_owned(), rows.day()));
            group.or_default().push(rows.rows().clone());
        }

        self.unsealed_bytes = Some(0);

        let groups = groups
            .into_iter()
            .map(|((table, _), rows)| Ok((table, rows)));
        self.add_batch(groups, max_object_bytes, |objects| report(objects.len()))
    }

    /// Makes an import's rows one sealed batch in the outbox, with `id` as their `sink_file`. Only
    /// a part of them is in memory at a time. `report` is told the batch's objects.
    pub fn seal_staged(
        &mut self,
        staged: StagedRows,
        id: &str,
        max_object_bytes: MaxObjectBytes,
        report: impl FnOnce(&[SealedObject]) -> Report,
    ) -> Result<()> {
        self.add_batch(staged.read_back(id)?, max_object_bytes, report)
    }

    /// Each of `groups` is a table's name, and rows of one day.
    fn add_batch(
        &mut self,
        groups: impl Iterator<Item = Result<(String, Vec<RecordBatch>)>>,
        max_object_bytes: MaxObjectBytes,
        report: impl FnOnce(&[SealedObject]) -> Report,
    ) -> Result<()> {
        let number = self.spool.next_batch_number.fetch_add(1, Ordering::Relaxed);
        let objects = self.add_objects(number, groups, max_object_bytes)?;
        let batch = SealedBatch {
            report: report(&objects),
            objects,
        };
        let json = to_json(&batch);
        self.writes.open_table(OUTBOX)?.insert(number, &*json)?;

        self.added_outbox_bytes += bytes_in_outbox(&json, &batch);
        Ok(())
    }

    fn take_unsealed_rows(&mut self) -> Result<RowGroups> {
        let mut groups = RowGroups::new();
        for entry in self.writes.open_table(ROWS)?.extract_if(.., |_, _| true)? {
            let (key, stream) = entry?;
            let (table, day, _) = key.value();

            let day = day.parse().map_err(|_| SpoolError::Damaged)?;
            let rows = from_ipc(stream.value()).map_err(|_| SpoolError::Damaged)?;
            groups
                .entry((table.to_owned(), day))
                .or_default()
                .extend(rows);
        }
        Ok(groups)
    }

    /// Encodes the rows as Parquet, and keeps the bytes under their batch's number.
    fn add_objects(
        &mut self,
        batch_number: u64,
        groups: impl Iterator<Item = Result<(String, Vec<RecordBatch>)>>,
        max_object_bytes: MaxObjectBytes,
    ) -> Result<Vec<SealedObject>> {
        let max_bytes = max_object_bytes.0.unwrap_or(u64::MAX);
        let mut blobs = self.writes.open_table(BLOBS)?;
        let mut objects = Vec::new();

        for group in groups {
            let (table, rows) = group?;
            let files =
                encode::seal_within(&table, &rows, max_bytes).map_err(|_| SpoolError::Encoding)?;
            for EncodedObject { sealed, bytes } in files {
                let object_number = objects.len() as u32;
                for (chunk_number, chunk) in (0..).zip(bytes.chunks(CHUNK_BYTES)) {
                    blobs.insert((batch_number, object_number, chunk_number), chunk)?;
                }
                objects.push(sealed);
            }
        }
        Ok(objects)
    }
}

pub(super) fn to_ipc(rows: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    // The default alignment of 64 bytes would be most of the size of a few rows.
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), rows.schema_ref(), options)?;
    writer.write(rows)?;
    writer.into_inner()
}

pub(super) fn from_ipc(stream: &[u8]) -> Result<Vec<RecordBatch>, ArrowError> {
    StreamReader::try_new(stream, None)?.collect()
}
