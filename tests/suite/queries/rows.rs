//! Which of an archive's rows a query sees: each record once, and only what was signed.

use std::io::Write;

use serde_json::json;

use super::{four_refunds, json_rows};
use crate::rig::logs::append_to;
use crate::rig::store::StoreFault;
use crate::rig::{Node, ORDERS, REFUNDS, Site, block_on, login, refund_with};

const NUMBERS: &str = "select array_agg(n order by n) from shop_refund_v1";

#[test]
fn lines_stored_again_after_lost_state_are_seen_once() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    pod.refunds(0..2);
    pod.refunds(1..2);
    node.once();

    node.lose_state();
    pod.rotate();
    pod.refunds(2..3);
    node.once();

    assert_eq!(node.store.rows(REFUNDS).len(), 7);
    assert_eq!(node.query(NUMBERS), json!([[[0, 1, 1, 2]]]));

    node.days_pass(2);
    node.compact();

    assert_eq!(node.query(NUMBERS), json!([[[0, 1, 1, 2]]]));
}

#[test]
fn a_followed_files_lines_are_seen_once_after_lost_state() {
    let mut node = Node::new();
    let mut file = append_to(&node.followed_file());

    for numbers in [[0, 0], [1, 2], [2, 3]] {
        for n in numbers {
            writeln!(file, "{}", refund_with(n, r#","tags":["a"]"#)).unwrap();
        }
        node.once();
        node.lose_state();
    }

    assert_eq!(node.store.rows(REFUNDS).len(), 12);
    assert_eq!(node.query(NUMBERS), json!([[[0, 0, 1, 2, 2, 3]]]));
}

#[test]
fn a_unique_key_deduplicates() {
    let mut node = Node::new();
    node.container("a").print(login(1));
    node.container("b").print(login(1));
    node.once();

    let rows = node.query("select n, sink_pod from shop_login_v1");

    assert_eq!(rows, json!([[1, "a"]]));
}

#[test]
fn rollups_stand_in_for_their_sources_and_late_arrivals_are_still_seen() {
    const SOURCES: &str = "select split_part(sink_object, '/', 1) as folder, count(*)
        from shop_refund_v1 where sink_day = '2027-01-01' group by 1 order by 1";
    let mut node = Node::new();
    let mut pod = node.container("a");
    pod.refunds(0..2);
    node.once();

    // The next manifest is signed on the first day, and stored only after that day is compacted.
    pod.refunds(2..4);
    node.start();
    node.store.inject(StoreFault::Refused);
    node.try_upload().unwrap();
    node.days_pass(2);
    assert_eq!(node.compact(), 1);
    node.stop();

    assert_eq!(node.query(SOURCES), json!([["rollups", 2], ["tables", 2]]));

    node.days_pass(2);
    node.compact();

    assert_eq!(node.query(SOURCES), json!([["rollups", 4]]));
    let by_clerk = node.query("select n from shop_refund_v1 where clerk = 'u-3'");
    assert_eq!(by_clerk, json!([[3]]));
    node.expect(0..4, &[]);
}

#[test]
fn days_outside_the_filter_are_not_opened() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    for n in 0..2 {
        pod.refunds(n..n + 1);
        node.once();
        node.days_pass(1);
    }
    // A query that opened the first day's object would fail.
    let first_day = node.store.paths("tables/").remove(0);
    node.store.overwrite(&first_day, "changed");

    for filter in [
        "sink_day = '2027-01-02'",
        "sink_time >= '2027-01-02'",
        "sink_time between '2027-01-02' and '2027-01-05'",
    ] {
        let rows = node.query(&format!("{NUMBERS} where {filter}"));
        assert_eq!(rows, json!([[[1]]]), "{filter}");
    }
}

#[test]
fn policy_versions_are_one_table() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    let with_cents = node.config.clone();
    let fields = &mut node.schema("shop.refund.v1").fields;
    fields.retain(|field| field.name != "cents");
    pod.refunds(1..2);
    node.once();

    node.config = with_cents;
    pod.refunds(2..3);
    node.once();

    // The second round reads what the first has compacted.
    for _ in 0..2 {
        let rows = node.query("select n, cents from shop_refund_v1 order by n");
        assert_eq!(rows, json!([[1, null], [2, 200]]));

        node.days_pass(2);
        node.compact();
    }
    let description = "select description from auditsink_columns where column_name = 'cents'";
    assert_eq!(node.query(description), json!([["The amount."]]));
    node.expect(1..3, &[]);
}

#[test]
fn the_latest_import_of_an_entity_wins_even_if_it_returns_to_an_earlier_state() {
    const IMPORT: &str = "import shop.yaml shop.order.v1 -";
    let site = Site::new();

    for state in ["open", "paid", "open", "open"] {
        let order = json!({"data": {"n": 1, "state": state}});
        site.feed(IMPORT, order.to_string()).exits(0);

        let rows = json_rows(&site, "select state from shop_order_v1");
        assert_eq!(rows, json!([{"state": state}]));
    }
    assert_eq!(site.rows(ORDERS).len(), 3);
}

#[test]
fn only_what_manifests_name_is_read_and_a_changed_object_fails() {
    const SUM: &str = "select sum(n) as s from shop_refund_v1";
    let site = four_refunds();
    let object = site.files("archive/tables").remove(0);
    let mut bytes = std::fs::read(&object).unwrap();

    std::fs::write(object.with_file_name("copy.parquet"), &bytes).unwrap();

    assert_eq!(json_rows(&site, SUM), json!([{"s": 10}]));

    bytes[0] ^= 1;
    std::fs::remove_file(&object).unwrap();
    std::fs::write(&object, bytes).unwrap();

    site.feed("query --format json", SUM)
        .exits(1)
        .says("do not match");
    site.feed("query --format json --no-verify", SUM).exits(0);
}

#[test]
fn a_gap_in_what_was_read_is_a_warning() {
    let site = four_refunds();

    std::fs::remove_dir_all(site.path("pods/shop_a_uid-a")).unwrap();
    site.once();

    site.feed("query", NUMBERS).exits(0).says("gap");
    let orders = site.feed("query", "select * from shop_order_v1").exits(0);
    assert!(!orders.err.contains("gap"));
}

#[test]
fn a_table_whose_policies_have_all_expired_is_said_to_have_expired() {
    let mut node = Node::new();
    node.container("a").refunds(0..2);
    node.once();
    node.days_pass(100);
    node.expire();

    let planned = block_on(node.session().plan(NUMBERS, &Default::default()));

    let error = planned.err().unwrap().to_string();
    assert!(error.contains("every row of shop_refund_v1 has expired"));
}
