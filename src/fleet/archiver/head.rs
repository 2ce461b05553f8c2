//! The last manifest of a partition's chain, and how an archiver finds it.
//!
//! Racing archivers must choose the same path for the next manifest, whatever their clocks say. So
//! each manifest lies in the folder of the day on which the one before it was written.

use std::collections::HashMap;

use jiff::Timestamp;
use jiff::civil::Date;

use super::error::{PauseReason, WorkerStop};
use crate::catalog::{ArchiveClient, Listing, Opened};
use crate::clock::day_of;
use crate::digest::Digest;
use crate::format::chain::ChainPosition;
use crate::format::ids::{Sequence, WriterId};
use crate::format::keys::SignatureError;
use crate::format::layout;
use crate::format::manifest::{Manifest, Partition};

/// The last manifest of a partition's chain, as far as this archiver knows.
pub(super) struct PartitionHead {
    /// Its `partition` has been moved to `progress`.
    pub manifest: Manifest,
    /// How far the manifest says that the partition is stored, and what is claimed beyond that.
    pub progress: Partition,
    /// The digest of the manifest's file.
    digest: Digest,
}

impl PartitionHead {
    pub fn new(mut manifest: Manifest, digest: Digest) -> Self {
        Self {
            progress: manifest.partition.take().unwrap_or_default(),
            manifest,
            digest,
        }
    }

    /// When the chain last stored a range, if it ever has.
    pub fn last_stored(&self) -> Option<Timestamp> {
        match &self.progress.claim {
            Some(claim) => claim.since,
            None if self.progress.offset > 0 => Some(self.manifest.written),
            None => None,
        }
    }
}

/// The position of the manifest after `head`, or of a chain's first.
pub(super) fn position_after<'a>(
    head: Option<&PartitionHead>,
    writer: &'a WriterId,
) -> ChainPosition<'a> {
    match head {
        Some(head) => ChainPosition {
            writer,
            sequence: head.manifest.sequence.next(),
            previous: Some(head.digest),
            earliest_expiry: head.manifest.expires,
        },
        None => ChainPosition {
            writer,
            sequence: Sequence::FIRST,
            previous: None,
            earliest_expiry: Timestamp::MIN,
        },
    }
}

/// The path of the manifest after `head`, or of a chain's first.
pub(super) fn path_after(head: Option<&PartitionHead>, writer: &WriterId) -> String {
    let sequence = position_after(head, writer).sequence;
    match head {
        Some(head) => layout::archiver_manifest(day_of(head.manifest.written), writer, sequence),
        None => layout::archiver_manifest(layout::FIRST_DAY_OF_ARCHIVERS, writer, sequence),
    }
}

/// Finds the chain's last manifest, or `None` if the chain has not begun. It pauses if the chain
/// can't safely go on from there.
pub(super) async fn find_head(
    archive: &ArchiveClient,
    writer: &WriterId,
) -> Result<Option<PartitionHead>, WorkerStop> {
    let mut strays = HashMap::new();
    let head = newest_valid_manifest(archive, writer, &mut strays).await?;

    // A stray file matters only if it lies where the next manifest belongs.
    if let Some((path, cause)) = strays.remove_entry(&path_after(head.as_ref(), writer)) {
        return Err(untrusted(path, cause));
    }
    Ok(head)
}

/// Opens the chain's files from the newest back. Those that are no manifest go into `strays`.
async fn newest_valid_manifest(
    archive: &ArchiveClient,
    writer: &WriterId,
    strays: &mut HashMap<String, SignatureError>,
) -> Result<Option<PartitionHead>, WorkerStop> {
    let mut folders = archive.folders(layout::MANIFESTS).await?;
    folders.retain(|name| name.parse::<Date>().is_ok());
    folders.reverse();
    folders.push(layout::FIRST_DAY_OF_ARCHIVERS.to_owned());

    for folder in folders {
        let listing = archive.list(&layout::writer_folder(folder, writer)).await?;
        for file in listing.into_iter().rev() {
            let mut opened = archive.manifests(Listing::from([file])).await?;
            let Some(Opened { path, valid }) = opened.pop() else {
                continue;
            };

            match valid {
                Ok((signed, _)) => return Ok(Some(PartitionHead::new(signed.body, signed.digest))),
                // As far as can be told this is another archiver's manifest, so the chain may go
                // further than it can be trusted.
                Err(cause @ (SignatureError::UnknownKey | SignatureError::Format)) => {
                    return Err(untrusted(path, cause));
                }
                Err(cause) => {
                    strays.insert(path, cause);
                }
            }
        }
    }
    Ok(None)
}

fn untrusted(path: String, cause: SignatureError) -> WorkerStop {
    WorkerStop::Paused(PauseReason::UntrustedManifest { path, cause })
}
