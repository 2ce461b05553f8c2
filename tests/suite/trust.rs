//! What readers believe: no index, acknowledgement, policy or key hides or changes what a writer signed.

use std::sync::Arc;

use auditsink::catalog::{ArchiveClient, Catalog, Problem};
use auditsink::completeness::Verdict;
use auditsink::format::ids::Sequence;
use auditsink::format::keys::TrustedKeys;
use auditsink::format::ledger_entry::{Action, Expiry, Proof};
use auditsink::maintain::Maintainer;
use auditsink::policy::signers::Approval;
use auditsink::policy::{FieldType, Unit};
use auditsink::verify::Verification;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::rig::{MAINTAINER, Node, REFUNDS, block_on, login, refund_with};
use auditsink::progress::unwatched;

const COUNT: &str = "select count(n) from shop_refund_v1";

/// Two nodes, each with two runs of three refunds, two days ago.
fn two_nodes() -> Node {
    let mut node = Node::new();
    let mut other = node.neighbour("node-2");
    for each in [&mut node, &mut other] {
        let mut pod = each.container(&each.config.settings.node.clone());
        for _ in 0..2 {
            pod.refunds(0..3);
            each.once();
        }
    }
    node.days_pass(2);
    node
}

fn manifests_of(node: &Node, name: &str) -> Vec<String> {
    node.store
        .paths("manifests/2")
        .into_iter()
        .filter(|path| path.contains(name))
        .collect()
}

#[test]
fn no_index_hides_manifests_that_it_left_out() {
    // The whole chain, its end, its start and its middle.
    for left_out in [0..6, 1..6, 4..6, 0..2, 2..5] {
        let node = two_nodes();
        let paths = &manifests_of(&node, "node-2")[left_out.clone()];
        let late: Vec<_> = paths
            .iter()
            .map(|path| node.store.objects().remove_entry(path).unwrap())
            .collect();
        assert_eq!(node.compact(), 1);
        node.store.objects().extend(late);
        assert_eq!(
            (node.problems(), node.query(COUNT)),
            (vec![], json!([[12]])),
            "{left_out:?}"
        );
    }
}

#[test]
fn what_follows_a_manifest_that_an_index_left_pending_is_read() {
    let node = two_nodes();
    let last_object = node.store.paths("tables/").pop().unwrap();
    let mut late = vec![last_object];
    late.extend(manifests_of(&node, "node-2").pop());
    let late: Vec<_> = late
        .iter()
        .map(|path| node.store.objects().remove_entry(path).unwrap())
        .collect();
    assert_eq!(node.compact(), 1);
    node.store.objects().extend(late);
    assert_eq!(
        node.catalog()
            .reports
            .iter()
            .filter(|report| report.next_due.is_none())
            .count(),
        4
    );
    assert_eq!(
        (node.problems(), node.query(COUNT)),
        (vec![], json!([[12]]))
    );
}

#[test]
fn a_writer_whose_clock_goes_back_into_an_indexed_day_is_still_read() {
    let mut node = Node::new();
    let first_day = node.now();
    let mut pod = node.container("a");
    for n in 0..2 {
        pod.refunds(n..n + 1);
        node.once();
        node.days_pass(2);
    }
    node.compact();
    let present = node.now();
    node.clock.set(first_day + SignedDuration::from_hours(1));
    pod.refunds(2..3);
    node.once();
    node.clock.set(present);
    assert_eq!((node.problems(), node.query(COUNT)), (vec![], json!([[3]])));
}

#[test]
fn a_writer_whose_key_is_missing_takes_the_verdict_away_even_behind_an_index() {
    for compacts in [false, true] {
        let mut node = Node::new();
        let mut other = node.neighbour("node-2");
        other.use_unknown_key();
        for each in [&mut node, &mut other] {
            each.container(&each.config.settings.node.clone())
                .refunds(0..3);
            each.once();
        }
        if compacts {
            node.days_pass(2);
            let mut keys = TrustedKeys::read(
                &[node.folder.path(), other.folder.path()].map(|at| at.join("signing.pub")),
                &[],
            )
            .unwrap();
            keys.add(&MAINTAINER);
            let archive = ArchiveClient {
                keys: Arc::new(keys),
                ..node.archive()
            };
            let maintainer = block_on(auditsink::maintain::Maintainer::open(
                archive,
                MAINTAINER.clone(),
            ))
            .unwrap();
            assert_eq!(
                block_on(maintainer.compact(None, &unwatched())).unwrap()[0].rows,
                6
            );
        }
        let (rows, completeness) = node.answer(COUNT);
        assert_eq!((rows, completeness.untrusted.len()), (json!([[3]]), 3));
        assert!(completeness.leaves_signed_rows_out() && !node.coverage().ok);
    }
}

