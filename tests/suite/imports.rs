//! `import`, through the binary.

use serde_json::json;

use crate::rig::{SECRET, Site, numbers};

const IMPORT: &str = "import shop.yaml shop.order.v1 - --format json";

#[test]
fn the_same_records_in_any_form_are_stored_once() {
    let site = Site::new();
    let orders = [1, 2].map(|n| json!({"n": n, "state": "open", "items": [SECRET, SECRET]}));
    let (document, each) = (
        json!({"data": orders}),
        orders.each_ref().map(|order| json!({"data": order})),
    );
    let forms = [
        format!("{document}"),
        format!("\u{feff}{document:#}\n").replace('\n', "\r\n"),
        format!("{}", json!(each)),
        format!("{}\r\n\r\n{}", each[0], each[1]),
    ];
    let is_new = forms
        .map(|form| site.feed(IMPORT, form).exits(0).keeps_the_secret().json()["is_new"] == true);
    assert_eq!(is_new, [true, false, false, false]);
    let rows = site.rows("shop_order_v1");
    assert_eq!(
        (numbers(&rows, "n"), numbers(&rows, "item_count")),
        (vec![1, 2], vec![2, 2])
    );
    site.run("verify").exits(0);
}

#[test]
fn a_failed_import_stores_nothing_and_names_the_record_without_quoting_it() {
    let site = Site::new();
    let good = r#"{"data":{"n":1}}"#;
    site.feed(
        IMPORT,
        format!("{good}\n{{\"data\":{{\"n\":\"{SECRET}\"}}}}"),
    )
    .exits(1)
    .says("record 2, at line 2")
    .keeps_the_secret();
    site.feed(IMPORT, format!("{good}\n\n{{\"data\":{SECRET}}}"))
        .exits(2)
        .says("record 2, at line 3")
        .keeps_the_secret();
    site.feed(IMPORT, format!(r#"{{"error":"{SECRET}"}}"#))
        .exits(2)
        .says("`data`")
        .keeps_the_secret();
    site.feed(IMPORT, "\n").exits(2).says("empty");
    site.feed(
        IMPORT,
        good.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    )
    .exits(2)
    .says("UTF-8");
    site.feed("import shop.yaml shop.refund.v1 -", good)
        .exits(2)
        .says("shop.order.v1");
    assert_eq!(site.files("archive").len(), 0);
}

#[test]
fn an_import_reaches_a_second_archive_and_is_not_stored_twice_in_either() {
    let site = Site::new();
    let is_new = ["archive", "second", "archive", "second"].map(|archive| {
        site.feed(
            &format!("{IMPORT} --archive {archive}"),
            r#"{"data":{"n":1}}"#,
        )
        .exits(0)
        .json()["is_new"]
            == true
    });
    assert_eq!(is_new, [true, true, false, false]);
    assert_eq!(
        [
            site.files("archive/tables").len(),
            site.files("second/tables").len()
        ],
        [1, 1]
    );
}

#[test]
fn an_import_is_stored_again_in_an_archive_that_has_lost_it() {
    let site = Site::new();
    site.edit("schemas/shop.order.v1.yaml", "snapshot: true\n", "");
    site.run("schema approve shop.yaml").exits(0);
    let import = |n: u64| {
        site.feed(IMPORT, json!({"data": {"n": n}}).to_string())
            .exits(0)
            .json()["is_new"]
            == true
    };
    assert_eq!([1, 2, 1].map(import), [true, true, false]);
    std::fs::remove_dir_all(site.path("archive")).unwrap();
    assert_eq!([1, 2, 1].map(import), [true, true, false]);
    assert_eq!(numbers(&site.rows("shop_order_v1"), "n"), [1, 2]);
}

#[test]
fn a_snapshot_is_stored_again_once_another_state_has_stored_a_later_one() {
    let site = Site::new();
    let is_new = [
        ("state", 1),
        ("state", 1),
        ("other", 2),
        ("state", 1),
        ("state", 1),
    ]
    .map(|(state, items)| {
        let order = json!({"data": {"n": 1, "items": vec![0; items]}});
        site.feed(&format!("{IMPORT} --state {state}"), order.to_string())
            .exits(0)
            .json()["is_new"]
            == true
    });
    assert_eq!(is_new, [true, false, true, true, false]);
}
