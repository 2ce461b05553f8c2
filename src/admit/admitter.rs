//! The front of admission. It owns the parts and passes each call on to one of them.
//!
//! A caller asks the [`Prefilter`] whether a line is worth parsing, and then calls
//! [`Admitter::admit`]. The [`Judge`] gives the verdict. A record goes to its schema's
//! [`RowBuffer`], and a rejection to [`OwnRows`]. The rows wait there until
//! [`Admitter::take_rows`].

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexSet;
use jiff::Timestamp;

use super::day_rows::{AdmittedRows, WriterStamp};
use super::fast::needles::Quoting;
use super::fast::prefilter::Prefilter;
use super::fast::scan::Scan;
use super::gate::GateId;
use super::judge::{Judge, Judgement};
use super::own_rows::OwnRows;
use super::pseudonym::PseudonymKey;
use super::raw_line::RawLine;
use super::row_buffer::RowBuffer;
use super::schema::{CompiledSchema, NeedsPseudonymKey, RejectionNames};
use super::verdict::{LineVerdict, Rejection, RejectionReason};
use super::violations::Violations;
use crate::policy::{Policy, Schema, Settings};
use crate::provenance::{Gap, LogId, Place, Tally};

/// Each day that is open in a table costs its column builders, and later an object.
const MAX_OPEN_DAYS: usize = 64;
/// Each gate copies the strings that it parses, and keeps that room only for lines up to this long.
const LONGEST_USUAL_LINE: usize = 64 << 10;

/// Admits lines under one policy, and holds their rows until they are taken.
pub struct Admitter {
    /// The policy's schemas. Verdicts and violations name a schema by its index here.
    schemas: Vec<CompiledSchema>,
    /// Each gate's schemas. A [`GateId`] is an index here, in the prefilter and in the judge.
    gates: IndexSet<Vec<usize>>,
    prefilter: Prefilter,
    judge: Judge,
    /// One for each of `schemas`, in the same order.
    rows: Vec<RowBuffer>,
    own_rows: OwnRows,
    violations: Violations,
    stamp: WriterStamp,
}

/// Setting up.
impl Admitter {
    /// `key` is needed only if a field of the policy is stored as a pseudonym.
    pub fn new(
        policy: &Policy,
        settings: &Settings,
        key: Option<&PseudonymKey>,
    ) -> Result<Self, NeedsPseudonymKey> {
        let mut admitter = Self::for_own_rows(policy, settings);
        for schema in policy.schemas.values() {
            let schema = Arc::new(schema.clone());
            admitter.rows.push(RowBuffer::new(schema.clone()));
            admitter.schemas.push(CompiledSchema::new(schema, key)?);
        }
        Ok(admitter)
    }

    /// An admitter with no schemas. An archiver admits no lines, but records rejections and gaps.
    pub fn for_own_rows(policy: &Policy, settings: &Settings) -> Self {
        Self {
            schemas: Vec::new(),
            gates: IndexSet::new(),
            prefilter: Prefilter::new(settings.max_line),
            judge: Judge::new(settings.max_line, settings.max_depth),
            rows: Vec::new(),
            own_rows: OwnRows::new(policy),
            violations: Violations::default(),
            stamp: WriterStamp {
                node: settings.node.clone(),
                policy: policy.digest().to_string(),
            },
        }
    }

    /// Sets the `sink_node` of the rows that are taken from now on.
    pub fn set_node(&mut self, node: &str) {
        self.stamp.node = node.to_owned();
    }

    /// Fills [`Violations::unknown_names`], which is content. Only a dry run may call this, and
    /// only when its operator asks. Nothing here enforces that, so check every caller. It affects
    /// the gates that are made after it.
    pub fn reveal_unknown_keys(&mut self) {
        self.judge.reveal_unknown_keys();
    }

    /// The gate for a source that admits these schemas, which are tried in this order. Names that
    /// the policy doesn't have are left out.
    pub fn gate(&mut self, admit: &[String]) -> GateId {
        let indexes: Vec<usize> = admit
            .iter()
            .filter_map(|name| self.index_of(name))
            .collect();
        if let Some(gate) = self.gates.get_index_of(&indexes) {
            return GateId(gate);
        }

        let schemas = indexes.iter().map(|index| &*self.schemas[*index].schema);
        self.prefilter.add_gate(schemas);
        self.judge.add_gate(&indexes, &self.schemas);
        let (gate, _) = self.gates.insert_full(indexes);
        GateId(gate)
    }
}

/// Passing over noise without parsing it.
impl Admitter {
    /// False only if `line`, which is a part of `buffer`, is surely noise.
    #[inline]
    pub fn may_be_record_in(
        &self,
        gate: GateId,
        scan: &mut Scan,
        buffer: RawLine<'_>,
        line: Range<usize>,
    ) -> bool {
        self.prefilter.may_be_record_in(gate, scan, buffer, line)
    }

    /// As [`Self::may_be_record_in`], for a line that is in no buffer with others.
    pub fn may_be_whole_record(&self, gate: GateId, line: RawLine<'_>) -> bool {
        self.prefilter.may_be_record(gate, line, Quoting::AsPrinted)
    }

    /// As [`Self::may_be_whole_record`], for a line that is still inside a JSON string.
    pub fn may_be_quoted_record(&self, gate: GateId, quoted: RawLine<'_>) -> bool {
        self.prefilter
            .may_be_record(gate, quoted, Quoting::InJsonString)
    }

