//! Reads one partition's messages into ranges, and decides where each range ends.
//!
//! The consumer is assigned its partition and its first offset by hand. It commits no offset, since
//! the chain holds the progress.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use prometheus_client::metrics::gauge::Gauge;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::context::{ArchiverContext, StopFlag};
use super::error::{PauseReason, WorkerStop};
use super::gather::{OffsetRange, OpenedMessage};
use super::policies::PolicyCache;
use crate::digest::Digest;
use crate::fleet::connection::ConnectionError;
use crate::fleet::envelope::{self, EnvelopeError};
use crate::format::manifest::Partition;
use crate::format::signed::FORMAT;

/// Decoded rows are held in memory until they are stored. One range may take this much.
const MAX_RANGE_BYTES: usize = 64 << 20;
/// The ranges of all the partitions of one process may take this much together.
const MAX_PROCESS_BYTES: usize = 512 << 20;

const POLL: Duration = Duration::from_millis(100);
/// When messages are known to be waiting, a broker that sends none for this long has failed.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const OFFSETS_TIMEOUT: Duration = Duration::from_secs(3);
const MEASURE_LAG_EVERY: Duration = Duration::from_secs(5);
const LAG_TIMEOUT: Duration = Duration::from_secs(1);

/// What ends the range that is being read. Each offset is the one after the last to be read.
#[derive(Clone, Copy)]
pub(super) enum RangeEnd {
    /// A claim has fixed the range, so nothing but this offset ends it.
    Claimed(i64),
    /// `--once` reads up to this offset. The range ends earlier if it is full.
    Backlog(i64),
    /// The range ends after the flush interval, or earlier if it is full.
    FlushInterval,
}

impl RangeEnd {
    /// Whether a range that was read up to `offset` may be stored. A part of a claimed range may
    /// not, since it would put other rows under the claimed paths.
    pub fn allows_storing_at(self, offset: i64) -> bool {
        match self {
            Self::Claimed(end) => offset >= end,
            Self::Backlog(_) | Self::FlushInterval => true,
        }
    }

    fn expects_messages(self) -> bool {
        matches!(self, Self::Claimed(_) | Self::Backlog(_))
    }
}

pub(super) struct PartitionConsumer<'a> {
    /// Where reading begins.
    pub first_offset: i64,
    /// The offset after the partition's last message, when the consumer was opened.
    pub end_at_opening: i64,
    consumer: BaseConsumer,
    context: &'a ArchiverContext,
    partition: i32,
    stop: &'a StopFlag,
    lag: &'a Gauge,
}

impl<'a> PartitionConsumer<'a> {
    /// Prepares to read what `progress` says is not stored yet.
    pub fn open(
        context: &'a ArchiverContext,
        partition: i32,
        progress: &Partition,
        stop: &'a StopFlag,
        lag: &'a Gauge,
    ) -> Result<Self, ConnectionError> {
        let connection = &context.connection;
        let defaults = [
            ("queued.max.messages.kbytes", "4096"),
            ("fetch.queue.backoff.ms", "10"),
        ];
        let group = connection.group();
        let fixed = [
            ("group.id", group.as_str()),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "earliest"),
        ];
        let consumer: BaseConsumer = connection.create_client(&defaults, &fixed)?;

        let (low, high) = consumer
            .fetch_watermarks(connection.topic(), partition, OFFSETS_TIMEOUT)
            .map_err(ConnectionError::unavailable)?;
        let first_offset = resume_offset(progress, low, high);

        let mut assignment = TopicPartitionList::new();
        assignment
            .add_partition_offset(connection.topic(), partition, Offset::Offset(first_offset))
            .map_err(ConnectionError::unavailable)?;
        consumer
            .assign(&assignment)
            .map_err(ConnectionError::unavailable)?;

