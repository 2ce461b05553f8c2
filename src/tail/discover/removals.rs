//! Watches the pod log root for a process that waits for another agent to end.
//!
//! Between that agent's last look and this one's first, only a pod whose folder is removed can be
//! lost. So it is enough to know when a bound pod's folder was last removed.

use std::sync::Arc;

use jiff::Timestamp;

use super::inotify::{EntryAction, FolderKind, Inotify, Notification};
use super::pod_origin;
use crate::clock::Clock;
use crate::tail::binding::Bindings;

/// Notes the removals of bound pods' folders.
pub struct RemovalWatch {
    bindings: Arc<Bindings>,
    inotify: Inotify,
    /// No bound pod's folder has been removed after this time. It is `None` if the root has no
    /// watch.
    quiet_since: Option<Timestamp>,
}

impl RemovalWatch {
    /// Starts to watch.
    pub fn new(bindings: Arc<Bindings>, clock: &dyn Clock) -> Self {
        let mut inotify = Inotify::new();
        let watch = bindings
            .pod_root()
            .and_then(|root| inotify.watch(root, FolderKind::Folders));
        Self {
            bindings,
            inotify,
            quiet_since: watch.map(|_| clock.now().wall),
        }
    }

    /// Takes in what has happened. `clock` is read afterwards, so no removal is dated too early.
    pub fn look(&mut self, clock: &dyn Clock) {
        let mut must_start_over = false;
        for notification in self.inotify.take_notifications() {
            match notification {
                // A change with no name is to the root itself.
                Notification::Entry { entry, .. } if entry.name.is_empty() => {
                    self.quiet_since = None;
                }
                Notification::Entry { entry, .. } => {
                    let is_removal = entry.action != EntryAction::Created;
                    must_start_over |= is_removal && self.is_bound(&entry.name);
                }
                Notification::WatchEnded(_) => self.quiet_since = None,
                Notification::Overflow => must_start_over = true,
                Notification::Closed { .. } => {}
            }
        }

        if must_start_over && let Some(since) = &mut self.quiet_since {
            *since = clock.now().wall;
        }
    }

    fn is_bound(&self, folder: &str) -> bool {
        pod_origin(folder, None).is_some_and(|pod| self.bindings.binds(&pod))
    }

    /// Whether it has watched from before `time` to its last look, and seen no removal then.
    pub(in crate::tail) fn has_seen_none_since(&self, time: Timestamp) -> bool {
        self.quiet_since.is_some_and(|since| since < time)
    }
}
