//! Holds rows that another process admitted to the same policy, before an archiver signs for them.
//!
//! The lines are gone by then, so this checks what was stored: each string against its field's
//! pattern, and each integer against its bounds. It checks only the declared fields. The provenance
//! columns and the lengths of lists are taken on the word of the agent's key.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow_schema::SchemaRef;

use super::column::ColumnBuilder;
use super::text_check::TextCheck;
use crate::policy::{Field, FieldType, Policy, Schema, provenance_columns};

/// A table's columns as admission builds them: `fields` and then the provenance columns, with
/// strings as dictionaries.
pub fn columns_of<'a>(fields: impl IntoIterator<Item = &'a Field>) -> SchemaRef {
    let mut columns: Vec<_> = fields.into_iter().map(column_of).collect();
    columns.extend(provenance_columns().iter().map(column_of));
    Arc::new(arrow_schema::Schema::new(columns))
}

fn column_of(field: &Field) -> arrow_schema::Field {
    let empty = ColumnBuilder::new(field).finish();
    arrow_schema::Field::new(&field.name, empty.data_type().clone(), true)
}

/// Checks stored rows of one table.
pub struct Recheck {
    /// The columns that the rows must have.
    pub columns: SchemaRef,
    /// One for each field, in order.
    fields: Vec<StoredField>,
    /// In a built-in table, the policy's forbidden keys. A rejection may name any of them, however
    /// it is spelt. This is empty for other tables.
    forbidden_keys: HashSet<String>,
}

struct StoredField {
    field: Field,
    /// Present if the field is stored as a string.
    text: Option<TextCheck>,
}

impl Recheck {
    /// `schema` is one of the policy's, or one of its built-in tables.
    pub fn new(schema: &Schema, policy: &Policy) -> Self {
        let is_built_in = schema.name.starts_with("auditsink_");

        let mut forbidden_keys = HashSet::new();
        if is_built_in {
            for schema in policy.schemas.values() {
                forbidden_keys.extend(schema.forbid.iter().map(ToString::to_string));
            }
        }

        let stored = |field: &Field| StoredField {
            field: field.clone(),
            text: TextCheck::new(&stored_type(field, is_built_in)),
        };
        Self {
            columns: columns_of(&schema.fields),
            fields: schema.fields.iter().map(stored).collect(),
            forbidden_keys,
        }
    }

    /// Whether every field's column passes. `rows` must have [`Self::columns`].
    pub fn declared_fields_pass(&self, rows: &RecordBatch) -> bool {
        let mut columns = self.fields.iter().zip(rows.columns());
        columns.all(|(field, column)| self.column_passes(field, column))
    }

    fn column_passes(&self, stored: &StoredField, column: &ArrayRef) -> bool {
        let items = match column.as_list_opt::<i32>() {
            Some(lists) => lists.values(),
            None => column,
        };

        if let Some(check) = &stored.text
            && let Some(texts) = distinct_strings(items)
        {
            let mut texts = texts.iter().flatten();
            return texts.all(|text| self.text_passes(&stored.field, check, text));
        }
        if let FieldType::Int { min, max, .. } = stored.field.kind {
            let mut numbers = items.as_primitive::<Int64Type>().iter().flatten();
            return numbers.all(|number| (min..=max).contains(&number));
        }
        true
    }

    fn text_passes(&self, field: &Field, check: &TextCheck, text: &str) -> bool {
        if let Some(list) = &field.list
            && list.keep_joined
            && let Some(separator) = &list.separator
        {
            return text.split(separator.as_str()).all(|item| check.fits(item));
        }
        check.fits(text) || self.forbidden_keys.contains(text)
    }
}

/// The type of what is stored for a field, which is not always the type of what was admitted.
fn stored_type(field: &Field, is_built_in: bool) -> FieldType {
    if field.pseudonym {
        return FieldType::Pattern {
            pattern: "p1:[0-9a-f]+:[0-9a-f]+".into(),
            max_len: 44,
        };
    }
    // The agent makes these strings itself, so they need only be short and without spaces.
    if is_built_in && field.kind.is_text() {
        return FieldType::Pattern {
            pattern: "[!-~]+".into(),
            max_len: 1024,
        };
    }
    field.kind.clone()
}

/// The dictionary of a string column, through which each distinct string is checked once.
fn distinct_strings(items: &ArrayRef) -> Option<&StringArray> {
    items.as_any_dictionary_opt()?.values().as_string_opt()
}
