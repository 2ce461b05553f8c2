//! Compaction, holds and expiry, on a store whose clock the test moves.

use auditsink::catalog::Problem;
use serde_json::json;

use crate::rig::{LOGINS, Node, block_on, login};
use auditsink::progress::unwatched;

const COUNTS: &str = "select (select count(*) from shop_refund_v1) as refunds, (select count(*) from shop_login_v1) as logins";

/// On each of January 1 and 2: two refunds, kept for 90 days, and a login, kept for 30.
fn written() -> Node {
    let mut node = Node::new();
    let mut pod = node.container("a");
    for day in 0..2 {
        pod.refunds(day * 2..day * 2 + 2);
        pod.print(login(day));
        node.once();
        node.days_pass(1);
    }
    node
}

#[track_caller]
fn expect(node: &Node, refunds: u64, logins: u64) {
    assert_eq!(
        (node.query(COUNTS), node.verify().outcome.findings),
        (json!([[refunds, logins]]), vec![])
    );
}

fn hold(node: &Node, name: &str, days: [&str; 2]) {
    let [from, to] = days.map(|day| auditsink::clock::parse(day).unwrap());
    node.hold(name, from, to, &[LOGINS]);
}

#[test]
fn each_schema_expires_on_its_own_day_with_its_rollups() {
    for compacts in [false, true] {
        let mut node = written();
        compacts.then(|| assert_eq!(node.compact(), 2));
        assert_eq!(node.expire(true).paths, [""; 0]);
        node.days_pass(40);
        assert_eq!(node.problems(), [Problem::Overdue]);
        let before = node.store.paths("");
        assert_eq!(
            (
                node.expire(false).rows["shop_login_v1"],
                node.store.paths("")
            ),
            (2, before)
        );
        node.expire(true);
        expect(&node, 4, 0);
        assert!(
            node.coverage().tables["shop_login_v1"]
                .expired_through
                .is_some()
        );
        node.days_pass(60);
        node.once();
        node.expire(true);
        expect(&node, 0, 0);
        assert_eq!(
            node.store
                .paths("")
                .iter()
                .filter(|path| path.contains("2027-01"))
                .collect::<Vec<_>>(),
            [""; 0]
        );
    }
}

#[test]
fn overlapping_holds_release_correctly() {
    let node = written();
    node.compact();
    hold(&node, "both", ["2027-01-01", "2027-01-03"]);
    hold(&node, "second", ["2027-01-02", "2027-01-03"]);
    node.days_pass(100);
    for (released, logins) in [(None, 2), (Some("both"), 1)] {
        released.map(|name| block_on(node.maintainer().release(name, &unwatched())).unwrap());
        node.expire(true);
        expect(&node, 0, logins);
    }
    block_on(node.maintainer().release("second", &unwatched())).unwrap();
    node.expire(true);
    assert_eq!(
        (node.store.paths("tables/"), node.problems()),
        (vec![], vec![])
    );
}

#[test]
fn an_expiry_record_excuses_no_early_or_held_deletion() {
    for table in ["shop_refund_v1", "shop_login_v1"] {
        let node = written();
        hold(&node, "second", ["2027-01-02", "2027-01-03"]);
        node.days_pass(40);
        node.expire(true);
        let last = node.store.paths(&format!("tables/{table}/")).pop().unwrap();
        node.store.objects().remove(&last);
        assert_eq!(node.problems(), [Problem::Missing], "{table}");
    }
}

