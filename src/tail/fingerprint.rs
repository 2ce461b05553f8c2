//! Recognises a file by how it starts, when its name and its inode no longer tell.

use std::io::{self, BufRead, Read};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::found::Found;
use super::frame;
use crate::digest::Digest;

const MARK_BYTES: usize = 1024;
/// How much of a live file and its supposed copy must agree. Two generations of a log may start alike.
const COPY_BYTES: usize = 1 << 20;
/// Docker puts the time last, after up to 16 KiB of text that escapes can make six times as long.
const FIRST_LINE_BYTES: u64 = 128 << 10;

/// What the state keeps of a file's start. The checksums are too short to give its bytes away, and stay on the node.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    /// Where the bytes begin. A truncated file starts with NULs if its writer goes on at its old offset.
    #[serde(default)]
    start: u64,
    length: usize,
    checksum: u32,
    /// Of the first line alone, if the bytes hold all of it.
    #[serde(default)]
    line_checksum: Option<u32>,
    /// The runtime's time for the first line.
    pub first: Option<Timestamp>,
}

/// The bytes that were last read from a followed file. Each generation may start with the same banner, and these tell
/// them apart.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct LastRead {
    start: u64,
    checksum: u32,
}

impl LastRead {
    /// `None` if the mark already holds all that was read, or the file no longer does.
    pub fn before(offset: u64, file: &Found) -> Option<Self> {
        let start = offset
            .checked_sub(MARK_BYTES as u64)
            .filter(|start| *start > 0)?;
        let bytes = bytes_at(file, start, MARK_BYTES);
        (bytes.len() == MARK_BYTES).then(|| Self {
            start,
            checksum: checksum(&bytes),
        })
    }

    /// Whether the file has other bytes there. One that is too short, as a copy may be, shows nothing.
    pub fn rules_out(&self, file: &Found) -> bool {
        let bytes = bytes_at(file, self.start, MARK_BYTES);
        bytes.len() == MARK_BYTES && checksum(&bytes) != self.checksum
    }
}

/// The start of a file, uncompressed.
pub(super) struct Head {
    start: u64,
    bytes: Vec<u8>,
    first: Option<Timestamp>,
    /// Whether `first` can no longer change.
    pub is_whole: bool,
}

fn checksum(bytes: &[u8]) -> u32 {
    Digest::of(bytes).checksum()
}

fn line_checksum(bytes: &[u8]) -> Option<u32> {
    memchr::memchr(b'\n', bytes).map(|end| checksum(&bytes[..end]))
}

/// Whatever can be read: a failure shows again, as a gap, when the file is read through.
fn bytes_at(file: &Found, start: u64, most: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(MARK_BYTES);
    let _ = file
        .read_from(start)
        .and_then(|source| source.take(most as u64).read_to_end(&mut bytes));
    bytes
}

/// Where the first byte that is not a NUL is, if there is one.
fn after_leading_nuls(file: &Found) -> Option<u64> {
    let mut source = io::BufReader::new(file.read_from(0).ok()?);
    let mut offset = 0;
    loop {
        let buffer = source.fill_buf().ok().filter(|buffer| !buffer.is_empty())?;
        if let Some(nuls) = buffer.iter().position(|byte| *byte != 0) {
            return Some(offset + nuls as u64);
        }
        let length = buffer.len();
        offset += length as u64;
        source.consume(length);
    }
}

impl Head {
    pub fn of(file: &Found, is_framed: bool) -> Self {
        let mut bytes = bytes_at(file, 0, MARK_BYTES);
        let text_start = if bytes.first() == Some(&0) {
            after_leading_nuls(file)
        } else {
            Some(0)
        };
        if !is_framed || bytes.is_empty() {
            let start = text_start.unwrap_or(0);
            if start > 0 {
                bytes = bytes_at(file, start, MARK_BYTES);
            }
            return Self {
                start,
                is_whole: !bytes.is_empty(),
                bytes,
                first: None,
            };
        }

        let mut line = Vec::new();
        if let Some(source) = text_start.and_then(|start| file.read_from(start).ok()) {
            let _ = io::BufReader::new(source.take(FIRST_LINE_BYTES)).read_until(b'\n', &mut line);
        }
        let first =
            frame::parse(line.trim_ascii_end()).and_then(|frame| frame::time(&line[frame.time]));
        let is_whole =
            first.is_some() || line.ends_with(b"\n") || line.len() as u64 == FIRST_LINE_BYTES;
        Self {
            start: 0,
            bytes,
            first,
            is_whole,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The offset after its last byte.
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub fn mark(&self) -> Mark {
        Mark::of(self.start, &self.bytes, self.first)
    }

    /// Whether `file`, whose head this is, could be a copy of `source`, whole or still being made.
    pub fn copies(&self, file: &Found, source: &Found) -> bool {
        if !bytes_at(source, self.start, MARK_BYTES).starts_with(&self.bytes) {
            return false;
        }
        if !source.name.is_live {
            return true;
        }
        // An earlier generation that was renamed is older than the live file, and a copy is younger.
        if !file.name.is_gz && file.inode.is_older_than(&source.inode) {
            return false;
        }
        self.starts(file, source)
    }

    /// Whether `other` starts with all the text of `file`, whose head this is.
    pub fn starts(&self, file: &Found, other: &Found) -> bool {
        if self.is_empty() || !bytes_at(other, self.start, MARK_BYTES).starts_with(&self.bytes) {
            return false;
        }
        let text = bytes_at(file, self.start, COPY_BYTES);
        bytes_at(other, self.start, text.len()) == text
    }
}

impl Mark {
    fn of(start: u64, bytes: &[u8], first: Option<Timestamp>) -> Self {
        Self {
            start,
            length: bytes.len(),
            checksum: checksum(bytes),
            line_checksum: line_checksum(bytes),
            first,
        }
    }

    /// Whether `file`, whose head is given, starts as the marked one did.
    pub fn fits(&self, head: &Head, file: &Found) -> bool {
        if self.first != head.first {
            return false;
        }
        if self.start == head.start {
            self.covers(&head.bytes)
        } else {
            self.covers(&bytes_at(file, self.start, MARK_BYTES))
        }
    }

    /// Whether the head is of a shorter file with the same first line: a copy from before the last lines were marked.
    pub fn begins_with(&self, head: &Head) -> bool {
        let is_shorter = head.start == self.start && head.bytes.len() < self.length;
        is_shorter
            && self.line_checksum.is_some()
            && self.line_checksum == line_checksum(&head.bytes)
    }

    fn covers(&self, bytes: &[u8]) -> bool {
        bytes
            .get(..self.length)
            .is_some_and(|start| checksum(start) == self.checksum)
    }

    /// False if the file no longer starts as it did. Otherwise the mark takes in what the file has grown by.
    pub fn follow(&mut self, file: &Found) -> bool {
        let bytes = bytes_at(file, self.start, MARK_BYTES);
        let is_same = self.covers(&bytes);
        if is_same && bytes.len() > self.length {
            *self = Self::of(self.start, &bytes, self.first);
        }
        is_same
    }
}
