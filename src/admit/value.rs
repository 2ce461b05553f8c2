//! Decides whether one item passes its declared type. Nothing from a line reaches a column unless
//! it has passed here.
//!
//! A string passes [`TextCheck::pass`] if it is short enough and the approved pattern matches all
//! of it. Any other item passes [`pass_number`], which keeps 64 bits and none of the text.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use super::credential;
use super::json::{self, Json, JsonKind};
use super::verdict::Fault;
use crate::policy::{FieldType, PatternDfa, StringPattern, Unit};
use crate::time_text;

/// The years 1 to 9999 in microseconds, which every Parquet reader can show.
const TIMESTAMP_RANGE: Range<i128> = -62_135_596_800_000_000..253_402_207_200_000_000;
const DURATION_RANGE: Range<i128> = i64::MIN as i128..i64::MAX as i128;

/// Checks items of one string type.
pub(super) struct TextCheck {
    kind: FieldType,
    /// This is compiled on first use, since most nodes see few of a policy's schemas. If it can't
    /// be compiled, only the empty string passes.
    pattern: OnceLock<Option<CompiledPattern>>,
}

struct CompiledPattern {
    dfa: PatternDfa,
    /// Whether the pattern leaves enough freedom to spell a credential.
    is_open_ended: bool,
}

impl TextCheck {
    /// Returns `None` if `kind` is not a string type.
    pub fn new(kind: &FieldType) -> Option<Self> {
        if !kind.is_text() {
            return None;
        }
        Some(Self {
            kind: kind.clone(),
            pattern: OnceLock::new(),
        })
    }

    /// Checks a string's decoded bytes. What passes is UTF-8. The empty string always passes.
    #[inline]
    pub fn pass(&self, text: &[u8]) -> Result<(), Fault> {
        if text.is_empty() {
            return Ok(());
        }
        let Some(pattern) = self.pattern() else {
            return Err(Fault::NotAllowed);
        };

        if text.len() > pattern.dfa.max_len {
            return Err(Fault::TooLong);
        }
        if !pattern.dfa.admits(text) || !is_utf8(text) {
            return Err(Fault::NotAllowed);
        }
        if pattern.is_open_ended && credential::is_in(text) {
            return Err(Fault::Credential);
        }
        Ok(())
    }

    /// Checks the text that joins a list's items. A credential can span a separator, as a JWT does.
    pub fn pass_joined(&self, text: &[u8]) -> Result<(), Fault> {
        let is_open_ended = self.pattern().is_some_and(|pattern| pattern.is_open_ended);
        if is_open_ended && credential::is_in(text) {
            return Err(Fault::Credential);
        }
        Ok(())
    }

    /// As [`Self::pass`], for a string that is already stored. It doesn't search for credentials,
    /// because their shapes may differ from one release to the next.
    pub fn fits(&self, text: &str) -> bool {
        if text.is_empty() {
            return true;
        }
        self.pattern()
            .is_some_and(|pattern| pattern.dfa.admits(text.as_bytes()))
    }

    #[inline]
    fn pattern(&self) -> Option<&CompiledPattern> {
        self.pattern.get_or_init(|| compile(&self.kind)).as_ref()
    }
}

fn compile(kind: &FieldType) -> Option<CompiledPattern> {
    let pattern = StringPattern::of(kind)?;
    Some(CompiledPattern {
        dfa: PatternDfa::of(&pattern)?,
        is_open_ended: matches!(kind, FieldType::Pattern { .. }) && pattern.has_many_letters(),
    })
}

/// Most values are ASCII, which is quicker to check.
#[inline]
fn is_utf8(text: &[u8]) -> bool {
    text.is_ascii() || str::from_utf8(text).is_ok()
}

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

/// Checks an item of any type that is not a string.
#[inline]
pub(super) fn pass_number(kind: &FieldType, value: Json<'_>) -> Result<PassedNumber, Fault> {
    let bits = match kind {
        FieldType::Bool => value.boolean().ok_or(Fault::WrongType)?.into(),
        FieldType::Int { min, max, quoted } => {
            let number = json::integer(&digits(value, *quoted)?).ok_or(Fault::WrongType)?;
            if number < *min || number > *max {
                return Err(Fault::OutOfRange);
            }
            number
        }
        FieldType::Float { quoted } => {
            let number = json::float(&digits(value, *quoted)?).ok_or(Fault::WrongType)?;
            number.to_bits() as i64
        }
        FieldType::Timestamp { unit } => {
            let microseconds = microseconds_since_1970(value, *unit).ok_or(Fault::WrongType)?;
            within(TIMESTAMP_RANGE, microseconds)?
        }
        FieldType::Duration { unit } => {
            let units = whole_units(value, *unit).ok_or(Fault::WrongType)?;
            within(DURATION_RANGE, units)?
        }
        FieldType::Count => value.items().ok_or(Fault::WrongType)?.count() as i64,
        _ => return Err(Fault::WrongType),
    };
    Ok(PassedNumber(bits))
}

