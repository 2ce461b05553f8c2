//! The spool's tables, and the values in them. All of this is a stored format.

use redb::TableDefinition;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::{Result, SpoolError};
use crate::digest::Digest;
use crate::format::chain::SealedBatch;
use crate::format::manifest::Report;
use crate::policy::Settings;
use crate::policy::signers::Approval;
use crate::tail::LastLook;

/// The version of the whole spool.
pub(super) const FORMAT: u32 = 1;

/// Single values as JSON. [`fact`] and `imports` name their keys.
pub(super) const FACTS: TableDefinition<&str, &[u8]> = TableDefinition::new("facts");
/// Each source's position as JSON, by its origin as JSON.
pub(super) const POSITIONS: TableDefinition<&str, &[u8]> = TableDefinition::new("positions");
/// Rows that are not sealed yet, as Arrow IPC streams, by table, day and a rising number.
pub(super) const ROWS: TableDefinition<(&str, &str, u64), &[u8]> = TableDefinition::new("rows");
/// Each [`SealedBatch`] that waits for delivery, as JSON, by a rising number.
pub(super) const OUTBOX: TableDefinition<u64, &[u8]> = TableDefinition::new("outbox");
/// The Parquet bytes of those batches, by the batch's number, the object and the chunk.
pub(super) const BLOBS: TableDefinition<(u64, u32, u32), &[u8]> = TableDefinition::new("blobs");

/// The keys of [`FACTS`].
pub(super) mod fact {
    use crate::digest::Digest;

    pub const FORMAT: &str = "format";
    pub const CHAIN: &str = "chain";
    /// The manifest of the oldest sealed batch, from when it is signed until the batch is removed.
    pub const SIGNED_MANIFEST: &str = "link";
    pub const OPEN_REPORT: &str = "period";
    pub const LAST_GOOD: &str = "last_good";

    pub fn policy(digest: Digest) -> String {
        format!("policy/{digest}")
    }
}

/// The report that an agent is gathering. After a crash, the next start seals it.
#[derive(Clone, Serialize, Deserialize)]
pub struct OpenReport {
    /// It has no sources, since their tallies are kept with their positions. Its `sealed` is the
    /// time of the last commit.
    pub report: Report,
    /// Whether the agent stopped cleanly, so that nothing is left to seal.
    pub is_closed: bool,
    /// How the node looked when the report was last committed. The first release kept none.
    #[serde(default)]
    pub last_look: Option<LastLook>,
}

/// What an agent last ran under. If it restarts while the policy on disk is refused, it goes on
/// under this.
#[derive(Serialize, Deserialize)]
pub struct LastGood {
    /// The spool holds the policy with this digest.
    pub policy: Digest,
    pub approval: Option<Approval>,
    pub settings: Settings,
}

pub(super) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("state has only string keys")
}

pub(super) fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|_| SpoolError::Damaged)
}

/// How much a sealed batch counts towards the spool's size. `json` is its entry in the outbox.
pub(super) fn bytes_in_outbox(json: &[u8], batch: &SealedBatch) -> u64 {
    let object_bytes: u64 = batch.objects.iter().map(|object| object.size).sum();
    json.len() as u64 + object_bytes
}
