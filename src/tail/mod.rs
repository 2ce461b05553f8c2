//! From the files on a node to whole lines: `discover` opens them, `identify` tells which is which, `follow` takes
//! them in order and `read` joins their frames.

mod binding;
mod copies;
mod discover;
mod fingerprint;
mod follow;
mod found;
mod frame;
mod identify;
mod log;
mod notify;
mod pod_folders;
mod read;

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use governor::{Quota, RateLimiter};

pub use self::binding::Bindings;
pub use self::discover::{Discovery, DiscoveryEvent};
pub use self::follow::Progress;
use self::follow::{Cursor, Follower, Round, TURN_BYTES};
use self::found::{EmptyFolder, Found};
use self::identify::Absence;
pub use self::notify::{Watcher, WatcherDied};
pub use self::pod_folders::PodFolders;
pub use self::read::Reader;
use crate::clock::{Now, days};
use crate::policy::Settings;
use crate::provenance::{GapReason, Origin, Position, Tally};

/// containerd empties its old writer after it has opened the new file.
const GRACE: Duration = Duration::from_millis(100);
/// After this much of a backlog, the agent sees to its other work.
const ROUND_BYTES: u64 = 32 << 20;

/// How long an empty folder may be what a deleted pod has left. The kubelet removes those once a minute.
const FOLDER_LINGERS: Duration = Duration::from_secs(90);
/// The same, for a folder that shows no sign of having held anything. It is most likely that of a pod that is starting.
const UNTOUCHED_FOLDER_LINGERS: Duration = Duration::from_secs(10);

