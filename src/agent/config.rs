//! What an agent enforces and how it runs, and the parts that are made from that.

use std::sync::Arc;

use jiff::Timestamp;

use crate::admit::{Admitter, NeedsPseudonymKey, PseudonymKey};
use crate::format::ids::WriterId;
use crate::format::manifest::{ManifestKind, Report};
use crate::policy::{Approved, Settings};
use crate::provenance::BreakEvidence;
use crate::tail::Bindings;

/// Everything that a reload can replace.
#[derive(Clone, PartialEq)]
pub struct AgentConfig {
    pub approved: Approved,
    pub settings: Settings,
    /// Needed if any field is a pseudonym.
    pub pseudonyms: Option<PseudonymKey>,
}

impl AgentConfig {
    /// An admitter for the policy, with no rows yet.
    pub fn admitter(&self) -> Result<Admitter, NeedsPseudonymKey> {
        Admitter::new(
            &self.approved.policy,
            &self.settings,
            self.pseudonyms.as_ref(),
        )
    }

    /// One for each reading thread.
    pub(super) fn admitters(&self) -> Result<Vec<Admitter>, NeedsPseudonymKey> {
        (0..self.settings.threads)
            .map(|_| self.admitter())
            .collect()
    }

    /// The containers and files that the policy binds on this node.
    pub fn bindings(&self) -> Arc<Bindings> {
        Arc::new(Bindings::new(&self.approved.policy, &self.settings))
    }

    /// A report that begins now, and has nothing in it.
    pub fn report(&self, kind: ManifestKind, now: Timestamp) -> Report {
        Report {
            kind,
            // Its chain is known only when it is delivered.
            writer: WriterId::default(),
            node: self.settings.node.clone(),
            since: now,
            sealed: now,
            first_sealed: None,
            next_due: None,
            policy: self.approved.policy.digest(),
            approval: self.approved.approval.clone(),
            sources: Vec::new(),
            pauses: Vec::new(),
            clock_error: None,
            since_last_run: BreakEvidence::Unknown,
        }
    }
}
