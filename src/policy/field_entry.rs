//! A field and a named type as people write them.

use std::collections::BTreeMap;
use std::path::Path;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::document::{Diagnostic, Document, suggest};
use super::model::{Field, FieldType, KeyPath, List, Unit};
use super::schema_file::Key;
use super::shape::StringPattern;

const MAX_ITEMS: usize = 256;

/// Each built-in type, with the keys that refine it.
const BUILT_IN: [(&str, &[&str]); 11] = [
    ("bool", &[]),
    ("int", &["min", "max", "quoted"]),
    ("float", &["quoted"]),
    ("timestamp", &["unit"]),
    ("duration", &["unit"]),
    ("count", &[]),
    ("enum", &["values"]),
    ("uuid", &[]),
    ("sha256", &[]),
    ("ip", &[]),
    ("pattern", &["pattern", "max_len"]),
];

/// The key that is wrong, and the fix.
type Mistake = (&'static str, String);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FieldEntry {
    /// bool, int, float, timestamp, duration, count, enum, uuid, sha256, ip, pattern, or a name from a
    /// `*.patterns.yaml` file beside the schema.
    #[serde(rename = "type")]
    kind: String,
    /// Why the field is kept. Reviewers and auditors read this.
    #[serde(default)]
    why: String,
    /// The key or path that holds the value. By default, the field's name.
    from: Option<Key>,
    /// A record without a valid value here is rejected. Require only what identifies a record.
    #[serde(default)]
    required: bool,
    /// The value identifies a person, or can be linked to one.
    #[serde(default)]
    personal: bool,
    /// Store a keyed hash in place of this personal string.
    #[serde(default)]
    pseudonym: bool,
    /// The key was not seen in the emitter's code or output.
    #[serde(default)]
    proposed: bool,
    /// For a field whose name says secret: why its value is safe to keep. Reviewers read this.
    not_secret: Option<String>,
    list: Option<List>,
    /// For enum: every allowed string.
    values: Option<Vec<String>>,
    /// For pattern: a regular expression that the whole value must match.
    pattern: Option<String>,
    /// For pattern: the longest value, in bytes.
    max_len: Option<usize>,
    /// For int: the lowest value.
    min: Option<i64>,
    /// For int: the highest value.
    max: Option<i64>,
    /// For int and float: also accept the number written as a string.
    quoted: Option<bool>,
    /// For duration: the unit stored. For duration and timestamp: the unit of a bare number.
    unit: Option<Unit>,
}

/// A platform's format, which fields use as their `type`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedPattern {
    /// A regular expression that the whole value must match.
    pattern: String,
    /// The longest value, in bytes.
    max_len: usize,
}

pub type PatternsFile = IndexMap<String, NamedPattern>;

pub(super) struct NamedTypes(BTreeMap<String, FieldType>);

impl NamedTypes {
    /// Reads every `*.patterns.yaml` in a folder of schemas.
    pub(super) fn load(folder: &Path) -> Result<Self, Diagnostic> {
        let mut types = BTreeMap::new();
        for path in super::load::yaml_files(folder)?
            .iter()
            .filter(|path| is_patterns_file(path))
        {
            let file = Document::read(path)?;
            for (name, named) in file.parse::<PatternsFile>()? {
                let kind = pattern(named.pattern, named.max_len)
                    .map_err(|(key, fix)| file.problem(&[&name, key], fix))?;
                if BUILT_IN.iter().any(|known| known.0 == name)
                    || types.insert(name.clone(), kind).is_some()
                {
                    return Err(file.problem(
                        &[&name],
                        format!("there is already a type named {name}; rename this one"),
                    ));
                }
            }
        }
        Ok(Self(types))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &FieldType)> {
        self.0.iter()
    }
}

pub(super) fn is_patterns_file(path: &Path) -> bool {
    path.to_string_lossy().ends_with(".patterns.yaml")
}

fn pattern(pattern: String, max_len: usize) -> Result<FieldType, Mistake> {
    match StringPattern::parse(&pattern, max_len) {
        Ok(_) => Ok(FieldType::Pattern { pattern, max_len }),
        Err(cause) => Err((
            "pattern",
            format!("correct the pattern, which is not a valid regular expression: {cause}"),
        )),
    }
}