fn kib_a_second(settings: &Settings) -> Option<NonZeroU32> {
    NonZeroU32::new(u32::try_from(settings.read_rate / 1024).unwrap_or(u32::MAX))
}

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
            let cursor = cursor.map_or(Ok(Cursor::default()), |cursor| {
                serde_json::from_str(cursor.get())
            })?;
            followers.insert(tally.origin.clone(), Follower::new(cursor, tally));
        }
        Ok(Self {
            followers,
            bindings,
            earlier,
            is_surveyed: false,
            next: 0,
            is_draining: false,
            counted: 0,
            max_files: settings.kubelet_max_files,
            read_rate: kib_a_second(settings),
        })
    }

    /// Discovery must be given the same bindings.
    pub fn rebind(&mut self, bindings: Arc<Bindings>, settings: &Settings) {
        self.max_files = settings.kubelet_max_files;
        self.read_rate = kib_a_second(settings);
        for follower in self
            .followers
            .values_mut()
            .filter(|follower| follower.binding.is_some())
        {
            follower.binding = bindings.of(&follower.tally.origin);
            match &follower.binding {
                Some(binding) => follower.tally.tables = binding.tables(),
                None => {
                    follower.cursor.logs.iter_mut().for_each(log::Log::close);
                    follower.waiting.clear();
                }
            }
            follower.listed_at = None;
            follower.limit = None;
        }
        (self.earlier, self.is_surveyed) =
            (Some(std::mem::replace(&mut self.bindings, bindings)), false);
    }

    /// From now on, each source is read to its end once, with no waiting and no limit.
    pub fn drain(&mut self) {
        (self.is_draining, self.read_rate) = (true, None);
        self.followers
            .values_mut()
            .for_each(|follower| (follower.progress, follower.limit) = (Progress::Behind, None));
    }

    fn follower(&mut self, origin: &Origin) -> Option<&mut Follower> {
        let binding = self.bindings.of(origin)?;
        let fresh = || {
            Follower::new(
                Cursor::default(),
                Tally {
                    open: false,
                    ..Tally::new(origin.clone(), Vec::new())
                },
            )
        };
        let follower = self.followers.entry(origin.clone()).or_insert_with(fresh);
        (follower.tally.tables, follower.is_dirty) = (binding.tables(), true);
        Some(follower)
    }

    /// Records a gap that belongs to no file.
    pub fn gap(&mut self, origin: &Origin, reason: GapReason, reader: &mut Reader, now: Now) {
        if let Some(follower) = self.follower(origin) {
            reader.gap(&mut follower.tally, None, reason, now.wall);
        }
    }

    fn open(&mut self, origin: &Origin, now: Now) -> Option<&mut Follower> {
        let (binding, rate) = (self.bindings.of(origin), self.read_rate);
        let follower = self.follower(origin)?;
        (follower.binding, follower.listed_at, follower.gone_since) =
            (binding, Some(now.steady), None);
        (
            follower.tally.open,
            follower.cursor.idle_since,
            follower.progress,
        ) = (true, None, Progress::Behind);
        follower.awaited_until = None;
        follower.cursor.has_ended = false;
        if let Some(rate) = rate.filter(|_| follower.limit.is_none()) {
            let turn = NonZeroU32::new(TURN_BYTES as u32 / 1024).expect("a turn is over 1 KiB");
            follower.limit = Some(RateLimiter::direct(
                Quota::per_second(rate).allow_burst(rate.max(turn)),
            ));
        }
        Some(follower)
    }

    pub fn see(&mut self, sighting: DiscoveryEvent, reader: &mut Reader, now: Now) {
        match sighting {
            DiscoveryEvent::Files(origin, files) => self.see_files(&origin, files, reader, now),
            DiscoveryEvent::Blind(origin)
                if self
                    .followers
                    .get(&origin)
                    .is_some_and(|known| known.cursor.has_ended) => {}
            DiscoveryEvent::Blind(origin) => {
                if let Some(follower) = self.open(&origin, now) {
                    follower.tally.unreadable = true;
                }
            }
            DiscoveryEvent::Empty(origin, folder) => self.see_empty(&origin, folder, reader, now),
            DiscoveryEvent::Listed(origin) => {
                if origin == Origin::Node {
                    // Pods may have come and gone meanwhile.
                    self.gap(&origin, GapReason::Unreadable, reader, now);
                }
                if let Some(follower) = self.followers.get_mut(&origin) {
                    follower.end();
                    follower.cursor.has_ended = false;
                }
            }
            DiscoveryEvent::Closed(origin) => {
                if let Some(follower) = self.followers.get_mut(&origin) {
                    follower.is_ending = true;
                }
            }
            DiscoveryEvent::Gone(origin) => self.see_gone(&origin, reader, now),
            DiscoveryEvent::Missed(origin, reason) => {
                self.gap(&origin, reason, reader, now);
                if let Some(follower) = self
                    .followers
                    .get_mut(&origin)
                    .filter(|known| known.awaited_until.is_some())
                {
                    follower.end();
                }
            }
            DiscoveryEvent::Surveyed(bindings) if Arc::ptr_eq(&bindings, &self.bindings) => {
                self.end_survey(reader, now)
            }
            DiscoveryEvent::Surveyed(_) => {}
        }
    }

    /// For how long the origin has been bound and not seen.
    fn absence_of(&self, origin: &Origin) -> Absence {
        let max_files = self.max_files;
        let follower = self.followers.get(origin);
        let was_bound = self
            .earlier
            .as_ref()
            .is_some_and(|earlier| earlier.of(origin).is_some());
        if follower.is_some_and(|follower| follower.tally.unreadable) {
            Absence::Long { max_files }
        } else if follower
            .is_some_and(|follower| follower.binding.is_some() && follower.awaited_until.is_none())
        {
            Absence::None
        } else if self.is_surveyed {
            Absence::Brief { max_files }
        } else if was_bound {
            Absence::Long { max_files }
        } else {
            Absence::None
        }
    }

    fn see_files(&mut self, origin: &Origin, files: Vec<Found>, reader: &mut Reader, now: Now) {
        let absence = self.absence_of(origin);
        let Some(follower) = self.open(origin, now) else {
            return;
        };
        follower.tally.unreadable = false;
        // It is reported even if it ends before the next manifest.
        follower.was_open = true;
        follower.take_listing(files, absence, reader, now);
    }

    fn see_empty(&mut self, origin: &Origin, folder: EmptyFolder, reader: &mut Reader, now: Now) {
        let is_part =
            |other: &Origin| other == origin || other.whole_pod().as_ref() == Some(origin);
        let has_had_logs = |follower: &Follower| {
            follower.cursor.has_ended || follower.cursor.last_restart.is_some()
        };
        if self
            .followers
            .iter()
            .any(|(other, follower)| is_part(other) && has_had_logs(follower))
        {
            return self.see_gone(origin, reader, now);
        }

        let is_awaited = self
            .followers
            .get(origin)
            .is_some_and(|follower| follower.awaited_until.is_some());
        let was_before_binding = matches!(self.absence_of(origin), Absence::None) && !is_awaited;
        let Some(follower) = self.open(origin, now) else {
            return;
        };
        follower.tally.unreadable = false;
        match folder {
            _ if was_before_binding => follower.end(),
            EmptyFolder::Emptied => {
                reader.gap(
                    &mut follower.tally,
                    None,
                    GapReason::DeletedUnread,
                    now.wall,
                );
                follower.end();
            }
            EmptyFolder::Untouched => {
                follower.awaited_until = Some(now.steady + UNTOUCHED_FOLDER_LINGERS)
            }
            EmptyFolder::Unknown => follower.awaited_until = Some(now.steady + FOLDER_LINGERS),
        }
    }

    fn see_gone(&mut self, origin: &Origin, reader: &mut Reader, now: Now) {
        let Some(follower) = self
            .followers
            .get_mut(origin)
            .filter(|follower| follower.binding.is_some())
        else {
            return;
        };
        follower.note_gone(reader, now);
    }

    /// Accounts for the sources that were known and have not been seen.
    fn end_survey(&mut self, reader: &mut Reader, now: Now) {
        self.is_surveyed = true;
        for (origin, follower) in &mut self.followers {
            if follower.cursor.has_ended
                && !origin
                    .whole_pod()
                    .is_some_and(|pod| self.bindings.exists(&pod))
            {
                follower.cursor.has_ended = false;
                follower.is_dirty = true;
            }
            if follower.listed_at.is_some() {
                continue;
            }

            let exists = self.bindings.exists(origin);
            if follower.binding.is_some() {
                // It went while the bindings changed, and its files are still open.
                if follower.gone_since.is_none() && follower.is_framed() {
                    follower.note_gone(reader, now);
                }
                continue;
            }
            if follower.tally.open {
                if self.bindings.of(origin).is_some() && !exists && follower.may_have_grown() {
                    reader.gap(
                        &mut follower.tally,
                        None,
                        GapReason::DeletedUnread,
                        now.wall,
                    );
                    for log in &mut follower.cursor.logs {
                        log.is_settled = true;
                    }
                }
                follower.close();
            }
            // A followed path is remembered for good, since a policy may bind it again at any time.
            if !exists && follower.is_framed() && !follower.cursor.logs.is_empty() {
                let since = *follower.cursor.idle_since.get_or_insert(now.wall);
                if now.wall.duration_since(since) > days(1) {
                    follower.end();
                }
            }
        }
    }

    /// Whether a container has ended and been read to its end since the last call.
    pub fn take_endings(&mut self) -> bool {
        let mut has_any = false;
        for follower in self
            .followers
            .values_mut()
            .filter(|follower| follower.is_ending)
        {
            if follower.binding.is_none() || follower.progress == Progress::CaughtUp {
                follower.is_ending = false;
                has_any = true;
            }
        }
        has_any
    }

    /// Gives each source a turn, and more to those that are behind, until the rows reach `room`. It uses no more than
    /// `threads` of the readers. Returns the bytes read.
    pub fn read<'a>(
        &'a mut self,
        readers: &mut [Reader],
        threads: usize,
        room: usize,
        now: Now,
    ) -> u64 {
        let is_due = |f: &Follower| {
            f.binding.is_some() && !(self.is_draining && f.progress == Progress::CaughtUp)
        };
        let mut due: Vec<_> = self
            .followers
            .values_mut()
            .filter(|follower| is_due(follower))
            .collect();
        let start = self.next % due.len().max(1);
        due.rotate_left(start);
        let decoders = due
            .iter()
            .flat_map(|follower| &follower.cursor.logs)
            .filter(|log| log.unzip.is_some())
            .count();
        let grace = if self.is_draining {
            Duration::ZERO
        } else {
            GRACE
        };
        let round = Round {
            now,
            grace,
            is_draining: self.is_draining,
            decoders: &AtomicUsize::new(decoders),
        };
        let busy = due
            .iter()
            .filter(|follower| follower.progress == Progress::Behind)
            .count()
            .clamp(1, threads);
        let rows: Vec<_> = readers
            .iter()
            .map(|reader| AtomicUsize::new(reader.admitter.pending_bytes()))
            .collect();
        let (sources, queue) = (due.len(), Mutex::new((VecDeque::from(due), 0, 0)));
        let next = |last: Option<(&'a mut Follower, u64)>| {
            let (queue, turns, read) = &mut *queue.lock().expect("no reader panics");
            if let Some((follower, bytes)) = last {
                *read += bytes;
                queue.extend(
                    Some(follower)
                        .filter(|follower| bytes > 0 && follower.progress == Progress::Behind),
                );
            }
            let is_full = *read > 0
                && rows
                    .iter()
                    .map(|bytes| bytes.load(Relaxed))
                    .fold(0, usize::saturating_add)
                    >= room;
            let has_had_enough = *turns >= sources && *read >= ROUND_BYTES;
            queue
                .pop_front_if(|_| !is_full && !has_had_enough)
                .inspect(|_| *turns += 1)
        };
        crate::parallel::map(
            &mut vec![(); busy],
            readers[..busy].iter_mut().zip(&rows),
            |(), (reader, rows)| {
                let mut last = None;
                while let Some(follower) = next(last) {
                    let read = follower.turn(reader, &round);
                    (read > 0).then(|| rows.store(reader.admitter.pending_bytes(), Relaxed));
                    last = Some((follower, read));
                }
            },
        );
        let (left, turns, read) = queue.into_inner().expect("no reader panics");
        left.into_iter()
            .for_each(|follower| follower.progress = Progress::Behind);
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
        let is_draining = self.is_draining;
        let mut open: Vec<_> = self
            .followers
            .values_mut()
            .filter(|f| f.binding.is_some())
            .map(|f| (f.measure(is_draining), f))
            .collect();
        while open.iter().map(|(deleted, _)| deleted).sum::<u64>() > max_deleted {
            let Some((deleted, follower)) = open.iter_mut().max_by_key(|(deleted, _)| *deleted)
            else {
                break;
            };
            *deleted = if follower.abandon(reader, now) {
                follower.measure(is_draining)
            } else {
                0
            };
        }
        let behind = || {
            open.iter()
                .map(|(_, follower)| &follower.tally)
                .filter(|tally| tally.unread > 0)
        };
        Backlog {
            sources: open.len(),
            unreadable: open
                .iter()
                .filter(|(_, follower)| follower.tally.unreadable)
                .count(),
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
        let total: u64 = self
            .followers
            .values()
            .map(|follower| follower.tally.lines)
            .sum();
        total - std::mem::replace(&mut self.counted, total)
    }

    pub fn is_dirty(&self) -> bool {
        self.followers.values().any(|follower| follower.is_dirty)
    }

    /// What has changed since the last call.
    pub fn positions(&mut self) -> Vec<Position> {
        let dirty = self
            .followers
            .values_mut()
            .filter_map(|f| std::mem::take(&mut f.is_dirty).then_some(&*f));
        let position = |follower: &Follower| {
            let is_needed = follower.tally.open || follower.cursor.is_worth_keeping();
            let cursor = is_needed.then(|| {
                serde_json::value::to_raw_value(&follower.cursor).expect("it has only string keys")
            });
            Position {
                tally: follower.tally.clone(),
                cursor,
            }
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
            follower.is_dirty |=
                !tally.is_blank() || (!follower.cursor.is_worth_keeping() && !tally.open);
            if tally.open || was_open || !tally.is_blank() {
                tallies.push(tally);
            }
        }
        tallies
    }

    /// Drops the sources that have ended and been reported.
    pub fn forget(&mut self) {
        self.followers
            .retain(|_, follower| follower.tally.open || follower.cursor.is_worth_keeping());
    }
}
