//! No silent gap: every interval in which nobody listened is listed, and only positive evidence is a pass.

use std::time::Duration;

use auditsink::clock::Window;
use auditsink::completeness::{Completeness, Verdict};
use auditsink::coverage::{Coverage, CoverageOptions};
use jiff::{SignedDuration, Timestamp};

use crate::rig::logs::Container;
use crate::rig::store::Fault;
use crate::rig::{LOGINS, Node, REFUNDS, Site, TestClock, noise, refund, refund_with};

const HOUR: SignedDuration = SignedDuration::from_hours(1);

/// Each with its length in seconds, and whether it is tolerated.
fn silences(coverage: &Coverage) -> Vec<(String, i64, bool)> {
    let silences = coverage.completeness.silences.iter();
    silences
        .map(|hole| {
            (
                hole.reason.to_string(),
                hole.to.duration_since(hole.from.unwrap()).as_secs(),
                hole.tolerated,
            )
        })
        .collect()
}

/// The node and the reason of each silence that is not tolerated.
fn failing(completeness: &Completeness) -> Vec<String> {
    completeness
        .failing_silences()
        .map(|hole| format!("{}: {}", hole.node, hole.reason))
        .collect()
}

fn coverage_of(node: &Node, from: Option<Timestamp>, to: Option<Timestamp>) -> Coverage {
    Coverage::of(
        &node.catalog(),
        &CoverageOptions {
            window: Window { from, to },
            ..CoverageOptions::default()
        },
    )
}

#[test]
fn the_counts_reconcile_and_survive_compaction() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    node.start();
    for line in [
        refund(1),
        refund_with(2, r#","x":1"#),
        noise(),
        refund(3).replace("v1", "v2"),
    ] {
        pod.print(line);
        node.run_for(70);
    }
    node.stop();
    let end = node.now();
    let before = coverage_of(&node, None, Some(end));
    let tally = &before.nodes[0].sources[0].tally;
    assert_eq!(
        (
            tally.lines,
            tally.noise,
            tally.rejected,
            tally.admitted[REFUNDS],
            tally.withheld[REFUNDS]
        ),
        (4, 1, 1, 2, 1)
    );
    assert_eq!(
        (
            silences(&before),
            before.completeness.rejected.len(),
            before.ok
        ),
        (vec![], 1, false)
    );
    node.days_pass(2);
    node.compact();
    assert_eq!(
        serde_json::json!(coverage_of(&node, None, Some(end))),
        serde_json::json!(before)
    );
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
    let coverage = coverage_of(&node, None, Some(node.now()));
    assert_eq!(
        silences(&coverage),
        [
            ("restart".into(), 5, true),
            ("crash".into(), 100, false),
            ("stalled".into(), 40, false)
        ]
    );
    assert!(
        !coverage.ok
            && coverage
                .completeness
                .silences
                .iter()
                .all(|hole| hole.sources.contains("shop/a/api"))
    );
}

#[test]
fn a_chain_that_ends_and_a_node_with_none_are_silences() {
    for (stops, reason) in [
        (true, "stopped_with_open_sources"),
        (false, "no_stop_manifest"),
    ] {
        let mut node = Node::new();
        let _pod = node.container("a");
        node.start();
        node.upload();
        if stops {
            node.stop();
        }
        node.clock.advance(Duration::from_secs(299));
        let options = CoverageOptions {
            expected_nodes: vec!["node-2".into()],
            ..CoverageOptions::default()
        };
        let coverage = Coverage::of(&node.catalog(), &options);
        assert_eq!(
            silences(&coverage),
            [(reason.into(), 300, false), ("no_chain".into(), 300, false)]
        );
    }
}

#[test]
fn an_open_period_ends_now_less_what_is_not_yet_due() {
    let mut node = Node::new();
    node.start();
    node.run_for(100);
    let coverage = node.coverage();
    assert!(coverage.ok && node.now().duration_since(coverage.to).as_secs() > 30);
    assert_eq!(
        failing(&coverage_of(&node, None, Some(node.now())).completeness),
        ["node-1: not_yet_reported"]
    );

    node.days_pass(7);
    assert_eq!(
        failing(&node.coverage().completeness),
        ["node-1: no_stop_manifest"]
    );
    assert!(node.coverage().to >= node.now());
}

