//! How a query's rows and errors are printed.

use serde_json::json;

use super::{four_refunds, json_rows};

#[test]
fn every_format_has_the_rows_and_text_stays_text() {
    // The SQL is as an editor on Windows saves it.
    const SQL: &str =
        "\u{feff}select n, tags[1] as tag from shop_refund_v1 where n > 2 order by n;\r\n";
    let site = four_refunds();
    let printed = |format: &str| {
        let ran = site.feed(&format!("query --format {format}"), SQL);
        ran.exits(0).out
    };

    let json_lines = "{\"n\":3,\"tag\":null}\n{\"n\":4,\"tag\":\"=cmd\"}\n";
    assert_eq!(printed("jsonl"), json_lines);
    assert_eq!(printed("csv"), "n,tag\n3,\n4,'=cmd\n");
    assert!(printed("table").contains("=cmd"));
    assert!(printed("parquet").starts_with("PAR1"));

    let escape = site.feed("query", "select chr(27) || '[2J' as x").exits(0);
    assert!(!escape.out.contains('\u{1b}'));
}

#[test]
fn columns_of_one_name_are_told_apart() {
    let sql = "select a.n, b.n from shop_refund_v1 a join shop_refund_v1 b on b.n = a.n + 3";

    let rows = json_rows(&four_refunds(), sql);

    assert_eq!(rows, json!([{"a.n": 1, "b.n": 4}]));
}

#[test]
fn a_mistake_is_pointed_at_with_a_near_name() {
    let site = four_refunds();

    let column = site.feed("query", "select n,\n  clrk from shop_refund_v1");
    let table = site.feed("query", "select * from shop_refunds_v1");
    let too_long = site.feed("query", format!("select 1{}", "+1".repeat(100_000)));
    let empty = site.feed("query -", "\n");

    column.exits(2).says("clerk").says("2 |   clrk");
    table.exits(2).says("shop_refund_v1").says("^");
    too_long.exits(2).says("1000 terms");
    empty.exits(2).says("no SQL");
}

#[test]
fn a_value_that_cannot_be_shown_is_an_error_in_every_format() {
    let site = four_refunds();
    let far_time = "to_timestamp_seconds(1798879130000000)";
    let long_duration = "to_timestamp_seconds(9000000000000000000) - to_timestamp_seconds(0)";
    let values = [
        far_time,
        &format!("[{far_time}]"),
        long_duration,
        &format!("[struct({long_duration})]"),
    ];

    for value in values {
        for format in ["table", "csv", "json", "jsonl"] {
            let sql = format!("select {value} as at");
            let ran = site.feed(&format!("query --format {format}"), sql).exits(2);
            assert!(!ran.out.contains("ERROR"), "{}", ran.out);
        }
    }

    // Text that only looks like such an error is printed.
    site.feed("query --format json", "select 'ERROR: only text' as t")
        .exits(0)
        .says("only text");
}
