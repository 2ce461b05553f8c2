//! The maintainer's commands: `compact`, `expire`, `hold` and `acknowledge`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::builder::NonEmptyStringValueParser;
use jiff::Timestamp;
use serde_json::json;

use super::options::{ArchiveOptions, Reviewers};
use super::output::{Output, complain, count, lines, progress, verifying};
use super::{Outcome, Status};
use crate::catalog::Ledger;
use crate::clock::parse as time;
use crate::display::table;
use crate::format::keys::{Role, Signer};
use crate::format::ledger_entry;
use crate::maintain::Maintainer;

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
        Ok(Maintainer::open(self.archive.open(Some(&signer)).await?, signer).await?)
    }
}

#[derive(clap::Args)]
pub struct Compact {
    /// Compact the manifests written up to this day, even if it has not ended [default: yesterday]
    #[arg(long, value_name = "DAY")]
    through: Option<jiff::civil::Date>,
    #[command(flatten)]
    options: MaintainerOptions,
}

impl Compact {
    pub async fn run(self) -> Outcome {
        let days = self
            .options
            .open()
            .await?
            .compact(
                self.through,
                &progress("compacting {wide_bar} day {pos} of {len}"),
            )
            .await?;
        let rows = days.iter().map(|day| {
            [
                day.day.to_string(),
                day.manifests.to_string(),
                day.objects.to_string(),
                day.rollups.to_string(),
                day.rows.to_string(),
            ]
        });
        let text = || match days.is_empty() {
            true => "Nothing to compact.".to_owned(),
            false => {
                table(&["day", "manifests", "objects", "rollups", "rows"], rows)
                    + "\n"
                    + &lines("left out  ", days.iter().flat_map(|day| &day.left_out))
            }
        };
        self.options
            .output
            .show(&json!({"days": days}), text)
            .map(|()| Status::Done)
    }
}

#[derive(clap::Args)]
pub struct Expire {
    /// Delete it. Without this, nothing changes
    #[arg(long)]
    delete: bool,
    #[command(flatten)]
    options: MaintainerOptions,
}

impl Expire {
    pub async fn run(self) -> Outcome {
        let expired = self
            .options
            .open()
            .await?
            .expire(self.delete, &verifying())
            .await?;
        let (files, held) = (
            count(expired.paths.len(), "file"),
            count(expired.held, "object"),
        );
        let summary = match (self.delete, expired.failed.is_empty()) {
            (false, _) => {
                format!("Would delete {files}; add --delete to do so. Holds keep {held}.")
            }
            (true, true) => format!("Deleted {files}. Holds keep {held}."),
            (true, false) => {
                "Stopped, since the store refused a deletion. It is safe to run again.".to_owned()
            }
        };
        let rows = lines(
            "expired  ",
            expired
                .rows
                .iter()
                .map(|(table, rows)| format!("{} of {table}", count(rows, "row"))),
        );
        self.options.output.show(&expired, || {
            rows + &lines("SKIPPED  ", &expired.skipped)
                + &lines("REFUSED  ", &expired.failed)
                + &summary
        })?;
        ensure!(
            expired.failed.is_empty(),
            "the store refused to delete {}",
            count(expired.failed.len(), "file")
        );
        Ok(Status::of_check(expired.skipped.is_empty()))
    }
}

#[derive(clap::Subcommand)]
pub enum Hold {
    /// Keep the rows of a time range past their retention
    #[command(
        after_help = "Example:\n  auditsink hold place case-41 --from 2026-09-01 --to 2026-10-01 --table shop_refund_v1 --reason 'Notice of claim'"
    )]
    Place {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// The start of the period, by event time or by sink_time: a time, a day, or an age such as 30d
        #[arg(long, value_name = "TIME", value_parser = time)]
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
        after_help = "Example:\n  auditsink hold list --archive s3://audit/prod --key maintainer.pub"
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

/// Holding too much can be undone, and holding too little can't.
fn end_of_hold(text: &str) -> Result<Timestamp, String> {
    time(&format!("{text}T23:59:59.999999Z")).or_else(|_| time(text))
}

impl Hold {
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
                ensure!(from <= to, "--from is later than --to");
                let hold = ledger_entry::Hold {
                    name,
                    from,
                    to,
                    tables: table
                        .iter()
                        .map(|name| crate::policy::table_name(name))
                        .collect(),
                    reason,
                };
                let files = options
                    .open()
                    .await?
                    .place(hold.clone(), &progress("holding: day {pos}"))
                    .await?;
                let text = || {
                    format!(
                        "Placed {}. It covers {} so far.",
                        hold.name,
                        count(files, "file")
                    )
                };
                options
                    .output
                    .show(&json!({"hold": hold, "files": files}), text)?;
            }
            Self::List {
                signing_key,
                output,
                archive,
            } => {
                let signer = signing_key
                    .map(|path| Signer::read(&path, Role::Maintainer))
                    .transpose()?;
                let ledger = Ledger::read(&archive.open(signer.as_ref()).await?).await?;
                let rows = ledger.holds.iter().map(|hold| {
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
                output.show(&ledger.holds, || {
                    table(&["name", "from", "to", "tables", "reason"], rows)
                })?;
                let unread: Vec<_> = ledger
                    .findings
                    .iter()
                    .filter(|finding| !ledger.is_acknowledged(finding))
                    .collect();
                unread.iter().for_each(|finding| {
                    complain(format_args!(
                        "error: a hold may be missing from this list: {finding}"
                    ))
                });
                return Ok(Status::of_check(unread.is_empty()));
            }
            Self::Release { name, options } => {
                let files = options
                    .open()
                    .await?
                    .release(&name, &progress("releasing: day {pos}"))
                    .await?;
                options
                    .output
                    .show(&json!({"released": name, "files": files}), || {
                        format!("Released {name}, which frees {}.", count(files, "file"))
                    })?;
            }
        }
        Ok(Status::Done)
    }
}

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
    pub async fn run(self) -> Outcome {
        let reviewers = self.reviewers.read()?;
        let maintainer = self.options.open().await?;
        let findings = maintainer
            .acknowledge(&self.paths, &self.reason, reviewers.as_ref(), &verifying())
            .await?;
        self.options
            .output
            .show(&findings, || lines("acknowledged  ", &findings))
            .map(|()| Status::Done)
    }
}
