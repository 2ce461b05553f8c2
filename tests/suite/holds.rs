//! A legal hold keeps what it was meant to.

use auditsink::catalog::Problem;
use auditsink::clock::Window;
use auditsink::completeness::{Scope, Verdict};
use auditsink::format::ids::Sequence;
use auditsink::format::ledger_entry::{Action, Expiry, Hold};
use auditsink::policy::{Field, FieldType, KeyPath, LockMode};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::rig::{Node, REFUNDS, block_on, numbers, refund_with};
use auditsink::progress::unwatched;

const DAY: SignedDuration = SignedDuration::from_hours(24);

/// One refund that is printed now, was `decided` 30 days ago and `ordered` 60 days ago.
fn late_refund(event_time: Option<&str>, is_personal: bool) -> (Node, Timestamp) {
    let mut node = Node::new();
    let now = node.now();
    let schema = node.schema("shop.refund.v1");
    schema.event_time = event_time.map(str::to_owned);
    for name in ["decided", "ordered"] {
        let field = Field::built_in(name, FieldType::Timestamp { unit: None }, "When.");
        schema.fields.push(Field {
            from: KeyPath(vec![name.to_owned()]),
            personal: is_personal,
            ..field
        });
    }
    node.container("a").print(refund_with(
        1,
        &format!(
            r#","decided":"{}","ordered":"{}""#,
            now - DAY * 30,
            now - DAY * 60
        ),
    ));
    node.once();
    (node, now)
}

#[test]
fn a_hold_goes_by_the_event_time_and_by_sink_time_and_by_any_timestamp_where_none_is_named() {
    let cases = [
        (Some("decided"), 30, true),
        (Some("decided"), 0, true),
        (Some("decided"), 60, false),
        (None, 60, true),
        (None, 70, false),
    ];
    for (event_time, days_ago, is_kept) in cases {
        // A personal time is not in the manifest, and is read from the object, as for the first release's objects.
        for (is_personal, compacts) in [(false, false), (false, true), (true, false), (true, true)]
        {
            let (node, now) = late_refund(event_time, is_personal);
            node.hold(
                "case",
                now - DAY * (days_ago + 1),
                now - DAY * (days_ago - 1),
                &[],
            );
            node.days_pass(2);
            if compacts {
                node.compact();
            }
            node.days_pass(100);
            node.expire(true);
            assert_eq!(node.problems(), []);
            assert_eq!(
                node.store.rows(REFUNDS).len(),
                usize::from(is_kept),
                "{event_time:?} {days_ago} {is_personal}"
            );
            if is_kept {
                let (rows, completeness) = node.answer("select n from shop_refund_v1");
                assert_eq!((rows, completeness.expired.len()), (json!([[1]]), 0));
            }
        }
    }
}

#[test]
fn a_manifest_holds_no_personal_time() {
    let (node, now) = late_refund(None, true);
    let day = (now - DAY * 30).to_string()[..10].to_owned();
    let manifests = node.store.paths("manifests/");
    assert!(
        manifests
            .iter()
            .all(|path| !json!(node.manifest(path)).to_string().contains(&day))
    );
}

#[test]
fn the_deletion_of_rows_that_are_held_by_their_event_time_is_found() {
    let (mut node, now) = late_refund(None, false);
    node.container("b").refunds(2..3);
    node.once();
    node.hold("case", now - DAY * 31, now - DAY * 29, &[]);
    node.days_pass(100);
    node.expire(true);
    assert_eq!(numbers(&node.store.rows(REFUNDS), "n"), [1]);
    node.store
        .objects()
        .retain(|path, _| !path.starts_with("tables/"));
    assert_eq!(node.problems(), [Problem::Missing]);
}

#[test]
fn an_expiry_record_that_is_dated_ahead_outranks_no_later_hold() {
    let (node, now) = late_refund(None, false);
    let expiry = Expiry {
        except: Vec::new(),
        chains: Default::default(),
        proof: None,
        tables: Default::default(),
        reports: None,
    };
    node.forge_record(Action::Expiry(expiry), now + DAY * 3650);
    node.hold("case", now - DAY, now + DAY, &[]);
    node.days_pass(100);
    node.store
        .objects()
        .retain(|path, _| !path.starts_with("tables/"));
    assert_eq!(node.problems(), [Problem::Missing]);
}

#[test]
fn a_chain_cannot_pass_as_expired_under_a_hold() {
    for is_dated_ahead in [false, true] {
        let (node, now) = late_refund(None, false);
        node.days_pass(100);
        node.expire(true);
        let mut records = node.records();
        let mut placing = records[0].clone();
        let hold = Hold {
            name: "case".into(),
            from: now - DAY,
            to: now + DAY,
            tables: Vec::new(),
            reason: "A claim".into(),
        };
        (placing.action, placing.written) = (Action::Hold(hold), now);
        records.insert(usize::from(is_dated_ahead), placing);
        (records[0].sequence, records[1].sequence) = (Sequence(0), Sequence(1));
        node.forge_records(records);
        assert_eq!(node.problems(), [Problem::EarlyExpiry]);
    }
}

