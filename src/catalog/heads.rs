//! The last manifest of each chain, saved outside the archive.
//!
//! Each manifest holds the digest of the one before, so a chain shows a manifest that is missing
//! from its middle. It can't show that its own end was removed. Saved heads do.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::format::ids::{Sequence, WriterId};
use crate::format::layout::{self, ManifestPath};
use crate::format::signed::FORMAT;
use crate::text::without_bom;

/// The last manifest of a chain, or the last entry of the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChainHead {
    /// Its place in its chain.
    pub sequence: Sequence,
    /// The digest of its whole file.
    pub digest: Digest,
}

/// The file that `verify --save-heads` writes. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heads {
    format: u32,
    /// By writer. The ledger's head is under [`WriterId::maintainer`].
    pub heads: BTreeMap<WriterId, ChainHead>,
}

impl Default for Heads {
    fn default() -> Self {
        Self {
            format: FORMAT,
            heads: BTreeMap::new(),
        }
    }
}

impl Heads {
    /// Reads a file of saved heads.
    pub fn read(path: &Path) -> io::Result<Self> {
        let text = std::fs::read_to_string(path)?;
        let heads: Self = serde_json::from_str(without_bom(&text))?;
        if heads.format != FORMAT {
            return Err(io::Error::other("its format is unknown; upgrade auditsink"));
        }
        Ok(heads)
    }

    /// Replaces the file in one step, so that a crash leaves the earlier heads whole.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let absolute = std::path::absolute(path)?;
        let folder = absolute.parent().unwrap_or(path);

        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }

    /// Whether the manifest or ledger entry at `path` is at or before its chain's head.
    pub(super) fn includes(&self, path: &str) -> bool {
        if let Some(manifest) = ManifestPath::parse(path) {
            let head = self.heads.get(&manifest.writer);
            return head.is_some_and(|head| manifest.sequence <= head.sequence);
        }

        // The paths of ledger entries sort as their sequences do.
        let head = self.heads.get(&WriterId::maintainer());
        head.is_some_and(|head| path <= layout::ledger_entry(head.sequence).as_str())
    }
}
