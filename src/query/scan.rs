//! One table's stored rows, as a table of the query engine.
//!
//! A scan opens only objects that the catalog names. It works out a window from the query's filters
//! on `sink_time` and `sink_day`, and leaves out the objects whose signed times lie outside it. The
//! window is also noted as a scope, since the answer's completeness is judged for those times.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::config::TableParquetOptions;
use datafusion::common::stats::Precision;
use datafusion::common::{ScalarValue, Statistics, exec_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use jiff::SignedDuration;

use super::expressions::{time_of, time_type, time_value};
use super::objects::{ObjectReaderFactory, ScannedObject};
use super::scan_context::ScanContext;
use crate::catalog::{Listing, Problem};
use crate::clock::{SECONDS_PER_DAY, Window, after, day_number};
use crate::completeness::Scope;
use crate::format::layout;
use crate::format::manifest::{Object, Rows};
use crate::policy::Schema;
use crate::store::Version;

const DAY_MICROS: i64 = SECONDS_PER_DAY * 1_000_000;

/// All the stored rows of one table, duplicates included.
pub(super) struct ArchiveTable {
    context: Arc<ScanContext>,
    name: String,
    /// The stored columns, and then those that have one value for each object.
    columns: TableSchema,
    /// Whether some objects hold a column in another type than the table's.
    has_converted_columns: bool,
}

/// The files that one scan gives the engine.
#[derive(Default)]
struct FilesToScan {
    files: Vec<PartitionedFile>,
    /// How many rows they hold, by their manifests.
    row_count: u64,
}

impl ArchiveTable {
    /// `schema` has the fields of every policy.
    pub fn new(context: Arc<ScanContext>, schema: &Schema) -> Self {
        let stored = crate::admit::columns_of(&schema.fields);
        let stored: Fields = stored.fields().iter().map(|f| with_plain_text(f)).collect();
        let columns = TableSchema::builder(Arc::new(arrow_schema::Schema::new(stored)))
            .with_table_partition_cols(object_columns(context.cites))
            .build();

        let name = schema.table();
        let policies = context.catalog.policies.values();
        let has_converted_columns = policies
            .filter_map(|policy| policy.schema_of(&name))
            .any(|stored| has_other_types(&stored, schema));

        Self {
            context,
            name,
            columns,
            has_converted_columns,
        }
    }

    /// Parquet's reader applies filters and statistics to values as they are stored. It ignores a
    /// filter that it can't apply, so it is given none where a value is converted first.
    fn parquet_options(&self, state: &dyn Session) -> TableParquetOptions {
        let mut global = state.config_options().execution.parquet.clone();
        global.pushdown_filters = !self.has_converted_columns;
        if self.has_converted_columns {
            global.pruning = false;
            global.enable_page_index = false;
            global.bloom_filter_on_read = false;
        }

        TableParquetOptions {
            global,
            ..TableParquetOptions::default()
        }
    }

    /// The table's objects in the window. One that is gone is an error, unless it has expired.
    async fn files_in(&self, window: Window) -> Result<FilesToScan> {
        let catalog = &self.context.catalog;
        let objects = self.objects_in(window);
        let listing = self.list_folders_of(&objects).await?;

        let mut to_scan = FilesToScan::default();
        for (object, rows) in objects {
            let versions = listing.get(&object.path);
            let versions = versions.or_else(|| catalog.listing.get(&object.path));

            if let Some(versions) = versions {
                to_scan.files.push(self.file(object, rows, versions));
                to_scan.row_count += rows.count;
            } else if catalog.ledger.expiry_explains(object, catalog.now) {
                self.context.notes().expired.push(rows.clone());
            } else {
                let message = self.context.report_mismatch(Problem::Missing, object).await;
                return Err(exec_datafusion_err!("{message}"));
            }
        }
        Ok(to_scan)
    }

    fn objects_in(&self, window: Window) -> Vec<(&Object, &Rows)> {
        let mut objects = Vec::new();
        for entry in &self.context.catalog.entries {
            if let Some(rows) = &entry.object.rows
                && rows.table == self.name
                && window.overlaps(Some(rows.first), rows.last)
            {
                objects.push((&entry.object, rows));
            }
        }
        objects
    }

    /// Lists the folders of those objects that the catalog's own listing lacks.
    async fn list_folders_of(&self, objects: &[(&Object, &Rows)]) -> Result<Listing> {
        let catalog = &self.context.catalog;
        let mut folders = BTreeSet::new();
        for (object, _) in objects {
            if !catalog.listing.contains_key(&object.path)
                && let Some(folder) = layout::folder_of(&object.path)
            {
                folders.insert(folder.to_owned());
            }
        }

        let listing = catalog.archive.list_all(folders).await;
        listing.map_err(|error| exec_datafusion_err!("{error}"))
    }

    /// An object as the engine takes it, with its values for [`object_columns`].
    fn file(&self, object: &Object, rows: &Rows, versions: &[Version]) -> PartitionedFile {
        let day = day_number(rows.first);
        let mut values = vec![ScalarValue::Date32(Some(day as i32))];
        if self.context.cites {
            values.push(ScalarValue::Utf8(Some(object.path.clone())));
            values.push(time_value(object.expires));
        }

        let scanned = ScannedObject::new(self.context.clone(), object.clone(), versions.to_vec());
        PartitionedFile::new(&object.path, object.size)
            .with_partition_values(values)
            .with_extension(Arc::new(scanned))
    }
}

impl fmt::Debug for ArchiveTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[async_trait]
impl TableProvider for ArchiveTable {
    fn schema(&self) -> SchemaRef {
        self.columns.table_schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let window = window_of_filters(filters);
        self.context.notes().scopes.push(Scope {
            table: Some(self.name.clone()),
            window,
        });

        let FilesToScan { files, row_count } = self.files_in(window).await?;
        let mut groups = FileGroup::new(files).split_files(state.config().target_partitions());
        if groups.is_empty() {
            groups.push(FileGroup::default());
        }

        // The count lets a join hold its smaller side in memory. It must not be called exact, or
        // the engine would answer `count(*)` without checking any object.
        let statistics = Statistics::new_unknown(&self.schema())
            .with_num_rows(Precision::Inexact(row_count as usize));

        let source = ParquetSource::new(self.columns.clone())
            .with_table_parquet_options(self.parquet_options(state))
            .with_parquet_file_reader_factory(Arc::new(ObjectReaderFactory));
        // The engine wants a store, but never asks it for anything: our readers do all the reading.
        let unused_store = ObjectStoreUrl::local_filesystem();
        let config = FileScanConfigBuilder::new(unused_store, Arc::new(source))
            .with_file_groups(groups)
            .with_statistics(statistics)
            .with_projection_indices(projection.map(<[usize]>::to_vec))?
            .with_limit(limit)
            .build();
        Ok(DataSourceExec::from_data_source(config))
    }
}

/// The columns that no object stores, since each has one value for the whole object.
fn object_columns(cites: bool) -> Fields {
    let mut columns = vec![Field::new("sink_day", DataType::Date32, false)];
    if cites {
        columns.push(Field::new("sink_object", DataType::Utf8, false));
        columns.push(Field::new("sink_expires", time_type(), false));
    }
    columns.into()
}

/// The column, with plain strings in place of a dictionary. String views would be quicker to read,
/// but each pins its whole page, and a sort of them can't spill.
fn with_plain_text(field: &Field) -> Field {
    match field.data_type() {
        DataType::Dictionary(..) => Field::new(field.name(), DataType::Utf8, true),
        DataType::List(item) if matches!(item.data_type(), DataType::Dictionary(..)) => {
            Field::new_list(field.name(), with_plain_text(item), true)
        }
        _ => field.clone(),
    }
}

/// Whether one policy's schema stores some field in another type than the table shows it in.
fn has_other_types(stored: &Schema, table: &Schema) -> bool {
    stored.fields.iter().any(|field| {
        let column = table.fields.iter().find(|column| column.name == field.name);
        column.is_some_and(|column| column.column_type() != field.column_type())
    })
}

/// The `sink_time`s that can pass all of the filters.
fn window_of_filters(filters: &[Expr]) -> Window {
    let mut window = Window::default();
    for allowed in filters.iter().filter_map(window_of_filter) {
        window.from = window.from.max(allowed.from);
        if let Some(to) = allowed.to
            && window.to.is_none_or(|earliest| to < earliest)
        {
            window.to = Some(to);
        }
    }
    window
}

/// The `sink_time`s that can pass a filter, if it compares `sink_time` or `sink_day` with a value.
fn window_of_filter(filter: &Expr) -> Option<Window> {
    let Expr::BinaryExpr(comparison) = filter else {
        return None;
    };
    let Expr::Column(column) = comparison.left.as_ref() else {
        return None;
    };
    let Expr::Literal(value, _) = comparison.right.as_ref() else {
        return None;
    };

    // The value stands for this many microseconds, from `start` on.
    let length = match column.name.as_str() {
        "sink_time" => 1,
        "sink_day" => DAY_MICROS,
        _ => return None,
    };
    let start = time_of(value)?;
    let start_plus = |micros| Some(after(start, SignedDuration::from_micros(micros)));

    let mut window = Window::default();
    match comparison.op {
        Operator::Eq => {
            window.from = Some(start);
            window.to = start_plus(length - 1);
        }
        Operator::Gt => window.from = start_plus(length),
        Operator::GtEq => window.from = Some(start),
        Operator::Lt => window.to = start_plus(-1),
        Operator::LtEq => window.to = start_plus(length - 1),
        _ => return None,
    }
    Some(window)
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::{ident, lit};

    use super::*;

    fn time(text: &str) -> Expr {
        lit(time_value(text.parse().unwrap()))
    }

    fn window(from: &str, to: &str) -> Window {
        Window {
            from: Some(from.parse().unwrap()),
            to: Some(to.parse().unwrap()),
        }
    }

    #[test]
    fn a_day_runs_through_its_last_microsecond() {
        let second_day = lit(ScalarValue::Date32(Some(1)));
        assert_eq!(
            window_of_filters(&[ident("sink_day").eq(second_day)]),
            window("1970-01-02T00:00:00Z", "1970-01-02T23:59:59.999999Z")
        );
    }

    #[test]
    fn the_narrowest_filter_sets_each_end() {
        let filters = [
            ident("sink_time").gt(time("2026-09-08T10:00:00Z")),
            ident("sink_time").gt_eq(time("2026-09-08T09:00:00Z")),
            ident("sink_time").lt(time("2026-09-08T11:00:00Z")),
            ident("sink_time").lt_eq(time("2026-09-08T12:00:00Z")),
        ];
        assert_eq!(
            window_of_filters(&filters),
            window("2026-09-08T10:00:00.000001Z", "2026-09-08T10:59:59.999999Z")
        );
    }

    #[test]
    fn any_other_filter_leaves_the_window_open() {
        let noon = time("2026-09-08T12:00:00Z");
        let filters = [
            ident("decided_at").gt(noon.clone()),
            ident("sink_time").not_eq(noon.clone()),
            ident("sink_time").gt(noon).or(ident("is_late")),
            ident("sink_time").gt(lit(ScalarValue::Null)),
        ];
        assert_eq!(window_of_filters(&filters), Window::default());
    }
}
