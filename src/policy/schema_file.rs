//! A schema as people write it, and its translation into the [`Schema`] that a policy holds.
//!
//! The doc comments on the types that derive `JsonSchema` are what editors show. After changing
//! one, write `schemas/editor/schema.json` again.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::document::{Diagnostic, Document};
use super::field::Field;
use super::field_entry::FieldEntry;
use super::key_path::{KeyEntry, KeyPath};
use super::model::check_retention;
use super::named_types::NamedTypes;
use super::parsing::Parsing;
use super::parsing_entry::ParsingEntry;
use super::schema::{Condition, ConditionTest, OnViolation, Scalar, Schema, table_name};
use super::schema_rules::check_consistency;

const MAX_NAME_BYTES: usize = 128;
const MAX_FIELDS: usize = 512;
/// The most items that `parse` may have.
pub const MAX_PARSINGS: usize = 16;

/// One kind of audit record, and the fields of it that may be kept.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "auditsink schema")]
pub struct SchemaFile {
    #[schemars(
        description = "The same as the file's name without `.yaml`. The table has this name \
                       with `.` and `-` as `_`."
    )]
    name: String,
    /// What one record stands for.
    #[serde(default)]
    purpose: String,
    /// The formats of the line and of strings in it. By default, a line is a JSON object.
    #[serde(default)]
    parse: Vec<ParsingEntry>,
    #[schemars(
        description = "What a record must hold: a value, a list of values, `{$prefix: text}`, \
                       `{$present: true}`, `{$present: false}` or nested keys."
    )]
    #[serde(default, rename = "match")]
    conditions: IndexMap<String, Value>,
    #[schemars(
        description = "The `match` key that marks a line as an audit record, or `false`. By \
                       default, the key whose value is `name`."
    )]
    marker: Option<MarkerEntry>,
    /// The path of the object or array that holds the records in an imported document.
    records: Option<KeyEntry>,
    #[serde(default)]
    on_violation: OnViolation,
    /// The columns, by name.
    fields: IndexMap<String, FieldEntry>,
    /// Keys that are known and harmless to see. They are not archived.
    #[serde(default)]
    ignore: Vec<KeyEntry>,
    /// Keys that hold content. One that is present is named in `sink_withheld`.
    #[serde(default)]
    forbid: Vec<KeyEntry>,
    /// The fields that together identify a record or an entity.
    #[serde(default)]
    unique: Vec<String>,
    /// Records are states of the entity that `unique` identifies, and the latest one counts.
    #[serde(default)]
    snapshot: bool,
    /// The fields by which auditors look records up, most used first.
    #[serde(default)]
    lookup: Vec<String>,
    /// The timestamp field that says when the event happened. Legal holds go by it.
    event_time: Option<String>,
    /// Replaces the pipeline's retention for this schema.
    retention_days: Option<u32>,
    /// What `schema test` runs. Examples are not part of the policy.
    #[serde(default)]
    pub(super) examples: Examples,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected one of the `match` keys, or false")]
#[schemars(rename = "Marker")]
enum MarkerEntry {
    Enabled(bool),
    Key(KeyEntry),
}

// The lines that `schema test` runs through a schema.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Examples {
    /// Lines that must be stored with nothing withheld and no unknown key.
    #[serde(default)]
    pub admit: Vec<String>,
    /// Lines that must not be stored whole.
    #[serde(default)]
    pub refuse: Vec<RefusedExample>,
}

/// A line and what must become of it. With no expectation given, anything but a clean row passes.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Refusal")]
pub struct RefusedExample {
    pub line: String,
    /// The row is stored, with exactly these names in `sink_withheld`.
    #[serde(default)]
    pub withheld: Vec<String>,
    /// The row is stored, with this `sink_unknown_fields`.
    #[serde(default)]
    pub unknown: u32,
    /// The line is rejected for this reason.
    pub rejected: Option<String>,
    /// The line is not taken for an audit record.
    #[serde(default)]
    pub noise: bool,
}

impl SchemaFile {
    /// Checks the schema and fills in its defaults. `file` is what it was parsed from.
    pub(super) fn resolve(
        &self,
        file: &Document,
        types: &NamedTypes,
        pipeline_retention_days: u32,
    ) -> Result<Schema, Diagnostic> {
        self.check_name(file)
            .map_err(|fix| file.problem(&["name"], fix))?;
        if !(1..=MAX_FIELDS).contains(&self.fields.len()) {
            return Err(file.problem(&["fields"], format!("list 1 to {MAX_FIELDS} fields")));
        }
        let conditions = self.resolve_conditions(file)?;

        let retention_days = self.retention_days.unwrap_or(pipeline_retention_days);
        check_retention(retention_days).map_err(|fix| file.problem(&["retention_days"], fix))?;

        let marker = self
            .resolve_marker(&conditions)
            .map_err(|fix| file.problem(&["marker"], fix))?;
        let records = match &self.records {
            Some(key) => resolve_path(key, file, "records")?,
            None => KeyPath::default(),
        };

        let parse = self.resolve_parsings(file)?;

        let schema = Schema {
            name: self.name.clone(),
            purpose: self.purpose.trim().to_owned(),
            retention_days,
            conditions,
            marker,
            records,
            on_violation: self.on_violation,
            fields: self.resolve_fields(file, types)?,
            ignore: resolve_paths(&self.ignore, file, "ignore")?,
            forbid: resolve_paths(&self.forbid, file, "forbid")?,
            unique: self.unique.clone(),
            snapshot: self.snapshot,
            lookup: self.lookup.clone(),
            event_time: self.event_time.clone(),
            parse,
        };
        check_consistency(&schema, file)?;
        Ok(schema)
    }

