//! What each format under `parse` yields, alone and inside the others.

use fastrand::Rng;
use serde_json::{Value, json};

use super::Trial;
use crate::rig::{Node, SECRET, Site};

#[test]
fn a_line_of_pairs_is_matched_and_checked_as_json_is() {
    let mut trial = Trial::new(
        "parse: [{format: pairs}]
match: {audit: t.v1, version: 2}
fields: {user: {type: name}, n: {type: int}, ok: {type: bool}}
ignore: [msg]
forbid: [note]",
    );

    trial.expect([
        (
            "audit=t.v1 version=2 user=\"Zo\\u00e9 Roux\" n=5 ok=true msg=\"n=6\"\r",
            json!({"user": "Zoé Roux", "n": 5, "ok": true}),
        ),
        (
            "audit=t.v1 version=2 n= x=1 note=y",
            json!({"withheld": ["note"], "unknown": 1}),
        ),
        (
            "audit=t.v1 version=2 n=5 n=5 user=a user=b",
            json!({"n": 5, "withheld": ["user"]}),
        ),
        (
            "audit=t.v1 version=2 n=5 msg=\"torn user=a",
            json!({"n": 5, "withheld": ["user", "ok"], "unknown": 1}),
        ),
        ("audit=t.v2 version=2", json!("unknown_schema")),
        ("INFO audit=t.v1 version=2 n=5", json!("wrong_format")),
        (
            "level=info msg=\"audit=t.v1 version=2 n=5\"",
            json!("noise"),
        ),
        ("\x1b[36maudit\x1b[0m=t.v1 n=5", json!("wrong_format")),
        ("level=info is starting up", json!("noise")),
        ("starting up", json!("noise")),
    ]);
}

