//! Runs an [`Agent`] in a process: its threads, its signals, and when it steps.
//!
//! The main thread steps the agent. Three other threads send it a [`ProcessEvent`] when they have
//! news: the watcher of the log folders, the uploader, and the thread that waits for a signal.
//!
//! Every run ends in the same three steps. It reads what is left in the logs, seals a stop, and
//! waits for the outbox to empty. After a signal, the first and the last have a deadline.

mod destination;
mod system;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

pub use self::destination::{Destination, OpenDelivery};
pub use self::system::{on_signal, raise_open_files, runtime};
pub use super::reload::{Load, Loaded, Reload};
use super::upload::{KeyFile, Uploader};
use super::{Agent, AgentConfig, AgentError, AgentSetup, TICK};
use crate::clock::{Clock, SystemClock};
use crate::metrics::{self, Metrics};
use crate::policy::Settings;
use crate::spool::{MaxObjectBytes, Spool, StateDirectory};
use crate::tail::{Discovery, DiscoveryEvent, Progress, Watcher};

/// How long `--once` and `import` keep trying a store that fails.
const PATIENCE: Duration = Duration::from_secs(15);
/// Reading ends this long after SIGTERM.
const LAST_READ: Duration = Duration::from_secs(4);
/// Uploading ends this long after SIGTERM. A spot node allows 15 s in all.
const LAST_UPLOAD: Duration = Duration::from_millis(8500);
/// How long the exit waits for a request that is under way.
const LAST_REQUEST: Duration = Duration::from_millis(300);
/// With this much free on the state's disk, the reserve takes nothing that uploads need.
const AMPLE_BYTES: u64 = 64 << 20;

/// What another thread tells the main one.
enum ProcessEvent {
    /// The watcher saw a change. The list is empty when a log has only grown.
    Discovered(Vec<DiscoveryEvent>),
    /// The uploader made an attempt, so the outbox may have room or be empty.
    UploadAttempted,
    /// SIGTERM or SIGINT arrived at this time.
    Signalled(Instant),
}

#[derive(Clone)]
struct EventSender(Sender<ProcessEvent>);

impl EventSender {
    fn send(&self, event: ProcessEvent) {
        // The receiver is gone only when the process is about to exit.
        let _ = self.0.send(event);
    }
}

/// A locked state directory whose outbox is being uploaded.
pub struct AgentProcess {
    pub(super) spool: Arc<Spool>,
    /// The largest object that the destination takes.
    pub(super) limit: MaxObjectBytes,
    /// The name of the archive or topic, as a chain records it.
    pub(super) destination: String,
    /// Whether space has been set aside for the next start.
    has_reserve: bool,
    /// When the process was told to stop. The deadlines for its last steps count from then.
    signalled_at: Option<Instant>,
    uploader: Uploader,
    metrics: Arc<Metrics>,
    event_sender: EventSender,
    events: Receiver<ProcessEvent>,
    /// It is `None` only while the process is dropped.
    runtime: Option<Runtime>,
    /// This is the last field, so that the directory stays locked until the spool is closed.
    state: StateDirectory,
}

impl AgentProcess {
    /// Locks the state directory, and chooses the chain. Nothing is read or uploaded yet.
    pub fn open(settings: &Settings, destination: Destination) -> Result<Self, AgentError> {
        let (sender, events) = mpsc::channel();
        let event_sender = EventSender(sender);

        let sender = event_sender.clone();
        on_signal(move || sender.send(ProcessEvent::Signalled(Instant::now())))
            .map_err(cannot("handle signals"))?;
        let runtime = runtime().map_err(cannot("start a thread"))?;

        let state = StateDirectory::lock(&settings.state)?;
        let key = KeyFile::choose(settings, || state.own_key())?;
        let spool = Arc::new(state.open_spool()?);

        let owner = format!("{} {}", settings.node, state.identity()?);
        let delivery = destination.open_delivery(&spool, &owner, &key, settings, &runtime)?;

        let metrics = Arc::new(Metrics::default());
        let sender = event_sender.clone();
        let uploader = Uploader::new(
            runtime.handle().clone(),
            spool.clone(),
            delivery,
            metrics.clone(),
            move || sender.send(ProcessEvent::UploadAttempted),
        );

        Ok(Self {
            spool,
            limit: destination.max_object_bytes(),
            destination: destination.name(),
            has_reserve: false,
            signalled_at: None,
            uploader,
            metrics,
            event_sender,
            events,
            runtime: Some(runtime),
            state,
        })
    }

