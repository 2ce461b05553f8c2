//! The set of strings that a string type admits.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::FieldType;

pub const MAX_LEN: usize = 1024;
pub const MAX_PATTERN_BYTES: usize = 4096;

const UUID: &str = "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}";
const IPV4: &str = r"((25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])\.){3}(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])";

pub struct StringPattern {
    /// Anchored at both ends.
    pub(super) hir: Hir,
    pub max_len: usize,
}

impl StringPattern {
    /// `None` for a type that is not a string. A policy's patterns were parsed when it was loaded.
    pub fn of(kind: &FieldType) -> Option<Self> {
        let (pattern, max_len) = match kind {
            FieldType::Enum { values } => {
                let literals = values
                    .iter()
                    .map(|value| Hir::literal(value.as_bytes()))
                    .collect();
                return Some(Self::whole(
                    Hir::alternation(literals),
                    values.iter().map(String::len).max()?,
                ));
            }
            FieldType::Uuid => (UUID.to_owned(), 36),
            FieldType::Sha256 => ("[0-9a-f]{64}".to_owned(), 64),
            FieldType::Ip => (
                format!("{IPV4}|([0-9a-fA-F]{{0,4}}:){{2,7}}([0-9a-fA-F]{{0,4}}|{IPV4})"),
                45,
            ),
            FieldType::Pattern { pattern, max_len } => (pattern.clone(), *max_len),
            _ => return None,
        };
        Some(Self::parse(&pattern, max_len).unwrap_or_else(|_| Self::whole(Hir::fail(), 0)))
    }

    /// Classes are ASCII: in Unicode mode, `\w+` would admit whole sentences of Chinese.
    pub fn parse(pattern: &str, max_len: usize) -> Result<Self, String> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
        }
        let parsed = regex_syntax::ParserBuilder::new()
            .unicode(false)
            .utf8(false)
            .build()
            .parse(pattern);
        parsed
            .map(|hir| Self::whole(hir, max_len))
            .map_err(|error| match error {
                regex_syntax::Error::Parse(error) => error.kind().to_string(),
                regex_syntax::Error::Translate(error) => error.kind().to_string(),
                other => other.to_string(),
            })
    }

    fn whole(hir: Hir, max_len: usize) -> Self {
        Self {
            hir: Hir::concat(vec![Hir::look(Look::Start), hir, Hir::look(Look::End)]),
            max_len,
        }
    }

    /// Whether it names more letters than hex digits have, so that a credential might fit it.
    pub fn has_many_letters(&self) -> bool {
        let letters = (b'a'..=b'z').chain(b'A'..=b'Z');
        letters
            .filter(|letter| mentions(&self.hir, *letter))
            .count()
            > 12
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_the_whole_value() {
        let language =
            crate::policy::PatternDfa::of(&StringPattern::parse("a|b", 8).unwrap()).unwrap();
        assert_eq!(
            ["a", "b", "ab", "a\n", "xb"].map(|text| language.admits(text.as_bytes())),
            [true, true, false, false, false]
        );
    }
}
