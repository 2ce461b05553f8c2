//! Runs an [`Agent`] in a process: its threads, its signals, and when it steps.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::runtime::Runtime;

use super::handover::{ChosenChain, Handover, Writer, choose_chain};
pub use super::reload::{Load, Loaded, Reload};
use super::upload::{ArchiveDelivery, Delivery, KeyFile, Uploader};
use super::{Agent, AgentConfig, AgentError, TICK};
use crate::clock::{Clock, SystemClock};
use crate::format::chain::Chain;
use crate::metrics::Metrics;
use crate::policy::Settings;
use crate::spool::{MaxObjectBytes, Spool, StateDirectory};
use crate::store;
use crate::tail::{Discovery, DiscoveryEvent, Progress, Watcher};

/// How long `--once` and `import` keep trying a store that fails.
const PATIENCE: Duration = Duration::from_secs(15);
/// After SIGTERM, for reading and then for uploading. A spot node allows 15 s in all.
const LAST_READ: Duration = Duration::from_secs(4);
const LAST_UPLOAD: Duration = Duration::from_millis(8500);
const AMPLE_BYTES: u64 = 64 << 20;

pub enum Destination {
    Archive(String),
    /// Something that passes sealed batches on to an archive. `home` names it, as a URL does an archive.
    Relay {
        home: String,
        limit: MaxObjectBytes,
        open: Box<OpenDelivery>,
    },
}

pub type OpenDelivery = dyn Fn(Chain, KeyFile) -> Result<Box<dyn Delivery>, AgentError>;

impl Destination {
    /// The same for two spellings of one place.
    fn home(&self) -> String {
        match self {
            Self::Archive(url) => store::identity(url),
            Self::Relay { home, .. } => home.clone(),
        }
    }

    fn open(
        &self,
        chain: Chain,
        key: &KeyFile,
        settings: &Settings,
        runtime: &Runtime,
    ) -> Result<Box<dyn Delivery>, AgentError> {
        match self {
            Self::Archive(url) => {
                let store = runtime.block_on(store::open(url))?;
                Ok(Box::new(ArchiveDelivery::new(
                    store,
                    chain,
                    key.clone(),
                    Arc::new(SystemClock),
                    settings.upload_rate,
                )))
            }
            Self::Relay { open, .. } => open(chain, key.clone()),
        }
    }
}

pub(super) enum Event {
    /// Empty when a log has only grown.
    Seen(Vec<DiscoveryEvent>),
    Uploaded,
    Stop(Instant),
}

/// A locked state directory whose outbox is being uploaded.
pub struct AgentProcess {
    pub(super) spool: Arc<Spool>,
    pub(super) limit: MaxObjectBytes,
    pub(super) home: String,
    /// Whether space has been set aside for the next start.
    has_reserve: bool,
    uploader: Uploader,
    metrics: Arc<Metrics>,
    events: (Sender<Event>, Receiver<Event>),
    runtime: Option<Runtime>,
    state: StateDirectory,
}

pub fn runtime() -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("upload")
        .enable_all()
        .build()
}

/// Each followed container keeps a file or two open, and the usual soft limit is 1,024.
pub fn raise_open_files() {
    let limit = getrlimit(Resource::Nofile);
    // If it fails, running out is reported where it happens.
    let _ = setrlimit(
        Resource::Nofile,
        rustix::process::Rlimit {
            current: limit.maximum,
            ..limit
        },
    );
}

/// Calls `stop` on the first SIGTERM or SIGINT.
pub fn on_signal(stop: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([
        signal_hook::consts::SIGTERM,
        signal_hook::consts::SIGINT,
    ])?;
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(move || signals.forever().next().map(|_| stop()))
        .map(drop)
}

pub fn setup_error(what: &'static str) -> impl Fn(std::io::Error) -> AgentError {
    move |error| AgentError::Setup(format!("cannot {what}: {error}"))
}

pub fn signing_key(settings: &Settings, state: &StateDirectory) -> Result<KeyFile, AgentError> {
    KeyFile::read(
        settings
            .signing_key
            .clone()
            .map_or_else(|| state.own_key(), Ok::<PathBuf, _>)?,
    )
}

