//! Whether a value passes its declared type. Nothing reaches a column except through here.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::OnceLock;

use atoi::FromRadix10;
use jiff::fmt::temporal::DateTimeParser;
use jiff::{SignedDuration, Timestamp};

use super::credential;
use super::json::{Json, Type};
use super::verdict::Fault;
use crate::policy::{FieldType, PatternDfa, StringPattern, Unit};

/// The years 1 to 9999 in microseconds, which every Parquet reader can show.
const TIMES: std::ops::Range<i128> = -62_135_596_800_000_000..253_402_207_200_000_000;

/// A value that is not a string, and has passed its type. A boolean is 0 or 1, and a float is its bits.
#[derive(Clone, Copy)]
pub(super) struct Number(pub i64);

/// Checks values of one string type.
pub(super) struct TextCheck {
    kind: FieldType,
    /// With whether it is open-ended. Compiled on first use: most nodes see few of a policy's schemas.
    language: OnceLock<Option<(PatternDfa, bool)>>,
}

impl TextCheck {
    pub fn new(kind: &FieldType) -> Option<Self> {
        kind.is_text().then(|| Self {
            kind: kind.clone(),
            language: OnceLock::new(),
        })
    }

    /// As [`Self::pass`], without the search for credentials, whose shapes may differ from one release to the next.
    pub fn fits(&self, text: &str) -> bool {
        text.is_empty()
            || self
                .language()
                .is_some_and(|(language, _)| language.admits(text.as_bytes()))
    }

    #[inline]
    fn language(&self) -> Option<&(PatternDfa, bool)> {
        let is_open_ended = |shape: &StringPattern| {
            matches!(self.kind, FieldType::Pattern { .. }) && shape.has_many_letters()
        };
        self.language
            .get_or_init(|| {
                StringPattern::of(&self.kind)
                    .and_then(|shape| Some((PatternDfa::of(&shape)?, is_open_ended(&shape))))
            })
            .as_ref()
    }

    /// What passes is UTF-8.
    #[inline]
    pub fn pass(&self, text: &[u8]) -> Result<(), Fault> {
        match self.language() {
            _ if text.is_empty() => Ok(()),
            Some((language, _)) if text.len() > language.max_len => Err(Fault::TooLong),
            Some((language, is_open_ended))
                if language.admits(text) && (text.is_ascii() || str::from_utf8(text).is_ok()) =>
            {
                if *is_open_ended && credential::is_in(text) {
                    Err(Fault::Credential)
                } else {
                    Ok(())
                }
            }
            _ => Err(Fault::NotAllowed),
        }
    }
}

/// Checks a value of any other type.
#[inline]
pub(super) fn number(kind: &FieldType, value: Json<'_>) -> Result<Number, Fault> {
    let digits = |quoted: bool| match value.kind {
        Type::Number => Some(Cow::Borrowed(value.raw)),
        _ => value.text().filter(|_| quoted),
    };
    let in_range = |number: Option<i128>, range: std::ops::Range<i128>| match number
        .ok_or(Fault::WrongType)?
    {
        number if range.contains(&number) => Ok(Number(number as i64)),
        _ => Err(Fault::OutOfRange),
    };
    match kind {
        FieldType::Bool if value.kind == Type::Bool => Ok(Number((value.raw == b"true").into())),
        FieldType::Int { min, max, quoted } => {
            let number = digits(*quoted).and_then(|digits| integer(&digits));
            in_range(
                number.map(i128::from),
                i128::from(*min)..i128::from(*max) + 1,
            )
        }
        FieldType::Float { quoted } => digits(*quoted)
            .and_then(|d| float(&d))
            .map(|float| Number(float.to_bits() as i64))
            .ok_or(Fault::WrongType),
        FieldType::Timestamp { unit } => {
            let nanoseconds = match (value.kind, unit) {
                (Type::Number, Some(unit)) => nanoseconds(value.raw, *unit),
                _ => value
                    .text()
                    .and_then(|text| timestamp(&text))
                    .map(Timestamp::as_nanosecond),
            };
            in_range(nanoseconds.map(|n| n.div_euclid(1000)), TIMES)
        }
        FieldType::Duration { unit } => {
            let nanoseconds = match value.kind {
                Type::Number => nanoseconds(value.raw, *unit),
                _ => value
                    .text()
                    .and_then(|text| duration(&text))
                    .map(|duration| duration.as_nanos()),
            };
            let whole = nanoseconds
                .filter(|n| n % unit.nanoseconds() == 0)
                .map(|n| n / unit.nanoseconds());
            in_range(whole, i64::MIN.into()..i64::MAX.into())
        }
        FieldType::Count => value
            .items()
            .map(|items| Number(items.count() as i64))
            .ok_or(Fault::WrongType),
        _ => Err(Fault::WrongType),
    }
}

