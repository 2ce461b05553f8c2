//! From the files on a node to whole lines, each read once, with a gap for whatever was missed.
//!
//! [`Discovery`] finds the files that the policy's [`Bindings`] name, and opens them before they
//! can be deleted. [`Tail`] takes its events and keeps a follower for each source. It reads them
//! in rounds, and feeds their lines and gaps to a [`LineSink`]. The caller commits what the sink
//! made together with [`Tail::take_positions`].
//!
//! | Question                                    | Modules                                  |
//! |---------------------------------------------|------------------------------------------|
//! | Which files are there?                      | `discover`, `listing`, `watcher`         |
//! | Where is a source in its life?              | `follower`                               |
//! | Which log is this file, and was one missed? | `identify`, `fingerprint`, `copies`      |
//! | What is read next?                          | `round`, `turn`, `rate_limit`            |
//! | Where are the lines in it?                  | `read`, `partial_line`                   |
//! | How far has it been read?                   | `known_logs`, `log`, `checkpoint`        |
//! | Can a restart have hidden a log?            | `last_look`                              |

mod binding;
mod checkpoint;
mod copies;
mod discover;
mod fingerprint;
mod follower;
mod identify;
mod known_logs;
mod last_look;
mod listing;
mod log;
mod open_file;
mod partial_line;
mod rate_limit;
mod read;
mod round;
mod sink;
#[cfg(test)]
mod testing;
mod turn;
mod watcher;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use jiff::Timestamp;

pub use self::binding::Bindings;
pub use self::discover::{Discovery, DiscoveryEvent, RemovalWatch, containers_in};
use self::follower::{Follower, SourceState};
use self::identify::Absence;
pub use self::last_look::LastLook;
use self::listing::EmptyFolder;
use self::rate_limit::ReadRate;
use self::read::ReadBuffers;
pub use self::sink::{LineDefect, LineSink, NoiseFilter};
pub use self::turn::Progress;
use self::turn::Round;
pub use self::watcher::{Watcher, WatcherDied};
use crate::clock::Now;
use crate::policy::Settings;
use crate::provenance::{GapReason, Origin, Position, Tally};

/// Follows every bound source on a node.
pub struct Tail {
    followers: BTreeMap<Origin, Follower>,
    bindings: Arc<Bindings>,
    /// What was bound before the first survey under `bindings`. Only that can have been missed.
    earlier_bindings: Option<Arc<Bindings>>,
    /// Whether that first survey has ended.
    is_surveyed: bool,
    /// Where the next round starts among the sources, so that one that is cut short is not unfair.
    next_turn: usize,
    is_draining: bool,
    /// How many of this period's lines [`Self::take_lines`] has returned.
    lines_taken: u64,
    /// How many lines of earlier periods it has yet to return.
    lines_left_over: u64,
    /// How many log files the kubelet keeps for each container.
    kubelet_max_files: usize,
    /// `None` if there is no limit.
    read_rate: Option<ReadRate>,
    /// One for each thread that has read.
    buffers: Vec<ReadBuffers>,
}

/// What is waiting on the node's disk.
#[derive(Default)]
pub struct Backlog {
    /// How many sources are being followed.
    pub sources: usize,
    /// How many of them can't be listed or opened.
    pub unreadable: usize,
    /// The bytes that are still to be read.
    pub unread: u64,
    /// The time of the last line read from the source that is furthest behind.
    pub read_to: Option<Timestamp>,
    /// The size of the deleted files that only the agent keeps on the disk.
    pub deleted: u64,
}

/// What must be committed together when a period ends.
pub struct EndedPeriod {
    /// What was read in the period, for its report.
    pub tallies: Vec<Tally>,
    /// The positions that have changed. Their counts are those of the next period.
    pub positions: Vec<Position>,
}

