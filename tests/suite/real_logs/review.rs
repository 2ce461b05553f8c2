//! What `schema check`, `schema diff` and `schema report` say of formats, paths and names.

use super::{SCHEMA, site_with};

const CSV: &str = "parse: [{key: row, format: csv, columns: [user, groups]}]\n";

#[test]
fn a_path_that_can_never_have_a_value_fails_the_check() {
    for (before, field, message) in [
        (CSV, "from: [row, usr], type: name", "did you mean `user`"),
        (
            CSV,
            "from: [row, user, id], type: name",
            "row.user is not an object",
        ),
        (
            CSV,
            "from: [row, groups, [last]], type: name",
            "never a list",
        ),
        (CSV, "from: [row, groups], type: count", "never a list"),
        (
            "parse: [{key: u, format: url}]\n",
            "from: [u, fragment], type: name",
            "yields scheme",
        ),
        (
            "parse: [{format: pattern, pattern: '(?<a>.*)'}]\n",
            "from: b, type: int",
            "yields a",
        ),
        (
            "match: {kind: x}\n",
            "from: [kind, id], type: int",
            "kind is not an object",
        ),
        ("", "from: [targets, '*', id], type: int", "[each]"),
        ("", "from: 'targets[0].id', type: int", "[each]"),
        (
            "",
            "from: [a, b], unless: a, type: int",
            "rules out every value",
        ),
        (
            &format!("{CSV}match: {{row: {{kind: x}}}}\n"),
            "type: int",
            "yields user, groups",
        ),
    ] {
        let site = site_with(&format!("{before}fields: {{v: {{{field}, why: A test.}}}}"));

        site.run(&format!("schema check {SCHEMA}"))
            .exits(1)
            .says(message);
    }
}

#[test]
fn a_name_is_refused_where_it_could_be_content() {
    for (field, message) in [
        ("message: {type: name", "`message` says content"),
        (
            "v: {from: [turns, [each], prompt], list: {max_items: 4}, type: name",
            "`prompt` says content",
        ),
        ("v: {fallback: error, type: email", "`error` says content"),
        (
            "v: {fallback: password, type: name",
            "`password` says secret",
        ),
        (
            "v: {type: name, list: {max_items: 4, separator: ' '}",
            "prose",
        ),
        ("v: {type: name, max_len: 2000", "from 1 to 1024"),
    ] {
        let site = site_with(&format!("fields: {{{field}, why: A test.}}}}"));

        site.run(&format!("schema check {SCHEMA}"))
            .exits(1)
            .says(message);
    }
}

#[test]
fn parsing_a_string_does_not_hide_that_it_is_content() {
    let field = "fields: {v: {from: [prompt, v], type: name, why: A test.}}";
    let check = |format: &str| {
        site_with(&format!("parse: [{{key: prompt, {format}}}]\n{field}"))
            .run(&format!("schema check {SCHEMA}"))
    };

    for format in [
        "format: pattern, pattern: '(?<v>.*)'",
        "format: csv, columns: [v]",
    ] {
        check(format).exits(1).says("cut out of `prompt`");
        check(&format!("{format}, prefix: 'AUDIT: '")).exits(0);
    }
}

#[test]
fn a_mistake_in_a_format_or_a_path_names_its_fix() {
    for (parse, field, message) in [
        (
            "{format: pattern, pattern: '(.*)'}",
            "type: int",
            "named groups",
        ),
        (
            "{format: pattern, pattern: '(?<v>'}",
            "type: int",
            "unclosed group",
        ),
        (
            "{format: json, prefix: '(?<v>x)'}",
            "type: int",
            "no named group",
        ),
        ("{format: csv, columns: [v, v]}", "type: int", "two columns"),
        (
            "{format: url, separator: ';'}",
            "type: int",
            "no effect on format url",
        ),
        ("{format: logfmt}", "type: int", "pairs"),
        (
            "{format: json}",
            "from: [a, [each]], type: int",
            "add `list",
        ),
        ("{format: json}", "from: [a, 0], type: int", "[first]"),
        (
            "{format: json}",
            "type: timestamp, zone: Paris",
            "Europe/Paris",
        ),
        ("{format: json}", "type: pseudonym", "personal: true"),
    ] {
        let site = site_with(&format!("parse: [{parse}]\nfields: {{v: {{{field}}}}}"));

        site.run(&format!("schema check {SCHEMA}"))
            .exits(2)
            .says(message);
    }
}

