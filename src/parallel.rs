//! Short bursts of parallel work. A thread pool would spin between bursts, and the agent is judged on CPU time.

use std::sync::{LazyLock, Mutex};

/// The threads worth using on a node: the agent should not take a large machine over.
pub fn threads() -> usize {
    static THREADS: LazyLock<usize> = LazyLock::new(|| {
        std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4))
    });
    *THREADS
}

/// Gives each item to whichever worker is free, and returns the results in the items' order.
pub fn map<W: Send, T, R: Send>(
    workers: &mut [W],
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut W, T) -> R + Sync,
) -> Vec<R> {
    let items = Mutex::new(items.enumerate());
    let next = || items.lock().expect("no worker panics").next();
    let run = |worker: &mut W| {
        std::iter::from_fn(next)
            .map(|(index, item)| (index, work(worker, item)))
            .collect()
    };
    let (first, others) = workers.split_first_mut().expect("there is a worker");
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let others: Vec<_> = others
            .iter_mut()
            .map(|worker| scope.spawn(|| run(worker)))
            .collect();
        let mut results: Vec<_> = run(first);
        others
            .into_iter()
            .for_each(|thread| results.extend(thread.join().expect("no worker panics")));
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
