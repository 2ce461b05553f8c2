//! The verdict table, row by row.

use std::sync::Arc;

use auditsink::admit::{Admitter, PseudonymKey, RawLine};
use auditsink::display::{Row, to_json};
use auditsink::policy::Policy;
use auditsink::provenance::{LogId, Origin, Place};
use auditsink::review::examples::{Fate, fate};
use serde_json::{Value, json};

use crate::rig::{Node, REJECTIONS, SECRET, SHOP, login, noise, numbers, refund, refund_with};

/// The schemas that the shop's containers are bound to.
fn bound_schemas() -> [String; 2] {
    ["shop.refund.v1", "shop.login.v1"].map(String::from)
}

/// What the shop's policy makes of a line.
fn judge(line: &str) -> Fate {
    let mut admitter = Admitter::new(&SHOP.policy, &SHOP.settings, None).unwrap();
    fate(&mut admitter, &bound_schemas(), line.as_bytes())
}

/// The fate of a refund that is stored without these fields, and that had so many unknown keys.
fn stored(withheld: &[&str], unknown: u64) -> Fate {
    Fate::Stored {
        schema: "shop.refund.v1".into(),
        withheld: withheld.iter().map(|name| name.to_string()).collect(),
        unknown,
    }
}

/// The row that a policy makes of a line.
fn admitted_row(policy: &Policy, key: Option<&PseudonymKey>, line: &str) -> Row {
    let mut admitter = Admitter::new(policy, &SHOP.settings, key).unwrap();
    let gate = admitter.gate(&bound_schemas());
    let log = Arc::new(LogId {
        origin: Origin::Node,
        file: None,
    });
    let place = Place {
        log: &log,
        offset: 0,
        time: Default::default(),
    };

    admitter.admit(gate, RawLine::new(line.as_bytes()), place);
    to_json(admitter.take_rows()[0].rows()).remove(0)
}

/// A refund with arrays nested this deep under a key that no schema names.
fn nested_refund(depth: usize) -> String {
    let arrays = "[".repeat(depth) + &"]".repeat(depth);
    refund_with(1, &format!(r#","other":{arrays}"#))
}

#[test]
fn a_line_with_no_marker_at_the_top_level_is_noise() {
    let record = refund(1);
    let lines = [
        "",
        "plain text",
        &noise(),
        &format!(r#"{{"inner":{record}}}"#),
        &json!({"msg": record}).to_string(),
        r#"{"cut"#,
    ];

    for line in lines {
        assert_eq!(judge(line), Fate::Noise, "{line}");
    }
}

#[test]
fn a_bad_key_or_value_costs_only_itself() {
    let unknown_keys = r#","a":1,"b":{"c":2,"d":3},"actor":{"id":"u-1","name":"x"}"#;
    let long_clerk = r#","actor":{"id":"u-123456789012345"}"#;
    let cases = [
        (r#","level":"info","msg":{"any":["thing"]}"#, stored(&[], 0)),
        (r#","outcome":"","cents":null,"tags":[]"#, stored(&[], 0)),
        (r#","customer_note":null"#, stored(&["customer_note"], 0)),
        (unknown_keys, stored(&[], 3)),
        (
            r#","outcome":"Approved","cents":-1"#,
            stored(&["cents", "outcome"], 0),
        ),
        (
            r#","outcome":7,"cents":"7""#,
            stored(&["cents", "outcome"], 0),
        ),
        (
            r#","cents":1.5,"actor":"u-1""#,
            stored(&["cents", "clerk"], 0),
        ),
        (r#","cents":9223372036854775808"#, stored(&["cents"], 0)),
        (long_clerk, stored(&["clerk"], 0)),
        (r#","actor":{"id":"u-1\n"}"#, stored(&["clerk"], 0)),
        (r#","tags":["a","b","c"]"#, stored(&["tags"], 0)),
        (r#","outcome":"\ud800""#, stored(&["outcome"], 0)),
    ];

    for (more, expected) in cases {
        assert_eq!(judge(&refund_with(1, more)), expected, "{more}");
    }
}

#[test]
fn a_withheld_or_absent_value_is_null_and_an_empty_text_is_kept() {
    let line = refund_with(1, r#","outcome":"","cents":"x","tags":["a","B"]"#);

    let row = admitted_row(&SHOP.policy, None, &line);

    assert_eq!(row["outcome"], "");
    assert_eq!(row["cents"], Value::Null);
    assert_eq!(row["tags"], json!(["a"]));
    assert_eq!(row["clerk"], Value::Null);
}

#[test]
fn what_cannot_be_identified_is_rejected() {
    let cases = [
        (refund(1).replace(r#""n":1,"#, ""), "missing_field"),
        (refund(1).replace(r#""n":1"#, r#""n":"1""#), "invalid_field"),
        (refund(1).replace("v1", "v2"), "unknown_schema"),
        (refund(1).replace(r#""audit","#, r#""debug","#), "mismatch"),
        (refund(1).replace('}', ""), "malformed"),
        (refund(1) + " trailing", "malformed"),
        (format!("INFO {}", refund(1)), "prefixed"),
        (format!("[{}]", refund(1)), "prefixed"),
        (refund_with(1, r#","\u006e":2"#), "repeated_key"),
        (login(1).replace("true", "1"), "invalid_field"),
        (login(1).replace("ok", "other"), "unknown_key"),
        (nested_refund(64), "too_deep"),
        (nested_refund(100_000), "too_deep"),
        ("x".repeat((8 << 20) + 1), "too_long"),
    ];

    for (line, reason) in cases {
        assert_eq!(judge(&line), Fate::Rejected(reason.into()), "{line:.200}");
    }
    assert_eq!(judge(&nested_refund(63)), stored(&[], 1));
}

#[test]
fn a_flood_of_rejections_is_folded_and_counted_exactly() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    for n in 0..5000 {
        pod.print(refund(n).replace("shop.refund.v1", SECRET));
    }

    node.once();

    let rows = node.store.rows(REJECTIONS);
    assert_eq!(numbers(&rows, "count").iter().sum::<u64>(), 5000);
    assert!(rows.len() <= 65);
    for row in &rows {
        assert_eq!(row["schema"], Value::Null);
    }
}

/// The shop's policy, with the clerk stored as a pseudonym.
fn policy_with_pseudonym() -> Policy {
    let mut policy = SHOP.policy.clone();
    let refunds = policy.schemas.get_mut("shop.refund.v1").unwrap();
    refunds.fields[1].pseudonym = true;
    policy
}

#[test]
fn a_pseudonym_needs_a_key() {
    assert!(Admitter::new(&policy_with_pseudonym(), &SHOP.settings, None).is_err());
}

#[test]
fn a_pseudonym_joins_under_one_key() {
    let policy = policy_with_pseudonym();
    let key = PseudonymKey::new(&[b'a'; 32]).unwrap();
    let other_key = PseudonymKey::new(&[b'b'; 32]).unwrap();
    let clerk = |key, n| admitted_row(&policy, Some(key), &refund(n))["clerk"].clone();

    // Clerk u-1 decided refunds 1 and 8, and u-2 decided refund 2.
    let pseudonym = clerk(&key, 1);

    assert_eq!(pseudonym, key.pseudonym("u-1"));
    assert_eq!(pseudonym, clerk(&key, 8));
    assert_ne!(pseudonym, clerk(&key, 2));
    assert_ne!(pseudonym, clerk(&other_key, 1));
    assert_ne!(pseudonym, "u-1");
}
