//! Stores a signed manifest, and then the copies of policies that it names. Agents and archivers
//! both do it this way.

use std::collections::HashSet;

use async_trait::async_trait;
use bytes::Bytes;

use crate::digest::Digest;
use crate::format::chain::SignedManifest;
use crate::format::manifest::Object;
use crate::policy::{LockMode, Policy};
use crate::store::{Created, Retention, StoreError};

/// How a writer adds a file to an archive. An agent limits its rate, and an archiver retries.
#[async_trait]
pub trait CreateFile: Sync {
    /// Stores `bytes`, whose digest is `digest`, unless a file is at `path` already.
    async fn create_file(
        &self,
        path: &str,
        bytes: Bytes,
        digest: Digest,
        retention: Retention,
    ) -> Result<Created, StoreError>;
}

/// Whether a writer waits and tries again. It does even when it is denied, since credentials can be
/// mended while it runs.
pub fn is_worth_retrying(error: &StoreError) -> bool {
    matches!(error, StoreError::Unavailable(_) | StoreError::Denied(_))
}

/// Stores one chain's manifests, and each copy of a policy only once.
#[derive(Default)]
pub struct ManifestStore {
    /// The paths of the copies that are known to be in the archive.
    stored_policies: HashSet<String>,
}

impl ManifestStore {
    /// Stores a manifest and its policies, and says whether the manifest's path was free.
    /// `policies` are those of its draft.
    pub async fn store(
        &mut self,
        archive: &impl CreateFile,
        signed: &SignedManifest,
        policies: &[&Policy],
        mode: LockMode,
    ) -> Result<Created, StoreError> {
        let manifest = &signed.manifest;
        let retention = Retention {
            mode,
            until: manifest.expires,
        };
        let file = Bytes::from(signed.file.clone());
        let created = archive
            .create_file(&signed.path, file, signed.digest(), retention)
            .await?;

        // An agent's path holds a digest, so a file that is there is this manifest, from an earlier
        // attempt. An archiver's holds none, and the file may be another archiver's manifest.
        let is_archivers = manifest.partition.is_some();
        if created == Created::Exists && is_archivers {
            return Ok(created);
        }

        for (copy, policy) in manifest.policies.iter().zip(policies) {
            self.store_policy(archive, copy, policy, mode).await?;
        }
        Ok(created)
    }

    /// Stores the copy of `policy` that a manifest names, unless that has been done before.
    pub async fn store_policy(
        &mut self,
        archive: &impl CreateFile,
        copy: &Object,
        policy: &Policy,
        mode: LockMode,
    ) -> Result<(), StoreError> {
        if self.stored_policies.contains(&copy.path) {
            return Ok(());
        }

        let retention = Retention {
            mode,
            until: copy.expires,
        };
        let file = Bytes::from(policy.canonical());
        archive
            .create_file(&copy.path, file, copy.sha256, retention)
            .await?;

        self.stored_policies.insert(copy.path.clone());
        Ok(())
    }
}
