//! The end of each chain, kept outside the archive: a chain can't show that its own tail was removed.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::format::ids::{Sequence, WriterId};
use crate::format::layout::{self, ManifestPath};
use crate::format::signed::FORMAT;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub sequence: Sequence,
    pub digest: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heads {
    format: u32,
    pub heads: BTreeMap<WriterId, Head>,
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
    pub fn read(path: &Path) -> io::Result<Self> {
        let heads: Self =
            serde_json::from_str(crate::text::without_bom(&std::fs::read_to_string(path)?))?;
        if heads.format == FORMAT {
            Ok(heads)
        } else {
            Err(io::Error::other("its format is unknown; upgrade auditsink"))
        }
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        let mut file =
            tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
        writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    }

    /// Whether the manifest at `path` is at or before its chain's head.
    pub fn covers(&self, path: &str) -> bool {
        match ManifestPath::parse(path) {
            Some(place) => self
                .heads
                .get(&place.writer)
                .is_some_and(|head| place.sequence <= head.sequence),
            None => self
                .heads
                .get(&WriterId::maintainer())
                .is_some_and(|head| *path <= *layout::ledger_entry(head.sequence)),
        }
    }
}
