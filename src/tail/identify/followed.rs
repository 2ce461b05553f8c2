//! What happens to followed files and not to a container's: copying, truncation and replacement.
//!
//! logrotate's `copytruncate` copies the live file and then empties it. The log goes on in the
//! copy, and the emptied file starts a new log. Lines may be written between the two steps, so each
//! truncation is a gap. The agent may see the two steps in either order, or see only the result.

use super::LogMatcher;
use crate::provenance::GapReason;
use crate::tail::copies;
use crate::tail::fingerprint::FilePrefix;
use crate::tail::log::Log;
use crate::tail::open_file::OpenFile;
use crate::tail::sink::{LineSink, record_gap};

impl<S: LineSink> LogMatcher<'_, S> {
    /// Checks a followed path's live file, which must be done before another is compared with it.
    pub(super) fn notice_truncations(&mut self) {
        if self.is_container() {
            return;
        }
        for index in 0..self.known.logs.len() {
            let log = &mut self.known.logs[index];
            if log.is_live() && !log.verify_and_extend_fingerprint() {
                self.note_truncation(index);
            }
        }
    }

    /// Records that a log's file was truncated. The log goes on in its copy, if it has one or gets
    /// one. Its file will be a new log.
    pub fn note_truncation(&mut self, index: usize) {
        let log = &mut self.known.logs[index];
        let at = Some(log.read_to());
        record_gap(
            self.sink,
            self.tally,
            at,
            GapReason::Truncated,
            self.now.wall,
        );

        if let Some(truncated) = log.await_copy() {
            self.known.unidentified.push(truncated);
        }
        // A shorter copy has nothing new, and the next listing may have a later one.
        if let Some(copy) = log.copy.take()
            && (copy.name.is_gz || copy.text_length() >= Some(log.offset))
        {
            log.continue_in_copy(copy, self.now.steady);
        }
    }

    /// Places a rotated file that no log has claimed by its first bytes.
    pub(super) fn place_rotated_file(&mut self, file: OpenFile) {
        // It may be the copy of a file that has been truncated, even since the two were compared.
        self.notice_truncations();
        let prefix = FilePrefix::of_followed(&file);
        if let Some(index) = self.claim_truncated_log(&file, &prefix) {
            self.known.logs[index].continue_in_copy(file, self.now.steady);
            return;
        }

        let by_prefix = self.find_log_by_prefix(&file, &prefix);
        if let Some(index) = by_prefix.or_else(|| self.find_log_in_same_file(&file)) {
            self.attach_to_log(index, file);
            return;
        }
        if self.known.is_known_copy(&file) {
            return;
        }

        if self.known.kept_its_live_file {
            // A whole generation was copied and truncated unseen, with whatever was written in
            // between.
            record_gap(
                self.sink,
                self.tally,
                None,
                GapReason::Truncated,
                self.now.wall,
            );
            if let Some(index) = self.find_log_in_earlier_copy(&file, &prefix) {
                let log = &mut self.known.logs[index];
                log.close();
                log.is_done = false;
                log.attach(file, self.now.steady);
                return;
            }
        }
        self.start_log(file, &prefix);
    }

    /// Finds the truncated log that the file is the copy of, and brings it back if it had vanished.
    fn claim_truncated_log(&mut self, file: &OpenFile, prefix: &FilePrefix) -> Option<usize> {
        let is_its_log = |log: &Log| {
            let fingerprint = &log.fingerprint;
            log.awaits_copy()
                && (fingerprint.matches(prefix, file) || fingerprint.matches_shorter(prefix))
                && !log.differs_from(file)
        };
        if let Some(index) = self.known.logs.iter().position(is_its_log) {
            return Some(index);
        }

        let index = self.known.vanished.iter().rposition(is_its_log)?;
        let log = self.known.vanished.remove(index);
        self.known.logs.insert(0, log);
        Some(0)
    }

    /// Finds the log whose file this is, compressed, unpacked or restored.
    fn find_log_in_same_file(&self, file: &OpenFile) -> Option<usize> {
        let is_same = |open: &OpenFile| copies::are_same_file(file, open);
        let mut logs = self.known.logs.iter();
        logs.position(|log| log.file.as_ref().is_some_and(is_same))
    }

    /// Finds the truncated log that went on in a copy, when `file` is a later copy of the same.
    fn find_log_in_earlier_copy(&self, file: &OpenFile, prefix: &FilePrefix) -> Option<usize> {
        let is_outdated =
            |copy: &OpenFile| self.known.is_known_copy(copy) && copies::is_outdated_by(copy, file);
        self.known.logs.iter().position(|log| {
            log.file.as_ref().is_some_and(is_outdated) && log.is_continued_in(file, prefix)
        })
    }

    /// Forgets the copies that are neither a log's file nor among the unknown files.
    pub(super) fn forget_unlisted_copies(&mut self, unknown: &[OpenFile]) {
        let logs = &self.known.logs;
        self.known.copies.retain(|copy| {
            let of_logs = logs.iter().filter_map(|log| log.file.as_ref());
            of_logs.chain(unknown).any(|file| copy.is(file))
        });
    }

    /// Removes the copies whose lines are all in another rotated file, and remembers them.
    pub(super) fn leave_out_outdated_copies(&mut self, unknown: &mut Vec<OpenFile>) {
        let mut index = 0;
        while index < unknown.len() {
            if self.is_outdated_copy(&unknown[index], unknown) {
                let copy = unknown.remove(index);
                self.known.remember_copy(&copy);
            } else {
                index += 1;
            }
        }
    }

    /// The live file outdates no copy, since the log goes on in that if the file is truncated.
    fn is_outdated_copy(&self, file: &OpenFile, unknown: &[OpenFile]) -> bool {
        if file.name.is_live {
            return false;
        }

        let is_known_copy = self.known.is_known_copy(file);
        let listed_logs = self.known.logs.iter().filter(|log| log.is_listed);
        let listed = listed_logs.filter_map(|log| log.file.as_ref());
        let mut rotated = listed.chain(unknown).filter(|other| !other.name.is_live);
        rotated.any(|other| {
            let is_copy = is_known_copy || copies::was_made_while_written(file, other);
            is_copy && copies::is_outdated_by(file, other)
        })
    }

    /// Lets a log go on in an unknown live file that starts with all that was read from it.
    ///
    /// A live file that is restored, or moved to another disk, is a new file with the same text. It
    /// could also be one that has the same lines again, so a gap says that they were passed over.
    pub(super) fn follow_replacement(&mut self, unknown: &mut Vec<OpenFile>) {
        let Some(live_index) = unknown.iter().position(|file| file.name.is_live) else {
            return;
        };
        let Some(mut log) = self.take_replaced_log(&unknown[live_index], unknown) else {
            return;
        };

        let at = Some(log.read_to());
        record_gap(
            self.sink,
            self.tally,
            at,
            GapReason::Replaced,
            self.now.wall,
        );
        log.close();
        log.is_safe_to_lose = false;
        log.is_done = false;
        self.add_log(log, unknown.remove(live_index));
    }

    /// Removes the log whose place `live` has taken. A log that goes on in a rotated file was
    /// rotated, and not replaced.
    fn take_replaced_log(&mut self, live: &OpenFile, unknown: &[OpenFile]) -> Option<Log> {
        let prefix = FilePrefix::of_followed(live);
        let was_rotated = |log: &Log| {
            let mut rotated = unknown.iter().filter(|file| !file.name.is_live);
            rotated.any(|file| log.is_continued_in(file, &FilePrefix::of_followed(file)))
        };
        let is_replaced = |log: &Log| {
            log.was_live
                && !log.is_listed
                && log.offset > 0
                && log.is_continued_in(live, &prefix)
                && !was_rotated(log)
        };

        if let Some(index) = self.known.logs.iter().rposition(is_replaced) {
            return Some(self.known.logs.remove(index));
        }
        let index = self.known.vanished.iter().rposition(is_replaced)?;
        Some(self.known.vanished.remove(index))
    }
}
