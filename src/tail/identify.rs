//! Matches the files in a folder with the logs already known, and notices what has gone unread.
//!
//! A file is known by its inode while it is open, by the kubelet's stamp once it is rotated, and otherwise by how it
//! starts. A followed file can also be copied and truncated, so a new file may be a copy of a log that is known.

use jiff::Timestamp;

use super::copies::{self, KnownCopy};
use super::fingerprint::Head;
use super::follow::Follower;
use super::found::Found;
use super::log::Log;
use super::read::Reader;
use crate::clock::{Now, is_plausible};
use crate::provenance::{GapReason, Origin};

/// How many of a followed path's vanished logs are remembered.
const PAST_LOGS: usize = 16;

/// What may have happened to a container's files before a listing.
#[derive(Clone, Copy)]
pub(super) enum Absence {
    /// It was being watched, or was not bound. Nothing can have been missed.
    None,
    /// It has appeared under a running agent. `max_files` is the kubelet's.
    Brief { max_files: usize },
    /// The agent was down, or could not read it.
    Long { max_files: usize },
}

impl Absence {
    /// Whether the kubelet may have deleted a file from a container that has this many rotated ones.
    fn may_hide_a_rotation(self, rotated: usize) -> bool {
        // It deletes the oldest first and renames last, so in the middle of a rotation it has two files too few. A
        // kubelet may also keep more files than the agent was told.
        match self {
            Self::None => false,
            Self::Brief { max_files } => rotated > 0 && rotated + 2 >= max_files,
            Self::Long { max_files } => rotated + 2 >= max_files,
        }
    }
}

/// A file and its compressed copy count once.
fn rotated_files(files: &[Found]) -> usize {
    let mut rotated: Vec<_> = files
        .iter()
        .filter(|file| !file.name.is_live)
        .map(|file| file.name.generation())
        .collect();
    rotated.dedup();
    rotated.len()
}

impl Follower {
    pub(super) fn is_framed(&self) -> bool {
        matches!(self.tally.origin, Origin::Pod { .. })
    }

    /// Takes in a full listing.
    pub(super) fn take_listing(
        &mut self,
        files: Vec<Found>,
        absence: Absence,
        reader: &mut Reader,
        now: Now,
    ) {
        let is_first_listing =
            self.cursor.last_restart.is_none() && matches!(absence, Absence::None);
        let mut loss = self.check_restarts(&files, absence);
        let earlier_live_file = self.cursor.live;
        let has_earlier_live_file = self.note_live_file(&files);
        let was_emptied_unseen = self.note_emptiness(&files);
        let was_live_file_held = self
            .waiting
            .iter()
            .any(|file| Some(file.inode) == earlier_live_file)
            || self
                .cursor
                .logs
                .iter()
                .any(|log| Some(log.inode) == earlier_live_file);
        self.notice_truncations(reader, now);
        self.waiting
            .retain(|old| !files.iter().any(|file| file.inode == old.inode));
        // One that has grown and been compressed since it was opened must be known before its copy is met.
        for file in std::mem::take(&mut self.waiting) {
            self.place(file, reader, now);
        }

        let known: Vec<String> = self.cursor.logs.iter().map(|log| log.id.clone()).collect();
        self.match_files(files, reader, now);
        let is_new = |log: &&Log| !known.contains(&log.id);
        let first_new_line = self
            .cursor
            .logs
            .iter()
            .filter(is_new)
            .find_map(|log| log.mark.first);

        // With none of the known files left, nothing shows how many came between them and the oldest that is there.
        let has_known_log = self
            .cursor
            .logs
            .iter()
            .any(|log| log.is_listed && !is_new(&log));
        let is_anchored = is_first_listing || has_earlier_live_file || has_known_log;
        let has_new_rotated_log = self
            .cursor
            .logs
            .iter()
            .filter(is_new)
            .any(|log| !log.is_live());
        if !self.is_framed() && !is_anchored && has_new_rotated_log {
            loss = loss.or(Some(GapReason::RotatedAway));
        }
        // A live file that was empty is no log, so nothing else would miss it.
        let has_lost_live_file =
            earlier_live_file.is_some() && !has_earlier_live_file && !was_live_file_held;
        if has_lost_live_file && !has_new_rotated_log && !matches!(absence, Absence::None) {
            loss = loss.or(Some(GapReason::DeletedUnread));
        }

        if was_emptied_unseen && !has_new_rotated_log {
            loss = loss.or(Some(GapReason::Truncated));
        }

        let unread = self
            .cursor
            .logs
            .iter()
            .find(|log| log.is_lost() && !log.is_settled);
        if let Some(reason) = unread.map(|_| GapReason::DeletedUnread).or(loss) {
            // With several restarts, what was lost may be later than the first new file.
            let is_end = |time: &Timestamp| self.has_one_restart() && is_plausible(*time, now.wall);
            let to = first_new_line.filter(is_end).unwrap_or(now.wall);
            reader.gap(
                &mut self.tally,
                unread.map(|log| (log.id.as_str(), log.offset)),
                reason,
                to,
            );
        }
        self.drop_lost_logs();
    }

