//! Finds where JSON's keys and values start and end.
//!
//! Whoever acts can often choose a value, so nothing inside one may cost the line. A string ends at
//! its closing quote whatever its escapes are, and `NaN` and `Infinity` are numbers. The parser's
//! errors could quote their input, so they stop here and become [`NotJson`].

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::escapes::Encoding;
use super::fast::bytes::{equal, find_any};
use super::number;
use super::raw_value::{RawValue, ValueKind, ValueSpan};
use super::verdict::Fault;

/// Two longer lists or objects are the same only if they are written alike.
const LONGEST_COMPARED: usize = 64 << 10;

/// The text breaks JSON's grammar. This says nothing of where or how.
pub(super) struct NotJson;

/// What follows an object's opening brace, or one of its values.
pub(super) enum ScannedKey<'a> {
    /// The name's escapes have been decoded.
    Named {
        name: Cow<'a, [u8]>,
        value_at: usize,
    },
    /// `end` is just after the closing brace.
    EndOfObject { end: usize },
}

/// The offset of the first byte from `at` on that is not white space.
#[inline]
pub(super) fn skip_space(text: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\t' | b'\r' | b'\n') = text.get(at) {
        at += 1;
    }
    at
}

/// Reads from `at` up to the next key's value, or through the object's closing brace. Before the
/// first key, `at` is where the object starts.
#[inline(always)]
pub(super) fn scan_key(text: &[u8], at: usize, is_first: bool) -> Result<ScannedKey<'_>, NotJson> {
    let mark = skip_space(text, at);
    let quote = skip_space(text, mark + 1);
    match (is_first, text.get(mark), text.get(quote)) {
        (true, Some(b'{'), Some(b'}')) => return Ok(ScannedKey::EndOfObject { end: quote + 1 }),
        (false, Some(b'}'), _) => return Ok(ScannedKey::EndOfObject { end: mark + 1 }),
        (true, Some(b'{'), Some(b'"')) | (false, Some(b','), Some(b'"')) => {}
        _ => return Err(NotJson),
    }

    let name = read_string(text, quote)?;
    let colon = skip_space(text, name.end_in_json());
    if text.get(colon) != Some(&b':') {
        return Err(NotJson);
    }
    Ok(ScannedKey::Named {
        name: name.within(text).text().ok_or(NotJson)?,
        value_at: skip_space(text, colon + 1),
    })
}

/// Passes over the value that starts at `at`, or after white space there.
#[inline]
pub(super) fn read_value(text: &[u8], at: usize) -> Result<ValueSpan, NotJson> {
    let start = skip_space(text, at);
    let kind = match text.get(start).ok_or(NotJson)? {
        b'"' => return read_string(text, start),
        b'[' => ValueKind::Array,
        b'{' => ValueKind::Object,
        b't' | b'f' => ValueKind::Bool,
        b'n' => ValueKind::Null,
        _ => ValueKind::Number,
    };

    let rest = &text[start..];
    let mut parser = Jiter::new(rest).with_allow_inf_nan();
    let error = match kind {
        ValueKind::Number => parser.known_number_bytes(Peek::new(rest[0])).err(),
        _ => parser.next_skip().err(),
    };
    let length = match error {
        None => parser.current_index(),
        Some(error) if is_only_a_blemish(&error) => length_by_punctuation(rest).ok_or(NotJson)?,
        Some(_) => return Err(NotJson),
    };
    Ok(ValueSpan::new(kind, start..start + length))
}

#[inline(always)]
fn read_string(text: &[u8], opening_quote: usize) -> Result<ValueSpan, NotJson> {
    let start = opening_quote + 1;
    let first_stop = start + find_any([b'"', b'\\', 0], &text[start..]).ok_or(NotJson)?;
    if text[first_stop] == b'"' {
        return Ok(ValueSpan::new(ValueKind::String, start..first_stop));
    }

    let end = closing_quote(text, first_stop).ok_or(NotJson)?;
    Ok(ValueSpan::new(ValueKind::EscapedString, start..end))
}

/// The first quote from `at` on that no backslash escapes. There is none after a NUL, since that is
/// what a power cut leaves between the halves of two different lines.
#[inline]
pub(super) fn closing_quote(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += find_any([b'"', b'\\', 0], text.get(at..)?)?;
        match text[at] {
            b'"' => return Some(at),
            b'\\' => at += 2,
            _ => return None,
        }
    }
}

/// Whether the parser gave up over something that leaves no doubt about where the value ends.
fn is_only_a_blemish(error: &JiterError) -> bool {
    matches!(
        error.error_type,
        JiterErrorType::JsonError(
            JsonErrorType::InvalidEscape
                | JsonErrorType::InvalidUnicodeCodePoint
                | JsonErrorType::LoneLeadingSurrogateInHexEscape
                | JsonErrorType::UnexpectedEndOfHexEscape
                | JsonErrorType::ControlCharacterWhileParsingString
                | JsonErrorType::EofWhileParsingString
                | JsonErrorType::NumberOutOfRange
                | JsonErrorType::RecursionLimitExceeded
        )
    )
}

