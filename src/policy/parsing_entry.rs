//! An item of `parse` as people write it, and its translation into the [`Parsing`] that a policy
//! holds.
//!
//! The doc comments on [`ParsingEntry`]'s keys are what editors show. After changing one, write
//! `schemas/editor/schema.json` again.

use regex_automata::meta::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::document::EntryMistake;
use super::key_path::{KeyEntry, KeyPath};
use super::parsing::{Escapes, Parsing, TextFormat, add_group_names, parse_text_pattern};

const MAX_COLUMNS: usize = 256;
/// The most bytes of memory for one compiled pattern. The time for each byte of a line grows with
/// it.
const MAX_COMPILED_BYTES: usize = 256 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ParsingEntry {
    /// The key or path of the string to parse. Without it, the whole line is parsed.
    key: Option<KeyEntry>,
    format: FormatName,
    /// A regular expression for what comes first, and is dropped.
    prefix: Option<String>,
    /// Text that every record has. A line that has it and fits no format is rejected.
    contains: Option<String>,
    /// For pattern: a regular expression with named groups, which must match all of the text.
    pattern: Option<String>,
    /// For csv: the name of each column, in order.
    columns: Option<Vec<String>>,
    /// For csv: further columns that some records have at their end.
    optional_columns: Option<Vec<String>>,
    /// For pairs and csv: what stands between two values.
    separator: Option<String>,
    /// For pairs and pattern: how a value spells special characters.
    escapes: Option<Escapes>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schemars(rename = "Format")]
enum FormatName {
    Json,
    Pairs,
    Csv,
    Url,
    Pattern,
}

impl ParsingEntry {
    /// Checks the entry and fills in its defaults.
    pub(super) fn resolve(&self) -> Result<Parsing, EntryMistake> {
        self.check_refining_keys()?;
        let key = match &self.key {
            Some(key) => key.resolve().map_err(|fix| EntryMistake::new("key", fix))?,
            None => KeyPath::default(),
        };
        if let Some(prefix) = &self.prefix {
            check_prefix(prefix).map_err(|fix| EntryMistake::new("prefix", fix))?;
        }

        Ok(Parsing {
            key,
            format: self.text_format()?,
            prefix: self.prefix.clone(),
            contains: self.contained_text()?,
        })
    }

    fn text_format(&self) -> Result<TextFormat, EntryMistake> {
        match self.format {
            FormatName::Json => Ok(TextFormat::Json),
            FormatName::Url => Ok(TextFormat::Url),
            FormatName::Pairs => self.pairs_format(),
            FormatName::Csv => self.csv_format(),
            FormatName::Pattern => self.pattern_format(),
        }
    }

    fn pairs_format(&self) -> Result<TextFormat, EntryMistake> {
        let separator = self.separator.clone().unwrap_or_else(|| " ".to_owned());
        if separator.is_empty() || separator.contains(['=', '"']) {
            let fix = "a `separator` can't be empty, or have `=` or a quote in it";
            return Err(EntryMistake::new("separator", fix));
        }
        Ok(TextFormat::Pairs {
            separator,
            escapes: self.escapes.unwrap_or(Escapes::Backslash),
        })
    }

    fn csv_format(&self) -> Result<TextFormat, EntryMistake> {
        let separator = match self.separator.as_deref().unwrap_or(",").as_bytes() {
            [byte] if *byte != b'"' => char::from(*byte),
            _ => {
                let fix = "the `separator` of csv is one ASCII character other than a quote";
                return Err(EntryMistake::new("separator", fix));
            }
        };

        let columns = self.columns.clone().unwrap_or_default();
        let optional_columns = self.optional_columns.clone().unwrap_or_default();
        let names = [&columns[..], &optional_columns].concat();
        if columns.is_empty() || names.len() > MAX_COLUMNS {
            let fix =
                format!("format csv needs 1 to {MAX_COLUMNS} `columns`, as in [user, action]");
            return Err(EntryMistake::new("columns", fix));
        }
        for (index, name) in names.iter().enumerate() {
            if names[..index].contains(name) {
                let fix = format!("two columns are named {name}; rename one");
                return Err(EntryMistake::new("columns", fix));
            }
        }

        Ok(TextFormat::Csv {
            separator,
            columns,
            optional_columns,
        })
    }

    fn pattern_format(&self) -> Result<TextFormat, EntryMistake> {
        let pattern = self.pattern.clone().unwrap_or_default();
        let names = group_names(&pattern).map_err(|fix| EntryMistake::new("pattern", fix))?;
        if names.is_empty() {
            let fix = "format pattern needs a `pattern` with named groups, as in '(?<user>[^ ]+)'";
            return Err(EntryMistake::new("pattern", fix));
        }
        Ok(TextFormat::Pattern {
            pattern,
            escapes: self.escapes.unwrap_or(Escapes::None),
        })
    }

    fn contained_text(&self) -> Result<Option<String>, EntryMistake> {
        let Some(text) = &self.contains else {
            return Ok(None);
        };

        if text.is_empty() {
            return Err(EntryMistake::new("contains", "`contains` can't be empty"));
        }
        if self.key.is_none() && self.format == FormatName::Json {
            let fix = "a JSON line is recognised by `match` and `marker`; remove `contains`";
            return Err(EntryMistake::new("contains", fix));
        }
        Ok(Some(text.clone()))
    }

    /// Refuses a key that the format would ignore.
    fn check_refining_keys(&self) -> Result<(), EntryMistake> {
        let allowed: &[&str] = match self.format {
            FormatName::Json | FormatName::Url => &[],
            FormatName::Pairs => &["separator", "escapes"],
            FormatName::Csv => &["separator", "columns", "optional_columns"],
            FormatName::Pattern => &["pattern", "escapes"],
        };
        let keys = [
            ("pattern", self.pattern.is_some()),
            ("columns", self.columns.is_some()),
            ("optional_columns", self.optional_columns.is_some()),
            ("separator", self.separator.is_some()),
            ("escapes", self.escapes.is_some()),
        ];
        EntryMistake::check_effect(&keys, allowed, &format!("format {}", self.format))
    }
}

fn check_prefix(prefix: &str) -> Result<(), String> {
    if group_names(prefix)?.is_empty() {
        return Ok(());
    }
    Err("a prefix is dropped, so it can have no named group; \
         use format pattern, and parse its last group"
        .to_owned())
}

/// The names of a pattern's groups. The error says how to correct the pattern.
fn group_names(pattern: &str) -> Result<Vec<String>, String> {
    let expression = parse_text_pattern(pattern).map_err(|cause| {
        format!("correct the pattern, which is not a valid regular expression: {cause}")
    })?;

    let limit = Regex::config().nfa_size_limit(Some(MAX_COMPILED_BYTES));
    let compiled = Regex::builder()
        .configure(limit)
        .build_from_hir(&expression);
    if compiled.is_err() {
        return Err("the pattern is too large; replace counted repeats with `+`".to_owned());
    }

    let mut names = Vec::new();
    add_group_names(&expression, &mut names);
    Ok(names)
}
