//! A legal hold keeps what it was meant to.

use auditsink::catalog::Problem;
use auditsink::clock::Window;
use auditsink::completeness::{CompletenessVerdict, Scope};
use auditsink::format::ids::Sequence;
use auditsink::format::ledger_entry::{Action, LedgerEntry};
use auditsink::maintain::{ExpiryMode, MaintainError};
use auditsink::policy::{Field, FieldType, KeyPath, LockMode};
use auditsink::progress::unwatched;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::rig::upkeep::{empty_expiry, hold};
use crate::rig::{Node, REFUNDS, block_on, refund_with};

const DAY: SignedDuration = SignedDuration::from_hours(24);

/// What the refunds' schema says of its two timestamps, `decided` and `ordered`.
#[derive(Clone, Copy, Debug)]
struct Timestamps {
    event_time: Option<&'static str>,
    are_personal: bool,
}

const NO_EVENT_TIME: Timestamps = Timestamps {
    event_time: None,
    are_personal: false,
};

const BY_DECISION: Timestamps = Timestamps {
    event_time: Some("decided"),
    are_personal: false,
};

/// Stores one refund that is printed now, was `decided` 30 days ago and was `ordered` 60 days ago.
/// Returns its node and the time at which it was printed.
fn late_refund(timestamps: Timestamps) -> (Node, Timestamp) {
    let mut node = Node::new();
    let schema = node.schema("shop.refund.v1");
    schema.event_time = timestamps.event_time.map(str::to_owned);
    for name in ["decided", "ordered"] {
        schema.fields.push(Field {
            from: KeyPath(vec![name.to_owned()]),
            personal: timestamps.are_personal,
            ..Field::built_in(name, FieldType::TIMESTAMP, "When.")
        });
    }

    let now = node.now();
    let decided = now - DAY * 30;
    let ordered = now - DAY * 60;
    let times = format!(r#","decided":"{decided}","ordered":"{ordered}""#);
    node.container("a").print(refund_with(1, &times));
    node.once();
    (node, now)
}

/// The refunds of a period, as a recipe asks for them.
fn refunds_in(from: Option<Timestamp>, to: Option<Timestamp>) -> Scope {
    Scope {
        table: Some(REFUNDS.into()),
        window: Window { from, to },
    }
}

/// Holds the two days around `days_ago`, and asserts whether the [`late_refund`] then outlasts its
/// retention.
#[track_caller]
fn assert_hold_keeps(timestamps: Timestamps, days_ago: i32, is_kept: bool) {
    // A personal time is not in the manifest, and is read from the object, as it is for the first
    // release's objects.
    for are_personal in [false, true] {
        for compacts in [false, true] {
            let timestamps = Timestamps {
                are_personal,
                ..timestamps
            };
            let (node, now) = late_refund(timestamps);
            let held_day = now - DAY * days_ago;
            node.hold("case", held_day - DAY, held_day + DAY, &[]);
            node.days_pass(2);
            if compacts {
                node.compact();
            }

            node.days_pass(100);
            node.expire();

            let case = format!("{timestamps:?}, compacts: {compacts}");
            assert_eq!(node.problems(), [], "{case}");
            let stored = node.store.rows(REFUNDS);
            assert_eq!(stored.len(), usize::from(is_kept), "{case}");
            if is_kept {
                let answer = node.answer("select n from shop_refund_v1");
                assert_eq!(answer.rows, json!([[1]]), "{case}");
                assert!(answer.completeness.expired.is_empty(), "{case}");
            }
        }
    }
}

#[test]
fn a_hold_goes_by_the_event_time_and_by_sink_time() {
    assert_hold_keeps(BY_DECISION, 30, true);
    assert_hold_keeps(BY_DECISION, 0, true);
    assert_hold_keeps(BY_DECISION, 60, false);
}

#[test]
fn a_hold_goes_by_any_timestamp_where_no_event_time_is_named() {
    assert_hold_keeps(NO_EVENT_TIME, 60, true);
    assert_hold_keeps(NO_EVENT_TIME, 70, false);
}

#[test]
fn a_manifest_holds_no_personal_time() {
    let (node, now) = late_refund(Timestamps {
        event_time: None,
        are_personal: true,
    });
    let day_of_decision = (now - DAY * 30).strftime("%Y-%m-%d").to_string();

    for path in node.store.paths("manifests/") {
        let manifest = json!(node.manifest(&path)).to_string();
        assert!(!manifest.contains(&day_of_decision), "{manifest}");
    }
}

#[test]
fn the_deletion_of_rows_that_are_held_by_their_event_time_is_found() {
    let (mut node, now) = late_refund(NO_EVENT_TIME);
    node.container("b").refunds(2..3);
    node.once();
    node.hold("case", now - DAY * 31, now - DAY * 29, &[]);
    node.days_pass(100);
    node.expire();
    assert_eq!(node.stored_refunds(), [1]);

    node.store.remove_under("tables/");

    assert_eq!(node.problems(), [Problem::Missing]);
}

#[test]
fn an_expiry_entry_that_is_dated_ahead_outranks_no_later_hold() {
    let (node, now) = late_refund(NO_EVENT_TIME);
    node.forge_ledger_entry(Action::Expiry(empty_expiry()), now + DAY * 3650);
    node.hold("case", now - DAY, now + DAY, &[]);
    node.days_pass(100);

    node.store.remove_under("tables/");

    assert_eq!(node.problems(), [Problem::Missing]);
}

#[test]
fn a_chain_cannot_pass_as_expired_under_a_hold() {
    // The hold is the older by its date. In the ledger it comes before the expiry, or after it.
    for place_of_hold in [0, 1] {
        let (node, now) = late_refund(NO_EVENT_TIME);
        node.days_pass(100);
        node.expire();

        let mut entries = node.ledger_entries();
        let placing = LedgerEntry {
            action: Action::Hold(hold("case", now - DAY, now + DAY, &[])),
            written: now,
            ..entries[0].clone()
        };
        entries.insert(place_of_hold, placing);
        entries[0].sequence = Sequence(0);
        entries[1].sequence = Sequence(1);
        node.forge_ledger(entries);

        assert_eq!(node.problems(), [Problem::EarlyExpiry]);
    }
}

#[test]
fn held_rows_are_not_reported_as_expired() {
    const MOMENT: SignedDuration = SignedDuration::from_secs(5);
    let mut node = Node::new();
    let held_day = node.now();
    let next_day = held_day + DAY;
    for day in 0..2 {
        let mut writer = node.neighbour(&format!("node-{day}"));
        writer.start();
        let mut pod = writer.container(&format!("p{day}"));
        pod.refunds(day..day + 1);
        writer.run_for(5);
        pod.delete();
        writer.run_for(5);
        writer.stop();
        node.days_pass(1);
    }

    node.hold("case", held_day - DAY / 2, held_day + DAY / 2, &[REFUNDS]);
    node.days_pass(100);
    node.expire();
    node.once();

    let held = node.completeness(REFUNDS, Some(held_day), Some(held_day + MOMENT));
    assert_eq!(held.verdict(), CompletenessVerdict::Whole);
    let not_held = node.completeness(REFUNDS, Some(next_day), Some(next_day + MOMENT));
    assert_eq!(not_held.expired.len(), 1);

    // A recipe's SQL can read further than its window.
    let session = node.session();
    node.answer_in(&session, "select n from shop_refund_v1");
    let window = refunds_in(Some(held_day), Some(held_day + MOMENT));
    assert!(session.completeness(vec![window]).expired.is_empty());
}

#[test]
fn a_line_with_a_wild_time_is_held_and_reported_by_when_it_arrived() {
    for wild in ["1970-01-01T00:00:01Z", "2099-01-01T00:00:00Z"] {
        let mut node = Node::new();
        let start = node.now();
        let mut pod = node.container("a");

        for line in [refund_with(1, ""), refund_with(2, ",broken")] {
            pod.write(format!("{wild} stdout F {line}\n"));
        }
        node.once();

        let completeness = node.completeness(REFUNDS, Some(start), Some(node.now()));
        assert_eq!(completeness.rejected.len(), 1);

        node.hold("case", start - DAY, start + DAY, &[]);
        node.days_pass(100);
        node.expire();

        assert_eq!(node.stored_refunds(), [1]);
    }
}

#[test]
fn lost_rows_are_a_gap_where_their_events_happened() {
    let (node, now) = late_refund(BY_DECISION);

    node.store.remove(&node.store.paths("tables/")[0]);
    node.acknowledge_everything();

    let gaps_until = |to| node.completeness(REFUNDS, None, Some(to)).gaps;
    assert_eq!(gaps_until(now - DAY * 29).len(), 1);
    assert_eq!(gaps_until(now - DAY * 31).len(), 0);
}

#[test]
fn rows_that_conflict_are_reported_where_their_events_happened() {
    let (mut node, now) = late_refund(BY_DECISION);
    node.schema("shop.refund.v1").unique = vec!["n".into()];
    let mut pod = node.container("b");

    for decided in [now - DAY * 40, now - DAY * 41] {
        pod.print(refund_with(2, &format!(r#","decided":"{decided}""#)));
    }
    node.once();

    let session = node.session();
    let conflicts_until = |to| block_on(session.conflicts(&[refunds_in(None, Some(to))])).unwrap();
    assert_eq!(conflicts_until(now - DAY * 39).len(), 1);
    assert_eq!(conflicts_until(now - DAY * 42).len(), 0);
}

#[test]
fn a_hold_on_an_unknown_table_is_refused() {
    let (node, now) = late_refund(NO_EVENT_TIME);
    let misspelt = hold("case", now, now, &["shop_refunds_v1"]);

    let error = block_on(node.maintainer().place(misspelt, &unwatched())).unwrap_err();

    assert!(error.to_string().contains("did you mean `shop_refund_v1`"));
    assert!(node.ledger_entries().is_empty());
}

#[test]
fn each_object_gets_the_stores_hold_by_its_own_lock_and_a_refusal_is_an_error() {
    let (node, now) = late_refund(NO_EVENT_TIME);
    let mut unlocked = node.neighbour("z");
    unlocked.config.approved.policy.lock = LockMode::None;
    unlocked.container("b").refunds(2..3);
    unlocked.once();
    let [locked_object, unlocked_object] = node.store.paths("tables/").try_into().unwrap();

    node.hold("case", now - DAY, now + DAY, &[]);

    let held = node.store.held.lock().unwrap().clone().unwrap();
    assert!(held.contains(&locked_object));
    assert!(!held.contains(&unlocked_object));

    *node.store.held.lock().unwrap() = None;
    let other = hold("other", now, now + DAY, &[]);

    assert!(block_on(node.maintainer().place(other, &unwatched())).is_err());
}

#[test]
fn a_hold_that_is_placed_while_expire_deletes_stops_it() {
    let (node, printed) = late_refund(NO_EVENT_TIME);
    node.days_pass(4000);
    let manifests = node.store.paths("manifests/2");

    let other_maintainer = node.maintainer();
    let case = hold("case", printed - DAY, printed + DAY, &[]);
    let place = move || {
        block_on(other_maintainer.place(case, &unwatched())).unwrap();
    };
    *node.store.after_delete.lock().unwrap() = Some(Box::new(place));

    let outcome = block_on(node.maintainer().expire(ExpiryMode::Delete, &unwatched()));

    assert!(matches!(outcome, Err(MaintainError::ChangedMeanwhile)));
    assert_eq!(node.store.paths("manifests/2"), manifests);
    assert_eq!(node.findings(), []);
}
