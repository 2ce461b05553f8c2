//! The real agent against a model kubelet and logrotate, a faulty disk and a faulty store.
//!
//! In one run, a [`World`] lets the `kubelet`, `logrotate` and the `agent` act in random order, and
//! keeps its own `account` of what was printed. The `oracle` then holds the archive against that.
//!
//! A seed fixes a whole run, but for which of two threads reads what. So a change in the order in
//! which random numbers are drawn gives every seed another meaning.
//!
//! `SEEDS=0..10000 cargo test random_faults -- --nocapture` runs more seeds, and `SEEDS=17..18`
//! replays one.

mod account;
mod agent;
mod kubelet;
mod logrotate;
mod oracle;
mod world;

use std::panic::catch_unwind;
use std::sync::Mutex;

use serde_json::json;

use self::world::{Scenario, World};
use crate::rig::{GAPS, seeds};

/// Most of a run is spent waiting for the kernel to close inotify queues, so there are more threads
/// than cores.
const THREADS: usize = 6;

/// What happened in a run that kept every promise.
struct RunCounts {
    crashes: u64,
    records: usize,
    lost_in_gaps: usize,
}

/// The sums over many runs. A run that failed counts only in `runs` and `failures`.
#[derive(Debug, Default)]
struct Totals {
    runs: u64,
    crashes: u64,
    records: usize,
    lost_in_gaps: usize,
    failures: Vec<String>,
}

impl Totals {
    fn add(&mut self, scenario: Scenario, outcome: Result<RunCounts, String>) {
        self.runs += 1;
        match outcome {
            Ok(counts) => {
                self.crashes += counts.crashes;
                self.records += counts.records;
                self.lost_in_gaps += counts.lost_in_gaps;
            }
            Err(broken) => self.failures.push(format!("{scenario:?}: {broken}")),
        }
    }
}

/// Runs one scenario. The error is the promise that it broke.
fn run_and_check(scenario: Scenario) -> Result<RunCounts, String> {
    let world = World::run(scenario);
    let verdict = oracle::check(&world);

    // A disk that lies is meant to break promises, so its story would only be noise.
    if verdict.is_err() && !scenario.disk_lies {
        let gaps = json!(world.node.store.rows(GAPS));
        println!("{}\n{gaps}", world.story.join("\n"));
    }

    Ok(RunCounts {
        crashes: world.crashes,
        records: world.account.records(),
        lost_in_gaps: verdict?,
    })
}

/// Runs every scenario, several at a time. A panic fails only its own run.
fn run_all(scenarios: impl Iterator<Item = Scenario> + Send) -> Totals {
    let scenarios = Mutex::new(scenarios);
    let totals = Mutex::new(Totals::default());

    // As a function, this releases the lock before the scenario runs.
    let next_scenario = || scenarios.lock().unwrap().next();
    let work = || {
        while let Some(scenario) = next_scenario() {
            let outcome = catch_unwind(|| run_and_check(scenario));
            let outcome = outcome.unwrap_or(Err("it panicked".into()));
            totals.lock().unwrap().add(scenario, outcome);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(work);
        }
    });

    totals.into_inner().unwrap()
}

#[test]
fn the_promises_hold_under_random_faults() {
    let scenarios = seeds(0..60).map(|seed| Scenario {
        seed,
        ..Scenario::default()
    });

    let totals = run_all(scenarios);

    println!("{totals:#?}");
    assert!(totals.failures.is_empty());
    assert!(totals.runs > 0);
    if totals.runs >= 50 {
        assert!(totals.lost_in_gaps > 0);
        // A model that lost most records would test little else.
        assert!(totals.lost_in_gaps < totals.records / 10);
    }
}

#[test]
fn the_promises_hold_after_a_crash_at_every_durable_step() {
    let crashing_at = |step| Scenario {
        seed: 3,
        crash_at: Some(step),
        ..Scenario::default()
    };
    let steps = World::run(crashing_at(0)).node.disk.fuse.steps();

    let totals = run_all((1..=steps).map(crashing_at));

    println!("{totals:#?}");
    assert!(totals.failures.is_empty());
    assert_eq!(totals.crashes, steps);
    assert!(totals.records > 0);
}

#[test]
fn the_oracle_notices_when_commits_are_acted_on_before_they_are_durable() {
    let scenarios = (0..24).map(|seed| Scenario {
        seed,
        disk_lies: true,
        ..Scenario::default()
    });

    let totals = run_all(scenarios);

    let has_noticed = totals
        .failures
        .iter()
        .any(|broken| broken.contains("stored twice") || broken.contains("verify fails"));
    assert!(has_noticed, "{totals:#?}");
}
