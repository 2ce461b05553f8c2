//! Why a maintainer's action was refused, or failed.

use parquet::errors::ParquetError;

use crate::catalog::{Finding, NO_TRUSTED_MANIFEST};
use crate::store::StoreError;

pub(super) type Result<T, E = MaintainError> = std::result::Result<T, E>;

/// Why a maintainer's action was refused, or failed.
#[derive(Debug, thiserror::Error)]
pub enum MaintainError {
    /// A request to the store failed.
    #[error(transparent)]
    Store(#[from] StoreError),

    /// The archive has neither a trusted manifest nor a trusted ledger entry.
    #[error("{NO_TRUSTED_MANIFEST}")]
    NothingTrusted,

    /// The ledger has an open finding, so a hold or a commit may be missing from it.
    #[error("{0}; give every maintainer's --key, or acknowledge it")]
    UnsoundLedger(Box<Finding>),

    /// The ledger entry at this path could not be read back.
    #[error("{0} was stored, but is not listed; check the right to list versions")]
    EntryNotListed(String),

    /// What an expiry decided no longer rests on the archive as it is.
    #[error(
        "another maintainer changed the archive meanwhile; nothing more was deleted, \
         so run it again"
    )]
    ChangedMeanwhile,

    /// A hold names a table that no policy of the archive has.
    #[error(
        "the archive has no table {table}{suggestion}, so no hold was placed; \
         without --table, a hold keeps every table"
    )]
    UnknownTable {
        /// The name that was given.
        table: String,
        /// Words that offer a similar name, or nothing.
        suggestion: String,
    },

    /// No hold was ever placed under this name.
    #[error("no hold is named {0}; `auditsink hold list` shows them")]
    UnknownHold(String),

    /// There is nothing to acknowledge at this path.
    #[error("`verify` has no open finding at {0}; give the path as it prints it")]
    NoOpenFinding(String),

    /// The rows of a rollup could not be encoded.
    #[error("cannot write a rollup: {0}")]
    RollupEncoding(ParquetError),

    /// The temporary file in which rollups wait could not be written or read.
    #[error("cannot write a rollup: {0}")]
    TemporaryFile(std::io::Error),
}
