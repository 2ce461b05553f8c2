//! The auditor's commands that need no query engine: `verify`, `coverage` and `tables`.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use jiff::{SignedDuration, Timestamp};

use super::caveats::{describe_caveats, describe_trust};
use super::options::{ArchiveOptions, Reviewers};
use super::output::{Output, PageFormat, complain, count, lines, print, print_json, verifying};
use super::run::{TALLY_HEADER, tally_row};
use super::{Outcome, Status};
use crate::catalog::{Catalog, Engine};
use crate::clock::{Window, parse as time, parse_duration as duration};
use crate::coverage::{self, CoverageOptions};
use crate::policy::{suggest, table_name};
use crate::verify::{self, Verification};

#[derive(clap::Args)]
pub struct Verify {
    /// If the archive passes, write the end of each chain here. Keep it outside the bucket
    #[arg(long, value_name = "FILE")]
    save_heads: Option<PathBuf>,
    #[command(flatten)]
    reviewers: Reviewers,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    archive: ArchiveOptions,
}

pub fn describe_verified(outcome: &verify::VerificationReport) -> String {
    let acknowledged = outcome
        .acknowledged
        .iter()
        .map(|known| format!("{} ({})", known.finding, known.reason));
    let approvals = outcome
        .approvals
        .approvals
        .iter()
        .flat_map(|(policy, signers)| {
            signers
                .iter()
                .map(move |signer| format!("policy {}, by {signer}", policy.short()))
        });
    let notes = lines("approved      ", approvals)
        + &lines(
            "unsigned      ",
            outcome
                .approvals
                .unsigned_policies
                .iter()
                .map(|policy| format!("policy {}", policy.short())),
        )
        + &lines("acknowledged  ", acknowledged)
        + &lines("unfinished    ", &outcome.unfinished)
        + &lines("PROBLEM       ", &outcome.findings);
    let verdict = if outcome.ok {
        "Verified".to_owned()
    } else {
        format!(
            "FAILED with {}. Checked",
            count(outcome.findings.len(), "problem")
        )
    };
    let (manifests, writers, objects) = (
        count(outcome.manifests, "manifest"),
        count(outcome.writers, "writer"),
        count(outcome.objects, "object"),
    );
    let expired = if outcome.expired > 0 {
        format!(" {} expired on record.", count(outcome.expired, "object"))
    } else {
        String::new()
    };
    format!(
        "{notes}{verdict} {manifests} from {writers}, and {objects} with {} ({}).{expired}\n{}",
        count(outcome.rows, "row"),
        bytesize::ByteSize(outcome.bytes),
        describe_trust(&outcome.trust)
    )
}

