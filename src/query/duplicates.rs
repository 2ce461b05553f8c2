//! Shows each event once: lines that a node stored again after losing its state, and rows that share a `unique` key.
//!
//! A row is judged by the policy that admitted it, so no later policy hides or changes it.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::error::Result;
use datafusion::functions::core::expr_fn::{coalesce, greatest, least, nullif};
use datafusion::functions::string::expr_fn::split_part;
use datafusion::functions_aggregate::expr_fn::{count, max, min};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{ExprFunctionExt, SortExpr};
use datafusion::prelude::{DataFrame, Expr, ident, lit};

use super::scan::time_literal;
use crate::catalog::Catalog;
use crate::clock::Window;
use crate::format::manifest::Report;
use crate::policy::{GAPS, REJECTIONS, Schema};
use crate::provenance::{Origin, Tally};

/// With more files than this to tell apart, it is quicker to treat all rows alike.
const MAX_LISTED_FILES: usize = 100;
/// A new writer has read what it found within this time.
const BACKLOG: jiff::SignedDuration = jiff::SignedDuration::from_hours(1);

/// How some policies identify a table's records.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    unique: Vec<String>,
    is_snapshot: bool,
}

/// Which rows count, of several that share a key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Repeats {
    AllCount,
    FirstOfEqualRows,
    LatestOf(Vec<String>),
}

impl Identity {
    fn repeats(self) -> Repeats {
        if self.unique.is_empty() {
            Repeats::AllCount
        } else if self.is_snapshot {
            Repeats::LatestOf(self.unique)
        } else {
            Repeats::FirstOfEqualRows
        }
    }
}

/// The digests of the policies that have each identity.
fn identities(catalog: &Catalog, table: &str) -> BTreeMap<Identity, Vec<String>> {
    let mut identities = BTreeMap::<_, Vec<_>>::new();
    for (digest, policy) in &catalog.policies {
        if let Some(schema) = policy.schema_of(table) {
            let identity = Identity {
                unique: schema.unique,
                is_snapshot: schema.snapshot,
            };
            identities
                .entry(identity)
                .or_default()
                .push(digest.to_string());
        }
    }
    identities
}

/// The rows as a query sees them. `schema` has the fields of every policy.
pub(super) fn without_duplicates(
    rows: DataFrame,
    schema: &Schema,
    catalog: &Catalog,
) -> Result<DataFrame> {
    let mut groups = BTreeMap::<Repeats, Vec<String>>::new();
    for (identity, policies) in identities(catalog, &schema.table()) {
        groups
            .entry(identity.repeats())
            .or_default()
            .extend(policies);
    }
    // Of a snapshot's copies the latest counts, since it shows that the state still stood then.
    let has_snapshots = groups
        .keys()
        .any(|repeats| matches!(repeats, Repeats::LatestOf(_)));
    let lines = without_repeated_lines(rows, schema, has_snapshots, &catalog.reports)?;

    let mut parts = Vec::new();
    for (place, (repeats, policies)) in groups.iter().enumerate() {
        let mut part = lines.clone();
        if place > 0 {
            part = part.filter(is_among("sink_policy", policies))?;
        } else if groups.len() > 1 {
            // The first part also takes any row whose policy is not known.
            part = part.filter(!is_among("sink_policy", groups.values().skip(1).flatten()))?;
        }
        parts.push(match repeats {
            Repeats::AllCount => part,
            Repeats::FirstOfEqualRows => first_of_equal_rows(part, schema)?,
            Repeats::LatestOf(key) => first_by(
                part,
                key.iter().map(ident).collect(),
                order(true),
                lit(false),
            )?,
        });
    }

    let mut parts = parts.into_iter();
    let Some(first) = parts.next() else {
        return Ok(lines);
    };
    parts.try_fold(first, DataFrame::union)
}

