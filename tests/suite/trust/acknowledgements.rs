//! An acknowledgement lets `verify` pass. It hides no row, and makes no loss look whole.

use std::ops::Range;

use auditsink::catalog::Problem;
use auditsink::progress::unwatched;
use serde_json::json;

use super::{COUNT, assert_nothing_is_hidden, second_chain, two_nodes};
use crate::rig::store::MemoryStore;
use crate::rig::upkeep::maintainer_of;
use crate::rig::{Node, block_on, verify};

/// Whether `query` says that it could not read something that a writer may have signed.
fn query_admits_a_loss(node: &Node) -> bool {
    node.answer(COUNT).completeness.leaves_signed_rows_out()
}

#[test]
fn an_acknowledged_false_rollup_is_never_read_and_is_replaced() {
    let node = two_nodes();
    node.compact();
    let some_of_the_rows = node.store.file(&node.store.paths("tables/")[0]);
    assert!(node.forge_rollup(some_of_the_rows));
    assert_eq!(node.problems(), [Problem::WrongRollup]);

    node.acknowledge_everything();

    assert_nothing_is_hidden(&node);

    // The day is compacted again, and only once.
    assert_eq!(node.compact(), 1);
    assert_eq!(node.compact(), 0);
    assert_nothing_is_hidden(&node);
}

#[test]
fn an_acknowledgement_hides_no_object_that_is_intact_and_a_lost_one_is_never_a_whole_answer() {
    for compacts in [false, true] {
        let node = two_nodes();
        if compacts {
            node.compact();
        }
        let path = node.store.paths("tables/").remove(0);
        let original = node.store.file(&path);

        node.store.overwrite(&path, "changed");
        node.acknowledge_everything();

        assert!(query_admits_a_loss(&node));

        node.store.overwrite(&path, original);

        assert_eq!(node.answer(COUNT).rows, json!([[12]]));
    }
}

/// Has `destroy` take these of a chain's manifests, and acknowledges what saved heads then show.
#[track_caller]
fn assert_acknowledged_loss_is_a_gap(lost: Range<usize>, destroy: fn(&MemoryStore, &str)) {
    let node = two_nodes();
    let archive = node.anchored_archive();
    for path in &second_chain(&node)[lost] {
        destroy(&node.store, path);
    }

    let findings = verify(archive.clone()).outcome.findings;
    let paths: Vec<_> = findings.into_iter().map(|finding| finding.path).collect();
    block_on(maintainer_of(archive).acknowledge(&paths, "Known", None, &unwatched())).unwrap();

    assert_eq!(node.problems(), []);
    assert!(query_admits_a_loss(&node));
}

#[test]
fn acknowledged_lost_manifests_are_a_gap_wherever_in_the_chain_they_were() {
    const START: Range<usize> = 0..2;
    const MIDDLE: Range<usize> = 1..2;
    const END: Range<usize> = 4..6;
    const WHOLE_CHAIN: Range<usize> = 0..6;
    let remove = MemoryStore::remove;
    let damage = |store: &MemoryStore, path: &str| store.overwrite(path, "damaged");

    assert_acknowledged_loss_is_a_gap(START, remove);
    assert_acknowledged_loss_is_a_gap(MIDDLE, remove);
    assert_acknowledged_loss_is_a_gap(MIDDLE, damage);
    assert_acknowledged_loss_is_a_gap(END, remove);
    assert_acknowledged_loss_is_a_gap(END, damage);
    assert_acknowledged_loss_is_a_gap(WHOLE_CHAIN, remove);
}

#[test]
fn an_acknowledged_stray_manifest_is_no_loss() {
    let node = two_nodes();
    let stray = "manifests/2027-01-01/stranger_1/000000000000-0.json";
    node.store.overwrite(stray, "stray");

    node.acknowledge_everything();

    assert_eq!(node.problems(), []);
    assert!(!query_admits_a_loss(&node));
}

#[test]
fn an_acknowledged_chain_under_an_unknown_key_is_a_gap() {
    let node = two_nodes();
    let mut other = node.neighbour("node-3");
    other.use_unknown_key();
    other.container("c").refunds(20..22);
    other.once();

    node.acknowledge_everything();

    assert_eq!(node.problems(), []);
    assert!(query_admits_a_loss(&node));
    assert!(!node.coverage().ok);
}
