//! Each shipped recipe on an archive of fixture records, in the cases of
//! `tests/fixtures/recipes/cases.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use auditsink::policy::Pipeline;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::rig::fixture_lines::{FixtureLine, FixtureSource};
use crate::rig::{Node, Ran, Site, copy_folder, json_lines, project};

const PIPELINE: &str = "pipelines/everything.yaml";
/// Binds every shipped schema, so that one archive serves every recipe.
const EVERYTHING: &str = "extends: fgentic-extended.yaml
sources:
  - pods: {namespace: ready}
    admit: [vault.audit.v1, postgres.pgaudit.v1, keycloak.event.v1, nginx.access.v1]
";

/// One run of a recipe, and what it must give.
#[derive(Deserialize)]
struct RecipeCase {
    name: String,
    recipe: String,
    args: Vec<String>,
    exit: i32,
    /// A fixture with more records, which would change other cases. So these cases run last.
    adds: Option<String>,
    /// What [`causes_of_incompleteness`] must give, if the exit status is 3.
    #[serde(default)]
    incomplete_by: Vec<String>,
    /// Values of the bundle, by JSON pointer.
    #[serde(default)]
    expect: BTreeMap<String, Value>,
    /// Verdicts, by the name of their check.
    #[serde(default)]
    checks: BTreeMap<String, String>,
}

impl RecipeCase {
    fn check(&self, site: &Site) {
        let name = &self.name;

        let ran = evidence(site, &self.recipe, &self.args);

        assert_eq!(ran.code, self.exit, "{name}: {}", ran.err);
        let could_run = self.exit != 2;
        let bundle = if could_run { ran.json() } else { Value::Null };
        if self.exit == 3 {
            let causes = causes_of_incompleteness(&bundle["evidence"]);
            assert_eq!(causes, self.incomplete_by, "{name}");
        }
        for (pointer, value) in &self.expect {
            assert_eq!(bundle.pointer(pointer), Some(value), "{name}: {pointer}");
        }
        for (check, verdict) in &self.checks {
            let checks = bundle["evidence"]["checks"].as_array().unwrap();
            let found = checks.iter().find(|found| found["name"] == *check).unwrap();
            assert_eq!(found["verdict"], *verdict, "{name}: {check}");
        }
    }
}

/// A site with the shipped policy approved, and with its followed files inside the site.
fn shipped_site() -> Site {
    let site = Site::new();
    for folder in ["pipelines", "schemas"] {
        copy_folder(&project(folder), &site.path(folder));
    }
    copy_folder(&project("tests/fixtures/recipes"), &site.path(""));

    for pipeline in ["pipelines/fgentic.yaml", "pipelines/fgentic-extended.yaml"] {
        site.edit(pipeline, "path: /var/", "path: ../var/");
    }
    site.write(PIPELINE, EVERYTHING);
    site.run(&format!("schema approve {PIPELINE}")).exits(0);
    site
}

/// Adds the chain of another agent, which has watched a node from `start` until now.
fn watch_since(site: &Site, start: &str) {
    let mut node = Node::new();
    node.config.approved.policy = Pipeline::load(&site.path(PIPELINE)).unwrap().policy;
    node.config.settings.flush_interval = Duration::from_secs(u64::from(u32::MAX));
    std::fs::copy(site.path("keys/signing.key"), node.signing_key()).unwrap();

    node.clock.set(start.parse().unwrap());
    node.start();
    node.upload();
    node.clock.set(Timestamp::now());
    node.stop();

    for (path, file) in node.store.objects().iter() {
        site.write(&format!("archive/{path}"), file);
    }
}

/// Runs a recipe for its JSON bundle.
fn evidence(site: &Site, recipe: &str, args: &[String]) -> Ran {
    let mut command = site.command(&format!("evidence {PIPELINE} {recipe} --format json"));
    command.args(args).env_remove("RUST_LOG");
    Ran::of(&mut command, b"")
}

