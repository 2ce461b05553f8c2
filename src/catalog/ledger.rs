//! The maintainers' chain: what has been compacted, expired, held and acknowledged.

use std::collections::{BTreeMap, HashSet};

use futures::TryStreamExt;
use jiff::Timestamp;

use super::finding::{Finding, Problem};
use super::reader::{Archive, Listing, Opened};
use crate::archive::keys::Role;
use crate::archive::manifest::Object;
use crate::archive::record::{Action, Expiry, FOLDER, Hold, Plan, Record};
use crate::archive::signed::Signed;
use crate::store::{Result, Version};

#[derive(Default)]
pub struct Ledger {
    pub records: Vec<Signed<Record>>,
    /// Of each record, in the same order.
    pub versions: Vec<Version>,
    pub findings: Vec<Finding>,
    /// By sequence, with whether it is committed.
    pub plans: BTreeMap<u64, (Plan, bool)>,
    /// Those in force now.
    pub holds: Vec<Hold>,
    /// Each with its time and the holds then in force.
    pub expiries: Vec<(Expiry, Timestamp, Vec<Hold>)>,
    /// For each chain, the sequence through which it may be gone.
    pub expired: BTreeMap<String, u64>,
    /// The reason, by finding.
    pub acknowledged: BTreeMap<String, String>,
    /// The first free sequence after the last record.
    pub next: u64,
    seen: HashSet<String>,
}

impl Ledger {
    pub async fn read(archive: &Archive) -> Result<Self> {
        let mut ledger = Self::default();
        ledger.refresh(archive).await.map(|()| ledger)
    }

    /// Reads the records that have been added since.
    pub async fn refresh(&mut self, archive: &Archive) -> Result<()> {
        let listing: Listing =
            archive.list(FOLDER).await?.into_iter().filter(|(path, _)| self.seen.insert(path.clone())).collect();
        let opened: Vec<Opened<Record>> = archive.open_all(listing, Role::Maintainer).try_collect().await?;
        for Opened { path, valid } in opened {
            match valid {
                Ok((record, version)) if path == Record::path(record.body.sequence) => self.add(record, version),
                Ok(_) => {
                    self.findings.push(Finding::new(Problem::Untrusted, &path, "its path is not that of its sequence"))
                }
                Err(distrust) => self.findings.push(Finding::new(Problem::Untrusted, &path, distrust)),
            }
            // Anyone who can write can fill a place, and that must not stop the next hold.
            while self.seen.contains(&Record::path(self.next)) && Record::path(self.next) <= path {
                self.next += 1;
            }
        }
        Ok(())
    }

    fn add(&mut self, record: Signed<Record>, version: Version) {
        let Record { sequence, previous, written, action, .. } = &record.body;
        let is_linked =
            previous.is_none_or(|previous| self.records.iter().rev().any(|earlier| earlier.digest == previous));
        if *sequence > self.next || !is_linked {
            self.findings.push(Finding::new(
                Problem::BrokenChain,
                &record.path,
                "a maintainer's record before it is missing or changed",
            ));
        }
        self.next = self.next.max(sequence + 1);
        match action.clone() {
            Action::Plan(plan) => drop(self.plans.insert(*sequence, (plan, false))),
            Action::Commit { plan } => self.plans.get_mut(&plan).into_iter().for_each(|plan| plan.1 = true),
            Action::Expiry(expiry) => {
                for (writer, through) in &expiry.chains {
                    let known = self.expired.entry(writer.clone()).or_default();
                    *known = (*known).max(*through);
                }
                self.expiries.push((expiry, *written, self.holds.clone()));
            }
            Action::Hold(hold) => self.holds.push(hold),
            Action::Release { name } => self.holds.retain(|hold| hold.name != name),
            Action::Acknowledge { findings, reason } => {
                self.acknowledged.extend(findings.into_iter().map(|id| (id, reason.clone())))
            }
        }
        self.records.push(record);
        self.versions.push(version);
    }

    pub fn committed(&self) -> impl Iterator<Item = (u64, &Plan)> {
        self.plans.iter().filter(|(_, (_, is_committed))| *is_committed).map(|(sequence, (plan, _))| (*sequence, plan))
    }

    /// Whether a record explains the object's absence. One dated in the future explains nothing that is not yet due.
    pub fn excuses(&self, object: &Object, now: Timestamp) -> bool {
        self.expiries.iter().any(|(expiry, written, holds)| {
            object.expires <= now.min(*written)
                && !expiry.except.contains(&object.path)
                && !holds.iter().any(|hold| hold.covers(object))
        })
    }

    pub fn is_acknowledged(&self, finding: &Finding) -> bool {
        self.acknowledged.contains_key(&finding.id())
    }

    pub fn acknowledges(&self, problem: Problem, path: &str) -> bool {
        !self.acknowledged.is_empty() && self.is_acknowledged(&Finding::new(problem, path, ""))
    }

    pub fn has_expired(&self, writer: &str, sequence: u64) -> bool {
        self.expired.get(writer).is_some_and(|through| sequence <= *through)
    }

    /// The latest `sink_time` that expiry has removed from a table.
    pub fn expired_through(&self, table: &str) -> Option<Timestamp> {
        self.expiries.iter().filter_map(|(expiry, ..)| expiry.tables.get(table).copied()).max()
    }
}
