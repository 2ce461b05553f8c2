//! Read-only SQL over the objects that an archive's manifests name.

mod functions;
mod memory;
mod objects;
mod print;
mod scan;
mod statement;
mod views;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue, plan_err};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::{DataFrame, SQLOptions, SessionConfig, SessionContext, lit};

pub use self::memory::execute;
pub use self::print::{Format, print};
use self::scan::Scan;
pub use self::scan::{Window, time_of};
pub use self::statement::{Parameter, Parameters, explain};
pub use self::views::{COLUMNS, PERSONAL, TABLES};
use crate::admit::PseudonymKey;
use crate::catalog::{Catalog, Finding, Problem};
use crate::coverage::Hole;
use crate::policy::{Policy, Schema};

pub struct Options {
    pub verifies: bool,
    /// Adds `sink_object` and `sink_expires` to every table.
    pub cites: bool,
    /// Beyond it, sorts and aggregates spill to temporary files.
    pub memory: usize,
    pub pseudonyms: Option<PseudonymKey>,
}

/// What scans read from, and what they have seen.
struct Source {
    catalog: Catalog,
    verifies: bool,
    cites: bool,
    scans: Mutex<Vec<(String, Window)>>,
    mismatches: Mutex<BTreeSet<Finding>>,
}

impl Source {
    fn note_mismatch(&self, problem: Problem, path: &str) -> String {
        let detail = if problem == Problem::Missing {
            "a manifest names it, and it is gone"
        } else {
            "its bytes do not match the digest that was signed"
        };
        let finding = Finding::new(problem, path, detail);
        self.mismatches.lock().expect("no holder panics").insert(finding.clone());
        finding.to_string()
    }
}

pub struct Session {
    context: SessionContext,
    source: Arc<Source>,
    /// By name. Each is set up when SQL first names it.
    pub tables: BTreeMap<String, Schema>,
    /// Results that were kept as tables.
    kept: BTreeSet<String>,
}

/// Of two JSON keys with one name, most readers keep only the last.
fn with_distinct_names(rows: DataFrame) -> Result<DataFrame> {
    let columns = rows.schema().columns();
    let is_shared = |column: &Column| columns.iter().filter(|other| other.name == column.name).count() > 1;
    let named = |column: &Column| {
        Expr::from(column.clone()).alias(if is_shared(column) { column.flat_name() } else { column.name.clone() })
    };
    if columns.iter().any(is_shared) { rows.select(columns.iter().map(named)) } else { Ok(rows) }
}

impl Session {
    /// `policies` are the catalog's.
    pub fn new(catalog: Catalog, policies: &[Policy], options: Options) -> Result<Self> {
        let mut config = SessionConfig::new()
            .set_bool("datafusion.sql_parser.enable_ident_normalization", false)
            .set_bool("datafusion.sql_parser.collect_spans", true)
            .set_bool("datafusion.execution.parquet.pushdown_filters", true)
            .set_bool("datafusion.sql_parser.map_string_types_to_utf8view", false)
            .set_str("datafusion.execution.time_zone", "UTC");
        // Each partition waits for one request at a time. With only one, no join would be planned as a sort.
        let partitions = config.target_partitions().max(if catalog.archive.store.is_remote() { 16 } else { 2 });
        config = config.with_target_partitions(partitions);
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(memory::Pools::new(options.memory)).build_arc()?;
        let (context, tables) = (SessionContext::new_with_config_rt(config, runtime), crate::catalog::tables(policies));
        let has_pseudonyms = tables.values().flat_map(|schema| &schema.fields).any(|field| field.pseudonym);
        functions::all(options.pseudonyms, has_pseudonyms)
            .into_iter()
            .for_each(|function| context.register_udf(function));
        let source = Source {
            catalog,
            verifies: options.verifies,
            cites: options.cites,
            scans: Mutex::default(),
            mismatches: Mutex::default(),
        };
        Ok(Self { context, source: Arc::new(source), tables, kept: BTreeSet::new() })
    }

    pub fn verifies(&self) -> bool {
        self.source.verifies
    }

    pub fn catalog(&self) -> &Catalog {
        &self.source.catalog
    }

    /// Signs that a result lacks rows, or would have had false ones.
    pub fn findings(&self) -> Vec<Finding> {
        self.catalog()
            .findings
            .iter()
            .chain(self.source.mismatches.lock().expect("no holder panics").iter())
            .cloned()
            .collect()
    }

    /// Each table that has been scanned, with the times asked for.
    pub fn scans(&self) -> Vec<(String, Window)> {
        self.source.scans.lock().expect("no holder panics").clone()
    }

