//! The text formats, which cut a line or a string into values.
//!
//! Each takes one pass, or for a pattern a time that is linear in the text, and gives only offsets.
//! Each is anchored at both ends, so text that merely quotes a record is not one. What they find is
//! offered to fields as any JSON value is, and nothing here can admit it.

mod csv;
mod pairs;
mod pattern;
mod url;

use memchr::memmem::Finder;

use self::csv::CsvFormat;
pub(super) use self::pairs::{NextPair, PairsFormat};
use self::pattern::{PatternFormat, Prefix};
use super::raw_value::ValueSpan;
use crate::policy::{Parsing, TextFormat};

/// One item of a schema's `parse`, ready to be tried.
pub(super) struct Parser {
    pub format: CompiledFormat,
    prefix: Option<Prefix>,
    contains: Option<Finder<'static>>,
}

/// The three ways in which values get their names.
pub(super) enum CompiledFormat {
    Json,
    Pairs(PairsFormat),
    Positional(PositionalFormat),
}

/// A format whose values the schema names, in the order of [`TextFormat::value_names`].
pub(super) enum PositionalFormat {
    Csv(CsvFormat),
    Url,
    Pattern(Box<PatternFormat>),
}

impl Parser {
    pub fn new(parsing: &Parsing) -> Self {
        let contains = parsing.contains.as_ref();
        Self {
            format: CompiledFormat::new(&parsing.format),
            prefix: parsing.prefix.as_deref().map(Prefix::new),
            contains: contains.map(|text| Finder::new(text).into_owned()),
        }
    }

    /// Whether the text has what the schema says that every record contains, if it says any.
    #[inline]
    pub fn finds_its_text_in(&self, text: &[u8]) -> Option<bool> {
        Some(self.contains.as_ref()?.find(text).is_some())
    }

    /// Whether the format is JSON with no prefix.
    #[inline]
    pub fn is_bare_json(&self) -> bool {
        matches!(self.format, CompiledFormat::Json) && self.prefix.is_none()
    }

    /// Where the format starts, or `None` if the text lacks the prefix.
    #[inline]
    pub fn after_prefix(&mut self, text: &[u8]) -> Option<usize> {
        match &mut self.prefix {
            Some(prefix) => prefix.end_in(text),
            None => Some(0),
        }
    }
}

impl CompiledFormat {
    fn new(format: &TextFormat) -> Self {
        match format {
            TextFormat::Json => Self::Json,
            TextFormat::Pairs { separator, escapes } => {
                Self::Pairs(PairsFormat::new(separator, *escapes))
            }
            TextFormat::Csv {
                separator, columns, ..
            } => Self::Positional(PositionalFormat::Csv(CsvFormat {
                separator: *separator as u8,
                required_columns: columns.len(),
                names: format.value_names().unwrap_or_default(),
            })),
            TextFormat::Url => Self::Positional(PositionalFormat::Url),
            TextFormat::Pattern { pattern, escapes } => {
                let format = Box::new(PatternFormat::new(pattern, *escapes));
                Self::Positional(PositionalFormat::Pattern(format))
            }
        }
    }
}

impl PositionalFormat {
    /// Whether the text from `start` on has this format. If so, `values` holds each value that the
    /// text has. There must be one place in it for each of the format's names.
    #[inline]
    pub fn cut(&mut self, text: &[u8], start: usize, values: &mut [Option<ValueSpan>]) -> bool {
        values.fill(None);
        match self {
            Self::Csv(format) => format.cut(text, start, values),
            Self::Url => url::cut(text, start, values),
            Self::Pattern(format) => format.cut(text, start, values),
        }
    }
}

/// A format's values with `|` between them, and `?` for one that can't be read.
#[cfg(test)]
fn show(text: &str, values: &[Option<ValueSpan>]) -> String {
    let show_one = |value: &Option<ValueSpan>| match value {
        None => "-".to_owned(),
        Some(value) => match value.within(text.as_bytes()).text() {
            Some(text) => String::from_utf8_lossy(&text).into_owned(),
            None => "?".to_owned(),
        },
    };
    values.iter().map(show_one).collect::<Vec<_>>().join("|")
}
