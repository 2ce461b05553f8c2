//! Whenever `verify` passes, `query` shows exactly the rows that the writers signed, or says that
//! it can't. This holds through any order of writing, late manifests, compaction, holds, tampering,
//! acknowledgement and expiry.
//!
//! A seed fixes a history, and `SEEDS=17..18` replays one.

use std::collections::BTreeMap;

use auditsink::progress::unwatched;
use fastrand::Rng;
use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};

use crate::rig::logs::Container;
use crate::rig::{Node, block_on, seeds};

const DAY: SignedDuration = SignedDuration::from_hours(24);
const RETENTION_DAYS: i32 = 90;

/// Something that can happen to an archive.
#[derive(Clone, Copy, Debug)]
enum ArchiveEvent {
    Write,
    Wait,
    Compact,
    CompactWithoutSomeManifests,
    Hold,
    Release,
    Expire,
    Tamper,
    Acknowledge,
}

/// What a seed draws from. An event that is listed twice is twice as likely.
const EVENTS: [ArchiveEvent; 12] = [
    ArchiveEvent::Write,
    ArchiveEvent::Write,
    ArchiveEvent::Wait,
    ArchiveEvent::Wait,
    ArchiveEvent::Compact,
    ArchiveEvent::CompactWithoutSomeManifests,
    ArchiveEvent::Hold,
    ArchiveEvent::Release,
    ArchiveEvent::Expire,
    ArchiveEvent::Expire,
    ArchiveEvent::Tamper,
    ArchiveEvent::Acknowledge,
];

/// Two nodes with one archive and one clock, and what has happened to them.
struct History {
    nodes: [Node; 2],
    /// One on each node.
    pods: [Container; 2],
    /// When each refund was printed, by its number.
    printed: Vec<Timestamp>,
    /// By name, the refunds that were stored in each hold's period when it was placed.
    holds: BTreeMap<String, Vec<u64>>,
    /// Whether a writer's own file has been destroyed.
    has_lost_sources: bool,
    random: Rng,
    story: Vec<ArchiveEvent>,
}

impl History {
    /// An archive with one refund.
    fn new(seed: u64) -> Self {
        let first = Node::new();
        let nodes = [first.neighbour("node-2"), first];
        let pods = [nodes[0].container("a"), nodes[1].container("b")];
        let mut history = Self {
            nodes,
            pods,
            printed: Vec::new(),
            holds: BTreeMap::new(),
            has_lost_sources: false,
            random: Rng::with_seed(seed),
            story: Vec::new(),
        };
        history.write();
        history
    }

    /// Either node would do, for their archive and their clock.
    fn node(&self) -> &Node {
        &self.nodes[0]
    }

    /// Lets one random event happen.
    fn act(&mut self) {
        let event = EVENTS[self.random.usize(..EVENTS.len())];
        self.story.push(event);

        match event {
            ArchiveEvent::Write => self.write(),
            ArchiveEvent::Wait => self.wait(),
            ArchiveEvent::Compact => self.compact(),
            ArchiveEvent::CompactWithoutSomeManifests => self.compact_without_some_manifests(),
            ArchiveEvent::Hold => self.hold(),
            ArchiveEvent::Release => self.release(),
            ArchiveEvent::Expire => {
                self.node().expire();
            }
            ArchiveEvent::Tamper => self.tamper(),
            ArchiveEvent::Acknowledge => self.node().acknowledge_everything(),
        }
    }

    fn write(&mut self) {
        let which = self.random.usize(..2);
        let n = self.printed.len() as u64;
        self.printed.push(self.node().now());
        self.pods[which].refunds(n..n + 1);
        self.nodes[which].once();
    }

    fn wait(&mut self) {
        let days = [1, 2, 45, 89][self.random.usize(..4)];
        self.node().days_pass(days);
    }

    /// Compacts every day, or only those that are due.
    fn compact(&mut self) {
        let through = if self.random.bool() {
            Some(Date::MAX)
        } else {
            None
        };
        block_on(self.node().maintainer().compact(through, &unwatched())).unwrap();
    }

