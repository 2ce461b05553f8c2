//! A schema as people write it, and its translation into the [`Schema`] that a policy holds.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::document::{Diagnostic, Document, suggest};
use super::field_entry::{FieldEntry, NamedTypes};
use super::model::{Condition, KeyPath, OnViolation, Scalar, Schema, Test};

const MAX_FIELDS: usize = 512;
const MAX_PATH_KEYS: usize = 16;

/// One kind of audit record, and the fields of it that may be kept.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "auditsink schema")]
pub struct SchemaFile {
    /// The same as the file's name without `.yaml`. The table has this name with `.` and `-` as `_`.
    name: String,
    /// What one record stands for.
    #[serde(default)]
    purpose: String,
    /// What a record must hold: a value, a list of values, `{$prefix: text}`, `{$present: true}` or nested keys.
    #[serde(default, rename = "match")]
    conditions: IndexMap<String, Value>,
    /// The `match` key that marks a line as an audit record, or `false`. By default, the key whose value is `name`.
    marker: Option<Marker>,
    /// The path of the object or array that holds the records in an imported document.
    records: Option<Key>,
    #[serde(default)]
    on_violation: OnViolation,
    /// The columns, by name.
    fields: IndexMap<String, FieldEntry>,
    /// Keys that are known and harmless to see. They are not archived.
    #[serde(default)]
    ignore: Vec<Key>,
    /// Keys that hold content. One that is present is named in `sink_withheld`.
    #[serde(default)]
    forbid: Vec<Key>,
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
    pub examples: Examples,
}

/// A literal key, or a list of keys that leads into nested objects.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a key, or a list of keys such as [actor, id]; quote a key that looks like a number"
)]
pub(super) enum Key {
    One(String),
    Path(Vec<String>),
}