    fn check_name(&self, file: &Document) -> Result<(), String> {
        let name = &self.name;
        let is_allowed =
            |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
        let is_well_formed = name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(is_allowed)
            && name.len() <= MAX_NAME_BYTES;

        if !is_well_formed {
            return Err(format!(
                "a name has up to {MAX_NAME_BYTES} lower-case letters, digits, dots, hyphens and \
                 underscores, and starts with a letter"
            ));
        }
        if table_name(name).starts_with("auditsink_") {
            return Err("names that start with `auditsink` are reserved; choose another".into());
        }
        if file.path.file_stem() != Some(name.as_ref()) {
            return Err(format!(
                "the schema is named {name}, so name its file {name}.yaml"
            ));
        }
        Ok(())
    }

    /// The conditions are sorted, so that their order in the file doesn't change the digest.
    fn resolve_conditions(&self, file: &Document) -> Result<Vec<Condition>, Diagnostic> {
        let mut conditions = Vec::new();
        for (key, value) in &self.conditions {
            add_conditions(vec![key.clone()], value, &mut conditions)
                .map_err(|fix| file.problem(&["match", key], fix))?;
        }
        conditions.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(conditions)
    }

    fn resolve_marker(&self, conditions: &[Condition]) -> Result<Option<KeyPath>, &'static str> {
        const FIX: &str = "`marker` must be one of the `match` keys, or false";
        match &self.marker {
            None => Ok(self.key_that_holds_own_name(conditions)),
            Some(MarkerEntry::Enabled(is_enabled)) if *is_enabled => Err(FIX),
            Some(MarkerEntry::Enabled(_)) => Ok(None),
            Some(MarkerEntry::Key(key)) => {
                let path = key.resolve().map_err(|_| FIX)?;
                let asks_for_it = |condition: &Condition| {
                    condition.key == path && condition.test != ConditionTest::Absent
                };
                if !conditions.iter().any(asks_for_it) {
                    return Err(FIX);
                }
                Ok(Some(path))
            }
        }
    }

    fn key_that_holds_own_name(&self, conditions: &[Condition]) -> Option<KeyPath> {
        let own_name = Scalar::Text(self.name.clone());
        for condition in conditions {
            if let ConditionTest::OneOf(values) = &condition.test
                && values.contains(&own_name)
            {
                return Some(condition.key.clone());
            }
        }
        None
    }

    fn resolve_parsings(&self, file: &Document) -> Result<Vec<Parsing>, Diagnostic> {
        if self.parse.len() > MAX_PARSINGS {
            return Err(file.problem(&["parse"], format!("list up to {MAX_PARSINGS} formats")));
        }

        let mut parsings = Vec::new();
        for (index, entry) in self.parse.iter().enumerate() {
            let parsing = entry.resolve().map_err(|mistake| {
                file.problem(&["parse", &index.to_string(), mistake.key], mistake.fix)
            })?;
            parsings.push(parsing);
        }
        Ok(parsings)
    }

    fn resolve_fields(
        &self,
        file: &Document,
        types: &NamedTypes,
    ) -> Result<Vec<Field>, Diagnostic> {
        let mut fields = Vec::new();
        for (name, entry) in &self.fields {
            let field = entry.resolve(name, types).map_err(|mistake| {
                let fix = format!("{name}: {}", mistake.fix);
                file.problem(&["fields", name, mistake.key], fix)
            })?;
            fields.push(field);
        }
        Ok(fields)
    }
}

/// `section` is the top-level key under which `file` has this path.
fn resolve_path(key: &KeyEntry, file: &Document, section: &str) -> Result<KeyPath, Diagnostic> {
    key.resolve().map_err(|fix| file.problem(&[section], fix))
}

fn resolve_paths(
    keys: &[KeyEntry],
    file: &Document,
    section: &str,
) -> Result<Vec<KeyPath>, Diagnostic> {
    keys.iter()
        .map(|key| resolve_path(key, file, section))
        .collect()
}

/// Adds the conditions that `value` stands for, where `keys` lead to it under `match`. Nested keys
/// give one condition for each innermost value.
fn add_conditions(
    keys: Vec<String>,
    value: &Value,
    conditions: &mut Vec<Condition>,
) -> Result<(), String> {
    let test = match value {
        Value::Object(map) if map.keys().any(|key| key.starts_with('$')) => parse_operator(map)?,
        Value::Object(map) if !map.is_empty() => {
            for (key, inner) in map {
                let mut inner_keys = keys.clone();
                inner_keys.push(key.clone());
                add_conditions(inner_keys, inner, conditions)?;
            }
            return Ok(());
        }
        Value::Array(values) if !values.is_empty() => {
            ConditionTest::OneOf(values.iter().map(parse_scalar).collect::<Result<_, _>>()?)
        }
        value => ConditionTest::OneOf(vec![parse_scalar(value)?]),
    };

    let key = KeyPath::checked(keys)?;
    conditions.push(Condition { key, test });
    Ok(())
}

fn parse_operator(map: &Map<String, Value>) -> Result<ConditionTest, &'static str> {
    if map.len() == 1 {
        if let Some(Value::String(prefix)) = map.get("$prefix")
            && !prefix.is_empty()
        {
            return Ok(ConditionTest::Prefix(prefix.clone()));
        }
        match map.get("$present") {
            Some(Value::Bool(true)) => return Ok(ConditionTest::Present),
            Some(Value::Bool(false)) => return Ok(ConditionTest::Absent),
            _ => {}
        }
    }
    Err("write {$prefix: text}, {$present: true} or {$present: false}")
}

fn parse_scalar(value: &Value) -> Result<Scalar, &'static str> {
    Scalar::deserialize(value)
        .map_err(|_| "match on strings, whole numbers or booleans; quote anything else")
}
