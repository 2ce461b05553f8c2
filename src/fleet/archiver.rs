//! Runs a worker for each partition that this process is given. The group only shares out the work: the archive
//! holds the progress, and its create-only writes keep two workers on one partition from doing harm.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::partition::{Halt, Worker};
use super::{Connection, unusable};
use crate::agent::run::{Reload, setup_error};
use crate::agent::upload::KeyFile;
use crate::agent::{AgentConfig, AgentError};
use crate::catalog::ArchiveClient;
use crate::format::keys::{KeyError, Signer, TrustedKeys};
use crate::metrics::Metrics;
use crate::store::StoreError;

const RETRY: Duration = Duration::from_secs(1);
const RELOAD_EVERY: Duration = Duration::from_secs(2);
/// How long `--once` keeps trying, and how long workers get after a signal.
const PATIENCE: Duration = Duration::from_secs(15);
const LAST_STORE: Duration = Duration::from_secs(8);

pub struct Shared {
    pub connection: Connection,
    /// Its keys are the agents' and the archivers', and are replaced when their files change.
    pub archive: Mutex<ArchiveClient>,
    /// Batches under these keys are passed over, as a gap.
    pub skipped_keys: Vec<[u8; 32]>,
    pub key: Mutex<KeyFile>,
    pub config: Mutex<AgentConfig>,
    pub metrics: Arc<Metrics>,
    pub runtime: tokio::runtime::Handle,
    /// How many partitions this process has been given.
    pub workers: AtomicUsize,
}

/// The public keys that an archiver trusts. It reads them again while it runs, so that one can be added or removed.
pub struct KeyFiles {
    paths: Vec<PathBuf>,
    /// Each key that this process has signed with, since the end of a chain may be under any of them.
    own: Vec<Signer>,
    is_unreadable: bool,
}

impl KeyFiles {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self {
            paths,
            own: Vec::new(),
            is_unreadable: false,
        }
    }

    pub fn read(&mut self, own: &mut KeyFile) -> Result<Arc<TrustedKeys>, KeyError> {
        let signer = own.current();
        if self
            .own
            .iter()
            .all(|known| known.public() != signer.public())
        {
            self.own.push(signer.clone());
        }
        let mut keys = TrustedKeys::read(&self.paths, &[])?;
        for signer in &self.own {
            keys.add(signer);
        }
        Ok(Arc::new(keys))
    }

    fn reload(&mut self, shared: &Shared) {
        let keys = self.read(&mut shared.key.lock().expect("no holder panics"));
        let was_unreadable = std::mem::replace(&mut self.is_unreadable, keys.is_err());
        match keys {
            Ok(keys) => shared.archive.lock().expect("no holder panics").keys = keys,
            Err(error) if !was_unreadable => {
                tracing::error!(%error, "keeping the last good public keys")
            }
            Err(_) => {}
        }
    }
}

impl Shared {
    pub(super) fn archive(&self) -> ArchiveClient {
        self.archive.lock().expect("no holder panics").clone()
    }

    pub(super) fn config(&self) -> AgentConfig {
        self.config.lock().expect("no holder panics").clone()
    }

    pub(super) fn group(&self) -> String {
        self.connection.config.get("group.id").map_or_else(
            || format!("{}-archivers", self.connection.topic),
            str::to_owned,
        )
    }
}

struct Running {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<Result<(), AgentError>>,
}

impl Running {
    fn start(
        shared: &Arc<Shared>,
        partition: i32,
        stop: Arc<AtomicBool>,
        once: bool,
    ) -> Result<Self, AgentError> {
        let (shared, stopped) = (shared.clone(), stop.clone());
        let thread = std::thread::Builder::new()
            .name(format!("partition-{partition}"))
            .spawn(move || work(shared, partition, stopped, once));
        Ok(Self {
            stop,
            thread: thread.map_err(setup_error("start a thread"))?,
        })
    }

    fn join(self) -> Result<(), AgentError> {
        self.thread.join().unwrap_or_else(|_| {
            Err(AgentError::Setup(
                "a partition's worker failed; please report this as a bug".into(),
            ))
        })
    }
}

