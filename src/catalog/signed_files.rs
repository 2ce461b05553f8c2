//! Opens manifests and ledger entries, and decides whether to believe them.
//!
//! A file is believed if a trusted key of the right role signed it for its path. A retired key
//! counts only up to the saved heads. A manifest must also keep to its own writer's paths.

use futures::TryStreamExt;
use serde::de::DeserializeOwned;

use super::client::{ArchiveClient, Listing};
use crate::format::keys::{Role, SignatureError};
use crate::format::layout::{self, ManifestPath};
use crate::format::manifest::{Manifest, Object};
use crate::format::signed::{self, Signed};
use crate::store::{Result, Version, VersionKind};

/// Anything larger is not read as a signed file.
const MAX_SIGNED_BYTES: u64 = 64 << 20;

/// What was found at the path of a manifest or a ledger entry.
pub struct Opened<T> {
    /// From the archive's root.
    pub path: String,
    /// What the file says and the version that holds it, or why no version is believed.
    pub valid: Result<(Signed<T>, Version), SignatureError>,
}

impl ArchiveClient {
    /// Opens each listed path as a manifest, in the order of the paths.
    pub async fn manifests(&self, listing: Listing) -> Result<Vec<Opened<Manifest>>> {
        let mut files: Vec<Opened<Manifest>> = self.open_all(listing, Role::Writer).await?;
        for file in &mut files {
            if let Ok((manifest, _)) = &file.valid
                && !stays_in_own_paths(&file.path, &manifest.body)
            {
                file.valid = Err(SignatureError::Misplaced);
            }
        }
        Ok(files)
    }

    /// Opens each listed path as a file that a key of `role` signed, in the order of the paths.
    pub(super) async fn open_all<T: DeserializeOwned + Send + 'static>(
        &self,
        listing: Listing,
        role: Role,
    ) -> Result<Vec<Opened<T>>> {
        let mut tasks = Vec::new();
        for (path, versions) in listing {
            let archive = self.clone();
            tasks.push(async move { archive.open_oldest_valid(path, versions, role).await });
        }
        self.run_all(tasks).try_collect().await
    }

    /// Every signed file is opened here, wherever its bytes were found.
    pub(super) fn open_file<T: DeserializeOwned>(
        &self,
        path: &str,
        file: &[u8],
        role: Role,
    ) -> Result<Signed<T>, SignatureError> {
        let signed = signed::open(path, file, role, &self.keys)?;
        if signed.is_retired && !self.heads.includes(path) {
            return Err(SignatureError::Retired);
        }
        Ok(signed)
    }

    /// The oldest valid version counts, so that nothing stored later can replace a signed file.
    async fn open_oldest_valid<T: DeserializeOwned>(
        &self,
        path: String,
        versions: Vec<Version>,
        role: Role,
    ) -> Result<Opened<T>> {
        let mut last_error = SignatureError::Absent;

        // A listing gives the newest version first.
        for version in versions.into_iter().rev() {
            let size = match version.kind {
                VersionKind::DeleteMarker => continue,
                VersionKind::Object if version.size <= MAX_SIGNED_BYTES => version.size,
                // These are taken to be empty, and so they fail as files without a frame.
                VersionKind::Object | VersionKind::Special => 0,
            };
            let Some(file) = self.read(&version, 0..size).await? else {
                continue;
            };

            match self.open_file(&path, &file, role) {
                Ok(signed) => {
                    let valid = Ok((signed, version));
                    return Ok(Opened { path, valid });
                }
                Err(error) => last_error = error,
            }
        }

        let valid = Err(last_error);
        Ok(Opened { path, valid })
    }
}

/// A writer's key must not reach into another chain's folder, or vouch for what only a maintainer
/// may store.
fn stays_in_own_paths(path: &str, manifest: &Manifest) -> bool {
    let is_in_its_place =
        ManifestPath::parse(path).is_some_and(|path| path.place() == manifest.place());

    // An archiver's objects are named after the claim that comes before their manifest.
    let mut named_by = manifest.sequence;
    if manifest.follows_its_objects() {
        named_by = named_by.previous().unwrap_or(named_by);
    }
    let is_own_object = |object: &Object| match &object.rows {
        Some(rows) => rows
            .object_path(&manifest.writer, named_by)
            .includes(&object.path),
        None => false,
    };
    let is_policy =
        |copy: &Object| layout::is_inside(&copy.path, layout::POLICIES) && copy.rows.is_none();

    is_in_its_place
        && manifest.writer.is_for_writers()
        && manifest.objects.iter().all(is_own_object)
        && manifest.policies.iter().all(is_policy)
}
