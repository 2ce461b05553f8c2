//! The columns and tables that auditsink adds to every archive.

use super::model::{Field, FieldType, KeyPath, List, OnViolation, Policy, Schema};

pub const REJECTIONS: &str = "auditsink_rejections";
pub const GAPS: &str = "auditsink_gaps";

/// The agent writes these values itself, so their types describe them and check nothing.
fn name(max_len: usize) -> FieldType {
    FieldType::Pattern {
        pattern: "[a-z0-9._-]+".into(),
        max_len,
    }
}

const TIME: FieldType = FieldType::Timestamp { unit: None };
const COUNT: FieldType = FieldType::Int {
    min: 0,
    max: i64::MAX,
    quoted: false,
};

/// The last columns of every table, in order.
pub fn provenance_columns() -> [Field; 11] {
    let file = FieldType::Pattern {
        pattern: "[!-~]+".into(),
        max_len: 512,
    };
    let names = Some(List {
        max_items: 256,
        separator: None,
        keep_joined: false,
    });
    [
        Field::built_in(
            "sink_time",
            TIME,
            "When the container runtime received the line, or when a file or import was read.",
        ),
        Field::built_in("sink_node", name(253), "The node that read the line."),
        Field::built_in(
            "sink_namespace",
            name(63),
            "The emitting pod's namespace, from the kubelet's path.",
        ),
        Field::built_in(
            "sink_pod",
            name(253),
            "The emitting pod, from the kubelet's path.",
        ),
        Field::built_in(
            "sink_pod_uid",
            name(36),
            "Tells apart pods that had the same name.",
        ),
        Field::built_in(
            "sink_container",
            name(63),
            "The emitting container, from the kubelet's path.",
        ),
        Field::built_in(
            "sink_file",
            file,
            "The log file or import. With sink_offset, the line's identity.",
        ),
        Field::built_in(
            "sink_offset",
            COUNT,
            "The line's first byte in the uncompressed file, or an imported record's number.",
        ),
        Field::built_in(
            "sink_policy",
            FieldType::Sha256,
            "The digest of the policy that admitted the row.",
        ),
        Field {
            list: names,
            ..Field::built_in(
                "sink_withheld",
                name(128),
                "Fields that failed their type, and forbidden keys that were present.",
            )
        },
        Field::built_in(
            "sink_unknown_fields",
            COUNT,
            "How many undeclared keys were dropped. Their names are not kept.",
        ),
    ]
}

impl Policy {
    /// The rejections table, then the gaps table.
    pub fn built_in_tables(&self) -> [Schema; 2] {
        let table = |name: &str, purpose: &str, fields| Schema {
            name: name.to_owned(),
            purpose: purpose.to_owned(),
            retention_days: self.longest_retention_days(),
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
        };
        let rejections = vec![
            Field::built_in("reason", name(32), "Why the lines were refused."),
            Field::built_in("schema", name(128), "The schema that they matched, if any."),
            Field::built_in(
                "field",
                name(128),
                "The field or forbidden key at fault, as the policy names it.",
            ),
            Field::built_in("count", COUNT, "How many lines the row stands for."),
            Field::built_in(
                "last_offset",
                COUNT,
                "Where the last of them began. sink_offset gives the first.",
            ),
        ];
        let gaps = vec![
            Field::built_in("reason", name(32), "Why records may be missing."),
            Field::built_in(
                "from_time",
                TIME,
                "The start of the interval, or null if nothing earlier is known.",
            ),
            Field::built_in("to_time", TIME, "The end of the interval."),
        ];
        [
            table(
                REJECTIONS,
                "Lines that looked like audit records and were refused. Nothing of them is kept.",
                rejections,
            ),
            table(
                GAPS,
                "Intervals in which a source's records may have been missed.",
                gaps,
            ),
        ]
    }
}
