//! The whole policy as a reviewer reads it.

use serde::Serialize;

use crate::digest::Digest;
use crate::policy::{Field, LockMode, OnViolation, Policy, Schema, bits, provenance_columns};

#[derive(Serialize)]
pub struct PolicyReport {
    pub pipeline: String,
    pub digest: Digest,
    pub is_approved: bool,
    pub lock: LockMode,
    pub schemas: Vec<Table>,
    pub built_in: Vec<Table>,
    pub provenance: Vec<Column>,
    /// Every field that an emitter fills, widest first.
    pub widest: Vec<Column>,
}

#[derive(Serialize)]
pub struct Table {
    pub name: String,
    pub table: String,
    pub purpose: String,
    pub retention_days: u32,
    pub emitters: Vec<String>,
    pub matches: Vec<String>,
    pub is_closed: bool,
    pub event_time: Option<String>,
    pub ignore: Vec<String>,
    pub forbid: Vec<String>,
    pub bits: u64,
    /// Widest first.
    pub fields: Vec<Column>,
}

#[derive(Clone, Serialize)]
pub struct Column {
    pub schema: String,
    pub name: String,
    pub from: String,
    pub values: String,
    pub bits: u64,
    pub required: bool,
    pub personal: bool,
    pub pseudonym: bool,
    pub proposed: bool,
    pub not_secret: Option<String>,
    pub why: String,
}

fn columns(schema: &str, fields: &[Field]) -> Vec<Column> {
    let column = |field: &Field| {
        let Field {
            name,
            required,
            personal,
            pseudonym,
            proposed,
            not_secret,
            why,
            ..
        } = field.clone();
        let (schema, from, values) = (schema.to_owned(), field.from.to_string(), field.values());
        Column {
            schema,
            name,
            from,
            values,
            bits: bits(field),
            required,
            personal,
            pseudonym,
            proposed,
            not_secret,
            why,
        }
    };
    widest_first(fields.iter().map(column).collect())
}

fn widest_first(mut columns: Vec<Column>) -> Vec<Column> {
    columns.sort_by_key(|column| std::cmp::Reverse(column.bits));
    columns
}

fn texts<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

impl PolicyReport {
    pub fn of(pipeline: String, policy: &Policy, is_approved: bool) -> Self {
        let table = |schema: &Schema| {
            let fields = columns(&schema.name, &schema.fields);
            Table {
                name: schema.name.clone(),
                table: schema.table(),
                purpose: schema.purpose.clone(),
                retention_days: schema.retention_days,
                emitters: texts(policy.emitters_of(&schema.name)),
                matches: texts(&schema.conditions),
                is_closed: schema.on_violation == OnViolation::Reject,
                event_time: schema.event_time.clone(),
                ignore: texts(&schema.ignore),
                forbid: texts(&schema.forbid),
                bits: fields.iter().map(|field| field.bits).sum(),
                fields,
            }
        };
        let schemas: Vec<_> = policy.schemas.values().map(table).collect();
        let widest = widest_first(
            schemas
                .iter()
                .flat_map(|schema| schema.fields.clone())
                .collect(),
        );
        let (built_in, provenance) = (
            policy.built_in_tables().iter().map(table).collect(),
            columns("", &provenance_columns()),
        );
        Self {
            pipeline,
            digest: policy.digest(),
            is_approved,
            lock: policy.lock,
            schemas,
            built_in,
            provenance,
            widest,
        }
    }
}
