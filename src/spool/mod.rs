//! The node's durable state: admitted rows with the positions that they came from, and what waits to be uploaded.
//!
//! Every change is one transaction, so after a crash a line is either unread or has its row here.

mod directory;
mod imports;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use bytes::Bytes;
use jiff::civil::Date;
use redb::{
    Database, Durability, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition,
    WriteTransaction,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::directory::StateDirectory;
pub use self::imports::{Import, LatestImport};
use crate::admit::AdmittedRows;
use crate::digest::Digest;
use crate::format::chain::{Chain, SealedBatch, SignedManifest};
use crate::format::encode::{self, Sealed};
use crate::format::manifest::Report;
use crate::policy::signers::Approval;
use crate::policy::{Policy, Settings};
use crate::provenance::Position;
use crate::tail::PodFolders;

const FORMAT: u32 = 1;
/// redb gives a large value a power-of-two number of pages, so long ones are cut to just under such a size.
const CHUNK: usize = (64 << 10) - 256;

/// JSON, under the keys `format`, `chain`, `link`, `period`, `last_good` and `policy/DIGEST`, and those of `imports`.
const FACTS: TableDefinition<&str, &[u8]> = TableDefinition::new("facts");
/// A [`Position`] as JSON, by its origin as JSON.
const POSITIONS: TableDefinition<&str, &[u8]> = TableDefinition::new("positions");
/// Arrow IPC streams, by table, day and number.
const ROWS: TableDefinition<(&str, &str, u64), &[u8]> = TableDefinition::new("rows");
/// A [`SealedBatch`] as JSON, oldest first.
const OUTBOX: TableDefinition<u64, &[u8]> = TableDefinition::new("outbox");
/// Parquet, by sealed batch, object and chunk.
const BLOBS: TableDefinition<(u64, u32, u32), &[u8]> = TableDefinition::new("blobs");

#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error("another auditsink is using the state directory {}; stop it, or give another --state", .0.display())]
    InUse(std::path::PathBuf),
    #[error(
        "the state was written by a newer auditsink (format {0}); upgrade, or give another --state"
    )]
    Newer(u32),
    #[error("the state is damaged")]
    Damaged,
    #[error("cannot use the state directory: {0}; check its disk's free space and permissions")]
    Disk(String),
    #[error("cannot encode rows; please report this as a bug")]
    Encoding,
}

macro_rules! from_redb {
    ($($error:ident),*) => {$(
        impl From<redb::$error> for SpoolError {
            fn from(error: redb::$error) -> Self {
                match redb::Error::from(error) {
                    redb::Error::Io(error) if [std::io::ErrorKind::InvalidData, std::io::ErrorKind::UnexpectedEof].contains(&error.kind()) => Self::Damaged,
                    redb::Error::Corrupted(_) | redb::Error::TableDoesNotExist(_) | redb::Error::UpgradeRequired(_) => Self::Damaged,
                    other => Self::Disk(other.to_string()),
                }
            }
        }
    )*};
}
from_redb!(
    DatabaseError,
    TransactionError,
    TableError,
    StorageError,
    CommitError,
    SetDurabilityError
);

impl From<std::io::Error> for SpoolError {
    fn from(error: std::io::Error) -> Self {
        Self::Disk(error.to_string())
    }
}

type Result<T, E = SpoolError> = std::result::Result<T, E>;

/// The manifest that is being gathered, without its sources. Its `sealed` is the time of the last commit.
#[derive(Clone, Serialize, Deserialize)]
pub struct OpenReport {
    pub report: Report,
    /// False after a crash.
    pub is_closed: bool,
    /// As they were at the last commit.
    #[serde(default)]
    pub pod_folders: Option<PodFolders>,
}

/// What an agent last ran under. It goes on under that if it is restarted while the policy on disk is refused.
#[derive(Serialize, Deserialize)]
pub struct LastGood {
    pub policy: Digest,
    pub approval: Option<Approval>,
    pub settings: Settings,
}

