//! Notices that the policy's files have changed, as when Kubernetes swaps a ConfigMap's folder.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::Mandate;

const CHECK_EVERY: Duration = Duration::from_secs(4);

/// A mandate, and every file that it was read from.
pub type Loaded = (Mandate, Vec<PathBuf>);
pub type Load = Box<dyn Fn() -> Result<Loaded, String>>;

pub struct Reload {
    load: Load,
    inputs: Vec<PathBuf>,
    stamps: Vec<Option<(u64, i64, i64)>>,
    checked_at: Instant,
    /// The fix for a refused policy may lie in a file that the last good one didn't use.
    is_refused: bool,
}

fn stamps(paths: &[PathBuf]) -> Vec<Option<(u64, i64, i64)>> {
    paths
        .iter()
        .map(|path| path.metadata().ok().map(|about| (about.ino(), about.ctime(), about.ctime_nsec())))
        .collect()
}

impl Reload {
    pub fn new(load: Load, inputs: Vec<PathBuf>) -> Self {
        // No stamps yet, so that a change since the first load is not missed.
        Self { load, stamps: Vec::new(), inputs, checked_at: Instant::now(), is_refused: false }
    }

    /// `None` while nothing has changed.
    pub fn check(&mut self) -> Option<Result<Mandate, String>> {
        if self.checked_at.elapsed() < CHECK_EVERY {
            return None;
        }
        self.checked_at = Instant::now();
        let now = stamps(&self.inputs);
        let is_same = std::mem::replace(&mut self.stamps, now) == self.stamps;
        if is_same && !self.is_refused {
            return None;
        }
        let loaded = (self.load)().map(|(mandate, inputs)| {
            self.inputs = inputs;
            mandate
        });
        self.is_refused = loaded.is_err();
        (loaded.is_ok() || !is_same).then_some(loaded)
    }
}
