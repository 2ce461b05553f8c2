//! From the files on a node to whole lines: `discover` opens them, `identify` tells which is which, `follow` takes
//! them in order and `read` joins their frames.

mod binding;
mod discover;
mod follow;
mod found;
mod frame;
mod identify;
mod log;
mod notify;
mod read;

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use governor::{Quota, RateLimiter};

pub use self::binding::Bindings;
pub use self::discover::{Discovery, Sighting};
pub use self::follow::Progress;
use self::follow::{Cursor, Follower, Round, TURN_BYTES};
pub use self::notify::Watcher;
pub use self::read::Reader;
use crate::clock::{Now, days};
use crate::policy::Settings;
use crate::provenance::{GapReason, Origin, Position, Tally};

/// containerd empties its old writer after it has opened the new file.
const GRACE: Duration = Duration::from_millis(100);
/// After this much of a backlog, the agent sees to its other work.
const ROUND_BYTES: u64 = 32 << 20;

pub struct Tail {
    followers: BTreeMap<Origin, Follower>,
    bindings: Arc<Bindings>,
    /// What was being followed before the current bindings' first survey. Only that can have been missed.
    earlier: Option<Arc<Bindings>>,
    is_surveyed: bool,
    /// Where the next round starts, so that one that is cut short is not unfair.
    next: usize,
    is_draining: bool,
    /// How many of this period's lines have been taken.
    counted: u64,
    max_files: usize,
    read_rate: Option<NonZeroU32>,
}

/// What is waiting on the node's disk.
#[derive(Default)]
pub struct Backlog {
    pub sources: usize,
    pub unreadable: usize,
    pub unread: u64,
    /// The time of the last line read from the source that is furthest behind.
    pub read_to: Option<jiff::Timestamp>,
    pub deleted: u64,
}

impl Tail {
    /// `earlier` is what the last run followed, if there was one.
    pub fn new(
        bindings: Arc<Bindings>,
        earlier: Option<Arc<Bindings>>,
        positions: Vec<Position>,
        settings: &Settings,
    ) -> Result<Self, serde_json::Error> {
        let mut followers = BTreeMap::new();
        for Position { tally, cursor } in positions {
            let cursor = cursor.map_or(Ok(Cursor::default()), |cursor| serde_json::from_str(cursor.get()))?;
            followers.insert(tally.origin.clone(), Follower::new(cursor, tally));
        }
        let read_rate = NonZeroU32::new(u32::try_from(settings.read_rate / 1024).unwrap_or(u32::MAX));
        let max_files = settings.kubelet_max_files;
        Ok(Self {
            followers,
            bindings,
            earlier,
            is_surveyed: false,
            next: 0,
            is_draining: false,
            counted: 0,
            max_files,
            read_rate,
        })
    }

    /// Discovery must be given the same bindings.
    pub fn rebind(&mut self, bindings: Arc<Bindings>) {
        for follower in self.followers.values_mut().filter(|follower| follower.binding.is_some()) {
            follower.binding = bindings.of(&follower.tally.origin);
            match &follower.binding {
                Some(binding) => follower.tally.tables = binding.tables(),
                None => {
                    follower.cursor.logs.iter_mut().for_each(log::Log::close);
                    follower.waiting.clear();
                }
            }
            follower.listed_at = None;
        }
        (self.earlier, self.is_surveyed) = (Some(std::mem::replace(&mut self.bindings, bindings)), false);
    }

    /// From now on, each source is read to its end once, with no waiting and no limit.
    pub fn drain(&mut self) {
        (self.is_draining, self.read_rate) = (true, None);
        self.followers.values_mut().for_each(|follower| (follower.progress, follower.limit) = (Progress::Behind, None));
    }

    fn follower(&mut self, origin: &Origin) -> Option<&mut Follower> {
        let binding = self.bindings.of(origin)?;
        let fresh = || Follower::new(Cursor::default(), Tally::new(origin.clone(), Vec::new()));
        let follower = self.followers.entry(origin.clone()).or_insert_with(fresh);
        (follower.tally.tables, follower.is_dirty) = (binding.tables(), true);
        Some(follower)
    }

    /// Records a gap that belongs to no file.
    pub fn gap(&mut self, origin: &Origin, reason: GapReason, reader: &mut Reader, now: Now) {
        if let Some(follower) = self.follower(origin) {
            follower.tally.open &= follower.binding.is_some();
            reader.gap(&mut follower.tally, None, reason, now.wall);
        }
    }

