//! Matches the files in a folder with the logs already known, and notices what has gone unread.

use super::follow::Follower;
use super::found::Found;
use super::log::{Head, Log};
use super::read::Reader;
use crate::clock::Now;
use crate::provenance::{GapReason, Origin};

impl Follower {
    pub(super) fn is_framed(&self) -> bool {
        matches!(self.tally.origin, Origin::Pod { .. })
    }

    /// Takes in a full listing. `max_files` is the kubelet's, if files may have been rotated away unseen.
    pub(super) fn take_listing(&mut self, files: Vec<Found>, max_files: Option<usize>, reader: &mut Reader, now: Now) {
        let mut loss = self.check_restarts(&files, max_files);
        self.waiting.retain(|old| !files.iter().any(|file| file.inode == old.inode));
        // One that has grown and been compressed since it was opened must be known before its copy is met.
        std::mem::take(&mut self.waiting).into_iter().for_each(|file| self.place(file, now));
        self.cursor.logs.iter_mut().for_each(|log| log.is_listed = false);
        let mut unknown = Vec::new();
        for file in std::mem::take(&mut self.waiting).into_iter().chain(files) {
            unknown.extend(self.recognise(file, reader, now));
        }
        unknown.sort_by(|a, b| a.name.cmp(&b.name));
        let known = self.cursor.logs.len();
        unknown.into_iter().for_each(|file| self.place(file, now));
        let to = self.cursor.logs[known..].iter().find_map(|log| log.mark.first);

        let is_lost = |log: &Log| !log.is_listed && log.open.is_none();
        let unread = self.cursor.logs.iter().find(|log| is_lost(log) && !log.is_settled);
        let place = unread.map(|log| (log.id.as_str(), log.offset));
        loss = unread.map(|_| GapReason::DeletedUnread).or(loss);
        if let Some(reason) = loss {
            // With several restarts, what was lost may be later than the first new file.
            let to = to.filter(|_| self.has_one_restart()).unwrap_or(now.wall);
            reader.gap(&mut self.tally, place, reason, to);
        }
        self.cursor.logs.retain(|log| !is_lost(log));
    }

    fn has_one_restart(&self) -> bool {
        self.cursor.logs.iter().all(|log| Some(log.restart) == self.cursor.last_restart)
    }

    /// Whether whole restarts, or the first files of one, may have gone before they were seen.
    fn check_restarts(&mut self, files: &[Found], max_files: Option<usize>) -> Option<GapReason> {
        // A file that was still empty when it was last seen is no log yet, so nothing else would miss it.
        let is_gone = |last| {
            !self
                .cursor
                .logs
                .iter()
                .map(|log| log.restart)
                .chain(files.iter().map(|file| file.name.restart))
                .any(|restart| restart == last)
        };
        let mut loss =
            (!files.is_empty() && self.cursor.last_restart.is_some_and(is_gone)).then_some(GapReason::DeletedUnread);
        for files in files.chunk_by(|a, b| a.name.restart == b.name.restart) {
            let restart = files[0].name.restart;
            let mut stamps: Vec<_> = files.iter().filter_map(|file| file.name.stamp.as_ref()).collect();
            stamps.dedup();
            let is_anchored = self.cursor.logs.iter().any(|log| log.restart == restart);
            if restart > self.cursor.last_restart.map_or(0, |last| last.saturating_add(1)) {
                loss = Some(GapReason::DeletedUnread);
            } else if !is_anchored && max_files == Some(stamps.len() + 1) {
                loss = loss.or(Some(GapReason::RotatedAway));
            }
            self.cursor.last_restart = self.cursor.last_restart.max(Some(restart));
        }
        loss.filter(|_| max_files.is_some())
    }

