//! Read-only SQL over the objects that an archive's manifests name.

mod duplicates;
mod functions;
mod memory;
mod objects;
mod overflow;
mod print;
mod scan;
mod statement;
mod unsupported;
mod views;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue, plan_err};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::{DataFrame, SQLOptions, SessionConfig, SessionContext, lit};
use futures::TryStreamExt;

pub use self::memory::execute;
pub use self::print::{Format, print};
use self::scan::Scan;
pub use self::scan::time_of;
pub use self::statement::{Parameter, Parameters, explain};
pub use self::views::{COLUMNS, PERSONAL, TABLES};
use crate::admit::PseudonymKey;
use crate::catalog::{Catalog, Finding, Ledger, Problem};
use crate::completeness::{Completeness, Hole, Question, Scope};
use crate::format::manifest::{Object, Rows};
use crate::policy::Schema;
use crate::store::StoreError;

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
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// Each table that was scanned, with the times asked for.
    scopes: Vec<Scope>,
    /// Objects that are not as they were signed.
    mismatches: BTreeSet<Finding>,
    /// Rows that a scan would have read, and that have expired.
    expired: Vec<Rows>,
}

impl Source {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().expect("no holder panics")
    }

    fn note_expired(&self, rows: &Rows) {
        self.seen().expired.push(rows.clone());
    }

    /// Why an object can't be read as it was signed. That is a finding, unless it expired while the query ran.
    async fn explain_mismatch(&self, problem: Problem, object: &Object) -> String {
        let archive = &self.catalog.archive;
        let has_expired = async {
            let is_gone = archive.versions(&object.path).await?.is_empty();
            Ok::<_, StoreError>(
                is_gone
                    && Ledger::read(archive)
                        .await?
                        .expiry_explains(object, archive.now()),
            )
        };
        match has_expired.await {
            Ok(true) => {
                return format!("{} expired while the query ran; run it again", object.path);
            }
            Ok(false) => {}
            Err(error) => return error.to_string(),
        }

        let detail = if problem == Problem::Missing {
            "a manifest names it, and it is gone"
        } else {
            "its bytes do not match the digest that was signed"
        };
        let finding = Finding::new(problem, &object.path, detail);
        self.seen().mismatches.insert(finding.clone());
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
    let is_shared = |column: &Column| {
        columns
            .iter()
            .filter(|other| other.name == column.name)
            .count()
            > 1
    };
    let named = |column: &Column| {
        Expr::from(column.clone()).alias(if is_shared(column) {
            column.flat_name()
        } else {
            column.name.clone()
        })
    };
    if columns.iter().any(is_shared) {
        rows.select(columns.iter().map(named))
    } else {
        Ok(rows)
    }
}

impl Session {
    pub fn new(catalog: Catalog, options: Options) -> Result<Self> {
        let mut config = SessionConfig::new()
            .set_bool("datafusion.sql_parser.enable_ident_normalization", false)
            .set_bool("datafusion.sql_parser.collect_spans", true)
            .set_bool("datafusion.sql_parser.map_string_types_to_utf8view", false)
            // It would ignore the length.
            .set_bool("datafusion.sql_parser.support_varchar_with_length", false)
            .set_str("datafusion.execution.time_zone", "UTC");
        // Each partition waits for one request at a time. With only one, no join would be planned as a sort.
        let partitions = config
            .target_partitions()
            .max(if catalog.archive.store.is_remote() {
                16
            } else {
                2
            });
        config = config.with_target_partitions(partitions);
        let runtime = memory::runtime(options.memory)?;
        let context = SessionContext::new_with_config_rt(config, runtime);
        context.add_analyzer_rule(Arc::new(overflow::RefuseOverflow));
        let tables = crate::catalog::tables(&catalog.policies_by_age());
        let has_pseudonyms = tables
            .values()
            .flat_map(|schema| &schema.fields)
            .any(|field| field.pseudonym);
        functions::all(options.pseudonyms, has_pseudonyms)
            .into_iter()
            .for_each(|function| context.register_udf(function));
        let source = Source {
            catalog,
            verifies: options.verifies,
            cites: options.cites,
            seen: Mutex::default(),
        };
        Ok(Self {
            context,
            source: Arc::new(source),
            tables,
            kept: BTreeSet::new(),
        })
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
            .chain(&self.source.seen().mismatches)
            .cloned()
            .collect()
    }

    /// Each table that has been scanned, with the times asked for.
    pub fn scopes(&self) -> Vec<Scope> {
        self.source.seen().scopes.clone()
    }

    /// What qualifies an answer that rests on `scopes`, with what the scans so far have met.
    pub fn completeness(&self, scopes: Vec<Scope>) -> Completeness {
        let mut completeness = Completeness::of(self.catalog(), &Question::about(scopes.clone()));
        completeness.findings = self.findings();
        for rows in &self.source.seen().expired {
            let is_asked_for = |scope: &Scope| {
                scope.table.as_ref() == Some(&rows.table) && rows.overlaps(scope.window)
            };
            if scopes.iter().any(is_asked_for) {
                completeness.note_expired(&rows.table, rows.last.min(self.catalog().now));
            }
        }
        completeness
    }

