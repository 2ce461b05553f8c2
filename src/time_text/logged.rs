//! Reads a time as programs write it in their logs.
//!
//! Such a time is a minute in one of a few forms, then its seconds, and then perhaps a zone. Times
//! come in order, so the start of the last minute is remembered. It is used again only if every
//! byte but those of the seconds is the same.

use std::cell::RefCell;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;

use super::minute_cache::nanoseconds_in;
use super::{TimeFault, zones};

/// No time is this long.
const LONGEST_TIME: usize = 128;

/// What comes before the seconds. None of these leaves the order of day and month in doubt.
const MINUTE_FORMS: [&str; 5] = [
    "%Y-%m-%dT%H:%M:",
    "%Y-%m-%d %H:%M:",
    // The Common Log Format of web servers
    "%d/%b/%Y:%H:%M:",
    // Go's standard logger
    "%Y/%m/%d %H:%M:",
    // Mail and HTTP headers
    "%a, %d %b %Y %H:%M:",
];
/// C's `ctime` has its year after its seconds.
const YEAR_LAST_FORM: &str = "%a %b %e %H:%M:%S%.f %Y";

/// Reads the times of one field.
pub struct TimeReader {
    /// The zone of a time that names none.
    zone: Option<TimeZone>,
    last_minute: RefCell<Option<KnownMinute>>,
}

/// A time without its seconds.
struct KnownMinute {
    before_seconds: Vec<u8>,
    after_seconds: Vec<u8>,
    /// In seconds since 1970.
    start: i64,
}

/// The seconds of a time, and the text that follows them.
struct Seconds<'a> {
    whole: i64,
    nanoseconds: i32,
    rest: &'a [u8],
}

impl TimeReader {
    /// `zone` is that of a time that names none.
    pub fn new(zone: Option<TimeZone>) -> Self {
        Self {
            zone,
            last_minute: RefCell::new(None),
        }
    }

    /// Reads a text that is a time and nothing else.
    #[inline]
    pub fn read(&self, text: &[u8]) -> Result<Timestamp, TimeFault> {
        if let Some(minute) = &*self.last_minute.borrow()
            && let Some(time) = minute.time_of(text)
        {
            return Ok(time);
        }
        self.read_in_full(text)
    }

    fn read_in_full(&self, text: &[u8]) -> Result<Timestamp, TimeFault> {
        if text.len() > LONGEST_TIME {
            return Err(TimeFault::NotATime);
        }

        let minute = match self.find_minute(text) {
            Ok(minute) => minute,
            Err(TimeFault::NotATime) => return self.read_rarer_form(text),
            Err(fault) => return Err(fault),
        };
        let time = minute.time_of(text).ok_or(TimeFault::NotATime);
        self.last_minute.replace(Some(minute));
        time
    }

    fn find_minute(&self, text: &[u8]) -> Result<KnownMinute, TimeFault> {
        let mut forms = MINUTE_FORMS.iter();
        let (minute, length) = forms
            .find_map(|form| parse_start(form, text))
            .ok_or(TimeFault::NotATime)?;
        let seconds = read_seconds(&text[length..]).ok_or(TimeFault::NotATime)?;

        Ok(KnownMinute {
            before_seconds: text[..length].to_vec(),
            after_seconds: seconds.rest.to_vec(),
            start: zones::resolve(minute, seconds.rest, self.zone.as_ref())?.as_second(),
        })
    }

    /// ISO 8601 has more spellings than logs usually use, and a leap second is among them.
    fn read_rarer_form(&self, text: &[u8]) -> Result<Timestamp, TimeFault> {
        if let Some(time) = super::parse_timestamp(text) {
            return Ok(time);
        }
        let text = with_zone_after_year(text);
        let (time, length) = parse_start(YEAR_LAST_FORM, &text).ok_or(TimeFault::NotATime)?;
        zones::resolve(time, &text[length..], self.zone.as_ref())
    }
}

/// `date` and Java write the zone before the year, as in `Wed Mar 04 10:11:12 UTC 2026`.
fn with_zone_after_year(text: &[u8]) -> Vec<u8> {
    let mut words: Vec<&[u8]> = text.split(|byte| *byte == b' ').collect();
    if let [.., zone, year] = &mut words[..]
        && !zone.is_empty()
        && zone.iter().all(u8::is_ascii_uppercase)
    {
        std::mem::swap(zone, year);
    }
    words.join(&b' ')
}

/// Reads the start of a text, and says how long that is.
fn parse_start(form: &str, text: &[u8]) -> Option<(DateTime, usize)> {
    let (fields, length) = BrokenDownTime::parse_prefix(form, text).ok()?;
    // The parser takes a year of fewer than four digits, as in `04/03/26`, for an ancient one.
    let has_whole_year = text[..length]
        .split(|byte| !byte.is_ascii_digit())
        .any(|digits| digits.len() == 4);
    if !has_whole_year {
        return None;
    }
    Some((fields.to_datetime().ok()?, length))
}

