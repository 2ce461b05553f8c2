//! The folder that holds a node's state.
//!
//! One process at a time holds a lock on the folder. A spool that is damaged, or has vanished, is
//! set aside and replaced with a new one. Two marker files make sure that the loss is recorded as a
//! gap, even if the process dies before it has done so.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use redb::backends::FileBackend;
use rustix::fs::{Access, FallocateFlags};
use rustix::io::Errno;

use super::Spool;
use super::error::{Result, SpoolError};
use crate::digest::random_id;
use crate::format::keys::{KeyError, PRIVATE_FILE, PUBLIC_FILE, Role, Signer, TrustedKeys};

const SPOOL: &str = "spool.redb";
/// Exists once the spool does, so that a spool that has vanished isn't taken for a first start.
const MARKER: &str = "spool.exists";
/// Exists from when damage is found until its gap has been committed.
const DAMAGE: &str = "damage.unreported";

/// A new spool is made under this name, so that a crash halfway leaves no spool that looks damaged.
const DRAFT: &str = "spool.new";

/// Takes up space until the next start, so that a disk which has filled then has room to note what
/// has been uploaded.
const RESERVE: &str = "spool.reserve";
const RESERVE_BYTES: u64 = 4 << 20;
/// A process that has been killed holds its lock a moment longer.
const LOCK_WAIT: Duration = Duration::from_secs(2);

/// A state directory that this process has locked.
pub struct StateDirectory {
    path: PathBuf,
    /// The lock lasts as long as this is open.
    folder: File,
}

impl StateDirectory {
    /// Locks the folder, and makes it if it is not there.
    pub fn lock(path: &Path) -> Result<Self> {
        let deadline = Instant::now() + LOCK_WAIT;
        loop {
            if let Some(directory) = Self::try_lock(path)? {
                return Ok(directory);
            }
            if Instant::now() >= deadline {
                return Err(SpoolError::InUse(path.to_owned()));
            }
            std::thread::sleep(LOCK_WAIT / 100);
        }
    }

    /// As [`Self::lock`], but returns `None` at once if another process holds the lock.
    pub fn try_lock(path: &Path) -> Result<Option<Self>> {
        let disk_error = |error| SpoolError::Disk(format!("{}: {error}", path.display()));
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .map_err(disk_error)?;
        let folder = File::open(path).map_err(disk_error)?;

        match folder.try_lock() {
            Ok(()) => Ok(Some(Self {
                path: path.to_owned(),
                folder,
            })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(disk_error(error)),
        }
    }

    /// Fails unless this process could write to the folder and to its spool. It takes no lock.
    pub fn check_access(path: &Path) -> Result<()> {
        for path in [path.to_owned(), path.join(SPOOL)] {
            let access = Access::READ_OK | Access::WRITE_OK;
            match rustix::fs::access(&path, access) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(error) => return Err(SpoolError::Disk(format!("{}: {error}", path.display()))),
            }
        }
        Ok(())
    }

    /// Whether an agent has run with this folder. It takes no lock.
    pub fn has_spool(path: &Path) -> bool {
        path.join(SPOOL).exists()
    }

    /// Opens the spool. It makes a new one if there is none, or if that is damaged.
    pub fn open_spool(&self) -> Result<Spool> {
        // If it can't be removed, the spool's own error will say more.
        let _ = std::fs::remove_file(self.path.join(RESERVE));

        self.open_or_replace_spool().map_err(|error| match error {
            SpoolError::Disk(cause) => {
                SpoolError::Disk(format!("{}: {cause}", self.path.display()))
            }
            other => other,
        })
    }

    fn open_or_replace_spool(&self) -> Result<Spool> {
        let mut spool = match self.open_or_create_spool() {
            Err(SpoolError::Damaged) => {
                self.create_marker(DAMAGE)?;
                self.set_aside(SPOOL)?;
                self.create_spool()?
            }
            opened => opened?,
        };

        self.create_marker(MARKER)?;
        spool.folder = Some(File::open(&self.path)?);
        Ok(spool)
    }

