//! Checks that nothing went before its time, and that nothing stays long after it.

use super::Verification;
use crate::catalog::{Day, ManifestSummary, Problem, expired_ends};
use crate::clock::{after, days};
use crate::format::layout;
use crate::format::signed::Signed;
use crate::store::Result;

/// A rollup lasts until the last of a day's rows expires, and `expire` runs daily.
const GRACE_DAYS: u32 = 2;

impl Verification {
    pub(super) fn check_retention(&mut self, day: &Day) {
        let (held, due) = (
            day.held(&self.ledger.holds),
            after(self.now, -days(GRACE_DAYS)),
        );
        for object in day.data().filter(|object| {
            object.expires < due
                && day.listing.contains_key(&object.path)
                && !held.contains(&*object.path)
        }) {
            self.find(
                Problem::Overdue,
                &object.path,
                "it is past its retention and not held; run `auditsink expire --delete`",
            );
        }
        for ManifestSummary {
            manifest: Signed { path, body, .. },
            ..
        } in &day.manifests
        {
            let expires = body
                .objects
                .iter()
                .map(|object| object.expires)
                .fold(body.expires, Ord::max);
            if self.ledger.has_expired(&body.writer, body.sequence) && expires > self.now {
                self.find(
                    Problem::EarlyExpiry,
                    path,
                    "it has not expired, and lies in the expired part of its chain",
                );
            }
        }
    }

    /// Accounts for the proof files, and reads the end of each chain's expired part from them.
    pub(super) async fn check_proofs(&mut self) -> Result<()> {
        let listing = self.archive.list(layout::EXPIRY_PROOFS).await?;
        let proofs: Vec<_> = self
            .ledger
            .expiries
            .iter()
            .filter_map(|record| record.expiry.proof.clone())
            .collect();
        for proof in proofs {
            let Some(versions) = listing.get(&proof.path) else {
                continue;
            };
            if let Some((version, _)) = self.archive.find(&proof, versions).await? {
                self.explain(versions, Some(&version.id));
            }
        }
        self.expired_ends = expired_ends(&self.archive, &self.ledger, &listing).await?;
        Ok(())
    }
}