#[test]
fn the_diff_and_the_report_explain_each_construct() {
    let site = site_with(
        "parse:
  - {format: json, prefix: '@cee: '}
  - {key: a, format: pairs, contains: 'user='}
  - {key: b, format: csv, columns: [x], optional_columns: [z]}
  - {key: c, format: url}
  - {key: d, format: pattern, pattern: '(?<x>.*)', escapes: backslash}
match: {forged: {$present: false}}
fields:
  ids: {from: [targets, [each], id], type: uint64, list: {max_items: 4}}
  user: {from: [a, user], fallback: login, unless: system, type: name, null_if: '-'}
  mail: {type: email}
  failed: {type: present}
  verb: {type: enum, values: [get], other: other}
  time: {type: timestamp, zone: Europe/Paris}
  badge: {type: pseudonym, personal: true}",
    );
    site.write("old/t.v1.yaml", "name: t.v1\nfields: {n: {type: int}}");

    let diff = site
        .run(&format!("schema diff old/{SCHEMA} {SCHEMA}"))
        .exits(1)
        .out;
    let report = site
        .run(&format!("schema report {SCHEMA}"))
        .exits(0)
        .out
        .replace('\\', "");
    let page = site
        .run(&format!("schema report {SCHEMA} --format html"))
        .exits(0)
        .out;

    for words in [
        "the line as a JSON object, after a prefix that matches",
        "a as key=value pairs separated by",
        "with columns x, and perhaps z",
        "c as a URL, without its user, password or fragment",
        "d as the named groups of",
        "forged is absent",
        "targets[each].id",
        "unsigned 64-bit number",
        "a.user, or else login, unless there is system",
        "a name of up to four words",
        "stands for no value",
        "can hold a space",
        "email address",
        "whether there is a value",
        "any other string is stored as",
        "if it names no zone",
        "the pseudonym of any string or number",
    ] {
        for text in [&diff, &report, &page] {
            assert!(text.contains(words), "{words}: {text}");
        }
    }
    assert_eq!(report.matches("can hold a space").count(), 1);
}

#[test]
fn whatever_lets_other_values_in_is_a_widening() {
    for (old, new, effect) in [
        ("type: name, max_len: 64", "type: name", "widens"),
        ("type: email", "type: name", "widens"),
        ("type: name", "type: name, max_len: 64", "narrows"),
        (
            "type: enum, values: [a]",
            "type: enum, values: [a], other: b",
            "widens",
        ),
        (
            "type: enum, values: [a, b]",
            "type: enum, values: [a], other: b",
            "widens",
        ),
        (
            "type: pattern, pattern: '[0-9]+', max_len: 20",
            "type: uint64",
            "widens",
        ),
        ("type: name, null_if: '-'", "type: name", "widens"),
        ("type: name", "type: name, null_if: '-'", "narrows"),
        ("type: timestamp", "type: timestamp, zone: UTC", "widens"),
        (
            "type: int, from: [v, [first]]",
            "type: int, from: [v, [last]]",
            "widens",
        ),
        ("type: int, unless: a", "type: int", "widens"),
        ("type: int", "type: uint64", "incompatible"),
    ] {
        let site = site_with(&format!("fields: {{v: {{{new}}}}}"));
        site.write(
            "old/t.v1.yaml",
            format!("name: t.v1\npurpose: A test.\nfields: {{v: {{{old}}}}}"),
        );

        let diff = site.run(&format!("schema diff old/{SCHEMA} {SCHEMA}")).out;

        assert!(diff.starts_with(effect), "{old} to {new}: {diff}");
    }
}
