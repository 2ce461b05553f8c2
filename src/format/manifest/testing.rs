//! Reports for unit tests, whose times are seconds from one plausible moment.

use jiff::Timestamp;

use super::{ManifestKind, Report, TimeRange};
use crate::digest::Digest;
use crate::provenance::{BreakEvidence, Origin, Tally};

/// The table that every source here is bound to.
pub const TABLE: &str = "refunds";

/// The time that is `seconds` into 2026.
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_767_225_600 + seconds).unwrap()
}

/// The range between two such times.
pub fn range(from: i64, to: i64) -> TimeRange {
    TimeRange(at(from), at(to))
}

/// A report with no sources. Unless it is a stop, it promises the next one in 60 s.
pub fn report(kind: ManifestKind, since: i64, sealed: i64) -> Report {
    let next_due = match kind {
        ManifestKind::Stop => None,
        _ => Some(at(sealed + 60)),
    };
    Report {
        kind,
        writer: "node_1".into(),
        node: "node".to_owned(),
        since: at(since),
        sealed: at(sealed),
        first_sealed: None,
        next_due,
        policy: Digest::of(b"policy"),
        approval: None,
        sources: Vec::new(),
        pauses: Vec::new(),
        clock_error: None,
        since_last_run: BreakEvidence::Unknown,
    }
}

/// The tally of an open container that has printed nothing.
pub fn pod(name: &str) -> Tally {
    let origin = Origin::Pod {
        namespace: "shop".to_owned(),
        pod: name.to_owned(),
        uid: name.to_owned(),
        container: Some("api".to_owned()),
    };
    Tally::new(origin, vec![TABLE.to_owned()])
}

/// The report, with one more source.
pub fn with_source(mut report: Report, tally: Tally) -> Report {
    report.sources.push(tally);
    report
}
