//! Recognises a file by its bytes, when its name and its inode no longer tell.
//!
//! A [`FilePrefix`] holds a file's first bytes while the file is being identified. Only a
//! [`Fingerprint`] of them is kept, and for a followed file a [`LastRead`] too. Their checksums are
//! too short to give the bytes away, and stay on the node.

use std::io::{self, BufRead, Read};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::open_file::OpenFile;
use crate::digest::Digest;
use crate::framing;

/// How many bytes a checksum is taken of, at most.
const FINGERPRINT_BYTES: usize = 1024;
/// How much of a live file and its supposed copy must agree. Two generations may start alike.
const COPY_BYTES: usize = 1 << 20;
/// Docker puts the time last, after up to 16 KiB of text that escapes can make six times as long.
const FIRST_LINE_BYTES: u64 = 128 << 10;

/// The start of a file, uncompressed.
pub(super) struct FilePrefix {
    /// The offset of `bytes` in the file.
    start: u64,
    /// No longer than [`FINGERPRINT_BYTES`].
    bytes: Vec<u8>,
    /// The runtime's time for the first line. A followed file has none.
    pub first_time: Option<Timestamp>,
    /// Whether enough has been written that `first_time` can no longer change.
    pub is_whole: bool,
}

impl FilePrefix {
    /// Reads the start of a container's file if `is_container`, and else of a followed one.
    pub fn read(file: &OpenFile, is_container: bool) -> Self {
        if is_container {
            Self::of_container(file)
        } else {
            Self::of_followed(file)
        }
    }

    /// Reads the start of a followed file's text, which comes after any NULs.
    pub fn of_followed(file: &OpenFile) -> Self {
        let mut bytes = bytes_at(file, 0, FINGERPRINT_BYTES);
        let start = start_of_text(file, &bytes).unwrap_or(0);
        if start > 0 {
            bytes = bytes_at(file, start, FINGERPRINT_BYTES);
        }
        Self {
            start,
            is_whole: !bytes.is_empty(),
            bytes,
            first_time: None,
        }
    }

    fn of_container(file: &OpenFile) -> Self {
        let bytes = bytes_at(file, 0, FINGERPRINT_BYTES);
        let line = match start_of_text(file, &bytes) {
            Some(start) if !bytes.is_empty() => line_at(file, start),
            _ => Vec::new(),
        };

        let frame = framing::parse_container_frame(line.trim_ascii_end());
        let first_time = frame.and_then(|frame| frame.timestamp(&line));
        let has_line_ended = line.ends_with(b"\n") || line.len() as u64 == FIRST_LINE_BYTES;
        Self {
            start: 0,
            bytes,
            first_time,
            is_whole: first_time.is_some() || has_line_ended,
        }
    }

    /// Whether nothing could be read.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The offset after its last byte.
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// What is kept of it.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::new(self.start, &self.bytes, self.first_time)
    }

    /// Whether `file`, whose prefix this is, could be a copy of `source`, whole or still being
    /// made.
    pub fn may_be_copy_of(&self, file: &OpenFile, source: &OpenFile) -> bool {
        // An earlier generation that was renamed is older than the live file. A copy is younger.
        if source.name.is_live && !file.name.is_gz && file.inode.is_older_than(&source.inode) {
            return false;
        }
        self.is_start_of(file, source)
    }

    /// Whether `other` starts with the text of `file`, whose prefix this is. Only the first
    /// [`COPY_BYTES`] are compared.
    pub fn is_start_of(&self, file: &OpenFile, other: &OpenFile) -> bool {
        if self.is_empty() || !self.is_also_in(other) {
            return false;
        }
        let text = bytes_at(file, self.start, COPY_BYTES);
        bytes_at(other, self.start, text.len()) == text
    }

    fn is_also_in(&self, other: &OpenFile) -> bool {
        bytes_at(other, self.start, FINGERPRINT_BYTES).starts_with(&self.bytes)
    }
}

/// What is kept of a file's start. Its fields are stored in the checkpoint.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    /// Where the bytes begin. A truncated file starts with NULs if its writer goes on at its old
    /// offset.
    #[serde(default)]
    start: u64,
    /// How many bytes `checksum` is of. It grows with the file, up to [`FINGERPRINT_BYTES`].
    length: usize,
    checksum: u32,
    /// The checksum of the first line alone, if the bytes hold all of it.
    #[serde(default)]
    line_checksum: Option<u32>,
    /// The runtime's time for the first line.
    #[serde(rename = "first")]
    pub first_time: Option<Timestamp>,
}

