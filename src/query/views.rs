//! The tables that SQL sees: stored rows with duplicates resolved, and tables that describe them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions::string::expr_fn::split_part;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{ExprFunctionExt, SortExpr};
use datafusion::prelude::{DataFrame, Expr, ident, lit};

use crate::archive::manifest::Report;
use crate::catalog::Catalog;
use crate::policy::{GAPS, REJECTIONS, Schema, provenance};
use crate::provenance::{Origin, Tally};

pub const TABLES: &str = "auditsink_tables";
pub const COLUMNS: &str = "auditsink_columns";
pub const PERSONAL: &str = "auditsink_personal";
/// With more files than this to tell apart, it is quicker to treat all rows alike.
const MAX_LISTED_FILES: usize = 100;
/// A new writer has read what it found within this time.
const BACKLOG: jiff::SignedDuration = jiff::SignedDuration::from_hours(1);

/// The `sink_file`s of which two writers read the same bytes, as happens when a node loses its state.
pub fn files_read_twice<'a>(reports: &'a [Report], table: &str) -> BTreeSet<&'a str> {
    let mut ranges = BTreeMap::<(&str, &str), (u64, u64)>::new();
    for report in reports {
        let sources = report.sources.iter().filter(|tally| feeds(tally, table));
        for (file, (from, to)) in sources.flat_map(|tally| &tally.ranges) {
            let range = ranges.entry((file, &report.writer)).or_insert((*from, *to));
            *range = (range.0.min(*from), range.1.max(*to));
        }
    }
    let mut ranges: Vec<_> = ranges.into_iter().map(|((file, _), range)| (file, range)).collect();
    ranges.sort_unstable();
    ranges.windows(2).filter(|pair| pair[0].0 == pair[1].0 && pair[1].1.0 < pair[0].1.1).map(|pair| pair[0].0).collect()
}

/// A plain file's identity is random, so lost state gives it a new one. These are the `sink_file`s that a writer
/// began with, on a path that an earlier writer of its node had read.
fn files_found_again<'a>(reports: &'a [Report], table: &str) -> Vec<&'a str> {
    let tallies = reports.iter().flat_map(|report| report.sources.iter().map(move |tally| (report, tally)));
    let is_read =
        |tally: &Tally| matches!(tally.origin, Origin::File { .. }) && !tally.ranges.is_empty() && feeds(tally, table);
    let mut tallies: Vec<_> = tallies.filter(|(_, tally)| is_read(tally)).collect();
    tallies.sort_by_key(|(report, _)| report.since);
    let (mut firsts, mut starts) = (BTreeMap::new(), BTreeMap::new());
    tallies.retain(|(report, tally)| {
        let began = *starts.entry((&report.writer, &tally.origin)).or_insert(report.since);
        *firsts.entry((&report.node, &tally.origin)).or_insert(&report.writer) != &report.writer
            && report.since.duration_since(began) < BACKLOG
    });
    tallies.iter().flat_map(|(_, tally)| tally.ranges.keys()).map(String::as_str).collect()
}

fn feeds(tally: &Tally, table: &str) -> bool {
    table == REJECTIONS || tally.tables.iter().any(|name| name == table)
}

fn is_among<'a>(files: impl IntoIterator<Item = &'a str>) -> Expr {
    coalesce(vec![ident("sink_file").in_list(files.into_iter().map(lit).collect(), false), lit(false)])
}

/// The first row of each key, and those that are `exempt`.
fn first_by(rows: DataFrame, key: Vec<Expr>, order: Vec<SortExpr>, exempt: Expr) -> Result<DataFrame> {
    let columns: Vec<_> = rows.schema().fields().iter().map(|field| ident(field.name())).collect();
    let rank = row_number().partition_by(key).order_by(order).build()?;
    rows.window(vec![rank.alias("sink_rank")])?.filter(ident("sink_rank").eq(lit(1_u64)).or(exempt))?.select(columns)
}

/// A row with a null in its key has no twin.
fn first_of_each(rows: DataFrame, key: &[&str], order: Vec<SortExpr>) -> Result<DataFrame> {
    let key: Vec<_> = key.iter().map(|name| ident(*name)).collect();
    first_by(rows, key.clone(), order, key.into_iter().map(Expr::is_null).fold(lit(false), Expr::or))
}

