//! Finds the log that one file belongs to, or makes a new log for it.
//!
//! The surest sign is tried first: the inode, then the kubelet's stamp, then the first bytes.

use super::LogMatcher;
use crate::provenance::{GapReason, Origin};
use crate::tail::fingerprint::FilePrefix;
use crate::tail::log::Log;
use crate::tail::open_file::OpenFile;
use crate::tail::sink::{LineSink, record_gap};

impl<S: LineSink> LogMatcher<'_, S> {
    /// Attaches a file whose inode shows that it is a known log. Hands any other file back.
    pub(super) fn attach_by_inode(&mut self, file: OpenFile) -> Option<OpenFile> {
        let has_its_inode = |log: &Log| log.inode == file.inode;
        let Some(index) = self.known.logs.iter().rposition(has_its_inode) else {
            return self.attach_to_vanished_log(file);
        };

        // While a file is open, no other can have its inode.
        let log = &self.known.logs[index];
        if log.file.is_some() || self.still_holds(&file, log) {
            self.known.logs[index].attach(file, self.now.steady);
            return None;
        }

        // A pod's inodes are reused all the time, and the loss of its file is found without them.
        if !self.is_container() && !log.is_safe_to_lose && file.name.is_live {
            self.note_truncation(index);
        }
        Some(file)
    }

    /// Brings back the vanished log whose file this is. Hands any other file back.
    fn attach_to_vanished_log(&mut self, file: OpenFile) -> Option<OpenFile> {
        let is_its_log = |log: &Log| log.inode == file.inode && self.still_holds(&file, log);
        let Some(index) = self.known.vanished.iter().rposition(is_its_log) else {
            return Some(file);
        };
        let log = self.known.vanished.remove(index);
        self.add_log(log, file);
        None
    }

    /// Whether a file with the log's inode still holds what was read from the log.
    fn still_holds(&self, file: &OpenFile, log: &Log) -> bool {
        let is_long_enough =
            file.name.is_gz || file.metadata().is_ok_and(|now| now.len() >= log.offset);
        let is_rewritten = file.name.is_live && log.differs_from(file);
        if !is_long_enough || is_rewritten {
            return false;
        }
        let prefix = FilePrefix::read(file, self.is_container());
        log.fingerprint.matches(&prefix, file)
    }

    /// Gives a file to the log that it is a new name or a copy of, or else makes it a new log. One
    /// that has too little in it to tell stays unidentified.
    pub fn identify_file(&mut self, file: OpenFile) {
        if let Some(index) = self.find_log_by_stamp(&file) {
            self.known.logs[index].attach(file, self.now.steady);
            return;
        }

        let prefix = FilePrefix::read(&file, self.is_container());
        if !self.can_identify(&file, &prefix) {
            self.put_off(file);
            return;
        }

        if let Some(index) = self.find_log_by_prefix(&file, &prefix) {
            self.attach_to_log(index, file);
        } else if !self.is_container() && !file.name.is_live {
            self.place_rotated_file(file);
        } else {
            self.start_log(file, &prefix);
        }
    }

    /// Keeps a file for another try. If it can't be read and has been deleted, it is a gap instead.
    fn put_off(&mut self, file: OpenFile) {
        let has_gone = self.is_gone || file.is_deleted();
        if has_gone && file.try_reading().is_err() {
            let now = self.now.wall;
            record_gap(self.sink, self.tally, None, GapReason::Unreadable, now);
        } else {
            self.known.unidentified.push(file);
        }
    }

    fn can_identify(&self, file: &OpenFile, prefix: &FilePrefix) -> bool {
        let name = &file.name;
        // The kubelet names a gzip file only once it is whole. One that gives no bytes is damaged,
        // and must become a log so that reading it records a gap.
        let is_finished_gzip = self.is_container() && name.is_gz && name.stamp.is_some();
        if prefix.is_empty() && !is_finished_gzip {
            return false;
        }

        let is_closed =
            !name.is_live || self.is_gone || self.known.has_restarted_since(name.restart);
        prefix.is_whole || is_closed
    }

    fn find_log_by_stamp(&self, file: &OpenFile) -> Option<usize> {
        let name = &file.name;
        let has_its_stamp = |log: &Log| {
            name.stamp.is_some() && log.restart == name.restart && log.stamp == name.stamp
        };
        self.known.logs.iter().position(has_its_stamp)
    }

    /// Finds the log that the file is a new name of, or else a copy of.
    pub(super) fn find_log_by_prefix(&self, file: &OpenFile, prefix: &FilePrefix) -> Option<usize> {
        let logs = &self.known.logs;
        let is_same_restart = |log: &Log| log.restart == file.name.restart;
        let is_renamed = |log: &Log| is_same_restart(log) && self.is_new_name_of(log, file, prefix);
        let is_copied = |log: &Log| is_same_restart(log) && is_copy_of(log, file, prefix);

        let renamed = logs.iter().position(is_renamed);
        renamed.or_else(|| logs.iter().position(is_copied))
    }

    fn is_new_name_of(&self, log: &Log, file: &OpenFile, prefix: &FilePrefix) -> bool {
        let name = &file.name;
        let may_move = if self.is_container() {
            // After a failed reopen the kubelet renames a file back, and later stamps it anew.
            log.stamp.is_none() || name.is_live || !log.is_safe_to_lose
        } else {
            !name.is_live
        };
        let lacks_a_file = !log.is_listed && (log.file.is_none() || name.is_gz);

        may_move && lacks_a_file && log.fingerprint.matches(prefix, file) && !log.differs_from(file)
    }

    /// Gives a file to a known log. A rotated file that belongs to a live log can only be a copy.
    pub(super) fn attach_to_log(&mut self, index: usize, file: OpenFile) {
        if !self.is_container() && self.known.logs[index].is_live() && !file.name.is_live {
            self.known.remember_copy(&file);
        }
        self.known.logs[index].attach(file, self.now.steady);
    }

    /// Makes a new log of a file.
    pub(super) fn start_log(&mut self, file: OpenFile, prefix: &FilePrefix) {
        let restart = file.name.restart;
        let log = Log::new(self.new_id(restart, prefix), restart, prefix.fingerprint());
        self.add_log(log, file);
    }

    /// Adds a log as the newest, except that a followed path's live file stays the last.
    pub(super) fn add_log(&mut self, mut log: Log, file: OpenFile) {
        // A file that was rotated and deleted between two listings still has the live name. It is
        // not listed, and is older than this one.
        let last = self.known.logs.last();
        let ends_in_live_file = last.is_some_and(|last| last.is_live() && last.is_listed);

        let mut index = self.known.logs.len();
        if !self.is_container() && !file.name.is_live && ends_in_live_file {
            index -= 1;
        }
        log.attach(file, self.now.steady);
        self.known.logs.insert(index, log);
    }

    /// A container's log has the same ID whenever it is found. A followed file's ID is random.
    fn new_id(&self, restart: u32, prefix: &FilePrefix) -> String {
        let Origin::Pod {
            uid,
            container: Some(container),
            ..
        } = &self.tally.origin
        else {
            return format!("{}#{}", self.tally.origin, crate::digest::random_id());
        };
        let id = match prefix.first_time {
            Some(time) => format!("{uid}/{container}/{restart}/{time}"),
            None => format!("{uid}/{container}/{restart}/unframed"),
        };

        // Two files can start in the same instant when the runtime stamps a whole buffer at once.
        // The later ones end in `+1`, `+2` and so on.
        let logs = self.known.logs.iter();
        let suffixes = logs.filter_map(|log| log.id.strip_prefix(&id));
        let numbers = suffixes.map(|suffix| suffix.trim_start_matches('+').parse().unwrap_or(0u32));
        match numbers.max() {
            Some(highest) => format!("{id}+{}", highest + 1),
            None => id,
        }
    }
}

/// Whether the file is a copy of the log's open file: a compressed one, or any of a live file.
fn is_copy_of(log: &Log, file: &OpenFile, prefix: &FilePrefix) -> bool {
    let Some(source) = &log.file else {
        return false;
    };
    if file.name.stamp.is_some() || file.name.is_live || source.name.is_gz {
        return false;
    }
    (file.name.is_gz || source.name.is_live) && prefix.may_be_copy_of(file, source)
}
