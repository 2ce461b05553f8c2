//! The verdict table, row by row.

use std::sync::Arc;

use auditsink::admit::{Admitter, PseudonymKey, RawLine};
use auditsink::display::{Row, to_json};
use auditsink::policy::Policy;
use auditsink::provenance::{LogId, Origin, Place};
use auditsink::review::examples::{Fate, fate};
use serde_json::json;

use crate::rig::{Node, REJECTIONS, SECRET, SHOP, login, noise, refund, refund_with};

pub fn bound() -> [String; 2] {
    ["shop.refund.v1", "shop.login.v1"].map(String::from)
}

fn judge(line: &str) -> Fate {
    fate(
        &mut Admitter::new(&SHOP.policy, &SHOP.settings, None).unwrap(),
        &bound(),
        line.as_bytes(),
    )
}

fn stored(withheld: &[&str], unknown: u64) -> Fate {
    Fate::Stored {
        schema: "shop.refund.v1".into(),
        withheld: withheld.iter().map(|name| name.to_string()).collect(),
        unknown,
    }
}

fn row(policy: &Policy, key: Option<&PseudonymKey>, line: &str) -> Row {
    let mut admitter = Admitter::new(policy, &SHOP.settings, key).unwrap();
    let (gate, log) = (
        admitter.gate(&bound()),
        Arc::new(LogId {
            origin: Origin::Node,
            file: None,
        }),
    );
    admitter.admit(
        gate,
        RawLine::new(line.as_bytes()),
        Place {
            log: &log,
            offset: 0,
            time: Default::default(),
        },
    );
    to_json(admitter.take()[0].rows()).remove(0)
}

#[test]
fn a_line_with_no_marker_at_the_top_level_is_noise() {
    let (nested, quoted) = (
        format!(r#"{{"inner":{}}}"#, refund(1)),
        json!({"msg": refund(1)}).to_string(),
    );
    for line in [
        "",
        "plain text",
        &noise(),
        &nested,
        &quoted,
        &format!("INFO {}", refund(1)),
        &format!("[{}]", refund(1)),
        r#"{"cut"#,
    ] {
        assert_eq!(judge(line), Fate::Noise, "{line}");
    }
}

#[test]
fn a_bad_key_or_value_costs_only_itself() {
    let cases = [
        (r#","level":"info","msg":{"any":["thing"]}"#, stored(&[], 0)),
        (r#","outcome":"","cents":null,"tags":[]"#, stored(&[], 0)),
        (r#","customer_note":null"#, stored(&["customer_note"], 0)),
        (
            r#","a":1,"b":{"c":2,"d":3},"actor":{"id":"u-1","name":"x"}"#,
            stored(&[], 3),
        ),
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
        (
            r#","actor":{"id":"u-123456789012345"}"#,
            stored(&["clerk"], 0),
        ),
        (r#","actor":{"id":"u-1\n"}"#, stored(&["clerk"], 0)),
        (r#","tags":["a","b","c"]"#, stored(&["tags"], 0)),
        (r#","outcome":"\ud800""#, stored(&["outcome"], 0)),
    ];
    for (more, expected) in cases {
        assert_eq!(judge(&refund_with(1, more)), expected, "{more}");
    }
    let row = row(
        &SHOP.policy,
        None,
        &refund_with(1, r#","outcome":"","cents":"x","tags":["a","B"]"#),
    );
    assert_eq!(
        json!([row["outcome"], row["cents"], row["tags"], row["clerk"]]),
        json!(["", null, null, null])
    );
}

#[test]
fn what_cannot_be_identified_is_rejected() {
    let nested = |depth: usize| {
        refund_with(
            1,
            &format!(r#","msg":{}{}"#, "[".repeat(depth), "]".repeat(depth)),
        )
    };
    let cases = [
        (refund(1).replace(r#""n":1,"#, ""), "missing_field"),
        (refund(1).replace(r#""n":1"#, r#""n":"1""#), "invalid_field"),
        (refund(1).replace("v1", "v2"), "unknown_schema"),
        (refund(1).replace(r#""audit","#, r#""debug","#), "mismatch"),
        (refund(1).replace('}', ""), "malformed"),
        (refund(1) + " trailing", "malformed"),
        (refund_with(1, r#","\u006e":2"#), "repeated_key"),
        (login(1).replace("true", "1"), "invalid_field"),
        (login(1).replace("ok", "other"), "unknown_key"),
        (nested(64), "too_deep"),
        (nested(100_000), "too_deep"),
        ("x".repeat((1 << 20) + 1), "too_long"),
    ];
    for (line, reason) in cases {
        assert_eq!(judge(&line), Fate::Rejected(reason.into()), "{line:.200}");
    }
    assert_eq!(judge(&nested(63)), stored(&[], 0));
}

#[test]
fn a_flood_of_rejections_is_folded_and_counted_exactly() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    (0..5000).for_each(|n| _ = pod.print(refund(n).replace("shop.refund.v1", SECRET)));
    node.once();
    let rows = node.store.rows(REJECTIONS);
    assert_eq!(
        rows.iter()
            .map(|row| row["count"].as_u64().unwrap())
            .sum::<u64>(),
        5000
    );
    assert!(rows.len() <= 65 && rows.iter().all(|row| row["schema"].is_null()));
}

#[test]
fn a_pseudonym_joins_under_one_key_and_needs_one() {
    let mut policy = SHOP.policy.clone();
    policy.schemas.get_mut("shop.refund.v1").unwrap().fields[1].pseudonym = true;
    assert!(Admitter::new(&policy, &SHOP.settings, None).is_err());
    let [key, rotated] = [b'a', b'b'].map(|byte| PseudonymKey::new(&[byte; 32]).unwrap());
    let clerk = |key, n| row(&policy, Some(key), &refund(n))["clerk"].clone();
    assert_eq!(
        [clerk(&key, 1), clerk(&key, 8)],
        [key.pseudonym("u-1"), key.pseudonym("u-1")]
    );
    assert!(![clerk(&key, 2), clerk(&rotated, 1), json!("u-1")].contains(&clerk(&key, 1)));
}
