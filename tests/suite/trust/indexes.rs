//! An index stands in only for the manifests that it covers, and only while they bear it out.

use std::sync::Arc;

use auditsink::catalog::{ArchiveClient, Problem};
use auditsink::completeness::CompletenessVerdict;
use auditsink::format::keys::TrustedKeys;
use auditsink::progress::unwatched;
use jiff::SignedDuration;
use serde_json::json;

use super::{COUNT, assert_nothing_is_hidden, second_chain, two_nodes};
use crate::rig::upkeep::maintainer_of;
use crate::rig::{MAINTAINER, Node, REFUNDS, block_on};

#[test]
fn no_index_hides_manifests_that_it_left_out() {
    // The index lacks the whole chain, all but one manifest, its end, its start or its middle.
    for left_out in [0..6, 1..6, 4..6, 0..2, 2..5] {
        println!("leaving out {left_out:?}");
        let node = two_nodes();
        let late = &second_chain(&node)[left_out];

        let days = node.store.without(late, || node.compact());

        assert_eq!(days, 1);
        assert_nothing_is_hidden(&node);
    }
}

#[test]
fn what_follows_a_manifest_that_an_index_left_pending_is_read() {
    let node = two_nodes();
    let last_object = node.store.paths("tables/").pop().unwrap();
    let last_manifest = second_chain(&node).pop().unwrap();
    let late = [last_object, last_manifest];

    let days = node.store.without(&late, || node.compact());

    assert_eq!(days, 1);
    let reports = node.catalog().reports;
    let stops = reports.iter().filter(|report| report.next_due.is_none());
    assert_eq!(stops.count(), 4);
    assert_nothing_is_hidden(&node);
}

#[test]
fn a_writer_whose_clock_goes_back_into_an_indexed_day_is_still_read() {
    let mut node = Node::new();
    let first_day = node.now();
    let mut pod = node.container("a");
    for n in 0..2 {
        pod.refunds(n..n + 1);
        node.once();
        node.days_pass(2);
    }
    node.compact();
    let present = node.now();

    node.clock.set(first_day + SignedDuration::from_hours(1));
    pod.refunds(2..3);
    node.once();
    node.clock.set(present);

    assert_eq!(node.problems(), []);
    assert_eq!(node.query(COUNT), json!([[3]]));
}

/// Compacts as a maintainer who trusts both nodes' keys, and returns how many rows that took in.
fn compact_trusting_both(node: &Node, other: &Node) -> u64 {
    let mut keys = TrustedKeys::read(&[node.public_key(), other.public_key()], &[]).unwrap();
    keys.add(&MAINTAINER);
    let maintainer = maintainer_of(ArchiveClient {
        keys: Arc::new(keys),
        ..node.archive()
    });

    let days = block_on(maintainer.compact(None, &unwatched())).unwrap();
    days[0].rows
}

#[test]
fn a_writer_whose_key_is_missing_takes_the_verdict_away_even_behind_an_index() {
    for compacts in [false, true] {
        let mut node = Node::new();
        let mut other = node.neighbour("node-2");
        other.use_unknown_key();
        for each in [&mut node, &mut other] {
            each.container(&each.config.settings.node).refunds(0..3);
            each.once();
        }
        if compacts {
            node.days_pass(2);
            assert_eq!(compact_trusting_both(&node, &other), 6);
        }

        let answer = node.answer(COUNT);

        assert_eq!(answer.rows, json!([[3]]));
        assert_eq!(answer.completeness.untrusted.len(), 3);
        assert!(answer.completeness.leaves_signed_rows_out());
        assert!(!node.coverage().ok);
    }
}

#[test]
fn an_index_that_outlives_the_end_of_its_chain_is_a_finding_for_every_reader() {
    let node = two_nodes();
    node.compact();

    node.store.remove(&second_chain(&node).pop().unwrap());

    assert_eq!(node.problems(), [Problem::WrongIndex]);
    let refunds = node.completeness(REFUNDS, None, None);
    assert_eq!(refunds.verdict(), CompletenessVerdict::Broken);
}

#[test]
fn compaction_does_not_hide_a_stray_file_among_the_manifests() {
    let node = two_nodes();
    node.store
        .overwrite("manifests/2027-01-01/notes.txt", "stray");
    assert_eq!(node.catalog().untrusted.len(), 1);

    assert_eq!(node.compact(), 1);

    assert_eq!(node.catalog().untrusted.len(), 1);
}
