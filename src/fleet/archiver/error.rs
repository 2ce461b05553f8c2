//! The ways in which an archiver's work on a partition is interrupted or fails.

use crate::agent::upload::is_worth_retrying;
use crate::digest::Digest;
use crate::fleet::connection::ConnectionError;
use crate::format::keys::{KeyError, SignatureError};
use crate::spool::SpoolError;
use crate::store::StoreError;

/// Why an archiver could not go on.
#[derive(Debug, thiserror::Error)]
pub enum ArchiverError {
    /// The brokers or their settings failed.
    #[error(transparent)]
    Kafka(#[from] ConnectionError),
    /// The archive's store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The signing key or a trusted key can't be read.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// No signing key was given, and the state directory that would hold one can't be used.
    #[error(transparent)]
    State(SpoolError),
    /// A partition paused under `--once`, which doesn't wait for an operator.
    #[error("partition {partition} is paused: {reason}")]
    Paused { partition: i32, reason: PauseReason },
    /// Rows that had passed their checks could not be written as Parquet.
    #[error("cannot encode rows; please report this as a bug")]
    Encoding,
    /// The operating system refused a thread.
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    /// A worker's thread panicked.
    #[error("a partition's worker failed; please report this as a bug")]
    WorkerPanicked,
}

impl ArchiverError {
    /// Whether it is an outage of the brokers or the store, which a worker waits out.
    pub(super) fn is_outage(&self) -> bool {
        match self {
            Self::Kafka(error) => matches!(error, ConnectionError::Unavailable(_)),
            Self::Store(error) => is_worth_retrying(error),
            _ => false,
        }
    }
}

/// What an operator must give an archiver before a partition can go on. A pause skips nothing.
#[derive(Debug, thiserror::Error)]
pub enum PauseReason {
    /// The chain's last manifest, or a file in the place of its next one, can't be believed.
    #[error("{path}: {cause}; give every archiver's --key")]
    UntrustedManifest { path: String, cause: SignatureError },
    /// A batch is well signed, by a key that is neither trusted nor skipped.
    #[error(
        "a batch is signed by the unknown key {key}; give its public key with --key, or give \
         --skip-key {key} to pass over its batches as a gap",
        key = hex::encode(.0)
    )]
    UnknownKey([u8; 32]),
    /// A policy is neither the archiver's own nor in the archive.
    #[error("an agent runs policy {0}; give the archiver that approved pipeline")]
    UnknownPolicy(Digest),
    /// A batch comes from a later release.
    #[error("an agent sends format {0}; upgrade the archiver")]
    NewerFormat(u32),
}

/// Why a worker's attempt ended early. Its next attempt starts from the chain's last manifest.
pub(super) enum WorkerStop {
    /// Another archiver has moved the chain on.
    Overtaken,
    Paused(PauseReason),
    Failed(ArchiverError),
}

impl<E: Into<ArchiverError>> From<E> for WorkerStop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}
