//! The lock file: the policy as it was approved, and who signed it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::diff::{DroppedColumns, Effect, PolicyChange, diff, dropped_columns, returning_columns};
use super::document::Diagnostic;
use super::load::Pipeline;
use super::model::{FORMAT, Policy};
use super::signers::{AllowedSigners, Approval};
use crate::digest::Digest;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    format: u32,
    pub digest: Digest,
    /// Armored SSH signatures over the canonical policy.
    pub signatures: Vec<String>,
    pub policy: Policy,
    /// The archive still has rows with these, so none may return with another type.
    #[serde(default, skip_serializing_if = "DroppedColumns::is_empty")]
    dropped_columns: DroppedColumns,
}

#[derive(Debug, thiserror::Error)]
pub enum ApprovalError {
    #[error(transparent)]
    File(#[from] Diagnostic),
    #[error("the policy can't be approved as it stands:{}", bullets(.0))]
    Review(Vec<Diagnostic>),
    #[error("the policy can't be approved over the one in {}:{}", .0.display(), bullets(.1))]
    Incompatible(PathBuf, Vec<PolicyChange>),
    #[error("{0} has not been approved; review it, then run `auditsink schema approve {0}`", .pipeline.display())]
    Missing { pipeline: PathBuf },
    #[error(
        "the policy differs from the one approved in {}:{}\nreview the change, then run `auditsink schema approve {}`",
        lock.display(), bullets(changes), pipeline.display()
    )]
    Changed {
        pipeline: PathBuf,
        lock: PathBuf,
        changes: Vec<PolicyChange>,
    },
    #[error(
        "no allowed signer has signed the policy in {}; have one run `auditsink schema approve --ssh-key KEY`",
        .0.display()
    )]
    Unsigned(PathBuf),
}

fn bullets(items: &[impl std::fmt::Display]) -> String {
    items.iter().map(|item| format!("\n  - {item}")).collect()
}

/// A policy that may be enforced. Only [`Pipeline::approved`] makes one from files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approved {
    pub policy: Policy,
    pub approval: Option<Approval>,
}

impl Lock {
    pub fn path_for(pipeline: &Path) -> PathBuf {
        pipeline.with_extension("lock")
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, Diagnostic> {
        let text = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other
                .map_err(|error| Diagnostic::in_file(path, format!("cannot be read: {error}")))?,
        };
        let problem = |line, cause: &dyn std::fmt::Display| Diagnostic {
            file: path.to_owned(),
            line,
            message: format!(
                "{cause}; restore the lock file, or delete it and run `auditsink schema approve`"
            ),
        };
        let lock: Self = serde_json::from_str(crate::text::without_bom(&text))
            .map_err(|error| problem(Some(error.line() as u64), &error))?;
        if lock.format != FORMAT {
            return Err(Diagnostic::in_file(
                path,
                format!("has format {}; upgrade auditsink", lock.format),
            ));
        }
        if lock.digest != lock.policy.digest() {
            return Err(problem(None, &"its policy does not match its digest"));
        }
        Ok(Some(lock))
    }

    /// How `new` differs from this policy. The gravest changes come first.
    pub fn changes_to(&self, new: &Policy) -> Vec<PolicyChange> {
        // A schema that is renamed can keep its table, so this policy's own columns count too.
        let mut renamed = self.policy.clone();
        renamed
            .schemas
            .retain(|name, _| !new.schemas.contains_key(name));
        let nothing = Policy {
            schemas: Default::default(),
            ..new.clone()
        };
        let dropped = dropped_columns(&self.dropped_columns, &renamed, &nothing);
        [returning_columns(&dropped, new), diff(&self.policy, new)].concat()
    }

    pub fn write(&self, path: &Path) -> Result<(), Diagnostic> {
        let text = serde_json::to_string_pretty(self).expect("a lock has only string keys") + "\n";
        std::fs::write(path, text)
            .map_err(|error| Diagnostic::in_file(path, format!("cannot be written: {error}")))
    }
}

impl Pipeline {
    /// The lock for the policy as it stands, and how it differs from the last one. Signatures that still hold stay.
    pub fn approve(&self) -> Result<(Lock, Vec<PolicyChange>), ApprovalError> {
        self.pass_review()?;
        let path = Lock::path_for(&self.path);
        let mut lock = Lock {
            format: FORMAT,
            digest: self.policy.digest(),
            signatures: Vec::new(),
            policy: self.policy.clone(),
            dropped_columns: DroppedColumns::new(),
        };
        let Some(old) = Lock::read(&path)? else {
            return Ok((lock, Vec::new()));
        };

        let changes = old.changes_to(&self.policy);
        let incompatible: Vec<_> = changes
            .iter()
            .filter(|c| c.effect == Effect::Incompatible)
            .cloned()
            .collect();
        if !incompatible.is_empty() {
            return Err(ApprovalError::Incompatible(path, incompatible));
        }

        lock.dropped_columns = dropped_columns(&old.dropped_columns, &old.policy, &self.policy);
        if old.policy == self.policy {
            lock.signatures = old.signatures;
        }
        Ok((lock, changes))
    }

    pub fn pass_review(&self) -> Result<(), ApprovalError> {
        Some(self.review())
            .filter(|problems| !problems.is_empty())
            .map_or(Ok(()), |all| Err(ApprovalError::Review(all)))
    }

    /// The policy, if the lock pins it as it stands and, where signers are given, one of them signed it.
    pub fn approved(&self, signers: Option<&AllowedSigners>) -> Result<Approved, ApprovalError> {
        let (pipeline, path) = (self.path.clone(), Lock::path_for(&self.path));
        let lock = Lock::read(&path)?;
        let Some(lock) = lock.as_ref().filter(|lock| lock.policy == self.policy) else {
            // A fault in a file is the more useful thing to hear of, since it would stop the approval too.
            self.pass_review()?;
            return Err(match lock {
                Some(lock) => ApprovalError::Changed {
                    pipeline,
                    lock: path,
                    changes: lock.changes_to(&self.policy),
                },
                None => ApprovalError::Missing { pipeline },
            });
        };
        let approval = signers.map(|signers| {
            let found =
                signers.find_approval(&self.policy.canonical(), &lock.signatures, Timestamp::now());
            found.ok_or(ApprovalError::Unsigned(path))
        });
        Ok(Approved {
            policy: self.policy.clone(),
            approval: approval.transpose()?,
        })
    }
}
