//! A field as people write it, and its translation into the [`Field`] that a policy holds.
//!
//! The doc comments on [`FieldEntry`]'s keys are what editors show. After changing one, write
//! `schemas/editor/schema.json` again.

use schemars::JsonSchema;
use serde::Deserialize;

use super::field::{Field, FieldType, List, Unit};
use super::key_path::{KeyEntry, KeyPath};
use super::named_types::{NamedTypes, pattern_type, refining_keys};

const MAX_NAME_BYTES: usize = 128;
const MAX_ITEMS: usize = 256;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FieldEntry {
    #[schemars(
        description = "bool, int, float, timestamp, duration, count, enum, uuid, sha256, ip, \
                       pattern, or a name from a\n`*.patterns.yaml` file beside the schema."
    )]
    #[serde(rename = "type")]
    kind: String,
    /// Why the field is kept. Reviewers and auditors read this.
    #[serde(default)]
    why: String,
    /// The key or path that holds the value. By default, the field's name.
    from: Option<KeyEntry>,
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

/// What is wrong in a field's entry.
pub(super) struct FieldMistake {
    /// The entry's key that is at fault. It is empty if the field's name is.
    pub key: &'static str,
    pub fix: String,
}

fn mistake(key: &'static str, fix: impl Into<String>) -> FieldMistake {
    FieldMistake {
        key,
        fix: fix.into(),
    }
}

impl FieldEntry {
    /// Checks the entry and fills in its defaults.
    pub(super) fn resolve(&self, name: &str, types: &NamedTypes) -> Result<Field, FieldMistake> {
        check_column_name(name).map_err(|fix| mistake("", fix))?;
        let kind = self.field_type(types)?;
        self.check_refining_keys()?;

        if self.pseudonym && !(self.personal && kind.is_text()) {
            let fix = "a pseudonym needs `personal: true` and a string type";
            return Err(mistake("pseudonym", fix));
        }
        if let Some(list) = &self.list {
            check_list(list, &kind).map_err(|fix| mistake("list", fix))?;
        }

        let not_secret = self.not_secret.as_deref().map(str::trim);
        if not_secret.is_some_and(|reason| !reason.contains(char::is_whitespace)) {
            let fix = "give `not_secret` a sentence that says why the value is safe to keep";
            return Err(mistake("not_secret", fix));
        }

        let from = match &self.from {
            Some(key) => key.resolve().map_err(|fix| mistake("from", fix))?,
            None => KeyPath(vec![name.to_owned()]),
        };
        Ok(Field {
            name: name.to_owned(),
            from,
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

    fn field_type(&self, types: &NamedTypes) -> Result<FieldType, FieldMistake> {
        let quoted = self.quoted.unwrap_or(false);
        match self.kind.as_str() {
            "bool" => Ok(FieldType::Bool),
            "int" => {
                let min = self.min.unwrap_or(i64::MIN);
                let max = self.max.unwrap_or(i64::MAX);
                if min > max {
                    return Err(mistake("min", "`min` is above `max`; swap them"));
                }
                Ok(FieldType::Int { min, max, quoted })
            }
            "float" => Ok(FieldType::Float { quoted }),
            "timestamp" => Ok(FieldType::Timestamp { unit: self.unit }),
            "duration" => match self.unit {
                Some(unit) => Ok(FieldType::Duration { unit }),
                None => Err(self.missing_key("unit", "ms")),
            },
            "count" => Ok(FieldType::Count),
            "enum" => match self.values.clone() {
                Some(values) if !values.is_empty() => Ok(FieldType::Enum { values }),
                _ => Err(self.missing_key("values", "[a, b]")),
            },
            "uuid" => Ok(FieldType::Uuid),
            "sha256" => Ok(FieldType::Sha256),
            "ip" => Ok(FieldType::Ip),
            "pattern" => {
                let Some(pattern) = self.pattern.clone() else {
                    return Err(self.missing_key("pattern", "'[a-z0-9-]+'"));
                };
                // The review reports a missing bound, together with whatever else is wrong.
                let max_len = self.max_len.unwrap_or(usize::MAX);
                pattern_type(pattern, max_len).map_err(|fix| mistake("pattern", fix))
            }
            "string" | "str" | "text" => {
                let fix = "there is no free-text type; use enum, or pattern with a `max_len`";
                Err(mistake("type", fix))
            }
            other => types.find(other).map_err(|fix| mistake("type", fix)),
        }
    }

    fn missing_key(&self, key: &'static str, example: &str) -> FieldMistake {
        mistake(key, format!("type {} needs `{key}: {example}`", self.kind))
    }

    /// Refuses a key that the type would ignore, since a reviewer would take it for a bound.
    fn check_refining_keys(&self) -> Result<(), FieldMistake> {
        let allowed = refining_keys(&self.kind).unwrap_or_default();
        let keys = [
            ("values", self.values.is_some()),
            ("pattern", self.pattern.is_some()),
            ("max_len", self.max_len.is_some()),
            ("min", self.min.is_some()),
            ("max", self.max.is_some()),
            ("quoted", self.quoted.is_some()),
            ("unit", self.unit.is_some()),
        ];

        for (key, is_given) in keys {
            if is_given && !allowed.contains(&key) {
                let fix = format!("`{key}` has no effect on type {}; remove it", self.kind);
                return Err(mistake(key, fix));
            }
        }
        Ok(())
    }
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
