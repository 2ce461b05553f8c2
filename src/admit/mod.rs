//! Bytes in, Arrow out: the only way from what a pod printed to anything that is stored or shown.
//!
//! A line goes through `scan` (surely noise?), `record` (where are the known keys?), `gate` (which schema?) and
//! `column`, which appends a value only if `value` passes it. Every name that leaves comes from the policy, and
//! every reason from `verdict`. Nothing here does I/O or logs.

mod column;
mod credential;
mod gate;
pub mod import;
mod json;
mod nulls;
mod pseudonym;
mod recheck;
mod record;
mod scan;
mod strings;
mod table;
mod value;
mod verdict;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;

use self::column::{Check, Column, Item};
use self::gate::{Gate, Rule};
pub use self::pseudonym::{PseudonymKey, ShortKey};
pub use self::recheck::{Recheck, columns_of};
use self::record::Record;
pub use self::scan::Scan;
pub use self::table::AdmittedRows;
use self::table::{Stamp, Table, int};
pub use self::value::{duration, timestamp};
pub use self::verdict::{Fault, LineVerdict, Reason, Rejection};
use crate::policy::{OnViolation, Policy, Schema, Settings};
use crate::provenance::{Gap, GapReason, LogId, Place, Tally};

/// Within one manifest, rejections after this many are folded into counted rows.
const SINGLE_REJECTIONS: usize = 64;
/// Each table and day that is open costs its builders, and later an object.
const MAX_OPEN_TABLES: usize = 64;
const MAX_UNKNOWN_NAMES: usize = 1000;

/// What a pod printed. It has no `Debug`, `Display` or `Serialize`, and only this module can look inside.
#[derive(Clone, Copy)]
pub struct RawLine<'a>(&'a [u8]);

impl<'a> RawLine<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Whether it is one whole JSON object, which no further byte could complete.
    pub fn is_whole_object(self) -> bool {
        let mut parser = jiter::Jiter::new(crate::text::bytes_without_bom(self.0));
        parser
            .peek()
            .is_ok_and(|first| first == jiter::Peek::Object)
            && parser.next_skip().is_ok()
            && parser.finish().is_ok()
    }
}

/// The schemas admitted from one source, in order.
#[derive(Clone, Copy, PartialEq)]
pub struct GateId(usize);

#[derive(Debug, thiserror::Error)]
#[error("{schema} stores {field} as a pseudonym, which needs a key; give --pseudonym-key FILE")]
pub struct NeedsPseudonymKey {
    schema: String,
    field: String,
}

/// What was withheld or refused, and why.
#[derive(Default)]
pub struct Violations {
    /// By schema, and by a place among its fields followed by its forbidden keys.
    pub withheld: BTreeMap<(usize, usize, Fault), u64>,
    /// Undeclared keys, by schema.
    pub unknown: BTreeMap<usize, u64>,
    pub rejected: BTreeMap<Rejection, u64>,
    pub gaps: BTreeMap<GapReason, u64>,
    /// These are content. Empty unless [`Admitter::reveal_unknown_keys`] was called.
    pub unknown_names: BTreeMap<(usize, String), u64>,
}

struct Compiled {
    schema: Schema,
    table: String,
    checks: Vec<Check>,
    /// The fields whose failure costs the record.
    guarded: Vec<usize>,
    /// Its fields, then its forbidden keys.
    names: Vec<String>,
    open: Open,
}

/// A schema's rows that have not been taken.
#[derive(Default)]
struct Open {
    /// By days since 1970.
    days: Vec<(i64, Table)>,
    /// What its columns last grew to.
    sizes: Vec<[usize; 3]>,
}

/// Rejections of one kind from one file.
struct Fold {
    first: (u64, Timestamp),
    last_offset: u64,
    count: u64,
}

pub struct Admitter {
    /// The policy's schemas, then the rejections and gaps tables.
    schemas: Vec<Compiled>,
    gates: IndexMap<Vec<usize>, Gate>,
    stamp: Stamp,
    max_line: usize,
    max_depth: usize,
    /// The last number sets apart rejections that get a row each.
    folds: IndexMap<(Arc<LogId>, Rejection, usize), Fold, foldhash::fast::RandomState>,
    single_rejections_left: usize,
    forbidden: Vec<usize>,
    drift: Violations,
    reveals_unknown_keys: bool,
}

