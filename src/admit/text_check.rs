//! Decides whether a string passes its declared type. No text from a line reaches a column unless
//! it has passed here.
//!
//! A string is stored as it was written only if it is short enough, and either the approved pattern
//! matches all of it or it is a name. Otherwise what is stored is made from the policy or from a
//! number, and holds none of the text.

use std::sync::OnceLock;

use super::verdict::Fault;
use super::{address, credential, name, number};
use crate::policy::{FieldType, MAX_EMAIL_LEN, PatternDfa, StringPattern};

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

/// What is stored for a string that passes.
#[derive(Debug, PartialEq)]
pub(super) enum Spelling {
    /// The string itself, which is UTF-8.
    AsWritten,
    /// An enum's catch-all, or the one spelling of an address or a number.
    Replaced(String),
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

    /// Whether a string that passes may be stored in another spelling.
    pub fn may_replace(&self) -> bool {
        matches!(
            self.kind,
            FieldType::Ip | FieldType::Uint64 | FieldType::Enum { other: Some(_), .. }
        )
    }

    /// Whether a JSON number may stand for the string of its digits.
    pub fn takes_numbers(&self) -> bool {
        matches!(self.kind, FieldType::Uint64 | FieldType::Pseudonym { .. })
    }

    /// Checks a string's decoded bytes. The empty string always passes.
    #[inline]
    pub fn pass(&self, text: &[u8]) -> Result<Spelling, Fault> {
        if text.is_empty() {
            return Ok(Spelling::AsWritten);
        }

        match &self.kind {
            FieldType::Ip => return respell_address(text),
            FieldType::Uint64 => return respell_uint64(text),
            FieldType::Enum { other, .. } if !self.matches_pattern(text) => {
                let other = other.clone().ok_or(Fault::NotListed)?;
                return Ok(Spelling::Replaced(other));
            }
            FieldType::Enum { .. } => {}
            _ => self.pass_as_written(text)?,
        }

        if self.is_open_ended() && credential::is_in(text) {
            return Err(Fault::Credential);
        }
        Ok(Spelling::AsWritten)
    }

    /// Checks the text that joins a list's items. A credential can span a separator, as a JWT does.
    pub fn pass_joined(&self, text: &[u8]) -> Result<(), Fault> {
        if self.is_open_ended() && credential::is_in(text) {
            return Err(Fault::Credential);
        }
        Ok(())
    }

    /// As [`Self::pass`], for a string that is already stored. It doesn't search for credentials,
    /// because their shapes may differ from one release to the next.
    pub fn fits(&self, text: &str) -> bool {
        text.is_empty() || self.pass_as_written(text.as_bytes()).is_ok()
    }

    #[inline]
    fn pass_as_written(&self, text: &[u8]) -> Result<(), Fault> {
        match self.kind {
            FieldType::Name { max_len } => {
                pass_length(text, max_len)?;
                name::pass_name(text)
            }
            FieldType::Email => {
                pass_length(text, MAX_EMAIL_LEN)?;
                name::pass_email(text)
            }
            // `FieldCheck` stores only a pseudonym of what passes this type.
            FieldType::Pseudonym { max_len } => {
                pass_length(text, max_len)?;
                pass_utf8(text)
            }
            FieldType::Pattern { max_len, .. } => {
                pass_length(text, max_len)?;
                pass_utf8(text)?;
                self.pass_pattern(text, Fault::NoMatch)
            }
            _ => self.pass_pattern(text, Fault::WrongType),
        }
    }

    #[inline]
    fn pass_pattern(&self, text: &[u8], fault: Fault) -> Result<(), Fault> {
        if !self.matches_pattern(text) {
            return Err(fault);
        }
        Ok(())
    }

    #[inline]
    fn matches_pattern(&self, text: &[u8]) -> bool {
        self.pattern()
            .is_some_and(|pattern| pattern.dfa.admits(text))
    }

    #[inline]
    fn is_open_ended(&self) -> bool {
        match self.kind {
            FieldType::Name { .. } | FieldType::Email => true,
            FieldType::Pattern { .. } => {
                self.pattern().is_some_and(|pattern| pattern.is_open_ended)
            }
            _ => false,
        }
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
        is_open_ended: pattern.has_many_letters(),
    })
}

#[inline]
fn pass_length(text: &[u8], max_len: usize) -> Result<(), Fault> {
    if text.len() > max_len {
        return Err(Fault::TooLong);
    }
    Ok(())
}

/// Most values are ASCII, which is quicker to check.
#[inline]
fn pass_utf8(text: &[u8]) -> Result<(), Fault> {
    if !text.is_ascii() && str::from_utf8(text).is_err() {
        return Err(Fault::NotUtf8);
    }
    Ok(())
}

#[inline]
fn respell_address(text: &[u8]) -> Result<Spelling, Fault> {
    if address::is_plain_ipv4(text) {
        return Ok(Spelling::AsWritten);
    }
    let address = address::parse(text).ok_or(Fault::WrongType)?;
    Ok(Spelling::of(address.to_string(), text))
}

fn respell_uint64(text: &[u8]) -> Result<Spelling, Fault> {
    let number = u64::try_from(number::whole(text)?).map_err(|_| Fault::OutOfRange)?;
    Ok(Spelling::of(number.to_string(), text))
}

impl Spelling {
    fn of(stored: String, written: &[u8]) -> Self {
        if stored.as_bytes() == written {
            Self::AsWritten
        } else {
            Self::Replaced(stored)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::testing::word_field;

    fn pass(kind: &FieldType, text: &str) -> Result<Spelling, Fault> {
        TextCheck::new(kind).unwrap().pass(text.as_bytes())
    }

    #[test]
    fn a_string_passes_only_if_all_of_it_matches() {
        let kind = word_field().kind;
        assert_eq!(pass(&kind, ""), Ok(Spelling::AsWritten));
        assert_eq!(pass(&kind, "word"), Ok(Spelling::AsWritten));
        assert_eq!(pass(&kind, "a word"), Err(Fault::NoMatch));
        assert_eq!(pass(&kind, "word\n"), Err(Fault::NoMatch));
        assert_eq!(pass(&kind, "overlength"), Err(Fault::TooLong));
    }

    #[test]
    fn an_unlisted_value_is_called_that_however_long_it_is() {
        let listed = |other: Option<&str>| FieldType::Enum {
            values: vec!["ok".into()],
            other: other.map(String::from),
        };
        let replaced = Ok(Spelling::Replaced("other".into()));
        assert_eq!(pass(&listed(None), "declined"), Err(Fault::NotListed));
        assert_eq!(pass(&listed(Some("other")), "declined"), replaced);
        assert_eq!(pass(&listed(Some("other")), "ok"), Ok(Spelling::AsWritten));
    }

    #[test]
    fn a_credential_is_no_name() {
        let path = format!("auth/token/lookup/hvs.{}", "a1B2".repeat(6));
        let kind = FieldType::Name { max_len: 256 };
        assert_eq!(pass(&kind, &path), Err(Fault::Credential));
    }
}
