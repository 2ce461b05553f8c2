//! Admission agrees with a plain serde_json reading of the shop's schemas, however a record is
//! written or chunked.

use auditsink::display::Row;
use fastrand::Rng;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};

use crate::rig::logs::Container;
use crate::rig::{Node, REFUNDS, REJECTIONS, refund};

type JsonObject = Map<String, Value>;

/// The keys at the top of a record that the refunds' schema does not know.
const UNKNOWN_KEYS: [&str; 3] = ["actor.id", "é", ""];

/// Small JSON values, most of which some field of a refund would nearly accept.
fn any_value() -> impl Strategy<Value = Value> {
    let leaves = vec![
        json!(null),
        json!(true),
        json!(0),
        json!(7),
        json!(-1),
        json!(1.5),
        json!(7.0),
        json!(["a", "B", null, "b", "c"]),
        json!(""),
        json!("approved"),
        json!("u-1"),
        json!("u-"),
        json!("é/😀"),
        json!("a=+"),
        json!("audit"),
        json!("shop.refund.v1"),
        json!("\"audit_schema\""),
    ];
    select(leaves).prop_recursive(2, 6, 3, |inner| {
        let key = select(vec!["id", "n", "audit_schema", "x"]);
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(key, inner, 0..3).prop_map(|map| json!(map))
        ]
    })
}

/// A valid refund, with some keys removed, replaced or added.
fn any_record() -> impl Strategy<Value = JsonObject> {
    let mut keys = vec![
        "log_stream",
        "audit_schema",
        "n",
        "actor",
        "outcome",
        "cents",
        "tags",
        "msg",
        "customer_note",
    ];
    keys.extend(UNKNOWN_KEYS);
    let change = (select(keys), prop::option::weighted(0.8, any_value()));

    vec(change, 0..5).prop_map(|changes| {
        let mut record: JsonObject = serde_json::from_str(&refund(5)).unwrap();
        for (key, value) in changes {
            record.remove(key);
            if let Some(value) = value {
                record.insert(key.to_owned(), value);
            }
        }
        record
    })
}

/// What the archive holds for a line that is not noise.
#[derive(Debug, PartialEq)]
enum Archived {
    /// A rejection, by its reason.
    Rejection(String),
    /// A row, by an object with the columns that depend on the line's text.
    Row(Value),
}

impl Archived {
    fn from_stored(row: &Row) -> Self {
        if let Some(reason) = row.get("reason") {
            return Self::Rejection(reason.as_str().unwrap().to_owned());
        }
        Self::Row(json!({
            "n": row["n"],
            "clerk": row["clerk"],
            "outcome": row["outcome"],
            "cents": row["cents"],
            "tags": row["tags"],
            "sink_withheld": row["sink_withheld"],
            "sink_unknown_fields": row["sink_unknown_fields"],
        }))
    }
}

/// The reference: what a record should give, or `None` if it is noise.
fn expected(record: &JsonObject) -> Option<Archived> {
    if !record.contains_key("audit_schema") {
        return None;
    }

    let record = json!(record);
    Some(match reason_to_reject(&record) {
        Some(reason) => Archived::Rejection(reason.to_owned()),
        None => Archived::Row(expected_row(&record)),
    })
}

fn reason_to_reject(record: &Value) -> Option<&'static str> {
    if record["audit_schema"] != "shop.refund.v1" {
        Some("unknown_schema")
    } else if record["log_stream"] != "audit" {
        Some("mismatch")
    } else if record["n"].is_null() {
        Some("missing_field")
    } else if whole_number(&record["n"]).is_none() {
        Some("invalid_field")
    } else {
        None
    }
}

/// The number, however it is spelt, if it has no fraction.
fn whole_number(value: &Value) -> Option<Value> {
    let number = value.as_f64().filter(|number| number.fract() == 0.0)?;
    Some(json!(number as i64))
}

fn expected_row(record: &Value) -> Value {
    let n = whole_number(&record["n"]);
    let mut row = json!({"n": n, "sink_unknown_fields": unknown_keys(record)});
    let mut withheld = Vec::new();
    let mut admit = |column: &'static str, value: &Value, passes: fn(&Value) -> bool| {
        if passes(value) {
            row[column] = value.clone();
        } else {
            row[column] = Value::Null;
            if !value.is_null() {
                withheld.push(column);
            }
        }
    };

    let actor = &record["actor"];
    if actor.is_object() {
        admit("clerk", &actor["id"], is_clerk);
    } else {
        admit("clerk", actor, |_| false);
    }
    admit("outcome", &record["outcome"], is_outcome);
    let cents = &record["cents"];
    admit(
        "cents",
        &whole_number(cents).unwrap_or(cents.clone()),
        Value::is_u64,
    );

    let (tags, has_lost_tags) = expected_tags(&record["tags"]);
    row["tags"] = tags;
    if has_lost_tags {
        withheld.push("tags");
    }

    if record.get("customer_note").is_some() {
        withheld.push("customer_note");
    }
    row["sink_withheld"] = json!(withheld);
    row
}

