//! The time, behind a seam so that tests can set it.

use std::time::Instant;

use jiff::{SignedDuration, Timestamp};

/// `wall` is for what is recorded, and `steady` for what is scheduled: the wall clock can jump.
#[derive(Clone, Copy)]
pub struct Now {
    pub wall: Timestamp,
    pub steady: Instant,
}

/// The times that a question is about, both ends included. An end that is `None` is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Window {
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}

impl Window {
    pub fn overlaps(&self, from: Option<Timestamp>, to: Timestamp) -> bool {
        Some(to) >= self.from && self.to.is_none_or(|end| from <= Some(end))
    }
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Now;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Now {
        Now {
            wall: Timestamp::now(),
            steady: Instant::now(),
        }
    }
}

/// How far two clocks may differ before one of them counts as wrong.
pub const CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(1);

/// Whether a time can be that of something that has happened. No agent ran before 2020, so an earlier time comes from
/// a node that started without a clock.
pub fn is_plausible(time: Timestamp, now: Timestamp) -> bool {
    const START_OF_2020: Timestamp = Timestamp::constant(1_577_836_800, 0);
    (START_OF_2020..=after(now, CLOCK_SLACK)).contains(&time)
}

pub fn days(count: u32) -> SignedDuration {
    SignedDuration::from_hours(24 * i64::from(count))
}

/// Stops at the ends of the calendar, which only a wrong clock reaches.
pub fn after(time: Timestamp, duration: SignedDuration) -> Timestamp {
    time.checked_add(duration)
        .unwrap_or(if duration.is_negative() {
            Timestamp::MIN
        } else {
            Timestamp::MAX
        })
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
    time.map_err(|_| {
        "give a time such as 2026-09-08T14:00:00Z, a day (its start, in UTC), or an age such as 7d"
            .into()
    })
}
