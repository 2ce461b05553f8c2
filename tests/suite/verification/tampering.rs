//! What someone can do who can write to the store and has no key.
//!
//! Each tampering is checked with saved heads and without. The archive alone shows every changed,
//! lengthened, replaced and added file, and every removed one that another file vouches for. It
//! can't show that a chain has lost its end or is gone altogether, since what is left is an archive
//! that could have been written. That holds for the ledger too. Only saved heads show it.

use std::sync::Arc;

use auditsink::catalog::{ArchiveClient, Problem};
use auditsink::format::ids::{Sequence, WriterId};
use auditsink::format::layout::{self, ManifestPath};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};

use super::{compacted, findings_in, two_runs, write_two_runs};
use crate::rig::Node;
use crate::rig::store::MemoryStore;

/// What `verify` finds in a tampered archive, for an auditor who saved its heads beforehand and for
/// one who did not.
#[derive(Debug)]
struct Detected {
    with_heads: Vec<(Problem, String)>,
    without_heads: Vec<(Problem, String)>,
}

impl Detected {
    /// Tampers with a copy of the node's archive, and verifies that.
    fn after(node: &Node, tamper: impl FnOnce(&MemoryStore)) -> Self {
        let anchored = node.anchored_archive();
        let store = MemoryStore {
            skew: anchored.store.skew(),
            ..node.store.copy()
        };
        tamper(&store);

        let with_heads = ArchiveClient {
            store: Arc::new(store),
            ..anchored
        };
        let without_heads = ArchiveClient {
            heads: Arc::default(),
            ..with_heads.clone()
        };
        Self {
            with_heads: findings_in(with_heads),
            without_heads: findings_in(without_heads),
        }
    }

    /// Asserts that both auditors find this problem at this path, and no other there. They may find
    /// more elsewhere: an untrusted manifest also breaks its chain, for example.
    #[track_caller]
    fn assert_both_find(&self, problem: Problem, path: &str) {
        for findings in [&self.with_heads, &self.without_heads] {
            let at_path = findings.iter().filter(|(_, named)| named == path);
            let problems: Vec<_> = at_path.map(|(problem, _)| *problem).collect();
            assert_eq!(problems, [problem], "at {path}: {self:#?}");
        }
    }

    /// Asserts that a saved head is missing at `head`, and that nothing else shows the tampering.
    #[track_caller]
    fn assert_only_saved_heads_show_it(&self, head: &str) {
        assert_eq!(self.with_heads, [(Problem::Missing, head.to_owned())]);
        assert_eq!(self.without_heads, []);
    }
}

/// Manifests and ledger entries carry their own signatures. Any other file is named by its digest.
fn is_signed(path: &str) -> bool {
    path.starts_with(layout::MANIFESTS)
}

/// What it means that the file at this path has other bytes than were stored.
fn problem_of_altered(path: &str) -> Problem {
    if is_signed(path) {
        Problem::Untrusted
    } else {
        Problem::Changed
    }
}

/// The paths of the writers' manifests, in chain order.
fn manifests(node: &Node) -> Vec<String> {
    node.store.paths("manifests/2")
}

/// How a finding names this manifest once it is gone, when only its writer and sequence are known.
fn place_in_chain(manifest: &str) -> String {
    let path = ManifestPath::parse(manifest).unwrap();
    layout::manifest_of_any_day(&path.writer, path.sequence)
}

