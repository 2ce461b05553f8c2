//! Verdicts as the binary gives them: exit statuses, and the caveats in the JSON, the page and the
//! summary.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use crate::rig::{REJECTIONS, Site, login, refund};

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

/// A schema that the recipe uses, and that the policy binds to no source.
const GIFT: &str =
    "{name: shop.gift.v1, purpose: A gift., fields: {n: {type: int, why: Which one.}}}";

/// The command that makes the recipe's bundle.
const BUNDLE: &str = "evidence shop.yaml refunds";

/// A site with three refunds in its archive, on which the recipe passes.
fn passing_site() -> Site {
    let site = Site::new();
    site.write("recipes/refunds.yaml", RECIPE);
    site.write("schemas/shop.gift.v1.yaml", GIFT);
    site.container("a").refunds(0..3);
    site.once();
    site
}

/// A refund that is rejected, since its required number is text.
fn invalid_refund(n: u64) -> String {
    refund(n).replace(&format!(r#""n":{n}"#), r#""n":"x""#)
}

/// Asserts that the bundle is incomplete in every format, and says why: the JSON has something
/// under `key`, and the page and the summary have `words`.
#[track_caller]
fn assert_incomplete(site: &Site, key: &str, words: &str) {
    let bundle = site.run(&format!("{BUNDLE} --format json")).exits(3).json();
    let evidence = &bundle["evidence"];
    assert_eq!(evidence["verdict"], "incomplete");
    for nothing in [json!([]), json!({}), json!(null)] {
        assert_ne!(evidence[key], nothing, "{key}");
    }

    for format in ["text", "html"] {
        let ran = site.run(&format!("{BUNDLE} --format {format}")).exits(3);
        let text = ran.out.to_lowercase().replace('_', " ");
        assert!(text.contains(words), "{}", ran.out);
    }
}

#[test]
fn a_restart_that_may_hide_logs_leaves_a_bundle_incomplete_unless_it_is_tolerated() {
    let site = passing_site();
    std::thread::sleep(Duration::from_millis(300));
    site.container("b").refunds(3..4);
    site.once();

    assert_incomplete(&site, "silences", "may have come and gone");
    site.run(&format!("{BUNDLE} --tolerate 10m"))
        .exits(0)
        .says("may have come and gone");
}

#[test]
fn a_stream_that_the_policy_never_collects_is_a_limit_and_one_that_it_should_is_not() {
    let site = passing_site();

    let bundle = site.run(&format!("{BUNDLE} --format json")).exits(0).json();

    let evidence = &bundle["evidence"];
    assert_eq!(evidence["verdict"], "pass");
    assert_eq!(evidence["checks"][1]["verdict"], "not_collected");
    let limit = evidence["limits"][1].as_str().unwrap();
    assert!(limit.contains("shop.gift.v1"), "{limit}");

    site.edit("shop.yaml", "login.v1]", "login.v1, shop.gift.v1]");

    assert_incomplete(&site, "not_collected", "shop.gift.v1");

    site.approve();
    site.once();

    assert_incomplete(&site, "collected_since", "not collected");
}

#[test]
fn a_missing_key_is_no_pass_for_any_command() {
    let site = passing_site();
    site.run("keygen other").exits(0);

    site.run("run shop.yaml --once --state other-state --node b --signing-key other/signing.key")
        .exits(0);

    assert_incomplete(&site, "untrusted", "untrusted");
    site.run("verify").exits(1);
    site.run("coverage").exits(1).says("UNTRUSTED");
    site.run("tables --engine duckdb").exits(3);
    site.feed("query", "select n from shop_refund_v1")
        .exits(3)
        .says("untrusted");
}

#[test]
fn a_rejected_record_is_no_pass_and_query_warns_of_it() {
    let site = passing_site();

    site.container("b").print(invalid_refund(3));
    site.once();

    assert_incomplete(&site, "rejected", "rejected");
    site.run("coverage").exits(1).says("REJECTED");
    site.feed("query", "select n from shop_refund_v1")
        .exits(0)
        .says("rejected");
    let logins = site.feed("query", "select n from shop_login_v1").exits(0);
    assert!(!logins.err.contains("rejected"));
}

#[test]
fn rows_that_differ_under_one_unique_key_are_reported() {
    let site = passing_site();
    let mut pod = site.container("b");

    for line in [login(1), login(2), login(2)] {
        pod.print(line);
    }
    site.once();

    site.run(BUNDLE).exits(0);

    pod.print(login(1).replace("true", "false"));
    site.once();

    assert_incomplete(&site, "conflicts", "differ under the same");
    site.feed("query", "select n from shop_login_v1")
        .exits(0)
        .says("for 1 key");
}

#[test]
fn rows_that_differ_under_two_versions_of_a_unique_key_are_reported() {
    const SCHEMA: &str = "schemas/shop.login.v1.yaml";
    const COUNT: &str = "select count(*) as logins from shop_login_v1";
    let site = passing_site();
    let mut pod = site.container("b");
    pod.print(login(1));
    site.once();

    let with_tries = "fields:\n  tries: {type: int, why: How many it took.}";
    site.edit(SCHEMA, "unique: [n]", "unique: [n, ok]");
    site.edit(SCHEMA, "type: bool,", "type: bool, required: true,");
    site.edit(SCHEMA, "fields:", with_tries);
    site.approve();
    pod.print(login(1));
    site.once();

    let same = site.feed("query --format csv", COUNT);
    let same = same.exits(0).says("logins\n1\n");
    assert!(!same.err.contains("differ"));

    pod.print(login(1).replace("true", r#"true,"tries":2"#));
    site.once();

    site.feed("query --format csv", COUNT)
        .exits(0)
        .says("logins\n2\n")
        .says("for 1 key");
}

/// Asserts that each command that gives a verdict says whether it is anchored, in each format.
#[track_caller]
fn assert_anchored(site: &Site, flags: &str, is_anchored: bool) {
    let words = if is_anchored {
        "Anchored"
    } else {
        "Not anchored"
    };
    let pointers = [
        ("verify", "/anchored"),
        ("coverage", "/anchored"),
        (BUNDLE, "/evidence/anchored"),
    ];

    for (command, pointer) in pointers {
        let run = |format: &str| site.run(&format!("{command}{flags}{format}"));

        let result = run(" --format json").exits(0).json();
        assert_eq!(result.pointer(pointer), Some(&json!(is_anchored)));
        run("").says(words);
        if command != "verify" {
            run(" --format html").says(words);
        }
    }
}

#[test]
fn every_verdict_says_whether_saved_heads_anchored_it() {
    let site = passing_site();
    let check_and_save = "verify --heads heads.json --save-heads heads.json";

    let first = site.run(check_and_save).exits(0);
    let second = site.run(check_and_save).exits(0);

    first.says("heads.json does not exist").says("Not anchored");
    second.says("Anchored by saved heads");
    assert_anchored(&site, "", false);
    assert_anchored(&site, " --heads heads.json", true);
}

#[test]
fn no_output_carries_a_terminal_escape_from_a_users_text() {
    const CONTROLS: [char; 3] = ['\u{1b}', '\u{9b}', '\u{202e}'];
    const TEXT: &str = "a\u{1b}[2Jb\u{9b}c\u{202e}d";
    const TEXT_IN_YAML: &str = r#""a\e[2Jb\x9bc\u202ed""#;
    const DESCRIPTIONS: &str = "select description from auditsink_columns";
    const KEY: &str = "--signing-key boss/signing.key";

    // The text is in a schema, a recipe, a pod's name, and a hold's name and reason.
    let site = passing_site();
    site.edit("schemas/shop.refund.v1.yaml", "The amount.", TEXT_IN_YAML);
    site.edit("recipes/refunds.yaml", "Each refund.", TEXT_IN_YAML);
    site.run("keygen boss --role maintainer").exits(0);
    site.container(TEXT).print(refund(3).replace("v1", "v2"));
    let refused = format!("hold release x{TEXT} {KEY}");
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
        &format!("hold place {TEXT} --from 1d --to 2099-01-01 --reason {TEXT} {KEY}"),
        &format!("hold list {KEY}"),
        &refused,
    ];

    for command in commands {
        let ran = site.feed(command, DESCRIPTIONS);

        let output = ran.output();
        assert!(!output.contains(CONTROLS), "{command}: {output}");
        if command != refused {
            assert_ne!(ran.code, 2, "{command}: {}", ran.err);
        }
    }

    // JSON escapes the text, and loses none of it.
    let sql = format!("{DESCRIPTIONS} where column_name = 'cents'");
    let rows = site.feed("query --format json", sql).json();
    assert_eq!(rows, json!([{"description": TEXT}]));
}

#[test]
fn compaction_does_not_spread_two_rejections_over_the_time_between_them() {
    const KEYS: &str = "--key keys/signing.pub,upkeep/signing.pub";
    let site = passing_site();
    let mut pod = site.container("b");
    let agent = site.spawn("run shop.yaml --flush-interval 100ms");
    let mut times = Vec::new();
    for rejections in 1..=2 {
        let time = Timestamp::now();
        pod.write(format!("{time} stdout F {}\n", invalid_refund(9)));
        site.wait_for(|| site.rows(REJECTIONS).len() == rejections);
        times.push(time);
    }
    assert_eq!(agent.stop(), Some(0));

    let from = times[0] + Duration::from_millis(1);
    let to = times[1] - Duration::from_millis(1);
    let recipe = format!("{RECIPE}window: select timestamp '{from}', timestamp '{to}'\n");
    site.write("recipes/refunds.yaml", recipe);
    site.run(BUNDLE).exits(0);

    site.run("keygen upkeep --role maintainer").exits(0);
    let compact = format!("compact --through 2100-01-01 --signing-key upkeep/signing.key {KEYS}");
    site.run(&compact).exits(0);

    assert!(!site.files("archive/rollups").is_empty());
    site.run(&format!("{BUNDLE} {KEYS}")).exits(0);
}