/// One row for each `unique` key that several of `rows` have, where their times reach into the window. `None` if no policy
/// gives the table such a key. `rows` come from [`without_duplicates`], so those rows differ in their values.
pub(super) fn conflicts(
    rows: &DataFrame,
    schema: &Schema,
    catalog: &Catalog,
    window: Window,
) -> Result<Option<DataFrame>> {
    let mut identities = Vec::from_iter(identities(catalog, &schema.table()));
    identities.retain(|(identity, _)| !identity.unique.is_empty() && !identity.is_snapshot);

    let mut parts = Vec::new();
    for (place, (identity, policies)) in identities.iter().enumerate() {
        let own_rows = rows.clone().filter(is_among("sink_policy", policies))?;
        parts.push(shared_keys(
            own_rows,
            schema,
            identity.unique.iter(),
            window,
            lit(false),
            ident("sink_rows").gt(lit(1)),
        )?);

        // Where the key has changed, two rows claim one identity if they do by both keys.
        for (other, its_policies) in &identities[..place] {
            let key: BTreeSet<_> = identity.unique.iter().chain(&other.unique).collect();
            let both = rows
                .clone()
                .filter(is_among("sink_policy", policies.iter().chain(its_policies)))?;
            let is_own = is_among("sink_policy", policies);
            let has_both = ident("sink_marked")
                .gt(lit(0))
                .and(ident("sink_marked").lt(ident("sink_rows")));
            parts.push(shared_keys(
                both,
                schema,
                key.into_iter(),
                window,
                is_own,
                has_both,
            )?);
        }
    }

    let mut parts = parts.into_iter();
    parts
        .next()
        .map(|first| parts.try_fold(first, DataFrame::union))
        .transpose()
}

/// The keys whose rows reach into the window and pass `test`. That can use `sink_rows`, and `sink_marked` for how many
/// of them `mark` holds for.
fn shared_keys<'a>(
    rows: DataFrame,
    schema: &Schema,
    key: impl Iterator<Item = &'a String>,
    window: Window,
    mark: Expr,
    mut test: Expr,
) -> Result<DataFrame> {
    let event_times = schema
        .event_time_fields()
        .filter(|field| field.list.is_none())
        .map(|field| field.name.as_str());
    let times: Vec<_> = event_times.chain(["sink_time"]).map(ident).collect();
    let totals = vec![
        count(lit(1)).alias("sink_rows"),
        count(nullif(mark, lit(false))).alias("sink_marked"),
        min(least(times.clone())).alias("sink_first"),
        max(greatest(times)).alias("sink_last"),
    ];
    if let Some(from) = window.from {
        test = test.and(ident("sink_last").gt_eq(time_literal(from)));
    }
    if let Some(to) = window.to {
        test = test.and(ident("sink_first").lt_eq(time_literal(to)));
    }
    rows.aggregate(key.map(ident).collect(), totals)?
        .filter(test)?
        .select([ident("sink_rows")])
}

/// Of a snapshot's rows the latest counts, and of any other's the first.
fn order(is_snapshot: bool) -> Vec<SortExpr> {
    ["sink_time", "sink_offset", "sink_file"]
        .map(|name| ident(name).sort(!is_snapshot, false))
        .to_vec()
}

/// A record that comes again with other values is no copy, so both are shown.
fn first_of_equal_rows(rows: DataFrame, schema: &Schema) -> Result<DataFrame> {
    let values = schema
        .fields
        .iter()
        .map(|field| ident(&field.name))
        .collect();
    first_by(rows, values, order(false), lit(false))
}