impl AgentProcess {
    pub fn open(settings: &Settings, destination: Destination) -> Result<Self, AgentError> {
        let events = mpsc::channel();
        let (stop, uploaded) = (events.0.clone(), events.0.clone());
        on_signal(move || drop(stop.send(Event::Stop(Instant::now()))))
            .map_err(setup_error("handle signals"))?;
        let runtime = runtime().map_err(setup_error("start a thread"))?;
        let state = StateDirectory::lock(&settings.state)?;
        let (key, spool) = (
            signing_key(settings, &state)?,
            Arc::new(state.open_spool()?),
        );

        let home = destination.home();
        let limit = match &destination {
            Destination::Archive(_) => MaxObjectBytes(None),
            Destination::Relay { limit, .. } => *limit,
        };
        let writer = Writer {
            node: &settings.node,
            owner: &format!("{} {}", settings.node, state.identity()?),
            home: &home,
            is_relayed: matches!(destination, Destination::Relay { .. }),
            resends: settings.resend,
        };
        let ChosenChain { chain, unfinished } = choose_chain(&spool, writer)?;
        let mut delivery = destination.open(chain, &key, settings, &runtime)?;
        if let Some(old) = unfinished {
            let old_home = old.home.clone();
            let earlier = if old_home == home {
                Some(destination.open(old, &key, settings, &runtime)?)
            } else if old.route.is_none() {
                Destination::Archive(old_home.clone())
                    .open(old, &key, settings, &runtime)
                    .ok()
            } else {
                None
            };
            delivery = Box::new(Handover::new(old_home, earlier, delivery));
        }

        let metrics = Arc::new(Metrics::default());
        let wake = move || drop(uploaded.send(Event::Uploaded));
        let uploader = Uploader::new(
            runtime.handle().clone(),
            spool.clone(),
            delivery,
            metrics.clone(),
            wake,
        );
        let runtime = Some(runtime);
        Ok(Self {
            spool,
            limit,
            home,
            has_reserve: false,
            uploader,
            metrics,
            events,
            runtime,
            state,
        })
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// While sealed batches wait from an earlier run on a disk that is nearly full, they need the space more.
    fn keep_reserve(&mut self) {
        if !self.has_reserve
            && (self.spool.outbox_bytes() == 0 || self.spool.free_bytes() > AMPLE_BYTES)
        {
            self.state.reserve_space(&self.spool);
            self.has_reserve = true;
        }
    }

    pub(super) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime
            .as_ref()
            .expect("it is there until the drop")
            .block_on(work)
    }

    pub fn listen(&self, address: std::net::SocketAddr) -> Result<(), AgentError> {
        let runtime = self.runtime.as_ref().expect("it is there until the drop");
        crate::metrics::serve(runtime.handle(), address, self.metrics.clone())
            .map_err(setup_error("listen on --listen"))
    }

    fn start(
        &mut self,
        config: AgentConfig,
        watches: bool,
    ) -> Result<(Agent, Discovery), AgentError> {
        raise_open_files();
        self.keep_reserve();
        let now = SystemClock.now();
        let mut agent = Agent::new(
            config,
            self.spool.clone(),
            self.limit,
            self.metrics.clone(),
            now,
        )?;
        let mut discovery = Discovery::new(agent.bindings(), watches);
        agent.see(discovery.survey(), now);
        if let Some(error) = discovery.root_fault() {
            return Err(AgentError::Setup(format!(
                "{error}; the kubelet's logs can be read by root, and by group 0"
            )));
        }
        let was_damaged = self.state.has_unreported_damage();
        agent.start(was_damaged, now)?;
        was_damaged.then(|| self.state.clear_damage()).transpose()?;
        self.uploader.ring();
        Ok((agent, discovery))
    }

    /// Reads what is there, stores it, and returns.
    pub fn once(mut self, config: AgentConfig) -> Result<(), AgentError> {
        let (mut agent, discovery) = self.start(config, false)?;
        let mut signalled = None;
        let drained = self.drain(&mut agent, &mut signalled);
        agent.stop(SystemClock.now())?;
        drained?;
        self.flush(signalled)?;
        self.keep_reserve();
        let unread = discovery.faults.first_key_value();
        unread.map_or(Ok(()), |(path, error)| {
            Err(AgentError::Setup(format!(
                "could not read {}: {error}",
                path.display()
            )))
        })
    }