    /// The metrics of the agent and its uploader.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Serves the metrics and the probes until the process is dropped.
    pub fn listen(&self, address: SocketAddr) -> Result<(), AgentError> {
        metrics::serve(self.runtime().handle(), address, self.metrics.clone())
            .map_err(cannot("listen on --listen"))
    }

    /// Reads what is there, stores it, and returns.
    pub fn once(mut self, config: AgentConfig) -> Result<(), AgentError> {
        let watches = false;
        let (mut agent, discovery) = self.start(config, watches)?;

        // The stop is sealed even if reading had to be given up, since the run did end here.
        let drained = self.drain(&mut agent);
        agent.stop(SystemClock.now())?;
        drained?;

        self.flush()?;
        self.keep_reserve();

        if let Some((path, error)) = discovery.faults.first_key_value() {
            let message = format!("could not read {}: {error}", path.display());
            return Err(AgentError::Setup(message));
        }
        Ok(())
    }

    /// Follows the logs until a signal.
    pub fn follow(mut self, config: AgentConfig, mut reload: Reload) -> Result<(), AgentError> {
        let watches = true;
        let (mut agent, discovery) = self.start(config, watches)?;

        let sender = self.event_sender.clone();
        let on_change = move |events| sender.send(ProcessEvent::Discovered(events));
        let mut watcher = Watcher::spawn(discovery, on_change).map_err(cannot("start a thread"))?;
        tracing::info!(
            node = agent.config().settings.node,
            policy = %agent.config().approved.policy.digest(),
            "following logs"
        );

        while self.signalled_at.is_none() {
            let began = SystemClock.now();
            let read_before = self.metrics.read_bytes.get();
            let progress = agent.step(began)?;
            let is_busy = self.metrics.read_bytes.get() > read_before;
            watcher.set_busy(is_busy);

            self.uploader.notify();
            self.uploader.check(None)?;
            watcher.check()?;
            self.keep_reserve();

            if let Some(config) = reload.check(agent.config(), &self.metrics) {
                agent.change(config, SystemClock.now())?;
                watcher.rebind(agent.bindings());
            }

            // Lines gather for a tick between steps, so that a busy node pays for few commits.
            let next_tick = began.steady + TICK.min(agent.config().settings.flush_interval);
            let next_step = match progress {
                Progress::Behind => began.steady,
                Progress::CaughtUp if !is_busy => agent.due().max(next_tick),
                Progress::CaughtUp | Progress::Waiting => next_tick,
            };
            self.wait_for_step(&mut agent, next_step, next_tick);
        }

        watcher.stop()?;
        self.drain(&mut agent)?;
        agent.stop(SystemClock.now())?;
        self.flush()
    }

    /// Finds the logs, seals a start, and begins to upload. `watches` says whether discovery must
    /// notice later changes too.
    fn start(
        &mut self,
        config: AgentConfig,
        watches: bool,
    ) -> Result<(Agent, Discovery), AgentError> {
        raise_open_files();
        self.keep_reserve();

        let state_was_damaged = self.state.has_unreported_damage();
        let setup = AgentSetup {
            spool: self.spool.clone(),
            limit: self.limit,
            metrics: self.metrics.clone(),
            watches,
            state_was_damaged,
        };
        let (agent, discovery) = Agent::start(config, setup, SystemClock.now())?;

        // The damage is forgotten only after the start, which records its gap, is in the spool.
        if state_was_damaged {
            self.state.clear_damage()?;
        }

        self.uploader.notify();
        Ok((agent, discovery))
    }

