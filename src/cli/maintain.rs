//! The maintainer's commands: `compact`, `expire`, `hold` and `acknowledge`.
//!
//! Each one opens a [`Maintainer`], which does the work, and prints what it did.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::builder::NonEmptyStringValueParser;
use jiff::Timestamp;
use serde_json::json;

use super::options::{ArchiveOptions, Reviewers};
use super::output::{Output, complain, count, lines, progress, verifying};
use super::{Outcome, Status};
use crate::catalog::Ledger;
use crate::clock;
use crate::display::table;
use crate::format::keys::{Role, Signer};
use crate::format::ledger_entry;
use crate::maintain::ExpiryMode;
use crate::maintain::Maintainer;
use crate::maintain::compact::CompactedDay;
use crate::maintain::expire::ExpiryReport;
use crate::policy::table_name;

/// The options of every command that signs a ledger entry.
#[derive(clap::Args)]
pub struct MaintainerOptions {
    /// A maintainer's private key
    #[arg(long, value_name = "FILE")]
    signing_key: PathBuf,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    archive: ArchiveOptions,
}

impl MaintainerOptions {
    async fn open(&self) -> anyhow::Result<Maintainer> {
        let signer = Signer::read(&self.signing_key, Role::Maintainer)?;
        let archive = self.archive.open(Some(&signer)).await?;
        Ok(Maintainer::open(archive, signer).await?)
    }
}

/// The arguments of `compact`.
#[derive(clap::Args)]
pub struct Compact {
    /// Compact the manifests written up to this day, even if it has not ended
    /// [default: yesterday]
    #[arg(long, value_name = "DAY")]
    through: Option<jiff::civil::Date>,
    #[command(flatten)]
    options: MaintainerOptions,
}

impl Compact {
    /// Compacts the archive, and prints a line for each day that needed it.
    pub async fn run(self) -> Outcome {
        let maintainer = self.options.open().await?;
        let template = "compacting {wide_bar} day {pos} of {len}";
        let days = maintainer
            .compact(self.through, &progress(template))
            .await?;

        let output = &self.options.output;
        output.show(&json!({"days": days}), || describe_compacted(&days))?;
        Ok(Status::Done)
    }
}

fn describe_compacted(days: &[CompactedDay]) -> String {
    if days.is_empty() {
        return "Nothing to compact.".to_owned();
    }

    let rows = days.iter().map(|day| {
        [
            day.day.to_string(),
            day.manifests.to_string(),
            day.objects.to_string(),
            day.rollups.to_string(),
            day.rows.to_string(),
        ]
    });
    let counts = table(&["day", "manifests", "objects", "rollups", "rows"], rows);
    let left_out = lines("left out  ", days.iter().flat_map(|day| &day.left_out));
    format!("{counts}\n{left_out}")
}

/// The arguments of `expire`.
#[derive(clap::Args)]
pub struct Expire {
    /// Delete it. Without this, nothing changes
    #[arg(long)]
    delete: bool,
    #[command(flatten)]
    options: MaintainerOptions,
}

impl Expire {
    /// Deletes what is due, or says what it would delete. Anything that failed verification makes
    /// this a failed check.
    pub async fn run(self) -> Outcome {
        let maintainer = self.options.open().await?;
        let mode = if self.delete {
            ExpiryMode::Delete
        } else {
            ExpiryMode::Preview
        };
        let expired = maintainer.expire(mode, &verifying()).await?;

        let output = &self.options.output;
        output.show(&expired, || describe_expired(&expired))?;

        ensure!(
            expired.failed.is_empty(),
            "the store refused to delete {}",
            count(expired.failed.len(), "file")
        );
        Ok(Status::of_check(expired.skipped.is_empty()))
    }
}

fn describe_expired(expired: &ExpiryReport) -> String {
    let files = count(expired.paths.len(), "file");
    let held = count(expired.held, "object");
    let summary = if !expired.deleted {
        format!("Would delete {files}; add --delete to do so. Holds keep {held}.")
    } else if expired.failed.is_empty() {
        format!("Deleted {files}. Holds keep {held}.")
    } else {
        "Stopped, since the store refused a deletion. It is safe to run again.".to_owned()
    };

    let tables = expired.rows.iter();
    let rows = tables.map(|(table, rows)| format!("{} of {table}", count(rows, "row")));
    [
        lines("expired  ", rows),
        lines("SKIPPED  ", &expired.skipped),
        lines("REFUSED  ", &expired.failed),
        summary,
    ]
    .concat()
}

