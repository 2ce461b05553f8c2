//! The signed message that carries a batch. `schemas/envelope.proto` defines it.
//!
//! The signature covers the topic and the partition as well as the batch. Otherwise a copy of a
//! message in another partition would be stored again.

use prost::Message;

pub use self::generated::{Batch, Envelope, Rows};
use crate::digest::Digest;
use crate::format::keys::{KeyStatus, Role, Signer, TrustedKeys, is_signed_by};

mod generated {
    include!(concat!(env!("OUT_DIR"), "/auditsink.rs"));
}

/// Why a message is not taken for an agent's batch.
#[derive(Debug, PartialEq)]
pub enum EnvelopeError {
    /// It has no valid signature for this partition, so no agent sent it there.
    Forged,
    /// It is well signed, by a key that is not a trusted writer's. That may be the key of an agent,
    /// which the archiver has not been given.
    UntrustedKey([u8; 32]),
}

/// Signs a batch for one partition of one topic, and gives the message's value.
pub fn seal((topic, partition): (&str, i32), batch: &Batch, signer: &Signer) -> Vec<u8> {
    let batch = batch.encode_to_vec();
    let signature = signer.sign(&signed_bytes(topic, partition, &batch));

    let envelope = Envelope {
        batch: batch.into(),
        key: signer.public().to_vec().into(),
        signature: signature.to_vec().into(),
    };
    envelope.encode_to_vec()
}

/// Gives the batch in a message's value, if a trusted writer signed it for this partition. A signed
/// batch that can't be decoded is given as an empty one, of format 0.
pub fn open(
    (topic, partition): (&str, i32),
    value: &[u8],
    keys: &TrustedKeys,
) -> Result<Batch, EnvelopeError> {
    let Ok(envelope) = Envelope::decode(value) else {
        return Err(EnvelopeError::Forged);
    };
    let Ok(key) = envelope.key[..].try_into() else {
        return Err(EnvelopeError::Forged);
    };
    let Ok(signature) = envelope.signature[..].try_into() else {
        return Err(EnvelopeError::Forged);
    };

    let signed = signed_bytes(topic, partition, &envelope.batch);
    if let Ok(KeyStatus::Current) = keys.check(key, Role::Writer, &signed, signature) {
        return Ok(Batch::decode(envelope.batch).unwrap_or_default());
    }

    if is_signed_by(key, &signed, signature) {
        Err(EnvelopeError::UntrustedKey(*key))
    } else {
        Err(EnvelopeError::Forged)
    }
}

/// What the signature is over. A digest stands for the batch, which spares Ed25519 its slower hash
/// of all those bytes.
fn signed_bytes(topic: &str, partition: i32, batch: &[u8]) -> Vec<u8> {
    let mut bytes = format!("auditsink batch\n{topic}\n{partition}\n").into_bytes();
    bytes.extend_from_slice(Digest::of(batch).bytes());
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_opens_only_in_its_own_partition_and_under_a_trusted_key() {
        let signer = Signer::generate(Role::Writer);
        let mut keys = TrustedKeys::default();
        let batch = Batch {
            sequence: 7,
            ..Batch::default()
        };
        let value = seal(("audit", 1), &batch, &signer);

        let untrusted = EnvelopeError::UntrustedKey(signer.public());
        assert_eq!(open(("audit", 1), &value, &keys), Err(untrusted));

        keys.add(&signer);
        assert_eq!(open(("audit", 1), &value, &keys), Ok(batch));
        for place in [("audit", 2), ("other", 1)] {
            assert_eq!(open(place, &value, &keys), Err(EnvelopeError::Forged));
        }
    }
}
