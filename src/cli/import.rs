//! `import`: stores the records of one document, from a file or from stdin.

use std::path::PathBuf;

use anyhow::{bail, ensure};

use super::options::{AgentOptions, ApprovalNeed, open_input};
use super::output::{Output, complain, count};
use super::{Outcome, Status};
use crate::admit::import::{ImportError, OnRejection};
use crate::agent::import::{ImportFailure, ImportOutcome, import};
use crate::policy::{Emitter, Policy};

/// The arguments of `import`.
#[derive(clap::Args)]
pub struct ImportCommand {
    pipeline: PathBuf,
    /// A schema that the pipeline admits from `import: true`
    schema: String,
    /// JSON, or lines in the schema's format, plain or gzipped; - for stdin
    file: PathBuf,
    /// Store a rejection for each record that is refused, instead of storing nothing
    #[arg(long)]
    keep_going: bool,
    /// Count what would be stored, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    agent: AgentOptions,
}

impl ImportCommand {
    /// Imports the document. Records that don't fit the schema are a problem that a check found,
    /// while a document that can't be parsed means that the command could not run.
    pub fn run(self) -> Outcome {
        let need = if self.dry_run {
            ApprovalNeed::NotYet
        } else {
            ApprovalNeed::Required
        };
        let config = self.agent.load(&self.pipeline, need)?.config;
        self.check_schema_is_imported(&config.approved.policy)?;

        let destination = if self.dry_run {
            None
        } else {
            Some(self.agent.destination(&config)?)
        };
        let input = open_input(&self.file)?;

        let on_rejection = if self.keep_going {
            OnRejection::KeepGoing
        } else {
            OnRejection::Fail
        };

        let file = self.file.display();
        match import(&config, destination, &self.schema, input, on_rejection) {
            Ok(outcome) => {
                self.output.show(&outcome, || self.describe(&outcome))?;
                Ok(Status::Done)
            }
            Err(
                error
                @ ImportFailure::Input(ImportError::Rejected { .. } | ImportError::NoMatch(_)),
            ) => {
                complain(format_args!("{file}: {error}"));
                Ok(Status::Problem)
            }
            Err(error @ ImportFailure::Input(_)) => bail!("{file}: {error}"),
            Err(error) => Err(error.into()),
        }
    }

    fn check_schema_is_imported(&self, policy: &Policy) -> anyhow::Result<()> {
        let mut imported = Vec::new();
        for source in &policy.sources {
            if source.emitter == Emitter::Import {
                imported.extend(source.admit.iter().map(String::as_str));
            }
        }

        ensure!(
            imported.contains(&self.schema.as_str()),
            "{} admits no import of {}; add it under a source with `import: true`. \
             It imports: [{}]",
            self.pipeline.display(),
            self.schema,
            imported.join(", ")
        );
        Ok(())
    }

    fn describe(&self, outcome: &ImportOutcome) -> String {
        let verb = if self.dry_run {
            "Would store"
        } else if outcome.is_new {
            "Stored"
        } else {
            "Already stored"
        };

        let tally = &outcome.tally;
        let rows = count(tally.admitted.values().sum::<u64>(), "row");
        let partial: u64 = tally.withheld.values().sum();
        format!(
            "{verb} {rows} as {}: {partial} partial, {} rejected, {} not matched.",
            outcome.id, tally.rejected, tally.noise
        )
    }
}
