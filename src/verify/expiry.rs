//! Checks that nothing went before its time, and that nothing stays long after it.

use super::verifier::Verifier;
use crate::catalog::{ExpiredEnds, Inventory, Problem, read_expired_ends};
use crate::clock::{after, days};
use crate::format::layout;
use crate::store::Result;

/// How long rows may stay after they are due. A rollup lasts until the last of a day's rows
/// expires, which takes one day, and `expire` runs daily, which takes another.
const GRACE_DAYS: u32 = 2;

impl Verifier {
    pub fn check_retention(&mut self, inventory: &Inventory) {
        self.check_for_overdue_rows(inventory);
        self.check_for_early_expiry(inventory);
    }

    /// Accounts for the proof files, and reads the end of each chain's expired part from them.
    pub async fn check_proofs(&mut self) -> Result<ExpiredEnds> {
        let listing = self.archive.list(layout::EXPIRY_PROOFS).await?;
        let proofs: Vec<_> = self
            .ledger
            .expiries
            .iter()
            .filter_map(|recorded| recorded.expiry.proof.clone())
            .collect();

        for proof in proofs {
            if let Some(versions) = listing.get(&proof.path)
                && let Some((signed, _)) = self.archive.find(&proof, versions).await?
            {
                self.account_for_signed(versions, signed.id.as_deref());
            }
        }
        read_expired_ends(&self.archive, &self.ledger, &listing).await
    }

    fn check_for_overdue_rows(&mut self, inventory: &Inventory) {
        let held = inventory.held_rows(&self.ledger.holds);
        let overdue_before = after(self.now, -days(GRACE_DAYS));

        for object in inventory.objects_with_rows() {
            let path = object.path.as_str();
            if object.expires < overdue_before && inventory.is_stored(path) && !held.contains(path)
            {
                let detail =
                    "it is past its retention and not held; run `auditsink expire --delete`";
                self.add_finding(Problem::Overdue, path, detail);
            }
        }
    }

    /// Finds the manifests that are still there, and that an expiry removes before their time.
    fn check_for_early_expiry(&mut self, inventory: &Inventory) {
        for manifest in &inventory.manifests {
            let body = manifest.body();
            let is_due = body.expires <= self.now
                && body.objects.iter().all(|object| object.expires <= self.now);

            if !is_due && self.ledger.has_expired(&body.writer, body.sequence) {
                let detail = "it has not expired, and lies in the expired part of its chain";
                self.add_finding(Problem::EarlyExpiry, manifest.path(), detail);
            }
        }
    }
}
