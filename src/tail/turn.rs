//! One source's turn at reading: its logs in order, as one stream, up to a fixed number of bytes.
//!
//! A runtime may go on writing to a file for a moment after it has begun the next one. So a turn
//! moves on from a log only when a grace period has passed, or the log can't grow.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::binding::{Binding, is_container};
use super::identify::LogMatcher;
use super::known_logs::KnownLogs;
use super::read::{FileEnd, FileRead, ReadBuffers, ReadExtent, ReadStop};
use super::sink::{LineSink, record_gap};
use crate::clock::Now;
use crate::framing::{PerStream, Stream};
use crate::provenance::{GapReason, Tally};

/// What one source may read before the others get their turn.
pub(super) const TURN_BYTES: u64 = 1 << 20;
/// containerd empties its old writer after it has opened the new file.
const GRACE: Duration = Duration::from_millis(100);
/// How many gzip files may be part read. Each costs its window and up to two unfinished lines.
const MAX_GZIP_DECODERS: usize = 8;

/// How much is left to read. The least urgent sorts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// Everything that was written has been read.
    #[default]
    CaughtUp,
    /// There will be more to do shortly.
    Waiting,
    /// There is more to read now.
    Behind,
}

/// What all the turns of one round share.
pub(super) struct Round {
    pub now: Now,
    /// Whether this is the last look at each file, which waits for nothing.
    pub is_draining: bool,
    /// How many gzip decoders were open at the start of the round, or have been opened in it.
    pub gzip_decoders: AtomicUsize,
}

impl Round {
    /// Whether a runtime has had the time to finish its writes since then.
    pub fn is_past_grace(&self, since: Instant) -> bool {
        let grace = if self.is_draining {
            Duration::ZERO
        } else {
            GRACE
        };
        self.now.steady >= since + grace
    }

    /// Returns whether another gzip file may be started, and counts it if so.
    fn claim_gzip_decoder(&self) -> bool {
        let claim = |open| (open < MAX_GZIP_DECODERS).then_some(open + 1);
        self.gzip_decoders
            .fetch_update(Relaxed, Relaxed, claim)
            .is_ok()
    }
}

/// All that a turn works on.
pub(super) struct Turn<'a, S> {
    pub known: &'a mut KnownLogs,
    pub tally: &'a mut Tally,
    pub binding: &'a Binding,
    /// When the source went, if it has.
    pub gone_since: Option<Instant>,
    /// When its files were last listed.
    pub listed_at: Option<Instant>,
    pub sink: &'a mut S,
    pub round: &'a Round,
    /// What the turn has done so far. It starts as the default.
    pub outcome: TurnOutcome,
}

/// What a turn did.
#[derive(Default)]
pub(super) struct TurnOutcome {
    pub progress: Progress,
    /// The bytes read, counted up to [`TURN_BYTES`].
    pub bytes: u64,
    /// Whether the tally or the checkpoint has changed.
    pub has_changed: bool,
}

/// What is known of whether a log will be written to again.
#[derive(Clone, Copy)]
struct LogOutlook {
    /// Its container has gone or been restarted, and the grace period has passed.
    has_ended: bool,
    /// A newer log has begun, and the grace period has passed.
    is_superseded: bool,
    /// One of those has happened, and the grace period is still running.
    is_in_grace: bool,
}

/// How far a log has been read.
enum LogProgress {
    /// It is read to its end, and can't grow.
    Finished,
    /// It is read to its present end.
    AtPresentEnd,
    /// The turn must stop at this log.
    Stopped(Progress),
}

impl LogProgress {
    fn at_end(is_final: bool) -> Self {
        if is_final {
            Self::Finished
        } else {
            Self::AtPresentEnd
        }
    }
}

