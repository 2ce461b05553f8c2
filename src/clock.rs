//! Time: where it comes from, arithmetic that can't overflow, and how users write it.
//!
//! The agent takes the time from a [`Clock`], so that tests and the simulation can set it.

use std::time::Instant;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

/// UTC as computers count it has no leap seconds.
pub const SECONDS_PER_DAY: i64 = 86_400;

/// How far two clocks may differ before one of them counts as wrong.
pub const CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(1);

/// No agent ran before 2020, so an earlier time comes from a node that started without a clock.
const START_OF_2020: Timestamp = Timestamp::constant(1_577_836_800, 0);

/// One moment, by two clocks.
#[derive(Clone, Copy)]
pub struct Now {
    /// The time to record. It can jump in either direction.
    pub wall: Timestamp,
    /// The time to schedule by. It never goes back.
    pub steady: Instant,
}

/// A source of the time.
pub trait Clock: Send + Sync {
    /// The present moment.
    fn now(&self) -> Now;
}

/// The machine's own clocks.
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Now {
        Now {
            wall: Timestamp::now(),
            steady: Instant::now(),
        }
    }
}

/// The times that a question is about, with both ends included. The default is all time.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Window {
    /// The first moment, or `None` if the window has no start.
    pub from: Option<Timestamp>,
    /// The last moment, or `None` if the window has no end.
    pub to: Option<Timestamp>,
}

impl Window {
    /// Whether the window shares a moment with the period from `from` through `to`. A period whose
    /// start is `None` may have begun at any earlier time.
    pub fn overlaps(&self, from: Option<Timestamp>, to: Timestamp) -> bool {
        let ends_before = self.from.is_some_and(|start| to < start);
        let starts_after = self.to.is_some_and(|end| from > Some(end));
        !ends_before && !starts_after
    }
}

/// Whether a time can be that of something that has happened: it is not before 2020, and not more
/// than [`CLOCK_SLACK`] after `now`.
pub fn is_plausible(time: Timestamp, now: Timestamp) -> bool {
    (START_OF_2020..=after(now, CLOCK_SLACK)).contains(&time)
}

/// This many days of 24 hours.
pub fn days(count: u32) -> SignedDuration {
    SignedDuration::from_hours(24 * i64::from(count))
}

/// Adds a duration, which may be negative. The sum stops at the ends of the calendar, which only a
/// wrong clock reaches.
pub fn after(time: Timestamp, duration: SignedDuration) -> Timestamp {
    match time.checked_add(duration) {
        Ok(sum) => sum,
        Err(_) if duration.is_negative() => Timestamp::MIN,
        Err(_) => Timestamp::MAX,
    }
}

/// Reads a duration such as `30s` or `7d`. The error says what to give.
pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    if let Ok(unsigned) = humantime::parse_duration(text)
        && let Ok(duration) = SignedDuration::try_from(unsigned)
    {
        return Ok(duration);
    }
    Err("give a duration with its unit, such as 30s".into())
}

/// Reads a time with its offset, a day, or how long ago. The error says what to give.
pub fn parse(text: &str) -> Result<Timestamp, String> {
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    if let Ok(start_of_day) = format!("{text}T00:00:00Z").parse() {
        return Ok(start_of_day);
    }
    if let Ok(age) = parse_duration(text) {
        return Ok(after(Timestamp::now(), -age));
    }

    let fix = "give a time such as 2026-09-08T14:00:00Z, a day (its start, in UTC), or an age \
               such as 7d";
    Err(fix.into())
}

/// The day that a time falls on in UTC, which is how the archive counts all days.
pub fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

/// The same day, as a count from 1970-01-01. It is cheaper than a date.
#[inline]
pub fn day_number(time: Timestamp) -> i64 {
    // `as_second` rounds toward zero, which is upward for a time before 1970.
    let second = time.as_second() - i64::from(time.subsec_nanosecond() < 0);
    second.div_euclid(SECONDS_PER_DAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(number: i64) -> Timestamp {
        Timestamp::from_second(number).unwrap()
    }

    #[test]
    fn a_window_includes_both_of_its_ends() {
        let window = Window {
            from: Some(second(10)),
            to: Some(second(20)),
        };
        assert!(window.overlaps(Some(second(0)), second(10)));
        assert!(window.overlaps(Some(second(20)), second(30)));
        assert!(window.overlaps(None, second(30)));

        assert!(!window.overlaps(None, second(9)));
        assert!(!window.overlaps(Some(second(21)), second(30)));
        assert!(Window::default().overlaps(Some(second(21)), second(30)));
    }

    #[test]
    fn a_plausible_time_is_from_2020_until_just_after_now() {
        let now = parse("2026-09-08").unwrap();
        assert!(is_plausible(START_OF_2020, now));
        assert!(is_plausible(after(now, CLOCK_SLACK), now));

        assert!(!is_plausible(Timestamp::UNIX_EPOCH, now));
        assert!(!is_plausible(after(now, CLOCK_SLACK * 2), now));
    }

    #[test]
    fn a_sum_stops_at_the_ends_of_the_calendar() {
        assert_eq!(after(second(0), days(u32::MAX)), Timestamp::MAX);
        assert_eq!(after(second(0), -days(u32::MAX)), Timestamp::MIN);
    }

    #[test]
    fn a_time_needs_its_offset_and_a_day_starts_in_utc() {
        assert_eq!(parse("1970-01-02"), Ok(second(86_400)));
        assert_eq!(parse("1970-01-01T02:00:00+01:00"), Ok(second(3600)));
        assert!(parse("1970-01-01T02:00:00").is_err());
        assert!(parse("7").is_err());
    }

    #[test]
    fn a_days_number_and_its_date_change_at_the_same_moment() {
        let cases = [
            ("1969-12-31T12:00:00Z", -1),
            ("1969-12-31T23:59:59.5Z", -1),
            ("1970-01-01T00:00:00Z", 0),
            ("1970-01-01T23:59:59.999Z", 0),
            ("1970-01-02T00:00:00Z", 1),
        ];

        for (text, number) in cases {
            let time = text.parse().unwrap();
            assert_eq!(day_number(time), number, "{text}");
            assert_eq!(day_of(time).to_string(), text[..10]);
        }
    }
}
