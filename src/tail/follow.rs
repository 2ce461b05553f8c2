//! Follows one container or plain file as one ordered stream, across all its files.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use governor::DefaultDirectRateLimiter;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::binding::Binding;
use super::copies::KnownCopy;
use super::found::{Found, Inode};
use super::log::Log;
use super::read::{Ending, Pass, Reader};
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
    /// For a followed path, the file that was being written at the last listing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub live: Option<Inode>,
    /// When that file had last been changed, if it was empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub emptied: Option<SystemTime>,
    /// For a followed path, the listed files that are copies of others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<KnownCopy>,
    /// For a followed path, the logs that have vanished most recently, in case they or their copies turn up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub past: Vec<Log>,
    /// Its folder is empty, and all that it held is accounted for. That is remembered until the pod's folder goes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_ended: bool,
}

impl Cursor {
    pub fn is_worth_keeping(&self) -> bool {
        !self.logs.is_empty() || !self.past.is_empty() || self.live.is_some() || self.has_ended
    }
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
    /// Whether this is the last look at each file.
    pub is_draining: bool,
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
    /// For a folder that was empty when it was found. If it goes before this time, it was that of a deleted pod.
    pub awaited_until: Option<Instant>,
    /// For a followed path, whether the last two listings had the same live file. Only copying can rotate it then.
    pub kept_its_live_file: bool,
    /// Its container has ended, and the agent has not been told yet.
    pub is_ending: bool,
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
            awaited_until: None,
            kept_its_live_file: false,
            is_ending: false,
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
            let is_closed =
                self.gone_since.is_some() || Some(file.name.restart) < self.cursor.last_restart;
            match file.about() {
                Ok(about) if about.len() > 0 && (!file.name.is_gz || file.name.stamp.is_some()) => {
                    self.place(file, reader, round.now)
                }
                Ok(about) if about.nlink() > 0 || (file.name.is_live && !is_closed) => {
                    self.waiting.push(file)
                }
                _ => {}
            }
        }
        let mut budget = TURN_BYTES;
        let stopped = (0..self.cursor.logs.len())
            .find_map(|index| self.advance(index, reader, round, &mut budget));
        self.progress = stopped.unwrap_or_default();
        self.close_finished();
        if let Some(since) = self.gone_since.filter(|_| stopped.is_none()) {
            match round.now.steady >= since + round.grace {
                true => self.end(),
                false => self.progress = Progress::Waiting,
            }
        }
        if self
            .awaited_until
            .is_some_and(|until| round.now.steady >= until)
        {
            self.end();
        }
        let read = TURN_BYTES - budget;
        // A followed file's lines have no time of their own, so it has been read up to the present or not at all.
        if read > 0 && !self.is_framed() && self.progress == Progress::CaughtUp {
            self.tally.read_to = Some(round.now.wall);
        }
        self.is_dirty |= read > 0;
        self.owed = read.div_ceil(1024) as u32;
        read
    }

    /// A followed path that never held a file has lost nothing by being absent.
    pub fn may_have_grown(&self) -> bool {
        self.is_framed() || self.cursor.last_restart.is_some() || self.tally.unreadable
    }

    fn settle_debt(&mut self) -> bool {
        let (Some(limit), Ok(owed)) = (&self.limit, self.owed.try_into()) else {
            return true;
        };
        !matches!(limit.check_n(owed), Ok(Err(_)))
    }

    /// Reads one log as far as it goes. `None` if the next may be read.
    fn advance(
        &mut self,
        index: usize,
        reader: &mut Reader,
        round: &Round<'_>,
        budget: &mut u64,
    ) -> Option<Progress> {
        let has_aged = |since: Option<Instant>| {
            since.is_none_or(|since| round.now.steady >= since + round.grace)
        };
        let (log, next) = (&self.cursor.logs[index], self.cursor.logs.get(index + 1));
        if log.open.is_none() && log.runs.iter().all(Option::is_none) {
            return None;
        }
        // These are decided before the file is measured, so that whatever was written in time is read.
        let will_end = self.gone_since.is_some() || Some(log.restart) < self.cursor.last_restart;
        let has_ended = will_end && has_aged(self.gone_since.or(self.listed_at));
        let is_replaced = next.is_some_and(|next| has_aged(next.first_seen));
        let must_wait =
            !log.is_settled && (next.is_some() || will_end) && !is_replaced && !has_ended;

        let is_final = match self.read(index, reader, round, budget, has_ended, is_replaced) {
            Ok(is_final) => is_final,
            Err(progress) => return Some(progress),
        };
        if must_wait && !is_final {
            return Some(Progress::Waiting);
        }
        let (log, later) = self.cursor.logs[index..]
            .split_first_mut()
            .expect("the index is in range");
        let before = (log.is_settled, log.is_done);
        (log.is_settled, log.is_done) = (log.is_settled || is_replaced || is_final, is_final);
        self.is_dirty |= before != (log.is_settled, log.is_done);
        let heir = later
            .first_mut()
            .filter(|next| next.restart == log.restart && next.offset == 0);
        match heir {
            Some(next) if next.runs.iter().all(Option::is_none) => {
                next.runs = std::mem::take(&mut log.runs)
            }
            _ if log.runs.iter().any(Option::is_some)
                && (has_ended || (is_final && is_replaced)) =>
            {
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
        let is_framed = self.is_framed();
        let log = &mut self.cursor.logs[index];
        let Some(file) = log.open.as_ref().filter(|_| !log.is_done) else {
            return Ok(true);
        };
        let about = file.about().map_err(|_| Progress::Waiting)?;
        let is_final = file.name.is_gz || has_ended || (is_replaced && about.nlink() == 0);
        if file.name.is_gz && log.unzip.is_none() {
            if log.offset > 0 && file.stated_length() == Some(log.offset as u32) {
                return Ok(true);
            }
            let take = |open| (open < MAX_DECODERS).then_some(open + 1);
            round
                .decoders
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
                .map_err(|_| Progress::Behind)?;
        } else if !file.name.is_gz {
            // A followed file can be truncated, and grow to the same size again.
            let may_be_rewritten = !is_framed && file.name.is_live;
            if log.read_size == Some(about.len())
                && !is_final
                && (!may_be_rewritten || log.is_intact())
            {
                return Ok(false);
            }
            if !log.is_intact() {
                // A copy that is shorter than what was read has nothing new, and its gap is on record.
                if !log.is_settled || log.is_live() {
                    self.note_truncation(index, reader, round.now);
                    return Err(Progress::Behind);
                }
                return Ok(is_final);
            }
        }
        if *budget == 0 {
            return Err(Progress::Behind);
        }
        let ending = if is_final {
            Ending::Final
        } else if round.is_draining {
            Ending::LastLook
        } else {
            Ending::Open
        };
        let outcome = self
            .pass(index, reader, round)
            .read(about.len(), ending, budget);
        let log = &mut self.cursor.logs[index];
        if !is_framed {
            log.note_last_read();
        }
        match outcome {
            Ok(true) => log.read_size = Some(about.len()),
            Ok(false) => return Err(Progress::Behind),
            Err(error) if !std::mem::replace(&mut log.has_failed, true) => {
                tracing::error!(file = log.id, error = %error.kind(), "cannot read a log to its end");
                reader.gap(
                    &mut self.tally,
                    Some((&log.id, log.offset)),
                    GapReason::Unreadable,
                    round.now.wall,
                );
                self.is_dirty = true;
            }
            Err(_) => {}
        }
        Ok(is_final)
    }

    fn pass<'a>(&'a mut self, index: usize, reader: &'a mut Reader, round: &Round<'_>) -> Pass<'a> {
        let admit = |stream: usize| {
            self.binding
                .as_ref()
                .map(|binding| &binding.0[stream])
                .filter(|a| !a.is_empty())
        };
        let gates = [0, 1].map(|stream| admit(stream).map(|admit| reader.admitter.gate(admit)));
        let (earlier, rest) = self.cursor.logs.split_at_mut(index);
        let name = rest[0].name(&self.tally.origin);
        Pass {
            reader,
            tally: &mut self.tally,
            log: &mut rest[0],
            earlier,
            gates,
            name,
            now: round.now.wall,
        }
    }

    /// Keeps open the last two files, since a renamed one still grows, and any that an unfinished line starts in.
    fn close_finished(&mut self) {
        let logs = &mut self.cursor.logs;
        for index in 0..logs.len() {
            let log = &logs[index];
            let is_old =
                log.is_settled && index + 2 < logs.len() && log.read_size == Some(log.offset);
            let mut spans = logs
                .iter()
                .flat_map(|log| log.runs.iter().flatten())
                .flat_map(|run| &run.spans);
            if log.open.is_some() && (log.is_done || is_old) && !spans.any(|span| span.0 == log.id)
            {
                logs[index].close();
            }
        }
    }

    /// What is open is still read. What could never be opened is lost.
    pub fn note_gone(&mut self, reader: &mut Reader, now: Now) {
        self.gone_since = Some(now.steady);
        self.progress = Progress::Behind;
        self.is_ending = true;
        let was_awaited = self.awaited_until.take().is_some();
        let was_unreadable = std::mem::take(&mut self.tally.unreadable);
        // Discovery may just have reported the same loss, by the name of a file.
        let is_recorded = self.tally.gaps.last().is_some_and(|gap| gap.to >= now.wall);
        if (was_unreadable || was_awaited) && !is_recorded {
            reader.gap(&mut self.tally, None, GapReason::DeletedUnread, now.wall);
            self.is_dirty = true;
        }
    }

    pub fn end(&mut self) {
        self.cursor = Cursor {
            has_ended: self.is_framed(),
            ..Cursor::default()
        };
        self.binding = None;
        self.gone_since = None;
        self.awaited_until = None;
        self.waiting.clear();
        self.close();
    }

    /// Reports it as a source that can print no more.
    pub fn close(&mut self) {
        self.tally.open = false;
        self.tally.unreadable = false;
        self.tally.unread = 0;
        self.is_dirty = true;
    }

    /// Updates the tally's unread bytes, and returns the size of the deleted files that only the agent keeps on disk.
    pub fn measure(&mut self, is_draining: bool) -> u64 {
        // What can't be measured counts as one byte. An agent that stops won't learn what an empty folder held.
        let mut unread =
            u64::from(self.tally.unreadable || (is_draining && self.awaited_until.is_some()));
        let mut deleted = 0;
        let logs = self
            .cursor
            .logs
            .iter()
            .filter_map(|log| Some((log.open.as_ref()?, Some(log))));
        for (file, log) in logs.chain(self.waiting.iter().map(|file| (file, None))) {
            let Ok(about) = file.about() else { continue };
            deleted += if about.nlink() == 0 { about.len() } else { 0 };
            if let Some(log) = log.filter(|log| !log.is_done && log.read_size != Some(about.len()))
            {
                let length = file.text_length().unwrap_or(about.len());
                unread += length.saturating_sub(log.offset);
            }
        }
        self.tally.unread = unread;
        deleted
    }

    /// Lets go of the oldest deleted file. False if there is none.
    pub fn abandon(&mut self, reader: &mut Reader, now: Now) -> bool {
        let is_deleted = |file: &Found| file.about().is_ok_and(|about| about.nlink() == 0);
        let Some(log) = self
            .cursor
            .logs
            .iter_mut()
            .find(|log| log.open.as_ref().is_some_and(is_deleted))
        else {
            return false;
        };
        let copy = log.spare.take().filter(|copy| !is_deleted(copy));
        log.close();
        match copy {
            Some(copy) => log.attach(copy, now.steady),
            None if log.is_done => {}
            None => {
                (log.is_settled, log.is_done, log.runs) = (true, true, Default::default());
                reader.gap(
                    &mut self.tally,
                    Some((&log.id, log.offset)),
                    GapReason::Abandoned,
                    now.wall,
                );
            }
        }
        self.is_dirty = true;
        true
    }
}
