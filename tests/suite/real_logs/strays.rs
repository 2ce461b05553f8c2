//! Blemishes that must cost nothing, and records in the wrong place that must leave a trace.

use serde_json::json;

use super::Trial;
use crate::rig::{Site, refund};

const MARKED: &str =
    "match: {kind: t.v1}\nfields: {n: {type: int}, user: {type: name}}\nignore: [body]";

#[test]
fn nothing_in_a_dropped_value_costs_the_record() {
    let deep = "[".repeat(10_000) + &"]".repeat(10_000);
    let large = format!("\"{}\"", "x".repeat(7 << 20));
    let long_number = "9".repeat(5000);
    let mut trial = Trial::new(MARKED);

    for body in [
        "NaN",
        "[-Infinity]",
        r#""C:\dir\u12""#,
        r#"{"\q":"\ud800"}"#,
        "\"a\tb\"",
        &deep,
        &large,
        &long_number,
    ] {
        let line = format!(r#"{{"body":{body},"kind":"t.v1","n":2}}"#);
        assert_eq!(trial.admit(&line), json!({"n": 2}), "{line:.100}");
    }
}

#[test]
fn depth_costs_a_record_only_under_an_outermost_key_that_is_neither_named_nor_ignored() {
    let deep = "[".repeat(300) + &"]".repeat(300);
    let mut trial = Trial::new("fields: {n: {from: [a, n], type: int}}\nignore: [b]");

    for (line, expected) in [
        (r#"{"a":{"n":1},"b":DEEP}"#, json!({"n": 1})),
        (
            r#"{"a":{"n":1,"data":DEEP}}"#,
            json!({"n": 1, "unknown": 1}),
        ),
        (r#"{"a":{"n":1},"c":DEEP}"#, json!("too_deep")),
    ] {
        assert_eq!(trial.admit(line.replace("DEEP", &deep)), expected, "{line}");
    }
}

#[test]
fn nothing_in_a_parsed_string_costs_the_record() {
    let deep = "[".repeat(300) + &"]".repeat(300);
    let mut trial = Trial::new(
        "parse: [{key: sent, format: json}]
fields: {n: {type: int}, id: {from: [sent, order, id], type: int}}",
    );

    let withheld = json!({"n": 1, "withheld": ["id"]});
    for (sent, expected) in [
        (r#"{"order":{"id":1,"id":2}}"#, &withheld),
        (r#"{"order":{"id":1},"order":{}}"#, &withheld),
        (r#"{"order":{"id":1},"x":DEEP,"#, &withheld),
        (
            r#"{"x":DEEP,"order":{"id":1}}"#,
            &json!({"n": 1, "id": 1, "unknown": 1}),
        ),
    ] {
        let line = json!({"n": 1, "sent": sent.replace("DEEP", &deep)});
        assert_eq!(trial.admit(line.to_string()), *expected, "{sent}");
    }
}

#[test]
fn an_indented_line_is_never_json_where_lines_may_be_text() {
    Trial::new(
        "parse: [{format: json}, {format: pattern, pattern: 'SALE (?<kind>[a-z.0-9]+)', contains: SALE}]
match: {kind: t.v1}
fields: {n: {type: int}}",
    )
    .expect([
        (r#"{"kind":"t.v1","n":1}"#, json!({"n": 1})),
        ("\t{\"kind\":\"t.v1\",\"n\":1}", json!("prefixed")),
        ("{ SALE t.v1", json!("wrong_format")),
    ]);
}

#[test]
fn a_repeated_pair_withholds_what_is_parsed_out_of_it() {
    Trial::new(
        "parse: [{format: pairs}, {key: link, format: url}]
fields: {path: {from: [link, path], type: name}}",
    )
    .expect([
        ("link=/a link=/a", json!({"path": "/a"})),
        ("link=/a link=/b", json!({"withheld": ["path"]})),
    ]);
}

#[test]
fn a_record_in_text_that_does_not_fit_is_rejected_although_no_format_says_what_it_contains() {
    let rejected = || json!("wrong_format");
    let fields = "fields: {n: {type: int}}";

    Trial::new(&format!(
        "parse: [{{format: pairs}}]\nmatch: {{kind: sale}}\n{fields}"
    ))
    .expect([
        (r#"kind="s\x61le" n=1"#, json!({"n": 1})),
        ("INFO kind=sale n=1", rejected()),
        ("\x1b[32mkind=sale n=1\x1b[0m", rejected()),
        ("\x1b[36mkind\x1b[0m=sale \x1b[36mn\x1b[0m=1", rejected()),
        (r#"n=1 msg="a"b" kind="sale""#, rejected()),
        ("n=1 and then a sale", json!("noise")),
        ("INFO kind=sales n=1", json!("noise")),
        ("INFO kind=sale-report n=1", json!("noise")),
        ("kind=debug n=1 kind=sale", json!("repeated_key")),
        ("INFO subkind=sale n=1", json!("noise")),
    ]);

    let pairs = "parse: [{format: pairs, contains: 'kind=sale'}]";
    Trial::new(&format!("{pairs}\nmatch: {{kind: sale}}\n{fields}"))
        .expect([(r#"kind="sale" n=1"#, rejected())]);

    let csv = "parse: [{format: csv, columns: [n, kind, note]}]";
    Trial::new(&format!("{csv}\nmatch: {{kind: sale}}\n{fields}")).expect([
        ("1,sale,a", json!({"n": 1})),
        (r#"1,sale,it"s"#, rejected()),
        ("1,sale,a,b", rejected()),
        (r#""sale","a""#, rejected()),
        ("sale,a", rejected()),
        ("loaded cart,sale.js", json!("noise")),
        ("the sale is over", json!("noise")),
    ]);

    let in_string = "parse: [{key: event, format: json}]";
    Trial::new(&format!(
        "{in_string}\nmatch: {{event: {{kind: sale}}}}\n{fields}"
    ))
    .expect([
        (r#"{"event":"AUDIT {\"kind\": \"sale\"}"}"#, rejected()),
        (r#"{"event":"AUDIT {\"kind\": \"Pod\"}"}"#, json!("noise")),
    ]);
}

#[test]
fn a_blemish_in_a_kept_value_costs_only_that_value() {
    Trial::new(MARKED).expect([
        (
            r#"{"kind":"t.v1","n":NaN,"user":"a"}"#,
            json!({"user": "a", "withheld": ["n"]}),
        ),
        (
            r#"{"kind":"t.v1","n":2,"user":"a\q"}"#,
            json!({"n": 2, "withheld": ["user"]}),
        ),
        (
            r#"{"kind":"t.v1","n":2,"\q":1}"#,
            json!({"n": 2, "unknown": 1}),
        ),
    ]);
}

#[test]
fn a_repeated_key_costs_the_record_only_if_its_values_differ() {
    let repeats = r#""body":1,"body":2,"n":2,"#.repeat(1000);

    Trial::new(MARKED).expect([
        (
            r#"{"kind":"t.v1","n":2,"kind":"t\u002ev1","n":2.0}"#,
            json!({"n": 2}),
        ),
        (
            &*format!(r#"{{"kind":"t.v1",{repeats}"n":2}}"#),
            json!({"n": 2}),
        ),
        (
            &*format!(r#"{{"kind":"t.v1",{repeats}"n":3}}"#),
            json!("repeated_key"),
        ),
        (r#"{"kind":"other","kind":"t.v1"}"#, json!("repeated_key")),
    ]);
}

#[test]
fn a_record_that_is_not_the_whole_line_is_rejected() {
    Trial::new(MARKED).expect([
        (r#"@cee: {"kind":"t.v1","n":2}"#, json!("prefixed")),
        (
            r#"[{ctx}] 5" disk {"n":2, "kind" : "t.v1"}"#,
            json!("prefixed"),
        ),
        (
            "\x1b[32m{\"kind\":\"t.v1\",\"n\":2}\x1b[0m",
            json!("prefixed"),
        ),
        (
            "\x1b[1m{\x1b[34;1m\"kind\"\x1b[0m:\x1b[32m\"t.v1\"\x1b[0m}",
            json!("prefixed"),
        ),
        (
            r#"{"level":"info"} {"kind":"t.v1","n":2}"#,
            json!("malformed"),
        ),
        (r#"  "kind": "t.v1","#, json!("multiline")),
        (r#"  "n": 2,"#, json!("noise")),
        (r#"got {"kind":"Pod"}"#, json!("noise")),
        (r#"err="{\"kind\":\"t.v1\"}""#, json!("noise")),
    ]);
}

#[test]
fn without_a_marker_a_stray_record_is_known_by_its_conditions() {
    let schema = "match: {log: {scope: audit-trail}, class: ddl}\nfields: {n: {type: int}}";

    Trial::new(schema).expect([
        (
            r#"x {"class":"ddl","log":{"scope":"audit-trail"}}"#,
            json!("prefixed"),
        ),
        (r#"    "scope": "audit-trail""#, json!("multiline")),
        (
            r#"x {"class":"read","log":{"scope":"audit-trail"}}"#,
            json!("noise"),
        ),
        (r#"  "class": "ddl","#, json!("noise")),
    ]);
}

#[test]
fn doctor_and_the_dry_run_name_each_mistake_in_a_binding() {
    let site = Site::new();
    let renamed =
        "  - pods: {namespace: shop, container: worker}\n    admit: [shop.login.v1]\n  - import";
    site.edit("shop.yaml", "  - import", renamed);
    site.approve();
    let mut pod = site.container("a");
    pod.frame("stderr F", refund(1));
    pod.frame("stderr F", format!("INFO {}", refund(2)));

    for command in ["run shop.yaml --dry-run", "doctor shop.yaml"] {
        let said = site.run(command).exits(0).out;

        assert!(
            said.contains("container worker, stream stdout; its namespace has a/api"),
            "{said}"
        );
        assert!(
            said.contains("nothing on this node matches file till/till.log"),
            "{said}"
        );
        assert!(
            said.contains("shop_refund_v1 on stderr, which is not bound: 2"),
            "{said}"
        );
        assert!(!said.contains("container api"), "{said}");
    }

    let both =
        "  - pods: {namespace: shop, stream: stderr}\n    admit: [shop.refund.v1]\n  - import";
    site.edit("shop.yaml", "  - import", both);
    let preview = site
        .run("run shop.yaml --dry-run --format json")
        .exits(0)
        .json();
    assert_eq!(preview["unbound_streams"], json!([]));
}
