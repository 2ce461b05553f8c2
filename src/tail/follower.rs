//! The life of one source, from the listing that finds it to its end.
//!
//! A [`Follower`] is in one [`SourceState`], and only the methods here change that:
//!
//! | What happens                             | From               | To            |
//! |------------------------------------------|--------------------|---------------|
//! | The agent starts                         | a checkpoint       | `Remembered`  |
//! | Its files are opened                     | any                | `Following`   |
//! | It can't be listed or opened             | any but `Ended`    | `Unreadable`  |
//! | Its folder is empty, and never had a log | any                | `AwaitingLog` |
//! | It is deleted, or its folder is emptied  | any active state   | `Gone`        |
//! | Its open files have been read            | `Gone`             | `Ended`       |
//! | No log comes in time, or one was missed  | `AwaitingLog`      | `Ended`       |
//! | A new policy doesn't bind it             | any active state   | `Remembered`  |
//! | It has been off the disk for a day       | `Remembered`       | `Ended`       |
//! | Its pod's folder goes                    | `Ended`            | `Remembered`  |
//!
//! A follower that is not active and has nothing to remember is dropped when the period ends.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::binding::{Binding, Bindings, is_container};
use super::checkpoint::Checkpoint;
use super::identify::{Absence, LogMatcher};
use super::known_logs::KnownLogs;
use super::listing::EmptyFolder;
use super::log::Log;
use super::open_file::OpenFile;
use super::rate_limit::{RateLimit, ReadRate};
use super::read::ReadBuffers;
use super::sink::{LineSink, record_gap};
use super::turn::{Progress, Round, Turn, TurnOutcome};
use crate::clock::{Now, days};
use crate::provenance::{GapReason, Origin, Position, Tally};

#[cfg(test)]
mod tests;

/// How long an empty folder may be what a deleted pod has left. The kubelet removes those once a
/// minute.
const FOLDER_LINGERS: Duration = Duration::from_secs(90);
/// The same, for a folder that shows no sign of having held anything. It is most likely that of a
/// pod that is starting.
const UNTOUCHED_FOLDER_LINGERS: Duration = Duration::from_secs(10);

/// Where a source is in its life. In the four active states it is bound, and gets turns at reading.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SourceState {
    /// It is not being read, and has no open file. Its position is kept in case it comes back.
    Remembered {
        /// Since when a container that is not being read has been off the disk too.
        idle_since: Option<Timestamp>,
    },
    /// Its files were opened at the last listing.
    Following,
    /// It is there, but can't be listed or opened. What was open before is still read.
    Unreadable,
    /// Its folder was empty when it was found. If that goes before `until`, it was a deleted pod's.
    AwaitingLog { until: Instant },
    /// It has been deleted, and what is still open is being read.
    Gone { since: Instant },
    /// A container's folder is empty, and all that it held is accounted for. That is remembered
    /// until the pod's folder goes, so that the empty folder is not taken for a loss.
    Ended,
}

impl SourceState {
    const REMEMBERED: Self = Self::Remembered { idle_since: None };

    /// Whether the source gets turns at reading.
    pub fn is_active(self) -> bool {
        !matches!(self, Self::Remembered { .. } | Self::Ended)
    }

    /// Whether it is [`Self::AwaitingLog`].
    pub fn is_awaiting_log(self) -> bool {
        matches!(self, Self::AwaitingLog { .. })
    }

    fn gone_since(self) -> Option<Instant> {
        match self {
            Self::Gone { since } => Some(since),
            _ => None,
        }
    }
}

/// Follows one container or followed path as one ordered stream, across all its files.
pub(super) struct Follower {
    state: SourceState,
    known: KnownLogs,
    /// Its `open` and `unreadable` report the state. After a restart or a change of policy they
    /// keep their last values until discovery has looked for the source.
    tally: Tally,
    /// What is admitted from it. This is up to date whenever the state is active.
    binding: Binding,
    /// When discovery last reported it under the current bindings.
    listed_at: Option<Instant>,
    progress: Progress,
    rate_limit: RateLimit,
    /// Whether its container has ended, and the agent has not been told yet.
    has_untold_ending: bool,
    /// Whether this period's report must name it even if it has closed. The last report named it
    /// as open, or it has had files since.
    must_be_reported: bool,
    /// Whether its position differs from what the spool holds.
    is_dirty: bool,
}

