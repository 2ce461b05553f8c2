//! The times from which a writer knows that records may have been lost.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// An interval in which a source may have printed records that are not in the archive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    /// What the writer saw.
    pub reason: GapReason,
    /// The earliest time that a lost record can have. It is `None` if nothing earlier is known.
    pub from: Option<Timestamp>,
    /// The latest time that a lost record can have.
    pub to: Timestamp,
}

/// Why records may be missing. It is displayed under the name by which it is stored.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum GapReason {
    /// A file, or a whole container, went away while nothing held it open.
    DeletedUnread,
    /// None of the rotated files is known, and there are so many that older ones may have been
    /// deleted.
    RotatedAway,
    /// A file was cut short, so what it held beyond the last read may be lost.
    Truncated,
    /// Another file took the place of a followed one, and starts with all that was read. That part
    /// was not read again.
    Replaced,
    /// There was a run of NULs where a line should start, as a power cut leaves.
    NulRun,
    /// A file could not be read to its end, such as a cut or corrupt `.gz`.
    Unreadable,
    /// Changes to the log folders came faster than they could be noted.
    EventsLost,
    /// The agent's state was damaged, with whatever it had not yet uploaded.
    StateDamaged,
    /// Deleted files were let go unread, so that they would not fill the node's disk.
    Abandoned,
    /// Batches that an agent published never reached the archiver.
    BatchesLost,
    /// An operator had the archiver pass over batches that an untrusted key signed.
    BatchesSkipped,
    /// Two agents published under one writer's name, as after a state directory was copied or
    /// restored.
    StateCloned,
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn a_reason_is_displayed_as_it_is_stored() {
        for reason in GapReason::iter() {
            assert_eq!(serde_json::json!(reason), reason.to_string());
        }
    }
}
