//! The time, behind a seam so that tests can set it.

use std::time::Instant;

use jiff::{SignedDuration, Timestamp};

/// `wall` is for what is recorded, and `steady` for what is scheduled: the wall clock can jump.
#[derive(Clone, Copy)]
pub struct Now {
    pub wall: Timestamp,
    pub steady: Instant,
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Now;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Now {
        Now { wall: Timestamp::now(), steady: Instant::now() }
    }
}

pub fn days(count: u32) -> SignedDuration {
    SignedDuration::from_hours(24 * i64::from(count))
}

/// Stops at the ends of the calendar, which only a wrong clock reaches.
pub fn after(time: Timestamp, duration: SignedDuration) -> Timestamp {
    time.checked_add(duration).unwrap_or(if duration.is_negative() { Timestamp::MIN } else { Timestamp::MAX })
}

/// A time with its offset, or a day, which starts at midnight UTC.
pub fn parse(text: &str) -> Option<Timestamp> {
    text.parse().or_else(|_| format!("{text}T00:00:00Z").parse()).ok()
}