impl FieldEntry {
    pub(super) fn resolve(&self, name: &str, types: &NamedTypes) -> Result<Field, Mistake> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        if name.is_empty() || name.len() > 128 || !name.chars().all(allowed) {
            return Err((
                "",
                "name a column with up to 128 letters, digits and `_.-`, and give its key in `from`".into(),
            ));
        }
        if name.to_ascii_lowercase().starts_with("sink_") {
            return Err((
                "",
                "`sink_` names are reserved for provenance; rename it, and give its key in `from`"
                    .into(),
            ));
        }
        let kind = self.kind(types)?;
        let is_string = StringPattern::of(&kind).is_some();
        if self.pseudonym && !(self.personal && is_string) {
            return Err((
                "pseudonym",
                "a pseudonym needs `personal: true` and a string type".into(),
            ));
        }
        match &self.list {
            Some(_) if kind == FieldType::Count => {
                return Err(("list", "a count is one number; remove `list`".into()));
            }
            Some(list) if !(1..=MAX_ITEMS).contains(&list.max_items) => {
                return Err(("list", format!("set `max_items` from 1 to {MAX_ITEMS}")));
            }
            Some(List {
                separator: Some(separator),
                ..
            }) if separator.is_empty() || !is_string => {
                return Err((
                    "list",
                    "a `separator` needs a string type, and can't be empty".into(),
                ));
            }
            Some(List {
                separator: None,
                keep_joined: true,
                ..
            }) => {
                return Err(("list", "`keep_joined` needs a `separator`".into()));
            }
            _ => {}
        }
        let not_secret = self.not_secret.as_deref().map(str::trim);
        if not_secret.is_some_and(|reason| !reason.contains(char::is_whitespace)) {
            return Err((
                "not_secret",
                "give `not_secret` a sentence that says why the value is safe to keep".into(),
            ));
        }
        let from = self
            .from
            .as_ref()
            .map_or(Ok(KeyPath(vec![name.to_owned()])), Key::path);
        Ok(Field {
            name: name.to_owned(),
            from: from.map_err(|fix| ("from", fix))?,
            kind,
            list: self.list.clone(),
            required: self.required,
            personal: self.personal,
            pseudonym: self.pseudonym,
            proposed: self.proposed,
            not_secret: not_secret.map(str::to_owned),
            why: self.why.trim().to_owned(),
        })
    }

    fn kind(&self, types: &NamedTypes) -> Result<FieldType, Mistake> {
        let needs = |key: &'static str, example: &str| {
            (key, format!("type {} needs `{key}: {example}`", self.kind))
        };
        let quoted = self.quoted.unwrap_or(false);
        let kind = match self.kind.as_str() {
            "bool" => FieldType::Bool,
            "int" => match (self.min.unwrap_or(i64::MIN), self.max.unwrap_or(i64::MAX)) {
                (min, max) if min > max => {
                    return Err(("min", "`min` is above `max`; swap them".into()));
                }
                (min, max) => FieldType::Int { min, max, quoted },
            },
            "float" => FieldType::Float { quoted },
            "timestamp" => FieldType::Timestamp { unit: self.unit },
            "duration" => FieldType::Duration {
                unit: self.unit.ok_or_else(|| needs("unit", "ms"))?,
            },
            "count" => FieldType::Count,
            "enum" => FieldType::Enum {
                values: self
                    .values
                    .clone()
                    .filter(|all| !all.is_empty())
                    .ok_or_else(|| needs("values", "[a, b]"))?,
            },
            "uuid" => FieldType::Uuid,
            "sha256" => FieldType::Sha256,
            "ip" => FieldType::Ip,
            // The review reports a missing bound, together with whatever else is wrong.
            "pattern" => pattern(
                self.pattern
                    .clone()
                    .ok_or_else(|| needs("pattern", "'[a-z0-9-]+'"))?,
                self.max_len.unwrap_or(usize::MAX),
            )?,
            "string" | "str" | "text" => {
                return Err((
                    "type",
                    "there is no free-text type; use enum, or pattern with a `max_len`".into(),
                ));
            }
            other => types.0.get(other).cloned().ok_or_else(|| {
                let built_in = BUILT_IN.map(|known| known.0);
                let near = suggest(
                    other,
                    built_in
                        .into_iter()
                        .chain(types.0.keys().map(String::as_str)),
                );
                (
                    "type",
                    format!(
                        "unknown type `{other}`{near}; use {}, or a named pattern",
                        built_in.join(", ")
                    ),
                )
            })?,
        };
        let takes = BUILT_IN
            .iter()
            .find(|known| known.0 == self.kind)
            .map_or(&[][..], |known| known.1);
        let given = [
            ("values", self.values.is_some()),
            ("pattern", self.pattern.is_some()),
            ("max_len", self.max_len.is_some()),
            ("min", self.min.is_some()),
            ("max", self.max.is_some()),
            ("quoted", self.quoted.is_some()),
            ("unit", self.unit.is_some()),
        ];
        match given
            .into_iter()
            .find(|(key, is_given)| *is_given && !takes.contains(key))
        {
            Some((key, _)) => Err((
                key,
                format!("`{key}` has no effect on type {}; remove it", self.kind),
            )),
            None => Ok(kind),
        }
    }
}
