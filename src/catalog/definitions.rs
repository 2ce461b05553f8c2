//! Writes the SQL with which another engine reads an archive's tables.
//!
//! Each definition points at the table's folder under `tables/`, and makes a column of the
//! `sink_day` in its paths. Such an engine checks no signatures.

use crate::format::layout;
use crate::policy::{ColumnType, Field, Schema, provenance_columns};

/// Hive keeps this many characters of a comment.
const MAX_COMMENT_CHARACTERS: usize = 255;

/// An SQL engine that can read Parquet files where they lie.
#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    /// DuckDB, which gets a view.
    Duckdb,
    /// Spark SQL.
    Spark,
    /// Trino, with its Hive connector.
    Trino,
    /// Amazon Athena.
    Athena,
}

/// One table, to be defined for one engine.
struct TableDefinition<'a> {
    engine: Engine,
    table: String,
    /// The schema's own fields, and then the provenance columns.
    columns: Vec<&'a Field>,
    /// The URL or absolute path of the table's folder, with `/` at its end.
    folder: String,
    /// Whether any file lies in that folder.
    has_rows: bool,
}

impl Engine {
    /// The statements that define one table. `root` is the archive's URL or absolute path.
    pub fn define(self, schema: &Schema, root: &str, has_rows: bool) -> String {
        let table = schema.table();
        let provenance = provenance_columns();
        let definition = TableDefinition {
            engine: self,
            columns: schema.fields.iter().chain(&provenance).collect(),
            folder: format!("{root}/{}", layout::table_folder(&table)),
            table,
            has_rows,
        };

        match self {
            Self::Duckdb => definition.for_duckdb(),
            Self::Spark => definition.for_spark(),
            Self::Trino => definition.for_trino(),
            Self::Athena => definition.for_athena(),
        }
    }

    fn is_hive_like(self) -> bool {
        matches!(self, Self::Spark | Self::Athena)
    }

    fn quote_name(self, name: &str) -> String {
        let quote = if self.is_hive_like() { "`" } else { "\"" };
        let escaped = name.replace(quote, &quote.repeat(2));
        format!("{quote}{escaped}{quote}")
    }

    fn quote_text(self, text: &str) -> String {
        let escaped = if self.is_hive_like() {
            text.replace('\\', "\\\\").replace('\'', "\\'")
        } else {
            text.replace('\'', "''")
        };
        format!("'{escaped}'")
    }

    /// The type of one value of a field.
    fn value_type(self, field: &Field) -> &'static str {
        match field.stored_as() {
            ColumnType::Boolean => "boolean",
            ColumnType::Integer => "bigint",
            ColumnType::Float => "double",
            ColumnType::Timestamp if self == Self::Duckdb => "timestamptz",
            ColumnType::Timestamp => "timestamp",
            ColumnType::Text if self.is_hive_like() => "string",
            ColumnType::Text => "varchar",
        }
    }

    fn column_type(self, field: &Field) -> String {
        let value = self.value_type(field);
        if !field.is_list_column() {
            return value.to_owned();
        }

        match self {
            Self::Duckdb => format!("{value}[]"),
            Self::Trino => format!("array({value})"),
            Self::Spark | Self::Athena => format!("array<{value}>"),
        }
    }
}

impl TableDefinition<'_> {
    /// The view starts with a query that has no rows, so that it has every column even if no file
    /// does.
    fn for_duckdb(&self) -> String {
        let name = self.engine.quote_name(&self.table);
        let null_columns = self.column_list(|name, kind, _| format!("null::{kind} as {name}"));
        let mut sql = format!(
            "create or replace view {name} as\n\
             select\n  {null_columns},\n  null::date as sink_day\n\
             where false"
        );

        // A glob that matches no file is an error.
        if self.has_rows {
            let glob = format!("{}*/*.parquet", self.folder);
            let files = self.engine.quote_text(&glob);
            sql += &format!(
                "\nunion all by name\n\
                 select * from read_parquet({files}, hive_partitioning = true, \
                 union_by_name = true)"
            );
        }
        sql + ";\n\n"
    }

    fn for_spark(&self) -> String {
        let name = self.engine.quote_name(&self.table);
        let columns = self.column_declarations();
        let location = self.location().replacen("s3://", "s3a://", 1);
        let mut sql = format!(
            "create table if not exists {name} (\n  {columns},\n  sink_day date\n\
             ) using parquet partitioned by (sink_day) location {location};\n"
        );

        if self.has_rows {
            sql += &format!("msck repair table {name};\n");
        }
        sql + "\n"
    }

    fn for_trino(&self) -> String {
        let name = self.engine.quote_name(&self.table);
        let name_as_text = self.engine.quote_text(&self.table);
        let columns = self.column_declarations();
        let location = self.location();
        format!(
            "create table if not exists {name} (\n  {columns},\n  sink_day date\n\
             ) with (format = 'PARQUET', partitioned_by = array['sink_day'], \
             external_location = {location});\n\
             call system.sync_partition_metadata(current_schema, {name_as_text}, 'FULL');\n\n"
        )
    }

    fn for_athena(&self) -> String {
        let name = self.engine.quote_name(&self.table);
        let columns = self.column_declarations();
        let location = self.location();
        format!(
            "create external table if not exists {name} (\n  {columns}\n\
             ) partitioned by (sink_day date) stored as parquet location {location}\n\
             tblproperties ('projection.enabled' = 'true', 'projection.sink_day.type' = 'date', \
             'projection.sink_day.format' = 'yyyy-MM-dd', \
             'projection.sink_day.range' = '2020-01-01,NOW+1DAYS');\n\n"
        )
    }

    fn location(&self) -> String {
        self.engine.quote_text(&self.folder)
    }

    /// Each column, with the reason for keeping it as its comment.
    fn column_declarations(&self) -> String {
        self.column_list(|name, kind, why| {
            let one_line = why.replace('\n', " ");
            let comment: String = one_line.chars().take(MAX_COMMENT_CHARACTERS).collect();
            format!("{name} {kind} comment {}", self.engine.quote_text(&comment))
        })
    }

    /// One line for each column. `line` is given its quoted name, its type and its `why`.
    fn column_list(&self, line: impl Fn(&str, &str, &str) -> String) -> String {
        let mut lines = Vec::new();
        for field in &self.columns {
            let name = self.engine.quote_name(&field.name);
            let kind = self.engine.column_type(field);
            lines.push(line(&name, &kind, &field.why));
        }
        lines.join(",\n  ")
    }
}
