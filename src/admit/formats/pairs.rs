//! `key=value` pairs, as in logfmt, in Java programs' messages and in a query string.
//!
//! A value is in double quotes, or runs to the next separator. Reading stops at the first thing
//! that is no pair, so nothing inside a broken value is ever taken for a key.

use std::borrow::Cow;

use crate::admit::escapes::Encoding;
use crate::admit::fast::bytes::find_any;
use crate::admit::json::closing_quote;
use crate::admit::raw_value::{ValueKind, ValueSpan};
use crate::policy::Escapes;

pub(in crate::admit) struct PairsFormat {
    /// It is not empty.
    separator: Vec<u8>,
    escapes: Escapes,
    /// Indexed by the byte.
    ends_key: Box<[bool; 256]>,
}

/// What follows one pair, or the start of the text.
pub(in crate::admit) enum NextPair<'a> {
    Pair {
        /// Its escapes have been decoded.
        key: Cow<'a, [u8]>,
        value: ValueSpan,
        /// Where to look for the next pair.
        end: usize,
    },
    End,
    Broken,
}

impl PairsFormat {
    pub fn new(separator: &str, escapes: Escapes) -> Self {
        let ends_key =
            |byte: u8| byte <= b' ' || b"=\"".contains(&byte) || separator.as_bytes()[0] == byte;
        Self {
            separator: separator.into(),
            escapes,
            ends_key: Box::new(std::array::from_fn(|byte| ends_key(byte as u8))),
        }
    }

