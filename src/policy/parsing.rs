//! How a whole line, or one string in a record, is cut into named values.
//!
//! A string that is parsed becomes an object at its own path, so fields and conditions reach into
//! it as into any other. Parsing only finds values. A field's type still decides what is stored.
//!
//! These types are part of the policy's stored form. `model` says how they may change.

use std::fmt;

use regex_syntax::hir::{Hir, HirKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::field::is_default;
use super::key_path::KeyPath;
use super::string_pattern::parse_expression;

/// The values that a URL is cut into. Its user, its password and its fragment are not among them.
pub const URL_PARTS: [&str; 5] = ["scheme", "host", "port", "path", "query"];

/// One format that a line or a string may have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parsing {
    /// Where the string is. An empty path stands for the whole line.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: KeyPath,
    /// The format of what follows the prefix.
    pub format: TextFormat,
    /// A regular expression for what comes first, and is dropped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefix: Option<String>,
    /// Text that is in every record of this format. A line that has it and fits no format is
    /// rejected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub contains: Option<String>,
}

/// What a line is if its schema declares no format for it.
pub static JSON_LINE: Parsing = Parsing {
    key: KeyPath(Vec::new()),
    format: TextFormat::Json,
    prefix: None,
    contains: None,
};

/// A way to write named values as text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TextFormat {
    /// One JSON object.
    Json,
    /// `key=value` pairs.
    Pairs { separator: String, escapes: Escapes },
    /// One CSV record. It has all of `columns`, and may go on with any first few of
    /// `optional_columns`.
    Csv {
        separator: char,
        columns: Vec<String>,
        optional_columns: Vec<String>,
    },
    /// A URL, or the path and query of one.
    Url,
    /// A regular expression that matches all of the text. Its named groups are the values.
    Pattern { pattern: String, escapes: Escapes },
}

/// How a value spells the characters that would otherwise end it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Escapes {
    /// Every byte stands for itself.
    None,
    /// `\"`, `\\`, `\n`, `\x2F`, `\u00e9` and the like.
    Backslash,
    /// Only `\"`. Any other backslash stands for itself.
    Quote,
    /// `%2F`, and `+` for a space, as in a query string.
    Url,
}

impl TextFormat {
    /// The names of its values in order, or `None` if the text itself names them.
    pub fn value_names(&self) -> Option<Vec<String>> {
        match self {
            Self::Json | Self::Pairs { .. } => None,
            Self::Csv {
                columns,
                optional_columns,
                ..
            } => Some([&columns[..], optional_columns].concat()),
            Self::Url => Some(URL_PARTS.map(String::from).to_vec()),
            Self::Pattern { pattern, .. } => {
                let mut names = Vec::new();
                if let Ok(expression) = parse_text_pattern(pattern) {
                    add_group_names(&expression, &mut names);
                }
                Some(names)
            }
        }
    }
}

/// Parses the regular expression of a `prefix` or of a pattern format, in which a dot matches any
/// byte. The error says what is wrong with it.
pub fn parse_text_pattern(pattern: &str) -> Result<Hir, String> {
    parse_expression(&format!("(?s){pattern}"))
}

/// Adds the names of the expression's groups, from left to right.
pub(super) fn add_group_names(expression: &Hir, names: &mut Vec<String>) {
    if let HirKind::Capture(group) = expression.kind()
        && let Some(name) = &group.name
    {
        names.push(name.to_string());
    }
    for inner in expression.kind().subs() {
        add_group_names(inner, names);
    }
}

/// The format in a reviewer's words, as in "message as a URL".
impl fmt::Display for Parsing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.key.0.is_empty() {
            write!(f, "the line as {}", self.format)?;
        } else {
            write!(f, "{} as {}", self.key, self.format)?;
        }

        if let Some(prefix) = &self.prefix {
            write!(f, ", after a prefix that matches `{prefix}`")?;
        }
        if let Some(text) = &self.contains {
            write!(f, ", if it contains {text:?}")?;
        }
        Ok(())
    }
}

impl fmt::Display for TextFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Json => f.write_str("a JSON object"),
            Self::Pairs { separator, escapes } => {
                write!(f, "key=value pairs separated by {separator:?}, {escapes}")
            }
            Self::Csv {
                separator,
                columns,
                optional_columns,
            } => {
                let columns = columns.join(", ");
                write!(f, "CSV separated by {separator:?}, with columns {columns}")?;
                if !optional_columns.is_empty() {
                    write!(f, ", and perhaps {}", optional_columns.join(", "))?;
                }
                Ok(())
            }
            Self::Url => f.write_str("a URL, without its user, password or fragment"),
            Self::Pattern { pattern, escapes } => {
                // A long pattern is written over several lines.
                let lines: Vec<_> = pattern.lines().map(str::trim_start).collect();
                write!(f, "the named groups of `{}`, {escapes}", lines.join(" "))
            }
        }
    }
}

impl fmt::Display for Escapes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "with no escapes",
            Self::Backslash => "with backslash escapes",
            Self::Quote => "with only quotes escaped",
            Self::Url => "with a query string's escapes",
        })
    }
}
