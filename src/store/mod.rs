//! Where an archive is kept: a directory, S3 or GCS, behind one create-only, version-aware interface.

mod gcs;
mod local;
mod s3;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};

use crate::clock::after;
use crate::digest::Digest;
use crate::policy::LockMode;

/// A store refuses a lock that has already ended, which an object delayed past its expiry would ask for.
const SHORTEST_LOCK: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Worth trying again.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}; check the credentials and their rights")]
    Denied(String),
    #[error(
        "{0}; use a bucket that can lock, or set `lock: none` in the pipeline and approve that"
    )]
    CannotLock(String),
    #[error("{0}")]
    Setup(String),
    /// A task that made requests has panicked, or was cancelled.
    #[error(transparent)]
    TaskFailed(tokio::task::JoinError),
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Picks versions as they are listed, so that a listing of a whole archive need not be held.
pub type Keep = Arc<dyn Fn(&Version) -> bool + Send + Sync>;

/// One version of an object, or a delete marker.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    /// From the archive's root.
    pub path: String,
    /// `None` where there are no versions.
    pub id: Option<String>,
    pub size: u64,
    /// Whether a plain read gets this one.
    pub is_current: bool,
    pub kind: VersionKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VersionKind {
    Object,
    DeleteMarker,
    /// A link, FIFO or the like in a directory, which is never opened.
    Special,
}

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub mode: LockMode,
    pub until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Created {
    New,
    /// Something was already there, and was left as it is.
    Exists,
}

/// A bucket setting that works against the archive, and what to do about it.
pub struct Hazard {
    pub problem: String,
    pub fix: &'static str,
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Fails with [`StoreError::CannotLock`] unless objects can be locked in this mode for this long.
    async fn check_lock(&self, mode: LockMode, retention: SignedDuration) -> Result<()>;

    /// How far the store's clock is ahead of this machine's, as of its last reply.
    fn skew(&self) -> SignedDuration {
        SignedDuration::ZERO
    }

    /// Durable once it returns. One attempt: the caller decides when to try again.
    async fn create(
        &self,
        path: &str,
        bytes: Bytes,
        digest: Digest,
        retention: Retention,
    ) -> Result<Created>;

    /// Every version under a folder (`""` or ending in `/`), or of the objects whose path starts with `prefix`. Of one
    /// path, the newest comes first.
    async fn list(&self, prefix: &str, keep: Keep) -> Result<Vec<Version>>;

    /// The names of a folder's own folders.
    async fn folders(&self, folder: &str) -> Result<Vec<String>>;

    /// `None` if it is no longer there.
    async fn read(&self, version: &Version, range: Range<u64>) -> Result<Option<Bytes>>;

    /// The SHA-256 that the store itself worked out, where it keeps one.
    async fn checksum(&self, _version: &Version) -> Result<Option<Digest>> {
        Ok(None)
    }

    /// Succeeds if it is already gone.
    async fn delete(&self, version: &Version) -> Result<()>;

    /// Sets or clears the store's own legal hold. A directory has none, and a bucket that refuses one fails.
    async fn hold(&self, _version: &Version, _is_on: bool) -> Result<()> {
        Ok(())
    }

    async fn hazards(&self) -> Result<Vec<Hazard>> {
        Ok(Vec::new())
    }

    /// Whether each request costs money and may be throttled.
    fn is_remote(&self) -> bool {
        true
    }
}

/// Makes no request, so a store that is down still opens.
pub async fn open(url: &str) -> Result<Arc<dyn Store>> {
    let Some((scheme, rest)) = url.split_once("://") else {
        return Ok(Arc::new(local::Local::new(url)));
    };
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let prefix: String = prefix
        .split('/')
        .filter(|part| !part.is_empty())
        .flat_map(|part| [part, "/"])
        .collect();
    let place = Bucket {
        name: bucket.to_owned(),
        prefix,
    };
    match scheme {
        "file" => Ok(Arc::new(local::Local::new(rest))),
        "s3" if !bucket.is_empty() => Ok(Arc::new(s3::S3::new(place).await?)),
        "gs" if !bucket.is_empty() => Ok(Arc::new(gcs::Gcs::new(place)?)),
        _ => Err(StoreError::Setup(format!(
            "`{url}` is no archive; give a directory, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX"
        ))),
    }
}

/// The same for two spellings of one archive.
pub fn identity(url: &str) -> String {
    let path = url.strip_prefix("file://").unwrap_or(url);
    if path.contains("://") {
        return path.trim_end_matches('/').to_owned();
    }
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let resolve = |base: &std::path::Path| {
        Some(
            base.canonicalize()
                .ok()?
                .join(path.strip_prefix(base).ok()?),
        )
    };
    path.ancestors()
        .find_map(resolve)
        .unwrap_or(path.clone())
        .components()
        .collect::<std::path::PathBuf>()
        .display()
        .to_string()
}

struct Bucket {
    name: String,
    /// Empty, or ending in `/`.
    prefix: String,
}

impl Bucket {
    fn key(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }

    fn path(&self, key: &str) -> String {
        key.strip_prefix(&self.prefix).unwrap_or(key).to_owned()
    }

    fn folder_name(&self, folder: &str, key: &str) -> String {
        self.path(key)
            .trim_start_matches(folder)
            .trim_end_matches('/')
            .to_owned()
    }

    /// Whether a rule for keys that start with `prefix` can reach into the archive.
    fn is_reached_by(&self, prefix: &str) -> bool {
        self.prefix.starts_with(prefix) || prefix.starts_with(&self.prefix)
    }
}

/// A store's clock, from the `Date` of its replies.
#[derive(Clone, Debug, Default)]
struct Skew(Arc<AtomicI64>);

impl Skew {
    fn note(&self, date: Option<&str>) {
        if let Some(time) = date.and_then(|date| {
            jiff::fmt::rfc2822::DateTimeParser::new()
                .parse_timestamp(date)
                .ok()
        }) {
            // The header has whole seconds, and took a while to arrive.
            let seconds = time.duration_since(Timestamp::now()).as_secs();
            self.0.store(
                if seconds.abs() > 2 { seconds } else { 0 },
                Ordering::Relaxed,
            );
        }
    }

    fn get(&self) -> SignedDuration {
        SignedDuration::from_secs(self.0.load(Ordering::Relaxed))
    }

    /// The end of the lock to ask for in this attempt, in whole seconds.
    fn lock_end(&self, retention: Retention) -> Timestamp {
        let end = retention
            .until
            .max(after(Timestamp::now(), self.get() + SHORTEST_LOCK));
        Timestamp::from_second(end.as_second() + i64::from(end.subsec_nanosecond() > 0))
            .unwrap_or(end)
    }
}

fn range_header(range: &Range<u64>) -> String {
    format!("bytes={}-{}", range.start, range.end - 1)
}

/// An error and its causes, on one line.
fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}
