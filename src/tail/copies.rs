//! Tells a copy of a followed file from another generation of it.
//!
//! Two generations may hold the same lines, and those are different events. So equal text alone never makes a file a
//! copy. Its name or its times must show it too, or it must have been seen beside the file that it was copied from.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::fingerprint::{Head, Mark};
use super::found::Found;

/// A file that was found to be a copy. Compressing or moving the file keeps both of these.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct KnownCopy {
    modified: SystemTime,
    mark: Mark,
}

impl KnownCopy {
    pub fn of(file: &Found) -> Option<Self> {
        Some(Self {
            modified: file.modified()?,
            mark: Head::of(file, false).mark(),
        })
    }

    pub fn is(&self, file: &Found) -> bool {
        file.modified() == Some(self.modified) && Self::of(file) == Some(*self)
    }
}

/// Whether `file` is a copy of an earlier state of `other`, which has gone on since. logrotate's `copy` leaves these.
pub(super) fn is_outdated_by(file: &Found, other: &Found, is_known_copy: bool) -> bool {
    if !is_known_copy && !was_made_while_written(file, other) {
        return false;
    }
    // A gzip file that is still being made states no true length.
    let is_shorter = file.text_length() < other.text_length();
    let is_being_packed = file.name.path.with_added_extension("gz") == other.name.path;
    is_shorter && !is_being_packed && Head::of(file, false).starts(file, other)
}

/// Whether the two are one file that was compressed, unpacked or restored.
pub(super) fn are_twins(file: &Found, other: &Found) -> bool {
    let is_named_alike = file.name.path.with_added_extension("gz") == other.name.path;
    let has_kept_time =
        file.modified() == other.modified() && (file.has_older_text() || other.has_older_text());
    (is_named_alike || has_kept_time) && Head::of(file, false).starts(file, other)
}

/// An earlier generation is older than `other`, and a later one was written after it.
fn was_made_while_written(file: &Found, other: &Found) -> bool {
    let is_younger = other
        .inode
        .born()
        .is_some_and(|born| Some(born) < file.modified());
    is_younger && file.modified() < other.modified()
}
