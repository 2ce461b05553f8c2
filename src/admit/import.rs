//! Admits the records of one import.
//!
//! Each goes through [`Admitter::admit`] as a pod's line does. The import is then named by a digest
//! of the values that were admitted, so that importing the same records again can be recognised.

use std::io::Write;
use std::sync::Arc;

use jiff::Timestamp;

use super::admitter::Admitter;
use super::day_rows::AdmittedRows;
use super::gate::GateId;
use super::json;
use super::raw_line::RawLine;
use super::verdict::{LineVerdict, Rejection, RejectionReason};
use crate::digest::Hasher;
use crate::policy::{KeyPath, provenance_columns};
use crate::provenance::{LogId, Origin, Place, Tally};

/// Why an import gave no rows. None of these quotes the input. Records and lines count from 1.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// The input can't be read, or is not text.
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    /// The input breaks JSON's grammar.
    #[error(
        "record {record}, at line {line}, is not valid JSON in UTF-8; \
         correct it or export it again, or if it has a prefix or another format, declare that \
         under the schema's `parse`"
    )]
    Malformed { record: u64, line: u64 },
    /// The input is a log as the container runtime writes it.
    #[error(
        "its lines start with the container runtime's time and stream; \
         import what `kubectl logs` prints, or read such files with `run --once --pod-logs`"
    )]
    Framed,
    /// A document has nothing at the schema's `records` path.
    #[error(
        "the document at line {line} has no object or array at `{path}`; \
         is it empty, an error reply, or another schema's?"
    )]
    NoRecords { line: u64, path: KeyPath },
    /// A record was rejected. `field` is the policy's name for the field at fault.
    #[error(
        "record {record}, at line {line}, is rejected ({}): {}{}",
        .rejection.reason,
        .rejection.reason.explanation(),
        in_brackets(.field.as_deref())
    )]
    Rejected {
        record: u64,
        line: u64,
        rejection: Rejection,
        field: Option<String>,
    },
    /// The input has this many items, and all of them are noise.
    #[error(
        "none of the {0} records matches the schema; \
         check the schema's name, its `parse` and its `match`"
    )]
    NoMatch(u64),
}

fn in_brackets(field: Option<&str>) -> String {
    match field {
        Some(field) => format!(" ({field})"),
        None => String::new(),
    }
}

/// What an import does about a record that is rejected.
#[derive(Clone, Copy, PartialEq)]
pub enum OnRejection {
    /// The whole import fails.
    Fail,
    /// The record becomes a row of the rejections table.
    KeepGoing,
}

/// What is known of an import once all of it has been read.
pub struct Imported {
    /// The `sink_file` for its rows. It is equal for two inputs that give the same rows.
    pub id: String,
    /// How many of its items had each verdict.
    pub tally: Tally,
}

/// An import that is being read. Its rows have no `sink_file` yet.
pub struct ImportInProgress<'a> {
    admitter: &'a mut Admitter,
    /// The schema's index among the policy's.
    schema: usize,
    is_json: bool,
    gate: GateId,
    log: Arc<LogId>,
    now: Timestamp,
    on_rejection: OnRejection,
    tally: Tally,
    /// Has hashed every row that was taken.
    hasher: Hasher,
}

impl<'a> ImportInProgress<'a> {
    /// Starts an import under `schema`, which the admitter's policy must have. Rows that wait in
    /// the admitter are dropped.
    pub fn new(
        admitter: &'a mut Admitter,
        schema: &str,
        now: Timestamp,
        on_rejection: OnRejection,
    ) -> Self {
        admitter.take_rows();
        let index = admitter
            .index_of(schema)
            .expect("the caller found it bound");
        let origin = Origin::Import {
            schema: schema.to_owned(),
        };
        let mut hasher = Hasher::default();
        hasher
            .write_all(schema.as_bytes())
            .expect("hashing can't fail");

        Self {
            schema: index,
            is_json: admitter.schema(index).has_only_json_lines(),
            gate: admitter.gate(&[schema.to_owned()]),
            tally: Tally::new(origin.clone(), vec![admitter.schema(index).table()]),
            log: Arc::new(LogId { origin, file: None }),
            admitter,
            now,
            on_rejection,
            hasher,
        }
    }

