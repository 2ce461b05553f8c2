//! The ways in which an agent stops reading, and which of them are tolerated.

use std::time::Duration;

use auditsink::completeness::Tolerance;
use auditsink::coverage::{Coverage, CoverageOptions};

use super::{MINUTE, coverage_of, failing};
use crate::rig::{Node, REFUNDS, refund};

/// Each silence, as in `restart for 5 s, tolerated` or `crash for 100 s`.
fn silences(coverage: &Coverage) -> Vec<String> {
    let mut silences = Vec::new();
    for hole in &coverage.completeness.silences {
        let seconds = hole.to.duration_since(hole.from.unwrap()).as_secs();
        let remark = if hole.tolerated { ", tolerated" } else { "" };
        silences.push(format!("{} for {seconds} s{remark}", hole.reason));
    }
    silences
}

#[test]
fn restarts_crashes_and_stalls_are_silences() {
    let mut node = Node::new();
    let _pod = node.container("a");

    node.once();
    node.seconds_pass(5);
    node.start();
    node.kill();
    node.seconds_pass(100);
    node.start();
    node.seconds_pass(40);
    node.stop();

    let coverage = coverage_of(&node, None, Some(node.now()));
    let expected = [
        "restart for 5 s, tolerated",
        "crash for 100 s",
        "stalled for 40 s",
    ];
    assert_eq!(silences(&coverage), expected);
    assert!(!coverage.ok);
    for silence in &coverage.completeness.silences {
        assert!(silence.sources.contains("shop/a/api"), "{silence}");
    }
}

#[test]
fn a_chain_that_ends_and_a_node_with_none_are_silences() {
    let cases = [
        (true, "stopped_with_open_sources for 300 s"),
        (false, "no_stop_manifest for 300 s"),
    ];
    for (stops, silence) in cases {
        let mut node = Node::new();
        let _pod = node.container("a");
        node.start();
        node.upload();
        if stops {
            node.stop();
        }
        node.seconds_pass(299);

        let options = CoverageOptions {
            expected_nodes: vec!["node-2".into()],
            ..CoverageOptions::default()
        };
        let coverage = Coverage::of(&node.catalog(), &options);

        assert_eq!(silences(&coverage), [silence, "no_chain for 300 s"]);
    }
}

#[test]
fn a_dead_nodes_silence_starts_where_its_reading_had_got_to() {
    let mut node = Node::new();
    node.config.settings.read_rate = 1024;
    node.config.settings.flush_interval = Duration::from_secs(1);
    let mut pod = node.container("a");
    node.start();

    // The refund lies behind more noise than the agent gets through.
    let frame = format!("{} stdout F {}\n", node.clock.tick(), "x".repeat(1000));
    pod.write(frame.repeat(5000));
    let printed = pod.print(refund(0));
    for _ in 0..20 {
        node.step();
    }
    node.upload();

    let silences = node.coverage().completeness.silences;
    assert_eq!(silences[0].reason.to_string(), "behind");

    node.lose_state();
    pod.delete();
    node.seconds_pass(20);
    node.once();

    let completeness = node.completeness(REFUNDS, Some(printed), Some(printed));
    assert_eq!(failing(&completeness), ["node-1: crash"]);
}

#[test]
fn new_state_is_tolerated_only_on_request_after_a_stop_and_with_the_same_pods() {
    for (stops, keeps_pod) in [(true, true), (true, false), (false, true)] {
        let mut node = Node::new();
        let pod = node.container("a");
        node.start();
        node.upload();
        if stops {
            node.stop();
        }

        node.lose_state();
        if !keeps_pod {
            pod.delete();
        }
        node.start();
        node.run_for(70);

        let coverage = node.coverage();
        assert_eq!(coverage.completeness.silences.len(), 1);
        assert!(!coverage.ok);

        let options = CoverageOptions {
            tolerate: Tolerance::UpTo(MINUTE),
            ..CoverageOptions::default()
        };
        let on_request = Coverage::of(&node.catalog(), &options);
        assert_eq!(on_request.ok, stops && keeps_pod);
        assert!(coverage_of(&node, Some(node.now() - MINUTE), None).ok);
    }
}

#[test]
fn two_nodes_of_one_name_are_judged_apart() {
    for turns_together in [0, 14] {
        let mut dead = Node::new();
        let mut alive = dead.neighbour("node-1");
        let _pods = [dead.container("a"), alive.container("b")];
        dead.start();
        dead.upload();
        alive.start();
        for _ in 0..turns_together {
            dead.run_for(1);
            alive.run_for(1);
        }

        dead.kill();
        alive.run_for(200);

        let recently = coverage_of(&alive, Some(alive.now() - MINUTE), None).completeness;
        assert_eq!(failing(&recently), ["node-1: no_stop_manifest"]);
    }
}