    /// A run of manifests arrives after the compaction, or is left out by it.
    fn compact_without_some_manifests(&mut self) {
        let store = self.node().store.clone();
        let paths = store.paths("manifests/2");
        if paths.len() < 2 {
            return;
        }

        let start = self.random.usize(1..paths.len());
        let end = self.random.usize(start..paths.len());
        store.without(&paths[start..=end], || self.compact());
    }

    /// Holds the day around one refund.
    fn hold(&mut self) {
        let time = self.printed[self.random.usize(..self.printed.len())];
        let period = time - DAY / 2..time + DAY / 2;
        let name = format!("case-{}", self.story.len());
        self.node().hold(&name, period.start, period.end, &[]);

        let mut held = self.node().stored_refunds();
        held.retain(|n| period.contains(&self.printed[*n as usize]));
        self.holds.insert(name, held);
    }

    fn release(&mut self) {
        if let Some((name, _)) = self.holds.pop_first() {
            self.node().release(&name);
        }
    }

    /// Removes or changes a rollup or an index, removes a writer's object, or signs for one as a
    /// rollup. Half of the time, a maintainer then acknowledges it.
    fn tamper(&mut self) {
        let node = &self.nodes[0];
        let kind = self.random.u32(..5);
        let folder = if kind < 2 { "rollups/2" } else { "tables/" };
        let Some(path) = self.random.choice(node.store.paths(folder)) else {
            return;
        };

        match kind {
            0 => node.store.remove(&path),
            1 => node.store.overwrite(&path, "changed"),
            2 => {
                node.store.remove(&path);
                self.has_lost_sources = true;
            }
            _ => {
                node.forge_rollup(node.store.file(&path));
            }
        }

        if self.random.bool() {
            node.acknowledge_everything();
        }
    }

    /// Checks what must hold of an archive that passes `verify`. The error says what does not.
    fn check(&self) -> Result<(), String> {
        let stored = self.node().stored_refunds();
        if !self.has_lost_sources {
            self.check_nothing_went_early(&stored)?;
        }
        self.check_query_shows(&stored)
    }

    fn check_nothing_went_early(&self, stored: &[u64]) -> Result<(), String> {
        for (n, printed) in (0..).zip(&self.printed) {
            let is_retained = *printed + DAY * RETENTION_DAYS > self.node().now();
            let is_held = self.holds.values().any(|held| held.contains(&n));
            if (is_retained || is_held) && !stored.contains(&n) {
                return Err(format!("refund {n} was deleted"));
            }
        }
        Ok(())
    }

    fn check_query_shows(&self, stored: &[u64]) -> Result<(), String> {
        // Once every policy has expired, there is no table to ask for.
        let node = self.node();
        if node.catalog().policies.is_empty() {
            if !stored.is_empty() {
                return Err("the table is unknown".into());
            }
            return Ok(());
        }

        let answer = node.answer("select n from shop_refund_v1 order by n");
        if !answer.completeness.findings.is_empty() {
            return Err(format!("query finds {:?}", answer.completeness.findings));
        }
        if answer.completeness.leaves_signed_rows_out() {
            if !self.has_lost_sources {
                return Err("query leaves rows out, though none is lost".into());
            }
            return Ok(());
        }

        let rows = answer.rows.as_array().unwrap();
        let shown: Vec<_> = rows.iter().map(|row| row[0].as_u64().unwrap()).collect();
        if shown != stored {
            return Err(format!(
                "query shows {shown:?}, and the writers' objects hold {stored:?}"
            ));
        }
        Ok(())
    }
}

#[test]
fn whenever_verify_passes_query_shows_the_signed_rows() {
    let mut passes = 0;
    for seed in seeds(0..40) {
        let mut history = History::new(seed);
        for _ in 0..16 {
            history.act();
            if !history.node().verify().outcome.ok {
                continue;
            }

            passes += 1;
            if let Err(broken) = history.check() {
                panic!("seed {seed}: {broken}\n{:?}", history.story);
            }
        }
    }
    assert!(passes > 0);
}
