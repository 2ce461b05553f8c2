//! Reads the node's logs as a first run would, through the same tail and admitter, and writes
//! nothing.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::binding_mistakes::BindingMistakes;
use super::{AgentConfig, AgentError};
use crate::admit::{Admitter, Withholding};
use crate::clock::{Clock, SystemClock};
use crate::display::to_json;
use crate::provenance::Tally;
use crate::tail::{Discovery, Progress, Tail};

/// Rows are dropped whenever they reach this size, so memory doesn't grow with the logs.
const ROUND_BYTES: usize = 8 << 20;
const UNDECLARED: &str = "the schema does not declare it";

/// What a first run would store, and what it would refuse.
#[derive(Default, Serialize)]
pub struct Preview {
    pub sources: Vec<Tally>,
    /// The first row of each table, as it would be stored.
    pub first_rows: BTreeMap<String, Value>,
    pub withheld: Vec<Drifted>,
    pub rejected: Vec<Drifted>,
    /// Their names are content, so they are given only when the operator asks for them.
    pub unknown_keys: Vec<Drifted>,
    #[serde(flatten)]
    pub bindings: BindingMistakes,
}

/// One way in which lines differ from the policy, and how often they do.
#[derive(Serialize)]
pub struct Drifted {
    /// `None` if the lines matched no schema.
    pub schema: Option<String>,
    /// `None` if no one field is at fault.
    pub field: Option<String>,
    pub why: &'static str,
    pub count: u64,
}

/// What a dry run says of the keys that no schema declares.
#[derive(Clone, Copy, PartialEq)]
pub enum UnknownKeys {
    /// It gives only their number.
    Counted,
    /// It names them, though a name can be content.
    Named,
}

/// Reads every bound log to its end, and looks for mistakes in the bindings.
pub fn dry_run(config: &AgentConfig, unknown_keys: UnknownKeys) -> Result<Preview, AgentError> {
    let mut preview = read_bound_logs(config, unknown_keys)?;
    preview.bindings = BindingMistakes::find(config)?;
    Ok(preview)
}

pub(super) fn read_bound_logs(
    config: &AgentConfig,
    unknown_keys: UnknownKeys,
) -> Result<Preview, AgentError> {
    super::run::raise_open_files();
    let now = SystemClock.now();
    let mut admitter = config.admitter()?;
    if unknown_keys == UnknownKeys::Named {
        admitter.reveal_unknown_keys();
    }

    let bindings = config.bindings();
    let mut discovery = Discovery::without_watches(bindings.clone());
    let mut tail = Tail::new(bindings, None, Vec::new(), &config.settings)
        .expect("there is no position to parse");
    for event in discovery.survey() {
        tail.see(event, &mut admitter, now);
    }
    if let Some((path, error)) = discovery.faults.first_key_value() {
        let path = path.display();
        return Err(AgentError::Setup(format!("cannot read {path}: {error}")));
    }

    let mut preview = Preview::default();
    tail.drain();
    while tail.progress() != Progress::CaughtUp {
        tail.read(std::slice::from_mut(&mut admitter), 1, ROUND_BYTES, now);
        preview.add_first_rows(&mut admitter);
    }

    preview.sources = tail.end_period().tallies;
    preview.add_violations(&mut admitter, unknown_keys);
    Ok(preview)
}

impl Preview {
    fn add_first_rows(&mut self, admitter: &mut Admitter) {
        for rows in admitter.take_rows() {
            if !self.first_rows.contains_key(rows.table()) {
                let first_row = to_json(&rows.rows().slice(0, 1)).remove(0);
                self.first_rows
                    .insert(rows.table().to_owned(), first_row.into());
            }
        }
    }

    fn add_violations(&mut self, admitter: &mut Admitter, unknown_keys: UnknownKeys) {
        let violations = admitter.take_violations();
        let name_of = |schema| Some(admitter.schema(schema).name.clone());

        for (withholding, count) in violations.withheld {
            let Withholding {
                schema,
                name,
                fault,
            } = withholding;
            self.withheld.push(Drifted {
                schema: name_of(schema),
                field: Some(admitter.field_name(schema, name).to_owned()),
                why: fault.explanation(),
                count,
            });
        }

        for (rejection, count) in violations.rejected {
            let names = admitter.names_in(rejection);
            self.rejected.push(Drifted {
                schema: names.schema.map(str::to_owned),
                field: names.field.map(str::to_owned),
                why: rejection.reason.explanation(),
                count,
            });
        }

        let undeclared = |schema, field, count| Drifted {
            schema: name_of(schema),
            field,
            why: UNDECLARED,
            count,
        };
        if unknown_keys == UnknownKeys::Named {
            for ((schema, key), count) in violations.unknown_names {
                self.unknown_keys.push(undeclared(schema, Some(key), count));
            }
        } else {
            for (schema, count) in violations.unknown {
                self.unknown_keys.push(undeclared(schema, None, count));
            }
        }
    }
}