impl Admitter {
    pub fn new(
        policy: &Policy,
        settings: &Settings,
        key: Option<&PseudonymKey>,
    ) -> Result<Self, NeedsPseudonymKey> {
        let schemas = policy
            .schemas
            .values()
            .cloned()
            .chain(policy.built_in_tables());
        Ok(Self {
            schemas: schemas
                .map(|schema| Compiled::new(schema, key))
                .collect::<Result<_, _>>()?,
            gates: IndexMap::new(),
            stamp: Stamp {
                node: settings.node.clone(),
                policy: policy.digest().to_string(),
            },
            max_line: settings.max_line,
            max_depth: settings.max_depth,
            folds: IndexMap::default(),
            single_rejections_left: SINGLE_REJECTIONS,
            forbidden: Vec::new(),
            drift: Violations::default(),
            reveals_unknown_keys: false,
        })
    }

    /// For an archiver, which admits no lines but records rejections and gaps.
    pub fn for_own_rows(policy: &Policy, settings: &Settings) -> Self {
        let bare = Policy {
            schemas: BTreeMap::new(),
            ..policy.clone()
        };
        let mut admitter =
            Self::new(&bare, settings, None).expect("only a schema can have a pseudonym");
        admitter.stamp.policy = policy.digest().to_string();
        admitter
    }

    /// The `sink_node` of the rows that are taken from now on.
    pub fn set_node(&mut self, node: &str) {
        self.stamp.node = node.to_owned();
    }

    /// For a dry run, and only when its operator asks. Call it before making any gate.
    pub fn reveal_unknown_keys(&mut self) {
        self.reveals_unknown_keys = true;
    }

    /// Names that the policy doesn't have are left out.
    pub fn gate(&mut self, admit: &[String]) -> GateId {
        let position = |name: &String| {
            self.schemas[..self.schemas.len() - 2]
                .iter()
                .position(|each| each.schema.name == *name)
        };
        let entry = self
            .gates
            .entry(admit.iter().filter_map(position).collect());
        let id = GateId(entry.index());
        entry.or_insert_with_key(|indexes| {
            let mut gate = Gate::new(
                &indexes
                    .iter()
                    .map(|i| (*i, &self.schemas[*i].schema))
                    .collect::<Vec<_>>(),
            );
            gate.record.stranger_names = self.reveals_unknown_keys.then(Vec::new);
            gate
        });
        id
    }

    /// False only if `line`, a part of `buffer`, is surely noise.
    #[inline]
    pub fn may_matter(
        &self,
        gate: GateId,
        scan: &mut Scan,
        buffer: RawLine<'_>,
        line: Range<usize>,
    ) -> bool {
        line.len() > self.max_line || scan.hits(&self.gates[gate.0].needles, buffer, line)
    }

    /// A line of `buffer` that lies wholly between `from` and this is surely noise, unless it is too long.
    #[inline]
    pub fn next_hit(
        &self,
        gate: GateId,
        scan: &mut Scan,
        buffer: RawLine<'_>,
        from: usize,
    ) -> usize {
        scan.next_hit(&self.gates[gate.0].needles, buffer, from)
    }

    /// As [`Self::may_matter`], for a line that is in no buffer with others.
    pub fn may_matter_alone(&self, gate: GateId, line: RawLine<'_>) -> bool {
        line.0.len() > self.max_line || self.gates[gate.0].needles.any_in(line.0)
    }

    /// As [`Self::may_matter_alone`], for a line that is still inside a JSON string.
    pub fn may_matter_quoted(&self, gate: GateId, quoted: RawLine<'_>) -> bool {
        quoted.0.len() > self.max_line || self.gates[gate.0].needles.any_in_quoted(quoted.0)
    }

    pub fn max_line(&self) -> usize {
        self.max_line
    }

    /// Gives a line its verdict, and its row or rejection.
    pub fn admit(&mut self, gate: GateId, line: RawLine<'_>, place: Place<'_>) -> LineVerdict {
        if line.0.len() > self.max_line {
            return self.reject(Reason::TooLong, place);
        }
        self.judge(gate, line.0, place)
            .unwrap_or_else(|rejection| self.refuse(rejection, place))
    }

    /// For a line that can't be shown whole.
    pub fn reject(&mut self, reason: Reason, place: Place<'_>) -> LineVerdict {
        self.refuse(
            Rejection {
                reason,
                schema: None,
                field: None,
            },
            place,
        )
    }

