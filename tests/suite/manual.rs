//! The demo, and the commands in the auditor's guide.

use std::path::Path;
use std::process::Command;

use crate::rig::{Ran, Site, project};

/// Runs a script in the site, as a user would who has installed the binary.
fn bash(site: &Site, script: &str) -> Ran {
    let binary = Path::new(env!("CARGO_BIN_EXE_auditsink"));
    let folder = binary.parent().unwrap().display();
    let path = format!("{folder}:{}", std::env::var("PATH").unwrap());

    let mut command = Command::new("bash");
    command.args(["-exc", script]);
    command.current_dir(site.path(""));
    command.env_clear().env("PATH", path);
    Ran::of(&mut command, b"")
}

/// The shell blocks of a Markdown page, one after another.
fn shell_blocks(page: &str) -> String {
    let mut script = String::new();
    for rest in page.split("```sh\n").skip(1) {
        let (block, _) = rest.split_once("```").unwrap();
        script.push_str(block);
    }
    script
}

#[test]
fn the_demo_ends_with_a_bundle_and_its_suggestions_work() {
    const EVIDENCE: &str = "evidence auditsink-demo/pipelines/fgentic.yaml \
        delegation $demo-event-1 --format json \
        --archive auditsink-demo/archive --key auditsink-demo/state/signing.pub";
    let site = Site::empty();

    // The demo can run again in its own folder.
    site.run("demo").exits(0);
    let demo = site.run("demo").exits(0);

    let demo = demo.says("withheld").says("Verified").says("Verdict: pass");
    let (_, suggestions) = demo.out.split_once("== Try next").unwrap();
    bash(&site, suggestions).exits(0);
    assert!(site.read("bundle.html").contains("sha256"));

    // No silence that is still growing lies in the bundle's window, so it will pass tomorrow too.
    let bundle = site.run(EVIDENCE).exits(0).json();
    for silence in bundle["evidence"]["silences"].as_array().unwrap() {
        let reason = silence["reason"].as_str().unwrap();
        let has_ended = matches!(reason, "before_first_manifest" | "restart");
        assert!(has_ended, "{reason}");
    }
}

#[test]
fn the_demo_refuses_a_folder_that_holds_other_files() {
    let site = Site::empty();
    site.write("mine/file", "");

    site.run("demo mine").exits(2).says("not empty");
}

#[test]
fn the_auditors_guide_runs() {
    let guide = std::fs::read_to_string(project("docs/auditing.md")).unwrap();
    let script = shell_blocks(&guide);
    for command in ["verify", "coverage", "query", "evidence"] {
        assert!(script.contains(command), "{command}");
    }

    bash(&Site::empty(), &script).exits(0);
}
