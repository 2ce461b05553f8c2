//! What discovery tells the tailer.

use std::sync::Arc;

use crate::provenance::{GapReason, Origin};
use crate::tail::binding::Bindings;
use crate::tail::listing::EmptyFolder;
use crate::tail::open_file::OpenFile;

/// A change in what is on the disk for one origin, or the end of a survey.
pub enum DiscoveryEvent {
    /// These are all its files, oldest first.
    Files(Origin, Vec<OpenFile>),
    /// It is there, but can't be listed or opened.
    Unreadable(Origin),
    /// A pod's or container's folder has had nothing in it since it was first seen.
    ///
    /// Its log may be about to be made, or may have been deleted: the kubelet deletes a pod's files
    /// at once, and its folders up to a minute later.
    Empty(Origin, EmptyFolder),
    /// The root, or a pod's folder, is no longer unreadable or empty.
    Listable(Origin),
    /// The runtime has closed the container's live log.
    Closed(Origin),
    /// Its logs or its folder have been deleted.
    Gone(Origin),
    /// Something came and went before it could be opened.
    Missed(Origin, GapReason),
    /// Everything that these bindings name has been reported once.
    Surveyed(Arc<Bindings>),
}
