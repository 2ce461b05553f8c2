//! The set of strings that a string type admits.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::Kind;

pub const MAX_LEN: usize = 1024;
pub const MAX_PATTERN_BYTES: usize = 4096;

const UUID: &str = "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}";
const IPV4: &str = r"((25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])\.){3}(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])";

pub struct Shape {
    /// Anchored at both ends.
    pub(super) hir: Hir,
    pub max_len: usize,
}

impl Shape {
    /// `None` for a type that is not a string. A policy's patterns were parsed when it was loaded.
    pub fn of(kind: &Kind) -> Option<Self> {
        let (pattern, max_len) = match kind {
            Kind::Enum { values } => {
                let literals = values.iter().map(|value| Hir::literal(value.as_bytes())).collect();
                return Some(Self::whole(Hir::alternation(literals), values.iter().map(String::len).max()?));
            }
            Kind::Uuid => (UUID.to_owned(), 36),
            Kind::Sha256 => ("[0-9a-f]{64}".to_owned(), 64),
            Kind::Ip => (format!("{IPV4}|([0-9a-fA-F]{{0,4}}:){{2,7}}([0-9a-fA-F]{{0,4}}|{IPV4})"), 45),
            Kind::Pattern { pattern, max_len } => (pattern.clone(), *max_len),
            _ => return None,
        };
        Some(Self::parse(&pattern, max_len).unwrap_or_else(|_| Self::whole(Hir::fail(), 0)))
    }

    /// Classes are ASCII: in Unicode mode, `\w+` would admit whole sentences of Chinese.
    pub fn parse(pattern: &str, max_len: usize) -> Result<Self, String> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
        }
        let parsed = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern);
        parsed.map(|hir| Self::whole(hir, max_len)).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            other => other.to_string(),
        })
    }

    fn whole(hir: Hir, max_len: usize) -> Self {
        Self { hir: Hir::concat(vec![Hir::look(Look::Start), hir, Hir::look(Look::End)]), max_len }
    }

    /// Whether it leaves the choice of letters to the emitter. Hex digits and listed words do not.
    pub fn can_spell(&self) -> bool {
        any_part(&self.hir, &|part| count(part, |c| c.is_ascii_alphabetic()) > 12) || self.admits_other_scripts()
    }

    /// Whether it admits words with white space between them, or text in a script that needs none.
    pub fn can_hold_prose(&self) -> bool {
        let separates = |part: &Hir| count(part, |c| c.is_whitespace() || c.is_control()) > 0;
        self.admits_other_scripts() || (self.can_spell() && any_part(&self.hir, &separates))
    }

    fn admits_other_scripts(&self) -> bool {
        any_part(&self.hir, &|part| match part.kind() {
            HirKind::Class(Class::Bytes(class)) => !class.is_ascii(),
            HirKind::Class(Class::Unicode(class)) => class.iter().map(|range| range.len()).sum::<usize>() > 1000,
            _ => false,
        })
    }
}

fn any_part(hir: &Hir, test: &impl Fn(&Hir) -> bool) -> bool {
    test(hir) || hir.kind().subs().iter().any(|sub| any_part(sub, test))
}

/// How many of a class's characters pass the test. A literal leaves no choice, so it counts as one at most.
fn count(part: &Hir, test: impl Fn(char) -> bool) -> usize {
    match part.kind() {
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).chars().any(test).into(),
        HirKind::Class(Class::Bytes(class)) => {
            class.iter().flat_map(|range| range.start()..=range.end()).filter(|byte| test(char::from(*byte))).count()
        }
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().flat_map(|range| range.start()..=range.end()).filter(|c| test(*c)).count()
        }
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_that_admit_sentences_are_prose() {
        for pattern in [".*", ".+", "[^\"]+", r"\S+", r"[\w ]+", "[ -~]+", r"[a-z]+(\s[a-z]+)*", r"(?u)\w+", "[a-z\t]+"]
        {
            assert!(Shape::parse(pattern, 64).unwrap().can_hold_prose(), "{pattern}");
        }
    }

    #[test]
    fn identifiers_and_listed_words_are_not_prose() {
        for pattern in [r"\w+", "u-[0-9]+", "@[!-9;-~]+:[a-z.]+", "(CREATE|DROP) (TABLE|ROLE)", r"[\d-]+ [\d:]+ UTC"] {
            assert!(!Shape::parse(pattern, 64).unwrap().can_hold_prose(), "{pattern}");
        }
    }

    #[test]
    fn a_pattern_covers_the_whole_value() {
        let language = crate::policy::Language::of(&Shape::parse("a|b", 8).unwrap()).unwrap();
        assert_eq!(
            ["a", "b", "ab", "a\n", "xb"].map(|text| language.admits(text.as_bytes())),
            [true, true, false, false, false]
        );
    }
}
