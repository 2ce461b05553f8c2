//! Verdicts as the binary gives them: exit statuses, and the caveats in the JSON, the page and the summary.

use serde_json::json;

use crate::rig::{Site, login, refund};

const RECIPE: &str = "purpose: Each refund.
requires: [shop.refund.v1]
uses: [shop.login.v1, shop.gift.v1]
steps:
  found: {title: Found, sql: 'select n, sink_object from shop_refund_v1'}
checks:
  positive: {says: No number is negative., sql: 'select count(*) = 0 from found where n < 0'}
  no_gifts: {says: Nothing was given away., sql: 'select count(*) = 0 from shop_gift_v1'}
limits: [None.]
";
const GIFT: &str =
    "{name: shop.gift.v1, purpose: A gift., fields: {n: {type: int, why: Which one.}}}";
const BUNDLE: &str = "evidence shop.yaml refunds";

fn site() -> Site {
    let site = Site::new();
    site.write("recipes/refunds.yaml", RECIPE);
    site.write("schemas/shop.gift.v1.yaml", GIFT);
    site.container("a").refunds(0..3);
    site.run("run shop.yaml --once").exits(0);
    site
}

/// `key` is the JSON's, and the page and the summary have `words`.
#[track_caller]
fn is_incomplete(site: &Site, key: &str, words: &str) {
    let bundle = site.run(&format!("{BUNDLE} --format json")).exits(3).json();
    assert_eq!(bundle["evidence"]["verdict"], "incomplete");
    assert!(
        ![json!([]), json!({}), json!(null)].contains(&bundle["evidence"][key]),
        "{key}"
    );
    for format in ["text", "html"] {
        let out = site
            .run(&format!("{BUNDLE} --format {format}"))
            .exits(3)
            .out;
        assert!(
            out.to_lowercase().replace('_', " ").contains(words),
            "{out}"
        );
    }
}

#[test]
fn a_stream_that_the_policy_never_collects_is_a_limit_and_one_that_it_should_is_not() {
    let site = site();
    let evidence = &site.run(&format!("{BUNDLE} --format json")).exits(0).json()["evidence"];
    assert_eq!(
        (&evidence["verdict"], &evidence["checks"][1]["verdict"]),
        (&json!("pass"), &json!("not_collected"))
    );
    assert!(
        evidence["limits"][1]
            .as_str()
            .unwrap()
            .contains("shop.gift.v1")
    );

    site.edit(
        "shop.yaml",
        "shop.login.v1]",
        "shop.login.v1, shop.gift.v1]",
    );
    is_incomplete(&site, "not_collected", "shop.gift.v1");
    site.run("schema approve shop.yaml").exits(0);
    site.run("run shop.yaml --once").exits(0);
    is_incomplete(&site, "collected_since", "not collected");
}

#[test]
fn a_missing_key_is_no_pass_for_any_command() {
    let site = site();
    site.run("keygen other").exits(0);
    site.run("run shop.yaml --once --state other-state --node b --signing-key other/signing.key")
        .exits(0);
    is_incomplete(&site, "untrusted", "untrusted");
    site.run("verify").exits(1);
    site.run("coverage").exits(1).says("UNTRUSTED");
    site.run("tables --engine duckdb").exits(3);
    site.feed("query", "select n from shop_refund_v1")
        .exits(3)
        .says("untrusted");
}

