//! The frame around every manifest: `{"manifest":BODY,"key":"HEX","signature":"HEX"}` and a newline.
//!
//! The frame is exact, so that no byte of the file can change unnoticed, and the body is parsed only once its
//! signature holds.

use serde::de::DeserializeOwned;

use super::keys::{Role, SignatureError, Signer, TrustedKeys};
use crate::digest::Digest;

const START: &[u8] = br#"{"manifest":"#;
pub const FORMAT: u32 = 1;

/// What a file says, and which file it was.
#[derive(Clone, Debug)]
pub struct Signed<T> {
    pub path: String,
    /// Of the whole file. The next one in the chain holds it.
    pub digest: Digest,
    pub is_retired: bool,
    pub body: T,
}

fn message(path: &str, body: &[u8]) -> Vec<u8> {
    [b"auditsink manifest\n", path.as_bytes(), b"\n", body].concat()
}

fn end(key: &[u8; 32], signature: &[u8; 64]) -> String {
    format!(
        ",\"key\":\"{}\",\"signature\":\"{}\"}}\n",
        hex::encode(key),
        hex::encode(signature)
    )
}

pub fn sign(path: &str, body: &[u8], signer: &Signer) -> Vec<u8> {
    [
        START,
        body,
        end(&signer.public(), &signer.sign(&message(path, body))).as_bytes(),
    ]
    .concat()
}

pub fn open<T: DeserializeOwned>(
    path: &str,
    file: &[u8],
    role: Role,
    keys: &TrustedKeys,
) -> Result<Signed<T>, SignatureError> {
    let (mut key, mut signature) = ([0; 32], [0; 64]);
    let framed = file.strip_prefix(START).and_then(|rest| {
        let (body, tail) = rest.split_at(rest.len().checked_sub(end(&key, &signature).len())?);
        hex::decode_to_slice(&tail[8..72], &mut key).ok()?;
        hex::decode_to_slice(&tail[87..215], &mut signature).ok()?;
        (end(&key, &signature).as_bytes() == tail).then_some(body)
    });
    let body = framed.ok_or(SignatureError::Framing)?;
    let is_retired = keys.check(&key, role, &message(path, body), &signature)?;
    let body =
        Some(body).filter(|body| body.starts_with(format!("{{\"format\":{FORMAT},").as_bytes()));
    let body = body
        .and_then(|body| serde_json::from_slice(body).ok())
        .ok_or(SignatureError::Format)?;
    Ok(Signed {
        path: path.to_owned(),
        digest: Digest::of(file),
        is_retired,
        body,
    })
}
