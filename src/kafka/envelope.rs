//! The signed message that carries a batch. `schemas/envelope.proto` defines it.

use prost::Message;

pub use self::generated::{Batch, Envelope, Rows};
use crate::archive::keys::{Role, Signer, TrustedKeys};
use crate::digest::Digest;

mod generated {
    include!(concat!(env!("OUT_DIR"), "/auditsink.rs"));
}

/// The topic and partition are signed, or a copy in another partition would be stored again. Signing a
/// digest spares Ed25519 its slower hash of the whole batch.
fn message((topic, partition): (&str, i32), batch: &[u8]) -> Vec<u8> {
    [format!("auditsink batch\n{topic}\n{partition}\n").as_bytes(), Digest::of(batch).bytes()].concat()
}

pub fn seal(place: (&str, i32), batch: &Batch, signer: &Signer) -> Vec<u8> {
    let batch = batch.encode_to_vec();
    let (key, signature) = (signer.public().to_vec().into(), signer.sign(&message(place, &batch)).to_vec().into());
    Envelope { batch: batch.into(), key, signature }.encode_to_vec()
}

/// `None` unless a trusted writer signed it for this partition. A signed batch that can't be decoded has format 0.
pub fn open(place: (&str, i32), value: &[u8], keys: &TrustedKeys) -> Option<Batch> {
    let Envelope { batch, key, signature } = Envelope::decode(value).ok()?;
    let (key, signature) = (key[..].try_into().ok()?, signature[..].try_into().ok()?);
    let is_retired = keys.check(key, Role::Writer, &message(place, &batch), signature).ok()?;
    (!is_retired).then(|| Batch::decode(batch).unwrap_or_default())
}
