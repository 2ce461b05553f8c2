//! Finds the `unique` keys that several different rows claim.
//!
//! A query shows all such rows, since no one of them is known to be the true one, and the answer
//! says that they conflict. Rows that are equal have already become one in `duplicates`, so any
//! key that still has two rows is a conflict. Snapshots are meant to differ, and never conflict.

use std::collections::BTreeSet;

use datafusion::error::Result;
use datafusion::functions::core::expr_fn::{greatest, least, nullif};
use datafusion::functions_aggregate::expr_fn::{count, max, min};
use datafusion::prelude::{DataFrame, Expr, ident, lit};

use super::duplicates::policies_by_identity;
use super::expressions::{is_among, time_value, union_all};
use crate::catalog::Catalog;
use crate::clock::Window;
use crate::policy::Schema;

/// What makes the rows of one key a conflict.
enum ConflictTest {
    /// The key has more than one row.
    SeveralRows,
    /// The condition holds for some of the key's rows, and not for all.
    SomeButNotAll(Box<Expr>),
}

/// One row for each `unique` key that several of `rows` have, where their times reach into the
/// window. It is `None` if no policy gives the table such a key. `rows` must be free of duplicates.
pub(super) fn conflicting_keys(
    rows: &DataFrame,
    schema: &Schema,
    catalog: &Catalog,
    window: Window,
) -> Result<Option<DataFrame>> {
    let mut identities = Vec::from_iter(policies_by_identity(catalog, &schema.table()));
    identities.retain(|(identity, _)| !identity.unique.is_empty() && !identity.is_snapshot);

    let mut parts = Vec::new();
    for (place, (identity, policies)) in identities.iter().enumerate() {
        let is_own = is_among("sink_policy", policies);
        let own_rows = rows.clone().filter(is_own.clone())?;
        let test = ConflictTest::SeveralRows;
        parts.push(keys_where(
            own_rows,
            schema,
            &identity.unique,
            window,
            test,
        )?);

        // Where the key has changed, two rows claim one identity if they do by both keys.
        for (other, other_policies) in &identities[..place] {
            let both_keys: BTreeSet<_> = identity.unique.iter().chain(&other.unique).collect();
            let is_of_either = is_among("sink_policy", policies.iter().chain(other_policies));
            let rows_of_both = rows.clone().filter(is_of_either)?;
            let test = ConflictTest::SomeButNotAll(Box::new(is_own.clone()));
            parts.push(keys_where(rows_of_both, schema, both_keys, window, test)?);
        }
    }
    union_all(parts)
}

/// One row for each value of `key` whose rows pass the test and reach into the window.
fn keys_where<'a>(
    rows: DataFrame,
    schema: &Schema,
    key: impl IntoIterator<Item = &'a String>,
    window: Window,
    test: ConflictTest,
) -> Result<DataFrame> {
    let times = time_columns(schema);
    let mut totals = vec![
        count(lit(1)).alias("sink_rows"),
        min(least(times.clone())).alias("sink_first"),
        max(greatest(times)).alias("sink_last"),
    ];

    let mut is_conflict = match test {
        ConflictTest::SeveralRows => ident("sink_rows").gt(lit(1)),
        ConflictTest::SomeButNotAll(condition) => {
            totals.push(count(nullif(*condition, lit(false))).alias("sink_marked"));
            let holds_for_some = ident("sink_marked").gt(lit(0));
            holds_for_some.and(ident("sink_marked").lt(ident("sink_rows")))
        }
    };
    if let Some(from) = window.from {
        is_conflict = is_conflict.and(ident("sink_last").gt_eq(lit(time_value(from))));
    }
    if let Some(to) = window.to {
        is_conflict = is_conflict.and(ident("sink_first").lt_eq(lit(time_value(to))));
    }

    let key = key.into_iter().map(ident).collect();
    rows.aggregate(key, totals)?
        .filter(is_conflict)?
        .select([ident("sink_rows")])
}

/// The columns that can put a row in a window: its event times, and `sink_time`.
fn time_columns(schema: &Schema) -> Vec<Expr> {
    let mut columns = Vec::new();
    for field in schema.event_time_fields() {
        if field.list.is_none() {
            columns.push(ident(&field.name));
        }
    }
    columns.push(ident("sink_time"));
    columns
}
