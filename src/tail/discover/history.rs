//! What discovery remembers of one container or followed path between listings.
//!
//! With it, discovery reports only changes, and tells a deleted file that was opened from one that
//! was missed.

use indexmap::IndexSet;

use crate::tail::listing::{KubeletName, LogFileName};

/// How many opened names are remembered, beyond two for each file that is listed.
const EXTRA_OPENED_NAMES: usize = 32;

/// The earlier listings of one origin.
#[derive(Default)]
pub(super) struct ListingHistory {
    /// The last listing whose files were opened. It is `None` until there has been one.
    pub names: Option<Vec<LogFileName>>,
    pub access: ListingAccess,
    /// The names whose deletion is no loss, because they were opened. The latest is last.
    opened: IndexSet<KubeletName>,
}

/// Whether an origin's files could be opened, and if not, what was known when that began.
#[derive(Default)]
pub(super) enum ListingAccess {
    #[default]
    Readable,
    /// The files with these inode numbers were listed, and could not all be opened.
    Unopenable(Vec<u64>),
    /// Its folder could not even be listed.
    Unlistable,
}

impl ListingHistory {
    /// Whether the last attempt to list and open its files failed.
    pub fn is_unreadable(&self) -> bool {
        !matches!(self.access, ListingAccess::Readable)
    }

    /// Whether a file may have gone while it was unreadable, given the names that it has now.
    pub fn may_have_lost_a_file(&self, names: &[LogFileName]) -> bool {
        let is_listed = |inode: &u64| names.iter().any(|name| name.inode == *inode);
        match &self.access {
            ListingAccess::Readable => false,
            ListingAccess::Unopenable(inodes) => !inodes.iter().all(is_listed),
            ListingAccess::Unlistable => names.is_empty(),
        }
    }

    /// Whether a file of this name was opened.
    pub fn has_opened(&self, name: &KubeletName) -> bool {
        self.opened.contains(name)
    }

    /// Whether any file was opened.
    pub fn has_opened_any(&self) -> bool {
        !self.opened.is_empty()
    }

    /// Notes that a file is open. The oldest names are forgotten, long after the kubelet has
    /// deleted their files.
    pub fn note_opened(&mut self, name: &LogFileName) {
        let listed = self.names.as_ref().map_or(0, Vec::len);
        let surplus = self
            .opened
            .len()
            .saturating_sub(2 * listed + EXTRA_OPENED_NAMES);
        self.opened.drain(..surplus);

        let name = name.kubelet_name();
        self.opened.shift_remove(&name);
        self.opened.insert(name);
    }

    /// Notes that a new file has taken the name of one that was opened and then rotated.
    pub fn note_name_reused(&mut self, name: &KubeletName) {
        self.opened.shift_remove(name);
    }
}
