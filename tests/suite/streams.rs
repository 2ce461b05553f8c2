//! The shipped schemas, against lines as their emitters print them.

use std::collections::BTreeSet;

use auditsink::admit::import::OnRejection;
use auditsink::admit::{Admitter, RawLine};
use auditsink::display::{Row, to_json};
use auditsink::policy::{Field, FieldType, Pipeline, table_name};
use auditsink::review::examples::{self, Fate, fate};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::rig::fixture_lines::{FixtureLine, FixtureSource};
use crate::rig::{Node, REJECTIONS, SECRET, json_lines, project, rows_hold_secret};

/// A line of `tests/fixtures/streams.jsonl`. With neither a schema nor a rejection, it is noise.
#[derive(Deserialize)]
struct StreamCase {
    #[serde(flatten)]
    printed: FixtureLine,
    schema: Option<String>,
    /// The reason for which it is rejected.
    rejected: Option<String>,
    withheld: BTreeSet<String>,
    unknown: u64,
}

/// What became of a line that is not noise.
#[derive(Debug, PartialEq)]
enum LineVerdict {
    Stored {
        table: String,
        withheld: BTreeSet<String>,
        unknown: u64,
    },
    Rejected(String),
}

impl StreamCase {
    /// `None` for noise.
    fn expected(&self) -> Option<LineVerdict> {
        if let Some(reason) = &self.rejected {
            return Some(LineVerdict::Rejected(reason.clone()));
        }
        Some(LineVerdict::Stored {
            table: table_name(self.schema.as_ref()?),
            withheld: self.withheld.clone(),
            unknown: self.unknown,
        })
    }
}

/// A row, and the table that holds it.
#[derive(Clone)]
struct TableRow {
    table: String,
    row: Row,
}

impl TableRow {
    fn verdict(&self) -> LineVerdict {
        if self.table == REJECTIONS {
            return LineVerdict::Rejected(self.row["reason"].as_str().unwrap().to_owned());
        }
        LineVerdict::Stored {
            table: self.table.clone(),
            withheld: BTreeSet::deserialize(&self.row["sink_withheld"]).unwrap(),
            unknown: self.row["sink_unknown_fields"].as_u64().unwrap(),
        }
    }

    /// Whether it was read from this source's log, at this offset.
    fn is_from(&self, source: &FixtureSource, offset: Option<u64>) -> bool {
        let row = &self.row;
        if row["sink_offset"].as_u64() != offset {
            return false;
        }
        match source {
            FixtureSource::Pod {
                namespace,
                pod,
                container,
                ..
            } => {
                row["sink_namespace"] == *namespace
                    && row["sink_pod"] == *pod
                    && row["sink_container"] == *container
            }
            FixtureSource::File { file } => row["sink_file"].as_str().unwrap().starts_with(file),
            FixtureSource::Import { .. } => false,
        }
    }
}

/// The pipeline that binds every shipped schema.
fn extended_pipeline() -> Pipeline {
    Pipeline::load(&project("pipelines/fgentic-extended.yaml")).unwrap()
}

fn admitter_for(pipeline: &Pipeline) -> Admitter {
    Admitter::new(&pipeline.policy, &pipeline.settings, None).unwrap()
}

/// A node that enforces this pipeline, with its followed files inside the node's folder.
fn node_with(pipeline: &Pipeline) -> Node {
    let mut node = Node::new();
    node.config.approved.policy = pipeline.policy.clone();

    let files = &mut node.config.settings.files;
    files.clear();
    for path in pipeline.settings.files.keys() {
        files.insert(path.clone(), node.folder.path().join(&path[1..]));
    }
    node
}

/// Every row and every rejection in the node's archive.
fn stored_rows(node: &Node) -> Vec<TableRow> {
    let schemas = node.config.approved.policy.schemas.keys();
    let mut tables: Vec<_> = schemas.map(|name| table_name(name)).collect();
    tables.push(REJECTIONS.to_owned());

    let mut rows = Vec::new();
    for table in tables {
        for row in node.store.rows(&table) {
            let table = table.clone();
            rows.push(TableRow { table, row });
        }
    }
    rows
}

/// The rows that an import of one line gives.
fn imported_rows(admitter: &mut Admitter, schema: &str, line: &str) -> Vec<TableRow> {
    let line = RawLine::new(line.as_bytes());
    let imported = admitter.import(schema, line, Default::default(), OnRejection::KeepGoing);

    let mut rows = Vec::new();
    for batch in imported.unwrap().batches {
        for row in to_json(batch.rows()) {
            let table = batch.table().to_owned();
            rows.push(TableRow { table, row });
        }
    }
    rows
}

