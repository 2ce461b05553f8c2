//! Lists the log files of one container or followed path, oldest first, without opening them.
//!
//! Three kinds of program rotate them, each with its own names:
//!
//! - The kubelet renames `0.log` to `0.log.STAMP`, and later compresses that to `0.log.STAMP.gz`.
//! - Docker makes `0.log` a link, and rotates the link's target to `.1`, then `.2[.gz]`.
//! - A followed file's rotated names are whatever the policy's globs match.

use std::ffi::OsString;
use std::fs::DirEntry;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::binding::{FollowedPath, folder_of};

/// Rotated files that are packed in a way that the agent can't read, or are still being written.
const UNREADABLE_ENDINGS: [&str; 5] = [".bz2", ".xz", ".zst", ".zip", ".tmp"];

/// A log file as its folder shows it.
///
/// The order of the fields sorts these oldest first, and a file before its compressed copy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LogFileName {
    /// The container's restart count. It is 0 for a followed file.
    pub restart: u32,
    /// Whether this is the name that is being written to.
    pub is_live: bool,
    /// Orders the rotated files that have no stamp, lowest first.
    rank: i64,
    /// The kubelet's time stamp for a rotated file, which stays the same when it is compressed.
    pub stamp: Option<String>,
    /// Never true of a live file, whatever its name.
    pub is_gz: bool,
    pub path: PathBuf,
    pub inode: u64,
}

impl LogFileName {
    fn live(entry: &DirEntry, restart: u32) -> Self {
        Self {
            restart,
            is_live: true,
            rank: 0,
            stamp: None,
            is_gz: false,
            path: entry.path(),
            inode: entry.ino(),
        }
    }

    fn rotated(entry: &DirEntry, restart: u32, rank: i64, stamp: Option<String>) -> Self {
        let path = entry.path();
        Self {
            restart,
            is_live: false,
            rank,
            stamp,
            is_gz: path.extension() == Some("gz".as_ref()),
            path,
            inode: entry.ino(),
        }
    }

    /// Whether two rotated files of one restart are the same log, as a file and its compressed
    /// copy are.
    pub fn is_same_generation(&self, other: &Self) -> bool {
        self.rank == other.rank && self.stamp == other.stamp
    }

    /// Whether `other` is this name with `.gz` added.
    pub fn compresses_to(&self, other: &Self) -> bool {
        self.path.with_added_extension("gz") == other.path
    }

    /// The parts of the name that compressing the file doesn't change.
    pub fn kubelet_name(&self) -> KubeletName {
        KubeletName {
            restart: self.restart,
            stamp: self.stamp.clone(),
        }
    }
}

/// The parts of `RESTART.log` or `RESTART.log.STAMP[.gz]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct KubeletName {
    restart: u32,
    /// `None` for the live file.
    stamp: Option<String>,
}

impl KubeletName {
    /// Returns `None` for any other name, such as that of a file that is being compressed.
    pub fn parse(name: &str) -> Option<Self> {
        let (restart, suffix) = name.split_once(".log")?;
        let restart = restart.parse().ok()?;
        if suffix.is_empty() {
            return Some(Self {
                restart,
                stamp: None,
            });
        }

        let stamp = suffix.strip_prefix('.')?;
        let stamp = stamp.strip_suffix(".gz").unwrap_or(stamp);
        let is_stamp_byte = |byte: u8| byte.is_ascii_digit() || byte == b'-';
        if stamp.is_empty() || !stamp.bytes().all(is_stamp_byte) {
            return None;
        }
        Some(Self {
            restart,
            stamp: Some(stamp.to_owned()),
        })
    }

    fn of_entry(entry: &DirEntry) -> Option<Self> {
        Self::parse(entry.file_name().to_str()?)
    }

    /// Whether this is the name that is being written to.
    pub fn is_live(&self) -> bool {
        self.stamp.is_none()
    }
}

/// Lists the logs in a container's folder.
pub(super) fn list_container(folder: &Path) -> io::Result<Vec<LogFileName>> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let Some(KubeletName { restart, stamp }) = KubeletName::of_entry(&entry) else {
            continue;
        };

        if stamp.is_some() {
            names.push(LogFileName::rotated(&entry, restart, 0, stamp));
        } else if entry.file_type()?.is_symlink() {
            names.extend(list_docker(&entry.path(), restart)?);
        } else {
            names.push(LogFileName::live(&entry, restart));
        }
    }
    names.sort();
    Ok(names)
}

