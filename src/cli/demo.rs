//! `demo`: the shipped policy on sample logs. `pipelines/demo.json` holds the story that it tells.
//!
//! It lays out a folder with the shipped schemas and pipelines, writes the story's logs there, and
//! runs the real agent on them. Then it verifies and queries the archive, and suggests what to try.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use include_dir::{Dir, include_dir};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::audit::describe_verified;
use super::options::{AgentOptions, ApprovalNeed, ArchiveOptions};
use super::output::{print, verifying};
use super::preview::{TALLY_HEADER, describe_drift, tally_row};
use super::{Outcome, Status, block_on};
use crate::admit::import::OnRejection;
use crate::agent::AgentConfig;
use crate::agent::dry_run::{Preview, UnknownKeys, dry_run};
use crate::agent::import::import;
use crate::agent::run::AgentProcess;
use crate::display;
use crate::format::keys::PUBLIC_FILE;
use crate::verify::Verification;

static SCHEMAS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/schemas");
static PIPELINES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/pipelines");
const STORY: &str = include_str!("../../pipelines/demo.json");

/// This file shows that a folder is the demo's own, and so may be replaced.
const MARKER: &str = ".auditsink-demo";
/// All the folders that the demo makes, and so the only ones that it replaces.
const FOLDERS: [&str; 5] = ["archive", "pipelines", "pods", "schemas", "state"];

/// What the demo logs, imports and asks.
#[derive(Deserialize)]
struct Story {
    /// The name of a shipped pipeline's file.
    pipeline: String,
    /// What is printed first.
    introduction: String,
    /// How long ago the story ended. The recipe's window reaches that far past it, and the agent
    /// must have run until then.
    seconds_ago: i64,
    /// Each is a container's folder, and a line of text or a JSON record.
    lines: Vec<(String, Value)>,
    /// Each is a schema's name, and a document to import under it.
    imports: Vec<(String, Value)>,
    /// The SQL to run.
    query: String,
    /// A recipe and its arguments.
    evidence: Vec<String>,
}

/// The arguments of `demo`.
#[derive(clap::Args)]
pub struct Demo {
    /// Where to put the logs, the policy and the archive
    #[arg(default_value = "auditsink-demo")]
    dir: PathBuf,
}

impl Demo {
    /// Tells the story from start to end.
    pub fn run(self) -> Outcome {
        let story: Story = serde_json::from_str(STORY)?;
        self.lay_out().with_context(|| self.folder_name())?;

        let preview = self.collect(&story)?;
        let sources = display::table(&TALLY_HEADER, preview.sources.iter().map(tally_row));
        print(format_args!(
            "{}\n\n== What the agent read\n{sources}\n\n{}",
            story.introduction,
            describe_drift(&preview)
        ))?;

        let status = block_on(self.audit(&story))?;
        print(self.suggest_next(&story))?;
        Ok(status)
    }

    fn folder_name(&self) -> String {
        self.dir.display().to_string()
    }

    fn pipeline(&self, story: &Story) -> PathBuf {
        self.dir.join("pipelines").join(&story.pipeline)
    }

    fn archive_url(&self) -> String {
        self.dir.join("archive").display().to_string()
    }

    fn public_key(&self) -> PathBuf {
        self.dir.join("state").join(PUBLIC_FILE)
    }

    /// Clears away an earlier demo, and unpacks the schemas and pipelines.
    fn lay_out(&self) -> anyhow::Result<()> {
        let is_empty = match self.dir.read_dir() {
            Ok(mut entries) => entries.next().is_none(),
            Err(_) => true,
        };
        ensure!(
            is_empty || self.dir.join(MARKER).exists(),
            "it is not empty; give a new folder"
        );

        for name in FOLDERS {
            let folder = self.dir.join(name);
            if folder.exists() {
                std::fs::remove_dir_all(folder)?;
            }
        }

        for (name, files) in [("schemas", &SCHEMAS), ("pipelines", &PIPELINES)] {
            let folder = self.dir.join(name);
            std::fs::create_dir_all(&folder)?;
            files.extract(folder)?;
        }
        std::fs::write(self.dir.join(MARKER), "")?;
        std::fs::create_dir(self.dir.join("pods"))?;
        Ok(())
    }