/// Starting, and changing how it reads.
impl Tail {
    /// Goes on from the stored positions. `earlier_bindings` are those of the last run, if any.
    pub fn new(
        bindings: Arc<Bindings>,
        earlier_bindings: Option<Arc<Bindings>>,
        positions: Vec<Position>,
        settings: &Settings,
    ) -> Result<Self, serde_json::Error> {
        let mut followers = BTreeMap::new();
        for position in positions {
            let origin = position.tally.origin.clone();
            followers.insert(origin, Follower::restore(position)?);
        }

        Ok(Self {
            followers,
            bindings,
            earlier_bindings,
            is_surveyed: false,
            next_turn: 0,
            is_draining: false,
            lines_taken: 0,
            lines_left_over: 0,
            kubelet_max_files: settings.kubelet_max_files,
            read_rate: ReadRate::from_bytes_per_second(settings.read_rate),
            buffers: Vec::new(),
        })
    }

    /// Goes on under a new policy. Discovery must be given the same bindings.
    pub fn rebind(&mut self, bindings: Arc<Bindings>, settings: &Settings) {
        self.kubelet_max_files = settings.kubelet_max_files;
        self.read_rate = ReadRate::from_bytes_per_second(settings.read_rate);
        // The new settings may allow fewer threads or shorter lines.
        self.buffers.clear();

        for follower in self.followers.values_mut() {
            follower.rebind(&bindings);
        }
        self.earlier_bindings = Some(std::mem::replace(&mut self.bindings, bindings));
        self.is_surveyed = false;
    }

    /// From now on, each source is read to its end once, with no waiting and no limit.
    pub fn drain(&mut self) {
        self.is_draining = true;
        self.read_rate = None;
        for follower in self.followers.values_mut() {
            follower.drain();
        }
    }

    /// Whether [`Self::drain`] has been called.
    pub fn is_draining(&self) -> bool {
        self.is_draining
    }
}

/// Taking in what discovery has found.
impl Tail {
    /// Takes in one event. The sink gets any gap that it shows.
    pub fn see(&mut self, event: DiscoveryEvent, sink: &mut impl LineSink, now: Now) {
        match event {
            DiscoveryEvent::Files(origin, files) => {
                let absence = self.absence_of(&origin);
                if let Some(follower) = self.follower_to_read(&origin) {
                    follower.on_files(files, absence, sink, now);
                }
            }
            DiscoveryEvent::Unreadable(origin) => self.see_unreadable(&origin, now),
            DiscoveryEvent::Empty(origin, folder) => self.see_empty(&origin, folder, sink, now),
            DiscoveryEvent::Listable(origin) => self.see_listable(&origin, sink, now),
            DiscoveryEvent::Closed(origin) => {
                if let Some(follower) = self.followers.get_mut(&origin) {
                    follower.on_closed();
                }
            }
            DiscoveryEvent::Gone(origin) => self.see_gone(&origin, sink, now),
            DiscoveryEvent::Missed(origin, reason) => {
                self.record_gap(&origin, reason, sink, now);
                if let Some(follower) = self.followers.get_mut(&origin) {
                    follower.on_missed();
                }
            }
            DiscoveryEvent::Surveyed(bindings) => self.see_survey_end(&bindings, sink, now),
        }
    }

    /// Records a gap that belongs to no one log, if the origin is bound.
    pub fn record_gap(
        &mut self,
        origin: &Origin,
        reason: GapReason,
        sink: &mut impl LineSink,
        now: Now,
    ) {
        if let Some(follower) = self.bound_follower(origin) {
            follower.record_gap(reason, sink, now);
        }
    }

    /// Whether a log that could still grow has vanished since this was made. If it did while no
    /// agent held it open, nothing shows whether it was written to first.
    pub fn has_lost_a_growing_log(&self) -> bool {
        self.followers
            .values()
            .any(Follower::has_lost_a_growing_log)
    }

    fn see_unreadable(&mut self, origin: &Origin, now: Now) {
        // All that an ended container held is accounted for.
        let known = self.followers.get(origin);
        if known.is_some_and(|follower| follower.state() == SourceState::Ended) {
            return;
        }
        if let Some(follower) = self.follower_to_read(origin) {
            follower.on_unreadable(now);
        }
    }

