//! The frame around every manifest and ledger entry, and the message that its signature is over.
//!
//! ```text
//! file      {"manifest":BODY,"key":"HEX","signature":"HEX"}\n
//! message   auditsink manifest\nPATH\nBODY
//! ```
//!
//! The frame is exact, so that no byte of the file can change unnoticed. The message includes the
//! path, so that the file can't be moved. The body is parsed only once its signature holds.

use ed25519_dalek::{PUBLIC_KEY_LENGTH, SIGNATURE_LENGTH};
use serde::de::DeserializeOwned;

use super::keys::{
    KeyStatus, PublicKeyBytes, Role, SignatureBytes, SignatureError, Signer, TrustedKeys,
};
use crate::digest::Digest;

/// The version of the stored formats that this release writes and reads.
pub const FORMAT: u32 = 1;

const BEFORE_BODY: &[u8] = br#"{"manifest":"#;
const BEFORE_KEY: &str = r#","key":""#;
const BEFORE_SIGNATURE: &str = r#"","signature":""#;
const AFTER_SIGNATURE: &str = "\"}\n";

// All that follows the body is the trailer. Its length is fixed, and these are offsets in it.
const KEY_START: usize = BEFORE_KEY.len();
const KEY_END: usize = KEY_START + 2 * PUBLIC_KEY_LENGTH;
const SIGNATURE_START: usize = KEY_END + BEFORE_SIGNATURE.len();
const SIGNATURE_END: usize = SIGNATURE_START + 2 * SIGNATURE_LENGTH;
const TRAILER_LENGTH: usize = SIGNATURE_END + AFTER_SIGNATURE.len();

/// A file whose signature holds, and what it says.
#[derive(Clone, Debug)]
pub struct Signed<T> {
    /// The file's path from the archive's root, which the signature is also over.
    pub path: String,
    /// The digest of the whole file. The next file in the chain holds it.
    pub digest: Digest,
    /// Whether its key is retired. If so, the reader must believe it only up to saved heads.
    pub is_retired: bool,
    /// What was signed.
    pub body: T,
}

/// Signs `body` for `path`, and returns the file to store there.
pub fn sign(path: &str, body: &[u8], signer: &Signer) -> Vec<u8> {
    let signature = signer.sign(&message(path, body));
    let trailer = trailer(&signer.public(), &signature);
    [BEFORE_BODY, body, trailer.as_bytes()].concat()
}

/// Checks that `file` was signed for `path` by a trusted key in `role`, and parses its body.
pub fn open<T: DeserializeOwned>(
    path: &str,
    file: &[u8],
    role: Role,
    keys: &TrustedKeys,
) -> Result<Signed<T>, SignatureError> {
    let parts = FileParts::split(file).ok_or(SignatureError::Framing)?;
    let message = message(path, parts.body);
    let status = keys.check(&parts.key, role, &message, &parts.signature)?;

    let version = format!("{{\"format\":{FORMAT},");
    if !parts.body.starts_with(version.as_bytes()) {
        return Err(SignatureError::Format);
    }
    let body = serde_json::from_slice(parts.body).map_err(|_| SignatureError::Format)?;

    Ok(Signed {
        path: path.to_owned(),
        digest: Digest::of(file),
        is_retired: status == KeyStatus::Retired,
        body,
    })
}

/// What a file's frame holds. None of it has been checked yet.
struct FileParts<'a> {
    body: &'a [u8],
    key: PublicKeyBytes,
    signature: SignatureBytes,
}

impl<'a> FileParts<'a> {
    /// Returns `None` unless the file has exactly the frame that [`sign`] writes.
    fn split(file: &'a [u8]) -> Option<Self> {
        let rest = file.strip_prefix(BEFORE_BODY)?;
        let (body, found) = rest.split_last_chunk::<TRAILER_LENGTH>()?;

        let mut key = [0; PUBLIC_KEY_LENGTH];
        let mut signature = [0; SIGNATURE_LENGTH];
        hex::decode_to_slice(&found[KEY_START..KEY_END], &mut key).ok()?;
        hex::decode_to_slice(&found[SIGNATURE_START..SIGNATURE_END], &mut signature).ok()?;

        // Writing the trailer again checks its punctuation, and that its hex is in lower case.
        if trailer(&key, &signature).as_bytes() != found {
            return None;
        }
        Some(Self {
            body,
            key,
            signature,
        })
    }
}

fn message(path: &str, body: &[u8]) -> Vec<u8> {
    [b"auditsink manifest\n", path.as_bytes(), b"\n", body].concat()
}

fn trailer(key: &PublicKeyBytes, signature: &SignatureBytes) -> String {
    let key = hex::encode(key);
    let signature = hex::encode(signature);
    format!("{BEFORE_KEY}{key}{BEFORE_SIGNATURE}{signature}{AFTER_SIGNATURE}")
}
