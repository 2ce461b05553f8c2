//! Follows one container or plain file as one ordered stream, across all its files.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use governor::DefaultDirectRateLimiter;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::binding::Binding;
use super::found::Found;
use super::log::Log;
use super::read::{Pass, Reader};
use crate::clock::Now;
use crate::provenance::{GapReason, Tally};

/// What one source may read before the others get their turn.
pub(super) const TURN_BYTES: u64 = 1 << 20;
/// Each costs its window and up to two unfinished lines.
const MAX_DECODERS: usize = 8;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// Oldest first.
    pub logs: Vec<Log>,
    pub last_restart: Option<u32>,
    /// Since when it has been neither bound nor there. The position is kept for a while, in case it comes back.
    pub idle_since: Option<Timestamp>,
}

/// The least urgent first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    #[default]
    CaughtUp,
    /// It has more to do shortly.
    Waiting,
    Behind,
}

/// What the followers of one round share.
pub(super) struct Round<'a> {
    pub now: Now,
    /// How long a runtime may go on writing to a file after it has begun the next.
    pub grace: Duration,
    pub decoders: &'a AtomicUsize,
}

pub(super) struct Follower {
    pub cursor: Cursor,
    pub tally: Tally,
    pub binding: Option<Binding>,
    /// Open files that can't be identified yet, such as an empty one.
    pub waiting: Vec<Found>,
    pub listed_at: Option<Instant>,
    pub gone_since: Option<Instant>,
    pub is_blind: bool,
    /// Whether the last manifest listed it as open.
    pub was_open: bool,
    /// Whether it differs from what the spool holds.
    pub is_dirty: bool,
    pub progress: Progress,
    /// In KiB.
    pub limit: Option<DefaultDirectRateLimiter>,
    /// KiB that were read and that the limit has yet to allow.
    owed: u32,
}

impl Follower {
    pub fn new(cursor: Cursor, tally: Tally) -> Self {
        Self {
            cursor,
            was_open: tally.open,
            tally,
            binding: None,
            waiting: Vec::new(),
            listed_at: None,
            gone_since: None,
            is_blind: false,
            is_dirty: false,
            progress: Progress::CaughtUp,
            limit: None,
            owed: 0,
        }
    }

    /// Reads about [`TURN_BYTES`] at most, and returns how many it was.
    pub fn turn(&mut self, reader: &mut Reader, round: &Round<'_>) -> u64 {
        if !self.settle_debt() {
            self.progress = Progress::Waiting;
            return 0;
        }
        for file in std::mem::take(&mut self.waiting) {
            let is_closed = self.gone_since.is_some() || Some(file.name.restart) < self.cursor.last_restart;
            match file.about() {
                Ok(about) if about.len() > 0 && (!file.name.is_gz || file.name.stamp.is_some()) => {
                    self.place(file, round.now)
                }
                Ok(about) if about.nlink() > 0 || (file.name.is_live && !is_closed) => self.waiting.push(file),
                _ => {}
            }
        }
        let mut budget = TURN_BYTES;
        let stopped = (0..self.cursor.logs.len()).find_map(|index| self.advance(index, reader, round, &mut budget));
        self.progress = stopped.unwrap_or_default();
        self.close_finished();
        if let Some(since) = self.gone_since.filter(|_| stopped.is_none()) {
            match round.now.steady >= since + round.grace {
                true => self.end(),
                false => self.progress = Progress::Waiting,
            }
        }
        let read = TURN_BYTES - budget;
        self.is_dirty |= read > 0;
        self.owed = read.div_ceil(1024) as u32;
        read
    }

    /// A followed path that never held a file has lost nothing by being absent.
    pub fn may_have_grown(&self) -> bool {
        self.is_framed() || self.cursor.last_restart.is_some()
    }

    fn settle_debt(&mut self) -> bool {
        let (Some(limit), Ok(owed)) = (&self.limit, self.owed.try_into()) else { return true };
        !matches!(limit.check_n(owed), Ok(Err(_)))
    }

    /// Reads one log as far as it goes. `None` if the next may be read.
    fn advance(&mut self, index: usize, reader: &mut Reader, round: &Round<'_>, budget: &mut u64) -> Option<Progress> {
        let has_aged = |since: Option<Instant>| since.is_none_or(|since| round.now.steady >= since + round.grace);
        let (log, next) = (&self.cursor.logs[index], self.cursor.logs.get(index + 1));
        if log.open.is_none() && log.runs.iter().all(Option::is_none) {
            return None;
        }
        // These are decided before the file is measured, so that whatever was written in time is read.
        let will_end = self.gone_since.is_some() || Some(log.restart) < self.cursor.last_restart;
        let has_ended = will_end && has_aged(self.gone_since.or(self.listed_at));
        let is_replaced = next.is_some_and(|next| has_aged(next.first_seen));
        let must_wait = !log.is_settled && (next.is_some() || will_end) && !is_replaced && !has_ended;

        let is_final = match self.read(index, reader, round, budget, has_ended, is_replaced) {
            Ok(is_final) => is_final,
            Err(progress) => return Some(progress),
        };
        if must_wait && !is_final {
            return Some(Progress::Waiting);
        }
        let (log, later) = self.cursor.logs[index..].split_first_mut().expect("the index is in range");
        let before = (log.is_settled, log.is_done);
        (log.is_settled, log.is_done) = (log.is_settled || is_replaced || is_final, is_final);
        self.is_dirty |= before != (log.is_settled, log.is_done);
        let heir = later.first_mut().filter(|next| next.restart == log.restart && next.offset == 0);
        match heir {
            Some(next) if next.runs.iter().all(Option::is_none) => next.runs = std::mem::take(&mut log.runs),
            _ if log.runs.iter().any(Option::is_some) && (has_ended || (is_final && is_replaced)) => {
                self.is_dirty = true;
                self.pass(index, reader, round).end_runs();
            }
            _ => {}
        }
        None
    }

