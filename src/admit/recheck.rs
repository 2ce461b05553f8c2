//! Holds rows that another process admitted to the same policy, before an archiver signs for them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, RecordBatch};
use arrow_schema::{Schema as Columns, SchemaRef};

use super::column::Column;
use super::value::TextCheck;
use crate::policy::{Field, FieldType, Policy, Schema, provenance_columns};

/// A table's columns as admission builds them, with strings as dictionaries.
pub fn columns_of<'a>(fields: impl IntoIterator<Item = &'a Field>) -> SchemaRef {
    let column = |field: &Field| {
        arrow_schema::Field::new(
            &field.name,
            Column::new(field).finish().data_type().clone(),
            true,
        )
    };
    let own: Vec<_> = fields.into_iter().map(column).collect();
    Arc::new(Columns::new(
        own.into_iter()
            .chain(provenance_columns().iter().map(column))
            .collect::<Vec<_>>(),
    ))
}

pub struct Recheck {
    pub columns: SchemaRef,
    fields: Vec<(Field, Option<TextCheck>)>,
    /// For the rejections table, the policy's forbidden keys. A row may name any, however it is spelt.
    names: HashSet<String>,
}

impl Recheck {
    pub fn new(schema: &Schema, policy: &Policy) -> Self {
        // The agent makes these strings itself, so they are held only to be short and without spaces.
        let name = |max_len| FieldType::Pattern {
            pattern: "[!-~]+".into(),
            max_len,
        };
        let is_built_in = schema.name.starts_with("auditsink_");
        let check = |field: &Field| match field.pseudonym {
            true => TextCheck::new(&FieldType::Pattern {
                pattern: "p1:[0-9a-f]+:[0-9a-f]+".into(),
                max_len: 44,
            }),
            false if is_built_in => TextCheck::new(&field.kind).and(TextCheck::new(&name(1024))),
            false => TextCheck::new(&field.kind),
        };
        let forbidden = policy
            .schemas
            .values()
            .filter(|_| is_built_in)
            .flat_map(|schema| &schema.forbid);
        Self {
            names: forbidden.map(ToString::to_string).collect(),
            columns: columns_of(&schema.fields),
            fields: schema
                .fields
                .iter()
                .map(|field| (field.clone(), check(field)))
                .collect(),
        }
    }

    /// `rows` has [`Self::columns`]. Each distinct string is checked once.
    pub fn passes(&self, rows: &RecordBatch) -> bool {
        self.fields
            .iter()
            .zip(rows.columns())
            .all(|((field, check), column)| {
                let items = column
                    .as_list_opt::<i32>()
                    .map_or(column, |list| list.values());
                let texts = items
                    .as_any_dictionary_opt()
                    .and_then(|texts| texts.values().as_string_opt::<i32>());
                let joined = field
                    .list
                    .as_ref()
                    .filter(|list| list.keep_joined)
                    .and_then(|list| list.separator.as_deref());
                match (check, texts, &field.kind) {
                    (Some(check), Some(texts), _) => {
                        texts.iter().flatten().all(|text| match joined {
                            Some(separator) => text.split(separator).all(|item| check.fits(item)),
                            None => check.fits(text) || self.names.contains(text),
                        })
                    }
                    (_, _, FieldType::Int { min, max, .. }) => items
                        .as_primitive::<Int64Type>()
                        .iter()
                        .flatten()
                        .all(|n| (*min..=*max).contains(&n)),
                    _ => true,
                }
            })
    }
}
