//! The rows of one table and one day, growing into an Arrow batch.
//!
//! The caller fills the fields' columns. This file adds the provenance columns, which say where
//! each row came from. They are made from a [`Place`], the policy and the node's name, and so hold
//! nothing that a line said.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use jiff::Timestamp;
use jiff::civil::Date;

use super::column::{ColumnBuilder, ColumnSize};
use super::fast::strings::StringColumn;
use crate::clock::day_of;
use crate::policy::{Field, Schema, provenance_columns};
use crate::provenance::{LogId, Origin, Place};

/// How many provenance columns hold names that are the same for all the rows of one log.
const NAME_COLUMNS: usize = 7;

/// Admitted rows of one table and one day. Only `admit` can make these, and the spool accepts
/// nothing else.
pub struct AdmittedRows {
    table: String,
    day: Date,
    /// This has at least one row.
    rows: RecordBatch,
}

impl AdmittedRows {
    /// The name of the table.
    pub fn table(&self) -> &str {
        &self.table
    }

    /// The UTC day of the rows' `sink_time`.
    pub fn day(&self) -> Date {
        self.day
    }

    /// The fields' columns, and then the provenance columns.
    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }
}

/// What every row of a writer says about that writer.
pub(super) struct WriterStamp {
    /// The `sink_node`.
    pub node: String,
    /// The `sink_policy`, which is the policy's digest.
    pub policy: String,
}

/// Rows that are still being added to. Between rows, all the columns have the same length.
pub(super) struct DayRows {
    /// One for each field, in order.
    pub columns: Vec<ColumnBuilder>,
    day: Date,
    /// Where the rows came from, in order. The columns of names are made from these at the end.
    logs: Vec<RowsFromLog>,
    time: ColumnBuilder,
    offset: ColumnBuilder,
    withheld: ColumnBuilder,
    undeclared_keys: ColumnBuilder,
}

/// Consecutive rows that came from one log.
struct RowsFromLog {
    log: Arc<LogId>,
    /// This is at least 1.
    count: usize,
}

impl DayRows {
    /// No rows yet, for the day of `time`. `sizes` says what to reserve, and may be empty.
    pub fn new(fields: &[Field], time: Timestamp, sizes: &[ColumnSize]) -> Self {
        let mut columns: Vec<_> = fields.iter().map(ColumnBuilder::new).collect();
        for (column, size) in columns.iter_mut().zip(sizes) {
            column.reserve(*size);
        }

        let [sink_time, .., offset, _policy, withheld, undeclared_keys] = provenance_columns();
        Self {
            columns,
            day: day_of(time),
            logs: Vec::new(),
            time: ColumnBuilder::new(&sink_time),
            offset: ColumnBuilder::new(&offset),
            withheld: ColumnBuilder::new(&withheld),
            undeclared_keys: ColumnBuilder::new(&undeclared_keys),
        }
    }

    /// Ends a row whose fields have all been pushed. `withheld` holds names from the policy.
    #[inline]
    pub fn end_row(&mut self, place: Place<'_>, withheld: &[&str], undeclared_keys: u32) {
        match self.logs.last_mut() {
            Some(last) if Arc::ptr_eq(&last.log, place.log) => last.count += 1,
            _ => self.logs.push(RowsFromLog {
                log: place.log.clone(),
                count: 1,
            }),
        }

        self.time.push_own_number(place.time.as_microsecond());
        self.offset.push_own_number(place.offset as i64);
        self.withheld.push_own_names(withheld);
        self.undeclared_keys.push_own_number(undeclared_keys.into());
    }

    /// How large each field's column is.
    pub fn column_sizes(&self) -> Vec<ColumnSize> {
        self.columns.iter().map(ColumnBuilder::size).collect()
    }

    /// The memory that the finished batch will need, near enough.
    pub fn bytes(&self) -> usize {
        let provenance = [
            &self.time,
            &self.offset,
            &self.withheld,
            &self.undeclared_keys,
        ];
        let columns = self.columns.iter().chain(provenance);
        let built: usize = columns.map(ColumnBuilder::bytes).sum();

        // Each column of names will have a dictionary key for each row.
        let rows: usize = self.logs.iter().map(|rows| rows.count).sum();
        built + NAME_COLUMNS * size_of::<i32>() * rows
    }

    /// The finished batch. `schema` must have the fields that [`Self::new`] was given.
    pub fn finish(self, schema: &Schema, stamp: &WriterStamp) -> AdmittedRows {
        let [node, namespace, pod, uid, container, file, policy] = self.name_columns(stamp);
        let provenance = [
            self.time.finish(),
            node,
            namespace,
            pod,
            uid,
            container,
            file,
            self.offset.finish(),
            policy,
            self.withheld.finish(),
            self.undeclared_keys.finish(),
        ];

        let is_nullable = true;
        let mut columns = Vec::new();
        for (field, column) in schema.fields.iter().zip(self.columns) {
            columns.push((field.name.clone(), column.finish(), is_nullable));
        }
        for (field, array) in provenance_columns().into_iter().zip(provenance) {
            columns.push((field.name, array, is_nullable));
        }

        AdmittedRows {
            table: schema.table(),
            day: self.day,
            rows: RecordBatch::try_from_iter_with_nullable(columns)
                .expect("every column gets one value for each row"),
        }
    }

    fn name_columns(&self, stamp: &WriterStamp) -> [ArrayRef; NAME_COLUMNS] {
        let mut columns = std::array::from_fn(|_| StringColumn::new());
        for rows in &self.logs {
            for (column, name) in columns.iter_mut().zip(names_of(&rows.log, stamp)) {
                column.push_repeated(name, rows.count);
            }
        }
        columns.map(StringColumn::finish)
    }
}

/// The node, namespace, pod, pod UID, container, file and policy of a log's rows.
fn names_of<'a>(log: &'a LogId, stamp: &'a WriterStamp) -> [Option<&'a str>; NAME_COLUMNS] {
    let node = Some(stamp.node.as_str());
    let policy = Some(stamp.policy.as_str());
    let file = log.file.as_deref();
    match &log.origin {
        Origin::Pod {
            namespace,
            pod,
            uid,
            container,
        } => [
            node,
            Some(namespace),
            Some(pod),
            Some(uid),
            container.as_deref(),
            file,
            policy,
        ],
        _ => [node, None, None, None, None, file, policy],
    }
}
