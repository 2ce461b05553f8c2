//! Whenever `verify` passes, `query` shows exactly the rows that the writers signed, or says that it can't. This holds
//! through any order of writing, late manifests, compaction, holds, tampering, acknowledgement and expiry.

use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use crate::rig::logs::Container;
use crate::rig::{Node, REFUNDS, block_on, numbers};
use auditsink::progress::unwatched;

const DAY: SignedDuration = SignedDuration::from_hours(24);
const RETENTION_DAYS: i32 = 90;

type Action = fn(&mut History);

struct History {
    nodes: [Node; 2],
    pods: [Container; 2],
    /// When each refund was printed, by its number.
    printed: Vec<Timestamp>,
    /// By name, the refunds that were stored in each hold's period when it was placed.
    holds: BTreeMap<String, Vec<u64>>,
    /// Whether a writer's own file has been destroyed.
    has_lost_sources: bool,
    random: Rng,
    story: Vec<&'static str>,
}

impl History {
    fn new(seed: u64) -> Self {
        let first = Node::new();
        let nodes = [first.neighbour("node-2"), first];
        let pods = [nodes[0].container("a"), nodes[1].container("b")];
        let random = Rng::with_seed(seed);
        let mut history = Self {
            nodes,
            pods,
            printed: Vec::new(),
            holds: BTreeMap::new(),
            has_lost_sources: false,
            random,
            story: Vec::new(),
        };
        history.write();
        history
    }

    fn node(&self) -> &Node {
        &self.nodes[0]
    }

    fn stored(&self) -> Vec<u64> {
        numbers(&self.node().store.rows(REFUNDS), "n")
    }

    fn pick(&mut self, prefix: &str) -> Option<String> {
        self.random.choice(self.nodes[0].store.paths(prefix))
    }

    fn act(&mut self) {
        let actions: [(&str, Action); 12] = [
            ("write", Self::write),
            ("write", Self::write),
            ("wait", Self::wait),
            ("wait", Self::wait),
            ("compact", Self::compact),
            ("compact without some manifests", Self::compact_early),
            ("hold", Self::hold),
            ("release", Self::release),
            ("expire", |history| drop(history.node().expire(true))),
            ("expire", |history| drop(history.node().expire(true))),
            ("tamper", Self::tamper),
            ("acknowledge", |history| {
                history.node().acknowledge_everything()
            }),
        ];
        let (name, action) = actions[self.random.usize(..actions.len())];
        self.story.push(name);
        action(self);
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

    fn compact(&mut self) {
        let through = self.random.bool().then_some(jiff::civil::Date::MAX);
        block_on(self.node().maintainer().compact(through, &unwatched())).unwrap();
    }

    /// A run of manifests arrives after the compaction, or is left out by it.
    fn compact_early(&mut self) {
        let paths = self.node().store.paths("manifests/2");
        if paths.len() < 2 {
            return;
        }
        let start = self.random.usize(1..paths.len());
        let end = self.random.usize(start..paths.len());
        let late: Vec<(String, Bytes)> = paths[start..=end]
            .iter()
            .filter_map(|path| self.node().store.objects().remove_entry(path))
            .collect();
        self.compact();
        self.node().store.objects().extend(late);
    }

    fn hold(&mut self) {
        let time = self.printed[self.random.usize(..self.printed.len())];
        let name = format!("case-{}", self.story.len());
        let (from, to) = (time - DAY / 2, time + DAY / 2);
        self.node().hold(&name, from, to, &[]);
        let held = self
            .stored()
            .into_iter()
            .filter(|n| (from..to).contains(&self.printed[*n as usize]));
        self.holds.insert(name, held.collect());
    }

    fn release(&mut self) {
        if let Some((name, _)) = self.holds.pop_first() {
            self.node().release(&name);
        }
    }

    fn tamper(&mut self) {
        let kind = self.random.u32(..5);
        let Some(path) = self.pick(if kind < 2 { "rollups/2" } else { "tables/" }) else {
            return;
        };
        let node = &self.nodes[0];
        match kind {
            0 => drop(node.store.objects().remove(&path)),
            1 => drop(node.store.objects().insert(path, "changed".into())),
            2 => {
                node.store.objects().remove(&path);
                self.has_lost_sources = true;
            }
            _ => {
                let file = node.store.objects()[&path].clone();
                node.forge_rollup(file);
            }
        }
        if self.random.bool() {
            node.acknowledge_everything();
        }
    }

    /// Returns whether `verify` passed.
    fn check(&self) -> Result<bool, String> {
        let node = self.node();
        if !node.verify().outcome.ok {
            return Ok(false);
        }
        let stored = self.stored();
        let is_kept = |n: &u64| self.printed[*n as usize] + DAY * RETENTION_DAYS > node.now();
        let must_stay = (0..self.printed.len() as u64)
            .filter(is_kept)
            .chain(self.holds.values().flatten().copied());
        if let Some(n) = must_stay
            .filter(|_| !self.has_lost_sources)
            .find(|n| !stored.contains(n))
        {
            return Err(format!("refund {n} was deleted"));
        }

        // Once every policy has expired, there is no table to ask for.
        if node.catalog().policies.is_empty() {
            return if stored.is_empty() {
                Ok(true)
            } else {
                Err("the table is unknown".into())
            };
        }
        let (rows, completeness) = node.answer("select n from shop_refund_v1 order by n");
        let shown: Vec<u64> = rows
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row[0].as_u64().unwrap())
            .collect();
        if !completeness.findings.is_empty() {
            Err(format!("query finds {:?}", completeness.findings))
        } else if completeness.leaves_signed_rows_out() {
            if self.has_lost_sources {
                Ok(true)
            } else {
                Err("query leaves rows out, though none is lost".into())
            }
        } else if shown != stored {
            Err(format!(
                "query shows {shown:?}, and the writers' objects hold {stored:?}"
            ))
        } else {
            Ok(true)
        }
    }
}

#[test]
fn whenever_verify_passes_query_shows_the_signed_rows() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..40".into());
    let (from, to) = seeds.split_once("..").expect("SEEDS is FROM..TO");
    let mut passes = 0;
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        let mut history = History::new(seed);
        for _ in 0..16 {
            history.act();
            passes += u32::from(
                history
                    .check()
                    .unwrap_or_else(|broken| panic!("seed {seed}: {broken}\n{:?}", history.story)),
            );
        }
    }
    assert!(passes > 0);
}
