//! A disk in memory that stops at a chosen step, and loses unsynced writes as a power cut does.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use redb::BackendError;

const SECTOR: usize = 512;

/// Counts the durable steps of a disk and a store together, and fails every one from a chosen step
/// on. To the code above them, that is as if the process had died there.
#[derive(Debug, Default)]
pub struct Fuse {
    steps: AtomicU64,
    /// The first step that fails. Steps count from 1, so 0 means never.
    blows_at: AtomicU64,
}

impl Fuse {
    /// Counts a step, and returns whether it may go ahead.
    pub fn step(&self) -> bool {
        self.steps.fetch_add(1, Relaxed);
        !self.is_blown()
    }

    /// How many steps have been tried.
    pub fn steps(&self) -> u64 {
        self.steps.load(Relaxed)
    }

    /// Whether the chosen step has been reached.
    pub fn is_blown(&self) -> bool {
        (1..=self.steps()).contains(&self.blows_at.load(Relaxed))
    }

    /// Chooses the first step that fails, or none with 0.
    pub fn blow_at(&self, step: u64) {
        self.blows_at.store(step, Relaxed);
    }

    /// Counts from 0 again, and chooses a step as [`Self::blow_at`] does.
    pub fn restart(&self, blows_at: u64) {
        self.steps.store(0, Relaxed);
        self.blow_at(blows_at);
    }
}

#[derive(Debug)]
struct UnsyncedWrite {
    offset: usize,
    bytes: Vec<u8>,
}

#[derive(Debug, Default)]
struct Image {
    /// What a read sees.
    cached: Vec<u8>,
    /// What is sure to survive a power cut.
    durable: Vec<u8>,
    /// The writes that `cached` has and `durable` lacks, oldest first.
    unsynced: Vec<UnsyncedWrite>,
    /// The durable bytes before the last sync. Only a disk that lies keeps them.
    earlier: Vec<u8>,
}

/// The file that holds a node's spool. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Disk {
    image: Arc<Mutex<Image>>,
    /// Each sync and each change of length is one of its steps.
    pub fuse: Arc<Fuse>,
    /// It reports each sync one sync early, so a commit can be acted on before it is durable.
    pub lies: Arc<AtomicBool>,
}

impl Disk {
    /// Everything that has been written, synced or not.
    pub fn bytes(&self) -> Vec<u8> {
        self.image().cached.clone()
    }

    /// Loses the cache. Any of the unsynced sectors may have reached the disk.
    pub fn cut_power(&self, random: &mut fastrand::Rng) {
        let image = &mut *self.image();
        if self.lies.load(Relaxed) {
            image.durable.clone_from(&image.earlier);
            image.unsynced.clear();
        }

        let surviving_share = [0.0, 0.5, 0.95][random.usize(..3)];
        for write in std::mem::take(&mut image.unsynced) {
            for (index, sector) in write.bytes.chunks(SECTOR).enumerate() {
                if random.f64() < surviving_share {
                    put(&mut image.durable, write.offset + index * SECTOR, sector);
                }
            }
        }
        if image.durable.len() < image.cached.len() && surviving_share > 0.0 {
            resize(&mut image.durable, image.cached.len());
        }

        image.cached.clone_from(&image.durable);
    }

    fn image(&self) -> MutexGuard<'_, Image> {
        self.image.lock().unwrap()
    }

    fn require_alive(&self) -> io::Result<()> {
        if self.fuse.is_blown() {
            return Err(io::Error::other("the process has died"));
        }
        Ok(())
    }

    /// Counts a step unless the process is already dead, and fails if it is dead afterwards.
    fn durable_step(&self) -> io::Result<()> {
        self.require_alive()?;
        self.fuse.step();
        self.require_alive()
    }
}

/// `Vec::resize` goes byte by byte in a dev build, which is too slow.
fn resize(image: &mut Vec<u8>, length: usize) {
    image.truncate(length);
    image.extend_from_slice(&vec![0; length - image.len()]);
}

fn put(image: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let end = offset + bytes.len();
    resize(image, image.len().max(end));
    image[offset..end].copy_from_slice(bytes);
}

impl redb::StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.image().cached.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let start = offset as usize;
        let image = self.image();
        let Some(bytes) = image.cached.get(start..start + out.len()) else {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        };
        out.copy_from_slice(bytes);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.durable_step()?;
        resize(&mut self.image().cached, length as usize);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.durable_step()?;

        let image = &mut *self.image();
        if self.lies.load(Relaxed) {
            image.earlier.clone_from(&image.durable);
        }
        for write in std::mem::take(&mut image.unsynced) {
            put(&mut image.durable, write.offset, &write.bytes);
        }
        resize(&mut image.durable, image.cached.len());
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        self.require_alive()?;

        let offset = offset as usize;
        let mut image = self.image();
        put(&mut image.cached, offset, bytes);
        image.unsynced.push(UnsyncedWrite {
            offset,
            bytes: bytes.to_vec(),
        });
        Ok(())
    }
}
