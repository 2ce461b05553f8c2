//! Where an import's rows wait until all of it has been read.
//!
//! They lie in a file that has no name, so an import that fails or is killed leaves nothing behind.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;

use arrow_array::{DictionaryArray, Int32Array, RecordBatch, StringArray};

use super::error::{Result, SpoolError};
use super::transaction::{from_ipc, to_ipc};
use crate::admit::AdmittedRows;

/// Admitted rows that are not in the spool yet.
pub struct StagedRows {
    file: File,
    /// The table and the length of each batch in the file.
    batches: Vec<(String, usize)>,
}

impl StagedRows {
    /// Makes the file in `folder`, so that it is on the state's disk.
    pub fn new_in(folder: &Path) -> Result<Self> {
        Ok(Self {
            file: tempfile::tempfile_in(folder)?,
            batches: Vec::new(),
        })
    }

    pub fn add(&mut self, admitted: &[AdmittedRows]) -> Result<()> {
        for rows in admitted {
            let stream = to_ipc(rows.rows()).map_err(|_| SpoolError::Encoding)?;
            self.file.write_all(&stream)?;
            self.batches.push((rows.table().to_owned(), stream.len()));
        }
        Ok(())
    }

    /// Reads the batches back one at a time, each with its table, and with `id` as its `sink_file`.
    pub(super) fn read_back(
        mut self,
        id: &str,
    ) -> Result<impl Iterator<Item = Result<(String, Vec<RecordBatch>)>>> {
        self.file.rewind()?;
        Ok(self.batches.into_iter().map(move |(table, length)| {
            let mut stream = vec![0; length];
            self.file.read_exact(&mut stream)?;

            let batches = from_ipc(&stream).map_err(|_| SpoolError::Encoding)?;
            let named = batches.iter().map(|rows| with_file(rows, id));
            Ok((table, named.collect()))
        }))
    }
}

/// An import's name is known only once all its rows are.
fn with_file(rows: &RecordBatch, id: &str) -> RecordBatch {
    let keys = Int32Array::from_value(0, rows.num_rows());
    let files = DictionaryArray::new(keys, Arc::new(StringArray::from(vec![id])));

    let schema = rows.schema();
    let index = schema
        .index_of("sink_file")
        .expect("every table has provenance");
    let mut columns = rows.columns().to_vec();
    columns[index] = Arc::new(files);
    RecordBatch::try_new(schema, columns).expect("the column keeps its type and length")
}