/// Lists the target of Docker's link, and the rotated files beside it.
fn list_docker(link: &Path, restart: u32) -> io::Result<Vec<LogFileName>> {
    let target = link.with_file_name(std::fs::read_link(link)?);

    let mut names = Vec::new();
    for entry in entries_of(folder_of(&target))? {
        let Some(suffix) = suffix_after(&target, &entry) else {
            continue;
        };
        if suffix.is_empty() {
            names.push(LogFileName::live(&entry, restart));
        } else if let Some(age) = docker_age(&suffix) {
            names.push(LogFileName::rotated(&entry, restart, -age, None));
        }
    }
    Ok(names)
}

/// The number in a suffix such as `.2.gz`, which is higher for an older file.
fn docker_age(suffix: &str) -> Option<i64> {
    let number = suffix.strip_prefix('.')?.trim_end_matches(".gz");
    number.parse().ok()
}

/// Lists a followed file and its rotated files.
pub(super) fn list_followed(followed: &FollowedPath) -> io::Result<Vec<LogFileName>> {
    let own_folder = folder_of(&followed.path);

    let mut names = Vec::new();
    for entry in entries_of(own_folder)? {
        if suffix_after(&followed.path, &entry).is_some_and(|suffix| suffix.is_empty()) {
            names.push(LogFileName::live(&entry, 0));
        }
    }

    for (folder, globs) in &followed.rotated {
        for entry in entries_of(folder)? {
            let name = entry.file_name();
            let is_live = folder == own_folder && followed.path.file_name() == Some(&name);
            let is_rotated = !is_live && globs.iter().any(|glob| glob.is_match(&name));
            if !is_rotated || has_unreadable_ending(&name.to_string_lossy()) {
                continue;
            }

            // Names say nothing of age here: logrotate counts up, and lumberjack uses dates.
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            let whole_seconds = metadata.mtime().saturating_mul(1_000_000_000);
            let modified = whole_seconds.saturating_add(metadata.mtime_nsec());
            names.push(LogFileName::rotated(&entry, 0, modified, None));
        }
    }
    names.sort();
    Ok(names)
}

fn has_unreadable_ending(name: &str) -> bool {
    let mut endings = UNREADABLE_ENDINGS.iter();
    endings.any(|ending| name.ends_with(ending))
}

/// A folder that is not there has no entries.
fn entries_of(folder: &Path) -> io::Result<Vec<DirEntry>> {
    match std::fs::read_dir(folder) {
        Ok(entries) => entries.collect(),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// What follows the name of `file` in the entry's name, if that starts with it.
fn suffix_after(file: &Path, entry: &DirEntry) -> Option<String> {
    let prefix = file.file_name().unwrap_or_default().to_string_lossy();
    let name = entry.file_name();
    let name = name.to_string_lossy();
    name.strip_prefix(&*prefix).map(str::to_owned)
}

/// What a folder with no log in it tells of its past.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EmptyFolder {
    /// Something was put into it, and has gone again.
    Emptied,
    /// It has not changed since it was made, as far as the file system's clock can tell.
    Untouched,
    /// The file system keeps no time of birth, or something is in the folder after all.
    Unknown,
}

impl EmptyFolder {
    /// Looks at a folder in which a listing found no log.
    pub(super) fn examine(folder: &Path) -> Self {
        // The times come first, so that a log that is made meanwhile is not taken for one that has
        // gone.
        let Ok(metadata) = folder.metadata() else {
            return Self::Unknown;
        };
        let (Ok(born), Ok(modified)) = (metadata.created(), metadata.modified()) else {
            return Self::Unknown;
        };

        let entries = folder.read_dir();
        let is_empty = entries.is_ok_and(|mut entries| entries.next().is_none());
        if !is_empty {
            Self::Unknown
        } else if born == modified {
            Self::Untouched
        } else {
            Self::Emptied
        }
    }
}

/// Finds something in a container's folder that has a live log's name and is no file, such as a
/// link to a folder that is not mounted.
pub(super) fn non_file_in_container(folder: &Path) -> Option<OsString> {
    for entry in folder.read_dir().ok()?.flatten() {
        let is_live = KubeletName::of_entry(&entry).is_some_and(|name| name.is_live());
        if is_live && !entry.path().is_file() && entry.file_type().is_ok_and(|kind| !kind.is_file())
        {
            return Some(entry.file_name());
        }
    }
    None
}

/// The name of a followed path, if something is there that is no file.
pub(super) fn non_file_at(path: &Path) -> Option<OsString> {
    if path.metadata().ok()?.is_file() {
        return None;
    }
    path.file_name().map(OsString::from)
}