pub struct Spool {
    database: Database,
    /// The folder that it lies in, if it is on a disk.
    folder: Option<std::fs::File>,
    /// Bytes in `ROWS`, and in `OUTBOX` and `BLOBS`.
    unsealed: AtomicU64,
    sealed: AtomicU64,
    next_row: AtomicU64,
    next_sealed_batch: AtomicU64,
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("state has only string keys")
}

fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|_| SpoolError::Damaged)
}

fn weight(json: &[u8], sealed_batch: &SealedBatch) -> u64 {
    json.len() as u64
        + sealed_batch
            .objects
            .iter()
            .map(|object| object.size)
            .sum::<u64>()
}

impl Spool {
    /// Checks every page, so that damage shows now and not halfway through an upload.
    pub fn open(backend: impl redb::StorageBackend) -> Result<Self> {
        let database = Database::builder()
            .set_cache_size(1 << 20)
            .set_check_integrity_on_open(true)
            .create_with_backend(backend)?;
        let transaction = database.begin_write()?;
        let (mut unsealed, mut sealed, mut next_row, mut next_sealed_batch) = (0, 0, 0, 0);
        {
            let mut facts = transaction.open_table(FACTS)?;
            match facts
                .insert("format", &*to_json(&FORMAT))?
                .map(|old| from_json(old.value()))
                .transpose()?
            {
                Some(format) if format > FORMAT => return Err(SpoolError::Newer(format)),
                _ => drop((
                    transaction.open_table(POSITIONS)?,
                    transaction.open_table(BLOBS)?,
                )),
            }
            for entry in transaction.open_table(ROWS)?.iter()? {
                let (key, rows) = entry?;
                (unsealed, next_row) = (
                    unsealed + rows.value().len() as u64,
                    next_row.max(key.value().2 + 1),
                );
            }
            for entry in transaction.open_table(OUTBOX)?.iter()? {
                let (id, json) = entry?;
                (sealed, next_sealed_batch) = (
                    sealed + weight(json.value(), &from_json(json.value())?),
                    id.value() + 1,
                );
            }
        }
        transaction.commit()?;
        let [unsealed, sealed, next_row, next_sealed_batch] =
            [unsealed, sealed, next_row, next_sealed_batch].map(AtomicU64::new);
        Ok(Self {
            database,
            folder: None,
            unsealed,
            sealed,
            next_row,
            next_sealed_batch,
        })
    }

    pub fn unsealed_bytes(&self) -> u64 {
        self.unsealed.load(Ordering::Relaxed)
    }

    pub fn outbox_bytes(&self) -> u64 {
        self.sealed.load(Ordering::Relaxed)
    }

    /// What is left on its disk, as far as can be told.
    pub fn free_bytes(&self) -> u64 {
        let disk = self
            .folder
            .as_ref()
            .and_then(|folder| rustix::fs::fstatvfs(folder).ok());
        disk.filter(|disk| disk.f_blocks > 0)
            .map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn fact<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.database
            .begin_read()?
            .open_table(FACTS)?
            .get(key)?
            .map(|json| from_json(json.value()))
            .transpose()
    }

    pub fn chain(&self) -> Result<Option<Chain>> {
        self.fact("chain")
    }

    pub fn period(&self) -> Result<Option<OpenReport>> {
        self.fact("period")
    }

    pub fn policy(&self, digest: Digest) -> Result<Policy> {
        self.fact(&format!("policy/{digest}"))?
            .ok_or(SpoolError::Damaged)
    }

    pub fn last_good(&self) -> Result<Option<LastGood>> {
        Ok(self.fact("last_good")?.flatten())
    }

    pub fn positions(&self) -> Result<Vec<Position>> {
        self.database
            .begin_read()?
            .open_table(POSITIONS)?
            .iter()?
            .map(|entry| from_json(entry?.1.value()))
            .collect()
    }

