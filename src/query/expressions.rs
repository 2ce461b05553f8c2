//! Small pieces of plans that several modules build: times, tests of membership, and ranking.

use arrow_schema::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{ExprFunctionExt, SortExpr};
use datafusion::prelude::{DataFrame, Expr, ident, lit};
use jiff::Timestamp;

use crate::policy::Schema;

/// The type of `sink_time`, and of every other time in an archive.
pub(super) fn time_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// A time as a value of [`time_type`].
pub(super) fn time_value(time: Timestamp) -> ScalarValue {
    ScalarValue::TimestampMicrosecond(Some(time.as_microsecond()), Some("UTC".into()))
}

/// The time that a value stands for. It is `None` for a null, and for what can't be cast to a time.
pub(crate) fn time_of(value: &ScalarValue) -> Option<Timestamp> {
    match value.cast_to(&time_type()) {
        Ok(ScalarValue::TimestampMicrosecond(Some(micros), _)) => {
            Timestamp::from_microsecond(micros).ok()
        }
        _ => None,
    }
}

/// Whether a text column has one of the values. It is false for a null, so it can be negated.
pub(super) fn is_among(column: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Expr {
    let values = values.into_iter().map(|value| lit(value.as_ref()));
    let is_listed = ident(column).in_list(values.collect(), false);
    coalesce(vec![is_listed, lit(false)])
}

/// The columns that hold what a record said, as opposed to where it came from.
pub(super) fn field_columns(schema: &Schema) -> Vec<Expr> {
    let fields = schema.fields.iter();
    fields.map(|field| ident(&field.name)).collect()
}

/// The rows of all the parts, or `None` if there is no part.
pub(super) fn union_all(parts: Vec<DataFrame>) -> Result<Option<DataFrame>> {
    let mut parts = parts.into_iter();
    let Some(mut all) = parts.next() else {
        return Ok(None);
    };
    for part in parts {
        all = all.union(part)?;
    }
    Ok(Some(all))
}

/// Which row is shown, of several that stand for the same thing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ShownCopy {
    First,
    Latest,
}

impl ShownCopy {
    /// The order that puts the row to be shown before the others.
    pub fn order(self) -> Vec<SortExpr> {
        let is_ascending = self == Self::First;
        let columns = ["sink_time", "sink_offset", "sink_file"];
        Vec::from(columns.map(|name| ident(name).sort(is_ascending, false)))
    }
}

/// The first row of each `key` in this `order`, and also every row for which `exempt` holds.
pub(super) fn first_by(
    rows: DataFrame,
    key: Vec<Expr>,
    order: Vec<SortExpr>,
    exempt: Expr,
) -> Result<DataFrame> {
    let fields = rows.schema().fields().iter();
    let columns: Vec<_> = fields.map(|field| ident(field.name())).collect();

    let rank = row_number().partition_by(key).order_by(order).build()?;
    let is_first = ident("sink_rank").eq(lit(1_u64));
    rows.window(vec![rank.alias("sink_rank")])?
        .filter(is_first.or(exempt))?
        .select(columns)
}
