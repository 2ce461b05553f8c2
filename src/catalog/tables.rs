//! An archive's tables across all its policies.
//!
//! A schema can change between policies, and the rows of each version stay as they were stored. So
//! a table has every column that any version had, each with a type that can show all its values.

use std::collections::BTreeMap;

use crate::policy::{ColumnType, Field, FieldType, Policy, Schema};

/// By table name, the newest schema, with the fields that only older ones had at its end.
/// `policies` are oldest first.
pub fn tables(policies: &[&Policy]) -> BTreeMap<String, Schema> {
    let mut tables = BTreeMap::<String, Schema>::new();
    for policy in policies.iter().rev() {
        let declared = policy.schemas.values().cloned();
        for schema in declared.chain(policy.built_in_tables()) {
            let table = tables
                .entry(schema.table())
                .or_insert_with(|| schema.clone());
            add_older_fields(table, schema.fields);
        }
    }
    tables
}

fn add_older_fields(table: &mut Schema, older_fields: Vec<Field>) {
    for older in older_fields {
        let mut columns = table.fields.iter_mut();
        match columns.find(|column| column.name == older.name) {
            Some(column) => add_older_version(column, &older),
            None => table.fields.push(older),
        }
    }
}

/// A column that has had several types is read as text, which can show each row's value as it was
/// stored. It stays a list only if every version was a list of text.
fn add_older_version(column: &mut Field, older: &Field) {
    if column.column_type() != older.column_type() {
        let is_stored_alike = column.stored_as() == ColumnType::Text
            && older.stored_as() == ColumnType::Text
            && column.is_list_column() == older.is_list_column();
        if !is_stored_alike {
            column.list = None;
        }
        column.kind = FieldType::Pattern {
            pattern: ".*".into(),
            max_len: usize::MAX,
        };
    }

    column.personal |= older.personal;
    column.pseudonym |= older.pseudonym;
}
