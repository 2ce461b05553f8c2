//! The commands that run SQL on an archive: `query` and `evidence`.
//!
//! Both open a [`Session`], and both treat an archive that is not as it was signed as the answer,
//! ahead of any error that it caused. `query` prints rows to stdout and what qualifies them to
//! stderr. `evidence` prints a bundle, which carries its own caveats.

use std::collections::BTreeMap;
use std::io::{BufWriter, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use datafusion::error::DataFusionError;

use super::audit::read_catalog;
use super::caveats::{describe_caveats, describe_trust};
use super::options::{ArchiveOptions, ToleranceFlag, pair, pseudonym_key, read_input};
use super::output::{PageFormat, complain, count, is_closed_pipe, lines, print, print_json};
use super::{Outcome, Status};
use crate::catalog::Finding;
use crate::completeness::Tolerance;
use crate::completeness::{Completeness, CompletenessVerdict, Hole};
use crate::evidence::{self, CheckResult, EvidenceVerdict, Recipe, Section};
use crate::policy::{Pipeline, suggest};
use crate::query::{self, Parameter, Parameters, QueryOptions, RowFormat, Session};

/// No more than this many findings, or holes of one kind, are printed.
const COMPLAINTS_SHOWN: usize = 5;
const DEFAULT_MEMORY: usize = 768 << 20;
/// In a bundle's summary, the column of verdicts is this wide.
const VERDICT_WIDTH: usize = 18;

/// The flags that `query` and `evidence` share.
#[derive(Default, clap::Args)]
struct SessionOptions {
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
    fn for_archive(archive: &ArchiveOptions) -> Self {
        Self {
            archive: archive.clone(),
            ..Self::default()
        }
    }

    /// The options of a session whose tables have only their own columns.
    fn query_options(&self) -> anyhow::Result<QueryOptions> {
        let pseudonyms = match &self.pseudonym_key {
            Some(path) => Some(pseudonym_key(path)?),
            None => None,
        };
        Ok(QueryOptions {
            verifies: !self.no_verify,
            cites: false,
            memory: self.memory.map_or(DEFAULT_MEMORY, |size| size.0 as usize),
            pseudonyms,
            tolerate: Tolerance::Default,
        })
    }

    /// Reads the archive's catalog.
    async fn open(&self, options: QueryOptions) -> anyhow::Result<Session> {
        let catalog = read_catalog(&self.archive, &[]).await?;
        Ok(Session::new(catalog, options)?)
    }
}

// The values of `query --format`. They have no doc comments, since clap would add those to the
// help.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum QueryFormat {
    #[value(alias = "text")]
    Table,
    Json,
    Jsonl,
    Csv,
    Parquet,
}

impl From<QueryFormat> for RowFormat {
    fn from(format: QueryFormat) -> Self {
        match format {
            QueryFormat::Table => Self::Table,
            QueryFormat::Json => Self::Json,
            QueryFormat::Jsonl => Self::Jsonl,
            QueryFormat::Csv => Self::Csv,
            QueryFormat::Parquet => Self::Parquet,
        }
    }
}

/// The arguments of `auditsink query`.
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
    format: QueryFormat,
    #[command(flatten)]
    session: SessionOptions,
}

impl Query {
    /// Prints the rows, and then warns of whatever qualifies them.
    pub async fn run(self) -> Outcome {
        if self.format == QueryFormat::Parquet && std::io::stdout().is_terminal() {
            bail!("Parquet is not for a terminal; add `> FILE`");
        }
        let mut sql = self.read_sql()?;
        if sql.trim().is_empty() {
            sql = format!("select * from {}", query::TABLES);
        }
        let options = self.session.query_options()?;
        let session = self.session.open(options).await?;

        let printed = self.print_rows(&session, &sql).await;
        // Looking for conflicts scans the tables again, and those scans are no part of the answer.
        let scopes = session.scopes();
        let conflicts = match printed {
            Ok(()) => session.conflicts(&scopes).await,
            Err(error) => Err(error),
        };

        let findings = session.findings();
        if !findings.is_empty() {
            complain_of_findings(&findings);
            return Ok(Status::Problem);
        }
        match conflicts {
            Ok(conflicts) => warn_of_conflicts(&conflicts),
            Err(error) => {
                // A reader such as `head` may leave early, and the warnings still apply.
                let message = query::explain(&error, &sql);
                ensure!(is_closed_pipe(&error.into()), message);
            }
        }

        let completeness = session.completeness(scopes);
        warn_of_missing_rows(&completeness);
        if completeness.leaves_signed_rows_out() {
            Ok(Status::Incomplete)
        } else {
            Ok(Status::Done)
        }
    }

