//! A field as a policy holds it: where its value is, which values it admits, and its column.
//!
//! These types, apart from [`ColumnType`], are part of the policy's stored form. `model` says how
//! they may change.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::key_path::{KeyPath, ListStep};

/// No address that mail can be sent to is longer.
pub const MAX_EMAIL_LEN: usize = 254;

/// One value that a schema keeps, with its type and the reason for keeping it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// The column's name. Only provenance columns start with `sink_`.
    pub name: String,
    /// Where the value is in a record. It is empty only for a column that auditsink fills itself.
    pub from: KeyPath,
    /// If `from` leads to a list, the steps from there to the value. One that takes each item makes
    /// the field a list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub items: Vec<ListStep>,
    /// Where to look if there is no value that passes at `from`. A list has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fallback: Option<KeyPath>,
    /// The field has no value in a record that has one at this path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unless: Option<KeyPath>,
    /// Strings that the emitter writes where it has no value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub null_if: Vec<String>,
    /// The type of the value, or of each item if the field is a list.
    #[serde(rename = "type")]
    pub kind: FieldType,
    /// Set if the field is a list. A count is never one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub list: Option<List>,
    /// Whether a record without a valid value here is rejected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub required: bool,
    /// Whether the value identifies a person, or can be linked to one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub personal: bool,
    /// Whether a keyed hash is stored in place of the value. Only a personal field has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pseudonym: bool,
    /// Whether the key was never seen in the emitter's code or output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proposed: bool,
    /// Why the value is safe to keep, although its name says secret.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_secret: Option<String>,
    /// Why the field is kept.
    pub why: String,
}

impl Field {
    /// A column that auditsink fills itself.
    pub fn built_in(name: &str, kind: FieldType, why: &str) -> Self {
        Self {
            name: name.to_owned(),
            from: KeyPath::default(),
            items: Vec::new(),
            fallback: None,
            unless: None,
            null_if: Vec::new(),
            kind,
            list: None,
            required: false,
            personal: false,
            pseudonym: false,
            proposed: false,
            not_secret: None,
            why: why.to_owned(),
        }
    }

    /// Describes the column, as in "list of string". Files in which this differs can't be read as
    /// one table.
    ///
    /// It says more than [`ColumnType`] does, because seconds can't be read as milliseconds, nor
    /// pseudonyms as values. Lock files store these words.
    pub fn column_type(&self) -> String {
        let stored_as = self.stored_as();
        let item = if self.pseudonym {
            "pseudonym".to_owned()
        } else if let FieldType::Duration { unit } = self.kind {
            format!("{stored_as} ({})", unit.name())
        } else {
            stored_as.to_string()
        };

        if self.is_list_column() {
            format!("list of {item}")
        } else {
            item
        }
    }

    /// How its values are stored.
    #[inline]
    pub fn stored_as(&self) -> ColumnType {
        if self.pseudonym {
            return ColumnType::Text;
        }
        ColumnType::of(&self.kind)
    }

    /// `from`, and then the fallback if there is one.
    pub fn paths(&self) -> impl Iterator<Item = &KeyPath> {
        std::iter::once(&self.from).chain(&self.fallback)
    }

    /// Every key on the way from the top of a record to the value, through any lists.
    pub(super) fn keys(&self) -> Vec<String> {
        let mut keys = self.from.0.clone();
        for step in &self.items {
            keys.extend(step.then.0.iter().cloned());
        }
        keys
    }

    /// Where the value is, in a reviewer's words, as in `targets[each].id`.
    pub fn place(&self) -> String {
        let mut place = self.from.to_string();
        for step in &self.items {
            place += &step.to_string();
        }
        if let Some(fallback) = &self.fallback {
            place += &format!(", or else {fallback}");
        }
        if let Some(unless) = &self.unless {
            place += &format!(", unless there is {unless}");
        }
        place
    }

