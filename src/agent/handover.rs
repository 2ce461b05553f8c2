//! Chooses the chain that an agent writes to, and finishes what an earlier chain had begun.
//!
//! A chain goes on only in the archive or topic where it began, and only from the state directory
//! that began it. When either changes, a new chain starts. A sealed batch that was half delivered
//! is then finished under the old chain, where its names are fixed, since sending it anew would
//! store some of its rows twice.

use async_trait::async_trait;

use super::AgentError;
use super::upload::Delivery;
use crate::format::chain::Chain;
use crate::spool::Spool;
use crate::spool::WaitingBatch;
use crate::store::StoreError;

/// Where and as whom an agent writes.
#[derive(Clone, Copy)]
pub struct ChainOwner<'a> {
    /// The node's name.
    pub node: &'a str,
    /// It tells this state directory from a copy of it.
    pub owner: &'a str,
    /// The destination: the name of the archive or the topic.
    pub home: &'a str,
    /// Whether the destination is a topic, from which an archiver passes batches on.
    pub is_relayed: bool,
    /// Whether the operator has said that a half-delivered sealed batch is to be sent anew.
    pub resends: bool,
}

/// What [`choose_chain`] decided.
pub struct ChosenChain {
    /// The chain for this run.
    pub chain: Chain,
    /// The chain before it, if the oldest sealed batch must be finished there first. The spool
    /// keeps this one until then, so that a restart decides the same.
    pub unfinished: Option<Chain>,
}

/// Goes on with the spool's chain if it is this writer's, and otherwise starts a new one.
pub fn choose_chain(spool: &Spool, writer: ChainOwner<'_>) -> Result<ChosenChain, AgentError> {
    let destination = writer.home;
    let fresh = Chain::new(writer.node, destination, writer.owner);
    let Some(mut old) = spool.chain()? else {
        return start_chain(spool, fresh);
    };

    let has_moved = old.destination != destination;
    if old.owner.is_none() || has_moved {
        spool.commit(|change| change.move_imports(&old.destination, destination))?;
    }

    if !has_moved && old.belongs_to(writer.node, writer.owner) {
        // A chain from the first release has no owner until now.
        old.owner = fresh.owner;
        return Ok(ChosenChain {
            chain: old,
            unfinished: None,
        });
    }

    if has_moved {
        tracing::warn!(
            from = old.destination,
            to = destination,
            "the archive has changed; starting a new chain there"
        );
    } else {
        tracing::warn!(
            writer = %old.writer,
            "the state directory was copied, or the node renamed; starting a new chain"
        );
    }

    if is_half_delivered(spool, &old)? && may_share_an_archive(&old, writer) && !writer.resends {
        return Ok(ChosenChain {
            chain: fresh,
            unfinished: Some(old),
        });
    }
    start_chain(spool, fresh)
}

fn start_chain(spool: &Spool, chain: Chain) -> Result<ChosenChain, AgentError> {
    spool.commit(|change| change.set_chain(&chain, None))?;
    Ok(ChosenChain {
        chain,
        unfinished: None,
    })
}

/// Whether some rows of the oldest sealed batch may have reached the old chain's destination.
fn is_half_delivered(spool: &Spool, old: &Chain) -> Result<bool, AgentError> {
    let Some(waiting) = spool.next_sealed_batch()? else {
        return Ok(false);
    };

    // No object is uploaded before its manifest is signed. Publishing leaves no such trace in the
    // spool, so it may have begun at any time.
    let may_have_begun = old.route.is_some() || waiting.signed.is_some();
    Ok(may_have_begun && !waiting.batch.objects.is_empty())
}

/// Whether the old chain's rows and the new one's can end up in one archive. Two archives are
/// apart, but an archiver may store into the very archive that the agent wrote to, or will.
fn may_share_an_archive(old: &Chain, writer: ChainOwner<'_>) -> bool {
    let was_relayed = old.route.is_some();
    old.destination == writer.home || was_relayed || writer.is_relayed
}

/// Delivers the oldest sealed batch through one delivery, and all the others through another.
pub struct Handover {
    /// It is `None` once that batch is delivered.
    earlier: Option<EarlierDelivery>,
    current: Box<dyn Delivery>,
}

struct EarlierDelivery {
    destination: String,
    /// It is `None` if this process can't reach the destination, as with a topic whose brokers it
    /// was not given.
    delivery: Option<Box<dyn Delivery>>,
}

impl Handover {
    /// `earlier` delivers to `earlier_destination`, if this process can reach that.
    pub fn new(
        earlier_destination: String,
        earlier: Option<Box<dyn Delivery>>,
        current: Box<dyn Delivery>,
    ) -> Self {
        Self {
            earlier: Some(EarlierDelivery {
                destination: earlier_destination,
                delivery: earlier,
            }),
            current,
        }
    }
}

#[async_trait]
impl Delivery for Handover {
    async fn deliver(&mut self, spool: &Spool, waiting: WaitingBatch) -> Result<(), AgentError> {
        let Some(earlier) = &mut self.earlier else {
            return self.current.deliver(spool, waiting).await;
        };

        let attempt = match &mut earlier.delivery {
            Some(delivery) => delivery.deliver(spool, waiting).await,
            None => Err(StoreError::Unavailable("this run can't reach it".into()).into()),
        };

        match attempt {
            Ok(()) => {
                self.earlier = None;
                Ok(())
            }
            // Whatever the earlier store says, the agent goes on reading, and its uploads wait.
            Err(AgentError::Store(cause)) => {
                let message = format!(
                    "some rows were half delivered to {} ({cause}); run with the earlier settings \
                     until the spool is empty, or give --resend to send them again, which may \
                     store them twice",
                    earlier.destination
                );
                Err(StoreError::Unavailable(message).into())
            }
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::chain::KafkaRoute;

    #[test]
    fn only_two_different_archives_are_known_to_be_apart() {
        let writer = |home, is_relayed| ChainOwner {
            node: "n",
            owner: "owner",
            home,
            is_relayed,
            resends: false,
        };
        let direct = Chain::new("n", "s3://a", "owner");
        let mut relayed = Chain::new("n", "kafka:t", "owner");
        relayed.route = Some(KafkaRoute {
            partition: 0,
            message_bytes: 1000,
        });

        assert!(!may_share_an_archive(&direct, writer("s3://b", false)));
        assert!(may_share_an_archive(&direct, writer("s3://a", false)));
        assert!(may_share_an_archive(&direct, writer("kafka:t", true)));
        assert!(may_share_an_archive(&relayed, writer("s3://b", false)));
    }
}
