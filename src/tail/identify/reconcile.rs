//! Brings a source's logs up to date with a full listing of its files.

use super::LogMatcher;
use super::loss::{Absence, LossEvidence};
use crate::provenance::GapReason;
use crate::tail::open_file::OpenFile;
use crate::tail::sink::{LineSink, record_gap};

impl<S: LineSink> LogMatcher<'_, S> {
    /// Takes in all the source's files, oldest first. `absence` says how long it went unwatched.
    pub fn take_listing(&mut self, files: Vec<OpenFile>, absence: Absence) {
        let evidence = if self.is_container() {
            LossEvidence::gather_for_container(self.known, &files, absence)
        } else {
            LossEvidence::gather_for_followed(self.known, &files, absence)
        };
        self.notice_truncations();
        self.place_unlisted_files(&files);

        let earlier_ids: Vec<String> = self.known.logs.iter().map(|log| log.id.clone()).collect();
        self.match_files(files);
        self.record_loss(&evidence, &earlier_ids);

        let lost = self.known.take_lost();
        if !self.is_container() {
            self.known.remember_vanished(lost);
        }
    }

    /// Places the unidentified files that the listing lacks. One that has grown and been compressed
    /// since it was opened must be known before its copy is met.
    fn place_unlisted_files(&mut self, listed: &[OpenFile]) {
        for file in std::mem::take(&mut self.known.unidentified) {
            if listed.iter().all(|other| other.inode != file.inode) {
                self.identify_file(file);
            }
        }
    }

    fn match_files(&mut self, files: Vec<OpenFile>) {
        for log in &mut self.known.logs {
            log.is_listed = false;
        }

        let unidentified = std::mem::take(&mut self.known.unidentified);
        let mut unknown = Vec::new();
        for file in unidentified.into_iter().chain(files) {
            if let Some(unmatched) = self.attach_by_inode(file) {
                unknown.push(unmatched);
            }
        }
        unknown.sort_by(|a, b| a.name.cmp(&b.name));

        if !self.is_container() {
            self.forget_unlisted_copies(&unknown);
            self.leave_out_outdated_copies(&mut unknown);
            self.follow_replacement(&mut unknown);
            // Another file may be a copy of the live one, so that must be known first.
            unknown.sort_by_key(|file| !file.name.is_live);
        }
        for file in unknown {
            self.identify_file(file);
        }
    }

    /// Records at most one gap for the listing. A known log that has gone unread comes before any
    /// other reason, because its gap can say where reading stopped.
    fn record_loss(&mut self, evidence: &LossEvidence, earlier_ids: &[String]) {
        let mut logs = self.known.logs.iter();
        let unread = logs.find(|log| log.is_lost() && !log.is_safe_to_lose);
        let reason = match unread {
            Some(_) => Some(GapReason::DeletedUnread),
            None => evidence.reason(self.known, earlier_ids),
        };

        if let Some(reason) = reason {
            let at = unread.map(|log| log.read_to());
            let to = super::loss::end_of_gap(self.known, earlier_ids, self.now.wall);
            record_gap(self.sink, self.tally, at, reason, to);
        }
    }
}