    /// What the field admits, in a reviewer's words.
    pub fn values(&self) -> String {
        let mut values = self.values_of_type();
        if !self.null_if.is_empty() {
            let quoted: Vec<_> = self
                .null_if
                .iter()
                .map(|text| format!("{text:?}"))
                .collect();
            values += &format!("; {} stands for no value", quoted.join(" or "));
        }
        values
    }

    fn values_of_type(&self) -> String {
        let kind = &self.kind;
        let Some(list) = &self.list else {
            return kind.to_string();
        };

        let max_items = list.max_items;
        match &list.separator {
            None => format!("up to {max_items} items, each {kind}"),
            Some(separator) => {
                format!("up to {max_items} items, listed or joined by {separator:?}, each {kind}")
            }
        }
    }

    /// Whether the column holds lists. A list that is kept joined is stored as one string.
    pub fn is_list_column(&self) -> bool {
        self.list.as_ref().is_some_and(|list| !list.keep_joined)
    }

    /// The text that may join a list's items into one string.
    pub(super) fn separator(&self) -> Option<&str> {
        self.list.as_ref()?.separator.as_deref()
    }
}

/// Which values a field admits. Every type is bounded: there is none for free text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FieldType {
    /// True or false.
    Bool,
    /// A whole number from `min` to `max`. If `quoted`, it may also be written as a string.
    Int { min: i64, max: i64, quoted: bool },
    /// A number. If `quoted`, it may also be written as a string.
    Float { quoted: bool },
    /// A time. With a unit, it may also be a number that counts from the Unix epoch. With a zone,
    /// it may also be a time that names none.
    Timestamp {
        unit: Option<Unit>,
        #[serde(default, skip_serializing_if = "is_default")]
        zone: Option<String>,
    },
    /// A length of time, which is stored as a whole number of `unit`.
    Duration { unit: Unit },
    /// The length of an array, whose items are never looked at.
    Count,
    /// One of these strings, of which there is at least one. `other` is stored for any other.
    Enum {
        values: Vec<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        other: Option<String>,
    },
    /// A UUID with its hyphens.
    Uuid,
    /// A SHA-256 digest in lower-case hex.
    Sha256,
    /// An IPv4 or IPv6 address, which is stored in one spelling and without a port.
    Ip,
    /// A string of up to `max_len` bytes, the whole of which matches a regular expression.
    Pattern { pattern: String, max_len: usize },
    /// Up to four words in any script, and up to `max_len` bytes.
    Name { max_len: usize },
    /// An email address in any script.
    Email,
    /// Whether there is a value, which is never looked at.
    Present,
    /// A whole number from 0 to 2^64 - 1. It is stored as its digits, since not every SQL engine
    /// has such a type.
    Uint64,
    /// Any string or number of up to `max_len` bytes, of which only a pseudonym is stored.
    Pseudonym { max_len: usize },
}

impl FieldType {
    /// A time that names its own zone.
    pub const TIMESTAMP: Self = Self::Timestamp {
        unit: None,
        zone: None,
    };

    /// The bound that the schema's author chose for the length of its strings, if it takes one.
    pub(super) fn chosen_max_len(&self) -> Option<usize> {
        match self {
            Self::Pattern { max_len, .. }
            | Self::Name { max_len }
            | Self::Pseudonym { max_len } => Some(*max_len),
            _ => None,
        }
    }

    /// Whether its values are strings.
    pub fn is_text(&self) -> bool {
        ColumnType::of(self) == ColumnType::Text
    }
}

