//! Rows of one table and day, growing into an Arrow batch.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use jiff::civil::Date;

use super::column::{Column, Item};
use super::strings::Strings;
use super::value::Number;
use crate::policy::{Field, provenance_columns};
use crate::provenance::{LogId, Origin, Place, day_of};

/// The provenance columns that hold names, which are the same for a whole run of rows.
const NAMES: usize = 7;

/// Admitted rows. Only this module can make one, and the spool accepts nothing else.
pub struct AdmittedRows {
    table: String,
    day: Date,
    rows: RecordBatch,
}

impl AdmittedRows {
    pub fn table(&self) -> &str {
        &self.table
    }

    pub fn day(&self) -> Date {
        self.day
    }

    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }

    /// An import's identity is known only once all its rows are.
    pub(super) fn set_file(&mut self, file: &str) {
        let mut files = Strings::new();
        files.push_run(Some(file), self.rows.num_rows());
        let mut columns = self.rows.columns().to_vec();
        columns[self
            .rows
            .schema_ref()
            .index_of("sink_file")
            .expect("every table has provenance")] = files.finish();
        self.rows = RecordBatch::try_new(self.rows.schema(), columns)
            .expect("the column keeps its type and length");
    }
}

pub(super) struct Table {
    day: Date,
    pub columns: Vec<Column>,
    /// Each run of rows from one file, with its length.
    logs: Vec<(Arc<LogId>, usize)>,
    time: Column,
    offset: Column,
    withheld: Column,
    unknown: Column,
}

impl Table {
    pub fn new(fields: &[Field], first: Place<'_>, sizes: Vec<[usize; 3]>) -> Self {
        let [time, .., offset, _, withheld, unknown] =
            provenance_columns().map(|field| Column::new(&field));
        let mut columns: Vec<_> = fields.iter().map(Column::new).collect();
        columns
            .iter_mut()
            .zip(sizes)
            .for_each(|(column, size)| column.reserve(size));
        Self {
            day: day_of(first.time),
            columns,
            logs: Vec::new(),
            time,
            offset,
            withheld,
            unknown,
        }
    }

    /// Ends a row whose own columns have been pushed.
    #[inline]
    pub fn end_row(&mut self, place: Place<'_>, withheld: &[Item<'_>], unknown: u32) {
        match self.logs.last_mut() {
            Some((log, rows)) if Arc::ptr_eq(log, place.log) => *rows += 1,
            _ => self.logs.push((place.log.clone(), 1)),
        }
        self.time.push_items(&[int(place.time.as_microsecond())]);
        self.offset.push_items(&[int(place.offset as i64)]);
        self.withheld.push_items(withheld);
        self.unknown.push_items(&[int(unknown.into())]);
    }

    /// What the finished batch will take, near enough.
    pub fn bytes(&self) -> usize {
        let own =
            self.columns
                .iter()
                .chain([&self.time, &self.offset, &self.withheld, &self.unknown]);
        own.map(Column::bytes).sum::<usize>()
            + self
                .logs
                .iter()
                .map(|(_, rows)| NAMES * 4 * rows)
                .sum::<usize>()
    }

    pub fn finish(self, table: &str, fields: &[Field], stamp: &Stamp) -> AdmittedRows {
        let mut names: [Strings; NAMES] = std::array::from_fn(|_| Strings::new());
        for (log, rows) in &self.logs {
            let [namespace, pod, uid, container] = match &log.origin {
                Origin::Pod {
                    namespace,
                    pod,
                    uid,
                    container,
                } => [Some(namespace), Some(pod), Some(uid), container.as_ref()]
                    .map(|name| name.map(String::as_str)),
                _ => [None; 4],
            };
            let values = [
                Some(&*stamp.node),
                namespace,
                pod,
                uid,
                container,
                log.file.as_deref(),
                Some(&*stamp.policy),
            ];
            names
                .iter_mut()
                .zip(values)
                .for_each(|(column, value)| column.push_run(value, *rows));
        }
        let [node, namespace, pod, uid, container, file, policy] = names.map(Strings::finish);
        let [time, offset, withheld, unknown] =
            [self.time, self.offset, self.withheld, self.unknown].map(Column::finish);
        let added: [ArrayRef; 11] = [
            time, node, namespace, pod, uid, container, file, offset, policy, withheld, unknown,
        ];
        let arrays = self.columns.into_iter().map(Column::finish).chain(added);
        let names = fields
            .iter()
            .map(|field| field.name.clone())
            .chain(provenance_columns().map(|field| field.name));
        let rows = RecordBatch::try_from_iter_with_nullable(
            names.zip(arrays).map(|(name, array)| (name, array, true)),
        );
        AdmittedRows {
            table: table.to_owned(),
            day: self.day,
            rows: rows.expect("every column gets one value for each row"),
        }
    }
}

/// What every row of a writer says about it.
pub(super) struct Stamp {
    pub node: String,
    pub policy: String,
}

pub(super) fn int(value: i64) -> Item<'static> {
    Item::Number(Number(value))
}
