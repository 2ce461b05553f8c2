//! Decides whether a listing shows that files came and went without being read.
//!
//! The loss of a known log is noticed directly. A file that was never seen leaves only signs: a
//! restart count that skips a number, a full set of rotated files, or a live file that is no longer
//! there. [`LossEvidence`] gathers those before the files are matched to logs, and weighs them
//! afterwards.

use jiff::Timestamp;

use crate::clock::is_plausible;
use crate::provenance::GapReason;
use crate::tail::known_logs::KnownLogs;
use crate::tail::open_file::OpenFile;

/// For how long a source was bound and not watched before a listing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::tail) enum Absence {
    /// It was being watched, so discovery has reported any loss. Or it was not bound.
    WatchedOrUnbound,
    /// It has appeared under a running agent. `max_files` is how many the kubelet keeps.
    Brief { max_files: usize },
    /// The agent was down, or could not read it.
    Long { max_files: usize },
}

impl Absence {
    /// Whether the kubelet may have deleted a file from a container that has this many rotated
    /// ones.
    fn may_hide_a_rotation(self, rotated: usize) -> bool {
        // The kubelet deletes the oldest file first and renames the live one last, so in the middle
        // of a rotation it has two too few. It may also keep more files than the agent was told.
        match self {
            Self::WatchedOrUnbound => false,
            Self::Brief { max_files } => rotated > 0 && rotated + 2 >= max_files,
            Self::Long { max_files } => rotated + 2 >= max_files,
        }
    }
}

/// What a listing shows before its files are matched to logs.
pub(super) struct LossEvidence {
    absence: Absence,
    /// What the restart counts show.
    restart_loss: Option<GapReason>,
    /// The restarts that have so many rotated files that the kubelet may have deleted an older one.
    full_restarts: Vec<u32>,
    /// `None` for a container.
    followed: Option<FollowedEvidence>,
}

struct FollowedEvidence {
    /// Whether no file was listed before, and none can have been missed.
    is_first_listing: bool,
    earlier_live_file: EarlierLiveFile,
    /// Whether the live file was empty at the last listing, is empty now, and was changed between.
    was_emptied_unseen: bool,
}

/// What has become of the file that was live at the last listing.
#[derive(Clone, Copy, PartialEq)]
enum EarlierLiveFile {
    /// That listing had no live file.
    None,
    /// It is still there, under some name.
    Listed,
    /// It has gone, but it is open or is a known log.
    Held,
    /// It has gone without a trace. It was empty and so no log, and nothing else would notice.
    Lost,
}

impl LossEvidence {
    /// Compares a container's listing with what is known, and notes its restart counts there.
    pub fn gather_for_container(
        known: &mut KnownLogs,
        files: &[OpenFile],
        absence: Absence,
    ) -> Self {
        Self {
            absence,
            restart_loss: note_restarts(known, files, absence),
            full_restarts: find_full_restarts(files, absence),
            followed: None,
        }
    }

    /// Compares a followed path's listing with what is known, and notes its live file there.
    pub fn gather_for_followed(
        known: &mut KnownLogs,
        files: &[OpenFile],
        absence: Absence,
    ) -> Self {
        let is_first_listing = known.last_restart.is_none() && absence == Absence::WatchedOrUnbound;
        let restart_loss = note_restarts(known, files, absence);
        let earlier_live_file = find_earlier_live_file(known, files);
        let was_emptied_unseen = note_live_file(known, files);

        Self {
            absence,
            restart_loss,
            full_restarts: Vec::new(),
            followed: Some(FollowedEvidence {
                is_first_listing,
                earlier_live_file,
                was_emptied_unseen,
            }),
        }
    }

    /// Why records may be missing, now that the files have been matched. The logs that are not
    /// among `earlier_ids` are new.
    pub fn reason(&self, known: &KnownLogs, earlier_ids: &[String]) -> Option<GapReason> {
        if self.restart_loss.is_some() {
            return self.restart_loss;
        }

        // Only a known log that is still listed shows that no file is missing after it.
        for restart in &self.full_restarts {
            let mut earlier_logs = known
                .logs
                .iter()
                .filter(|log| earlier_ids.contains(&log.id));
            if !earlier_logs.any(|log| log.restart == *restart && log.is_listed) {
                return Some(GapReason::RotatedAway);
            }
        }

        let followed = self.followed.as_ref()?;

        let mut has_earlier_log = false;
        let mut has_new_rotated_log = false;
        for log in &known.logs {
            if earlier_ids.contains(&log.id) {
                has_earlier_log |= log.is_listed;
            } else {
                has_new_rotated_log |= !log.is_live();
            }
        }

        if has_new_rotated_log {
            // With none of the known files left, nothing shows how many came between them and the
            // oldest that is there.
            let has_known_file =
                has_earlier_log || followed.earlier_live_file == EarlierLiveFile::Listed;
            if !has_known_file && !followed.is_first_listing {
                return Some(GapReason::RotatedAway);
            }
            return None;
        }
        if followed.earlier_live_file == EarlierLiveFile::Lost
            && self.absence != Absence::WatchedOrUnbound
        {
            return Some(GapReason::DeletedUnread);
        }
        if followed.was_emptied_unseen {
            return Some(GapReason::Truncated);
        }
        None
    }
}