    fn open_or_create_spool(&self) -> Result<Spool> {
        let path = self.path.join(SPOOL);
        let has_contents = path.metadata().is_ok_and(|metadata| metadata.len() > 0);
        if self.path.join(MARKER).exists() && !has_contents {
            return Err(SpoolError::Damaged);
        }
        if !path.exists() {
            return self.create_spool();
        }

        // redb can panic on a damaged page, before it has looked at its checksums.
        std::panic::catch_unwind(|| open_spool_file(&path)).unwrap_or(Err(SpoolError::Damaged))
    }

    fn create_spool(&self) -> Result<Spool> {
        let draft = self.path.join(DRAFT);
        File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&draft)?;
        let spool = open_spool_file(&draft)?;

        std::fs::rename(draft, self.path.join(SPOOL))?;
        self.folder.sync_all()?;
        Ok(spool)
    }

    /// Sets space aside for the next start, but no more than an eighth of what is free. Where even
    /// that fails, the agent runs without.
    pub fn reserve_space(&self, spool: &Spool) {
        let bytes = RESERVE_BYTES.min(spool.free_bytes() / 8);
        if let Err(error) = allocate(&self.path.join(RESERVE), bytes) {
            tracing::debug!(%error, "could not reserve space for the spool");
        }
    }

    /// A text that differs between this folder and a copy of it.
    pub fn identity(&self) -> Result<String> {
        let metadata = self.folder.metadata()?;
        // Not every file system keeps a time of birth.
        let born = metadata.created().unwrap_or(UNIX_EPOCH);
        let born = born.duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok(format!("{} {}", metadata.ino(), born.as_nanos()))
    }

    /// Whether a spool was set aside, and no gap has been committed for it yet.
    pub fn has_unreported_damage(&self) -> bool {
        self.path.join(DAMAGE).exists()
    }

    /// Notes that the gap for a damaged spool has been committed.
    pub fn clear_damage(&self) -> Result<()> {
        std::fs::remove_file(self.path.join(DAMAGE))?;
        Ok(())
    }

    /// The path of this directory's own signing key, which is made on first use.
    pub fn own_key(&self) -> Result<PathBuf, KeyError> {
        let private = self.path.join(PRIVATE_FILE);
        let public = self.path.join(PUBLIC_FILE);

        match Signer::read(&private, Role::Writer) {
            Ok(signer) => {
                if TrustedKeys::read(&[public], &[]).is_err() {
                    signer.write_public(&self.path)?;
                }
            }
            Err(KeyError::File(..)) if !private.exists() => self.make_key(&public)?,
            Err(KeyError::Form(..)) => {
                // If it can't be moved, writing the new key fails and says why.
                let _ = self.set_aside(PRIVATE_FILE);
                self.make_key(&public)?;
            }
            Err(error) => return Err(error),
        }
        Ok(private)
    }

    fn make_key(&self, public: &Path) -> Result<(), KeyError> {
        // If there is an old public key, auditors still need it for the old manifests.
        let kept = self.path.join(format!("signing.{}.pub", random_id()));
        let _ = std::fs::rename(public, kept);

        Signer::generate(Role::Writer).write(&self.path)?;
        tracing::info!(
            path = %public.display(),
            "made a signing key; auditors need this public half"
        );
        Ok(())
    }

    /// Only the latest damaged copy is kept, so that repeated damage can't fill the disk.
    fn set_aside(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        tracing::error!(
            path = %path.display(),
            "state is damaged; setting it aside and starting afresh"
        );

        if path.exists() {
            std::fs::rename(&path, path.with_added_extension("damaged"))?;
        }
        self.folder.sync_all()?;
        Ok(())
    }

    fn create_marker(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        if !path.exists() {
            File::create(path)?;
            self.folder.sync_all()?;
        }
        Ok(())
    }
}

fn open_spool_file(path: &Path) -> Result<Spool> {
    let file = File::options().read(true).write(true).open(path)?;
    Spool::open(FileBackend::new(file))
}

fn allocate(path: &Path, bytes: u64) -> std::io::Result<()> {
    let file = File::create(path)?;
    rustix::fs::fallocate(file, FallocateFlags::empty(), 0, bytes)?;
    Ok(())
}
