//! Reads inotify's notifications, and notices what came and went between two listings.
//!
//! A listing can't show a pod or a file that is already deleted again. So the notifications are
//! read before the listing, and whatever they name that the listing then doesn't find was missed.

use std::collections::{BTreeMap, BTreeSet};

use super::history::ListingHistory;
use super::inotify::{ChangedEntry, EntryAction, Notification, WatchId};
use super::{Discovery, DiscoveryEvent, WatchPurpose, WatchTarget, pod_origin};
use crate::provenance::{GapReason, Origin};
use crate::tail::listing::{KubeletName, LogFileName};

/// What the notifications since the last look say.
#[derive(Default)]
pub(super) struct NotifiedChanges {
    /// What must be listed again.
    pub targets: BTreeSet<WatchTarget>,
    created_folders: Vec<CreatedFolder>,
    deleted_logs: Vec<DeletedLog>,
    /// The followed paths at which a file was made, each with the names that it had before.
    created_files: BTreeMap<usize, Vec<LogFileName>>,
    /// The containers whose live log was closed.
    closed: BTreeSet<Origin>,
}

/// A new folder of a pod, or of one of its containers.
struct CreatedFolder {
    pod: String,
    container: Option<String>,
}

/// A file that was deleted from a container's folder.
struct DeletedLog {
    pod: String,
    origin: Origin,
    name: KubeletName,
}

impl Discovery {
    /// Takes the waiting notifications. Of the new folders and deleted logs, it keeps those that no
    /// earlier listing accounts for.
    pub(super) fn read_changes(&mut self) -> NotifiedChanges {
        let mut changes = NotifiedChanges::default();
        for notification in self.inotify.take_notifications() {
            self.note(notification, &mut changes);
        }

        changes.deleted_logs.retain(|log| {
            let history = self.history_of(&log.pod, &log.origin);
            history.is_some_and(|history| !history.has_opened(&log.name))
        });
        changes
            .created_folders
            .retain(|folder| !self.has_listed(folder));
        changes
    }

    fn note(&mut self, notification: Notification, changes: &mut NotifiedChanges) {
        match notification {
            Notification::Overflow => {
                self.report_missed(Origin::Node, GapReason::EventsLost);
                for purpose in self.watches.values().flatten() {
                    changes.targets.insert(purpose.target.clone());
                }
            }
            Notification::WatchEnded(watch) => {
                for purpose in self.watches.remove(&watch).unwrap_or_default() {
                    changes.targets.insert(purpose.target);
                }
            }
            Notification::Closed { watch, name } => self.note_closed(watch, &name, changes),
            Notification::Entry { watch, entry } => {
                for purpose in self.watches.get(&watch).cloned().unwrap_or_default() {
                    self.note_entry(purpose, &entry, changes);
                }
            }
        }
    }

    fn note_closed(&self, watch: WatchId, name: &str, changes: &mut NotifiedChanges) {
        // A rotated file is closed under its new name, and that ends nothing.
        if !KubeletName::parse(name).is_some_and(|name| name.is_live()) {
            return;
        }
        for purpose in self.watches.get(&watch).into_iter().flatten() {
            if let WatchTarget::Pod(pod) = &purpose.target
                && let Some(container) = &purpose.container
            {
                changes.closed.extend(pod_origin(pod, Some(container)));
            }
        }
    }

    fn note_entry(
        &mut self,
        purpose: WatchPurpose,
        entry: &ChangedEntry,
        changes: &mut NotifiedChanges,
    ) {
        let is_created = entry.action == EntryAction::Created;
        let is_new_folder = is_created && entry.is_folder;
        let mut target = purpose.target.clone();

        match (purpose.target, purpose.container) {
            // A change with no name is to the root itself. Any other needs only its pod listed.
            (WatchTarget::Root, _) if !entry.name.is_empty() => {
                target = WatchTarget::Pod(entry.name.clone());
                if is_new_folder {
                    changes.created_folders.push(CreatedFolder {
                        pod: entry.name.clone(),
                        container: None,
                    });
                }
            }
            (WatchTarget::Pod(pod), None) if is_new_folder => {
                let container = Some(entry.name.clone());
                changes
                    .created_folders
                    .push(CreatedFolder { pod, container });
            }
            (WatchTarget::Pod(pod), Some(container)) => {
                self.note_container_entry(pod, &container, entry, changes);
            }
            (WatchTarget::File(index), _)
                if is_created && self.bindings.files[index].path.ends_with(&entry.name) =>
            {
                let names_before = self.names_of_followed(index).to_vec();
                changes.created_files.insert(index, names_before);
            }
            _ => {}
        }
        changes.targets.insert(target);
    }