/// Making a follower, and looking at it.
impl Follower {
    /// A follower of a source that nothing is known about.
    pub fn new(origin: Origin) -> Self {
        let mut tally = Tally::new(origin, Vec::new());
        tally.open = false;
        Self::from_checkpoint(Checkpoint::default(), tally)
    }

    /// Restores a follower from what the spool holds.
    pub fn restore(position: Position) -> Result<Self, serde_json::Error> {
        let checkpoint = match position.cursor {
            Some(json) => serde_json::from_str(json.get())?,
            None => Checkpoint::default(),
        };
        Ok(Self::from_checkpoint(checkpoint, position.tally))
    }

    fn from_checkpoint(checkpoint: Checkpoint, tally: Tally) -> Self {
        let state = if checkpoint.has_ended {
            SourceState::Ended
        } else {
            SourceState::Remembered {
                idle_since: checkpoint.idle_since,
            }
        };
        Self {
            state,
            known: KnownLogs::restore(checkpoint),
            must_be_reported: tally.open,
            tally,
            binding: Binding::default(),
            listed_at: None,
            progress: Progress::CaughtUp,
            rate_limit: RateLimit::default(),
            has_untold_ending: false,
            is_dirty: false,
        }
    }

    /// Where it is in its life.
    pub fn state(&self) -> SourceState {
        self.state
    }

    /// What has been read from it in this period.
    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// How much it has left to read.
    pub fn progress(&self) -> Progress {
        self.progress
    }

    /// Whether a log file of it was ever listed, or its empty folder is accounted for.
    pub fn has_had_logs(&self) -> bool {
        self.state == SourceState::Ended || self.known.last_restart.is_some()
    }

    /// Whether the file that is being written to is open, and known by its fingerprint.
    pub fn has_live_log(&self) -> bool {
        self.known.logs.iter().any(Log::is_live)
    }

    /// Whether a log of it that could still grow has vanished since the agent started.
    pub fn has_lost_a_growing_log(&self) -> bool {
        self.known.has_lost_a_growing_log
    }

    /// How many of its gzip files are part read.
    pub fn gzip_decoders(&self) -> usize {
        let logs = self.known.logs.iter();
        logs.filter(|log| log.paused_gzip.is_some()).count()
    }

    fn is_container(&self) -> bool {
        is_container(&self.tally.origin)
    }
}

/// The transitions.
impl Follower {
    /// Sets what is admitted from it. Something is about to be recorded under that binding.
    pub fn bind(&mut self, binding: Binding) {
        self.tally.tables = binding.tables();
        self.binding = binding;
        self.is_dirty = true;
    }

    /// Goes on under new bindings, or stops reading if they don't name it.
    pub fn rebind(&mut self, bindings: &Bindings) {
        if !self.state.is_active() {
            return;
        }
        self.listed_at = None;
        self.rate_limit.lift();

        if let Some(binding) = bindings.binding_for(&self.tally.origin) {
            self.tally.tables = binding.tables();
            self.binding = binding;
        } else {
            self.state = SourceState::REMEMBERED;
            self.known.close_all();
        }
    }

    /// Takes in a full listing of its files.
    pub fn on_files(
        &mut self,
        files: Vec<OpenFile>,
        absence: Absence,
        sink: &mut impl LineSink,
        now: Now,
    ) {
        self.activate(SourceState::Following, now);
        self.must_be_reported = true;

        let mut matcher = LogMatcher {
            known: &mut self.known,
            tally: &mut self.tally,
            sink,
            is_gone: false,
            now,
        };
        matcher.take_listing(files, absence);
    }

