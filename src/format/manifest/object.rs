//! How a manifest or a ledger entry describes a file that it names.

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::time_range::TimeRange;
use crate::clock::Window;
use crate::digest::Digest;
use crate::format::ids::{Sequence, WriterId};
use crate::format::layout::{self, ObjectPath};

/// A file that is not signed itself, and is vouched for by its digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    /// The file's path from the archive's root.
    pub path: String,
    /// Its length in bytes.
    pub size: u64,
    /// The digest of the whole file.
    pub sha256: Digest,
    /// When it may be deleted, by the store's clock.
    pub expires: Timestamp,
    /// What it holds, if it is a Parquet file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<Rows>,
}

impl Object {
    /// Whether it is a copy of a policy.
    pub fn is_policy(&self) -> bool {
        self.path.starts_with(layout::POLICIES)
    }
}

/// The rows of one Parquet file, described so that a reader can tell whether it needs them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    /// The table that they are all in.
    pub table: String,
    /// The day, in UTC, of every one's `sink_time`.
    pub day: Date,
    /// How many there are.
    pub count: u64,
    /// The earliest `sink_time`.
    pub first: Timestamp,
    /// The latest `sink_time`.
    pub last: Timestamp,
    /// When their events happened, by the schema's event time fields. `None` leaves that to be read
    /// from the object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub events: Option<TimeRange>,
}

impl Rows {
    /// The range of their `sink_time`.
    pub fn received(&self) -> TimeRange {
        TimeRange(self.first, self.last)
    }

    /// When they were received, and then when their events happened, if that is known.
    pub fn times(&self) -> impl Iterator<Item = TimeRange> {
        std::iter::once(self.received()).chain(self.events)
    }

    /// Whether either of those ranges touches the window.
    pub fn overlaps(&self, window: Window) -> bool {
        self.times()
            .any(|TimeRange(from, to)| window.overlaps(Some(from), to))
    }

    /// The folder for their table and day.
    pub fn folder(&self) -> String {
        layout::rows_folder(&self.table, self.day)
    }

    /// Where a writer stores them, under the manifest that first names them.
    pub fn object_path<'a>(&'a self, writer: &'a WriterId, sequence: Sequence) -> ObjectPath<'a> {
        ObjectPath {
            table: &self.table,
            day: self.day,
            writer,
            sequence,
        }
    }
}