#[test]
fn time_before_between_and_after_the_agents_is_not_covered() {
    let mut node = Node::new();
    node.once();
    let start = node.now();
    node.days_pass(1);
    node.neighbour("node-2").once();
    node.days_pass(1);
    let reasons = |from, to| failing(&node.completeness(REFUNDS, Some(from), Some(to)));
    assert_eq!(
        reasons(start - HOUR, start - HOUR / 2),
        ["every node: before_first_manifest"]
    );
    assert_eq!(
        reasons(start - HOUR / 360, start - HOUR / 720),
        ["every node: before_first_manifest"]
    );
    assert_eq!(
        reasons(start + HOUR, start + HOUR),
        ["every node: between_chains"]
    );
    assert_eq!(
        reasons(node.now() - HOUR, node.now()),
        ["every node: after_last_manifest"]
    );
}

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
        assert_eq!(
            node.completeness(REFUNDS, Some(printed - HOUR * 2), Some(printed - HOUR))
                .verdict(),
            Verdict::Incomplete
        );
        let gap = &node.coverage().completeness.gaps[0];
        assert!(gap.from == Some(printed) && gap.to <= node.now(), "{gap}");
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
        assert_eq!(
            failing(&node.coverage().completeness),
            ["node-2: wrong_clock"]
        );
        assert!(coverage_of(&node, Some(start), Some(start + HOUR / 60)).ok);
        assert!(!coverage_of(&node, Some(start - HOUR), Some(start + HOUR / 60)).ok);
    }
}

#[test]
fn a_clock_that_the_store_contradicts_is_a_silence_at_the_true_time() {
    for hours in [-72, 72] {
        let mut node = Node::new();
        let start = node.now();
        node.store.skew = HOUR * -hours;
        node.clock.set(start + HOUR * hours);
        node.start();
        node.run_for(130);
        node.stop();
        node.clock.set(start + HOUR * 100);
        let at = |time: Timestamp| {
            failing(&node.completeness(REFUNDS, Some(time), Some(time + HOUR / 60)))
        };
        assert!(
            at(start).contains(&"node-1: wrong_clock".to_owned()),
            "{:?}",
            at(start)
        );
        assert!(!at(start + HOUR * hours).is_empty());
    }
}

#[test]
fn a_silence_touches_every_table_that_the_policy_follows_and_no_imported_one() {
    let mut node = Node::new();
    node.once();
    let during = node.now() + HOUR;
    node.clock.advance(Duration::from_secs(7200));
    node.once();
    let verdicts = [REFUNDS, LOGINS, "shop_order_v1"].map(|table| {
        node.completeness(table, Some(during), Some(during))
            .verdict()
    });
    assert_eq!(
        verdicts,
        [Verdict::Incomplete, Verdict::Incomplete, Verdict::Whole]
    );
}

#[test]
fn a_dead_nodes_silence_starts_where_its_reading_had_got_to() {
    let mut node = Node::new();
    node.config.settings.read_rate = 1024;
    node.config.settings.flush_interval = Duration::from_secs(1);
    let mut pod = node.container("a");
    node.start();
    pod.write(format!("{} stdout F {}\n", node.clock.tick(), "x".repeat(1000)).repeat(5000));
    let printed = pod.print(refund(0));
    for _ in 0..20 {
        node.step();
    }
    node.upload();
    assert_eq!(
        node.coverage().completeness.silences[0].reason.to_string(),
        "behind"
    );

    node.lose_state();
    pod.delete();
    node.clock.advance(Duration::from_secs(20));
    node.once();
    assert_eq!(
        failing(&node.completeness(REFUNDS, Some(printed), Some(printed))),
        ["node-1: crash"]
    );
}

