//! Keeps one source's reading under the `read_rate` setting.
//!
//! Nobody knows before a turn how much it will read. So a turn reads first, and the next one waits
//! until the limiter allows that much.

use std::num::NonZeroU32;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

use super::turn::TURN_BYTES;

const TURN_KIB: NonZeroU32 = NonZeroU32::new((TURN_BYTES / 1024) as u32).unwrap();

/// How fast each source may be read, in KiB a second.
#[derive(Clone, Copy)]
pub(super) struct ReadRate(NonZeroU32);

impl ReadRate {
    /// Returns `None`, which means no limit, for less than 1 KiB.
    pub fn from_bytes_per_second(bytes: u64) -> Option<Self> {
        let kib = u32::try_from(bytes / 1024).unwrap_or(u32::MAX);
        NonZeroU32::new(kib).map(Self)
    }
}

/// One source's allowance. By default there is no limit.
#[derive(Default)]
pub(super) struct RateLimit {
    /// It counts KiB, and its burst is never less than one turn.
    limiter: Option<DefaultDirectRateLimiter>,
    /// What the last turn read, which the limiter has yet to allow.
    last_turn_kib: u32,
}

impl RateLimit {
    /// Starts to limit reading, unless it is limited already.
    pub fn impose(&mut self, ReadRate(rate): ReadRate) {
        if self.limiter.is_none() {
            let quota = Quota::per_second(rate).allow_burst(rate.max(TURN_KIB));
            self.limiter = Some(RateLimiter::direct(quota));
        }
    }

    /// Stops limiting reading.
    pub fn lift(&mut self) {
        self.limiter = None;
    }

    /// Returns whether another turn may start. If so, the last one has been charged for.
    pub fn allows_turn(&mut self) -> bool {
        let Some(limiter) = &self.limiter else {
            return true;
        };
        let Some(kib) = NonZeroU32::new(self.last_turn_kib) else {
            return true;
        };
        // The outer error is for more than the burst, which no wait would help.
        let must_wait = matches!(limiter.check_n(kib), Ok(Err(_)));
        !must_wait
    }

    /// Notes how much a turn has read.
    pub fn note_turn(&mut self, bytes: u64) {
        self.last_turn_kib = bytes.div_ceil(1024) as u32;
    }
}