#[test]
fn an_index_that_outlives_the_end_of_its_chain_is_a_finding_for_every_reader() {
    let node = two_nodes();
    node.compact();
    let last = manifests_of(&node, "node-2").pop().unwrap();
    node.store.objects().remove(&last);
    assert_eq!(node.problems(), [Problem::WrongIndex]);
    assert_eq!(
        node.completeness(REFUNDS, None, None).verdict(),
        Verdict::Broken
    );
}

#[test]
fn an_acknowledged_false_rollup_is_never_read_and_is_replaced() {
    let node = two_nodes();
    node.compact();
    let part = node.store.copy().objects()[&node.store.paths("tables/")[0]].clone();
    assert!(node.forge_rollup(part));
    assert_eq!(node.problems(), [Problem::WrongRollup]);
    node.acknowledge_everything();
    assert_eq!(
        (node.problems(), node.query(COUNT)),
        (vec![], json!([[12]]))
    );
    assert_eq!([node.compact(), node.compact()], [1, 0]);
    assert_eq!(
        (node.problems(), node.query(COUNT)),
        (vec![], json!([[12]]))
    );
}

fn expiry() -> Expiry {
    Expiry {
        except: Vec::new(),
        chains: Default::default(),
        proof: None,
        tables: Default::default(),
        reports: None,
    }
}

#[test]
fn a_rollup_cannot_pass_as_expired_while_its_sources_are_kept() {
    let node = two_nodes();
    node.compact();
    let mut records = node.records();
    let Action::Plan(plan) = &mut records[0].action else {
        panic!("a compaction starts with its plan")
    };
    plan.rollups[0].expires = Timestamp::UNIX_EPOCH;
    node.store.objects().remove(&plan.rollups[0].path);
    node.forge_records(records);
    node.forge_record(Action::Expiry(expiry()), node.now());
    assert_eq!(node.problems(), [Problem::WrongRollup]);
    node.acknowledge_everything();
    assert_eq!(node.query(COUNT), json!([[12]]));
}

#[test]
fn an_acknowledgement_hides_no_object_that_is_intact_and_a_lost_one_is_never_a_whole_answer() {
    for compacts in [false, true] {
        let node = two_nodes();
        if compacts {
            node.compact();
        }
        let path = node.store.paths("tables/").remove(0);
        let original = node
            .store
            .objects()
            .insert(path.clone(), "changed".into())
            .unwrap();
        node.acknowledge_everything();
        assert!(node.answer(COUNT).1.leaves_signed_rows_out());
        node.store.objects().insert(path, original);
        assert_eq!(node.answer(COUNT).0, json!([[12]]));
    }
}

#[test]
fn acknowledged_lost_manifests_are_a_gap_wherever_in_the_chain_they_were() {
    // The middle, the start, the end and the whole chain, removed or else damaged.
    for (lost, is_damaged) in [
        (1..2, false),
        (1..2, true),
        (0..2, false),
        (4..6, false),
        (4..6, true),
        (0..6, false),
    ] {
        let node = two_nodes();
        let archive = ArchiveClient {
            heads: Arc::new(node.verify().heads()),
            ..node.archive()
        };
        for path in &manifests_of(&node, "node-2")[lost.clone()] {
            if is_damaged {
                node.store.objects().insert(path.clone(), "damaged".into());
            } else {
                node.store.objects().remove(path);
            }
        }
        let survey = block_on(Verification::run(archive.clone(), None, &unwatched())).unwrap();
        let paths: Vec<_> = survey
            .outcome
            .findings
            .into_iter()
            .map(|finding| finding.path)
            .collect();
        let maintainer = block_on(Maintainer::open(archive, MAINTAINER.clone())).unwrap();
        block_on(maintainer.acknowledge(&paths, "Known", None, &unwatched())).unwrap();
        assert!(
            node.problems().is_empty() && node.answer(COUNT).1.leaves_signed_rows_out(),
            "{lost:?}"
        );
    }
}