#[test]
fn any_changed_byte_fails_and_names_its_object() {
    let node = compacted();
    let mut runner = TestRunner::new(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    // Half of the changes flip the case of a letter, which a lenient parser might not notice.
    let flipped_bits = prop_oneof![Just(0x20), 1..=255_u8];
    let changes = (select(node.store.paths("")), any::<Index>(), flipped_bits);

    let outcome = runner.run(&changes, |(path, index, flipped_bits)| {
        let mut bytes = node.store.file(&path).to_vec();
        *index.get_mut(&mut bytes) ^= flipped_bits;

        let detected = Detected::after(&node, |store| store.overwrite(&path, bytes));

        detected.assert_both_find(problem_of_altered(&path), &path);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn any_lengthened_file_is_named() {
    let node = compacted();

    for path in node.store.paths("") {
        let mut bytes = node.store.file(&path).to_vec();
        bytes.push(b'\n');

        let detected = Detected::after(&node, |store| store.overwrite(&path, bytes));

        detected.assert_both_find(problem_of_altered(&path), &path);
    }
}

#[test]
fn any_file_that_holds_the_bytes_of_another_is_named() {
    let node = compacted();
    let paths = node.store.paths("");

    for (place, path) in paths.iter().enumerate() {
        let other = node.store.file(&paths[(place + 1) % paths.len()]);

        let detected = Detected::after(&node, |store| store.overwrite(path, other));

        detected.assert_both_find(problem_of_altered(path), path);
    }
}

#[test]
fn any_copy_under_another_name_is_named() {
    let node = compacted();

    for path in node.store.paths("") {
        let copy = path.replace('.', "x.");

        let detected = Detected::after(&node, |store| store.overwrite(&copy, store.file(&path)));

        // A signature is bound to its path.
        let problem = if is_signed(&path) {
            Problem::Untrusted
        } else {
            Problem::Unnamed
        };
        detected.assert_both_find(problem, &copy);
    }
}

#[test]
fn any_removed_object_is_missing() {
    let node = compacted();
    let mut objects = node.store.paths("");
    objects.retain(|path| !is_signed(path));
    assert_eq!(
        objects.len(),
        5,
        "a policy, two of rows, a rollup, an index"
    );

    for path in objects {
        let detected = Detected::after(&node, |store| store.remove(&path));

        detected.assert_both_find(Problem::Missing, &path);
    }
}

#[test]
fn a_manifest_removed_before_the_last_breaks_its_chain() {
    for node in [two_runs(), compacted()] {
        let mut earlier = manifests(&node);
        earlier.pop();
        assert_eq!(earlier.len(), 5);

        for path in earlier {
            let detected = Detected::after(&node, |store| store.remove(&path));

            detected.assert_both_find(Problem::BrokenChain, &place_in_chain(&path));
        }
    }
}

#[test]
fn a_ledger_entry_removed_before_the_last_breaks_the_ledger_at_the_next() {
    let node = compacted();
    let entries = node.store.paths(layout::LEDGER);
    assert_eq!(entries.len(), 2);

    let detected = Detected::after(&node, |store| store.remove(&entries[0]));

    detected.assert_both_find(Problem::BrokenChain, &entries[1]);
}

#[test]
fn a_removed_last_manifest_shows_in_the_index_that_names_it() {
    let node = compacted();
    let last = manifests(&node).pop().unwrap();
    let index = node.store.paths("rollups/2027-01-01/index").remove(0);

    let detected = Detected::after(&node, |store| store.remove(&last));

    let wrong_index = (Problem::WrongIndex, index);
    let missing_head = (Problem::Missing, place_in_chain(&last));
    assert_eq!(detected.with_heads, [missing_head, wrong_index.clone()]);
    assert_eq!(detected.without_heads, [wrong_index]);
}

#[test]
fn only_saved_heads_show_that_a_chain_was_cut_short() {
    let node = two_runs();
    let manifests = manifests(&node);
    let head = place_in_chain(manifests.last().unwrap());

    for kept in 1..manifests.len() {
        let detected = Detected::after(&node, |store| {
            for path in &manifests[kept..] {
                store.remove(path);
                for object in node.manifest(path).objects {
                    store.remove(&object.path);
                }
            }
        });

        detected.assert_only_saved_heads_show_it(&head);
    }
}

#[test]
fn only_saved_heads_show_that_a_whole_chain_is_gone() {
    let node = two_runs();
    write_two_runs(&mut node.neighbour("node-2"));
    let head = place_in_chain(manifests(&node).last().unwrap());

    let detected = Detected::after(&node, |store| {
        store.objects().retain(|path, _| !path.contains("node-2"));
    });

    detected.assert_only_saved_heads_show_it(&head);
}

#[test]
fn only_saved_heads_show_that_the_ledger_was_cut_short() {
    let node = compacted();
    let last = Sequence(1);

    let detected = Detected::after(&node, |store| store.remove(&layout::ledger_entry(last)));

    let head = layout::manifest_of_any_day(&WriterId::maintainer(), last);
    detected.assert_only_saved_heads_show_it(&head);
}
