//! Finds the policy that a batch or a claim names by its digest.
//!
//! An archiver accepts the policy that it runs under, and any that is in the archive. A copy gets
//! there only when a writer has run under it. That lets archivers take a new policy before the
//! agents do.

use std::collections::HashMap;
use std::sync::Arc;

use super::context::ArchiverContext;
use super::error::{PauseReason, WorkerStop};
use super::validate::BatchValidator;
use crate::catalog::ArchiveClient;
use crate::digest::Digest;
use crate::format::layout;
use crate::policy::Policy;
use crate::store::StoreError;

/// A file of this size or more is not read as a policy.
const MAX_POLICY_BYTES: u64 = 16 << 20;

/// The policies that one worker has met.
pub(super) struct PolicyCache<'a> {
    context: &'a ArchiverContext,
    /// Each is under the digest of its own policy.
    validators: HashMap<Digest, Arc<BatchValidator>>,
}

impl<'a> PolicyCache<'a> {
    pub fn new(context: &'a ArchiverContext) -> Self {
        Self {
            context,
            validators: HashMap::new(),
        }
    }

    /// Gives the policy with its validator, or pauses if it is unknown.
    pub fn get(&mut self, digest: Digest) -> Result<Arc<BatchValidator>, WorkerStop> {
        if let Some(validator) = self.validators.get(&digest) {
            return Ok(validator.clone());
        }

        let approved = self.context.config().approved.policy;
        let policy = if approved.digest() == digest {
            approved
        } else {
            let archive = self.context.archive();
            let stored = self.context.block_on(find_stored(&archive, digest))?;
            stored.ok_or(WorkerStop::Paused(PauseReason::UnknownPolicy(digest)))?
        };

        let validator = Arc::new(BatchValidator::new(policy));
        self.validators.insert(digest, validator.clone());
        Ok(validator)
    }
}

/// Looks for a copy of the policy in each day's folder, from the newest back.
async fn find_stored(
    archive: &ArchiveClient,
    digest: Digest,
) -> Result<Option<Policy>, StoreError> {
    for day in archive.folders(layout::POLICIES).await?.iter().rev() {
        for version in archive.versions(&layout::policy(day, digest)).await? {
            if version.size >= MAX_POLICY_BYTES {
                continue;
            }
            if let Some(file) = archive.read(&version, 0..version.size).await?
                && let Some(policy) = parse_copy(&file, digest)
            {
                return Ok(Some(policy));
            }
        }
    }
    Ok(None)
}

/// Gives the policy in a file, if it is the one with this digest.
fn parse_copy(file: &[u8], digest: Digest) -> Option<Policy> {
    if Digest::of(file) != digest {
        return None;
    }

    // A later release's policy may have keys that this one drops in parsing. What is left is
    // another policy, and a manifest must not name it in this one's place.
    let policy: Policy = serde_json::from_slice(file).ok()?;
    if policy.digest() != digest {
        return None;
    }
    Some(policy)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Pipeline;

    #[test]
    fn a_copy_counts_only_if_it_has_the_digest_and_is_understood_in_full() {
        let pipeline = Pipeline::load("tests/fixtures/shop/shop.yaml".as_ref()).unwrap();
        let file = pipeline.policy.canonical();
        let with_new_key = [br#"{"new":1,"#, &file[1..]].concat();

        assert!(parse_copy(&file, Digest::of(&file)).is_some());
        assert!(parse_copy(&file, Digest::of(b"")).is_none());
        assert!(parse_copy(&with_new_key, Digest::of(&with_new_key)).is_none());
    }
}