fn work(
    shared: Arc<Shared>,
    partition: i32,
    stop: Arc<AtomicBool>,
    once: bool,
) -> Result<(), AgentError> {
    let (mut worker, mut failures, began) = (
        Worker::new(shared.clone(), partition, stop.clone()),
        0,
        Instant::now(),
    );
    let gauges = [
        &shared.metrics.archiver_paused,
        &shared.metrics.archiver_lag_messages,
    ]
    .map(|family| worker.gauge(family));
    while !stop.load(Ordering::Relaxed) {
        match worker.run(once) {
            Ok(()) => break,
            Err(Halt::Overtaken) => {
                tracing::info!(
                    partition,
                    "another archiver moved the chain on; following it"
                );
                continue;
            }
            Err(Halt::Paused(why)) if once => {
                return Err(AgentError::Setup(format!(
                    "partition {partition} is paused: {why}"
                )));
            }
            Err(Halt::Paused(why)) if gauges[0].set(1) == 0 => {
                tracing::error!(partition, why, "paused")
            }
            Err(Halt::Paused(_)) => {}
            Err(Halt::Failed(AgentError::Store(
                error @ (StoreError::Unavailable(_) | StoreError::Denied(_)),
            ))) => {
                failures += 1;
                if once && failures > 2 && began.elapsed() > PATIENCE {
                    return Err(error.into());
                }
                shared.metrics.upload_errors.inc();
                tracing::warn!(%error, partition, "could not archive; the records wait in Kafka");
            }
            Err(Halt::Failed(error)) => return Err(error),
        }
        std::thread::sleep(RETRY);
    }
    gauges.iter().for_each(|gauge| _ = gauge.set(0));
    Ok(())
}

/// Stores what every partition holds now. It joins no group.
pub fn once(shared: Arc<Shared>, stop: Arc<AtomicBool>) -> Result<(), AgentError> {
    let all = 0..shared.connection.replicas()?.len() as i32;
    let mut threads = vec![(); crate::parallel::threads()];
    crate::parallel::map(&mut threads, all, |(), partition| {
        work(shared.clone(), partition, stop.clone(), true)
    })
    .into_iter()
    .collect()
}

pub fn follow(
    shared: Arc<Shared>,
    mut reload: Reload,
    mut keys: KeyFiles,
    stop: Arc<AtomicBool>,
) -> Result<(), AgentError> {
    // A killed archiver's partitions move once its session ends. Its messages are read by the workers.
    let defaults = [
        ("session.timeout.ms", "6000"),
        ("heartbeat.interval.ms", "1000"),
        ("queued.min.messages", "1"),
    ];
    let fixed = [
        ("group.id", &*shared.group()),
        ("enable.auto.commit", "false"),
        ("auto.offset.reset", "latest"),
    ];
    let member: BaseConsumer = shared
        .connection
        .client(&defaults, &fixed)
        .create()
        .map_err(unusable)?;
    member
        .subscribe(&[&shared.connection.topic])
        .map_err(unusable)?;
    let (mut running, mut leaving) = (BTreeMap::<i32, Running>::new(), Vec::new());
    let mut keys_read_at = Instant::now();
    while !stop.load(Ordering::Relaxed) {
        if let Some(Err(error)) = member.poll(Duration::from_millis(200)) {
            tracing::warn!(%error, "Kafka reports a fault");
            std::thread::sleep(Duration::from_millis(200));
        }
        let assignment = member.assignment().map_err(unusable)?;
        let assigned: Vec<_> = assignment
            .elements()
            .iter()
            .map(|element| element.partition())
            .collect();
        shared.workers.store(assigned.len(), Ordering::Relaxed);
        member.pause(&assignment).map_err(unusable)?;
        for (partition, worker) in running.extract_if(.., |partition, worker| {
            !assigned.contains(partition) || worker.thread.is_finished()
        }) {
            tracing::info!(partition, "leaving a partition");
            worker.stop.store(true, Ordering::Relaxed);
            leaving.push(worker);
        }
        leaving
            .extract_if(.., |worker| worker.thread.is_finished())
            .try_for_each(Running::join)?;
        for partition in assigned {
            if let std::collections::btree_map::Entry::Vacant(place) = running.entry(partition) {
                tracing::info!(partition, "taking a partition");
                place.insert(Running::start(&shared, partition, Arc::default(), false)?);
            }
        }
        if keys_read_at.elapsed() >= RELOAD_EVERY {
            keys_read_at = Instant::now();
            keys.reload(&shared);
            if let Some(config) = reload.check(&shared.config(), &shared.metrics) {
                *shared.config.lock().expect("no holder panics") = config;
            }
        }
        shared.metrics.note_alive();
    }
    leaving.extend(running.into_values());
    leaving
        .iter()
        .for_each(|worker| worker.stop.store(true, Ordering::Relaxed));
    // Leaving the group waits for a broker, which may be down. What is unfinished at the exit is still in Kafka.
    let (began, left) = (Instant::now(), std::thread::spawn(move || drop(member)));
    while began.elapsed() < LAST_STORE
        && !(left.is_finished() && leaving.iter().all(|worker| worker.thread.is_finished()))
    {
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
