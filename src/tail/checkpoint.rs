//! How far a source has been read, in the form that the spool stores.
//!
//! These types are a stored format, and a node's state outlives an upgrade. Their field names are
//! its JSON keys, so none may change, and a new field needs a default. The tailer works on other
//! types, which also hold open files, and converts them when it commits. The fields mean what
//! those of `KnownLogs`, `Log` and `PartialLine` do.

use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::copies::KnownCopy;
use super::fingerprint::{Fingerprint, LastRead};
use super::open_file::Inode;

/// What is stored of one source.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub logs: Vec<LogCheckpoint>,
    pub last_restart: Option<u32>,
    /// From `SourceState::Remembered`.
    pub idle_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "live")]
    pub live_file: Option<Inode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "emptied")]
    pub emptied_at: Option<SystemTime>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<KnownCopy>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "past")]
    pub vanished: Vec<LogCheckpoint>,
    /// Whether the state is `SourceState::Ended`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_ended: bool,
}

/// What is stored of one log.
#[derive(Serialize, Deserialize)]
pub(super) struct LogCheckpoint {
    pub id: String,
    pub restart: u32,
    pub stamp: Option<String>,
    pub inode: Inode,
    #[serde(rename = "mark")]
    pub fingerprint: Fingerprint,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_read: Option<LastRead>,
    pub offset: u64,
    pub is_skipping: bool,
    #[serde(rename = "is_settled")]
    pub is_safe_to_lose: bool,
    pub is_done: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_live: bool,
    /// For stdout, then for stderr.
    #[serde(rename = "runs")]
    pub partial_lines: [Option<PartialLineCheckpoint>; 2],
}

/// What is stored of a line whose last frame has not been read. Its text is content, so only its
/// place is stored.
#[derive(Serialize, Deserialize)]
pub(super) struct PartialLineCheckpoint {
    pub time: Timestamp,
    pub length: usize,
    /// Each is a log's ID, and the offsets at which the frames in it start and end.
    pub spans: Vec<(String, u64, u64)>,
}