    /// `Ok` at the file's end, with whether it can grow no more.
    fn read(
        &mut self,
        index: usize,
        reader: &mut Reader,
        round: &Round<'_>,
        budget: &mut u64,
        has_ended: bool,
        is_replaced: bool,
    ) -> Result<bool, Progress> {
        let log = &mut self.cursor.logs[index];
        let Some(file) = log.open.as_ref().filter(|_| !log.is_done) else { return Ok(true) };
        let about = file.about().map_err(|_| Progress::Waiting)?;
        let is_final = file.name.is_gz || has_ended || (is_replaced && about.nlink() == 0);
        if file.name.is_gz && log.unzip.is_none() {
            if log.offset > 0 && file.stated_length() == Some(log.offset as u32) {
                return Ok(true);
            }
            let take = |open| (open < MAX_DECODERS).then_some(open + 1);
            round.decoders.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).map_err(|_| Progress::Behind)?;
        } else if !file.name.is_gz {
            if log.read_size == Some(about.len()) && !is_final {
                return Ok(false);
            }
            if about.len() < log.offset || !log.mark.follow(file) {
                // A copy that is shorter than what was read has nothing new, and its gap is on record.
                if !log.is_settled || file.name.is_live {
                    self.note_truncation(index, reader, round.now);
                    self.is_dirty = true;
                    return Err(Progress::Behind);
                }
                return Ok(is_final);
            }
        }
        if *budget == 0 {
            return Err(Progress::Behind);
        }
        let outcome = self.pass(index, reader, round).read(about.len(), is_final, budget);
        let log = &mut self.cursor.logs[index];
        match outcome {
            Ok(true) => log.read_size = Some(about.len()),
            Ok(false) => return Err(Progress::Behind),
            Err(error) if !std::mem::replace(&mut log.has_failed, true) => {
                tracing::error!(file = log.id, error = %error.kind(), "cannot read a log to its end");
                reader.gap(&mut self.tally, Some((&log.id, log.offset)), GapReason::Unreadable, round.now.wall);
                self.is_dirty = true;
            }
            Err(_) => {}
        }
        Ok(is_final)
    }

    fn pass<'a>(&'a mut self, index: usize, reader: &'a mut Reader, round: &Round<'_>) -> Pass<'a> {
        let admit = |stream: usize| self.binding.as_ref().map(|binding| &binding.0[stream]).filter(|a| !a.is_empty());
        let gates = [0, 1].map(|stream| admit(stream).map(|admit| reader.admitter.gate(admit)));
        let (earlier, rest) = self.cursor.logs.split_at_mut(index);
        let name = rest[0].name(&self.tally.origin);
        Pass { reader, tally: &mut self.tally, log: &mut rest[0], earlier, gates, name, now: round.now.wall }
    }

    /// Keeps open the last two files, since a renamed one still grows, and any that an unfinished line starts in.
    fn close_finished(&mut self) {
        let logs = &mut self.cursor.logs;
        for index in 0..logs.len() {
            let log = &logs[index];
            let is_old = log.is_settled && index + 2 < logs.len() && log.read_size == Some(log.offset);
            let mut spans = logs.iter().flat_map(|log| log.runs.iter().flatten()).flat_map(|run| &run.spans);
            if log.open.is_some() && (log.is_done || is_old) && !spans.any(|span| span.0 == log.id) {
                logs[index].close();
            }
        }
    }

    fn end(&mut self) {
        (self.cursor, self.binding, self.gone_since) = (Cursor::default(), None, None);
        self.waiting.clear();
        (self.tally.open, self.is_dirty) = (false, true);
    }

    /// Updates the tally's unread bytes, and returns the size of the deleted files that only the agent keeps on disk.
    pub fn measure(&mut self) -> u64 {
        let (mut unread, mut deleted) = (u64::from(self.is_blind), 0);
        let logs = self.cursor.logs.iter().filter_map(|log| Some((log.open.as_ref()?, Some(log))));
        for (file, log) in logs.chain(self.waiting.iter().map(|file| (file, None))) {
            let Ok(about) = file.about() else { continue };
            deleted += if about.nlink() == 0 { about.len() } else { 0 };
            if let Some(log) = log.filter(|log| !log.is_done && log.read_size != Some(about.len())) {
                let length = file.name.is_gz.then(|| file.stated_length()).flatten().map_or(about.len(), u64::from);
                unread += length.saturating_sub(log.offset);
            }
        }
        self.tally.unread = unread;
        deleted
    }

    /// Lets go of the oldest deleted file. False if there is none.
    pub fn abandon(&mut self, reader: &mut Reader, now: Now) -> bool {
        let is_deleted = |file: &Found| file.about().is_ok_and(|about| about.nlink() == 0);
        let Some(log) = self.cursor.logs.iter_mut().find(|log| log.open.as_ref().is_some_and(is_deleted)) else {
            return false;
        };
        let copy = log.spare.take().filter(|copy| !is_deleted(copy));
        log.close();
        match copy {
            Some(copy) => log.attach(copy, now.steady),
            None if log.is_done => {}
            None => {
                (log.is_settled, log.is_done, log.runs) = (true, true, Default::default());
                reader.gap(&mut self.tally, Some((&log.id, log.offset)), GapReason::Abandoned, now.wall);
            }
        }
        self.is_dirty = true;
        true
    }
}
