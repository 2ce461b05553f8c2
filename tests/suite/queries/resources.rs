//! Queries that would exhaust memory or the stack. Each spills to disk or is refused.

use serde_json::json;

use super::four_refunds;

#[test]
fn a_join_that_outgrows_memory_spills() {
    let site = four_refunds();
    let sql = "select count(*) as c, count(b.pad) as p
        from (select value as k, repeat(value::text, 40) as pad from range(400000)) a
        join (select value as k, repeat(value::text, 40) as pad from range(400000)) b
        on a.k = b.k and a.pad = b.pad";

    let ran = site.feed_quietly("query --format json --memory 96MiB", sql);

    assert_eq!(ran.exits(0).json(), json!([{"c": 400_000, "p": 400_000}]));
}

#[test]
fn a_sort_that_outgrows_memory_spills_with_or_without_a_limit() {
    const ROWS: usize = 300_000;
    let site = four_refunds();

    for (memory, limit) in [("96MiB", None), ("24MiB", None), ("24MiB", Some(200_000))] {
        let mut sql = format!(
            "select value, repeat(value::text, 40) as pad from range({ROWS})
            order by value % 1000, value desc"
        );
        if let Some(limit) = limit {
            sql.push_str(&format!(" limit {limit}"));
        }

        let ran = site.feed_quietly(&format!("query --format csv --memory {memory}"), sql);

        let csv = ran.exits(0).out;
        let rows: Vec<_> = csv.lines().skip(1).collect();
        assert_eq!(rows.len(), limit.unwrap_or(ROWS));
        assert!(rows[0].starts_with("299000,"));
    }
}

/// `inner` inside `depth` pairs of `open` and `close`.
fn nested(open: &str, inner: &str, close: &str, depth: usize) -> String {
    format!("{}{inner}{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn no_query_aborts_the_process() {
    let site = four_refunds();
    let query = |sql: &str| site.feed_quietly("query --format csv", sql);

    // There are too many selects.
    let union = |selects| vec!["select 1"; selects].join(" union all ");
    assert_eq!(query(&union(400)).exits(0).out.lines().count(), 401);
    query(&union(4000)).exits(2).says("1000 selects");
    query(&union(200_000)).exits(2).says("1000 selects");
    let joins = format!("select 1 from range(1){}", ", range(1)".repeat(4000));
    query(&joins).exits(2).says("1000 selects");

    // An expression is too deep.
    query(&format!("select {}", nested("(", "1", ")", 5000))).exits(2);

    // A type is too deep.
    let ways_to_nest = [
        ("array<", "> "),
        ("struct<a ", "> "),
        ("", "[]"),
        ("", "[1]"),
        ("nullable(", ")"),
    ];
    for (open, close) in ways_to_nest {
        let deep = nested(open, "int", close, 20_000);
        let cast = format!("select cast(null as {deep})");
        query(&cast).exits(2).says("nested");
    }
    let shallow = nested("", "int", "[]", 90);
    query(&format!("select cast(null as {shallow}) is null")).exits(0);
    let deep = nested("List(", "int", ")", 20_000);
    let cast = format!("select arrow_cast(null, '{deep}')");
    query(&cast).exits(2).says("many parts");

    // One value is too large.
    query("select array_resize([1], 100000000000000, 0)").exits(2);
    query("select repeat('a', 100000000000)").exits(2);
}