    fn see_empty(
        &mut self,
        origin: &Origin,
        folder: EmptyFolder,
        sink: &mut impl LineSink,
        now: Now,
    ) {
        if self.has_had_logs(origin) {
            self.see_gone(origin, sink, now);
            return;
        }
        let absence = self.absence_of(origin);
        if let Some(follower) = self.follower_to_read(origin) {
            follower.on_empty_folder(folder, absence, sink, now);
        }
    }

    fn see_listable(&mut self, origin: &Origin, sink: &mut impl LineSink, now: Now) {
        if *origin == Origin::Node {
            // Pods may have come and gone while the root could not be listed.
            self.record_gap(origin, GapReason::Unreadable, sink, now);
        }
        if let Some(follower) = self.followers.get_mut(origin) {
            follower.on_listable();
        }
    }

    fn see_gone(&mut self, origin: &Origin, sink: &mut impl LineSink, now: Now) {
        if let Some(follower) = self.followers.get_mut(origin) {
            follower.on_gone(sink, now);
        }
    }

    fn see_survey_end(&mut self, surveyed: &Arc<Bindings>, sink: &mut impl LineSink, now: Now) {
        // A survey under earlier bindings says nothing of what these name.
        if !Arc::ptr_eq(surveyed, &self.bindings) {
            return;
        }
        self.is_surveyed = true;
        for follower in self.followers.values_mut() {
            follower.on_survey_end(&self.bindings, sink, now);
        }
    }

    /// Finds or makes the follower of an origin, or returns `None` if that is not bound.
    fn bound_follower(&mut self, origin: &Origin) -> Option<&mut Follower> {
        let binding = self.bindings.binding_for(origin)?;
        let entry = self.followers.entry(origin.clone());
        let follower = entry.or_insert_with(|| Follower::new(origin.clone()));
        follower.bind(binding);
        Some(follower)
    }

    /// As [`Self::bound_follower`], for a source that is about to become active.
    fn follower_to_read(&mut self, origin: &Origin) -> Option<&mut Follower> {
        let read_rate = self.read_rate;
        let follower = self.bound_follower(origin)?;
        if let Some(rate) = read_rate {
            follower.limit_rate(rate);
        }
        Some(follower)
    }

    /// Whether a container, or any container of a pod, is known to have had logs.
    fn has_had_logs(&self, origin: &Origin) -> bool {
        self.followers.iter().any(|(other, follower)| {
            let is_part = other == origin || other.whole_pod().as_ref() == Some(origin);
            is_part && follower.has_had_logs()
        })
    }

    /// For how long the origin has been bound and not watched.
    fn absence_of(&self, origin: &Origin) -> Absence {
        let max_files = self.kubelet_max_files;
        if let Some(follower) = self.followers.get(origin) {
            // The tally also tells of a source that was unreadable when the last run ended.
            if follower.tally().unreadable {
                return Absence::Long { max_files };
            }
            if matches!(
                follower.state(),
                SourceState::Following | SourceState::Gone { .. }
            ) {
                return Absence::WatchedOrUnbound;
            }
        }
        if self.is_surveyed {
            return Absence::Brief { max_files };
        }

        match &self.earlier_bindings {
            Some(earlier) if earlier.binds(origin) => Absence::Long { max_files },
            _ => Absence::WatchedOrUnbound,
        }
    }
}

/// Reading.
impl Tail {
    /// Gives each source a turn, and more to those that are behind, until the sinks hold `room`
    /// bytes. It uses at most `threads` of the sinks, one for each thread. Returns the bytes read.
    pub fn read<S: LineSink + Send>(
        &mut self,
        sinks: &mut [S],
        threads: usize,
        room: usize,
        now: Now,
    ) -> u64 {
        let mut due = Vec::new();
        let mut behind = 0;
        let mut gzip_decoders = 0;
        for follower in self.followers.values_mut() {
            let is_drained = self.is_draining && follower.progress() == Progress::CaughtUp;
            if follower.state().is_active() && !is_drained {
                behind += usize::from(follower.progress() == Progress::Behind);
                gzip_decoders += follower.gzip_decoders();
                due.push(follower);
            }
        }
        let first_turn = self.next_turn % due.len().max(1);
        due.rotate_left(first_turn);

        // Only a source that is behind is worth another thread.
        let threads = behind.clamp(1, threads);
        if self.buffers.len() < threads {
            self.buffers.resize_with(threads, ReadBuffers::default);
        }

        let round = Round {
            now,
            is_draining: self.is_draining,
            gzip_decoders: AtomicUsize::new(gzip_decoders),
        };
        let totals = round::run_round(due, sinks, &mut self.buffers[..threads], room, &round);
        self.next_turn = first_turn + totals.turns;
        totals.bytes
    }