pub(super) fn integer(digits: &[u8]) -> Option<i64> {
    atoi::atoi(digits).filter(|_| {
        digits.iter().skip(1).all(u8::is_ascii_digit)
            && digits.last().is_some_and(u8::is_ascii_digit)
    })
}

fn float(digits: &[u8]) -> Option<f64> {
    str::from_utf8(digits)
        .ok()?
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
}

/// A float of epoch seconds is exact only to about a microsecond, so a fraction is rounded to that.
fn nanoseconds(digits: &[u8], unit: Unit) -> Option<i128> {
    let microseconds =
        || Some((float(digits)? * (unit.nanoseconds() as f64 / 1000.0)).round() as i128);
    integer(digits)
        .map(|whole| i128::from(whole) * unit.nanoseconds())
        .or_else(|| microseconds()?.checked_mul(1000))
}

pub fn duration(text: &[u8]) -> Option<SignedDuration> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// RFC 3339, or PostgreSQL's form with a space before the zone. Abbreviations such as CST are ambiguous, and refused.
pub fn timestamp(text: &[u8]) -> Option<Timestamp> {
    // Times come in order, so most share their minute with the one before, and only their seconds are new.
    thread_local!(static MINUTE: Cell<([u8; 17], Option<i64>)> = const { Cell::new(([0; 17], None)) });
    let usual = text.split_first_chunk::<17>().and_then(|(minute, rest)| {
        let (seconds, fraction) = match rest {
            [tens @ b'0'..=b'5', ones @ b'0'..=b'9', b'Z'] => ([*tens, *ones], &b"0"[..]),
            [
                tens @ b'0'..=b'5',
                ones @ b'0'..=b'9',
                b'.',
                fraction @ ..,
                b'Z',
            ] => ([*tens, *ones], fraction),
            _ => return None,
        };
        let scale = 10_i32.pow(9_u32.checked_sub(fraction.len() as u32)?);
        let (nanoseconds, _) = Some(i32::from_radix_10(fraction))
            .filter(|(_, used)| *used == fraction.len() && *used > 0)?;
        if MINUTE.get().0 != *minute {
            MINUTE.set((
                *minute,
                Some([minute, &b"00Z"[..]].concat())
                    .filter(|_| minute[16] == b':')
                    .and_then(|start| any_timestamp(&start))
                    .map(Timestamp::as_second),
            ));
        }
        Timestamp::new(
            MINUTE.get().1? + i64::from_radix_10(&seconds).0,
            nanoseconds * scale,
        )
        .ok()
    });
    usual.or_else(|| any_timestamp(text))
}

fn any_timestamp(text: &[u8]) -> Option<Timestamp> {
    static PARSER: DateTimeParser = DateTimeParser::new();
    PARSER.parse_timestamp(text).ok().or_else(|| {
        let space = memchr::memrchr(b' ', text).filter(|_| text.len() < 64)?;
        let zone = match &text[space + 1..] {
            b"UTC" | b"GMT" => b"Z",
            offset => offset,
        };
        PARSER.parse_timestamp([&text[..space], zone].concat()).ok()
    })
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
                    any_timestamp(text.as_bytes()),
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn an_integer_is_all_of_its_text() {
        for text in [
            "0",
            "-7",
            "+7",
            "",
            "-",
            "1.0",
            "1e3",
            "7 ",
            "x7",
            "--7",
            "9223372036854775807",
            "9223372036854775808",
            "-9223372036854775808",
        ] {
            assert_eq!(integer(text.as_bytes()), text.parse().ok(), "{text}");
        }
    }
}
