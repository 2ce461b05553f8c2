//! One log under its lasting identity, and how far it has been read.
//!
//! A log outlives any one file. It stays the same log when its file is renamed or compressed, when
//! it goes on in a copy, and when the agent restarts and has no file for it until the next listing.

use std::io::Read;
use std::sync::Arc;
use std::time::Instant;

use super::checkpoint::LogCheckpoint;
use super::fingerprint::{FilePrefix, Fingerprint, LastRead};
use super::open_file::{Inode, OpenFile};
use super::partial_line::PartialLine;
use super::sink::LogOffset;
use crate::framing::{PerStream, Stream};
use crate::provenance::{LogId, Origin};

/// One generation of a source's file. The fields down to `partial_lines` are in its checkpoint.
#[derive(Default)]
pub(super) struct Log {
    /// The `sink_file` of its rows. It never changes.
    pub id: String,
    pub restart: u32,
    /// The kubelet's stamp in the name that its file was last seen under.
    pub stamp: Option<String>,
    /// That of its file. It is the default while the log awaits a copy.
    pub inode: Inode,
    pub fingerprint: Fingerprint,
    /// Only a followed file has this.
    last_read: Option<LastRead>,
    /// The start of the first line not yet read, unless `is_skipping`.
    pub offset: u64,
    /// Whether `offset` is in the middle of a line that has been rejected as too long.
    pub is_skipping: bool,
    /// Whether its deletion needs no gap. Either it was read to its end after a newer file began,
    /// or its gap is already on record.
    pub is_safe_to_lose: bool,
    /// Whether it was read to its end and can't grow.
    pub is_done: bool,
    /// Whether its file was last seen under the name that is being written to.
    pub was_live: bool,
    /// Each stream's unfinished line.
    pub partial_lines: PerStream<Option<PartialLine>>,

    /// The file that it is read from.
    pub file: Option<OpenFile>,
    /// A copy of `file`, which takes over if that is truncated or given up.
    pub copy: Option<OpenFile>,
    /// Set between two turns in a gzip file, where seeking means decompressing from the start.
    pub paused_gzip: Option<PausedGzip>,
    /// Whether the last listing had a file for it.
    pub is_listed: bool,
    /// When this process first had a file for it.
    pub first_seen: Option<Instant>,
    /// The size of `file` when it was last read to its end.
    pub read_size: Option<u64>,
    /// Where the last run of NULs ended, so that one that is read in parts is one gap.
    pub nuls_end: Option<u64>,
    /// Whether a failure to read it has been recorded, so that it is recorded only once.
    pub has_failed: bool,
    /// Made once, and shared by all its rows.
    shared_id: Option<Arc<LogId>>,
}

/// A gzip file that has been read in part.
pub(super) struct PausedGzip {
    pub decoder: Box<dyn Read + Send>,
    /// The bytes from the log's offset on that have already left the decoder.
    pub unused: Vec<u8>,
}

impl Log {
    /// A log of which nothing has been read, and which has no file yet.
    pub fn new(id: String, restart: u32, fingerprint: Fingerprint) -> Self {
        Self {
            id,
            restart,
            fingerprint,
            ..Self::default()
        }
    }

    /// Restores a log, which has no file until a listing finds it.
    pub fn restore(checkpoint: LogCheckpoint) -> Self {
        Self {
            id: checkpoint.id,
            restart: checkpoint.restart,
            stamp: checkpoint.stamp,
            inode: checkpoint.inode,
            fingerprint: checkpoint.fingerprint,
            last_read: checkpoint.last_read,
            offset: checkpoint.offset,
            is_skipping: checkpoint.is_skipping,
            is_safe_to_lose: checkpoint.is_safe_to_lose,
            is_done: checkpoint.is_done,
            was_live: checkpoint.was_live,
            partial_lines: PerStream(
                checkpoint
                    .partial_lines
                    .map(|line| line.map(PartialLine::restore)),
            ),
            ..Self::default()
        }
    }

    /// What is stored of it.
    pub fn checkpoint(&self) -> LogCheckpoint {
        let partial_line = |stream| Some(self.partial_lines[stream].as_ref()?.checkpoint());
        LogCheckpoint {
            id: self.id.clone(),
            restart: self.restart,
            stamp: self.stamp.clone(),
            inode: self.inode,
            fingerprint: self.fingerprint,
            last_read: self.last_read,
            offset: self.offset,
            is_skipping: self.is_skipping,
            is_safe_to_lose: self.is_safe_to_lose,
            is_done: self.is_done,
            was_live: self.was_live,
            partial_lines: Stream::ALL.map(partial_line),
        }
    }

