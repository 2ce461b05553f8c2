//! Notices that the policy's files have changed, as when Kubernetes swaps a ConfigMap's folder.
//!
//! Every few seconds it looks at the files' metadata, and loads them again if that has changed. If
//! they can't be used, the process goes on under the last good configuration.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::AgentConfig;
use crate::metrics::Metrics;

const CHECK_EVERY: Duration = Duration::from_secs(4);

/// A configuration as it was read from its files.
pub struct Loaded {
    pub config: AgentConfig,
    /// Every file that it was read from.
    pub inputs: Vec<PathBuf>,
}

/// Reads the configuration from its files, or says why they can't be used.
pub type Load = Box<dyn Fn() -> Result<Loaded, String>>;

/// Watches the files that a configuration was read from.
pub struct Reload {
    load: Load,
    /// The files of the last configuration that could be loaded.
    inputs: Vec<PathBuf>,
    /// The inputs as they were at the last check, with `None` for one that was missing. It is empty
    /// before the first check, so that a change since the first load is not missed.
    versions: Vec<Option<InputVersion>>,
    checked_at: Instant,
    /// While this is set, every check loads again. The fix for a refused policy may lie in a file
    /// that the last good one didn't use.
    is_refused: bool,
}

/// What differs once a file has been written to or replaced.
#[derive(PartialEq)]
struct InputVersion {
    inode: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

impl InputVersion {
    fn of_file(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            inode: metadata.ino(),
            changed_seconds: metadata.ctime(),
            changed_nanoseconds: metadata.ctime_nsec(),
        })
    }
}

impl Reload {
    /// `inputs` are the files that the running configuration was read from.
    pub fn new(load: Load, inputs: Vec<PathBuf>) -> Self {
        Self {
            load,
            inputs,
            versions: Vec::new(),
            checked_at: Instant::now(),
            is_refused: false,
        }
    }

    /// Says in the log and in a metric that the files on disk can't be used.
    pub fn refuse(&mut self, error: &str, metrics: &Metrics) {
        tracing::error!(
            error,
            "refused the changed policy; the last good one stays in force"
        );
        metrics.policy_refused.set(1);
        self.is_refused = true;
    }

    /// The configuration to go on under, if it differs from `current`. Whatever can't be applied is
    /// logged, and raises a metric.
    pub fn check(&mut self, current: &AgentConfig, metrics: &Metrics) -> Option<AgentConfig> {
        if self.checked_at.elapsed() < CHECK_EVERY {
            return None;
        }
        self.checked_at = Instant::now();

        let mut config = self.load_if_changed(metrics)?;

        let needing_restart = config.settings.keep_starting_values(&current.settings);
        if needing_restart.is_empty() {
            metrics.restart_needed.set(0);
        } else {
            metrics.restart_needed.set(1);
            tracing::error!(
                settings = needing_restart.join(", "),
                "these changed settings are not in force; restart to apply them"
            );
        }

        if config == *current {
            return None;
        }
        tracing::info!(policy = %config.approved.policy.digest(), "the changed policy is in force");
        Some(config)
    }

    /// `None` if the files are as they were, or can't be used.
    fn load_if_changed(&mut self, metrics: &Metrics) -> Option<AgentConfig> {
        let versions: Vec<_> = self
            .inputs
            .iter()
            .map(|path| InputVersion::of_file(path))
            .collect();
        let has_changed = versions != self.versions;
        self.versions = versions;
        if !has_changed && !self.is_refused {
            return None;
        }

        match (self.load)() {
            Ok(Loaded { config, inputs }) => {
                self.inputs = inputs;
                self.is_refused = false;
                metrics.policy_refused.set(0);
                Some(config)
            }
            Err(error) => {
                // A refusal is logged once for each change, and not at each check.
                if has_changed {
                    self.refuse(&error, metrics);
                }
                None
            }
        }
    }
}