#[test]
fn an_acknowledged_stray_manifest_is_no_loss() {
    let node = two_nodes();
    node.store.objects().insert(
        "manifests/2027-01-01/stranger_1/000000000000-0.json".into(),
        "stray".into(),
    );
    node.acknowledge_everything();
    assert!(node.problems().is_empty() && !node.answer(COUNT).1.leaves_signed_rows_out());
}

#[test]
fn an_acknowledged_chain_under_an_unknown_key_is_a_gap() {
    let node = two_nodes();
    let mut other = node.neighbour("node-3");
    other.use_unknown_key();
    other.container("c").refunds(20..22);
    other.once();
    node.acknowledge_everything();
    assert!(
        node.problems().is_empty()
            && node.answer(COUNT).1.leaves_signed_rows_out()
            && !node.coverage().ok
    );
}

#[test]
fn an_expiry_record_hides_no_manifest_that_has_not_expired() {
    let node = two_nodes();
    let writer = node.manifest(&manifests_of(&node, "node-2")[0]).writer;
    node.forge_record(
        Action::Expiry(Expiry {
            chains: [(writer, Sequence(5))].into(),
            ..expiry()
        }),
        node.now(),
    );
    assert_eq!(node.problems(), [Problem::EarlyExpiry]);
    assert_eq!(node.query(COUNT), json!([[12]]));
}

#[test]
fn a_stolen_key_proves_no_expiry_against_saved_heads() {
    for (is_retired, sequence) in [(true, 2), (true, 3), (false, 2)] {
        let mut node = Node::new();
        node.container("a").refunds(0..3);
        node.once();
        let heads = Arc::new(node.verify().heads());
        let last = node.store.paths("manifests/").pop().unwrap();
        let mut manifest = node.manifest(&last);
        (manifest.sequence, manifest.expires) = (Sequence(sequence), Timestamp::UNIX_EPOCH);
        let path = last.replace("/000000000002-", &format!("/{sequence:012}-"));
        let proof = Proof::from([(
            path.clone(),
            String::from_utf8(node.forged_manifest(&path, &manifest).to_vec()).unwrap(),
        )]);
        node.store.objects().clear();
        let proof = Some(node.put(
            "rollups/expiry/forged.json",
            serde_json::to_vec(&proof).unwrap().into(),
        ));
        node.forge_record(
            Action::Expiry(Expiry {
                chains: [(manifest.writer, Sequence(sequence))].into(),
                proof,
                ..expiry()
            }),
            node.now(),
        );

        let key = [node.folder.path().join("signing.pub")];
        let mut keys = if is_retired {
            TrustedKeys::read(&[], &key)
        } else {
            TrustedKeys::read(&key, &[])
        }
        .unwrap();
        keys.add(&MAINTAINER);
        let archive = ArchiveClient {
            keys: Arc::new(keys),
            heads,
            ..node.archive()
        };
        let findings = block_on(Verification::run(archive.clone(), None, &unwatched()))
            .unwrap()
            .outcome
            .findings;
        assert_eq!(
            Vec::from_iter(findings.iter().map(|finding| finding.problem)),
            [Problem::EarlyExpiry]
        );
        assert_eq!(
            block_on(Catalog::read(archive, &[])).unwrap().findings,
            findings
        );
    }
}

#[test]
fn a_chain_that_has_wholly_expired_keeps_a_head_so_that_its_key_can_be_retired() {
    let mut node = Node::new();
    node.once();
    node.days_pass(100);
    node.expire(true);
    let mut keys = TrustedKeys::read(&[], &[node.folder.path().join("signing.pub")]).unwrap();
    keys.add(&MAINTAINER);
    let archive = ArchiveClient {
        keys: Arc::new(keys),
        heads: Arc::new(node.verify().heads()),
        ..node.archive()
    };
    assert_eq!(
        block_on(Verification::run(archive, None, &unwatched()))
            .unwrap()
            .outcome
            .findings,
        []
    );
}