    /// The gaps and the silences that may have cost these tables rows in this window.
    pub fn holes(&self, scans: &[(String, Window)]) -> (Vec<Hole>, Vec<Hole>) {
        let ends = scans.iter().flat_map(|(_, window)| [window.from, window.to]).flatten();
        let (gaps, silences) = crate::coverage::holes(self.catalog(), ends.clone().min(), ends.max());
        let matters = |hole: &Hole| {
            scans.iter().any(|(table, window)| hole.affects(table) && hole.overlaps(window.from, window.to))
        };
        (gaps.into_iter().filter(matters).collect(), silences.into_iter().filter(matters).collect())
    }

    pub fn keep(&mut self, name: &str, columns: SchemaRef, rows: Vec<RecordBatch>) -> Result<()> {
        self.kept.insert(name.to_owned());
        let table = datafusion::common::TableReference::bare(name);
        self.context.register_table(table, Arc::new(MemTable::try_new(columns, vec![rows])?)).map(drop)
    }

    async fn set_up(&self, name: &str) -> Result<()> {
        let table = datafusion::common::TableReference::bare(name);
        let rows = match self.tables.get(name) {
            _ if self.context.table_exist(table.clone())? => return Ok(()),
            Some(schema) => {
                let stored = self.context.read_table(Arc::new(Scan::new(self.source.clone(), schema)))?;
                views::without_duplicates(stored, schema, &self.catalog().reports)?
            }
            None if name == TABLES => self.context.read_batch(views::tables(&self.tables, self.catalog())?)?,
            None if name == COLUMNS => self.context.read_batch(views::columns(&self.tables)?)?,
            None if name == PERSONAL => {
                Box::pin(self.plan(&views::personal(&self.tables, self.source.cites), &Parameters::new())).await?.0
            }
            None => {
                let known = self.tables.keys().chain(&self.kept).map(String::as_str).chain([TABLES, COLUMNS, PERSONAL]);
                let near = crate::policy::suggest(&crate::policy::table_name(&name.to_lowercase()), known);
                return plan_err!("no table is named {name}{near}; with no SQL, `query` lists the tables");
            }
        };
        self.context.register_table(table, rows.into_view()).map(drop)
    }

    /// Also returns the tables that the SQL names.
    pub async fn plan(&self, sql: &str, parameters: &Parameters) -> Result<(DataFrame, Vec<String>)> {
        let (statement, state) = (statement::parse(sql, parameters)?, self.context.state());
        let mut names: Vec<_> = state.resolve_table_references(&statement)?.iter().map(ToString::to_string).collect();
        names.retain(|name| !state.table_functions().contains_key(name) && !name.eq_ignore_ascii_case("unnest"));
        for name in &names {
            self.set_up(name).await.map_err(|error| statement::at_table(error, &statement, name))?;
        }
        let plan = state.statement_to_plan(statement).await?;
        SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false)
            .verify_plan(&plan)?;
        Ok((with_distinct_names(DataFrame::new(state, self.with_known_values(plan).await?))?, names))
    }

    /// Works out a filter's scalar subqueries over kept results first, so that scans can prune by their values.
    async fn with_known_values(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let is_cheap = |plan: &LogicalPlan| {
            let mut is_cheap = true;
            plan.apply_with_subqueries(|node| {
                is_cheap &= !node.contains_outer_reference()
                    && !matches!(node, LogicalPlan::TableScan(scan) if !self.kept.contains(scan.table_name.table()));
                Ok(TreeNodeRecursion::Continue)
            })
            .map(|_| is_cheap)
        };
        let (mut subqueries, mut values) = (Vec::new(), HashMap::new());
        plan.apply_with_subqueries(|node| match node {
            LogicalPlan::Filter(filter) => filter.predicate.apply(|expression| {
                subqueries.extend(if let Expr::ScalarSubquery(inner) = expression {
                    Some(inner.subquery.clone())
                } else {
                    None
                });
                Ok(TreeNodeRecursion::Continue)
            }),
            _ => Ok(TreeNodeRecursion::Continue),
        })?;
        for subquery in subqueries {
            if !values.contains_key(&subquery) && subquery.schema().fields().len() == 1 && is_cheap(&subquery)? {
                let batches = DataFrame::new(self.context.state(), LogicalPlan::clone(&subquery)).collect().await?;
                let value = match &Vec::from_iter(batches.iter().filter(|batch| batch.num_rows() > 0))[..] {
                    [] => ScalarValue::try_new_null(subquery.schema().field(0).data_type())?,
                    [only] if only.num_rows() == 1 => ScalarValue::try_from_array(only.column(0), 0)?,
                    _ => continue,
                };
                values.insert(subquery, value);
            }
        }
        let replace = |expression| match &expression {
            Expr::ScalarSubquery(inner) if values.contains_key(&inner.subquery) => {
                Ok(Transformed::yes(lit(values[&inner.subquery].clone())))
            }
            _ => Ok(Transformed::no(expression)),
        };
        let replaced = plan.transform_down_with_subqueries(|node| match node {
            LogicalPlan::Filter(_) => node.map_expressions(|predicate| predicate.transform_down(replace)),
            other => Ok(Transformed::no(other)),
        });
        Ok(replaced?.data)
    }
}
