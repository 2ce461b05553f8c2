//! A field as people write it, and its translation into the [`Field`] that a policy holds.
//!
//! The doc comments on [`FieldEntry`]'s keys are what editors show. After changing one, write
//! `schemas/editor/schema.json` again.

use schemars::JsonSchema;
use serde::Deserialize;

use super::document::EntryMistake;
use super::field::{Field, FieldType, List, Unit};
use super::key_path::{KeyEntry, KeyPath, PathEntry, Take};
use super::named_types::{NamedTypes, pattern_type, refining_keys};
use crate::time_text;

const MAX_NAME_BYTES: usize = 128;
const MAX_ITEMS: usize = 256;
/// The `max_len` of a name or a pseudonym that gives none.
const DEFAULT_MAX_LEN: usize = 256;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FieldEntry {
    #[schemars(
        description = "bool, int, uint64, float, timestamp, duration, count, present, enum, uuid, \
                       sha256, ip, name, email, pattern, pseudonym, or a name from a \
                       `*.patterns.yaml` file beside the schema."
    )]
    #[serde(rename = "type")]
    kind: String,
    /// Why the field is kept. Reviewers and auditors read this.
    #[serde(default)]
    why: String,
    /// The key or path that holds the value. By default, the field's name.
    from: Option<PathEntry>,
    /// The key or path to read if there is no valid value at `from`.
    fallback: Option<KeyEntry>,
    /// Store nothing if the record has a value at this key or path.
    unless: Option<KeyEntry>,
    /// What the emitter writes where it has no value, such as "-".
    null_if: Option<StringsEntry>,
    /// A record without a valid value here is rejected. Require only what identifies a record.
    #[serde(default)]
    required: bool,
    /// The value identifies a person, or can be linked to one.
    #[serde(default)]
    personal: bool,
    /// Store a keyed hash in place of this personal string or number.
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
    /// For enum: what is stored in place of any string that is not listed.
    other: Option<String>,
    /// For pattern: a regular expression that the whole value must match.
    pattern: Option<String>,
    /// For pattern, name and pseudonym: the longest value, in bytes.
    max_len: Option<usize>,
    /// For int: the lowest value.
    min: Option<i64>,
    /// For int: the highest value.
    max: Option<i64>,
    /// For int and float: also accept the number written as a string.
    quoted: Option<bool>,
    /// For duration: the unit stored. For duration and timestamp: the unit of a bare number.
    unit: Option<Unit>,
    /// For timestamp: the zone of a time that names none, such as UTC or Europe/Paris.
    zone: Option<String>,
}

/// One string, or several.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string in quotes, or a list of them")]
#[schemars(rename = "Strings")]
enum StringsEntry {
    One(String),
    Several(Vec<String>),
}

impl FieldEntry {
    /// Checks the entry and fills in its defaults.
    pub(super) fn resolve(&self, name: &str, types: &NamedTypes) -> Result<Field, EntryMistake> {
        check_column_name(name).map_err(|fix| EntryMistake::new("", fix))?;
        let kind = self.field_type(types)?;
        self.check_refining_keys(types)?;

        let pseudonym = self.pseudonym || matches!(kind, FieldType::Pseudonym { .. });
        let is_number = matches!(kind, FieldType::Int { .. } | FieldType::Float { .. });
        if pseudonym && !(self.personal && (kind.is_text() || is_number)) {
            let fix = "a pseudonym needs `personal: true`, and a type of string or number";
            return Err(EntryMistake::new("pseudonym", fix));
        }
        if let Some(list) = &self.list {
            check_list(list, &kind).map_err(|fix| EntryMistake::new("list", fix))?;
        }

        let not_secret = self.not_secret.as_deref().map(str::trim);
        if not_secret.is_some_and(|reason| !reason.contains(char::is_whitespace)) {
            let fix = "give `not_secret` a sentence that says why the value is safe to keep";
            return Err(EntryMistake::new("not_secret", fix));
        }

        let (from, items) = match &self.from {
            Some(path) => path
                .resolve()
                .map_err(|fix| EntryMistake::new("from", fix))?,
            None => (KeyPath(vec![name.to_owned()]), Vec::new()),
        };
        let fallback = self.fallback.as_ref().map(KeyEntry::resolve).transpose();
        let unless = self.unless.as_ref().map(KeyEntry::resolve).transpose();
        let null_if = match &self.null_if {
            Some(StringsEntry::One(text)) => vec![text.clone()],
            Some(StringsEntry::Several(texts)) => texts.clone(),
            None => Vec::new(),
        };

        let field = Field {
            name: name.to_owned(),
            from,
            items,
            fallback: fallback.map_err(|fix| EntryMistake::new("fallback", fix))?,
            unless: unless.map_err(|fix| EntryMistake::new("unless", fix))?,
            null_if,
            kind,
            list: self.list.clone(),
            required: self.required,
            personal: self.personal,
            pseudonym,
            proposed: self.proposed,
            not_secret: not_secret.map(str::to_owned),
            why: self.why.trim().to_owned(),
        };
        check_way_to_value(&field)?;
        Ok(field)
    }

