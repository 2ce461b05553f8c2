//! Reports the files that nothing names. This comes last, once all else has been accounted for.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::verifier::Verifier;
use crate::catalog::{Finding, Problem};
use crate::digest::Digest;
use crate::format::layout;
use crate::format::manifest::Object;
use crate::store::{Result, Version, VersionKind};

/// The bytes of the one file that `doctor` stores to test a bucket, at [`layout::PROBE`].
pub const PROBE_BYTES: &[u8] = b"auditsink doctor\n";

impl Verifier {
    /// Accounts for the files in the ledger's folder. An untrusted one already has its finding.
    pub async fn account_for_ledger(&mut self) -> Result<()> {
        let mut signed_ids = BTreeMap::new();
        for version in &self.ledger.versions {
            signed_ids.insert(version.path.clone(), version.id.clone());
        }

        for (path, versions) in self.archive.list(layout::LEDGER).await? {
            match signed_ids.get(&path) {
                Some(id) => self.account_for_signed(&versions, id.as_deref()),
                None => self.unaccounted.account_for(&versions),
            }
        }
        Ok(())
    }

    /// Reports each version that is still unaccounted for.
    pub async fn check_strays(&mut self) -> Result<()> {
        if self.unaccounted.is_empty() {
            return Ok(());
        }

        // Only hashes were kept, so it takes another listing to learn the names.
        let unaccounted = self.unaccounted.clone();
        let keep =
            move |version: &Version| unaccounted.contains(&version.path, version.id.as_deref());
        let strays = self.archive.list_where("", Arc::new(keep)).await?;

        let claimed: HashSet<_> = self.claimed_paths.values().flatten().collect();
        for stray in strays {
            if claimed.contains(&stray.path) {
                self.report.unfinished.push(stray.path);
            } else if !self.is_left_by_doctor(&stray).await? {
                let detail = "no trusted manifest names it";
                let finding = Finding::new(Problem::Unnamed, &stray.path, detail);
                self.report.findings.push(finding.with_version(stray.id));
            }
        }
        Ok(())
    }

    /// Whether the version is the probe with exactly its bytes, or a delete marker over it.
    async fn is_left_by_doctor(&self, version: &Version) -> Result<bool> {
        if version.path != layout::PROBE {
            return Ok(false);
        }
        if version.kind == VersionKind::DeleteMarker {
            return Ok(true);
        }

        let probe = Object {
            path: layout::PROBE.to_owned(),
            size: PROBE_BYTES.len() as u64,
            sha256: Digest::of(PROBE_BYTES),
            expires: self.now,
            rows: None,
        };
        let versions = std::slice::from_ref(version);
        Ok(self.archive.find(&probe, versions).await?.is_some())
    }
}
