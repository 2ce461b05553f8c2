//! `import`, through the binary.

use serde_json::json;

use crate::rig::logs::gzip;
use crate::rig::{ORDERS, SECRET, Site, numbers, utf16};

const IMPORT: &str = "import shop.yaml shop.order.v1 - --format json";

/// Imports orders, which must succeed, and returns whether the archive lacked them. `flags` is
/// empty, or starts with a space.
#[track_caller]
fn import_is_new(site: &Site, flags: &str, input: &str) -> bool {
    let ran = site.feed(&format!("{IMPORT}{flags}"), input);
    let result = ran.exits(0).keeps_the_secret().json();
    result["is_new"].as_bool().unwrap()
}

/// A document that holds one order.
fn order(n: u64) -> String {
    json!({"data": {"n": n}}).to_string()
}

#[test]
fn the_same_records_in_any_form_are_stored_once() {
    let site = Site::new();
    let first = json!({"n": 1, "state": "open", "items": [SECRET, SECRET]});
    let second = json!({"n": 2, "state": "open", "items": [SECRET, SECRET]});
    let document = json!({"data": [first, second]});
    let pages = json!([{"data": first}, {"data": second}]);
    let saved_on_windows = format!("\u{feff}{document:#}\n").replace('\n', "\r\n");
    let json_lines = format!("{}\r\n\r\n{}", pages[0], pages[1]);

    assert!(import_is_new(&site, "", &document.to_string()));
    assert!(!import_is_new(&site, "", &saved_on_windows));
    assert!(!import_is_new(&site, "", &pages.to_string()));
    assert!(!import_is_new(&site, "", &json_lines));

    let rows = site.rows(ORDERS);
    assert_eq!(numbers(&rows, "n"), [1, 2]);
    assert_eq!(numbers(&rows, "item_count"), [2, 2]);
    site.run("verify").exits(0);
}

#[test]
fn a_failed_import_stores_nothing_and_names_the_record_without_quoting_it() {
    let site = Site::new();
    let good = order(1);
    let invalid = format!("{good}\n{{\"data\":{{\"n\":\"{SECRET}\"}}}}");
    let malformed = format!("{good}\n\n{{\"data\":{SECRET}}}");
    let without_data = format!(r#"{{"error":"{SECRET}"}}"#);

    site.feed(IMPORT, invalid)
        .exits(1)
        .says("record 2, at line 2")
        .keeps_the_secret();
    site.feed(IMPORT, malformed)
        .exits(2)
        .says("record 2, at line 3")
        .keeps_the_secret();
    site.feed(IMPORT, without_data)
        .exits(2)
        .says("`data`")
        .keeps_the_secret();
    site.feed(IMPORT, "\n").exits(2).says("empty");
    site.feed(IMPORT, utf16(&good)).exits(2).says("UTF-8");
    site.feed("import shop.yaml shop.refund.v1 -", good)
        .exits(2)
        .says("shop.order.v1");

    assert_eq!(site.files("archive").len(), 0);
}

#[test]
fn an_import_reaches_a_second_archive_and_is_not_stored_twice_in_either() {
    let site = Site::new();

    assert!(import_is_new(&site, " --archive archive", &order(1)));
    assert!(import_is_new(&site, " --archive second", &order(1)));
    assert!(!import_is_new(&site, " --archive archive", &order(1)));
    assert!(!import_is_new(&site, " --archive second", &order(1)));

    assert_eq!(site.files("archive/tables").len(), 1);
    assert_eq!(site.files("second/tables").len(), 1);
}

#[test]
fn an_import_is_stored_again_in_an_archive_that_has_lost_it() {
    let site = Site::new();
    site.edit("schemas/shop.order.v1.yaml", "snapshot: true\n", "");
    site.approve();
    assert!(import_is_new(&site, "", &order(1)));
    assert!(import_is_new(&site, "", &order(2)));
    assert!(!import_is_new(&site, "", &order(1)));

    std::fs::remove_dir_all(site.path("archive")).unwrap();

    assert!(import_is_new(&site, "", &order(1)));
    assert!(import_is_new(&site, "", &order(2)));
    assert!(!import_is_new(&site, "", &order(1)));
    assert_eq!(numbers(&site.rows(ORDERS), "n"), [1, 2]);
}

#[test]
fn a_snapshot_is_stored_again_once_another_state_has_stored_a_later_one() {
    let site = Site::new();
    let one_item = json!({"data": {"n": 1, "items": [0]}}).to_string();
    let two_items = json!({"data": {"n": 1, "items": [0, 0]}}).to_string();
    assert!(import_is_new(&site, " --state state", &one_item));
    assert!(!import_is_new(&site, " --state state", &one_item));

    assert!(import_is_new(&site, " --state other", &two_items));

    assert!(import_is_new(&site, " --state state", &one_item));
    assert!(!import_is_new(&site, " --state state", &one_item));
}

/// Enough orders for several objects, as one document.
fn many_orders() -> String {
    let orders: Vec<_> = (0..150_000).map(|n| format!(r#"{{"n":{n}}}"#)).collect();
    format!(r#"{{"data":[{}]}}"#, orders.join(",\n"))
}

#[test]
fn a_large_import_is_stored_whole_or_not_at_all() {
    let site = Site::new();
    let orders = many_orders();
    let packed = gzip(orders.as_bytes());
    let last_is_bad = orders.replace("149999", "null");

    site.feed(IMPORT, &packed[..packed.len() - 4])
        .exits(2)
        .says("gzip is damaged or cut short");
    site.feed(IMPORT, last_is_bad)
        .exits(1)
        .says("record 150000, at line 150000");
    assert_eq!(site.files("archive").len(), 0);

    let imported = site.feed(IMPORT, &packed).exits(0).json();

    assert!(!import_is_new(&site, "", &orders));
    assert!(site.files("archive/tables").len() > 1);
    let rows = site.rows(ORDERS);
    assert!(numbers(&rows, "n").into_iter().eq(0..150_000));
    assert!(rows.iter().all(|row| row["sink_file"] == imported["id"]));
    site.run("verify").exits(0);
}

#[test]
fn lines_of_text_are_imported_under_a_schema_that_parses_them() {
    let site = Site::new();
    let schema = "name: shop.order.v1\npurpose: An order.\nparse: [{format: pairs, contains: n=}]
fields: {n: {type: int, why: Its number.}}";
    site.write("schemas/shop.order.v1.yaml", schema);
    site.approve();

    site.feed(IMPORT, "\u{feff}n=1\r\n\r\nstarting\r\nn=2")
        .exits(0);
    site.feed(IMPORT, "n=3\n\nsaid n=4\n")
        .exits(1)
        .says("record 2, at line 3, is rejected (wrong_format)");

    assert_eq!(numbers(&site.rows(ORDERS), "n"), [1, 2]);
}