/// The length of the number, array or object with which `text` starts.
#[cold]
fn length_by_punctuation(text: &[u8]) -> Option<usize> {
    if !matches!(text[0], b'[' | b'{') {
        return text
            .iter()
            .position(|byte| !b"0123456789+-.eE".contains(byte));
    }
    let outermost_end = Outline::new(text).find(|mark| mark.depth == 0)?;
    Some(outermost_end.end)
}

/// A bracket or a string in text that may be broken.
pub(super) struct OutlineMark {
    /// How many brackets are open after it.
    pub depth: usize,
    /// Set if it is a string.
    pub string: Option<ValueSpan>,
    /// The offset just after it.
    pub end: usize,
}

/// Follows quotes and brackets, and checks nothing else. It stops at a string that never ends.
pub(super) struct Outline<'a> {
    text: &'a [u8],
    at: usize,
    depth: usize,
}

impl<'a> Outline<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self {
            text,
            at: 0,
            depth: 0,
        }
    }
}

impl Iterator for Outline<'_> {
    type Item = OutlineMark;

    #[inline]
    fn next(&mut self) -> Option<OutlineMark> {
        let mut rest = self.text[self.at..].iter();
        let start =
            self.at + rest.position(|byte| matches!(byte, b'{' | b'}' | b'[' | b']' | b'"'))?;
        self.at = start + 1;

        let mut string = None;
        match self.text[start] {
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {
                let span = read_string(self.text, start).ok()?;
                self.at = span.end_in_json();
                string = Some(span);
            }
        }
        Some(OutlineMark {
            depth: self.depth,
            string,
            end: self.at,
        })
    }
}

/// Whether brackets nest more than `levels` deep.
#[inline]
pub(super) fn is_deeper_than(text: &[u8], levels: usize) -> bool {
    // Most values have too few opening brackets for that, and counting them is quick.
    let mut brackets = memchr::memchr2_iter(b'[', b'{', text);
    brackets.nth(levels).is_some() && Outline::new(text).any(|mark| mark.depth > levels)
}

/// The JSON value that is all of the text.
pub(super) fn whole_value(text: &[u8]) -> Option<RawValue<'_>> {
    let value = read_value(text, 0).ok()?;
    let is_all = skip_space(text, value.end_in_json()) == text.len();
    is_all.then(|| value.within(text))
}

/// Whether the text is one JSON value and nothing else.
pub(super) fn is_one_value(text: &[u8]) -> bool {
    whole_value(text).is_some()
}

/// An array's items, or `None` for any other value. If the array is broken, the last item is
/// unreadable.
pub(super) fn items(array: RawValue<'_>) -> Option<impl Iterator<Item = RawValue<'_>>> {
    read_items(array, RawValue::unreadable(Fault::WrongType), |text, at| {
        let item = read_value(text, at)?;
        Ok((item.within(text), item.end_in_json()))
    })
}

/// As [`items`], but it gives what each item has at `key`, in the pass that finds the item's end.
pub(super) fn members_of_items<'a>(
    array: RawValue<'a>,
    key: &str,
) -> Option<impl Iterator<Item = Option<RawValue<'a>>>> {
    read_items(
        array,
        Some(RawValue::unreadable(Fault::WrongType)),
        |text, at| {
            if text.get(at) == Some(&b'{') {
                return read_member(text, at, key);
            }
            let item = read_value(text, at)?;
            Ok((member(item.within(text), key), item.end_in_json()))
        },
    )
}

/// `read_item` is given the array and an item's start. It returns what to yield, and the item's
/// end.
fn read_items<'a, T: Copy>(
    array: RawValue<'a>,
    if_broken: T,
    read_item: impl Fn(&'a [u8], usize) -> Result<(T, usize), NotJson>,
) -> Option<impl Iterator<Item = T>> {
    if array.kind != ValueKind::Array {
        return None;
    }

    let text = array.raw;
    let first = skip_space(text, 1);
    let mut next = (text[first] != b']').then_some(first);
    Some(std::iter::from_fn(move || {
        let Ok((item, end)) = read_item(text, next.take()?) else {
            return Some(if_broken);
        };
        let after = skip_space(text, end);
        match text.get(after) {
            Some(b',') => next = Some(skip_space(text, after + 1)),
            Some(b']') => {}
            _ => return Some(if_broken),
        }
        Some(item)
    }))
}

