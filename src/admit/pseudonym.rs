//! Keyed hashes that stand in for personal values.
//!
//! A pseudonym is `p1:`, the key's ID, a colon, and the start of the value's HMAC-SHA-256. One
//! value has the same pseudonym in every table, so tables still join.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

const MIN_SECRET_BYTES: usize = 32;
const KEY_ID_BYTES: usize = 4;
const HASH_BYTES: usize = 16;

/// The secret under which pseudonyms are made. Two keys are equal if their IDs are.
#[derive(Clone)]
pub struct PseudonymKey {
    /// This is keyed, and has hashed nothing.
    mac: Hmac<Sha256>,
    /// This shows which key made a pseudonym, so that rows from before and after a rotation can be
    /// told apart.
    id: String,
}

impl PartialEq for PseudonymKey {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

/// The secret is too short to be a pseudonym key.
#[derive(Debug, thiserror::Error)]
#[error("a pseudonym key needs at least 32 bytes; make one with `openssl rand -hex 32`")]
pub struct ShortKey;

impl PseudonymKey {
    /// White space around the secret is dropped, so that an editor's line ending doesn't change
    /// the key.
    pub fn new(secret: &[u8]) -> Result<Self, ShortKey> {
        let secret = secret.trim_ascii();
        if secret.len() < MIN_SECRET_BYTES {
            return Err(ShortKey);
        }
        let mac = Hmac::<Sha256>::new_from_slice(secret).map_err(|_| ShortKey)?;

        // The ID is the hash of the empty string. It gives away no value's pseudonym, because an
        // empty value is stored as it is.
        let hash_of_nothing = mac.clone().finalize().into_bytes();
        let id = hex::encode(&hash_of_nothing[..KEY_ID_BYTES]);
        Ok(Self { mac, id })
    }

    /// What is stored in place of `value`. The empty string stays empty.
    pub fn pseudonym(&self, value: &str) -> String {
        if value.is_empty() {
            return String::new();
        }
        let hash = self.mac.clone().chain_update(value).finalize().into_bytes();
        format!("p1:{}:{}", self.id, hex::encode(&hash[..HASH_BYTES]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn white_space_is_no_part_of_a_secret() {
        let key = |secret: String| PseudonymKey::new(secret.as_bytes());
        let bare = key("k".repeat(32)).unwrap();
        let saved = key("k".repeat(32) + "\r\n").unwrap();
        assert_eq!(bare.pseudonym("bob"), saved.pseudonym("bob"));
        assert!(key("k".repeat(31) + "\n").is_err());
    }
}
