//! How long each kind of failing request is tried again. `backon` works out the delays.
//!
//! These nest. A store's own client retries briefly, to ride out one lost packet. A reader tries a
//! few more times and then gives up, since a person is waiting. A writer never gives up, since its
//! rows are safe while they wait.

use std::time::Duration;

#[cfg(feature = "kafka")]
use backon::ConstantBuilder;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// For one request to GCS. The AWS SDK does the same for S3.
pub const GCS_REQUEST: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_factor(4.5)
    .with_max_times(3);

/// For a reader's or a maintainer's request to any store.
pub const ARCHIVE_REQUEST: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_factor(2.0)
    .with_max_times(4);

/// For asking Kafka about a topic. An attempt waits seconds for a broker, so no delay follows it.
#[cfg(feature = "kafka")]
pub const KAFKA_METADATA: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::ZERO)
    .with_max_times(4);

/// For an archiver's work on a partition that has failed, or is paused.
#[cfg(feature = "kafka")]
pub const ARCHIVER_PARTITION: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_secs(1))
    .without_max_times();

/// For an agent's delivery of a sealed batch. The jitter keeps a fleet from returning all at once
/// after an outage. It can double a delay, so the longest is 30 s.
const UPLOAD: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_factor(2.0)
    .with_max_delay(Duration::from_secs(15))
    .with_jitter()
    .without_max_times();

/// As [`UPLOAD`], for an agent that is waiting to exit. The longest delay is 1 s.
const UPLOAD_BEFORE_EXIT: ExponentialBuilder = UPLOAD.with_max_delay(Duration::from_millis(500));

/// How soon a failed upload is tried again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Urgency {
    /// The agent is running, and can wait out a long outage.
    Normal,
    /// The agent exits as soon as its spool is empty.
    Exiting,
}

/// The delays in one run of failed uploads, whose urgency can change on the way.
pub struct UploadDelays {
    // Each failure advances both, so that a change of urgency doesn't start the delays over.
    normal: ExponentialBackoff,
    exiting: ExponentialBackoff,
}

impl Default for UploadDelays {
    fn default() -> Self {
        Self {
            normal: UPLOAD.build(),
            exiting: UPLOAD_BEFORE_EXIT.build(),
        }
    }
}

impl UploadDelays {
    /// How long to wait after one more failure.
    pub fn after_failure(&mut self, urgency: Urgency) -> Duration {
        let normal = self.normal.next();
        let exiting = self.exiting.next();

        let delay = match urgency {
            Urgency::Normal => normal,
            Urgency::Exiting => exiting,
        };
        delay.expect("an upload is retried without end")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn upload_delays_grow_to_thirty_seconds_and_drop_to_one_before_an_exit() {
        let mut delays = UploadDelays::default();
        let mut next = |urgency| delays.after_failure(urgency).as_millis();

        assert!((50..=100).contains(&next(Urgency::Normal)));
        for _ in 0..100 {
            assert!(next(Urgency::Normal) <= 30_000);
        }
        assert!((15_000..=30_000).contains(&next(Urgency::Normal)));
        assert!((500..=1_000).contains(&next(Urgency::Exiting)));
    }
}
