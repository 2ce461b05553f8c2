//! One table's stored rows. A scan leaves out the objects whose signed times its filters rule out.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, Schema as Columns, SchemaRef, TimeUnit};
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
use datafusion::logical_expr::{
    BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use jiff::Timestamp;

use super::Source;
use super::objects::{Readers, Stored};
use crate::catalog::Problem;
use crate::clock::Window;
use crate::completeness::Scope;
use crate::format::manifest::{Object, Rows};
use crate::policy::Schema;

const DAY_MICROS: i64 = 86_400_000_000;

pub(super) struct Scan {
    source: Arc<Source>,
    table: String,
    columns: TableSchema,
    /// Whether some objects hold a column in another type than the table's.
    has_converted_columns: bool,
}

impl std::fmt::Debug for Scan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.table)
    }
}

pub fn time_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub fn time_of(value: &ScalarValue) -> Option<Timestamp> {
    match value.cast_to(&time_type()).ok()? {
        ScalarValue::TimestampMicrosecond(micros, _) => Timestamp::from_microsecond(micros?).ok(),
        _ => None,
    }
}

pub(super) fn time_literal(time: Timestamp) -> Expr {
    Expr::Literal(
        ScalarValue::TimestampMicrosecond(Some(time.as_microsecond()), Some("UTC".into())),
        None,
    )
}

/// The `sink_time`s that are wanted, by each filter that compares `sink_time` or `sink_day` with a value.
fn window_of(filters: &[Expr]) -> Window {
    let mut window = Window::default();
    for filter in filters {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else {
            continue;
        };
        let (Expr::Column(column), Expr::Literal(value, _)) = (&**left, &**right) else {
            continue;
        };
        let length = match column.name.as_str() {
            "sink_time" => 1,
            "sink_day" => DAY_MICROS,
            _ => continue,
        };
        let plus = |micros| {
            time_of(value)
                .map(|time| crate::clock::after(time, jiff::SignedDuration::from_micros(micros)))
        };
        let (from, to) = match op {
            Operator::Eq => (plus(0), plus(length - 1)),
            Operator::Gt => (plus(length), None),
            Operator::GtEq => (plus(0), None),
            Operator::Lt => (None, plus(-1)),
            Operator::LtEq => (None, plus(length - 1)),
            _ => continue,
        };
        window = Window {
            from: window.from.max(from),
            to: window.to.into_iter().chain(to).min(),
        };
    }
    window
}

fn has_other_types(stored: &Schema, table: &Schema) -> bool {
    stored.fields.iter().any(|field| {
        let column = table.fields.iter().find(|column| column.name == field.name);
        column.is_some_and(|column| column.column_type() != field.column_type())
    })
}

impl Scan {
    pub fn new(source: Arc<Source>, schema: &Schema) -> Self {
        // String views would be quicker to read, but each pins its whole page, and a sort of them can't spill.
        let plain = |field: &Arc<Field>| match field.data_type() {
            DataType::Dictionary(..) => Field::new(field.name(), DataType::Utf8, true),
            DataType::List(item) if matches!(item.data_type(), DataType::Dictionary(..)) => {
                Field::new_list(
                    field.name(),
                    Field::new(item.name(), DataType::Utf8, true),
                    true,
                )
            }
            _ => Field::clone(field),
        };
        let stored: Fields = crate::admit::columns_of(&schema.fields)
            .fields()
            .iter()
            .map(plain)
            .collect();
        let added = [
            ("sink_day", DataType::Date32),
            ("sink_object", DataType::Utf8),
            ("sink_expires", time_type()),
        ];
        let added: Fields = added
            .into_iter()
            .take(if source.cites { 3 } else { 1 })
            .map(|(name, kind)| Field::new(name, kind, false))
            .collect();
        let columns = TableSchema::builder(Arc::new(Columns::new(stored)))
            .with_table_partition_cols(added)
            .build();
        let table = schema.table();
        let mut stored_schemas = source
            .catalog
            .policies
            .values()
            .filter_map(|policy| policy.schema_of(&table));
        let has_converted_columns = stored_schemas.any(|stored| has_other_types(&stored, schema));
        Self {
            source,
            table,
            columns,
            has_converted_columns,
        }
    }

    /// Parquet's reader applies filters and statistics to values as they are stored. It ignores a filter that it can't
    /// apply, so it is given none where a value is converted first.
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

    /// With how many rows they hold.
    async fn files(&self, window: Window) -> Result<(Vec<PartitionedFile>, u64)> {
        let catalog = &self.source.catalog;
        let objects = catalog
            .entries
            .iter()
            .filter_map(|entry| Some((&entry.object, entry.object.rows.as_ref()?)));
        let objects: Vec<(&Object, &Rows)> = objects
            .filter(|(_, rows)| {
                rows.table == self.table && window.overlaps(Some(rows.first), rows.last)
            })
            .collect();
        let unlisted = objects
            .iter()
            .filter(|(object, _)| !catalog.listing.contains_key(&object.path));
        let folders: BTreeSet<_> = unlisted
            .filter_map(|(object, _)| Some(format!("{}/", object.path.rsplit_once('/')?.0)))
            .collect();
        let listing = catalog
            .archive
            .list_all(folders)
            .await
            .map_err(|error| exec_datafusion_err!("{error}"))?;
        let (mut files, mut count) = (Vec::new(), 0);
        for (object, rows) in objects {
            let Some(versions) = listing
                .get(&object.path)
                .or(catalog.listing.get(&object.path))
                .cloned()
            else {
                if catalog.ledger.expiry_explains(object, catalog.now) {
                    self.source.note_expired(rows);
                    continue;
                }
                return Err(exec_datafusion_err!(
                    "{}",
                    self.source.explain_mismatch(Problem::Missing, object).await
                ));
            };
            let mut values = vec![
                ScalarValue::Date32(Some(
                    rows.first.as_microsecond().div_euclid(DAY_MICROS) as i32
                )),
                ScalarValue::Utf8(Some(object.path.clone())),
                ScalarValue::TimestampMicrosecond(
                    Some(object.expires.as_microsecond()),
                    Some("UTC".into()),
                ),
            ];
            count += rows.count;
            values.truncate(self.columns.table_partition_cols().len());
            let stored = Stored {
                source: self.source.clone(),
                object: object.clone(),
                versions,
                chosen: Default::default(),
            };
            files.push(
                PartitionedFile::new(&object.path, object.size)
                    .with_partition_values(values)
                    .with_extension(Arc::new(stored)),
            );
        }
        Ok((files, count))
    }
}

#[async_trait]
impl TableProvider for Scan {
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
        let window = window_of(filters);
        self.source.seen().scopes.push(Scope {
            table: Some(self.table.clone()),
            window,
        });
        let (files, rows) = self.files(window).await?;
        // A join holds its smaller side in memory. An exact count would answer `count(*)` without checking any object.
        let statistics = Statistics::new_unknown(&self.schema())
            .with_num_rows(Precision::Inexact(rows as usize));
        let groups = FileGroup::new(files).split_files(state.config().target_partitions());
        let source = ParquetSource::new(self.columns.clone())
            .with_table_parquet_options(self.parquet_options(state))
            .with_parquet_file_reader_factory(Arc::new(Readers));
        // The store that this URL names is never asked for anything: `Readers` does all the reading.
        let config =
            FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
                .with_file_groups(if groups.is_empty() {
                    vec![FileGroup::default()]
                } else {
                    groups
                })
                .with_statistics(statistics)
                .with_projection_indices(projection.map(<[usize]>::to_vec))?
                .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}
