//! One log file under its lasting identity, and how far it has been read.

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::found::{Found, Inode};
use super::frame;
use crate::digest::Digest;
use crate::provenance::{LogId, Origin};

const MARK_BYTES: usize = 1024;
/// Docker puts the time last, after up to 16 KiB of text that escapes can make six times as long.
const FIRST_LINE_BYTES: u64 = 128 << 10;
const LEADING_NULS: u64 = 64 << 20;

/// What is not skipped here is the position that the spool commits.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Log {
    /// Its `sink_file`.
    pub id: String,
    pub restart: u32,
    pub stamp: Option<String>,
    pub inode: Inode,
    pub mark: Mark,
    /// The start of the first line not yet read, unless `is_skipping`.
    pub offset: u64,
    /// In the middle of a line that has been rejected as too long.
    pub is_skipping: bool,
    /// It was read to its end after a newer file began, so its deletion loses nothing.
    pub is_settled: bool,
    /// It was read to its end and can't grow.
    pub is_done: bool,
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

/// Recognises a file by how it starts. The checksum is too short to give its bytes away, and stays on the node.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    length: usize,
    checksum: u32,
    /// The runtime's time for the first line.
    pub first: Option<Timestamp>,
}

/// The start of a file, uncompressed.
pub(super) struct Head {
    bytes: Vec<u8>,
    first: Option<Timestamp>,
    /// Whether `first` can no longer change.
    pub is_whole: bool,
}

fn checksum(bytes: &[u8]) -> u32 {
    u32::from_le_bytes(*Digest::of(bytes).bytes().first_chunk().expect("a digest has 32 bytes"))
}

/// Whatever can be read: a failure shows again, as a gap, when the file is read through.
fn first_bytes(file: &Found) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(MARK_BYTES);
    let _ = file.read_from(0).and_then(|source| source.take(MARK_BYTES as u64).read_to_end(&mut bytes));
    bytes
}

impl Head {
    pub fn of(file: &Found, is_framed: bool) -> Self {
        let bytes = first_bytes(file);
        if !is_framed || bytes.is_empty() {
            return Self { is_whole: !bytes.is_empty(), bytes, first: None };
        }
        let mut line = Vec::new();
        let _ = file.read_from(0).and_then(|source| {
            let mut source = io::BufReader::new(source.take(LEADING_NULS));
            while let nuls @ 1.. = source.fill_buf()?.iter().take_while(|byte| **byte == 0).count() {
                source.consume(nuls);
            }
            source.take(FIRST_LINE_BYTES).read_until(b'\n', &mut line)
        });
        let first = frame::parse(line.trim_ascii_end()).and_then(|frame| frame::time(&line[frame.time]));
        Self {
            bytes,
            first,
            is_whole: first.is_some() || line.ends_with(b"\n") || line.len() as u64 == FIRST_LINE_BYTES,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn mark(&self) -> Mark {
        Mark { length: self.bytes.len(), checksum: checksum(&self.bytes), first: self.first }
    }

    /// Whether this could be a copy of `file` that is still being made.
    pub fn starts(&self, file: &Found) -> bool {
        first_bytes(file).starts_with(&self.bytes)
    }
}

impl Mark {
    pub fn fits(&self, head: &Head) -> bool {
        self.first == head.first && self.covers(&head.bytes)
    }

    fn covers(&self, bytes: &[u8]) -> bool {
        bytes.get(..self.length).is_some_and(|start| checksum(start) == self.checksum)
    }

    /// False if the file no longer starts as it did. Otherwise the mark takes in what the file has grown by.
    pub fn follow(&mut self, file: &Found) -> bool {
        let bytes = first_bytes(file);
        let is_same = self.covers(&bytes);
        if is_same && bytes.len() > self.length {
            (self.length, self.checksum) = (bytes.len(), checksum(&bytes));
        }
        is_same
    }
}

impl Log {
    pub fn new(id: String, mark: Mark) -> Self {
        Self { id, mark, ..Self::default() }
    }

    pub fn name(&mut self, origin: &Origin) -> Arc<LogId> {
        self.name.get_or_insert_with(|| Arc::new(LogId { origin: origin.clone(), file: Some(self.id.clone()) })).clone()
    }

    /// Takes `file` as this log's, or as its spare if another is open.
    pub fn attach(&mut self, file: Found, now: Instant) {
        self.is_listed = true;
        self.first_seen.get_or_insert(now);
        self.stamp.clone_from(&file.name.stamp);
        if self.open.as_ref().is_some_and(|open| open.inode != file.inode) {
            self.spare = Some(file);
        } else {
            self.inode = file.inode;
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
        let mut source = io::BufReader::with_capacity(64 << 10, file.read_from(from)?.take(to - from));
        let (mut line, mut decoded) = (Vec::new(), Vec::new());
        while source.by_ref().take(limit as u64).read_until(b'\n', &mut line)? > 0 {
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
