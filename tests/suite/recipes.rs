//! Each shipped recipe on an archive of fixture records, in the cases of `tests/fixtures/recipes/cases.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use auditsink::policy::Pipeline;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::rig::entries::{Entry, Source};
use crate::rig::{Node, Ran, Site, copy_folder, json_lines, project};

#[derive(Deserialize)]
struct Case {
    name: String,
    recipe: String,
    args: Vec<String>,
    exit: i32,
    /// More records, which would change other cases. So these cases run last.
    adds: Option<String>,
    #[serde(default)]
    incomplete_by: Vec<String>,
    /// By JSON pointer.
    #[serde(default)]
    expect: BTreeMap<String, Value>,
    #[serde(default)]
    checks: BTreeMap<String, String>,
}

const PIPELINE: &str = "pipelines/fgentic-extended.yaml";

/// The shipped policy, with its followed files inside the site.
fn shipped() -> Site {
    let site = Site::new();
    ["pipelines", "schemas"]
        .into_iter()
        .for_each(|folder| copy_folder(&project(folder), &site.path(folder)));
    copy_folder(&project("tests/fixtures/recipes"), &site.path(""));
    ["pipelines/fgentic.yaml", PIPELINE]
        .into_iter()
        .for_each(|pipeline| site.edit(pipeline, "path: /var/", "path: ../var/"));
    site.run(&format!("schema approve {PIPELINE}")).exits(0);
    site
}

/// Adds the chain of an agent that has watched the site's node from `start` until now.
fn watch_since(site: &Site, start: &str) {
    let mut node = Node::new();
    node.config.approved.policy = Pipeline::load(&site.path(PIPELINE)).unwrap().policy;
    node.config.settings.flush_interval = Duration::from_secs(u64::from(u32::MAX));
    std::fs::copy(
        site.path("keys/signing.key"),
        node.folder.path().join("signing.key"),
    )
    .unwrap();
    node.clock.set(start.parse().unwrap());
    node.start();
    node.upload();
    node.clock.set(Timestamp::now() - Duration::from_secs(1));
    node.stop();
    for (path, file) in node.store.objects().iter() {
        site.write(&format!("archive/{path}"), file);
    }
}

fn evidence(site: &Site, recipe: &str, args: &[String]) -> Ran {
    Ran::of(
        site.command(&format!("evidence {PIPELINE} {recipe} --format json"))
            .env_remove("RUST_LOG")
            .args(args),
        b"",
    )
}

/// `checks`, `conflicts`, and the reasons of the holes.
fn causes_of_incompleteness(evidence: &Value) -> Vec<String> {
    let items = |key: &str| evidence[key].as_array().unwrap();
    let mut causes = BTreeSet::new();
    if items("checks")
        .iter()
        .any(|check| check["verdict"] == "uncertain" || check["verdict"] == "not_collected")
    {
        causes.insert("checks");
    }
    if !evidence["conflicts"].as_object().unwrap().is_empty() {
        causes.insert("conflicts");
    }
    let holes = ["silences", "gaps", "rejected"].into_iter().flat_map(items);
    causes.extend(
        holes
            .filter(|hole| hole["tolerated"] != true)
            .map(|hole| hole["reason"].as_str().unwrap()),
    );
    causes.into_iter().map(str::to_owned).collect()
}

/// Prints the fixture's lines to their logs, and imports the others.
fn add_records(site: &Site, fixture: &str) {
    let mut imports = BTreeMap::<String, String>::new();
    for entry in json_lines::<Entry>(&format!("tests/fixtures/recipes/{fixture}")) {
        if let (None, Source::Import { import }) = (entry.print(&site.path("")), entry.from) {
            imports
                .entry(import)
                .or_default()
                .push_str(&(entry.line + "\n"));
        }
    }
    for (schema, lines) in imports {
        site.feed(
            &format!("import {PIPELINE} {schema} - --state importer"),
            lines,
        )
        .exits(0);
    }
}

#[test]
fn each_recipe_passes_and_fails_where_it_should() {
    let site = shipped();
    add_records(&site, "records.jsonl");
    watch_since(&site, "2026-09-07T12:00:00Z");
    site.run(&format!("run {PIPELINE} --once")).exits(0);
    // A period with no end is whole only while an agent runs.
    let _agent = site.spawn(&format!("run {PIPELINE}"));

    let cases: Vec<Case> = serde_json::from_str(&site.read("cases.json")).unwrap();
    let check = |Case {
                     name,
                     recipe,
                     args,
                     exit,
                     incomplete_by,
                     expect,
                     checks,
                     ..
                 }: &Case| {
        let ran = evidence(&site, recipe, args);
        assert_eq!(ran.code, *exit, "{name}: {}", ran.err);
        let bundle = if *exit == 2 { Value::Null } else { ran.json() };
        if *exit == 3 {
            assert_eq!(
                causes_of_incompleteness(&bundle["evidence"]),
                *incomplete_by,
                "{name}"
            );
        }
        expect.iter().for_each(|(pointer, value)| {
            assert_eq!(bundle.pointer(pointer), Some(value), "{name}: {pointer}")
        });
        for (check, verdict) in checks {
            let found = bundle["evidence"]["checks"]
                .as_array()
                .unwrap()
                .iter()
                .find(|found| found["name"] == *check);
            assert_eq!(found.unwrap()["verdict"], *verdict, "{name}: {check}");
        }
    };
    let (first, last): (Vec<&Case>, Vec<&Case>) =
        cases.iter().partition(|case| case.adds.is_none());
    std::thread::scope(|scope| {
        for half in first.chunks(first.len().div_ceil(2)) {
            scope.spawn(|| half.iter().copied().for_each(check));
        }
    });
    for case in last {
        add_records(&site, case.adds.as_ref().unwrap());
        check(case);
    }

    let tried: BTreeSet<_> = cases
        .iter()
        .map(|case| (format!("{}.yaml", case.recipe), case.exit))
        .collect();
    for recipe in site
        .files("pipelines/recipes")
        .iter()
        .map(|path| path.file_name().unwrap().to_str().unwrap())
    {
        let has_case = |exit| tried.contains(&(recipe.to_owned(), exit));
        assert!(
            has_case(1) && has_case(0),
            "{recipe} needs a case that fails and one that passes"
        );
    }
}

#[test]
fn a_stream_that_was_not_collected_is_never_an_empty_pass() {
    let site = shipped();
    site.run("run shop.yaml --once").exits(0);
    let bundle = evidence(&site, "delegations", &["@dana:corp.example".into()])
        .exits(1)
        .json();
    assert_eq!(
        bundle["evidence"]["not_collected"][0],
        "fgentic.delegation.v1"
    );
    evidence(&site, "delegations", &["sendr=@dana:corp.example".into()])
        .exits(2)
        .says("did you mean `sender`");
    let page = site
        .run(&format!(
            "evidence {PIPELINE} delegation <script>x --format html"
        ))
        .exits(1)
        .out;
    assert!(page.contains("&lt;script&gt;x") && !page.contains("<script>x"));
}
