//! The set of strings that a string type admits.
//!
//! Enums, UUIDs, digests and addresses are all turned into regular expressions here, so that the
//! rest of the code can treat every string type alike.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::field::FieldType;

const MAX_PATTERN_BYTES: usize = 4096;
/// Hex digits have the letters a to f, in two cases.
const HEX_LETTERS: usize = 12;

const UUID: &str = "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}";
const SHA256: &str = "[0-9a-f]{64}";
const UINT64: &str = "0|[1-9][0-9]*";
const IPV4_NUMBER: &str = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])";
const IPV6_GROUP: &str = "[0-9a-fA-F]{0,4}";

/// A parsed regular expression, with a bound on the length of its strings.
pub struct StringPattern {
    /// It is anchored at both ends.
    pub(super) hir: Hir,
    /// The longest string that it admits, in bytes.
    pub max_len: usize,
}

impl StringPattern {
    /// The strings that a type stores. It is `None` for a type that is not a string, and for names
    /// and the like, which no small automaton describes.
    pub fn of(kind: &FieldType) -> Option<Self> {
        match kind {
            FieldType::Enum { values, other } => Self::one_of(values.iter().chain(other)),
            FieldType::Uint64 => Some(Self::parse_or_admit_nothing(UINT64, 20)),
            FieldType::Uuid => Some(Self::parse_or_admit_nothing(UUID, 36)),
            FieldType::Sha256 => Some(Self::parse_or_admit_nothing(SHA256, 64)),
            FieldType::Ip => Some(Self::parse_or_admit_nothing(&ip_address_pattern(), 45)),
            FieldType::Pattern { pattern, max_len } => {
                Some(Self::parse_or_admit_nothing(pattern, *max_len))
            }
            _ => None,
        }
    }

    /// Parses a regular expression. The error says what is wrong with it.
    pub fn parse(pattern: &str, max_len: usize) -> Result<Self, String> {
        Ok(Self::anchored(parse_expression(pattern)?, max_len))
    }

    /// A policy's patterns were parsed when it was loaded, so this is not expected to fail.
    fn parse_or_admit_nothing(pattern: &str, max_len: usize) -> Self {
        Self::parse(pattern, max_len).unwrap_or_else(|_| Self::anchored(Hir::fail(), 0))
    }

    /// `None` if there are no values.
    fn one_of<'a>(values: impl Iterator<Item = &'a String> + Clone) -> Option<Self> {
        let max_len = values.clone().map(String::len).max()?;
        let literals = values.map(|value| Hir::literal(value.as_bytes())).collect();
        Some(Self::anchored(Hir::alternation(literals), max_len))
    }

    fn anchored(hir: Hir, max_len: usize) -> Self {
        Self {
            hir: Hir::concat(vec![Hir::look(Look::Start), hir, Hir::look(Look::End)]),
            max_len,
        }
    }

    /// Whether it names more letters than hex digits have, so that a credential might fit it.
    pub fn has_many_letters(&self) -> bool {
        let letters = (b'a'..=b'z').chain(b'A'..=b'Z');
        let mentioned = letters.filter(|letter| mentions(&self.hir, *letter));
        mentioned.count() > HEX_LETTERS
    }
}

/// Parses a regular expression over bytes. The error says what is wrong with it.
///
/// Classes are ASCII, because in Unicode mode `\w+` would admit whole sentences of Chinese.
pub(super) fn parse_expression(pattern: &str) -> Result<Hir, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
    }

    let mut parser = regex_syntax::ParserBuilder::new()
        .unicode(false)
        .utf8(false)
        .build();
    parser.parse(pattern).map_err(|error| match error {
        regex_syntax::Error::Parse(error) => error.kind().to_string(),
        regex_syntax::Error::Translate(error) => error.kind().to_string(),
        other => other.to_string(),
    })
}

/// An IPv4 address, or an IPv6 address that may end in one.
fn ip_address_pattern() -> String {
    let ipv4 = format!(r"({IPV4_NUMBER}\.){{3}}{IPV4_NUMBER}");
    format!("{ipv4}|({IPV6_GROUP}:){{2,7}}({IPV6_GROUP}|{ipv4})")
}

/// Whether any literal or class in a part of a pattern has this letter.
fn mentions(part: &Hir, letter: u8) -> bool {
    match part.kind() {
        HirKind::Literal(literal) => literal.0.contains(&letter),
        HirKind::Class(Class::Bytes(class)) => class
            .iter()
            .any(|range| (range.start()..=range.end()).contains(&letter)),
        HirKind::Class(Class::Unicode(class)) => class
            .iter()
            .any(|range| (range.start()..=range.end()).contains(&char::from(letter))),
        other => other.subs().iter().any(|inner| mentions(inner, letter)),
    }
}
