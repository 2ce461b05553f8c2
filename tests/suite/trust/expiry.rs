//! Expiry explains only the absence of what was really due.

use std::sync::Arc;

use auditsink::catalog::{ArchiveClient, Catalog, Problem};
use auditsink::format::ids::Sequence;
use auditsink::format::keys::TrustedKeys;
use auditsink::format::ledger_entry::{Action, Expiry, ExpiryProof};
use auditsink::query::{QueryOptions, Session, execute};
use datafusion::physical_plan::collect;
use jiff::Timestamp;
use serde_json::json;

use super::{COUNT, second_chain, two_nodes};
use crate::rig::upkeep::{empty_expiry, first_plan};
use crate::rig::{MAINTAINER, Node, block_on, verify};

/// The keys of a reader who has retired the node's key, and still trusts the maintainer's.
fn keys_with_writer_retired(node: &Node) -> Arc<TrustedKeys> {
    let mut keys = TrustedKeys::read(&[], &[node.public_key()]).unwrap();
    keys.add(&MAINTAINER);
    Arc::new(keys)
}

#[test]
fn a_rollup_cannot_pass_as_expired_while_its_sources_are_kept() {
    let node = two_nodes();
    node.compact();

    let mut entries = node.ledger_entries();
    let rollup = &mut first_plan(&mut entries).rollups[0];
    rollup.expires = Timestamp::UNIX_EPOCH;
    node.store.remove(&rollup.path);
    node.forge_ledger(entries);
    node.forge_ledger_entry(Action::Expiry(empty_expiry()), node.now());

    assert_eq!(node.problems(), [Problem::WrongRollup]);

    node.acknowledge_everything();

    assert_eq!(node.query(COUNT), json!([[12]]));
}

#[test]
fn an_expiry_entry_hides_no_manifest_that_has_not_expired() {
    let node = two_nodes();
    let writer = node.manifest(&second_chain(&node)[0]).writer;
    let whole_chain = Expiry {
        chains: [(writer, Sequence(5))].into(),
        ..empty_expiry()
    };

    node.forge_ledger_entry(Action::Expiry(whole_chain), node.now());

    assert_eq!(node.problems(), [Problem::EarlyExpiry]);
    assert_eq!(node.query(COUNT), json!([[12]]));
}

/// Deletes an archive whose one chain ends at sequence 2, and records that as an expiry. The proof
/// is a forged manifest with this `sequence`, which says that it expired long ago.
fn forge_expiry_of_everything(node: &Node, sequence: u64) {
    let last = node.store.paths("manifests/").pop().unwrap();
    let mut manifest = node.manifest(&last);
    manifest.sequence = Sequence(sequence);
    manifest.expires = Timestamp::UNIX_EPOCH;
    let path = last.replace("/000000000002-", &format!("/{sequence:012}-"));
    let file = node.forged_manifest(&path, &manifest);
    let proof = ExpiryProof::from([(path, String::from_utf8(file.to_vec()).unwrap())]);

    node.store.objects().clear();
    let proof = serde_json::to_vec(&proof).unwrap();
    let expiry = Expiry {
        chains: [(manifest.writer, manifest.sequence)].into(),
        proof: Some(node.put("rollups/expiry/forged.json", proof.into())),
        ..empty_expiry()
    };
    node.forge_ledger_entry(Action::Expiry(expiry), node.now());
}

#[test]
fn a_stolen_key_proves_no_expiry_against_saved_heads() {
    for (is_retired, sequence) in [(true, 2), (true, 3), (false, 2)] {
        let mut node = Node::new();
        node.container("a").refunds(0..3);
        node.once();
        let mut archive = node.anchored_archive();
        if is_retired {
            archive.keys = keys_with_writer_retired(&node);
        }

        forge_expiry_of_everything(&node, sequence);

        let findings = verify(archive.clone()).outcome.findings;
        let problems: Vec<_> = findings.iter().map(|finding| finding.problem).collect();
        assert_eq!(problems, [Problem::EarlyExpiry]);
        let catalog = block_on(Catalog::read(archive, &[])).unwrap();
        assert_eq!(catalog.findings, findings);
    }
}

#[test]
fn a_chain_that_has_wholly_expired_keeps_a_head_so_that_its_key_can_be_retired() {
    let mut node = Node::new();
    node.once();
    node.days_pass(100);
    node.expire();

    let verification = verify(ArchiveClient {
        keys: keys_with_writer_retired(&node),
        ..node.anchored_archive()
    });

    assert_eq!(verification.outcome.findings, []);
}

#[test]
fn a_query_that_races_expiry_finds_no_tampering() {
    // The objects go before they are listed, or between that and their reading.
    for has_listed in [false, true] {
        let node = two_nodes();
        node.days_pass(100);
        let options = QueryOptions {
            verifies: true,
            cites: false,
            tolerate: Default::default(),
            memory: 64 << 20,
            pseudonyms: None,
        };
        let session = Session::new(node.catalog(), options).unwrap();
        let query = block_on(session.plan(COUNT, &Default::default()))
            .unwrap()
            .rows;

        let error = if has_listed {
            let context = Arc::new(query.task_ctx());
            let plan = block_on(query.create_physical_plan()).unwrap();
            node.expire();
            block_on(collect(plan, context)).err()
        } else {
            node.expire();
            block_on(execute(query)).err()
        };

        let message = error.unwrap().to_string();
        assert!(message.contains("expired while the query ran"), "{message}");
        assert_eq!(session.findings(), []);
    }
}
