//! A log file that is held open, and so stays readable after it is renamed or deleted.
//!
//! An [`OpenFile`] hides whether the file is compressed: offsets and lengths are those of its text.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::sync::Arc;
use std::time::SystemTime;

use flate2::read::MultiGzDecoder;
use rustix::fs::OFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::listing::LogFileName;

/// A rotation takes a few steps, so a listing stops changing within a few tries.
const LISTING_TRIES: usize = 20;

/// A file's identity on its file system. Its fields are stored in the checkpoint.
///
/// Numbers are reused within milliseconds, so a match proves nothing unless the file is held open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Inode {
    number: u64,
    born: Option<SystemTime>,
}

impl Inode {
    /// When the file was made, or `None` if the file system doesn't tell.
    pub fn born(&self) -> Option<SystemTime> {
        self.born
    }

    /// False if the file system doesn't tell. Within one tick of its clock, it gives out numbers
    /// in order.
    pub fn is_older_than(&self, other: &Self) -> bool {
        self.born.is_some() && (self.born, self.number) < (other.born, other.number)
    }
}

/// A regular file that discovery has opened.
pub struct OpenFile {
    /// The name that it had when it was opened. It may have another by now.
    pub(super) name: LogFileName,
    pub(super) inode: Inode,
    file: Arc<File>,
}

/// The files of one container or followed path.
pub(super) struct OpenedListing {
    /// Oldest first. A file that was opened and then deleted is among them.
    pub files: Vec<OpenFile>,
    /// What the last listing showed.
    pub names: Vec<LogFileName>,
}

/// Opens `names`, and lists and opens again until no rotation has moved anything meanwhile.
pub(super) fn open_all(
    mut names: Vec<LogFileName>,
    list: impl Fn() -> io::Result<Vec<LogFileName>>,
) -> io::Result<OpenedListing> {
    let mut files: Vec<OpenFile> = Vec::new();
    for _ in 0..LISTING_TRIES {
        for name in &names {
            if let Some(file) = OpenFile::open(name)? {
                files.retain(|other| other.inode != file.inode);
                files.push(file);
            }
        }

        let names_now = match list() {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            listed => listed?,
        };
        if names_now == names {
            break;
        }
        names = names_now;
    }

    files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(OpenedListing { files, names })
}

/// Whether opening failed because the name is that of a loop of links, a socket or a device.
fn is_not_a_file(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::LOOP | Errno::NXIO))
}

impl OpenFile {
    /// Returns `None` if it has gone, or is not a file that a log could be in. One that opens and
    /// can't be read is an error, since it could not be told from another file.
    fn open(name: &LogFileName) -> io::Result<Option<Self>> {
        // Without NONBLOCK, opening a FIFO would wait for a writer.
        let opened = OpenOptions::new()
            .read(true)
            .custom_flags(OFlags::NONBLOCK.bits() as i32)
            .open(&name.path)
            .and_then(|file| Ok((file.metadata()?, file)));

        match opened {
            Ok((metadata, file)) if metadata.is_file() => {
                let opened = Self {
                    name: name.clone(),
                    inode: Inode {
                        number: metadata.ino(),
                        born: metadata.created().ok(),
                    },
                    file: Arc::new(file),
                };
                opened.try_reading()?;
                Ok(Some(opened))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) if !is_not_a_file(&error) => Err(error),
            Ok(_) | Err(_) => {
                tracing::warn!(
                    path = %name.path.display(),
                    "skipping an entry that is not a regular file"
                );
                Ok(None)
            }
        }
    }

    /// Fails if its first byte can't be read, as on a bad disk or a stale network mount.
    pub(super) fn try_reading(&self) -> io::Result<()> {
        self.file.read_at(&mut [0], 0)?;
        Ok(())
    }

    /// What the file system says of it now.
    pub(super) fn metadata(&self) -> io::Result<Metadata> {
        self.file.metadata()
    }

    /// When it was last changed.
    pub(super) fn modified(&self) -> Option<SystemTime> {
        self.metadata().ok()?.modified().ok()
    }

    /// Whether it has no name left, so that only descriptors keep it on the disk.
    pub(super) fn is_deleted(&self) -> bool {
        self.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    /// Whether it says that it was last changed before it was made, as a copy that keeps its
    /// source's time does. True if the file system doesn't tell.
    pub(super) fn has_older_text(&self) -> bool {
        let born = self.inode.born;
        born.is_none_or(|born| self.modified() < Some(born))
    }

    /// How long it is uncompressed.
    pub(super) fn text_length(&self) -> Option<u64> {
        if self.name.is_gz {
            return self.stated_length().map(u64::from);
        }
        Some(self.metadata().ok()?.len())
    }

    /// The uncompressed length that a gzip file states at its end, which counts modulo 4 GiB.
    pub(super) fn stated_length(&self) -> Option<u32> {
        let mut trailer = [0; 4];
        let trailer_start = self.metadata().ok()?.len().checked_sub(4)?;
        self.file.read_exact_at(&mut trailer, trailer_start).ok()?;
        Some(u32::from_le_bytes(trailer))
    }

    /// The uncompressed bytes from `offset` on.
    pub(super) fn read_from(&self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        if !self.name.is_gz {
            return Ok(Box::new(self.reader_at(offset)));
        }

        let mut decoder = MultiGzDecoder::new(self.reader_at(0));
        io::copy(&mut decoder.by_ref().take(offset), &mut io::sink())?;
        Ok(Box::new(decoder))
    }

    fn reader_at(&self, offset: u64) -> PositionedReader {
        PositionedReader {
            file: self.file.clone(),
            offset,
        }
    }
}

/// Reads at its own position, so that several can share a descriptor.
struct PositionedReader {
    file: Arc<File>,
    offset: u64,
}

impl Read for PositionedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
impl OpenFile {
    /// The same file, through a descriptor on which every read fails, as on a bad disk.
    pub(super) fn with_failing_reads(self) -> Self {
        let write_only = OpenOptions::new().append(true).open(&self.name.path);
        Self {
            file: Arc::new(write_only.unwrap()),
            ..self
        }
    }
}