impl Fingerprint {
    fn new(start: u64, bytes: &[u8], first_time: Option<Timestamp>) -> Self {
        Self {
            start,
            length: bytes.len(),
            checksum: checksum(bytes),
            line_checksum: first_line_checksum(bytes),
            first_time,
        }
    }

    /// Whether `file`, whose prefix is given, starts as the fingerprinted one did.
    pub fn matches(&self, prefix: &FilePrefix, file: &OpenFile) -> bool {
        if self.first_time != prefix.first_time {
            return false;
        }
        if self.start == prefix.start {
            self.matches_bytes(&prefix.bytes)
        } else {
            self.matches_bytes(&bytes_at(file, self.start, FINGERPRINT_BYTES))
        }
    }

    /// Whether the prefix is of a shorter file with the same first line, such as a copy that was
    /// made before the fingerprint last grew.
    pub fn matches_shorter(&self, prefix: &FilePrefix) -> bool {
        let is_shorter = prefix.start == self.start && prefix.bytes.len() < self.length;
        is_shorter
            && self.line_checksum.is_some()
            && self.line_checksum == first_line_checksum(&prefix.bytes)
    }

    /// Returns false if the file is seen to start otherwise than it did. If it starts the same, the
    /// fingerprint takes in what the file has grown by.
    pub fn check_and_extend(&mut self, file: &OpenFile) -> bool {
        let mut bytes = Vec::with_capacity(FINGERPRINT_BYTES);
        // A failed read is no truncation. Taking it for one would store the file's lines again.
        if append_bytes_at(file, self.start, FINGERPRINT_BYTES, &mut bytes).is_err() {
            return true;
        }
        if !self.matches_bytes(&bytes) {
            return false;
        }
        if bytes.len() > self.length {
            *self = Self::new(self.start, &bytes, self.first_time);
        }
        true
    }

    fn matches_bytes(&self, bytes: &[u8]) -> bool {
        bytes.len() >= self.length && checksum(&bytes[..self.length]) == self.checksum
    }
}

/// What is kept of the bytes that were last read from a followed file. Each generation may start
/// with the same banner, and these tell them apart. Its fields are stored in the checkpoint.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct LastRead {
    start: u64,
    /// The checksum of exactly [`FINGERPRINT_BYTES`].
    checksum: u32,
}

impl LastRead {
    /// Takes the bytes that end at `offset`. Returns `None` if the fingerprint already holds all
    /// that was read, or the file no longer does.
    pub fn before(offset: u64, file: &OpenFile) -> Option<Self> {
        if offset <= FINGERPRINT_BYTES as u64 {
            return None;
        }
        let start = offset - FINGERPRINT_BYTES as u64;
        let checksum = checksum_at(file, start)?;
        Some(Self { start, checksum })
    }

    /// Whether the file has other bytes there. One that is too short, as a copy may be, shows
    /// nothing.
    pub fn rules_out(&self, file: &OpenFile) -> bool {
        checksum_at(file, self.start).is_some_and(|checksum| checksum != self.checksum)
    }
}

fn checksum(bytes: &[u8]) -> u32 {
    Digest::of(bytes).checksum()
}

fn first_line_checksum(bytes: &[u8]) -> Option<u32> {
    let end = memchr::memchr(b'\n', bytes)?;
    Some(checksum(&bytes[..end]))
}

/// The checksum of the [`FINGERPRINT_BYTES`] at `start`, if the file has them all.
fn checksum_at(file: &OpenFile, start: u64) -> Option<u32> {
    let bytes = bytes_at(file, start, FINGERPRINT_BYTES);
    if bytes.len() < FINGERPRINT_BYTES {
        return None;
    }
    Some(checksum(&bytes))
}

/// Reads whatever it can. A failure shows again, as a gap, when the file is read through.
fn bytes_at(file: &OpenFile, start: u64, most: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(FINGERPRINT_BYTES);
    let _ = append_bytes_at(file, start, most, &mut bytes);
    bytes
}

fn append_bytes_at(
    file: &OpenFile,
    start: u64,
    most: usize,
    bytes: &mut Vec<u8>,
) -> io::Result<usize> {
    file.read_from(start)?.take(most as u64).read_to_end(bytes)
}

/// Reads whatever it can of the line at `start`, with its newline.
fn line_at(file: &OpenFile, start: u64) -> Vec<u8> {
    let mut line = Vec::new();
    if let Ok(reader) = file.read_from(start) {
        let _ = io::BufReader::new(reader.take(FIRST_LINE_BYTES)).read_until(b'\n', &mut line);
    }
    line
}

