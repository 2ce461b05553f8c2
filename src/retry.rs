//! How long each kind of failing request is tried again. `backon` runs the attempts.
//!
//! These nest. A store's own client retries briefly, to ride out one lost packet. A reader tries a
//! few more times and then gives up, since a person is waiting. A writer never gives up, since its
//! rows are safe while they wait.

use std::time::Duration;

use backon::ExponentialBuilder;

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