    fn note_container_entry(
        &mut self,
        pod: String,
        container: &str,
        entry: &ChangedEntry,
        changes: &mut NotifiedChanges,
    ) {
        let Some(name) = KubeletName::parse(&entry.name) else {
            return;
        };
        let Some(origin) = pod_origin(&pod, Some(container)) else {
            return;
        };

        if entry.action == EntryAction::Deleted {
            changes.deleted_logs.push(DeletedLog { pod, origin, name });
        } else if entry.action == EntryAction::Created
            && name.is_live()
            && let Some(containers) = self.histories.get_mut(&WatchTarget::Pod(pod))
            && let Some(history) = containers.get_mut(&origin)
        {
            history.note_name_reused(&name);
        }
    }

    /// Reports what the notifications say and the listings since have not shown.
    pub(super) fn report_unlisted_changes(&mut self, changes: NotifiedChanges) {
        self.report_deleted_logs(changes.deleted_logs);

        for folder in changes.created_folders {
            if let Some(origin) = pod_origin(&folder.pod, folder.container.as_deref())
                && self.bindings.binds(&origin)
                && !self.has_listed(&folder)
            {
                self.report_missed(origin, GapReason::DeletedUnread);
            }
        }

        for (index, names_before) in changes.created_files {
            let followed = &self.bindings.files[index];
            // A file that can't be opened has been reported as that.
            let is_unreadable = self.faults.contains_key(&followed.path);
            let may_be_it = |name: &LogFileName| name.is_live || !names_before.contains(name);
            if !is_unreadable && !self.names_of_followed(index).iter().any(may_be_it) {
                self.report_missed(followed.origin.clone(), GapReason::DeletedUnread);
            }
        }

        for origin in changes.closed {
            self.events.push(DiscoveryEvent::Closed(origin));
        }
    }

    /// These come before the listings' events, so that a gap starts where reading had stopped.
    fn report_deleted_logs(&mut self, deleted: Vec<DeletedLog>) {
        let mut origins = BTreeSet::new();
        for log in deleted {
            // The listing may have found its compressed copy.
            let history = self.history_of(&log.pod, &log.origin);
            if !history.is_some_and(|history| history.has_opened(&log.name)) {
                origins.insert(log.origin);
            }
        }

        let missed = |origin| DiscoveryEvent::Missed(origin, GapReason::DeletedUnread);
        self.events.splice(..0, origins.into_iter().map(missed));
    }

    fn report_missed(&mut self, origin: Origin, reason: GapReason) {
        self.events.push(DiscoveryEvent::Missed(origin, reason));
    }

    fn history_of(&self, pod: &str, container: &Origin) -> Option<&ListingHistory> {
        let containers = self.histories.get(&WatchTarget::Pod(pod.to_owned()))?;
        containers.get(container)
    }

    /// Whether the folder was there when its pod was last listed.
    fn has_listed(&self, folder: &CreatedFolder) -> bool {
        let pod = &folder.pod;
        match &folder.container {
            None => self.histories.contains_key(&WatchTarget::Pod(pod.clone())),
            Some(container) => pod_origin(pod, Some(container))
                .is_some_and(|origin| self.history_of(pod, &origin).is_some()),
        }
    }

    /// The names of a followed path's files, as they were last opened.
    fn names_of_followed(&self, index: usize) -> &[LogFileName] {
        let origin = &self.bindings.files[index].origin;
        let histories = self.histories.get(&WatchTarget::File(index));
        let history = histories.and_then(|histories| histories.get(origin));
        history
            .and_then(|history| history.names.as_deref())
            .unwrap_or_default()
    }
}
