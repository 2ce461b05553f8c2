//! The tables that describe the archive, and the form in which a column of several types is shown.
//!
//! [`TABLES`] and [`COLUMNS`] are made from the catalog, and read no object. [`PERSONAL`] is a
//! query over every table that has a personal field.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use datafusion::error::Result;
use datafusion::logical_expr::{Operator, binary_expr, when};
use datafusion::prelude::{DataFrame, ident, lit};

use super::expressions::is_among;
use super::quote::{quote_identifier, quote_string};
use crate::catalog::Catalog;
use crate::policy::{ColumnType, Field, FieldType, GAPS, Schema, provenance_columns};

/// The table with a row for each table of the archive.
pub const TABLES: &str = "auditsink_tables";
/// The table with a row for each column of each table.
pub(super) const COLUMNS: &str = "auditsink_columns";
/// The table with a row for each personal value in any table.
pub(super) const PERSONAL: &str = "auditsink_personal";

/// Where a column of several types is read as text, this gives each duration in it the unit that
/// its own policy stored it in.
pub(super) fn with_units(
    mut rows: DataFrame,
    schema: &Schema,
    catalog: &Catalog,
) -> Result<DataFrame> {
    for (digest, policy) in &catalog.policies {
        let Some(stored) = policy.schema_of(&schema.table()) else {
            continue;
        };
        for field in stored.fields {
            let FieldType::Duration { unit } = field.kind else {
                continue;
            };
            if !is_shown_as_text(schema, &field.name) {
                continue;
            }

            let column = ident(&field.name);
            let suffix = lit(format!(" {}", unit.name()));
            let with_unit = binary_expr(column.clone(), Operator::StringConcat, suffix);
            let is_of_this_policy = is_among("sink_policy", [digest.to_string()]);
            let shown = when(is_of_this_policy, with_unit).otherwise(column)?;
            rows = rows.with_column(&field.name, shown)?;
        }
    }
    Ok(rows)
}

fn is_shown_as_text(table: &Schema, name: &str) -> bool {
    let mut columns = table.fields.iter();
    columns.any(|column| column.name == name && column.stored_as() == ColumnType::Text)
}

/// The rows of [`TABLES`]. The counts are the manifests', so they include duplicates and what has
/// expired.
pub(super) fn list_tables(
    tables: &BTreeMap<String, Schema>,
    catalog: &Catalog,
) -> Result<RecordBatch> {
    let counts = tables.keys().map(|table| stored_rows(catalog, table));
    let counts: ArrayRef = Arc::new(Int64Array::from_iter_values(counts));
    let purposes = tables.values().map(|schema| schema.purpose.trim());

    Ok(RecordBatch::try_from_iter([
        ("table_name", text_column(tables.keys())),
        ("stored_rows", counts),
        ("description", text_column(purposes)),
    ])?)
}

fn stored_rows(catalog: &Catalog, table: &str) -> i64 {
    let mut count = 0;
    for entry in &catalog.entries {
        if let Some(rows) = &entry.object.rows
            && rows.table == table
        {
            count += rows.count as i64;
        }
    }
    count
}

/// The rows of [`COLUMNS`].
pub(super) fn list_columns(tables: &BTreeMap<String, Schema>) -> Result<RecordBatch> {
    let provenance = provenance_columns();
    let mut table_names = Vec::new();
    let mut fields = Vec::new();
    for (table, schema) in tables {
        for field in schema.fields.iter().chain(&provenance) {
            table_names.push(table);
            fields.push(field);
        }
    }

    let names = fields.iter().map(|field| &field.name);
    let types = fields.iter().map(|field| field.column_type());
    let personal: Vec<bool> = fields.iter().map(|field| field.personal).collect();
    let reasons = fields.iter().map(|field| &field.why);
    Ok(RecordBatch::try_from_iter([
        ("table_name", text_column(table_names)),
        ("column_name", text_column(names)),
        ("type", text_column(types)),
        ("personal", Arc::new(BooleanArray::from(personal))),
        ("description", text_column(reasons)),
    ])?)
}

fn text_column(texts: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(texts))
}

/// The SQL for the rows of [`PERSONAL`]. `cites` says whether the tables have `sink_object` and
/// `sink_expires`.
pub(super) fn personal_values_sql(tables: &BTreeMap<String, Schema>, cites: bool) -> String {
    let mut selects = Vec::new();
    for (table, schema) in tables {
        for field in schema.fields.iter().filter(|field| field.personal) {
            let column = PersonalColumn {
                table,
                name: &field.name,
                values_sql: values_sql(field),
                is_pseudonym: field.pseudonym,
            };
            selects.push(column.select(cites));
        }
    }

    // This select finds nothing, and gives the table its columns even if no field is personal.
    let stand_in = PersonalColumn {
        table: GAPS,
        name: "reason",
        values_sql: quote_identifier("reason"),
        is_pseudonym: false,
    };
    selects.push(stand_in.select(cites) + " and false");
    selects.join(" union all ")
}

/// The SQL expression that gives a field's value, or a row for each value if the field is a list.
fn values_sql(field: &Field) -> String {
    let column = quote_identifier(&field.name);
    let Some(list) = &field.list else {
        return column;
    };

    if list.keep_joined
        && let Some(separator) = &list.separator
    {
        let separator = quote_string(separator);
        format!("unnest(string_to_array({column}, {separator}))")
    } else {
        format!("unnest({column})")
    }
}

/// One column whose values [`PERSONAL`] lists.
struct PersonalColumn<'a> {
    table: &'a str,
    name: &'a str,
    /// An expression in which every name and text is already quoted.
    values_sql: String,
    /// Whether some policy stores pseudonyms in the column. Others may have stored plain values.
    is_pseudonym: bool,
}

impl PersonalColumn<'_> {
    /// A select that ends in its `where` clause.
    fn select(&self, cites: bool) -> String {
        let provenance = if cites {
            "sink_time, sink_file, sink_offset, sink_object, sink_expires"
        } else {
            "sink_time, sink_file, sink_offset"
        };
        format!(
            "select {table_name} as table_name, {column_name} as column_name, \
             cast(v as varchar) as value, \
             {is_pseudonym} and starts_with(cast(v as varchar), 'p1:') as is_pseudonym, \
             {provenance} \
             from (select {values} as v, {provenance} from {table}) where v is not null",
            table_name = quote_string(self.table),
            column_name = quote_string(self.name),
            is_pseudonym = self.is_pseudonym,
            values = self.values_sql,
            table = quote_identifier(self.table),
        )
    }
}
