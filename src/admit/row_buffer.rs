//! The rows of one table that have not been taken yet, kept apart by day.
//!
//! [`RowBuffer::add_record`] turns a record into a row. It asks the line for the value of each
//! declared field and for nothing else, so a key that the schema doesn't declare has no way in.

use std::sync::Arc;

use super::column::ColumnSize;
use super::day_rows::{AdmittedRows, DayRows, WriterStamp};
use super::judge::AcceptedRecord;
use super::verdict::{Fault, LineVerdict};
use super::violations::Violations;
use crate::clock::day_number;
use crate::policy::Schema;
use crate::provenance::Place;

/// The waiting rows of one table.
pub(super) struct RowBuffer {
    schema: Arc<Schema>,
    /// Each day that has rows, under its [`day_number`], in the order of their first rows.
    days: Vec<(i64, DayRows)>,
    /// How large each column was when rows were last taken. The next day to open starts there.
    last_sizes: Vec<ColumnSize>,
}

impl RowBuffer {
    /// An empty buffer for the table of `schema`.
    pub fn new(schema: Arc<Schema>) -> Self {
        Self {
            schema,
            days: Vec::new(),
            last_sizes: Vec::new(),
        }
    }

    /// Appends the row of a record of this table's schema.
    #[inline]
    pub fn add_record(
        &mut self,
        record: &AcceptedRecord<'_>,
        place: Place<'_>,
        violations: &mut Violations,
    ) -> LineVerdict {
        let schema = record.schema;
        let rows = self.rows_for(place);

        // What is withheld is named as the policy names it, never as the line spells it.
        let mut withheld = Vec::new();
        let mut withhold = |name_index: usize, fault: Fault| {
            violations.count_withheld(record.schema_index(), name_index, fault);
            withheld.push(schema.name_of(name_index));
        };

        let columns = rows.columns.iter_mut().zip(&schema.checks);
        for (field, (column, check)) in columns.enumerate() {
            // `Judge::failed_decisive_field` has already checked these same bytes, and would have
            // rejected the record.
            let has_passed = check.is_decisive();
            if let Some(value) = record.usual_value(field)
                && column.push_if_usual(check, value, has_passed)
            {
                continue;
            }

            if let Err(fault) = column.push(check, record.value(field)) {
                withhold(field, fault);
            }
        }
        for &forbidden in record.forbidden_keys {
            withhold(schema.name_index_of_forbidden(forbidden), Fault::Forbidden);
        }
        rows.end_row(place, &withheld, record.undeclared_keys);

        LineVerdict::Admitted {
            schema: record.schema_index(),
            clean: withheld.is_empty() && record.undeclared_keys == 0,
        }
    }

    /// The rows of the day on which the line at `place` was read. The caller must add a row.
    #[inline]
    pub fn rows_for(&mut self, place: Place<'_>) -> &mut DayRows {
        let day = day_number(place.time);
        let index = match self.days.iter().rposition(|(open, _)| *open == day) {
            Some(index) => index,
            None => self.open_day(day, place),
        };
        &mut self.days[index].1
    }

    #[cold]
    fn open_day(&mut self, day: i64, place: Place<'_>) -> usize {
        let sizes = std::mem::take(&mut self.last_sizes);
        let rows = DayRows::new(&self.schema.fields, place.time, &sizes);
        self.days.push((day, rows));
        self.days.len() - 1
    }

    /// How many days have rows.
    pub fn open_days(&self) -> usize {
        self.days.len()
    }

    /// The memory that the rows need, near enough.
    pub fn bytes(&self) -> usize {
        self.days.iter().map(|(_, rows)| rows.bytes()).sum()
    }

    /// Empties the buffer into one batch for each day.
    pub fn take(&mut self, stamp: &WriterStamp) -> Vec<AdmittedRows> {
        self.last_sizes = match self.days.last() {
            Some((_, rows)) => rows.column_sizes(),
            None => Vec::new(),
        };
        self.days
            .drain(..)
            .map(|(_, rows)| rows.finish(&self.schema, stamp))
            .collect()
    }
}
