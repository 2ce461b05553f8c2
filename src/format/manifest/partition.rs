//! What an archiver adds to its manifests, so that any other archiver can go on from the last one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::format::ids::WriterId;

/// An archiver's progress in one Kafka partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// Every message before this offset is in the archive, or is in a gap.
    pub offset: i64,
    /// For each agent, the last batch that was stored.
    pub marks: BTreeMap<WriterId, HighWater>,
    /// What is about to be stored. Only a claim has this.
    pub claim: Option<Claim>,
}

/// The last batch of one agent that was stored. It shows when a batch is repeated or skipped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HighWater {
    /// The batch's number among that agent's.
    pub batch: u64,
    /// When the agent sealed it.
    pub sealed: Timestamp,
}

/// The messages that an archiver is about to store, with all that a successor needs to make the
/// same rows from them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// The first offset that was read, and the one after the last.
    pub offsets: (i64, i64),
    /// When the chain last stored anything, if it ever has.
    pub since: Option<Timestamp>,
    /// The policy for the archiver's own rejections and gaps.
    pub policy: Digest,
    /// The paths of the objects. The next manifest gives their digests.
    pub paths: Vec<String>,
}
