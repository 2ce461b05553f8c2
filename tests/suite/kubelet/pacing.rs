//! When the agent reads each log, when it pauses, and when it commits.

use auditsink::tail::Progress;

use super::running;
use crate::rig::Node;

#[test]
fn a_huge_log_starves_no_other() {
    let (mut node, mut huge) = running();
    let frame = format!("2027-01-01T12:00:00Z stdout F {}\n", "x".repeat(1000));
    huge.write(frame.repeat(80_000));
    node.container("z").refunds(0..1);
    node.seconds_pass(60);

    assert_eq!(node.step(), Progress::Behind);
    assert_eq!(node.step(), Progress::Behind);
    node.upload();

    assert_eq!(node.stored_refunds(), [0]);
}

#[test]
fn a_full_spool_pauses_reading_and_drops_nothing() {
    let mut node = Node::new();
    node.config.settings.spool_size = 1 << 10;
    let mut pod = node.container("a");
    node.start();

    for n in 0..5 {
        pod.refunds(n..n + 1);
        node.step();
    }

    assert!(node.is_paused());
    node.expect(0..5, &[]);
    let silences = node.coverage().completeness.silences;
    let mut reasons = silences.iter().map(|silence| silence.reason.to_string());
    assert!(reasons.any(|reason| reason == "spool_full"));
}

#[test]
fn a_caught_up_agent_commits_rows_in_the_step_that_reads_them() {
    let (mut node, mut pod) = running();
    pod.refunds(0..3);

    node.step();
    node.kill();
    pod.delete();
    node.start();

    node.expect(0..3, &["deleted_unread"]);
}
