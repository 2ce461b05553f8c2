//! The demo, and the commands in the auditor's guide.

use std::path::Path;
use std::process::Command;

use crate::rig::{Ran, Site, project};

fn bash(site: &Site, script: &str) -> Ran {
    let path = format!(
        "{}:{}",
        Path::new(env!("CARGO_BIN_EXE_auditsink")).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    Ran::of(Command::new("bash").args(["-exc", script]).env_clear().env("PATH", path).current_dir(site.path("")), b"")
}

#[test]
fn the_demo_ends_with_a_bundle_and_its_suggestions_work() {
    let site = Site::empty();
    site.run("demo").exits(0);
    let shown = site.run("demo").exits(0).says("withheld").says("rejected").says("Verified").says("Verdict: pass").out;
    bash(&site, shown.split_once("== Try next").unwrap().1).exits(0);
    assert!(site.read("bundle.html").contains("sha256"));
    site.write("mine/file", "");
    site.run("demo mine").exits(2).says("not empty");
}

#[test]
fn the_auditors_guide_runs() {
    let guide = std::fs::read_to_string(project("docs/auditing.md")).unwrap();
    let script: String = guide.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(["verify", "coverage", "query", "evidence"].iter().all(|command| script.contains(command)));
    bash(&Site::empty(), &script).exits(0);
}
