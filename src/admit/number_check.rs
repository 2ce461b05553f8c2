//! Decides whether an item passes a type that is not a string. What passes keeps 64 bits, and none
//! of the text.

use std::borrow::Cow;
use std::ops::Range;

use super::raw_value::{RawValue, ValueKind};
use super::verdict::Fault;
use super::{json, number};
use crate::policy::{FieldType, Unit};
use crate::time_text::{self, TimeFault, TimeReader};

/// The years 1 to 9999 in microseconds, which every Parquet reader can show.
const TIMESTAMP_RANGE: Range<i128> = -62_135_596_800_000_000..253_402_207_200_000_000;
const DURATION_RANGE: Range<i128> = i64::MIN as i128..i64::MAX as i128;

/// An item that is not a string, and has passed its type. Only this file can make one.
#[derive(Clone, Copy)]
pub(super) struct PassedNumber(i64);

impl PassedNumber {
    /// A boolean is 0 or 1, a float is its bits, and a timestamp is microseconds since 1970.
    #[inline(always)]
    pub fn bits(self) -> i64 {
        self.0
    }
}

/// Checks items of one type that is not a string.
pub(super) struct NumberCheck {
    kind: FieldType,
    times: TimeReader,
}

impl NumberCheck {
    /// If `kind` is a string type, nothing passes.
    pub fn new(kind: &FieldType) -> Self {
        let zone = match kind {
            FieldType::Timestamp { zone, .. } => zone.as_deref().and_then(time_text::zone_named),
            _ => None,
        };
        Self {
            kind: kind.clone(),
            times: TimeReader::new(zone),
        }
    }

    #[inline(always)]
    pub fn pass(&self, value: RawValue<'_>) -> Result<PassedNumber, Fault> {
        let bits = match self.kind {
            // The field's lookup has put a boolean in the place of a value that is only `present`.
            FieldType::Bool | FieldType::Present => {
                value.boolean().ok_or_else(|| value.wrong_kind())?.into()
            }
            FieldType::Int { min, max, quoted } => {
                let number = number::whole(&digits(value, quoted)?)?;
                within(i128::from(min)..i128::from(max) + 1, number)?
            }
            FieldType::Float { quoted } => {
                let number = number::float(&digits(value, quoted)?).ok_or(Fault::WrongType)?;
                number.to_bits() as i64
            }
            FieldType::Timestamp { unit, .. } => {
                within(TIMESTAMP_RANGE, self.microseconds_since_1970(value, unit)?)?
            }
            FieldType::Duration { unit } => within(DURATION_RANGE, whole_units(value, unit)?)?,
            FieldType::Count => {
                let items = json::items(value).ok_or_else(|| value.wrong_kind())?;
                items.count() as i64
            }
            _ => return Err(Fault::WrongType),
        };
        Ok(PassedNumber(bits))
    }

    /// The one spelling of an integer or a float that has passed, from which its pseudonym is made.
    pub fn spell(&self, number: PassedNumber) -> String {
        match self.kind {
            FieldType::Float { .. } => f64::from_bits(number.0 as u64).to_string(),
            _ => number.0.to_string(),
        }
    }

    /// A time is text, or a number if the field gives its unit. That number may be in a string.
    #[inline]
    fn microseconds_since_1970(
        &self,
        value: RawValue<'_>,
        unit: Option<Unit>,
    ) -> Result<i128, Fault> {
        let text = digits(value, true)?;
        if let Some(unit) = unit
            && let Some(nanoseconds) = nanoseconds(&text, unit)
        {
            return Ok(nanoseconds.div_euclid(1000));
        }

        match self.times.read(&text) {
            Ok(time) => {
                let fraction = time.subsec_nanosecond().div_euclid(1000);
                Ok(i128::from(
                    time.as_second() * 1_000_000 + i64::from(fraction),
                ))
            }
            Err(TimeFault::NoZone) => Err(Fault::NoZone),
            Err(TimeFault::Ambiguous) => Err(Fault::AmbiguousTime),
            Err(TimeFault::NotATime) if unit.is_none() && number::float(&text).is_some() => {
                Err(Fault::NoUnit)
            }
            Err(TimeFault::NotATime) => Err(Fault::WrongType),
        }
    }
}

