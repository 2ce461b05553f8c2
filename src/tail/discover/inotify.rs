//! Watches folders with inotify.
//!
//! There are two queues. One tells of entries that come and go, and the other of writes. So a flood
//! of writes can't push a new pod out of its queue.

use std::io::PipeReader;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// The kernel's number for a watch. Watching a folder again gives the same one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct WatchId(i32);

/// Something that happened in a watched folder.
pub(super) enum Notification {
    /// An entry came or went.
    Entry { watch: WatchId, entry: ChangedEntry },
    /// A file that was open for writing has been closed.
    Closed { watch: WatchId, name: String },
    /// The folder has gone, and its watch with it.
    WatchEnded(WatchId),
    /// The kernel has dropped notifications.
    Overflow,
}

/// An entry of a watched folder that came or went.
pub(super) struct ChangedEntry {
    /// It is empty if the watched folder itself has moved.
    pub name: String,
    pub action: EntryAction,
    pub is_folder: bool,
}

/// What happened to an entry.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum EntryAction {
    Created,
    Deleted,
    Moved,
}

/// What a watched folder holds, which decides what is watched for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FolderKind {
    Folders,
    /// Logs are also watched for writes.
    Logs,
    /// These are also watched for closing. The runtime closes the live log when a container ends.
    ContainerLogs,
}

/// What a wait found, besides any notifications.
pub(in crate::tail) struct Wakeup {
    /// Whether the pipe has a byte to read, or has been closed.
    pub is_pipe_ready: bool,
    /// Whether a log was written to, or one has no watch that would tell.
    pub may_have_grown: bool,
}

struct InotifyQueues {
    entries: OwnedFd,
    writes: OwnedFd,
}

/// The watches of one discovery. The default refuses every watch.
#[derive(Default)]
pub(super) struct Inotify {
    /// `None` if inotify is not wanted, or could not be had.
    queues: Option<InotifyQueues>,
    /// Whether the kernel has refused a queue or a watch, so that some folder has none.
    has_hit_limit: bool,
}

impl Inotify {
    /// Asks the kernel for its queues.
    pub fn new() -> Self {
        let mut inotify = Self::default();
        match InotifyQueues::open() {
            Ok(queues) => inotify.queues = Some(queues),
            Err(error) => inotify.note_limit(error),
        }
        inotify
    }

    /// Watches a folder, or returns `None` if it must be polled.
    pub fn watch(&mut self, folder: &Path, kind: FolderKind) -> Option<WatchId> {
        match self.queues.as_ref()?.watch(folder, kind) {
            Ok(watch) => Some(watch),
            Err(error @ (Errno::NOSPC | Errno::NOMEM)) => {
                self.note_limit(error);
                None
            }
            Err(_) => None,
        }
    }

    fn note_limit(&mut self, error: Errno) {
        if !self.has_hit_limit {
            tracing::warn!(
                %error,
                "polling in place of inotify; \
                 raise fs.inotify.max_user_watches and max_user_instances"
            );
        }
        self.has_hit_limit = true;
    }

    /// Takes the notifications that are waiting, oldest first.
    pub fn take_notifications(&self) -> Vec<Notification> {
        let mut notifications = Vec::new();
        if let Some(queues) = &self.queues {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(&queues.entries, &mut buffer);
            while let Ok(event) = reader.next() {
                notifications.push(Notification::from_event(&event));
            }
        }
        notifications
    }

    /// Waits for a notification, for `pipe`, for the timeout or, if wanted, for a write.
    pub fn wait(&self, pipe: &PipeReader, timeout: Duration, wants_growth: bool) -> Wakeup {
        const PIPE: usize = 0;
        const WRITES: usize = 2;

        let mut polled = vec![PollFd::new(pipe, PollFlags::IN)];
        if let Some(queues) = &self.queues {
            polled.push(PollFd::new(&queues.entries, PollFlags::IN));
            if wants_growth {
                polled.push(PollFd::new(&queues.writes, PollFlags::IN));
            }
        }
        // A signal may end the wait early, which is harmless.
        let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());

        let is_ready = |index: usize| polled.get(index).is_some_and(|fd| !fd.revents().is_empty());
        if is_ready(WRITES)
            && let Some(queues) = &self.queues
        {
            queues.discard_writes();
        }
        Wakeup {
            is_pipe_ready: is_ready(PIPE),
            may_have_grown: is_ready(WRITES) || self.has_hit_limit,
        }
    }
}

impl InotifyQueues {
    fn open() -> Result<Self, Errno> {
        let flags = CreateFlags::NONBLOCK | CreateFlags::CLOEXEC;
        Ok(Self {
            entries: inotify::init(flags)?,
            writes: inotify::init(flags)?,
        })
    }

    fn watch(&self, folder: &Path, kind: FolderKind) -> Result<WatchId, Errno> {
        let mut flags =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
        if kind == FolderKind::ContainerLogs {
            flags |= WatchFlags::CLOSE_WRITE;
        }
        let watch = inotify::add_watch(&self.entries, folder, flags)?;

        if kind != FolderKind::Folders {
            inotify::add_watch(&self.writes, folder, WatchFlags::MODIFY)?;
        }
        Ok(WatchId(watch))
    }

    /// Empties the queue of writes. It stops at a short read, so that a busy writer can't hold it.
    fn discard_writes(&self) {
        let mut events = [0; 32 << 10];
        while let Ok(count) = rustix::io::read(&self.writes, &mut events) {
            if count <= events.len() / 2 {
                break;
            }
        }
    }
}

impl Notification {
    fn from_event(event: &inotify::Event<'_>) -> Self {
        let flags = event.events();
        let watch = WatchId(event.wd());
        let name = event.file_name().unwrap_or_default();
        let name = name.to_string_lossy().into_owned();

        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            return Self::Overflow;
        }
        if flags.contains(ReadFlags::IGNORED) {
            return Self::WatchEnded(watch);
        }
        if flags.contains(ReadFlags::CLOSE_WRITE) {
            return Self::Closed { watch, name };
        }

        let action = if flags.contains(ReadFlags::CREATE) {
            EntryAction::Created
        } else if flags.contains(ReadFlags::DELETE) {
            EntryAction::Deleted
        } else {
            EntryAction::Moved
        };
        let entry = ChangedEntry {
            name,
            action,
            is_folder: flags.contains(ReadFlags::ISDIR),
        };
        Self::Entry { watch, entry }
    }
}