    /// The SQL from the flags, or from stdin where that is a pipe or a file. It is empty if the
    /// user gave none.
    fn read_sql(&self) -> anyhow::Result<String> {
        let stdin = Path::new("-");
        let path = match (&self.file, self.sql.as_deref()) {
            (Some(file), _) => file.as_path(),
            (None, Some("-")) => stdin,
            (None, Some(sql)) => return Ok(sql.to_owned()),
            (None, None) if std::io::stdin().is_terminal() => return Ok(String::new()),
            // A script's stdin may be empty without its having asked for it to be read.
            (None, None) => return read_text(stdin),
        };

        let sql = read_text(path)?;
        ensure!(!sql.trim().is_empty(), "{} holds no SQL", path.display());
        Ok(sql)
    }

    async fn print_rows(&self, session: &Session, sql: &str) -> Result<(), DataFusionError> {
        let mut parameters = Parameters::new();
        for (name, value) in &self.param {
            parameters.insert(name.clone(), Parameter::untyped(value.clone()));
        }

        let planned = session.plan(sql, &parameters).await?.rows;
        let rows = query::execute(planned).await?;
        query::print(rows, self.format.into(), BufWriter::new(std::io::stdout())).await
    }
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    let Ok(text) = String::from_utf8(read_input(path)?) else {
        bail!("{} is not UTF-8; save it as UTF-8", path.display());
    };
    Ok(crate::text::without_bom(&text).to_owned())
}

/// Says that the archive is not as it was signed.
fn complain_of_findings(findings: &[Finding]) {
    for finding in findings.iter().take(COMPLAINTS_SHOWN) {
        complain(format_args!("error: {finding}"));
    }
    complain("The result can't be relied on. `auditsink verify` lists every problem.");
}

fn describe_conflicts(conflicts: &BTreeMap<String, usize>) -> impl Iterator<Item = String> {
    conflicts.iter().map(|(table, keys)| {
        format!(
            "{table} has rows that differ under the same `unique` key, for {}; all are shown",
            count(keys, "key")
        )
    })
}

fn warn_of_conflicts(conflicts: &BTreeMap<String, usize>) {
    for conflict in describe_conflicts(conflicts) {
        complain(format_args!("warning: {conflict}"));
    }
}

/// Says where the rows that were asked for may be missing.
fn warn_of_missing_rows(completeness: &Completeness) {
    let silences = completeness.failing_silences();
    warn_of_holes("rows may be missing in a gap", &completeness.gaps);
    warn_of_holes("rows may be missing in a silence", silences);
    warn_of_holes("records may have been rejected", &completeness.rejected);

    for (table, through) in &completeness.expired {
        complain(format_args!(
            "warning: rows of {table} through {through:.0} have expired, but for any that are held"
        ));
    }
    if completeness.verdict() != CompletenessVerdict::Whole {
        complain(describe_trust(&completeness.trust));
    }
}

/// Prints the first few holes, and counts the rest.
fn warn_of_holes<'a>(meaning: &str, holes: impl IntoIterator<Item = &'a Hole>) {
    let mut holes = holes.into_iter();
    for hole in holes.by_ref().take(COMPLAINTS_SHOWN) {
        complain(format_args!("warning: {meaning}: {hole}"));
    }

    let more = holes.count();
    if more > 0 {
        complain(format_args!(
            "warning: and {more} more, which `auditsink coverage` lists"
        ));
    }
}

/// The arguments of `auditsink evidence`.
#[derive(clap::Args)]
pub struct EvidenceCommand {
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
    tolerance: ToleranceFlag,
    #[command(flatten)]
    session: SessionOptions,
}

impl EvidenceCommand {
    /// Prints the recipe's bundle, or the list of recipes if none is named.
    pub async fn run(self) -> Outcome {
        let pipeline = Pipeline::load(&self.pipeline)?;
        let recipes = evidence::recipes(&pipeline)?;
        let Some(name) = &self.recipe else {
            print(describe_recipes(&recipes, &pipeline)?)?;
            return Ok(Status::Done);
        };
        let Some(path) = recipes.get(name) else {
            let suggestion = suggest(name, recipes.keys().map(String::as_str));
            bail!("no recipe is named {name}{suggestion}; without a name, this lists them");
        };

        self.run_recipe(&Recipe::read(path)?, &pipeline).await
    }

