//! Why an agent or an import can't go on.

use std::io;
use std::path::Path;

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

/// The error of a start at which the pod log root can't be listed.
pub(super) fn unreadable_root(root: &Path, error: &io::Error) -> AgentError {
    let fix = "the kubelet's logs can be read by root, and by group 0";
    AgentError::Setup(format!("cannot list {}: {error}; {fix}", root.display()))
}
