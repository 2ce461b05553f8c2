//! A bucket's clock, as the `Date` header of its replies shows it.
//!
//! The store judges an object lock by its own clock, which this machine's may not agree with.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};

use super::interface::Retention;
use crate::clock::after;

/// A store refuses a lock that has already ended, which an object that was delayed past its expiry
/// would ask for. No lock is asked for that ends sooner than this.
const SHORTEST_LOCK: SignedDuration = SignedDuration::from_secs(10);

/// A difference of up to this many seconds counts as none, since the header has whole seconds and
/// took a while to arrive.
const IMPRECISION_SECONDS: i64 = 2;

/// How far a store's clock is ahead of this machine's. Clones share one value.
#[derive(Clone, Debug, Default)]
pub(super) struct Skew {
    seconds: Arc<AtomicI64>,
}

impl Skew {
    /// Takes in the `Date` header of a reply that has just arrived, if it has a valid one.
    pub fn note(&self, date: Option<&str>) {
        let Some(date) = date else {
            return;
        };
        let Ok(store_time) = DateTimeParser::new().parse_timestamp(date) else {
            return;
        };

        let mut seconds = store_time.duration_since(Timestamp::now()).as_secs();
        if seconds.abs() <= IMPRECISION_SECONDS {
            seconds = 0;
        }
        self.seconds.store(seconds, Ordering::Relaxed);
    }

    /// The difference as of the last reply. It is zero before the first.
    pub fn get(&self) -> SignedDuration {
        SignedDuration::from_secs(self.seconds.load(Ordering::Relaxed))
    }

    /// The end of the lock to ask for now, rounded up to a whole second.
    pub fn lock_end(&self, retention: Retention) -> Timestamp {
        let earliest = after(Timestamp::now(), self.get() + SHORTEST_LOCK);
        let end = retention.until.max(earliest);

        let has_fraction = end.subsec_nanosecond() > 0;
        Timestamp::from_second(end.as_second() + i64::from(has_fraction)).unwrap_or(end)
    }
}
