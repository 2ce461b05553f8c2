//! Notices that the policy's files have changed, as when Kubernetes swaps a ConfigMap's folder.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::AgentConfig;
use crate::metrics::Metrics;
use crate::policy::Settings;

const CHECK_EVERY: Duration = Duration::from_secs(4);

/// A configuration, and every file that it was read from.
pub type Loaded = (AgentConfig, Vec<PathBuf>);
pub type Load = Box<dyn Fn() -> Result<Loaded, String>>;

pub struct Reload {
    load: Load,
    inputs: Vec<PathBuf>,
    stamps: Vec<Option<(u64, i64, i64)>>,
    checked_at: Instant,
    /// The fix for a refused policy may lie in a file that the last good one didn't use.
    is_refused: bool,
}

fn stamps(paths: &[PathBuf]) -> Vec<Option<(u64, i64, i64)>> {
    let stamp = |path: &PathBuf| {
        path.metadata()
            .ok()
            .map(|about| (about.ino(), about.ctime(), about.ctime_nsec()))
    };
    paths.iter().map(stamp).collect()
}

/// Puts back the settings that a process takes only at its start, and names those that had changed.
fn keep_starting_settings(new: &mut Settings, running: &Settings) -> Vec<&'static str> {
    fn keep<T: Clone + PartialEq>(
        name: &'static str,
        new: &mut T,
        running: &T,
    ) -> Option<&'static str> {
        (std::mem::replace(new, running.clone()) != *running).then_some(name)
    }
    let changed = [
        keep("archive.url", &mut new.archive, &running.archive),
        keep("state", &mut new.state, &running.state),
        keep("node", &mut new.node, &running.node),
        keep("signing_key", &mut new.signing_key, &running.signing_key),
        keep("upload_rate", &mut new.upload_rate, &running.upload_rate),
    ];
    changed.into_iter().flatten().collect()
}

impl Reload {
    pub fn new(load: Load, inputs: Vec<PathBuf>) -> Self {
        // No stamps yet, so that a change since the first load is not missed.
        Self {
            load,
            stamps: Vec::new(),
            inputs,
            checked_at: Instant::now(),
            is_refused: false,
        }
    }

    /// Says that the files on disk can't be used.
    pub fn refuse(&mut self, error: &str, metrics: &Metrics) {
        tracing::error!(
            error,
            "refused the changed policy; the last good one stays in force"
        );
        metrics.policy_refused.set(1);
        self.is_refused = true;
    }

    /// The configuration to go on under, if it differs from `current`. Whatever can't be applied is logged, and raises a
    /// metric.
    pub fn check(&mut self, current: &AgentConfig, metrics: &Metrics) -> Option<AgentConfig> {
        if self.checked_at.elapsed() < CHECK_EVERY {
            return None;
        }
        self.checked_at = Instant::now();
        let earlier_stamps = std::mem::replace(&mut self.stamps, stamps(&self.inputs));
        let has_changed = earlier_stamps != self.stamps;
        if !has_changed && !self.is_refused {
            return None;
        }

        let (mut config, inputs) = match (self.load)() {
            Ok(loaded) => loaded,
            Err(error) => {
                if has_changed {
                    self.refuse(&error, metrics);
                }
                return None;
            }
        };
        self.inputs = inputs;
        self.is_refused = false;
        metrics.policy_refused.set(0);

        let waiting = keep_starting_settings(&mut config.settings, &current.settings);
        metrics.restart_needed.set((!waiting.is_empty()).into());
        if !waiting.is_empty() {
            tracing::error!(
                settings = waiting.join(", "),
                "these changed settings are not in force; restart to apply them"
            );
        }
        if config == *current {
            return None;
        }
        tracing::info!(policy = %config.approved.policy.digest(), "the changed policy is in force");
        Some(config)
    }
}
