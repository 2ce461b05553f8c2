//! `run`: the agent, which follows a node's logs, reads them once, or shows what it would store.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::options::{AgentOptions, ApprovalNeed};
use super::output::Output;
use super::preview::describe_preview;
use super::{Outcome, Status, allocator};
use crate::agent::AgentConfig;
use crate::agent::dry_run::{UnknownKeys, dry_run};
use crate::agent::run::{AgentProcess, Loaded, Reload};

/// The arguments of `run`.
#[derive(clap::Args)]
pub struct RunCommand {
    pipeline: PathBuf,
    /// Read what is there, store it, and exit
    #[arg(long)]
    pub once: bool,
    /// Show what would be stored, and write nothing. The policy need not be approved
    #[arg(long)]
    dry_run: bool,
    /// In a dry run, name the undeclared keys. Their names can be content
    #[arg(long, requires = "dry_run")]
    show_unknown_keys: bool,
    /// Serve /metrics, /healthz and /readyz, as on 0.0.0.0:9090
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// If another agent holds the state, wait for it to end and then take its place
    #[arg(long, conflicts_with_all = ["once", "dry_run"])]
    standby: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    agent: AgentOptions,
}

impl RunCommand {
    /// Runs the agent in the way that the flags ask for.
    pub fn run(self) -> Outcome {
        allocator::share_one_arena();

        if self.dry_run {
            let loaded = self.agent.load(&self.pipeline, ApprovalNeed::NotYet)?;
            let unknown_keys = if self.show_unknown_keys {
                UnknownKeys::Named
            } else {
                UnknownKeys::Counted
            };
            let preview = dry_run(&loaded.config, unknown_keys)?;
            self.output.show(&preview, || describe_preview(&preview))?;
        } else if self.once {
            let config = load_enforceable(&self.agent, &self.pipeline)?.config;
            self.open(&config)?.once(config)?;
        } else {
            self.follow()?;
        }
        Ok(Status::Done)
    }

    fn follow(self) -> anyhow::Result<()> {
        let mut refusal = None;
        let mut loaded = match load_enforceable(&self.agent, &self.pipeline) {
            Ok(loaded) => loaded,
            // A refused policy stops no running agent, so it must not stop one that restarts.
            Err(error) => {
                let Some(last_good) = self.agent.last_good(&self.pipeline)? else {
                    return Err(error);
                };
                refusal = Some(error);
                Loaded {
                    config: last_good,
                    inputs: Vec::new(),
                }
            }
        };

        let Some(process) = self.open_or_take_over(&loaded.config)? else {
            return Ok(());
        };
        if process.has_stood_by() {
            // The agent before it may have gone on to a later policy. If the one on disk is refused
            // now, this process exits, and the next starts under that agent's last good one.
            let starting_values = loaded.config.settings;
            loaded = load_enforceable(&self.agent, &self.pipeline)?;
            loaded
                .config
                .settings
                .keep_starting_values(&starting_values);
        }

        let load = move || load_enforceable(&self.agent, &self.pipeline);
        let mut reload = reload_with(load, loaded.inputs);
        if let Some(error) = refusal {
            reload.refuse(&format!("{error:#}"), process.metrics());
        }

        process.follow(loaded.config, reload)?;
        Ok(())
    }

    /// Returns `None` if a signal came while it stood by.
    fn open_or_take_over(&self, config: &AgentConfig) -> anyhow::Result<Option<AgentProcess>> {
        if !self.standby {
            return Ok(Some(self.open(config)?));
        }
        let destination = self.agent.destination(config)?;
        Ok(AgentProcess::take_over(config, destination, self.listen)?)
    }

    fn open(&self, config: &AgentConfig) -> anyhow::Result<AgentProcess> {
        let destination = self.agent.destination(config)?;
        let process = AgentProcess::open(&config.settings, destination)?;
        if let Some(address) = self.listen {
            process.listen(address)?;
        }
        Ok(process)
    }
}

/// Calls `load` again whenever one of `inputs` changes. Agents and archivers both reload this way.
pub fn reload_with(
    load: impl Fn() -> anyhow::Result<Loaded> + 'static,
    inputs: Vec<PathBuf>,
) -> Reload {
    let load = move || load().map_err(|error| format!("{error:#}"));
    Reload::new(Box::new(load), inputs)
}

/// Loads a policy that is approved, and for which this node has any key that it needs.
fn load_enforceable(options: &AgentOptions, pipeline: &Path) -> anyhow::Result<Loaded> {
    let loaded = options.load(pipeline, ApprovalNeed::Required)?;
    loaded.config.admitter()?;
    Ok(loaded)
}
