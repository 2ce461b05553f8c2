//! Chooses the chain that an agent writes to, and finishes what an earlier chain had begun.
//!
//! A chain goes on only in the archive or topic where it began, and only from the state directory that began it. When
//! either changes, a new chain starts. A sealed batch that was half delivered is then finished under the old chain, where its
//! names are fixed, since sending it anew would store some of its rows twice.

use async_trait::async_trait;

use super::AgentError;
use super::upload::Delivery;
use crate::format::chain::{Chain, SealedBatch, SignedManifest};
use crate::spool::Spool;
use crate::store::StoreError;

/// Where and as whom an agent writes.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub node: &'a str,
    /// Tells this state directory from a copy of it.
    pub owner: &'a str,
    /// The archive or topic.
    pub home: &'a str,
    pub is_relayed: bool,
    /// The operator's word that a half-delivered sealed batch is to be sent anew.
    pub resends: bool,
}

pub struct ChosenChain {
    pub chain: Chain,
    /// The chain before it, if the oldest sealed batch must be finished there first. It stays in the spool until then.
    pub unfinished: Option<Chain>,
}

pub fn choose_chain(spool: &Spool, writer: Writer<'_>) -> Result<ChosenChain, AgentError> {
    let fresh = Chain::new(writer.node, writer.home, writer.owner);
    let Some(mut old) = spool.chain()? else {
        spool.commit(|change| change.set_chain(&fresh, None))?;
        return Ok(ChosenChain {
            chain: fresh,
            unfinished: None,
        });
    };

    let has_moved = old.home != writer.home;
    if old.owner.is_none() || has_moved {
        spool.commit(|change| change.move_imports(&old.home, writer.home))?;
    }
    if has_moved {
        tracing::warn!(
            from = old.home,
            to = writer.home,
            "the archive has changed; starting a new chain there"
        );
    } else if old.belongs_to(writer.node, writer.owner) {
        old.owner = fresh.owner;
        return Ok(ChosenChain {
            chain: old,
            unfinished: None,
        });
    } else {
        tracing::warn!(
            writer = %old.writer,
            "the state directory was copied, or the node renamed; starting a new chain"
        );
    }

    // An archiver may store into the very archive that the agent wrote to, or will. Two archives are apart.
    let was_relayed = old.route.is_some();
    let may_meet = !has_moved || was_relayed || writer.is_relayed;
    let is_half_delivered = match spool.next_sealed_batch()? {
        Some((_, sealed_batch, link)) => {
            !sealed_batch.objects.is_empty() && (was_relayed || link.is_some())
        }
        None => false,
    };
    if is_half_delivered && may_meet && !writer.resends {
        return Ok(ChosenChain {
            chain: fresh,
            unfinished: Some(old),
        });
    }
    spool.commit(|change| change.set_chain(&fresh, None))?;
    Ok(ChosenChain {
        chain: fresh,
        unfinished: None,
    })
}

/// Delivers the oldest sealed batch through one delivery, and all the others through another.
pub struct Handover {
    /// `None` once that sealed batch is delivered.
    earlier: Option<Earlier>,
    current: Box<dyn Delivery>,
}

struct Earlier {
    home: String,
    /// `None` for a topic whose brokers this process was not given.
    delivery: Option<Box<dyn Delivery>>,
}

impl Handover {
    pub fn new(
        home: String,
        delivery: Option<Box<dyn Delivery>>,
        current: Box<dyn Delivery>,
    ) -> Self {
        Self {
            earlier: Some(Earlier { home, delivery }),
            current,
        }
    }
}

#[async_trait]
impl Delivery for Handover {
    async fn deliver(
        &mut self,
        spool: &Spool,
        id: u64,
        sealed_batch: SealedBatch,
        link: Option<SignedManifest>,
    ) -> Result<(), AgentError> {
        let Some(Earlier { home, delivery }) = &mut self.earlier else {
            return self.current.deliver(spool, id, sealed_batch, link).await;
        };
        let outcome = match delivery {
            Some(delivery) => delivery.deliver(spool, id, sealed_batch, link).await,
            None => Err(StoreError::Unavailable("this run can't reach it".into()).into()),
        };
        if let Err(AgentError::Store(cause)) = outcome {
            return Err(AgentError::Store(StoreError::Unavailable(format!(
                "some rows were half delivered to {home} ({cause}); run with the earlier settings until the spool is \
                 empty, or give --resend to send them again, which may store them twice"
            ))));
        }
        outcome?;
        self.earlier = None;
        Ok(())
    }
}
