//! What the threads of one archiver share.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use prometheus_client::metrics::gauge::Gauge;
use tokio::runtime::Handle;

use super::keys::ArchiverKeys;
use crate::agent::AgentConfig;
use crate::catalog::ArchiveClient;
use crate::fleet::connection::Connection;
use crate::metrics::{By, Metrics};
use crate::store::Store;

/// Tells an archiver, or one of its workers, to finish. Its clones are the same flag.
#[derive(Clone, Default)]
pub struct StopFlag(Arc<AtomicBool>);

impl StopFlag {
    /// Asks for the stop, and doesn't wait for it.
    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// The main thread replaces the configuration and the keys when their files change, so a worker
/// asks for them anew at each use.
pub(super) struct ArchiverContext {
    pub connection: Connection,
    pub metrics: Arc<Metrics>,
    /// Workers are plain threads, and block on this for each request to the store.
    pub runtime: Handle,
    /// How many partitions the group has given this process. Under `--once` it stays 0.
    pub assigned_partitions: AtomicUsize,
    store: Arc<dyn Store>,
    config: Mutex<AgentConfig>,
    keys: Mutex<ArchiverKeys>,
}

impl ArchiverContext {
    pub fn new(
        connection: Connection,
        store: Arc<dyn Store>,
        config: AgentConfig,
        keys: ArchiverKeys,
        runtime: &Handle,
    ) -> Self {
        Self {
            connection,
            metrics: Arc::default(),
            runtime: runtime.clone(),
            assigned_partitions: AtomicUsize::new(0),
            store,
            config: Mutex::new(config),
            keys: Mutex::new(keys),
        }
    }

    /// The archive, as the keys that are trusted now let it be read.
    pub fn archive(&self) -> ArchiveClient {
        ArchiveClient {
            store: self.store.clone(),
            keys: self.keys().trusted(),
            heads: Arc::default(),
        }
    }

    pub fn keys(&self) -> MutexGuard<'_, ArchiverKeys> {
        self.keys.lock().expect("no holder panics")
    }

    /// The configuration that is in force now.
    pub fn config(&self) -> AgentConfig {
        self.config.lock().expect("no holder panics").clone()
    }

    pub fn set_config(&self, config: AgentConfig) {
        *self.config.lock().expect("no holder panics") = config;
    }

    /// Waits for a request to the store.
    pub fn block_on<T>(&self, request: impl Future<Output = T>) -> T {
        self.runtime.block_on(request)
    }
}

/// One partition's gauge in a family of them.
pub(super) fn partition_gauge(family: &By<1, Gauge>, partition: i32) -> Gauge {
    let labels = [("partition", partition.to_string())];
    family.get_or_create(&labels).clone()
}
