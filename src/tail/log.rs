//! One log file under its lasting identity, and how far it has been read.

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::fingerprint::{Head, LastRead, Mark};
use super::found::{Found, Inode};
use super::frame;
use crate::provenance::{LogId, Origin};

/// What is not skipped here is the position that the spool commits.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Log {
    /// Its `sink_file`.
    pub id: String,
    pub restart: u32,
    pub stamp: Option<String>,
    pub inode: Inode,
    pub mark: Mark,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_read: Option<LastRead>,
    /// The start of the first line not yet read, unless `is_skipping`.
    pub offset: u64,
    /// In the middle of a line that has been rejected as too long.
    pub is_skipping: bool,
    /// It was read to its end after a newer file began, so its deletion loses nothing.
    pub is_settled: bool,
    /// It was read to its end and can't grow.
    pub is_done: bool,
    /// Its file was last seen under the name that is being written to.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_live: bool,
    /// Each stream's unfinished line.
    pub runs: [Option<Run>; 2],
    #[serde(skip)]
    pub open: Option<Found>,
    /// A copy, which takes over if the file is truncated.
    #[serde(skip)]
    pub spare: Option<Found>,
    /// For a gzip file: its decoder, and the bytes from `offset` on that have already left it.
    #[serde(skip)]
    pub unzip: Option<(Box<dyn Read + Send>, Vec<u8>)>,
    #[serde(skip)]
    pub is_listed: bool,
    #[serde(skip)]
    pub first_seen: Option<Instant>,
    /// Its size when it was last read to its end.
    #[serde(skip)]
    pub read_size: Option<u64>,
    /// Where the last run of NULs ended, so that one that is read in parts is one gap.
    #[serde(skip)]
    pub nuls_end: Option<u64>,
    #[serde(skip)]
    pub has_failed: bool,
    #[serde(skip)]
    name: Option<Arc<LogId>>,
}

/// A line whose last frame has not been read.
#[derive(Serialize, Deserialize)]
pub(super) struct Run {
    pub time: Timestamp,
    pub length: usize,
    /// For each file that holds its frames: the ID, where the first starts and where the last ends.
    pub spans: Vec<(String, u64, u64)>,
    /// Its text, unless that is shorter than `length`: then it is read again when the line ends.
    #[serde(skip)]
    pub text: Vec<u8>,
}

impl Log {
    pub fn new(id: String, restart: u32, mark: Mark) -> Self {
        Self {
            id,
            restart,
            mark,
            ..Self::default()
        }
    }

    /// Whether it is open under the name that is being written to.
    pub fn is_live(&self) -> bool {
        self.open.as_ref().is_some_and(|file| file.name.is_live)
    }

    /// Whether the last listing lacks it, and no descriptor holds it.
    pub fn is_lost(&self) -> bool {
        !self.is_listed && self.open.is_none()
    }

    /// False if its open, uncompressed file no longer holds what has been read.
    pub fn is_intact(&mut self) -> bool {
        let Some(file) = &self.open else { return true };
        let is_cut_short = file.about().is_ok_and(|about| about.len() < self.offset);
        let is_rewritten = file.name.is_live && self.differs_from(file);
        !is_cut_short && !is_rewritten && self.mark.follow(file)
    }

    /// Whether a followed file, whose head is given, starts with all that has been read.
    pub fn is_continued_in(&self, file: &Found, head: &Head) -> bool {
        file.text_length() >= Some(self.offset)
            && self.mark.fits(head, file)
            && !self.differs_from(file)
    }

    /// For a followed file, after each read.
    pub fn note_last_read(&mut self) {
        let Some(file) = self.open.as_ref().filter(|file| !file.name.is_gz) else {
            return;
        };
        self.last_read = LastRead::before(self.offset, file).or(self.last_read);
    }

    /// Whether the file has other bytes than those that were last read, however it starts.
    pub fn differs_from(&self, file: &Found) -> bool {
        self.last_read
            .is_some_and(|last_read| last_read.rules_out(file))
    }

    /// After a truncation, whose gap is on record. It has no file, and so no inode, until its copy is found.
    pub fn await_copy(&mut self) {
        self.is_settled = true;
        self.is_listed = false;
        self.inode = Inode::default();
        self.was_live = false;
        self.read_size = None;
    }

    pub fn awaits_copy(&self) -> bool {
        self.inode == Inode::default()
    }

    /// Takes the copy of its truncated file. Lines that came between the copy and the truncation may have been read,
    /// and then the copy is shorter than the mark.
    pub fn go_on_in(&mut self, copy: Found, now: Instant) {
        let head = Head::of(&copy, false);
        if !self.mark.fits(&head, &copy) {
            self.mark = head.mark();
            self.last_read = None;
            self.offset = self.offset.min(head.end());
        }
        self.attach(copy, now);
    }

    pub fn name(&mut self, origin: &Origin) -> Arc<LogId> {
        self.name
            .get_or_insert_with(|| {
                Arc::new(LogId {
                    origin: origin.clone(),
                    file: Some(self.id.clone()),
                })
            })
            .clone()
    }

    /// Takes `file` as this log's, or as its spare if another is open.
    pub fn attach(&mut self, file: Found, now: Instant) {
        self.is_listed = true;
        self.first_seen.get_or_insert(now);
        self.stamp.clone_from(&file.name.stamp);
        if self
            .open
            .as_ref()
            .is_some_and(|open| open.inode != file.inode)
        {
            self.spare = Some(file);
        } else {
            self.inode = file.inode;
            self.was_live = file.name.is_live;
            self.open = Some(file);
        }
    }

    pub fn close(&mut self) {
        (self.open, self.spare, self.unzip, self.read_size) = (None, None, None, None);
    }

    /// The text of one stream's frames in a part of this file.
    pub fn read_again(
        &self,
        stream: usize,
        (from, to): (u64, u64),
        limit: usize,
        text: &mut Vec<u8>,
    ) -> io::Result<()> {
        let file = self.open.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let mut source =
            io::BufReader::with_capacity(64 << 10, file.read_from(from)?.take(to - from));
        let (mut line, mut decoded) = (Vec::new(), Vec::new());
        while source
            .by_ref()
            .take(limit as u64)
            .read_until(b'\n', &mut line)?
            > 0
        {
            let whole = line.strip_suffix(b"\n");
            if whole.is_none() {
                source.skip_until(b'\n')?;
            }
            let line_only = whole.unwrap_or(&line);
            if let Some(frame) = frame::parse(line_only).filter(|frame| frame.stream == stream) {
                text.extend_from_slice(frame.text(line_only, &mut decoded).unwrap_or_default());
            }
            line.clear();
        }
        Ok(())
    }
}
