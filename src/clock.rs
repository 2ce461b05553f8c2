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

pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    humantime::parse_duration(text)
        .ok()
        .and_then(|duration| duration.try_into().ok())
        .ok_or_else(|| "give a duration with its unit, such as 30s".into())
}

/// A time with its offset, a day, or how long ago.
pub fn parse(text: &str) -> Result<Timestamp, String> {
    let time = text
        .parse()
        .or_else(|_| format!("{text}T00:00:00Z").parse())
        .or_else(|_| parse_duration(text).map(|ago| after(Timestamp::now(), -ago)));
    time.map_err(|_| "give a time such as 2026-09-08T14:00:00Z, a day (its start, in UTC), or an age such as 7d".into())
}