impl Verify {
    pub async fn run(mut self) -> Outcome {
        // A scheduled job gives one file for both, and has none yet on its first run.
        if let Some(heads) = self
            .archive
            .heads
            .take_if(|heads| Some(&*heads) == self.save_heads.as_ref() && !heads.exists())
        {
            let path = heads.display();
            complain(format_args!(
                "warning: {path} does not exist. Unless this is the first run, the saved heads are lost."
            ));
        }
        let reviewers = self.reviewers.read()?;
        let verification = Verification::run(
            self.archive.open(None).await?,
            reviewers.as_ref(),
            &verifying(),
        )
        .await?;
        if let Some(path) = self.save_heads.filter(|_| verification.outcome.ok) {
            verification
                .heads()
                .write(&path)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.output
            .show(&verification.outcome, || {
                describe_verified(&verification.outcome)
            })
            .map(|()| Status::of_check(verification.outcome.ok))
    }
}

/// Says on stderr what reading left out.
pub async fn read_catalog(
    options: &ArchiveOptions,
    edges: &[Timestamp],
) -> anyhow::Result<Catalog> {
    let catalog = Catalog::read(options.open(None).await?, edges).await?;
    if let Some(first) = catalog.untrusted.first() {
        let files = count(catalog.untrusted.len(), "untrusted manifest");
        complain(format_args!(
            "warning: left out {files}, such as {first}. Is a --key missing? `auditsink verify` lists them all."
        ));
    }
    Ok(catalog)
}

#[derive(clap::Args)]
pub struct Coverage {
    /// A time, a day, or an age such as 7d [default: the archive's start]
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: Option<Timestamp>,
    /// A time, a day, or an age such as 5m [default: now, less what is not yet due]
    #[arg(long, value_name = "TIME", value_parser = time)]
    to: Option<Timestamp>,
    /// Judge only this table or schema, which must also have been collected and kept [default: whatever was bound]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    table: Vec<String>,
    /// A longer silence fails
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30s")]
    tolerate: SignedDuration,
    /// Flag a source that has logged for this long with no audit record
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1h")]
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

impl Coverage {
    pub async fn run(self) -> Outcome {
        let Self {
            from,
            to,
            table,
            tolerate,
            quiet_after,
            expect_node,
            format,
            archive,
        } = self;
        ensure!(to.is_none() || from <= to, "--from is later than --to");
        let catalog = read_catalog(&archive, &Vec::from_iter(from.into_iter().chain(to))).await?;
        ensure!(
            to.is_some() || from <= Some(catalog.now),
            "--from lies in the future"
        );

        let tables: Vec<_> = table.iter().map(|name| table_name(name)).collect();
        let known = crate::catalog::tables(&catalog.policies_by_age());
        if let Some(unknown) = tables
            .iter()
            .find(|table| !known.contains_key(*table) && !catalog.ledger.has_expired_rows_of(table))
        {
            bail!(
                "the archive has no table {unknown}{}",
                suggest(unknown, known.keys().map(String::as_str))
            );
        }
        let window = Window { from, to };
        let options = CoverageOptions {
            window,
            tables,
            tolerate,
            quiet_after: Some(quiet_after),
            expected_nodes: expect_node,
        };
        let coverage = coverage::Coverage::of(&catalog, &options);
        match format {
            PageFormat::Text => print(describe_coverage(&coverage))?,
            PageFormat::Json => print_json(&coverage)?,
            PageFormat::Html => print(crate::pages::render("coverage.html", &coverage)?)?,
        }
        Ok(Status::of_check(coverage.ok))
    }
}

fn describe_coverage(coverage: &coverage::Coverage) -> String {
    let sources = || {
        coverage
            .nodes
            .iter()
            .flat_map(|node| node.sources.iter().map(move |source| (&node.node, source)))
    };
    let rows =
        sources().map(|(node, source)| [vec![node.clone()], tally_row(&source.tally)].concat());
    let tables = coverage.tables.iter().map(|(name, table)| {
        let expired = table
            .expired_through
            .map(|time| format!("expired through {time:.0}"))
            .unwrap_or_default();
        [
            name.clone(),
            table.admitted.to_string(),
            table.withheld.to_string(),
            expired,
        ]
    });
    let quiet = sources()
        .filter(|(_, source)| source.quiet)
        .map(|(node, source)| format!("{} on {node} logs, but no audit records", source.source));
    [
        crate::display::table(&[&["node"], &TALLY_HEADER[..]].concat(), rows) + "\n\n",
        crate::display::table(&["table", "admitted", "incomplete", ""], tables) + "\n\n",
        lines("expired    manifests through ", coverage.expired_through),
        lines("quiet      ", quiet),
        describe_caveats(&coverage.completeness),
        format!(
            "{} from {:.0} to {:.0}.",
            if coverage.ok {
                "Covered"
            } else {
                "NOT covered"
            },
            coverage.from,
            coverage.to
        ),
        format!("\n{}", describe_trust(&coverage.completeness.trust)),
    ]
    .concat()
}

#[derive(clap::Args)]
pub struct Tables {
    /// The engine that will run the definitions
    #[arg(long, value_enum)]
    engine: EngineName,
    #[command(flatten)]
    archive: ArchiveOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum EngineName {
    Duckdb,
    Spark,
    Trino,
    Athena,
}

impl From<EngineName> for Engine {
    fn from(name: EngineName) -> Self {
        match name {
            EngineName::Duckdb => Self::Duckdb,
            EngineName::Spark => Self::Spark,
            EngineName::Trino => Self::Trino,
            EngineName::Athena => Self::Athena,
        }
    }
}

impl Tables {
    pub async fn run(self) -> Outcome {
        let catalog = read_catalog(&self.archive, &[]).await?;
        let tables = crate::catalog::tables(&catalog.policies_by_age());
        catalog
            .findings
            .iter()
            .for_each(|finding| complain(format_args!("error: {finding}")));
        let root = crate::store::identity(self.archive.url()?);
        let has_rows = |name: &str| {
            catalog.entries.iter().any(|entry| {
                entry
                    .object
                    .rows
                    .as_ref()
                    .is_some_and(|rows| rows.table == name)
            })
        };
        print(
            tables
                .values()
                .map(|table| {
                    Engine::from(self.engine).define(table, &root, has_rows(&table.table()))
                })
                .collect::<String>(),
        )?;
        if catalog.findings.is_empty() && !catalog.untrusted.is_empty() {
            return Ok(Status::Incomplete);
        }
        Ok(Status::of_check(catalog.findings.is_empty()))
    }
}
