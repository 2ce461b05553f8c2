//! The policy with every name resolved: what a lock file pins and the archive stores.
//!
//! Its JSON form is a stored format, and its digest is what reviewers sign. A key added here must be
//! left out while it has its default, so that an approved policy keeps its digest.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub format: u32,
    pub lock: LockMode,
    /// For each schema that sets none.
    pub retention_days: u32,
    pub sources: Vec<Source>,
    pub schemas: BTreeMap<String, Schema>,
}

impl Policy {
    /// The bytes that the digest and approvals cover.
    pub fn canonical(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a policy has only string keys")
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.canonical())
    }

    /// Rejections and gaps qualify every other table, so they last as long as any.
    pub fn retention_days_of(&self, table: &str) -> u32 {
        let schema = self.schemas.values().find(|schema| schema.table() == table);
        schema.map_or_else(
            || self.longest_retention_days(),
            |schema| schema.retention_days,
        )
    }

    pub fn longest_retention_days(&self) -> u32 {
        self.schemas
            .values()
            .map(|schema| schema.retention_days)
            .fold(self.retention_days, u32::max)
    }

    /// The schema of a table, which may be a built-in one.
    pub fn schema_of(&self, table: &str) -> Option<Schema> {
        match self.schemas.values().find(|schema| schema.table() == table) {
            Some(schema) => Some(schema.clone()),
            None => self
                .built_in_tables()
                .into_iter()
                .find(|schema| schema.name == table),
        }
    }

    /// The tables that an agent fills from pods or files. The others get their rows only from imports.
    pub fn followed_tables(&self) -> BTreeSet<String> {
        let followed = self
            .sources
            .iter()
            .filter(|source| source.emitter != Emitter::Import);
        followed
            .flat_map(|source| &source.admit)
            .map(|schema| table_name(schema))
            .collect()
    }

    /// The emitters from which a schema is admitted.
    pub fn emitters_of<'a>(&'a self, schema: &'a str) -> impl Iterator<Item = &'a Emitter> {
        self.sources
            .iter()
            .filter(move |source| source.admit.iter().any(|name| name == schema))
            .map(|s| &s.emitter)
    }
}

/// How the store protects objects, weakest first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum LockMode {
    None,
    Governance,
    #[default]
    Compliance,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub emitter: Emitter,
    pub admit: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Emitter {
    /// Each part is a glob.
    Pods {
        namespace: String,
        pod: String,
        container: String,
        stream: String,
    },
    /// `rotated` holds globs for the names that the file takes when it is rotated.
    Files {
        path: String,
        rotated: Vec<String>,
    },
    Import,
}

impl fmt::Display for Emitter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pods {
                namespace,
                pod,
                container,
                stream,
            } => {
                write!(
                    f,
                    "namespace {namespace}, pod {pod}, container {container}, stream {stream}"
                )
            }
            Self::Files { path, rotated } => {
                write!(f, "file {path}, rotated as {}", rotated.join(" or "))
            }
            Self::Import => f.write_str("import"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub name: String,
    pub purpose: String,
    pub retention_days: u32,
    #[serde(rename = "match")]
    pub conditions: Vec<Condition>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub marker: Option<KeyPath>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub records: KeyPath,
    pub on_violation: OnViolation,
    pub fields: Vec<Field>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore: Vec<KeyPath>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub forbid: Vec<KeyPath>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unique: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lookup: Vec<String>,
    /// The timestamp field that says when the event happened.
    #[serde(default, skip_serializing_if = "is_default")]
    pub event_time: Option<String>,
}

impl Schema {
    pub fn table(&self) -> String {
        table_name(&self.name)
    }

    /// The fields that may say when the event happened: `event_time`, or every timestamp if the schema names none.
    pub fn event_time_fields(&self) -> impl Iterator<Item = &Field> {
        let timestamps = self
            .fields
            .iter()
            .filter(|field| matches!(field.kind, FieldType::Timestamp { .. }));
        timestamps.filter(|field| {
            self.event_time
                .as_ref()
                .is_none_or(|name| *name == field.name)
        })
    }
}

