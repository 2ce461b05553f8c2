//! Approvals that a reviewer signs, and the lists that say whose signatures count.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::json;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};
use tempfile::TempDir;

use super::{PIPELINE, current_policy};
use crate::rig::{Ran, Site};

const ONCE: &str = "run shop.yaml --once";

/// A site with the SSH keys of `ana` and `stranger`.
struct ReviewedSite {
    site: Site,
    /// A folder outside the site. For each reviewer, it has a list that allows only that one.
    lists: TempDir,
}

impl ReviewedSite {
    fn new() -> Self {
        let site = Site::new();
        let lists = TempDir::new().unwrap();
        for (name, byte) in [("ana", 1), ("stranger", 2)] {
            let key = PrivateKey::from(Ed25519Keypair::from_seed(&[byte; 32]));
            let key_file = site.path(name);
            key.write_openssh_file(&key_file, LineEnding::LF).unwrap();

            let public_key = key.public_key().to_openssh().unwrap();
            let list = format!("{name}@shop.example {public_key}\n");
            std::fs::write(lists.path().join(name), list).unwrap();
        }
        Self { site, lists }
    }

    fn list(&self, name: &str) -> PathBuf {
        self.lists.path().join(name)
    }

    #[track_caller]
    fn approve_as(&self, reviewer: &str) {
        let approve = format!("schema approve shop.yaml --ssh-key {reviewer}");
        self.site.run(&approve).exits(0);
    }

    /// Changes the policy, and approves that with no signature.
    fn approve_a_change_unsigned(&self) {
        self.site.edit(PIPELINE, "90", "91");
        self.site.approve();
    }

    /// Runs a command with the list of this name as its allowed signers.
    fn run_allowing(&self, name: &str, command: &str) -> Ran {
        let list = self.list(name);
        let command = format!("{command} --allowed-signers {}", list.display());
        self.site.run(&command)
    }
}

#[test]
fn each_usual_kind_of_ssh_key_can_approve() {
    let reviewed = ReviewedSite::new();
    for (kind, bits) in [("rsa", "2048"), ("ecdsa", "256"), ("ecdsa", "384")] {
        let name = format!("{kind}-{bits}");
        let mut keygen = std::process::Command::new("ssh-keygen");
        keygen.args(["-q", "-N", "", "-t", kind, "-b", bits, "-f"]);
        Ran::of(keygen.arg(reviewed.site.path(&name)), b"").exits(0);
        let public_key = reviewed.site.read(&format!("{name}.pub"));
        std::fs::write(reviewed.list(&name), format!("{name} {public_key}")).unwrap();

        reviewed.run_allowing(&name, ONCE).exits(2);
        reviewed.approve_as(&name);
        reviewed.run_allowing(&name, ONCE).exits(0);
    }
}

#[test]
fn an_agent_with_allowed_signers_runs_only_on_their_signature() {
    let reviewed = ReviewedSite::new();
    let run = || reviewed.run_allowing("ana", ONCE);

    reviewed.approve_as("stranger");
    run().exits(2).says("no allowed signer");

    reviewed.approve_as("ana");
    run().exits(0);

    reviewed.approve_a_change_unsigned();
    run().exits(2).says("no allowed signer");

    // The last good policy stands in only while its reviewer is still allowed.
    let following = reviewed.run_allowing("stranger", "run shop.yaml");
    following.exits(2).says("no allowed signer");
}

#[test]
fn verify_names_a_reviewer_only_from_the_auditors_own_list_and_lists_unsigned_policies() {
    let reviewed = ReviewedSite::new();
    let site = &reviewed.site;
    reviewed.approve_as("ana");
    reviewed.run_allowing("ana", ONCE).exits(0);

    let without_list = site.run("verify");
    let with_ana = reviewed.run_allowing("ana", "verify");
    let with_stranger = reviewed.run_allowing("stranger", "verify");

    let summary = without_list.exits(0).says("by the key SHA256:").out;
    assert!(!summary.contains("ana@"));
    assert!(!summary.contains("unsigned"));
    with_ana.exits(0).says("by ana@shop.example");
    with_stranger.exits(1).says("not among the allowed signers");

    reviewed.approve_a_change_unsigned();
    site.once();

    let verified = site.run("verify --format json").exits(0).json();
    let unsigned = current_policy(site).digest();
    assert_eq!(verified["unsigned_policies"], json!([unsigned]));
}

#[test]
fn a_list_of_signers_inside_the_policys_folder_is_refused() {
    let reviewed = ReviewedSite::new();
    let site = &reviewed.site;
    reviewed.approve_as("ana");
    site.write("deep/inside", std::fs::read(reviewed.list("ana")).unwrap());
    symlink(site.path("deep/inside"), reviewed.list("link")).unwrap();
    symlink(reviewed.list("ana"), site.path("link")).unwrap();

    let inside = site.run(&format!("{ONCE} --allowed-signers deep/inside"));
    let linked_from_inside = site.run(&format!("{ONCE} --allowed-signers link"));
    let linked_from_outside = reviewed.run_allowing("link", ONCE);

    for ran in [inside, linked_from_inside, linked_from_outside] {
        ran.exits(2).says("inside the policy's folder");
    }
}
