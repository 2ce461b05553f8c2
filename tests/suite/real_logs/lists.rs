//! Paths that enter lists.

use serde_json::json;

use super::Trial;

#[test]
fn a_path_takes_each_item_or_the_first_or_the_last() {
    let mut trial = Trial::new(
        "fields:
  ids: {from: [targets, [each], id], type: int, list: {max_items: 3}}
  first: {from: [targets, [first], id], type: int}
  last: {from: [targets, [last], id], type: int}",
    );

    trial.expect([
        (
            r#"{"targets":[{"id":1,"note":"x"},{"other":1},null,{"id":2}]}"#,
            json!({"ids": [1, 2], "first": 1, "last": 2}),
        ),
        (r#"{"targets":[]}"#, json!({"ids": []})),
        ("{}", json!({})),
        (
            r#"{"targets":[{"id":"x"},7,{"id":NaN},{"id":1,"id":2},{"id":3,"id":3.0}]}"#,
            json!({"ids": [3], "last": 3, "withheld": ["ids", "first"]}),
        ),
        (
            r#"{"targets":[{"id":1},{"id":2},{"id":3},{"id":4}]}"#,
            json!({"ids": [1, 2, 3], "first": 1, "last": 4, "withheld": ["ids"]}),
        ),
        (
            r#"{"targets":{"id":1}}"#,
            json!({"withheld": ["ids", "first", "last"]}),
        ),
    ]);
}

#[test]
fn lists_inside_lists_give_one_column() {
    let mut trial = Trial::new(
        "fields:
  verbs: {from: [rules, [each], verbs, [each]], type: name, null_if: '-', list: {max_items: 8}}
  sizes: {from: [rules, [each], verbs, [last]], type: name, list: {max_items: 8}}
  count: {from: [rules, [first], verbs], type: count}",
    );

    let row = trial.admit(r#"{"rules":[{"verbs":["get","-","list"]},{"verbs":["watch"]}]}"#);

    let verbs = ["get", "list", "watch"];
    assert_eq!(
        row,
        json!({"verbs": verbs, "sizes": ["list", "watch"], "count": 3})
    );
}

#[test]
fn a_required_list_needs_only_one_good_item() {
    let mut trial = Trial::new("fields: {ids: {type: int, required: true, list: {max_items: 4}}}");

    trial.expect([
        (
            r#"{"ids":["x",1]}"#,
            json!({"ids": [1], "withheld": ["ids"]}),
        ),
        (r#"{"ids":["x"]}"#, json!("invalid_field")),
    ]);
}
