//! Reads the node's logs as a first run would, and writes nothing.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::{AgentConfig, AgentError};
use crate::clock::{Clock, SystemClock};
use crate::provenance::Tally;
use crate::tail::{Discovery, Progress, Tail};

const ROOM: usize = 8 << 20;

#[derive(Default, Serialize)]
pub struct Preview {
    pub sources: Vec<Tally>,
    /// The first row of each table, as it would be stored.
    pub first_rows: BTreeMap<String, Value>,
    pub withheld: Vec<Drifted>,
    pub rejected: Vec<Drifted>,
    /// Their names are content, and are given only when asked for.
    pub unknown_keys: Vec<Drifted>,
}

#[derive(Serialize)]
pub struct Drifted {
    pub schema: Option<String>,
    pub field: Option<String>,
    pub why: &'static str,
    pub count: u64,
}

pub fn dry_run(config: &AgentConfig, shows_unknown_keys: bool) -> Result<Preview, AgentError> {
    super::run::raise_open_files();
    let (mut admitter, bindings, now) = (config.admitter()?, config.bindings(), SystemClock.now());
    if shows_unknown_keys {
        admitter.reveal_unknown_keys();
    }
    let mut discovery = Discovery::new(bindings.clone(), false);
    let mut tail = Tail::new(bindings, None, Vec::new(), &config.settings)
        .expect("there is no position to parse");
    for event in discovery.survey() {
        tail.see(event, &mut admitter, now);
    }
    if let Some((path, error)) = discovery.faults.first_key_value() {
        return Err(AgentError::Setup(format!(
            "cannot read {}: {error}",
            path.display()
        )));
    }
    let mut preview = Preview::default();
    tail.drain();
    while tail.progress() != Progress::CaughtUp {
        tail.read(std::slice::from_mut(&mut admitter), 1, ROOM, now);
        for batch in admitter.take() {
            preview
                .first_rows
                .entry(batch.table().to_owned())
                .or_insert_with(|| {
                    crate::display::to_json(&batch.rows().slice(0, 1))
                        .remove(0)
                        .into()
                });
        }
    }
    preview.sources = tail.end_period().tallies;
    let drift = admitter.take_drift();
    let drifted = |schema: Option<&str>, field: Option<&str>, why, count| Drifted {
        schema: schema.map(str::to_owned),
        field: field.map(str::to_owned),
        why,
        count,
    };
    let name = |schema| Some(admitter.schema(schema).name.as_str());
    for ((schema, field, fault), count) in drift.withheld {
        preview.withheld.push(drifted(
            name(schema),
            Some(admitter.name(schema, field)),
            fault.explanation(),
            count,
        ));
    }
    for (rejection, count) in drift.rejected {
        let (schema, field) = admitter.names_in(rejection);
        preview.rejected.push(drifted(
            schema,
            field,
            rejection.reason.explanation(),
            count,
        ));
    }
    let why = "the schema does not declare it";
    preview.unknown_keys = match shows_unknown_keys {
        true => drift
            .unknown_names
            .iter()
            .map(|((schema, key), count)| drifted(name(*schema), Some(key), why, *count))
            .collect(),
        false => drift
            .unknown
            .iter()
            .map(|(schema, count)| drifted(name(*schema), None, why, *count))
            .collect(),
    };
    Ok(preview)
}
