//! Compaction, holds and expiry, on a store whose clock the test moves.

use auditsink::catalog::Problem;
use auditsink::clock;
use auditsink::maintain::ExpiryMode;
use auditsink::progress::unwatched;
use serde_json::json;

use crate::rig::{LOGINS, Node, REFUNDS, block_on, login};

const COUNTS: &str = "select
    (select count(*) from shop_refund_v1) as refunds,
    (select count(*) from shop_login_v1) as logins";

const NO_PATHS: [&str; 0] = [];

/// An archive with two refunds and a login on each of January 1 and 2. It is now January 3.
/// Refunds are kept for 90 days, and logins for 30.
fn two_days() -> Node {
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

/// Asserts that `query` counts this many rows, and that `verify` passes.
#[track_caller]
fn assert_rows(node: &Node, refunds: u64, logins: u64) {
    assert_eq!(node.query(COUNTS), json!([[refunds, logins]]));
    assert_eq!(node.findings(), []);
}

/// Holds the logins from the start of one day to the start of another.
fn hold_logins(node: &Node, name: &str, from: &str, to: &str) {
    let from = clock::parse(from).unwrap();
    let to = clock::parse(to).unwrap();
    node.hold(name, from, to, &[LOGINS]);
}

/// The files of every kind that are left of the two days.
fn paths_of_january(node: &Node) -> Vec<String> {
    let mut paths = node.store.paths("");
    paths.retain(|path| path.contains("2027-01"));
    paths
}

#[test]
fn each_schema_expires_on_its_own_day_with_its_rollups() {
    for compacts in [false, true] {
        let mut node = two_days();
        if compacts {
            assert_eq!(node.compact(), 2);
        }
        assert_eq!(node.expire().paths, NO_PATHS);

        // The logins are due, and a preview deletes none of them.
        node.days_pass(40);
        assert_eq!(node.problems(), [Problem::Overdue]);
        let before = node.store.paths("");
        assert_eq!(node.preview_expiry().rows[LOGINS], 2);
        assert_eq!(node.store.paths(""), before);

        node.expire();

        assert_rows(&node, 4, 0);
        assert!(node.coverage().tables[LOGINS].expired_through.is_some());

        node.days_pass(60);
        node.once();
        node.expire();

        assert_rows(&node, 0, 0);
        assert_eq!(paths_of_january(&node), NO_PATHS);
    }
}

#[test]
fn overlapping_holds_release_correctly() {
    let node = two_days();
    node.compact();
    hold_logins(&node, "both", "2027-01-01", "2027-01-03");
    hold_logins(&node, "second", "2027-01-02", "2027-01-03");
    node.days_pass(100);

    node.expire();
    assert_rows(&node, 0, 2);

    node.release("both");
    node.expire();
    assert_rows(&node, 0, 1);

    node.release("second");
    node.expire();
    assert_eq!(node.store.paths("tables/"), NO_PATHS);
    assert_eq!(node.problems(), []);
}

#[test]
fn an_expiry_entry_excuses_no_early_or_held_deletion() {
    for table in [REFUNDS, LOGINS] {
        let node = two_days();
        hold_logins(&node, "second", "2027-01-02", "2027-01-03");
        node.days_pass(40);
        node.expire();

        let last = node.store.paths(&format!("tables/{table}/")).pop().unwrap();
        node.store.remove(&last);

        assert_eq!(node.problems(), [Problem::Missing], "{table}");
    }
}

#[test]
fn what_fails_verification_is_skipped_until_it_is_acknowledged() {
    const LOGINS_FOLDER: &str = "tables/shop_login_v1/";
    let node = two_days();
    let changed = node.store.paths(LOGINS_FOLDER).remove(0);
    node.store.overwrite(&changed, "changed");
    node.days_pass(40);

    let expired = node.expire();

    assert_eq!(expired.skipped.len(), 1);
    assert_eq!(node.store.paths(LOGINS_FOLDER), [changed.as_str()]);

    node.acknowledge(&[changed]);

    let outcome = node.verify().outcome;
    assert!(outcome.ok);
    let acknowledged = outcome.acknowledged.iter();
    let problems: Vec<_> = acknowledged.map(|known| known.finding.problem).collect();
    assert_eq!(problems, [Problem::Changed, Problem::Overdue]);

    // The acknowledgement excuses nothing else.
    node.store.overwrite("tables/stray", "");
    assert_eq!(node.problems(), [Problem::Unnamed]);
}

#[test]
fn compaction_can_be_killed_at_any_step_and_run_again() {
    let mut node = two_days();
    let original = node.store.copy();

    for step in 1.. {
        node.store = original.copy();
        node.store.fuse.restart(step);
        let outcome = block_on(node.maintainer().compact(None, &unwatched()));
        node.store.fuse.restart(0);

        assert_eq!(node.problems(), [], "step {step}");

        node.compact();

        assert_rows(&node, 4, 2);
        if outcome.is_ok() {
            break;
        }
    }
}

#[test]
fn expiry_can_be_killed_at_any_step_and_run_again() {
    let mut node = two_days();
    node.compact();
    node.days_pass(100);
    let original = node.store.copy();

    for step in 1.. {
        node.store = original.copy();
        node.store.fuse.restart(step);
        let outcome = block_on(node.maintainer().expire(ExpiryMode::Delete, &unwatched()));
        node.store.fuse.restart(0);

        for finding in node.findings() {
            assert_eq!(finding.problem, Problem::Overdue, "step {step}: {finding}");
        }

        node.expire();

        assert_eq!(node.findings(), [], "step {step}");
        assert_eq!(paths_of_january(&node), NO_PATHS, "step {step}");
        if outcome.is_ok_and(|expired| expired.failed.is_empty()) {
            break;
        }
    }
}

#[test]
fn two_compactions_at_once_count_each_row_once() {
    for _ in 0..5 {
        let node = two_days();
        let maintainers = [node.maintainer(), node.maintainer()];

        std::thread::scope(|scope| {
            for maintainer in &maintainers {
                scope.spawn(|| block_on(maintainer.compact(None, &unwatched())).unwrap());
            }
        });

        assert_rows(&node, 4, 2);
        assert_eq!(node.compact(), 0);
    }
}

#[test]
fn a_lost_rollup_or_index_costs_no_rows_and_compaction_repairs_it() {
    for suffix in [".parquet", ".json"] {
        let node = two_days();
        node.compact();
        let paths = node.store.paths("rollups/");
        let lost = paths.iter().find(|path| path.ends_with(suffix)).unwrap();

        node.store.remove(lost);

        assert_eq!(node.problems(), [Problem::Missing]);
        assert_eq!(node.query(COUNTS), json!([[4, 2]]));
        assert_eq!(node.compact(), 1);
        assert_rows(&node, 4, 2);
    }
}

#[test]
fn an_acknowledged_break_excuses_no_longer_one() {
    let node = two_days();
    let manifests = node.store.paths("manifests/");
    node.store.remove(&manifests[2]);
    node.acknowledge(&[node.findings().remove(0).path]);
    assert_eq!(node.problems(), []);

    node.store.remove(&manifests[3]);

    assert_eq!(node.problems(), [Problem::BrokenChain]);
}

#[test]
fn the_policy_of_held_rows_cannot_pass_as_expired() {
    let node = two_days();
    hold_logins(&node, "second", "2027-01-02", "2027-01-03");
    node.days_pass(100);
    node.expire();

    node.store.remove_under("policies/");

    assert_eq!(node.problems(), [Problem::Missing]);
}
