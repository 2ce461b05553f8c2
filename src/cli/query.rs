//! `query` and `evidence`.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};

use super::audit::read_catalog;
use super::caveats::{describe_caveats, describe_trust};
use super::options::{ArchiveOptions, pair, pseudonym_key, read_input};
use super::output::{PageFormat, complain, count, is_closed_pipe, lines, print, print_json};
use super::{Outcome, Status};
use crate::completeness::{self, Completeness};
use crate::evidence::{self, Recipe, Verdict};
use crate::policy::{Pipeline, suggest};
use crate::query::{self, Format, Options, Parameter, Parameters, Session};

/// More than this many are summed up.
const WARNINGS: usize = 5;
const DEFAULT_MEMORY: usize = 768 << 20;

#[derive(Default, clap::Args)]
pub struct SessionOptions {
    /// Don't check each object against its digest
    #[arg(long)]
    no_verify: bool,
    /// Beyond this, sorts and groups spill to temporary files [default: 768MiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<bytesize::ByteSize>,
    /// The agents' secret, for the SQL function pseudonym(text)
    #[arg(long, value_name = "FILE")]
    pseudonym_key: Option<PathBuf>,
    #[command(flatten)]
    archive: ArchiveOptions,
}

impl SessionOptions {
    async fn open(&self, cites: bool) -> anyhow::Result<Session> {
        let pseudonyms = self
            .pseudonym_key
            .as_deref()
            .map(pseudonym_key)
            .transpose()?;
        let catalog = read_catalog(&self.archive, &[]).await?;
        let memory = self.memory.map_or(DEFAULT_MEMORY, |size| size.0 as usize);
        Ok(Session::new(
            catalog,
            Options {
                verifies: !self.no_verify,
                cites,
                memory,
                pseudonyms,
            },
        )?)
    }
}

/// False, after saying why, if the archive is not as it was signed.
fn is_intact(session: &Session) -> bool {
    let findings = session.findings();
    findings
        .iter()
        .take(WARNINGS)
        .for_each(|finding| complain(format_args!("error: {finding}")));
    if !findings.is_empty() {
        complain("The result can't be relied on. `auditsink verify` lists every problem.");
    }
    findings.is_empty()
}

#[derive(clap::Args)]
pub struct Query {
    /// One SELECT, or - for stdin. Without it, the tables are listed
    sql: Option<String>,
    /// Read the SQL from a file, or - for stdin
    #[arg(long, value_name = "FILE", conflicts_with = "sql")]
    file: Option<PathBuf>,
    /// The value of $NAME in the SQL
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair::<String>)]
    param: Vec<(String, String)>,
    /// How to print the rows
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    session: SessionOptions,
}

impl Query {
    /// From the flags, or from stdin where that is a pipe or a file.
    fn sql(&self) -> anyhow::Result<String> {
        let is_piped = self
            .sql
            .as_deref()
            .map_or(!std::io::stdin().is_terminal(), |sql| sql == "-");
        let Some(path) = self.file.as_deref().or(is_piped.then_some(Path::new("-"))) else {
            return Ok(self.sql.clone().unwrap_or_default());
        };
        let text = String::from_utf8(read_input(path)?)
            .map_err(|_| anyhow!("{} is not UTF-8; save it as UTF-8", path.display()))?;
        let text = crate::text::without_bom(&text);
        ensure!(
            !text.trim().is_empty() || (self.file.is_none() && self.sql.is_none()),
            "{} holds no SQL",
            path.display()
        );
        Ok(text.to_owned())
    }

    pub async fn run(self) -> Outcome {
        ensure!(
            self.format != Format::Parquet || !std::io::stdout().is_terminal(),
            "Parquet is not for a terminal; add `> FILE`"
        );
        let (mut sql, session) = (self.sql()?, self.session.open(false).await?);
        if sql.trim().is_empty() {
            sql = format!("select * from {}", query::TABLES);
        }
        let parameters: Parameters = self
            .param
            .into_iter()
            .map(|(name, value)| {
                (
                    name,
                    Parameter {
                        value: Some(value),
                        arrow_type: None,
                    },
                )
            })
            .collect();
        let run = async {
            let rows = query::execute(session.plan(&sql, &parameters).await?.0).await?;
            query::print(
                rows,
                self.format,
                std::io::BufWriter::new(std::io::stdout()),
            )
            .await
        };
        let printed = run.await;
        let scopes = session.scopes();
        let conflicts = match printed {
            Ok(()) => session.conflicts(&scopes).await,
            Err(error) => Err(error),
        };
        if !is_intact(&session) {
            return Ok(Status::Problem);
        }

        match conflicts {
            Ok(conflicts) => complain_of_each(describe_conflicts(&conflicts)),
            Err(error) => {
                let message = query::explain(&error, &sql);
                ensure!(is_closed_pipe(&error.into()), message);
            }
        }
        let completeness = session.completeness(scopes);
        warn(&completeness);
        Ok(if completeness.leaves_signed_rows_out() {
            Status::Incomplete
        } else {
            Status::Done
        })
    }
}

fn describe_conflicts(conflicts: &BTreeMap<String, usize>) -> impl Iterator<Item = String> {
    conflicts.iter().map(|(table, keys)| {
        format!(
            "{table} has rows that differ under the same `unique` key, for {}; all are shown",
            count(keys, "key")
        )
    })
}

fn complain_of_each(warnings: impl IntoIterator<Item = String>) {
    for warning in warnings {
        complain(format_args!("warning: {warning}"));
    }
}

