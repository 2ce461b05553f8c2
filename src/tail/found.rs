//! Lists and opens the files of one container or followed path, while they are being rotated.

use std::ffi::OsString;
use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use flate2::read::MultiGzDecoder;
use rustix::fs::OFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::binding::Followed;

/// A rotation takes a few steps, so a listing settles within a few tries.
const TRIES: usize = 20;
/// Rotated files that are packed in a way that the agent can't read, or are still being written.
const UNREADABLE_ENDINGS: [&str; 5] = [".bz2", ".xz", ".zst", ".zip", ".tmp"];

/// Numbers are reused within milliseconds, so a match alone proves nothing unless the file is held open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Inode {
    number: u64,
    born: Option<SystemTime>,
}

impl Inode {
    /// `None` if the file system doesn't tell.
    pub fn born(&self) -> Option<SystemTime> {
        self.born
    }

    /// False if the file system doesn't tell. Within one tick of its clock, it gives out numbers in order.
    pub fn is_older_than(&self, other: &Self) -> bool {
        self.born.is_some() && (self.born, self.number) < (other.born, other.number)
    }
}

/// A log file as its folder shows it. These sort oldest first, and a file before its compressed copy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub restart: u32,
    pub is_live: bool,
    rank: i64,
    /// The kubelet's time stamp for a rotated file, which stays the same when it is compressed.
    pub stamp: Option<String>,
    pub is_gz: bool,
    pub path: PathBuf,
    pub inode: u64,
}

pub struct Found {
    pub(super) name: Name,
    pub(super) inode: Inode,
    file: Arc<File>,
}

impl Name {
    fn new(
        entry: &std::fs::DirEntry,
        restart: u32,
        rank: Option<i64>,
        stamp: Option<&str>,
    ) -> Self {
        let (path, stamp) = (entry.path(), stamp.map(str::to_owned));
        let is_gz = rank.is_some() && path.extension() == Some("gz".as_ref());
        Self {
            restart,
            is_live: rank.is_none(),
            rank: rank.unwrap_or(0),
            stamp,
            is_gz,
            path,
            inode: entry.ino(),
        }
    }

    /// The same for a rotated file and its compressed copy.
    pub fn generation(&self) -> (i64, Option<&str>) {
        (self.rank, self.stamp.as_deref())
    }
}

/// `N.log` or `N.log.STAMP[.gz]`, as the restart count and the stamp.
pub(super) fn parse_name(name: &str) -> Option<(u32, Option<&str>)> {
    let (restart, rest) = name.split_once(".log")?;
    let stamp = rest
        .strip_prefix('.')
        .map(|stamp| stamp.strip_suffix(".gz").unwrap_or(stamp));
    let is_stamp =
        |stamp: &str| !stamp.is_empty() && stamp.bytes().all(|c| c.is_ascii_digit() || c == b'-');
    (rest.is_empty() || stamp.is_some_and(is_stamp)).then_some((restart.parse().ok()?, stamp))
}

pub(super) fn list_container(folder: &Path) -> io::Result<Vec<Name>> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let file_name = entry.file_name();
        let Some((restart, stamp)) = file_name.to_str().and_then(parse_name) else {
            continue;
        };
        if stamp.is_none() && entry.file_type()?.is_symlink() {
            names.extend(list_docker(&entry.path(), restart)?);
        } else {
            names.push(Name::new(&entry, restart, stamp.map(|_| 0), stamp));
        }
    }
    names.sort();
    Ok(names)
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

pub(super) fn examine_empty(folder: &Path) -> EmptyFolder {
    // The times first, so that a log which is made meanwhile is not taken for one that has gone.
    let times = folder
        .metadata()
        .and_then(|about| Ok((about.created()?, about.modified()?)));
    let is_empty = folder
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_none());
    match times {
        Ok((born, changed)) if is_empty && born == changed => EmptyFolder::Untouched,
        Ok(_) if is_empty => EmptyFolder::Emptied,
        _ => EmptyFolder::Unknown,
    }
}

/// Something that is no file and has a live log's name, such as a link to a folder that is not mounted. `path` is a
/// container's folder, or a followed file.
pub(super) fn false_log(path: &Path, is_container: bool) -> Option<OsString> {
    if !is_container {
        let is_false = path.metadata().is_ok_and(|about| !about.is_file());
        return path.file_name().filter(|_| is_false).map(OsString::from);
    }
    let entry = path.read_dir().ok()?.flatten().find(|entry| {
        let is_live = matches!(
            entry.file_name().to_str().and_then(parse_name),
            Some((_, None))
        );
        is_live && !entry.path().is_file() && entry.file_type().is_ok_and(|kind| !kind.is_file())
    })?;
    Some(entry.file_name())
}

/// Docker rotates the link's target itself, to `.1`, then `.2[.gz]`.
fn list_docker(link: &Path, restart: u32) -> io::Result<Vec<Name>> {
    let target = link.with_file_name(std::fs::read_link(link)?);
    siblings(&target, |entry, suffix| match suffix? {
        "" => Some(Name::new(entry, restart, None, None)),
        suffix => {
            let age: i64 = suffix
                .strip_prefix('.')?
                .trim_end_matches(".gz")
                .parse()
                .ok()?;
            Some(Name::new(entry, restart, Some(-age), None))
        }
    })
}

