//! How a query stays within its memory.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::DataFrame;
use futures::StreamExt;

/// In one pool, the operators that can spill take all of it, and then the merge of what they spilled has no room.
#[derive(Debug)]
struct Pools {
    spilling: FairSpillPool,
    others: GreedyMemoryPool,
}

/// Left alone, a merge opens as many spilled files as there is memory for, and leaves none for the other merges.
const FILES_IN_A_MERGE: usize = 4;

pub(super) fn runtime(bytes: usize) -> Result<Arc<RuntimeEnv>> {
    // To spill, a sort merges all that it holds, so the second pool must be the larger.
    let pools = Pools {
        spilling: FairSpillPool::new(bytes / 3),
        others: GreedyMemoryPool::new(bytes / 3 * 2),
    };
    RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(pools))
        .with_max_spill_merge_fan_in(FILES_IN_A_MERGE)
        .build_arc()
}

impl Pools {
    fn of(&self, consumer: &MemoryConsumer) -> &dyn MemoryPool {
        if consumer.can_spill() {
            &self.spilling
        } else {
            &self.others
        }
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
        self.of(reservation.consumer()).try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.spilling.reserved() + self.others.reserved()
    }
}

/// The quickest plan uses hash joins and keeps the best rows of a sort with a limit in memory, and neither can spill.
/// So a query that runs out of memory before its first row starts over with a plan that can, and with ever smaller
/// batches under way.
pub async fn execute(rows: DataFrame) -> Result<SendableRecordBatchStream> {
    let mut started = start(rows.clone().execute_stream().await?).await;
    for batch_rows in [1024, 64] {
        if !matches!(&started, Err(error) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)))
        {
            break;
        }
        started = start(spilling_plan(rows.clone(), batch_rows).await?).await;
    }
    started
}

/// Waits for the first rows.
async fn start(stream: SendableRecordBatchStream) -> Result<SendableRecordBatchStream> {
    let columns = stream.schema();
    let mut stream = stream.fuse();
    let first = stream.next().await.transpose()?;
    Ok(Box::pin(RecordBatchStreamAdapter::new(
        columns,
        futures::stream::iter(first.map(Ok)).chain(stream),
    )))
}

async fn spilling_plan(rows: DataFrame, batch_rows: usize) -> Result<SendableRecordBatchStream> {
    let (mut state, plan) = rows.into_parts();
    let options = state.config_mut().options_mut();
    options.optimizer.prefer_hash_join = false;
    options.execution.target_partitions = 2;
    options.execution.sort_spill_reservation_bytes = 1 << 20;
    options.set("datafusion.execution.batch_size", &batch_rows.to_string())?;

    // The last attempt's tasks give their memory back a moment after they are dropped.
    for _ in (0..1000).take_while(|_| state.runtime_env().memory_pool.reserved() > 0) {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    let plan = state
        .create_physical_plan(&plan)
        .await?
        .transform_up(limit_after_sorting)?
        .data;
    execute_stream(plan, state.task_ctx())
}

fn limit_after_sorting(
    plan: Arc<dyn ExecutionPlan>,
) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let (Some(sort), Some(limit)) = (plan.downcast_ref::<SortExec>(), plan.fetch()) else {
        return Ok(Transformed::no(plan));
    };
    let whole = SortExec::new(sort.expr().clone(), sort.input().clone())
        .with_preserve_partitioning(sort.preserve_partitioning());
    Ok(Transformed::yes(Arc::new(LocalLimitExec::new(
        Arc::new(whole),
        limit,
    ))))
}
