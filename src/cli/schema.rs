//! `schema`: writing, reviewing and approving a policy.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::json;

use super::options::{pair, read_input};
use super::output::{Output, count, lines, print, print_json};
use super::{Outcome, Status};
use crate::pages::render;
use crate::policy::{self, Diagnostic, Effect, Lock, Pipeline, Policy, PolicyChange, signers};
use crate::review::{examples, infer::Sample, report::PolicyReport};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum DiffFormat {
    Text,
    Markdown,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ReportFormat {
    Html,
    Markdown,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum FileKind {
    Schema,
    Pipeline,
    Patterns,
}

#[derive(clap::Args)]
pub struct Target {
    /// A pipeline, a schema, or a folder of schemas
    path: PathBuf,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
pub enum Schema {
    /// Fail a field with no reason, or one that could hold content
    #[command(after_help = "Example:\n  auditsink schema check pipelines/shop.yaml")]
    Check(Target),
    /// Run each schema's admit and refuse examples
    #[command(after_help = "Example:\n  auditsink schema test schemas")]
    Test(Target),
    /// Draft a schema from sample logs
    #[command(
        after_help = "Example:\n  kubectl logs deploy/api | auditsink schema infer shop.refund.v1 - --where audit_schema=shop.refund.v1"
    )]
    Infer {
        /// The schema's name
        name: String,
        /// Logs or JSON documents, or - for stdin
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
    },
    /// Compare two policies, and exit 1 if the second keeps more
    #[command(
        after_help = "Example:\n  auditsink schema diff main.lock pipelines/shop.yaml --format markdown"
    )]
    Diff {
        /// A pipeline or a lock file. Alone, a pipeline is compared with its lock
        old: PathBuf,
        /// A pipeline or a lock file
        new: Option<PathBuf>,
        /// How to print the result
        #[arg(long, value_enum, default_value = "text")]
        format: DiffFormat,
    },
    /// Describe every field that is kept, for a reviewer
    #[command(
        after_help = "Example:\n  auditsink schema report pipelines/shop.yaml --format html > policy.html"
    )]
    Report {
        pipeline: PathBuf,
        /// How to print the result
        #[arg(long, value_enum, default_value = "markdown")]
        format: ReportFormat,
    },
    /// Pin the policy in the lock file beside its pipeline
    #[command(
        after_help = "Example:\n  auditsink schema approve pipelines/shop.yaml --ssh-key ~/.ssh/id_ed25519"
    )]
    Approve {
        pipeline: PathBuf,
        /// Sign the approval with this SSH key
        #[arg(long, value_name = "FILE")]
        ssh_key: Option<PathBuf>,
    },
    /// Print the JSON Schema of a kind of file, for editors
    #[command(after_help = "Example:\n  auditsink schema json-schema pipeline > pipeline.json")]
    #[command(name = "json-schema")]
    ForEditors { kind: FileKind },
}

