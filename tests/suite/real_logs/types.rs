//! The types for names, errors, IDs, times and addresses, and that none of them lets prose in.

use serde_json::json;

use super::{SCHEMA, Trial, site_with};
use crate::rig::SECRET;

#[test]
fn present_is_one_bit_and_never_null() {
    let mut trial = Trial::new(
        "fields: {failed: {from: error, fallback: fault, type: present, null_if: none}}",
    );

    for value in [
        r#""denied""#,
        r#"{"text":"x"}"#,
        "[0]",
        "true",
        "500",
        r#""\q""#,
    ] {
        assert_eq!(
            trial.admit(format!(r#"{{"error":{value}}}"#)),
            json!({"failed": true}),
            "{value}"
        );
    }
    for value in ["null", r#""""#, "{ }", "[]", "false", r#""none""#] {
        assert_eq!(
            trial.admit(format!(r#"{{"error":{value}}}"#)),
            json!({"failed": false}),
            "{value}"
        );
    }
    trial.expect([
        ("{}", json!({"failed": false})),
        (r#"{"fault":1}"#, json!({"failed": true})),
    ]);
}

#[test]
fn each_value_has_one_stored_spelling() {
    let mut trial = Trial::new(
        "fields:
  id: {type: uint64}
  address: {type: ip, required: true, null_if: '-'}
  verb: {type: enum, values: [get], other: other}
  status: {type: int, null_if: ['-', '-1']}
  time: {type: timestamp, unit: ms, zone: Europe/Paris}",
    );
    let time = "2026-03-04T10:11:12Z";
    let row = json!({"id": "18446744073709551557", "address": "192.0.2.7", "verb": "other", "status": 200, "time": time});

    for line in [
        r#"{"id":18446744073709551557,"address":"192.0.2.7","verb":"other","status":200,"time":1772619072000}"#,
        r#"{"id":"18446744073709551557","address":"192.0.2.7:443","verb":"put","status":200.0,"time":"1772619072000"}"#,
        r#"{"id":"018446744073709551557","address":"::ffff:192.0.2.7","verb":"é","status":2e2,"time":"2026-03-04 11:11:12"}"#,
    ] {
        assert_eq!(trial.admit(line), row, "{line}");
    }
    trial.expect([
        (
            r#"{"address":"::1","status":"-"}"#,
            json!({"address": "::1"}),
        ),
        (
            r#"{"address":"::1","status":-1}"#,
            json!({"address": "::1"}),
        ),
        (
            r#"{"address":"::1","id":18446744073709551616}"#,
            json!({"address": "::1", "withheld": ["id"]}),
        ),
        (r#"{"address":"-"}"#, json!("missing_field")),
    ]);
}

#[test]
fn a_fallback_is_read_only_if_the_first_key_gives_nothing() {
    let mut trial = Trial::new("fields: {n: {type: int, fallback: m}, k: {type: int, unless: n}}");

    trial.expect([
        (r#"{"n":1,"m":2,"k":3}"#, json!({"n": 1})),
        (r#"{"n":"x","m":2}"#, json!({"n": 2})),
        (r#"{"m":2,"k":3}"#, json!({"n": 2, "k": 3})),
        (r#"{"n":"x"}"#, json!({"withheld": ["n"]})),
    ]);
}

#[test]
fn a_number_and_its_digits_have_one_pseudonym_under_every_type() {
    let mut trial = Trial::new(
        "fields:
  int: {from: n, type: int, quoted: true, personal: true, pseudonym: true}
  unsigned: {from: n, type: uint64, personal: true, pseudonym: true}
  any: {from: n, type: pseudonym, personal: true}",
    );

    let row = trial.admit(r#"{"n":42}"#);

    assert!(row["int"].as_str().unwrap().starts_with("p1:"));
    assert_eq!([&row["unsigned"], &row["any"]], [&row["int"]; 2]);
    assert_eq!(trial.admit(r#"{"n":"42"}"#), row);
    assert_ne!(trial.admit(r#"{"n":43}"#), row);
}

#[test]
fn a_named_pattern_keeps_its_name_when_a_built_in_type_takes_it() {
    let site = site_with("fields: {user: {type: name}}");
    site.write("own.patterns.yaml", "name: {pattern: '[a-z]+', max_len: 8}");

    let mut trial = Trial::in_site(&site);

    assert_eq!(
        trial.admit(r#"{"user":"Zoé"}"#),
        json!({"withheld": ["user"]})
    );
    site.run(&format!("schema report {SCHEMA}"))
        .exits(0)
        .says("up to 8 bytes");
}

#[test]
fn prose_passes_no_type_in_any_format() {
    let types = [
        "type: name, max_len: 1024",
        "type: email",
        "type: present",
        "type: uint64",
        "type: ip",
        "type: timestamp, zone: UTC, unit: s",
        "type: enum, values: [a], other: other",
        "type: pseudonym, personal: true",
        "type: pattern, pattern: '(?u).+', max_len: 256, personal: true, pseudonym: true",
        "type: name, list: {max_items: 64, separator: '|'}",
    ];
    let formats = [
        ("{format: json}", r#"{"v":"PROSE"}"#),
        ("{format: pairs}", r#"v="PROSE""#),
        ("{format: pairs, separator: '&', escapes: url}", "v=PROSE"),
        ("{format: csv, columns: [v]}", r#""PROSE""#),
        (
            "{format: pattern, pattern: '(?<v>.*)', escapes: backslash}",
            "PROSE",
        ),
    ];
    let sentences = [
        format!("{SECRET} has a new plan"),
        format!("{SECRET}%20has%20a%20new%20plan"),
        format!("{SECRET}\\u0020has\\x20a\\u0020new\\u0020plan"),
        format!("{SECRET}\u{a0}plan"),
        format!("{SECRET}请总结我们下个季度的并购计划"),
        format!("a@{SECRET} has a new plan"),
        format!("::1%{SECRET} has a new plan"),
    ];

    for kind in types {
        for (format, template) in formats {
            let mut trial = Trial::new(&format!("parse: [{format}]\nfields: {{v: {{{kind}}}}}"));
            for sentence in &sentences {
                // Where backslashes are no escapes, that sentence is one word.
                let line = template.replace("PROSE", sentence);
                if sentence.contains('\\') && (format.contains("csv") || format.contains("url")) {
                    continue;
                }

                let row = trial.admit(&line);

                assert!(row.is_object(), "{kind}: {line}");
                assert!(!row.to_string().contains(SECRET), "{kind}: {line}");
            }
        }
    }
}