    fn open(&mut self, origin: &Origin, now: Now) -> Option<&mut Follower> {
        let (binding, rate) = (self.bindings.of(origin), self.read_rate);
        let follower = self.follower(origin)?;
        (follower.binding, follower.listed_at, follower.gone_since) = (binding, Some(now.steady), None);
        (follower.tally.open, follower.cursor.idle_since, follower.progress) = (true, None, Progress::Behind);
        if let Some(rate) = rate.filter(|_| follower.limit.is_none()) {
            let turn = NonZeroU32::new(TURN_BYTES as u32 / 1024).expect("a turn is over 1 KiB");
            follower.limit = Some(RateLimiter::direct(Quota::per_second(rate).allow_burst(rate.max(turn))));
        }
        Some(follower)
    }

    pub fn see(&mut self, sighting: Sighting, reader: &mut Reader, now: Now) {
        match sighting {
            Sighting::Files(origin, files) => {
                let was_bound = self.earlier.as_ref().is_some_and(|earlier| earlier.of(&origin).is_some());
                let (is_surveyed, max_files) = (self.is_surveyed, self.max_files);
                let is_known = self.followers.get(&origin).is_some_and(|known| known.binding.is_some());
                let Some(follower) = self.open(&origin, now) else { return };
                let was_blind = std::mem::take(&mut follower.is_blind);
                let was_away = was_blind || (!is_known && (is_surveyed || was_bound));
                follower.take_listing(files, was_away.then_some(max_files), reader, now);
            }
            Sighting::Blind(origin) => {
                self.open(&origin, now).into_iter().for_each(|follower| follower.is_blind = true)
            }
            Sighting::Gone(origin) => {
                let Some(follower) = self.followers.get_mut(&origin).filter(|f| f.binding.is_some()) else { return };
                (follower.gone_since, follower.progress) = (Some(now.steady), Progress::Behind);
                if std::mem::take(&mut follower.is_blind) {
                    self.gap(&origin, GapReason::DeletedUnread, reader, now);
                }
            }
            Sighting::Missed(origin, reason) => self.gap(&origin, reason, reader, now),
            Sighting::Surveyed(bindings) if Arc::ptr_eq(&bindings, &self.bindings) => self.end_survey(reader, now),
            Sighting::Surveyed(_) => {}
        }
    }

    /// Accounts for the sources that were known and have not been seen.
    fn end_survey(&mut self, reader: &mut Reader, now: Now) {
        self.is_surveyed = true;
        for (origin, follower) in self.followers.iter_mut().filter(|(_, follower)| follower.listed_at.is_none()) {
            let exists = self.bindings.exists(origin);
            if follower.binding.is_some() {
                // It went while the bindings changed, and its files are still open.
                follower.gone_since.get_or_insert(now.steady);
            } else if std::mem::take(&mut follower.tally.open) {
                follower.is_dirty = true;
                if self.bindings.of(origin).is_some() && !exists && follower.may_have_grown() {
                    reader.gap(&mut follower.tally, None, GapReason::DeletedUnread, now.wall);
                    follower.cursor.logs.iter_mut().for_each(|log| log.is_settled = true);
                }
            }
            if !exists && follower.binding.is_none() && !follower.cursor.logs.is_empty() {
                let since = *follower.cursor.idle_since.get_or_insert(now.wall);
                if now.wall.duration_since(since) > days(1) {
                    (follower.cursor, follower.is_dirty) = (Cursor::default(), true);
                }
            }
        }
    }