fn without_repeated_lines(
    mut rows: DataFrame,
    schema: &Schema,
    is_snapshot: bool,
    reports: &[Report],
) -> Result<DataFrame> {
    if schema.name == GAPS {
        return Ok(rows);
    }
    let first_of_each_line = |rows| {
        let line = vec![ident("sink_file"), ident("sink_offset")];
        first_by(rows, line, order(is_snapshot), ident("sink_file").is_null())
    };
    let files = files_read_twice(reports, &schema.table());
    if files.len() > MAX_LISTED_FILES {
        rows = first_of_each_line(rows)?;
    } else if !files.is_empty() {
        let is_suspect = is_among("sink_file", files);
        rows = first_of_each_line(rows.clone().filter(is_suspect.clone())?)?
            .union(rows.filter(!is_suspect)?)?;
    }

    let again = files_found_again(reports, &schema.table());
    if again.is_empty() {
        return Ok(rows);
    }
    let is_again = is_among("sink_file", again);
    let mut key = vec![
        ident("sink_node"),
        split_part(ident("sink_file"), lit("#"), lit(1_i64)),
        ident("sink_offset"),
    ];
    key.extend(schema.fields.iter().map(|field| ident(&field.name)));
    let earlier_writer_first =
        [vec![is_again.clone().sort(true, false)], order(is_snapshot)].concat();
    first_by(rows, key, earlier_writer_first, !is_again)
}

/// The `sink_file`s of which two writers read the same bytes, as happens when a node loses its state.
fn files_read_twice<'a>(reports: &'a [Report], table: &str) -> BTreeSet<&'a str> {
    let mut ranges = BTreeMap::<(&str, &str), (u64, u64)>::new();
    for report in reports {
        let sources = report.sources.iter().filter(|tally| feeds(tally, table));
        for (file, (from, to)) in sources.flat_map(|tally| &tally.ranges) {
            let range = ranges
                .entry((file, report.writer.as_str()))
                .or_insert((*from, *to));
            *range = (range.0.min(*from), range.1.max(*to));
        }
    }
    let mut ranges: Vec<_> = ranges
        .into_iter()
        .map(|((file, _), range)| (file, range))
        .collect();
    ranges.sort_unstable();
    ranges
        .windows(2)
        .filter(|pair| pair[0].0 == pair[1].0 && pair[1].1.0 < pair[0].1.1)
        .map(|pair| pair[0].0)
        .collect()
}

/// A plain file's identity is random, so lost state gives it a new one. These are the `sink_file`s that a writer
/// began with, on a path that an earlier writer of its node had read.
fn files_found_again<'a>(reports: &'a [Report], table: &str) -> Vec<&'a str> {
    let tallies = reports
        .iter()
        .flat_map(|report| report.sources.iter().map(move |tally| (report, tally)));
    let is_read = |tally: &Tally| {
        matches!(tally.origin, Origin::File { .. })
            && !tally.ranges.is_empty()
            && feeds(tally, table)
    };
    let mut tallies: Vec<_> = tallies.filter(|(_, tally)| is_read(tally)).collect();
    tallies.sort_by_key(|(report, _)| report.since);
    let (mut firsts, mut starts) = (BTreeMap::new(), BTreeMap::new());
    tallies.retain(|(report, tally)| {
        let began = *starts
            .entry((&report.writer, &tally.origin))
            .or_insert(report.since);
        *firsts
            .entry((&report.node, &tally.origin))
            .or_insert(&report.writer)
            != &report.writer
            && report.since.duration_since(began) < BACKLOG
    });
    tallies
        .iter()
        .flat_map(|(_, tally)| tally.ranges.keys())
        .map(String::as_str)
        .collect()
}

fn feeds(tally: &Tally, table: &str) -> bool {
    table == REJECTIONS || tally.tables.iter().any(|name| name == table)
}

pub(super) fn is_among(column: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Expr {
    let values = values
        .into_iter()
        .map(|value| lit(value.as_ref()))
        .collect();
    coalesce(vec![ident(column).in_list(values, false), lit(false)])
}

/// The first row of each key, and those that are `exempt`.
fn first_by(
    rows: DataFrame,
    key: Vec<Expr>,
    order: Vec<SortExpr>,
    exempt: Expr,
) -> Result<DataFrame> {
    let columns: Vec<_> = rows
        .schema()
        .fields()
        .iter()
        .map(|field| ident(field.name()))
        .collect();
    let rank = row_number().partition_by(key).order_by(order).build()?;
    rows.window(vec![rank.alias("sink_rank")])?
        .filter(ident("sink_rank").eq(lit(1_u64)).or(exempt))?
        .select(columns)
}
