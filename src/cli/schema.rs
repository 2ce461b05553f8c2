//! `schema`: writing, reviewing and approving a policy.
//!
//! Each subcommand is one struct of arguments with a `run` method. Their doc comments are the help.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;

use super::options::{open_input, pair};
use super::output::{Output, count, lines, print, print_json};
use super::{Outcome, Status};
use crate::pages::render;
use crate::policy::{
    self, Diagnostic, Effect, LockFile, NewLock, Pipeline, Policy, PolicyChange, signers,
};
use crate::review::examples;
use crate::review::infer::Sample;
use crate::review::report::PolicyReport;

/// The subcommands of `schema`.
#[derive(clap::Subcommand)]
pub enum SchemaCommand {
    /// Fail a field with no reason, or one that could hold content
    #[command(after_help = "Example:\n  auditsink schema check pipelines/shop.yaml")]
    Check(CheckArgs),
    /// Run each schema's admit and refuse examples
    #[command(after_help = "Example:\n  auditsink schema test schemas")]
    Test(CheckArgs),
    /// Draft a schema from sample logs
    #[command(after_help = "Example:\n  kubectl logs deploy/api | \
        auditsink schema infer shop.refund.v1 - --where audit_schema=shop.refund.v1")]
    Infer(InferArgs),
    /// Compare two policies, and exit 1 if the second keeps more
    #[command(after_help = "Example:\n  \
        auditsink schema diff main.lock pipelines/shop.yaml --format markdown")]
    Diff(DiffArgs),
    /// Describe every field that is kept, for a reviewer
    #[command(after_help = "Example:\n  \
        auditsink schema report pipelines/shop.yaml --format html > policy.html")]
    Report(ReportArgs),
    /// Pin the policy in the lock file beside its pipeline
    #[command(after_help = "Example:\n  \
        auditsink schema approve pipelines/shop.yaml --ssh-key ~/.ssh/id_ed25519")]
    Approve(ApproveArgs),
    /// Print the JSON Schema of a kind of file, for editors
    #[command(after_help = "Example:\n  auditsink schema json-schema pipeline > pipeline.json")]
    #[command(name = "json-schema")]
    ForEditors { kind: PolicyFileKind },
}

impl SchemaCommand {
    /// Runs the subcommand.
    pub fn run(self) -> Outcome {
        match self {
            Self::Check(args) => args.run_review(),
            Self::Test(args) => args.run_examples(),
            Self::Infer(args) => args.run(),
            Self::Diff(args) => args.run(),
            Self::Report(args) => args.run(),
            Self::Approve(args) => args.run(),
            Self::ForEditors { kind } => print_json_schema(kind),
        }
    }
}

/// The arguments of `schema check` and `schema test`.
#[derive(clap::Args)]
pub struct CheckArgs {
    /// A pipeline, a schema, or a folder of schemas
    path: PathBuf,
    #[command(flatten)]
    output: Output,
}

impl CheckArgs {
    fn run_review(self) -> Outcome {
        let pipeline = Pipeline::load_any(&self.path)?;
        let problems = pipeline.review();
        self.show(&count(pipeline.files.len(), "schema"), &problems)
    }

    fn run_examples(self) -> Outcome {
        let pipeline = Pipeline::load_any(&self.path)?;
        let results = examples::test(&pipeline);
        self.show(&count(results.count, "example"), &results.problems)
    }

    /// `checked` says what was looked at, as in "2 schemas".
    fn show(&self, checked: &str, problems: &[Diagnostic]) -> Outcome {
        let has_passed = problems.is_empty();
        let value = json!({"ok": has_passed, "problems": problems});
        self.output.show(&value, || {
            let total = count(problems.len(), "problem");
            format!("{}Checked {checked}: {total}.", lines("", problems))
        })?;
        Ok(Status::of_check(has_passed))
    }
}

/// The arguments of `schema infer`.
#[derive(clap::Args)]
pub struct InferArgs {
    /// The schema's name
    name: String,
    /// Logs or JSON documents, plain or gzipped, or - for stdin
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Take only the records whose top-level KEY has this value
    #[arg(long = "where", value_name = "KEY=VALUE", value_parser = pair::<String>)]
    conditions: Vec<(String, String)>,
    /// Also try the named patterns in this folder
    #[arg(long, value_name = "DIR")]
    schemas: Option<PathBuf>,
    /// Allow enums, which quote the sample
    #[arg(long)]
    show_values: bool,
}

impl InferArgs {
    fn run(self) -> Outcome {
        let named_patterns = match &self.schemas {
            Some(folder) => policy::named_patterns(folder)?,
            None => Vec::new(),
        };

        let mut sample = Sample::new(self.conditions, named_patterns);
        for file in &self.files {
            let input = open_input(file)?;
            sample
                .read(input)
                .with_context(|| file.display().to_string())?;
        }
        print(sample.draft(&self.name, self.show_values)?)?;
        Ok(Status::Done)
    }
}

