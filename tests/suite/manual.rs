//! The demo, and the commands in the auditor's guide.

use std::path::Path;
use std::process::Command;

use crate::rig::{Ran, Site, project};

fn bash(site: &Site, script: &str) -> Ran {
    let path = format!(
        "{}:{}",
        Path::new(env!("CARGO_BIN_EXE_auditsink"))
            .parent()
            .unwrap()
            .display(),
        std::env::var("PATH").unwrap()
    );
    Ran::of(
        Command::new("bash")
            .args(["-exc", script])
            .env_clear()
            .env("PATH", path)
            .current_dir(site.path("")),
        b"",
    )
}

#[test]
fn the_demo_ends_with_a_bundle_and_its_suggestions_work() {
    let site = Site::empty();
    site.run("demo").exits(0);
    let shown = site
        .run("demo")
        .exits(0)
        .says("withheld")
        .says("Verified")
        .says("Verdict: pass")
        .out;
    bash(&site, shown.split_once("== Try next").unwrap().1).exits(0);
    assert!(site.read("bundle.html").contains("sha256"));
    // No silence that is still growing lies in the bundle's window, so it will pass tomorrow too.
    let archive = "--archive auditsink-demo/archive --key auditsink-demo/state/signing.pub";
    let evidence = format!(
        "evidence auditsink-demo/pipelines/fgentic.yaml delegation $demo-event-1 {archive} --format json"
    );
    let bundle = site.run(&evidence).exits(0).json();
    let silences = bundle["evidence"]["silences"].as_array().unwrap();
    assert!(silences.iter().all(|silence| {
        ["before_first_manifest", "restart"].contains(&silence["reason"].as_str().unwrap())
    }));

    site.write("mine/file", "");
    site.run("demo mine").exits(2).says("not empty");
}

#[test]
fn the_auditors_guide_runs() {
    let guide = std::fs::read_to_string(project("docs/auditing.md")).unwrap();
    let script: String = guide
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0)
        .collect();
    assert!(
        ["verify", "coverage", "query", "evidence"]
            .iter()
            .all(|command| script.contains(command))
    );
    bash(&Site::empty(), &script).exits(0);
}
