//! What readers believe: no index, acknowledgement, policy or key hides or changes what a writer
//! signed.

mod acknowledgements;
mod expiry;
mod indexes;
mod policies;

use serde_json::json;

use crate::rig::Node;

const COUNT: &str = "select count(n) from shop_refund_v1";

/// Two nodes, each with two runs of three refunds, two days ago. Each chain has six manifests.
fn two_nodes() -> Node {
    let mut node = Node::new();
    let mut other = node.neighbour("node-2");
    for each in [&mut node, &mut other] {
        let mut pod = each.container(&each.config.settings.node);
        for _ in 0..2 {
            pod.refunds(0..3);
            each.once();
        }
    }
    node.days_pass(2);
    node
}

/// The paths of the second node's manifests, in chain order.
fn second_chain(node: &Node) -> Vec<String> {
    let mut paths = node.store.paths("manifests/2");
    paths.retain(|path| path.contains("node-2"));
    paths
}

/// Asserts that `verify` passes, and that `query` counts all the refunds of [`two_nodes`].
#[track_caller]
fn assert_nothing_is_hidden(node: &Node) {
    assert_eq!(node.problems(), []);
    assert_eq!(node.query(COUNT), json!([[12]]));
}
