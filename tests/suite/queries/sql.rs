//! What SQL may do. A statement gives the right answer or is refused.

use serde_json::json;

use super::{four_refunds, json_rows};
use crate::rig::Node;

#[test]
fn parameters_are_values_and_never_sql() {
    const SQL: &str = "select count(*) as c from shop_refund_v1 where clerk = $clerk and n >= $n";
    let site = four_refunds();
    let count_for = |clerk: &str| {
        let query = format!("query --format json --param n=1 --param clerk={clerk}");
        site.feed(&query, SQL).exits(0).json()
    };

    assert_eq!(count_for("u-2"), json!([{"c": 1}]));
    assert_eq!(count_for("x'or''='"), json!([{"c": 0}]));
}

#[test]
fn sql_cannot_write_or_read_outside_the_archive() {
    let site = four_refunds();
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

    for sql in statements {
        assert_eq!(site.feed("query", sql).code, 2, "{sql}");
    }
    assert!(!site.path("out.csv").exists());
}

#[test]
fn a_clause_that_is_not_supported_is_refused_and_never_ignored() {
    let site = four_refunds();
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

    let supported = "select count(distinct n) filter (where n > 1) as c,
        max(array_length(tags)) as m from shop_refund_v1";
    assert_eq!(json_rows(&site, supported), json!([{"c": 3, "m": 1}]));
}

#[test]
fn integers_never_wrap_around() {
    const LARGE: &str = "(select n, 9223372036854775807 - n as large from shop_refund_v1)";
    let site = four_refunds();
    let overflows = [
        "sum(large)",
        "sum(distinct large)",
        "sum(large) over (order by n)",
        "large + large",
        "large * 2",
        "-large - 9",
        "-(-large - n - 1)",
    ];

    for overflow in overflows {
        let sql = format!("select {overflow} from {LARGE}");
        assert_eq!(site.feed("query", sql).code, 2, "{overflow}");
    }
}

#[test]
fn arithmetic_that_does_not_overflow_works_in_every_clause() {
    let mut node = Node::new();
    node.container("a").refunds(1..4);
    node.once();

    let totals = "select sum(n) / count(*), sum(distinct n * 2) filter (where n > 1), sum(n) + 1
        from shop_refund_v1";
    assert_eq!(node.query(totals), json!([[2, 10, 7]]));

    let running = "select sum(n) over (order by n rows 1 preceding) as s
        from shop_refund_v1 order by n + 0 limit 1 + 2";
    assert_eq!(node.query(running), json!([[1], [3], [5]]));

    let groups = "select n % 2 + 1 as odd, sum(n) from shop_refund_v1
        group by rollup (n % 2 + 1) having sum(n) > 2 order by 2";
    assert_eq!(node.query(groups), json!([[2, 4], [null, 6]]));

    let recursive = "with recursive t as (select 1 as i union all select i + 1 from t where i < 4)
        select sum(i) from t";
    assert_eq!(node.query(recursive), json!([[10]]));

    let subqueries = "select n from shop_refund_v1 a
        where n + 1 = (select sum(b.n) + 1 from shop_refund_v1 b where b.n = a.n)
        and n - 1 in (select n + 1 from shop_refund_v1)";
    assert_eq!(node.query(subqueries), json!([[3]]));
}
