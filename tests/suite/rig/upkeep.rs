//! What maintainers do to a [`Node`]'s archive, honestly or not.

use auditsink::catalog::{ArchiveClient, Ledger};
use auditsink::digest::Digest;
use auditsink::format::ids::Sequence;
use auditsink::format::ledger_entry::{Action, CompactionPlan, Expiry, Hold, LedgerEntry};
use auditsink::format::manifest::{Manifest, Object};
use auditsink::format::{layout, signed};
use auditsink::maintain::ExpiryMode;
use auditsink::maintain::Maintainer;
use auditsink::maintain::expire::ExpiryReport;
use auditsink::progress::unwatched;
use bytes::Bytes;
use jiff::Timestamp;

use super::{MAINTAINER, Node, WRITER, block_on};

/// A maintainer of this archive, with the [`MAINTAINER`] key.
pub fn maintainer_of(archive: ArchiveClient) -> Maintainer {
    block_on(Maintainer::open(archive, MAINTAINER.clone())).unwrap()
}

/// A hold that has not been placed. With no `tables`, all are held.
pub fn hold(name: &str, from: Timestamp, to: Timestamp, tables: &[&str]) -> Hold {
    Hold {
        name: name.into(),
        from,
        to,
        tables: tables.iter().map(|table| (*table).to_owned()).collect(),
        reason: "A claim".into(),
    }
}

/// An expiry that names no chain and no table, for a forgery to start from.
pub fn empty_expiry() -> Expiry {
    Expiry {
        except: Vec::new(),
        chains: Default::default(),
        proof: None,
        tables: Default::default(),
        reports: None,
    }
}

/// The plan with which a ledger starts if its first action was a compaction.
pub fn first_plan(entries: &mut [LedgerEntry]) -> &mut CompactionPlan {
    let Action::Plan(plan) = &mut entries[0].action else {
        panic!("a compaction starts with its plan")
    };
    plan
}

/// The first rollup of the latest plan that has any.
fn latest_rollup(entries: &mut [LedgerEntry]) -> Option<&mut Object> {
    for entry in entries.iter_mut().rev() {
        if let Action::Plan(plan) = &mut entry.action
            && let Some(rollup) = plan.rollups.first_mut()
        {
            return Some(rollup);
        }
    }
    None
}

/// What an honest maintainer does.
impl Node {
    /// A maintainer of the node's archive, at the node's time.
    pub fn maintainer(&self) -> Maintainer {
        maintainer_of(self.archive())
    }

    /// Compacts the days that are due, and returns how many there were.
    pub fn compact(&self) -> usize {
        let days = block_on(self.maintainer().compact(None, &unwatched())).unwrap();
        days.len()
    }

    /// Runs `expire --delete`.
    pub fn expire(&self) -> ExpiryReport {
        block_on(self.maintainer().expire(ExpiryMode::Delete, &unwatched())).unwrap()
    }

    /// Runs `expire`, which only says what is due.
    pub fn preview_expiry(&self) -> ExpiryReport {
        block_on(self.maintainer().expire(ExpiryMode::Preview, &unwatched())).unwrap()
    }

    /// Places a hold. With no `tables`, all are held.
    pub fn hold(&self, name: &str, from: Timestamp, to: Timestamp, tables: &[&str]) {
        let hold = hold(name, from, to, tables);
        block_on(self.maintainer().place(hold, &unwatched())).unwrap();
    }

    /// Releases a hold.
    pub fn release(&self, name: &str) {
        block_on(self.maintainer().release(name, &unwatched())).unwrap();
    }

    /// Acknowledges the findings at these paths.
    pub fn acknowledge(&self, paths: &[String]) {
        let maintainer = self.maintainer();
        block_on(maintainer.acknowledge(paths, "Known", None, &unwatched())).unwrap();
    }

    /// Acknowledges whatever `verify` finds.
    pub fn acknowledge_everything(&self) {
        let findings = self.findings();
        let paths: Vec<_> = findings.into_iter().map(|finding| finding.path).collect();
        if !paths.is_empty() {
            self.acknowledge(&paths);
        }
    }

    /// The ledger, oldest entry first.
    pub fn ledger_entries(&self) -> Vec<LedgerEntry> {
        let ledger = block_on(Ledger::read(&self.archive())).unwrap();
        ledger.entries.into_iter().map(|entry| entry.body).collect()
    }

    /// A manifest's body, with no check of its signature.
    pub fn manifest(&self, path: &str) -> Manifest {
        let file: serde_json::Value = serde_json::from_slice(&self.store.file(path)).unwrap();
        serde_json::from_value(file["manifest"].clone()).unwrap()
    }
}

/// What someone does who has a key and can overwrite the archive.
impl Node {
    /// Signs these entries as the ledger, over what is there.
    pub fn forge_ledger(&self, entries: Vec<LedgerEntry>) {
        let mut previous = None;
        for entry in entries {
            let path = layout::ledger_entry(entry.sequence);
            let body = serde_json::to_vec(&LedgerEntry { previous, ..entry }).unwrap();
            let file = signed::sign(&path, &body, &MAINTAINER);

            previous = Some(Digest::of(&file));
            self.store.overwrite(&path, file);
        }
    }

    /// Adds an entry to the ledger, with none of the checks that a maintainer makes.
    pub fn forge_ledger_entry(&self, action: Action, written: Timestamp) {
        let mut entries = self.ledger_entries();
        entries.push(LedgerEntry {
            format: 1,
            sequence: Sequence(entries.len() as u64),
            previous: None,
            written,
            action,
        });
        self.forge_ledger(entries);
    }

    /// The file that whoever stole the writer's key would make.
    pub fn forged_manifest(&self, path: &str, manifest: &Manifest) -> Bytes {
        let body = serde_json::to_vec(manifest).unwrap();
        signed::sign(path, &body, &WRITER).into()
    }

    /// Stores a file, and describes it as a ledger entry would.
    pub fn put(&self, path: &str, file: Bytes) -> Object {
        let object = Object {
            path: path.to_owned(),
            size: file.len() as u64,
            sha256: Digest::of(&file),
            expires: Timestamp::MAX,
            rows: None,
        };
        self.store.overwrite(path, file);
        object
    }

    /// Has the latest plan's first rollup hold other bytes, under a name of its own. Returns
    /// whether there was a rollup.
    pub fn forge_rollup(&self, file: Bytes) -> bool {
        let mut entries = self.ledger_entries();
        let Some(rollup) = latest_rollup(&mut entries) else {
            return false;
        };

        self.store.remove(&rollup.path);
        let (folder, _) = rollup.path.rsplit_once('/').unwrap();
        let path = format!("{folder}/{}.parquet", Digest::of(&file).short());
        *rollup = Object {
            expires: rollup.expires,
            rows: rollup.rows.clone(),
            ..self.put(&path, file)
        };

        self.forge_ledger(entries);
        true
    }
}
