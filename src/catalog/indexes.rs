//! Reads the indexes that compaction has stored, and decides which may stand in for manifests.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use jiff::Timestamp;
use jiff::civil::Date;

use super::client::{ArchiveClient, Listing};
use super::finding::Problem;
use super::ledger::Ledger;
use crate::format::ids::Sequence;
use crate::format::ledger_entry::{ChainSegment, CompactionPlan, Index};
use crate::parallel;
use crate::store::Result;

/// Indexes, by the sequence of the ledger entry that planned them.
pub(crate) type Indexes = BTreeMap<Sequence, Index>;

/// Reads the plans' indexes. One that is not in `listing`, or not as it was signed, is left out.
pub(super) async fn read_indexes(
    archive: &ArchiveClient,
    plans: Vec<(Sequence, &CompactionPlan)>,
    listing: &Listing,
) -> Result<Indexes> {
    let mut sequences = Vec::new();
    let mut objects = Vec::new();
    for (sequence, plan) in plans {
        if listing.contains_key(&plan.index.path) {
            sequences.push(sequence);
            objects.push(&plan.index);
        }
    }

    let files: Vec<_> = archive.fetch_all(objects, listing).try_collect().await?;
    let mut workers = vec![(); parallel::threads()];
    let parsed = parallel::map(&mut workers, files.into_iter(), |(), file| {
        serde_json::from_slice(&file?).ok()
    });

    let mut indexes = Indexes::new();
    for (sequence, index) in sequences.into_iter().zip(parsed) {
        if let Some(index) = index {
            indexes.insert(sequence, index);
        }
    }
    Ok(indexes)
}

/// The indexes that may stand in for their manifests. `listing` is of `rollups/`.
pub(crate) async fn usable_indexes(
    archive: &ArchiveClient,
    ledger: &Ledger,
    listing: &Listing,
) -> Result<Indexes> {
    let now = archive.now();
    let stored = read_indexes(archive, ledger.committed().collect(), listing).await?;

    let mut usable = Indexes::new();
    let mut indexed_by_day = BTreeMap::<Date, Vec<ChainSegment>>::new();
    for (sequence, index) in stored {
        let plan = ledger.plan(sequence);
        let indexed = indexed_by_day.entry(plan.day).or_default();

        // Rows that two indexes stood for would be read twice.
        let overlaps_an_earlier = indexed.iter().any(|segment| index.overlaps(segment));
        if overlaps_an_earlier
            || ledger.has_begun_to_expire(&index.segments)
            || ledger.knows_to_be_false(plan)
            || !has_its_rollups(plan, ledger, listing, now)
        {
            continue;
        }

        indexed.extend_from_slice(&index.segments);
        usable.insert(sequence, index);
    }
    Ok(usable)
}

/// Whether each of the plan's rollups is there or has expired. One that is acknowledged to be
/// missing has not simply expired, and its sources may still have the rows.
fn has_its_rollups(
    plan: &CompactionPlan,
    ledger: &Ledger,
    listing: &Listing,
    now: Timestamp,
) -> bool {
    plan.rollups.iter().all(|rollup| {
        if listing.contains_key(&rollup.path) {
            return true;
        }
        ledger.expiry_explains(rollup, now) && !ledger.acknowledges(Problem::Missing, &rollup.path)
    })
}