/// When a loss ended: at the first line of the new logs if that tells, and otherwise `now`.
pub(super) fn end_of_gap(known: &KnownLogs, earlier_ids: &[String], now: Timestamp) -> Timestamp {
    // With several restarts, what was lost may be later than the first new file.
    let logs = &known.logs;
    if logs
        .iter()
        .any(|log| Some(log.restart) != known.last_restart)
    {
        return now;
    }

    let mut new_logs = logs.iter().filter(|log| !earlier_ids.contains(&log.id));
    match new_logs.find_map(|log| log.fingerprint.first_time) {
        Some(time) if is_plausible(time, now) => time,
        _ => now,
    }
}

/// Notes the highest restart count, and tells whether a whole restart went before it was seen.
fn note_restarts(known: &mut KnownLogs, files: &[OpenFile], absence: Absence) -> Option<GapReason> {
    let mut has_lost_a_restart = false;

    // A file that was still empty when it was last seen is no log, so nothing else would notice.
    if let Some(last) = known.last_restart
        && !files.is_empty()
    {
        let has_log = known.logs.iter().any(|log| log.restart == last);
        let has_file = files.iter().any(|file| file.name.restart == last);
        has_lost_a_restart = !has_log && !has_file;
    }

    for file in files {
        let next_restart = known.last_restart.map_or(0, |last| last.saturating_add(1));
        has_lost_a_restart |= file.name.restart > next_restart;
        known.last_restart = known.last_restart.max(Some(file.name.restart));
    }

    if has_lost_a_restart && absence != Absence::WatchedOrUnbound {
        return Some(GapReason::DeletedUnread);
    }
    None
}

fn find_full_restarts(files: &[OpenFile], absence: Absence) -> Vec<u32> {
    let mut restarts = Vec::new();
    for of_one_restart in files.chunk_by(|a, b| a.name.restart == b.name.restart) {
        if absence.may_hide_a_rotation(count_rotated(of_one_restart)) {
            restarts.push(of_one_restart[0].name.restart);
        }
    }
    restarts
}

/// A file and its compressed copy count once.
fn count_rotated(files: &[OpenFile]) -> usize {
    let names = files.iter().map(|file| &file.name);
    let mut rotated: Vec<_> = names.filter(|name| !name.is_live).collect();
    rotated.dedup_by(|a, b| a.is_same_generation(b));
    rotated.len()
}

fn find_earlier_live_file(known: &KnownLogs, files: &[OpenFile]) -> EarlierLiveFile {
    let Some(inode) = known.live_file else {
        return EarlierLiveFile::None;
    };
    if files.iter().any(|file| file.inode == inode) {
        return EarlierLiveFile::Listed;
    }

    let is_open = known.unidentified.iter().any(|file| file.inode == inode);
    let is_a_log = known.logs.iter().any(|log| log.inode == inode);
    if is_open || is_a_log {
        EarlierLiveFile::Held
    } else {
        EarlierLiveFile::Lost
    }
}

/// Notes which file is live now. Returns whether it was written to and emptied again unseen.
fn note_live_file(known: &mut KnownLogs, files: &[OpenFile]) -> bool {
    let live = files.iter().find(|file| file.name.is_live);
    let inode = live.map(|file| file.inode);
    known.kept_its_live_file = inode.is_some() && inode == known.live_file;
    known.live_file = inode;

    let earlier_emptied_at = known.emptied_at;
    let empty_live = live.filter(|file| file.text_length() == Some(0));
    known.emptied_at = empty_live.and_then(OpenFile::modified);

    let has_changed = earlier_emptied_at.is_some() && known.emptied_at > earlier_emptied_at;
    let has_been_read = known.logs.iter().any(|log| Some(log.inode) == inode);
    known.kept_its_live_file && has_changed && !has_been_read
}
