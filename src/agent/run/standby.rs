//! Waits for the agent that holds a node's state to end, and then takes its place.
//!
//! A rollout can so start the new agent before it stops the old one. The new process watches the
//! pod log root meanwhile, which lets it show that no pod came and went between the two.
//!
//! The rollout stops the old agent once this process is ready. So before it says that it is, it
//! tries all that it can without the state, and rehearses a start on a spool in memory.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::base::{ProcessBase, ProcessEvent};
use super::{AgentProcess, Destination, raise_open_files};
use crate::agent::upload::KeyFile;
use crate::agent::{Agent, AgentConfig, AgentError, AgentSetup};
use crate::clock::{Clock, SystemClock};
use crate::digest::Digest;
use crate::format::chain::Chain;
use crate::policy::Settings;
use crate::spool::{Spool, StateDirectory};
use crate::tail::RemovalWatch;

/// How often the lock is tried.
const TRY_EVERY: Duration = Duration::from_millis(20);

/// What a process saw while it waited.
pub(super) struct StoodBy {
    removals: RemovalWatch,
    /// The digest of the policy by which the watch told bound pods from others.
    policy: Digest,
}

impl StoodBy {
    /// The watch, unless the agent starts under another policy, which may bind other pods.
    pub fn removals_under(self, config: &AgentConfig) -> Option<RemovalWatch> {
        if self.policy != config.approved.policy.digest() {
            return None;
        }
        Some(self.removals)
    }
}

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

        StateDirectory::check_access(&settings.state)?;
        check_delivery(&base, settings, &destination)?;
        rehearse(config, &destination)?;

        let mut removals = RemovalWatch::new(config.bindings(), &SystemClock);
        let Some(state) = wait_for_state(&base, config, &mut removals)? else {
            return Ok(None);
        };

        let mut process = Self::with_state(base, state, settings, destination)?;
        process.stood_by = Some(StoodBy {
            removals,
            policy: config.approved.policy.digest(),
        });
        Ok(Some(process))
    }

    /// Whether it had to wait for the state. If so, the policy's files may have changed meanwhile.
    pub fn has_stood_by(&self) -> bool {
        self.stood_by.is_some()
    }
}

/// Starts an agent on the node's logs, and has it read and seal one round. Its spool is dropped, so
/// nothing is stored.
fn rehearse(config: &AgentConfig, destination: &Destination) -> Result<(), AgentError> {
    raise_open_files();
    let setup = AgentSetup {
        spool: Arc::new(Spool::in_memory()?),
        limit: destination.max_object_bytes(),
        metrics: Arc::default(),
        removals: None,
        state_was_damaged: false,
    };

    let (mut agent, _) = Agent::start(config.clone(), setup, &SystemClock)?;
    agent.step(SystemClock.now())?;
    agent.stop(SystemClock.now())?;
    Ok(())
}

/// Fails if the key or the destination's settings are wrong.
fn check_delivery(
    base: &ProcessBase,
    settings: &Settings,
    destination: &Destination,
) -> Result<(), AgentError> {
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
