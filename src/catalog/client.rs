//! Makes requests of an archive's store, with retries and in parallel.
//!
//! Anyone who can write to a bucket can put a new version over a file. So a file is never read by
//! its path alone: its versions are listed, and the one with the signed digest is used.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use backon::Retryable;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use jiff::Timestamp;

use super::heads::Heads;
use crate::clock::after;
use crate::digest::Digest;
use crate::format::keys::KeyStatus;
use crate::format::keys::TrustedKeys;
use crate::format::layout;
use crate::format::manifest::Object;
use crate::policy::{LockMode, Policy};
use crate::retry;
use crate::store::{
    Created, Result, Retention, Store, StoreError, Version, VersionFilter, VersionKind,
};

/// Tasks on a bucket mostly wait for the network, so their number does not depend on the cores.
const REMOTE_TASKS: usize = 32;
const LOCAL_TASKS_PER_CORE: usize = 4;

/// Every version of each path, newest first.
pub type Listing = BTreeMap<String, Vec<Version>>;

/// An archive, with the keys and heads by which its reader decides what to believe.
#[derive(Clone)]
pub struct ArchiveClient {
    /// Where the archive is kept.
    pub store: Arc<dyn Store>,
    /// The keys whose signatures count.
    pub keys: Arc<TrustedKeys>,
    /// The heads that an earlier `verify` saved. They are empty if none were given.
    pub heads: Arc<Heads>,
}

/// What a verdict rests on. Each verdict carries it.
#[derive(Clone, Default, serde::Serialize)]
pub struct Trust {
    /// Whether saved heads were given. Without them, the end of a chain or a whole chain may be
    /// gone unnoticed.
    pub anchored: bool,
    /// The public keys that were trusted, in hex.
    pub keys: Vec<String>,
    /// The public keys that were trusted only up to the saved heads, in hex.
    pub retired_keys: Vec<String>,
}

impl ArchiveClient {
    /// The present, by the store's clock.
    pub fn now(&self) -> Timestamp {
        after(Timestamp::now(), self.store.skew())
    }

    /// What any verdict on this archive rests on.
    pub fn trust(&self) -> Trust {
        Trust {
            anchored: !self.heads.heads.is_empty(),
            keys: self.keys.list(KeyStatus::Current),
            retired_keys: self.keys.list(KeyStatus::Retired),
        }
    }

    /// Runs a bounded number of the tasks at a time, on every core. Yields their results in order.
    pub(crate) fn run_all<T, F>(
        &self,
        tasks: Vec<F>,
    ) -> impl Stream<Item = Result<T>> + Send + Unpin + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let at_a_time = if self.store.is_remote() {
            REMOTE_TASKS
        } else {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            LOCAL_TASKS_PER_CORE * cores
        };