    fn judge(
        &mut self,
        gate: GateId,
        line: &[u8],
        place: Place<'_>,
    ) -> Result<LineVerdict, Rejection> {
        let gate = &mut self.gates[gate.0];
        let mut line = crate::text::bytes_without_bom(line);
        let mut is_well_formed = gate.record.parse(line, self.max_depth);
        let repaired = if is_well_formed {
            None
        } else {
            json::without_lone_surrogates(line)
        };
        if let Some(repaired) = &repaired {
            line = repaired;
            is_well_formed = gate.record.parse(line, self.max_depth);
        }
        let Some(rule) = gate.select(line, is_well_formed, self.max_depth)? else {
            return Ok(LineVerdict::Noise);
        };
        let (schema, record) = (rule.schema, &gate.record);
        let unknown = rule.strays(record, line, &mut self.forbidden);
        if unknown > 0 {
            self.drift
                .note_unknown(schema, unknown, rule.unknown_names(record));
        }
        let compiled = &mut self.schemas[schema];
        compiled.guard(rule, record, line, &self.forbidden, unknown)?;

        let table = compiled.open.table(&compiled.schema, place);
        let (mut withheld, is_closed) = (
            Vec::new(),
            compiled.schema.on_violation == OnViolation::Reject,
        );
        let mut withhold = |name: usize, fault| {
            *self
                .drift
                .withheld
                .entry((schema, name, fault))
                .or_default() += 1;
            withheld.push(Item::Text(compiled.names[name].as_str().into()));
        };
        for (index, ((column, check), key)) in table
            .columns
            .iter_mut()
            .zip(&compiled.checks)
            .zip(&rule.fields)
            .enumerate()
        {
            if let Err(fault) = column.push(
                check,
                record.field(*key, line),
                is_closed || check.field.required,
            ) {
                withhold(index, fault);
            }
        }
        self.forbidden
            .iter()
            .for_each(|index| withhold(compiled.checks.len() + index, Fault::Forbidden));
        table.end_row(place, &withheld, unknown);
        Ok(LineVerdict::Admitted {
            schema,
            clean: withheld.is_empty() && unknown == 0,
        })
    }

    fn refuse(&mut self, rejection: Rejection, place: Place<'_>) -> LineVerdict {
        *self.drift.rejected.entry(rejection).or_default() += 1;
        let key = (place.log.clone(), rejection, self.single_rejections_left);
        self.single_rejections_left = self.single_rejections_left.saturating_sub(1);
        let fold = self.folds.entry(key).or_insert(Fold {
            first: (place.offset, place.time),
            last_offset: 0,
            count: 0,
        });
        (fold.last_offset, fold.count) = (place.offset, fold.count + 1);
        LineVerdict::Rejected(rejection)
    }

    /// Adds a row to the gaps table. `offset` is how far `log` had been read.
    pub fn gap(&mut self, log: &Arc<LogId>, offset: u64, gap: &Gap) {
        *self.drift.gaps.entry(gap.reason).or_default() += 1;
        let time = |time: Timestamp| int(time.as_microsecond());
        let values = [
            Some(Item::Text(gap.reason.to_string().into())),
            gap.from.map(time),
            Some(time(gap.to)),
        ];
        self.add_own_row(
            self.schemas.len() - 1,
            Place {
                log,
                offset,
                time: gap.to,
            },
            values,
        );
    }

    fn add_own_row<const N: usize>(
        &mut self,
        table: usize,
        place: Place<'_>,
        values: [Option<Item<'_>>; N],
    ) {
        let compiled = &mut self.schemas[table];
        let table = compiled.open.table(&compiled.schema, place);
        for (column, value) in table.columns.iter_mut().zip(values) {
            match value {
                Some(item) => column.push_items(&[item]),
                None => column.push_null(),
            }
        }
        table.end_row(place, &[], 0);
    }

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
            LineVerdict::Rejected(rejection) => {
                tally.add_rejection(
                    rejection
                        .schema
                        .map(|schema| self.schemas[schema].table.as_str()),
                    time,
                );
            }
        }
    }

    /// The memory that rows not yet taken need, or `usize::MAX` if they must be taken now.
    pub fn pending_bytes(&self) -> usize {
        let open = || self.schemas.iter().flat_map(|each| &each.open.days);
        if open().count() > MAX_OPEN_TABLES {
            return usize::MAX;
        }
        open().map(|(_, table)| table.bytes()).sum::<usize>() + 128 * self.folds.len()
    }

    /// Every row since the last call.
    pub fn take(&mut self) -> Vec<AdmittedRows> {
        for ((log, rejection, _), fold) in std::mem::take(&mut self.folds) {
            let (schema, field) = self.names_in(rejection);
            let text = |text: &str| Item::Text(text.to_owned().into());
            let (count, last) = (
                Some(int(fold.count as i64)),
                Some(int(fold.last_offset as i64)),
            );
            let values = [
                Some(text(&rejection.reason.to_string())),
                schema.map(text),
                field.map(text),
                count,
                last,
            ];
            self.add_own_row(
                self.schemas.len() - 2,
                Place {
                    log: &log,
                    offset: fold.first.0,
                    time: fold.first.1,
                },
                values,
            );
        }
        let mut batches = Vec::new();
        for Compiled {
            schema,
            table,
            open,
            ..
        } in &mut self.schemas
        {
            open.sizes = open
                .days
                .last()
                .into_iter()
                .flat_map(|(_, rows)| &rows.columns)
                .map(Column::size)
                .collect();
            batches.extend(
                open.days
                    .drain(..)
                    .map(|(_, rows)| rows.finish(table, &schema.fields, &self.stamp)),
            );
        }
        batches
    }

    /// Lets rejections have a row each again. Call it right after [`Self::take`].
    pub fn end_period(&mut self) {
        self.single_rejections_left = SINGLE_REJECTIONS;
    }

    /// What drifted since the last call.
    pub fn take_drift(&mut self) -> Violations {
        std::mem::take(&mut self.drift)
    }

    pub fn schema(&self, index: usize) -> &Schema {
        &self.schemas[index].schema
    }

    /// A field or forbidden key, as the policy names it.
    pub fn name(&self, schema: usize, field: usize) -> &str {
        &self.schemas[schema].names[field]
    }

    /// As in "a shop.refund.v1 line (missing_field: time): a required field is absent or null".
    pub fn describe(&self, rejection: Rejection) -> String {
        let (schema, field) = self.names_in(rejection);
        let (schema, field) = (
            schema.map(|name| format!("{name} ")),
            field.map(|name| format!(": {name}")),
        );
        let (reason, why) = (rejection.reason, rejection.reason.explanation());
        format!(
            "a {}line ({reason}{}): {why}",
            schema.unwrap_or_default(),
            field.unwrap_or_default()
        )
    }

    /// The schema and field of a rejection.
    pub fn names_in(&self, rejection: Rejection) -> (Option<&str>, Option<&str>) {
        let field = rejection
            .schema
            .zip(rejection.field)
            .map(|(schema, field)| self.name(schema, field));
        (
            rejection
                .schema
                .map(|schema| self.schema(schema).name.as_str()),
            field,
        )
    }
}

