//! Manifests, objects and holds for unit tests. Nothing here is signed or stored.
//!
//! Times are whole days from an arbitrary start, so that a test can say "expires on day 10".

use jiff::Timestamp;

use super::inventory::{Inventory, ManifestSummary};
use super::ledger::RecordedPlan;
use crate::clock::{after, day_of, days};
use crate::digest::Digest;
use crate::format::ids::Sequence;
use crate::format::ledger_entry::{CompactionPlan, Hold, Index};
use crate::format::manifest::{Manifest, ManifestKind, Object, Rows};
use crate::format::signed::{FORMAT, Signed};
use crate::policy::LockMode;
use crate::store::{Version, VersionKind};

/// The table of every object with rows.
pub const TABLE: &str = "logins";

/// The start of a day.
pub fn day(number: u32) -> Timestamp {
    const START_OF_2026: Timestamp = Timestamp::constant(1_767_225_600, 0);
    after(START_OF_2026, days(number))
}

/// A policy or an index.
pub fn file(path: &str, expires: u32) -> Object {
    Object {
        path: path.to_owned(),
        size: 1,
        sha256: Digest::of(path.as_bytes()),
        expires: day(expires),
        rows: None,
    }
}

/// An object with one row.
pub fn rows(path: &str, received: u32, expires: u32) -> Object {
    let rows = Rows {
        table: TABLE.to_owned(),
        day: day_of(day(received)),
        count: 1,
        first: day(received),
        last: day(received),
        events: None,
    };
    Object {
        rows: Some(rows),
        ..file(path, expires)
    }
}

/// A hold on every table.
pub fn hold(name: &str, from: u32, to: u32) -> Hold {
    Hold {
        name: name.to_owned(),
        from: day(from),
        to: day(to),
        tables: Vec::new(),
        reason: String::new(),
    }
}

/// A manifest that names nothing. Its path is its writer and its sequence, as in `a0`.
pub fn manifest(writer: &str, sequence: u64, written: u32, expires: u32) -> Signed<Manifest> {
    let path_of = |sequence: u64| format!("{writer}{sequence}");
    let previous = sequence.checked_sub(1).map(path_of);
    let body = Manifest {
        format: FORMAT,
        kind: ManifestKind::Data,
        writer: writer.into(),
        sequence: Sequence(sequence),
        previous: previous.map(|path| Digest::of(path.as_bytes())),
        written: day(written),
        expires: day(expires),
        lock: LockMode::None,
        policies: Vec::new(),
        objects: Vec::new(),
        reports: Vec::new(),
        partition: None,
    };
    signed(&path_of(sequence), body)
}

/// A signed file whose digest is that of its path.
pub fn signed<T>(path: &str, body: T) -> Signed<T> {
    Signed {
        path: path.to_owned(),
        digest: Digest::of(path.as_bytes()),
        is_retired: false,
        body,
    }
}

/// The only version of a path.
pub fn version(path: &str) -> Version {
    Version {
        path: path.to_owned(),
        id: None,
        size: 1,
        is_current: true,
        kind: VersionKind::Object,
    }
}

/// A plan for day 0.
pub fn plan(index: Object, rollups: Vec<Object>) -> CompactionPlan {
    CompactionPlan {
        day: day_of(day(0)),
        is_closed: true,
        index,
        rollups,
    }
}

/// An inventory in which the manifests and all that they name are stored.
pub fn inventory(manifests: impl IntoIterator<Item = Signed<Manifest>>) -> Inventory {
    let mut inventory = Inventory::default();
    for manifest in manifests {
        store(&mut inventory, &manifest.path);
        for object in manifest.body.named() {
            store(&mut inventory, &object.path);
        }
        let summary = ManifestSummary::new(manifest, None);
        inventory.manifests.push(summary);
    }

    let manifests = &mut inventory.manifests;
    manifests.sort_by(|a, b| a.place().cmp(&b.place()));
    inventory
}

/// Commits a plan whose index covers the manifests at `paths`, and stores its files.
pub fn compact(inventory: &mut Inventory, paths: &[&str], plan: CompactionPlan) {
    let indexed = inventory
        .manifests
        .iter()
        .filter(|manifest| paths.contains(&manifest.path()))
        .map(|manifest| &manifest.signed);
    let index = Index::of(indexed, Vec::new());

    for object in plan.named() {
        store(inventory, &object.path);
    }

    let sequence = Sequence(inventory.plans.len() as u64);
    let recorded = RecordedPlan {
        plan,
        is_committed: true,
    };
    inventory.plans.insert(sequence, recorded);
    inventory.indexes.insert(sequence, index);
}

fn store(inventory: &mut Inventory, path: &str) {
    let versions = vec![version(path)];
    inventory.listing.insert(path.to_owned(), versions);
}
