//! Puts into words what was read from each source, and what a dry run found.

use super::output::lines;
use crate::agent::binding_mistakes::BindingMistakes;
use crate::agent::dry_run::{Drifted, Preview};
use crate::display;
use crate::provenance::Tally;

/// The columns of [`tally_row`].
pub const TALLY_HEADER: [&str; 6] = [
    "source", "lines", "noise", "admitted", "partial", "rejected",
];

/// One source's counts, as a row of a table.
pub fn tally_row(tally: &Tally) -> Vec<String> {
    let admitted: u64 = tally.admitted.values().sum();
    let partial: u64 = tally.withheld.values().sum();
    vec![
        tally.origin.to_string(),
        tally.lines.to_string(),
        tally.noise.to_string(),
        admitted.to_string(),
        partial.to_string(),
        tally.rejected.to_string(),
    ]
}

/// The text that `run --dry-run` prints.
pub fn describe_preview(preview: &Preview) -> String {
    let mistakes = describe_mistakes(&preview.bindings);
    if preview.sources.is_empty() {
        return format!(
            "{mistakes}No container or file on this node is bound by the pipeline. \
             Nothing was written."
        );
    }

    let sources = display::table(&TALLY_HEADER, preview.sources.iter().map(tally_row));
    let drift = describe_drift(preview);
    let first_rows = preview
        .first_rows
        .iter()
        .map(|(table, row)| format!("{table}: {row}"));
    let first_rows = lines("first row of ", first_rows);

    format!("{sources}\n\n{drift}{mistakes}\n{first_rows}\nNothing was written.")
}

fn describe_mistakes(mistakes: &BindingMistakes) -> String {
    lines("unmatched ", &mistakes.unmatched_sources)
        + &lines("unbound   ", &mistakes.unbound_streams)
}

/// One line for each way in which records did not fit their schemas.
pub fn describe_drift(preview: &Preview) -> String {
    let mut text = lines("withheld  ", preview.withheld.iter().map(drift_line));
    text += &lines("dropped   ", preview.unknown_keys.iter().map(drift_line));
    text += &lines("rejected  ", preview.rejected.iter().map(drift_line));
    text
}

fn drift_line(drift: &Drifted) -> String {
    let subject = drift.schema.as_deref().unwrap_or("a line");
    match &drift.field {
        Some(field) => format!("{} x {subject} {field}: {}", drift.count, drift.why),
        None => format!("{} x {subject}: {}", drift.count, drift.why),
    }
}
