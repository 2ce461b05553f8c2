//! Anyone can check: each way to tamper with an archive fails `verify`, which says what is wrong
//! and where.

mod forgeries;
mod tampering;

use auditsink::catalog::{ArchiveClient, Problem};

use crate::rig::{Node, Site, verify};

/// A node whose agent has run twice, with three refunds each time. It has six manifests.
fn two_runs() -> Node {
    let mut node = Node::new();
    write_two_runs(&mut node);
    node
}

fn write_two_runs(node: &mut Node) {
    let mut pod = node.container(&node.config.settings.node);
    for start in [0, 3] {
        pod.refunds(start..start + 3);
        node.once();
    }
}

/// [`two_runs`] after compaction, which adds a rollup, an index and two ledger entries.
fn compacted() -> Node {
    let mut node = two_runs();
    node.days_pass(2);
    node.compact();
    node.expect(0..6, &[]);
    node
}

/// The kind and the path of each finding of `verify`, sorted by kind.
fn findings_in(archive: ArchiveClient) -> Vec<(Problem, String)> {
    let mut findings = Vec::new();
    for finding in verify(archive).outcome.findings {
        findings.push((finding.problem, finding.path));
    }
    findings.sort();
    findings
}

#[test]
fn an_empty_archive_fails() {
    let findings = findings_in(Node::new().archive());

    assert_eq!(findings, [(Problem::Empty, "manifests/".to_owned())]);
}

#[test]
fn only_the_last_manifest_may_lack_its_objects() {
    let mut node = Node::new();
    node.container("a").refunds(0..1);
    node.once();
    let object = node.store.paths("tables/").remove(0);
    let stop = node.store.paths("manifests/").pop().unwrap();

    node.store.remove(&object);

    let findings = findings_in(node.archive());
    assert_eq!(findings, [(Problem::Missing, object.clone())]);

    node.store.remove(&stop);

    let outcome = node.verify().outcome;
    assert!(outcome.ok);
    assert_eq!(outcome.unfinished, [object]);
    let gaps = node.coverage().completeness.gaps;
    assert_eq!(gaps[0].reason.to_string(), "unfinished_upload");
}

#[test]
fn keys_rotate_and_a_retired_one_counts_only_up_to_saved_heads() {
    let site = Site::new();
    let mut pod = site.container("a");
    site.run("keygen new").exits(0);
    site.run("keygen boss --role maintainer").exits(0);

    // The agent may change to another writer's key, and each key serves only in its role.
    site.once();
    site.run("run shop.yaml --once --signing-key new/signing.key")
        .exits(0);
    site.run("run shop.yaml --once --signing-key boss/signing.key")
        .exits(2)
        .says("not a writer key");
    site.run("compact").exits(2).says("not a maintainer key");

    // An auditor needs both keys.
    site.run("verify").exits(1).says("not trusted");
    site.run("verify --key keys/signing.pub --key new/signing.pub --save-heads heads.json")
        .exits(0);

    // Once the old key is retired, nothing more that it signs is believed.
    let retired = "verify --retired-key keys/signing.pub --key new/signing.pub --heads heads.json";
    site.run(retired).exits(0);
    pod.refunds(0..1);
    site.once();
    site.run(retired).exits(1).says("retired key");
}
