//! All the logs of one source, in the order in which they were written.
//!
//! `identify` adds to them and gives them files, and `turn` reads them. This module keeps them,
//! measures them and closes their files.

use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use super::checkpoint::Checkpoint;
use super::copies::KnownCopy;
use super::log::Log;
use super::open_file::{Inode, OpenFile};

/// How many of a followed path's vanished logs are remembered.
const VANISHED_LOGS: usize = 16;

/// What is known of one source's files. The fields from `live_file` on are for followed paths
/// alone, and keep their defaults for a container.
#[derive(Default)]
pub(super) struct KnownLogs {
    /// Oldest first.
    pub logs: Vec<Log>,
    /// Open files that can't be identified yet, such as an empty one.
    pub unidentified: Vec<OpenFile>,
    /// The highest restart count that was listed. It is `None` until any file has been.
    pub last_restart: Option<u32>,
    /// Whether a log that could still grow has vanished. This is not stored.
    pub has_lost_a_growing_log: bool,

    /// The file that was being written at the last listing.
    pub live_file: Option<Inode>,
    /// When that file had last been changed, if it was empty.
    pub emptied_at: Option<SystemTime>,
    /// Whether the last two listings had the same live file. Only copying can rotate it then.
    pub kept_its_live_file: bool,
    /// The listed files that are copies of others.
    pub copies: Vec<KnownCopy>,
    /// The logs that have vanished most recently, in case they or their copies turn up.
    pub vanished: Vec<Log>,
}

/// What a source's open files take up on the disk.
#[derive(Default)]
pub(super) struct DiskUse {
    /// The bytes of text that are still to be read.
    pub unread: u64,
    /// The size of the deleted files that only the agent keeps on the disk.
    pub deleted: u64,
}

impl KnownLogs {
    /// Restores the logs, which have no files until the next listing.
    pub fn restore(checkpoint: Checkpoint) -> Self {
        Self {
            logs: checkpoint.logs.into_iter().map(Log::restore).collect(),
            unidentified: Vec::new(),
            last_restart: checkpoint.last_restart,
            has_lost_a_growing_log: false,
            live_file: checkpoint.live_file,
            emptied_at: checkpoint.emptied_at,
            kept_its_live_file: false,
            copies: checkpoint.copies,
            vanished: checkpoint.vanished.into_iter().map(Log::restore).collect(),
        }
    }

    /// What is stored of them. The source's state has defaults, for the caller to fill in.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            logs: self.logs.iter().map(Log::checkpoint).collect(),
            last_restart: self.last_restart,
            live_file: self.live_file,
            emptied_at: self.emptied_at,
            copies: self.copies.clone(),
            vanished: self.vanished.iter().map(Log::checkpoint).collect(),
            ..Checkpoint::default()
        }
    }

    /// Whether there is nothing that a later listing could be compared with.
    pub fn is_empty(&self) -> bool {
        self.logs.is_empty() && self.vanished.is_empty() && self.live_file.is_none()
    }

    /// Whether the container has been restarted since this restart count.
    pub fn has_restarted_since(&self, restart: u32) -> bool {
        Some(restart) < self.last_restart
    }

    /// Whether the file was found to be a copy at some listing.
    pub fn is_known_copy(&self, file: &OpenFile) -> bool {
        self.copies.iter().any(|copy| copy.is(file))
    }

    /// Remembers that the file is a copy, for when its source has gone on or gone.
    pub fn remember_copy(&mut self, file: &OpenFile) {
        if !self.is_known_copy(file) {
            self.copies.extend(KnownCopy::from_file(file));
        }
    }

    /// Removes the logs that have no file any more, and returns them.
    pub fn take_lost(&mut self) -> Vec<Log> {
        let lost: Vec<Log> = self.logs.extract_if(.., |log| log.is_lost()).collect();
        // A truncated log has its gap already, and no file to grow in.
        let could_grow = |log: &Log| !log.is_done && !log.awaits_copy();
        self.has_lost_a_growing_log |= lost.iter().any(could_grow);
        lost
    }

    /// Keeps a followed path's lost logs for a while. Such a file can come back, as when its
    /// volume is mounted late, and its copy can appear after it.
    pub fn remember_vanished(&mut self, lost: Vec<Log>) {
        self.vanished.extend(lost);
        let surplus = self.vanished.len().saturating_sub(VANISHED_LOGS);
        self.vanished.drain(..surplus);
    }

    /// Lets go of every file, and keeps the positions.
    pub fn close_all(&mut self) {
        for log in &mut self.logs {
            log.close();
        }
        self.unidentified.clear();
    }

    /// Closes the files that have been read. The last two stay open while they can grow, since a
    /// renamed one still does. So does any that holds a part of an unfinished line.
    pub fn close_finished(&mut self) {
        for index in 0..self.logs.len() {
            let log = &self.logs[index];
            let is_among_last_two = index + 2 >= self.logs.len();
            let is_read = log.is_safe_to_lose && log.read_size == Some(log.offset);
            let is_finished = log.is_done || (is_read && !is_among_last_two);

            if log.file.is_some() && is_finished && !self.has_partial_line_in(&log.id) {
                self.logs[index].close();
            }
        }
    }

    fn has_partial_line_in(&self, log_id: &str) -> bool {
        self.logs.iter().any(|log| log.has_partial_line_in(log_id))
    }

    /// Measures the open files. One that can't be measured counts as nothing.
    pub fn disk_use(&self) -> DiskUse {
        let mut total = DiskUse::default();
        for log in &self.logs {
            let Some(file) = &log.file else { continue };
            let Ok(metadata) = file.metadata() else {
                continue;
            };
            if metadata.nlink() == 0 {
                total.deleted += metadata.len();
            }
            if !log.is_done && log.read_size != Some(metadata.len()) {
                let length = file.text_length().unwrap_or(metadata.len());
                total.unread += length.saturating_sub(log.offset);
            }
        }

        for file in &self.unidentified {
            let Ok(metadata) = file.metadata() else {
                continue;
            };
            if metadata.nlink() == 0 {
                total.deleted += metadata.len();
            }
            // Any other is a copy that is still being made.
            if file.name.is_live || file.try_reading().is_err() {
                total.unread += metadata.len();
            }
        }
        total
    }
}