    /// Returns whether the file that was live at the last listing is still there, under any name.
    fn note_live_file(&mut self, files: &[Found]) -> bool {
        if self.is_framed() {
            return false;
        }
        let live = files
            .iter()
            .find(|file| file.name.is_live)
            .map(|file| file.inode);
        let earlier = std::mem::replace(&mut self.cursor.live, live);
        self.kept_its_live_file = live.is_some() && live == earlier;
        files.iter().any(|file| Some(file.inode) == earlier)
    }

    /// Returns whether the live file was empty at the last listing, is empty now, and was changed in between.
    fn note_emptiness(&mut self, files: &[Found]) -> bool {
        let live = files
            .iter()
            .find(|file| file.name.is_live && !self.is_framed());
        let emptied = live
            .filter(|file| file.text_length() == Some(0))
            .and_then(Found::modified);
        let earlier = std::mem::replace(&mut self.cursor.emptied, emptied);
        let has_been_read = self
            .cursor
            .logs
            .iter()
            .any(|log| Some(log.inode) == self.cursor.live);
        self.kept_its_live_file && !has_been_read && earlier.is_some() && emptied > earlier
    }

    fn match_files(&mut self, files: Vec<Found>, reader: &mut Reader, now: Now) {
        for log in &mut self.cursor.logs {
            log.is_listed = false;
        }
        let mut unknown = Vec::new();
        for file in std::mem::take(&mut self.waiting).into_iter().chain(files) {
            unknown.extend(self.recognise(file, reader, now));
        }
        unknown.sort_by(|a, b| a.name.cmp(&b.name));
        if !self.is_framed() {
            self.leave_out_outdated_copies(&mut unknown);
            self.follow_replacement(&mut unknown, reader, now);
            // Another file may be a copy of the live one, so that must be known first.
            unknown.sort_by_key(|file| !file.name.is_live);
        }
        for file in unknown {
            self.place(file, reader, now);
        }
    }

    /// Also forgets the copies that are no longer listed.
    fn leave_out_outdated_copies(&mut self, unknown: &mut Vec<Found>) {
        let open = self.cursor.logs.iter().filter_map(|log| log.open.as_ref());
        self.cursor
            .copies
            .retain(|copy| open.clone().chain(&*unknown).any(|file| copy.is(file)));

        let mut index = 0;
        while index < unknown.len() {
            if self.is_outdated_copy(&unknown[index], unknown) {
                let copy = unknown.remove(index);
                self.remember_copy(&copy);
            } else {
                index += 1;
            }
        }
    }

    /// A copy of the live file is not outdated, since the log goes on in it if that file is truncated.
    fn is_outdated_copy(&self, file: &Found, unknown: &[Found]) -> bool {
        let is_known_copy = self.is_known_copy(file);
        let listed = self
            .cursor
            .logs
            .iter()
            .filter(|log| log.is_listed)
            .filter_map(|log| log.open.as_ref());
        let mut rotated = listed.chain(unknown).filter(|other| !other.name.is_live);
        !file.name.is_live
            && rotated.any(|other| copies::is_outdated_by(file, other, is_known_copy))
    }

