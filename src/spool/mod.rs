//! The node's durable state: admitted rows, the positions that they came from, and what waits to
//! be delivered.
//!
//! The spool is one redb database. The agent changes it through a [`Transaction`], which is durable
//! as a whole or not at all, so after a crash a line is either unread or has its row here. Sealing
//! turns the waiting rows into a sealed batch in the outbox. The uploader, on another thread, takes
//! the oldest batch and removes it once it is delivered. Those two threads meet nowhere else.
//!
//! `tables` has the stored format, and `directory` the folder around the database.

mod directory;
mod error;
mod imports;
mod staged;
mod tables;
mod transaction;

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use redb::{
    Database, Durability, ReadableDatabase, ReadableTable, ReadableTableMetadata, WriteTransaction,
};
use serde::de::DeserializeOwned;

pub use self::directory::StateDirectory;
use self::error::Result;
pub use self::error::SpoolError;
pub use self::imports::{Import, LatestImport};
pub use self::staged::StagedRows;
use self::tables::{
    BLOBS, FACTS, FORMAT, OUTBOX, POSITIONS, ROWS, bytes_in_outbox, fact, from_json, to_json,
};
pub use self::tables::{LastGood, OpenReport};
pub use self::transaction::{MaxObjectBytes, Transaction};
use crate::digest::Digest;
use crate::format::chain::{Chain, SealedBatch, SignedManifest};
use crate::format::encode::SealedObject;
use crate::policy::Policy;
use crate::provenance::Position;

/// Nearly every page is written once and read once, so a cache would only cost memory.
const CACHE_BYTES: usize = 1 << 20;

/// An open spool. Its counters are worked out when it is opened, and follow each commit.
pub struct Spool {
    database: Database,
    /// The folder that it lies in, if it is on a disk.
    folder: Option<std::fs::File>,
    /// The size of the rows that are not sealed yet.
    unsealed_bytes: AtomicU64,
    /// The size of the sealed batches and their objects. It is zero only if the outbox is empty.
    outbox_bytes: AtomicU64,
    /// Higher than the number of any unsealed rows, so that they are sealed in the order they came.
    next_rows_number: AtomicU64,
    /// Higher than the number of any batch in the outbox.
    next_batch_number: AtomicU64,
}

/// The oldest sealed batch in the outbox.
pub struct WaitingBatch {
    /// Its number in the outbox, by which its objects are found and it is removed.
    pub number: u64,
    /// What was sealed.
    pub batch: SealedBatch,
    /// Its manifest, if an earlier attempt at delivery got as far as signing one.
    pub signed: Option<SignedManifest>,
}

impl Spool {
    /// Opens or creates a spool. It checks every page, so that damage shows now and not halfway
    /// through an upload.
    pub fn open(backend: impl redb::StorageBackend) -> Result<Self> {
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(true)
            .create_with_backend(backend)?;

        let mut spool = Self {
            database,
            folder: None,
            unsealed_bytes: AtomicU64::new(0),
            outbox_bytes: AtomicU64::new(0),
            next_rows_number: AtomicU64::new(0),
            next_batch_number: AtomicU64::new(0),
        };

        let writes = spool.database.begin_write()?;
        set_format(&writes)?;
        // A table that has never been opened for writing can't be opened for reading.
        writes.open_table(POSITIONS)?;
        writes.open_table(BLOBS)?;
        spool.count_contents(&writes)?;
        writes.commit()?;
        Ok(spool)
    }

    /// An empty spool that is kept nowhere.
    pub fn in_memory() -> Result<Self> {
        Self::open(redb::backends::InMemoryBackend::new())
    }

    fn count_contents(&mut self, writes: &WriteTransaction) -> Result<()> {
        let next_rows_number = self.next_rows_number.get_mut();
        for entry in writes.open_table(ROWS)?.iter()? {
            let (key, rows) = entry?;
            let (_, _, number) = key.value();
            *self.unsealed_bytes.get_mut() += rows.value().len() as u64;
            *next_rows_number = (number + 1).max(*next_rows_number);
        }

        for entry in writes.open_table(OUTBOX)?.iter()? {
            let (number, json) = entry?;
            let batch = from_json(json.value())?;
            *self.outbox_bytes.get_mut() += bytes_in_outbox(json.value(), &batch);
            *self.next_batch_number.get_mut() = number.value() + 1;
        }
        Ok(())
    }

    /// The size of the rows that are not sealed yet.
    pub fn unsealed_bytes(&self) -> u64 {
        self.unsealed_bytes.load(Ordering::Relaxed)
    }

    /// The size of what waits to be delivered.
    pub fn outbox_bytes(&self) -> u64 {
        self.outbox_bytes.load(Ordering::Relaxed)
    }

    /// What is left on its disk. It is `u64::MAX` if the file system doesn't tell.
    pub fn free_bytes(&self) -> u64 {
        let Some(folder) = &self.folder else {
            return u64::MAX;
        };
        match rustix::fs::fstatvfs(folder) {
            Ok(disk) if disk.f_blocks > 0 => disk.f_bavail.saturating_mul(disk.f_frsize),
            _ => u64::MAX,
        }
    }

