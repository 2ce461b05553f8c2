//! Shows that a pod came and went while no agent ran. Its folder is gone, but the log root's own
//! time has moved.
//!
//! That time gives only the root's last change. So where another pod's folder has gone too, or was
//! made later, nothing shows.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::digest::Digest;

/// How long after its birth a folder may have been put in its place.
const PLACED_WITHIN: Duration = Duration::from_secs(1);

/// The pod log root at one moment. Its fields are stored in the spool.
#[derive(Clone, Serialize, Deserialize)]
pub struct PodFolders {
    /// The root's time of change. No name is newer than it.
    modified: SystemTime,
    /// Checksums of the folders' names, since most are of pods that no policy binds.
    names: BTreeSet<u32>,
}

fn checksum(name: &OsStr) -> u32 {
    Digest::of(name.as_encoded_bytes()).checksum()
}

impl PodFolders {
    /// Lists the root, or returns `known` if the root has not changed since that was read.
    pub fn list(root: &Path, known: Option<Self>) -> io::Result<Self> {
        let modified = root.metadata()?.modified()?;
        if let Some(known) = known
            && known.modified == modified
        {
            return Ok(known);
        }

        let mut names = BTreeSet::new();
        for entry in root.read_dir()? {
            names.insert(checksum(&entry?.file_name()));
        }
        // The time is taken again, in case a folder was made during the listing.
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
            if modified <= birth + PLACED_WITHIN {
                return Ok(false);
            }
        }
        Ok(vanished.is_empty())
    }
}