        Ok(Self {
            first_offset,
            end_at_opening: high,
            consumer,
            context,
            partition,
            stop,
            lag,
        })
    }

    /// Adds messages to `range` until it ends, or the worker is told to stop. After an error, the
    /// range holds all the messages before the one that caused it.
    pub fn read_into(
        &self,
        range: &mut OffsetRange,
        end: RangeEnd,
        policies: &mut PolicyCache<'_>,
    ) -> Result<(), WorkerStop> {
        let flush_interval = self.context.config().settings.flush_interval;
        let first_unstored = range.next_offset();
        let began = Instant::now();
        let mut heard_at = began;
        let mut measured_at = began;

        loop {
            let is_full = range.bytes() >= self.max_range_bytes();
            let has_ended = match end {
                RangeEnd::Claimed(end) => range.next_offset() >= end,
                RangeEnd::Backlog(end) => is_full || range.next_offset() >= end,
                RangeEnd::FlushInterval => is_full || began.elapsed() >= flush_interval,
            };
            if has_ended || self.stop.is_set() {
                return Ok(());
            }

            if measured_at.elapsed() > MEASURE_LAG_EVERY {
                self.measure_lag(first_unstored);
                measured_at = Instant::now();
            }

            match self.consumer.poll(POLL) {
                Some(Ok(message)) => {
                    heard_at = Instant::now();
                    let value = message.payload().unwrap_or_default();
                    range.add(message.offset(), self.open_message(value, policies)?);
                }
                _ if end.expects_messages() && heard_at.elapsed() > LONGEST_WAIT => {
                    return Err(ConnectionError::unavailable("no reply").into());
                }
                Some(Err(error)) => {
                    tracing::warn!(%error, partition = self.partition, "Kafka reports a fault");
                }
                None => {}
            }
        }
    }

    /// This partition's share of the memory. It changes when partitions are given or taken away.
    fn max_range_bytes(&self) -> usize {
        let partitions = self.context.assigned_partitions.load(Ordering::Relaxed);
        MAX_RANGE_BYTES.min(MAX_PROCESS_BYTES / partitions.max(1))
    }

    /// If the broker doesn't answer, the gauge keeps its last value.
    fn measure_lag(&self, first_unstored: i64) {
        let topic = self.context.connection.topic();
        let offsets = self
            .consumer
            .fetch_watermarks(topic, self.partition, LAG_TIMEOUT);
        if let Ok((_, high)) = offsets {
            self.lag.set((high - first_unstored).max(0));
        }
    }

    /// Finds out what a message is. It pauses at one that may be an agent's and can't be stored
    /// yet.
    fn open_message(
        &self,
        value: &[u8],
        policies: &mut PolicyCache<'_>,
    ) -> Result<OpenedMessage, WorkerStop> {
        let place = (self.context.connection.topic(), self.partition);
        let keys = self.context.keys().trusted();

        let batch = match envelope::open(place, value, &keys) {
            Ok(batch) => batch,
            Err(EnvelopeError::Forged) => return Ok(OpenedMessage::Forged),
            Err(EnvelopeError::UntrustedKey(key)) => {
                if self.context.keys().is_skipped(&key) {
                    return Ok(OpenedMessage::Skipped);
                }
                return Err(WorkerStop::Paused(PauseReason::UnknownKey(key)));
            }
        };
        if batch.format > FORMAT {
            return Err(WorkerStop::Paused(PauseReason::NewerFormat(batch.format)));
        }

        let Ok(digest) = batch.policy[..].try_into() else {
            return Ok(OpenedMessage::Undecodable);
        };
        let validator = policies.get(Digest::from_bytes(digest))?;
        Ok(OpenedMessage::Batch(batch, validator))
    }
}

/// Where to begin reading a partition whose messages have the offsets `low..high`.
///
/// An open claim is read again from its start. If the wanted offset has expired, or lies beyond the
/// end because the topic was made anew, reading begins at the oldest message.
fn resume_offset(progress: &Partition, low: i64, high: i64) -> i64 {
    let wanted = match &progress.claim {
        Some(claim) => claim.offsets.0,
        None => progress.offset,
    };
    if (low..=high).contains(&wanted) {
        wanted
    } else {
        low
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::manifest::Claim;

    #[test]
    fn reading_resumes_at_the_chains_offset_only_if_the_partition_has_it() {
        let progress = Partition {
            offset: 10,
            ..Partition::default()
        };

        assert_eq!(resume_offset(&progress, 0, 20), 10);
        assert_eq!(resume_offset(&progress, 0, 10), 10);
        assert_eq!(resume_offset(&progress, 15, 20), 15);
        assert_eq!(resume_offset(&progress, 2, 5), 2);
    }

    #[test]
    fn a_claimed_range_is_read_from_its_start_and_stored_only_whole() {
        let progress = Partition {
            offset: 10,
            claim: Some(Claim {
                offsets: (12, 18),
                since: None,
                policy: Digest::of(b""),
                paths: Vec::new(),
            }),
            ..Partition::default()
        };

        assert_eq!(resume_offset(&progress, 0, 20), 12);
        assert!(!RangeEnd::Claimed(18).allows_storing_at(17));
        assert!(RangeEnd::Claimed(18).allows_storing_at(18));
        assert!(RangeEnd::Backlog(18).allows_storing_at(17));
    }
}