    fn is_known_copy(&self, file: &Found) -> bool {
        self.cursor.copies.iter().any(|copy| copy.is(file))
    }

    fn remember_copy(&mut self, file: &Found) {
        if !self.is_known_copy(file) {
            self.cursor.copies.extend(KnownCopy::of(file));
        }
    }

    /// A live file that is restored, or moved to another disk, is a new file with the same text. It could also be one
    /// that has the same lines again, so a gap says that they were passed over.
    fn follow_replacement(&mut self, unknown: &mut Vec<Found>, reader: &mut Reader, now: Now) {
        let Some(place) = unknown.iter().position(|file| file.name.is_live) else {
            return;
        };
        let head = Head::of(&unknown[place], false);
        let is_replaced = |log: &Log| {
            let is_in_rotated_file = |file: &Found| {
                !file.name.is_live && log.is_continued_in(file, &Head::of(file, false))
            };
            log.was_live
                && !log.is_listed
                && log.offset > 0
                && log.is_continued_in(&unknown[place], &head)
                && !unknown.iter().any(is_in_rotated_file)
        };

        let mut log = if let Some(index) = self.cursor.logs.iter().rposition(is_replaced) {
            self.cursor.logs.remove(index)
        } else if let Some(index) = self.cursor.past.iter().rposition(is_replaced) {
            self.cursor.past.remove(index)
        } else {
            return;
        };
        reader.gap(
            &mut self.tally,
            Some((&log.id, log.offset)),
            GapReason::Replaced,
            now.wall,
        );
        log.close();
        log.is_settled = false;
        log.is_done = false;
        self.add_log(log, unknown.remove(place), now);
    }

    /// A followed file can come back, as when its volume is mounted late, and its copy can appear after it.
    fn drop_lost_logs(&mut self) {
        let lost: Vec<_> = self
            .cursor
            .logs
            .extract_if(.., |log| log.is_lost())
            .collect();
        if !self.is_framed() {
            self.cursor.past.extend(lost);
            let surplus = self.cursor.past.len().saturating_sub(PAST_LOGS);
            self.cursor.past.drain(..surplus);
        }
    }

    fn has_one_restart(&self) -> bool {
        self.cursor
            .logs
            .iter()
            .all(|log| Some(log.restart) == self.cursor.last_restart)
    }

    /// Whether whole restarts, or the first files of one, may have gone before they were seen.
    fn check_restarts(&mut self, files: &[Found], absence: Absence) -> Option<GapReason> {
        let mut loss = None;
        // A file that was still empty when it was last seen is no log yet, so nothing else would miss it.
        if let Some(last) = self.cursor.last_restart.filter(|_| !files.is_empty()) {
            let has_log = self.cursor.logs.iter().any(|log| log.restart == last);
            if !has_log && files.iter().all(|file| file.name.restart != last) {
                loss = Some(GapReason::DeletedUnread);
            }
        }

        for files in files.chunk_by(|a, b| a.name.restart == b.name.restart) {
            let restart = files[0].name.restart;
            let is_anchored = self.cursor.logs.iter().any(|log| log.restart == restart);
            if restart
                > self
                    .cursor
                    .last_restart
                    .map_or(0, |last| last.saturating_add(1))
            {
                loss = Some(GapReason::DeletedUnread);
            } else if self.is_framed()
                && !is_anchored
                && absence.may_hide_a_rotation(rotated_files(files))
            {
                loss = loss.or(Some(GapReason::RotatedAway));
            }
            self.cursor.last_restart = self.cursor.last_restart.max(Some(restart));
        }
        loss.filter(|_| !matches!(absence, Absence::None))
    }

