//! The policy with every name resolved: what a lock file pins and the archive stores.
//!
//! Its JSON form is a stored format, and its digest is what reviewers sign. So the fields of these
//! types, and of those in `schema` and `field`, must keep their order. A key that is added must be
//! left out while it has its default, so that an approved policy keeps its digest.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::{Schema, table_name};
use crate::digest::Digest;

/// The version of a policy's JSON form, and of the lock file's.
pub(super) const FORMAT: u32 = 1;

const DEFAULT_RETENTION_DAYS: u32 = 90;

/// The part of a pipeline and its schemas that needs approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// The version of this JSON form.
    pub format: u32,
    /// The object lock under which the archive's files are stored.
    pub lock: LockMode,
    /// The retention of each schema that sets none.
    pub retention_days: u32,
    /// The sources in the order written, with those of an extended pipeline first.
    pub sources: Vec<Source>,
    /// The schemas by name. Each one that a source admits is here, and no two share a table.
    pub schemas: BTreeMap<String, Schema>,
}

impl Policy {
    /// A policy that admits nothing, with the default lock mode and retention.
    pub(super) fn empty() -> Self {
        Self {
            format: FORMAT,
            lock: LockMode::default(),
            retention_days: DEFAULT_RETENTION_DAYS,
            sources: Vec::new(),
            schemas: BTreeMap::new(),
        }
    }

    /// The bytes that the digest and approvals are made from.
    pub fn canonical(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a policy has only string keys")
    }

    /// The digest by which rows, manifests and the lock file name this policy.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.canonical())
    }

    /// The schema of a table that is not built in.
    pub(super) fn declared_schema_of(&self, table: &str) -> Option<&Schema> {
        self.schemas.values().find(|schema| schema.table() == table)
    }

    /// How long a table's rows are kept. Rejections and gaps qualify every other table, so they
    /// last as long as any.
    pub fn retention_days_of(&self, table: &str) -> u32 {
        match self.declared_schema_of(table) {
            Some(schema) => schema.retention_days,
            None => self.longest_retention_days(),
        }
    }

    /// The longest retention of the pipeline and of any schema.
    pub fn longest_retention_days(&self) -> u32 {
        self.schemas
            .values()
            .map(|schema| schema.retention_days)
            .fold(self.retention_days, u32::max)
    }

    /// The tables that an agent fills from pods or files. The others get rows only from imports.
    pub fn followed_tables(&self) -> BTreeSet<String> {
        self.sources
            .iter()
            .filter(|source| source.emitter != Emitter::Import)
            .flat_map(|source| &source.admit)
            .map(|schema| table_name(schema))
            .collect()
    }

    /// The emitters from which a schema is admitted.
    pub fn emitters_of<'a>(&'a self, schema: &'a str) -> impl Iterator<Item = &'a Emitter> {
        self.sources
            .iter()
            .filter(move |source| source.admit.iter().any(|name| name == schema))
            .map(|source| &source.emitter)
    }
}

/// Checks a retention that someone wrote. The error says how to correct it.
pub(super) fn check_retention(days: u32) -> Result<(), &'static str> {
    if !(1..=36_500).contains(&days) {
        return Err("set `retention_days` from 1 to 36500");
    }
    Ok(())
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

impl fmt::Display for LockMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Governance => "governance",
            Self::Compliance => "compliance",
        })
    }
}

/// An emitter, bound to the schemas that are admitted from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// Where the records come from.
    pub emitter: Emitter,
    /// The names of at least one schema. A line belongs to the first one that it matches.
    pub admit: Vec<String>,
}

/// Where records come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Emitter {
    /// Containers on the node. Each part is a glob.
    Pods {
        namespace: String,
        pod: String,
        container: String,
        stream: String,
    },
    /// A file on the node.
    Files {
        /// The path as the pipeline writes it, so that the digest is the same in every checkout.
        path: String,
        /// Globs for the names that the file takes when it is rotated.
        rotated: Vec<String>,
    },
    /// Documents that are given to `auditsink import`.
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
            } => write!(
                f,
                "namespace {namespace}, pod {pod}, container {container}, stream {stream}"
            ),
            Self::Files { path, rotated } => {
                write!(f, "file {path}, rotated as {}", rotated.join(" or "))
            }
            Self::Import => f.write_str("import"),
        }
    }
}