#[test]
fn a_rejected_record_is_no_pass_and_query_warns_of_it() {
    let site = site();
    site.container("b")
        .print(refund(3).replace(r#""n":3"#, r#""n":"x""#));
    site.run("run shop.yaml --once").exits(0);
    is_incomplete(&site, "rejected", "rejected");
    site.run("coverage").exits(1).says("REJECTED");
    site.feed("query", "select n from shop_refund_v1")
        .exits(0)
        .says("rejected");
    assert!(
        !site
            .feed("query", "select n from shop_login_v1")
            .exits(0)
            .err
            .contains("rejected")
    );
}

#[test]
fn rows_that_differ_under_one_unique_key_are_reported() {
    let site = site();
    let mut pod = site.container("b");
    for line in [login(1), login(2), login(2)] {
        pod.print(line);
    }
    site.run("run shop.yaml --once").exits(0);
    site.run(BUNDLE).exits(0);
    pod.print(login(1).replace("true", "false"));
    site.run("run shop.yaml --once").exits(0);
    is_incomplete(&site, "conflicts", "differ under the same");
    site.feed("query", "select n from shop_login_v1")
        .exits(0)
        .says("for 1 key");
}

#[test]
fn every_verdict_says_whether_saved_heads_anchored_it() {
    let site = site();
    let both = "verify --heads heads.json --save-heads heads.json";
    site.run(both)
        .exits(0)
        .says("heads.json does not exist")
        .says("Not anchored");
    site.run(both).exits(0).says("Anchored by saved heads");
    for (command, pointer) in [
        ("verify", "/anchored"),
        ("coverage", "/anchored"),
        (BUNDLE, "/evidence/anchored"),
    ] {
        for (flags, is_anchored, words) in [
            ("", false, "Not anchored"),
            (" --heads heads.json", true, "Anchored"),
        ] {
            let result = site
                .run(&format!("{command}{flags} --format json"))
                .exits(0)
                .json();
            assert_eq!(result.pointer(pointer), Some(&json!(is_anchored)));
            site.run(&format!("{command}{flags}")).says(words);
            if command != "verify" {
                site.run(&format!("{command}{flags} --format html"))
                    .says(words);
            }
        }
    }
}

#[test]
fn no_output_carries_a_terminal_escape_from_a_users_text() {
    const TEXT: &str = "a\u{1b}[2Jb\u{9b}c\u{202e}d";
    let site = site();
    let quoted = r#""a\e[2Jb\x9bc\u202ed""#;
    site.edit("schemas/shop.refund.v1.yaml", "The amount.", quoted);
    site.edit("recipes/refunds.yaml", "Each refund.", quoted);
    site.run("keygen boss --role maintainer").exits(0);
    site.container(TEXT).print(refund(3).replace("v1", "v2"));
    let hold = format!(
        "hold place {TEXT} --from 1d --to 2099-01-01 --reason {TEXT} --signing-key boss/signing.key"
    );
    let commands = [
        "schema diff shop.yaml",
        "schema approve shop.yaml",
        "schema report shop.yaml --format html",
        "run shop.yaml --dry-run",
        "run shop.yaml --once",
        "evidence shop.yaml",
        "evidence shop.yaml refunds --format html",
        "evidence shop.yaml refunds --format json",
        "tables --engine spark",
        "coverage",
        "coverage --format json",
        "query --format csv",
        "query --format json",
        "query --format jsonl",
        &hold,
        "hold list --signing-key boss/signing.key",
        &format!("hold release x{TEXT} --signing-key boss/signing.key"),
    ];
    for command in commands {
        let ran = site.feed(command, "select description from auditsink_columns");
        assert!(
            !(ran.out.clone() + &ran.err).contains(['\u{1b}', '\u{9b}', '\u{202e}']),
            "{command}: {}{}",
            ran.out,
            ran.err
        );
        assert!(
            ran.code != 2 || command.starts_with("hold release"),
            "{command}: {}",
            ran.err
        );
    }
    let rows = site
        .feed(
            "query --format json",
            "select description from auditsink_columns where column_name = 'cents'",
        )
        .json();
    assert_eq!(rows, json!([{"description": TEXT}]));
}

#[test]
fn rows_that_differ_under_two_versions_of_a_unique_key_are_reported() {
    let site = site();
    let mut pod = site.container("b");
    pod.print(login(1));
    site.run("run shop.yaml --once").exits(0);
    site.edit(
        "schemas/shop.login.v1.yaml",
        "unique: [n]",
        "unique: [n, ok]",
    );
    site.edit(
        "schemas/shop.login.v1.yaml",
        "type: bool,",
        "type: bool, required: true,",
    );
    site.edit(
        "schemas/shop.login.v1.yaml",
        "fields:",
        "fields:\n  tries: {type: int, why: How many it took.}",
    );
    site.run("schema approve shop.yaml").exits(0);
    let count = || {
        site.feed(
            "query --format csv",
            "select count(*) as logins from shop_login_v1",
        )
        .exits(0)
    };

    pod.print(login(1));
    site.run("run shop.yaml --once").exits(0);
    assert!(!count().says("logins\n1\n").err.contains("differ"));
    pod.print(login(1).replace("true", r#"true,"tries":2"#));
    site.run("run shop.yaml --once").exits(0);
    count().says("logins\n2\n").says("for 1 key");
}

#[test]
fn compaction_does_not_spread_two_rejections_over_the_time_between_them() {
    let site = site();
    let mut pod = site.container("b");
    let mut times = Vec::new();
    let agent = site.spawn("run shop.yaml --flush-interval 100ms");
    for rejections in 1..=2 {
        let time = jiff::Timestamp::now();
        pod.write(format!(
            "{time} stdout F {}\n",
            refund(9).replace("\"n\":9", "\"n\":\"x\"")
        ));
        site.wait_for(|| site.rows(crate::rig::REJECTIONS).len() == rejections);
        times.push(time);
    }
    assert_eq!(agent.stop(), Some(0));

    let moment = std::time::Duration::from_millis(1);
    let window = format!(
        "select timestamp '{}', timestamp '{}'",
        times[0] + moment,
        times[1] - moment
    );
    site.write(
        "recipes/refunds.yaml",
        format!("{RECIPE}window: {window}\n"),
    );
    site.run(BUNDLE).exits(0);
    site.run("keygen upkeep --role maintainer").exits(0);
    let keys = "--key keys/signing.pub,upkeep/signing.pub";
    site.run(&format!(
        "compact --through 2100-01-01 --signing-key upkeep/signing.key {keys}"
    ))
    .exits(0);
    assert!(!site.files("archive/rollups").is_empty());
    site.run(&format!("{BUNDLE} {keys}")).exits(0);
}
