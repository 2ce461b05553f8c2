//! What a starting agent can tell of the time since the last one ran.

use serde::{Deserialize, Serialize};

/// Whether logs came and went unseen between two runs on one state. The best case sorts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BreakEvidence {
    /// None can have. Whatever was logged meanwhile will be read, or will have its gap.
    NothingMissed,
    /// The node would look the same if some had. This is all that a report of format 1 can say.
    #[default]
    Unknown,
    /// Some pod did.
    MissedPod,
}

impl BreakEvidence {
    /// Whether it is [`Self::Unknown`], which a report leaves out.
    pub fn is_unknown(&self) -> bool {
        *self == Self::Unknown
    }
}
