//! Runs discovery on a thread of its own, so that a slow disk under the spool can't make the agent
//! miss a short-lived pod.
//!
//! The thread sleeps on inotify and on a pipe. A byte in the pipe wakes it, and closing the pipe
//! tells it to stop.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::binding::Bindings;
use super::discover::{Discovery, DiscoveryEvent};

/// How often everything is listed, for file systems whose changes inotify misses.
const SURVEY_EVERY: Duration = Duration::from_secs(30);
/// How often a folder with no watch is listed. A deleted pod's logs last 0.3 s.
pub(super) const POLL_EVERY: Duration = Duration::from_millis(200);
/// Growth is reported at most this often, however many lines are printed.
const GROWTH_EVERY: Duration = Duration::from_millis(100);

/// The watcher's thread has panicked.
#[derive(Debug, thiserror::Error)]
#[error("the thread that watches for new logs has failed; please report this as a bug")]
pub struct WatcherDied;

/// The agent's handle on the thread that runs discovery.
pub struct Watcher {
    new_bindings: mpsc::Sender<Arc<Bindings>>,
    wake_pipe: PipeWriter,
    is_agent_busy: Arc<AtomicBool>,
    thread: JoinHandle<Discovery>,
}

impl Watcher {
    /// Starts the thread. `report` gets what was seen, which is nothing when a log has only grown.
    pub fn spawn(
        discovery: Discovery,
        report: impl Fn(Vec<DiscoveryEvent>) + Send + 'static,
    ) -> io::Result<Self> {
        let (pipe_reader, pipe_writer) = io::pipe()?;
        let (sender, receiver) = mpsc::channel();
        let is_agent_busy = Arc::new(AtomicBool::new(false));

        let watch_loop = WatchLoop {
            discovery,
            new_bindings: receiver,
            wake_pipe: pipe_reader,
            is_agent_busy: is_agent_busy.clone(),
            surveyed_at: Instant::now(),
            growth_reported_at: Instant::now(),
        };
        let thread = std::thread::Builder::new()
            .name("discover".into())
            .spawn(move || watch_loop.run(report))?;

        Ok(Self {
            new_bindings: sender,
            wake_pipe: pipe_writer,
            is_agent_busy,
            thread,
        })
    }

    /// An agent that steps at every tick anyway needs no news of growth, and reading that news has
    /// a cost for each line.
    pub fn set_busy(&mut self, is_busy: bool) {
        let was_busy = self.is_agent_busy.swap(is_busy, Ordering::SeqCst);
        if was_busy && !is_busy {
            self.wake();
        }
    }

    /// Has the thread start over with a survey under new bindings.
    pub fn rebind(&mut self, bindings: Arc<Bindings>) {
        // This fails only once the thread has ended, which ends the agent too.
        let _ = self.new_bindings.send(bindings);
        self.wake();
    }

    /// Fails if the thread has ended, which it does by itself only by a panic. The agent must then
    /// end too, or it would miss every new log.
    pub fn check(&self) -> Result<(), WatcherDied> {
        if self.thread.is_finished() {
            return Err(WatcherDied);
        }
        Ok(())
    }

    /// Stops the thread, and gives the discovery back once it has reported a last survey.
    pub fn stop(self) -> Result<Discovery, WatcherDied> {
        drop(self.wake_pipe);
        self.thread.join().map_err(|_| WatcherDied)
    }

    fn wake(&mut self) {
        // This fails only once the thread has ended, which `check` reports.
        let _ = self.wake_pipe.write(&[0]);
    }
}

/// The thread's side of a [`Watcher`].
struct WatchLoop {
    discovery: Discovery,
    new_bindings: mpsc::Receiver<Arc<Bindings>>,
    wake_pipe: PipeReader,
    is_agent_busy: Arc<AtomicBool>,
    surveyed_at: Instant,
    growth_reported_at: Instant,
}

impl WatchLoop {
    fn run(mut self, report: impl Fn(Vec<DiscoveryEvent>)) -> Discovery {
        loop {
            let growth_due_in = GROWTH_EVERY.saturating_sub(self.growth_reported_at.elapsed());
            let wants_growth =
                growth_due_in.is_zero() && !self.is_agent_busy.load(Ordering::SeqCst);
            let timeout = self.timeout(growth_due_in);
            let wakeup = self.discovery.wait(&self.wake_pipe, timeout, wants_growth);

            if wakeup.is_pipe_ready && !self.take_wake_byte() {
                report(self.discovery.survey());
                return self.discovery;
            }

            let events = self.look();
            if wakeup.may_have_grown {
                self.growth_reported_at = Instant::now();
            }
            if wakeup.may_have_grown || !events.is_empty() {
                report(events);
            }
        }
    }

    /// How long to sleep: until the next look is due, or until growth may be reported again.
    fn timeout(&self, growth_due_in: Duration) -> Duration {
        let look_due_in = if self.discovery.must_poll() {
            POLL_EVERY
        } else {
            SURVEY_EVERY.saturating_sub(self.surveyed_at.elapsed())
        };
        if growth_due_in.is_zero() {
            look_due_in
        } else {
            look_due_in.min(growth_due_in)
        }
    }

    /// Returns false if the pipe has been closed.
    fn take_wake_byte(&mut self) -> bool {
        self.wake_pipe.read(&mut [0]).is_ok_and(|count| count > 0)
    }

    fn look(&mut self) -> Vec<DiscoveryEvent> {
        if let Some(bindings) = self.new_bindings.try_iter().last() {
            self.discovery.rebind(bindings);
        } else if self.surveyed_at.elapsed() < SURVEY_EVERY {
            return self.discovery.changes();
        }
        self.surveyed_at = Instant::now();
        self.discovery.survey()
    }
}
