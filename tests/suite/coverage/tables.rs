//! A hole counts against the tables and the times that it may concern, and against no others.

use auditsink::completeness::CompletenessVerdict;

use super::{HOUR, failing, verdict_at};
use crate::rig::store::StoreFault;
use crate::rig::{LOGINS, Node, ORDERS, REFUNDS, refund};

#[test]
fn a_silence_touches_every_table_that_the_policy_follows_and_no_imported_one() {
    let mut node = Node::new();

    node.once();
    let during = node.now() + HOUR;
    node.seconds_pass(7200);
    node.once();

    assert_eq!(
        verdict_at(&node, REFUNDS, during),
        CompletenessVerdict::Incomplete
    );
    assert_eq!(
        verdict_at(&node, LOGINS, during),
        CompletenessVerdict::Incomplete
    );
    assert_eq!(
        verdict_at(&node, ORDERS, during),
        CompletenessVerdict::Whole
    );
}

#[test]
fn an_unfinished_upload_is_a_gap_where_its_rows_were() {
    let mut node = Node::new();
    let printed = node.container("a").print(refund(0));
    node.seconds_pass(7200);
    node.start();
    node.upload();
    node.settle();
    node.seconds_pass(60);
    node.step();

    // The manifest is stored, and the upload gets no further.
    node.store.inject(StoreFault::ReplyLost);
    node.try_upload().unwrap();

    let refunds = node.completeness(REFUNDS, Some(printed), Some(printed));
    assert_eq!(refunds.gaps[0].reason.to_string(), "unfinished_upload");
    assert_eq!(refunds.gaps[0].to, printed);
    assert_eq!(node.completeness(LOGINS, None, None).gaps, []);
}

#[test]
fn a_rejection_counts_against_the_tables_and_the_time_that_it_may_concern() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    node.start();

    let invalid_refund = pod.print(refund(0).replace(r#""n":0"#, r#""n":"x""#));
    node.run_for(200);
    let quiet = node.now();
    node.run_for(200);
    let unknown_schema = pod.print(refund(1).replace("v1", "v2"));
    node.stop();

    // The second round reads what the first has compacted.
    for _ in 0..2 {
        let verdict = |table, time| verdict_at(&node, table, time);
        assert_eq!(
            verdict(REFUNDS, invalid_refund),
            CompletenessVerdict::Incomplete
        );
        assert_eq!(verdict(REFUNDS, quiet), CompletenessVerdict::Whole);
        assert_eq!(
            verdict(REFUNDS, unknown_schema),
            CompletenessVerdict::Incomplete
        );
        assert_eq!(verdict(LOGINS, invalid_refund), CompletenessVerdict::Whole);
        assert_eq!(verdict(LOGINS, quiet), CompletenessVerdict::Whole);
        assert_eq!(
            verdict(LOGINS, unknown_schema),
            CompletenessVerdict::Incomplete
        );

        node.days_pass(2);
        node.compact();
    }
}

#[test]
fn time_in_which_the_policy_did_not_bind_a_table_is_not_covered_for_it() {
    let mut node = Node::new();
    let with_logins = node.config.clone();
    node.config.approved.policy.sources[0].admit.pop();
    node.start();
    node.run_for(5);

    let added = node.now();
    node.config = with_logins;
    node.reload();
    node.run_for(130);

    assert!(node.coverage().ok);
    let logins = node.completeness(LOGINS, None, None);
    assert_eq!(failing(&logins), ["node-1: not_collected"]);
    let later_logins = node.completeness(LOGINS, Some(added), None);
    assert_eq!(later_logins.verdict(), CompletenessVerdict::Whole);
    let refunds = node.completeness(REFUNDS, None, None);
    assert_eq!(refunds.verdict(), CompletenessVerdict::Whole);
}

fn unbind_refunds(node: &mut Node) {
    for source in &mut node.config.approved.policy.sources {
        source.admit.retain(|schema| schema != "shop.refund.v1");
    }
}

#[test]
fn whether_a_table_was_collected_is_judged_for_each_writer_under_one_node_name() {
    let cases: [(bool, &[&str]); 2] = [(false, &[]), (true, &["node-1: not_collected"])];
    for (twin_has_collected, expected) in cases {
        let mut node = Node::new();
        let mut twin = node.neighbour("node-1");
        let _pods = [node.container("a"), twin.container("b")];
        if !twin_has_collected {
            unbind_refunds(&mut twin);
        }
        node.start();
        twin.start();
        node.run_for(5);

        unbind_refunds(&mut twin);
        twin.reload();
        twin.run_for(70);
        node.stop();
        node.start();
        let from = node.now();
        node.run_for(5);

        let refunds = node.completeness(REFUNDS, Some(from), None);
        assert_eq!(failing(&refunds), expected);
    }
}
