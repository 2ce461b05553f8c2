//! Reads times and durations from the text of a record or a frame. Only the value comes out.

mod logged;
mod minute_cache;
mod zones;

use jiff::fmt::temporal::DateTimeParser;
use jiff::{SignedDuration, Timestamp};

pub use self::logged::TimeReader;
pub use self::zones::zone_named;

/// Why a text gave no time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeFault {
    /// It has none of the known forms.
    NotATime,
    /// It names no zone, and none is declared.
    NoZone,
    /// Its zone's abbreviation has several meanings, or the clocks changed at that hour.
    Ambiguous,
}

/// No time in PostgreSQL's form is this long, so a longer text is not worth copying.
const TOO_LONG_FOR_A_TIME: usize = 64;

/// Reads a duration such as `1.5s` or `PT2M`.
pub fn duration(text: &[u8]) -> Option<SignedDuration> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Reads RFC 3339, or PostgreSQL's form with a space before the zone. Abbreviations such as CST
/// are ambiguous, and are refused.
pub fn timestamp(text: &[u8]) -> Option<Timestamp> {
    minute_cache::timestamp(text, parse_timestamp).or_else(|| parse_timestamp(text))
}

fn parse_timestamp(text: &[u8]) -> Option<Timestamp> {
    static PARSER: DateTimeParser = DateTimeParser::new();

    if let Ok(time) = PARSER.parse_timestamp(text) {
        return Some(time);
    }
    if text.len() >= TOO_LONG_FOR_A_TIME {
        return None;
    }

    let space = memchr::memrchr(b' ', text)?;
    let zone = match &text[space + 1..] {
        b"UTC" | b"GMT" => b"Z",
        offset => offset,
    };
    PARSER.parse_timestamp([&text[..space], zone].concat()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remembered_minute_changes_no_time() {
        let minutes = [
            "2027-01-01T07:18:",
            "2027-01-01 07:19:",
            "1969-12-31T23:59:",
            "2027-02-30T07:18:",
            "20270101T071800.0",
            "9999-12-31T23:59:",
        ];
        for minute in minutes {
            for rest in [
                "00Z",
                "59Z",
                "60Z",
                "07.5Z",
                "07.Z",
                "07.123456789Z",
                "07.1234567891Z",
                "07.-1Z",
                "07,5Z",
                "07.5+01:00",
                "7Z",
            ] {
                let text = format!("{minute}{rest}");
                assert_eq!(
                    timestamp(text.as_bytes()),
                    parse_timestamp(text.as_bytes()),
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn a_zone_after_a_space_must_be_unambiguous() {
        let expected = timestamp(b"2027-01-01T07:18:00Z");
        assert!(expected.is_some());
        assert_eq!(timestamp(b"2027-01-01 07:18:00 UTC"), expected);
        assert_eq!(timestamp(b"2027-01-01 08:18:00 +01"), expected);
        assert_eq!(timestamp(b"2027-01-01 07:18:00 CST"), None);
    }
}