    /// Follows the logs until a signal.
    pub fn follow(mut self, config: AgentConfig, mut reload: Reload) -> Result<(), AgentError> {
        let (mut agent, discovery) = self.start(config, true)?;
        let seen = self.events.0.clone();
        let watcher = Watcher::spawn(discovery, move |sightings| {
            drop(seen.send(Event::Seen(sightings)))
        });
        let mut watcher = watcher.map_err(setup_error("start a thread"))?;
        let current = agent.config();
        tracing::info!(node = current.settings.node, policy = %current.approved.policy.digest(), "following logs");
        let mut signalled = None;
        while signalled.is_none() {
            let (began, read) = (SystemClock.now(), self.metrics.read_bytes.get());
            let progress = agent.step(began)?;
            let is_busy = self.metrics.read_bytes.get() > read;
            watcher.set_busy(is_busy);
            self.uploader.ring();
            self.uploader.check(None)?;
            watcher.check()?;
            self.keep_reserve();
            if let Some(config) = reload.check(agent.config(), &self.metrics) {
                agent.change(config, SystemClock.now())?;
                watcher.rebind(agent.bindings());
            }
            // Lines gather for a tick between steps, so that a busy node pays for few commits.
            let soon = began.steady + TICK.min(agent.config().settings.flush_interval);
            let mut next = match progress {
                Progress::Behind => began.steady,
                Progress::CaughtUp if !is_busy => agent.due().max(soon),
                Progress::CaughtUp | Progress::Waiting => soon,
            };
            while let Ok(event) = self
                .events
                .1
                .recv_timeout(next.saturating_duration_since(Instant::now()))
            {
                match event {
                    Event::Seen(sightings) => {
                        agent.see(sightings, SystemClock.now());
                        next = next.min(soon);
                    }
                    Event::Stop(at) => (signalled, next) = (Some(at), at),
                    Event::Uploaded => {}
                }
            }
        }
        watcher.stop()?;
        self.drain(&mut agent, &mut signalled)?;
        agent.stop(SystemClock.now())?;
        self.flush(signalled)
    }

    fn drain(
        &mut self,
        agent: &mut Agent,
        signalled: &mut Option<Instant>,
    ) -> Result<(), AgentError> {
        self.uploader.hurry();
        agent.drain();
        loop {
            let wait = if agent.is_paused() {
                TICK
            } else {
                Duration::ZERO
            };
            for event in self
                .events
                .1
                .recv_timeout(wait)
                .into_iter()
                .chain(self.events.1.try_iter())
            {
                match event {
                    Event::Seen(sightings) => agent.see(sightings, SystemClock.now()),
                    Event::Stop(at) => *signalled = Some(at),
                    Event::Uploaded => {}
                }
            }
            let progress = agent.step(SystemClock.now())?;
            self.uploader.ring();
            self.uploader
                .check((signalled.is_none() && agent.is_paused()).then_some(PATIENCE))?;
            if progress == Progress::CaughtUp
                || signalled.is_some_and(|at| at.elapsed() > LAST_READ)
            {
                return Ok(());
            }
        }
    }

    /// Waits until the outbox is empty. After a signal, what is left when time runs out is no error.
    pub(super) fn flush(&mut self, mut signalled: Option<Instant>) -> Result<(), AgentError> {
        self.uploader.hurry();
        while self.spool.outbox_bytes() > 0 {
            self.uploader
                .check(signalled.is_none().then_some(PATIENCE))?;
            if signalled.is_some_and(|at| at.elapsed() > LAST_UPLOAD) {
                tracing::warn!(
                    bytes = self.spool.outbox_bytes(),
                    "stopping; what was not uploaded waits for the next start"
                );
                break;
            }
            if let Ok(Event::Stop(at)) = self.events.1.recv_timeout(TICK) {
                signalled = Some(at);
            }
        }
        Ok(())
    }
}

impl Drop for AgentProcess {
    /// A request that hangs must not hold up the exit.
    fn drop(&mut self) {
        self.runtime
            .take()
            .into_iter()
            .for_each(|runtime| runtime.shutdown_timeout(Duration::from_millis(300)));
    }
}
