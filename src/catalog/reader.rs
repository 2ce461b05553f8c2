//! Reads an archive's files by their versions, and believes only what a trusted key or a signed digest vouches for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use backon::Retryable;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::heads::Heads;
use crate::clock::after;
use crate::digest::Digest;
use crate::format::keys::{Role, SignatureError, TrustedKeys};
use crate::format::layout::{self, ManifestPath};
use crate::format::manifest::{Manifest, Object};
use crate::format::signed::{self, Signed};
use crate::policy::{LockMode, Policy};
use crate::retry;
use crate::store::{Keep, Result, Retention, Store, StoreError, Version, VersionKind};

/// Anything larger is not read as a manifest.
const MAX_SIGNED_BYTES: u64 = 64 << 20;

/// Every version of each path.
pub type Listing = BTreeMap<String, Vec<Version>>;

/// What was found at a manifest's path.
pub struct Opened<T> {
    pub path: String,
    /// With the version that holds it.
    pub valid: Result<(Signed<T>, Version), SignatureError>,
}

#[derive(Clone)]
pub struct ArchiveClient {
    pub store: Arc<dyn Store>,
    pub keys: Arc<TrustedKeys>,
    /// As saved by an earlier `verify`.
    pub heads: Arc<Heads>,
}

/// What a verdict rests on. Each verdict carries it.
#[derive(Clone, Default, serde::Serialize)]
pub struct Trust {
    /// Whether saved heads were given. Without them, the end of a chain or a whole chain may be gone unnoticed.
    pub anchored: bool,
    /// The public keys that were trusted, in hex.
    pub keys: Vec<String>,
    pub retired_keys: Vec<String>,
}

async fn with_retries<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let may_pass = |error: &StoreError| matches!(error, StoreError::Unavailable(_));
    attempt.retry(retry::ARCHIVE_REQUEST).when(may_pass).await
}

impl ArchiveClient {
    /// By the store's clock.
    pub fn now(&self) -> Timestamp {
        after(Timestamp::now(), self.store.skew())
    }

    pub fn trust(&self) -> Trust {
        Trust {
            anchored: !self.heads.heads.is_empty(),
            keys: self.keys.list(false),
            retired_keys: self.keys.list(true),
        }
    }

