//! A disk in memory that stops at a chosen step, and loses unsynced writes as a power cut does.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use redb::BackendError;

const SECTOR: usize = 512;

/// Counts the durable steps of a disk and a store together, and fails every one from a chosen step on.
#[derive(Debug, Default)]
pub struct Fuse {
    steps: AtomicU64,
    blows_at: AtomicU64,
}

impl Fuse {
    /// False once it has blown.
    pub fn step(&self) -> bool {
        self.steps.fetch_add(1, Relaxed);
        !self.is_blown()
    }

    pub fn steps(&self) -> u64 {
        self.steps.load(Relaxed)
    }

    pub fn is_blown(&self) -> bool {
        (1..=self.steps()).contains(&self.blows_at.load(Relaxed))
    }

    pub fn blow_at(&self, step: u64) {
        self.blows_at.store(step, Relaxed);
    }

    /// Counts from 0 again. It never blows at step 0.
    pub fn restart(&self, blows_at: u64) {
        self.steps.store(0, Relaxed);
        self.blow_at(blows_at);
    }
}

#[derive(Debug, Default)]
struct Image {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
    /// The durable bytes before the last sync.
    earlier: Vec<u8>,
}

#[derive(Clone, Debug, Default)]
pub struct Disk {
    image: Arc<Mutex<Image>>,
    pub fuse: Arc<Fuse>,
    /// It reports each sync one sync early, so a commit can be acted on before it is durable.
    pub lies: Arc<AtomicBool>,
}

impl Disk {
    pub fn bytes(&self) -> Vec<u8> {
        self.image.lock().unwrap().cached.clone()
    }

    /// Any of the unsynced sectors may have reached the disk.
    pub fn cut_power(&self, random: &mut fastrand::Rng) {
        let image = &mut *self.image.lock().unwrap();
        if self.lies.load(Relaxed) {
            (image.durable, image.unsynced) = (image.earlier.clone(), Vec::new());
        }
        let share = [0.0, 0.5, 0.95][random.usize(..3)];
        for (offset, bytes) in std::mem::take(&mut image.unsynced) {
            for (index, sector) in bytes
                .chunks(SECTOR)
                .enumerate()
                .filter(|_| random.f64() < share)
            {
                put(&mut image.durable, offset + index * SECTOR, sector);
            }
        }
        if image.durable.len() < image.cached.len() && share > 0.0 {
            resize(&mut image.durable, image.cached.len());
        }
        image.cached.clone_from(&image.durable);
    }

    fn change(&self, is_step: bool, change: impl FnOnce(&mut Image)) -> Result<(), BackendError> {
        if self.fuse.is_blown() || (is_step && !self.fuse.step()) {
            return Err(std::io::Error::other("the process has died").into());
        }
        change(&mut self.image.lock().unwrap());
        Ok(())
    }
}

/// `Vec::resize` goes byte by byte in a dev build.
fn resize(image: &mut Vec<u8>, length: usize) {
    image.truncate(length);
    image.extend_from_slice(&vec![0; length - image.len()]);
}

fn put(image: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    resize(image, image.len().max(offset + bytes.len()));
    image[offset..][..bytes.len()].copy_from_slice(bytes);
}

impl redb::StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.image.lock().unwrap().cached.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let image = self.image.lock().unwrap();
        let bytes = image
            .cached
            .get(offset as usize..offset as usize + out.len());
        out.copy_from_slice(bytes.ok_or(std::io::Error::from(std::io::ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.change(true, |image| resize(&mut image.cached, length as usize))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.change(true, |image| {
            if self.lies.load(Relaxed) {
                image.earlier.clone_from(&image.durable);
            }
            std::mem::take(&mut image.unsynced)
                .iter()
                .for_each(|(offset, bytes)| put(&mut image.durable, *offset, bytes));
            resize(&mut image.durable, image.cached.len());
        })
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        self.change(false, |image| {
            put(&mut image.cached, offset as usize, bytes);
            image.unsynced.push((offset as usize, bytes.to_vec()));
        })
    }
}
