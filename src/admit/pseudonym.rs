//! Keyed hashes that stand in for personal values. They are equal across tables, so they still join.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

#[derive(Clone)]
pub struct PseudonymKey {
    mac: Hmac<Sha256>,
    /// Shows which key made a pseudonym, so that rows from before and after a rotation can be told apart.
    id: String,
}

impl PartialEq for PseudonymKey {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a pseudonym key needs at least 32 bytes; make one with `openssl rand -hex 32`")]
pub struct ShortKey;

impl PseudonymKey {
    /// White space around the secret is dropped, so that an editor's line ending doesn't change the key.
    pub fn new(secret: &[u8]) -> Result<Self, ShortKey> {
        let secret = Some(secret.trim_ascii())
            .filter(|secret| secret.len() >= 32)
            .ok_or(ShortKey)?;
        let mac = Hmac::<Sha256>::new_from_slice(secret).map_err(|_| ShortKey)?;
        // No value is empty, since `""` is stored as it is.
        let id = hex::encode(&mac.clone().finalize().into_bytes()[..4]);
        Ok(Self { mac, id })
    }

    pub fn pseudonym(&self, value: &str) -> String {
        if value.is_empty() {
            return String::new();
        }
        format!(
            "p1:{}:{}",
            self.id,
            hex::encode(&self.mac.clone().chain_update(value).finalize().into_bytes()[..16])
        )
    }
}
