//! Reads the writers' own word that the start of a chain had expired.
//!
//! A maintainer's key alone must not be able to explain an early removal. So each expiry keeps a
//! proof: a copy of the last manifest that it removes from each chain. That manifest says when it
//! expires, and no manifest before it in its chain expires later.

use std::collections::BTreeMap;

use futures::TryStreamExt;

use super::client::{ArchiveClient, Listing};
use super::ledger::Ledger;
use crate::format::ids::{Sequence, WriterId};
use crate::format::keys::Role;
use crate::format::layout::ManifestPath;
use crate::format::ledger_entry::{Expiry, ExpiryProof};
use crate::format::manifest::Manifest;
use crate::format::signed::Signed;
use crate::store::Result;

/// The last manifest that expiry has removed from a chain.
pub(crate) struct ExpiredEnd {
    pub manifest: Signed<Manifest>,
    /// The position in [`Ledger::expiries`] of the expiry that removed it.
    pub expiry_position: usize,
}

/// By writer. A chain is left out if no trusted copy of its last removed manifest is there.
pub(crate) type ExpiredEnds = BTreeMap<WriterId, ExpiredEnd>;

/// Reads only the proofs that hold some chain's latest end. `listing` has the proof files.
pub(crate) async fn read_expired_ends(
    archive: &ArchiveClient,
    ledger: &Ledger,
    listing: &Listing,
) -> Result<ExpiredEnds> {
    let mut positions = Vec::new();
    let mut proofs = Vec::new();
    for (position, recorded) in ledger.expiries.iter().enumerate() {
        if let Some(proof) = &recorded.expiry.proof
            && has_a_latest_end(ledger, &recorded.expiry)
        {
            positions.push(position);
            proofs.push(proof);
        }
    }

    let mut ends = ExpiredEnds::new();
    let mut files = archive.fetch_all(proofs, listing);
    for expiry_position in positions {
        let Some(file) = files.try_next().await?.flatten() else {
            continue;
        };
        let proof: ExpiryProof = serde_json::from_slice(&file).unwrap_or_default();
        let shortened_chains = &ledger.expiries[expiry_position].expiry.chains;

        for (path, text) in proof {
            if let Some(place) = ManifestPath::parse(&path)
                && shortened_chains.contains_key(&place.writer)
                && is_latest_end(ledger, &place.writer, place.sequence)
                && let Ok(manifest) = archive.open_file(&path, text.as_bytes(), Role::Writer)
            {
                let end = ExpiredEnd {
                    manifest,
                    expiry_position,
                };
                ends.insert(place.writer, end);
            }
        }
    }
    Ok(ends)
}

/// Whether the expiry shortened some chain that no other expiry has shortened further.
fn has_a_latest_end(ledger: &Ledger, expiry: &Expiry) -> bool {
    let mut chains = expiry.chains.iter();
    chains.any(|(writer, through)| is_latest_end(ledger, writer, *through))
}

fn is_latest_end(ledger: &Ledger, writer: &WriterId, sequence: Sequence) -> bool {
    ledger.expired_through.get(writer) == Some(&sequence)
}
