//! Why an agent or an import can't go on.

use crate::admit::NeedsPseudonymKey;
use crate::format::keys::KeyError;
use crate::spool::SpoolError;
use crate::store::StoreError;
use crate::tail::WatcherDied;

/// A failure that ends the process. None of them loses what has been committed.
#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Spool(#[from] SpoolError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Pseudonyms(#[from] NeedsPseudonymKey),
    #[error(transparent)]
    Watcher(#[from] WatcherDied),
    /// The node or the flags are wrong. The text says what to change.
    #[error("{0}")]
    Setup(String),
    /// Delivery has been given up, for the reason in the text.
    #[error("{0}; nothing is lost: what was read waits in the state directory for the next run")]
    NotStored(String),
}
