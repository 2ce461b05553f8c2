//! Tells, by SIMD search and without parsing, which lines are surely noise.

use std::ops::Range;

use atoi::FromRadix16;
use memchr::memmem::Finder;

use super::RawLine;
use crate::policy::{Condition, Scalar, Schema, Test};

/// A line that is a record, or that carries a marker, holds one of these texts or an escape that may spell one.
pub(super) struct Needles {
    /// `None` if any line may be a record.
    texts: Option<Vec<Finder<'static>>>,
    /// The same without their quotes, which a second round of JSON encoding would escape.
    bare: Option<Vec<Finder<'static>>>,
    escape: Finder<'static>,
    /// The UTF-16 units of the texts and of a backslash, sorted.
    units: Vec<u16>,
}

impl Needles {
    pub(super) fn new<'a>(schemas: impl Iterator<Item = &'a Schema>) -> Self {
        let texts = schemas
            .map(needles_of)
            .collect::<Option<Vec<_>>>()
            .map(|each| {
                let mut texts = each.concat();
                if texts.iter().any(|text| text.contains('/')) {
                    texts.push("\\/".to_owned());
                }
                texts.sort();
                texts.dedup();
                texts
            });
        let mut units: Vec<_> = texts
            .iter()
            .flatten()
            .flat_map(|text| text.encode_utf16())
            .collect();
        units.retain(|unit| *unit != u16::from(b'"'));
        units.push(b'\\'.into());
        units.sort_unstable();
        let finders = |trimmed: &[char]| {
            texts.as_ref().map(|texts| {
                texts
                    .iter()
                    .map(|text| Finder::new(text.trim_matches(trimmed)).into_owned())
                    .collect()
            })
        };
        let escape = Finder::new(if units.iter().all(|unit| *unit < 0x100) {
            r"\u00"
        } else {
            r"\u"
        });
        Self {
            texts: finders(&[]),
            bare: finders(&['"']),
            escape,
            units,
        }
    }

    pub(super) fn any_in(&self, line: &[u8]) -> bool {
        self.any_of(self.texts.as_deref(), line)
    }

    pub(super) fn any_in_quoted(&self, line: &[u8]) -> bool {
        self.any_of(self.bare.as_deref(), line)
    }

    fn any_of(&self, texts: Option<&[Finder<'_>]>, line: &[u8]) -> bool {
        texts.is_none_or(|texts| texts.iter().any(|text| text.find(line).is_some()))
            || self.find_escape(line).is_some()
    }

    fn find_escape(&self, bytes: &[u8]) -> Option<usize> {
        let unit = |at: usize| {
            bytes
                .get(at + 2..at + 6)
                .map(|digits| u16::from_radix_16(digits).0)
        };
        // Many logs have no escape at all, and one byte is quicker to rule out than two.
        let first = memchr::memchr(b'\\', bytes)?;
        self.escape
            .find_iter(&bytes[first..])
            .map(|at| first + at)
            .find(|at| unit(*at).is_some_and(|unit| self.units.binary_search(&unit).is_ok()))
    }
}

fn needles_of(schema: &Schema) -> Option<Vec<String>> {
    let quoted = |text: &String, end| {
        (!text.contains(|c| c < ' ' || c == '"' || c == '\\')).then(|| format!("\"{text}{end}"))
    };
    if let Some(marker) = &schema.marker {
        // Of a nested marker, a torn line may have only the outermost key left.
        return Some(vec![quoted(marker.0.first()?, "\"")?]);
    }
    let needles = |condition: &Condition| {
        let values: Option<Vec<_>> = match &condition.test {
            Test::OneOf(values) => values
                .iter()
                .map(|v| {
                    if let Scalar::Text(text) = v {
                        quoted(text, "\"")
                    } else {
                        None
                    }
                })
                .collect(),
            Test::Prefix(prefix) => quoted(prefix, "").map(|needle| vec![needle]),
            Test::Present => None,
        };
        values.or_else(|| Some(vec![quoted(condition.key.0.last()?, "\"")?]))
    };
    // Any one condition will do, and longer texts are rarer.
    schema
        .conditions
        .iter()
        .filter_map(needles)
        .max_by_key(|texts| texts.iter().map(String::len).min())
}

/// One pass over a buffer of many lines. Each needle's search runs ahead to its next hit, so no byte is searched twice.
#[derive(Default)]
pub struct Scan {
    /// For each text and then the escape: where its next hit is.
    hits: Vec<usize>,
    /// The least of `hits`.
    nearest: usize,
}

impl Scan {
    /// Lines must be asked about in order.
    #[inline]
    pub(super) fn hits(
        &mut self,
        needles: &Needles,
        buffer: RawLine<'_>,
        line: Range<usize>,
    ) -> bool {
        self.nearest < line.end && self.advance(needles, buffer.0, line)
    }

    #[inline]
    pub(super) fn next_hit(
        &mut self,
        needles: &Needles,
        buffer: RawLine<'_>,
        from: usize,
    ) -> usize {
        self.hits(needles, buffer, from..from + 1);
        self.nearest
    }

    fn advance(&mut self, needles: &Needles, buffer: &[u8], line: Range<usize>) -> bool {
        let Some(texts) = &needles.texts else {
            return true;
        };
        let fresh = self.hits.is_empty();
        self.hits.resize(texts.len() + 1, 0);
        let rest = &buffer[line.start..];
        for (index, hit) in self
            .hits
            .iter_mut()
            .enumerate()
            .filter(|(_, hit)| fresh || **hit < line.start)
        {
            let found = texts
                .get(index)
                .map_or_else(|| needles.find_escape(rest), |text| text.find(rest));
            *hit = found.map_or(usize::MAX, |at| line.start + at);
        }
        self.nearest = self.hits.iter().copied().min().unwrap_or(0);
        self.nearest < line.end
    }
}