    /// Notes that it is there, and can't be listed or opened.
    pub fn on_unreadable(&mut self, now: Now) {
        self.activate(SourceState::Unreadable, now);
    }

    /// Notes that its folder is empty, and has held no log that the agent saw.
    pub fn on_empty_folder(
        &mut self,
        folder: EmptyFolder,
        absence: Absence,
        sink: &mut impl LineSink,
        now: Now,
    ) {
        let predates_binding =
            absence == Absence::WatchedOrUnbound && !self.state.is_awaiting_log();
        let lingers = match folder {
            EmptyFolder::Untouched => UNTOUCHED_FOLDER_LINGERS,
            EmptyFolder::Emptied | EmptyFolder::Unknown => FOLDER_LINGERS,
        };
        let until = now.steady + lingers;
        self.activate(SourceState::AwaitingLog { until }, now);

        if predates_binding {
            self.end();
        } else if folder == EmptyFolder::Emptied {
            self.record_gap(GapReason::DeletedUnread, sink, now);
            self.end();
        }
    }

    /// Notes that the root or a pod's folder shows its containers again. This follower only stood
    /// in for theirs, so nothing of it is kept.
    pub fn on_listable(&mut self) {
        self.end();
        self.state = SourceState::REMEMBERED;
    }

    /// Notes that the runtime has closed its live log.
    pub fn on_closed(&mut self) {
        self.has_untold_ending = true;
    }

    /// Notes that a file of it came and went unopened. If a log was awaited, that was the one.
    pub fn on_missed(&mut self) {
        if self.state.is_awaiting_log() {
            self.end();
        }
    }

    /// Notes that it has been deleted. What is open is still read, and what never was is lost.
    pub fn on_gone(&mut self, sink: &mut impl LineSink, now: Now) {
        let was_never_opened = match self.state {
            SourceState::Remembered { .. } | SourceState::Ended => return,
            SourceState::Unreadable | SourceState::AwaitingLog { .. } => true,
            SourceState::Following | SourceState::Gone { .. } => false,
        };
        self.state = SourceState::Gone { since: now.steady };
        self.tally.unreadable = false;
        self.progress = Progress::Behind;
        self.has_untold_ending = true;

        // Discovery may just have reported the same loss, by the name of a file.
        let is_recorded = self.tally.gaps.last().is_some_and(|gap| gap.to >= now.wall);
        if was_never_opened && !is_recorded {
            self.record_gap(GapReason::DeletedUnread, sink, now);
        }
    }

    /// Accounts for the source if a survey of all that `bindings` names did not report it.
    pub fn on_survey_end(&mut self, bindings: &Bindings, sink: &mut impl LineSink, now: Now) {
        match self.state {
            SourceState::Ended => {
                let pod = self.tally.origin.whole_pod();
                if !pod.is_some_and(|pod| bindings.may_exist(&pod)) {
                    self.state = SourceState::REMEMBERED;
                    self.is_dirty = true;
                }
            }
            SourceState::Remembered { idle_since } => {
                let may_exist = bindings.may_exist(&self.tally.origin);
                if self.tally.open {
                    let was_deleted = !may_exist && bindings.binds(&self.tally.origin);
                    self.close_unseen(was_deleted, sink, now);
                }
                if !may_exist {
                    self.forget_after_a_day(idle_since.unwrap_or(now.wall), now);
                }
            }
            SourceState::Gone { .. } => {}
            SourceState::Following | SourceState::Unreadable | SourceState::AwaitingLog { .. } => {
                if self.listed_at.is_none() && self.is_container() {
                    self.on_unlisted(bindings, sink, now);
                }
            }
        }
    }