    /// As [`Self::completeness`], but it reads a day's manifests where its index has merged rejections from both
    /// sides of a window's edge.
    pub async fn exact_completeness(&self, scopes: Vec<Scope>) -> Result<Completeness, StoreError> {
        let mut completeness = self.completeness(scopes.clone());
        let edges: Vec<_> = scopes
            .iter()
            .flat_map(|scope| [scope.window.from, scope.window.to])
            .flatten()
            .collect();
        let spans_an_edge = |hole: &Hole| {
            edges
                .iter()
                .any(|edge| hole.from < Some(*edge) && *edge < hole.to)
        };
        if completeness.rejected.iter().any(spans_an_edge)
            && self.catalog().ledger.committed().next().is_some()
        {
            let catalog = Catalog::read(self.catalog().archive.clone(), &edges).await?;
            let exact = Completeness::of(&catalog, &Question::about(scopes));
            if exact.findings.is_empty() {
                completeness.rejected = exact.rejected;
            }
        }
        Ok(completeness)
    }

    /// By table, how many `unique` keys in the scope have rows that differ in their values.
    pub async fn conflicts(&self, scopes: &[Scope]) -> Result<BTreeMap<String, usize>> {
        let mut conflicts = BTreeMap::new();
        for Scope { table, window } in scopes {
            let Some((table, schema)) = table
                .as_ref()
                .and_then(|table| self.tables.get_key_value(table))
            else {
                continue;
            };
            let Some(keys) =
                duplicates::conflicts(&self.rows_of(schema)?, schema, self.catalog(), *window)?
            else {
                continue;
            };
            let count = execute(keys)
                .await?
                .try_fold(0, async |count, batch| Ok(count + batch.num_rows()))
                .await?;
            if count > conflicts.get(table).copied().unwrap_or(0) {
                conflicts.insert(table.clone(), count);
            }
        }
        Ok(conflicts)
    }

    fn rows_of(&self, schema: &Schema) -> Result<DataFrame> {
        let stored = self
            .context
            .read_table(Arc::new(Scan::new(self.source.clone(), schema)))?;
        let stored = views::with_units(stored, schema, self.catalog())?;
        duplicates::without_duplicates(stored, schema, self.catalog())
    }

    pub fn keep(&mut self, name: &str, columns: SchemaRef, rows: Vec<RecordBatch>) -> Result<()> {
        self.kept.insert(name.to_owned());
        let table = datafusion::common::TableReference::bare(name);
        self.context
            .register_table(table, Arc::new(MemTable::try_new(columns, vec![rows])?))
            .map(drop)
    }

    async fn set_up(&self, name: &str) -> Result<()> {
        let table = datafusion::common::TableReference::bare(name);
        let rows = match self.tables.get(name) {
            _ if self.context.table_exist(table.clone())? => return Ok(()),
            Some(schema) => self.rows_of(schema)?,
            None if name == TABLES => self
                .context
                .read_batch(views::tables(&self.tables, self.catalog())?)?,
            None if name == COLUMNS => self.context.read_batch(views::columns(&self.tables)?)?,
            None if name == PERSONAL => {
                Box::pin(self.plan(
                    &views::personal(&self.tables, self.source.cites),
                    &Parameters::new(),
                ))
                .await?
                .0
            }
            None if self.catalog().ledger.has_expired_rows_of(name) => {
                return plan_err!(
                    "every row of {name} has expired, and so has each policy that described it"
                );
            }
            None => {
                let known = self
                    .tables
                    .keys()
                    .chain(&self.kept)
                    .map(String::as_str)
                    .chain([TABLES, COLUMNS, PERSONAL]);
                let near =
                    crate::policy::suggest(&crate::policy::table_name(&name.to_lowercase()), known);
                return plan_err!(
                    "no table is named {name}{near}; with no SQL, `query` lists the tables"
                );
            }
        };
        self.context
            .register_table(table, rows.into_view())
            .map(drop)
    }

    /// Also returns the tables that the SQL names.
    pub async fn plan(
        &self,
        sql: &str,
        parameters: &Parameters,
    ) -> Result<(DataFrame, Vec<String>)> {
        let state = self.context.state();
        let statement = statement::parse(sql, parameters, &|name| {
            state.aggregate_functions().contains_key(name)
        })?;
        let mut names: Vec<_> = state
            .resolve_table_references(&statement)?
            .iter()
            .map(ToString::to_string)
            .collect();
        names.retain(|name| {
            !state.table_functions().contains_key(name) && !name.eq_ignore_ascii_case("unnest")
        });
        for name in &names {
            self.set_up(name)
                .await
                .map_err(|error| statement::at_table(error, &statement, name))?;
        }
        let plan = state.statement_to_plan(statement).await?;
        SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false)
            .verify_plan(&plan)?;
        Ok((
            with_distinct_names(DataFrame::new(state, self.with_known_values(plan).await?))?,
            names,
        ))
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
            if !values.contains_key(&subquery)
                && subquery.schema().fields().len() == 1
                && is_cheap(&subquery)?
            {
                let batches = DataFrame::new(self.context.state(), LogicalPlan::clone(&subquery))
                    .collect()
                    .await?;
                let value = match &Vec::from_iter(
                    batches.iter().filter(|batch| batch.num_rows() > 0),
                )[..]
                {
                    [] => ScalarValue::try_new_null(subquery.schema().field(0).data_type())?,
                    [only] if only.num_rows() == 1 => {
                        ScalarValue::try_from_array(only.column(0), 0)?
                    }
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
            LogicalPlan::Filter(_) => {
                node.map_expressions(|predicate| predicate.transform_down(replace))
            }
            other => Ok(Transformed::no(other)),
        });
        Ok(replaced?.data)
    }
}
