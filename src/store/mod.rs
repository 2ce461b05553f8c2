//! Where an archive is kept: a directory, an S3 bucket or a GCS bucket.
//!
//! `interface` defines [`Store`], which creates files, never overwrites one, and sees every
//! version of each. `local`, `s3` and `gcs` implement it, and [`open`] picks one of them by an
//! archive's URL. `bucket` and `skew` hold what the two kinds of bucket share.

mod bucket;
mod gcs;
mod interface;
mod local;
mod s3;
mod skew;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::bucket::Bucket;
use self::gcs::GcsStore;
pub use self::interface::{
    Created, Hazard, Result, Retention, Store, StoreError, Version, VersionFilter, VersionKind,
};
use self::local::LocalStore;
use self::s3::S3Store;

/// Opens the store at a directory's path, or at a `file://`, `s3://` or `gs://` URL.
///
/// This makes no request, so a store that is down still opens.
pub async fn open(url: &str) -> Result<Arc<dyn Store>> {
    let Some((scheme, location)) = url.split_once("://") else {
        return Ok(Arc::new(LocalStore::new(url)));
    };
    match (scheme, Bucket::parse(location)) {
        ("file", _) => Ok(Arc::new(LocalStore::new(location))),
        ("s3", Some(bucket)) => Ok(Arc::new(S3Store::new(bucket).await?)),
        ("gs", Some(bucket)) => Ok(Arc::new(GcsStore::new(bucket)?)),
        _ => Err(StoreError::Setup(format!(
            "`{url}` is no archive; give a directory, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX"
        ))),
    }
}

/// A name for the archive at `url` that is the same however the URL is spelled.
pub fn identity(url: &str) -> String {
    let location = url.strip_prefix("file://").unwrap_or(url);
    if location.contains("://") {
        return location.trim_end_matches('/').to_owned();
    }

    let absolute = std::path::absolute(location).unwrap_or_else(|_| location.into());
    // Collecting the components drops a trailing slash.
    let normal: PathBuf = resolve_links(&absolute).components().collect();
    normal.display().to_string()
}

/// Resolves the links in the part of `path` that exists. The archive's own folder may not yet.
fn resolve_links(path: &Path) -> PathBuf {
    for ancestor in path.ancestors() {
        if let Ok(resolved) = ancestor.canonicalize()
            && let Ok(rest) = path.strip_prefix(ancestor)
        {
            return resolved.join(rest);
        }
    }
    path.to_owned()
}