#[test]
fn every_shipped_pipeline_is_approved_and_passes_its_examples() {
    for name in ["fgentic", "fgentic-extended", "kubernetes-audit"] {
        let pipeline = Pipeline::load(&project(&format!("pipelines/{name}.yaml"))).unwrap();

        let approval = pipeline.approved(None).unwrap().approval;
        let examples::ExampleResults { count, problems } = examples::test(&pipeline);

        assert!(approval.is_none(), "a shipped lock claims no reviewer");
        assert!(count > 0, "{name}");
        assert!(problems.is_empty(), "{name}: {problems:?}");
        assert!(pipeline.review().is_empty(), "{name}");
    }
}

#[test]
fn every_fixture_line_has_its_verdict() {
    let pipeline = extended_pipeline();
    let cases: Vec<StreamCase> = json_lines("tests/fixtures/streams.jsonl");
    let mut node = node_with(&pipeline);
    let mut offsets = Vec::new();
    for case in &cases {
        offsets.push(case.printed.print(node.folder.path()));
    }

    node.once();

    let stored = stored_rows(&node);
    let mut admitter = node.config.admitter().unwrap();
    for (case, offset) in cases.iter().zip(offsets) {
        let FixtureLine { from, line, .. } = &case.printed;
        let rows = if let FixtureSource::Import { import } = from {
            imported_rows(&mut admitter, import, line)
        } else {
            let its_rows = stored.iter().filter(|row| row.is_from(from, offset));
            its_rows.cloned().collect()
        };

        // An import's line can hold several records.
        let mut verdicts: Vec<_> = rows.iter().map(TableRow::verdict).collect();
        verdicts.dedup();
        assert_eq!(verdicts, Vec::from_iter(case.expected()), "{line}");
        for TableRow { row, .. } in rows {
            assert!(!rows_hold_secret(&[row]), "{line}");
        }
    }

    let schemas = cases.iter().filter_map(|case| case.schema.as_ref());
    let tried: BTreeSet<_> = schemas.collect();
    assert_eq!(tried, pipeline.policy.schemas.keys().collect());
}

/// Values for a field that hold prose: alone, after the example's own text, in an object and in a
/// list. The prose has spaces, or a script without them, or a no-break space.
fn values_with_prose(example: &Value, field: &Field) -> Vec<Value> {
    let mut original = example;
    for key in &field.from.0 {
        original = &original[key];
    }
    let original = original.as_str().unwrap_or_default();

    let mut values = Vec::new();
    for ending in [" has a plan", "的计划", "\u{a0}x"] {
        let prose = &format!("{SECRET}{ending}");
        values.push(json!(prose));
        values.push(json!(format!("{original}{prose}")));
        values.push(json!({prose: prose}));
        values.push(json!([prose]));
    }
    values
}

/// The example as a line, with this value in the field's place.
fn line_with(example: &Value, field: &Field, value: Value) -> String {
    let mut record = example.clone();
    let mut place = &mut record;
    for key in &field.from.0 {
        place = &mut place[key];
    }
    *place = value;
    record.to_string()
}

#[test]
fn prose_in_any_field_of_any_shipped_schema_is_found_nowhere() {
    let pipeline = extended_pipeline();
    let mut admitter = admitter_for(&pipeline);

    for (name, schema) in &pipeline.policy.schemas {
        let example: Value = serde_json::from_str(&pipeline.files[name].examples.admit[0]).unwrap();
        for field in &schema.fields {
            for value in values_with_prose(&example, field) {
                // A count keeps the length of a list, and nothing that is in it.
                let is_counted = value.is_array() && field.kind == FieldType::Count;
                let line = line_with(&example, field, value);

                let fate = fate(&mut admitter, std::slice::from_ref(name), line.as_bytes());

                if let Fate::Stored { withheld, .. } = fate
                    && !is_counted
                {
                    assert!(withheld.contains(&field.name), "{name} {}", field.name);
                }
            }
        }

        let mut rows = Vec::new();
        for batch in admitter.take_rows() {
            rows.extend(to_json(batch.rows()));
        }
        assert!(!rows.is_empty(), "{name}");
        assert!(!rows_hold_secret(&rows), "{name}");
    }
}

#[test]
fn a_line_that_is_torn_before_its_nested_marker_is_rejected() {
    let mut admitter = admitter_for(&extended_pipeline());
    let bound = ["fgentic.usage-receipt.v1".to_owned()];

    let torn = fate(&mut admitter, &bound, br#"{"receipt":{"azp":"a"#);

    assert_eq!(torn, Fate::Rejected("malformed".into()));
}

#[test]
fn the_engine_holds_no_name_of_a_platform() {
    for entry in walkdir::WalkDir::new(project("src")) {
        let entry = entry.unwrap();
        if !entry.file_type().is_file() {
            continue;
        }

        let path = entry.path();
        let text = std::fs::read_to_string(path).unwrap().to_lowercase();
        for name in ["fgentic", "kagent", "agentgateway"] {
            assert!(!text.contains(name), "{} names {name}", path.display());
        }
    }
}