/// A field's type in a reviewer's words.
impl fmt::Display for FieldType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => f.write_str("true or false"),
            Self::Int { min, max, quoted } => {
                f.write_str("whole number")?;
                write_bounds(f, *min, *max)?;
                write_quoted(f, *quoted)
            }
            Self::Float { quoted } => {
                f.write_str("number")?;
                write_quoted(f, *quoted)
            }
            Self::Timestamp { unit, zone } => {
                f.write_str("timestamp")?;
                if let Some(unit) = unit {
                    write!(f, ", also as {} since 1970", unit.name())?;
                }
                if let Some(zone) = zone {
                    write!(f, ", taken to be in {zone} if it names no zone")?;
                }
                Ok(())
            }
            Self::Duration { unit } => write!(f, "duration in {}", unit.name()),
            Self::Count => f.write_str("length of a list, without its items"),
            Self::Enum { values, other } => {
                write!(f, "one of: {}", values.join(", "))?;
                if let Some(other) = other {
                    write!(f, "; any other string is stored as {other:?}")?;
                }
                Ok(())
            }
            Self::Uuid => f.write_str("UUID"),
            Self::Sha256 => f.write_str("SHA-256 digest in hex"),
            Self::Ip => f.write_str("IP address"),
            Self::Pattern { pattern, max_len } => {
                write!(f, "up to {max_len} bytes that match {pattern}")
            }
            Self::Name { max_len } => {
                write!(
                    f,
                    "a name of up to four words and {max_len} bytes, in any script"
                )
            }
            Self::Email => f.write_str("email address, in any script"),
            Self::Present => f.write_str("whether there is a value, without the value"),
            Self::Uint64 => f.write_str("unsigned 64-bit number, stored as its digits"),
            Self::Pseudonym { max_len } => {
                write!(
                    f,
                    "the pseudonym of any string or number of up to {max_len} bytes"
                )
            }
        }
    }
}

fn write_bounds(f: &mut fmt::Formatter<'_>, min: i64, max: i64) -> fmt::Result {
    match (min, max) {
        (i64::MIN, i64::MAX) => Ok(()),
        (_, i64::MAX) => write!(f, " from {min}"),
        (i64::MIN, _) => write!(f, " up to {max}"),
        _ => write!(f, " from {min} to {max}"),
    }
}

fn write_quoted(f: &mut fmt::Formatter<'_>, quoted: bool) -> fmt::Result {
    if quoted {
        f.write_str(", also written as a string")?;
    }
    Ok(())
}

/// How a field's values are stored. In a list column, this is the type of each item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// True or false.
    Boolean,
    /// A signed 64-bit integer.
    Integer,
    /// A 64-bit float.
    Float,
    /// Microseconds since 1970, in UTC.
    Timestamp,
    /// A UTF-8 string.
    Text,
}

impl ColumnType {
    /// How the values of a field type are stored, if no pseudonym takes their place.
    #[inline]
    fn of(kind: &FieldType) -> Self {
        match kind {
            FieldType::Bool | FieldType::Present => Self::Boolean,
            FieldType::Int { .. } | FieldType::Count | FieldType::Duration { .. } => Self::Integer,
            FieldType::Float { .. } => Self::Float,
            FieldType::Timestamp { .. } => Self::Timestamp,
            FieldType::Enum { .. }
            | FieldType::Uuid
            | FieldType::Sha256
            | FieldType::Ip
            | FieldType::Pattern { .. }
            | FieldType::Name { .. }
            | FieldType::Email
            | FieldType::Uint64
            | FieldType::Pseudonym { .. } => Self::Text,
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::Float => "float",
            Self::Timestamp => "timestamp",
            Self::Text => "string",
        })
    }
}

// A unit of time. A doc comment here would change the JSON Schema for editors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    S,
    Ms,
    Us,
    Ns,
}

impl Unit {
    /// The length of one unit.
    pub fn nanoseconds(self) -> i128 {
        match self {
            Self::S => 1_000_000_000,
            Self::Ms => 1_000_000,
            Self::Us => 1_000,
            Self::Ns => 1,
        }
    }

    /// The unit in full and in the plural.
    pub fn name(self) -> &'static str {
        match self {
            Self::S => "seconds",
            Self::Ms => "milliseconds",
            Self::Us => "microseconds",
            Self::Ns => "nanoseconds",
        }
    }
}

/// Makes a field a bounded list of its type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// The items after this many are withheld.
    pub max_items: usize,
    /// Also accept the items as one string, joined by this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub separator: Option<String>,
    /// Store one string joined by `separator`, in place of a list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_joined: bool,
}

/// Whether a key is left out of the policy's stored form.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
