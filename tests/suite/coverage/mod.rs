//! No silent gap: every interval in which nobody listened is listed, and only positive evidence is
//! a pass.

mod clocks;
mod periods;
mod restarts;
mod silences;
mod tables;

use auditsink::clock::Window;
use auditsink::completeness::{Completeness, CompletenessVerdict};
use auditsink::coverage::{Coverage, CoverageOptions};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::rig::{Node, REFUNDS, Site, noise, refund, refund_with};

const MINUTE: SignedDuration = SignedDuration::from_mins(1);
const HOUR: SignedDuration = SignedDuration::from_hours(1);

/// The node and the reason of each silence that is not tolerated.
fn failing(completeness: &Completeness) -> Vec<String> {
    completeness
        .failing_silences()
        .map(|hole| format!("{}: {}", hole.node, hole.reason))
        .collect()
}

/// Runs `coverage` for a period.
fn coverage_of(node: &Node, from: Option<Timestamp>, to: Option<Timestamp>) -> Coverage {
    let options = CoverageOptions {
        window: Window { from, to },
        ..CoverageOptions::default()
    };
    Coverage::of(&node.catalog(), &options)
}

/// The verdict on a table at one moment.
fn verdict_at(node: &Node, table: &str, time: Timestamp) -> CompletenessVerdict {
    node.completeness(table, Some(time), Some(time)).verdict()
}

#[test]
fn the_counts_reconcile_and_survive_compaction() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    let partial = refund_with(2, r#","x":1"#);
    let rejected = refund(3).replace("v1", "v2");

    node.start();
    for line in [refund(1), partial, noise(), rejected] {
        pod.print(line);
        node.run_for(70);
    }
    node.stop();

    let end = node.now();
    let before = coverage_of(&node, None, Some(end));
    let tally = &before.nodes[0].sources[0].tally;
    assert_eq!(tally.lines, 4);
    assert_eq!(tally.noise, 1);
    assert_eq!(tally.rejected, 1);
    assert_eq!(tally.admitted[REFUNDS], 2);
    assert_eq!(tally.withheld[REFUNDS], 1);
    assert_eq!(before.completeness.silences, []);
    assert_eq!(before.completeness.rejected.len(), 1);
    assert!(!before.ok);

    node.days_pass(2);
    node.compact();

    let after = coverage_of(&node, None, Some(end));
    assert_eq!(json!(after), json!(before));
}

#[test]
fn a_container_that_logs_without_records_is_flagged() {
    let mut node = Node::new();
    let mut busy = node.container("busy");
    let mut quiet = node.container("quiet");
    busy.refunds(0..1);
    quiet.refunds(0..1);
    node.seconds_pass(7200);
    busy.refunds(1..2);
    quiet.print(noise());
    node.once();

    let options = CoverageOptions {
        quiet_after: Some(HOUR),
        ..CoverageOptions::default()
    };
    let coverage = Coverage::of(&node.catalog(), &options);

    let sources = &coverage.nodes[0].sources;
    let flags: Vec<_> = sources.iter().map(|source| source.quiet).collect();
    assert_eq!(flags, [false, true]);
}

#[test]
fn a_gap_fails_in_every_format_and_names_the_container() {
    let site = Site::new();
    let mut pod = site.container("a");
    pod.refunds(0..1);
    site.once();
    site.run("coverage").exits(0).says("Not anchored");

    pod.delete();
    site.once();

    for format in ["text", "json", "html"] {
        site.run(&format!("coverage --format {format}"))
            .exits(1)
            .says("deleted")
            .says("api");
    }
    site.run("coverage --table shop.refund.v1").exits(1);
    site.run("coverage --table shop_order_v1").exits(0);
    site.run("coverage --table shop_refunds_v1")
        .exits(2)
        .says("did you mean");
}