    /// Accounts for a container that has not been reported since the bindings changed. Either it
    /// was deleted meanwhile, or a folder above it can't be listed.
    fn on_unlisted(&mut self, bindings: &Bindings, sink: &mut impl LineSink, now: Now) {
        // A follower that only stands in for a pod's containers has no position to keep.
        let has_position = self.known.last_restart.is_some();
        if !has_position || !bindings.may_exist(&self.tally.origin) {
            self.on_gone(sink, now);
            return;
        }
        self.on_unreadable(now);
        // Discovery doesn't know of it, and so won't report its end. Each survey must ask again.
        self.listed_at = None;
    }

    /// Closes a source that was open when it was last followed.
    fn close_unseen(&mut self, was_deleted: bool, sink: &mut impl LineSink, now: Now) {
        // A followed path that never held a file has lost nothing by being absent.
        let may_have_grown = self.is_container() || self.has_had_logs() || self.tally.unreadable;
        if was_deleted && may_have_grown {
            self.record_gap(GapReason::DeletedUnread, sink, now);
            for log in &mut self.known.logs {
                log.is_safe_to_lose = true;
            }
        }
        self.close_tally();
    }

    /// Forgets a container's position once its logs have been off the disk for a day. A followed
    /// path is remembered for good, since a policy may bind it again at any time.
    fn forget_after_a_day(&mut self, since: Timestamp, now: Now) {
        if !self.is_container() || self.known.logs.is_empty() {
            return;
        }
        self.state = SourceState::Remembered {
            idle_since: Some(since),
        };
        if now.wall.duration_since(since) > days(1) {
            self.end();
        }
    }

    /// Enters an active state, because discovery has reported the source.
    fn activate(&mut self, state: SourceState, now: Now) {
        self.state = state;
        self.listed_at = Some(now.steady);
        self.progress = Progress::Behind;
        self.tally.open = true;
        self.tally.unreadable = state == SourceState::Unreadable;
        self.is_dirty = true;
    }

    /// Forgets its logs, which are all accounted for.
    fn end(&mut self) {
        self.state = if self.is_container() {
            SourceState::Ended
        } else {
            SourceState::REMEMBERED
        };
        self.known = KnownLogs::default();
        self.close_tally();
    }

    /// Reports it as a source that can print no more.
    fn close_tally(&mut self) {
        self.tally.open = false;
        self.tally.unreadable = false;
        self.tally.unread = 0;
        self.is_dirty = true;
    }

    /// Records a gap that belongs to no one log, and lasts until now.
    pub fn record_gap(&mut self, reason: GapReason, sink: &mut impl LineSink, now: Now) {
        record_gap(sink, &mut self.tally, None, reason, now.wall);
        self.is_dirty = true;
    }
}

/// Reading.
impl Follower {
    /// Limits how fast it is read, unless that is limited already.
    pub fn limit_rate(&mut self, rate: ReadRate) {
        self.rate_limit.impose(rate);
    }

    /// Has it read to its end once more, with no limit.
    pub fn drain(&mut self) {
        self.progress = Progress::Behind;
        self.rate_limit.lift();
    }

    /// Notes that a round ended before its next turn, so that it may have more to read.
    pub fn miss_turn(&mut self) {
        self.progress = Progress::Behind;
    }

    /// Takes a turn at reading, and returns how many bytes that was.
    pub fn take_turn(
        &mut self,
        sink: &mut impl LineSink,
        buffers: &mut ReadBuffers,
        round: &Round,
    ) -> u64 {
        if !self.rate_limit.allows_turn() {
            self.progress = Progress::Waiting;
            return 0;
        }

        let turn = Turn {
            known: &mut self.known,
            tally: &mut self.tally,
            binding: &self.binding,
            gone_since: self.state.gone_since(),
            listed_at: self.listed_at,
            sink,
            round,
            outcome: TurnOutcome::default(),
        };
        let outcome = turn.run(buffers);
        self.progress = outcome.progress;
        self.is_dirty |= outcome.has_changed;
        self.rate_limit.note_turn(outcome.bytes);
        self.end_if_due(round);

        // A followed file's lines have no time of their own, so it has been read up to the present
        // or not at all.
        if outcome.bytes > 0 && !self.is_container() && self.progress == Progress::CaughtUp {
            self.tally.read_to = Some(round.now.wall);
        }
        outcome.bytes
    }