fn unknown_keys(record: &Value) -> usize {
    let at_the_top = UNKNOWN_KEYS.iter().filter(|key| record.get(key).is_some());
    let mut count = at_the_top.count();
    if let Some(actor) = record["actor"].as_object() {
        count += actor.keys().filter(|key| *key != "id").count();
    }
    count
}

/// An empty text passes every type of text.
fn is_text(value: &Value, passes: fn(&str) -> bool) -> bool {
    match value.as_str() {
        Some(text) => text.is_empty() || passes(text),
        None => false,
    }
}

fn is_clerk(value: &Value) -> bool {
    is_text(value, |text| {
        let number = text.strip_prefix("u-");
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    })
}

fn is_outcome(value: &Value) -> bool {
    is_text(value, |text| matches!(text, "approved" | "declined"))
}

fn is_tag(value: &Value) -> bool {
    is_text(value, |text| {
        text.len() <= 8 && text.chars().all(|c| matches!(c, 'a'..='z' | '=' | '+'))
    })
}

/// The first two good tags, and whether anything else was there.
fn expected_tags(value: &Value) -> (Value, bool) {
    let Some(items) = value.as_array() else {
        return (Value::Null, !value.is_null());
    };
    let given = items.iter().filter(|item| !item.is_null()).count();
    let kept: Vec<_> = items.iter().filter(|item| is_tag(item)).take(2).collect();

    if kept.is_empty() && given > 0 {
        return (Value::Null, true);
    }
    (json!(kept), kept.len() < given)
}

/// Writes a value as JSON, with random spacing, key order and escapes.
fn spell(value: &Value, random: &mut Rng) -> String {
    const SPACES: [&str; 6] = ["", "", "", " ", "\t ", "\r"];
    let text = match value {
        Value::String(text) => {
            let letters: String = text.chars().map(|c| spell_char(c, random)).collect();
            format!("\"{letters}\"")
        }
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| spell(item, random)).collect();
            format!("[{}]", items.join(","))
        }
        Value::Object(map) => {
            let mut members = Vec::new();
            for (key, value) in map {
                let key = spell(&json!(key), random);
                let value = spell(value, random);
                members.push(format!("{key}:{value}"));
            }
            members.extend(blemishes(map, random));
            random.shuffle(&mut members);
            format!("{{{}}}", members.join(","))
        }
        other => other.to_string(),
    };

    let before = SPACES[random.usize(..SPACES.len())];
    let after = SPACES[random.usize(..SPACES.len())];
    format!("{before}{text}{after}")
}

/// Further members that must cost a record nothing: its number again, and bad values under the key
/// that it ignores.
fn blemishes(object: &JsonObject, random: &mut Rng) -> Vec<String> {
    let mut members = Vec::new();
    if object.contains_key("log_stream") {
        if let Some(n) = object.get("n").filter(|_| random.bool()) {
            members.push(format!("\"n\":{}", spell(n, random)));
        }
        for value in ["NaN", "[-Infinity]", r#""\q\ud800""#, r#"{"\x":"\u12"}"#] {
            if random.u32(..4) == 0 {
                members.push(format!("\"msg\":{value}"));
            }
        }
    }
    members
}

fn spell_char(c: char, random: &mut Rng) -> String {
    let mut buffer = [0; 2];
    let units = c.encode_utf16(&mut buffer).iter();
    match random.u32(..12) {
        0 => units.map(|unit| format!("\\u{unit:04x}")).collect(),
        1 => units.map(|unit| format!("\\u{unit:04X}")).collect(),
        2..8 if c == '/' => "\\/".to_owned(),
        _ if c == '"' => "\\\"".to_owned(),
        _ => c.to_string(),
    }
}

/// Prints a record, plainly or in a random spelling, and in random chunks.
fn print_anyhow(pod: &mut Container, record: &JsonObject, random: &mut Rng) {
    let line = if random.bool() {
        spell(&json!(record), random)
    } else {
        json!(record).to_string()
    };

    let mut rest = line.as_bytes();
    while random.u32(..3) == 0 {
        let (chunk, after) = rest.split_at(random.usize(..=rest.len()));
        pod.frame("stdout P", chunk);
        rest = after;
    }
    pod.print(rest);
}

/// What an agent archives for these records, in the order in which they were printed.
fn archived(records: &[JsonObject], seed: u64) -> Vec<Archived> {
    let mut node = Node::new();
    let mut random = Rng::with_seed(seed);
    let mut pod = node.container("a");
    for record in records {
        print_anyhow(&mut pod, record, &mut random);
    }
    node.once();

    let mut rows = [node.store.rows(REFUNDS), node.store.rows(REJECTIONS)].concat();
    rows.sort_by_key(|row| row["sink_offset"].as_u64());
    rows.iter().map(Archived::from_stored).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_verdict_depends_on_meaning_alone(records in vec(any_record(), 1..60), seed: u64) {
        let reference: Vec<_> = records.iter().filter_map(expected).collect();

        prop_assert_eq!(archived(&records, seed), reference);
    }
}
