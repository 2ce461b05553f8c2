//! Waits for the agent that holds a node's state to end, and then takes its place.
//!
//! A rollout can so start the new agent before it stops the old one. The new process watches the
//! pod log root meanwhile, which lets it show that no pod came and went between the two.
//!
//! The rollout stops the old agent once this process is ready. So before it says that it is, it
//! tries all that it can without the state. A release that can't run then displaces nobody.

use std::net::SocketAddr;
use std::time::Duration;

use super::base::{ProcessBase, ProcessEvent};
use super::{AgentProcess, Destination};
use crate::agent::upload::KeyFile;
use crate::agent::{AgentConfig, AgentError, unreadable_root};
use crate::clock::SystemClock;
use crate::format::chain::Chain;
use crate::spool::StateDirectory;
use crate::tail::RemovalWatch;

/// How often the lock is tried.
const TRY_EVERY: Duration = Duration::from_millis(20);

impl AgentProcess {
    /// As [`Self::open`] and then [`Self::listen`], but waits for as long as another process holds
    /// the state directory. Returns `None` if a signal ends the wait.
    pub fn take_over(
        config: &AgentConfig,
        destination: Destination,
        address: Option<SocketAddr>,
    ) -> Result<Option<Self>, AgentError> {
        let base = ProcessBase::new()?;
        if let Some(address) = address {
            base.listen(address)?;
        }

        let settings = &config.settings;
        if let Some(state) = StateDirectory::try_lock(&settings.state)? {
            return Self::with_state(base, state, settings, destination).map(Some);
        }

        check_without_state(&base, config, &destination)?;
        let mut removals = RemovalWatch::new(config.bindings(), &SystemClock);
        let Some(state) = wait_for_state(&base, config, &mut removals)? else {
            return Ok(None);
        };

        let mut process = Self::with_state(base, state, settings, destination)?;
        process.removals = Some(removals);
        Ok(Some(process))
    }
}

/// Fails as a start would, if the logs can't be listed or the key or the destination is wrong.
fn check_without_state(
    base: &ProcessBase,
    config: &AgentConfig,
    destination: &Destination,
) -> Result<(), AgentError> {
    let settings = &config.settings;
    if let Some(root) = config.bindings().pod_root()
        && let Err(error) = root.read_dir()
    {
        return Err(unreadable_root(root, &error));
    }

    // The state's own key is made at need, and so can't be wrong.
    let key = match &settings.signing_key {
        Some(path) => KeyFile::read(path.clone())?,
        None => KeyFile::throwaway(),
    };
    let chain = Chain::new(&settings.node, &destination.name(), "");
    destination.open_for_chain(chain, &key, settings, base.runtime())?;
    Ok(())
}

/// Returns `None` after a signal.
fn wait_for_state(
    base: &ProcessBase,
    config: &AgentConfig,
    removals: &mut RemovalWatch,
) -> Result<Option<StateDirectory>, AgentError> {
    base.metrics.standing_by.set(1);
    tracing::info!("another agent holds the state directory; standing by until it ends");

    loop {
        if let Ok(ProcessEvent::Signalled(_)) = base.events.recv_timeout(TRY_EVERY) {
            return Ok(None);
        }
        removals.look(&SystemClock);

        if let Some(state) = StateDirectory::try_lock(&config.settings.state)? {
            base.metrics.standing_by.set(0);
            return Ok(Some(state));
        }
    }
}
