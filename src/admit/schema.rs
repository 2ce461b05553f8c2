//! A schema of the policy, with what admission needs of it worked out once.
//!
//! Verdicts and violations hold no names. They point at a field or a forbidden key by a name
//! index, which counts through the schema's fields and then on through its forbidden keys.

use std::sync::Arc;

use super::field_check::FieldCheck;
use super::pseudonym::PseudonymKey;
use super::verdict::Rejection;
use crate::policy::{OnViolation, Schema};

/// The policy stores a field as a pseudonym, and no key was given.
#[derive(Debug, thiserror::Error)]
#[error("{schema} stores {field} as a pseudonym, which needs a key; give --pseudonym-key FILE")]
pub struct NeedsPseudonymKey {
    schema: String,
    field: String,
}

/// A schema, ready to check records.
pub(super) struct CompiledSchema {
    pub schema: Arc<Schema>,
    /// The name of its table.
    pub table: String,
    /// Whether anything that would be withheld costs the whole record.
    pub is_closed: bool,
    /// One for each field, in order.
    pub checks: Vec<FieldCheck>,
    /// The index of every check that [is decisive](FieldCheck::is_decisive), in order.
    pub decisive_fields: Vec<usize>,
    /// The names of its fields, and then of its forbidden keys.
    names: Vec<String>,
}

impl CompiledSchema {
    /// Fails if a field needs a pseudonym key and there is none.
    pub fn new(schema: Arc<Schema>, key: Option<&PseudonymKey>) -> Result<Self, NeedsPseudonymKey> {
        let is_closed = schema.on_violation == OnViolation::Reject;

        let mut checks = Vec::new();
        for field in &schema.fields {
            let Some(check) = FieldCheck::new(field, is_closed, key) else {
                return Err(NeedsPseudonymKey {
                    schema: schema.name.clone(),
                    field: field.name.clone(),
                });
            };
            checks.push(check);
        }
        let decisive_fields = (0..checks.len())
            .filter(|field| checks[*field].is_decisive())
            .collect();

        let field_names = schema.fields.iter().map(|field| field.name.clone());
        let forbidden_names = schema.forbid.iter().map(ToString::to_string);
        let names = field_names.chain(forbidden_names).collect();

        Ok(Self {
            table: schema.table(),
            schema,
            is_closed,
            checks,
            decisive_fields,
            names,
        })
    }

    /// The name index of the key at this index in the schema's `forbid`.
    #[inline]
    pub fn name_index_of_forbidden(&self, forbidden: usize) -> usize {
        self.checks.len() + forbidden
    }

    /// A field or a forbidden key, as the policy names it.
    #[inline]
    pub fn name_of(&self, name_index: usize) -> &str {
        &self.names[name_index]
    }

    /// The names of a rejection's schema and field. `schemas` are all the policy's, in order.
    pub fn names_in(schemas: &[Self], rejection: Rejection) -> RejectionNames<'_> {
        let Some(index) = rejection.schema else {
            return RejectionNames::default();
        };
        let compiled = &schemas[index];
        RejectionNames {
            schema: Some(&compiled.schema.name),
            field: rejection.field.map(|field| compiled.name_of(field)),
        }
    }
}

/// What a rejection concerns, by the policy's names.
#[derive(Default)]
pub struct RejectionNames<'a> {
    /// `None` if the line matched no schema.
    pub schema: Option<&'a str>,
    /// `None` if no one field was at fault.
    pub field: Option<&'a str>,
}
