//! Matches the files in a folder with the logs already known, and notices what has gone unread.
//!
//! A file is known by its inode while it is open, by the kubelet's stamp once it is rotated, and
//! otherwise by how it starts. A followed file can also be copied and truncated, so a new file may
//! be a copy of a log that is known.
//!
//! - `reconcile` takes in a whole listing, and is the place to start reading.
//! - `matching` finds the log of one file, or makes a new log.
//! - `followed` handles what only a followed file does: being copied, truncated or replaced.
//! - `loss` decides whether a listing shows that records may have been missed.

mod followed;
mod loss;
mod matching;
mod reconcile;
#[cfg(test)]
mod tests;

pub(super) use self::loss::Absence;
use super::binding::is_container;
use super::known_logs::KnownLogs;
use crate::clock::Now;
use crate::provenance::Tally;

/// Gives one source's files to its logs, and records the gaps that this brings to light.
pub(super) struct LogMatcher<'a, S> {
    pub known: &'a mut KnownLogs,
    pub tally: &'a mut Tally,
    pub sink: &'a mut S,
    /// Whether the source has gone, so that none of its files will be written to again.
    pub is_gone: bool,
    pub now: Now,
}

impl<S> LogMatcher<'_, S> {
    fn is_container(&self) -> bool {
        is_container(&self.tally.origin)
    }
}