impl KnownMinute {
    /// Returns `None` unless the text is a time in this minute.
    #[inline]
    fn time_of(&self, text: &[u8]) -> Option<Timestamp> {
        let seconds = read_seconds(text.strip_prefix(&*self.before_seconds)?)?;
        if !seconds.rest.iter().eq(&self.after_seconds) {
            return None;
        }
        Timestamp::new(self.start + seconds.whole, seconds.nanoseconds).ok()
    }
}

/// Reads two digits, and any fraction after a dot or a comma.
#[inline]
fn read_seconds(text: &[u8]) -> Option<Seconds<'_>> {
    let [tens @ b'0'..=b'5', ones @ b'0'..=b'9', rest @ ..] = text else {
        return None;
    };
    let fraction_length = match rest {
        [b'.' | b',', digits @ ..] => {
            1 + digits
                .iter()
                .take_while(|byte| byte.is_ascii_digit())
                .count()
        }
        _ => 0,
    };

    let (fraction, rest) = rest.split_at(fraction_length);
    Some(Seconds {
        whole: i64::from(10 * (tens - b'0') + (ones - b'0')),
        nanoseconds: nanoseconds_in(fraction)?,
        rest,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time_text::zone_named;

    fn read(zone: Option<&str>, text: &str) -> Result<String, TimeFault> {
        let reader = TimeReader::new(zone.map(|name| zone_named(name).unwrap()));
        reader.read(text.as_bytes()).map(|time| time.to_string())
    }

    #[test]
    fn every_spelling_of_one_time_gives_that_time() {
        let reader = TimeReader::new(zone_named("Europe/Paris"));
        let spellings = [
            "2026-03-04T10:11:12Z",
            "2026-03-04t10:11:12.000z",
            "20260304T101112Z",
            "2026-03-04T11:11:12+01:00",
            "2026-03-04T11:11:12",
            "2026-03-04 11:11:12,000",
            "2026-03-04 10:11:12 UTC",
            "2026-03-04 11:11:12.000 CET",
            "2026-03-04 05:11:12 EST",
            "2026-03-04 19:11:12 JST",
            "2026-03-04 15:56:12 +0545",
            "2026-03-04 07:11:12 -03",
            "2026-03-04 11:11:12 +0100 CET",
            "04/Mar/2026:11:11:12 +0100",
            "2026/03/04 11:11:12",
            "Wed, 04 Mar 2026 10:11:12 GMT",
            "Wed Mar  4 11:11:12 2026",
            "Wed Mar 04 10:11:12 UTC 2026",
        ];
        // The second reading of each comes from the remembered minute.
        for text in spellings.iter().flat_map(|text| [text, text]) {
            let time = reader.read(text.as_bytes()).map(|time| time.to_string());
            assert_eq!(time.as_deref(), Ok("2026-03-04T10:11:12Z"), "{text}");
        }
    }

    #[test]
    fn a_time_that_could_be_two_is_never_guessed() {
        let paris = Some("Europe/Paris");
        assert_eq!(read(None, "2026-03-04 10:11:12"), Err(TimeFault::NoZone));
        assert_eq!(
            read(None, "2026-03-04 10:11:12 CST"),
            Err(TimeFault::Ambiguous)
        );
        assert_eq!(
            read(paris, "2026-03-04 10:11:12 IST"),
            Err(TimeFault::Ambiguous)
        );
        assert_eq!(
            read(paris, "2026-10-25 02:30:00"),
            Err(TimeFault::Ambiguous)
        );
        for text in [
            "03/04/2026 10:11:12",
            "04/03/26 10:11:12",
            "Mar  4 10:11:12",
        ] {
            assert_eq!(read(paris, text), Err(TimeFault::NotATime), "{text}");
        }
    }

    #[test]
    fn a_declared_zone_says_what_an_abbreviation_means() {
        for (zone, text, expected) in [
            (
                "Asia/Shanghai",
                "2026-01-04 18:00:00 CST",
                "2026-01-04T10:00:00Z",
            ),
            (
                "America/Chicago",
                "2026-01-04 04:00:00 CST",
                "2026-01-04T10:00:00Z",
            ),
            (
                "America/Chicago",
                "2026-11-01 01:30:00 CDT",
                "2026-11-01T06:30:00Z",
            ),
            (
                "America/Chicago",
                "2026-11-01 01:30:00 CST",
                "2026-11-01T07:30:00Z",
            ),
        ] {
            assert_eq!(read(Some(zone), text).unwrap(), expected);
        }
    }
}
