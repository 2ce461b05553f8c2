//! What can go wrong with a node's state, and which failures mean that it is damaged.

use std::io::ErrorKind;
use std::path::PathBuf;

/// A failure of the state directory or of the spool in it.
#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    /// Another process holds the directory's lock.
    #[error(
        "another auditsink is using the state directory {}; stop it, or give another --state",
        .0.display()
    )]
    InUse(PathBuf),
    /// The spool has a later format than this release knows.
    #[error(
        "the state was written by a newer auditsink (format {0}); upgrade, or give another --state"
    )]
    Newer(u32),
    /// The spool's contents can't be believed. Trying again won't help.
    #[error("the state is damaged")]
    Damaged,
    /// The disk refused a read or a write. The contents are still good.
    #[error("cannot use the state directory: {0}; check its disk's free space and permissions")]
    Disk(String),
    /// Arrow or Parquet refused rows that admission made.
    #[error("cannot encode rows; please report this as a bug")]
    Encoding,
}

pub(super) type Result<T, E = SpoolError> = std::result::Result<T, E>;

impl From<std::io::Error> for SpoolError {
    fn from(error: std::io::Error) -> Self {
        Self::Disk(error.to_string())
    }
}

impl From<redb::Error> for SpoolError {
    fn from(error: redb::Error) -> Self {
        let is_damage = match &error {
            redb::Error::Io(cause) => {
                matches!(
                    cause.kind(),
                    ErrorKind::InvalidData | ErrorKind::UnexpectedEof
                )
            }
            redb::Error::Corrupted(_)
            | redb::Error::TableDoesNotExist(_)
            | redb::Error::UpgradeRequired(_) => true,
            _ => false,
        };

        if is_damage {
            Self::Damaged
        } else {
            Self::Disk(error.to_string())
        }
    }
}

/// redb has an error type for each kind of call, and each converts to its general one.
macro_rules! through_redb_error {
    ($($error:ident),*) => {$(
        impl From<redb::$error> for SpoolError {
            fn from(error: redb::$error) -> Self {
                redb::Error::from(error).into()
            }
        }
    )*};
}

through_redb_error!(
    DatabaseError,
    TransactionError,
    TableError,
    StorageError,
    CommitError,
    SetDurabilityError
);
