//! Admission agrees with a plain serde_json reading of the shop's schemas, however a record is written or chunked.

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};

use crate::rig::{Node, REFUNDS, REJECTIONS};

fn any_value() -> impl Strategy<Value = Value> {
    let likely = json!([
        null,
        true,
        0,
        7,
        -1,
        1.5,
        "",
        "approved",
        "u-1",
        "u-",
        "é/😀",
        "a=+",
        "audit",
        "shop.refund.v1",
        "\"audit_schema\""
    ]);
    prop::sample::select(likely.as_array().unwrap().clone()).prop_recursive(2, 6, 3, |inner| {
        let key = prop::sample::select(vec!["id", "n", "audit_schema", "x"]);
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map(key, inner, 0..3).prop_map(|map| json!(map))
        ]
    })
}

/// A clean record, with some keys removed, replaced or added.
fn any_record() -> impl Strategy<Value = Map<String, Value>> {
    let keys = vec![
        "log_stream",
        "audit_schema",
        "n",
        "actor",
        "outcome",
        "cents",
        "tags",
        "msg",
        "customer_note",
        "actor.id",
        "é",
        "",
    ];
    prop::collection::vec(
        (
            prop::sample::select(keys),
            prop::option::weighted(0.8, any_value()),
        ),
        0..5,
    )
    .prop_map(|changes| {
        let mut record: Map<_, _> = serde_json::from_str(&crate::rig::refund(5)).unwrap();
        for (key, value) in changes {
            record.remove(key);
            record.extend(value.map(|value| (key.to_owned(), value)));
        }
        record
    })
}

/// `None` for noise, a rejection's reason, or a row's columns.
fn reference(record: &Map<String, Value>) -> Option<Value> {
    let get = |key: &str| record.get(key).unwrap_or(&Value::Null);
    match (
        record.get("audit_schema")?.as_str(),
        get("log_stream") == "audit",
        get("n"),
    ) {
        (Some("shop.refund.v1"), true, n) if n.is_i64() => {}
        (Some("shop.refund.v1"), true, n) => {
            return Some(json!(if n.is_null() {
                "missing_field"
            } else {
                "invalid_field"
            }));
        }
        (Some("shop.refund.v1"), ..) => return Some(json!("mismatch")),
        _ => return Some(json!("unknown_schema")),
    }
    let is_text = |value: &Value, passes: fn(&str) -> bool| {
        value
            .as_str()
            .is_some_and(|text| text.is_empty() || passes(text))
    };
    let is_tag = |tag: &Value| {
        is_text(tag, |text| {
            text.len() <= 8
                && text
                    .chars()
                    .all(|c| c.is_ascii_lowercase() || "=+".contains(c))
        })
    };
    let actor = get("actor");
    let clerk = if actor.is_object() {
        &actor["id"]
    } else {
        actor
    };
    let checks = [
        (
            "clerk",
            clerk,
            actor.is_object()
                && is_text(clerk, |text| {
                    text.strip_prefix("u-")
                        .is_some_and(|n| n.parse::<u32>().is_ok())
                }),
        ),
        (
            "outcome",
            get("outcome"),
            is_text(get("outcome"), |text| {
                ["approved", "declined"].contains(&text)
            }),
        ),
        ("cents", get("cents"), get("cents").is_u64()),
        (
            "tags",
            get("tags"),
            get("tags")
                .as_array()
                .is_some_and(|tags| tags.len() <= 2 && tags.iter().all(is_tag)),
        ),
    ];
    let withheld = checks
        .iter()
        .filter(|(_, value, passes)| !passes && !value.is_null())
        .map(|(name, ..)| *name);
    let withheld: Vec<_> = withheld
        .chain(
            record
                .contains_key("customer_note")
                .then_some("customer_note"),
        )
        .collect();
    let inner = actor
        .as_object()
        .map_or(0, |actor| actor.keys().filter(|key| *key != "id").count());
    let unknown = inner
        + ["actor.id", "é", ""]
            .iter()
            .filter(|key| record.contains_key(**key))
            .count();
    let [clerk, outcome, cents, tags] = checks.map(|(_, value, passes)| passes.then_some(value));
    Some(json!([
        get("n"),
        clerk,
        outcome,
        cents,
        tags,
        withheld,
        unknown
    ]))
}

fn write(value: &Value, random: &mut Rng) -> String {
    let text = match value {
        Value::String(text) => {
            let spell = |c: char| match random.u32(..12) {
                0 => c
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}"))
                    .collect(),
                1 => c
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04X}"))
                    .collect(),
                2..8 if c == '/' => "\\/".to_owned(),
                _ if c == '"' => "\\\"".to_owned(),
                _ => c.to_string(),
            };
            format!("\"{}\"", text.chars().map(spell).collect::<String>())
        }
        Value::Array(items) => {
            format!(
                "[{}]",
                items
                    .iter()
                    .map(|item| write(item, random))
                    .collect::<Vec<_>>()
                    .join(",")
            )
        }
        Value::Object(map) => {
            let mut members: Vec<_> = map
                .iter()
                .map(|(key, value)| {
                    format!("{}:{}", write(&json!(key), random), write(value, random))
                })
                .collect();
            random.shuffle(&mut members);
            format!("{{{}}}", members.join(","))
        }
        other => other.to_string(),
    };
    let mut space = || ["", "", "", " ", "\t ", "\r"][random.usize(..6)];
    format!("{}{text}{}", space(), space())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 200, ..ProptestConfig::default() })]

    #[test]
    fn the_verdict_depends_on_meaning_alone(records in prop::collection::vec(any_record(), 1..60), seed: u64) {
        let (mut node, mut random) = (Node::new(), Rng::with_seed(seed));
        let mut pod = node.container("a");
        for record in &records {
            let line = if random.bool() { write(&json!(record), &mut random) } else { json!(record).to_string() };
            let mut rest = line.as_bytes();
            while random.u32(..3) == 0 {
                pod.frame("stdout P", rest.split_off(..random.usize(..=rest.len())).unwrap());
            }
            pod.print(rest);
        }
        node.once();
        let columns = ["n", "clerk", "outcome", "cents", "tags", "sink_withheld", "sink_unknown_fields"];
        let mut rows = [node.store.rows(REFUNDS), node.store.rows(REJECTIONS)].concat();
        rows.sort_by_key(|row| row["sink_offset"].as_u64());
        let found = rows.iter().map(|row| row.get("reason").cloned().unwrap_or_else(|| json!(columns.map(|name| &row[name]))));
        prop_assert_eq!(found.collect::<Vec<_>>(), records.iter().filter_map(reference).collect::<Vec<_>>());
    }
}
