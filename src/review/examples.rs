//! Runs each schema's examples through admission.

use std::sync::Arc;

use crate::admit::{Admitter, LineVerdict, PseudonymKey, RawLine};
use crate::policy::{Diagnostic, Pipeline, Refusal};
use crate::provenance::{LogId, Origin, Place};

/// What became of a line.
#[derive(Debug, PartialEq)]
pub enum Fate {
    Noise,
    Rejected(String),
    /// With the names withheld, in order, and the count of unknown keys.
    Stored {
        schema: String,
        withheld: Vec<String>,
        unknown: u64,
    },
}

impl std::fmt::Display for Fate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Noise => f.write_str("noise"),
            Self::Rejected(reason) => write!(f, "rejected as {reason}"),
            Self::Stored {
                withheld,
                unknown: 0,
                ..
            } if withheld.is_empty() => f.write_str("stored whole"),
            Self::Stored {
                withheld, unknown, ..
            } => {
                write!(
                    f,
                    "stored with [{}] withheld and {unknown} unknown keys",
                    withheld.join(", ")
                )
            }
        }
    }
}

/// `admit` names the schemas that the line's source is bound to.
pub fn fate(admitter: &mut Admitter, admit: &[String], line: &[u8]) -> Fate {
    let (gate, log, line) = (
        admitter.gate(admit),
        Arc::new(LogId {
            origin: Origin::Node,
            file: None,
        }),
        RawLine::new(line),
    );
    let place = Place {
        log: &log,
        offset: 0,
        time: jiff::Timestamp::UNIX_EPOCH,
    };
    let verdict = if admitter.may_matter_alone(gate, line) {
        admitter.admit(gate, line, place)
    } else {
        LineVerdict::Noise
    };
    let drift = admitter.take_drift();
    match verdict {
        LineVerdict::Noise => Fate::Noise,
        LineVerdict::Rejected(rejection) => Fate::Rejected(rejection.reason.to_string()),
        LineVerdict::Admitted { schema, .. } => {
            let mut withheld: Vec<_> = drift
                .withheld
                .keys()
                .map(|(schema, field, _)| admitter.name(*schema, *field).to_owned())
                .collect();
            withheld.sort();
            Fate::Stored {
                schema: admitter.schema(schema).name.clone(),
                withheld,
                unknown: drift.unknown.values().sum(),
            }
        }
    }
}

/// `None` if anything but a clean row will do.
fn expected(schema: &str, refusal: &Refusal) -> Option<Fate> {
    let mut withheld = refusal.withheld.clone();
    withheld.sort();
    match &refusal.rejected {
        Some(reason) => Some(Fate::Rejected(reason.clone())),
        None if refusal.noise => Some(Fate::Noise),
        None if withheld.is_empty() && refusal.unknown == 0 => None,
        None => Some(Fate::Stored {
            schema: schema.to_owned(),
            withheld,
            unknown: refusal.unknown.into(),
        }),
    }
}

/// How many examples ran, and those that failed.
pub fn test(pipeline: &Pipeline) -> (usize, Vec<Diagnostic>) {
    let key = PseudonymKey::new(&[b'x'; 32]).ok();
    let mut admitter = Admitter::new(&pipeline.policy, &pipeline.settings, key.as_ref())
        .expect("there is a pseudonym key");
    let (mut count, mut problems) = (0, Vec::new());
    for (name, (file, examples)) in &pipeline.files {
        let clean = || Fate::Stored {
            schema: name.clone(),
            withheld: Vec::new(),
            unknown: 0,
        };
        let admits = examples
            .admit
            .iter()
            .enumerate()
            .map(|(index, line)| ("admit", index, line, Some(clean())));
        let refusals = examples
            .refuse
            .iter()
            .enumerate()
            .map(|(index, each)| ("refuse", index, &each.line, expected(name, each)));
        for (list, index, line, expected) in admits.chain(refusals) {
            let found = fate(&mut admitter, std::slice::from_ref(name), line.as_bytes());
            if expected
                .as_ref()
                .map_or(found == clean(), |expected| found != *expected)
            {
                let expected = expected.map_or("refused".to_owned(), |fate| fate.to_string());
                let fix = format!(
                    "this example is {found}, and should be {expected}; correct it or the schema"
                );
                problems.push(file.problem(&["examples", list, &index.to_string()], fix));
            }
            count += 1;
        }
    }
    (count, problems)
}
