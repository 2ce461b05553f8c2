//! Tells the operator how the emitters differ from the policy.
//!
//! Everything that was withheld or rejected is counted in a metric, and each kind is logged once.
//! Every name in either comes from the policy, and never from a line.

use std::collections::HashSet;

use crate::admit::Admitter;
use crate::metrics::Metrics;

/// The warnings that have been logged under the present policy.
#[derive(Default)]
pub(super) struct DriftLog {
    /// The policy bounds how many there can be.
    logged: HashSet<String>,
}

impl DriftLog {
    /// Takes what the admitter has counted since the last call.
    pub fn note(&mut self, admitter: &mut Admitter, metrics: &Metrics) {
        let violations = admitter.take_violations();

        for (withholding, count) in violations.withheld {
            let field = admitter.field_name(withholding.schema, withholding.name);
            let schema = admitter.schema(withholding.schema);
            let labels = [("table", schema.table()), ("field", field.to_owned())];
            metrics.withheld.get_or_create(&labels).inc_by(count);

            let why = withholding.fault.explanation();
            self.warn_once(format!(
                "withheld {field} from a {} record: {why}",
                schema.name
            ));
        }

        for (schema, count) in violations.unknown {
            let schema = admitter.schema(schema);
            let labels = [("table", schema.table())];
            metrics.unknown_keys.get_or_create(&labels).inc_by(count);

            self.warn_once(format!(
                "dropped undeclared keys from a {} record; \
                 `run --dry-run --show-unknown-keys` names them",
                schema.name
            ));
        }

        for (rejection, count) in violations.rejected {
            metrics.note_rejections(rejection.reason, count);
            self.warn_once(format!("rejected {}", admitter.describe(rejection)));
        }

        // A gap was logged when it was recorded.
        for (reason, count) in violations.gaps {
            metrics.note_gaps(reason, count);
        }
    }

    fn warn_once(&mut self, warning: String) {
        if !self.logged.contains(&warning) {
            tracing::warn!("{warning}");
            self.logged.insert(warning);
        }
    }
}