    fn field_type(&self, types: &NamedTypes) -> Result<FieldType, EntryMistake> {
        if types.has(&self.kind) {
            return types
                .find(&self.kind)
                .map_err(|fix| EntryMistake::new("type", fix));
        }

        let quoted = self.quoted.unwrap_or(false);
        let max_len = self.max_len.unwrap_or(DEFAULT_MAX_LEN);
        match self.kind.as_str() {
            "bool" => Ok(FieldType::Bool),
            "int" => {
                let min = self.min.unwrap_or(i64::MIN);
                let max = self.max.unwrap_or(i64::MAX);
                if min > max {
                    return Err(EntryMistake::new("min", "`min` is above `max`; swap them"));
                }
                Ok(FieldType::Int { min, max, quoted })
            }
            "float" => Ok(FieldType::Float { quoted }),
            "uint64" => Ok(FieldType::Uint64),
            "timestamp" => self.timestamp_type(),
            "duration" => match self.unit {
                Some(unit) => Ok(FieldType::Duration { unit }),
                None => Err(self.missing_key("unit", "ms")),
            },
            "count" => Ok(FieldType::Count),
            "enum" => match self.values.clone() {
                Some(values) if !values.is_empty() => Ok(FieldType::Enum {
                    values,
                    other: self.other.clone(),
                }),
                _ => Err(self.missing_key("values", "[a, b]")),
            },
            "uuid" => Ok(FieldType::Uuid),
            "sha256" => Ok(FieldType::Sha256),
            "ip" => Ok(FieldType::Ip),
            "name" => Ok(FieldType::Name { max_len }),
            "email" => Ok(FieldType::Email),
            "present" => Ok(FieldType::Present),
            "pseudonym" => Ok(FieldType::Pseudonym { max_len }),
            "pattern" => {
                let Some(pattern) = self.pattern.clone() else {
                    return Err(self.missing_key("pattern", "'[a-z0-9-]+'"));
                };
                // The review reports a missing bound, together with whatever else is wrong.
                let max_len = self.max_len.unwrap_or(usize::MAX);
                pattern_type(pattern, max_len).map_err(|fix| EntryMistake::new("pattern", fix))
            }
            "string" | "str" | "text" => {
                let fix = "there is no free-text type; use enum, name, or pattern with a `max_len`";
                Err(EntryMistake::new("type", fix))
            }
            other => types
                .find(other)
                .map_err(|fix| EntryMistake::new("type", fix)),
        }
    }

    fn timestamp_type(&self) -> Result<FieldType, EntryMistake> {
        if let Some(zone) = &self.zone
            && time_text::zone_named(zone).is_none()
        {
            let fix = format!(
                "there is no zone {zone}; write UTC, a name such as Europe/Paris, or an offset \
                 such as \"+01:00\""
            );
            return Err(EntryMistake::new("zone", fix));
        }
        Ok(FieldType::Timestamp {
            unit: self.unit,
            zone: self.zone.clone(),
        })
    }

    fn missing_key(&self, key: &'static str, example: &str) -> EntryMistake {
        EntryMistake::new(key, format!("type {} needs `{key}: {example}`", self.kind))
    }

    /// Refuses a key that the type would ignore. A named pattern takes none.
    fn check_refining_keys(&self, types: &NamedTypes) -> Result<(), EntryMistake> {
        let allowed = refining_keys(&self.kind).filter(|_| !types.has(&self.kind));
        let keys = [
            ("values", self.values.is_some()),
            ("pattern", self.pattern.is_some()),
            ("max_len", self.max_len.is_some()),
            ("min", self.min.is_some()),
            ("max", self.max.is_some()),
            ("quoted", self.quoted.is_some()),
            ("unit", self.unit.is_some()),
            ("zone", self.zone.is_some()),
            ("other", self.other.is_some()),
        ];
        let subject = format!("type {}", self.kind);
        EntryMistake::check_effect(&keys, allowed.unwrap_or_default(), &subject)
    }
}

/// Checks that a field's steps into lists and its fallback suit its column.
fn check_way_to_value(field: &Field) -> Result<(), EntryMistake> {
    let takes_each = field.items.iter().any(|step| step.take == Take::Each);
    if takes_each && field.list.is_none() {
        let fix = "[each] gives several values; add `list: {max_items: N}`, or take [first] or \
                   [last]";
        return Err(EntryMistake::new("from", fix));
    }
    if field.fallback.is_some() && (field.list.is_some() || !field.items.is_empty()) {
        let fix = "a field that is a list, or that enters one, can have no `fallback`";
        return Err(EntryMistake::new("fallback", fix));
    }
    Ok(())
}

fn check_column_name(name: &str) -> Result<(), &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(is_allowed) {
        return Err(
            "name a column with up to 128 letters, digits and `_.-`, and give its key in `from`",
        );
    }
    if name.to_ascii_lowercase().starts_with("sink_") {
        return Err(
            "`sink_` names are reserved for provenance; rename it, and give its key in `from`",
        );
    }
    Ok(())
}

fn check_list(list: &List, item_type: &FieldType) -> Result<(), String> {
    if *item_type == FieldType::Count {
        return Err("a count is one number; remove `list`".into());
    }
    if *item_type == FieldType::Present {
        return Err("`present` is one bit; remove `list`".into());
    }
    if !(1..=MAX_ITEMS).contains(&list.max_items) {
        return Err(format!("set `max_items` from 1 to {MAX_ITEMS}"));
    }

    match &list.separator {
        Some(separator) if separator.is_empty() || !item_type.is_text() => {
            Err("a `separator` needs a string type, and can't be empty".into())
        }
        None if list.keep_joined => Err("`keep_joined` needs a `separator`".into()),
        _ => Ok(()),
    }
}