/// The subcommands of `hold`.
#[derive(clap::Subcommand)]
pub enum HoldCommand {
    /// Keep the rows of a time range past their retention
    #[command(
        after_help = "Example:\n  auditsink hold place case-41 --from 2026-09-01 --to 2026-10-01 \
                      --table shop_refund_v1 --reason 'Notice of claim'"
    )]
    Place {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// The start of the period, by event time or by sink_time: a time, a day, or an age such as
        /// 30d
        #[arg(long, value_name = "TIME", value_parser = clock::parse)]
        from: Timestamp,
        /// The end of the period, which may lie ahead. A day means all of it
        #[arg(long, value_name = "TIME", value_parser = end_of_hold)]
        to: Timestamp,
        /// A table or schema to hold [default: all]
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        table: Vec<String>,
        /// Why. It stays in the archive for good, so name no person
        #[arg(long, value_name = "TEXT")]
        reason: String,
        #[command(flatten)]
        options: MaintainerOptions,
    },
    /// Show the holds in force
    #[command(
        after_help = "Example:\n  auditsink hold list --archive s3://audit/prod \
                      --key maintainer.pub"
    )]
    List {
        /// Also trust this maintainer's private key
        #[arg(long, value_name = "FILE")]
        signing_key: Option<PathBuf>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        archive: ArchiveOptions,
    },
    /// End a hold. What another hold covers stays held
    #[command(after_help = "Example:\n  auditsink hold release case-41")]
    Release {
        name: String,
        #[command(flatten)]
        options: MaintainerOptions,
    },
}

/// Takes a day to mean its last moment. Holding too much can be undone, and holding too little
/// can't.
fn end_of_hold(text: &str) -> Result<Timestamp, String> {
    let end_of_day = clock::parse(&format!("{text}T23:59:59.999999Z"));
    end_of_day.or_else(|_| clock::parse(text))
}

impl HoldCommand {
    /// Places, lists or releases holds.
    pub async fn run(self) -> Outcome {
        match self {
            Self::Place {
                name,
                from,
                to,
                table,
                reason,
                options,
            } => {
                let hold = ledger_entry::Hold {
                    name,
                    from,
                    to,
                    tables: table.iter().map(|name| table_name(name)).collect(),
                    reason,
                };
                place_hold(hold, &options).await
            }
            Self::List {
                signing_key,
                output,
                archive,
            } => list_holds(signing_key.as_deref(), &archive, &output).await,
            Self::Release { name, options } => release_hold(&name, &options).await,
        }
    }
}

async fn place_hold(hold: ledger_entry::Hold, options: &MaintainerOptions) -> Outcome {
    ensure!(hold.from <= hold.to, "--from is later than --to");

    let maintainer = options.open().await?;
    let template = "holding: day {pos}";
    let files = maintainer.place(hold.clone(), &progress(template)).await?;

    let json = json!({"hold": hold, "files": files});
    let files = count(files, "file");
    let text = || format!("Placed {}. It keeps {files} so far.", hold.name);
    options.output.show(&json, text)?;
    Ok(Status::Done)
}

async fn release_hold(name: &str, options: &MaintainerOptions) -> Outcome {
    let maintainer = options.open().await?;
    let template = "releasing: day {pos}";
    let files = maintainer.release(name, &progress(template)).await?;

    let json = json!({"released": name, "files": files});
    let text = || format!("Released {name}, which frees {}.", count(files, "file"));
    options.output.show(&json, text)?;
    Ok(Status::Done)
}

async fn list_holds(
    signing_key: Option<&Path>,
    archive: &ArchiveOptions,
    output: &Output,
) -> Outcome {
    let signer = match signing_key {
        Some(path) => Some(Signer::read(path, Role::Maintainer)?),
        None => None,
    };
    let archive = archive.open(signer.as_ref()).await?;
    let ledger = Ledger::read(&archive).await?;
    output.show(&ledger.holds, || describe_holds(&ledger.holds))?;

    let findings: Vec<_> = ledger.open_findings().collect();
    for finding in &findings {
        complain(format_args!(
            "error: a hold may be missing from this list: {finding}"
        ));
    }
    Ok(Status::of_check(findings.is_empty()))
}

fn describe_holds(holds: &[ledger_entry::Hold]) -> String {
    let rows = holds.iter().map(|hold| {
        let tables = if hold.tables.is_empty() {
            "all".to_owned()
        } else {
            hold.tables.join(", ")
        };
        [
            hold.name.clone(),
            format!("{:.0}", hold.from),
            format!("{:.0}", hold.to),
            tables,
            hold.reason.clone(),
        ]
    });
    table(&["name", "from", "to", "tables", "reason"], rows)
}

/// The arguments of `acknowledge`.
#[derive(clap::Args)]
pub struct Acknowledge {
    /// As `verify` prints it
    #[arg(required = true)]
    paths: Vec<String>,
    /// What happened. It stays in the archive for good, so name no person
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    reason: String,
    #[command(flatten)]
    reviewers: Reviewers,
    #[command(flatten)]
    options: MaintainerOptions,
}

impl Acknowledge {
    /// Acknowledges the findings at the paths, and prints them.
    pub async fn run(self) -> Outcome {
        let reviewers = self.reviewers.read()?;
        let maintainer = self.options.open().await?;
        let findings = maintainer
            .acknowledge(&self.paths, &self.reason, reviewers.as_ref(), &verifying())
            .await?;

        let output = &self.options.output;
        output.show(&findings, || lines("acknowledged  ", &findings))?;
        Ok(Status::Done)
    }
}