#[test]
fn what_fails_verification_is_skipped_until_it_is_acknowledged() {
    let node = written();
    let changed = node.store.paths("tables/shop_login_v1/").remove(0);
    node.store
        .objects()
        .insert(changed.clone(), "changed".into());
    node.days_pass(40);
    assert_eq!(
        (
            node.expire(true).skipped.len(),
            node.store.paths("tables/shop_login_v1/")
        ),
        (1, vec![changed.clone()])
    );
    block_on(
        node.maintainer()
            .acknowledge(&[changed], "Known", None, &unwatched()),
    )
    .unwrap();
    let outcome = node.verify().outcome;
    let acknowledged: Vec<_> = outcome
        .acknowledged
        .iter()
        .map(|known| known.finding.problem)
        .collect();
    assert_eq!(
        (outcome.ok, acknowledged),
        (true, vec![Problem::Changed, Problem::Overdue])
    );
    node.store
        .objects()
        .insert("tables/stray".into(), "".into());
    assert_eq!(node.problems(), [Problem::Unnamed]);
}

#[test]
fn compaction_and_expiry_can_be_killed_at_any_step_and_run_again() {
    let mut node = written();
    let original = node.store.copy();
    for step in 1.. {
        node.store = original.copy();
        node.store.fuse.restart(step);
        let has_finished = block_on(node.maintainer().compact(None, &unwatched())).is_ok();
        node.store.fuse.restart(0);
        assert_eq!(node.problems(), [], "step {step}");
        node.compact();
        expect(&node, 4, 2);
        if has_finished {
            break;
        }
    }
    node.days_pass(100);
    let original = node.store.copy();
    for step in 1.. {
        node.store = original.copy();
        node.store.fuse.restart(step);
        let has_finished = block_on(node.maintainer().expire(true, &unwatched()))
            .is_ok_and(|expired| expired.failed.is_empty());
        node.store.fuse.restart(0);
        assert!(
            node.problems()
                .iter()
                .all(|problem| *problem == Problem::Overdue),
            "step {step}: {:?}",
            node.verify().outcome.findings
        );
        node.expire(true);
        assert_eq!(node.verify().outcome.findings, [], "step {step}");
        assert_eq!(
            node.store
                .paths("")
                .iter()
                .filter(|path| path.contains("2027-01"))
                .collect::<Vec<_>>(),
            [""; 0],
            "step {step}"
        );
        if has_finished {
            break;
        }
    }
}

#[test]
fn two_compactions_at_once_count_each_row_once() {
    for _ in 0..5 {
        let node = written();
        let maintainers = [node.maintainer(), node.maintainer()];
        std::thread::scope(|scope| {
            for maintainer in &maintainers {
                scope.spawn(|| block_on(maintainer.compact(None, &unwatched())).unwrap());
            }
        });
        expect(&node, 4, 2);
        assert_eq!(node.compact(), 0);
    }
}

#[test]
fn a_lost_rollup_or_index_costs_no_rows_and_compaction_repairs_it() {
    for suffix in [".parquet", ".json"] {
        let node = written();
        node.compact();
        let lost = node
            .store
            .paths("rollups/")
            .into_iter()
            .find(|path| path.ends_with(suffix))
            .unwrap();
        node.store.objects().remove(&lost);
        assert_eq!(
            (node.problems(), node.query(COUNTS)),
            (vec![Problem::Missing], json!([[4, 2]]))
        );
        assert_eq!(node.compact(), 1);
        expect(&node, 4, 2);
    }
}

#[test]
fn an_acknowledged_break_excuses_no_longer_one() {
    let node = written();
    let manifests = node.store.paths("manifests/");
    node.store.objects().remove(&manifests[2]);
    let path = node.verify().outcome.findings.remove(0).path;
    block_on(
        node.maintainer()
            .acknowledge(&[path], "Known", None, &unwatched()),
    )
    .unwrap();
    assert_eq!(node.problems(), []);
    node.store.objects().remove(&manifests[3]);
    assert_eq!(node.problems(), [Problem::BrokenChain]);
}

#[test]
fn the_policy_of_held_rows_cannot_pass_as_expired() {
    let node = written();
    hold(&node, "second", ["2027-01-02", "2027-01-03"]);
    node.days_pass(100);
    node.expire(true);
    node.store
        .objects()
        .retain(|path, _| !path.starts_with("policies/"));
    assert_eq!(node.problems(), [Problem::Missing]);
}