/// The arguments of `schema diff`.
#[derive(clap::Args)]
pub struct DiffArgs {
    /// A pipeline or a lock file. Alone, a pipeline is compared with its lock
    old: PathBuf,
    /// A pipeline or a lock file
    new: Option<PathBuf>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: DiffFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DiffFormat {
    Text,
    Markdown,
    Json,
}

impl DiffArgs {
    fn run(self) -> Outcome {
        let changes = match &self.new {
            Some(new) => changes_between(&self.old, new)?,
            None => changes_between(&LockFile::path_for(&self.old), &self.old)?,
        };
        let widens = changes
            .iter()
            .any(|change| matches!(change.effect, Effect::Incompatible | Effect::Widens));

        let page = json!({"widens": widens, "changes": changes});
        match self.format {
            DiffFormat::Text if changes.is_empty() => print("No change.")?,
            DiffFormat::Text => print(list_changes(&changes))?,
            DiffFormat::Markdown => print(render("diff.md", &page)?)?,
            DiffFormat::Json => print_json(&page)?,
        }
        Ok(Status::of_check(!widens))
    }
}

fn changes_between(old: &Path, new: &Path) -> anyhow::Result<Vec<PolicyChange>> {
    let new = read_policy(new)?;
    if is_lock_file(old) {
        // A lock file also knows which columns earlier policies had.
        Ok(read_lock(old)?.changes_to(&new))
    } else {
        Ok(policy::diff(&read_policy(old)?, &new))
    }
}

fn is_lock_file(path: &Path) -> bool {
    path.extension() == Some("lock".as_ref())
}

fn read_policy(path: &Path) -> anyhow::Result<Policy> {
    if is_lock_file(path) {
        Ok(read_lock(path)?.policy)
    } else {
        Ok(Pipeline::load_any(path)?.policy)
    }
}

fn read_lock(path: &Path) -> anyhow::Result<LockFile> {
    LockFile::read(path)?.with_context(|| {
        let path = path.display();
        format!("{path} does not exist; `auditsink schema approve` writes it")
    })
}

/// One line for each change, with the effects in a column of their own.
fn list_changes(changes: &[PolicyChange]) -> String {
    let described = changes
        .iter()
        .map(|change| format!("{:12} {change}", change.effect));
    lines("", described)
}

/// The arguments of `schema report`.
#[derive(clap::Args)]
pub struct ReportArgs {
    pipeline: PathBuf,
    /// How to print the result
    #[arg(long, value_enum, default_value = "markdown")]
    format: ReportFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ReportFormat {
    Html,
    Markdown,
    Json,
}

impl ReportArgs {
    fn run(self) -> Outcome {
        let pipeline = Pipeline::load_any(&self.pipeline)?;
        let file_stem = self.pipeline.file_stem().unwrap_or_default();
        let name = file_stem.to_string_lossy().into_owned();
        pipeline.require_bounds()?;
        let is_approved = pipeline.approved(None).is_ok();
        let report = PolicyReport::new(name, &pipeline.policy, is_approved);

        match self.format {
            ReportFormat::Html => print(render("policy.html", &report)?)?,
            ReportFormat::Markdown => print(render("policy.md", &report)?)?,
            ReportFormat::Json => print_json(&report)?,
        }
        Ok(Status::Done)
    }
}

/// The arguments of `schema approve`.
#[derive(clap::Args)]
pub struct ApproveArgs {
    pipeline: PathBuf,
    /// Sign the approval with this SSH key
    #[arg(long, value_name = "FILE")]
    ssh_key: Option<PathBuf>,
}

impl ApproveArgs {
    fn run(self) -> Outcome {
        let NewLock { mut lock, changes } = Pipeline::load(&self.pipeline)?.approve()?;
        if let Some(key) = &self.ssh_key {
            let signature = signers::sign(&lock.policy.canonical(), key)?;
            lock.add_signature(signature);
        }

        let path = LockFile::path_for(&self.pipeline);
        lock.write(&path)?;

        print(format_args!(
            "{}Approved policy {} in {}, with {}.",
            list_changes(&changes),
            lock.digest,
            path.display(),
            count(lock.signatures.len(), "signature")
        ))?;
        Ok(Status::Done)
    }
}

/// The kinds of YAML file that a policy is written in.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum PolicyFileKind {
    Schema,
    Pipeline,
    Patterns,
}

fn print_json_schema(kind: PolicyFileKind) -> Outcome {
    let json_schema = match kind {
        PolicyFileKind::Schema => schemars::schema_for!(policy::SchemaFile),
        PolicyFileKind::Pipeline => schemars::schema_for!(policy::PipelineFile),
        PolicyFileKind::Patterns => schemars::schema_for!(policy::PatternsFile),
    };
    print_json(&json_schema)?;
    Ok(Status::Done)
}
