//! Moves batches from Kafka to the archive, and stores each partition as one chain.
//!
//! An archiver keeps no state. The last manifest of a partition's chain says how far the partition
//! has been stored, and the archive's create-only writes keep two archivers on one partition from
//! doing harm. Kafka's consumer group only shares out the work.
//!
//! | Module | Job |
//! |-|-|
//! | `group` | Runs a worker for each partition that this process is given |
//! | `worker` | Repeats the next three steps for one partition, and retries after a failure |
//! | `consume` | Reads messages, and checks their signatures |
//! | `gather` | Turns a range of messages into objects and reports |
//! | `chain` | Claims the range, stores its objects, and confirms them |
//! | `head` | Finds the last manifest of a partition's chain |
//! | `validate` | Checks a batch's rows against its policy |
//! | `policies` | Finds the policy that a batch names |
//! | `drops` | Accounts for whatever is not stored |

mod chain;
mod consume;
mod context;
mod drops;
mod error;
mod gather;
mod group;
mod head;
mod keys;
mod policies;
mod validate;
mod worker;

use std::mem::ManuallyDrop;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::runtime::Runtime;

use self::context::ArchiverContext;
pub use self::context::StopFlag;
pub use self::error::{ArchiverError, PauseReason};
pub use self::keys::ArchiverKeys;
pub use self::validate::BatchValidator;
use self::worker::{PartitionWorker, WorkerMode};
use super::connection::Connection;
use crate::agent::AgentConfig;
use crate::agent::run::Reload;
use crate::{metrics, parallel, store};

/// An archiver that is ready to run.
pub struct Archiver {
    context: Arc<ArchiverContext>,
}

impl Archiver {
    /// Prepares to store the connection's topic in the archive at `url`. It makes no request yet.
    pub fn open(
        connection: Connection,
        url: &str,
        config: AgentConfig,
        keys: ArchiverKeys,
    ) -> Result<Self, ArchiverError> {
        // The runtime is never shut down. Workers that still wait on the store at the exit end with
        // the process.
        let runtime = ManuallyDrop::new(Runtime::new().map_err(ArchiverError::Thread)?);
        let store = runtime.block_on(store::open(url))?;

        let context = ArchiverContext::new(connection, store, config, keys, runtime.handle());
        Ok(Self {
            context: Arc::new(context),
        })
    }

    /// Serves the metrics and the probes until the process ends.
    pub fn listen(&self, address: SocketAddr) -> std::io::Result<()> {
        let context = &self.context;
        metrics::serve(&context.runtime, address, context.metrics.clone())
    }

    /// Stores what every partition holds now. It joins no group, and one partition's failure
    /// doesn't stop the others.
    pub fn once(self, stop: &StopFlag) -> Result<(), ArchiverError> {
        let partitions = self.context.connection.replicas()?.len() as i32;

        let mut threads = vec![(); parallel::threads()];
        let results = parallel::map(&mut threads, 0..partitions, |(), partition| {
            PartitionWorker::new(&self.context, partition, WorkerMode::Once, stop).run()
        });
        results.into_iter().collect()
    }

    /// Joins the archivers' group, and stores the partitions that it is given until `stop` is set.
    pub fn follow(self, reload: Reload, stop: &StopFlag) -> Result<(), ArchiverError> {
        group::follow(&self.context, reload, stop)
    }
}