pub(super) fn list_followed(followed: &Followed) -> io::Result<Vec<Name>> {
    let mut names = siblings(&followed.path, |entry, suffix| {
        (suffix?.is_empty()).then(|| Name::new(entry, 0, None, None))
    })?;
    for (folder, globs) in &followed.rotated {
        for entry in entries_of(folder)? {
            let name = entry.file_name();
            let is_unreadable = UNREADABLE_ENDINGS
                .iter()
                .any(|ending| name.to_string_lossy().ends_with(ending));
            let is_live =
                folder == folder_of(&followed.path) && followed.path.file_name() == Some(&name);
            let is_rotated = !is_live && globs.iter().any(|glob| glob.is_match(&name));
            if is_unreadable || !is_rotated {
                continue;
            }
            // Names say nothing of age here: logrotate counts up, and lumberjack uses dates.
            let Ok(about) = entry.metadata() else {
                continue;
            };
            let age = about
                .mtime()
                .saturating_mul(1_000_000_000)
                .saturating_add(about.mtime_nsec());
            names.push(Name::new(&entry, 0, Some(age), None));
        }
    }
    names.sort();
    Ok(names)
}

/// None if the folder is not there.
fn entries_of(folder: &Path) -> io::Result<Vec<std::fs::DirEntry>> {
    match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.collect(),
    }
}

/// Offers each entry of a file's folder, with what follows that file's name in its own.
fn siblings(
    file: &Path,
    pick: impl Fn(&std::fs::DirEntry, Option<&str>) -> Option<Name>,
) -> io::Result<Vec<Name>> {
    let own = file.file_name().unwrap_or_default().to_string_lossy();
    let entries = entries_of(folder_of(file))?;
    Ok(entries
        .iter()
        .filter_map(|entry| {
            pick(
                entry,
                entry.file_name().to_string_lossy().strip_prefix(&*own),
            )
        })
        .collect())
}

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Opens `names`, and lists again until nothing moved meanwhile. A file that was opened and then deleted is kept.
pub(super) fn open_all(
    names: &mut Vec<Name>,
    list: impl Fn() -> io::Result<Vec<Name>>,
) -> io::Result<Vec<Found>> {
    let mut found: Vec<Found> = Vec::new();
    for _ in 0..TRIES {
        for name in names.iter() {
            if let Some(file) = Found::open(name)? {
                found.retain(|other| other.inode != file.inode);
                found.push(file);
            }
        }
        let again = list().or_else(|error| {
            if error.kind() == ErrorKind::NotFound {
                Ok(Vec::new())
            } else {
                Err(error)
            }
        })?;
        if std::mem::replace(names, again) == *names {
            break;
        }
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(found)
}

impl Found {
    /// `None` if it has gone, or is not a file that a log could be in.
    fn open(name: &Name) -> io::Result<Option<Self>> {
        // Without NONBLOCK, opening a FIFO would wait for a writer.
        let opened = OpenOptions::new()
            .read(true)
            .custom_flags(OFlags::NONBLOCK.bits() as i32)
            .open(&name.path);
        let (about, file) = match opened.and_then(|file| Ok((file.metadata()?, file))) {
            Ok((about, file)) if about.is_file() => (about, file),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error)
                if !matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::LOOP | Errno::NXIO)
                ) =>
            {
                return Err(error);
            }
            _ => {
                tracing::warn!(path = %name.path.display(), "skipping an entry that is not a regular file");
                return Ok(None);
            }
        };
        let inode = Inode {
            number: about.ino(),
            born: about.created().ok(),
        };
        Ok(Some(Self {
            name: name.clone(),
            inode,
            file: Arc::new(file),
        }))
    }

    pub(super) fn about(&self) -> io::Result<Metadata> {
        self.file.metadata()
    }

    pub(super) fn modified(&self) -> Option<SystemTime> {
        self.about().and_then(|about| about.modified()).ok()
    }

    /// Whether it says that it was last changed before it was made, as a copy that keeps its source's time does.
    pub(super) fn has_older_text(&self) -> bool {
        self.inode
            .born
            .is_none_or(|born| self.modified() < Some(born))
    }

    /// How long it is uncompressed.
    pub(super) fn text_length(&self) -> Option<u64> {
        if self.name.is_gz {
            return self.stated_length().map(u64::from);
        }
        self.about().ok().map(|about| about.len())
    }

    /// The uncompressed length that a gzip file states, which counts modulo 4 GiB.
    pub(super) fn stated_length(&self) -> Option<u32> {
        let mut trailer = [0; 4];
        self.file
            .read_exact_at(&mut trailer, self.about().ok()?.len().checked_sub(4)?)
            .ok()?;
        Some(u32::from_le_bytes(trailer))
    }

    /// The uncompressed bytes from `offset` on.
    pub(super) fn read_from(&self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let at = |offset| At {
            file: self.file.clone(),
            offset,
        };
        if !self.name.is_gz {
            return Ok(Box::new(at(offset)));
        }
        let mut decoder = MultiGzDecoder::new(at(0));
        io::copy(&mut decoder.by_ref().take(offset), &mut io::sink())?;
        Ok(Box::new(decoder))
    }
}

/// Reads at its own position, so that several can share a descriptor.
struct At {
    file: Arc<File>,
    offset: u64,
}

impl Read for At {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
