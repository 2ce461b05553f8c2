//! Shows that a pod came and went while no agent ran. Its folder is gone, but the log root's own time has moved.
//!
//! That time gives only the root's last change. So where another pod's folder has gone too, or was made later, nothing
//! shows.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::digest::Digest;

/// How long after its birth a folder may have been put in its place.
const PLACING: Duration = Duration::from_secs(1);

/// The pod log root at one moment.
#[derive(Clone, Serialize, Deserialize)]
pub struct PodFolders {
    modified: SystemTime,
    /// Checksums of the folders' names, since most are of pods that no policy binds.
    names: BTreeSet<u32>,
}

fn checksum(name: &OsStr) -> u32 {
    Digest::of(name.as_encoded_bytes()).checksum()
}

impl PodFolders {
    /// `known` saves the listing if the root has not changed since.
    pub fn read(root: &Path, known: Option<Self>) -> io::Result<Self> {
        let modified = root.metadata()?.modified()?;
        if let Some(known) = known.filter(|known| known.modified == modified) {
            return Ok(known);
        }

        let mut names = BTreeSet::new();
        for entry in root.read_dir()? {
            names.insert(checksum(&entry?.file_name()));
        }
        // Taken again, so that no name is newer than it.
        let modified = root.metadata()?.modified()?;
        Ok(Self { modified, names })
    }

    /// Whether the root has changed since, in a way that no folder's coming or going explains.
    pub fn has_unexplained_change(&self, root: &Path) -> io::Result<bool> {
        let modified = root.metadata()?.modified()?;
        if modified == self.modified {
            return Ok(false);
        }

        let mut vanished = self.names.clone();
        for entry in root.read_dir()? {
            let entry = entry?;
            if vanished.remove(&checksum(&entry.file_name())) {
                continue;
            }
            // Not every file system keeps a birth time.
            let birth = entry.metadata()?.created().unwrap_or(modified);
            if modified <= birth + PLACING {
                return Ok(false);
            }
        }
        Ok(vanished.is_empty())
    }
}
