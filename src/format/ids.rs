//! The names of a chain and of a place in it. Both are stored as plain JSON values.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::digest::random_id;

/// Stands for the ledger wherever chains are listed by their writers, as in saved heads.
const MAINTAINER: &str = "maintainer";
/// Every writer's name has one, so none can be [`MAINTAINER`].
const SEPARATOR: char = '_';
/// Follows the topic in an archiver's name.
const ARCHIVER_INFIX: &str = "_kafka-";
/// The longest that Kubernetes allows one part of a node's name to be.
const MAX_NODE_CHARACTERS: usize = 63;

/// The name of a chain. One that was read from a file or a path can be any text.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct WriterId(String);

impl WriterId {
    /// A name for an agent's new chain, which no other chain has.
    pub fn new_for_node(node: &str) -> Self {
        Self(node_prefix(node) + &random_id())
    }

    /// The name under which every archiver stores one Kafka partition.
    pub fn for_partition(topic: &str, partition: i32) -> Self {
        Self(format!("{topic}{ARCHIVER_INFIX}{partition}"))
    }

    /// The name that stands for the ledger.
    pub fn maintainer() -> Self {
        Self(MAINTAINER.to_owned())
    }

    /// Whether it stands for the ledger.
    pub fn is_maintainer(&self) -> bool {
        self.0 == MAINTAINER
    }

    /// Whether its chain holds the reports of any agent that publishes to one partition.
    pub fn is_archiver(&self) -> bool {
        self.0.contains(ARCHIVER_INFIX)
    }

    /// Whether an agent on a node of this name could have made it.
    pub fn is_of_node(&self, node: &str) -> bool {
        self.0.starts_with(&node_prefix(node))
    }

    /// Whether a writer's key may sign under it.
    pub fn is_for_writers(&self) -> bool {
        self.0.contains(SEPARATOR)
    }

    /// The name as it is stored.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The node's name, with only the characters that are safe in a path.
fn node_prefix(node: &str) -> String {
    let is_safe = |character: &char| character.is_ascii_alphanumeric() || ".-".contains(*character);
    let safe = node.chars().filter(is_safe).take(MAX_NODE_CHARACTERS);
    safe.chain([SEPARATOR]).collect()
}

impl From<&str> for WriterId {
    fn from(name: &str) -> Self {
        Self(name.to_owned())
    }
}

impl fmt::Display for WriterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The place of a manifest in its chain, or of an entry in the ledger.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Sequence(pub u64);

impl Sequence {
    /// Where every chain starts.
    pub const FIRST: Self = Self(0);

    /// The one after it. Only a forged file can have the largest number, which is its own next.
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// The one before it, unless it is the first.
    pub fn previous(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }
}

impl fmt::Display for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_nodes_name_gives_the_ledgers_name_or_leaves_its_folder() {
        for node in ["maintainer", "", "../a/b", "a_kafka-1"] {
            let writer = WriterId::new_for_node(node);

            assert!(writer.is_for_writers() && writer.is_of_node(node));
            assert!(!writer.is_maintainer() && !writer.is_archiver());
            assert!(!writer.as_str().contains('/'));
        }
    }

    #[test]
    fn a_node_does_not_own_the_chains_of_one_whose_name_starts_alike() {
        assert!(!WriterId::new_for_node("node-10").is_of_node("node-1"));
    }
}
