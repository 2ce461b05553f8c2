//! Joins `framing` to `admit` for an import: it cuts the input into records, and has each judged.

use std::io::Read;

use super::ImportFailure;
use crate::admit::import::{ImportError, ImportInProgress, Imported};
use crate::admit::{AdmittedRows, RawLine};
use crate::framing::{
    DecodedLine, DocumentDecoder, DocumentError, FrameDecoder, Framing, Input, RawText,
};
use crate::policy::KeyPath;

/// Rows are handed on whenever they reach this size, so memory doesn't grow with the input.
const BATCH_BYTES: usize = 8 << 20;

/// Takes some of an import's rows, which must not be stored unless the whole import succeeds.
pub type KeepRows<'a> = dyn FnMut(Vec<AdmittedRows>) -> Result<(), ImportFailure> + 'a;

/// Admits every record of `input`, which may be gzipped.
pub fn admit_all(
    mut import: ImportInProgress<'_>,
    input: impl Read,
    keep: &mut KeepRows<'_>,
) -> Result<Imported, ImportFailure> {
    let mut input = Input::open(input).map_err(ImportError::from)?;
    if Framing::detect(input.first_line()) == Framing::Cri {
        return Err(ImportError::Framed.into());
    }

    match import.records_path().cloned() {
        Some(path) => admit_documents(&mut import, &mut input, path, keep)?,
        None => admit_lines(&mut import, &mut input, keep)?,
    }

    let (imported, last_rows) = import.finish()?;
    keep(last_rows)?;
    Ok(imported)
}

fn admit_documents(
    import: &mut ImportInProgress<'_>,
    input: &mut Input<'_>,
    path: KeyPath,
    keep: &mut KeepRows<'_>,
) -> Result<(), ImportFailure> {
    let mut decoder = DocumentDecoder::new(path.0.clone(), import.longest_record());
    let error = loop {
        match input.next_item(&mut decoder) {
            Ok(Some(record)) => admit_one(import, record.text, record.line, keep)?,
            Ok(None) => return Ok(()),
            Err(DocumentError::Malformed { line }) => break import.malformed_at(line),
            Err(DocumentError::NoRecords { line }) => break ImportError::NoRecords { line, path },
            Err(DocumentError::Read(error)) => break error.into(),
        }
    };
    Err(error.into())
}

fn admit_lines(
    import: &mut ImportInProgress<'_>,
    input: &mut Input<'_>,
    keep: &mut KeepRows<'_>,
) -> Result<(), ImportFailure> {
    let mut decoder = FrameDecoder::new(Framing::JsonLines, import.longest_record());
    let mut number = 0;
    while let Some(line) = input.next_item(&mut decoder).map_err(ImportError::from)? {
        number += 1;
        match line {
            DecodedLine::Frame(text) if text.as_bytes().trim_ascii().is_empty() => {}
            DecodedLine::Frame(text) | DecodedLine::Unframed(text) => {
                admit_one(import, Some(text), number, keep)?;
            }
            DecodedLine::TooLong => admit_one(import, None, number, keep)?,
        }
    }
    Ok(())
}

fn admit_one(
    import: &mut ImportInProgress<'_>,
    record: Option<RawText>,
    line: u64,
    keep: &mut KeepRows<'_>,
) -> Result<(), ImportFailure> {
    let record = record.as_ref().map(|text| RawLine::new(text.as_bytes()));
    import.add(record, line)?;

    // Measuring the rows takes a look at every column, so it is not done for each record.
    if import.record_count().is_multiple_of(64) && import.pending_bytes() >= BATCH_BYTES {
        keep(import.take_rows())?;
    }
    Ok(())
}