    /// Where the records are in each JSON document, or `None` if they are lines of text.
    pub fn records_path(&self) -> Option<&KeyPath> {
        self.is_json
            .then(|| &self.admitter.schema(self.schema).records)
    }

    /// The length of the longest record that is not rejected for it.
    pub fn longest_record(&self) -> usize {
        self.admitter.max_line()
    }

    /// How many records have been judged.
    pub fn record_count(&self) -> u64 {
        self.tally.lines
    }

    /// The error for JSON that is broken at this line, after the records so far.
    pub fn malformed_at(&self, line: u64) -> ImportError {
        ImportError::Malformed {
            record: self.tally.lines + 1,
            line,
        }
    }

    /// Judges the record that starts at `line` of the input. `None` stands for one that is too
    /// long.
    pub fn add(&mut self, record: Option<RawLine<'_>>, line: u64) -> Result<(), ImportError> {
        // The offset is the record's number. A byte offset would depend on spacing, and on the
        // length of content that is not admitted.
        let place = Place {
            log: &self.log,
            offset: self.tally.lines,
            time: self.now,
        };
        let verdict = match record {
            Some(record) => self.admitter.admit(self.gate, record, place),
            None => self.admitter.reject(RejectionReason::TooLong, place),
        };

        let is_admitted = matches!(verdict, LineVerdict::Admitted { .. });
        if self.is_json
            && !is_admitted
            && record.is_some_and(|text| !json::is_one_value(text.bytes()))
        {
            return Err(self.malformed_at(line));
        }
        self.admitter.count(verdict, self.now, &mut self.tally);

        match verdict {
            LineVerdict::Rejected(rejection) if self.on_rejection == OnRejection::Fail => {
                let field = self.admitter.names_in(rejection).field;
                Err(ImportError::Rejected {
                    record: self.tally.lines,
                    line,
                    rejection,
                    field: field.map(str::to_owned),
                })
            }
            _ => Ok(()),
        }
    }

    /// The memory that the waiting rows need.
    pub fn pending_bytes(&self) -> usize {
        self.admitter.pending_bytes()
    }

    /// The rows since the last call. Rejections wait for the end, so that where the rows are taken
    /// doesn't change the import's name.
    pub fn take_rows(&mut self) -> Vec<AdmittedRows> {
        let batches = self.admitter.take_rows_of(self.schema);
        self.hash_values(&batches);
        batches
    }

    /// Ends the import, and gives its last rows and its rejections.
    pub fn finish(mut self) -> Result<(Imported, Vec<AdmittedRows>), ImportError> {
        let batches = self.admitter.take_rows();
        self.hash_values(&batches);

        let mut tally = self.tally;
        if tally.lines > 0 && tally.noise == tally.lines {
            return Err(ImportError::NoMatch(tally.lines));
        }
        let id = format!("import/{}", self.hasher.finish().short());
        tally.add_range(&id, 0, tally.lines);
        tally.open = false;
        tally.read_to = Some(self.now);
        Ok((Imported { id, tally }, batches))
    }

    /// Hashes the admitted values and their record numbers, and nothing that depends on when or
    /// where they were read.
    fn hash_values(&mut self, batches: &[AdmittedRows]) {
        let provenance = provenance_columns().map(|field| field.name);
        for batch in batches {
            let rows = batch.rows();
            let mut hashed_columns = Vec::new();
            for (index, column) in rows.schema_ref().fields().iter().enumerate() {
                if column.name() == "sink_offset" || !provenance.contains(column.name()) {
                    hashed_columns.push(index);
                }
            }

            let values = rows
                .project(&hashed_columns)
                .expect("the columns are the batch's own");
            arrow_json::LineDelimitedWriter::new(&mut self.hasher)
                .write(&values)
                .expect("every column type has a JSON form");
        }
    }
}
