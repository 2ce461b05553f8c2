//! `demo`: the shipped policy on sample logs. `pipelines/demo.json` holds the story that it tells.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use include_dir::{Dir, include_dir};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::options::{AgentOptions, ArchiveOptions};
use super::output::{print, verifying};
use super::run::{TALLY_HEADER, describe_drift, tally_row};
use super::{Outcome, Status};
use crate::admit::RawLine;
use crate::agent::run::AgentProcess;

static SCHEMAS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/schemas");
static PIPELINES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/pipelines");
/// Shows that a folder is the demo's own, and so may be replaced.
const MARKER: &str = ".auditsink-demo";

#[derive(Deserialize)]
struct Story {
    pipeline: String,
    introduction: String,
    /// How long ago the story ended. The recipe's window reaches that far past it, and the agent must have run until then.
    seconds_ago: i64,
    /// Each a container's folder, and a line of text or a JSON record.
    lines: Vec<(String, Value)>,
    imports: Vec<(String, Value)>,
    query: String,
    /// A recipe and its arguments.
    evidence: Vec<String>,
}

#[derive(clap::Args)]
pub struct Demo {
    /// Where to put the logs, the policy and the archive
    #[arg(default_value = "auditsink-demo")]
    dir: PathBuf,
}

fn quoted(word: impl AsRef<Path>) -> String {
    let word = word.as_ref().to_string_lossy();
    let is_plain = word
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain {
        word.into_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// A line of text or a JSON document, with `NOW` and `"NOW_MS"` filled in.
fn dated(value: &Value, time: Timestamp) -> String {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    text.replace("\"NOW_MS\"", &time.as_millisecond().to_string())
        .replace("NOW", &time.to_string())
}

impl Demo {
    fn lay_out(&self) -> anyhow::Result<()> {
        let is_empty = self
            .dir
            .read_dir()
            .map_or(true, |mut entries| entries.next().is_none());
        ensure!(
            is_empty || self.dir.join(MARKER).exists(),
            "it is not empty; give a new folder"
        );
        for name in ["archive", "pipelines", "pods", "schemas", "state"]
            .into_iter()
            .filter(|name| self.dir.join(name).exists())
        {
            std::fs::remove_dir_all(self.dir.join(name))?;
        }
        for (name, files) in [("schemas", &SCHEMAS), ("pipelines", &PIPELINES)] {
            std::fs::create_dir_all(self.dir.join(name))?;
            files.extract(self.dir.join(name))?;
        }
        std::fs::write(self.dir.join(MARKER), "")?;
        Ok(std::fs::create_dir(self.dir.join("pods"))?)
    }

    fn write_logs(&self, story: &Story, time: Timestamp) -> anyhow::Result<()> {
        for (place, (container, line)) in (0..).zip(&story.lines) {
            let folder = self.dir.join("pods").join(container);
            std::fs::create_dir_all(&folder)?;
            let mut log = std::fs::File::options()
                .create(true)
                .append(true)
                .open(folder.join("0.log"))?;
            writeln!(
                log,
                "{} stdout F {}",
                time + SignedDuration::from_micros(place),
                dated(line, time)
            )?;
        }
        Ok(())
    }

    pub fn run(self) -> Outcome {
        let story: Story = serde_json::from_str(include_str!("../../pipelines/demo.json"))?;
        self.lay_out()
            .with_context(|| self.dir.display().to_string())?;
        let (pipeline, url) = (
            self.dir.join("pipelines").join(&story.pipeline),
            self.dir.join("archive").display().to_string(),
        );
        let (pod_logs, state, node) = (
            Some(self.dir.join("pods")),
            Some(self.dir.join("state")),
            Some("demo-node".to_owned()),
        );
        let agent = AgentOptions {
            archive: Some(url.clone()),
            pod_logs,
            state,
            node,
            ..AgentOptions::default()
        };
        let (config, _) = agent.load(&pipeline, true)?;
        let run_agent = || {
            anyhow::Ok(
                AgentProcess::open(&config.settings, agent.destination(&config)?)?
                    .once(config.clone())?,
            )
        };

        // Evidence is whole only for a time at which the archive had begun.
        run_agent()?;
        let time = Timestamp::now() - SignedDuration::from_secs(story.seconds_ago);
        self.write_logs(&story, time)
            .with_context(|| self.dir.display().to_string())?;
        let preview = crate::agent::dry_run::dry_run(&config, false)?;
        for (schema, document) in &story.imports {
            crate::agent::import::import(
                &config,
                Some(agent.destination(&config)?),
                schema,
                RawLine::new(dated(document, time).as_bytes()),
                false,
            )?;
        }
        run_agent()?;

        let sources = crate::display::table(&TALLY_HEADER, preview.sources.iter().map(tally_row));
        print(format_args!(
            "{}\n\n== What the agent read\n{sources}\n\n{}",
            story.introduction,
            describe_drift(&preview)
        ))?;

        let key = self
            .dir
            .join("state")
            .join(crate::format::keys::PUBLIC_FILE);
        let archive = ArchiveOptions {
            archive: Some(url.clone()),
            key: vec![key.clone()],
            ..ArchiveOptions::default()
        };
        let status = super::block_on(async {
            let verification =
                crate::verify::Verification::run(archive.open(None).await?, None, &verifying())
                    .await?;
            print(format_args!(
                "\n== The archive\n{}",
                super::audit::describe_verified(&verification.outcome)
            ))?;
            #[cfg(feature = "query")]
            if verification.outcome.ok {
                return super::query::tour(&archive, &pipeline, &story.query, &story.evidence)
                    .await;
            }
            Ok(Status::of_check(verification.outcome.ok))
        })?;
        let (pipeline, evidence) = (
            quoted(pipeline),
            story
                .evidence
                .iter()
                .map(quoted)
                .collect::<Vec<_>>()
                .join(" "),
        );
        print(format_args!(
            "\n== Try next\nexport AUDITSINK_ARCHIVE={} AUDITSINK_KEY={}\nauditsink query {}\nauditsink coverage --tolerate 1d\n\
             auditsink evidence {pipeline} {evidence} --format html > bundle.html\nauditsink schema report {pipeline} --format html > policy.html",
            quoted(url),
            quoted(key),
            quoted(&story.query)
        ))?;
        Ok(status)
    }
}
