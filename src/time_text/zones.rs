//! Places a time of day in its zone.
//!
//! The zones' rules are built into the binary, so every node reads a time alike. An abbreviation
//! counts only if it leaves no doubt: `CET` is always an hour ahead, but `CST` is used in Chicago,
//! Havana and Shanghai.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::civil::{DateTime, date};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{Offset, TimeZone};

use super::TimeFault;

/// Abbreviations are known from this year on. Some meant other offsets before it, as `MSK` did.
const FIRST_YEAR: i16 = 2020;
/// A zone's rules repeat from year to year, so this many changes show every abbreviation of its.
const CHANGES_LOOKED_AT: usize = 32;

/// Each abbreviation, with every offset that it stands for in any zone.
static ABBREVIATIONS: LazyLock<BTreeMap<String, BTreeSet<Offset>>> = LazyLock::new(|| {
    let first_day = date(FIRST_YEAR, 1, 1).at(0, 0, 0, 0);
    let start = Offset::UTC.to_timestamp(first_day).expect("it is in range");

    let database = jiff::tz::db();
    let mut offsets = BTreeMap::<String, BTreeSet<Offset>>::new();
    for name in database.available() {
        let Ok(zone) = database.get(name.as_str()) else {
            continue;
        };
        let changes = zone.following(start).take(CHANGES_LOOKED_AT);
        for time in changes.map(|change| change.timestamp()).chain([start]) {
            let info = zone.to_offset_info(time);
            offsets
                .entry(info.abbreviation().to_owned())
                .or_default()
                .insert(info.offset());
        }
    }

    // This frees the zones, which the database would otherwise keep.
    database.reset();
    offsets
});

/// The zone for `UTC`, a name such as `Europe/Paris`, or an offset such as `+01:00`.
pub fn zone_named(name: &str) -> Option<TimeZone> {
    if let Some(offset) = parse_offset(name) {
        return Some(TimeZone::fixed(offset));
    }
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown())
}

fn parse_offset(text: &str) -> Option<Offset> {
    if !text.starts_with(['+', '-']) {
        return None;
    }
    DateTimeParser::new()
        .parse_time_zone(text)
        .ok()?
        .to_fixed_offset()
        .ok()
}

/// The instant at which clocks showed `time`. `written` is the text that follows the time, and
/// `declared` is the zone that the schema gives.
pub(super) fn resolve(
    time: DateTime,
    written: &[u8],
    declared: Option<&TimeZone>,
) -> Result<Timestamp, TimeFault> {
    let written = str::from_utf8(written).map_err(|_| TimeFault::NotATime)?;
    let written = written.strip_prefix(' ').unwrap_or(written);

    let offset = match written {
        "" => {
            let candidates = declared
                .ok_or(TimeFault::NoZone)?
                .to_ambiguous_timestamp(time);
            return candidates.unambiguous().map_err(|_| TimeFault::Ambiguous);
        }
        "Z" | "z" | "UTC" | "GMT" => Offset::UTC,
        _ if written.starts_with(['+', '-']) => offset_before_name(written)?,
        _ => offset_of_abbreviation(time, written, declared)?,
    };
    offset.to_timestamp(time).map_err(|_| TimeFault::NotATime)
}

/// Go writes both, as in `+0100 CET`.
fn offset_before_name(written: &str) -> Result<Offset, TimeFault> {
    let (offset, name) = written.split_once(' ').unwrap_or((written, ""));
    if name.contains(' ') {
        return Err(TimeFault::NotATime);
    }
    parse_offset(offset).ok_or(TimeFault::NotATime)
}

fn offset_of_abbreviation(
    time: DateTime,
    abbreviation: &str,
    declared: Option<&TimeZone>,
) -> Result<Offset, TimeFault> {
    if !abbreviation.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        return Err(TimeFault::NotATime);
    }

    if let Some(zone) = declared {
        let candidates = zone.to_ambiguous_timestamp(time);
        for instant in [candidates.earlier(), candidates.later()]
            .into_iter()
            .flatten()
        {
            let info = zone.to_offset_info(instant);
            if info.abbreviation() == abbreviation {
                return Ok(info.offset());
            }
        }
    }

    let offsets = ABBREVIATIONS.get(abbreviation).ok_or(TimeFault::NotATime)?;
    match offsets.first() {
        Some(offset) if offsets.len() == 1 && time.year() >= FIRST_YEAR => Ok(*offset),
        _ => Err(TimeFault::Ambiguous),
    }
}