pub fn table_name(schema: &str) -> String {
    schema.replace(['.', '-'], "_")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnViolation {
    /// Store the row without what is wrong.
    #[default]
    Withhold,
    /// Store a rejection in place of the row.
    Reject,
}

/// Keys from the top of a record down. Each is literal, dots included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyPath(pub Vec<String>);

impl KeyPath {
    pub fn contains(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }
}

impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub key: KeyPath,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    OneOf(Vec<Scalar>),
    Prefix(String),
    Present,
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.test {
            Test::OneOf(values) => {
                let values: Vec<_> = values
                    .iter()
                    .map(|value| serde_json::json!(value).to_string())
                    .collect();
                write!(f, "{} is {}", self.key, values.join(" or "))
            }
            Test::Prefix(prefix) => write!(f, "{} starts with {prefix:?}", self.key),
            Test::Present => write!(f, "{} is present", self.key),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub from: KeyPath,
    #[serde(rename = "type")]
    pub kind: FieldType,
    #[serde(default, skip_serializing_if = "is_default")]
    pub list: Option<List>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub required: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub personal: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pseudonym: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub proposed: bool,
    /// Why the value is safe to keep, although its name says secret.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_secret: Option<String>,
    pub why: String,
}

impl Field {
    /// A column that auditsink fills itself.
    pub fn built_in(name: &str, kind: FieldType, why: &str) -> Self {
        Self {
            name: name.to_owned(),
            from: KeyPath::default(),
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

    /// The type of the Parquet column. Files in which it differs can't be read as one table.
    pub fn column_type(&self) -> String {
        let item = match &self.kind {
            FieldType::Bool => "boolean".to_owned(),
            FieldType::Int { .. } | FieldType::Count => "integer".to_owned(),
            FieldType::Duration { unit } => format!("integer ({})", unit.name()),
            FieldType::Float { .. } => "float".to_owned(),
            FieldType::Timestamp { .. } => "timestamp".to_owned(),
            _ if self.pseudonym => "pseudonym".to_owned(),
            _ => "string".to_owned(),
        };
        if self.is_list_column() {
            format!("list of {item}")
        } else {
            item
        }
    }

    /// What the field admits, in a reviewer's words.
    pub fn values(&self) -> String {
        match &self.list {
            None => self.kind.to_string(),
            Some(List {
                max_items,
                separator: None,
                ..
            }) => format!("up to {max_items} items, each {}", self.kind),
            Some(List {
                max_items,
                separator: Some(separator),
                ..
            }) => {
                format!(
                    "up to {max_items} items, listed or joined by {separator:?}, each {}",
                    self.kind
                )
            }
        }
    }

    pub fn is_list_column(&self) -> bool {
        self.list.as_ref().is_some_and(|list| !list.keep_joined)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FieldType {
    Bool,
    Int {
        min: i64,
        max: i64,
        quoted: bool,
    },
    Float {
        quoted: bool,
    },
    /// With a unit, a number counts from the Unix epoch.
    Timestamp {
        unit: Option<Unit>,
    },
    Duration {
        unit: Unit,
    },
    /// The length of an array, whose items are never looked at.
    Count,
    Enum {
        values: Vec<String>,
    },
    Uuid,
    Sha256,
    Ip,
    Pattern {
        pattern: String,
        max_len: usize,
    },
}

impl FieldType {
    pub fn is_text(&self) -> bool {
        matches!(
            self,
            Self::Enum { .. } | Self::Uuid | Self::Sha256 | Self::Ip | Self::Pattern { .. }
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    S,
    Ms,
    Us,
    Ns,
}

impl Unit {
    pub fn nanoseconds(self) -> i128 {
        match self {
            Self::S => 1_000_000_000,
            Self::Ms => 1_000_000,
            Self::Us => 1_000,
            Self::Ns => 1,
        }
    }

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
    /// A longer list is withheld whole.
    pub max_items: usize,
    /// Also accept the items as one string, joined by this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub separator: Option<String>,
    /// Store one string joined by `separator`, in place of a list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_joined: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl fmt::Display for LockMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A field's type in a reviewer's words.
impl fmt::Display for FieldType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let or_string = |quoted: &bool| {
            if *quoted {
                ", also written as a string"
            } else {
                ""
            }
        };
        match self {
            Self::Bool => f.write_str("true or false"),
            Self::Int { min, max, quoted } => {
                f.write_str("whole number")?;
                match (*min, *max) {
                    (i64::MIN, i64::MAX) => {}
                    (min, i64::MAX) => write!(f, " from {min}")?,
                    (i64::MIN, max) => write!(f, " up to {max}")?,
                    (min, max) => write!(f, " from {min} to {max}")?,
                }
                f.write_str(or_string(quoted))
            }
            Self::Float { quoted } => write!(f, "number{}", or_string(quoted)),
            Self::Timestamp { unit: None } => f.write_str("timestamp"),
            Self::Timestamp { unit: Some(unit) } => {
                write!(f, "timestamp, also as {} since 1970", unit.name())
            }
            Self::Duration { unit } => write!(f, "duration in {}", unit.name()),
            Self::Count => f.write_str("length of a list, without its items"),
            Self::Enum { values } => write!(f, "one of: {}", values.join(", ")),
            Self::Uuid => f.write_str("UUID"),
            Self::Sha256 => f.write_str("SHA-256 digest in hex"),
            Self::Ip => f.write_str("IP address"),
            Self::Pattern { pattern, max_len } => {
                write!(f, "up to {max_len} bytes that match {pattern}")
            }
        }
    }
}
