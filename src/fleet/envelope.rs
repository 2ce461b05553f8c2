//! The signed message that carries a batch. `schemas/envelope.proto` defines it.

use prost::Message;

pub use self::generated::{Batch, Envelope, Rows};
use crate::digest::Digest;
use crate::format::keys::{Role, Signer, TrustedKeys, is_signed_by};

mod generated {
    include!(concat!(env!("OUT_DIR"), "/auditsink.rs"));
}

/// The topic and partition are signed, or a copy in another partition would be stored again. Signing a
/// digest spares Ed25519 its slower hash of the whole batch.
fn message((topic, partition): (&str, i32), batch: &[u8]) -> Vec<u8> {
    [
        format!("auditsink batch\n{topic}\n{partition}\n").as_bytes(),
        Digest::of(batch).bytes(),
    ]
    .concat()
}

pub fn seal(place: (&str, i32), batch: &Batch, signer: &Signer) -> Vec<u8> {
    let batch = batch.encode_to_vec();
    let (key, signature) = (
        signer.public().to_vec().into(),
        signer.sign(&message(place, &batch)).to_vec().into(),
    );
    Envelope {
        batch: batch.into(),
        key,
        signature,
    }
    .encode_to_vec()
}

/// Why a message is not taken for an agent's batch.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// It has no valid signature for this partition, so no agent sent it there.
    Forged,
    /// It is well signed, by a key that is not a trusted writer's. It may be an agent's whose key was not given.
    UntrustedKey([u8; 32]),
}

/// A signed batch that can't be decoded has format 0.
pub fn open(place: (&str, i32), value: &[u8], keys: &TrustedKeys) -> Result<Batch, Refusal> {
    let Envelope {
        batch,
        key,
        signature,
    } = Envelope::decode(value).map_err(|_| Refusal::Forged)?;
    let (Ok(key), Ok(signature)) = (key[..].try_into(), signature[..].try_into()) else {
        return Err(Refusal::Forged);
    };
    let message = message(place, &batch);
    match keys.check(key, Role::Writer, &message, signature) {
        Ok(false) => Ok(Batch::decode(batch).unwrap_or_default()),
        _ if is_signed_by(key, &message, signature) => Err(Refusal::UntrustedKey(*key)),
        _ => Err(Refusal::Forged),
    }
}
