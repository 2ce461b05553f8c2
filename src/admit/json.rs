//! JSON values as views into a line.
//!
//! The parser's errors could quote their input, so they stop here and become [`NotJson`].

use std::borrow::Cow;
use std::sync::LazyLock;

use jiter::{Jiter, JiterError, Peek};
use regex_automata::meta::Regex;

/// The text breaks JSON's grammar. This says nothing of where or how.
pub(super) struct NotJson;

impl From<JiterError> for NotJson {
    #[inline]
    fn from(_: JiterError) -> Self {
        Self
    }
}

/// What sort of value a [`Json`] is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum JsonKind {
    #[default]
    Null,
    Bool,
    Number,
    /// A string with no escape in it.
    PlainString,
    EscapedString,
    Array,
    Object,
}

/// A value as it was written. It is content, so it has no `Debug`.
#[derive(Clone, Copy)]
pub(super) struct Json<'a> {
    pub kind: JsonKind,
    /// Valid JSON of that kind, except that it need not be UTF-8. A string keeps its quotes.
    pub raw: &'a [u8],
}

impl<'a> Json<'a> {
    /// A string's decoded bytes, which need not be UTF-8.
    #[inline]
    pub fn text(self) -> Option<Cow<'a, [u8]>> {
        match self.kind {
            JsonKind::PlainString => Some(Cow::Borrowed(self.between_quotes())),
            JsonKind::EscapedString => unescape(self.raw).map(Cow::Owned),
            _ => None,
        }
    }

    /// A string's bytes as they were written. The value must be a string.
    #[inline(always)]
    pub fn between_quotes(self) -> &'a [u8] {
        &self.raw[1..self.raw.len() - 1]
    }

    /// The value of `true` or `false`.
    #[inline]
    pub fn boolean(self) -> Option<bool> {
        match self.kind {
            JsonKind::Bool => Some(self.raw == b"true"),
            _ => None,
        }
    }

    /// An array's items.
    pub fn items(self) -> Option<impl Iterator<Item = Json<'a>>> {
        let mut parser = Jiter::new(self.raw);
        let mut next = parser.next_array().ok()?;
        Some(std::iter::from_fn(move || {
            let start = parser.current_index();
            let kind = skip_value(&mut parser, next?).ok()?;
            let raw = &self.raw[start..parser.current_index()];
            next = parser.array_step().ok()?;
            Some(Json { kind, raw })
        }))
    }
}

/// Decodes a string that is given with its quotes. It fails if the string is not UTF-8.
pub(super) fn unescape(quoted: &[u8]) -> Option<Vec<u8>> {
    let mut parser = Jiter::new(quoted);
    let text = parser.next_str().ok()?;
    Some(text.as_bytes().to_vec())
}

/// Reads a text that is an integer and nothing else.
#[inline]
pub(super) fn integer(digits: &[u8]) -> Option<i64> {
    let number = atoi::atoi(digits)?;
    // `atoi` stops at the first byte that is no digit, and only the first byte may be a sign.
    let is_whole_text = digits.iter().skip(1).all(u8::is_ascii_digit)
        && digits.last().is_some_and(u8::is_ascii_digit);
    is_whole_text.then_some(number)
}

/// Reads a text that is a finite number and nothing else.
pub(super) fn float(digits: &[u8]) -> Option<f64> {
    let number: f64 = str::from_utf8(digits).ok()?.parse().ok()?;
    number.is_finite().then_some(number)
}

/// Checks the value that `peek` starts, and passes over it. Strings are not checked for UTF-8
/// here, so that one bad byte costs a field and not the record.
#[inline]
pub(super) fn skip_value(parser: &mut Jiter<'_>, peek: Peek) -> Result<JsonKind, NotJson> {
    match peek {
        Peek::String => match memchr::memchr(b'\\', parser.known_bytes()?) {
            Some(_) => Ok(JsonKind::EscapedString),
            None => Ok(JsonKind::PlainString),
        },
        Peek::True | Peek::False => {
            parser.known_bool(peek)?;
            Ok(JsonKind::Bool)
        }
        Peek::Null => {
            parser.known_null()?;
            Ok(JsonKind::Null)
        }
        Peek::Array => {
            parser.known_skip(peek)?;
            Ok(JsonKind::Array)
        }
        Peek::Object => {
            parser.known_skip(peek)?;
            Ok(JsonKind::Object)
        }
        _ => {
            parser.known_number_bytes(peek)?;
            Ok(JsonKind::Number)
        }
    }
}

/// Returns a repaired copy of `text`, if it has half of a surrogate pair.
///
/// JSON's grammar allows those, and Python and JavaScript write them, but the parser refuses them.
/// Each becomes a NUL escape of the same length, which no approved string type admits.
pub(super) fn without_lone_surrogates(text: &[u8]) -> Option<Vec<u8>> {
    const NUL: &[u8] = br"\u0000";
    // The first two are matched only so that no part of them is taken for the third.
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        let backslash = r"\\\\";
        let pair = r"(?i:\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})";
        let lone = r"(?i:\\ud[89a-f][0-9a-f]{2})";
        Regex::new(&format!("{backslash}|{pair}|{lone}")).expect("the pattern is valid")
    });

    let mut repaired = None;
    for escape in ESCAPES.find_iter(text) {
        let is_lone = escape.len() == NUL.len();
        if is_lone {
            let copy = repaired.get_or_insert_with(|| text.to_vec());
            copy[escape.range()].copy_from_slice(NUL);
        }
    }
    repaired
}

/// Follows quotes and brackets through text that may be broken, and returns the greatest depth.
/// `visit_top_key` gets each string at depth 1 that a colon follows, with its quotes.
pub(super) fn outline(text: &[u8], mut visit_top_key: impl FnMut(&[u8])) -> usize {
    let mut depth = 0_usize;
    let mut deepest = 0;
    let mut at = 0;
    while let Some(byte) = text.get(at) {
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' => {
                let start = at;
                at = closing_quote(text, start);
                if depth == 1 && text.get(at + 1..).is_some_and(starts_with_colon) {
                    visit_top_key(&text[start..=at]);
                }
            }
            _ => {}
        }
        deepest = deepest.max(depth);
        at += 1;
    }
    deepest
}

/// Where a string closes. The result is outside `text` if it never does.
#[inline]
fn closing_quote(text: &[u8], opening_quote: usize) -> usize {
    let mut at = opening_quote + 1;
    loop {
        match text.get(at) {
            None | Some(b'"') => return at,
            Some(b'\\') => at += 2,
            Some(_) => at += 1,
        }
    }
}

fn starts_with_colon(text: &[u8]) -> bool {
    text.trim_ascii_start().starts_with(b":")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_half_of_a_surrogate_pair_is_replaced() {
        let repaired = without_lone_surrogates(br#""a\ud83db\uDE00""#).unwrap();
        assert_eq!(repaired, br#""a\u0000b\u0000""#);
        assert_eq!(without_lone_surrogates(br#""\ud83d\ude00""#), None);
        assert_eq!(without_lone_surrogates(br#""\\ud83d""#), None);
    }

    #[test]
    fn the_outline_of_a_torn_line_has_its_top_keys_and_its_depth() {
        let mut keys = Vec::new();
        let line = br#"{"a":{"b":["[[\""]},"c" : "d","e"#;
        let depth = outline(line, |key| keys.push(key.to_vec()));
        assert_eq!(keys, [br#""a""#, br#""c""#]);
        assert_eq!(depth, 3);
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