impl Key {
    pub(super) fn path(&self) -> Result<KeyPath, String> {
        match self {
            Self::One(key) => Ok(KeyPath(vec![key.clone()])),
            Self::Path(keys) if (1..=MAX_PATH_KEYS).contains(&keys.len()) => {
                Ok(KeyPath(keys.clone()))
            }
            Self::Path(_) => Err(format!("a path needs 1 to {MAX_PATH_KEYS} keys")),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected one of the `match` keys, or false")]
enum Marker {
    Enabled(bool),
    Key(Key),
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Examples {
    /// Lines that must be stored with nothing withheld and no unknown key.
    #[serde(default)]
    pub admit: Vec<String>,
    /// Lines that must not be stored whole.
    #[serde(default)]
    pub refuse: Vec<Refusal>,
}

/// A line and what must become of it. With no expectation given, anything but a clean row passes.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Refusal {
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
    pub(super) fn resolve(
        &self,
        file: &Document,
        types: &NamedTypes,
        retention_days: u32,
    ) -> Result<Schema, Diagnostic> {
        self.check_name(file)?;
        if !(1..=MAX_FIELDS).contains(&self.fields.len()) {
            return Err(file.problem(&["fields"], format!("list 1 to {MAX_FIELDS} fields")));
        }
        let mut conditions = Vec::new();
        for (key, value) in &self.conditions {
            flatten(vec![key.clone()], value, &mut conditions)
                .map_err(|fix| file.problem(&["match", key], fix))?;
        }
        conditions.sort_by(|a, b| a.key.cmp(&b.key));
        let fields = self.fields.iter().map(|(name, entry)| {
            entry.resolve(name, types).map_err(|(key, fix)| {
                file.problem(&["fields", name, key], format!("{name}: {fix}"))
            })
        });
        let paths = |list: &str, keys: &[Key]| -> Result<Vec<KeyPath>, Diagnostic> {
            keys.iter()
                .map(|key| key.path().map_err(|fix| file.problem(&[list], fix)))
                .collect()
        };
        let schema = Schema {
            name: self.name.clone(),
            purpose: self.purpose.trim().to_owned(),
            retention_days: super::pipeline_file::check_retention(
                self.retention_days.unwrap_or(retention_days),
            )
            .map_err(|fix| file.problem(&["retention_days"], fix))?,
            marker: self
                .marker(&conditions)
                .map_err(|fix| file.problem(&["marker"], fix))?,
            conditions,
            records: paths("records", self.records.as_slice())?
                .pop()
                .unwrap_or_default(),
            on_violation: self.on_violation,
            fields: fields.collect::<Result<_, _>>()?,
            ignore: paths("ignore", &self.ignore)?,
            forbid: paths("forbid", &self.forbid)?,
            unique: self.unique.clone(),
            snapshot: self.snapshot,
            lookup: self.lookup.clone(),
            event_time: self.event_time.clone(),
        };
        check_columns(&schema, file)?;
        check_overlaps(&schema, file)?;
        Ok(schema)
    }

    fn check_name(&self, file: &Document) -> Result<(), Diagnostic> {
        let name = &self.name;
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
        let fix = if !name.starts_with(|c: char| c.is_ascii_lowercase())
            || !name.chars().all(allowed)
            || name.len() > 128
        {
            "a name has up to 128 lower-case letters, digits, dots, hyphens and underscores, and starts with a letter"
                .into()
        } else if super::table_name(name).starts_with("auditsink_") {
            "names that start with `auditsink` are reserved; choose another".into()
        } else if file.path.file_stem() != Some(name.as_ref()) {
            format!("the schema is named {name}, so name its file {name}.yaml")
        } else {
            return Ok(());
        };
        Err(file.problem(&["name"], fix))
    }

    fn marker(&self, conditions: &[Condition]) -> Result<Option<KeyPath>, String> {
        let own_name = Scalar::Text(self.name.clone());
        let names_schema =
            |c: &&Condition| matches!(&c.test, Test::OneOf(values) if values.contains(&own_name));
        match &self.marker {
            None => Ok(conditions
                .iter()
                .find(names_schema)
                .map(|condition| condition.key.clone())),
            Some(Marker::Enabled(false)) => Ok(None),
            Some(Marker::Key(key))
                if conditions.iter().any(|c| key.path().as_ref() == Ok(&c.key)) =>
            {
                key.path().map(Some)
            }
            Some(_) => Err("`marker` must be one of the `match` keys, or false".into()),
        }
    }
}

fn flatten(
    keys: Vec<String>,
    value: &Value,
    conditions: &mut Vec<Condition>,
) -> Result<(), String> {
    let scalar = |value| {
        Scalar::deserialize(value)
            .map_err(|_| "match on strings, whole numbers or booleans; quote anything else")
    };
    let test = match value {
        Value::Object(map) if map.keys().any(|key| key.starts_with('$')) => {
            match (map.len(), map.get("$prefix"), map.get("$present")) {
                (1, Some(Value::String(prefix)), _) if !prefix.is_empty() => {
                    Test::Prefix(prefix.clone())
                }
                (1, _, Some(Value::Bool(true))) => Test::Present,
                _ => return Err("write either {$prefix: text} or {$present: true}".into()),
            }
        }
        Value::Object(map) if !map.is_empty() => {
            let mut nested = map
                .iter()
                .map(|(key, value)| ([&keys[..], std::slice::from_ref(key)].concat(), value));
            return nested.try_for_each(|(keys, value)| flatten(keys, value, conditions));
        }
        Value::Array(values) if !values.is_empty() => {
            Test::OneOf(values.iter().map(scalar).collect::<Result<_, _>>()?)
        }
        value => Test::OneOf(vec![scalar(value)?]),
    };
    conditions.push(Condition {
        key: Key::Path(keys).path()?,
        test,
    });
    Ok(())
}

fn check_columns(schema: &Schema, file: &Document) -> Result<(), Diagnostic> {
    let names = || schema.fields.iter().map(|field| field.name.as_str());
    for (index, name) in names().enumerate() {
        if let Some(twin) = names()
            .take(index)
            .find(|other| other.eq_ignore_ascii_case(name))
        {
            let fix = format!(
                "SQL engines can't tell {name} from {twin}; rename one, and give its key in `from`"
            );
            return Err(file.problem(&["fields", name], fix));
        }
    }
    for (key, listed) in [("unique", &schema.unique), ("lookup", &schema.lookup)] {
        if let Some(name) = listed
            .iter()
            .find(|name| !names().any(|field| field == *name))
        {
            return Err(file.problem(
                &[key],
                format!("`{name}` is not in `fields`{}", suggest(name, names())),
            ));
        }
    }
    if let Some(field) = schema
        .fields
        .iter()
        .find(|field| schema.unique.contains(&field.name) && !field.required)
    {
        let fix = format!(
            "{} identifies a record, so give it `required: true`",
            field.name
        );
        return Err(file.problem(&["unique"], fix));
    }
    if let Some(name) = &schema.event_time
        && schema.event_time_fields().all(|field| field.list.is_some())
    {
        let fix = format!(
            "`{name}` is not a field that holds one timestamp{}",
            suggest(name, names().filter(|n| n != name))
        );
        return Err(file.problem(&["event_time"], fix));
    }
    if schema.snapshot && schema.unique.is_empty() {
        return Err(file.problem(
            &["snapshot"],
            "a snapshot needs `unique`, to say what it is a snapshot of",
        ));
    }
    Ok(())
}

/// A key has one fate. Only an ignored object may have fields or forbidden keys inside it.
fn check_overlaps(schema: &Schema, file: &Document) -> Result<(), Diagnostic> {
    let kept = schema.fields.iter().map(|field| (&field.from, "a field"));
    let matched = schema
        .conditions
        .iter()
        .map(|condition| (&condition.key, "a `match` key"));
    let ignored = schema.ignore.iter().map(|path| (path, "ignored"));
    for (path, role) in kept.clone().chain(matched).chain(ignored) {
        if let Some(index) = schema
            .forbid
            .iter()
            .position(|forbidden| forbidden.contains(path))
        {
            let fix = format!(
                "{} is forbidden, but {path} is {role}; remove one of them",
                schema.forbid[index]
            );
            return Err(file.problem(&["forbid", &index.to_string()], fix));
        }
    }
    for field in &schema.fields {
        if let Some(index) = schema.ignore.iter().position(|path| *path == field.from) {
            let fix = format!(
                "{} is both ignored and a field; remove one of them",
                field.from
            );
            return Err(file.problem(&["ignore", &index.to_string()], fix));
        }
        if let Some((outer, _)) = kept
            .clone()
            .find(|(outer, _)| **outer != field.from && outer.contains(&field.from))
        {
            let fix = format!(
                "{} lies inside {outer}, which is a field itself; remove one of them",
                field.from
            );
            return Err(file.problem(&["fields", &field.name], fix));
        }
    }
    Ok(())
}
