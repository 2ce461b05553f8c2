//! Runs an [`Agent`] in a process: its threads, its signals, and when it steps.
//!
//! The main thread steps the agent. Three other threads send it a [`ProcessEvent`] when they have
//! news: the watcher of the log folders, the uploader, and the thread that waits for a signal.
//!
//! Every run ends in the same three steps. It reads what is left in the logs, seals a stop, and
//! waits for the outbox to empty. After a signal, the first and the last have a deadline.
//!
//! A process that replaces a running agent begins in `standby`.

mod base;
mod destination;
mod standby;
mod system;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

use self::base::{ProcessBase, ProcessEvent};
pub use self::destination::{Destination, OpenDelivery};
use self::standby::StoodBy;
use self::system::cannot;
pub use self::system::{on_signal, raise_open_files, runtime};
pub use super::reload::{Load, Loaded, Reload};
use super::upload::{KeyFile, Uploader};
use super::{Agent, AgentConfig, AgentError, AgentSetup, TICK};
use crate::clock::{Clock, SystemClock};
use crate::metrics::Metrics;
use crate::policy::Settings;
use crate::spool::{MaxObjectBytes, Spool, StateDirectory};
use crate::tail::{Discovery, Progress, Watcher};

/// How long `--once` and `import` keep trying a store that fails.
const PATIENCE: Duration = Duration::from_secs(15);
/// Reading ends this long after SIGTERM.
const LAST_READ: Duration = Duration::from_secs(4);
/// Uploading ends this long after SIGTERM. A spot node allows 15 s in all.
const LAST_UPLOAD: Duration = Duration::from_millis(8500);
/// With this much free on the state's disk, the reserve takes nothing that uploads need.
const AMPLE_BYTES: u64 = 64 << 20;

/// A locked state directory whose outbox is being uploaded.
pub struct AgentProcess {
    /// This is the first field, so that uploads end before anything else is dropped.
    base: ProcessBase,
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
    /// Set if it waited for another agent, until its own agent starts.
    stood_by: Option<StoodBy>,
    /// This is the last field, so that the directory stays locked until the spool is closed.
    state: StateDirectory,
}

impl AgentProcess {
    /// Locks the state directory, and chooses the chain. Nothing is read or uploaded yet.
    pub fn open(settings: &Settings, destination: Destination) -> Result<Self, AgentError> {
        let base = ProcessBase::new()?;
        let state = StateDirectory::lock(&settings.state)?;
        Self::with_state(base, state, settings, destination)
    }

    fn with_state(
        base: ProcessBase,
        state: StateDirectory,
        settings: &Settings,
        destination: Destination,
    ) -> Result<Self, AgentError> {
        let runtime = base.runtime();
        let key = KeyFile::choose(settings, || state.own_key())?;
        let spool = Arc::new(state.open_spool()?);

        let owner = format!("{} {}", settings.node, state.identity()?);
        let delivery = destination.open_delivery(&spool, &owner, &key, settings, runtime)?;

        let sender = base.event_sender.clone();
        let uploader = Uploader::new(
            runtime.handle().clone(),
            spool.clone(),
            delivery,
            base.metrics.clone(),
            move || sender.send(ProcessEvent::UploadAttempted),
        );

        Ok(Self {
            base,
            spool,
            limit: destination.max_object_bytes(),
            destination: destination.name(),
            has_reserve: false,
            signalled_at: None,
            uploader,
            stood_by: None,
            state,
        })
    }

    /// The metrics of the agent and its uploader.
    pub fn metrics(&self) -> &Metrics {
        &self.base.metrics
    }

    /// Serves the metrics and the probes until the process is dropped.
    pub fn listen(&self, address: SocketAddr) -> Result<(), AgentError> {
        self.base.listen(address)
    }

    /// Reads what is there, stores it, and returns.
    pub fn once(mut self, config: AgentConfig) -> Result<(), AgentError> {
        let (agent, discovery) = self.start(config)?;
        let mut watcher = self.watch(discovery)?;
        watcher.set_busy(true);

        let discovery = self.finish(agent, watcher)?;
        self.keep_reserve();

        if let Some((path, error)) = discovery.faults.first_key_value() {
            let message = format!("could not read {}: {error}", path.display());
            return Err(AgentError::Setup(message));
        }
        Ok(())
    }

