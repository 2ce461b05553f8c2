//! Checks a pipeline against its real surroundings, and says how to fix what is wrong.
//!
//! `node` checks what the agent needs on its own machine. Then either `archive` tries the store,
//! or, in fleet mode, the Kafka topic is judged. A failure is a [`DoctorCheck`] like any other, so
//! one run shows as much as it can.

mod archive;
mod check;
mod node;

pub use self::check::{CheckStatus, DoctorCheck};
use crate::agent::{AgentConfig, AgentError};

/// Runs every check, and returns the results in the order in which they are shown.
///
/// In fleet mode, `relay` is what came of asking how many replicas each of the topic's partitions
/// has, and no archive is tried.
pub async fn examine(
    config: &AgentConfig,
    relay: Option<Result<Vec<usize>, AgentError>>,
) -> Vec<DoctorCheck> {
    let mut checks = node::examine(config);
    match relay {
        None => checks.extend(archive::examine(config).await),
        Some(Ok(replicas)) => {
            let detail = format!("the topic's partitions: {}", replicas.len());
            checks.push(DoctorCheck::ok("kafka", detail));
            checks.push(check_replicas(&replicas));
        }
        Some(Err(error)) => {
            let fix = "check --kafka and --kafka-config, and that the topic exists";
            checks.push(DoctorCheck::problem("kafka", error, fix));
        }
    }
    checks
}

fn check_replicas(replicas: &[usize]) -> DoctorCheck {
    const NAME: &str = "replicas";

    let fewest = replicas.iter().min().copied().unwrap_or(0);
    if fewest < 2 {
        return DoctorCheck::warning(
            NAME,
            "a partition has no second replica, so one broker's loss would lose records",
            "give the topic 3 replicas, and a min.insync.replicas of 2",
        );
    }
    DoctorCheck::ok(NAME, format!("each partition has at least {fewest}"))
}
