//! What maintainers do to a [`Node`]'s archive, honestly or not.

use auditsink::catalog::{Ledger, Problem};
use auditsink::digest::Digest;
use auditsink::format::ids::Sequence;
use auditsink::format::layout;
use auditsink::format::ledger_entry::{Action, Hold, LedgerEntry};
use auditsink::format::manifest::{Manifest, Object};
use auditsink::format::signed;
use auditsink::maintain::expire::Expired;
use auditsink::progress::unwatched;
use bytes::Bytes;
use jiff::Timestamp;

use super::{MAINTAINER, Node, WRITER, block_on};

impl Node {
    pub fn expire(&self, deletes: bool) -> Expired {
        block_on(self.maintainer().expire(deletes, &unwatched())).unwrap()
    }

    /// With no `tables`, all are held.
    pub fn hold(&self, name: &str, from: Timestamp, to: Timestamp, tables: &[&str]) {
        let tables = tables.iter().map(|table| (*table).to_owned()).collect();
        let hold = Hold {
            name: name.into(),
            from,
            to,
            tables,
            reason: "A claim".into(),
        };
        block_on(self.maintainer().place(hold, &unwatched())).unwrap();
    }

    pub fn release(&self, name: &str) {
        block_on(self.maintainer().release(name, &unwatched())).unwrap();
    }

    /// What `verify` finds, with a run of one kind given once.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems: Vec<_> = self
            .verify()
            .outcome
            .findings
            .iter()
            .map(|finding| finding.problem)
            .collect();
        problems.dedup();
        problems
    }

    pub fn acknowledge_everything(&self) {
        let paths: Vec<_> = self
            .verify()
            .outcome
            .findings
            .into_iter()
            .map(|finding| finding.path)
            .collect();
        if !paths.is_empty() {
            block_on(
                self.maintainer()
                    .acknowledge(&paths, "Known", None, &unwatched()),
            )
            .unwrap();
        }
    }

    pub fn records(&self) -> Vec<LedgerEntry> {
        let ledger = block_on(Ledger::read(&self.archive())).unwrap();
        ledger
            .entries
            .into_iter()
            .map(|record| record.body)
            .collect()
    }

    /// Signs these as the maintainers' chain, over what is there.
    pub fn forge_records(&self, records: Vec<LedgerEntry>) {
        let mut previous = None;
        for record in records {
            let path = layout::ledger_entry(record.sequence);
            let file = signed::sign(
                &path,
                &serde_json::to_vec(&LedgerEntry { previous, ..record }).unwrap(),
                &MAINTAINER,
            );
            previous = Some(Digest::of(&file));
            self.store.objects().insert(path, file.into());
        }
    }

    pub fn forge_record(&self, action: Action, written: Timestamp) {
        let mut records = self.records();
        records.push(LedgerEntry {
            format: 1,
            sequence: Sequence(records.len() as u64),
            previous: None,
            written,
            action,
        });
        self.forge_records(records);
    }

    pub fn manifest(&self, path: &str) -> Manifest {
        let file: serde_json::Value = serde_json::from_slice(&self.store.objects()[path]).unwrap();
        serde_json::from_value(file["manifest"].clone()).unwrap()
    }

    /// The file that whoever stole the writer's key would make.
    pub fn forged_manifest(&self, path: &str, manifest: &Manifest) -> Bytes {
        signed::sign(path, &serde_json::to_vec(manifest).unwrap(), &WRITER).into()
    }

    /// Stores a file, and describes it as a record would.
    pub fn put(&self, path: &str, file: Bytes) -> Object {
        let (size, sha256) = (file.len() as u64, Digest::of(&file));
        self.store.objects().insert(path.to_owned(), file);
        Object {
            path: path.to_owned(),
            size,
            sha256,
            expires: Timestamp::MAX,
            rows: None,
        }
    }

    /// Has the latest plan's first rollup hold other bytes, under a name of its own. False if there is none.
    pub fn forge_rollup(&self, file: Bytes) -> bool {
        let mut records = self.records();
        let plans = records
            .iter_mut()
            .rev()
            .filter_map(|record| match &mut record.action {
                Action::Plan(plan) => Some(plan),
                _ => None,
            });
        let Some(rollup) = plans.flat_map(|plan| &mut plan.rollups).next() else {
            return false;
        };
        self.store.objects().remove(&rollup.path);
        let folder = rollup.path.rsplit_once('/').unwrap().0;
        let stored = self.put(
            &format!("{folder}/{}.parquet", Digest::of(&file).short()),
            file,
        );
        *rollup = Object {
            expires: rollup.expires,
            rows: rollup.rows.clone(),
            ..stored
        };
        self.forge_records(records);
        true
    }
}
