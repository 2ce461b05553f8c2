//! Holds the archive against the model's account. It reads the tables as any Parquet reader would.

use std::collections::{BTreeMap, BTreeSet};

use auditsink::catalog::Catalog;
use auditsink::clock::Window;
use auditsink::coverage::{Coverage, CoverageOptions};
use auditsink::display::Row;
use auditsink::provenance::{Origin, Tally};
use jiff::Timestamp;
use serde_json::json;

use super::account::{FILE, LineKind, LineSafety, PrintedLine};
use super::world::World;
use crate::rig::{
    GAPS, REFUNDS, REJECTIONS, holds_secret, numbers, parquet_rows, rows_hold_secret,
};

/// The error says which promise was broken.
type Checked<T = ()> = Result<T, String>;

/// Like `assert!`, but returns the message as an error.
macro_rules! require {
    ($holds:expr, $($broken:tt)*) => {
        if !$holds {
            return Err(format!($($broken)*));
        }
    };
}

/// Checks every promise. Returns how many records were lost, each of them in a hole.
pub fn check(world: &World) -> Checked<usize> {
    let oracle = Oracle::new(world);

    oracle.no_content_escaped()?;
    let stored = oracle.each_record_is_stored_once()?;
    oracle.the_archive_verifies()?;
    oracle.readers_find_every_row()?;
    let lost = oracle.each_loss_shows(&stored)?;
    oracle.each_gap_has_a_cause()?;
    oracle.the_counts_reconcile()?;
    Ok(lost)
}

/// A time of a gap, if it has that end. `None` compares as earlier than any time.
fn time(row: &Row, column: &str) -> Option<Timestamp> {
    row[column].as_str().map(|time| time.parse().unwrap())
}

/// The account's name for the source of a row.
fn source_of(row: &Row) -> &str {
    row["sink_pod"].as_str().unwrap_or(FILE)
}

/// A finished run, and what its archive holds.
struct Oracle<'a> {
    world: &'a World,
    refunds: Vec<Row>,
    gaps: Vec<Row>,
    rejections: Vec<Row>,
    catalog: Catalog,
    coverage: Coverage,
}

impl<'a> Oracle<'a> {
    fn new(world: &'a World) -> Self {
        let node = &world.node;
        let catalog = node.catalog();
        Self {
            world,
            refunds: node.store.rows(REFUNDS),
            gaps: node.store.rows(GAPS),
            rejections: node.store.rows(REJECTIONS),
            coverage: Coverage::of(&catalog, &CoverageOptions::default()),
            catalog,
        }
    }

    fn no_content_escaped(&self) -> Checked {
        for rows in [&self.refunds, &self.gaps, &self.rejections] {
            require!(!rows_hold_secret(rows), "content escaped into a row");
        }

        let node = &self.world.node;
        let spool = node.disk.bytes();
        require!(!holds_secret(&spool), "content escaped into the spool");

        for (path, file) in node.store.objects().iter() {
            require!(!holds_secret(file), "content escaped into {path}");
        }
        Ok(())
    }

    /// Returns the numbers of the stored records.
    fn each_record_is_stored_once(&self) -> Checked<BTreeSet<usize>> {
        let mut files = BTreeMap::new();
        for row in &self.refunds {
            let n = row["n"].as_u64().unwrap() as usize;
            let line = self.world.account.lines.get(n);
            let was_printed = line
                .is_some_and(|line| line.kind == LineKind::Record && line.source == source_of(row));
            let has_its_amount = row["cents"].is_null() || row["cents"] == n * 100;
            require!(was_printed && has_its_amount, "record {n} was invented");

            let file = &row["sink_file"];
            if let Some(twin) = files.insert(n, file) {
                return Err(format!(
                    "record {n} is stored twice, from {twin} and {file}"
                ));
            }
        }
        Ok(files.into_keys().collect())
    }

    fn the_archive_verifies(&self) -> Checked {
        let outcome = self.world.node.verify().outcome;
        require!(
            outcome.ok && outcome.unfinished.is_empty(),
            "verify fails: {:?} {:?}",
            outcome.findings,
            outcome.unfinished
        );
        Ok(())
    }

    /// Readers take rollups in place of the writers' objects, and must find the same rows there.
    fn readers_find_every_row(&self) -> Checked {
        let findings = &self.catalog.findings;
        require!(findings.is_empty(), "readers find {findings:?}");

        let mut rows = Vec::new();
        for entry in &self.catalog.entries {
            let object = &entry.object;
            if let Some(described) = &object.rows
                && described.table == REFUNDS
            {
                rows.extend(parquet_rows(self.world.node.store.file(&object.path)));
            }
        }

        let read = numbers(&rows, "n");
        let signed = numbers(&self.refunds, "n");
        require!(
            read == signed,
            "readers find the rows {read:?}, and {signed:?} were signed"
        );
        Ok(())
    }