#[test]
fn new_state_is_tolerated_only_after_a_stop_and_with_the_same_pods() {
    for (stops, keeps_pod, is_covered) in [
        (true, true, true),
        (true, false, false),
        (false, true, false),
    ] {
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
        assert_eq!(
            (coverage.completeness.silences.len(), coverage.ok),
            (1, is_covered)
        );
        assert!(coverage_of(&node, Some(node.now() - HOUR / 60), None).ok);
    }
}

#[test]
fn two_nodes_of_one_name_are_judged_apart() {
    for overlap in [0, 70] {
        let mut dead = Node::new();
        let mut alive = dead.neighbour("node-1");
        let _pods = [dead.container("a"), alive.container("b")];
        dead.start();
        dead.upload();
        alive.start();
        for _ in 0..overlap / 5 {
            dead.run_for(1);
            alive.run_for(1);
        }
        dead.kill();
        alive.run_for(200);
        let recently = coverage_of(&alive, Some(alive.now() - HOUR / 60), None);
        assert_eq!(
            failing(&recently.completeness),
            ["node-1: no_stop_manifest"]
        );
    }
}

#[test]
fn an_unfinished_upload_is_a_gap_where_its_rows_were() {
    let mut node = Node::new();
    let printed = node.container("a").print(refund(0));
    node.clock.advance(Duration::from_secs(7200));
    node.start();
    node.upload();
    node.settle();
    node.clock.advance(Duration::from_secs(60));
    node.step();
    node.store
        .faults
        .lock()
        .unwrap()
        .push_back(Fault::ReplyLost);
    node.try_upload().unwrap();
    let gaps = node
        .completeness(REFUNDS, Some(printed), Some(printed))
        .gaps;
    assert_eq!(
        (gaps[0].reason.to_string(), gaps[0].to),
        ("unfinished_upload".into(), printed)
    );
    assert_eq!(node.completeness(LOGINS, None, None).gaps, []);
}

