//! Reads a file or a pipe that a user gives, plain or gzipped, a piece at a time.

use std::io::{self, Cursor, Read};

use bytes::BytesMut;
use flate2::read::MultiGzDecoder;
use tokio_util::codec::Decoder;

use crate::text::bytes_without_bom;

const PIECE_BYTES: usize = 64 << 10;
const GZIP_START: &[u8] = b"\x1f\x8b";

/// How some files start that are taken for logs, and what to do about each.
const UNREADABLE_STARTS: [(&[u8], &str); 6] = [
    (b"\xff\xfe", "it is UTF-16; save it as UTF-8"),
    (b"\xfe\xff", "it is UTF-16; save it as UTF-8"),
    (
        b"\x28\xb5\x2f\xfd",
        "it is compressed with zstd; unpack it, or use gzip",
    ),
    (
        b"\xfd7zXZ",
        "it is compressed with xz; unpack it, or use gzip",
    ),
    (
        b"BZh91AY",
        "it is compressed with bzip2; unpack it, or use gzip",
    ),
    (b"PK\x03\x04", "it is a zip file; unpack it, or use gzip"),
];

/// An input's bytes, after any gzip.
pub struct Input<'a> {
    reader: Box<dyn Read + 'a>,
    is_gzipped: bool,
    /// What has been read and not yet decoded.
    buffer: BytesMut,
    is_at_end: bool,
}

impl<'a> Input<'a> {
    /// Reads the first piece. It fails if that shows the input to be no UTF-8 text.
    pub fn open(mut reader: impl Read + 'a) -> io::Result<Self> {
        let mut start = Vec::new();
        reader
            .by_ref()
            .take(GZIP_START.len() as u64)
            .read_to_end(&mut start)?;
        let is_gzipped = start == GZIP_START;

        let whole = Cursor::new(start).chain(reader);
        let reader: Box<dyn Read> = if is_gzipped {
            Box::new(MultiGzDecoder::new(whole))
        } else {
            Box::new(whole)
        };
        let mut input = Self {
            reader,
            is_gzipped,
            buffer: BytesMut::new(),
            is_at_end: false,
        };

        input.read_piece()?;
        for (start, why) in UNREADABLE_STARTS {
            if input.buffer.starts_with(start) {
                return Err(io::Error::new(io::ErrorKind::InvalidData, why));
            }
        }
        Ok(input)
    }

    /// The first piece, for as long as nothing has been decoded.
    pub fn start(&self) -> &[u8] {
        &self.buffer
    }

    /// The first line, or as much of it as [`Self::start`] has, without a byte order mark.
    pub fn first_line(&self) -> &[u8] {
        let mut lines = bytes_without_bom(&self.buffer).split(|byte| *byte == b'\n');
        lines.next().unwrap_or_default()
    }

    /// The decoder's next item, or `None` at the end of the input.
    pub fn next_item<D: Decoder>(&mut self, decoder: &mut D) -> Result<Option<D::Item>, D::Error> {
        while !self.is_at_end {
            if let Some(item) = decoder.decode(&mut self.buffer)? {
                return Ok(Some(item));
            }
            self.read_piece()?;
        }
        decoder.decode_eof(&mut self.buffer)
    }

    fn read_piece(&mut self) -> io::Result<()> {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        let outcome = self
            .reader
            .by_ref()
            .take(PIECE_BYTES as u64)
            .read_to_end(&mut piece);
        if let Err(error) = outcome {
            if self.is_gzipped && error.raw_os_error().is_none() {
                let why = format!("its gzip is damaged or cut short ({error})");
                return Err(io::Error::new(error.kind(), why));
            }
            return Err(error);
        }

        self.is_at_end = piece.len() < PIECE_BYTES;
        self.buffer.extend_from_slice(&piece);
        Ok(())
    }
}
