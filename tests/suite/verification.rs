//! Anyone can check: each way to tamper with an archive fails `verify`, which names the object.

use std::sync::Arc;

use auditsink::catalog::{ArchiveClient, Problem};
use auditsink::digest::Digest;
use auditsink::format::ledger_entry::{Action, CompactionPlan, Index};
use auditsink::format::manifest::Object;
use auditsink::verify::Verification;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::rig::store::Memory;
use crate::rig::{Node, Site, block_on};
use auditsink::progress::unwatched;

/// Two runs with rows, compacted.
fn written() -> Node {
    let mut node = Node::new();
    let mut pod = node.container("a");
    for start in [0, 3] {
        pod.refunds(start..start + 3);
        node.once();
    }
    node.days_pass(2);
    node.compact();
    node.expect(0..6, &[]);
    node
}

fn findings(archive: ArchiveClient, store: Memory) -> Vec<(Problem, String)> {
    let survey = block_on(Verification::run(
        ArchiveClient {
            store: Arc::new(store),
            ..archive
        },
        None,
        &unwatched(),
    ))
    .unwrap();
    survey
        .outcome
        .findings
        .into_iter()
        .map(|finding| (finding.problem, finding.path))
        .collect()
}

fn after(
    node: &Node,
    tamper: impl FnOnce(&mut std::collections::BTreeMap<String, bytes::Bytes>),
) -> Vec<(Problem, String)> {
    let store = Memory {
        skew: node.archive().store.skew(),
        ..node.store.copy()
    };
    tamper(&mut store.objects());
    findings(
        ArchiveClient {
            heads: Arc::new(node.verify().heads()),
            ..node.archive()
        },
        store,
    )
}

#[test]
fn any_changed_byte_fails_and_names_its_object() {
    let node = written();
    let paths = node.store.paths("");
    let config = ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let changes = (
        prop::sample::select(paths),
        any::<prop::sample::Index>(),
        prop_oneof![Just(0x20), 1..=255_u8],
    );
    let fails = |(path, index, flip): (String, prop::sample::Index, u8)| {
        let found = after(&node, |objects| {
            let mut bytes = objects[&path].to_vec();
            *index.get_mut(&mut bytes) ^= flip;
            objects.insert(path.clone(), bytes.into());
        });
        prop_assert!(found.iter().any(|(_, named)| *named == path), "{found:?}");
        Ok(())
    };
    TestRunner::new(config).run(&changes, fails).unwrap();
}

#[test]
fn any_removed_moved_or_lengthened_object_fails() {
    let node = written();
    let paths = node.store.paths("");
    for (path, other) in paths.iter().zip(paths.iter().cycle().skip(1)) {
        assert_ne!(
            after(&node, |objects| drop(objects.remove(path))),
            [],
            "{path}"
        );
        assert_ne!(
            after(&node, |objects| drop(objects.insert(
                path.clone(),
                [&objects[path], &b"\n"[..]].concat().into()
            ))),
            [],
            "{path}"
        );
        assert_ne!(
            after(&node, |objects| drop(
                objects.insert(path.clone(), objects[other].clone())
            )),
            [],
            "{path}"
        );
        let copy = path.replace('.', "x.");
        assert!(
            after(&node, |objects| drop(
                objects.insert(copy.clone(), objects[path].clone())
            ))
            .iter()
            .any(|(_, named)| *named == copy),
            "{path}"
        );
    }
}

#[test]
fn a_maintainer_cannot_sign_for_a_false_rollup_or_index() {
    let node = written();
    let honest = node.records();
    let other = node.store.paths("tables/").remove(0);
    let replace = |object: &mut Object, file: bytes::Bytes| {
        (object.size, object.sha256) = (file.len() as u64, Digest::of(&file));
        node.store.objects().insert(object.path.clone(), file);
    };
    type Forge<'a> = &'a dyn Fn(&mut CompactionPlan);
    let forgeries: [(Forge<'_>, _); 3] = [
        (
            &|plan| {
                plan.rollups[0].rows.as_mut().unwrap().last -= jiff::SignedDuration::from_micros(1)
            },
            Problem::WrongRollup,
        ),
        (
            &|plan| {
                replace(
                    &mut plan.rollups[0],
                    node.store.copy().objects()[&other].clone(),
                )
            },
            Problem::WrongRollup,
        ),
        (
            &|plan| {
                let index: Index =
                    serde_json::from_slice(&node.store.objects()[&plan.index.path]).unwrap();
                replace(
                    &mut plan.index,
                    serde_json::to_vec(&Index {
                        reports: Vec::new(),
                        ..index
                    })
                    .unwrap()
                    .into(),
                );
            },
            Problem::WrongIndex,
        ),
    ];
    let original = node.store.objects().clone();
    for (forge, problem) in forgeries {
        let mut records = honest.clone();
        let Action::Plan(plan) = &mut records[0].action else {
            panic!("a compaction starts with its plan")
        };
        forge(plan);
        node.forge_records(records);
        assert_eq!(
            Vec::from_iter(
                node.verify()
                    .outcome
                    .findings
                    .iter()
                    .map(|finding| finding.problem)
            ),
            [problem]
        );
        node.store.objects().clone_from(&original);
    }
}

#[test]
fn an_empty_archive_fails() {
    assert_eq!(
        findings(Node::new().archive(), Memory::default()),
        [(Problem::Empty, "manifests/".to_owned())]
    );
}

#[test]
fn only_the_last_manifest_may_lack_its_objects() {
    let mut node = Node::new();
    node.container("a").refunds(0..1);
    node.once();
    let (object, stop) = (
        node.store.paths("tables/").remove(0),
        node.store.paths("manifests/").pop().unwrap(),
    );
    node.store.objects().remove(&object);
    assert_eq!(node.verify().outcome.findings[0].problem, Problem::Missing);
    node.store.objects().remove(&stop);
    let outcome = node.verify().outcome;
    assert_eq!((outcome.ok, outcome.unfinished), (true, vec![object]));
    assert_eq!(
        node.coverage().completeness.gaps[0].reason.to_string(),
        "unfinished_upload"
    );
}

#[test]
fn keys_rotate_and_a_retired_one_counts_only_up_to_saved_heads() {
    let site = Site::new();
    let mut pod = site.container("a");
    site.run("keygen new").exits(0);
    site.run("keygen boss --role maintainer").exits(0);
    site.run("run shop.yaml --once").exits(0);
    site.run("run shop.yaml --once --signing-key new/signing.key")
        .exits(0);
    site.run("run shop.yaml --once --signing-key boss/signing.key")
        .exits(2)
        .says("not a writer key");
    site.run("compact").exits(2).says("not a maintainer key");
    site.run("verify").exits(1).says("not trusted");
    site.run("verify --key keys/signing.pub --key new/signing.pub --save-heads heads.json")
        .exits(0);
    let retired = "verify --retired-key keys/signing.pub --key new/signing.pub --heads heads.json";
    site.run(retired).exits(0);
    pod.refunds(0..1);
    site.run("run shop.yaml --once").exits(0);
    site.run(retired).exits(1).says("retired key");
}
