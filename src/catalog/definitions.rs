//! An archive's tables across its policies, and their definitions for other SQL engines.

use std::collections::BTreeMap;

use crate::policy::{Field, FieldType, Policy, Schema, provenance_columns};

/// By table name: the newest schema, with the fields that only older ones had at its end. `policies` are oldest first.
pub fn tables(policies: &[&Policy]) -> BTreeMap<String, Schema> {
    let mut tables = BTreeMap::<String, Schema>::new();
    for policy in policies.iter().rev() {
        for schema in policy
            .schemas
            .values()
            .cloned()
            .chain(policy.built_in_tables())
        {
            let table = tables
                .entry(schema.table())
                .or_insert_with(|| schema.clone());
            for field in schema.fields {
                match table
                    .fields
                    .iter_mut()
                    .find(|known| known.name == field.name)
                {
                    Some(known) => add_older_version(known, &field),
                    None => table.fields.push(field),
                }
            }
        }
    }
    tables
}

/// A column that has had several types is read as text, which can show each row's value as it was stored.
fn add_older_version(column: &mut Field, older: &Field) {
    if column.column_type() != older.column_type() {
        if !(column.kind.is_text()
            && older.kind.is_text()
            && column.is_list_column() == older.is_list_column())
        {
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

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Duckdb,
    Spark,
    Trino,
    Athena,
}

impl Engine {
    fn is_hive_like(self) -> bool {
        matches!(self, Self::Spark | Self::Athena)
    }

    fn name(self, name: &str) -> String {
        let quote = if self.is_hive_like() { "`" } else { "\"" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    fn text(self, text: &str) -> String {
        format!(
            "'{}'",
            if self.is_hive_like() {
                text.replace('\\', "\\\\").replace('\'', "\\'")
            } else {
                text.replace('\'', "''")
            }
        )
    }

    fn column_type(self, field: &Field) -> String {
        let item = match (&field.kind, self) {
            (FieldType::Bool, _) => "boolean",
            (FieldType::Int { .. } | FieldType::Count | FieldType::Duration { .. }, _) => "bigint",
            (FieldType::Float { .. }, _) => "double",
            (FieldType::Timestamp { .. }, Self::Duckdb) => "timestamptz",
            (FieldType::Timestamp { .. }, _) => "timestamp",
            _ if self.is_hive_like() => "string",
            _ => "varchar",
        };
        match self {
            _ if !field.is_list_column() => item.to_owned(),
            Self::Duckdb => format!("{item}[]"),
            Self::Trino => format!("array({item})"),
            Self::Spark | Self::Athena => format!("array<{item}>"),
        }
    }

    /// `root` is the archive's URL or absolute path.
    pub fn define(self, schema: &Schema, root: &str, has_rows: bool) -> String {
        let (table, added) = (schema.table(), provenance_columns());
        let (name, folder) = (self.name(&table), format!("{root}/tables/{table}"));
        let columns = |describe: &dyn Fn(&Field) -> String| {
            schema
                .fields
                .iter()
                .chain(&added)
                .map(describe)
                .collect::<Vec<_>>()
                .join(",\n  ")
        };
        // Hive keeps 255 characters of a comment.
        let comment = |field: &Field| {
            self.text(
                &field
                    .why
                    .replace('\n', " ")
                    .chars()
                    .take(255)
                    .collect::<String>(),
            )
        };
        let declared = columns(&|field| {
            format!(
                "{} {} comment {}",
                self.name(&field.name),
                self.column_type(field),
                comment(field)
            )
        });
        let location = self.text(&format!("{folder}/"));
        match self {
            Self::Duckdb => {
                let empty = columns(&|field| {
                    format!(
                        "null::{} as {}",
                        self.column_type(field),
                        self.name(&field.name)
                    )
                });
                // A glob that matches no file is an error.
                let files = format!(
                    "\nunion all by name\nselect * from read_parquet({}, hive_partitioning = true, union_by_name = true)",
                    self.text(&format!("{folder}/*/*.parquet"))
                );
                format!(
                    "create or replace view {name} as\nselect\n  {empty},\n  null::date as sink_day\nwhere false{};\n\n",
                    if has_rows { &files } else { "" }
                )
            }
            Self::Spark => format!(
                "create table if not exists {name} (\n  {declared},\n  sink_day date\n) using parquet partitioned by (sink_day) location {};\n{}\n",
                location.replacen("s3://", "s3a://", 1),
                if has_rows {
                    format!("msck repair table {name};\n")
                } else {
                    String::new()
                }
            ),
            Self::Trino => format!(
                "create table if not exists {name} (\n  {declared},\n  sink_day date\n) with (format = 'PARQUET', partitioned_by = array['sink_day'], external_location = {location});\n\
                 call system.sync_partition_metadata(current_schema, {}, 'FULL');\n\n",
                self.text(&table)
            ),
            Self::Athena => format!(
                "create external table if not exists {name} (\n  {declared}\n) partitioned by (sink_day date) stored as parquet location {location}\n\
                 tblproperties ('projection.enabled' = 'true', 'projection.sink_day.type' = 'date', \
                 'projection.sink_day.format' = 'yyyy-MM-dd', 'projection.sink_day.range' = '2020-01-01,NOW+1DAYS');\n\n"
            ),
        }
    }
}
