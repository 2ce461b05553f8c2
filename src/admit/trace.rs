//! What a `match` condition leaves in a text that doesn't fit its format.
//!
//! A record behind a prefix or a colour code, or with a stray quote, can't be parsed. It still has
//! the key or the value that its schema matches, written as its format writes them. A diagnostic
//! that quotes a user may have them too, so a trace can only lead to a rejection, never to a row.

use std::sync::OnceLock;

use regex_automata::meta::Regex;
use regex_syntax::escape;

use super::byte_regex;
use crate::policy::{ConditionTest, Scalar, TextFormat};

/// Any number of a terminal's colour codes.
const COLOURS: &str = r"(?:\x1b\[[0-9;]*m)*";
/// In any format, a value ends at a quote, at a colour code or at the end of the line.
const USUAL_END: &str = r#"["\x1b\r]|$"#;

/// How one condition shows in one format.
pub(super) struct Trace {
    pattern: String,
    /// This is compiled on first use, since most logs have no broken text.
    regex: OnceLock<Option<Regex>>,
}

impl Trace {
    /// `keys` lead from the text to the condition's value. With no `test`, the key alone is the
    /// trace. It returns `None` if the format shows nothing of the condition.
    pub fn of(format: &TextFormat, keys: &[String], test: Option<&ConditionTest>) -> Option<Self> {
        if test == Some(&ConditionTest::Absent) {
            return None;
        }

        let value_before = |end: &str| value_pattern(test?, &format!("{USUAL_END}|{end}"));
        let pattern = match format {
            TextFormat::Json => {
                let key = escape(keys.last()?);
                let value = value_before(r"[\s,}]").unwrap_or_default();
                format!(r#""{key}"{COLOURS}\s*{COLOURS}:{COLOURS}\s*{COLOURS}"?{value}"#)
            }
            TextFormat::Pairs { separator, .. } => {
                let key = escape(keys.first()?);
                let value =
                    value_before(&format!(r"\s|\\|{}", escape(separator))).unwrap_or_default();
                // The pair's value may be parsed in its turn, and then the traced one is inside it.
                let before_value = if keys.len() == 1 { "\"?" } else { ".*" };
                format!(r"(?:^|[^\w.-]){COLOURS}{key}{COLOURS}={COLOURS}{before_value}{value}")
            }
            TextFormat::Csv { separator, .. } if keys.len() == 1 => {
                let separator = escape(&separator.to_string());
                let value = value_before(&separator)?;
                let first_value = value_pattern(test?, &format!("\"?{separator}"))?;
                format!(r#"{separator}"?{value}|(?:^|\s){COLOURS}"?{first_value}"#)
            }
            TextFormat::Csv { .. } | TextFormat::Url | TextFormat::Pattern { .. } => return None,
        };
        Some(Self {
            pattern,
            regex: OnceLock::new(),
        })
    }

    /// Whether the text has the trace anywhere.
    pub fn is_in(&self, text: &[u8]) -> bool {
        let regex = self
            .regex
            .get_or_init(|| byte_regex::compile(&self.pattern));
        regex.as_ref().is_some_and(|regex| regex.is_match(text))
    }
}

/// A pattern for the values that pass, unless any value does. `end` is one for what follows a whole
/// value.
fn value_pattern(test: &ConditionTest, end: &str) -> Option<String> {
    let values = match test {
        ConditionTest::OneOf(values) => values,
        ConditionTest::Prefix(prefix) => return Some(escape(prefix)),
        ConditionTest::Present | ConditionTest::Absent => return None,
    };

    let spell = |value: &Scalar| match value {
        Scalar::Text(text) => escape(text),
        Scalar::Bool(value) => value.to_string(),
        Scalar::Int(number) => escape(&number.to_string()),
    };
    let choices: Vec<String> = values.iter().map(spell).collect();
    Some(format!("(?:{})(?:{end})", choices.join("|")))
}