    /// The oldest sealed batch, and its manifest if that has been signed.
    pub fn next_sealed_batch(&self) -> Result<Option<(u64, SealedBatch, Option<SignedManifest>)>> {
        let outbox = self.database.begin_read()?.open_table(OUTBOX)?;
        let Some((id, json)) = outbox.first()? else {
            return Ok(None);
        };
        Ok(Some((
            id.value(),
            from_json(json.value())?,
            self.fact("link")?,
        )))
    }

    pub fn sealed_batches(&self) -> Result<u64> {
        Ok(self.database.begin_read()?.open_table(OUTBOX)?.len()?)
    }

    pub fn object(&self, sealed_batch: u64, index: usize, sealed: &Sealed) -> Result<Bytes> {
        let (mut bytes, index) = (Vec::with_capacity(sealed.size as usize), index as u32);
        for entry in self
            .database
            .begin_read()?
            .open_table(BLOBS)?
            .range((sealed_batch, index, 0)..=(sealed_batch, index, u32::MAX))?
        {
            bytes.extend_from_slice(entry?.1.value());
        }
        if bytes.len() as u64 == sealed.size {
            Ok(bytes.into())
        } else {
            Err(SpoolError::Damaged)
        }
    }

    /// Makes all of a change durable, or none of it.
    pub fn commit(&self, make: impl FnOnce(&mut Transaction<'_>) -> Result<()>) -> Result<()> {
        let mut change = Transaction {
            spool: self,
            transaction: self.database.begin_write()?,
            unsealed: None,
            sealed: 0,
        };
        make(&mut change)?;
        // Counted first, since the uploader may subtract a sealed batch as soon as it is committed.
        self.sealed.fetch_add(change.sealed, Ordering::Relaxed);
        change.transaction.commit()?;
        change
            .unsealed
            .inspect(|bytes| self.unsealed.store(*bytes, Ordering::Relaxed));
        Ok(())
    }

    /// Drops a sealed batch that has been stored. Unless the `chain` moves with it, this needs no sync: a sealed batch that
    /// comes back after a crash is stored again under the same names.
    pub fn remove(&self, id: u64, chain: Option<&Chain>) -> Result<()> {
        let mut transaction = self.database.begin_write()?;
        let weight = {
            let mut facts = transaction.open_table(FACTS)?;
            facts.remove("link")?;
            chain
                .map(|chain| facts.insert("chain", &*to_json(chain)).map(drop))
                .transpose()?;
            transaction
                .open_table(BLOBS)?
                .retain_in((id, 0, 0)..(id + 1, 0, 0), |_, _| false)?;
            let mut outbox = transaction.open_table(OUTBOX)?;
            let json = outbox.remove(id)?.ok_or(SpoolError::Damaged)?;
            weight(json.value(), &from_json(json.value())?)
        };
        transaction.set_durability(if chain.is_some() {
            Durability::Immediate
        } else {
            Durability::None
        })?;
        transaction.commit()?;
        self.sealed.fetch_sub(weight, Ordering::Relaxed);
        Ok(())
    }
}

pub struct Transaction<'a> {
    spool: &'a Spool,
    transaction: WriteTransaction,
    unsealed: Option<u64>,
    sealed: u64,
}

/// How large a sealed object and a report may be, where they must fit a message.
#[derive(Clone, Copy, Default)]
pub struct MaxObjectBytes(pub Option<u64>);

