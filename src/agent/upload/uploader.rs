//! Empties the outbox in the background, oldest sealed batch first.
//!
//! The [`Uploader`] stays on the agent's thread, and an [`UploadTask`] does the work. A watch
//! channel wakes the task and tells it how urgent uploads are. The task answers through the
//! [`UploadHealth`] that they share.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::delivery::Delivery;
use super::manifest_store::is_worth_retrying;
use crate::agent::AgentError;
use crate::metrics::Metrics;
use crate::retry::{UploadDelays, Urgency};
use crate::spool::Spool;

/// The agent's handle on its background uploads.
pub struct Uploader {
    spool: Arc<Spool>,
    runtime: Handle,
    /// Any message ends the task's wait for a batch. Only a new value ends its wait after a
    /// failure, so that sealing more batches doesn't hammer a store that is down.
    wakeups: watch::Sender<Urgency>,
    health: SharedHealth,
    /// The task waits here until the first [`Self::notify`]. By then the spool knows the policy in
    /// force, whose lock mode each upload uses.
    unstarted: Option<UploadTask>,
    running: Option<JoinHandle<()>>,
}

impl Uploader {
    /// `after_attempt` is called after each attempt, whether or not it succeeded.
    pub fn new(
        runtime: Handle,
        spool: Arc<Spool>,
        delivery: Box<dyn Delivery>,
        metrics: Arc<Metrics>,
        after_attempt: impl Fn() + Send + 'static,
    ) -> Self {
        let (sender, receiver) = watch::channel(Urgency::Normal);
        let health = SharedHealth::default();
        let task = UploadTask {
            spool: spool.clone(),
            delivery,
            metrics,
            wakeups: receiver,
            health: health.clone(),
            after_attempt: Box::new(after_attempt),
        };

        Self {
            spool,
            runtime,
            wakeups: sender,
            health,
            unstarted: Some(task),
            running: None,
        }
    }

    /// Says that a batch may have been sealed. The first call starts the uploads.
    pub fn notify(&mut self) {
        if let Some(task) = self.unstarted.take() {
            self.running = Some(self.runtime.spawn(task.run()));
        }
        self.wakeups
            .send_if_modified(|_| self.spool.outbox_bytes() > 0);
    }

    /// Says that the agent is waiting to exit. A failed upload is tried again at once, and from
    /// then on after short delays.
    pub fn shorten_backoff(&mut self) {
        self.notify();
        self.wakeups.send_replace(Urgency::Exiting);
    }

    /// Fails if uploading has ended for good, or if every attempt has failed for longer than
    /// `patience`.
    pub fn check(&self, patience: Option<Duration>) -> Result<(), AgentError> {
        // This is asked before the health is read, since a task that ends by itself has left its
        // error there by then.
        let has_ended = self.running.as_ref().is_some_and(JoinHandle::is_finished);
        let mut health = self.health.lock();

        if let Some(error) = health.fatal.take() {
            return Err(error);
        }
        if has_ended {
            let cause = "the uploader has failed; please report this as a bug";
            return Err(AgentError::NotStored(cause.into()));
        }
        if let Some(outage) = &health.outage
            && let Some(patience) = patience
            && outage.since.elapsed() > patience
        {
            return Err(AgentError::NotStored(outage.last_cause.clone()));
        }
        Ok(())
    }
}

/// What has gone wrong with uploads.
#[derive(Default)]
struct UploadHealth {
    outage: Option<UploadOutage>,
    /// The error that ended the task.
    fatal: Option<AgentError>,
}

/// A run of attempts that have all failed, up to the present.
struct UploadOutage {
    since: Instant,
    last_cause: String,
}

#[derive(Clone, Default)]
struct SharedHealth(Arc<Mutex<UploadHealth>>);

impl SharedHealth {
    fn lock(&self) -> MutexGuard<'_, UploadHealth> {
        self.0.lock().expect("no holder panics")
    }
}

/// What the task does after an attempt.
enum AfterAttempt {
    NextBatch,
    /// The delay was chosen for this urgency, and ends early if that changes.
    Retry(Duration, Urgency),
    GiveUp,
}

struct UploadTask {
    spool: Arc<Spool>,
    delivery: Box<dyn Delivery>,
    metrics: Arc<Metrics>,
    wakeups: watch::Receiver<Urgency>,
    health: SharedHealth,
    after_attempt: Box<dyn Fn() + Send>,
}

impl UploadTask {
    /// Runs until the [`Uploader`] is gone, or an error can't be mended by trying again.
    async fn run(mut self) {
        let mut delays = UploadDelays::default();
        loop {
            // This comes before the look at the outbox, so that no later wake-up is missed.
            self.wakeups.mark_unchanged();

            let attempt = match self.spool.next_sealed_batch() {
                Ok(Some(waiting)) => self.delivery.deliver(&self.spool, waiting).await,
                Ok(None) => {
                    let is_uploader_gone = self.wakeups.changed().await.is_err();
                    if is_uploader_gone {
                        return;
                    }
                    continue;
                }
                Err(error) => Err(error.into()),
            };
            let next = self.record(attempt, &mut delays);
            (self.after_attempt)();

            match next {
                AfterAttempt::NextBatch => delays = UploadDelays::default(),
                AfterAttempt::Retry(delay, urgency) => {
                    let changed = self.wakeups.wait_for(|current| *current != urgency);
                    // The next attempt is due whichever of the two ends the wait.
                    let _ = tokio::time::timeout(delay, changed).await;
                }
                AfterAttempt::GiveUp => return,
            }
        }
    }

    /// Puts the result of an attempt in the health, the log and the metrics.
    fn record(&self, attempt: Result<(), AgentError>, delays: &mut UploadDelays) -> AfterAttempt {
        let mut health = self.health.lock();
        match attempt {
            Ok(()) => {
                self.metrics.note_manifest();
                if health.outage.take().is_some() {
                    tracing::info!("uploads work again");
                }
                AfterAttempt::NextBatch
            }
            Err(AgentError::Store(error)) if is_worth_retrying(&error) => {
                let urgency = *self.wakeups.borrow();
                let delay = delays.after_failure(urgency);

                self.metrics.upload_errors.inc();
                tracing::warn!(
                    %error,
                    retry_within = ?delay,
                    "upload failed; the records wait in the spool"
                );

                let since = match &health.outage {
                    Some(outage) => outage.since,
                    None => Instant::now(),
                };
                health.outage = Some(UploadOutage {
                    since,
                    last_cause: error.to_string(),
                });
                AfterAttempt::Retry(delay, urgency)
            }
            Err(error) => {
                health.fatal = Some(error);
                AfterAttempt::GiveUp
            }
        }
    }
}
