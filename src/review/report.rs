//! The whole policy as a reviewer reads it.
//!
//! These types are the JSON that `schema report` prints, and the input of its Markdown and HTML
//! templates. Fields are listed widest first: the more bits a field can carry, the more content
//! could be hidden in it.

use std::cmp::Reverse;

use serde::Serialize;

use crate::digest::Digest;
use crate::policy::{
    Field, LockMode, OnViolation, Policy, Schema, bits, can_hold_space, provenance_columns,
};

/// Everything that a policy keeps.
#[derive(Serialize)]
pub struct PolicyReport {
    /// The name of the pipeline's file, without its extension.
    pipeline: String,
    digest: Digest,
    /// Whether the lock file pins this policy.
    is_approved: bool,
    lock: LockMode,
    schemas: Vec<SchemaReport>,
    /// The tables of rejections and gaps.
    built_in: Vec<SchemaReport>,
    /// The columns that auditsink adds to every table.
    provenance: Vec<FieldReport>,
    /// Every field that an emitter fills, widest first.
    widest: Vec<FieldReport>,
}

#[derive(Serialize)]
struct SchemaReport {
    name: String,
    table: String,
    purpose: String,
    retention_days: u32,
    emitters: Vec<String>,
    /// The formats of the line and of strings in it. It is empty for plain JSON.
    formats: Vec<String>,
    matches: Vec<String>,
    /// Whether a bad value or a forbidden key costs the whole record.
    #[serde(rename = "is_closed")]
    rejects_violations: bool,
    event_time: Option<String>,
    ignore: Vec<String>,
    forbid: Vec<String>,
    /// The sum of its fields' bits.
    bits: u64,
    /// The widest comes first.
    fields: Vec<FieldReport>,
}

#[derive(Clone, Serialize)]
struct FieldReport {
    /// It is empty for a provenance column.
    schema: String,
    name: String,
    from: String,
    values: String,
    /// The most that an emitter can put into one row through this field.
    bits: u64,
    can_hold_space: bool,
    required: bool,
    personal: bool,
    pseudonym: bool,
    proposed: bool,
    not_secret: Option<String>,
    why: String,
}

impl PolicyReport {
    /// Describes a policy. `pipeline` is the name that the report gives it.
    pub fn new(pipeline: String, policy: &Policy, is_approved: bool) -> Self {
        let describe = |schema: &Schema| SchemaReport::new(schema, policy);
        let schemas: Vec<_> = policy.schemas.values().map(describe).collect();
        let built_in = policy.built_in_tables().iter().map(describe).collect();

        let all_fields = schemas.iter().flat_map(|schema| schema.fields.clone());
        let widest = widest_first(all_fields.collect());

        Self {
            pipeline,
            digest: policy.digest(),
            is_approved,
            lock: policy.lock,
            schemas,
            built_in,
            provenance: describe_fields("", &provenance_columns()),
            widest,
        }
    }
}

impl SchemaReport {
    fn new(schema: &Schema, policy: &Policy) -> Self {
        let fields = describe_fields(&schema.name, &schema.fields);
        Self {
            name: schema.name.clone(),
            table: schema.table(),
            purpose: schema.purpose.clone(),
            retention_days: schema.retention_days,
            emitters: to_strings(policy.emitters_of(&schema.name)),
            formats: to_strings(&schema.parse),
            matches: to_strings(&schema.conditions),
            rejects_violations: schema.on_violation == OnViolation::Reject,
            event_time: schema.event_time.clone(),
            ignore: to_strings(&schema.ignore),
            forbid: to_strings(&schema.forbid),
            bits: fields.iter().map(|field| field.bits).sum(),
            fields,
        }
    }
}

impl FieldReport {
    fn new(schema: &str, field: &Field) -> Self {
        Self {
            schema: schema.to_owned(),
            name: field.name.clone(),
            from: field.place(),
            values: field.values(),
            bits: bits(field),
            can_hold_space: can_hold_space(field),
            required: field.required,
            personal: field.personal,
            pseudonym: field.pseudonym,
            proposed: field.proposed,
            not_secret: field.not_secret.clone(),
            why: field.why.clone(),
        }
    }
}

fn describe_fields(schema: &str, fields: &[Field]) -> Vec<FieldReport> {
    let reports = fields.iter().map(|field| FieldReport::new(schema, field));
    widest_first(reports.collect())
}

/// Fields of the same width keep their order.
fn widest_first(mut fields: Vec<FieldReport>) -> Vec<FieldReport> {
    fields.sort_by_key(|field| Reverse(field.bits));
    fields
}

fn to_strings<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}
