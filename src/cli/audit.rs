//! The auditor's commands that need no query engine: `verify`, `coverage` and `tables`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use jiff::{SignedDuration, Timestamp};

use super::Outcome;
use super::options::ArchiveOptions;
use super::output::{Output, PageFormat, complain, count, lines, print, print_json, verifying};
use super::run::{TALLY_HEADER, tally_row};
use crate::catalog::{Catalog, Engine};
use crate::clock::{parse as time, parse_duration as duration};
use crate::coverage::{self, Question};
use crate::verify::{self, Survey};

#[derive(clap::Args)]
pub struct Verify {
    /// If the archive passes, write the end of each chain here. Keep it outside the bucket
    #[arg(long, value_name = "FILE")]
    save_heads: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    archive: ArchiveOptions,
}

pub fn describe_verified(outcome: &verify::Outcome) -> String {
    let acknowledged = outcome.acknowledged.iter().map(|known| format!("{} ({})", known.finding, known.reason));
    let approvals = outcome.approvals.iter().flat_map(|(policy, signers)| {
        signers.iter().map(move |signer| format!("policy {}, by {signer}", policy.short()))
    });
    let notes = lines("approved      ", approvals)
        + &lines("acknowledged  ", acknowledged)
        + &lines("unfinished    ", &outcome.unfinished)
        + &lines("PROBLEM       ", &outcome.findings);
    let verdict = if outcome.ok {
        "Verified".to_owned()
    } else {
        format!("FAILED with {}. Checked", count(outcome.findings.len(), "problem"))
    };
    let (manifests, writers, objects) =
        (count(outcome.manifests, "manifest"), count(outcome.writers, "writer"), count(outcome.objects, "object"));
    let expired = if outcome.expired > 0 {
        format!(" {} expired on record.", count(outcome.expired, "object"))
    } else {
        String::new()
    };
    format!(
        "{notes}{verdict} {manifests} from {writers}, and {objects} with {} ({}).{expired}",
        count(outcome.rows, "row"),
        bytesize::ByteSize(outcome.bytes)
    )
}

impl Verify {
    pub async fn run(mut self) -> Outcome {
        // A scheduled job gives one file for both, and has none yet on its first run.
        self.archive.heads.take_if(|heads| Some(&*heads) == self.save_heads.as_ref() && !heads.exists());
        let survey = Survey::take(self.archive.open(None).await?, &verifying()).await?;
        if let Some(path) = self.save_heads.filter(|_| survey.outcome.ok) {
            survey.heads().write(&path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.output.show(&survey.outcome, || describe_verified(&survey.outcome)).map(|()| survey.outcome.ok)
    }
}

/// Says on stderr what reading left out.
pub async fn read_catalog(options: &ArchiveOptions, edges: &[Timestamp]) -> anyhow::Result<Catalog> {
    let catalog = Catalog::read(options.open(None).await?, edges).await?;
    if let Some(first) = catalog.ignored.first() {
        let files = count(catalog.ignored.len(), "untrusted manifest");
        complain(format_args!(
            "warning: left out {files}, such as {first}. Is a --key missing? `auditsink verify` lists them all."
        ));
    }
    Ok(catalog)
}

#[derive(clap::Args)]
pub struct Coverage {
    /// A time, a day, or an age such as 7d [default: each node's first manifest]
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: Option<Timestamp>,
    /// A time, a day, or an age such as 5m [default: the archive's newest manifest]
    #[arg(long, value_name = "TIME", value_parser = time)]
    to: Option<Timestamp>,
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
        let Self { from, to, tolerate, quiet_after, expect_node, format, archive } = self;
        ensure!(to.is_none() || from <= to, "--from is later than --to");
        let catalog = read_catalog(&archive, &Vec::from_iter(from.into_iter().chain(to))).await?;
        let coverage = coverage::Coverage::of(
            &catalog,
            &Question { from, to, tolerate, quiet_after: Some(quiet_after), expected_nodes: expect_node },
        );
        match format {
            PageFormat::Text => print(describe_coverage(&coverage))?,
            PageFormat::Json => print_json(&coverage)?,
            PageFormat::Html => print(crate::pages::render("coverage.html", &coverage)?)?,
        }
        Ok(coverage.ok)
    }
}

fn describe_coverage(coverage: &coverage::Coverage) -> String {
    let sources = || coverage.nodes.iter().flat_map(|node| node.sources.iter().map(move |source| (&node.node, source)));
    let rows = sources().map(|(node, source)| [vec![node.clone()], tally_row(&source.tally)].concat());
    let tables = coverage.tables.iter().map(|(name, table)| {
        let expired = table.expired_through.map(|time| format!("expired through {time:.0}")).unwrap_or_default();
        [name.clone(), table.admitted.to_string(), table.withheld.to_string(), expired]
    });
    let quiet = sources()
        .filter(|(_, source)| source.quiet)
        .map(|(node, source)| format!("{} on {node} logs, but no audit records", source.source));
    let silences = |tolerated| coverage.silences.iter().filter(move |silence| silence.tolerated == tolerated);
    [
        crate::rows::table(&[&["node"], &TALLY_HEADER[..]].concat(), rows) + "\n\n",
        crate::rows::table(&["table", "admitted", "incomplete", ""], tables) + "\n\n",
        lines("expired    manifests through ", coverage.expired_through),
        lines("quiet      ", quiet),
        lines("tolerated  ", silences(true)),
        lines("SILENCE    ", silences(false)),
        lines("GAP        ", &coverage.gaps),
        lines("PROBLEM    ", &coverage.findings),
        format!(
            "{} from {:.0} to {:.0}.",
            if coverage.ok { "Covered" } else { "NOT covered" },
            coverage.from,
            coverage.to
        ),
    ]
    .concat()
}

#[derive(clap::Args)]
pub struct Tables {
    /// The engine that will run the definitions
    #[arg(long, value_enum)]
    engine: Engine,
    #[command(flatten)]
    archive: ArchiveOptions,
}

impl Tables {
    pub async fn run(self) -> Outcome {
        let mut catalog = read_catalog(&self.archive, &[]).await?;
        let tables = crate::catalog::tables(&catalog.policies().await?);
        catalog.findings.iter().for_each(|finding| complain(format_args!("error: {finding}")));
        let root = crate::store::identity(self.archive.url()?);
        let has_rows = |name: &str| {
            catalog.entries.iter().any(|entry| entry.object.rows.as_ref().is_some_and(|rows| rows.table == name))
        };
        print(
            tables.values().map(|table| self.engine.define(table, &root, has_rows(&table.table()))).collect::<String>(),
        )?;
        Ok(catalog.findings.is_empty())
    }
}