/// What a value has at `key`. A null has nothing, and anything else but an object is unreadable.
pub(super) fn member<'a>(value: RawValue<'a>, key: &str) -> Option<RawValue<'a>> {
    match value.kind {
        ValueKind::Object => match read_member(value.raw, 0, key) {
            Ok((found, _)) => found,
            Err(NotJson) => Some(RawValue::unreadable(Fault::WrongType)),
        },
        ValueKind::Null => None,
        _ => Some(value.in_place_of_an_object()),
    }
}

/// What the object that begins at `start` has at `key`, and where the object ends.
#[inline]
fn read_member<'a>(
    text: &'a [u8],
    start: usize,
    key: &str,
) -> Result<(Option<RawValue<'a>>, usize), NotJson> {
    let mut found = None;
    let end = for_each_member(text, start, |name, value| match found {
        _ if !equal(name, key.as_bytes()) => {}
        None => found = Some(value),
        Some(first) if is_same_value(first, value) => {}
        Some(_) => found = Some(RawValue::unreadable(Fault::Repeated)),
    })?;
    Ok((found, end))
}

/// Calls `visit` with each key and value of the object that begins at `start`, and returns where
/// the object ends.
#[inline]
pub(super) fn for_each_member<'a>(
    text: &'a [u8],
    start: usize,
    mut visit: impl FnMut(&[u8], RawValue<'a>),
) -> Result<usize, NotJson> {
    let mut at = start;
    loop {
        let (name, value_at) = match scan_key(text, at, at == start)? {
            ScannedKey::Named { name, value_at } => (name, value_at),
            ScannedKey::EndOfObject { end } => return Ok(end),
        };
        let value = read_value(text, value_at)?;
        visit(&name, value.within(text));
        at = value.end_in_json();
    }
}

/// Whether two values of one key mean the same. The time that this takes grows only with `later`,
/// so a key can be repeated any number of times.
#[cold]
pub(super) fn is_same_value(first: RawValue<'_>, later: RawValue<'_>) -> bool {
    if first.kind == later.kind && first.raw == later.raw {
        return true;
    }
    // An escape is at most six times as long as what it spells.
    if first.raw.len() > 6 * later.raw.len() + 64 {
        return false;
    }

    if let (Some(first), Some(later)) = (first.text(), later.text()) {
        return first == later;
    }
    match (first.kind, later.kind) {
        (ValueKind::Number, ValueKind::Number) => number::are_equal(first.raw, later.raw),
        (ValueKind::Array, ValueKind::Array) | (ValueKind::Object, ValueKind::Object) => {
            let first = parse_if_short(first.raw);
            first.is_some() && first == parse_if_short(later.raw)
        }
        _ => false,
    }
}

fn parse_if_short(text: &[u8]) -> Option<serde_json::Value> {
    if text.len() > LONGEST_COMPARED {
        return None;
    }
    serde_json::from_slice(text).ok()
}

/// Decodes a key's name, which is given without its quotes.
pub(super) fn decode_name(written: &[u8]) -> Cow<'_, [u8]> {
    Encoding::Json.decode(written)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::testing::json;

    #[test]
    fn a_blemish_inside_a_value_does_not_hide_its_end() {
        let deep = "[".repeat(1000) + &"]".repeat(1000);
        let long_number = format!("[{}]", "9".repeat(5000));
        for value in [
            "NaN",
            "-Infinity",
            r#""a\q\ud83d\u12""#,
            "\"a\tb\"",
            r#"[{"a\x":["\x41]\"",NaN]}]"#,
            r#"["\u12"]"#,
            &deep,
            &long_number,
        ] {
            assert!(is_one_value(value.as_bytes()), "{value}");
        }
        for broken in [
            "nope", "[1 2]", r#"{"a"}"#, r#"["\q""#, r#""a\""#, "1 2", "",
        ] {
            assert!(!is_one_value(broken.as_bytes()), "{broken}");
        }
    }

    #[test]
    fn the_outline_of_a_torn_line_has_its_strings_and_their_depths() {
        let line = br#"{"a":{"b":["[[\""]},"c" : "d","e"#;
        let strings = Outline::new(line).filter(|mark| mark.string.is_some());
        let depths: Vec<_> = strings.map(|mark| mark.depth).collect();
        assert_eq!(depths, [1, 2, 3, 1, 1]);
    }

    #[test]
    fn two_values_are_the_same_if_they_mean_the_same() {
        let is_same = |first, later| is_same_value(json(first), json(later));
        assert!(is_same(r#""a""#, r#""\u0061""#));
        assert!(is_same("2", "2.0"));
        assert!(is_same(r#"{"a":1,"b":[2]}"#, r#"{ "b": [2], "a": 1 }"#));
        assert!(!is_same("2", r#""2""#));
        assert!(!is_same("9007199254740992", "9007199254740993"));
        assert!(!is_same("[1]", "[1,1]"));
    }
}