impl Schema {
    pub fn run(self) -> Outcome {
        match self {
            Self::Check(target) => {
                target.judge(|pipeline| (count(pipeline.files.len(), "schema"), pipeline.review()))
            }
            Self::Test(target) => target.judge(|pipeline| {
                let (examples, problems) = examples::test(pipeline);
                (count(examples, "example"), problems)
            }),
            Self::Infer {
                name,
                files,
                conditions,
                schemas,
                show_values,
            } => {
                let mut sample = Sample::new(conditions);
                files.iter().try_for_each(|file| {
                    read_input(file).map(|bytes| sample.read(&String::from_utf8_lossy(&bytes)))
                })?;
                ensure!(
                    sample.records > 0,
                    "the sample holds no JSON record that matches; check --where, and that it is UTF-8"
                );
                let named = schemas
                    .as_deref()
                    .map(policy::named_patterns)
                    .transpose()?
                    .unwrap_or_default();
                print(sample.draft(&name, &named, show_values)).map(|()| Status::Done)
            }
            Self::Diff {
                old,
                new: None,
                format,
            } => diff(&Lock::path_for(&old), &old, format),
            Self::Diff {
                old,
                new: Some(new),
                format,
            } => diff(&old, &new, format),
            Self::Report { pipeline, format } => {
                let loaded = Pipeline::load_any(&pipeline)?;
                let name = pipeline
                    .file_stem()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into_owned();
                let report = PolicyReport::of(name, &loaded.policy, loaded.approved(None).is_ok());
                match format {
                    ReportFormat::Html => print(render("policy.html", &report)?)?,
                    ReportFormat::Markdown => print(render("policy.md", &report)?)?,
                    ReportFormat::Json => print_json(&report)?,
                }
                Ok(Status::Done)
            }
            Self::Approve { pipeline, ssh_key } => approve(&pipeline, ssh_key.as_deref()),
            Self::ForEditors { kind } => print_json(&match kind {
                FileKind::Schema => schemars::schema_for!(policy::SchemaFile),
                FileKind::Pipeline => schemars::schema_for!(policy::PipelineFile),
                FileKind::Patterns => schemars::schema_for!(policy::PatternsFile),
            })
            .map(|()| Status::Done),
        }
    }
}

impl Target {
    fn judge(self, judge: impl FnOnce(&Pipeline) -> (String, Vec<Diagnostic>)) -> Outcome {
        let (checked, problems) = judge(&Pipeline::load_any(&self.path)?);
        let text = || {
            format!(
                "{}Checked {checked}: {}.",
                lines("", &problems),
                count(problems.len(), "problem")
            )
        };
        self.output
            .show(
                &json!({"ok": problems.is_empty(), "problems": problems}),
                text,
            )
            .map(|()| Status::of_check(problems.is_empty()))
    }
}

fn is_lock(path: &Path) -> bool {
    path.extension() == Some("lock".as_ref())
}

fn read_lock(path: &Path) -> anyhow::Result<Lock> {
    Lock::read(path)?.with_context(|| {
        format!(
            "{} does not exist; `auditsink schema approve` writes it",
            path.display()
        )
    })
}

fn read_policy(path: &Path) -> anyhow::Result<Policy> {
    Ok(if is_lock(path) {
        read_lock(path)?.policy
    } else {
        Pipeline::load_any(path)?.policy
    })
}

fn describe(changes: &[PolicyChange]) -> String {
    lines(
        "",
        changes.iter().map(|change| {
            format!(
                "{:12} {change}",
                format!("{:?}", change.effect).to_lowercase()
            )
        }),
    )
}

fn diff(old: &Path, new: &Path, format: DiffFormat) -> Outcome {
    let new = read_policy(new)?;
    let changes = if is_lock(old) {
        read_lock(old)?.changes_to(&new)
    } else {
        policy::diff(&read_policy(old)?, &new)
    };
    let widens = changes.iter().any(|change| change.effect <= Effect::Widens);
    let page = json!({"widens": widens, "changes": changes});
    match format {
        DiffFormat::Text if changes.is_empty() => print("No change.")?,
        DiffFormat::Text => print(describe(&changes))?,
        DiffFormat::Markdown => print(render("diff.md", &page)?)?,
        DiffFormat::Json => print_json(&page)?,
    }
    Ok(Status::of_check(!widens))
}

fn approve(path: &Path, ssh_key: Option<&Path>) -> Outcome {
    let (mut lock, changes) = Pipeline::load(path)?.approve()?;
    if let Some(key) = ssh_key {
        let signature = signers::sign(&lock.policy.canonical(), key)?;
        lock.signatures
            .retain(|earlier| !signers::same_signer(earlier, &signature));
        lock.signatures.push(signature);
    }
    let (path, signatures) = (
        Lock::path_for(path),
        count(lock.signatures.len(), "signature"),
    );
    lock.write(&path)?;
    print(format_args!(
        "{}Approved policy {} in {}, with {signatures}.",
        describe(&changes),
        lock.digest,
        path.display()
    ))
    .map(|()| Status::Done)
}
