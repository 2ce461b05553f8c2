//! Small policies and values for this folder's unit tests.

use serde_json::{from_value, json};

use super::json::read_value;
use super::raw_value::RawValue;
use crate::policy::{Field, KeyPath, List, Policy, Schema};

/// A path whose keys are joined by dots.
pub fn path(dotted: &str) -> KeyPath {
    KeyPath(dotted.split('.').map(String::from).collect())
}

/// The value that `text` spells.
pub fn json(text: &str) -> RawValue<'_> {
    let text = text.as_bytes();
    read_value(text, 0).ok().unwrap().within(text)
}

/// The field `clerk`, which keeps `actor.id` if it is up to eight small letters.
pub fn word_field() -> Field {
    from_value(json!({
        "name": "clerk",
        "from": ["actor", "id"],
        "type": {"pattern": {"pattern": "[a-z]+", "max_len": 8}},
        "why": "Who acted.",
    }))
    .unwrap()
}

/// The same field as a list column.
pub fn list_of(mut field: Field, max_items: usize, separator: Option<&str>) -> Field {
    field.list = Some(List {
        max_items,
        separator: separator.map(String::from),
        keep_joined: false,
    });
    field
}

/// A schema with the marker `audit` and one field. It ignores `level` and forbids `request.body`.
pub fn schema() -> Schema {
    from_value(json!({
        "name": "shop.v1",
        "purpose": "Tests.",
        "retention_days": 1,
        "match": [{"key": ["audit"], "test": {"one_of": ["shop.v1"]}}],
        "marker": ["audit"],
        "on_violation": "withhold",
        "fields": [word_field()],
        "ignore": [["level"]],
        "forbid": [["request", "body"]],
    }))
    .unwrap()
}

/// A policy with only [`schema`].
pub fn policy() -> Policy {
    from_value(json!({
        "format": 1,
        "lock": "none",
        "retention_days": 1,
        "sources": [],
        "schemas": {"shop.v1": schema()},
    }))
    .unwrap()
}