    /// Attaches a file that is surely a known log, and returns any other.
    fn recognise(&mut self, file: Found, reader: &mut Reader, now: Now) -> Option<Found> {
        let is_framed = self.is_framed();
        let Some(index) = self.cursor.logs.iter().rposition(|log| log.inode == file.inode) else { return Some(file) };
        let log = &mut self.cursor.logs[index];
        let is_intact = || file.name.is_gz || file.about().is_ok_and(|about| about.len() >= log.offset);
        if log.open.is_some() || (log.mark.fits(&Head::of(&file, is_framed)) && is_intact()) {
            log.attach(file, now.steady);
            return None;
        }
        // A pod's inodes are reused all the time, and the loss of its file is found without them.
        if !is_framed && !log.is_settled && file.name.is_live {
            self.note_truncation(index, reader, now);
        }
        Some(file)
    }

    pub(super) fn note_truncation(&mut self, index: usize, reader: &mut Reader, now: Now) {
        let log = &mut self.cursor.logs[index];
        reader.gap(&mut self.tally, Some((&log.id, log.offset)), GapReason::Truncated, now.wall);
        self.waiting.extend(log.open.take());
        (log.is_settled, log.is_listed, log.inode, log.read_size) = (true, false, Default::default(), None);
        if let Some(copy) = log.spare.take() {
            log.attach(copy, now.steady);
        }
    }

    /// Gives a file to the log that it is a new name or a copy of, or else makes it a new log. One that has too
    /// little in it to tell waits.
    pub(super) fn place(&mut self, file: Found, now: Now) {
        let (is_framed, name) = (self.is_framed(), file.name.clone());
        let logs = &mut self.cursor.logs;
        if let Some(log) =
            logs.iter_mut().find(|log| name.stamp.is_some() && (log.restart, &log.stamp) == (name.restart, &name.stamp))
        {
            return log.attach(file, now.steady);
        }
        let head = Head::of(&file, is_framed);
        let is_renamed = |log: &Log| {
            // After a failed reopen the kubelet renames a file back, and later gives it another stamp.
            let may_move =
                if is_framed { log.stamp.is_none() || name.is_live || !log.is_settled } else { !name.is_live };
            may_move
                && !log.is_listed
                && log.restart == name.restart
                && log.mark.fits(&head)
                && (log.open.is_none() || name.is_gz)
        };
        let is_copied = |log: &Log| {
            let is_source = |open: &Found| !open.name.is_gz && (name.is_gz || open.name.is_live) && head.starts(open);
            name.stamp.is_none()
                && !name.is_live
                && log.restart == name.restart
                && log.open.as_ref().is_some_and(is_source)
        };
        let is_unreadable = is_framed && name.is_gz && name.stamp.is_some();
        let is_closed = !name.is_live || self.gone_since.is_some() || Some(name.restart) < self.cursor.last_restart;
        if head.is_empty() && !is_unreadable || !head.is_whole && !is_closed {
            self.waiting.push(file);
        } else if let Some(index) = logs.iter().position(is_renamed).or_else(|| logs.iter().position(is_copied)) {
            logs[index].attach(file, now.steady);
        } else {
            let mut log = Log::new(self.new_id(name.restart, &head), head.mark());
            log.restart = name.restart;
            log.attach(file, now.steady);
            self.cursor.logs.push(log);
        }
    }

    fn new_id(&self, restart: u32, head: &Head) -> String {
        let Origin::Pod { uid, container: Some(container), .. } = &self.tally.origin else {
            return format!("{}#{}", self.tally.origin, crate::digest::random_id());
        };
        let first = head.mark().first.map_or("unframed".to_owned(), |time| time.to_string());
        let id = format!("{uid}/{container}/{restart}/{first}");
        // Two files can start in the same instant when the runtime stamps a whole buffer at once.
        let twins = self.cursor.logs.iter().filter_map(|log| log.id.strip_prefix(&id));
        match twins.map(|suffix| suffix.trim_start_matches('+').parse().unwrap_or(0u32)).max() {
            Some(last) => format!("{id}+{}", last + 1),
            None => id,
        }
    }
}