#[test]
fn a_rejection_counts_against_the_tables_and_the_time_that_it_may_concern() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    node.start();
    let invalid = pod.print(refund(0).replace(r#""n":0"#, r#""n":"x""#));
    node.run_for(200);
    let quiet = node.now();
    node.run_for(200);
    let unknown = pod.print(refund(1).replace("v1", "v2"));
    node.stop();
    for _ in 0..2 {
        let is_whole = |table, time| {
            node.completeness(table, Some(time), Some(time)).verdict() == Verdict::Whole
        };
        assert_eq!(
            [invalid, quiet, unknown].map(|time| is_whole(REFUNDS, time)),
            [false, true, false]
        );
        assert_eq!(
            [invalid, quiet, unknown].map(|time| is_whole(LOGINS, time)),
            [true, true, false]
        );
        node.days_pass(2);
        node.compact();
    }
}

#[test]
fn time_in_which_the_policy_did_not_bind_a_table_is_not_covered_for_it() {
    let mut node = Node::new();
    let whole = node.config.clone();
    node.config.approved.policy.sources[0].admit.pop();
    node.start();
    node.run_for(5);
    let added = node.now();
    node.config = whole;
    node.reload();
    node.run_for(130);
    assert!(node.coverage().ok);
    assert_eq!(
        failing(&node.completeness(LOGINS, None, None)),
        ["node-1: not_collected"]
    );
    assert_eq!(
        node.completeness(LOGINS, Some(added), None).verdict(),
        Verdict::Whole
    );
    assert_eq!(
        node.completeness(REFUNDS, None, None).verdict(),
        Verdict::Whole
    );
}

#[test]
fn time_whose_manifests_have_expired_is_not_covered() {
    let mut node = Node::new();
    let start = node.now();
    node.once();
    node.days_pass(100);
    node.expire(true);
    assert_eq!(
        failing(&node.coverage().completeness),
        ["every node: no_chain"]
    );
    let restart = node.now();
    node.start();
    node.run_for(70);
    // No agent ran between the last manifest that expired and the first that is left.
    assert_eq!(
        failing(&node.coverage().completeness),
        ["every node: before_first_manifest"]
    );
    assert!(coverage_of(&node, Some(restart), None).ok);
    assert!(
        failing(&coverage_of(&node, Some(start), None).completeness)
            .contains(&"every node: manifests_expired".into())
    );
    assert_eq!(
        node.completeness(REFUNDS, None, None).verdict(),
        Verdict::Incomplete
    );
}

#[test]
fn a_short_restart_in_which_a_pod_came_and_went_is_not_tolerated() {
    for (stops, pod_goes) in [(true, true), (false, true), (true, false), (false, false)] {
        let mut node = Node::new();
        node.container("a").refunds(0..1);
        node.start();
        node.settle();
        if stops {
            node.stop();
        } else {
            node.kill();
        }

        // A folder's times are only as fine as the kernel's tick.
        std::thread::sleep(Duration::from_millis(20));
        let mut job = node.container("job");
        job.refunds(1..2);
        if pod_goes {
            job.delete();
        }
        node.clock.advance(Duration::from_secs(3));
        node.once();
        node.once();
        let expected = Vec::from_iter(pod_goes.then_some("node-1: missed_pod"));
        assert_eq!(failing(&node.coverage().completeness), expected);
    }
}

#[test]
fn a_period_in_the_future_or_that_ends_before_it_starts_is_never_whole() {
    let mut node = Node::new();
    let start = node.now();
    node.start();
    node.run_for(200);
    let middle = start + SignedDuration::from_secs(60);
    assert_eq!(
        node.completeness(REFUNDS, Some(start), Some(middle))
            .verdict(),
        Verdict::Whole
    );
    for (from, to) in [(node.now() + HOUR, None), (middle, Some(start))] {
        assert_eq!(
            failing(&node.completeness(REFUNDS, Some(from), to)),
            ["every node: no_such_period"]
        );
    }
}

#[test]
fn whether_a_table_was_collected_is_judged_for_each_writer_under_one_node_name() {
    let unbind = |node: &mut Node| {
        for source in &mut node.config.approved.policy.sources {
            source.admit.retain(|schema| schema != "shop.refund.v1");
        }
    };
    for has_collected in [false, true] {
        let mut node = Node::new();
        let mut twin = node.neighbour("node-1");
        let _pods = [node.container("a"), twin.container("b")];
        if !has_collected {
            unbind(&mut twin);
        }
        node.start();
        twin.start();
        node.run_for(5);
        unbind(&mut twin);
        twin.reload();
        twin.run_for(70);
        node.stop();
        node.start();
        let from = node.now();
        node.run_for(5);
        let expected = Vec::from_iter(has_collected.then_some("node-1: not_collected"));
        assert_eq!(
            failing(&node.completeness(REFUNDS, Some(from), None)),
            expected
        );
    }
}

#[test]
fn a_container_that_logs_without_records_is_flagged() {
    let mut node = Node::new();
    let mut pods: [Container; 2] = ["busy", "quiet"].map(|name| node.container(name));
    for pod in &mut pods {
        pod.refunds(0..1);
    }
    node.clock.advance(Duration::from_secs(7200));
    pods[0].refunds(1..2);
    pods[1].print(noise());
    node.once();
    let coverage = Coverage::of(
        &node.catalog(),
        &CoverageOptions {
            quiet_after: Some(HOUR),
            ..CoverageOptions::default()
        },
    );
    assert_eq!(
        coverage.nodes[0]
            .sources
            .iter()
            .map(|source| source.quiet)
            .collect::<Vec<_>>(),
        [false, true]
    );
}

#[test]
fn a_gap_fails_in_every_format_and_names_the_container() {
    let site = Site::new();
    let mut pod = site.container("a");
    pod.refunds(0..1);
    site.run("run shop.yaml --once").exits(0);
    site.run("coverage").exits(0).says("Not anchored");
    pod.delete();
    site.run("run shop.yaml --once").exits(0);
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
