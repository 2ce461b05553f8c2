//! What a kubelet and its runtimes do to log files, one behaviour at a time.

mod files;
mod frames;
mod pacing;

use jiff::Timestamp;

use crate::rig::logs::Container;
use crate::rig::{Node, REFUNDS, noise, refund, refund_with, texts};

/// A running agent, and a container whose empty log it has found.
pub fn running() -> (Node, Container) {
    let mut node = Node::new();
    let pod = node.container("a");
    node.start();
    (node, pod)
}

#[test]
fn provenance_comes_from_the_runtime() {
    let (mut node, mut pod) = running();
    let first_frame = pod.print(noise());
    let offset = pod.live().metadata().unwrap().len();

    let printed = pod.print(refund_with(1, r#","sink_pod":"forged""#));

    node.expect([1], &[]);
    let row = &node.store.rows(REFUNDS)[0];
    assert_eq!(row["sink_node"], "node-1");
    assert_eq!(row["sink_namespace"], "shop");
    assert_eq!(row["sink_pod"], "a");
    assert_eq!(row["sink_pod_uid"], "uid-a");
    assert_eq!(row["sink_container"], "api");
    assert_eq!(row["sink_file"], format!("uid-a/api/0/{first_frame}"));
    assert_eq!(row["sink_offset"], offset);
    assert_eq!(row["sink_unknown_fields"], 1);
    let time: Timestamp = row["sink_time"].as_str().unwrap().parse().unwrap();
    assert_eq!(time, printed);
}

#[test]
fn two_equal_lines_are_two_events() {
    let (mut node, mut pod) = running();
    let frame = format!("2027-01-01T12:00:00Z stdout F {}\n", refund(1));

    pod.write(frame.repeat(2));

    node.expect([1, 1], &[]);
}

#[test]
fn only_bound_containers_and_streams_are_admitted() {
    let (mut node, mut pod) = running();
    let root = &node.config.settings.pod_logs;

    Container::new(root, ("other", "a", "api"), node.clock.clone()).print(refund(1));
    Container::new(root, ("shop", "a", "sidecar"), node.clock.clone()).print(refund(1));
    pod.frame("stderr F", refund(2));
    pod.print(refund(3));

    node.expect([3], &[]);
    assert_eq!(node.coverage().nodes[0].sources.len(), 1);
}

#[test]
fn a_changed_policy_takes_effect_between_two_lines() {
    let (mut node, mut pod) = running();
    let old = node.config.approved.policy.digest().to_string();
    pod.refunds(0..2);
    node.settle();

    node.config.approved.policy.retention_days = 120;
    node.reload();
    pod.refunds(2..3);

    node.expect(0..3, &[]);
    let new = node.config.approved.policy.digest().to_string();
    assert_ne!(new, old);
    let rows = node.store.rows(REFUNDS);
    assert_eq!(texts(&rows, "sink_policy"), [&old, &old, &new]);
}
