//! inotify, and the thread that waits on it.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::binding::Bindings;
use super::discover::{Discovery, DiscoveryEvent};

/// The safety net, for file systems whose changes inotify misses.
const SURVEY_EVERY: Duration = Duration::from_secs(30);
/// Where there is no watch. A deleted pod's logs last 0.3 s.
const POLL_EVERY: Duration = Duration::from_millis(200);
/// Growth is reported at most this often, however many lines are printed.
const GROWTH_EVERY: Duration = Duration::from_millis(100);

pub(super) enum Change {
    Entry {
        watch: i32,
        name: String,
        is_new: bool,
        is_folder: bool,
        is_deleted: bool,
    },
    /// A file that was open for writing has been closed.
    Closed {
        watch: i32,
        name: String,
    },
    Ended(i32),
    Overflow,
}

/// What a watched folder holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Holds {
    Folders,
    Logs,
    /// The runtime closes a container's live log when the container ends.
    ContainerLogs,
}

/// Writes have a queue of their own, so that a flood of them can't push a new pod out of the other.
pub(super) struct Notify {
    queues: Option<(OwnedFd, OwnedFd)>,
    /// Whether some folder that exists has no watch.
    is_short: bool,
}

impl Notify {
    pub fn new(watches: bool) -> Self {
        let queue = || inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC);
        let mut notify = Self {
            queues: None,
            is_short: false,
        };
        if watches {
            notify.queues = queue()
                .and_then(|first| Ok((first, queue()?)))
                .map_err(|error| notify.fall_short(error))
                .ok();
        }
        notify
    }

    fn fall_short(&mut self, error: Errno) {
        if !std::mem::replace(&mut self.is_short, true) {
            tracing::warn!(%error, "polling in place of inotify; raise fs.inotify.max_user_watches and max_user_instances");
        }
    }

    pub fn watch(&mut self, folder: &Path, holds: Holds) -> Option<i32> {
        let (structure, growth) = self.queues.as_ref()?;
        let mut changes =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
        changes.set(WatchFlags::CLOSE_WRITE, holds == Holds::ContainerLogs);
        let watch = inotify::add_watch(structure, folder, changes).and_then(|watch| match holds {
            Holds::Folders => Ok(watch),
            Holds::Logs | Holds::ContainerLogs => {
                inotify::add_watch(growth, folder, WatchFlags::MODIFY).map(|_| watch)
            }
        });
        watch
            .map_err(|error| {
                (error == Errno::NOSPC || error == Errno::NOMEM).then(|| self.fall_short(error))
            })
            .ok()
    }

    pub fn changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        let Some((structure, _)) = &self.queues else {
            return changes;
        };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(structure, &mut buffer);
        while let Ok(event) = reader.next() {
            let name = event
                .file_name()
                .map(|name| name.to_string_lossy().into_owned())
                .unwrap_or_default();
            changes.push(match event.events() {
                flags if flags.contains(ReadFlags::QUEUE_OVERFLOW) => Change::Overflow,
                flags if flags.contains(ReadFlags::IGNORED) => Change::Ended(event.wd()),
                flags if flags.contains(ReadFlags::CLOSE_WRITE) => Change::Closed {
                    watch: event.wd(),
                    name,
                },
                flags => Change::Entry {
                    watch: event.wd(),
                    name,
                    is_new: flags.contains(ReadFlags::CREATE),
                    is_folder: flags.contains(ReadFlags::ISDIR),
                    is_deleted: flags.contains(ReadFlags::DELETE),
                },
            });
        }
        changes
    }

    /// Waits for a change, an order or the timeout, and tells whether a log may have grown.
    fn wait(&self, orders: &PipeReader, timeout: Duration, wants_growth: bool) -> (bool, bool) {
        let mut queues = vec![PollFd::new(orders, PollFlags::IN)];
        if let Some((structure, growth)) = &self.queues {
            queues.push(PollFd::new(structure, PollFlags::IN));
            queues.extend(wants_growth.then(|| PollFd::new(growth, PollFlags::IN)));
        }
        // A signal may end the wait early, which is harmless.
        let _ = poll(&mut queues, Timespec::try_from(timeout).ok().as_ref());
        let is_ready = |index: usize| {
            queues
                .get(index)
                .is_some_and(|queue| !queue.revents().is_empty())
        };
        if let Some((_, growth)) = self.queues.as_ref().filter(|_| is_ready(2)) {
            let mut events = [0; 32 << 10];
            while rustix::io::read(growth, &mut events).is_ok_and(|count| count > events.len() / 2)
            {
            }
        }
        (is_ready(0), is_ready(2) || self.is_short)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the thread that watches for new logs has failed; please report this as a bug")]
pub struct WatcherDied;

/// Runs discovery on a thread of its own, so that a slow disk under the spool can't make it miss a short-lived pod.
pub struct Watcher {
    orders: mpsc::Sender<Arc<Bindings>>,
    bell: PipeWriter,
    is_busy: Arc<AtomicBool>,
    thread: std::thread::JoinHandle<()>,
}

impl Watcher {
    /// `report` gets what was seen, which is nothing when a log has only grown.
    pub fn spawn(
        mut discovery: Discovery,
        report: impl Fn(Vec<DiscoveryEvent>) + Send + 'static,
    ) -> std::io::Result<Self> {
        let ((mut rung, bell), (orders, received)) = (std::io::pipe()?, mpsc::channel());
        let is_busy = Arc::<AtomicBool>::default();
        let is_agent_busy = is_busy.clone();
        let thread = std::thread::Builder::new()
            .name("discover".into())
            .spawn(move || {
                let (mut surveyed, mut grew) = (Instant::now(), Instant::now());
                loop {
                    let rest = GROWTH_EVERY.saturating_sub(grew.elapsed());
                    let idle = if discovery.must_poll() {
                        POLL_EVERY
                    } else {
                        SURVEY_EVERY.saturating_sub(surveyed.elapsed())
                    };
                    let timeout = if rest.is_zero() { idle } else { rest.min(idle) };
                    let (has_order, has_grown) = discovery.notify.wait(
                        &rung,
                        timeout,
                        rest.is_zero() && !is_agent_busy.load(Ordering::SeqCst),
                    );
                    if has_order && !rung.read(&mut [0]).is_ok_and(|count| count > 0) {
                        return report(discovery.survey());
                    }
                    let rebound = received
                        .try_iter()
                        .last()
                        .map(|bindings| discovery.rebind(bindings));
                    let sightings = if rebound.is_some() || surveyed.elapsed() >= SURVEY_EVERY {
                        surveyed = Instant::now();
                        discovery.survey()
                    } else {
                        discovery.changes()
                    };
                    if has_grown {
                        grew = Instant::now();
                    }
                    if has_grown || !sightings.is_empty() {
                        report(sightings);
                    }
                }
            })?;
        Ok(Self {
            orders,
            bell,
            is_busy,
            thread,
        })
    }

    /// An agent that steps at every tick anyway needs no news of growth, and reading that news has a cost for each line.
    pub fn set_busy(&mut self, is_busy: bool) {
        if self.is_busy.swap(is_busy, Ordering::SeqCst) && !is_busy {
            // It fails only once the thread has ended.
            let _ = self.bell.write(&[0]);
        }
    }

    pub fn rebind(&mut self, bindings: Arc<Bindings>) {
        // Both fail only once the thread has ended, which ends the agent too.
        let _ = (self.orders.send(bindings), self.bell.write(&[0]));
    }

    /// The thread ends by itself only by a panic. The agent must then end too, or it would miss every new log.
    pub fn check(&self) -> Result<(), WatcherDied> {
        if self.thread.is_finished() {
            Err(WatcherDied)
        } else {
            Ok(())
        }
    }

    /// Returns once a last survey has been reported.
    pub fn stop(self) -> Result<(), WatcherDied> {
        drop(self.bell);
        self.thread.join().map_err(|_| WatcherDied)
    }
}