    /// Follows the logs until a signal.
    pub fn follow(mut self, config: AgentConfig, mut reload: Reload) -> Result<(), AgentError> {
        let (mut agent, discovery) = self.start(config)?;
        let mut watcher = self.watch(discovery)?;
        tracing::info!(
            node = agent.config().settings.node,
            policy = %agent.config().approved.policy.digest(),
            "following logs"
        );

        while self.signalled_at.is_none() {
            let began = SystemClock.now();
            let read_before = self.base.metrics.read_bytes.get();
            let progress = agent.step(began)?;
            let is_busy = self.base.metrics.read_bytes.get() > read_before;
            watcher.set_busy(is_busy);

            self.uploader.notify();
            self.uploader.check(None)?;
            watcher.check()?;
            self.keep_reserve();

            if let Some(config) = reload.check(agent.config(), &self.base.metrics) {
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

        self.finish(agent, watcher)?;
        Ok(())
    }

    /// Finds the logs, seals a start, and begins to upload.
    fn start(&mut self, config: AgentConfig) -> Result<(Agent, Discovery), AgentError> {
        raise_open_files();
        self.keep_reserve();

        let stood_by = self.stood_by.take();
        let removals = stood_by.and_then(|stood_by| stood_by.removals_under(&config));
        let state_was_damaged = self.state.has_unreported_damage();
        let setup = AgentSetup {
            spool: self.spool.clone(),
            limit: self.limit,
            metrics: self.base.metrics.clone(),
            removals,
            state_was_damaged,
        };
        let (agent, discovery) = Agent::start(config, setup, &SystemClock)?;

        // The damage is forgotten only after the start, which records its gap, is in the spool.
        if state_was_damaged {
            self.state.clear_damage()?;
        }

        self.uploader.notify();
        Ok((agent, discovery))
    }

    /// Has another thread report what discovery finds from now on.
    fn watch(&self, discovery: Discovery) -> Result<Watcher, AgentError> {
        let sender = self.base.event_sender.clone();
        let on_change = move |events| sender.send(ProcessEvent::Discovered(events));
        Watcher::spawn(discovery, on_change).map_err(cannot("start a thread"))
    }

    /// Reads what is left, seals a stop, and waits for the uploads.
    ///
    /// The stop vouches for all the time before it. So the watcher goes on while the logs are read,
    /// and what its last survey finds gets one step. Any more than that is reported as unread.
    fn finish(&mut self, mut agent: Agent, watcher: Watcher) -> Result<Discovery, AgentError> {
        self.uploader.shorten_backoff();
        agent.drain();
        let outcome = self.read_to_ends(&mut agent);
        if let Err(AgentError::Spool(error)) = outcome {
            return Err(error.into());
        }

        let discovery = watcher.stop()?;
        self.handle_waiting_events(&mut agent);
        let last_watched = SystemClock.now();
        agent.step(last_watched)?;

        // The stop is sealed even if the uploads were given up, since the run did end here.
        agent.stop(last_watched)?;
        outcome?;

        self.flush()?;
        Ok(discovery)
    }

    /// Handles events until `next_step`. A change in the logs brings the step forward to
    /// `next_tick`, and a signal ends the wait.
    fn wait_for_step(&mut self, agent: &mut Agent, mut next_step: Instant, next_tick: Instant) {
        loop {
            let wait = next_step.saturating_duration_since(Instant::now());
            let Ok(event) = self.base.events.recv_timeout(wait) else {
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

    fn handle_waiting_events(&mut self, agent: &mut Agent) {
        while let Ok(event) = self.base.events.try_recv() {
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
    fn read_to_ends(&mut self, agent: &mut Agent) -> Result<(), AgentError> {
        loop {
            // A paused agent can do nothing until an upload has made room.
            if agent.is_paused()
                && let Ok(event) = self.base.events.recv_timeout(TICK)
            {
                self.handle(event, agent);
            }
            self.handle_waiting_events(agent);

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

            if let Ok(ProcessEvent::Signalled(at)) = self.base.events.recv_timeout(TICK) {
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
        self.base.runtime()
    }
}
