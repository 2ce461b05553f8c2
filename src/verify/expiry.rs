//! Checks that nothing went before its time, and that nothing stays long after it.

use std::collections::{BTreeMap, HashSet};

use super::Survey;
use crate::archive::keys::Role;
use crate::archive::manifest::{Manifest, Object};
use crate::archive::record::Proof;
use crate::archive::signed::{self, Signed};
use crate::catalog::{Finding, Problem};
use crate::clock::{after, days};
use crate::store::Result;

/// A rollup lasts until the last of a day's rows expires, and `expire` runs daily.
const GRACE_DAYS: u32 = 2;

impl Survey {
    pub(super) async fn check_expiry(&mut self) -> Result<()> {
        let proven = self.read_proofs().await?;
        let mut findings = Vec::new();
        for (writer, through) in &self.ledger.expired {
            let chain = self.chain(writer);
            let last = chain.iter().map(|link| &link.manifest).chain(proven.get(writer)).find(|last| last.body.sequence == *through);
            let next = chain.iter().find(|link| link.place().1 > *through).filter(|link| link.place().1 - 1 == *through);
            let detail = match last {
                None => "an expiry record removes it, without its writer's signed word that it had expired",
                Some(last) if last.body.expires > self.now => "an expiry record removes it before its time",
                Some(last) if next.is_some_and(|next| next.manifest.body.previous != Some(last.digest)) => {
                    "the expiry record's copy of it is not the one that the chain holds"
                }
                Some(_) => continue,
            };
            findings.push(Finding::in_chain(Problem::EarlyExpiry, writer, *through, detail));
        }
        let (held, due) = (self.held(), after(self.now, -days(GRACE_DAYS)));
        let is_overdue = |object: &&Object| object.expires < due && self.listing.contains_key(&object.path) && !held.contains(object.path.as_str());
        let detail = "it is past its retention and not held; run `auditsink expire --delete`";
        findings.extend(self.data().filter(is_overdue).map(|object| Finding::new(Problem::Overdue, &object.path, detail)));
        self.outcome.findings.extend(findings);
        Ok(())
    }

    /// For each chain, the last manifest that an expiry record has kept a copy of.
    async fn read_proofs(&mut self) -> Result<BTreeMap<String, Signed<Manifest>>> {
        let mut proven = BTreeMap::<String, Signed<Manifest>>::new();
        for object in self.ledger.expiries.iter().filter_map(|(expiry, ..)| expiry.proof.as_ref()) {
            let versions = self.archive.versions(&object.path).await?;
            let Some((version, file)) = self.archive.find(object, &versions).await? else { continue };
            self.sound.insert(object.path.clone(), version.id);
            for (path, text) in serde_json::from_slice::<Proof>(&file).unwrap_or_default() {
                let manifest = signed::open::<Manifest>(&path, text.as_bytes(), Role::Writer, &self.archive.keys);
                proven.extend(manifest.ok().map(|manifest| (manifest.body.writer.clone(), manifest)));
            }
        }
        Ok(proven)
    }

    /// Every object that holds rows, and is named by a manifest or a plan.
    pub fn data(&self) -> impl Iterator<Item = &Object> {
        let rollups = self.ledger.plans.values().flat_map(|(plan, _)| &plan.rollups);
        self.links.iter().flat_map(|link| &link.manifest.body.objects).chain(rollups)
    }

    /// The paths of rows under a hold. Queries read a rollup in place of its sources, so a group stays together.
    pub fn held(&self) -> HashSet<&str> {
        let is_held = |object: &&Object| self.ledger.holds.iter().any(|hold| hold.covers(object));
        let groups = self.indexes.keys().filter(|_| !self.ledger.holds.is_empty()).flat_map(|plan| self.groups(*plan).into_values());
        let whole = groups.map(|group| group.concat()).filter(|group| group.iter().any(is_held)).flatten();
        self.data().filter(is_held).chain(whole).map(|object| object.path.as_str()).collect()
    }
}
