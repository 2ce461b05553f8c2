//! Holds the archive against the model's account. It reads the tables as any Parquet reader would.

use std::collections::{BTreeMap, BTreeSet};

use auditsink::catalog::Catalog;
use auditsink::clock::Window;
use auditsink::coverage::{Coverage, CoverageOptions};
use auditsink::display::Row;
use auditsink::provenance::{Origin, Tally};
use jiff::{SignedDuration, Timestamp};

use super::account::{FILE, Fate, Kind, Line};
use super::model::World;
use crate::rig::{GAPS, REFUNDS, REJECTIONS, holds_secret, numbers, parquet_rows};

/// The promise that was broken.
type Checked<T = ()> = Result<T, String>;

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

fn source_of(row: &Row) -> &str {
    row["sink_pod"].as_str().unwrap_or(FILE)
}

struct Oracle<'a> {
    world: &'a World,
    rows: Vec<Row>,
    gaps: Vec<Row>,
    rejections: Vec<Row>,
    catalog: Catalog,
    coverage: Coverage,
}

/// Returns how many records were lost, each of them in a hole.
pub fn check(world: &World) -> Checked<usize> {
    let node = &world.node;
    let [rows, gaps, rejections] = [REFUNDS, GAPS, REJECTIONS].map(|table| node.store.rows(table));
    let catalog = node.catalog();
    let coverage = Coverage::of(&catalog, &CoverageOptions::default());
    let oracle = Oracle {
        world,
        rows,
        gaps,
        rejections,
        catalog,
        coverage,
    };

    oracle.no_content_escaped()?;
    let stored = oracle.each_record_is_stored_once()?;
    oracle.the_archive_verifies_and_readers_find_every_row()?;
    let mut lost = 0;
    for (number, line) in world.account.lines.iter().enumerate() {
        if line.kind == Kind::Record && !stored.contains(&number) {
            oracle
                .a_loss_shows(line)
                .map_err(|broken| format!("record {number} of {} {broken}", line.source))?;
            lost += 1;
        }
    }
    oracle.each_gap_has_a_cause()?;
    oracle.the_counts_reconcile()?;
    Ok(lost)
}