    async fn run_recipe(&self, recipe: &Recipe, pipeline: &Pipeline) -> Outcome {
        let parameters = recipe.bind(&self.arguments)?;
        let schemas = recipe.schemas(pipeline)?;
        let mut options = self.session.query_options()?;
        options.cites = true;
        options.tolerate = self.tolerance.tolerance();
        let mut session = self.session.open(options).await?;
        let archive = self.session.archive.url()?;

        let policy = &pipeline.policy;
        let built =
            evidence::build(&mut session, archive, recipe, &schemas, policy, &parameters).await;
        // A bundle that was built lists its findings itself.
        let findings = session.findings();
        if built.is_err() && !findings.is_empty() {
            complain_of_findings(&findings);
            return Ok(Status::Problem);
        }
        let bundle = built?;

        match self.format {
            PageFormat::Text => print(summarise(&bundle.evidence))?,
            PageFormat::Json => print_json(&bundle)?,
            PageFormat::Html => print(crate::pages::render("evidence.html", &bundle.evidence)?)?,
        }
        Ok(match bundle.evidence.verdict {
            EvidenceVerdict::Pass => Status::Done,
            EvidenceVerdict::Fail => Status::Problem,
            _ => Status::Incomplete,
        })
    }
}

/// Pipelines in one folder share their recipes, so those for other streams are left out.
fn describe_recipes(
    recipes: &BTreeMap<String, PathBuf>,
    pipeline: &Pipeline,
) -> anyhow::Result<String> {
    let mut text = String::new();
    for path in recipes.values() {
        let recipe = Recipe::read(path)?;
        if recipe.concerns(pipeline) {
            text += &format!("{}\n    {}\n", recipe.usage(), recipe.purpose());
        }
    }
    Ok(text)
}

/// The text form of a bundle, which has its checks and caveats but not its rows.
fn summarise(evidence: &evidence::Evidence) -> String {
    let mut text: String = evidence.checks.iter().map(describe_check).collect();
    text.push('\n');

    text += &lines("", evidence.sections.iter().map(describe_section));
    text += &describe_caveats(&evidence.completeness);
    text += &lines("CONFLICT   ", describe_conflicts(&evidence.conflicts));
    text += &lines("not collected  ", &evidence.not_collected);
    text.push('\n');

    text += &describe_trust(&evidence.completeness.trust);
    text += &format!(
        "\nVerdict: {}. `--format json` or `html` gives the rows, their sources and what they do \
         not prove.",
        evidence.verdict
    );
    text
}

/// The verdict and the claim on one line, and any detail under the claim.
fn describe_check(check: &CheckResult) -> String {
    let verdict = format!("{:VERDICT_WIDTH$}", check.verdict);
    let indent = " ".repeat(VERDICT_WIDTH);
    lines(&verdict, [check.says.trim()]) + &lines(&indent, &check.detail)
}

fn describe_section(section: &Section) -> String {
    if section.rows.is_empty() && !section.not_collected.is_empty() {
        format!("{}: not collected", section.title)
    } else {
        format!("{}: {}", section.title, count(section.rows.len(), "row"))
    }
}

/// Runs the demo's query, and then builds its bundle. `recipe` is a name and then its arguments.
pub async fn tour(
    archive: &ArchiveOptions,
    pipeline: &Path,
    sql: &str,
    recipe: &[String],
) -> Outcome {
    print("\n== What was stored")?;
    let query = Query {
        sql: Some(sql.to_owned()),
        file: None,
        param: Vec::new(),
        format: QueryFormat::Table,
        session: SessionOptions::for_archive(archive),
    };
    let status = query.run().await?;
    if status != Status::Done {
        return Ok(status);
    }

    print(format_args!("\n== Evidence: {}", recipe.join(" ")))?;
    let evidence = EvidenceCommand {
        pipeline: pipeline.to_owned(),
        recipe: recipe.first().cloned(),
        arguments: recipe[1..].to_vec(),
        format: PageFormat::Text,
        tolerance: ToleranceFlag::default(),
        session: SessionOptions::for_archive(archive),
    };
    evidence.run().await
}
