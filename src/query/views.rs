//! The tables that describe the archive, and the form in which a column of several types is shown.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use datafusion::error::Result;
use datafusion::logical_expr::{Operator, binary_expr, when};
use datafusion::prelude::{DataFrame, ident, lit};

use super::duplicates::is_among;
use crate::catalog::Catalog;
use crate::policy::{FieldType, GAPS, Schema, provenance_columns};

pub const TABLES: &str = "auditsink_tables";
pub const COLUMNS: &str = "auditsink_columns";
pub const PERSONAL: &str = "auditsink_personal";

/// Where a column of several types is read as text, a duration gets the unit that its own policy stored it in.
pub fn with_units(mut rows: DataFrame, schema: &Schema, catalog: &Catalog) -> Result<DataFrame> {
    for (digest, policy) in &catalog.policies {
        for field in policy
            .schema_of(&schema.table())
            .into_iter()
            .flat_map(|stored| stored.fields)
        {
            let FieldType::Duration { unit } = field.kind else {
                continue;
            };
            if schema
                .fields
                .iter()
                .any(|column| column.name == field.name && column.kind.is_text())
            {
                let with_unit = binary_expr(
                    ident(&field.name),
                    Operator::StringConcat,
                    lit(format!(" {}", unit.name())),
                );
                let is_stored_so = is_among("sink_policy", [digest.to_string()]);
                rows = rows.with_column(
                    &field.name,
                    when(is_stored_so, with_unit).otherwise(ident(&field.name))?,
                )?;
            }
        }
    }
    Ok(rows)
}

pub fn columns(tables: &BTreeMap<String, Schema>) -> Result<RecordBatch> {
    let added = provenance_columns();
    let all: Vec<_> = tables
        .iter()
        .flat_map(|(table, schema)| {
            schema
                .fields
                .iter()
                .chain(&added)
                .map(move |field| (table, field))
        })
        .collect();
    let texts = |texts: Vec<String>| Arc::new(StringArray::from(texts)) as ArrayRef;
    Ok(RecordBatch::try_from_iter([
        (
            "table_name",
            texts(all.iter().map(|(table, _)| (*table).clone()).collect()),
        ),
        (
            "column_name",
            texts(all.iter().map(|(_, field)| field.name.clone()).collect()),
        ),
        (
            "type",
            texts(all.iter().map(|(_, field)| field.column_type()).collect()),
        ),
        (
            "personal",
            Arc::new(BooleanArray::from(Vec::from_iter(
                all.iter().map(|(_, field)| field.personal),
            ))),
        ),
        (
            "description",
            texts(all.iter().map(|(_, field)| field.why.clone()).collect()),
        ),
    ])?)
}

/// SQL for one row for each personal value. Table and field names are plain words, as loading a policy checks.
pub fn personal(tables: &BTreeMap<String, Schema>, cites: bool) -> String {
    let added = if cites {
        "sink_time, sink_file, sink_offset, sink_object, sink_expires"
    } else {
        "sink_time, sink_file, sink_offset"
    };
    let select = |table: &str, name: &str, value: &str, is_pseudonym: bool| {
        let (table_name, column_name) = (table.replace('\'', "''"), name.replace('\'', "''"));
        let (value, table) = (
            value.replace("{}", &format!("\"{}\"", name.replace('"', "\"\""))),
            table.replace('"', "\"\""),
        );
        format!(
            "select '{table_name}' as table_name, '{column_name}' as column_name, cast(v as varchar) as value, \
             {is_pseudonym} and starts_with(cast(v as varchar), 'p1:') as is_pseudonym, {added} from (select {value} as v, {added} from \"{table}\") where v is not null"
        )
    };
    let fields = tables.iter().flat_map(|(table, schema)| {
        schema
            .fields
            .iter()
            .filter(|field| field.personal)
            .map(move |field| (table, field))
    });
    let selects = fields.map(|(table, field)| {
        let value = match field
            .list
            .as_ref()
            .map(|list| (list.keep_joined, &list.separator))
        {
            Some((true, Some(separator))) => {
                format!(
                    "unnest(string_to_array({{}}, '{}'))",
                    separator.replace('\'', "''")
                )
            }
            Some(_) => "unnest({})".to_owned(),
            None => "{}".to_owned(),
        };
        select(table, &field.name, &value, field.pseudonym)
    });
    let none = select(GAPS, "reason", "{}", false) + " and false";
    selects
        .chain([none])
        .collect::<Vec<_>>()
        .join(" union all ")
}

/// The counts are the manifests', so they include duplicates and what has expired.
pub fn tables(tables: &BTreeMap<String, Schema>, catalog: &Catalog) -> Result<RecordBatch> {
    let stored = |table| {
        catalog
            .entries
            .iter()
            .filter_map(|entry| entry.object.rows.as_ref())
            .filter(move |rows| rows.table == table)
    };
    Ok(RecordBatch::try_from_iter([
        (
            "table_name",
            Arc::new(StringArray::from_iter_values(tables.keys())) as ArrayRef,
        ),
        (
            "stored_rows",
            Arc::new(Int64Array::from_iter_values(tables.keys().map(|table| {
                stored(table.as_str()).map(|rows| rows.count as i64).sum()
            }))),
        ),
        (
            "description",
            Arc::new(StringArray::from_iter_values(
                tables.values().map(|schema| schema.purpose.trim()),
            )),
        ),
    ])?)
}