/// The text of a number, which may be in a JSON string only if the field allows that.
#[inline(always)]
fn digits(value: RawValue<'_>, may_be_quoted: bool) -> Result<Cow<'_, [u8]>, Fault> {
    if let Some(digits) = value.unquoted_text() {
        return Ok(digits);
    }
    let text = value.text().ok_or_else(|| value.wrong_kind())?;
    if may_be_quoted {
        return Ok(text);
    }
    match number::float(&text) {
        Some(_) => Err(Fault::Quoted),
        None => Err(Fault::WrongType),
    }
}

/// A duration is a number or a string such as `1.5s`, and must be a whole number of `unit`.
#[inline]
fn whole_units(value: RawValue<'_>, unit: Unit) -> Result<i128, Fault> {
    let text = digits(value, true)?;
    let is_quoted = matches!(value.kind, ValueKind::String | ValueKind::EscapedString);
    let as_number = if is_quoted {
        None
    } else {
        nanoseconds(&text, unit)
    };

    let nanoseconds = match as_number {
        Some(nanoseconds) => nanoseconds,
        None => time_text::duration(&text)
            .ok_or(Fault::WrongType)?
            .as_nanos(),
    };
    if nanoseconds % unit.nanoseconds() != 0 {
        return Err(Fault::Fraction);
    }
    Ok(nanoseconds / unit.nanoseconds())
}

/// Converts a number of `unit`. A float of epoch seconds is exact only to about a microsecond, so
/// a fraction is rounded to that.
fn nanoseconds(digits: &[u8], unit: Unit) -> Option<i128> {
    if let Some(whole) = number::integer(digits) {
        return Some(i128::from(whole) * unit.nanoseconds());
    }

    let microseconds_per_unit = unit.nanoseconds() as f64 / 1000.0;
    let microseconds = (number::float(digits)? * microseconds_per_unit).round() as i128;
    microseconds.checked_mul(1000)
}

/// `range` must lie within `i64`.
#[inline]
fn within(range: Range<i128>, number: i128) -> Result<i64, Fault> {
    if !range.contains(&number) {
        return Err(Fault::OutOfRange);
    }
    Ok(number as i64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::testing::json;

    fn bits(kind: &FieldType, value: &str) -> Result<i64, Fault> {
        NumberCheck::new(kind)
            .pass(json(value))
            .map(PassedNumber::bits)
    }

    #[test]
    fn an_integer_may_equal_its_bounds_and_is_quoted_only_if_declared() {
        let int = |quoted| FieldType::Int {
            min: 1,
            max: 9,
            quoted,
        };
        assert_eq!(bits(&int(false), "1"), Ok(1));
        assert_eq!(bits(&int(false), "9.0"), Ok(9));
        assert_eq!(bits(&int(false), "0"), Err(Fault::OutOfRange));
        assert_eq!(bits(&int(false), "10"), Err(Fault::OutOfRange));
        assert_eq!(bits(&int(false), "1.5"), Err(Fault::Fraction));
        assert_eq!(bits(&int(false), r#""5""#), Err(Fault::Quoted));
        assert_eq!(bits(&int(true), r#""5""#), Ok(5));
    }

    #[test]
    fn a_number_is_a_time_only_with_a_unit() {
        let time = |unit| FieldType::Timestamp { unit, zone: None };
        assert_eq!(bits(&time(Some(Unit::S)), "1.5"), Ok(1_500_000));
        assert_eq!(bits(&time(Some(Unit::Ms)), r#""1500""#), Ok(1_500_000));
        assert_eq!(bits(&time(Some(Unit::S)), "1e12"), Err(Fault::OutOfRange));
        assert_eq!(bits(&time(None), "1"), Err(Fault::NoUnit));
    }

    #[test]
    fn a_duration_is_a_whole_number_of_its_unit() {
        let kind = FieldType::Duration { unit: Unit::Ms };
        assert_eq!(bits(&kind, r#""1.5s""#), Ok(1500));
        assert_eq!(bits(&kind, "1.5"), Err(Fault::Fraction));
    }
}
