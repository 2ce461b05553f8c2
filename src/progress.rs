//! How long work says how far it has come, without knowing whether anything shows that.

use std::sync::Arc;

/// Counts units of work, which are whatever the work says: bytes or days.
pub trait ProgressMeter: Send + Sync {
    /// More work has been found.
    fn add_total(&self, units: u64);

    /// Some of it has been done.
    fn add_done(&self, units: u64);
}

/// A meter that several tasks can hold.
pub type SharedMeter = Arc<dyn ProgressMeter>;

/// A meter for work that nobody watches.
pub fn unwatched() -> SharedMeter {
    Arc::new(Unwatched)
}

struct Unwatched;

impl ProgressMeter for Unwatched {
    fn add_total(&self, _: u64) {}

    fn add_done(&self, _: u64) {}
}
