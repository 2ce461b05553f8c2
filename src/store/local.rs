//! A store in a directory. Its files are synced and read-only, but not locked: tampering shows,
//! and nothing prevents it.
//!
//! A file is written whole before it is linked to its name. Linking fails if the name is taken,
//! which is what makes the store create-only. All the work runs on tokio's blocking threads.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use jiff::SignedDuration;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use walkdir::{DirEntry, WalkDir};

use super::interface::{
    Created, Result, Retention, Store, StoreError, Version, VersionFilter, VersionKind,
};
use crate::digest::Digest;
use crate::policy::LockMode;

const READ_ONLY: u32 = 0o444;

/// An archive in a directory, which need not exist until the first file is created.
pub(super) struct LocalStore {
    root: PathBuf,
}

impl LocalStore {
    /// This does not touch the disk.
    pub fn new(root: &str) -> Self {
        Self { root: root.into() }
    }

    /// Runs `work` on a blocking thread, with the place on disk of a path of the archive.
    async fn run_at<T: Send + 'static>(
        &self,
        path: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.root.join(path);
        let task = tokio::task::spawn_blocking(move || {
            work(&path)
                .map_err(|error| StoreError::Unavailable(format!("{}: {error}", path.display())))
        });
        match task.await {
            Ok(result) => result,
            Err(error) => Err(StoreError::Unavailable(error.to_string())),
        }
    }
}

#[async_trait]
impl Store for LocalStore {
    async fn check_lock(&self, _: LockMode, _: SignedDuration) -> Result<()> {
        Ok(())
    }

    async fn create(&self, path: &str, bytes: Bytes, _: Digest, _: Retention) -> Result<Created> {
        self.run_at(path, move |path| create_file(path, &bytes))
            .await
    }

    async fn list(&self, prefix: &str, keep: VersionFilter) -> Result<Vec<Version>> {
        let folder = prefix.rsplit_once('/').map_or("", |(folder, _)| folder);
        let root = self.root.clone();
        let prefix = prefix.to_owned();
        self.run_at(folder, move |folder| {
            list_files(&root, folder, &prefix, &keep)
        })
        .await
    }

    async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        self.run_at(folder, list_names).await
    }

    async fn read(&self, version: &Version, range: Range<u64>) -> Result<Option<Bytes>> {
        self.run_at(&version.path, move |path| read_range(path, range))
            .await
    }

    async fn delete(&self, version: &Version) -> Result<()> {
        let depth = version.path.matches('/').count();
        self.run_at(&version.path, move |path| delete_file(path, depth))
            .await
    }

    fn is_remote(&self) -> bool {
        false
    }
}

/// Turns the error for a file that is not there into `None`.
fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Makes a folder and those above it. Each new one is synced into its parent.
fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let parent = match folder.parent() {
        None => return Ok(()),
        Some(parent) if parent.as_os_str().is_empty() => Path::new("."),
        Some(parent) => parent,
    };

    make_folder(parent)?;
    std::fs::create_dir_all(folder)?;
    File::open(parent)?.sync_all()
}

/// The file has no name until it is whole, so a crash leaves nothing that `verify` would have to
/// explain.
fn create_file(path: &Path, bytes: &[u8]) -> io::Result<Created> {
    let folder = path.parent().expect("an object is in a folder");
    make_folder(folder)?;

    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let linked = match rustix::fs::open(folder, flags, Mode::RUSR) {
        Ok(unnamed) => fill_and_link(&File::from(unnamed), path, bytes),
        // NFS has no unnamed files, so a draft stands in for one. The retry after a crash takes the
        // same name for its draft, and so clears the old one away.
        Err(Errno::OPNOTSUPP | Errno::ISDIR) => {
            let draft = path.with_added_extension("part");
            unless_missing(std::fs::remove_file(&draft))?;
            fill(&File::create_new(&draft)?, bytes)?;

            let linked = std::fs::hard_link(&draft, path);
            std::fs::remove_file(&draft).and(linked)
        }
        Err(error) => Err(error.into()),
    };

    // A name that was taken is synced too, since whoever linked it may have crashed before this.
    File::open(folder)?.sync_all()?;

    match linked {
        Ok(()) => Ok(Created::New),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(Created::Exists),
        Err(error) => Err(error),
    }
}

fn fill_and_link(unnamed: &File, path: &Path, bytes: &[u8]) -> io::Result<()> {
    fill(unnamed, bytes)?;

    let descriptor = format!("/proc/self/fd/{}", unnamed.as_raw_fd());
    rustix::fs::linkat(CWD, descriptor, CWD, path, AtFlags::SYMLINK_FOLLOW)?;
    Ok(())
}

fn fill(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    file.write_all(bytes)?;
    file.set_permissions(Permissions::from_mode(READ_ONLY))?;
    file.sync_all()
}

/// Walks `folder` for the files whose path from `root` starts with `prefix`.
fn list_files(
    root: &Path,
    folder: &Path,
    prefix: &str,
    keep: &VersionFilter,
) -> io::Result<Vec<Version>> {
    let is_wanted =
        |entry: &DirEntry| entry.depth() == 0 || path_from(root, entry).starts_with(prefix);

    let mut versions = Vec::new();
    for entry in WalkDir::new(folder).into_iter().filter_entry(is_wanted) {
        // The folder may not exist yet, and a file may be deleted during the walk.
        let Some(entry) = unless_missing(entry.map_err(io::Error::from))? else {
            continue;
        };
        let Some(metadata) = unless_missing(entry.metadata().map_err(io::Error::from))? else {
            continue;
        };
        if metadata.is_dir() || entry.depth() == 0 {
            continue;
        }

        let kind = if metadata.is_file() {
            VersionKind::Object
        } else {
            VersionKind::Special
        };
        let version = Version {
            path: path_from(root, &entry),
            id: None,
            size: metadata.len(),
            is_current: true,
            kind,
        };
        if keep(&version) {
            versions.push(version);
        }
    }
    Ok(versions)
}

fn path_from(root: &Path, entry: &DirEntry) -> String {
    let path = entry.path().strip_prefix(root).unwrap_or(entry.path());
    path.to_string_lossy().into_owned()
}

/// The names of everything that is directly in `folder`.
fn list_names(folder: &Path) -> io::Result<Vec<String>> {
    let Some(entries) = unless_missing(std::fs::read_dir(folder))? else {
        return Ok(Vec::new());
    };

    let mut names = Vec::new();
    for entry in entries {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    Ok(names)
}

fn read_range(path: &Path, range: Range<u64>) -> io::Result<Option<Bytes>> {
    let Some(mut file) = unless_missing(File::open(path))? else {
        return Ok(None);
    };

    let length = range.end - range.start;
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(range.start))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(Some(bytes.into()))
}

/// Deletes a file, and the folders that this leaves empty. `depth` is how many folders lie between
/// the file and the archive's root, which always stays.
fn delete_file(path: &Path, depth: usize) -> io::Result<()> {
    unless_missing(std::fs::remove_file(path))?;

    for folder in path.ancestors().skip(1).take(depth) {
        // Removing a folder fails unless it is empty.
        if std::fs::remove_dir(folder).is_err() {
            break;
        }
    }
    Ok(())
}
