//! Where lines come from, and what became of them. Nothing here holds a byte that a pod printed.
//!
//! An [`Origin`] names a source, and a [`Place`] one line of it. A [`Tally`] counts what was read
//! from a source in one period, with any [`Gap`]s. Origins, tallies and gaps are stored in reports
//! and in the spool, so their keys never change.

mod break_evidence;
mod gap;
mod origin;
mod tally;

pub use self::break_evidence::BreakEvidence;
pub use self::gap::{Gap, GapReason};
pub use self::origin::{LogId, Origin, Place};
pub use self::tally::{Position, RejectionInterval, Tally};
