//! Short bursts of parallel work.
//!
//! Each burst starts its own threads and joins them. A thread pool would spin between bursts, and
//! the agent is judged on CPU time.

use std::sync::{LazyLock, Mutex};
use std::thread;

/// The agent should not take a large machine over.
const MAX_THREADS: usize = 4;

/// How many threads are worth using on this node. It is at least one.
pub fn threads() -> usize {
    static THREADS: LazyLock<usize> = LazyLock::new(|| match thread::available_parallelism() {
        Ok(cores) => cores.get().min(MAX_THREADS),
        Err(_) => 1,
    });
    *THREADS
}

/// Gives each item to whichever worker is free, and returns the results in the items' order.
///
/// There must be at least one worker. The first runs on the calling thread, so with only one no
/// thread is started.
pub fn map<W: Send, T, R: Send>(
    workers: &mut [W],
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut W, T) -> R + Sync,
) -> Vec<R> {
    let queue = Mutex::new(items.enumerate());
    // The lock is released when this returns, so it is never held during the work.
    let next_item = || queue.lock().expect("no worker panics").next();
    let drain_queue = |worker: &mut W| {
        let mut results = Vec::new();
        while let Some((index, item)) = next_item() {
            results.push((index, work(worker, item)));
        }
        results
    };

    let (first, others) = workers.split_first_mut().expect("there is a worker");
    let mut results = thread::scope(|scope| {
        let mut threads = Vec::with_capacity(others.len());
        for worker in others {
            threads.push(scope.spawn(|| drain_queue(worker)));
        }

        let mut results = drain_queue(first);
        for thread in threads {
            results.extend(thread.join().expect("no worker panics"));
        }
        results
    });

    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn workers_share_the_items_and_the_results_keep_their_order() {
        // No item can finish until all three workers hold one.
        let barrier = Barrier::new(3);
        let mut counts = [0; 3];
        let doubled = map(&mut counts, 0..9, |count, number| {
            barrier.wait();
            *count += 1;
            number * 2
        });

        assert_eq!(doubled, [0, 2, 4, 6, 8, 10, 12, 14, 16]);
        assert_eq!(counts, [3; 3]);
    }

    #[test]
    fn a_single_worker_runs_on_the_calling_thread() {
        let ids = map(&mut [()], 0..2, |(), _| thread::current().id());
        assert_eq!(ids, [thread::current().id(); 2]);
    }
}
