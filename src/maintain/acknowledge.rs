//! Signs for findings with a reason, so that they no longer fail `verify`.
//!
//! A locked file can't be removed, and a lost one can't be brought back. Without acknowledgements,
//! one such finding would fail every later verification, and nobody would notice the next.

use super::error::{MaintainError, Result};
use super::maintainer::Maintainer;
use crate::catalog::Finding;
use crate::format::ledger_entry::Action;
use crate::policy::signers::AllowedSigners;
use crate::progress::SharedMeter;
use crate::verify::Verification;

impl Maintainer {
    /// Verifies the archive, and acknowledges what that finds at each path. Returns those findings.
    pub async fn acknowledge(
        &self,
        paths: &[String],
        reason: &str,
        reviewers: Option<&AllowedSigners>,
        progress: &SharedMeter,
    ) -> Result<Vec<Finding>> {
        let verification = Verification::run(self.archive.clone(), reviewers, progress).await?;
        let mut ledger = verification.ledger;
        let mut findings = verification.outcome.findings;

        findings.retain(|finding| paths.contains(&finding.path));
        for path in paths {
            if !findings.iter().any(|finding| finding.path == *path) {
                return Err(MaintainError::NoOpenFinding(path.clone()));
            }
        }

        let action = Action::Acknowledge {
            findings: findings.iter().map(Finding::id).collect(),
            reason: reason.to_owned(),
        };
        self.append(&mut ledger, |_| Ok(Some(action.clone())))
            .await?;
        Ok(findings)
    }
}
