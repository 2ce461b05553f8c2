//! Periods that reach beyond what the manifests vouch for.

use auditsink::completeness::CompletenessVerdict;
use jiff::SignedDuration;

use super::{HOUR, MINUTE, coverage_of, failing};
use crate::rig::{Node, REFUNDS};

const SECOND: SignedDuration = SignedDuration::from_secs(1);

#[test]
fn an_open_period_ends_now_less_what_is_not_yet_due() {
    let mut node = Node::new();

    node.start();
    node.run_for(100);

    let open = node.coverage();
    assert!(open.ok);
    assert!(node.now().duration_since(open.to).as_secs() > 30);
    let until_now = coverage_of(&node, None, Some(node.now())).completeness;
    assert_eq!(failing(&until_now), ["node-1: not_yet_reported"]);

    node.days_pass(7);

    let overdue = node.coverage();
    assert_eq!(failing(&overdue.completeness), ["node-1: no_stop_manifest"]);
    assert!(overdue.to >= node.now());
}

#[test]
fn time_before_between_and_after_the_agents_is_not_covered() {
    let mut node = Node::new();
    node.once();
    let start = node.now();
    node.days_pass(1);
    node.neighbour("node-2").once();
    node.days_pass(1);
    let failing_in = |from, to| failing(&node.completeness(REFUNDS, Some(from), Some(to)));

    let long_before = failing_in(start - HOUR, start - HOUR / 2);
    let just_before = failing_in(start - SECOND * 10, start - SECOND * 5);
    let between = failing_in(start + HOUR, start + HOUR);
    let after = failing_in(node.now() - HOUR, node.now());

    assert_eq!(long_before, ["every node: before_first_manifest"]);
    assert_eq!(just_before, ["every node: before_first_manifest"]);
    assert_eq!(between, ["every node: between_chains"]);
    assert_eq!(after, ["every node: after_last_manifest"]);
}

#[test]
fn time_whose_manifests_have_expired_is_not_covered() {
    let mut node = Node::new();
    let start = node.now();
    node.once();

    node.days_pass(100);
    node.expire();

    let all_time = node.coverage().completeness;
    assert_eq!(failing(&all_time), ["every node: no_chain"]);

    let restart = node.now();
    node.start();
    node.run_for(70);

    // No agent ran between the last manifest that expired and the first that is left.
    let all_time = node.coverage().completeness;
    assert_eq!(failing(&all_time), ["every node: before_first_manifest"]);
    assert!(coverage_of(&node, Some(restart), None).ok);
    let since_start = failing(&coverage_of(&node, Some(start), None).completeness);
    assert!(since_start.contains(&"every node: manifests_expired".into()));
    let refunds = node.completeness(REFUNDS, None, None);
    assert_eq!(refunds.verdict(), CompletenessVerdict::Incomplete);
}

#[test]
fn a_period_in_the_future_or_that_ends_before_it_starts_is_never_whole() {
    let mut node = Node::new();
    let start = node.now();
    let middle = start + MINUTE;
    node.start();
    node.run_for(200);

    let past = node.completeness(REFUNDS, Some(start), Some(middle));
    let future = node.completeness(REFUNDS, Some(node.now() + HOUR), None);
    let backwards = node.completeness(REFUNDS, Some(middle), Some(start));

    assert_eq!(past.verdict(), CompletenessVerdict::Whole);
    assert_eq!(failing(&future), ["every node: no_such_period"]);
    assert_eq!(failing(&backwards), ["every node: no_such_period"]);
}