    /// The progress of the source that has the most left to do.
    pub fn progress(&self) -> Progress {
        let followers = self.followers.values();
        let active = followers.filter(|follower| follower.state().is_active());
        active.map(Follower::progress).max().unwrap_or_default()
    }

    /// Whether a container has ended and been read to its end since the last call.
    pub fn take_endings(&mut self) -> bool {
        let mut has_any = false;
        for follower in self.followers.values_mut() {
            has_any |= follower.take_ending();
        }
        has_any
    }

    /// Measures what is unread. If the deleted files that it holds open are over `max_deleted`
    /// bytes, it gives some up, starting with the source that holds the most.
    pub fn measure(&mut self, max_deleted: u64, sink: &mut impl LineSink, now: Now) -> Backlog {
        let mut measured = Vec::new();
        for follower in self.followers.values_mut() {
            if follower.state().is_active() {
                let deleted = follower.measure(self.is_draining);
                measured.push(MeasuredSource { follower, deleted });
            }
        }

        while measured.iter().map(|source| source.deleted).sum::<u64>() > max_deleted {
            let Some(largest) = measured.iter_mut().max_by_key(|source| source.deleted) else {
                break;
            };
            largest.deleted = if largest.follower.abandon_deleted_file(sink, now) {
                largest.follower.measure(self.is_draining)
            } else {
                0
            };
        }

        let mut backlog = Backlog::default();
        for source in measured {
            backlog.add(source.follower.tally(), source.deleted);
        }
        backlog
    }
}

struct MeasuredSource<'a> {
    follower: &'a mut Follower,
    /// The size of the deleted files that it holds open.
    deleted: u64,
}

impl Backlog {
    fn add(&mut self, tally: &Tally, deleted: u64) {
        self.sources += 1;
        self.unreadable += usize::from(tally.unreadable);
        self.unread += tally.unread;
        self.deleted += deleted;

        if tally.unread > 0
            && let Some(read_to) = tally.read_to
            && self.read_to.is_none_or(|earliest| read_to < earliest)
        {
            self.read_to = Some(read_to);
        }
    }
}

/// Committing.
impl Tail {
    /// How many lines have been read since the last call.
    pub fn take_lines(&mut self) -> u64 {
        let followers = self.followers.values();
        let in_period: u64 = followers.map(|follower| follower.tally().lines).sum();

        let new_lines = self.lines_left_over + in_period - self.lines_taken;
        self.lines_left_over = 0;
        self.lines_taken = in_period;
        new_lines
    }

    /// Whether [`Self::take_positions`] has anything to return.
    pub fn is_dirty(&self) -> bool {
        self.followers.values().any(Follower::is_dirty)
    }

    /// The positions that have changed since they were last taken.
    pub fn take_positions(&mut self) -> Vec<Position> {
        let followers = self.followers.values_mut();
        followers.filter_map(Follower::take_position).collect()
    }

    /// Ends the period, and drops the sources whose end it reports.
    pub fn end_period(&mut self) -> EndedPeriod {
        self.lines_left_over = self.take_lines();
        self.lines_taken = 0;

        let followers = self.followers.values_mut();
        let tallies = followers.filter_map(Follower::end_period).collect();
        let positions = self.take_positions();
        self.followers
            .retain(|_, follower| follower.is_worth_keeping());
        EndedPeriod { tallies, positions }
    }
}
