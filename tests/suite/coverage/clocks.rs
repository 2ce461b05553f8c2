//! A wrong time, in a line or on a node, is no evidence for the period that it names.

use auditsink::completeness::CompletenessVerdict;

use super::{HOUR, MINUTE, coverage_of, failing};
use crate::rig::{Node, REFUNDS, TestClock, refund};

#[test]
fn a_line_with_a_wild_time_vouches_for_nothing_and_moves_no_gap() {
    for wild in ["1970-01-01T00:00:00Z", "2099-01-01T00:00:00Z"] {
        let mut node = Node::new();
        let mut pod = node.container("a");
        node.start();
        let printed = pod.print(refund(0));
        node.settle();

        pod.write(format!("{wild} stdout F {}\n", refund(1)));
        node.stop();
        pod.delete();
        node.once();

        let earlier = node.completeness(REFUNDS, Some(printed - HOUR * 2), Some(printed - HOUR));
        assert_eq!(earlier.verdict(), CompletenessVerdict::Incomplete);
        let gap = &node.coverage().completeness.gaps[0];
        assert_eq!(gap.from, Some(printed));
        assert!(gap.to <= node.now(), "{gap}");
    }
}

#[test]
fn a_node_with_a_wrong_clock_vouches_for_nothing_and_accuses_nobody() {
    for wrong in ["1970-01-02T00:00:00Z", "2037-01-01T00:00:00Z"] {
        let mut node = Node::new();
        let start = node.now();
        node.start();
        node.run_for(130);

        let mut other = node.neighbour("node-2");
        other.clock = TestClock::at(wrong.parse().unwrap());
        let _pod = other.container("b");
        other.once();

        let all_time = node.coverage().completeness;
        assert_eq!(failing(&all_time), ["node-2: wrong_clock"]);
        assert!(coverage_of(&node, Some(start), Some(start + MINUTE)).ok);
        assert!(!coverage_of(&node, Some(start - HOUR), Some(start + MINUTE)).ok);
    }
}

#[test]
fn a_clock_that_the_store_contradicts_is_a_silence_at_the_true_time() {
    for error in [HOUR * -72, HOUR * 72] {
        let mut node = Node::new();
        let true_start = node.now();
        node.clock.set(true_start + error);
        node.store.skew = -error;

        node.start();
        node.run_for(130);
        node.stop();
        node.clock.set(true_start + HOUR * 100);

        let failing_at =
            |time| failing(&node.completeness(REFUNDS, Some(time), Some(time + MINUTE)));
        let at_true_time = failing_at(true_start);
        assert!(
            at_true_time.contains(&"node-1: wrong_clock".to_owned()),
            "{at_true_time:?}"
        );
        assert!(!failing_at(true_start + error).is_empty());
    }
}