/// The text of a number, which may be in a string only if the field allows that.
#[inline]
fn digits(value: Json<'_>, may_be_quoted: bool) -> Result<Cow<'_, [u8]>, Fault> {
    match value.kind {
        JsonKind::Number => Ok(Cow::Borrowed(value.raw)),
        _ if may_be_quoted => value.text().ok_or(Fault::WrongType),
        _ => Err(Fault::WrongType),
    }
}

/// A time is a string, or a number if the field gives its unit.
#[inline]
fn microseconds_since_1970(value: Json<'_>, unit: Option<Unit>) -> Option<i128> {
    let nanoseconds = match unit {
        Some(unit) if value.kind == JsonKind::Number => nanoseconds(value.raw, unit)?,
        _ => time_text::timestamp(&value.text()?)?.as_nanosecond(),
    };
    Some(nanoseconds.div_euclid(1000))
}

/// A duration is a number or a string such as `1.5s`, and must be a whole number of `unit`.
#[inline]
fn whole_units(value: Json<'_>, unit: Unit) -> Option<i128> {
    let nanoseconds = match value.kind {
        JsonKind::Number => nanoseconds(value.raw, unit)?,
        _ => time_text::duration(&value.text()?)?.as_nanos(),
    };
    if nanoseconds % unit.nanoseconds() != 0 {
        return None;
    }
    Some(nanoseconds / unit.nanoseconds())
}

/// Converts a number of `unit`. A float of epoch seconds is exact only to about a microsecond, so
/// a fraction is rounded to that.
fn nanoseconds(digits: &[u8], unit: Unit) -> Option<i128> {
    if let Some(whole) = json::integer(digits) {
        return Some(i128::from(whole) * unit.nanoseconds());
    }

    let microseconds_per_unit = unit.nanoseconds() as f64 / 1000.0;
    let microseconds = (json::float(digits)? * microseconds_per_unit).round() as i128;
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
    use crate::admit::testing::{json, word_field};

    fn bits(kind: &FieldType, value: &str) -> Result<i64, Fault> {
        pass_number(kind, json(value)).map(PassedNumber::bits)
    }

    #[test]
    fn a_string_passes_only_if_all_of_it_matches() {
        let check = TextCheck::new(&word_field().kind).unwrap();
        assert_eq!(check.pass(b""), Ok(()));
        assert_eq!(check.pass(b"word"), Ok(()));
        assert_eq!(check.pass(b"a word"), Err(Fault::NotAllowed));
        assert_eq!(check.pass(b"word\n"), Err(Fault::NotAllowed));
        assert_eq!(check.pass(b"overlength"), Err(Fault::TooLong));
    }

    #[test]
    fn an_integer_may_equal_its_bounds_and_is_quoted_only_if_declared() {
        let int = |quoted| FieldType::Int {
            min: 1,
            max: 9,
            quoted,
        };
        assert_eq!(bits(&int(false), "1"), Ok(1));
        assert_eq!(bits(&int(false), "9"), Ok(9));
        assert_eq!(bits(&int(false), "0"), Err(Fault::OutOfRange));
        assert_eq!(bits(&int(false), "10"), Err(Fault::OutOfRange));
        assert_eq!(bits(&int(false), r#""5""#), Err(Fault::WrongType));
        assert_eq!(bits(&int(true), r#""5""#), Ok(5));
    }

    #[test]
    fn a_number_is_a_time_only_with_a_unit() {
        let time = |unit| FieldType::Timestamp { unit };
        assert_eq!(bits(&time(Some(Unit::S)), "1.5"), Ok(1_500_000));
        assert_eq!(bits(&time(Some(Unit::S)), "1e12"), Err(Fault::OutOfRange));
        assert_eq!(bits(&time(None), "1"), Err(Fault::WrongType));
    }

    #[test]
    fn a_duration_is_a_whole_number_of_its_unit() {
        let kind = FieldType::Duration { unit: Unit::Ms };
        assert_eq!(bits(&kind, r#""1.5s""#), Ok(1500));
        assert_eq!(bits(&kind, "1.5"), Err(Fault::WrongType));
    }
}
