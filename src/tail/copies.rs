//! Tells a copy of a followed file from another generation of it.
//!
//! Two generations may hold the same lines, and those are different events. So equal text alone
//! never makes a file a copy. Its name or its times must show it too, or it must have been seen
//! beside the file that it was copied from. A gzip file has no times of its own until it is
//! finished, so `may_be_copy_of` judges that one by its text alone.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::fingerprint::{FilePrefix, Fingerprint};
use super::open_file::OpenFile;

/// A file that was found to be a copy. Compressing or moving the file keeps both of these fields,
/// which are stored in the checkpoint.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct KnownCopy {
    modified: SystemTime,
    #[serde(rename = "mark")]
    fingerprint: Fingerprint,
}

impl KnownCopy {
    /// Returns `None` if the file's time can't be read.
    pub fn from_file(file: &OpenFile) -> Option<Self> {
        Some(Self {
            modified: file.modified()?,
            fingerprint: FilePrefix::of_followed(file).fingerprint(),
        })
    }

    /// Whether `file` is this copy, under any name.
    pub fn is(&self, file: &OpenFile) -> bool {
        // The time is compared first, because that saves reading most files.
        file.modified() == Some(self.modified) && Self::from_file(file) == Some(*self)
    }
}

/// Whether `copy`, which is known to be a copy, holds an earlier state of `other`, which has gone
/// on since. logrotate's `copy` leaves these.
pub(super) fn is_outdated_by(copy: &OpenFile, other: &OpenFile) -> bool {
    let is_shorter = copy.text_length() < other.text_length();
    // A gzip file that is still being made states no true length.
    let is_being_compressed = copy.name.compresses_to(&other.name);
    is_shorter && !is_being_compressed && is_start_of(copy, other)
}

/// Whether the times show that `file` was made while `other` was being written, as a copy is. An
/// earlier generation is older than `other`, and a later one was written after it.
pub(super) fn was_made_while_written(file: &OpenFile, other: &OpenFile) -> bool {
    let other_born = other.inode.born();
    let is_younger = other_born.is_some() && other_born < file.modified();
    is_younger && file.modified() < other.modified()
}

/// Whether the two are one file that was compressed, unpacked or restored.
pub(super) fn are_same_file(file: &OpenFile, other: &OpenFile) -> bool {
    let is_named_alike = file.name.compresses_to(&other.name);
    let has_kept_time =
        file.modified() == other.modified() && (file.has_older_text() || other.has_older_text());
    (is_named_alike || has_kept_time) && is_start_of(file, other)
}

fn is_start_of(file: &OpenFile, other: &OpenFile) -> bool {
    FilePrefix::of_followed(file).is_start_of(file, other)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tail::testing::LogFolder;

    #[test]
    fn equal_text_is_one_file_only_if_the_name_or_the_time_agrees() {
        let folder = LogFolder::followed();
        let file = folder.write_dated("audit.log.1", "one\n", 100);

        let other_generation = folder.write_dated("audit.log.2", "one\n", 50);
        assert!(!are_same_file(&file, &other_generation));

        let restored = folder.write_dated("audit.log.3", "one\n", 100);
        assert!(are_same_file(&file, &restored));

        let compressed = folder.write_dated("audit.log.1.gz", "one\n", 200);
        assert!(are_same_file(&file, &compressed));

        let other_text = folder.write_dated("audit.log.4", "two\n", 100);
        assert!(!are_same_file(&file, &other_text));
    }

    #[test]
    fn a_copy_is_outdated_only_by_a_longer_file_that_starts_with_it() {
        let folder = LogFolder::followed();
        let copy = folder.write("audit.log.2", "one\n");

        assert!(is_outdated_by(
            &copy,
            &folder.write("audit.log.1", "one\ntwo\n")
        ));
        assert!(!is_outdated_by(
            &copy,
            &folder.write("audit.log.1", "one\n")
        ));
        assert!(!is_outdated_by(
            &copy,
            &folder.write("audit.log.1", "six\ntwo\n")
        ));
        assert!(!is_outdated_by(
            &copy,
            &folder.write("audit.log.2.gz", "one\ntwo\n")
        ));
    }

    #[test]
    fn a_known_copy_is_still_known_when_it_is_compressed() {
        let folder = LogFolder::followed();
        let known = KnownCopy::from_file(&folder.write_dated("audit.log.1", "one\n", 100)).unwrap();

        assert!(known.is(&folder.write_dated("audit.log.2.gz", "one\n", 100)));
        assert!(!known.is(&folder.write_dated("audit.log.3", "one\n", 200)));
    }
}
