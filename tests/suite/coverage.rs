//! No silent gap: every interval in which nobody listened is listed.

use std::time::Duration;

use auditsink::coverage::{Coverage, Question};
use jiff::SignedDuration;

use crate::rig::{Node, Site, noise, refund, refund_with};

fn silences(coverage: &Coverage) -> Vec<(&str, i64, bool)> {
    coverage
        .silences
        .iter()
        .map(|hole| (hole.reason.as_str(), hole.to.duration_since(hole.from.unwrap()).as_secs(), hole.tolerated))
        .collect()
}

#[test]
fn the_counts_reconcile_and_survive_compaction() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    node.start();
    for line in [refund(1), refund_with(2, r#","x":1"#), noise(), refund(3).replace("v1", "v2")] {
        pod.print(line);
        (0..30).for_each(|_| node.settle());
    }
    node.stop();
    let before = node.coverage();
    let tally = &before.nodes[0].sources[0].tally;
    assert_eq!(
        (tally.lines, tally.noise, tally.rejected, tally.admitted["shop_refund_v1"], tally.withheld["shop_refund_v1"]),
        (4, 1, 1, 2, 1)
    );
    assert!(before.ok && before.silences.is_empty());
    node.days_pass(2);
    node.compact();
    assert_eq!(serde_json::json!(node.coverage()), serde_json::json!(before));
}

#[test]
fn restarts_crashes_and_stalls_are_silences() {
    let mut node = Node::new();
    let _pod = node.container("a");
    node.once();
    node.clock.advance(Duration::from_secs(5));
    node.start();
    node.kill();
    node.clock.advance(Duration::from_secs(100));
    node.start();
    node.clock.advance(Duration::from_secs(40));
    node.stop();
    let coverage = node.coverage();
    assert_eq!(silences(&coverage), [("restart", 5, true), ("crash", 100, false), ("stalled", 40, false)]);
    assert!(!coverage.ok && coverage.silences.iter().all(|hole| hole.sources.contains("shop/a/api")));
}

#[test]
fn a_chain_that_ends_and_a_node_with_none_are_silences() {
    for (stops, reason) in [(true, "stopped_with_open_sources"), (false, "no_stop_manifest")] {
        let mut node = Node::new();
        let _pod = node.container("a");
        node.start();
        node.try_upload().unwrap();
        stops.then(|| node.stop());
        let to = node.clock.tick() + SignedDuration::from_secs(300);
        let coverage = Coverage::of(
            &node.catalog(),
            &Question { to: Some(to), expected_nodes: vec!["node-2".into()], ..Question::default() },
        );
        assert_eq!(silences(&coverage), [(reason, 300, false), ("no_chain", 300, false)]);
    }
}

#[test]
fn a_container_that_logs_without_records_is_flagged() {
    let mut node = Node::new();
    let mut pods = ["busy", "quiet"].map(|name| node.container(name));
    pods.iter_mut().for_each(|pod| pod.refunds(0..1));
    node.clock.advance(Duration::from_secs(7200));
    pods[0].refunds(1..2);
    pods[1].print(noise());
    node.once();
    let coverage = Coverage::of(
        &node.catalog(),
        &Question { quiet_after: Some(SignedDuration::from_hours(1)), ..Question::default() },
    );
    assert_eq!(coverage.nodes[0].sources.iter().map(|source| source.quiet).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn a_gap_fails_in_every_format_and_names_the_container() {
    let site = Site::new();
    let mut pod = site.container("a");
    pod.refunds(0..1);
    site.run("run shop.yaml --once").exits(0);
    site.run("coverage").exits(0);
    pod.delete();
    site.run("run shop.yaml --once").exits(0);
    for format in ["text", "json", "html"] {
        site.run(&format!("coverage --format {format}")).exits(1).says("deleted").says("api");
    }
}

#[test]
fn a_reader_is_told_of_times_before_and_after_the_archive() {
    let mut node = Node::new();
    node.once();
    let (start, hour) = (node.coverage().from, SignedDuration::from_hours(1));
    node.days_pass(1);
    let (_, silences) = auditsink::coverage::holes(&node.catalog(), Some(start - hour), Some(start + hour));
    assert_eq!(
        Vec::from_iter(silences.iter().map(|hole| (&*hole.reason, hole.tolerated))),
        [("after_last_manifest", false), ("before_first_manifest", false)]
    );
}
