//! Runs a query within its memory.
//!
//! The quickest plan uses hash joins, and keeps the best rows of a sort with a limit in memory.
//! Neither can spill to a file. So a query that runs out of memory before its first row starts over
//! with a plan that can spill, and with ever smaller batches under way.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::DataFrame;
use futures::{StreamExt, TryStreamExt};

/// Left alone, a merge opens as many spilled files as there is memory for, and leaves no memory for
/// the other merges.
const FILES_IN_A_MERGE: usize = 4;
/// The rows in a batch, for each attempt after the first.
const RETRY_BATCH_ROWS: [usize; 2] = [1024, 64];
/// How often, and how many times, a new attempt looks whether the last one's memory is free.
const RELEASE_POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_RELEASE_POLLS: usize = 1000;

/// Starts the query, and returns once it has its first rows or has ended.
pub async fn execute(rows: DataFrame) -> Result<SendableRecordBatchStream> {
    let quickest = rows.clone().execute_stream().await?;
    let mut attempt = wait_for_first_rows(quickest).await;

    for batch_rows in RETRY_BATCH_ROWS {
        if !attempt.as_ref().is_err_and(is_out_of_memory) {
            break;
        }
        let spilling = execute_with_spilling(rows.clone(), batch_rows).await?;
        attempt = wait_for_first_rows(spilling).await;
    }
    attempt
}

fn is_out_of_memory(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}

/// Returns a stream of the same rows, or the error that came before any of them.
async fn wait_for_first_rows(
    stream: SendableRecordBatchStream,
) -> Result<SendableRecordBatchStream> {
    let columns = stream.schema();
    let mut rest = stream.fuse();
    let first = rest.try_next().await?;

    let all = futures::stream::iter(first.map(Ok)).chain(rest);
    Ok(Box::pin(RecordBatchStreamAdapter::new(columns, all)))
}

async fn execute_with_spilling(
    rows: DataFrame,
    batch_rows: usize,
) -> Result<SendableRecordBatchStream> {
    let (mut state, logical_plan) = rows.into_parts();
    let options = state.config_mut().options_mut();
    options.optimizer.prefer_hash_join = false;
    options.execution.target_partitions = 2;
    options.execution.sort_spill_reservation_bytes = 1 << 20;
    options.set("datafusion.execution.batch_size", &batch_rows.to_string())?;

    wait_for_release(&state).await;

    let plan = state.create_physical_plan(&logical_plan).await?;
    let plan = plan.transform_up(limit_after_sorting)?.data;
    execute_stream(plan, state.task_ctx())
}

/// The last attempt's tasks give their memory back a moment after they are dropped.
async fn wait_for_release(state: &SessionState) {
    for _ in 0..MAX_RELEASE_POLLS {
        if state.runtime_env().memory_pool.reserved() == 0 {
            return;
        }
        tokio::time::sleep(RELEASE_POLL_INTERVAL).await;
    }
}

/// Turns a sort with a limit, which can't spill, into a whole sort and then a limit.
fn limit_after_sorting(
    plan: Arc<dyn ExecutionPlan>,
) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let Some(sort) = plan.downcast_ref::<SortExec>() else {
        return Ok(Transformed::no(plan));
    };
    let Some(limit) = plan.fetch() else {
        return Ok(Transformed::no(plan));
    };

    let whole_sort = SortExec::new(sort.expr().clone(), sort.input().clone())
        .with_preserve_partitioning(sort.preserve_partitioning());
    let limited = LocalLimitExec::new(Arc::new(whole_sort), limit);
    Ok(Transformed::yes(Arc::new(limited)))
}

/// A runtime in which the operators of all queries share this many bytes.
pub(super) fn runtime(bytes: usize) -> Result<Arc<RuntimeEnv>> {
    // To spill, a sort merges all that it holds, so the second pool must be the larger.
    let pool = SplitMemoryPool {
        spilling: FairSpillPool::new(bytes / 3),
        others: GreedyMemoryPool::new(bytes / 3 * 2),
    };
    RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(pool))
        .with_max_spill_merge_fan_in(FILES_IN_A_MERGE)
        .build_arc()
}

/// Keeps the operators that can spill apart from the others. In one pool they would take all of it,
/// and then the merge of what they spilled would have no room.
#[derive(Debug)]
struct SplitMemoryPool {
    spilling: FairSpillPool,
    others: GreedyMemoryPool,
}

impl SplitMemoryPool {
    fn pool_for(&self, consumer: &MemoryConsumer) -> &dyn MemoryPool {
        if consumer.can_spill() {
            &self.spilling
        } else {
            &self.others
        }
    }
}

impl fmt::Display for SplitMemoryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl MemoryPool for SplitMemoryPool {
    fn name(&self) -> &str {
        "--memory"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool_for(consumer).register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool_for(consumer).unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        let pool = self.pool_for(reservation.consumer());
        pool.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        let pool = self.pool_for(reservation.consumer());
        pool.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let pool = self.pool_for(reservation.consumer());
        pool.try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.spilling.reserved() + self.others.reserved()
    }
}
