//! Works out a filter's scalar subqueries over kept results before the query is optimised.
//!
//! A recipe's step often says `where sink_time >= (select min(sink_time) from an_earlier_step)`. A
//! scan can only leave objects out by a literal, so such a subquery is replaced by its value.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext, lit};

type SubqueryValues = HashMap<Arc<LogicalPlan>, ScalarValue>;

/// The plan, with a literal for each scalar subquery of a filter that reads only `kept` tables.
pub(super) async fn with_known_values(
    plan: LogicalPlan,
    engine: &SessionContext,
    kept: &BTreeSet<String>,
) -> Result<LogicalPlan> {
    let mut values = SubqueryValues::new();
    for subquery in subqueries_of_filters(&plan)? {
        let has_one_column = subquery.schema().fields().len() == 1;
        if values.contains_key(&subquery) || !has_one_column || !is_cheap(&subquery, kept)? {
            continue;
        }
        if let Some(value) = evaluate(&subquery, engine).await? {
            values.insert(subquery, value);
        }
    }

    let replaced = plan.transform_down_with_subqueries(|node| match node {
        LogicalPlan::Filter(_) => node.map_expressions(|predicate| replace(predicate, &values)),
        other => Ok(Transformed::no(other)),
    })?;
    Ok(replaced.data)
}

fn subqueries_of_filters(plan: &LogicalPlan) -> Result<Vec<Arc<LogicalPlan>>> {
    let mut subqueries = Vec::new();
    plan.apply_with_subqueries(|node| {
        let LogicalPlan::Filter(filter) = node else {
            return Ok(TreeNodeRecursion::Continue);
        };
        filter.predicate.apply(|expression| {
            if let Expr::ScalarSubquery(inner) = expression {
                subqueries.push(inner.subquery.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(subqueries)
}

/// Whether the subquery can run on its own, and without reading the archive.
fn is_cheap(subquery: &LogicalPlan, kept: &BTreeSet<String>) -> Result<bool> {
    let mut is_cheap = true;
    subquery.apply_with_subqueries(|node| {
        let reads_archive = match node {
            LogicalPlan::TableScan(scan) => !kept.contains(scan.table_name.table()),
            _ => false,
        };
        if reads_archive || node.contains_outer_reference() {
            is_cheap = false;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_cheap)
}

/// The value of a subquery with one column, which is null if it has no row. With several rows it
/// has no value, and is left for the engine to refuse.
async fn evaluate(subquery: &LogicalPlan, engine: &SessionContext) -> Result<Option<ScalarValue>> {
    let rows = DataFrame::new(engine.state(), subquery.clone());
    let mut batches = rows.collect().await?;
    batches.retain(|batch| batch.num_rows() > 0);

    let value = match batches.as_slice() {
        [] => ScalarValue::try_new_null(subquery.schema().field(0).data_type())?,
        [only] if only.num_rows() == 1 => ScalarValue::try_from_array(only.column(0), 0)?,
        _ => return Ok(None),
    };
    Ok(Some(value))
}

fn replace(predicate: Expr, values: &SubqueryValues) -> Result<Transformed<Expr>> {
    predicate.transform_down(|expression| {
        if let Expr::ScalarSubquery(inner) = &expression
            && let Some(value) = values.get(&inner.subquery)
        {
            return Ok(Transformed::yes(lit(value.clone())));
        }
        Ok(Transformed::no(expression))
    })
}
