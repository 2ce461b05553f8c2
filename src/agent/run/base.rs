//! What an agent's process has before it has a state directory: a handler for signals, a runtime
//! and its metrics.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

use super::system::{cannot, on_signal, runtime};
use crate::agent::AgentError;
use crate::metrics::{self, Metrics};
use crate::tail::DiscoveryEvent;

/// How long the exit waits for a request that is under way.
const LAST_REQUEST: Duration = Duration::from_millis(300);

/// What another thread tells the main one.
pub(super) enum ProcessEvent {
    /// The watcher saw a change. The list is empty when a log has only grown.
    Discovered(Vec<DiscoveryEvent>),
    /// The uploader made an attempt, so the outbox may have room or be empty.
    UploadAttempted,
    /// SIGTERM or SIGINT arrived at this time.
    Signalled(Instant),
}

#[derive(Clone)]
pub(super) struct EventSender(Sender<ProcessEvent>);

impl EventSender {
    pub fn send(&self, event: ProcessEvent) {
        // The receiver is gone only when the process is about to exit.
        let _ = self.0.send(event);
    }
}

/// The parts of a process that need no state.
pub(super) struct ProcessBase {
    pub metrics: Arc<Metrics>,
    pub event_sender: EventSender,
    pub events: Receiver<ProcessEvent>,
    /// It is `None` only while this is dropped.
    runtime: Option<Runtime>,
}

impl ProcessBase {
    /// From now on, a signal is an event.
    pub fn new() -> Result<Self, AgentError> {
        let (sender, events) = mpsc::channel();
        let event_sender = EventSender(sender);

        let sender = event_sender.clone();
        on_signal(move || sender.send(ProcessEvent::Signalled(Instant::now())))
            .map_err(cannot("handle signals"))?;

        Ok(Self {
            metrics: Arc::default(),
            event_sender,
            events,
            runtime: Some(runtime().map_err(cannot("start a thread"))?),
        })
    }

    /// Serves the metrics and the probes until this is dropped.
    pub fn listen(&self, address: SocketAddr) -> Result<(), AgentError> {
        metrics::serve(self.runtime().handle(), address, self.metrics.clone())
            .map_err(cannot("listen on --listen"))
    }

    /// The runtime that uploads run on.
    pub fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("it is there until the drop")
    }
}

impl Drop for ProcessBase {
    fn drop(&mut self) {
        // A request that hangs must not hold up the exit.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(LAST_REQUEST);
        }
    }
}