#[test]
fn formats_nest_and_what_no_field_reads_is_dropped() {
    let mut trial = Trial::new(
        r#"parse:
  - {format: pattern, pattern: '(?<level>[A-Z]+) (?<rest>.*)', contains: 'event='}
  - {key: rest, format: json, prefix: 'event='}
  - {key: [rest, row], format: csv, columns: [user, link, remark]}
  - {key: [rest, row, link], format: url}
  - {key: [rest, row, link, query], format: pairs, separator: '&', escapes: url}
fields:
  user: {from: [rest, row, user], type: name}
  host: {from: [rest, row, link, host], type: name}
  path: {from: [rest, row, link, path], type: name}
  page: {from: [rest, row, link, query, page], type: int}
ignore: [[rest, row, link, query]]"#,
    );
    let link = format!("https://u:{SECRET}@shop.example/a%20b?key={SECRET}&page=3#{SECRET}");
    let row = json!({"row": format!(r#""O""Neil",{link},"{SECRET}, too""#)});

    trial.expect([
        (
            &*format!("INFO event={row}"),
            json!({"user": "O\"Neil", "host": "shop.example", "path": "/a b", "page": 3}),
        ),
        (r#"INFO event={"row":"dana,,x"}"#, json!({"user": "dana"})),
        (
            r#"INFO event={"row":"dana,no link,x"}"#,
            json!({"user": "dana", "withheld": ["host", "path", "page"]}),
        ),
        (
            r#"INFO event={"row":"dana,/a,x"} and more"#,
            json!({"withheld": ["user", "host", "path", "page"]}),
        ),
        (r#"info event={"row":"dana,/a,x"}"#, json!("wrong_format")),
        ("INFO started", json!("noise")),
    ]);
}

#[test]
fn a_record_that_is_torn_inside_a_string_leaves_a_rejection() {
    let mut trial = Trial::new(
        "parse: [{key: log, format: json}]
match: {log: {kind: t.v1}}
fields: {n: {from: [log, n], type: int}}",
    );

    trial.expect([
        (
            r#"{"log":"{\"kind\":\"t.v1\",\"n\":2}\n"}"#,
            json!({"n": 2}),
        ),
        (r#"{"log":{"kind":"t.v1","n":2}}"#, json!({"n": 2})),
        (
            r#"{"log":"{\"kind\":\"t.v1\",\"n\":2"}"#,
            json!("wrong_format"),
        ),
        (
            r#"{"log":"{\"kind\":\"t.v1\",\"n\":2,\"n\":3}"}"#,
            json!({"withheld": ["n"]}),
        ),
        (
            r#"{"log":"{\"kind\":\"t.v1\"}","log":{"kind":"x","n":1}}"#,
            json!("repeated_key"),
        ),
        (r#"{"log":"starting up"}"#, json!("noise")),
    ]);
}

#[test]
fn a_declared_prefix_is_the_only_one() {
    let mut trial = Trial::new(
        "parse: [{format: json, prefix: '[0-9:]+ @cee: '}]
match: {kind: t.v1}
fields: {n: {type: int}}",
    );

    trial.expect([
        (r#"10:11:12 @cee: {"kind":"t.v1","n":2}"#, json!({"n": 2})),
        (r#"10:11:12 @cee: {"kind":"t.v1","n":2"#, json!("malformed")),
        (
            r#"user said 10:11:12 @cee: {"kind":"t.v1","n":2}"#,
            json!("prefixed"),
        ),
        (r#"{"kind":"t.v1","n":2}"#, json!("prefixed")),
        ("10:11:12 @cee: starting up", json!("noise")),
    ]);
}

/// Writes one value in a format, as a correct emitter would.
type WriteValue = fn(&str) -> String;

/// Each format has the fields `a` and `b`, and after them `last`, which is always 7.
const ROUND_TRIPS: [(&str, &str, WriteValue); 4] = [
    ("{format: pairs}", "a=A b=B last=7", |text| {
        json!(text).to_string()
    }),
    ("{format: csv, columns: [a, b, last]}", "A,B,7", |text| {
        format!("\"{}\"", text.replace('"', "\"\""))
    }),
    (
        "{format: pairs, separator: '&', escapes: url}",
        "a=A&b=B&last=7",
        |text| text.bytes().map(|byte| format!("%{byte:02X}")).collect(),
    ),
    (
        r#"{format: pattern, escapes: backslash, pattern: '"(?<a>[^"]*)" "(?<b>[^"]*)" (?<last>\d+)'}"#,
        "\"A\" \"B\" 7",
        |text| text.bytes().map(|byte| format!("\\x{byte:02X}")).collect(),
    ),
];

#[test]
fn a_value_gives_the_same_row_in_every_format_and_never_changes_another() {
    let fields = "fields: {a: {type: name}, b: {type: name}, last: {type: int}}";
    let pieces = [
        "x", "é", " ", "\"", "\\", ",", "&", "last=9", "%", "\t", SECRET,
    ];
    let mut as_json = Trial::new(fields);

    for (format, template, write) in ROUND_TRIPS {
        let mut trial = Trial::new(&format!("parse: [{format}]\n{fields}"));
        let mut random = Rng::with_seed(1);
        let mut any_text = || -> String {
            let length = random.usize(..12);
            (0..length)
                .map(|_| random.choice(pieces).unwrap())
                .collect()
        };

        for _ in 0..300 {
            let [a, b] = [any_text(), any_text()];
            let (before, after) = template.split_once('B').unwrap();
            let line = before.replace('A', &write(&a)) + &write(&b) + after;

            let row = trial.admit(&line);

            assert_eq!(
                row,
                as_json.admit(json!({"a": a, "b": b, "last": 7}).to_string()),
                "{line}"
            );
            assert_eq!(row["last"], 7, "{line}");
        }
    }
}

#[test]
fn one_source_can_admit_schemas_with_different_formats() {
    let site = Site::new();
    let text_schema =
        "name: t.v1\npurpose: A test.\nparse: [{format: csv, columns: [n, user], prefix: 'sale '}]
fields: {n: {type: int, why: A test.}}";
    site.write("schemas/t.v1.yaml", text_schema);
    site.edit(
        "shop.yaml",
        "[shop.refund.v1, shop.login.v1]",
        "[shop.refund.v1, t.v1, shop.login.v1]",
    );
    let mut node = Node::new();
    node.config.approved.policy = auditsink::policy::Pipeline::load(&site.path("shop.yaml"))
        .unwrap()
        .policy;

    let mut pod = node.container("a");
    pod.print(r#"sale 4,"""audit_schema"":""shop.refund.v1""""#);
    pod.print(crate::rig::login(2));
    pod.refunds(1..2);
    node.once();

    let numbers = |table| -> Vec<Value> {
        node.store
            .rows(table)
            .iter()
            .map(|row| row["n"].clone())
            .collect()
    };
    assert_eq!(numbers("t_v1"), [4]);
    assert_eq!(numbers("shop_login_v1"), [2]);
    assert_eq!(numbers("shop_refund_v1"), [1]);
    assert_eq!(node.store.rows("auditsink_rejections").len(), 0);
}
