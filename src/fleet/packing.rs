//! Divides one sealed batch among numbered batches that each fit in a Kafka message.
//!
//! The rows come first, and the report last. The result depends only on the sealed batch and its
//! chain, so a batch that is sent again has the same number and the same rows.

use bytes::Bytes;
use prost::Message;

use super::envelope::{Batch, Rows};
use crate::format::chain::Chain;
use crate::format::encode::seal_within;
use crate::format::manifest::Report;
use crate::format::rowset::decode;
use crate::format::signed::FORMAT;
use crate::spool::SpoolError;

/// The size to aim at for one object or one part of a report. It leaves room for the other fields
/// of a batch.
pub fn max_part_bytes(message_bytes: usize) -> usize {
    message_bytes / 5 * 4
}

/// Fills one batch after another.
pub struct BatchPacker {
    /// What all the batches have in common, with the number of the first.
    template: Batch,
    message_bytes: usize,
    batches: Vec<Batch>,
}

impl BatchPacker {
    /// Begins at the chain's next number, for the sealed batch that has this report.
    pub fn new(chain: &Chain, report: &Report, message_bytes: usize) -> Self {
        let template = Batch {
            format: FORMAT,
            writer: chain.writer.to_string(),
            sequence: chain.sequence.0,
            node: report.node.clone(),
            sealed: report.sealed.as_microsecond(),
            policy: report.policy.bytes().to_vec().into(),
            ..Batch::default()
        };
        Self {
            template,
            message_bytes,
            batches: Vec::new(),
        }
    }

    /// Adds a Parquet file with rows of `table`.
    pub fn add_object(&mut self, table: &str, parquet: Bytes) -> Result<(), SpoolError> {
        if parquet.len() <= self.message_bytes {
            self.add_rows(table, parquet);
            return Ok(());
        }

        // The object was sealed for direct upload, before this agent was moved to Kafka.
        let max_bytes = max_part_bytes(self.message_bytes) as u64;
        let rows = decode(parquet).map_err(|_| SpoolError::Encoding)?;
        let parts = seal_within(table, &rows, max_bytes).map_err(|_| SpoolError::Encoding)?;
        for part in parts {
            self.add_rows(table, part.bytes);
        }
        Ok(())
    }

    /// Adds the report, and gives the batches in order.
    pub fn finish(mut self, mut report: Report) -> Vec<Batch> {
        report.writer = self.template.writer.as_str().into();
        for part in report_parts(report, max_part_bytes(self.message_bytes)) {
            let batch = self.batch_with_room(part.len());
            batch.report = part.into();
        }
        self.batches
    }

    fn add_rows(&mut self, table: &str, parquet: Bytes) {
        let rows = Rows {
            table: table.to_owned(),
            parquet,
        };
        let batch = self.batch_with_room(rows.encoded_len());
        batch.rows.push(rows);
    }

    /// The last batch if it can take `bytes` more, and otherwise a new one. A batch holds at most
    /// one report, which closes it.
    fn batch_with_room(&mut self, bytes: usize) -> &mut Batch {
        let has_room = self.batches.last().is_some_and(|last| {
            last.report.is_empty() && last.encoded_len() + bytes <= self.message_bytes
        });
        if !has_room {
            let mut batch = self.template.clone();
            batch.sequence += self.batches.len() as u64;
            self.batches.push(batch);
        }
        self.batches.last_mut().expect("there is a batch by now")
    }
}

/// The report as JSON, in as many parts as its sources need. Only the first part has the pauses.
fn report_parts(mut report: Report, max_bytes: usize) -> Vec<Vec<u8>> {
    let json = serde_json::to_vec(&report).expect("a report has only string keys");
    if json.len() <= max_bytes || report.sources.len() < 2 {
        return vec![json];
    }

    let later_sources = report.sources.split_off(report.sources.len() / 2);
    let second_half = Report {
        sources: later_sources,
        pauses: Vec::new(),
        ..report.clone()
    };

    let mut parts = report_parts(report, max_bytes);
    parts.extend(report_parts(second_half, max_bytes));
    parts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::Digest;
    use crate::format::ids::Sequence;
    use crate::provenance::{Origin, Tally};

    const MESSAGE_BYTES: usize = 2000;

    fn report(sources: usize) -> Report {
        let time = "2027-01-01T00:00:00Z";
        let json = serde_json::json!({
            "kind": "data", "writer": "", "node": "n", "since": time, "sealed": time,
            "next_due": null, "policy": Digest::of(b""), "pauses": [],
            "sources": vec![Tally::new(Origin::Node, Vec::new()); sources],
        });
        serde_json::from_str(&json.to_string()).unwrap()
    }

    #[test]
    fn batches_are_filled_in_order_and_numbered_from_the_chains_next() {
        let mut chain = Chain::new("n", "kafka:audit", "owner");
        chain.sequence = Sequence(7);
        let mut packer = BatchPacker::new(&chain, &report(0), MESSAGE_BYTES);

        for _ in 0..3 {
            packer.add_object("t", vec![0; 800].into()).unwrap();
        }
        let batches = packer.finish(report(0));

        let [first, second] = &batches[..] else {
            panic!("{} batches", batches.len());
        };
        assert_eq!((first.sequence, first.rows.len()), (7, 2));
        assert_eq!((second.sequence, second.rows.len()), (8, 1));
        assert!(first.report.is_empty() && !second.report.is_empty());
    }

    #[test]
    fn a_large_report_is_divided_and_keeps_every_source() {
        let chain = Chain::new("n", "kafka:audit", "owner");
        let packer = BatchPacker::new(&chain, &report(100), MESSAGE_BYTES);

        let mut sources = 0;
        for batch in packer.finish(report(100)) {
            let part: Report = serde_json::from_slice(&batch.report).unwrap();
            assert!(batch.encoded_len() <= MESSAGE_BYTES);
            assert_eq!(part.writer, chain.writer);
            sources += part.sources.len();
        }
        assert_eq!(sources, 100);
    }
}