    /// Gives each source a turn, and more to those that are behind, until the rows reach `room`. It uses no more than
    /// `threads` of the readers. Returns the bytes read.
    pub fn read<'a>(&'a mut self, readers: &mut [Reader], threads: usize, room: usize, now: Now) -> u64 {
        let is_due = |f: &Follower| f.binding.is_some() && !(self.is_draining && f.progress == Progress::CaughtUp);
        let mut due: Vec<_> = self.followers.values_mut().filter(|follower| is_due(follower)).collect();
        let start = self.next % due.len().max(1);
        due.rotate_left(start);
        let decoders = due.iter().flat_map(|follower| &follower.cursor.logs).filter(|log| log.unzip.is_some()).count();
        let grace = if self.is_draining { Duration::ZERO } else { GRACE };
        let round = Round { now, grace, decoders: &AtomicUsize::new(decoders) };
        let busy = due.iter().filter(|follower| follower.progress == Progress::Behind).count().clamp(1, threads);
        let rows: Vec<_> = readers.iter().map(|reader| AtomicUsize::new(reader.admitter.pending_bytes())).collect();
        let (sources, queue) = (due.len(), Mutex::new((VecDeque::from(due), 0, 0)));
        let next = |last: Option<(&'a mut Follower, u64)>| {
            let (queue, turns, read) = &mut *queue.lock().expect("no reader panics");
            if let Some((follower, bytes)) = last {
                *read += bytes;
                queue.extend(Some(follower).filter(|follower| bytes > 0 && follower.progress == Progress::Behind));
            }
            let is_full =
                *read > 0 && rows.iter().map(|bytes| bytes.load(Relaxed)).fold(0, usize::saturating_add) >= room;
            let has_had_enough = *turns >= sources && *read >= ROUND_BYTES;
            queue.pop_front_if(|_| !is_full && !has_had_enough).inspect(|_| *turns += 1)
        };
        crate::parallel::map(&mut vec![(); busy], readers[..busy].iter_mut().zip(&rows), |(), (reader, rows)| {
            let mut last = None;
            while let Some(follower) = next(last) {
                let read = follower.turn(reader, &round);
                (read > 0).then(|| rows.store(reader.admitter.pending_bytes(), Relaxed));
                last = Some((follower, read));
            }
        });
        let (left, turns, read) = queue.into_inner().expect("no reader panics");
        left.into_iter().for_each(|follower| follower.progress = Progress::Behind);
        self.next = start + turns;
        read
    }

    pub fn progress(&self) -> Progress {
        self.followers
            .values()
            .filter(|f| f.binding.is_some())
            .map(|follower| follower.progress)
            .max()
            .unwrap_or_default()
    }

    /// Measures what is unread, and gives up deleted files, the largest hoard first, until `max_deleted` holds.
    pub fn measure(&mut self, max_deleted: u64, reader: &mut Reader, now: Now) -> Backlog {
        let mut open: Vec<_> =
            self.followers.values_mut().filter(|f| f.binding.is_some()).map(|f| (f.measure(), f)).collect();
        while open.iter().map(|(deleted, _)| deleted).sum::<u64>() > max_deleted {
            let Some((deleted, follower)) = open.iter_mut().max_by_key(|(deleted, _)| *deleted) else { break };
            *deleted = if follower.abandon(reader, now) { follower.measure() } else { 0 };
        }
        let behind = || open.iter().map(|(_, follower)| &follower.tally).filter(|tally| tally.unread > 0);
        Backlog {
            sources: open.len(),
            unreadable: open.iter().filter(|(_, follower)| follower.is_blind).count(),
            unread: behind().map(|tally| tally.unread).sum(),
            read_to: behind().filter_map(|tally| tally.read_to).min(),
            deleted: open.iter().map(|(deleted, _)| deleted).sum(),
        }
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    /// The lines read since the last call.
    pub fn take_lines(&mut self) -> u64 {
        let total: u64 = self.followers.values().map(|follower| follower.tally.lines).sum();
        total - std::mem::replace(&mut self.counted, total)
    }

    pub fn is_dirty(&self) -> bool {
        self.followers.values().any(|follower| follower.is_dirty)
    }

    /// What has changed since the last call.
    pub fn positions(&mut self) -> Vec<Position> {
        let dirty = self.followers.values_mut().filter_map(|f| std::mem::take(&mut f.is_dirty).then_some(&*f));
        let position = |follower: &Follower| {
            let is_needed = follower.tally.open || !follower.cursor.logs.is_empty();
            let cursor =
                is_needed.then(|| serde_json::value::to_raw_value(&follower.cursor).expect("it has only string keys"));
            Position { tally: follower.tally.clone(), cursor }
        };
        dirty.map(position).collect()
    }

    /// The tallies of the period that ends now. Call [`Self::positions`] and then [`Self::forget`] after it.
    pub fn end_period(&mut self) -> Vec<Tally> {
        let mut tallies = Vec::new();
        self.counted = 0;
        for follower in self.followers.values_mut() {
            let tally = follower.tally.next_period();
            let was_open = std::mem::replace(&mut follower.was_open, tally.open);
            follower.is_dirty |= !tally.is_blank() || follower.cursor.logs.is_empty() && !tally.open;
            if tally.open || was_open || !tally.is_blank() {
                tallies.push(tally);
            }
        }
        tallies
    }

    /// Drops the sources that have ended and been reported.
    pub fn forget(&mut self) {
        self.followers.retain(|_, follower| follower.tally.open || !follower.cursor.logs.is_empty());
    }
}