impl Transaction<'_> {
    fn set(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        Ok(self
            .transaction
            .open_table(FACTS)?
            .insert(key, &*to_json(value))
            .map(drop)?)
    }

    pub fn set_period(&mut self, period: &OpenReport) -> Result<()> {
        self.set("period", period)
    }

    pub fn add_policy(&mut self, policy: &Policy) -> Result<()> {
        self.set(&format!("policy/{}", policy.digest()), policy)
    }

    /// With `link`, the manifest of the oldest sealed batch that brought the chain there.
    pub fn set_chain(&mut self, chain: &Chain, link: Option<&SignedManifest>) -> Result<()> {
        match link {
            Some(link) => self.set("link", link)?,
            None => drop(self.transaction.open_table(FACTS)?.remove("link")?),
        }
        self.set("chain", chain)
    }

    pub fn set_last_good(&mut self, last_good: &LastGood) -> Result<()> {
        // A path that is not UTF-8 has no JSON form. An earlier policy must not stand in for this one then.
        self.set("last_good", &serde_json::to_value(last_good).ok())
    }

    pub fn set_positions(&mut self, positions: &[Position]) -> Result<()> {
        let mut table = self.transaction.open_table(POSITIONS)?;
        for position in positions {
            let origin = serde_json::to_string(&position.tally.origin)
                .expect("an origin has only string keys");
            match position.cursor.is_none() && position.tally.is_blank() {
                true => drop(table.remove(&*origin)?),
                false => drop(table.insert(&*origin, &*to_json(position))?),
            }
        }
        Ok(())
    }

    pub fn add_rows(&mut self, batches: &[AdmittedRows]) -> Result<()> {
        let (mut table, mut total) = (
            self.transaction.open_table(ROWS)?,
            self.spool.unsealed_bytes(),
        );
        for batch in batches {
            let stream = IpcWriteOptions::try_new(8, false, arrow_ipc::MetadataVersion::V5)
                .and_then(|options| {
                    StreamWriter::try_new_with_options(
                        Vec::new(),
                        batch.rows().schema_ref(),
                        options,
                    )
                })
                .and_then(|mut writer| {
                    writer
                        .write(batch.rows())
                        .and_then(|()| writer.into_inner())
                })
                .map_err(|_| SpoolError::Encoding)?;
            let number = self.spool.next_row.fetch_add(1, Ordering::Relaxed);
            table.insert((batch.table(), &*batch.day().to_string(), number), &*stream)?;
            total += stream.len() as u64;
        }
        self.unsealed = Some(total);
        Ok(())
    }

    /// Moves every spooled row, and `batches`, into a sealed batch in the outbox. `report` is told how many objects it has.
    pub fn seal(
        &mut self,
        batches: Vec<AdmittedRows>,
        limit: MaxObjectBytes,
        report: impl FnOnce(usize) -> Report,
    ) -> Result<()> {
        let mut groups: BTreeMap<(String, Date), Vec<RecordBatch>> = BTreeMap::new();
        for entry in self
            .transaction
            .open_table(ROWS)?
            .extract_if(.., |_, _| true)?
        {
            let (key, stream) = entry?;
            let (table, day, _) = key.value();
            let rows = StreamReader::try_new(stream.value(), None)
                .and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let (Ok(day), Ok(rows)) = (day.parse(), rows) else {
                return Err(SpoolError::Damaged);
            };
            groups
                .entry((table.to_owned(), day))
                .or_default()
                .extend(rows);
        }
        for batch in batches {
            groups
                .entry((batch.table().to_owned(), batch.day()))
                .or_default()
                .push(batch.rows().clone());
        }
        let (id, mut objects) = (
            self.spool.next_sealed_batch.fetch_add(1, Ordering::Relaxed),
            Vec::new(),
        );
        let mut blobs = self.transaction.open_table(BLOBS)?;
        for ((table, _), rows) in groups {
            for (sealed, bytes) in encode::seal_within(&table, &rows, limit.0.unwrap_or(u64::MAX))
                .map_err(|_| SpoolError::Encoding)?
            {
                for (number, chunk) in (0..).zip(bytes.chunks(CHUNK)) {
                    blobs.insert((id, objects.len() as u32, number), chunk)?;
                }
                objects.push(sealed);
            }
        }
        let sealed_batch = SealedBatch {
            report: report(objects.len()),
            objects,
        };
        let json = to_json(&sealed_batch);
        self.transaction.open_table(OUTBOX)?.insert(id, &*json)?;
        (self.unsealed, self.sealed) = (Some(0), self.sealed + weight(&json, &sealed_batch));
        Ok(())
    }
}
