//! Each way in which a container's records can be lost leaves a gap.

use std::time::Duration;

use crate::kubelet::running;
use crate::rig::logs::{Container, gzip};
use crate::rig::{Node, noise};

#[test]
fn a_run_of_nuls_where_a_line_should_start_is_one_gap() {
    let (mut node, mut pod) = running();
    pod.refunds(0..1);
    pod.write(vec![0; 300_000]);
    pod.refunds(1..2);
    node.expect(0..2, &["nul_run"]);
}

#[test]
fn a_pod_that_goes_unseen_is_a_gap() {
    let (mut node, _pod) = running();
    let mut brief = node.container("brief");
    brief.refunds(0..1);
    brief.delete();
    node.expect([], &["deleted_unread"]);
}

#[test]
fn a_file_that_comes_and_goes_between_two_looks_is_a_gap() {
    let (mut node, mut pod) = running();
    pod.refunds(0..1);
    pod.rename();
    node.settle();
    pod.reopen();
    pod.refunds(1..2);
    pod.delete();
    let mut restarted = node.container("b");
    restarted.refunds(2..3);
    let first = restarted.live();
    restarted.restart();
    std::fs::remove_file(first).unwrap();
    node.expect(0..1, &["deleted_unread"; 2]);
}

#[test]
fn a_pod_or_file_deleted_while_the_agent_is_down_is_a_gap() {
    let delete_file = |pod: &mut Container| {
        pod.rotate();
        std::fs::remove_file(&pod.rotated()[0]).unwrap();
    };
    for delete in [
        delete_file,
        |pod: &mut Container| pod.delete(),
        |pod: &mut Container| std::fs::remove_file(pod.live()).unwrap(),
    ] {
        let (mut node, mut pod) = running();
        pod.refunds(0..2);
        node.stop();
        pod.refunds(2..4);
        delete(&mut pod);
        node.start();
        node.expect(0..2, &["deleted_unread"]);
    }
}

#[test]
fn a_file_that_was_empty_at_the_stop_and_is_gone_at_the_start_is_a_gap() {
    let (mut node, mut pod) = running();
    node.stop();
    pod.refunds(0..1);
    let first = pod.live();
    pod.restart();
    std::fs::remove_file(first).unwrap();
    node.start();
    node.expect([], &["deleted_unread"]);
}

#[test]
fn a_cut_gzip_file_is_a_gap_and_the_rest_is_read() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    let whole = gzip(format!("2027-01-01T11:00:00Z stdout F {}\n", noise()).repeat(5000).as_bytes());
    std::fs::write(pod.live().with_added_extension("20270101-000000.gz"), &whole[..whole.len() / 2]).unwrap();
    pod.refunds(0..2);
    node.once();
    node.once();
    node.expect(0..2, &["unreadable"]);
}

#[test]
fn deleted_files_beyond_the_cap_are_abandoned_as_a_gap() {
    let mut node = Node::new();
    node.mandate.settings.max_deleted = 1 << 10;
    let mut pod = node.container("a");
    node.start();
    pod.write(format!("2027-01-01T12:00:00Z stdout F {}\n", "x".repeat(1000)).repeat(40_000));
    pod.refunds(0..1);
    pod.delete();
    node.clock.advance(Duration::from_secs(1));
    node.expect([], &["abandoned"]);
}
