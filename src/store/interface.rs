//! What every store can do, and the types in which it answers.
//!
//! Nothing here overwrites a file. Anyone else who can write to a bucket can still put a newer
//! version or a delete marker over one, so listings give every [`Version`], and reads name one.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};

use crate::digest::Digest;
use crate::policy::LockMode;

/// Why a store could not be opened, or a request to it failed.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The request failed, and may succeed if it is made again.
    #[error("{0}")]
    Unavailable(String),
    /// There are no credentials, or they don't allow the request.
    #[error("{0}; check the credentials and their rights")]
    Denied(String),
    /// The bucket can't lock objects as the policy demands.
    #[error(
        "{0}; use a bucket that can lock, or set `lock: none` in the pipeline and approve that"
    )]
    CannotLock(String),
    /// Something must be corrected before a request can succeed, such as the URL.
    #[error("{0}")]
    Setup(String),
    /// A task that made requests has panicked, or was cancelled.
    #[error(transparent)]
    TaskFailed(tokio::task::JoinError),
}

/// The result of a request to a store.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Picks versions as they are listed, so that a listing of a whole archive need not be held.
pub type VersionFilter = Arc<dyn Fn(&Version) -> bool + Send + Sync>;

/// One version of a file, or a delete marker.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    /// The file's path from the archive's root.
    pub path: String,
    /// The store's name for this version. It is `None` where the store keeps no versions.
    pub id: Option<String>,
    /// The length in bytes, which is 0 for a delete marker.
    pub size: u64,
    /// Whether a read that names no version gets this one.
    pub is_current: bool,
    /// Whether it has bytes that can be read.
    pub kind: VersionKind,
}

/// What a listing found at a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VersionKind {
    /// A file with bytes.
    Object,
    /// S3's record of a delete that named no version. It hides the versions before it.
    DeleteMarker,
    /// A link, a FIFO or the like in a directory. It is never opened.
    Special,
}

/// The object lock to ask for when a file is created.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// How firmly the file is locked, if at all.
    pub mode: LockMode,
    /// When the lock ends. A time that has passed gives a lock of a few seconds.
    pub until: Timestamp,
}

/// What came of creating a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Created {
    /// The path was free, and now holds the bytes.
    New,
    /// Something was already there, and was left as it is. That may be the same bytes, from an
    /// attempt whose reply was lost.
    Exists,
}

/// A bucket setting that works against the archive.
pub struct Hazard {
    /// The setting, and what it does to the archive.
    pub problem: String,
    /// What an operator should do about it.
    pub fix: &'static str,
}

/// A place that keeps an archive. Every path is from the archive's root.
///
/// A bucket's client retries briefly inside each call. Whether to go on trying after that is for
/// the caller to decide.
#[async_trait]
pub trait Store: Send + Sync {
    /// Fails with [`StoreError::CannotLock`] if this is a bucket that can't lock objects in this
    /// mode for this long.
    async fn check_lock(&self, mode: LockMode, retention: SignedDuration) -> Result<()>;

    /// How far the store's clock is ahead of this machine's, as of its last reply.
    fn skew(&self) -> SignedDuration {
        SignedDuration::ZERO
    }

    /// Stores `bytes`, whose SHA-256 is `digest`, unless the path is taken. They are durable once
    /// this returns.
    ///
    /// One call may send the request several times, so even a first call can find its own bytes
    /// there and return [`Created::Exists`]. After an error, the file may or may not be stored.
    async fn create(
        &self,
        path: &str,
        bytes: Bytes,
        digest: Digest,
        retention: Retention,
    ) -> Result<Created>;

    /// Lists the versions that `keep` picks, of every file whose path starts with `prefix`. A
    /// prefix that is empty or ends in `/` is a folder.
    ///
    /// Among the objects at one path, the newest comes first.
    async fn list(&self, prefix: &str, keep: VersionFilter) -> Result<Vec<Version>>;

    /// The names of the folders that are directly in `folder`.
    async fn folders(&self, folder: &str) -> Result<Vec<String>>;

    /// Reads some of a version's bytes. Returns `None` if it is no longer there.
    async fn read(&self, version: &Version, range: Range<u64>) -> Result<Option<Bytes>>;

    /// The SHA-256 that the store itself worked out, where it keeps one.
    async fn checksum(&self, _version: &Version) -> Result<Option<Digest>> {
        Ok(None)
    }

    /// Deletes one version for good. This succeeds if it is already gone.
    async fn delete(&self, version: &Version) -> Result<()>;

    /// Sets or clears the store's own legal hold. A directory has none, so there this does
    /// nothing. It fails if a bucket refuses.
    async fn hold(&self, _version: &Version, _is_on: bool) -> Result<()> {
        Ok(())
    }

    /// The bucket's settings that would hide objects, or keep them past their expiry.
    async fn hazards(&self) -> Result<Vec<Hazard>> {
        Ok(Vec::new())
    }

    /// Whether each request costs money and may be throttled.
    fn is_remote(&self) -> bool {
        true
    }
}