#[test]
fn held_rows_are_not_reported_as_expired() {
    let mut node = Node::new();
    let first_day = node.now();
    for day in 0..2 {
        let mut each = node.neighbour(&format!("node-{day}"));
        each.start();
        let mut pod = each.container(&format!("p{day}"));
        pod.refunds(day..day + 1);
        each.run_for(5);
        pod.delete();
        each.run_for(5);
        each.stop();
        node.days_pass(1);
    }
    node.hold("case", first_day - DAY / 2, first_day + DAY / 2, &[REFUNDS]);
    node.days_pass(100);
    node.expire(true);
    node.once();
    let window = |from: Timestamp| {
        node.completeness(
            REFUNDS,
            Some(from),
            Some(from + SignedDuration::from_secs(5)),
        )
    };
    assert_eq!(window(first_day).verdict(), Verdict::Whole);
    assert_eq!(window(first_day + DAY).expired.len(), 1);

    // A recipe's SQL can read further than its window.
    let session = node.session();
    node.answer_in(&session, "select n from shop_refund_v1");
    let held = Window {
        from: Some(first_day),
        to: Some(first_day + SignedDuration::from_secs(5)),
    };
    assert!(
        session
            .completeness(vec![Scope {
                table: Some(REFUNDS.into()),
                window: held
            }])
            .expired
            .is_empty()
    );
}

#[test]
fn a_line_with_a_wild_time_is_held_and_reported_by_when_it_arrived() {
    for time in ["1970-01-01T00:00:01Z", "2099-01-01T00:00:00Z"] {
        let mut node = Node::new();
        let start = node.now();
        let mut pod = node.container("a");
        for line in [refund_with(1, ""), refund_with(2, ",broken")] {
            pod.write(format!("{time} stdout F {line}\n"));
        }
        node.once();
        assert_eq!(
            node.completeness(REFUNDS, Some(start), Some(node.now()))
                .rejected
                .len(),
            1
        );
        node.hold("case", start - DAY, start + DAY, &[]);
        node.days_pass(100);
        node.expire(true);
        assert_eq!(numbers(&node.store.rows(REFUNDS), "n"), [1]);
    }
}

#[test]
fn lost_rows_are_a_gap_where_their_events_happened() {
    let (node, now) = late_refund(Some("decided"), false);
    let object = node.store.paths("tables/").remove(0);
    node.store.objects().remove(&object);
    node.acknowledge_everything();
    let gaps = |days_ago| {
        node.completeness(REFUNDS, None, Some(now - DAY * days_ago))
            .gaps
            .len()
    };
    assert_eq!([gaps(29), gaps(31)], [1, 0]);
}

#[test]
fn rows_that_conflict_are_reported_where_their_events_happened() {
    let (mut node, now) = late_refund(Some("decided"), false);
    node.schema("shop.refund.v1").unique = vec!["n".into()];
    let mut pod = node.container("b");
    for days_ago in [40, 41] {
        pod.print(refund_with(
            2,
            &format!(r#","decided":"{}""#, now - DAY * days_ago),
        ));
    }
    node.once();
    let session = node.session();
    let conflicts = |days_ago| {
        let window = Window {
            from: None,
            to: Some(now - DAY * days_ago),
        };
        block_on(session.conflicts(&[Scope {
            table: Some(REFUNDS.into()),
            window,
        }]))
        .unwrap()
        .len()
    };
    assert_eq!([conflicts(39), conflicts(42)], [1, 0]);
}

#[test]
fn a_hold_on_an_unknown_table_is_refused() {
    let (node, now) = late_refund(None, false);
    let hold = Hold {
        name: "case".into(),
        from: now,
        to: now,
        tables: vec!["shop_refunds_v1".into()],
        reason: "A claim".into(),
    };
    let error = block_on(node.maintainer().place(hold, &unwatched())).unwrap_err();
    assert!(
        error.to_string().contains("did you mean `shop_refund_v1`") && node.records().is_empty()
    );
}

#[test]
fn each_object_gets_the_stores_hold_by_its_own_lock_and_a_refusal_is_an_error() {
    let (node, now) = late_refund(None, false);
    let mut unlocked = node.neighbour("z");
    unlocked.config.approved.policy.lock = LockMode::None;
    unlocked.container("b").refunds(2..3);
    unlocked.once();
    node.hold("case", now - DAY, now + DAY, &[]);
    let held = node.store.held.lock().unwrap().clone().unwrap();
    assert_eq!(
        Vec::from_iter(
            node.store
                .paths("tables/")
                .iter()
                .map(|path| held.contains(path))
        ),
        [true, false]
    );

    *node.store.held.lock().unwrap() = None;
    let hold = Hold {
        name: "other".into(),
        from: now,
        to: now + DAY,
        tables: Vec::new(),
        reason: "A claim".into(),
    };
    assert!(block_on(node.maintainer().place(hold, &unwatched())).is_err());
}
