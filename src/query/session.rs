//! One reader's view of an archive: its tables, the plans of queries, and what qualifies the rows.
//!
//! A session holds the catalog as it was when the session began. A table is registered with
//! DataFusion only when some SQL names it, so a query doesn't pay for the tables that it ignores.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use datafusion::common::{Column, TableReference, plan_datafusion_err};
use datafusion::datasource::MemTable;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::prelude::{DataFrame, SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use futures::TryStreamExt;
use jiff::Timestamp;

use super::conflicts::conflicting_keys;
use super::duplicates::without_duplicates;
use super::explain::point_at_table;
use super::overflow::RefuseOverflow;
use super::scan::ArchiveTable;
use super::scan_context::ScanContext;
use super::statement::{self, Parameters};
use super::views::{self, COLUMNS, PERSONAL, TABLES};
use super::{functions, memory, subqueries};
use crate::admit::PseudonymKey;
use crate::catalog::{Catalog, Finding};
use crate::completeness::{Completeness, Hole, Question, Scope, Tolerance};
use crate::policy::{Schema, suggest, table_name};
use crate::store::StoreError;

/// Each partition waits for one request at a time, so a bucket needs many.
const MIN_REMOTE_PARTITIONS: usize = 16;
/// With only one partition, no join would be planned as a sort.
const MIN_LOCAL_PARTITIONS: usize = 2;

/// How a [`Session`] reads the archive.
pub struct QueryOptions {
    /// Whether each object is checked against its signed digest.
    pub verifies: bool,
    /// Whether each table has the columns `sink_object` and `sink_expires`.
    pub cites: bool,
    /// Beyond this many bytes, sorts and aggregates spill to temporary files.
    pub memory: usize,
    /// The key of the SQL function `pseudonym`.
    pub pseudonyms: Option<PseudonymKey>,
    /// Which silences pass when an answer's completeness is judged.
    pub tolerate: Tolerance,
}

/// A statement that is ready to run.
pub struct PlannedQuery {
    /// Running this gives the result.
    pub rows: DataFrame,
    /// The names of the tables that the SQL reads.
    pub tables: Vec<String>,
}

/// Plans queries on one archive, and remembers what they read.
pub struct Session {
    engine: SessionContext,
    scans: Arc<ScanContext>,
    /// The archive's tables by name, each with the fields of every policy that had it.
    tables: BTreeMap<String, Schema>,
    /// The names of the results that were kept as tables.
    kept: BTreeSet<String>,
    tolerate: Tolerance,
}

impl Session {
    /// A session with a table for each schema of the catalog's policies.
    pub fn new(catalog: Catalog, options: QueryOptions) -> Result<Self> {
        let runtime = memory::runtime(options.memory)?;
        let engine = SessionContext::new_with_config_rt(engine_config(&catalog), runtime);
        engine.add_analyzer_rule(Arc::new(RefuseOverflow));

        let tables = crate::catalog::tables(&catalog.policies_by_age());
        let mut fields = tables.values().flat_map(|schema| &schema.fields);
        let has_pseudonyms = fields.any(|field| field.pseudonym);
        for function in functions::all(options.pseudonyms, has_pseudonyms) {
            engine.register_udf(function);
        }

        Ok(Self {
            engine,
            scans: Arc::new(ScanContext::new(catalog, options.verifies, options.cites)),
            tables,
            kept: BTreeSet::new(),
            tolerate: options.tolerate,
        })
    }

    /// Whether each object is checked against its signed digest.
    pub fn verifies(&self) -> bool {
        self.scans.verifies
    }

    /// What the archive held when the session began.
    pub fn catalog(&self) -> &Catalog {
        &self.scans.catalog
    }

    /// Whether a policy of the archive, or [`Self::declare_table`], has given this table.
    pub fn has_table(&self, name: &str) -> bool {
        self.tables.contains_key(name)
    }

    /// Makes sure that the schema's table and all its columns exist. What the archive lacks reads
    /// as empty or null. This has no effect on a table that some SQL has already named.
    pub fn declare_table(&mut self, schema: &Schema) {
        let table = self
            .tables
            .entry(schema.table())
            .or_insert_with(|| schema.clone());
        for field in &schema.fields {
            if table.fields.iter().all(|known| known.name != field.name) {
                table.fields.push(field.clone());
            }
        }
    }

    /// Keeps a result as a table for later queries. It fails if a table in use has the name.
    pub fn keep(&mut self, name: &str, columns: SchemaRef, rows: Vec<RecordBatch>) -> Result<()> {
        self.kept.insert(name.to_owned());
        let table = MemTable::try_new(columns, vec![rows])?;
        self.engine
            .register_table(TableReference::bare(name), Arc::new(table))?;
        Ok(())
    }

    /// Plans one read-only statement.
    pub async fn plan(&self, sql: &str, parameters: &Parameters) -> Result<PlannedQuery> {
        let state = self.engine.state();
        let is_aggregate = |name: &str| state.aggregate_functions().contains_key(name);
        let statement = statement::parse(sql, parameters, &is_aggregate)?;

        let names = tables_named_in(&statement, &state)?;
        for name in &names {
            if let Err(error) = self.register(name).await {
                return Err(point_at_table(error, &statement, name));
            }
        }

        let plan = state.statement_to_plan(statement).await?;
        let read_only = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        read_only.verify_plan(&plan)?;

        let plan = subqueries::with_known_values(plan, &self.engine, &self.kept).await?;
        let rows = with_distinct_names(DataFrame::new(state, plan))?;
        Ok(PlannedQuery {
            rows,
            tables: names,
        })
    }

    /// Gives the engine the table of this name, unless it already has it.
    async fn register(&self, name: &str) -> Result<()> {
        let reference = TableReference::bare(name);
        if self.engine.table_exist(reference.clone())? {
            return Ok(());
        }

        let rows = match self.tables.get(name) {
            Some(schema) => self.rows_of(schema)?,
            None => self.view(name).await?,
        };
        self.engine.register_table(reference, rows.into_view())?;
        Ok(())
    }

    /// A table's rows as a query sees them, with each event once.
    fn rows_of(&self, schema: &Schema) -> Result<DataFrame> {
        let table = ArchiveTable::new(self.scans.clone(), schema);
        let stored = self.engine.read_table(Arc::new(table))?;
        let stored = views::with_units(stored, schema, self.catalog())?;
        without_duplicates(stored, schema, self.catalog())
    }

    /// The rows of one of the tables that describe the archive.
    async fn view(&self, name: &str) -> Result<DataFrame> {
        match name {
            TABLES => {
                let tables = views::list_tables(&self.tables, self.catalog())?;
                self.engine.read_batch(tables)
            }
            COLUMNS => self.engine.read_batch(views::list_columns(&self.tables)?),
            PERSONAL => {
                let sql = views::personal_values_sql(&self.tables, self.scans.cites);
                let rows = Box::pin(self.plan(&sql, &Parameters::new())).await?.rows;
                Ok(rows)
            }
            _ => Err(self.no_such_table(name)),
        }
    }

    fn no_such_table(&self, name: &str) -> DataFusionError {
        if self.catalog().ledger.has_expired_rows_of(name) {
            return plan_datafusion_err!(
                "every row of {name} has expired, and so has each policy that described it"
            );
        }

        let tables = self.tables.keys().chain(&self.kept).map(String::as_str);
        let known = tables.chain([TABLES, COLUMNS, PERSONAL]);
        let suggestion = suggest(&table_name(&name.to_lowercase()), known);
        plan_datafusion_err!(
            "no table is named {name}{suggestion}; with no SQL, `query` lists the tables"
        )
    }

    /// Signs that a result lacks rows, or would have had false ones.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.catalog().findings.clone();
        findings.extend(self.scans.notes().mismatches.iter().cloned());
        findings
    }

    /// Each table that has been scanned, with the times asked for.
    pub fn scopes(&self) -> Vec<Scope> {
        self.scans.notes().scopes.clone()
    }

    /// What qualifies an answer that rests on `scopes`, with what the scans so far have met.
    pub fn completeness(&self, scopes: Vec<Scope>) -> Completeness {
        let mut question = Question::about(scopes);
        question.tolerate = self.tolerate;
        let mut completeness = Completeness::of(self.catalog(), &question);
        completeness.findings = self.findings();

        for rows in &self.scans.notes().expired {
            let is_asked_for = question.scopes.iter().any(|scope| {
                scope.table.as_ref() == Some(&rows.table) && rows.overlaps(scope.window)
            });
            if is_asked_for {
                completeness.note_expired(&rows.table, rows.last.min(self.catalog().now));
            }
        }
        completeness
    }

    /// As [`Self::completeness`], but it reads a day's manifests where the day's index has merged
    /// rejections from both sides of a window's edge.
    pub async fn exact_completeness(&self, scopes: Vec<Scope>) -> Result<Completeness, StoreError> {
        let mut completeness = self.completeness(scopes.clone());

        let edges = window_edges(&scopes);
        let mut rejected = completeness.rejected.iter();
        let is_in_doubt = rejected.any(|hole| spans_any(hole, &edges));
        let has_indexes = self.catalog().ledger.committed().next().is_some();
        if !is_in_doubt || !has_indexes {
            return Ok(completeness);
        }

        let catalog = Catalog::read(self.catalog().archive.clone(), &edges).await?;
        let exact = Completeness::of(&catalog, &Question::about(scopes));
        if exact.findings.is_empty() {
            completeness.rejected = exact.rejected;
        }
        Ok(completeness)
    }

    /// By table, how many `unique` keys in the scopes have rows that differ in their values. A
    /// table with several scopes has the largest of their counts, and one with none is left out.
    pub async fn conflicts(&self, scopes: &[Scope]) -> Result<BTreeMap<String, usize>> {
        let mut conflicts = BTreeMap::new();
        for scope in scopes {
            let Some(table) = &scope.table else {
                continue;
            };
            let Some(schema) = self.tables.get(table) else {
                continue;
            };
            let rows = self.rows_of(schema)?;
            let Some(keys) = conflicting_keys(&rows, schema, self.catalog(), scope.window)? else {
                continue;
            };

            let count = count_rows(keys).await?;
            if count > conflicts.get(table).copied().unwrap_or(0) {
                conflicts.insert(table.clone(), count);
            }
        }
        Ok(conflicts)
    }
}

