//! Adds what the rest of a bundle's window says about how complete its evidence can be.
//!
//! A recipe selects the rows that it expects. A record that was lost, rejected or partly withheld
//! may be the one that mattered, so all of those are counted for the whole window, in every table
//! that the recipe names or reads.

use std::collections::BTreeSet;

use super::bundle::Evidence;
use super::run::RecipeRun;
use crate::clock::Window;
use crate::completeness::Scope;
use crate::display::Row;
use crate::policy::{Diagnostic, REJECTIONS, Schema, table_name};
use crate::query::{Parameter, Parameters, explain, quote_identifier, quote_string};

/// The tables that auditsink fills itself have names that start with this.
const OWN_TABLE_PREFIX: &str = "auditsink_";

/// Fills in what qualifies the evidence, whose window must already be set. `schemas` are those
/// that the recipe names.
pub(super) async fn add_context(
    evidence: &mut Evidence,
    run: &RecipeRun<'_>,
    schemas: &[Schema],
) -> Result<(), Diagnostic> {
    let session = run.session();
    let window = evidence.window;
    let tables = tables_of_records(run, schemas);
    let scopes = scopes_for(&tables, window);

    let conflicts = session.conflicts(&scopes).await;
    evidence.conflicts = conflicts.map_err(|error| run.problem(&[], explain(&error, "")))?;

    for table in &tables {
        if let Some(since) = session.catalog().collected_since(table)
            && window.from < Some(since)
        {
            evidence.collected_since.insert(table.clone(), since);
        }
    }

    let within = WindowFilter::new(window);
    for table in &tables {
        let withheld = count_withheld(run, table, &within).await?;
        evidence.withheld.extend(withheld);
    }
    evidence.rejections = count_rejections(run, &tables, &within).await?;

    // This comes last, so that it knows of every object that was read.
    let completeness = session.exact_completeness(scopes).await;
    evidence.completeness = completeness.map_err(|error| run.problem(&[], error))?;
    Ok(())
}

/// The tables of emitters' records that the recipe names or has read, and that were collected.
fn tables_of_records(run: &RecipeRun<'_>, schemas: &[Schema]) -> BTreeSet<String> {
    let mut tables: BTreeSet<String> = schemas.iter().map(Schema::table).collect();
    for scope in run.session().scopes() {
        tables.extend(scope.table);
    }
    tables.retain(|table| {
        !table.starts_with(OWN_TABLE_PREFIX) && !run.is_step_or_not_collected(table)
    });
    tables
}

/// With no table to go by, the evidence is judged by every table in the window.
fn scopes_for(tables: &BTreeSet<String>, window: Window) -> Vec<Scope> {
    if tables.is_empty() {
        return vec![Scope {
            table: None,
            window,
        }];
    }

    let scope_for = |table: &String| Scope {
        table: Some(table.clone()),
        window,
    };
    tables.iter().map(scope_for).collect()
}

/// A SQL condition that holds for the rows in a window, and the parameters that it reads.
struct WindowFilter {
    condition: String,
    parameters: Parameters,
}

impl WindowFilter {
    fn new(window: Window) -> Self {
        let mut terms = Vec::new();
        let mut parameters = Parameters::new();
        if let Some(from) = window.from {
            terms.push("sink_time >= $from");
            parameters.insert("from".to_owned(), Parameter::untyped(from.to_string()));
        }
        if let Some(to) = window.to {
            terms.push("sink_time <= $to");
            parameters.insert("to".to_owned(), Parameter::untyped(to.to_string()));
        }
        // A window with two open ends still needs a condition.
        terms.push("true");

        Self {
            condition: terms.join(" and "),
            parameters,
        }
    }
}

/// For each field of the table, how many rows had it withheld.
async fn count_withheld(
    run: &RecipeRun<'_>,
    table: &str,
    within: &WindowFilter,
) -> Result<Vec<Row>, Diagnostic> {
    let sql = format!(
        "select {name} as \"table\", field, count(*) as rows \
         from (select unnest(sink_withheld) as field from {table} where {condition}) \
         group by 2 order by 2",
        name = quote_string(table),
        table = quote_identifier(table),
        condition = within.condition,
    );
    Ok(run.select(&sql, &within.parameters, &[]).await?.rows)
}

/// For each reason and schema, how many lines were rejected that may have been for these tables.
async fn count_rejections(
    run: &RecipeRun<'_>,
    tables: &BTreeSet<String>,
    within: &WindowFilter,
) -> Result<Vec<Row>, Diagnostic> {
    if !run.session().has_table(REJECTIONS) {
        return Ok(Vec::new());
    }

    let sql = format!(
        "select reason, schema, sum(count) as lines from {REJECTIONS} where {condition} \
         group by 1, 2 order by 1, 2",
        condition = within.condition,
    );
    let mut rows = run.select(&sql, &within.parameters, &[]).await?.rows;

    // A line with no schema could have been a record of any table.
    rows.retain(|row| match row["schema"].as_str() {
        Some(schema) => tables.contains(&table_name(schema)),
        None => true,
    });
    Ok(rows)
}
