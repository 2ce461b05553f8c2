//! The versions that were stored when verification began, and that nothing has accounted for yet.
//!
//! An archive can have more files than memory has room for names. So each version is kept as a
//! 64-bit hash. The hash's key is random, so nobody can choose a name that collides with another.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::catalog::ArchiveClient;
use crate::progress::SharedMeter;
use crate::store::{Result, Version};

/// A set of versions. It shrinks as verification goes on, and so it drives the progress meter.
pub(super) struct UnaccountedVersions {
    key: RandomState,
    /// The store calls back from its listing, perhaps on another thread.
    hashes: Mutex<HashSet<u64>>,
    progress: SharedMeter,
}

impl UnaccountedVersions {
    /// Lists the whole archive.
    pub async fn list(archive: &ArchiveClient, progress: &SharedMeter) -> Result<Arc<Self>> {
        let versions = Arc::new(Self {
            key: RandomState::new(),
            hashes: Mutex::default(),
            progress: progress.clone(),
        });

        // The listing itself keeps nothing.
        let for_listing = versions.clone();
        let keep = move |version: &Version| {
            for_listing.insert(version);
            false
        };
        archive.list_where("", Arc::new(keep)).await?;
        Ok(versions)
    }

    pub fn is_empty(&self) -> bool {
        self.hashes().is_empty()
    }

    pub fn contains(&self, path: &str, id: Option<&str>) -> bool {
        let hash = self.hash(path, id);
        self.hashes().contains(&hash)
    }

    /// Takes the versions out of the set.
    pub fn account_for(&self, versions: &[Version]) {
        for version in versions {
            let hash = self.hash(&version.path, version.id.as_deref());
            let was_unaccounted = self.hashes().remove(&hash);
            if was_unaccounted {
                self.progress.add_done(version.size);
            }
        }
    }

    /// A listing that is retried gives some versions twice.
    fn insert(&self, version: &Version) {
        let hash = self.hash(&version.path, version.id.as_deref());
        let is_new = self.hashes().insert(hash);
        if is_new {
            self.progress.add_total(version.size);
        }
    }

    fn hash(&self, path: &str, id: Option<&str>) -> u64 {
        self.key.hash_one((path, id))
    }

    fn hashes(&self) -> MutexGuard<'_, HashSet<u64>> {
        self.hashes.lock().expect("no holder panics")
    }
}
