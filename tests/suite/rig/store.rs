//! A store in memory, with a clock that can be set and requests that can fail.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use auditsink::digest::Digest;
use auditsink::display::Row;
use auditsink::policy::LockMode;
use auditsink::store::{
    Created, Result, Retention, Store, StoreError, Version, VersionFilter, VersionKind,
};
use bytes::Bytes;
use jiff::SignedDuration;

use super::disk::Fuse;
use super::parquet_rows;

/// A way for one write to fail.
#[derive(Clone, Copy)]
pub enum StoreFault {
    /// Nothing is stored.
    Refused,
    /// The object is stored, and the caller isn't told.
    ReplyLost,
}

/// It runs on a thread of its own, so it may use the store too.
pub type Interjection = Box<dyn FnOnce() + Send>;

/// A store with one version of each file and no object lock. Clones share all but the skew.
#[derive(Clone)]
pub struct MemoryStore {
    /// Every file, by its path.
    pub objects: Arc<Mutex<BTreeMap<String, Bytes>>>,
    /// The faults of the next writes, in order.
    pub faults: Arc<Mutex<VecDeque<StoreFault>>>,
    /// A delete is one of its steps. A write is two, one before it takes effect and one after.
    pub fuse: Arc<Fuse>,
    /// How far the store's clock is ahead of its client's.
    pub skew: SignedDuration,
    /// The paths under the store's own hold. `None` if it refuses holds.
    pub held: Arc<Mutex<Option<BTreeSet<String>>>>,
    /// What another process does just after the next delete.
    pub after_delete: Arc<Mutex<Option<Interjection>>>,
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self {
            objects: Arc::default(),
            faults: Arc::default(),
            fuse: Arc::default(),
            skew: SignedDuration::ZERO,
            held: Arc::new(Mutex::new(Some(BTreeSet::new()))),
            after_delete: Arc::default(),
        }
    }
}

impl MemoryStore {
    /// Every file, for a test to read or tamper with.
    pub fn objects(&self) -> MutexGuard<'_, BTreeMap<String, Bytes>> {
        self.objects.lock().unwrap()
    }

    /// A store with its own copy of the files, and no faults.
    pub fn copy(&self) -> Self {
        let objects = self.objects().clone();
        Self {
            objects: Arc::new(Mutex::new(objects)),
            ..Self::default()
        }
    }

    /// The paths that start with `prefix`, sorted.
    pub fn paths(&self, prefix: &str) -> Vec<String> {
        self.objects()
            .keys()
            .filter(|path| path.starts_with(prefix))
            .cloned()
            .collect()
    }

    /// The bytes of a file that must be there.
    pub fn file(&self, path: &str) -> Bytes {
        self.objects()[path].clone()
    }

    /// Stores a file, over whatever is there.
    pub fn overwrite(&self, path: &str, file: impl Into<Bytes>) {
        self.objects().insert(path.to_owned(), file.into());
    }

    /// Deletes a file, if it is there.
    pub fn remove(&self, path: &str) {
        self.objects().remove(path);
    }

    /// Deletes every file whose path starts with `prefix`.
    pub fn remove_under(&self, prefix: &str) {
        self.objects().retain(|path, _| !path.starts_with(prefix));
    }

    /// Runs `work` while these files are missing, as if they arrived only after it.
    pub fn without<T>(&self, paths: &[String], work: impl FnOnce() -> T) -> T {
        let mut late = Vec::new();
        for path in paths {
            late.push(self.objects().remove_entry(path).unwrap());
        }

        let outcome = work();
        self.objects().extend(late);
        outcome
    }

    /// Has one more of the coming writes fail.
    pub fn inject(&self, fault: StoreFault) {
        self.faults.lock().unwrap().push_back(fault);
    }

    /// The rows of a table, as a plain Parquet reader sees them.
    pub fn rows(&self, table: &str) -> Vec<Row> {
        let mut rows = Vec::new();
        for path in self.paths(&format!("tables/{table}/")) {
            rows.extend(parquet_rows(self.file(&path)));
        }
        rows
    }

    fn durable_step(&self) -> Result<()> {
        if self.fuse.step() {
            Ok(())
        } else {
            Err(StoreError::Setup("the process has died".into()))
        }
    }

    fn insert_if_absent(&self, path: &str, bytes: Bytes) -> Created {
        let mut objects = self.objects();
        if objects.contains_key(path) {
            return Created::Exists;
        }
        objects.insert(path.to_owned(), bytes);
        Created::New
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn check_lock(&self, _: LockMode, _: SignedDuration) -> Result<()> {
        Ok(())
    }

    fn skew(&self) -> SignedDuration {
        self.skew
    }

    async fn create(
        &self,
        path: &str,
        bytes: Bytes,
        digest: Digest,
        _: Retention,
    ) -> Result<Created> {
        assert_eq!(Digest::of(&bytes), digest, "{path}");

        self.durable_step()?;
        let fault = self.faults.lock().unwrap().pop_front();
        if let Some(StoreFault::Refused) = fault {
            return Err(StoreError::Unavailable("injected".into()));
        }

        let created = self.insert_if_absent(path, bytes);

        self.durable_step()?;
        if let Some(StoreFault::ReplyLost) = fault {
            return Err(StoreError::Unavailable("injected".into()));
        }
        Ok(created)
    }

    async fn list(&self, prefix: &str, keep: VersionFilter) -> Result<Vec<Version>> {
        let mut versions = Vec::new();
        for (path, bytes) in self.objects().iter() {
            if !path.starts_with(prefix) {
                continue;
            }
            let version = Version {
                path: path.clone(),
                id: None,
                size: bytes.len() as u64,
                is_current: true,
                kind: VersionKind::Object,
            };
            if keep(&version) {
                versions.push(version);
            }
        }
        Ok(versions)
    }

    async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let mut names = BTreeSet::new();
        for path in self.paths(folder) {
            if let Some((name, _)) = path[folder.len()..].split_once('/') {
                names.insert(name.to_owned());
            }
        }
        Ok(Vec::from_iter(names))
    }

    async fn read(&self, version: &Version, range: Range<u64>) -> Result<Option<Bytes>> {
        let range = range.start as usize..range.end as usize;
        let objects = self.objects();
        Ok(objects.get(&version.path).map(|bytes| bytes.slice(range)))
    }

    async fn delete(&self, version: &Version) -> Result<()> {
        self.durable_step()?;
        self.remove(&version.path);

        let interjection = self.after_delete.lock().unwrap().take();
        if let Some(interjection) = interjection {
            std::thread::spawn(interjection).join().unwrap();
        }
        Ok(())
    }

    async fn hold(&self, version: &Version, is_on: bool) -> Result<()> {
        let mut held = self.held.lock().unwrap();
        let Some(held) = held.as_mut() else {
            return Err(StoreError::Denied("no holds".into()));
        };

        if is_on {
            held.insert(version.path.clone());
        } else {
            held.remove(&version.path);
        }
        Ok(())
    }

    fn is_remote(&self) -> bool {
        false
    }
}
