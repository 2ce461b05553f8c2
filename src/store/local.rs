//! A directory: synced and read-only, so tamper-evident but not locked.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use jiff::SignedDuration;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::{Created, Keep, Result, Retention, Store, StoreError, Version, VersionKind};
use crate::digest::Digest;
use crate::policy::LockMode;

pub(super) struct Local {
    root: PathBuf,
}

impl Local {
    pub fn new(root: &str) -> Self {
        Self { root: root.into() }
    }

    async fn with<T: Send + 'static>(
        &self,
        path: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.root.join(path);
        let task = tokio::task::spawn_blocking(move || {
            work(&path)
                .map_err(|error| StoreError::Unavailable(format!("{}: {error}", path.display())))
        });
        task.await
            .map_err(|error| StoreError::Unavailable(error.to_string()))?
    }
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| {
        if error.kind() == ErrorKind::NotFound {
            Ok(None)
        } else {
            Err(error)
        }
    })
}

/// Each new folder is synced into its parent.
fn make_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else {
        return Ok(());
    };
    let parent = if parent.as_os_str().is_empty() {
        Path::new(".")
    } else {
        parent
    };
    make_folder(parent)?;
    std::fs::create_dir_all(folder)?;
    File::open(parent)?.sync_all()
}

/// The file has no name until it is whole, so a crash leaves nothing that `verify` would have to explain.
fn create(path: &Path, bytes: &[u8]) -> io::Result<Created> {
    let folder = path.parent().expect("an object is in a folder");
    make_folder(folder)?;
    let fill = |mut file: &File| {
        file.write_all(bytes)?;
        file.set_permissions(Permissions::from_mode(0o444))?;
        file.sync_all()
    };
    let linked = match rustix::fs::open(
        folder,
        OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC,
        Mode::RUSR,
    )
    .map(File::from)
    {
        Ok(file) => fill(&file).and_then(|()| {
            let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
            Ok(rustix::fs::linkat(
                CWD,
                unnamed,
                CWD,
                path,
                AtFlags::SYMLINK_FOLLOW,
            )?)
        }),
        // NFS has no unnamed files. The retry after a crash takes the same name, and so clears it away.
        Err(Errno::OPNOTSUPP | Errno::ISDIR) => {
            let draft = path.with_added_extension("part");
            unless_missing(std::fs::remove_file(&draft))?;
            fill(&File::create_new(&draft)?)?;
            let linked = std::fs::hard_link(&draft, path);
            std::fs::remove_file(&draft).and(linked)
        }
        Err(error) => Err(error.into()),
    };
    File::open(folder)?.sync_all()?;
    linked.map(|()| Created::New).or_else(|e| {
        if e.kind() == ErrorKind::AlreadyExists {
            Ok(Created::Exists)
        } else {
            Err(e)
        }
    })
}

#[async_trait]
impl Store for Local {
    async fn check_lock(&self, _: LockMode, _: SignedDuration) -> Result<()> {
        Ok(())
    }

    async fn create(&self, path: &str, bytes: Bytes, _: Digest, _: Retention) -> Result<Created> {
        self.with(path, move |path| create(path, &bytes)).await
    }

    async fn list(&self, prefix: &str, keep: Keep) -> Result<Vec<Version>> {
        let (root, prefix) = (self.root.clone(), prefix.to_owned());
        let folder = prefix[..prefix.rfind('/').unwrap_or(0)].to_owned();
        let walk = move |folder: &Path| {
            let mut versions = Vec::new();
            let path_of = |entry: &walkdir::DirEntry| {
                entry
                    .path()
                    .strip_prefix(&root)
                    .unwrap_or(entry.path())
                    .to_string_lossy()
                    .into_owned()
            };
            let is_wanted = |entry: &walkdir::DirEntry| {
                entry.depth() == 0 || path_of(entry).starts_with(&prefix)
            };
            for entry in walkdir::WalkDir::new(folder)
                .into_iter()
                .filter_entry(is_wanted)
            {
                let found = entry
                    .and_then(|entry| Ok((entry.metadata()?, entry)))
                    .map_err(io::Error::from);
                if let Some((about, entry)) =
                    unless_missing(found)?.filter(|(about, e)| !about.is_dir() && e.depth() > 0)
                {
                    let kind = if about.is_file() {
                        VersionKind::Object
                    } else {
                        VersionKind::Special
                    };
                    versions.extend(
                        Some(Version {
                            path: path_of(&entry),
                            id: None,
                            size: about.len(),
                            is_current: true,
                            kind,
                        })
                        .filter(&*keep),
                    );
                }
            }
            Ok(versions)
        };
        self.with(&folder, walk).await
    }

    async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let names = |folder: &Path| {
            let entries = unless_missing(std::fs::read_dir(folder))?
                .into_iter()
                .flatten();
            entries
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect()
        };
        self.with(folder, names).await
    }

    async fn read(&self, version: &Version, range: Range<u64>) -> Result<Option<Bytes>> {
        let read = move |path: &Path| {
            let Some(mut file) = unless_missing(File::open(path))? else {
                return Ok(None);
            };
            let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
            file.seek(io::SeekFrom::Start(range.start))?;
            file.take(range.end - range.start).read_to_end(&mut bytes)?;
            Ok(Some(bytes.into()))
        };
        self.with(&version.path, read).await
    }

    async fn delete(&self, version: &Version) -> Result<()> {
        let depth = version.path.matches('/').count();
        let delete = move |path: &Path| {
            unless_missing(std::fs::remove_file(path))?;
            // Only empty folders go, and the first that isn't ends it.
            let _ = path
                .ancestors()
                .skip(1)
                .take(depth)
                .try_for_each(std::fs::remove_dir);
            Ok(())
        };
        self.with(&version.path, delete).await
    }

    fn is_remote(&self) -> bool {
        false
    }
}