    /// A line of `buffer` that lies wholly between `from` and the returned offset is surely noise,
    /// unless it is too long.
    #[inline]
    pub fn next_hit(
        &self,
        gate: GateId,
        scan: &mut Scan,
        buffer: RawLine<'_>,
        from: usize,
    ) -> usize {
        self.prefilter.next_hit(gate, scan, buffer, from)
    }

    /// A line with more bytes than this is rejected, whatever it holds.
    #[inline]
    pub fn max_line(&self) -> usize {
        self.judge.max_line()
    }
}

/// Making rows.
impl Admitter {
    /// Gives a line its verdict, and its row or its rejection.
    pub fn admit(&mut self, gate: GateId, line: RawLine<'_>, place: Place<'_>) -> LineVerdict {
        let verdict = self.judge_and_add(gate, line, place);
        if line.bytes().len() > LONGEST_USUAL_LINE {
            self.judge.release_strings(gate);
        }
        verdict
    }

    #[inline(always)]
    fn judge_and_add(&mut self, gate: GateId, line: RawLine<'_>, place: Place<'_>) -> LineVerdict {
        let violations = &mut self.violations;
        let rejection = match self.judge.judge(gate, line, &self.schemas, violations) {
            Judgement::Noise => return LineVerdict::Noise,
            Judgement::Accepted(record) => {
                let rows = &mut self.rows[record.schema_index()];
                return rows.add_record(&record, place, violations);
            }
            Judgement::Rejected(rejection) => rejection,
        };
        self.add_rejection(rejection, place)
    }

    /// Rejects a line that the caller can't pass whole to [`Self::admit`].
    pub fn reject(&mut self, reason: RejectionReason, place: Place<'_>) -> LineVerdict {
        self.add_rejection(Rejection::of_line(reason), place)
    }

    fn add_rejection(&mut self, rejection: Rejection, place: Place<'_>) -> LineVerdict {
        self.violations.count_rejection(rejection);
        self.own_rows.add_rejection(rejection, place);
        LineVerdict::Rejected(rejection)
    }

    /// Adds a row to the gaps table. `offset` is how far `log` had been read.
    pub fn add_gap(&mut self, log: &Arc<LogId>, offset: u64, gap: &Gap) {
        self.violations.count_gap(gap.reason);
        self.own_rows.add_gap(log, offset, gap);
    }

    /// The memory that the waiting rows need, or `usize::MAX` if they must be taken now.
    pub fn pending_bytes(&self) -> usize {
        let open_days: usize = self.rows.iter().map(RowBuffer::open_days).sum();
        if open_days + self.own_rows.open_days() > MAX_OPEN_DAYS {
            return usize::MAX;
        }

        let bytes: usize = self.rows.iter().map(RowBuffer::bytes).sum();
        bytes + self.own_rows.bytes()
    }

    /// Every row since the last call: the schemas' tables, then rejections, then gaps.
    pub fn take_rows(&mut self) -> Vec<AdmittedRows> {
        let mut batches = Vec::new();
        for rows in &mut self.rows {
            batches.extend(rows.take(&self.stamp));
        }
        batches.extend(self.own_rows.take(&self.schemas, &self.stamp));
        batches
    }

    /// The rows of one schema's table since they were last taken.
    pub(super) fn take_rows_of(&mut self, schema: usize) -> Vec<AdmittedRows> {
        self.rows[schema].take(&self.stamp)
    }

    /// Lets rejections have a row each again. Call it right after [`Self::take_rows`].
    pub fn end_period(&mut self) {
        self.own_rows.end_period();
    }
}

/// Saying what happened, in the policy's words.
impl Admitter {
    /// Counts a line under its verdict.
    #[inline]
    pub fn count(&self, verdict: LineVerdict, time: Timestamp, tally: &mut Tally) {
        tally.lines += 1;
        match verdict {
            LineVerdict::Noise => tally.noise += 1,
            LineVerdict::Admitted { schema, clean } => {
                tally.add_row(&self.schemas[schema].table, clean);
                tally.last_row = Some(time);
            }
            LineVerdict::Rejected(Rejection { schema, .. }) => {
                let table = schema.map(|schema| self.schemas[schema].table.as_str());
                tally.add_rejection(table, time);
            }
        }
    }

    /// What was withheld or rejected since the last call.
    pub fn take_violations(&mut self) -> Violations {
        std::mem::take(&mut self.violations)
    }

    /// The schema that a verdict or a violation names by its index.
    pub fn schema(&self, index: usize) -> &Schema {
        &self.schemas[index].schema
    }

    /// The index of the schema with this name, if the policy has one.
    pub(super) fn index_of(&self, name: &str) -> Option<usize> {
        self.schemas
            .iter()
            .position(|compiled| compiled.schema.name == name)
    }

    /// A field or a forbidden key, as the policy names it.
    pub fn field_name(&self, schema: usize, field: usize) -> &str {
        self.schemas[schema].name_of(field)
    }

    /// The names of a rejection's schema and field.
    pub fn names_in(&self, rejection: Rejection) -> RejectionNames<'_> {
        CompiledSchema::names_in(&self.schemas, rejection)
    }

    /// As in "a shop.refund.v1 line (missing_field: time): a required field is absent or null".
    pub fn describe(&self, rejection: Rejection) -> String {
        let names = self.names_in(rejection);
        rejection.reason.describe(names.schema, names.field)
    }
}