/// Whichever apply of `checks`, `conflicts` and the reasons of holes, sorted.
fn causes_of_incompleteness(evidence: &Value) -> Vec<&str> {
    let mut causes = BTreeSet::new();
    for check in evidence["checks"].as_array().unwrap() {
        if check["verdict"] == "uncertain" || check["verdict"] == "not_collected" {
            causes.insert("checks");
        }
    }
    if !evidence["conflicts"].as_object().unwrap().is_empty() {
        causes.insert("conflicts");
    }
    for kind in ["silences", "gaps", "rejected"] {
        for hole in evidence[kind].as_array().unwrap() {
            if hole["tolerated"] != true {
                causes.insert(hole["reason"].as_str().unwrap());
            }
        }
    }
    Vec::from_iter(causes)
}

/// Prints the fixture's lines to their logs, and imports those that have none.
fn add_records(site: &Site, fixture: &str) {
    let mut imports = BTreeMap::<String, String>::new();
    for line in json_lines::<FixtureLine>(&format!("tests/fixtures/recipes/{fixture}")) {
        if let FixtureSource::Import { import } = line.from {
            let input = imports.entry(import).or_default();
            input.push_str(&line.line);
            input.push('\n');
        } else {
            line.print(&site.path(""));
        }
    }

    for (schema, input) in imports {
        let import = format!("import {PIPELINE} {schema} - --state importer");
        site.feed(&import, input).exits(0);
    }
}

fn cases() -> Vec<RecipeCase> {
    let cases = std::fs::read_to_string(project("tests/fixtures/recipes/cases.json")).unwrap();
    serde_json::from_str(&cases).unwrap()
}

#[test]
fn each_recipe_passes_and_fails_where_it_should() {
    let site = shipped_site();
    add_records(&site, "records.jsonl");
    site.run(&format!("run {PIPELINE} --once")).exits(0);
    watch_since(&site, "2026-09-07T12:00:00Z");
    // A period with no end is whole only while an agent runs.
    let _agent = site.spawn(&format!("run {PIPELINE}"));
    let cases = cases();

    let independent: Vec<_> = cases.iter().filter(|case| case.adds.is_none()).collect();
    std::thread::scope(|scope| {
        for half in independent.chunks(independent.len().div_ceil(2)) {
            let site = &site;
            scope.spawn(move || {
                for case in half {
                    case.check(site);
                }
            });
        }
    });

    for case in &cases {
        if let Some(fixture) = &case.adds {
            add_records(&site, fixture);
            case.check(&site);
        }
    }
}

#[test]
fn each_recipe_has_a_case_that_passes_and_one_that_fails() {
    let mut tried = BTreeSet::new();
    for case in cases() {
        tried.insert((format!("{}.yaml", case.recipe), case.exit));
    }

    for path in shipped_site().files("pipelines/recipes") {
        let recipe = path.file_name().unwrap().to_str().unwrap();
        for exit in [0, 1] {
            let has_case = tried.contains(&(recipe.to_owned(), exit));
            assert!(has_case, "{recipe} needs a case that exits {exit}");
        }
    }
}

#[test]
fn a_stream_that_was_not_collected_is_never_an_empty_pass() {
    let site = shipped_site();
    site.once();

    let uncollected = evidence(&site, "delegations", &["@dana:corp.example".into()]);
    let misspelt = evidence(&site, "delegations", &["sendr=@dana:corp.example".into()]);
    let with_markup = format!("evidence {PIPELINE} delegation <script>x --format html");
    let with_markup = site.run(&with_markup);

    let bundle = uncollected.exits(1).json();
    let not_collected = &bundle["evidence"]["not_collected"];
    assert_eq!(not_collected[0], "fgentic.delegation.v1");
    misspelt.exits(2).says("did you mean `sender`");
    let page = with_markup.exits(1).out;
    assert!(page.contains("&lt;script&gt;x"));
    assert!(!page.contains("<script>x"));
}

#[test]
fn a_pipeline_lists_only_the_recipes_for_its_own_streams() {
    let listed = shipped_site()
        .run("evidence pipelines/vault.yaml")
        .exits(0)
        .out;

    assert!(listed.contains("vault-access"), "{listed}");
    assert!(!listed.contains("delegation"), "{listed}");
}