    /// The identity that its rows carry.
    pub fn shared_id(&mut self, origin: &Origin) -> Arc<LogId> {
        let shared = self.shared_id.get_or_insert_with(|| {
            Arc::new(LogId {
                origin: origin.clone(),
                file: Some(self.id.clone()),
            })
        });
        shared.clone()
    }

    /// How far it has been read.
    pub fn read_to(&self) -> LogOffset<'_> {
        LogOffset {
            log_id: &self.id,
            offset: self.offset,
        }
    }

    /// Whether it is open under the name that is being written to.
    pub fn is_live(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.name.is_live)
    }

    /// Whether the last listing lacks it, and no descriptor holds it.
    pub fn is_lost(&self) -> bool {
        !self.is_listed && self.file.is_none()
    }

    /// Whether either stream has an unfinished line.
    #[inline]
    pub fn has_partial_line(&self) -> bool {
        self.partial_lines.0.iter().any(Option::is_some)
    }

    /// Whether one of its unfinished lines has frames in the log with this ID.
    pub fn has_partial_line_in(&self, log_id: &str) -> bool {
        let lines = self.partial_lines.0.iter().flatten();
        let mut spans = lines.flat_map(|line| &line.spans);
        spans.any(|span| span.log_id == log_id)
    }

    /// Returns false if its open, uncompressed file no longer holds what has been read. Otherwise
    /// its fingerprint grows with the file.
    pub fn verify_and_extend_fingerprint(&mut self) -> bool {
        let Some(file) = &self.file else {
            return true;
        };
        let is_cut_short = file.metadata().is_ok_and(|now| now.len() < self.offset);
        let is_rewritten = file.name.is_live && self.differs_from(file);
        !is_cut_short && !is_rewritten && self.fingerprint.check_and_extend(file)
    }

    /// Whether a followed file, whose prefix is given, starts with all that has been read.
    pub fn is_continued_in(&self, file: &OpenFile, prefix: &FilePrefix) -> bool {
        file.text_length() >= Some(self.offset)
            && self.fingerprint.matches(prefix, file)
            && !self.differs_from(file)
    }

    /// Whether the file has other bytes than those that were last read, however it starts.
    pub fn differs_from(&self, file: &OpenFile) -> bool {
        self.last_read.is_some_and(|last| last.rules_out(file))
    }

    /// Remembers the bytes that have just been read from a followed file.
    pub fn note_last_read(&mut self) {
        if let Some(file) = &self.file
            && !file.name.is_gz
            && let Some(last_read) = LastRead::before(self.offset, file)
        {
            self.last_read = Some(last_read);
        }
    }

    /// Gives up its truncated file, whose gap is on record, and returns it. The log then has no
    /// file, and so no inode, until its copy is found.
    pub fn await_copy(&mut self) -> Option<OpenFile> {
        self.is_safe_to_lose = true;
        self.is_listed = false;
        self.inode = Inode::default();
        self.was_live = false;
        self.read_size = None;
        self.file.take()
    }

    /// Whether its file was truncated, and no copy has been found.
    pub fn awaits_copy(&self) -> bool {
        self.inode == Inode::default()
    }

    /// Takes the copy of its truncated file.
    pub fn continue_in_copy(&mut self, copy: OpenFile, now: Instant) {
        // Lines that came between the copy and the truncation may have been read, and then the
        // copy is shorter than the fingerprint.
        let prefix = FilePrefix::of_followed(&copy);
        if !self.fingerprint.matches(&prefix, &copy) {
            self.fingerprint = prefix.fingerprint();
            self.last_read = None;
            self.offset = self.offset.min(prefix.end());
        }
        self.attach(copy, now);
    }

    /// Takes `file` as the one to read, or as its copy if another is open.
    pub fn attach(&mut self, file: OpenFile, now: Instant) {
        self.is_listed = true;
        self.first_seen.get_or_insert(now);
        self.stamp.clone_from(&file.name.stamp);

        let current = self.file.as_ref();
        if current.is_some_and(|current| current.inode != file.inode) {
            self.copy = Some(file);
        } else {
            self.inode = file.inode;
            self.was_live = file.name.is_live;
            self.file = Some(file);
        }
    }

    /// Lets go of its files, and keeps its position.
    pub fn close(&mut self) {
        self.file = None;
        self.copy = None;
        self.paused_gzip = None;
        self.read_size = None;
    }
}