impl Compiled {
    fn new(schema: Schema, key: Option<&PseudonymKey>) -> Result<Self, NeedsPseudonymKey> {
        let checks = schema.fields.iter().map(|field| {
            Check::new(field, key).ok_or_else(|| NeedsPseudonymKey {
                schema: schema.name.clone(),
                field: field.name.clone(),
            })
        });
        let names = schema
            .fields
            .iter()
            .map(|field| field.name.clone())
            .chain(schema.forbid.iter().map(|k| k.to_string()));
        let (checks, names) = (checks.collect::<Result<_, _>>()?, names.collect());
        let guarded = (0..schema.fields.len())
            .filter(|index| {
                schema.on_violation == OnViolation::Reject || schema.fields[*index].required
            })
            .collect();
        Ok(Self {
            table: schema.table(),
            checks,
            guarded,
            names,
            open: Open::default(),
            schema,
        })
    }

    /// Finds what costs the whole record, before any of it is appended.
    fn guard(
        &self,
        rule: &Rule,
        record: &Record,
        line: &[u8],
        forbidden: &[usize],
        unknown: u32,
    ) -> Result<(), Rejection> {
        let reject = |reason, field| {
            Err(Rejection {
                reason,
                schema: Some(rule.schema),
                field,
            })
        };
        let is_closed = self.schema.on_violation == OnViolation::Reject;
        for (index, check) in self
            .guarded
            .iter()
            .map(|index| (*index, &self.checks[*index]))
        {
            match record.field(rule.fields[index], line) {
                None if check.field.required => return reject(Reason::MissingField, Some(index)),
                Some(value) if check.pass(value).is_err() => {
                    return reject(Reason::InvalidField, Some(index));
                }
                _ => {}
            }
        }
        match forbidden.first() {
            Some(index) if is_closed => {
                reject(Reason::ForbiddenKey, Some(self.checks.len() + index))
            }
            None if is_closed && unknown > 0 => reject(Reason::UnknownKey, None),
            _ => Ok(()),
        }
    }
}

impl Open {
    fn table(&mut self, schema: &Schema, place: Place<'_>) -> &mut Table {
        let day = place.time.as_second().div_euclid(86_400);
        let index = self
            .days
            .iter()
            .rposition(|(open, _)| *open == day)
            .unwrap_or_else(|| {
                self.days.push((
                    day,
                    Table::new(&schema.fields, place, std::mem::take(&mut self.sizes)),
                ));
                self.days.len() - 1
            });
        &mut self.days[index].1
    }
}

impl Violations {
    fn note_unknown(&mut self, schema: usize, count: u32, names: Vec<String>) {
        *self.unknown.entry(schema).or_default() += u64::from(count);
        for name in names {
            let key = (schema, name.chars().take(128).collect());
            if self.unknown_names.len() < MAX_UNKNOWN_NAMES || self.unknown_names.contains_key(&key)
            {
                *self.unknown_names.entry(key).or_default() += 1;
            }
        }
    }
}