impl Oracle<'_> {
    fn no_content_escaped(&self) -> Checked {
        let node = &self.world.node;
        let decoded = serde_json::to_vec(&[&self.rows, &self.gaps, &self.rejections]).unwrap();
        let is_in_archive = node.store.objects().values().any(|file| holds_secret(file));
        require!(
            !holds_secret(&decoded) && !holds_secret(&node.disk.bytes()) && !is_in_archive,
            "content escaped"
        );
        Ok(())
    }

    /// Returns their numbers.
    fn each_record_is_stored_once(&self) -> Checked<BTreeSet<usize>> {
        let mut stored = BTreeMap::new();
        for row in &self.rows {
            let n = row["n"].as_u64().unwrap() as usize;
            let line = self.world.account.lines.get(n);
            let is_printed =
                line.is_some_and(|line| line.kind == Kind::Record && line.source == source_of(row));
            require!(
                is_printed && (row["cents"].is_null() || row["cents"] == n * 100),
                "record {n} was invented"
            );
            let twin = stored.insert(n, &row["sink_file"]);
            require!(
                twin.is_none(),
                "record {n} is stored twice, from {twin:?} and {}",
                row["sink_file"]
            );
        }
        Ok(stored.into_keys().collect())
    }

    fn the_archive_verifies_and_readers_find_every_row(&self) -> Checked {
        let node = &self.world.node;
        let outcome = node.verify().outcome;
        require!(
            outcome.ok && outcome.unfinished.is_empty(),
            "verify fails: {:?} {:?}",
            outcome.findings,
            outcome.unfinished
        );
        require!(
            self.catalog.findings.is_empty(),
            "readers find {:?}",
            self.catalog.findings
        );

        let objects = self.catalog.entries.iter().map(|entry| &entry.object);
        let refunds = objects.filter(|object| {
            object
                .rows
                .as_ref()
                .is_some_and(|rows| rows.table == REFUNDS)
        });
        let read: Vec<_> = refunds
            .flat_map(|object| parquet_rows(node.store.objects()[&object.path].clone()))
            .collect();
        let (read, signed) = (numbers(&read, "n"), numbers(&self.rows, "n"));
        require!(
            read == signed,
            "readers find the rows {read:?}, and {signed:?} were signed"
        );
        Ok(())
    }

    fn tally_of(&self, source: &str) -> Option<&Tally> {
        let mut tallies = self.coverage.nodes[0]
            .sources
            .iter()
            .map(|source| &source.tally);
        tallies.find(|tally| match &tally.origin {
            Origin::Pod { pod, container, .. } => pod == source && container.is_some(),
            Origin::File { .. } => source == FILE,
            _ => false,
        })
    }

    fn a_loss_shows(&self, line: &Line) -> Checked {
        require!(
            line.fate == Fate::Exposed && !self.world.is_calm,
            "was lost without cause"
        );
        let (first, last) = line.times;
        let is_in_gap = self.gaps.iter().any(|gap| {
            source_of(gap) == line.source
                && time(gap, "from_time") <= Some(last)
                && time(gap, "to_time") >= Some(first)
        });
        // A pod that came and went while no agent ran has no name on the node. Only a silence can show it.
        let was_never_seen = self.tally_of(&line.source).is_none()
            && self.gaps.iter().all(|gap| source_of(gap) != line.source);
        require!(
            is_in_gap || was_never_seen,
            "at {first} was lost in silence"
        );

        let mut options = CoverageOptions {
            window: Window {
                from: Some(first),
                to: Some(last),
            },
            tables: vec![REFUNDS.to_owned()],
            ..CoverageOptions::default()
        };
        if was_never_seen && self.world.account.traceless_pods.contains(&line.source) {
            options.tolerate = SignedDuration::ZERO;
        }
        // Not for some other reason, such as a rejection at the same time.
        let coverage = Coverage::of(&self.catalog, &options);
        let has_hole = !coverage.completeness.gaps.is_empty()
            || coverage.completeness.failing_silences().next().is_some();
        require!(
            !coverage.ok && has_hole,
            "at {first} was lost, and its table is covered then"
        );
        Ok(())
    }

    fn each_gap_has_a_cause(&self) -> Checked {
        for gap in &self.gaps {
            let doubt = self.world.account.doubts.get(source_of(gap)).copied();
            let has_cause = doubt.is_some()
                && (time(gap, "from_time") <= doubt || gap["reason"] == "truncated");
            require!(has_cause, "a gap has no cause: {}", serde_json::json!(gap));
        }
        let signed = self.coverage.completeness.gaps.len();
        require!(
            signed == self.gaps.len(),
            "the manifests have {signed} gaps, and the table {}",
            self.gaps.len()
        );
        Ok(())
    }

    fn the_counts_reconcile(&self) -> Checked {
        let lines = &self.world.account.lines;
        for source in lines
            .iter()
            .map(|line| line.source.as_str())
            .collect::<BTreeSet<_>>()
        {
            let is_its = |row: &&Row| source_of(row) == source;
            let admitted = self.rows.iter().filter(is_its).count() as u64;
            let rejected: u64 = self
                .rejections
                .iter()
                .filter(is_its)
                .map(|row| row["count"].as_u64().unwrap())
                .sum();
            let blank = Tally::new(Origin::Node, Vec::new());
            let tally = self.tally_of(source).unwrap_or(&blank);
            let is_as_stored =
                tally.admitted.values().sum::<u64>() == admitted && tally.rejected == rejected;
            require!(
                is_as_stored && tally.lines == tally.noise + admitted + rejected,
                "the counts of {source} do not reconcile"
            );

            let count = |test: fn(&Line) -> bool| {
                lines
                    .iter()
                    .filter(|line| line.source == source && test(line))
                    .count() as u64
            };
            let printed = count(|_| true);
            let exposed = count(|line| line.fate == Fate::Exposed);
            require!(
                (printed - exposed..=printed).contains(&tally.lines),
                "{source} printed {printed} lines, and {} were counted",
                tally.lines
            );
            // What is left of a line whose start was lost may be rejected too.
            let malformed =
                count(|line| line.kind == Kind::Malformed && line.fate != Fate::Exposed);
            require!(
                (malformed..=malformed + exposed).contains(&rejected),
                "{source} has {rejected} rejections"
            );
        }
        Ok(())
    }
}
