//! The seam between the uploader and the place where sealed batches go.

use async_trait::async_trait;

use crate::agent::AgentError;
use crate::spool::Spool;
use crate::spool::WaitingBatch;

/// Takes sealed batches to an archive, or to Kafka.
#[async_trait]
pub trait Delivery: Send {
    /// Delivers the outbox's oldest sealed batch, and then removes it from the spool. After a
    /// failure it can be called again, and no row arrives twice.
    async fn deliver(&mut self, spool: &Spool, waiting: WaitingBatch) -> Result<(), AgentError>;
}
