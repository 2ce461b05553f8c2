//! A store in memory, with a clock that can be set and requests that can fail.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use auditsink::digest::Digest;
use auditsink::display::Row;
use auditsink::policy::LockMode;
use auditsink::store::{Created, Keep, Result, Retention, Store, StoreError, Version, VersionKind};
use bytes::Bytes;
use jiff::SignedDuration;

use super::disk::Fuse;

#[derive(Clone, Copy)]
pub enum Fault {
    Refused,
    /// The object is stored, and the caller isn't told.
    ReplyLost,
}

#[derive(Clone)]
pub struct Memory {
    pub objects: Arc<Mutex<BTreeMap<String, Bytes>>>,
    /// For the next writes, in order.
    pub faults: Arc<Mutex<VecDeque<Fault>>>,
    pub fuse: Arc<Fuse>,
    pub skew: SignedDuration,
    /// The paths under the store's own hold. `None` if it refuses holds.
    pub held: Arc<Mutex<Option<BTreeSet<String>>>>,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            objects: Arc::default(),
            faults: Arc::default(),
            fuse: Arc::default(),
            skew: SignedDuration::ZERO,
            held: Arc::new(Mutex::new(Some(BTreeSet::new()))),
        }
    }
}

impl Memory {
    pub fn objects(&self) -> MutexGuard<'_, BTreeMap<String, Bytes>> {
        self.objects.lock().unwrap()
    }

    /// With its own objects, and no faults.
    pub fn copy(&self) -> Self {
        Self {
            objects: Arc::new(self.objects().clone().into()),
            ..Self::default()
        }
    }

    pub fn paths(&self, prefix: &str) -> Vec<String> {
        self.objects()
            .keys()
            .filter(|path| path.starts_with(prefix))
            .cloned()
            .collect()
    }

    /// What a plain Parquet reader sees.
    pub fn rows(&self, table: &str) -> Vec<Row> {
        self.paths(&format!("tables/{table}/"))
            .iter()
            .flat_map(|path| super::parquet_rows(self.objects()[path].clone()))
            .collect()
    }

    fn step(&self) -> Result<()> {
        if self.fuse.step() {
            Ok(())
        } else {
            Err(StoreError::Setup("the process has died".into()))
        }
    }
}

#[async_trait]
impl Store for Memory {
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
        self.step()?;
        let (fault, unavailable) = (self.faults.lock().unwrap().pop_front(), || {
            StoreError::Unavailable("injected".into())
        });
        if let Some(Fault::Refused) = fault {
            return Err(unavailable());
        }
        let created = if self.objects().contains_key(path) {
            Created::Exists
        } else {
            Created::New
        };
        self.objects().entry(path.to_owned()).or_insert(bytes);
        self.step()?;
        fault.map_or(Ok(created), |_| Err(unavailable()))
    }

    async fn list(&self, prefix: &str, keep: Keep) -> Result<Vec<Version>> {
        let version = |(path, bytes): (&String, &Bytes)| Version {
            path: path.clone(),
            id: None,
            size: bytes.len() as u64,
            is_current: true,
            kind: VersionKind::Object,
        };
        Ok(self
            .objects()
            .iter()
            .filter(|(path, _)| path.starts_with(prefix))
            .map(version)
            .filter(&*keep)
            .collect())
    }

    async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let names: BTreeSet<_> = self
            .paths(folder)
            .iter()
            .filter_map(|path| Some(path[folder.len()..].split_once('/')?.0.to_owned()))
            .collect();
        Ok(names.into_iter().collect())
    }

    async fn read(&self, version: &Version, range: Range<u64>) -> Result<Option<Bytes>> {
        Ok(self
            .objects()
            .get(&version.path)
            .map(|bytes| bytes.slice(range.start as usize..range.end as usize)))
    }

    async fn delete(&self, version: &Version) -> Result<()> {
        self.step()?;
        self.objects().remove(&version.path);
        Ok(())
    }

    async fn hold(&self, version: &Version, is_on: bool) -> Result<()> {
        let mut held = self.held.lock().unwrap();
        let held = held.as_mut().ok_or(StoreError::Denied("no holds".into()))?;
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
