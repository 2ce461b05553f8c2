//! Where an agent sends its sealed batches, and how it opens a delivery to that place.

use std::sync::Arc;

use tokio::runtime::Runtime;

use crate::agent::AgentError;
use crate::agent::handover::{ChainOwner, ChosenChain, Handover, choose_chain};
use crate::agent::upload::{ArchiveDelivery, Delivery, KeyFile};
use crate::clock::SystemClock;
use crate::format::chain::Chain;
use crate::policy::Settings;
use crate::spool::{MaxObjectBytes, Spool};
use crate::store;

/// Where an agent sends its sealed batches.
pub enum Destination {
    /// The archive at this URL.
    Archive(String),
    /// Something that passes sealed batches on to an archive, as Kafka does.
    Relay {
        /// It names the relay, as a URL names an archive.
        name: String,
        /// The largest object that the relay carries.
        limit: MaxObjectBytes,
        /// It opens a delivery to the relay.
        open: Box<OpenDelivery>,
    },
}

/// Opens a delivery that goes on with a chain, and signs with a key.
pub type OpenDelivery = dyn Fn(Chain, KeyFile) -> Result<Box<dyn Delivery>, AgentError>;

impl Destination {
    /// The name that a chain records. It is the same for two spellings of one place.
    pub(super) fn name(&self) -> String {
        match self {
            Self::Archive(url) => store::identity(url),
            Self::Relay { name, .. } => name.clone(),
        }
    }

    pub(super) fn max_object_bytes(&self) -> MaxObjectBytes {
        match self {
            Self::Archive(_) => MaxObjectBytes(None),
            Self::Relay { limit, .. } => *limit,
        }
    }

    /// Chooses the spool's chain for this destination, and opens the delivery for it. If an earlier
    /// chain has half delivered a batch, the delivery finishes that one first.
    ///
    /// `owner` tells the spool's state directory from a copy of it.
    pub(super) fn open_delivery(
        &self,
        spool: &Spool,
        owner: &str,
        key: &KeyFile,
        settings: &Settings,
        runtime: &Runtime,
    ) -> Result<Box<dyn Delivery>, AgentError> {
        let name = self.name();
        let writer = ChainOwner {
            node: &settings.node,
            owner,
            home: &name,
            is_relayed: matches!(self, Self::Relay { .. }),
            resends: settings.resend,
        };
        let ChosenChain { chain, unfinished } = choose_chain(spool, writer)?;

        let current = self.open_for_chain(chain, key, settings, runtime)?;
        let Some(old) = unfinished else {
            return Ok(current);
        };

        let old_name = old.destination.clone();
        let earlier = if old_name == name {
            Some(self.open_for_chain(old, key, settings, runtime)?)
        } else if old.route.is_none() {
            // An archive's name is also its URL.
            let archive = Self::Archive(old_name.clone());
            archive.open_for_chain(old, key, settings, runtime).ok()
        } else {
            // A topic's name doesn't say where its brokers are.
            None
        };
        Ok(Box::new(Handover::new(old_name, earlier, current)))
    }

    /// Opens a delivery that goes on with `chain`. That sends nothing yet.
    pub(super) fn open_for_chain(
        &self,
        chain: Chain,
        key: &KeyFile,
        settings: &Settings,
        runtime: &Runtime,
    ) -> Result<Box<dyn Delivery>, AgentError> {
        match self {
            Self::Archive(url) => {
                let store = runtime.block_on(store::open(url))?;
                let clock = Arc::new(SystemClock);
                let delivery =
                    ArchiveDelivery::new(store, chain, key.clone(), clock, settings.upload_rate);
                Ok(Box::new(delivery))
            }
            Self::Relay { open, .. } => open(chain, key.clone()),
        }
    }
}
