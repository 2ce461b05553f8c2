//! Whether a value passes its declared type. Nothing reaches a column except through here.

use std::borrow::Cow;
use std::sync::OnceLock;

use jiff::fmt::temporal::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use regex_automata::meta::Regex;

use super::credential;
use super::json::{Json, Type};
use super::verdict::Fault;
use crate::policy::{Kind, Shape, Unit};

/// The years 1 to 9999 in microseconds, which every Parquet reader can show.
const TIMES: std::ops::Range<i128> = -62_135_596_800_000_000..253_402_207_200_000_000;

/// A value that is not a string, and has passed its type.
#[derive(Clone, Copy)]
pub(super) enum Number {
    Bool(bool),
    Int(i64),
    Float(f64),
}

/// Checks values of one string type.
pub(super) struct TextCheck {
    shape: Shape,
    /// Compiled on first use: most nodes see few of a policy's schemas.
    regex: OnceLock<Option<Regex>>,
    is_open_ended: bool,
}

impl TextCheck {
    pub fn new(kind: &Kind) -> Option<Self> {
        let shape = Shape::of(kind)?;
        Some(Self { is_open_ended: matches!(kind, Kind::Pattern { .. }) && shape.can_spell(), regex: OnceLock::new(), shape })
    }

    pub fn pass<'a>(&self, text: &'a [u8]) -> Result<&'a str, Fault> {
        if text.is_empty() {
            Ok("")
        } else if text.len() > self.shape.max_len {
            Err(Fault::TooLong)
        } else if !self.regex.get_or_init(|| self.shape.compile()).as_ref().is_some_and(|regex| regex.is_match(text)) {
            Err(Fault::NotAllowed)
        } else if self.is_open_ended && credential::is_in(text) {
            Err(Fault::Credential)
        } else {
            str::from_utf8(text).map_err(|_| Fault::NotAllowed)
        }
    }
}

/// Checks a value of any other type.
pub(super) fn number(kind: &Kind, value: Json<'_>) -> Result<Number, Fault> {
    let digits = |quoted: bool| match value.kind {
        Type::Number => Some(Cow::Borrowed(value.raw)),
        _ => value.text().filter(|_| quoted),
    };
    let in_range = |number: Option<i128>, range: std::ops::Range<i128>| match number.ok_or(Fault::WrongType)? {
        number if range.contains(&number) => Ok(Number::Int(number as i64)),
        _ => Err(Fault::OutOfRange),
    };
    match kind {
        Kind::Bool if value.kind == Type::Bool => Ok(Number::Bool(value.raw == b"true")),
        Kind::Int { min, max, quoted } => {
            let number = digits(*quoted).and_then(|digits| integer(&digits));
            in_range(number.map(i128::from), i128::from(*min)..i128::from(*max) + 1)
        }
        Kind::Float { quoted } => digits(*quoted).and_then(|d| float(&d)).map(Number::Float).ok_or(Fault::WrongType),
        Kind::Timestamp { unit } => {
            let nanoseconds = match (value.kind, unit) {
                (Type::Number, Some(unit)) => nanoseconds(value.raw, *unit),
                _ => value.text().and_then(|text| timestamp(&text)).map(Timestamp::as_nanosecond),
            };
            in_range(nanoseconds.map(|n| n.div_euclid(1000)), TIMES)
        }
        Kind::Duration { unit } => {
            let nanoseconds = match value.kind {
                Type::Number => nanoseconds(value.raw, *unit),
                _ => value.text().and_then(|text| duration(&text)).map(|duration| duration.as_nanos()),
            };
            let whole = nanoseconds.filter(|n| n % unit.nanoseconds() == 0).map(|n| n / unit.nanoseconds());
            in_range(whole, i64::MIN.into()..i64::MAX.into())
        }
        Kind::Count => value.items().map(|items| Number::Int(items.count() as i64)).ok_or(Fault::WrongType),
        _ => Err(Fault::WrongType),
    }
}

pub(super) fn integer(digits: &[u8]) -> Option<i64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn float(digits: &[u8]) -> Option<f64> {
    str::from_utf8(digits).ok()?.parse().ok().filter(|number: &f64| number.is_finite())
}

/// A float of epoch seconds is exact only to about a microsecond, so a fraction is rounded to that.
fn nanoseconds(digits: &[u8], unit: Unit) -> Option<i128> {
    let microseconds = || Some((float(digits)? * (unit.nanoseconds() as f64 / 1000.0)).round() as i128);
    integer(digits).map(|whole| i128::from(whole) * unit.nanoseconds()).or_else(|| microseconds()?.checked_mul(1000))
}

pub fn duration(text: &[u8]) -> Option<SignedDuration> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// RFC 3339, or PostgreSQL's form with a space before the zone. Abbreviations such as CST are ambiguous, and refused.
pub fn timestamp(text: &[u8]) -> Option<Timestamp> {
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
