//! A schema as a policy holds it: how to recognise one kind of record, and which fields to keep.
//!
//! These types are part of the policy's stored form. `model` says how they may change.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::field::{Field, FieldType, is_default};
use super::key_path::KeyPath;
use super::parsing::{JSON_LINE, Parsing};

/// One kind of record, with every named type and default resolved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    /// The name, which is also that of the schema's file.
    pub name: String,
    /// What one record stands for.
    pub purpose: String,
    /// The schema's own retention, or else the pipeline's.
    pub retention_days: u32,
    /// A record meets all of these. They are sorted by key.
    #[serde(rename = "match")]
    pub conditions: Vec<Condition>,
    /// The key that marks a line as an audit record. It is the key of one of `conditions`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub marker: Option<KeyPath>,
    /// Where the records lie in an imported document. An empty path means its top.
    #[serde(default, skip_serializing_if = "is_default")]
    pub records: KeyPath,
    /// What becomes of a record that has a bad value or a forbidden key.
    pub on_violation: OnViolation,
    /// The columns in order. Their names differ by more than case, and none lies inside another.
    pub fields: Vec<Field>,
    /// Keys that are known and harmless, and are not stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore: Vec<KeyPath>,
    /// Keys that hold content. No field, condition or ignored key lies inside one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forbid: Vec<KeyPath>,
    /// The fields that together identify a record or an entity. Each of them is required.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unique: Vec<String>,
    /// Whether records are states of an entity, of which the latest counts. If so, `unique` is set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot: bool,
    /// The fields by which auditors look records up, most used first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lookup: Vec<String>,
    /// The field that says when the event happened. It holds one timestamp.
    #[serde(default, skip_serializing_if = "is_default")]
    pub event_time: Option<String>,
    /// The formats of the line and of strings in it. Those of one key are tried in this order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parse: Vec<Parsing>,
}

impl Schema {
    /// The name of the table that holds this schema's rows.
    pub fn table(&self) -> String {
        table_name(&self.name)
    }

    /// The fields that may say when the event happened: `event_time`, or every timestamp if the
    /// schema names none.
    pub fn event_time_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields
            .iter()
            .filter(|field| matches!(field.kind, FieldType::Timestamp { .. }))
            .filter(|field| match &self.event_time {
                Some(name) => field.name == *name,
                None => true,
            })
    }

    /// The formats that the string at `key` may have, in order. An empty path stands for the line,
    /// which always has at least one.
    pub fn parsings_of(&self, key: &KeyPath) -> Vec<&Parsing> {
        let mut parsings: Vec<_> = self.parse.iter().collect();
        parsings.retain(|parsing| parsing.key == *key);
        if parsings.is_empty() && key.0.is_empty() {
            parsings.push(&JSON_LINE);
        }
        parsings
    }

    /// The part of `path` that a JSON line spells out, which ends at the first string that is
    /// parsed.
    pub fn path_in_line(&self, path: &KeyPath) -> KeyPath {
        let keys = self.parse.iter().map(|parsing| &parsing.key);
        let strings = keys.filter(|key| !key.0.is_empty() && key.contains(path));
        strings.min().unwrap_or(path).clone()
    }

    /// Whether every line is a JSON object with nothing before it.
    pub fn has_only_json_lines(&self) -> bool {
        self.parsings_of(&KeyPath::default()) == [&JSON_LINE]
    }

    /// The field that a SQL engine would take `name` to mean. Engines ignore case.
    pub(super) fn field_ignoring_case(&self, name: &str) -> Option<&Field> {
        self.fields
            .iter()
            .find(|field| field.name.eq_ignore_ascii_case(name))
    }
}

/// The name of a schema's table: `shop.refund.v1` gives `shop_refund_v1`.
pub fn table_name(schema: &str) -> String {
    schema.replace(['.', '-'], "_")
}

// What becomes of a record that has a bad value or a forbidden key. A doc comment here would
// change the JSON Schema for editors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnViolation {
    /// Store the row without what is wrong.
    #[default]
    Withhold,
    /// Store a rejection in place of the row.
    Reject,
}

/// Something that a line must hold to be a record of a schema.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    /// Where the value is.
    pub key: KeyPath,
    /// What the value must be.
    pub test: ConditionTest,
}

/// What a condition asks of a value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConditionTest {
    /// It equals one of these, of which there is at least one.
    OneOf(Vec<Scalar>),
    /// It is a string that starts with this, which is not empty.
    Prefix(String),
    /// It is there.
    Present,
    /// It is not there, or is null.
    Absent,
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.test {
            ConditionTest::OneOf(values) => {
                let values: Vec<_> = values
                    .iter()
                    .map(|value| serde_json::json!(value).to_string())
                    .collect();
                write!(f, "{} is {}", self.key, values.join(" or "))
            }
            ConditionTest::Prefix(prefix) => write!(f, "{} starts with {prefix:?}", self.key),
            ConditionTest::Present => write!(f, "{} is present", self.key),
            ConditionTest::Absent => write!(f, "{} is absent", self.key),
        }
    }
}

/// A value that a condition can ask for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    Text(String),
}