    /// Runs tasks on every core, and yields their results in order.
    pub fn each<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        tasks: Vec<F>,
    ) -> impl Stream<Item = Result<T>> + Send + use<T, F> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let width = if self.store.is_remote() {
            32
        } else {
            4 * cores
        };
        let join = |joined: Result<_, tokio::task::JoinError>| {
            joined.unwrap_or_else(|e| Err(StoreError::TaskFailed(e)))
        };
        futures::stream::iter(tasks)
            .map(tokio::spawn)
            .buffered(width)
            .map(join)
            .boxed()
    }

    pub async fn list(&self, prefix: &str) -> Result<Listing> {
        let mut listing = Listing::new();
        for version in self.list_where(prefix, Arc::new(|_| true)).await? {
            listing
                .entry(version.path.clone())
                .or_insert_with(|| Vec::with_capacity(1))
                .push(version);
        }
        Ok(listing)
    }

    /// After a failure, `keep` is asked again about what it has seen.
    pub async fn list_where(&self, prefix: &str, keep: Keep) -> Result<Vec<Version>> {
        with_retries(|| self.store.list(prefix, keep.clone())).await
    }

    pub async fn list_all(&self, prefixes: impl IntoIterator<Item = String>) -> Result<Listing> {
        let tasks = prefixes.into_iter().map(|prefix| {
            let archive = self.clone();
            async move { archive.list(&prefix).await }
        });
        let tasks = tasks.collect();
        self.each(tasks).try_concat().await
    }

    pub async fn versions(&self, path: &str) -> Result<Vec<Version>> {
        Ok(self.list(path).await?.remove(path).unwrap_or_default())
    }

    pub async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let mut names = with_retries(|| self.store.folders(folder)).await?;
        names.sort();
        Ok(names)
    }

    pub async fn read(&self, version: &Version, range: Range<u64>) -> Result<Option<Bytes>> {
        if range.is_empty() {
            Ok(Some(Bytes::new()))
        } else {
            with_retries(|| self.store.read(version, range.clone())).await
        }
    }

    pub async fn create(
        &self,
        path: &str,
        bytes: Bytes,
        retention: Retention,
    ) -> Result<crate::store::Created> {
        with_retries(|| {
            self.store
                .create(path, bytes.clone(), Digest::of(&bytes), retention)
        })
        .await
    }

    /// As [`Self::create`], for bytes whose digest is known.
    pub async fn store(
        &self,
        object: &Object,
        bytes: Bytes,
        mode: LockMode,
    ) -> Result<crate::store::Created> {
        let retention = Retention {
            mode,
            until: object.expires,
        };
        with_retries(|| {
            self.store
                .create(&object.path, bytes.clone(), object.sha256, retention)
        })
        .await
    }

    pub async fn delete(&self, version: &Version) -> Result<()> {
        with_retries(|| self.store.delete(version)).await
    }

    pub async fn hold(&self, version: &Version, is_on: bool) -> Result<()> {
        with_retries(|| self.store.hold(version, is_on)).await
    }

    /// The version that matches the object's signed digest.
    pub async fn find(
        &self,
        object: &Object,
        versions: &[Version],
    ) -> Result<Option<(Version, Bytes)>> {
        for version in candidates(object, versions) {
            let bytes = self.read(version, 0..object.size).await?;
            if let Some(bytes) = bytes.filter(|bytes| Digest::of(bytes) == object.sha256) {
                return Ok(Some((version.clone(), bytes)));
            }
        }
        Ok(None)
    }

    pub async fn fetch(&self, object: &Object) -> Result<Option<Bytes>> {
        Ok(self
            .find(object, &self.versions(&object.path).await?)
            .await?
            .map(|(_, bytes)| bytes))
    }

    /// The objects' bytes, in order. They are looked for in `listing` first.
    pub fn fetch_all<'a, I: IntoIterator<Item = &'a Object>>(
        &self,
        objects: I,
        listing: &Listing,
    ) -> impl Stream<Item = Result<Option<Bytes>>> + Send + Unpin + use<I> {
        let tasks = objects.into_iter().map(|object| {
            let (archive, object, versions) = (
                self.clone(),
                object.clone(),
                listing.get(&object.path).cloned(),
            );
            async move {
                match versions {
                    Some(versions) => Ok(archive
                        .find(&object, &versions)
                        .await?
                        .map(|(_, bytes)| bytes)),
                    None => archive.fetch(&object).await,
                }
            }
        });
        self.each(tasks.collect()).boxed()
    }

    /// By digest. Those that can't be found are left out.
    pub async fn policies(&self, copies: &[Object]) -> Result<BTreeMap<Digest, Policy>> {
        let mut policies = BTreeMap::new();
        for copy in copies.iter().rev() {
            if !policies.contains_key(&copy.sha256) {
                let policy = self
                    .fetch(copy)
                    .await?
                    .and_then(|file| serde_json::from_slice(&file).ok());
                policies.extend(policy.map(|policy| (copy.sha256, policy)));
            }
        }
        Ok(policies)
    }

    /// Every signed file is opened here, wherever its bytes were found. A retired key counts only up to saved heads.
    pub fn open_file<T: DeserializeOwned>(
        &self,
        path: &str,
        file: &[u8],
        role: Role,
    ) -> Result<Signed<T>, SignatureError> {
        let signed = signed::open(path, file, role, &self.keys)?;
        if signed.is_retired && !self.heads.covers(path) {
            return Err(SignatureError::Retired);
        }
        Ok(signed)
    }

    /// Listings give the newest version first, and the oldest valid one counts.
    async fn open<T: DeserializeOwned>(
        &self,
        path: String,
        versions: Vec<Version>,
        role: Role,
    ) -> Result<Opened<T>> {
        let mut valid = Err(SignatureError::Absent);
        for version in versions
            .into_iter()
            .rev()
            .filter(|version| version.kind != VersionKind::DeleteMarker)
        {
            let is_readable =
                version.kind == VersionKind::Object && version.size <= MAX_SIGNED_BYTES;
            let Some(file) = self
                .read(&version, 0..if is_readable { version.size } else { 0 })
                .await?
            else {
                continue;
            };
            valid = self
                .open_file(&path, &file, role)
                .map(|signed| (signed, version));
            if valid.is_ok() {
                break;
            }
        }
        Ok(Opened { path, valid })
    }

    pub fn open_all<T: DeserializeOwned + Send + 'static>(
        &self,
        listing: Listing,
        role: Role,
    ) -> impl Stream<Item = Result<Opened<T>>> + Send + use<T> {
        let tasks = listing.into_iter().map(|(path, versions)| {
            let archive = self.clone();
            async move { archive.open(path, versions, role).await }
        });
        self.each(tasks.collect()).boxed()
    }

    pub async fn manifests(&self, listing: Listing) -> Result<Vec<Opened<Manifest>>> {
        let mut all: Vec<Opened<Manifest>> =
            self.open_all(listing, Role::Writer).try_collect().await?;
        for Opened { path, valid } in &mut all {
            if valid
                .as_ref()
                .is_ok_and(|(signed, _)| !stays_in_own_paths(path, &signed.body))
            {
                *valid = Err(SignatureError::Misplaced);
            }
        }
        Ok(all)
    }
}

/// A writer's key must not reach into another chain's folder, or vouch for what only a maintainer may store.
fn stays_in_own_paths(path: &str, manifest: &Manifest) -> bool {
    let is_in_its_place =
        ManifestPath::parse(path).is_some_and(|path| path.place() == manifest.place());

    // An archiver's objects are named after the claim that comes before their manifest.
    let mut named_by = manifest.sequence;
    if manifest.follows_its_objects() {
        named_by = named_by.previous().unwrap_or(named_by);
    }
    let is_own_object = |object: &Object| match &object.rows {
        Some(rows) => rows
            .object_path(&manifest.writer, named_by)
            .includes(&object.path),
        None => false,
    };
    let is_policy =
        |copy: &Object| layout::is_inside(&copy.path, layout::POLICIES) && copy.rows.is_none();

    is_in_its_place
        && manifest.writer.is_for_writers()
        && manifest.objects.iter().all(is_own_object)
        && manifest.policies.iter().all(is_policy)
}

/// The versions that could be the object, oldest first.
pub fn candidates<'a>(object: &Object, versions: &'a [Version]) -> Vec<&'a Version> {
    versions
        .iter()
        .rev()
        .filter(|version| version.kind == VersionKind::Object && version.size == object.size)
        .collect()
}