impl<S: LineSink> Turn<'_, S> {
    /// Takes the turn.
    pub fn run(mut self, buffers: &mut ReadBuffers) -> TurnOutcome {
        let logs_before = self.known.logs.len();
        let gaps_before = self.tally.gaps.len();

        self.identify_grown_files();
        for index in 0..self.known.logs.len() {
            self.outcome.progress = self.advance(index, buffers);
            if self.outcome.progress != Progress::CaughtUp {
                break;
            }
        }
        self.known.close_finished();

        self.outcome.has_changed |= self.outcome.bytes > 0
            || self.known.logs.len() != logs_before
            || self.tally.gaps.len() != gaps_before;
        self.outcome
    }

    /// Identifies the files that have been written to since they were opened. Lets go of those
    /// that are deleted and never will be.
    fn identify_grown_files(&mut self) {
        for file in std::mem::take(&mut self.known.unidentified) {
            let Ok(metadata) = file.metadata() else {
                continue;
            };
            let name = &file.name;
            // Only the kubelet's gzip files are whole as soon as they have their names.
            let is_ready = metadata.len() > 0 && (!name.is_gz || name.stamp.is_some());
            let may_grow = name.is_live && !self.has_writer_ended(name.restart);

            if is_ready {
                self.matcher().identify_file(file);
            } else if metadata.nlink() > 0 || may_grow {
                self.known.unidentified.push(file);
            }
        }
    }

    /// Whether the container that wrote the logs of this restart count has ended.
    fn has_writer_ended(&self, restart: u32) -> bool {
        self.gone_since.is_some() || self.known.has_restarted_since(restart)
    }

    /// Reads one log as far as it goes. The next may be read only if this one is caught up.
    fn advance(&mut self, index: usize, buffers: &mut ReadBuffers) -> Progress {
        let log = &self.known.logs[index];
        if log.file.is_none() && !log.has_partial_line() {
            return Progress::CaughtUp;
        }

        // These are decided before the file is measured, so that whatever was written in time is
        // read.
        let outlook = self.outlook(index);
        let must_wait = outlook.is_in_grace && !log.is_safe_to_lose;

        let is_done = match self.read_log(index, outlook, buffers) {
            LogProgress::Stopped(progress) => return progress,
            LogProgress::AtPresentEnd if must_wait => return Progress::Waiting,
            LogProgress::AtPresentEnd => false,
            LogProgress::Finished => true,
        };

        let log = &mut self.known.logs[index];
        let is_safe_to_lose = log.is_safe_to_lose || outlook.is_superseded || is_done;
        if log.is_safe_to_lose != is_safe_to_lose || log.is_done != is_done {
            log.is_safe_to_lose = is_safe_to_lose;
            log.is_done = is_done;
            self.outcome.has_changed = true;
        }

        self.carry_partial_lines(index);
        let gets_no_more_frames = outlook.has_ended || (is_done && outlook.is_superseded);
        if gets_no_more_frames && self.known.logs[index].has_partial_line() {
            self.file_read(index).end_partial_lines();
            self.outcome.has_changed = true;
        }
        Progress::CaughtUp
    }

    fn outlook(&self, index: usize) -> LogOutlook {
        let is_past_grace =
            |since: Option<Instant>| since.is_none_or(|since| self.round.is_past_grace(since));
        let next_log = self.known.logs.get(index + 1);

        let is_ending = self.has_writer_ended(self.known.logs[index].restart);
        let has_ended = is_ending && is_past_grace(self.gone_since.or(self.listed_at));
        let is_superseded = next_log.is_some_and(|next| is_past_grace(next.first_seen));
        LogOutlook {
            has_ended,
            is_superseded,
            is_in_grace: (is_ending || next_log.is_some()) && !has_ended && !is_superseded,
        }
    }

    /// Moves a log's unfinished lines to the next log, if they can go on there.
    fn carry_partial_lines(&mut self, index: usize) {
        if let [log, next, ..] = &mut self.known.logs[index..]
            && next.restart == log.restart
            && next.offset == 0
            && !next.has_partial_line()
        {
            next.partial_lines = std::mem::take(&mut log.partial_lines);
        }
    }

    fn read_log(
        &mut self,
        index: usize,
        outlook: LogOutlook,
        buffers: &mut ReadBuffers,
    ) -> LogProgress {
        let log = &self.known.logs[index];
        let file = match &log.file {
            Some(file) if !log.is_done => file,
            _ => return LogProgress::Finished,
        };
        let Ok(metadata) = file.metadata() else {
            return LogProgress::Stopped(Progress::Waiting);
        };
        let is_deleted = metadata.nlink() == 0;
        let is_final =
            file.name.is_gz || outlook.has_ended || (outlook.is_superseded && is_deleted);

        if !file.name.is_gz {
            if let Some(progress) = self.check_plain_file(index, &metadata, is_final) {
                return progress;
            }
        } else if log.paused_gzip.is_none() {
            if log.offset > 0 && file.stated_length() == Some(log.offset as u32) {
                return LogProgress::Finished;
            }
            if !self.round.claim_gzip_decoder() {
                return LogProgress::Stopped(Progress::Behind);
            }
        }

        if self.outcome.bytes == TURN_BYTES {
            return LogProgress::Stopped(Progress::Behind);
        }
        self.read_file(index, metadata.len(), is_final, buffers)
    }

    /// Returns the log's progress if its uncompressed file need not or must not be read.
    fn check_plain_file(
        &mut self,
        index: usize,
        metadata: &Metadata,
        is_final: bool,
    ) -> Option<LogProgress> {
        let log = &mut self.known.logs[index];
        // A followed file can be truncated, and grow to the same size again.
        let may_be_rewritten = !is_container(&self.tally.origin) && log.is_live();
        let has_same_size = log.read_size == Some(metadata.len());
        if has_same_size && !is_final && (!may_be_rewritten || log.verify_and_extend_fingerprint())
        {
            return Some(LogProgress::AtPresentEnd);
        }
        if log.verify_and_extend_fingerprint() {
            return None;
        }

        // A rotated file no longer holds what was read. It was read to its end or has its gap, so
        // no gap is recorded.
        if log.is_safe_to_lose && !log.is_live() {
            return Some(LogProgress::at_end(is_final));
        }
        self.matcher().note_truncation(index);
        Some(LogProgress::Stopped(Progress::Behind))
    }

    fn read_file(
        &mut self,
        index: usize,
        size: u64,
        is_final: bool,
        buffers: &mut ReadBuffers,
    ) -> LogProgress {
        let end = if is_final {
            FileEnd::Final
        } else if self.round.is_draining {
            FileEnd::LastLook
        } else {
            FileEnd::Open
        };
        let start = self.known.logs[index].offset;
        let budget = TURN_BYTES - self.outcome.bytes;
        let stop_at = start.saturating_add(budget);
        let stop = self
            .file_read(index)
            .read(ReadExtent { size, end, stop_at }, buffers);

        let log = &mut self.known.logs[index];
        self.outcome.bytes += budget.min(log.offset - start);
        if !is_container(&self.tally.origin) {
            log.note_last_read();
        }

        match stop {
            Ok(ReadStop::AtEnd) => log.read_size = Some(size),
            Ok(ReadStop::BeforeEnd) => return LogProgress::Stopped(Progress::Behind),
            // The first failure's gap ends at that time. The last one's takes in what came later.
            Err(_) if log.has_failed && !is_final => {}
            Err(error) => {
                log.has_failed = true;
                tracing::error!(
                    file = log.id,
                    error = %error.kind(),
                    "cannot read a log to its end"
                );
                let at = Some(log.read_to());
                let now = self.round.now.wall;
                record_gap(self.sink, self.tally, at, GapReason::Unreadable, now);
            }
        }
        LogProgress::at_end(is_final)
    }

    fn matcher(&mut self) -> LogMatcher<'_, S> {
        LogMatcher {
            known: self.known,
            tally: self.tally,
            sink: self.sink,
            is_gone: self.gone_since.is_some(),
            now: self.round.now,
        }
    }

    fn file_read(&mut self, index: usize) -> FileRead<'_, S> {
        let mut selections = PerStream::default();
        for stream in Stream::ALL {
            let schemas = self.binding.schemas(stream);
            if !schemas.is_empty() {
                selections[stream] = Some(self.sink.select_schemas(schemas));
            }
        }

        let (earlier_logs, later_logs) = self.known.logs.split_at_mut(index);
        let log = &mut later_logs[0];
        FileRead {
            shared_id: log.shared_id(&self.tally.origin),
            is_container: is_container(&self.tally.origin),
            sink: self.sink,
            tally: self.tally,
            log,
            earlier_logs,
            selections,
            now: self.round.now.wall,
        }
    }
}