fn engine_config(catalog: &Catalog) -> SessionConfig {
    let config = SessionConfig::new()
        .set_bool("datafusion.sql_parser.enable_ident_normalization", false)
        .set_bool("datafusion.sql_parser.collect_spans", true)
        .set_bool("datafusion.sql_parser.map_string_types_to_utf8view", false)
        // The engine would accept `varchar(10)` and ignore the length.
        .set_bool("datafusion.sql_parser.support_varchar_with_length", false)
        .set_str("datafusion.execution.time_zone", "UTC");

    let min_partitions = if catalog.archive.store.is_remote() {
        MIN_REMOTE_PARTITIONS
    } else {
        MIN_LOCAL_PARTITIONS
    };
    let partitions = config.target_partitions().max(min_partitions);
    config.with_target_partitions(partitions)
}

/// The names that the statement reads from, other than those of functions that give a table.
fn tables_named_in(statement: &Statement, state: &SessionState) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for reference in state.resolve_table_references(statement)? {
        let name = reference.to_string();
        let is_function =
            state.table_functions().contains_key(&name) || name.eq_ignore_ascii_case("unnest");
        if !is_function {
            names.push(name);
        }
    }
    Ok(names)
}

/// Puts the table's name before each column name that occurs twice. Of two JSON keys with one name,
/// most readers keep only the last.
fn with_distinct_names(rows: DataFrame) -> Result<DataFrame> {
    let columns = rows.schema().columns();
    let is_shared = |column: &Column| {
        let namesakes = columns.iter().filter(|other| other.name == column.name);
        namesakes.count() > 1
    };
    if !columns.iter().any(is_shared) {
        return Ok(rows);
    }

    let mut renamed = Vec::new();
    for column in &columns {
        let name = if is_shared(column) {
            column.flat_name()
        } else {
            column.name.clone()
        };
        renamed.push(Expr::from(column.clone()).alias(name));
    }
    rows.select(renamed)
}

/// The ends of the scopes' windows, other than those that are open.
fn window_edges(scopes: &[Scope]) -> Vec<Timestamp> {
    let mut edges = Vec::new();
    for scope in scopes {
        edges.extend(scope.window.from);
        edges.extend(scope.window.to);
    }
    edges
}

/// Whether the hole has time on both sides of one of the edges.
fn spans_any(hole: &Hole, edges: &[Timestamp]) -> bool {
    edges
        .iter()
        .any(|edge| hole.from < Some(*edge) && *edge < hole.to)
}

async fn count_rows(rows: DataFrame) -> Result<usize> {
    let mut batches = memory::execute(rows).await?;
    let mut count = 0;
    while let Some(batch) = batches.try_next().await? {
        count += batch.num_rows();
    }
    Ok(count)
}
