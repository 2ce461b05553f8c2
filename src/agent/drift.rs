//! Counts what was withheld or refused, and logs each kind once. Every name comes from the policy.

use std::collections::HashSet;

use crate::admit::Admitter;
use crate::metrics::Metrics;

#[derive(Default)]
pub(super) struct DriftLog {
    logged: HashSet<String>,
}

impl DriftLog {
    pub fn note(&mut self, admitter: &mut Admitter, metrics: &Metrics) {
        let drift = admitter.take_drift();
        let mut once = |text: String| {
            if !self.logged.contains(&text) {
                tracing::warn!("{text}");
                self.logged.insert(text);
            }
        };
        for ((schema, field, fault), count) in drift.withheld {
            let (field, schema) = (admitter.name(schema, field), admitter.schema(schema));
            metrics
                .withheld
                .get_or_create(&[("table", schema.table()), ("field", field.to_owned())])
                .inc_by(count);
            once(format!(
                "withheld {field} from a {} record: {}",
                schema.name,
                fault.explanation()
            ));
        }
        for (schema, count) in drift.unknown {
            let schema = admitter.schema(schema);
            metrics
                .unknown_keys
                .get_or_create(&[("table", schema.table())])
                .inc_by(count);
            once(format!(
                "dropped undeclared keys from a {} record; `run --dry-run --show-unknown-keys` names them",
                schema.name
            ));
        }
        for (rejection, count) in drift.rejected {
            metrics
                .rejected
                .get_or_create(&[("reason", rejection.reason.to_string())])
                .inc_by(count);
            once(format!("rejected {}", admitter.describe(rejection)));
        }
        for (reason, count) in drift.gaps {
            metrics
                .gaps
                .get_or_create(&[("reason", reason.to_string())])
                .inc_by(count);
        }
    }
}
