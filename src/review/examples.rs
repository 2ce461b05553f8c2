//! Runs each schema's examples through admission.
//!
//! Each line goes through the same code as a pod's line would, as if from a source that is bound to
//! that schema alone. What becomes of it is compared with what the example expects.

use std::fmt;
use std::sync::Arc;

use crate::admit::{Admitter, LineVerdict, PseudonymKey, RawLine};
use crate::policy::{Diagnostic, Examples, Pipeline, RefusedExample, WrittenSchema};
use crate::provenance::{LogId, Origin, Place};

/// What became of a line.
#[derive(Debug, PartialEq)]
pub enum Fate {
    /// It was not taken for a record.
    Noise,
    /// It gave no row, for this reason.
    Rejected(String),
    /// It gave a row.
    Stored {
        /// The name of the schema that it matched.
        schema: String,
        /// The names of what was withheld, sorted.
        withheld: Vec<String>,
        /// How many unknown keys it had.
        unknown: u64,
    },
}

impl Fate {
    /// A row with nothing withheld and no unknown key.
    fn stored_whole(schema: &str) -> Self {
        Self::Stored {
            schema: schema.to_owned(),
            withheld: Vec::new(),
            unknown: 0,
        }
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Noise => f.write_str("noise"),
            Self::Rejected(reason) => write!(f, "rejected as {reason}"),
            Self::Stored {
                withheld, unknown, ..
            } => {
                if withheld.is_empty() && *unknown == 0 {
                    return f.write_str("stored whole");
                }
                let withheld = withheld.join(", ");
                write!(
                    f,
                    "stored with [{withheld}] withheld and {unknown} unknown keys"
                )
            }
        }
    }
}

/// Runs one line through admission. `admit` names the schemas that the line's source is bound to.
pub fn fate(admitter: &mut Admitter, admit: &[String], line: &[u8]) -> Fate {
    let gate = admitter.gate(admit);
    let line = RawLine::new(line);
    let log = Arc::new(LogId {
        origin: Origin::Node,
        file: None,
    });
    let place = Place {
        log: &log,
        offset: 0,
        time: jiff::Timestamp::UNIX_EPOCH,
    };

    let verdict = if admitter.may_be_whole_record(gate, line) {
        admitter.admit(gate, line, place)
    } else {
        LineVerdict::Noise
    };
    // This is taken whatever the verdict, so that none of it is counted against the next line.
    let drift = admitter.take_violations();

    match verdict {
        LineVerdict::Noise => Fate::Noise,
        LineVerdict::Rejected(rejection) => Fate::Rejected(rejection.reason.to_string()),
        LineVerdict::Admitted { schema, .. } => {
            let mut withheld: Vec<_> = drift
                .withheld
                .keys()
                .map(|value| admitter.field_name(value.schema, value.name).to_owned())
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

/// What came of a pipeline's examples.
pub struct ExampleResults {
    /// How many ran.
    pub count: usize,
    /// One for each that failed.
    pub problems: Vec<Diagnostic>,
}

/// Runs every example of a pipeline.
pub fn test(pipeline: &Pipeline) -> ExampleResults {
    // No row is kept, so any key will do.
    let key = PseudonymKey::new(&[b'x'; 32]).ok();
    let mut admitter = Admitter::new(&pipeline.policy, &pipeline.settings, key.as_ref())
        .expect("there is a pseudonym key");

    let mut count = 0;
    let mut problems = Vec::new();
    for (schema, WrittenSchema { file, examples }) in &pipeline.files {
        for case in example_cases(schema, examples) {
            count += 1;
            let admit = std::slice::from_ref(schema);
            let found = fate(&mut admitter, admit, case.line.as_bytes());

            if !case.expected.is_met_by(&found, schema) {
                let fix = format!(
                    "this example is {found}, and should be {}; correct it or the schema",
                    case.expected
                );
                problems.push(file.problem(&["examples", case.list, &case.index.to_string()], fix));
            }
        }
    }
    ExampleResults { count, problems }
}

/// One example, with its place in the schema's file.
struct ExampleCase<'a> {
    /// The list under `examples` that has it: `admit` or `refuse`.
    list: &'static str,
    index: usize,
    line: &'a str,
    expected: ExpectedFate,
}

fn example_cases<'a>(schema: &str, examples: &'a Examples) -> Vec<ExampleCase<'a>> {
    let mut cases = Vec::new();
    for (index, line) in examples.admit.iter().enumerate() {
        cases.push(ExampleCase {
            list: "admit",
            index,
            line,
            expected: ExpectedFate::Exactly(Fate::stored_whole(schema)),
        });
    }
    for (index, example) in examples.refuse.iter().enumerate() {
        cases.push(ExampleCase {
            list: "refuse",
            index,
            line: &example.line,
            expected: ExpectedFate::of_refused(example, schema),
        });
    }
    cases
}

/// What must become of an example.
enum ExpectedFate {
    Exactly(Fate),
    AnythingButStoredWhole,
}

impl ExpectedFate {
    fn of_refused(example: &RefusedExample, schema: &str) -> Self {
        if let Some(reason) = &example.rejected {
            return Self::Exactly(Fate::Rejected(reason.clone()));
        }
        if example.noise {
            return Self::Exactly(Fate::Noise);
        }
        if example.withheld.is_empty() && example.unknown == 0 {
            return Self::AnythingButStoredWhole;
        }

        let mut withheld = example.withheld.clone();
        withheld.sort();
        Self::Exactly(Fate::Stored {
            schema: schema.to_owned(),
            withheld,
            unknown: example.unknown.into(),
        })
    }

    fn is_met_by(&self, found: &Fate, schema: &str) -> bool {
        match self {
            Self::Exactly(fate) => found == fate,
            Self::AnythingButStoredWhole => *found != Fate::stored_whole(schema),
        }
    }
}

impl fmt::Display for ExpectedFate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exactly(fate) => fate.fmt(f),
            Self::AnythingButStoredWhole => f.write_str("refused"),
        }
    }
}
