//! The writers' own word that the start of a chain had expired: the copies of manifests that expiry records keep.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;

use super::ledger::Ledger;
use super::reader::{ArchiveClient, Listing};
use crate::format::ids::{Sequence, WriterId};
use crate::format::keys::Role;
use crate::format::layout::ManifestPath;
use crate::format::ledger_entry::Proof;
use crate::format::manifest::Manifest;
use crate::format::signed::Signed;
use crate::store::Result;

/// The last manifest that expiry has removed from a chain.
pub struct ExpiredEnd {
    pub manifest: Signed<Manifest>,
    /// The place among the ledger's expiries of the record that removed it.
    pub record: usize,
}

/// By writer. A chain is left out if no trusted copy of its last removed manifest is there.
pub type ExpiredEnds = BTreeMap<WriterId, ExpiredEnd>;

/// Reads only the proofs that hold some chain's latest end. `listing` has the proof files.
pub async fn expired_ends(
    archive: &ArchiveClient,
    ledger: &Ledger,
    listing: &Listing,
) -> Result<ExpiredEnds> {
    let is_latest =
        |writer: &WriterId, through: Sequence| ledger.expired.get(writer) == Some(&through);
    let mut wanted = Vec::new();
    for (place, record) in ledger.expiries.iter().enumerate() {
        let ends_a_chain = record
            .expiry
            .chains
            .iter()
            .any(|(writer, through)| is_latest(writer, *through));
        if let Some(proof) = record.expiry.proof.as_ref().filter(|_| ends_a_chain) {
            wanted.push((place, proof));
        }
    }

    let mut ends = ExpiredEnds::new();
    let mut files =
        std::pin::pin!(archive.fetch_all(wanted.iter().map(|(_, proof)| *proof), listing));
    for (record, _) in &wanted {
        let Some(file) = files.try_next().await?.flatten() else {
            continue;
        };
        let removed: BTreeSet<_> = ledger.expiries[*record].expiry.chains.keys().collect();
        for (path, text) in serde_json::from_slice::<Proof>(&file).unwrap_or_default() {
            let Some(ManifestPath {
                writer, sequence, ..
            }) = ManifestPath::parse(&path)
            else {
                continue;
            };
            if removed.contains(&writer)
                && is_latest(&writer, sequence)
                && let Ok(manifest) =
                    archive.open_file::<Manifest>(&path, text.as_bytes(), Role::Writer)
            {
                ends.insert(
                    writer,
                    ExpiredEnd {
                        manifest,
                        record: *record,
                    },
                );
            }
        }
    }
    Ok(ends)
}