    /// Reads the first pair from `at` on.
    #[inline(always)]
    pub fn next_pair<'a>(&self, text: &'a [u8], at: usize) -> NextPair<'a> {
        let start = self.skip_separators(text, at);
        if start == text.len() {
            return NextPair::End;
        }
        if self.escapes == Escapes::Url {
            return self.query_pair(text, start);
        }
        self.plain_pair(text, start).unwrap_or(NextPair::Broken)
    }

    #[inline]
    fn skip_separators(&self, text: &[u8], mut at: usize) -> usize {
        loop {
            match text.get(at) {
                Some(_) if self.is_separator_at(text, at) => at += self.separator.len(),
                Some(byte) if byte.is_ascii_whitespace() => at += 1,
                _ => return at,
            }
        }
    }

    /// A query string has no quotes, and a key in it may have no value.
    fn query_pair<'a>(&self, text: &'a [u8], start: usize) -> NextPair<'a> {
        let end = self.next_separator(text, start);
        let key_end = memchr::memchr(b'=', &text[start..end]).map_or(end, |length| start + length);
        let value_start = end.min(key_end + 1);
        NextPair::Pair {
            key: Encoding::Form.decode(&text[start..key_end]),
            value: ValueSpan::of_text(text, value_start..end, Some(Encoding::Form)),
            end,
        }
    }

    #[inline(always)]
    fn plain_pair<'a>(&self, text: &'a [u8], start: usize) -> Option<NextPair<'a>> {
        let ends_key = |byte: &u8| self.ends_key[usize::from(*byte)];
        let equals = start + text[start..].iter().position(ends_key)?;
        if equals == start || text[equals] != b'=' {
            return None;
        }
        let key = Cow::Borrowed(&text[start..equals]);

        if text.get(equals + 1) == Some(&b'"') {
            let value_start = equals + 2;
            let (value, end) = self.quoted_value(text, value_start)?;
            return self
                .ends_value(text, end)
                .then_some(NextPair::Pair { key, value, end });
        }

        // Where only quotes are escaped, one value can seem to end inside the next. No value can
        // hold a bare quote, so what is forged that way has none.
        if self.escapes == Escapes::Quote {
            return None;
        }
        let end = self.next_separator(text, equals + 1);
        let value = ValueSpan::of_text(text, equals + 1..end, None);
        Some(NextPair::Pair { key, value, end })
    }

    /// The value that starts after an opening quote, and the offset after its closing quote.
    #[inline(always)]
    fn quoted_value(&self, text: &[u8], start: usize) -> Option<(ValueSpan, usize)> {
        let first_stop = start + find_any([b'"', b'\\', 0], &text[start..])?;
        if text[first_stop] == b'"' {
            return Some((
                ValueSpan::new(ValueKind::Text, start..first_stop),
                first_stop + 1,
            ));
        }

        let quote = self.closing_quote(text, start)?;
        let value = ValueSpan::of_text(text, start..quote, Encoding::of(self.escapes));
        Some((value, quote + 1))
    }

    fn closing_quote(&self, text: &[u8], start: usize) -> Option<usize> {
        match self.escapes {
            Escapes::Backslash => closing_quote(text, start),
            Escapes::Quote => self.closing_quote_after_any_backslash(text, start),
            Escapes::None | Escapes::Url => Some(start + memchr::memchr(b'"', &text[start..])?),
        }
    }

    /// A value that ends in a backslash makes its closing quote look escaped. That shows in the
    /// next bare quote, which then opens another value and so has no separator after it.
    #[inline]
    fn closing_quote_after_any_backslash(&self, text: &[u8], start: usize) -> Option<usize> {
        let mut last_escaped = None;
        for length in memchr::memchr_iter(b'"', &text[start..]) {
            let quote = start + length;
            if text[quote - 1] == b'\\' {
                last_escaped = Some(quote);
            } else if self.ends_value(text, quote + 1) {
                return Some(quote);
            } else {
                break;
            }
        }
        last_escaped
    }

    #[inline]
    fn ends_value(&self, text: &[u8], at: usize) -> bool {
        at == text.len() || self.is_separator_at(text, at)
    }

    #[inline]
    fn is_separator_at(&self, text: &[u8], at: usize) -> bool {
        // A call to compare so few bytes would cost more than the loop.
        let mut pairs = self.separator.iter().enumerate();
        pairs.all(|(index, byte)| text.get(at + index) == Some(byte))
    }

    /// Where the next separator starts, or else the end of the text.
    #[inline(always)]
    fn next_separator(&self, text: &[u8], mut at: usize) -> usize {
        while let Some(length) = find_any([self.separator[0]], &text[at..]) {
            at += length;
            if self.is_separator_at(text, at) {
                return at;
            }
            at += 1;
        }
        text.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::formats::show;

    /// The pairs with `|` between them, and `!` where the rest is broken.
    fn pairs(separator: &str, escapes: Escapes, text: &str) -> String {
        let format = PairsFormat::new(separator, escapes);
        let mut found = Vec::new();
        let mut at = 0;
        loop {
            match format.next_pair(text.as_bytes(), at) {
                NextPair::Pair { key, value, end } => {
                    let key = String::from_utf8_lossy(&key);
                    found.push(format!("{key}:{}", show(text, &[Some(value)])));
                    at = end;
                }
                NextPair::End => return found.join("|"),
                NextPair::Broken => return found.join("|") + "!",
            }
        }
    }

    #[test]
    fn a_pair_inside_quotes_is_no_pair() {
        let logfmt = |text| pairs(" ", Escapes::Backslash, text);
        assert_eq!(
            logfmt(r#"a=1  b="x\" c=2 \\" d= e=f=g "#),
            r#"a:1|b:x" c=2 \|d:|e:f=g"#
        );
        assert_eq!(logfmt(r#"a=1 b="x c=2"#), "a:1!");
        assert_eq!(logfmt(r#"a=1 b="x"y c=2"#), "a:1!");
        assert_eq!(logfmt("said a=1"), "!");
    }

    #[test]
    fn a_query_string_has_its_own_escapes() {
        let query = "a=b+c%26&&fla%67&d=\"";
        assert_eq!(pairs("&", Escapes::Url, query), "a:b c&|flag:|d:\"");
    }

    #[test]
    fn where_only_quotes_are_escaped_no_value_forges_or_hides_another() {
        let pieces = ["\\", "\"", ", ", "user=", "x"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let length = random.usize(..8);
            let chosen: String = (0..length)
                .map(|_| random.choice(pieces).unwrap())
                .collect();
            let escaped = chosen.replace('"', "\\\"");
            let text = format!(r#"client="{escaped}", user="dana", last="{escaped}""#);

            let expected = format!("client:{chosen}|user:dana|last:{chosen}");
            assert_eq!(pairs(", ", Escapes::Quote, &text), expected, "{text}");
        }
    }
}