        futures::stream::iter(tasks)
            .map(tokio::spawn)
            .buffered(at_a_time)
            .map(|joined| joined.map_err(StoreError::TaskFailed)?)
            .boxed()
    }

    /// Lists everything whose path starts with `prefix`.
    pub async fn list(&self, prefix: &str) -> Result<Listing> {
        let mut listing = Listing::new();
        for version in self.list_where(prefix, Arc::new(|_| true)).await? {
            // Nearly every path has one version, and a listing can have millions of paths.
            let versions = listing
                .entry(version.path.clone())
                .or_insert_with(|| Vec::with_capacity(1));
            versions.push(version);
        }
        Ok(listing)
    }

    /// Lists the versions under `prefix` that `keep` picks. A retry starts the listing over, so
    /// `keep` may be asked twice about one version.
    pub async fn list_where(&self, prefix: &str, keep: VersionFilter) -> Result<Vec<Version>> {
        with_retries(|| self.store.list(prefix, keep.clone())).await
    }

    /// Lists everything under any of the prefixes.
    pub async fn list_all(&self, prefixes: impl IntoIterator<Item = String>) -> Result<Listing> {
        let mut tasks = Vec::new();
        for prefix in prefixes {
            let archive = self.clone();
            tasks.push(async move { archive.list(&prefix).await });
        }
        self.run_all(tasks).try_concat().await
    }

    /// The versions of one path, newest first.
    pub async fn versions(&self, path: &str) -> Result<Vec<Version>> {
        let mut listing = self.list(path).await?;
        Ok(listing.remove(path).unwrap_or_default())
    }

    /// The names of a folder's own folders, sorted.
    pub async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let mut names = with_retries(|| self.store.folders(folder)).await?;
        names.sort();
        Ok(names)
    }

    /// The names of the folders that may hold writers' manifests, sorted. They need not be dates.
    pub(crate) async fn day_folders(&self) -> Result<Vec<String>> {
        let mut names = self.folders(layout::MANIFESTS).await?;
        names.retain(|name| layout::is_day_folder(name));
        Ok(names)
    }

    /// Reads a part of a version, without checking it. Returns `None` if the version is gone.
    pub async fn read(&self, version: &Version, range: Range<u64>) -> Result<Option<Bytes>> {
        if range.is_empty() {
            return Ok(Some(Bytes::new()));
        }
        with_retries(|| self.store.read(version, range.clone())).await
    }

    /// Stores a file, unless its path is taken.
    pub async fn create(&self, path: &str, bytes: Bytes, retention: Retention) -> Result<Created> {
        let digest = Digest::of(&bytes);
        with_retries(|| self.store.create(path, bytes.clone(), digest, retention)).await
    }

    /// Stores an object's bytes, locked until it expires, unless its path is taken.
    pub async fn store(&self, object: &Object, bytes: Bytes, mode: LockMode) -> Result<Created> {
        let retention = Retention {
            mode,
            until: object.expires,
        };
        let attempt = || {
            self.store
                .create(&object.path, bytes.clone(), object.sha256, retention)
        };
        with_retries(attempt).await
    }

    /// Deletes one version for good.
    pub async fn delete(&self, version: &Version) -> Result<()> {
        with_retries(|| self.store.delete(version)).await
    }

    /// Sets or clears the store's own legal hold on one version.
    pub async fn hold(&self, version: &Version, is_on: bool) -> Result<()> {
        with_retries(|| self.store.hold(version, is_on)).await
    }

    /// The oldest of `versions` that has the object's signed digest, and its bytes.
    pub async fn find(
        &self,
        object: &Object,
        versions: &[Version],
    ) -> Result<Option<(Version, Bytes)>> {
        for version in candidates(object, versions) {
            if let Some(bytes) = self.read(version, 0..object.size).await?
                && Digest::of(&bytes) == object.sha256
            {
                return Ok(Some((version.clone(), bytes)));
            }
        }
        Ok(None)
    }

    /// The object's bytes, unless it is gone or changed.
    pub async fn fetch(&self, object: &Object) -> Result<Option<Bytes>> {
        let versions = self.versions(&object.path).await?;
        self.fetch_from(object, &versions).await
    }

    /// As [`Self::fetch`], for each object in order. One that is in `listing` is not listed again.
    pub fn fetch_all<'a, I: IntoIterator<Item = &'a Object>>(
        &self,
        objects: I,
        listing: &Listing,
    ) -> impl Stream<Item = Result<Option<Bytes>>> + Send + Unpin + use<I> {
        let mut tasks = Vec::new();
        for object in objects {
            let archive = self.clone();
            let object = object.clone();
            let listed_versions = listing.get(&object.path).cloned();
            tasks.push(async move {
                match listed_versions {
                    Some(versions) => archive.fetch_from(&object, &versions).await,
                    None => archive.fetch(&object).await,
                }
            });
        }
        self.run_all(tasks).boxed()
    }

    /// Reads each policy from the last of its `copies` that is intact, and returns them by digest.
    /// A policy without an intact copy is left out.
    pub async fn policies(&self, copies: &[Object]) -> Result<BTreeMap<Digest, Policy>> {
        let mut policies = BTreeMap::new();
        for copy in copies.iter().rev() {
            if policies.contains_key(&copy.sha256) {
                continue;
            }
            if let Some(file) = self.fetch(copy).await?
                && let Ok(policy) = serde_json::from_slice(&file)
            {
                policies.insert(copy.sha256, policy);
            }
        }
        Ok(policies)
    }

    async fn fetch_from(&self, object: &Object, versions: &[Version]) -> Result<Option<Bytes>> {
        let found = self.find(object, versions).await?;
        Ok(found.map(|(_, bytes)| bytes))
    }
}

/// The versions that could be the object, by their kind and size. The oldest comes first.
pub fn candidates<'a>(object: &Object, versions: &'a [Version]) -> Vec<&'a Version> {
    versions
        .iter()
        .rev()
        .filter(|version| version.kind == VersionKind::Object && version.size == object.size)
        .collect()
}

async fn with_retries<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let may_pass = |error: &StoreError| matches!(error, StoreError::Unavailable(_));
    attempt.retry(retry::ARCHIVE_REQUEST).when(may_pass).await
}
