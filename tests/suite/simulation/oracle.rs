//! Holds the archive against the model's account. It reads the tables as any Parquet reader would.

use std::collections::BTreeMap;

use auditsink::provenance::Origin;
use auditsink::rows::Row;
use jiff::Timestamp;

use super::model::World;
use crate::rig::{GAPS, REFUNDS, REJECTIONS, holds_secret};

macro_rules! require {
    ($holds:expr, $($broken:tt)*) => {
        if !$holds {
            return Err(format!($($broken)*));
        }
    };
}

fn time(row: &Row, column: &str) -> Option<Timestamp> {
    row[column].as_str().map(|time| time.parse().unwrap())
}

/// How many records were lost inside gaps and silences, or else the promise that was broken.
pub fn check(world: &World) -> Result<usize, String> {
    let node = &world.node;
    let [rows, gaps, rejections] = [REFUNDS, GAPS, REJECTIONS].map(|table| node.store.rows(table));
    let decoded = serde_json::to_vec(&[&rows, &gaps, &rejections]).unwrap();
    let leaks = holds_secret(&decoded)
        || holds_secret(&node.disk.bytes())
        || node.store.objects().values().any(|file| holds_secret(file));
    require!(!leaks, "content escaped");

    let mut stored = BTreeMap::new();
    for row in &rows {
        let n = row["n"].as_u64().unwrap() as usize;
        let is_printed = world.records.get(n).is_some_and(|record| row["sink_pod"] == record.pod);
        require!(is_printed && (row["cents"].is_null() || row["cents"] == n * 100), "record {n} was invented");
        let twin = stored.insert(n, &row["sink_file"]);
        require!(twin.is_none(), "record {n} is stored twice, from {twin:?} and {}", row["sink_file"]);
    }
    let outcome = node.verify().outcome;
    require!(
        outcome.ok && outcome.unfinished.is_empty(),
        "verify fails: {:?} {:?}",
        outcome.findings,
        outcome.unfinished
    );

    let coverage = node.coverage();
    let source = |pod: &str| {
        coverage.nodes[0].sources.iter().find(
            |source| matches!(&source.tally.origin, Origin::Pod { pod: name, container: Some(_), .. } if name == pod),
        )
    };
    for (n, record) in world.records.iter().enumerate().filter(|(n, _)| !stored.contains_key(n)) {
        let (first, last) = record.times;
        let is_in_gap = gaps.iter().any(|gap| {
            gap["sink_pod"] == record.pod && time(gap, "from_time") <= Some(last) && time(gap, "to_time") >= Some(first)
        });
        // Nothing on the node shows a pod that came and went unseen, or a file that half a rotation has removed.
        let is_unknown = |until| {
            world.half_rotated.contains(&record.pod) || source(&record.pod).is_none_or(|source| source.from >= until)
        };
        let is_in_silence =
            coverage.silences.iter().any(|silence| silence.overlaps(Some(first), Some(last)) && is_unknown(silence.to));
        require!(is_in_gap || is_in_silence, "record {n} of {} at {first} was lost in silence", record.pod);
        require!(world.exposed.contains(&record.pod), "record {n} of {} was lost without cause", record.pod);
    }
    for gap in &gaps {
        let pod = gap["sink_pod"].as_str().unwrap_or_default();
        require!(world.exposed.contains(pod), "{pod} has a gap without cause: {}", serde_json::json!(gap));
    }
    require!(
        coverage.gaps.len() == gaps.len(),
        "the manifests have {} gaps, and the table {}",
        coverage.gaps.len(),
        gaps.len()
    );

    for (pod, printed) in &world.printed {
        let of_pod = |row: &&Row| row["sink_pod"] == *pod;
        let (admitted, rejected) = (
            rows.iter().filter(of_pod).count() as u64,
            rejections.iter().filter(of_pod).map(|row| row["count"].as_u64().unwrap()).sum(),
        );
        let (lines, noise, counted) = source(pod).map(|source| &source.tally).map_or((0, 0, (0, 0)), |tally| {
            (tally.lines, tally.noise, (tally.admitted.values().sum(), tally.rejected))
        });
        require!(
            counted == (admitted, rejected) && lines == noise + admitted + rejected,
            "the counts of {pod} do not reconcile"
        );
        let is_whole = (lines, rejected) == (printed.lines, printed.malformed);
        require!(
            is_whole || world.exposed.contains(pod),
            "{pod} printed {} lines, and {lines} were counted",
            printed.lines
        );
    }
    Ok(world.records.len() - stored.len())
}