    /// Attaches a file that is surely a known log, and returns any other.
    fn recognise(&mut self, file: Found, reader: &mut Reader, now: Now) -> Option<Found> {
        let is_framed = self.is_framed();
        let is_same = |log: &Log| {
            let is_intact =
                file.name.is_gz || file.about().is_ok_and(|about| about.len() >= log.offset);
            let is_rewritten = file.name.is_live && log.differs_from(&file);
            is_intact && !is_rewritten && log.mark.fits(&Head::of(&file, is_framed), &file)
        };
        let Some(index) = self
            .cursor
            .logs
            .iter()
            .rposition(|log| log.inode == file.inode)
        else {
            let Some(index) = self
                .cursor
                .past
                .iter()
                .rposition(|log| log.inode == file.inode && is_same(log))
            else {
                return Some(file);
            };
            let log = self.cursor.past.remove(index);
            self.add_log(log, file, now);
            return None;
        };

        let log = &mut self.cursor.logs[index];
        if log.open.is_some() || is_same(log) {
            log.attach(file, now.steady);
            return None;
        }
        // A pod's inodes are reused all the time, and the loss of its file is found without them.
        if !is_framed && !log.is_settled && file.name.is_live {
            self.note_truncation(index, reader, now);
        }
        Some(file)
    }

    /// For a followed file, before any other is compared with it.
    fn notice_truncations(&mut self, reader: &mut Reader, now: Now) {
        if self.is_framed() {
            return;
        }
        for index in 0..self.cursor.logs.len() {
            if self.cursor.logs[index].is_live() && !self.cursor.logs[index].is_intact() {
                self.note_truncation(index, reader, now);
            }
        }
    }

    /// The log goes on in its copy, if it has one or gets one. Its file will be a new log.
    pub(super) fn note_truncation(&mut self, index: usize, reader: &mut Reader, now: Now) {
        let log = &mut self.cursor.logs[index];
        reader.gap(
            &mut self.tally,
            Some((&log.id, log.offset)),
            GapReason::Truncated,
            now.wall,
        );
        self.waiting.extend(log.open.take());
        log.await_copy();
        // A shorter copy has nothing new, and the next listing may have a later one.
        if let Some(copy) = log
            .spare
            .take()
            .filter(|copy| copy.name.is_gz || copy.text_length() >= Some(log.offset))
        {
            log.go_on_in(copy, now.steady);
        }
        self.is_dirty = true;
    }

    /// Gives a file to the log that it is a new name or a copy of, or else makes it a new log. One that has too
    /// little in it to tell waits.
    pub(super) fn place(&mut self, file: Found, reader: &mut Reader, now: Now) {
        let name = &file.name;
        let has_its_stamp = |log: &&mut Log| {
            name.stamp.is_some() && (log.restart, &log.stamp) == (name.restart, &name.stamp)
        };
        if let Some(log) = self.cursor.logs.iter_mut().find(has_its_stamp) {
            return log.attach(file, now.steady);
        }

        let mut head = Head::of(&file, self.is_framed());
        let is_unreadable = self.is_framed() && name.is_gz && name.stamp.is_some();
        let is_closed = !name.is_live
            || self.gone_since.is_some()
            || Some(name.restart) < self.cursor.last_restart;
        if (head.is_empty() && !is_unreadable) || (!head.is_whole && !is_closed) {
            return self.waiting.push(file);
        }

        let mut known = self.log_of(&file, &head);
        if known.is_none() && !self.is_framed() && !name.is_live {
            // It may be the copy of a file that has been truncated, even since it was compared.
            self.notice_truncations(reader, now);
            head = Head::of(&file, false);
            if let Some(log) = self.truncated_log_of(&file, &head) {
                return log.go_on_in(file, now.steady);
            }
            known = self.log_of(&file, &head).or_else(|| self.twin_of(&file));
            if known.is_none() && self.is_known_copy(&file) {
                return;
            }
            if known.is_none() && self.kept_its_live_file {
                // A whole generation was copied and truncated unseen, with whatever was written in between.
                reader.gap(&mut self.tally, None, GapReason::Truncated, now.wall);
                if let Some(log) = self.log_in_earlier_copy(&file, &head) {
                    log.close();
                    log.is_done = false;
                    return log.attach(file, now.steady);
                }
            }
        }
        match known {
            Some(index) => {
                if !self.is_framed() && self.cursor.logs[index].is_live() && !name.is_live {
                    self.remember_copy(&file);
                }
                self.cursor.logs[index].attach(file, now.steady);
            }
            None => self.add_log(
                Log::new(self.new_id(name.restart, &head), name.restart, head.mark()),
                file,
                now,
            ),
        }
    }

