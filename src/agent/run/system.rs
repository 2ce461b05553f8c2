//! What a process asks of the operating system: a thread for uploads, open files and signals.

use std::io;

use rustix::process::{Resource, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio::runtime::Runtime;

use crate::agent::AgentError;

/// The runtime for an agent's uploads and metrics. It has one thread.
pub fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("upload")
        .enable_all()
        .build()
}

/// Raises the limit on open files as far as is allowed. Each followed container keeps a file or two
/// open, and the usual soft limit is 1,024.
pub fn raise_open_files() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;

    // If this fails, running out is reported where it happens.
    let _ = setrlimit(Resource::Nofile, limit);
}

/// Calls `stop` on the first SIGTERM or SIGINT, from a thread of its own.
pub fn on_signal(stop: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let wait = move || {
        if signals.forever().next().is_some() {
            stop();
        }
    };

    std::thread::Builder::new()
        .name("signals".into())
        .spawn(wait)?;
    Ok(())
}

/// Makes the error for an `action` that the operating system refused.
pub(super) fn cannot(action: &'static str) -> impl Fn(io::Error) -> AgentError {
    move |error| AgentError::Setup(format!("cannot {action}: {error}"))
}
