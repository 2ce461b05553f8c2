//! The lock file: the policy as it was approved, and who signed it.
//!
//! It lies beside its pipeline, and holds the whole policy as JSON. So a change can be compared
//! with what was approved even when the old YAML files are gone.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::diff::{PolicyChange, diff};
use super::document::Diagnostic;
use super::dropped_columns::DroppedColumns;
use super::model::{FORMAT, Policy};
use super::signers::same_signer;
use crate::digest::Digest;

/// The contents of a lock file.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockFile {
    format: u32,
    /// The digest of `policy`.
    pub digest: Digest,
    /// Armored SSH signatures over the canonical policy. Reading the file does not check them.
    pub signatures: Vec<String>,
    /// The policy that was approved.
    pub policy: Policy,
    /// The archive still has rows with these, so none may return with another type.
    #[serde(default, skip_serializing_if = "DroppedColumns::is_empty")]
    dropped_columns: DroppedColumns,
}

impl LockFile {
    /// An unsigned lock for a pipeline that has had none.
    pub(super) fn first(policy: &Policy) -> Self {
        Self {
            format: FORMAT,
            digest: policy.digest(),
            signatures: Vec::new(),
            policy: policy.clone(),
            dropped_columns: DroppedColumns::default(),
        }
    }

    /// The lock that replaces this one. The signatures stay only if the policy is the same.
    pub(super) fn replace_policy(self, policy: &Policy) -> Self {
        let mut lock = Self::first(policy);
        lock.dropped_columns = self.dropped_columns.after_change(&self.policy, policy);
        if self.policy == *policy {
            lock.signatures = self.signatures;
        }
        lock
    }

    /// Where a pipeline's lock file is.
    pub fn path_for(pipeline: &Path) -> PathBuf {
        pipeline.with_extension("lock")
    }

    /// Reads a lock file and checks its digest. It gives `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, Diagnostic> {
        let text = match std::fs::read_to_string(path) {
            Ok(text) => text,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(Diagnostic::unreadable(path, error)),
        };
        let lock: Self = serde_json::from_str(crate::text::without_bom(&text))
            .map_err(|error| Diagnostic::at_line(path, error.line() as u64, damaged(&error)))?;

        if lock.format != FORMAT {
            let fix = format!("has format {}; upgrade auditsink", lock.format);
            return Err(Diagnostic::in_file(path, fix));
        }
        if lock.digest != lock.policy.digest() {
            let fix = damaged("its policy does not match its digest");
            return Err(Diagnostic::in_file(path, fix));
        }
        Ok(Some(lock))
    }

    /// Writes the lock file, in place of any that is there.
    pub fn write(&self, path: &Path) -> Result<(), Diagnostic> {
        let text = serde_json::to_string_pretty(self).expect("a lock has only string keys") + "\n";
        std::fs::write(path, text)
            .map_err(|error| Diagnostic::in_file(path, format!("cannot be written: {error}")))
    }

    /// Adds an armored signature, in place of any earlier one by the same key.
    pub fn add_signature(&mut self, signature: String) {
        self.signatures
            .retain(|earlier| !same_signer(earlier, &signature));
        self.signatures.push(signature);
    }

    /// How `new` differs from this policy. The gravest changes come first.
    pub fn changes_to(&self, new: &Policy) -> Vec<PolicyChange> {
        // A schema that is renamed can keep its table, so this policy's own columns count too.
        let mut dropped = self.dropped_columns.clone();
        for (name, schema) in &self.policy.schemas {
            if !new.schemas.contains_key(name) {
                dropped.add_schema(schema);
            }
        }

        let mut changes = dropped.incompatible_returns(new);
        changes.extend(diff(&self.policy, new));
        changes
    }
}

fn damaged(cause: impl Display) -> String {
    format!("{cause}; restore the lock file, or delete it and run `auditsink schema approve`")
}