    /// The log that the file is a new name of, or else a copy of.
    fn log_of(&self, file: &Found, head: &Head) -> Option<usize> {
        let name = &file.name;
        let is_renamed = |log: &Log| {
            // After a failed reopen the kubelet renames a file back, and later gives it another stamp.
            let may_move = if self.is_framed() {
                log.stamp.is_none() || name.is_live || !log.is_settled
            } else {
                !name.is_live
            };
            let lacks_a_file = !log.is_listed && (log.open.is_none() || name.is_gz);
            may_move && lacks_a_file && log.mark.fits(head, file) && !log.differs_from(file)
        };
        let is_copied = |log: &Log| {
            let is_source = |open: &Found| {
                !open.name.is_gz && (name.is_gz || open.name.is_live) && head.copies(file, open)
            };
            name.stamp.is_none() && !name.is_live && log.open.as_ref().is_some_and(is_source)
        };
        let find = |test: &dyn Fn(&Log) -> bool| {
            self.cursor
                .logs
                .iter()
                .position(|log| log.restart == name.restart && test(log))
        };
        find(&is_renamed).or_else(|| find(&is_copied))
    }

    /// The truncated log that went on in a copy, when `file` is a later copy of the same.
    fn log_in_earlier_copy(&mut self, file: &Found, head: &Head) -> Option<&mut Log> {
        let is_outdated =
            |copy: &Found| self.is_known_copy(copy) && copies::is_outdated_by(copy, file, true);
        let is_its_log = |log: &Log| {
            log.open.as_ref().is_some_and(is_outdated) && log.is_continued_in(file, head)
        };
        let index = self.cursor.logs.iter().position(is_its_log)?;
        self.cursor.logs.get_mut(index)
    }

    fn twin_of(&self, file: &Found) -> Option<usize> {
        self.cursor.logs.iter().position(|log| {
            log.open
                .as_ref()
                .is_some_and(|open| copies::are_twins(file, open))
        })
    }

    /// The truncated log that the file is the copy of, brought back if it had been dropped.
    fn truncated_log_of(&mut self, file: &Found, head: &Head) -> Option<&mut Log> {
        let is_its_log = |log: &Log| {
            log.awaits_copy()
                && (log.mark.fits(head, file) || log.mark.begins_with(head))
                && !log.differs_from(file)
        };
        if let Some(index) = self.cursor.logs.iter().position(is_its_log) {
            return Some(&mut self.cursor.logs[index]);
        }
        let index = self.cursor.past.iter().rposition(is_its_log)?;
        self.cursor.logs.insert(0, self.cursor.past.remove(index));
        self.cursor.logs.first_mut()
    }

    /// A followed path's live file stays the last of its logs.
    fn add_log(&mut self, mut log: Log, file: Found, now: Now) {
        // One that was rotated and deleted between two listings still has the live name, and is the oldest.
        let ends_in_live_file = self
            .cursor
            .logs
            .last()
            .is_some_and(|last| last.is_live() && last.is_listed);
        let is_before_live = !self.is_framed() && !file.name.is_live && ends_in_live_file;
        log.attach(file, now.steady);
        self.cursor
            .logs
            .insert(self.cursor.logs.len() - usize::from(is_before_live), log);
        self.is_dirty = true;
    }

    fn new_id(&self, restart: u32, head: &Head) -> String {
        let Origin::Pod {
            uid,
            container: Some(container),
            ..
        } = &self.tally.origin
        else {
            return format!("{}#{}", self.tally.origin, crate::digest::random_id());
        };
        let first = head
            .mark()
            .first
            .map_or("unframed".to_owned(), |time| time.to_string());
        let id = format!("{uid}/{container}/{restart}/{first}");
        // Two files can start in the same instant when the runtime stamps a whole buffer at once.
        let twins = self
            .cursor
            .logs
            .iter()
            .filter_map(|log| log.id.strip_prefix(&id));
        match twins
            .map(|suffix| suffix.trim_start_matches('+').parse().unwrap_or(0u32))
            .max()
        {
            Some(last) => format!("{id}+{}", last + 1),
            None => id,
        }
    }
}