/// Where the NULs at the start of a file end, or `None` if it holds only NULs.
fn start_of_text(file: &OpenFile, first_bytes: &[u8]) -> Option<u64> {
    if first_bytes.first() != Some(&0) {
        return Some(0);
    }

    let mut reader = io::BufReader::new(file.read_from(0).ok()?);
    let mut offset = 0;
    loop {
        let buffer = reader.fill_buf().ok()?;
        if buffer.is_empty() {
            return None;
        }
        if let Some(nuls) = buffer.iter().position(|byte| *byte != 0) {
            return Some(offset + nuls as u64);
        }

        let length = buffer.len();
        offset += length as u64;
        reader.consume(length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tail::testing::{LogFolder, cri_line};

    fn matches(fingerprint: &Fingerprint, file: &OpenFile) -> bool {
        fingerprint.matches(&FilePrefix::of_followed(file), file)
    }

    #[test]
    fn a_fingerprint_matches_its_file_grown_or_compressed_and_no_other() {
        let folder = LogFolder::followed();
        let file = folder.write("audit.log", "one\n");
        let fingerprint = FilePrefix::of_followed(&file).fingerprint();

        assert!(matches(
            &fingerprint,
            &folder.write("audit.log", "one\ntwo\n")
        ));
        assert!(matches(
            &fingerprint,
            &folder.write("audit.log.1.gz", "one\n")
        ));
        assert!(!matches(
            &fingerprint,
            &folder.write("audit.log.2", "two\n")
        ));
        assert!(!matches(&fingerprint, &folder.write("audit.log.3", "on")));
    }

    #[test]
    fn a_fingerprint_grows_with_its_file_and_still_knows_an_earlier_copy() {
        let folder = LogFolder::followed();
        let copy = folder.write("audit.log.1", "one\n");
        let mut fingerprint = FilePrefix::of_followed(&copy).fingerprint();

        assert!(fingerprint.check_and_extend(&folder.write("audit.log", "one\ntwo\n")));
        assert!(!matches(&fingerprint, &copy));
        assert!(fingerprint.matches_shorter(&FilePrefix::of_followed(&copy)));
        assert!(!fingerprint.check_and_extend(&folder.write("audit.log", "one\nsix\n")));
    }

    #[test]
    fn leading_nuls_do_not_make_two_generations_alike() {
        let folder = LogFolder::followed();
        let nuls = "\0".repeat(2 * FINGERPRINT_BYTES);
        let first = folder.write("audit.log.1", &format!("{nuls}one\n"));
        let second = folder.write("audit.log", &format!("{nuls}two\n"));

        let fingerprint = FilePrefix::of_followed(&first).fingerprint();
        assert!(matches(&fingerprint, &first));
        assert!(!matches(&fingerprint, &second));
    }

    #[test]
    fn the_last_bytes_read_tell_apart_generations_with_one_banner() {
        let folder = LogFolder::followed();
        let banner = "#".repeat(FINGERPRINT_BYTES);
        let file = folder.write("audit.log", &format!("{banner}one\n"));
        let last_read = LastRead::before(FINGERPRINT_BYTES as u64 + 4, &file).unwrap();

        assert!(!last_read.rules_out(&file));
        assert!(last_read.rules_out(&folder.write("audit.log.1", &format!("{banner}two\n"))));
        assert!(!last_read.rules_out(&folder.write("audit.log.2", &banner)));
    }

    #[test]
    fn a_gzip_file_that_shares_only_a_banner_with_a_rotated_file_is_not_its_copy() {
        let folder = LogFolder::followed();
        let banner = "#".repeat(FINGERPRINT_BYTES);
        let source = folder.write("audit.log.1", &format!("{banner}one\n"));
        let is_copy =
            |file: OpenFile| FilePrefix::of_followed(&file).may_be_copy_of(&file, &source);

        let its_copy = folder.write("audit.log.1.gz", &format!("{banner}one\n"));
        assert!(is_copy(its_copy));

        let another_generation = folder.write("audit.log.2.gz", &format!("{banner}two\n"));
        assert!(!is_copy(another_generation));
    }

    #[test]
    fn a_containers_prefix_is_whole_once_its_first_time_is_written() {
        let folder = LogFolder::container();
        let line = cri_line(1, "one");
        assert!(!FilePrefix::of_container(&folder.write("0.log", &line[..10])).is_whole);

        let prefix = FilePrefix::of_container(&folder.write("0.log", &line));
        assert!(prefix.is_whole && prefix.first_time.is_some());
    }
}
