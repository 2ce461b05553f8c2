//! What a writer signs: a [`Manifest`], which names [`Object`]s and holds [`Report`]s.
//!
//! These types are stored formats, which docs/format.md describes. A key may be added, and none
//! may be renamed, moved or removed: manifests are hashed, and can't be rewritten.

mod object;
mod partition;
mod report;
#[cfg(test)]
pub(crate) mod testing;
mod time_range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::object::{Object, Rows};
pub use self::partition::{Claim, HighWater, Partition};
pub use self::report::{ManifestKind, Pause, PauseCause, Report};
pub use self::time_range::TimeRange;
use super::ids::{Sequence, WriterId};
use crate::digest::Digest;
use crate::policy::LockMode;

/// The body of one signed file in a writer's chain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The format's version. It must be the first key, which a reader checks before it parses.
    pub format: u32,
    /// Why it was written.
    pub kind: ManifestKind,
    /// The chain that it is in, as its path also says.
    pub writer: WriterId,
    /// Its place in that chain, as its path also says.
    pub sequence: Sequence,
    /// The digest of the whole file before it in the chain. The first has none.
    pub previous: Option<Digest>,
    /// When it was signed. This is by the store's clock, as are all expiries.
    pub written: Timestamp,
    /// When it may be deleted. That is never before its predecessor, or any of its objects.
    pub expires: Timestamp,
    /// The object lock under which it and its files are stored.
    pub lock: LockMode,
    /// The copies of policies that it names.
    pub policies: Vec<Object>,
    /// The Parquet files that it names.
    pub objects: Vec<Object>,
    /// An agent's own report, or those of all the agents whose batches an archiver stored.
    pub reports: Vec<Report>,
    /// An archiver's progress. An agent's manifest has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<Partition>,
}

impl Manifest {
    /// Its writer and sequence, by which manifests sort into chain order.
    pub fn place(&self) -> (&WriterId, Sequence) {
        (&self.writer, self.sequence)
    }

    /// The first and last moment that its reports are about, or its signing if it has none.
    ///
    /// Neither is later than its signing, even if a node's clock was ahead.
    pub fn window(&self) -> TimeRange {
        let periods = self.reports.iter().map(Report::period);
        let Some(TimeRange(from, to)) = periods.reduce(TimeRange::union) else {
            return TimeRange::at(self.written);
        };
        TimeRange(from.min(self.written), to.min(self.written))
    }

    /// Whether its objects were stored before it was.
    ///
    /// An agent stores a manifest before its objects. An archiver claims their names, stores them,
    /// and then signs.
    pub fn follows_its_objects(&self) -> bool {
        self.partition.is_some()
    }

    /// Every file that it names: the policies, and then the Parquet files.
    pub fn named(&self) -> impl Iterator<Item = &Object> {
        self.policies.iter().chain(&self.objects)
    }
}
