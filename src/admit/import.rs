//! A document, an array or JSON Lines, through the same admission as a pod's lines.

use std::sync::Arc;

use jiff::Timestamp;
use jiter::{Jiter, JiterError, Peek};

use super::{AdmittedRows, Admitter, LineVerdict, RawLine, Rejection, json};
use crate::digest::Hasher;
use crate::policy::{KeyPath, provenance_columns};
use crate::provenance::{LogId, Origin, Place, Tally};

/// None of these quotes the input.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error(
        "record {record}, at line {line}, is not valid JSON in UTF-8; correct it or export it again"
    )]
    Malformed { record: u64, line: usize },
    #[error(
        "the document at line {line} has no object or array at `{path}`; is it empty, an error reply, or another schema's?"
    )]
    NoRecords { line: usize, path: KeyPath },
    #[error("record {record}, at line {line}, is rejected ({}): {}{}", .rejection.reason, .rejection.reason.explanation(),
        .field.as_ref().map(|field| format!(" ({field})")).unwrap_or_default())]
    Rejected {
        record: u64,
        line: usize,
        rejection: Rejection,
        field: Option<String>,
    },
    #[error("none of the {0} records matches the schema; check the schema's name and its `match`")]
    NoMatch(u64),
}

pub struct Imported {
    /// The `sink_file` of its rows: equal for two inputs that give the same rows.
    pub id: String,
    pub batches: Vec<AdmittedRows>,
    pub tally: Tally,
}

impl Admitter {
    /// Admits every record of `input`, and takes all pending rows. A rejection fails it unless `keep_going`.
    pub fn import(
        &mut self,
        schema: &str,
        input: RawLine<'_>,
        now: Timestamp,
        keep_going: bool,
    ) -> Result<Imported, ImportError> {
        let input = crate::text::bytes_without_bom(input.0);
        let repaired = json::without_lone_surrogates(input);
        let input = repaired.as_deref().unwrap_or(input);
        let gate = self.gate(&[schema.to_owned()]);
        let compiled = self
            .schemas
            .iter()
            .find(|each| each.schema.name == schema)
            .expect("the caller found it bound");
        let origin = Origin::Import {
            schema: schema.to_owned(),
        };
        let (path, mut tally) = (
            compiled.schema.records.clone(),
            Tally::new(origin.clone(), vec![compiled.table.clone()]),
        );
        let log = Arc::new(LogId { origin, file: None });
        let line_at =
            |index: usize| 1 + memchr::memchr_iter(b'\n', &input[..index.min(input.len())]).count();

        let outcome = for_each_record(input, &path.0, &mut |start, record| {
            // A byte offset would depend on spacing, and on the length of content that is not admitted.
            let verdict = self.admit(
                gate,
                RawLine(record),
                Place {
                    log: &log,
                    offset: tally.lines,
                    time: now,
                },
            );
            self.count(verdict, now, &mut tally);
            match verdict {
                LineVerdict::Rejected(rejection) if !keep_going => {
                    Err(Stop::Rejected(start, rejection))
                }
                _ => Ok(()),
            }
        });
        let failure = match outcome {
            Err(Stop::Malformed(at)) => Some(ImportError::Malformed {
                record: tally.lines + 1,
                line: line_at(at),
            }),
            Err(Stop::NoRecords(at)) => Some(ImportError::NoRecords {
                line: line_at(at),
                path,
            }),
            Err(Stop::Rejected(at, rejection)) => {
                let field = self.names_in(rejection).1.map(str::to_owned);
                Some(ImportError::Rejected {
                    record: tally.lines,
                    line: line_at(at),
                    rejection,
                    field,
                })
            }
            Ok(()) => (tally.lines > 0 && tally.noise == tally.lines)
                .then_some(ImportError::NoMatch(tally.lines)),
        };
        let mut batches = self.take();
        if let Some(failure) = failure {
            return Err(failure);
        }
        let id = format!("import/{}", digest(schema, &batches).short());
        batches.iter_mut().for_each(|batch| batch.set_file(&id));
        tally.add_range(&id, 0, tally.lines);
        (tally.open, tally.read_to) = (false, Some(now));
        Ok(Imported { id, batches, tally })
    }
}

/// Covers the admitted values and their record numbers, and nothing that depends on when or where they were read.
fn digest(schema: &str, batches: &[AdmittedRows]) -> crate::digest::Digest {
    let mut hasher = Hasher::default();
    std::io::Write::write_all(&mut hasher, schema.as_bytes()).expect("hashing can't fail");
    let added = provenance_columns().map(|field| field.name);
    for batch in batches {
        let columns = batch
            .rows()
            .schema_ref()
            .fields()
            .iter()
            .map(|field| field.name())
            .enumerate();
        let kept: Vec<_> = columns
            .filter(|(_, name)| *name == "sink_offset" || !added.contains(name))
            .map(|c| c.0)
            .collect();
        let rows = batch
            .rows()
            .project(&kept)
            .expect("the columns are the batch's own");
        arrow_json::LineDelimitedWriter::new(&mut hasher)
            .write(&rows)
            .expect("every column type has a JSON form");
    }
    hasher.finish()
}

/// With the byte at which it happened.
enum Stop {
    Malformed(usize),
    NoRecords(usize),
    Rejected(usize, Rejection),
}

impl From<JiterError> for Stop {
    fn from(error: JiterError) -> Self {
        Self::Malformed(error.index)
    }
}

type Visit<'a> = dyn FnMut(usize, &[u8]) -> Result<(), Stop> + 'a;

/// The input is any number of JSON values. Each is a document, or an array of documents.
fn for_each_record(input: &[u8], path: &[String], visit: &mut Visit<'_>) -> Result<(), Stop> {
    let mut parser = Jiter::new(input);
    // No lines can be no records, but no reply at all is a request that failed.
    if !path.is_empty() && parser.finish().is_ok() {
        return Err(Stop::NoRecords(0));
    }
    while parser.finish().is_err() {
        each_of(&mut parser, &mut |parser, peek| {
            descend(parser, peek, path, visit)
        })?;
    }
    Ok(())
}

type Step<'a, 'j> = dyn FnMut(&mut Jiter<'j>, Peek) -> Result<(), Stop> + 'a;

/// Steps to each item if the next value is an array, and to the value itself if not.
fn each_of<'j>(parser: &mut Jiter<'j>, step: &mut Step<'_, 'j>) -> Result<(), Stop> {
    let peek = parser.peek()?;
    if peek != Peek::Array {
        return step(parser, peek);
    }
    let mut next = parser.known_array()?;
    while let Some(peek) = next {
        step(parser, peek)?;
        next = parser.array_step()?;
    }
    Ok(())
}

fn descend(
    parser: &mut Jiter<'_>,
    peek: Peek,
    path: &[String],
    visit: &mut Visit<'_>,
) -> Result<(), Stop> {
    let start = parser.current_index();
    let Some((wanted, rest)) = path.split_first() else {
        parser.known_skip(peek)?;
        return visit(start, parser.slice_to_current(start));
    };
    let mut is_found = false;
    let mut key = if peek == Peek::Object {
        parser.known_object()?
    } else {
        parser.known_skip(peek).map(|()| None)?
    };
    while let Some(name) = key {
        if name == wanted && matches!(parser.peek()?, Peek::Object | Peek::Array) {
            is_found = true;
            each_of(parser, &mut |parser, peek| {
                descend(parser, peek, rest, visit)
            })?;
        } else {
            parser.next_skip()?;
        }
        key = parser.next_key()?;
    }
    if is_found {
        Ok(())
    } else {
        Err(Stop::NoRecords(start))
    }
}
