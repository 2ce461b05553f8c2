//! A range of times, which is stored as an array of two.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::clock::is_plausible;

/// The earliest and the latest of some times.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeRange(pub Timestamp, pub Timestamp);

impl TimeRange {
    /// The range of a single moment.
    pub fn at(time: Timestamp) -> Self {
        Self(time, time)
    }

    /// Its earliest time.
    pub fn start(self) -> Timestamp {
        self.0
    }

    /// Its latest time.
    pub fn end(self) -> Timestamp {
        self.1
    }

    /// The shortest range that holds both, with any time between them.
    pub fn union(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    /// The time that is in both. If there is none, the result has no length.
    pub fn intersection(self, other: Self) -> Self {
        Self(self.0.max(other.0), self.1.min(other.1))
    }

    /// Whether it ends later than it starts.
    pub fn has_length(self) -> bool {
        self.0 < self.1
    }

    /// Whether a line that was read at `now` can't really have been printed at one of its ends.
    pub fn is_implausible(self, now: Timestamp) -> bool {
        !is_plausible(self.0, now) || !is_plausible(self.1, now)
    }
}
