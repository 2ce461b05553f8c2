//! Makes integer arithmetic fail where it would wrap around, since a wrapped total looks like any
//! other number.
//!
//! Operators become functions that check their result. A sum is taken as a wide decimal and cast
//! back, and the cast fails if it doesn't fit.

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
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Projection, ScalarUDF, Volatility,
    cast, create_udf, lit,
};
use datafusion::optimizer::AnalyzerRule;

/// This type holds any 64-bit integer, and its sum has ten more digits.
const WIDE_INTEGER: DataType = DataType::Decimal128(20, 0);

/// The rule that rewrites a plan. It runs after type coercion, so both sides of an operator have
/// one type.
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

            // A function's result may be null where an operator's can't, and the nodes above must
            // know that.
            if has_changed {
                checked.map_data(LogicalPlan::recompute_schema)
            } else {
                Ok(checked)
            }
        })?;
        Ok(checked.data)
    }
}

/// Rewrites the arithmetic of one node. Its columns keep their names and their types.
fn check_node(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let inputs = merge_schema(&node.inputs());
    let columns = node.schema().clone();
    let names = NamePreserver::new(&node);
    let mut has_wide_sum = false;

    let mut check_column = |expression: Expr| {
        let name = names.save(&expression);
        let checked = expression.transform_up(|part| {
            let widened = widen_sum(part, &inputs)?;
            has_wide_sum |= widened.transformed;
            widened.transform_data(|part| check_operator(part, &inputs))
        })?;
        Ok(checked.update_data(|expression| name.restore(expression)))
    };
    let checked = node.map_expressions(|expression| match expression {
        // Each part of a grouping set is a column, with a name of its own to keep.
        Expr::GroupingSet(_) => expression.map_children(&mut check_column),
        _ => check_column(expression),
    })?;

    if has_wide_sum {
        checked.map_data(|node| cast_back(node, &columns))
    } else {
        Ok(checked)
    }
}

/// An operator that can overflow, as a function that fails when it does.
struct CheckedOperator {
    name: &'static str,
    kernel: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>,
}

impl CheckedOperator {
    const ADD: Self = Self {
        name: "checked_add",
        kernel: numeric::add,
    };
    const SUBTRACT: Self = Self {
        name: "checked_subtract",
        kernel: numeric::sub,
    };
    const MULTIPLY: Self = Self {
        name: "checked_multiply",
        kernel: numeric::mul,
    };

    fn for_expression(expression: &Expr) -> Option<Self> {
        match expression {
            Expr::BinaryExpr(binary) => match binary.op {
                Operator::Plus => Some(Self::ADD),
                Operator::Minus => Some(Self::SUBTRACT),
                Operator::Multiply => Some(Self::MULTIPLY),
                _ => None,
            },
            Expr::Negative(_) => Some(Self::SUBTRACT),
            _ => None,
        }
    }

    /// The SQL function that takes two integers of this type, and gives a third.
    fn into_function(self, integer: DataType) -> ScalarUDF {
        let Self { name, kernel } = self;
        let call = move |arguments: &[ColumnarValue]| {
            let columns = ColumnarValue::values_to_arrays(arguments)?;
            Ok(ColumnarValue::Array(kernel(&columns[0], &columns[1])?))
        };

        let takes = vec![integer.clone(); 2];
        create_udf(name, takes, integer, Volatility::Immutable, Arc::new(call))
    }
}

/// Replaces an operator on integers by its checked function. `-x` becomes `0 - x`.
fn check_operator(expression: Expr, inputs: &DFSchema) -> Result<Transformed<Expr>> {
    let Some(operator) = CheckedOperator::for_expression(&expression) else {
        return Ok(Transformed::no(expression));
    };
    let result_type = expression.get_type(inputs)?;
    if !result_type.is_integer() {
        return Ok(Transformed::no(expression));
    }

    let operands = match &expression {
        Expr::BinaryExpr(binary) => vec![Expr::clone(&binary.left), Expr::clone(&binary.right)],
        Expr::Negative(operand) => {
            let zero = lit(ScalarValue::new_zero(&result_type)?);
            vec![zero, Expr::clone(operand)]
        }
        _ => return Ok(Transformed::no(expression)),
    };
    // The days between two dates are an integer too, and always fit.
    if operands[0].get_type(inputs)? != result_type {
        return Ok(Transformed::no(expression));
    }

    let function = operator.into_function(result_type);
    Ok(Transformed::yes(function.call(operands)))
}

/// Makes a `sum` of integers add them as [`WIDE_INTEGER`]s.
fn widen_sum(mut expression: Expr, inputs: &DFSchema) -> Result<Transformed<Expr>> {
    let arguments = match &mut expression {
        Expr::AggregateFunction(call) if call.func.name() == "sum" => &mut call.params.args,
        Expr::WindowFunction(call) if call.fun.name() == "sum" => &mut call.params.args,
        _ => return Ok(Transformed::no(expression)),
    };
    if !arguments[0].get_type(inputs)?.is_integer() {
        return Ok(Transformed::no(expression));
    }

    arguments[0] = cast(arguments[0].clone(), WIDE_INTEGER);
    Ok(Transformed::yes(expression))
}

/// Gives the node's columns the types that they have in `original`.
fn cast_back(node: LogicalPlan, original: &DFSchema) -> Result<LogicalPlan> {
    let node = node.recompute_schema()?;

    let mut selected = Vec::new();
    for ((table, before), now) in original.iter().zip(node.schema().fields()) {
        let mut column = Expr::Column(Column::new(table.cloned(), before.name()));
        if now.data_type() != before.data_type() {
            column = cast(column, before.data_type().clone())
                .alias_qualified(table.cloned(), before.name());
        }
        selected.push(column);
    }

    let projection = Projection::try_new(selected, Arc::new(node))?;
    Ok(LogicalPlan::Projection(projection))
}
