//! `coverage`: says whether a period is covered, and shows what was read in it.

use anyhow::{bail, ensure};
use jiff::{SignedDuration, Timestamp};

use super::catalog::read_catalog;
use crate::catalog::{self, Catalog};
use crate::cli::caveats::{describe_caveats, describe_trust};
use crate::cli::options::ArchiveOptions;
use crate::cli::options::ToleranceFlag;
use crate::cli::output::{PageFormat, lines, print, print_json};
use crate::cli::preview::{TALLY_HEADER, tally_row};
use crate::cli::{Outcome, Status};
use crate::clock::{self, Window, parse_duration};
use crate::coverage::{self, CoverageOptions};
use crate::policy::{suggest, table_name};
use crate::{display, pages};

/// The arguments of `coverage`.
#[derive(clap::Args)]
pub struct CoverageCommand {
    /// A time, a day, or an age such as 7d [default: the archive's start]
    #[arg(long, value_name = "TIME", value_parser = clock::parse)]
    from: Option<Timestamp>,
    /// A time, a day, or an age such as 5m [default: now, less what is not yet due]
    #[arg(long, value_name = "TIME", value_parser = clock::parse)]
    to: Option<Timestamp>,
    /// Judge only this table or schema, which must also have been collected and kept
    /// [default: whatever was bound]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    table: Vec<String>,
    #[command(flatten)]
    tolerance: ToleranceFlag,
    /// Flag a source that has logged for this long with no audit record
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1h")]
    quiet_after: SignedDuration,
    /// A node that must have been watched
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    expect_node: Vec<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: PageFormat,
    #[command(flatten)]
    archive: ArchiveOptions,
}

impl CoverageCommand {
    /// Judges the period, and prints the result.
    pub async fn run(self) -> Outcome {
        let Self { from, to, .. } = self;
        if let (Some(from), Some(to)) = (from, to) {
            ensure!(from <= to, "--from is later than --to");
        }

        let edges: Vec<_> = [from, to].into_iter().flatten().collect();
        let catalog = read_catalog(&self.archive, &edges).await?;
        if let (Some(from), None) = (from, to) {
            ensure!(from <= catalog.now, "--from lies in the future");
        }

        let options = CoverageOptions {
            window: Window { from, to },
            tables: find_tables(&catalog, &self.table)?,
            tolerate: self.tolerance.tolerance(),
            quiet_after: Some(self.quiet_after),
            expected_nodes: self.expect_node,
        };
        let coverage = coverage::Coverage::of(&catalog, &options);

        match self.format {
            PageFormat::Text => print(describe_coverage(&coverage))?,
            PageFormat::Json => print_json(&coverage)?,
            PageFormat::Html => print(pages::render("coverage.html", &coverage)?)?,
        }
        Ok(Status::of_check(coverage.ok))
    }
}

/// The table for each name of a table or schema. Fails on one that the archive has never had.
fn find_tables(catalog: &Catalog, names: &[String]) -> anyhow::Result<Vec<String>> {
    let known = catalog::tables(&catalog.policies_by_age());

    let mut tables = Vec::new();
    for name in names {
        let table = table_name(name);
        if !known.contains_key(&table) && !catalog.ledger.has_expired_rows_of(&table) {
            let suggestion = suggest(&table, known.keys().map(String::as_str));
            bail!("the archive has no table {table}{suggestion}");
        }
        tables.push(table);
    }
    Ok(tables)
}

fn describe_coverage(coverage: &coverage::Coverage) -> String {
    let sources = describe_sources(coverage);
    let tables = describe_tables(coverage);
    let mut text = format!("{sources}\n\n{tables}\n\n");

    text += &lines("expired    manifests through ", coverage.expired_through);
    text += &lines("quiet      ", describe_quiet_sources(coverage));
    text += &describe_caveats(&coverage.completeness);

    let verdict = if coverage.ok {
        "Covered"
    } else {
        "NOT covered"
    };
    text += &format!(
        "{verdict} from {:.0} to {:.0}.\n",
        coverage.from, coverage.to
    );
    text += &describe_trust(&coverage.completeness.trust);
    text
}

fn describe_sources(coverage: &coverage::Coverage) -> String {
    let mut header = vec!["node"];
    header.extend(TALLY_HEADER);

    let mut rows = Vec::new();
    for node in &coverage.nodes {
        for source in &node.sources {
            let mut row = vec![node.node.clone()];
            row.extend(tally_row(&source.tally));
            rows.push(row);
        }
    }
    display::table(&header, rows)
}

fn describe_tables(coverage: &coverage::Coverage) -> String {
    let mut rows = Vec::new();
    for (name, table) in &coverage.tables {
        let expired = match table.expired_through {
            Some(time) => format!("expired through {time:.0}"),
            None => String::new(),
        };
        rows.push([
            name.clone(),
            table.admitted.to_string(),
            table.withheld.to_string(),
            expired,
        ]);
    }
    display::table(&["table", "admitted", "partial", ""], rows)
}

fn describe_quiet_sources(coverage: &coverage::Coverage) -> Vec<String> {
    let mut notes = Vec::new();
    for node in &coverage.nodes {
        for source in node.sources.iter().filter(|source| source.quiet) {
            notes.push(format!(
                "{} on {} logs, but no audit records",
                source.source, node.node
            ));
        }
    }
    notes
}
