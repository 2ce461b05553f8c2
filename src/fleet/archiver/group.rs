//! Runs a worker for each partition that the consumer group gives this process.
//!
//! The group's own consumer reads nothing and commits nothing. It is only there to be assigned
//! partitions, and each worker has a consumer of its own. A worker that loses its partition may
//! overlap with its successor, which the chain allows for.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::context::{ArchiverContext, StopFlag};
use super::error::ArchiverError;
use super::worker::{PartitionWorker, WorkerMode};
use crate::agent::run::Reload;
use crate::fleet::connection::{Connection, ConnectionError};

/// How long each turn of the main loop waits for news from the group.
const POLL: Duration = Duration::from_millis(200);
/// How often the keys and the policy are looked at.
const RELOAD_EVERY: Duration = Duration::from_secs(2);
/// How long workers get after a signal. What is unfinished then is still in Kafka.
const LAST_STORE: Duration = Duration::from_secs(8);
/// How often the exit looks whether the workers have finished.
const EXIT_POLL: Duration = Duration::from_millis(20);

/// Stays in the group until `stop` is set, or a worker fails for good.
pub(super) fn follow(
    context: &Arc<ArchiverContext>,
    mut reload: Reload,
    stop: &StopFlag,
) -> Result<(), ArchiverError> {
    let member = join_group(&context.connection)?;
    let mut workers = WorkerThreads::default();
    let mut reloaded_at = Instant::now();

    while !stop.is_set() {
        let assigned = poll_assignment(&member)?;
        context
            .assigned_partitions
            .store(assigned.len(), Ordering::Relaxed);

        workers.stop_unassigned(&assigned)?;
        workers.start_assigned(&assigned, context)?;

        if reloaded_at.elapsed() >= RELOAD_EVERY {
            reloaded_at = Instant::now();
            context.keys().reload();
            if let Some(config) = reload.check(&context.config(), &context.metrics) {
                context.set_config(config);
            }
        }
        context.metrics.note_alive();
    }

    leave_group(member, workers);
    Ok(())
}

fn join_group(connection: &Connection) -> Result<BaseConsumer, ConnectionError> {
    let defaults = [
        // A killed archiver's partitions move only once its session ends.
        ("session.timeout.ms", "6000"),
        ("heartbeat.interval.ms", "1000"),
        // The workers read the messages, so this consumer should fetch as few as it can.
        ("queued.min.messages", "1"),
    ];
    let group = connection.group();
    let fixed = [
        ("group.id", group.as_str()),
        ("enable.auto.commit", "false"),
        ("auto.offset.reset", "latest"),
    ];

    let member: BaseConsumer = connection.create_client(&defaults, &fixed)?;
    member
        .subscribe(&[connection.topic()])
        .map_err(ConnectionError::unusable)?;
    Ok(member)
}

/// Takes part in the group for a moment, and gives the partitions that this process has now.
fn poll_assignment(member: &BaseConsumer) -> Result<Vec<i32>, ConnectionError> {
    if let Some(Err(error)) = member.poll(POLL) {
        tracing::warn!(%error, "Kafka reports a fault");
        thread::sleep(POLL);
    }

    let assignment = member.assignment().map_err(ConnectionError::unusable)?;
    member
        .pause(&assignment)
        .map_err(ConnectionError::unusable)?;

    let elements = assignment.elements();
    Ok(elements.iter().map(|each| each.partition()).collect())
}

/// Stops the workers and leaves the group, and waits a limited time for both.
fn leave_group(member: BaseConsumer, workers: WorkerThreads) {
    let workers = workers.stop_all();

    // Leaving waits for a broker, which may be down, so it has a thread of its own.
    let began = Instant::now();
    let leaving = thread::spawn(move || drop(member));

    while began.elapsed() < LAST_STORE {
        if leaving.is_finished() && workers.iter().all(WorkerThread::is_finished) {
            return;
        }
        thread::sleep(EXIT_POLL);
    }
}

/// The workers of this process.
#[derive(Default)]
struct WorkerThreads {
    /// They are keyed by partition.
    running: BTreeMap<i32, WorkerThread>,
    /// These have been told to stop. The main loop doesn't wait for them, since they may be waiting
    /// on the store.
    stopping: Vec<WorkerThread>,
}

impl WorkerThreads {
    /// Stops each worker whose partition is gone, and fails if any worker has ended with an error.
    fn stop_unassigned(&mut self, assigned: &[i32]) -> Result<(), ArchiverError> {
        let is_done = |partition: &i32, worker: &mut WorkerThread| {
            !assigned.contains(partition) || worker.is_finished()
        };
        for (partition, worker) in self.running.extract_if(.., is_done) {
            tracing::info!(partition, "leaving a partition");
            worker.stop.set();
            self.stopping.push(worker);
        }

        for worker in self.stopping.extract_if(.., |worker| worker.is_finished()) {
            worker.join()?;
        }
        Ok(())
    }

    /// Starts a worker for each of the partitions that has none.
    fn start_assigned(
        &mut self,
        assigned: &[i32],
        context: &Arc<ArchiverContext>,
    ) -> Result<(), ArchiverError> {
        for &partition in assigned {
            if let Entry::Vacant(entry) = self.running.entry(partition) {
                tracing::info!(partition, "taking a partition");
                entry.insert(WorkerThread::start(context.clone(), partition)?);
            }
        }
        Ok(())
    }

    /// Tells every worker to stop, and gives them all.
    fn stop_all(mut self) -> Vec<WorkerThread> {
        for worker in self.running.into_values() {
            worker.stop.set();
            self.stopping.push(worker);
        }
        self.stopping
    }
}

struct WorkerThread {
    stop: StopFlag,
    thread: JoinHandle<Result<(), ArchiverError>>,
}

impl WorkerThread {
    fn start(context: Arc<ArchiverContext>, partition: i32) -> Result<Self, ArchiverError> {
        let stop = StopFlag::default();
        let flag = stop.clone();
        let work =
            move || PartitionWorker::new(&context, partition, WorkerMode::Follow, &flag).run();

        let thread = thread::Builder::new()
            .name(format!("partition-{partition}"))
            .spawn(work)
            .map_err(ArchiverError::Thread)?;
        Ok(Self { stop, thread })
    }

    fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    fn join(self) -> Result<(), ArchiverError> {
        match self.thread.join() {
            Ok(result) => result,
            Err(_) => Err(ArchiverError::WorkerPanicked),
        }
    }
}
