//! Makes integer arithmetic fail where it would wrap around, since a wrapped total looks like any other number.
//!
//! Operators become functions that check their result. A sum is taken as a wide decimal and cast back, and the cast
//! fails if it doesn't fit.

use std::sync::Arc;

use arrow_array::{ArrayRef, Datum};
use arrow_schema::{ArrowError, DataType};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Projection, Volatility,
    cast, create_udf, lit,
};
use datafusion::optimizer::AnalyzerRule;

/// Holds any 64-bit integer, and its sum has ten more digits.
const WIDE: DataType = DataType::Decimal128(20, 0);

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

/// Runs after type coercion, so both sides of an operator have one type.
#[derive(Debug)]
pub(super) struct RefuseOverflow;

impl AnalyzerRule for RefuseOverflow {
    fn name(&self) -> &str {
        "refuse_overflow"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut has_changed = false;
        let checked = plan.transform_up_with_subqueries(|node| {
            let checked = check_node(node)?;
            has_changed |= checked.transformed;
            // A function's result may be null where an operator's can't, and the nodes above must know that.
            if has_changed {
                checked.map_data(LogicalPlan::recompute_schema)
            } else {
                Ok(checked)
            }
        })?;
        Ok(checked.data)
    }
}

fn check_node(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let inputs = merge_schema(&node.inputs());
    let columns = node.schema().clone();
    let names = NamePreserver::new(&node);
    let mut has_wide_sum = false;

    let mut check = |expression: Expr| {
        let name = names.save(&expression);
        let checked = expression.transform_up(|part| {
            let widened = widen_sum(part, &inputs)?;
            has_wide_sum |= widened.transformed;
            widened.transform_data(|part| check_operator(part, &inputs))
        })?;
        Ok(checked.update_data(|expression| name.restore(expression)))
    };
    let checked = node.map_expressions(|expression| match expression {
        // Each of its parts is a column.
        Expr::GroupingSet(_) => expression.map_children(&mut check),
        _ => check(expression),
    })?;
    if has_wide_sum {
        checked.map_data(|node| cast_back(node, &columns))
    } else {
        Ok(checked)
    }
}

fn check_operator(expression: Expr, inputs: &DFSchema) -> Result<Transformed<Expr>> {
    let (name, kernel): (&str, Kernel) = match &expression {
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::Plus, ..
        }) => ("checked_add", numeric::add),
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::Multiply,
            ..
        }) => ("checked_multiply", numeric::mul),
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::Minus,
            ..
        })
        | Expr::Negative(_) => ("checked_subtract", numeric::sub),
        _ => return Ok(Transformed::no(expression)),
    };
    let integer = expression.get_type(inputs)?;
    let operands = match &expression {
        _ if !integer.is_integer() => return Ok(Transformed::no(expression)),
        Expr::BinaryExpr(BinaryExpr { left, right, .. }) => {
            vec![Expr::clone(left), Expr::clone(right)]
        }
        Expr::Negative(operand) => {
            vec![lit(ScalarValue::new_zero(&integer)?), Expr::clone(operand)]
        }
        _ => return Ok(Transformed::no(expression)),
    };
    // The days between two dates are an integer too, and always fit.
    if operands[0].get_type(inputs)? != integer {
        return Ok(Transformed::no(expression));
    }

    let call = move |arguments: &[ColumnarValue]| {
        let columns = ColumnarValue::values_to_arrays(arguments)?;
        Ok(ColumnarValue::Array(kernel(&columns[0], &columns[1])?))
    };
    let function = create_udf(
        name,
        vec![integer.clone(); 2],
        integer,
        Volatility::Immutable,
        Arc::new(call),
    );
    Ok(Transformed::yes(function.call(operands)))
}

fn widen_sum(mut expression: Expr, inputs: &DFSchema) -> Result<Transformed<Expr>> {
    let arguments = match &mut expression {
        Expr::AggregateFunction(call) if call.func.name() == "sum" => &mut call.params.args,
        Expr::WindowFunction(call) if call.fun.name() == "sum" => &mut call.params.args,
        _ => return Ok(Transformed::no(expression)),
    };
    if !arguments[0].get_type(inputs)?.is_integer() {
        return Ok(Transformed::no(expression));
    }
    arguments[0] = cast(arguments[0].clone(), WIDE);
    Ok(Transformed::yes(expression))
}

/// Gives the node's columns the types that they had.
fn cast_back(node: LogicalPlan, columns: &DFSchema) -> Result<LogicalPlan> {
    let node = node.recompute_schema()?;
    let mut selected = Vec::new();
    for ((table, before), now) in columns.iter().zip(node.schema().fields()) {
        let mut column = Expr::Column(Column::new(table.cloned(), before.name()));
        if now.data_type() != before.data_type() {
            column = cast(column, before.data_type().clone())
                .alias_qualified(table.cloned(), before.name());
        }
        selected.push(column);
    }
    Ok(LogicalPlan::Projection(Projection::try_new(
        selected,
        Arc::new(node),
    )?))
}
