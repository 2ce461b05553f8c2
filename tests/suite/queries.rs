//! What `query` sees, and what it refuses.

use std::io::Write;

use serde_json::json;

use crate::rig::store::Fault;
use crate::rig::{Node, REFUNDS, Site, login, refund_with};

const NUMBERS: &str = "select array_agg(n order by n) from shop_refund_v1";

fn site() -> Site {
    let site = Site::new();
    let mut pod = site.container("a");
    pod.refunds(1..4);
    pod.print(refund_with(4, r#","tags":["=cmd"]"#));
    site.run("run shop.yaml --once").exits(0);
    site
}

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
    assert_eq!(
        (node.store.rows(REFUNDS).len(), node.query(NUMBERS)),
        (7, json!([[[0, 1, 1, 2]]]))
    );
    node.days_pass(2);
    node.compact();
    assert_eq!(node.query(NUMBERS), json!([[[0, 1, 1, 2]]]));
}

#[test]
fn a_followed_files_lines_are_seen_once_after_lost_state() {
    let mut node = Node::new();
    let mut file = crate::rig::logs::append_to(&node.folder.path().join("till/till.log"));
    for numbers in [[0, 0], [1, 2], [2, 3]] {
        numbers
            .into_iter()
            .for_each(|n| writeln!(file, "{}", refund_with(n, r#","tags":["a"]"#)).unwrap());
        node.once();
        node.lose_state();
    }
    assert_eq!(
        (node.store.rows(REFUNDS).len(), node.query(NUMBERS)),
        (12, json!([[[0, 0, 1, 2, 2, 3]]]))
    );
}

#[test]
fn a_unique_key_deduplicates() {
    let mut node = Node::new();
    ["a", "b"]
        .into_iter()
        .for_each(|pod| _ = node.container(pod).print(login(1)));
    node.once();
    assert_eq!(
        node.query("select n, sink_pod from shop_login_v1"),
        json!([[1, "a"]])
    );
}

#[test]
fn rollups_stand_in_for_their_sources_and_late_arrivals_are_still_seen() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    pod.refunds(0..2);
    node.once();
    // Signed on the first day, and stored only after that day has been compacted.
    pod.refunds(2..4);
    node.start();
    node.store.faults.lock().unwrap().push_back(Fault::Refused);
    node.try_upload().unwrap();
    node.days_pass(2);
    assert_eq!(node.compact(), 1);
    node.stop();
    let sources = "select split_part(sink_object, '/', 1) as folder, count(*) from shop_refund_v1 where sink_day = '2027-01-01' group by 1 order by 1";
    assert_eq!(node.query(sources), json!([["rollups", 2], ["tables", 2]]));
    node.days_pass(2);
    node.compact();
    assert_eq!(
        (
            node.query(sources),
            node.query("select n from shop_refund_v1 where clerk = 'u-3'")
        ),
        (json!([["rollups", 4]]), json!([[3]]))
    );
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
    let first = node.store.paths("tables/").remove(0);
    node.store.objects().insert(first, "changed".into());
    for filter in [
        "sink_day = '2027-01-02'",
        "sink_time >= '2027-01-02'",
        "sink_time between '2027-01-02' and '2027-01-05'",
    ] {
        assert_eq!(
            node.query(&format!("{NUMBERS} where {filter}")),
            json!([[[1]]])
        );
    }
}

#[test]
fn policy_versions_are_one_table() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    let whole = node.config.clone();
    node.config
        .approved
        .policy
        .schemas
        .get_mut("shop.refund.v1")
        .unwrap()
        .fields
        .retain(|field| field.name != "cents");
    pod.refunds(1..2);
    node.once();
    node.config = whole;
    pod.refunds(2..3);
    node.once();
    for _ in 0..2 {
        assert_eq!(
            node.query("select n, cents from shop_refund_v1 order by n"),
            json!([[1, null], [2, 200]])
        );
        node.days_pass(2);
        node.compact();
    }
    assert_eq!(
        node.query("select description from auditsink_columns where column_name = 'cents'"),
        json!([["The amount."]])
    );
    node.expect(1..3, &[]);
}

#[test]
fn the_latest_import_of_an_entity_wins_even_if_it_returns_to_an_earlier_state() {
    let site = Site::new();
    for (state, latest) in [
        ("open", "open"),
        ("paid", "paid"),
        ("open", "open"),
        ("open", "open"),
    ] {
        site.feed(
            "import shop.yaml shop.order.v1 -",
            json!({"data": {"n": 1, "state": state}}).to_string(),
        )
        .exits(0);
        assert_eq!(
            site.feed("query --format json", "select state from shop_order_v1")
                .exits(0)
                .json(),
            json!([{"state": latest}])
        );
    }
    assert_eq!(site.rows("shop_order_v1").len(), 3);
}

#[test]
fn every_format_has_the_rows_and_text_stays_text() {
    let site = site();
    let print = |format: &str| {
        site.feed(
            &format!("query --format {format}"),
            "\u{feff}select n, tags[1] as tag from shop_refund_v1 where n > 2 order by n;\r\n",
        )
        .exits(0)
        .out
    };
    assert_eq!(
        print("jsonl"),
        "{\"n\":3,\"tag\":null}\n{\"n\":4,\"tag\":\"=cmd\"}\n"
    );
    assert_eq!(print("csv"), "n,tag\n3,\n4,'=cmd\n");
    assert!(print("table").contains("=cmd") && print("parquet").starts_with("PAR1"));
    assert!(
        !site
            .feed("query", "select chr(27) || '[2J' as x")
            .exits(0)
            .out
            .contains('\u{1b}')
    );
}

#[test]
fn parameters_are_values_and_never_sql() {
    let site = site();
    let count = |clerk: &str| {
        site.feed(
            &format!("query --format json --param n=1 --param clerk={clerk}"),
            "select count(*) as c from shop_refund_v1 where clerk = $clerk and n >= $n",
        )
        .exits(0)
        .json()
    };
    assert_eq!(
        [count("u-2"), count("x'or''='")],
        [json!([{"c": 1}]), json!([{"c": 0}])]
    );
}

#[test]
fn sql_cannot_write_or_read_outside_the_archive() {
    let site = site();
    site.write("outside.csv", "a\n1\n");
    let statements = [
        "copy (select 1) to 'out.csv'",
        "explain analyze copy (select 1) to 'out.csv'",
        "create external table t stored as csv location 'outside.csv'",
        "select * from 'outside.csv'",
        "select 1 as a into t",
        "insert into shop_refund_v1 (n) values (9)",
        "select 1; select 2",
    ];
    statements
        .into_iter()
        .for_each(|sql| drop(site.feed("query", sql).exits(2)));
    assert!(!site.path("out.csv").exists());
}

#[test]
fn a_join_that_outgrows_memory_spills() {
    let sql = "select count(*) as c, count(b.pad) as p from (select value as k, repeat(value::text, 40) as pad from range(400000)) a
        join (select value as k, repeat(value::text, 40) as pad from range(400000)) b on a.k = b.k and a.pad = b.pad";
    let site = site();
    let ran = crate::rig::Ran::of(
        site.command("query --format json --memory 96MiB")
            .env_remove("RUST_LOG"),
        sql.as_bytes(),
    );
    assert_eq!(ran.exits(0).json(), json!([{"c": 400_000, "p": 400_000}]));
}

#[test]
fn a_mistake_is_pointed_at_with_a_near_name() {
    let site = site();
    site.feed("query", "select n,\n  clrk from shop_refund_v1")
        .exits(2)
        .says("clerk")
        .says("2 |   clrk");
    site.feed("query", "select * from shop_refunds_v1")
        .exits(2)
        .says("shop_refund_v1")
        .says("^");
    site.feed("query", format!("select 1{}", "+1".repeat(100_000)))
        .exits(2)
        .says("1000 terms");
    site.feed("query -", "\n").exits(2).says("no SQL");
}

#[test]
fn columns_of_one_name_are_told_apart() {
    let rows = site()
        .feed(
            "query --format json",
            "select a.n, b.n from shop_refund_v1 a join shop_refund_v1 b on b.n = a.n + 3",
        )
        .exits(0)
        .json();
    assert_eq!(rows, json!([{"a.n": 1, "b.n": 4}]));
}

#[test]
fn only_what_manifests_name_is_read_and_a_changed_object_fails() {
    let site = site();
    let object = site.files("archive/tables").remove(0);
    let mut bytes = std::fs::read(&object).unwrap();
    std::fs::write(object.with_file_name("copy.parquet"), &bytes).unwrap();
    let sum = |flags: &str| {
        site.feed(
            &format!("query --format json{flags}"),
            "select sum(n) as s from shop_refund_v1",
        )
    };
    assert_eq!(sum("").exits(0).json(), json!([{"s": 10}]));
    bytes[0] ^= 1;
    std::fs::remove_file(&object).unwrap();
    std::fs::write(&object, bytes).unwrap();
    sum("").exits(1).says("do not match");
    sum(" --no-verify").exits(0);
}

#[test]
fn a_gap_in_what_was_read_is_a_warning() {
    let site = site();
    std::fs::remove_dir_all(site.path("pods/shop_a_uid-a")).unwrap();
    site.run("run shop.yaml --once").exits(0);
    site.feed("query", NUMBERS).exits(0).says("gap");
    assert!(
        !site
            .feed("query", "select * from shop_order_v1")
            .exits(0)
            .err
            .contains("gap")
    );
}

#[test]
fn a_sort_that_outgrows_memory_spills_with_or_without_a_limit() {
    let site = site();
    for (memory, limit, rows) in [
        ("96MiB", "", 300_000),
        ("24MiB", "", 300_000),
        ("24MiB", " limit 200000", 200_000),
    ] {
        let sql = format!(
            "select value, repeat(value::text, 40) as pad from range(300000) order by value % 1000, value desc{limit}"
        );
        let mut command = site.command(&format!("query --format csv --memory {memory}"));
        let out = crate::rig::Ran::of(command.env_remove("RUST_LOG"), sql.as_bytes())
            .exits(0)
            .out;
        assert!(
            out.lines().count() == rows + 1 && out.lines().nth(1).unwrap().starts_with("299000,")
        );
    }
}

#[test]
fn a_clause_that_is_not_supported_is_refused_and_never_ignored() {
    let site = site();
    let statements = [
        "select n from shop_refund_v1 tablesample (1 rows) repeatable (7)",
        "select n from (select n from shop_refund_v1) as t tablesample bernoulli (1)",
        "select n from shop_refund_v1 where n in (select n from shop_refund_v1 sample 1)",
        "select n from shop_refund_v1 prewhere n = 1",
        "select n from shop_refund_v1 start with n = 1 connect by n = 2",
        "select n, count(*) from shop_refund_v1 group by n with rollup",
        "select n from shop_refund_v1 partition (p1)",
        "select n from shop_refund_v1 with (nolock)",
        "select n from shop_refund_v1 for update",
        "select n from shop_refund_v1 settings limit = 1",
        "select n from shop_refund_v1 format json",
        "select * ilike 'n%' from shop_refund_v1",
        "select * from range(3) with ordinality",
        "select abs(n) filter (where n = 1) from shop_refund_v1",
        "select abs(distinct n) from shop_refund_v1",
        "select sum(0.5)(n) from shop_refund_v1",
        "select row_number() filter (where n = 1) over () from shop_refund_v1",
        "select n from shop_refund_v1 fetch first 1 rows only",
        "select top 1 n from shop_refund_v1",
        "select cast('abcdef' as varchar(2))",
    ];
    for sql in statements {
        assert_eq!(site.feed("query", sql).code, 2, "{sql}");
    }
    let supported = "select count(distinct n) filter (where n > 1) as c, max(array_length(tags)) as m from shop_refund_v1";
    assert_eq!(
        site.feed("query --format json", supported).exits(0).json(),
        json!([{"c": 3, "m": 1}])
    );
}

#[test]
fn no_query_aborts_the_process() {
    let site = site();
    let query = |sql: String| {
        crate::rig::Ran::of(
            site.command("query --format csv").env_remove("RUST_LOG"),
            sql.as_bytes(),
        )
    };
    let union = |selects| vec!["select 1"; selects].join(" union all ");
    assert_eq!(query(union(400)).exits(0).out.lines().count(), 401);
    query(union(4000)).exits(2).says("1000 selects");
    query(union(200_000)).exits(2).says("1000 selects");
    query(format!(
        "select 1 from range(1){}",
        ", range(1)".repeat(4000)
    ))
    .exits(2)
    .says("1000 selects");
    query(format!("select {}1{}", "(".repeat(5000), ")".repeat(5000))).exits(2);
    let nested = |open: &str, close: &str, depth| {
        format!("{}int{}", open.repeat(depth), close.repeat(depth))
    };
    for (open, close) in [
        ("array<", "> "),
        ("struct<a ", "> "),
        ("", "[]"),
        ("", "[1]"),
        ("nullable(", ")"),
    ] {
        query(format!(
            "select cast(null as {})",
            nested(open, close, 20_000)
        ))
        .exits(2)
        .says("nested");
    }
    query(format!(
        "select cast(null as {}) is null",
        nested("", "[]", 90)
    ))
    .exits(0);
    query(format!(
        "select arrow_cast(null, '{}')",
        nested("List(", ")", 20_000)
    ))
    .exits(2)
    .says("many parts");
    query("select array_resize([1], 100000000000000, 0)".into()).exits(2);
    query("select repeat('a', 100000000000)".into()).exits(2);
}

#[test]
fn a_value_that_cannot_be_shown_is_an_error_in_every_format() {
    let site = site();
    let endless = "to_timestamp_seconds(9000000000000000000) - to_timestamp_seconds(0)";
    let far = "to_timestamp_seconds(1798879130000000)";
    for value in [
        far,
        &format!("[{far}]"),
        endless,
        &format!("[struct({endless})]"),
    ] {
        for format in ["table", "csv", "json", "jsonl"] {
            let ran = site
                .feed(
                    &format!("query --format {format}"),
                    format!("select {value} as at"),
                )
                .exits(2);
            assert!(!ran.out.contains("ERROR"), "{}", ran.out);
        }
    }
    site.feed("query --format json", "select 'ERROR: only text' as t")
        .exits(0)
        .says("only text");
}

#[test]
fn integers_never_wrap_around() {
    let mut node = Node::new();
    node.container("a").refunds(1..4);
    node.once();
    let large = "(select n, 9223372036854775807 - n as large from shop_refund_v1)";
    let site = site();
    for result in [
        "sum(large)",
        "sum(distinct large)",
        "sum(large) over (order by n)",
        "large + large",
        "large * 2",
        "-large - 9",
        "-(-large - n - 1)",
    ] {
        site.feed("query", format!("select {result} from {large}"))
            .exits(2);
    }

    let totals = "select sum(n) / count(*), sum(distinct n * 2) filter (where n > 1), sum(n) + 1 from shop_refund_v1";
    assert_eq!(node.query(totals), json!([[2, 10, 7]]));
    let running = "select sum(n) over (order by n rows 1 preceding) as s from shop_refund_v1 order by n + 0 limit 1 + 2";
    assert_eq!(node.query(running), json!([[1], [3], [5]]));
    let groups = "select n % 2 + 1 as odd, sum(n) from shop_refund_v1 group by rollup (n % 2 + 1) having sum(n) > 2 order by 2";
    assert_eq!(node.query(groups), json!([[2, 4], [null, 6]]));
    let steps = "with recursive t as (select 1 as i union all select i + 1 from t where i < 4) select sum(i) from t";
    assert_eq!(node.query(steps), json!([[10]]));
    let inner = "select n from shop_refund_v1 a where n + 1 = (select sum(b.n) + 1 from shop_refund_v1 b where b.n = a.n) and n - 1 in (select n + 1 from shop_refund_v1)";
    assert_eq!(node.query(inner), json!([[3]]));
}

#[test]
fn a_table_whose_policies_have_all_expired_is_said_to_have_expired() {
    let mut node = Node::new();
    node.container("a").refunds(0..2);
    node.once();
    node.days_pass(100);
    node.expire(true);
    let session = node.session();
    let planned = crate::rig::block_on(session.plan(NUMBERS, &Default::default()));
    assert!(
        planned
            .err()
            .unwrap()
            .to_string()
            .contains("every row of shop_refund_v1 has expired")
    );
}
