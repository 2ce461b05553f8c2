//! Approving a pipeline's policy, and finding out whether it has been approved.
//!
//! The review runs when a policy is approved, and not when an approved one is loaded. So a policy
//! that an older release approved keeps running, and stricter checks apply at its next approval.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::diff::{Effect, PolicyChange};
use super::document::Diagnostic;
use super::load::Pipeline;
use super::lock::LockFile;
use super::model::Policy;
use super::signers::{AllowedSigners, Approval};

/// A policy that may be enforced. Only [`Pipeline::approved`] makes one from files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approved {
    /// The policy that the lock file pins.
    pub policy: Policy,
    /// Who signed it. This is `None` if no list of allowed signers was given.
    pub approval: Option<Approval>,
}

/// Why a policy can't be approved, or doesn't count as approved.
#[derive(Debug, thiserror::Error)]
pub enum ApprovalError {
    /// The lock file can't be used.
    #[error(transparent)]
    File(#[from] Diagnostic),
    /// The review found these problems.
    #[error("the policy can't be approved as it stands:{}", bullets(.0))]
    Review(Vec<Diagnostic>),
    /// These changes from the policy in this lock file need new schema versions.
    #[error("the policy can't be approved over the one in {}:{}", .0.display(), bullets(.1))]
    Incompatible(PathBuf, Vec<PolicyChange>),
    /// There is no lock file.
    #[error(
        "{0} has not been approved; review it, then run `auditsink schema approve {0}`",
        .pipeline.display()
    )]
    Missing { pipeline: PathBuf },
    /// The lock file pins another policy.
    #[error(
        "the policy differs from the one approved in {}:{}\n\
         review the change, then run `auditsink schema approve {}`",
        lock.display(), bullets(changes), pipeline.display()
    )]
    Changed {
        pipeline: PathBuf,
        lock: PathBuf,
        changes: Vec<PolicyChange>,
    },
    /// This lock file pins the policy, but has no signature that counts.
    #[error(
        "no allowed signer has signed the policy in {}; \
         have one run `auditsink schema approve --ssh-key KEY`",
        .0.display()
    )]
    Unsigned(PathBuf),
}

fn bullets(items: &[impl std::fmt::Display]) -> String {
    items.iter().map(|item| format!("\n  - {item}")).collect()
}

/// The result of an approval, which has not been written yet.
pub struct NewLock {
    /// It keeps the earlier signatures that still hold.
    pub lock: LockFile,
    /// How its policy differs from the one that was last approved.
    pub changes: Vec<PolicyChange>,
}

impl Pipeline {
    /// Makes the lock for the policy as it stands. The caller writes the lock file.
    pub fn approve(&self) -> Result<NewLock, ApprovalError> {
        self.pass_review()?;

        let path = LockFile::path_for(&self.path);
        let Some(old) = LockFile::read(&path)? else {
            return Ok(NewLock {
                lock: LockFile::first(&self.policy),
                changes: Vec::new(),
            });
        };

        let changes = old.changes_to(&self.policy);
        let incompatible: Vec<_> = changes
            .iter()
            .filter(|change| change.effect == Effect::Incompatible)
            .cloned()
            .collect();
        if !incompatible.is_empty() {
            return Err(ApprovalError::Incompatible(path, incompatible));
        }
        let lock = old.replace_policy(&self.policy);
        Ok(NewLock { lock, changes })
    }

    /// Fails if [`Self::review`] finds any problem.
    pub fn pass_review(&self) -> Result<(), ApprovalError> {
        let problems = self.review();
        if !problems.is_empty() {
            return Err(ApprovalError::Review(problems));
        }
        Ok(())
    }

    /// Gives the policy if the lock file pins it as it stands. If `signers` are given, one of them
    /// must also have signed it.
    pub fn approved(&self, signers: Option<&AllowedSigners>) -> Result<Approved, ApprovalError> {
        let path = LockFile::path_for(&self.path);
        let lock = match LockFile::read(&path)? {
            Some(lock) if lock.policy == self.policy => lock,
            other => return Err(self.why_not_pinned(other)),
        };

        let mut approval = None;
        if let Some(signers) = signers {
            let canonical = self.policy.canonical();
            approval = signers.find_approval(&canonical, &lock.signatures, Timestamp::now());
            if approval.is_none() {
                return Err(ApprovalError::Unsigned(path));
            }
        }
        Ok(Approved {
            policy: self.policy.clone(),
            approval,
        })
    }

    /// The error for a lock file that is missing, or pins another policy.
    fn why_not_pinned(&self, lock: Option<LockFile>) -> ApprovalError {
        // A fault in a file is the more useful thing to hear of, since it would stop the approval.
        if let Err(fault) = self.pass_review() {
            return fault;
        }

        let pipeline = self.path.clone();
        match lock {
            Some(lock) => ApprovalError::Changed {
                pipeline,
                lock: LockFile::path_for(&self.path),
                changes: lock.changes_to(&self.policy),
            },
            None => ApprovalError::Missing { pipeline },
        }
    }
}
