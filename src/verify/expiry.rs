//! Checks that nothing went before its time, and that nothing stays long after it.

use std::collections::BTreeMap;

use super::Survey;
use crate::archive::keys::Role;
use crate::archive::manifest::Manifest;
use crate::archive::record::Proof;
use crate::archive::signed::{self, Signed};
use crate::catalog::{Day, Finding, Link, Problem};
use crate::clock::{after, days};
use crate::store::Result;

/// A rollup lasts until the last of a day's rows expires, and `expire` runs daily.
const GRACE_DAYS: u32 = 2;

impl Survey {
    pub(super) fn check_retention(&mut self, day: &Day) {
        let (held, due) = (day.held(&self.ledger.holds), after(self.now, -days(GRACE_DAYS)));
        for object in day.data().filter(|object| {
            object.expires < due && day.listing.contains_key(&object.path) && !held.contains(&*object.path)
        }) {
            self.find(
                Problem::Overdue,
                &object.path,
                "it is past its retention and not held; run `auditsink expire --delete`",
            );
        }
        for Link { manifest: Signed { path, body, .. }, .. } in &day.links {
            let expires = body.objects.iter().map(|object| object.expires).fold(body.expires, Ord::max);
            if self.ledger.has_expired(&body.writer, body.sequence) && expires > self.now {
                self.find(Problem::EarlyExpiry, path, "it has not expired, and lies in the expired part of its chain");
            }
        }
    }

    pub(super) async fn check_expiry(&mut self) -> Result<()> {
        let proven = self.read_proofs().await?;
        for (writer, through) in &self.ledger.expired {
            let spans = || self.chains.get(writer).into_iter().flat_map(|chain| &chain.spans);
            let next = spans().find(|span| span.first.checked_sub(1) == Some(*through));
            let detail = match proven.get(writer).filter(|last| last.body.sequence == *through) {
                // The record is stored before its proof, and both before anything is deleted.
                None if spans().any(|span| (span.first..=span.last).contains(through)) => continue,
                None => "an expiry record removes it, without its writer's signed word that it had expired",
                Some(last) if last.body.expires > self.now => "an expiry record removes it before its time",
                Some(last) if next.is_some_and(|next| next.previous != Some(last.digest)) => {
                    "the expiry record's copy of it is not the one that the chain holds"
                }
                Some(_) => continue,
            };
            self.outcome.findings.push(Finding::in_chain(Problem::EarlyExpiry, writer, *through, detail));
        }
        Ok(())
    }

    /// For each chain, the last manifest that an expiry record has kept a copy of.
    async fn read_proofs(&mut self) -> Result<BTreeMap<String, Signed<Manifest>>> {
        let (mut proven, listing) = (BTreeMap::new(), self.archive.list("rollups/expiry/").await?);
        for object in Vec::from_iter(self.ledger.expiries.iter().filter_map(|(expiry, ..)| expiry.proof.clone())) {
            let Some(versions) = listing.get(&object.path) else { continue };
            let Some((version, file)) = self.archive.find(&object, versions).await? else { continue };
            self.explain(versions, Some(&version.id));
            for (path, text) in serde_json::from_slice::<Proof>(&file).unwrap_or_default() {
                let manifest = signed::open::<Manifest>(&path, text.as_bytes(), Role::Writer, &self.archive.keys);
                proven.extend(manifest.ok().map(|manifest| (manifest.body.writer.clone(), manifest)));
            }
        }
        Ok(proven)
    }
}