    /// Gets the story's records into the archive. Returns what a dry run makes of its logs.
    fn collect(&self, story: &Story) -> anyhow::Result<Preview> {
        let options = AgentOptions {
            archive: Some(self.archive_url()),
            ..AgentOptions::default()
        };
        let mut config = options
            .load(&self.pipeline(story), ApprovalNeed::Required)?
            .config;
        config.settings.pod_logs = self.dir.join("pods");
        config.settings.state = self.dir.join("state");
        config.settings.node = "demo-node".to_owned();

        // Evidence is whole only for a time at which the archive had begun.
        run_agent_once(&options, &config)?;

        let time = Timestamp::now() - SignedDuration::from_secs(story.seconds_ago);
        self.write_logs(story, time)
            .with_context(|| self.folder_name())?;
        let preview = dry_run(&config, UnknownKeys::Counted)?;

        for (schema, document) in &story.imports {
            let destination = options.destination(&config)?;
            let text = with_time(document, time);
            import(
                &config,
                Some(destination),
                schema,
                text.as_bytes(),
                OnRejection::Fail,
            )?;
        }
        run_agent_once(&options, &config)?;
        Ok(preview)
    }

    /// Writes the story's lines as a container runtime would, a microsecond apart from `time` on.
    fn write_logs(&self, story: &Story, time: Timestamp) -> anyhow::Result<()> {
        let mut printed = time;
        for (container, line) in &story.lines {
            let folder = self.dir.join("pods").join(container);
            std::fs::create_dir_all(&folder)?;

            let path = folder.join("0.log");
            let mut log = File::options().create(true).append(true).open(path)?;
            writeln!(log, "{printed} stdout F {}", with_time(line, time))?;
            printed += SignedDuration::from_micros(1);
        }
        Ok(())
    }

    /// Verifies the archive. If it passes, and this build can, it also asks the story's questions.
    #[cfg_attr(not(feature = "query"), expect(unused_variables))]
    async fn audit(&self, story: &Story) -> Outcome {
        let options = ArchiveOptions {
            archive: Some(self.archive_url()),
            key: vec![self.public_key()],
            ..ArchiveOptions::default()
        };
        let archive = options.open(None).await?;
        let verification = Verification::run(archive, None, &verifying()).await?;
        let report = &verification.outcome;
        print(format_args!(
            "\n== The archive\n{}",
            describe_verified(report)
        ))?;

        #[cfg(feature = "query")]
        if report.ok {
            let pipeline = self.pipeline(story);
            return super::query::tour(&options, &pipeline, &story.query, &story.evidence).await;
        }
        Ok(Status::of_check(report.ok))
    }

    /// Commands that can be pasted into a shell.
    fn suggest_next(&self, story: &Story) -> String {
        let archive = shell_quoted(self.archive_url());
        let key = shell_quoted(self.public_key());
        let query = shell_quoted(&story.query);
        let pipeline = shell_quoted(self.pipeline(story));
        let recipe: Vec<_> = story.evidence.iter().map(shell_quoted).collect();
        let recipe = recipe.join(" ");

        format!(
            "\n== Try next\n\
             export AUDITSINK_ARCHIVE={archive} AUDITSINK_KEY={key}\n\
             auditsink query {query}\n\
             auditsink coverage --tolerate 1d\n\
             auditsink evidence {pipeline} {recipe} --format html > bundle.html\n\
             auditsink schema report {pipeline} --format html > policy.html"
        )
    }
}

fn run_agent_once(options: &AgentOptions, config: &AgentConfig) -> anyhow::Result<()> {
    let destination = options.destination(config)?;
    AgentProcess::open(&config.settings, destination)?.once(config.clone())?;
    Ok(())
}

/// A line of text or a JSON document, with `time` in place of `NOW` and `"NOW_MS"`.
fn with_time(value: &Value, time: Timestamp) -> String {
    let text = match value {
        Value::String(line) => line.clone(),
        document => document.to_string(),
    };
    text.replace("\"NOW_MS\"", &time.as_millisecond().to_string())
        .replace("NOW", &time.to_string())
}

/// One word for a POSIX shell, in quotes if it needs them.
fn shell_quoted(word: impl AsRef<Path>) -> String {
    let word = word.as_ref().to_string_lossy();
    let is_plain = |character: char| character.is_alphanumeric() || "/._-".contains(character);
    if word.chars().all(is_plain) {
        word.into_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
