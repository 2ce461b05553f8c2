//! Stores one partition, one range of offsets after another.
//!
//! An attempt starts from the last manifest of the partition's chain. Whatever interrupts it, the
//! next attempt starts from the archive again, so no progress is carried over in memory.

use std::time::{Duration, Instant};

use backon::BackoffBuilder;
use prometheus_client::metrics::gauge::Gauge;

use super::chain::PartitionChain;
use super::consume::{PartitionConsumer, RangeEnd};
use super::context::{ArchiverContext, StopFlag, partition_gauge};
use super::error::{ArchiverError, PauseReason, WorkerStop};
use super::gather::OffsetRange;
use super::policies::PolicyCache;
use crate::retry;

/// `--once` gives up on an outage when it has worked this long and failed this many times.
const PATIENCE: Duration = Duration::from_secs(15);
const FAILURES_BEFORE_GIVING_UP: u64 = 3;

/// How long a worker goes on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WorkerMode {
    /// It stores what the partition holds now. A pause or a long outage is an error.
    Once,
    /// It goes on until it is told to stop, and waits out any pause or outage.
    Follow,
}

pub(super) struct PartitionWorker<'a> {
    context: &'a ArchiverContext,
    partition: i32,
    mode: WorkerMode,
    stop: &'a StopFlag,
    chain: PartitionChain<'a>,
    policies: PolicyCache<'a>,
    /// It is 1 from a pause until a range has been read without one.
    paused: Gauge,
    /// How many of the partition's messages are not stored yet.
    lag: Gauge,
}

impl<'a> PartitionWorker<'a> {
    pub fn new(
        context: &'a ArchiverContext,
        partition: i32,
        mode: WorkerMode,
        stop: &'a StopFlag,
    ) -> Self {
        Self {
            context,
            partition,
            mode,
            stop,
            chain: PartitionChain::new(context, partition),
            policies: PolicyCache::new(context),
            paused: partition_gauge(&context.metrics.archiver_paused, partition),
            lag: partition_gauge(&context.metrics.archiver_lag_messages, partition),
        }
    }

    /// Makes attempts until the work is done, or trying again can't help.
    pub fn run(mut self) -> Result<(), ArchiverError> {
        let partition = self.partition;
        let began = Instant::now();
        let mut failures = 0;

        for delay in retry::ARCHIVER_PARTITION.build() {
            if self.stop.is_set() {
                break;
            }

            match self.attempt() {
                Ok(()) => break,
                Err(WorkerStop::Overtaken) => {
                    tracing::info!(
                        partition,
                        "another archiver moved the chain on; following it"
                    );
                    continue;
                }
                Err(WorkerStop::Paused(reason)) => self.pause(reason)?,
                Err(WorkerStop::Failed(error)) => {
                    failures += 1;
                    let is_out_of_patience = self.mode == WorkerMode::Once
                        && failures >= FAILURES_BEFORE_GIVING_UP
                        && began.elapsed() > PATIENCE;
                    if !error.is_outage() || is_out_of_patience {
                        return Err(error);
                    }

                    self.context.metrics.upload_errors.inc();
                    tracing::warn!(
                        %error,
                        partition,
                        "could not archive; the records wait in Kafka"
                    );
                }
            }
            std::thread::sleep(delay);
        }

        // The partition may be another archiver's from now on, and must raise no alert here.
        self.paused.set(0);
        self.lag.set(0);
        Ok(())
    }

    /// Makes a pause known. It is logged once, however many attempts meet it.
    fn pause(&self, reason: PauseReason) -> Result<(), ArchiverError> {
        let partition = self.partition;
        if self.mode == WorkerMode::Once {
            return Err(ArchiverError::Paused { partition, reason });
        }

        let was_paused = self.paused.set(1) != 0;
        if !was_paused {
            tracing::error!(partition, why = reason.to_string(), "paused");
        }
        Ok(())
    }

    /// Stores ranges until the worker is told to stop, or has reached the end that its mode sets.
    fn attempt(&mut self) -> Result<(), WorkerStop> {
        let mut head = self.chain.resume(&mut self.policies)?;
        let consumer = PartitionConsumer::open(
            self.context,
            self.partition,
            &head.progress,
            self.stop,
            &self.lag,
        )?;
        let mut next_offset = consumer.first_offset;

        loop {
            let end = match &head.progress.claim {
                // If the topic was made anew, the claim's last offsets may not exist.
                Some(claim) => RangeEnd::Claimed(claim.offsets.1.min(consumer.end_at_opening)),
                None if self.mode == WorkerMode::Once => RangeEnd::Backlog(consumer.end_at_opening),
                None => RangeEnd::FlushInterval,
            };

            let mut range = OffsetRange::new(&head.progress, head.last_stored());
            if next_offset != range.next_offset() {
                range.move_to(next_offset);
            }

            // What was read before a pause or a failure is stored before that is reported.
            let reading = consumer.read_into(&mut range, end, &mut self.policies);
            next_offset = range.next_offset();
            if !range.is_empty() && end.allows_storing_at(next_offset) {
                head = self.chain.store(head, range, &mut self.policies)?;
            }
            reading?;
            self.paused.set(0);

            let is_done = self.mode == WorkerMode::Once && next_offset >= consumer.end_at_opening;
            if is_done || self.stop.is_set() {
                return Ok(());
            }
        }
    }
}