    /// Returns how many records are not among the `stored`.
    fn each_loss_shows(&self, stored: &BTreeSet<usize>) -> Checked<usize> {
        let mut lost = 0;
        for (number, line) in self.world.account.lines.iter().enumerate() {
            if line.kind != LineKind::Record || stored.contains(&number) {
                continue;
            }
            if let Err(broken) = self.the_loss_shows(line) {
                return Err(format!("record {number} of {} {broken}", line.source));
            }
            lost += 1;
        }
        Ok(lost)
    }

    fn the_loss_shows(&self, line: &PrintedLine) -> Checked {
        let could_be_lost = line.safety == LineSafety::Exposed && !self.world.is_calm;
        require!(could_be_lost, "was lost without cause");

        // A pod that came and went while no agent ran has no name on the node. Only a silence can
        // show it.
        let has_gaps = self.gaps.iter().any(|gap| source_of(gap) == line.source);
        let was_never_seen = self.tally_of(&line.source).is_none() && !has_gaps;
        require!(
            self.is_in_a_gap(line) || was_never_seen,
            "at {} was lost in silence",
            line.began
        );

        let options = CoverageOptions {
            window: Window {
                from: Some(line.began),
                to: Some(line.ended),
            },
            tables: vec![REFUNDS.to_owned()],
            ..CoverageOptions::default()
        };
        let coverage = Coverage::of(&self.catalog, &options);

        // Coverage must not fail only for some other reason, such as a rejection at the same time.
        let has_gap = !coverage.completeness.gaps.is_empty();
        let has_silence = coverage.completeness.failing_silences().next().is_some();
        require!(
            !coverage.ok && (has_gap || has_silence),
            "at {} was lost, and its table is covered then",
            line.began
        );
        Ok(())
    }

    fn is_in_a_gap(&self, line: &PrintedLine) -> bool {
        self.gaps.iter().any(|gap| {
            source_of(gap) == line.source
                && time(gap, "from_time") <= Some(line.ended)
                && time(gap, "to_time") >= Some(line.began)
        })
    }

    fn each_gap_has_a_cause(&self) -> Checked {
        for gap in &self.gaps {
            let doubt = self.world.account.doubts.get(source_of(gap)).copied();
            let starts_before_doubt = time(gap, "from_time") <= doubt;
            let is_truncation = gap["reason"] == "truncated";
            let has_cause = doubt.is_some() && (starts_before_doubt || is_truncation);
            require!(has_cause, "a gap has no cause: {}", json!(gap));
        }

        let in_manifests = self.coverage.completeness.gaps.len();
        let in_table = self.gaps.len();
        require!(
            in_manifests == in_table,
            "the manifests have {in_manifests} gaps, and the table {in_table}"
        );
        Ok(())
    }

    fn the_counts_reconcile(&self) -> Checked {
        let lines = &self.world.account.lines;
        let sources: BTreeSet<_> = lines.iter().map(|line| line.source.as_str()).collect();
        let blank = Tally::new(Origin::Node, Vec::new());

        for source in sources {
            let tally = self.tally_of(source).unwrap_or(&blank);
            self.the_tally_agrees_with_the_tables(source, tally)?;
            self.the_tally_agrees_with_the_account(source, tally)?;
        }
        Ok(())
    }

    fn the_tally_agrees_with_the_tables(&self, source: &str, tally: &Tally) -> Checked {
        let is_its = |row: &&Row| source_of(row) == source;
        let admitted = self.refunds.iter().filter(is_its).count() as u64;
        let mut rejected = 0;
        for row in self.rejections.iter().filter(is_its) {
            rejected += row["count"].as_u64().unwrap();
        }

        require!(
            tally.admitted.values().sum::<u64>() == admitted
                && tally.rejected == rejected
                && tally.lines == tally.noise + admitted + rejected,
            "the counts of {source} do not reconcile"
        );
        Ok(())
    }

    fn the_tally_agrees_with_the_account(&self, source: &str, tally: &Tally) -> Checked {
        let mut printed = 0;
        let mut exposed = 0;
        // This counts only those that can't have been lost.
        let mut malformed = 0;
        for line in &self.world.account.lines {
            if line.source != source {
                continue;
            }
            printed += 1;
            if line.safety == LineSafety::Exposed {
                exposed += 1;
            } else if line.kind == LineKind::Malformed {
                malformed += 1;
            }
        }

        require!(
            (printed - exposed..=printed).contains(&tally.lines),
            "{source} printed {printed} lines, and {} were counted",
            tally.lines
        );
        // What is left of a line whose start was lost may be rejected too.
        require!(
            (malformed..=malformed + exposed).contains(&tally.rejected),
            "{source} has {} rejections",
            tally.rejected
        );
        Ok(())
    }

    /// What the manifests count for a source, if an agent ever read it.
    fn tally_of(&self, source: &str) -> Option<&Tally> {
        let sources = &self.coverage.nodes[0].sources;
        let mut tallies = sources.iter().map(|source| &source.tally);
        tallies.find(|tally| match &tally.origin {
            Origin::Pod { pod, container, .. } => pod == source && container.is_some(),
            Origin::File { .. } => source == FILE,
            _ => false,
        })
    }
}
