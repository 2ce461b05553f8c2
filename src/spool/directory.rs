//! The state directory: one process at a time, and a fresh start if what is in it is damaged.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use redb::backends::FileBackend;

use super::{Result, Spool, SpoolError};
use crate::format::keys::{KeyError, PRIVATE_FILE, PUBLIC_FILE, Role, Signer, TrustedKeys};

const SPOOL: &str = "spool.redb";
/// Exists once the spool does, so that a spool that has vanished isn't taken for a first start.
const MARKER: &str = "spool.exists";
/// Exists from when damage is found until its gap has been committed.
const DAMAGE: &str = "damage.unreported";

/// Space that is kept free for the spool. It is given up at each start, so that a disk that has filled still has room to
/// note what has been uploaded.
const RESERVE: &str = "spool.reserve";
const RESERVE_BYTES: u64 = 4 << 20;
/// A process that has been killed holds its lock a moment longer.
const LOCK_WAIT: Duration = Duration::from_secs(2);

pub struct StateDirectory {
    path: PathBuf,
    /// Holds the lock.
    folder: File,
}

impl StateDirectory {
    pub fn lock(path: &Path) -> Result<Self> {
        let at = |error| SpoolError::Disk(format!("{}: {error}", path.display()));
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .map_err(at)?;
        let lock = File::open(path).map_err(at)?;
        let began = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => {
                    return Ok(Self {
                        path: path.to_owned(),
                        folder: lock,
                    });
                }
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_WAIT => {
                    std::thread::sleep(LOCK_WAIT / 100)
                }
                Err(TryLockError::WouldBlock) => return Err(SpoolError::InUse(path.to_owned())),
                Err(TryLockError::Error(error)) => return Err(at(error)),
            }
        }
    }

    pub fn open_spool(&self) -> Result<Spool> {
        // If it can't be removed, the spool's own error will say more.
        let _ = std::fs::remove_file(self.path.join(RESERVE));
        let path = self.path.join(SPOOL);
        let is_lost =
            self.path.join(MARKER).exists() && !path.metadata().is_ok_and(|about| about.len() > 0);
        let opened = match path.exists() {
            _ if is_lost => Err(SpoolError::Damaged),
            // redb can panic on a damaged page, before its checksums have been looked at.
            true => std::panic::catch_unwind(|| open(&path)).unwrap_or(Err(SpoolError::Damaged)),
            false => self.create_spool(),
        };
        let spool = match opened {
            Err(SpoolError::Damaged) => self.set_aside(SPOOL).and_then(|()| self.create_spool()),
            other => other,
        };
        let ready = spool.and_then(|mut spool| {
            self.touch(MARKER)?;
            spool.folder = Some(File::open(&self.path)?);
            Ok(spool)
        });
        ready.map_err(|error| match error {
            SpoolError::Disk(cause) => {
                SpoolError::Disk(format!("{}: {cause}", self.path.display()))
            }
            other => other,
        })
    }

    pub fn has_spool(path: &Path) -> bool {
        path.join(SPOOL).exists()
    }

    /// Takes no more than an eighth of what is free. Where even that fails, the agent runs without.
    pub fn reserve_space(&self, spool: &Spool) {
        let bytes = RESERVE_BYTES.min(spool.free_bytes() / 8);
        let reserved = File::create(self.path.join(RESERVE)).and_then(|file| {
            Ok(rustix::fs::fallocate(
                file,
                rustix::fs::FallocateFlags::empty(),
                0,
                bytes,
            )?)
        });
        if let Err(error) = reserved {
            tracing::debug!(%error, "could not reserve space for the spool");
        }
    }

    /// Differs between this folder and a copy of it.
    pub fn identity(&self) -> Result<String> {
        let about = self.folder.metadata()?;
        let born = about
            .created()
            .ok()
            .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        Ok(format!(
            "{} {}",
            about.ino(),
            born.unwrap_or_default().as_nanos()
        ))
    }

    /// A crash halfway must not leave a file that looks damaged.
    fn create_spool(&self) -> Result<Spool> {
        let draft = self.path.join("spool.new");
        File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&draft)?;
        let spool = open(&draft)?;
        std::fs::rename(draft, self.path.join(SPOOL))?;
        self.sync().map(|()| spool)
    }

    /// Only the latest damaged copy is kept, so that repeated damage can't fill the disk.
    fn set_aside(&self, name: &str) -> Result<()> {
        let (path, aside) = (
            self.path.join(name),
            self.path.join(name).with_added_extension("damaged"),
        );
        tracing::error!(path = %path.display(), "state is damaged; setting it aside and starting afresh");
        if name == SPOOL {
            self.touch(DAMAGE)?;
        }
        if path.exists() {
            std::fs::rename(path, aside)?;
        }
        self.sync()
    }

    pub fn has_unreported_damage(&self) -> bool {
        self.path.join(DAMAGE).exists()
    }

    pub fn clear_damage(&self) -> Result<()> {
        Ok(std::fs::remove_file(self.path.join(DAMAGE))?)
    }

    fn touch(&self, name: &str) -> Result<()> {
        if self.path.join(name).exists() {
            Ok(())
        } else {
            File::create(self.path.join(name))
                .map_err(Into::into)
                .and_then(|_| self.sync())
        }
    }

    fn sync(&self) -> Result<()> {
        Ok(self.folder.sync_all()?)
    }

    /// The path of this directory's own signing key, which is made on first use.
    pub fn own_key(&self) -> Result<PathBuf, KeyError> {
        let (path, public) = (self.path.join(PRIVATE_FILE), self.path.join(PUBLIC_FILE));
        match Signer::read(&path, Role::Writer) {
            Ok(_) if TrustedKeys::read(std::slice::from_ref(&public), &[]).is_ok() => {
                return Ok(path);
            }
            Ok(signer) => return signer.write_public(&self.path).map(|()| path),
            Err(KeyError::File(..)) if !path.exists() => {}
            Err(KeyError::Form(..)) => drop(self.set_aside(PRIVATE_FILE)),
            Err(error) => return Err(error),
        }
        // Auditors still need the old public key for the old manifests.
        let _ = std::fs::rename(
            &public,
            self.path
                .join(format!("signing.{}.pub", crate::digest::random_id())),
        );
        Signer::generate(Role::Writer).write(&self.path)?;
        tracing::info!(path = %public.display(), "made a signing key; auditors need this public half");
        Ok(path)
    }
}

fn open(path: &Path) -> Result<Spool> {
    Spool::open(FileBackend::new(
        File::options().read(true).write(true).open(path)?,
    ))
}
