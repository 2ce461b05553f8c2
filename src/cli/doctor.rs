//! `doctor`: checks a pipeline against this node, and against its archive or its topic.

use std::path::PathBuf;

use super::options::{AgentOptions, ApprovalNeed, archive_url};
use super::output::Output;
use super::{Outcome, Status};
use crate::agent::AgentError;
use crate::agent::run::runtime;
use crate::display::printable;
use crate::doctor;

/// The arguments of `doctor`.
#[derive(clap::Args)]
pub struct DoctorCommand {
    pipeline: PathBuf,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    agent: AgentOptions,
}

/// How many replicas each of a topic's partitions has, or why the brokers didn't say.
type TopicReplicas = Result<Vec<usize>, AgentError>;

impl DoctorCommand {
    /// Prints every check. A warning doesn't change the exit status, and a problem does.
    pub fn run(self) -> Outcome {
        let config = self
            .agent
            .load(&self.pipeline, ApprovalNeed::Required)?
            .config;

        // With neither a topic nor an archive, there is no destination to examine.
        let replicas = self.ask_brokers()?;
        if replicas.is_none() {
            archive_url(&config)?;
        }

        let checks = runtime()?.block_on(doctor::examine(&config, replicas));
        let ok = checks
            .iter()
            .all(|check| check.status != doctor::CheckStatus::Problem);

        let json = serde_json::json!({"ok": ok, "checks": checks});
        self.output
            .show(&json, || checks.iter().map(describe_check).collect())?;
        Ok(Status::of_check(ok))
    }

    /// Gives `None` outside fleet mode.
    fn ask_brokers(&self) -> anyhow::Result<Option<TopicReplicas>> {
        #[cfg(feature = "kafka")]
        if let Some(connection) = self.agent.kafka.connection()? {
            return Ok(Some(connection.replicas().map_err(AgentError::from)));
        }
        Ok(None)
    }
}

/// One line for the check, and one for its fix, which starts under the detail.
fn describe_check(check: &doctor::DoctorCheck) -> String {
    let detail = printable(&check.detail);
    let mut text = format!("{:8} {:13} {detail}\n", check.status, check.name);
    if let Some(fix) = check.fix {
        text += &format!("{:23}fix: {fix}\n", "");
    }
    text
}