#[test]
fn a_made_up_approval_is_a_finding_and_names_nobody() {
    let mut node = Node::new();
    let claim = Approval {
        signer: "alice".into(),
        fingerprint: "SHA256:none".into(),
        signature: "none".into(),
    };
    node.config.approved.approval = Some(claim);
    node.once();
    let outcome = node.verify().outcome;
    assert_eq!(
        (node.problems(), outcome.approvals.unsigned_policies.len()),
        (vec![Problem::FalseApproval], 1)
    );
    assert!(!json!(outcome).to_string().contains("alice"));
}

#[test]
fn a_unique_key_applies_only_to_the_rows_of_the_policies_that_have_it() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    for (unique, snapshot, count) in [
        (false, false, 3),
        (true, false, 5),
        (true, true, 6),
        (false, false, 9),
    ] {
        let schema = node.schema("shop.refund.v1");
        schema.unique = Vec::from_iter(unique.then(|| "n".to_owned()));
        schema.snapshot = snapshot;
        for cents in [1, 1, 2] {
            pod.print(refund_with(7, &format!(r#","cents":{cents}"#)));
        }
        node.once();
        assert_eq!(node.query(COUNT), json!([[count]]));
    }
}

#[test]
fn rows_that_share_a_unique_key_and_differ_are_all_shown() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    for line in [login(1), login(1), login(1).replace("true", "false")] {
        pod.print(line);
    }
    node.once();
    assert_eq!(
        node.query("select ok from shop_login_v1 order by sink_time"),
        json!([[true], [false]])
    );
}

#[test]
fn a_column_that_has_had_several_types_is_compacted_and_read_as_text() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    let int = node.schema("shop.refund.v1").fields[3].kind.clone();
    let versions = [
        (int, "5"),
        (FieldType::Bool, "true"),
        (FieldType::Duration { unit: Unit::Ms }, "10"),
        (FieldType::Uuid, "null"),
    ];
    for (n, (kind, value)) in (0..).zip(versions) {
        node.schema("shop.refund.v1").fields[3].kind = kind;
        pod.print(refund_with(
            n,
            &format!(r#","cents":{value},"tags":["a"]"#)
                .replace(r#"["a"]"#, if n < 2 { r#"["a"]"# } else { r#""b""# }),
        ));
        node.once();
        if n == 1 {
            node.schema("shop.refund.v1").fields[4].list = None;
        }
    }
    for _ in 0..2 {
        let rows = json!([
            ["5", "[a]"],
            ["true", "[a]"],
            ["10 milliseconds", "b"],
            [null, "b"]
        ]);
        assert_eq!(
            node.query("select cents, tags from shop_refund_v1 order by n"),
            rows
        );
        assert_eq!(
            node.query(
                "select n from shop_refund_v1 where cents = 'true' or cents = '5' order by n"
            ),
            json!([[0], [1]])
        );
        assert_eq!(
            node.query("select n from shop_refund_v1 where tags = 'b' order by n"),
            json!([[2], [3]])
        );
        node.days_pass(2);
        node.compact();
    }
    node.expect(0..4, &[]);
    assert!(
        node.catalog()
            .entries
            .iter()
            .all(|entry| entry.object.path.starts_with("rollups/"))
    );
}

#[test]
fn a_query_that_races_expiry_finds_no_tampering() {
    use auditsink::query::{Options, Session, execute};
    // The objects go before they are listed, or between that and their reading.
    for has_planned in [false, true] {
        let node = two_nodes();
        node.days_pass(100);
        let session = Session::new(
            node.catalog(),
            Options {
                verifies: true,
                cites: false,
                memory: 64 << 20,
                pseudonyms: None,
            },
        )
        .unwrap();
        let rows = block_on(session.plan(COUNT, &Default::default()))
            .unwrap()
            .0;
        let context = Arc::new(rows.task_ctx());
        let plan = has_planned.then(|| block_on(rows.clone().create_physical_plan()).unwrap());
        node.expire(true);
        let error = match plan {
            Some(plan) => block_on(datafusion::physical_plan::collect(plan, context)).err(),
            None => block_on(execute(rows)).err(),
        };
        assert!(
            error
                .unwrap()
                .to_string()
                .contains("expired while the query ran")
        );
        assert_eq!(session.findings(), []);
    }
}
