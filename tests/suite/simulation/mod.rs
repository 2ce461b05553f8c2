//! The real agent against a model kubelet and logrotate, a faulty disk and a faulty store. A seed fixes a whole run,
//! but for which of two threads reads what.
//!
//! `SEEDS=0..10000 cargo test random_faults -- --nocapture` runs more, and `SEEDS=17..18` replays one.

mod account;
mod kubelet;
mod model;
mod oracle;

use std::panic::catch_unwind;
use std::sync::Mutex;

use self::account::Kind;
use self::model::{Plan, World};

#[derive(Debug, Default)]
struct Totals {
    runs: u64,
    crashes: u64,
    records: usize,
    lost_in_gaps: usize,
    failures: Vec<String>,
}

/// Most of a run is spent waiting for the kernel to close inotify queues, so there are more threads than cores.
fn run_all(plans: impl Iterator<Item = Plan> + Send) -> Totals {
    let (plans, totals) = (Mutex::new(plans), Mutex::new(Totals::default()));
    let next = || plans.lock().unwrap().next();
    let work = || {
        while let Some(plan) = next() {
            let outcome = catch_unwind(|| {
                let world = World::run(plan);
                let verdict = oracle::check(&world);
                if verdict.is_err() && !plan.disk_lies {
                    println!(
                        "{}\n{}",
                        world.story.join("\n"),
                        serde_json::json!(world.node.store.rows(crate::rig::GAPS))
                    );
                }
                let records = world
                    .account
                    .lines
                    .iter()
                    .filter(|line| line.kind == Kind::Record)
                    .count();
                verdict.map(|lost| (world.crashes, records, lost))
            });
            let totals = &mut *totals.lock().unwrap();
            totals.runs += 1;
            match outcome.unwrap_or(Err("it panicked".into())) {
                Ok((crashes, records, lost)) => {
                    totals.crashes += crashes;
                    totals.records += records;
                    totals.lost_in_gaps += lost;
                }
                Err(broken) => totals.failures.push(format!("{plan:?}: {broken}")),
            }
        }
    };
    std::thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(work))));
    totals.into_inner().unwrap()
}

#[test]
fn the_promises_hold_under_random_faults() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..60".into());
    let (from, to) = seeds.split_once("..").expect("SEEDS is FROM..TO");
    let totals = run_all(
        (from.parse().unwrap()..to.parse().unwrap()).map(|seed| Plan {
            seed,
            ..Plan::default()
        }),
    );
    println!("{totals:#?}");
    assert!(totals.failures.is_empty() && totals.runs > 0);
    // A model that lost most records would test little else.
    assert!(totals.runs < 50 || (1..totals.records / 10).contains(&totals.lost_in_gaps));
}

#[test]
fn the_promises_hold_after_a_crash_at_every_durable_step() {
    let plan = Plan {
        seed: 3,
        crash_at: Some(0),
        ..Plan::default()
    };
    let steps = World::run(plan).node.disk.fuse.steps();
    let totals = run_all((1..=steps).map(|step| Plan {
        crash_at: Some(step),
        ..plan
    }));
    println!("{totals:#?}");
    assert!(totals.failures.is_empty() && totals.crashes == steps && totals.records > 0);
}

#[test]
fn the_oracle_notices_when_commits_are_acted_on_before_they_are_durable() {
    let totals = run_all((0..24).map(|seed| Plan {
        seed,
        disk_lies: true,
        ..Plan::default()
    }));
    assert!(
        totals
            .failures
            .iter()
            .any(|broken| broken.contains("stored twice") || broken.contains("verify fails")),
        "{totals:#?}"
    );
}