    /// Handles events until `next_step`. A change in the logs brings the step forward to
    /// `next_tick`, and a signal ends the wait.
    fn wait_for_step(&mut self, agent: &mut Agent, mut next_step: Instant, next_tick: Instant) {
        loop {
            let wait = next_step.saturating_duration_since(Instant::now());
            let Ok(event) = self.events.recv_timeout(wait) else {
                return;
            };

            match &event {
                ProcessEvent::Discovered(_) => next_step = next_step.min(next_tick),
                ProcessEvent::Signalled(at) => next_step = *at,
                ProcessEvent::UploadAttempted => {}
            }
            self.handle(event, agent);
        }
    }

    fn handle(&mut self, event: ProcessEvent, agent: &mut Agent) {
        match event {
            ProcessEvent::Discovered(events) => agent.see(events, SystemClock.now()),
            ProcessEvent::Signalled(at) => self.signalled_at = Some(at),
            ProcessEvent::UploadAttempted => {}
        }
    }

    /// Reads to the end of every log, or after a signal for as long as time allows.
    fn drain(&mut self, agent: &mut Agent) -> Result<(), AgentError> {
        self.uploader.shorten_backoff();
        agent.drain();

        loop {
            // A paused agent can do nothing until an upload has made room.
            if agent.is_paused()
                && let Ok(event) = self.events.recv_timeout(TICK)
            {
                self.handle(event, agent);
            }
            while let Ok(event) = self.events.try_recv() {
                self.handle(event, agent);
            }

            let progress = agent.step(SystemClock.now())?;
            self.uploader.notify();

            // A store that fails is no reason to stop reading while the spool has room.
            let patience = if agent.is_paused() {
                self.patience()
            } else {
                None
            };
            self.uploader.check(patience)?;

            if progress == Progress::CaughtUp || self.is_past(LAST_READ) {
                return Ok(());
            }
        }
    }

    /// Waits until the outbox is empty. After a signal, what is left when time runs out is no
    /// error.
    pub(super) fn flush(&mut self) -> Result<(), AgentError> {
        self.uploader.shorten_backoff();

        while self.spool.outbox_bytes() > 0 {
            self.uploader.check(self.patience())?;
            if self.is_past(LAST_UPLOAD) {
                tracing::warn!(
                    bytes = self.spool.outbox_bytes(),
                    "stopping; what was not uploaded waits for the next start"
                );
                break;
            }

            if let Ok(ProcessEvent::Signalled(at)) = self.events.recv_timeout(TICK) {
                self.signalled_at = Some(at);
            }
        }
        Ok(())
    }

    /// How long uploads may fail before that is an error. After a signal, the deadlines end the
    /// wait instead.
    fn patience(&self) -> Option<Duration> {
        match self.signalled_at {
            Some(_) => None,
            None => Some(PATIENCE),
        }
    }

    /// Whether a signal arrived more than `deadline` ago.
    fn is_past(&self, deadline: Duration) -> bool {
        self.signalled_at.is_some_and(|at| at.elapsed() > deadline)
    }

    /// Sets space aside for the next start. That is put off while sealed batches from an earlier
    /// run wait on a disk that is nearly full, since uploading them needs the space more.
    fn keep_reserve(&mut self) {
        if self.has_reserve {
            return;
        }
        if self.spool.outbox_bytes() == 0 || self.spool.free_bytes() > AMPLE_BYTES {
            self.state.reserve_space(&self.spool);
            self.has_reserve = true;
        }
    }

    /// The runtime that uploads run on.
    pub(super) fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("it is there until the drop")
    }
}

impl Drop for AgentProcess {
    fn drop(&mut self) {
        // A request that hangs must not hold up the exit.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(LAST_REQUEST);
        }
    }
}

/// Makes the error for an `action` that the operating system refused.
fn cannot(action: &'static str) -> impl Fn(std::io::Error) -> AgentError {
    move |error| AgentError::Setup(format!("cannot {action}: {error}"))
}
