//! Shares out one round of reading among the sources and the threads.
//!
//! The sources stand in one queue. Each thread gives the first of them a turn, and puts it at the
//! back if it is still behind. The round ends when the queue is empty, when the sinks are full, or
//! when every source has had a turn and enough has been read.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::follower::Follower;
use super::read::ReadBuffers;
use super::sink::LineSink;
use super::turn::{Progress, Round};

/// After this much of a backlog, the agent sees to its other work.
const ROUND_BYTES: u64 = 32 << 20;

/// What a round has done.
#[derive(Clone, Copy, Default)]
pub(super) struct RoundTotals {
    pub turns: usize,
    pub bytes: u64,
}

struct TurnQueue<'a> {
    waiting: VecDeque<&'a mut Follower>,
    /// How many were waiting at first.
    sources: usize,
    /// What each sink held after its last turn.
    buffered_bytes: &'a [AtomicUsize],
    /// What the sinks may hold together.
    room: usize,
    totals: RoundTotals,
}

impl<'a> TurnQueue<'a> {
    /// The source whose turn is next, unless the round is over.
    fn start_turn(&mut self) -> Option<&'a mut Follower> {
        // A round always reads something, however little room there is.
        let is_full = self.totals.bytes > 0 && self.total_buffered() >= self.room;
        let has_read_enough = self.totals.turns >= self.sources && self.totals.bytes >= ROUND_BYTES;
        if is_full || has_read_enough {
            return None;
        }

        let follower = self.waiting.pop_front()?;
        self.totals.turns += 1;
        Some(follower)
    }

    fn end_turn(&mut self, follower: &'a mut Follower, bytes: u64) {
        self.totals.bytes += bytes;
        if bytes > 0 && follower.progress() == Progress::Behind {
            self.waiting.push_back(follower);
        }
    }

    fn total_buffered(&self) -> usize {
        let each = self.buffered_bytes.iter().map(|bytes| bytes.load(Relaxed));
        each.fold(0, usize::saturating_add)
    }
}

/// Runs a round over `due`, in that order, with one thread for each of `buffers`.
///
/// There must be at least as many sinks. Those that get no thread still count against `room`.
pub(super) fn run_round<S: LineSink + Send>(
    due: Vec<&mut Follower>,
    sinks: &mut [S],
    buffers: &mut [ReadBuffers],
    room: usize,
    round: &Round,
) -> RoundTotals {
    let buffered_bytes: Vec<AtomicUsize> = sinks
        .iter()
        .map(|sink| AtomicUsize::new(sink.buffered_bytes()))
        .collect();
    let queue = Mutex::new(TurnQueue {
        sources: due.len(),
        waiting: VecDeque::from(due),
        buffered_bytes: &buffered_bytes,
        room,
        totals: RoundTotals::default(),
    });

    let sinks_in_use = sinks[..buffers.len()].iter_mut().zip(&buffered_bytes);
    crate::parallel::map(buffers, sinks_in_use, |buffers, (sink, buffered)| {
        take_turns(&queue, sink, buffered, buffers, round);
    });

    let queue = queue.into_inner().expect("no reader panics");
    for follower in queue.waiting {
        follower.miss_turn();
    }
    queue.totals
}

/// One thread's share of a round.
fn take_turns(
    queue: &Mutex<TurnQueue<'_>>,
    sink: &mut impl LineSink,
    buffered_bytes: &AtomicUsize,
    buffers: &mut ReadBuffers,
    round: &Round,
) {
    let lock = || queue.lock().expect("no reader panics");

    let mut next = lock().start_turn();
    while let Some(follower) = next {
        let bytes = follower.take_turn(sink, buffers, round);
        if bytes > 0 {
            buffered_bytes.store(sink.buffered_bytes(), Relaxed);
        }

        let mut queue = lock();
        queue.end_turn(follower, bytes);
        next = queue.start_turn();
    }
}