pub fn without_duplicates(mut rows: DataFrame, schema: &Schema, reports: &[Report]) -> Result<DataFrame> {
    let files = if schema.name == GAPS { BTreeSet::new() } else { files_read_twice(reports, &schema.table()) };
    // Of an import's copies, the latest counts: it shows that the snapshot still stood then.
    let order =
        || ["sink_time", "sink_offset", "sink_file"].map(|name| ident(name).sort(!schema.snapshot, false)).to_vec();
    let line = ["sink_file", "sink_offset"];
    if files.len() > MAX_LISTED_FILES {
        rows = first_of_each(rows, &line, order())?;
    } else if !files.is_empty() {
        let is_suspect = is_among(files);
        rows = first_of_each(rows.clone().filter(is_suspect.clone())?, &line, order())?
            .union(rows.filter(!is_suspect)?)?;
    }
    let again = if schema.name == GAPS { Vec::new() } else { files_found_again(reports, &schema.table()) };
    if !again.is_empty() {
        let (is_again, path) = (is_among(again), split_part(ident("sink_file"), lit("#"), lit(1_i64)));
        let key = [ident("sink_node"), path, ident("sink_offset")]
            .into_iter()
            .chain(schema.fields.iter().map(|field| ident(&field.name)));
        rows = first_by(rows, key.collect(), [vec![is_again.clone().sort(true, false)], order()].concat(), !is_again)?;
    }
    if schema.unique.is_empty() {
        Ok(rows)
    } else {
        first_of_each(rows, &Vec::from_iter(schema.unique.iter().map(String::as_str)), order())
    }
}

pub fn columns(tables: &BTreeMap<String, Schema>) -> Result<RecordBatch> {
    let added = provenance();
    let all: Vec<_> = tables
        .iter()
        .flat_map(|(table, schema)| schema.fields.iter().chain(&added).map(move |field| (table, field)))
        .collect();
    let texts = |texts: Vec<String>| Arc::new(StringArray::from(texts)) as ArrayRef;
    Ok(RecordBatch::try_from_iter([
        ("table_name", texts(all.iter().map(|(table, _)| (*table).clone()).collect())),
        ("column_name", texts(all.iter().map(|(_, field)| field.name.clone()).collect())),
        ("type", texts(all.iter().map(|(_, field)| field.column_type()).collect())),
        ("personal", Arc::new(BooleanArray::from(Vec::from_iter(all.iter().map(|(_, field)| field.personal))))),
        ("description", texts(all.iter().map(|(_, field)| field.why.clone()).collect())),
    ])?)
}

/// SQL for one row for each personal value. Table and field names are plain words, as loading a policy checks.
pub fn personal(tables: &BTreeMap<String, Schema>, cites: bool) -> String {
    let added = if cites {
        "sink_time, sink_file, sink_offset, sink_object, sink_expires"
    } else {
        "sink_time, sink_file, sink_offset"
    };
    let select = |table: &str, name: &str, value: &str, is_pseudonym: bool| {
        let (table_name, column_name) = (table.replace('\'', "''"), name.replace('\'', "''"));
        let (value, table) =
            (value.replace("{}", &format!("\"{}\"", name.replace('"', "\"\""))), table.replace('"', "\"\""));
        format!(
            "select '{table_name}' as table_name, '{column_name}' as column_name, cast(v as varchar) as value, \
             {is_pseudonym} as is_pseudonym, {added} from (select {value} as v, {added} from \"{table}\") where v is not null"
        )
    };
    let fields = tables.iter().flat_map(|(table, schema)| {
        schema.fields.iter().filter(|field| field.personal).map(move |field| (table, field))
    });
    let selects = fields.map(|(table, field)| {
        let value = match field.list.as_ref().map(|list| (list.keep_joined, &list.separator)) {
            Some((true, Some(separator))) => {
                format!("unnest(string_to_array({{}}, '{}'))", separator.replace('\'', "''"))
            }
            Some(_) => "unnest({})".to_owned(),
            None => "{}".to_owned(),
        };
        select(table, &field.name, &value, field.pseudonym)
    });
    let none = select(GAPS, "reason", "{}", false) + " and false";
    selects.chain([none]).collect::<Vec<_>>().join(" union all ")
}

/// The counts are the manifests', so they include duplicates and what has expired.
pub fn tables(tables: &BTreeMap<String, Schema>, catalog: &Catalog) -> Result<RecordBatch> {
    let stored = |table| {
        catalog.entries.iter().filter_map(|entry| entry.object.rows.as_ref()).filter(move |rows| rows.table == table)
    };
    Ok(RecordBatch::try_from_iter([
        ("table_name", Arc::new(StringArray::from_iter_values(tables.keys())) as ArrayRef),
        (
            "stored_rows",
            Arc::new(Int64Array::from_iter_values(
                tables.keys().map(|table| stored(table.as_str()).map(|rows| rows.count as i64).sum()),
            )),
        ),
        ("description", Arc::new(StringArray::from_iter_values(tables.values().map(|schema| schema.purpose.trim())))),
    ])?)
}
