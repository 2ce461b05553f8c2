//! Reports that were made by a wrong clock, and so vouch for no time.
//!
//! A spell of them in the middle of a watch shows as a break between the reports that are believed.
//! A writer whose clock was wrong from its start leaves no such break, so it gets a silence here.

use jiff::{SignedDuration, Timestamp};

use super::hole::{Hole, HoleReason, ONGOING};
use super::watch::{FollowedTables, Watch};
use crate::clock::after;
use crate::format::manifest::Report;

/// Whether a report's times can be believed.
pub(super) fn has_right_clock(report: &Report, now: Timestamp) -> bool {
    report.clock_error.is_none() && !report.period().is_implausible(now)
}

/// The silence of a writer whose clock was wrong from its start.
///
/// `doubted` are its reports by a wrong clock, in order. `right_from` is the start of its first
/// report by a right one, if it has any.
pub(super) fn initial_silence(
    doubted: Vec<&Report>,
    right_from: Option<Timestamp>,
    now: Timestamp,
    followed: &FollowedTables,
) -> Option<Hole> {
    let last = *doubted.last()?;
    let began = doubted
        .iter()
        .filter_map(|report| true_time(report, report.since))
        .min();
    let watch = Watch {
        reports: doubted,
        last,
        had_wrong_clock: true,
        followed,
    };

    let from;
    let to;
    if let Some(right_from) = right_from {
        from = began?;
        to = right_from;
    } else if watch.has_finished() {
        from = began?;
        to = true_time(last, last.sealed)?;
    } else {
        // With no true time to go by, all that is known is that nothing vouches for the present.
        from = began.unwrap_or(now);
        to = ONGOING;
    }

    if from >= to {
        return None;
    }
    Some(watch.silence(HoleReason::WrongClock, Some(from), to, &[last]))
}

/// One of a report's times, corrected. Returns `None` if its clock's error is unknown.
fn true_time(report: &Report, time: Timestamp) -> Option<Timestamp> {
    let error = SignedDuration::from_secs(report.clock_error?);
    Some(after(time, error))
}
