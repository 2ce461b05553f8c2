//! How a query stays within its memory.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::DataFrame;
use futures::StreamExt;

/// In one pool, the operators that can spill take all of it, and then the merge of what they spilled has no room.
#[derive(Debug)]
pub(super) struct Pools {
    spilling: FairSpillPool,
    others: GreedyMemoryPool,
    /// A merge opens as many spilled files at once as it is allowed to, and a join has four merges.
    merge_bytes: usize,
}

impl Pools {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            spilling: FairSpillPool::new(bytes / 3),
            others: GreedyMemoryPool::new(bytes / 3 * 2),
            merge_bytes: bytes / 7,
        })
    }

    fn of(&self, consumer: &MemoryConsumer) -> &dyn MemoryPool {
        if consumer.can_spill() { &self.spilling } else { &self.others }
    }
}

impl std::fmt::Display for Pools {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl MemoryPool for Pools {
    fn name(&self) -> &str {
        "--memory"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.of(consumer).register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.of(consumer).unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.of(reservation.consumer()).grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.of(reservation.consumer()).shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        if reservation.consumer().name().starts_with("ExternalSorterMerge")
            && reservation.size() + bytes > self.merge_bytes
        {
            return Err(DataFusionError::ResourcesExhausted("a sort has no room to merge in; raise --memory".into()));
        }
        self.of(reservation.consumer()).try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.spilling.reserved() + self.others.reserved()
    }
}

/// A hash join is the quickest, and can't spill. So a query that runs out of memory before its first row starts over,
/// with joins that sort, and with fewer and smaller batches under way.
pub async fn execute(rows: DataFrame) -> Result<SendableRecordBatchStream> {
    let stream = rows.clone().execute_stream().await?;
    let (columns, mut stream) = (stream.schema(), stream.fuse());
    let first = stream.next().await;
    if !matches!(&first, Some(Err(error)) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))) {
        return Ok(Box::pin(RecordBatchStreamAdapter::new(columns, futures::stream::iter(first).chain(stream))));
    }
    drop(stream);
    let (mut state, plan) = rows.into_parts();
    let options = state.config_mut().options_mut();
    (options.optimizer.prefer_hash_join, options.execution.target_partitions) = (false, 2);
    options.set("datafusion.execution.batch_size", "1024")?;
    options.execution.sort_spill_reservation_bytes = 1 << 20;
    // The first attempt's tasks give their memory back a moment after they are dropped.
    for _ in (0..1000).take_while(|_| state.runtime_env().memory_pool.reserved() > 0) {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    DataFrame::new(state, plan).execute_stream().await
}
