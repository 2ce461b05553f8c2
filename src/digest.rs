//! SHA-256 digests, and random identifiers. Both are written as lower-case hex.

use std::{fmt, io};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The SHA-256 digest of some bytes. It is shown and serialised as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] [u8; 32]);

impl Digest {
    /// Hashes the bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Wraps a digest that was worked out elsewhere, such as by a store.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The digest's own 32 bytes.
    pub fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The first 32 bits. They are enough to recognise some bytes, and too few to give them away.
    pub fn checksum(&self) -> u32 {
        let first_bytes = self.0.first_chunk().expect("a digest has 32 bytes");
        u32::from_le_bytes(*first_bytes)
    }

    /// The first 128 bits in hex, which is what the names of files carry.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..16])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Hashes whatever is written to it, so that the bytes need not all be in memory.
#[derive(Default)]
pub struct Hasher(Sha256);

impl Hasher {
    /// The digest of everything that was written.
    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns 64 random bits, as 16 hex digits.
pub fn random_id() -> String {
    let bits = getrandom::u64().expect("the system gives random bytes");
    format!("{bits:016x}")
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// The digest of "abc", which is the first example of the SHA-256 standard.
    const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    #[test]
    fn every_stored_form_is_taken_from_the_start_of_the_digest() {
        let digest = Digest::of(b"abc");
        assert_eq!(digest.to_string(), ABC);
        assert_eq!(serde_json::to_value(digest).unwrap(), ABC);
        assert_eq!(digest.short(), ABC[..32]);
        assert_eq!(digest.checksum(), 0xbf16_78ba);
    }

    #[test]
    fn bytes_written_in_parts_have_the_digest_of_the_whole() {
        let mut hasher = Hasher::default();
        hasher.write_all(b"a").unwrap();
        hasher.write_all(b"bc").unwrap();
        assert_eq!(hasher.finish(), Digest::of(b"abc"));
    }
}