/// Says where the rows that were asked for may be missing.
fn warn(completeness: &Completeness) {
    let gaps = completeness
        .gaps
        .iter()
        .map(|gap| format!("rows may be missing in a gap: {gap}"));
    let silences = completeness
        .failing_silences()
        .map(|silence| format!("rows may be missing in a silence: {silence}"));
    let rejected = completeness
        .rejected
        .iter()
        .map(|lines| format!("records may have been rejected: {lines}"));
    for warnings in [
        gaps.collect::<Vec<_>>(),
        silences.collect(),
        rejected.collect(),
    ] {
        let more = warnings.len().saturating_sub(WARNINGS);
        complain_of_each(warnings.into_iter().take(WARNINGS));
        if more > 0 {
            complain(format_args!(
                "warning: and {more} more, which `auditsink coverage` lists"
            ));
        }
    }
    for (table, through) in &completeness.expired {
        complain(format_args!(
            "warning: rows of {table} through {through:.0} have expired, but for any that are held"
        ));
    }
    if completeness.verdict() != completeness::Verdict::Whole {
        complain(describe_trust(&completeness.trust));
    }
}

#[derive(clap::Args)]
pub struct Evidence {
    pipeline: PathBuf,
    /// One of the recipes beside the pipeline. Without it, they are listed
    recipe: Option<String>,
    /// The recipe's parameters, in order or as NAME=VALUE
    #[arg(value_name = "ARG")]
    arguments: Vec<String>,
    /// How to print the bundle. Text is a summary
    #[arg(long, value_enum, default_value = "text")]
    format: PageFormat,
    #[command(flatten)]
    session: SessionOptions,
}

impl Evidence {
    pub async fn run(self) -> Outcome {
        let pipeline = Pipeline::load(&self.pipeline)?;
        let recipes = evidence::recipes(&pipeline)?;
        let Some(name) = &self.recipe else {
            let all = recipes
                .values()
                .map(|path| Recipe::read(path))
                .collect::<Result<Vec<_>, _>>()?;
            return print(
                all.iter()
                    .map(|recipe| {
                        format!("{}\n    {}\n", recipe.usage(), recipe.file.purpose.trim())
                    })
                    .collect::<String>(),
            )
            .map(|()| Status::Done);
        };
        let unknown = || {
            format!(
                "no recipe is named {name}{}; without a name, this lists them",
                suggest(name, recipes.keys().map(String::as_str))
            )
        };
        let recipe = Recipe::read(recipes.get(name).with_context(unknown)?)?;
        let (parameters, schemas) = (recipe.bind(&self.arguments)?, recipe.schemas(&pipeline)?);
        let mut session = self.session.open(true).await?;
        let bundle = match evidence::build(
            &mut session,
            self.session.archive.url()?,
            &recipe,
            schemas,
            &pipeline.policy,
            parameters,
        )
        .await
        {
            Err(_) if !is_intact(&session) => return Ok(Status::Problem),
            bundle => bundle?,
        };
        match self.format {
            PageFormat::Text => print(describe(&bundle.evidence))?,
            PageFormat::Json => print_json(&bundle)?,
            PageFormat::Html => print(crate::pages::render("evidence.html", &bundle.evidence)?)?,
        }
        Ok(match bundle.evidence.verdict {
            Verdict::Pass => Status::Done,
            Verdict::Fail => Status::Problem,
            _ => Status::Incomplete,
        })
    }
}

fn describe(evidence: &evidence::Evidence) -> String {
    let checks = evidence.checks.iter().map(|check| {
        let detail = check
            .detail
            .as_ref()
            .map(|detail| lines(&" ".repeat(18), [detail]))
            .unwrap_or_default();
        lines(&format!("{:18}", check.verdict), [check.says.trim()]) + &detail
    });
    let sections = evidence.sections.iter().map(|section| {
        match section.not_collected.is_empty() || !section.rows.is_empty() {
            true => format!("{}: {}", section.title, count(section.rows.len(), "row")),
            false => format!("{}: not collected", section.title),
        }
    });
    let caveats = describe_caveats(&evidence.completeness)
        + &lines("CONFLICT   ", describe_conflicts(&evidence.conflicts))
        + &lines("not collected  ", &evidence.not_collected);
    format!(
        "{}\n{}{caveats}\n{}\nVerdict: {}. `--format json` or `html` gives the rows, their sources and what they do not prove.",
        checks.collect::<String>(),
        lines("", sections),
        describe_trust(&evidence.completeness.trust),
        evidence.verdict
    )
}

/// The demo's query and bundle.
pub async fn tour(
    archive: &ArchiveOptions,
    pipeline: &Path,
    sql: &str,
    recipe: &[String],
) -> Outcome {
    let session = || SessionOptions {
        archive: archive.clone(),
        ..SessionOptions::default()
    };
    print("\n== What was stored")?;
    let query = Query {
        sql: Some(sql.to_owned()),
        file: None,
        param: Vec::new(),
        format: Format::Table,
        session: session(),
    };
    let status = query.run().await?;
    if status != Status::Done {
        return Ok(status);
    }

    print(format_args!("\n== Evidence: {}", recipe.join(" ")))?;
    let evidence = Evidence {
        pipeline: pipeline.to_owned(),
        recipe: recipe.first().cloned(),
        arguments: recipe[1..].to_vec(),
        format: PageFormat::Text,
        session: session(),
    };
    evidence.run().await
}