    fn end_if_due(&mut self, round: &Round) {
        match self.state {
            SourceState::Gone { since } if self.progress == Progress::CaughtUp => {
                if round.is_past_grace(since) {
                    self.end();
                } else {
                    self.progress = Progress::Waiting;
                }
            }
            SourceState::AwaitingLog { until } if round.now.steady >= until => self.end(),
            _ => {}
        }
    }

    /// Returns true, once, when its container has ended and been read to its end.
    pub fn take_ending(&mut self) -> bool {
        let is_still_reading = self.state.is_active() && self.progress != Progress::CaughtUp;
        if is_still_reading {
            return false;
        }
        std::mem::take(&mut self.has_untold_ending)
    }

    /// Updates the tally's unread bytes. Returns the size of the deleted files that only the agent
    /// keeps on the disk.
    pub fn measure(&mut self, is_draining: bool) -> u64 {
        // What can't be measured counts as one byte. An agent that stops won't learn what an empty
        // folder held.
        let has_unknown_bytes =
            self.state == SourceState::Unreadable || (is_draining && self.state.is_awaiting_log());
        let disk_use = self.known.disk_use();
        self.tally.unread = disk_use.unread + u64::from(has_unknown_bytes);
        disk_use.deleted
    }

    /// Lets go of its oldest deleted file, and returns whether it had one.
    pub fn abandon_deleted_file(&mut self, sink: &mut impl LineSink, now: Now) -> bool {
        let is_deleted = |log: &&mut Log| log.file.as_ref().is_some_and(OpenFile::is_deleted);
        let Some(log) = self.known.logs.iter_mut().find(is_deleted) else {
            return false;
        };
        let copy = log.copy.take().filter(|copy| !copy.is_deleted());
        log.close();

        if let Some(copy) = copy {
            log.attach(copy, now.steady);
        } else if !log.is_done {
            log.is_safe_to_lose = true;
            log.is_done = true;
            log.partial_lines = Default::default();
            let at = Some(log.read_to());
            record_gap(sink, &mut self.tally, at, GapReason::Abandoned, now.wall);
        }
        self.is_dirty = true;
        true
    }
}

/// Committing.
impl Follower {
    /// Whether its position differs from what the spool holds.
    pub fn is_dirty(&self) -> bool {
        self.is_dirty
    }

    /// Whether it is open, or knows something that a later listing needs.
    pub fn is_worth_keeping(&self) -> bool {
        self.tally.open || self.state == SourceState::Ended || !self.known.is_empty()
    }

    /// Its position, if that has changed since the last call.
    pub fn take_position(&mut self) -> Option<Position> {
        if !self.is_dirty {
            return None;
        }
        self.is_dirty = false;

        let mut cursor = None;
        if self.is_worth_keeping() {
            let json = serde_json::value::to_raw_value(&self.checkpoint());
            cursor = Some(json.expect("it has only string keys"));
        }
        Some(Position {
            tally: self.tally.clone(),
            cursor,
        })
    }

    fn checkpoint(&self) -> Checkpoint {
        let mut checkpoint = self.known.checkpoint();
        checkpoint.has_ended = self.state == SourceState::Ended;
        if let SourceState::Remembered { idle_since } = self.state {
            checkpoint.idle_since = idle_since;
        }
        checkpoint
    }

    /// Starts the next period. Returns the tally of the one that ended, if its report needs it.
    pub fn end_period(&mut self) -> Option<Tally> {
        let ended = self.tally.next_period();
        let is_reported = ended.open || self.must_be_reported || !ended.is_blank();
        self.must_be_reported = ended.open;

        // The spool must learn that the counts are back at zero, or that it can forget the source.
        if !ended.is_blank() || !self.is_worth_keeping() {
            self.is_dirty = true;
        }
        is_reported.then_some(ended)
    }
}
