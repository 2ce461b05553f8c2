//! The columns and tables that auditsink adds to every archive.
//!
//! They are given as fields and schemas, so that they are stored, queried and reported like any
//! others. The agent writes their values itself, so their types describe them and check nothing.
//! They are no part of a policy's stored form.

use super::field::{Field, FieldType, List};
use super::key_path::KeyPath;
use super::model::Policy;
use super::schema::{OnViolation, Schema};

/// The table of records that gave no row.
pub const REJECTIONS: &str = "auditsink_rejections";
/// The table of times from which records may have been lost.
pub const GAPS: &str = "auditsink_gaps";

/// The last columns of every table, in order.
pub fn provenance_columns() -> [Field; 11] {
    let file_type = FieldType::Pattern {
        pattern: "[!-~]+".into(),
        max_len: 512,
    };
    let mut withheld = name_column(
        "sink_withheld",
        128,
        "Fields that failed their type or lost items, and forbidden keys that were present.",
    );
    withheld.list = Some(List {
        max_items: 256,
        separator: None,
        keep_joined: false,
    });

    [
        time_column(
            "sink_time",
            "When the container runtime received the line, or when a file or import was read.",
        ),
        name_column("sink_node", 253, "The node that read the line."),
        name_column(
            "sink_namespace",
            63,
            "The emitting pod's namespace, from the kubelet's path.",
        ),
        name_column(
            "sink_pod",
            253,
            "The emitting pod, from the kubelet's path.",
        ),
        name_column(
            "sink_pod_uid",
            36,
            "Tells apart pods that had the same name.",
        ),
        name_column(
            "sink_container",
            63,
            "The emitting container, from the kubelet's path.",
        ),
        Field::built_in(
            "sink_file",
            file_type,
            "The log file or import. With sink_offset, the line's identity.",
        ),
        number_column(
            "sink_offset",
            "The line's first byte in the uncompressed file, or an imported record's number.",
        ),
        Field::built_in(
            "sink_policy",
            FieldType::Sha256,
            "The digest of the policy that admitted the row.",
        ),
        withheld,
        number_column(
            "sink_unknown_fields",
            "How many undeclared keys were dropped. Their names are not kept.",
        ),
    ]
}

impl Policy {
    /// The rejections table, then the gaps table.
    pub fn built_in_tables(&self) -> [Schema; 2] {
        let retention_days = self.longest_retention_days();
        [rejections_table(retention_days), gaps_table(retention_days)]
    }

    /// The schema of a table, which may be a built-in one.
    pub fn schema_of(&self, table: &str) -> Option<Schema> {
        if let Some(schema) = self.declared_schema_of(table) {
            return Some(schema.clone());
        }
        self.built_in_tables()
            .into_iter()
            .find(|schema| schema.name == table)
    }
}

fn rejections_table(retention_days: u32) -> Schema {
    let purpose = "Lines that looked like audit records and were refused. Nothing of them is kept.";
    let fields = vec![
        name_column("reason", 32, "Why the lines were refused."),
        name_column("schema", 128, "The schema that they matched, if any."),
        name_column(
            "field",
            128,
            "The field or forbidden key at fault, as the policy names it.",
        ),
        number_column("count", "How many lines the row stands for."),
        number_column(
            "last_offset",
            "Where the last of them began. sink_offset gives the first.",
        ),
    ];
    built_in_table(REJECTIONS, purpose, retention_days, fields)
}

fn gaps_table(retention_days: u32) -> Schema {
    let purpose = "Intervals in which a source's records may have been missed.";
    let fields = vec![
        name_column("reason", 32, "Why records may be missing."),
        time_column(
            "from_time",
            "The start of the interval, or null if nothing earlier is known.",
        ),
        time_column("to_time", "The end of the interval."),
    ];
    built_in_table(GAPS, purpose, retention_days, fields)
}

fn built_in_table(name: &str, purpose: &str, retention_days: u32, fields: Vec<Field>) -> Schema {
    Schema {
        name: name.to_owned(),
        purpose: purpose.to_owned(),
        retention_days,
        conditions: Vec::new(),
        marker: None,
        records: KeyPath::default(),
        on_violation: OnViolation::Withhold,
        fields,
        ignore: Vec::new(),
        forbid: Vec::new(),
        unique: Vec::new(),
        snapshot: false,
        lookup: Vec::new(),
        event_time: None,
        parse: Vec::new(),
    }
}

fn name_column(name: &str, max_len: usize, why: &str) -> Field {
    let pattern = "[a-z0-9._-]+".to_owned();
    Field::built_in(name, FieldType::Pattern { pattern, max_len }, why)
}

fn number_column(name: &str, why: &str) -> Field {
    let kind = FieldType::Int {
        min: 0,
        max: i64::MAX,
        quoted: false,
    };
    Field::built_in(name, kind, why)
}

fn time_column(name: &str, why: &str) -> Field {
    Field::built_in(name, FieldType::TIMESTAMP, why)
}
