//! Decodes the escapes in a value.
//!
//! A broken escape never fails the line. It becomes a byte that is not UTF-8, so it costs only a
//! field that reads that very value. Decoding never makes a value longer.

use std::borrow::Cow;

use atoi::FromRadix16;
use percent_encoding::percent_decode;

use super::fast::bytes::find_any;
use crate::policy::Escapes;

/// No UTF-8 text has this byte, so no type admits a value with it.
const BROKEN: u8 = 0xff;

/// A way to write escapes.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(super) enum Encoding {
    Json,
    /// JSON's escapes, and the others that C and Go write, such as `\xC3`.
    Backslash,
    /// Only `\"`.
    EscapedQuote,
    /// `""` for a quote, as in CSV.
    DoubledQuote,
    /// `%2F`, as in a URL's path.
    Percent,
    /// That, and `+` for a space.
    Form,
}

impl Encoding {
    /// The encoding that a schema's `escapes` asks for, if any.
    pub fn of(escapes: Escapes) -> Option<Self> {
        match escapes {
            Escapes::None => None,
            Escapes::Backslash => Some(Self::Backslash),
            Escapes::Quote => Some(Self::EscapedQuote),
            Escapes::Url => Some(Self::Form),
        }
    }

    /// False only if decoding would change nothing.
    #[inline]
    pub fn has_escape(self, raw: &[u8]) -> bool {
        let first = match self {
            Self::Json | Self::Backslash | Self::EscapedQuote => find_any([b'\\'], raw),
            Self::DoubledQuote => find_any([b'"'], raw),
            Self::Percent => find_any([b'%'], raw),
            Self::Form => find_any([b'%', b'+'], raw),
        };
        first.is_some()
    }

    /// The bytes that `raw` spells.
    pub fn decode(self, raw: &[u8]) -> Cow<'_, [u8]> {
        if !self.has_escape(raw) {
            return Cow::Borrowed(raw);
        }
        let mut decoded = Vec::with_capacity(raw.len());
        self.decode_into(raw, &mut decoded);
        Cow::Owned(decoded)
    }

    /// Appends the bytes that `raw` spells.
    pub fn decode_into(self, raw: &[u8], decoded: &mut Vec<u8>) {
        match self {
            Self::Json | Self::Backslash => self.decode_backslashes(raw, decoded),
            Self::EscapedQuote => decode_quotes(raw, b'\\', decoded),
            Self::DoubledQuote => decode_quotes(raw, b'"', decoded),
            Self::Percent => decoded.extend(percent_decode(raw)),
            Self::Form => {
                for (index, word) in raw.split(|byte| *byte == b'+').enumerate() {
                    if index > 0 {
                        decoded.push(b' ');
                    }
                    decoded.extend(percent_decode(word));
                }
            }
        }
    }

    fn decode_backslashes(self, mut rest: &[u8], decoded: &mut Vec<u8>) {
        while let Some(backslash) = memchr::memchr(b'\\', rest) {
            decoded.extend_from_slice(&rest[..backslash]);
            rest = &rest[backslash + 1..];
            match self.decode_one(rest, decoded) {
                Some(length) => rest = &rest[length..],
                None => decoded.push(BROKEN),
            }
        }
        decoded.extend_from_slice(rest);
    }

    /// Decodes what follows a backslash, and returns how long that is.
    #[inline]
    fn decode_one(self, escape: &[u8], decoded: &mut Vec<u8>) -> Option<usize> {
        let byte = match escape.first()? {
            byte @ (b'"' | b'\\' | b'/') => *byte,
            b'b' => 0x08,
            b'f' => 0x0c,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'u' => return decode_unicode(escape, decoded),
            b'\'' if self == Self::Backslash => b'\'',
            b'x' if self == Self::Backslash => {
                decoded.push(hex_number(escape.get(1..3)?)? as u8);
                return Some(3);
            }
            _ => return None,
        };
        decoded.push(byte);
        Some(1)
    }
}

/// Decodes `uXXXX`, with the second half if it starts a surrogate pair. A lone half is broken.
fn decode_unicode(escape: &[u8], decoded: &mut Vec<u8>) -> Option<usize> {
    const LENGTH: usize = "u0000".len();

    let first = hex_number(escape.get(1..LENGTH)?)?;
    let second = escape[LENGTH..].strip_prefix(b"\\u");
    let second = second.and_then(|digits| hex_number(digits.get(..4)?));

    let mut characters = char::decode_utf16(std::iter::once(first).chain(second));
    let character = characters.next()?.ok()?;
    decoded.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());

    match character.len_utf16() {
        1 => Some(LENGTH),
        _ => Some(2 * LENGTH + 1),
    }
}

fn hex_number(digits: &[u8]) -> Option<u16> {
    let (number, length) = u16::from_radix_16(digits);
    (length == digits.len()).then_some(number)
}

/// Drops the `mark` that stands before each quote.
fn decode_quotes(mut rest: &[u8], mark: u8, decoded: &mut Vec<u8>) {
    while let [byte, after @ ..] = rest {
        rest = after;
        if *byte == mark
            && let [b'"', after_quote @ ..] = after
        {
            decoded.push(b'"');
            rest = after_quote;
        } else {
            decoded.push(*byte);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(encoding: Encoding, raw: &str) -> Option<String> {
        String::from_utf8(encoding.decode(raw.as_bytes()).into_owned()).ok()
    }

    #[test]
    fn json_escapes_mean_what_serde_json_says() {
        let pieces = [
            r"\ud83d", r"\uDE00", r"\u00e9", r"\u00", r"\x41", r"\n", r"\\", r"\/", r#"\""#, r"\q",
            "u", "é", "0",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let raw: String = (0..4).map(|_| random.choice(pieces).unwrap()).collect();
            let expected = serde_json::from_str(&format!("\"{raw}\"")).ok();
            assert_eq!(decoded(Encoding::Json, &raw), expected, "{raw}");
        }
    }

    #[test]
    fn each_encoding_decodes_only_its_own_escapes() {
        for (encoding, raw, expected) in [
            (Encoding::Backslash, r"zo\xC3\xA9 \x22\\", r#"zoé "\"#),
            (Encoding::EscapedQuote, r#"a\tom\\"b\"#, r#"a\tom\"b\"#),
            (Encoding::DoubledQuote, r#"a""""b\n"#, r#"a""b\n"#),
            (Encoding::Percent, "a+b%20%C3%A9%zz", "a+b é%zz"),
            (Encoding::Form, "a+b%2B", "a b+"),
        ] {
            assert_eq!(decoded(encoding, raw).unwrap(), expected);
        }
    }
}
