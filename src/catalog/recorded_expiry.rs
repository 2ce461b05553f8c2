//! One expiry in the ledger, and what it may have removed.
//!
//! An expiry does not list the files that it deletes. It says that whatever was due when it was
//! written may be gone, unless a hold kept it. So it is judged by the holds of its own time, even
//! after those have been released.

use jiff::{SignedDuration, Timestamp};

use crate::clock::{CLOCK_SLACK, Window, after};
use crate::format::ledger_entry::{Expiry, Hold};
use crate::format::manifest::{Manifest, Object};

/// An expiry entry, with the holds that bind it.
pub struct RecordedExpiry {
    /// What the entry says.
    pub expiry: Expiry,
    /// When the entry says that it was written.
    written: Timestamp,
    /// The holds that were in force at its place in the ledger.
    holds: Vec<Hold>,
    /// The holds that follow it in the ledger and precede it in time, because it was dated ahead.
    overtaken_holds: Vec<Hold>,
}

impl RecordedExpiry {
    pub(super) fn new(expiry: Expiry, written: Timestamp, holds_in_force: Vec<Hold>) -> Self {
        Self {
            expiry,
            written,
            holds: holds_in_force,
            overtaken_holds: Vec::new(),
        }
    }

    /// Takes note of a hold that follows this expiry in the ledger. If the expiry was dated ahead
    /// of that hold, it yields to it. Otherwise a date in the future would defeat every hold that
    /// is placed until then.
    pub(super) fn note_later_hold(&mut self, hold: &Hold, placed: Timestamp) {
        if self.written > after(placed, CLOCK_SLACK) {
            self.overtaken_holds.push(hold.clone());
        }
    }

    /// Records that it removed reports up to `through`, if it does not already say so.
    pub(super) fn extend_removed_reports(&mut self, through: Timestamp) {
        self.expiry.reports = self.expiry.reports.max(Some(through));
    }

    /// Whether it allows the object to be gone. An entry that is dated in the future explains
    /// nothing that is not yet due.
    pub(super) fn explains(&self, object: &Object, now: Timestamp) -> bool {
        object.expires <= now.min(self.written)
            && !self.expiry.except.contains(&object.path)
            && !self.all_holds().any(|hold| hold.keeps_object(object))
    }

    /// Whether a hold forbade it to remove a chain up to this manifest.
    pub(super) fn goes_against_a_hold(&self, last_removed: &Manifest) -> bool {
        let window = last_removed.window();
        if self
            .all_holds()
            .any(|hold| hold.keeps_manifest(last_removed, window))
        {
            return true;
        }

        // Nothing shows where the removed part began, so an entry that was dated ahead gets no
        // benefit of the doubt.
        let mut overtaken = self.overtaken_holds.iter();
        overtaken.any(|hold| hold.from <= window.1)
    }

    /// The latest `sink_time` that it removed from a table, if it may have removed any in the
    /// window.
    pub(super) fn rows_removed_through(&self, table: &str, window: Window) -> Option<Timestamp> {
        let through = *self.expiry.tables.get(table)?;
        let holds = self.holds.iter().filter(|hold| hold.keeps_table(table));
        self.removal_in(window, through, holds.collect())
    }

    /// The end of the latest report that it removed, if it may have removed any in the window.
    pub(super) fn reports_removed_through(&self, window: Window) -> Option<Timestamp> {
        let through = self.expiry.reports?;
        self.removal_in(window, through, self.holds.iter().collect())
    }

    fn all_holds(&self) -> impl Iterator<Item = &Hold> {
        self.holds.iter().chain(&self.overtaken_holds)
    }

    /// Returns `through`, unless the window starts after it or `holds` kept all of the window up
    /// to then.
    fn removal_in(
        &self,
        window: Window,
        through: Timestamp,
        mut holds: Vec<&Hold>,
    ) -> Option<Timestamp> {
        // One row with a wild time must not make the future look expired.
        let through = through.min(self.written);
        let last_at_risk = window.to.map_or(through, |to| to.min(through));

        // Holds that touch or overlap keep one unbroken period. Times are stored in microseconds.
        let mut first_unheld = window.from.unwrap_or(Timestamp::MIN);
        holds.sort_by_key(|hold| hold.from);
        for hold in holds {
            if hold.from <= first_unheld {
                let after_hold = after(hold.to, SignedDuration::from_micros(1));
                first_unheld = first_unheld.max(after_hold);
            }
        }

        if first_unheld <= last_at_risk {
            Some(through)
        } else {
            None
        }
    }
}
