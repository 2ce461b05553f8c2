//! A row is read under the policy that admitted it, and no node can say who approved that policy.

use auditsink::catalog::Problem;
use auditsink::policy::signers::Approval;
use auditsink::policy::{Field, FieldType, Unit};
use serde_json::json;

use super::COUNT;
use crate::rig::{Node, login, refund_with};

#[test]
fn a_made_up_approval_is_a_finding_and_names_nobody() {
    let mut node = Node::new();
    node.config.approved.approval = Some(Approval {
        signer: "alice".into(),
        fingerprint: "SHA256:none".into(),
        signature: "none".into(),
    });

    node.once();

    assert_eq!(node.problems(), [Problem::FalseApproval]);
    let outcome = node.verify().outcome;
    assert_eq!(outcome.approvals.unsigned_policies.len(), 1);
    assert!(!json!(outcome).to_string().contains("alice"));
}

/// A version of the refunds' schema, and how many rows it shows of three with one number, of which
/// two are equal.
struct KeyedVersion {
    unique: &'static [&'static str],
    is_snapshot: bool,
    shown: u64,
}

#[test]
fn a_unique_key_applies_only_to_the_rows_of_the_policies_that_have_it() {
    const WITHOUT_KEY: KeyedVersion = KeyedVersion {
        unique: &[],
        is_snapshot: false,
        shown: 3,
    };
    const WITH_KEY: KeyedVersion = KeyedVersion {
        unique: &["n"],
        is_snapshot: false,
        shown: 2,
    };
    const SNAPSHOT: KeyedVersion = KeyedVersion {
        unique: &["n"],
        is_snapshot: true,
        shown: 1,
    };
    let mut node = Node::new();
    let mut pod = node.container("a");

    let mut shown = 0;
    for version in [WITHOUT_KEY, WITH_KEY, SNAPSHOT, WITHOUT_KEY] {
        let schema = node.schema("shop.refund.v1");
        schema.unique = version.unique.iter().map(|name| name.to_string()).collect();
        schema.snapshot = version.is_snapshot;

        for cents in [1, 1, 2] {
            pod.print(refund_with(7, &format!(r#","cents":{cents}"#)));
        }
        node.once();

        shown += version.shown;
        assert_eq!(node.query(COUNT), json!([[shown]]));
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

    let rows = node.query("select ok from shop_login_v1 order by sink_time");

    assert_eq!(rows, json!([[true], [false]]));
}

/// A field of the refunds' schema, as the next start will enforce it.
fn field<'a>(node: &'a mut Node, name: &str) -> &'a mut Field {
    let fields = &mut node.schema("shop.refund.v1").fields;
    fields.iter_mut().find(|field| field.name == name).unwrap()
}

/// Stores four refunds. `cents` has another type in each, and `tags` is a list only in two.
fn refunds_of_changing_types() -> Node {
    let mut node = Node::new();
    let mut pod = node.container("a");

    pod.print(refund_with(0, r#","cents":5,"tags":["a"]"#));
    node.once();

    field(&mut node, "cents").kind = FieldType::Bool;
    pod.print(refund_with(1, r#","cents":true,"tags":["a"]"#));
    node.once();

    field(&mut node, "cents").kind = FieldType::Duration { unit: Unit::Ms };
    field(&mut node, "tags").list = None;
    pod.print(refund_with(2, r#","cents":10,"tags":"b""#));
    node.once();

    field(&mut node, "cents").kind = FieldType::Uuid;
    pod.print(refund_with(3, r#","cents":null,"tags":"b""#));
    node.once();

    node
}

#[test]
fn a_column_that_has_had_several_types_is_compacted_and_read_as_text() {
    const VALUES: &str = "select cents, tags from shop_refund_v1 order by n";
    const BY_CENTS: &str =
        "select n from shop_refund_v1 where cents = 'true' or cents = '5' order by n";
    const BY_TAGS: &str = "select n from shop_refund_v1 where tags = 'b' order by n";
    let mut node = refunds_of_changing_types();
    let as_text = json!([
        ["5", "[a]"],
        ["true", "[a]"],
        ["10 milliseconds", "b"],
        [null, "b"]
    ]);

    // The second round reads what the first has compacted.
    for _ in 0..2 {
        assert_eq!(node.query(VALUES), as_text);
        assert_eq!(node.query(BY_CENTS), json!([[0], [1]]));
        assert_eq!(node.query(BY_TAGS), json!([[2], [3]]));

        node.days_pass(2);
        node.compact();
    }

    node.expect(0..4, &[]);
    for entry in node.catalog().entries {
        assert!(entry.object.path.starts_with("rollups/"));
    }
}
