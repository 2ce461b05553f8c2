//! Admits a document, an array or JSON Lines.
//!
//! `split` cuts the input into records, and each goes through [`Admitter::admit`] as a pod's line
//! does. The rows are then named by a digest of their values, so that importing the same records
//! again can be recognised.

mod split;

use std::io::Write;
use std::sync::Arc;

use jiff::Timestamp;

use self::split::{SplitStop, for_each_record};
use super::admitter::Admitter;
use super::day_rows::AdmittedRows;
use super::json;
use super::raw_line::RawLine;
use super::verdict::{LineVerdict, Rejection};
use crate::digest::{Digest, Hasher};
use crate::policy::{KeyPath, provenance_columns};
use crate::provenance::{LogId, Origin, Place, Tally};
use crate::text::bytes_without_bom;

/// Why an import gave no rows. None of these quotes the input. Records and lines count from 1.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// The input breaks JSON's grammar.
    #[error(
        "record {record}, at line {line}, is not valid JSON in UTF-8; \
         correct it or export it again"
    )]
    Malformed { record: u64, line: usize },
    /// A document has nothing at the schema's `records` path.
    #[error(
        "the document at line {line} has no object or array at `{path}`; \
         is it empty, an error reply, or another schema's?"
    )]
    NoRecords { line: usize, path: KeyPath },
    /// A record was rejected. `field` is the policy's name for the field at fault.
    #[error(
        "record {record}, at line {line}, is rejected ({}): {}{}",
        .rejection.reason,
        .rejection.reason.explanation(),
        in_brackets(.field.as_deref())
    )]
    Rejected {
        record: u64,
        line: usize,
        rejection: Rejection,
        field: Option<String>,
    },
    /// The input has this many items, and all of them are noise.
    #[error("none of the {0} records matches the schema; check the schema's name and its `match`")]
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

/// The result of an import.
pub struct Imported {
    /// The `sink_file` of its rows. It is equal for two inputs that give the same rows.
    pub id: String,
    /// Its rows, and its rejections if it was told to keep going.
    pub batches: Vec<AdmittedRows>,
    /// How many of its items had each verdict.
    pub tally: Tally,
}

impl Admitter {
    /// Admits every record of `input` under `schema`, which the policy must have.
    ///
    /// Every row that is waiting is taken, and if the import fails they are all dropped.
    pub fn import(
        &mut self,
        schema: &str,
        input: RawLine<'_>,
        now: Timestamp,
        on_rejection: OnRejection,
    ) -> Result<Imported, ImportError> {
        let input = bytes_without_bom(input.bytes());
        let repaired = json::without_lone_surrogates(input);
        let input = repaired.as_deref().unwrap_or(input);

        let outcome = self.admit_records(schema, input, now, on_rejection);
        let mut batches = self.take_rows();
        let mut tally = outcome?;

        let id = format!("import/{}", digest_of_values(schema, &batches).short());
        for batch in &mut batches {
            batch.set_file(&id);
        }
        tally.add_range(&id, 0, tally.lines);
        tally.open = false;
        tally.read_to = Some(now);
        Ok(Imported { id, batches, tally })
    }

    fn admit_records(
        &mut self,
        schema: &str,
        input: &[u8],
        now: Timestamp,
        on_rejection: OnRejection,
    ) -> Result<Tally, ImportError> {
        let gate = self.gate(&[schema.to_owned()]);
        let index = self.index_of(schema).expect("the caller found it bound");
        let path = self.schema(index).records.clone();
        let origin = Origin::Import {
            schema: schema.to_owned(),
        };
        let mut tally = Tally::new(origin.clone(), vec![self.schema(index).table()]);
        let log = Arc::new(LogId { origin, file: None });

        let outcome = for_each_record(input, &path.0, &mut |at, record| {
            // The offset is the record's number. A byte offset would depend on spacing, and on the
            // length of content that is not admitted.
            let place = Place {
                log: &log,
                offset: tally.lines,
                time: now,
            };
            let verdict = self.admit(gate, RawLine::new(record), place);
            self.count(verdict, now, &mut tally);

            match verdict {
                LineVerdict::Rejected(rejection) if on_rejection == OnRejection::Fail => {
                    Err(SplitStop::Rejected { at, rejection })
                }
                _ => Ok(()),
            }
        });

        if let Err(stop) = outcome {
            return Err(self.explain_stop(stop, input, path, tally.lines));
        }
        if tally.lines > 0 && tally.noise == tally.lines {
            return Err(ImportError::NoMatch(tally.lines));
        }
        Ok(tally)
    }

    /// `judged` is how many records had been given a verdict when the import stopped.
    fn explain_stop(
        &self,
        stop: SplitStop,
        input: &[u8],
        path: KeyPath,
        judged: u64,
    ) -> ImportError {
        match stop {
            SplitStop::Malformed { at } => ImportError::Malformed {
                record: judged + 1,
                line: line_number(input, at),
            },
            SplitStop::NoRecords { at } => ImportError::NoRecords {
                line: line_number(input, at),
                path,
            },
            SplitStop::Rejected { at, rejection } => {
                let field = self.names_in(rejection).field;
                ImportError::Rejected {
                    record: judged,
                    line: line_number(input, at),
                    rejection,
                    field: field.map(str::to_owned),
                }
            }
        }
    }
}

fn line_number(input: &[u8], offset: usize) -> usize {
    let before = &input[..offset.min(input.len())];
    1 + memchr::memchr_iter(b'\n', before).count()
}

/// Hashes the admitted values and their record numbers, and nothing that depends on when or where
/// they were read.
fn digest_of_values(schema: &str, batches: &[AdmittedRows]) -> Digest {
    let provenance = provenance_columns().map(|field| field.name);
    let mut hasher = Hasher::default();
    hasher
        .write_all(schema.as_bytes())
        .expect("hashing can't fail");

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
        arrow_json::LineDelimitedWriter::new(&mut hasher)
            .write(&values)
            .expect("every column type has a JSON form");
    }
    hasher.finish()
}