    /// `None` if it was never set, or was set to null.
    fn fact<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let facts = self.database.begin_read()?.open_table(FACTS)?;
        let Some(json) = facts.get(key)? else {
            return Ok(None);
        };
        from_json(json.value())
    }

    /// Where the writer's chain stands, if it has one.
    pub fn chain(&self) -> Result<Option<Chain>> {
        self.fact(fact::CHAIN)
    }

    /// The report that the last agent was gathering, if one has run.
    pub fn open_report(&self) -> Result<Option<OpenReport>> {
        self.fact(fact::OPEN_REPORT)
    }

    /// A policy that something in the spool names.
    pub fn policy(&self, digest: Digest) -> Result<Policy> {
        self.fact(&fact::policy(digest))?.ok_or(SpoolError::Damaged)
    }

    /// What the last agent ran under.
    pub fn last_good(&self) -> Result<Option<LastGood>> {
        self.fact(fact::LAST_GOOD)
    }

    /// Every source's position.
    pub fn positions(&self) -> Result<Vec<Position>> {
        let mut positions = Vec::new();
        for entry in self.database.begin_read()?.open_table(POSITIONS)?.iter()? {
            let (_, json) = entry?;
            positions.push(from_json(json.value())?);
        }
        Ok(positions)
    }

    /// The batch to deliver next, if there is one.
    pub fn next_sealed_batch(&self) -> Result<Option<WaitingBatch>> {
        let outbox = self.database.begin_read()?.open_table(OUTBOX)?;
        let Some((number, json)) = outbox.first()? else {
            return Ok(None);
        };

        Ok(Some(WaitingBatch {
            number: number.value(),
            batch: from_json(json.value())?,
            signed: self.fact(fact::SIGNED_MANIFEST)?,
        }))
    }

    /// How many sealed batches wait in the outbox.
    pub fn sealed_batches(&self) -> Result<u64> {
        let outbox = self.database.begin_read()?.open_table(OUTBOX)?;
        Ok(outbox.len()?)
    }

    /// The bytes of `sealed`, which is the object at `index` in the batch with that number.
    pub fn object(&self, batch_number: u64, index: usize, sealed: &SealedObject) -> Result<Bytes> {
        let blobs = self.database.begin_read()?.open_table(BLOBS)?;
        let first_chunk = (batch_number, index as u32, 0);
        let last_chunk = (batch_number, index as u32, u32::MAX);

        let mut bytes = Vec::with_capacity(sealed.size as usize);
        for entry in blobs.range(first_chunk..=last_chunk)? {
            let (_, chunk) = entry?;
            bytes.extend_from_slice(chunk.value());
        }

        if bytes.len() as u64 != sealed.size {
            return Err(SpoolError::Damaged);
        }
        Ok(bytes.into())
    }

    /// Makes all of the changes durable, or none of them.
    pub fn commit(
        &self,
        make_changes: impl FnOnce(&mut Transaction<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut transaction = Transaction::begin(self)?;
        make_changes(&mut transaction)?;
        transaction.commit()
    }

    /// Removes a sealed batch that has been delivered, and keeps `moved_chain` if there is one.
    pub fn remove(&self, batch_number: u64, moved_chain: Option<&Chain>) -> Result<()> {
        let mut writes = self.database.begin_write()?;
        writes.open_table(FACTS)?.remove(fact::SIGNED_MANIFEST)?;
        if let Some(chain) = moved_chain {
            writes
                .open_table(FACTS)?
                .insert(fact::CHAIN, &*to_json(chain))?;
        } else {
            // A batch that comes back after a crash is stored again under the same names.
            writes.set_durability(Durability::None)?;
        }

        let removed_bytes = remove_batch(&writes, batch_number)?;
        writes.commit()?;
        self.outbox_bytes
            .fetch_sub(removed_bytes, Ordering::Relaxed);
        Ok(())
    }
}

/// Marks the spool with this release's format, and fails if it has a later one.
fn set_format(writes: &WriteTransaction) -> Result<()> {
    let mut facts = writes.open_table(FACTS)?;
    let Some(stored) = facts.insert(fact::FORMAT, &*to_json(&FORMAT))? else {
        return Ok(());
    };

    let stored = from_json(stored.value())?;
    if stored > FORMAT {
        return Err(SpoolError::Newer(stored));
    }
    Ok(())
}

/// Returns how much the batch had counted towards the spool's size.
fn remove_batch(writes: &WriteTransaction, number: u64) -> Result<u64> {
    let its_chunks = (number, 0, 0)..(number + 1, 0, 0);
    writes
        .open_table(BLOBS)?
        .retain_in(its_chunks, |_, _| false)?;

    let mut outbox = writes.open_table(OUTBOX)?;
    let json = outbox.remove(number)?.ok_or(SpoolError::Damaged)?;
    let batch = from_json(json.value())?;
    Ok(bytes_in_outbox(json.value(), &batch))
}
