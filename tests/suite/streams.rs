//! The shipped schemas, against lines as their emitters print them.

use std::collections::BTreeSet;

use auditsink::admit::Admitter;
use auditsink::admit::import::{ImportInProgress, OnRejection};
use auditsink::agent::import::admit_all;
use auditsink::display::{Row, to_json};
use auditsink::policy::{Field, FieldType, Pipeline, table_name};
use auditsink::review::examples::{self, Fate, fate};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::rig::fixture_lines::{FixtureLine, FixtureSource};
use crate::rig::{Node, REJECTIONS, SECRET, json_lines, project, rows_hold_secret};

const SHIPPED_PIPELINES: [&str; 7] = [
    "fgentic",
    "fgentic-extended",
    "kubernetes-audit",
    "keycloak",
    "nginx",
    "postgres",
    "vault",
];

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

/// The pipeline that binds every schema of Fgentic and Kubernetes.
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
    let import =
        ImportInProgress::new(admitter, schema, Default::default(), OnRejection::KeepGoing);
    let mut batches = Vec::new();
    let mut keep = |rows| {
        batches.extend(rows);
        Ok(())
    };
    admit_all(import, line.as_bytes(), &mut keep).unwrap();

    let mut rows = Vec::new();
    for batch in batches {
        for row in to_json(batch.rows()) {
            let table = batch.table().to_owned();
            rows.push(TableRow { table, row });
        }
    }
    rows
}

#[test]
fn every_shipped_pipeline_is_approved_and_passes_its_examples() {
    for name in SHIPPED_PIPELINES {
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

    // A name may have four words, or twelve ideographs.
    let endings = match field.kind {
        FieldType::Name { .. } => [" has a new plan", "请总结我们下季度的并购计划", "\u{a0}x"],
        _ => [" has a plan", "的计划", "\u{a0}x"],
    };
    let mut values = Vec::new();
    for ending in endings {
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

/// Every shipped schema, as one policy.
fn all_schemas() -> Pipeline {
    Pipeline::load_any(&project("schemas")).unwrap()
}

/// Whether a field keeps a fact about a value that it refuses to store, or reads another key.
fn withholds_nothing(field: &Field, value: &Value) -> bool {
    match &field.kind {
        FieldType::Count => value.is_array(),
        FieldType::Present => true,
        FieldType::Enum { other: Some(_), .. } => value.is_string(),
        _ => field.fallback.is_some(),
    }
}

#[track_caller]
fn assert_rows_are_free_of_prose(admitter: &mut Admitter, schema: &str) {
    let mut rows = Vec::new();
    for batch in admitter.take_rows() {
        rows.extend(to_json(batch.rows()));
    }
    assert!(!rows.is_empty(), "{schema}");
    assert!(!rows_hold_secret(&rows), "{schema}");
}

#[test]
fn prose_in_any_field_of_any_shipped_schema_is_found_nowhere() {
    let pipeline = all_schemas();
    let mut admitter = admitter_for(&pipeline);

    // The next test covers the lines that are text, and the fields inside parsed strings.
    for (name, schema) in pipeline
        .policy
        .schemas
        .iter()
        .filter(|(_, schema)| schema.has_only_json_lines())
    {
        let example: Value = serde_json::from_str(&pipeline.files[name].examples.admit[0]).unwrap();
        for field in schema
            .fields
            .iter()
            .filter(|field| schema.path_in_line(&field.from) == field.from)
        {
            for value in values_with_prose(&example, field) {
                let is_expected = !withholds_nothing(field, &value);
                let line = line_with(&example, field, value);

                let fate = fate(&mut admitter, std::slice::from_ref(name), line.as_bytes());

                if let Fate::Stored { withheld, .. } = fate
                    && is_expected
                {
                    assert!(withheld.contains(&field.name), "{name} {}", field.name);
                }
            }
        }
        assert_rows_are_free_of_prose(&mut admitter, name);
    }
}

#[test]
fn prose_at_any_place_in_a_parsed_example_is_found_nowhere() {
    let pipeline = all_schemas();
    let mut admitter = admitter_for(&pipeline);
    let sentence = format!("we have a {SECRET} plan for that");

    for (name, _) in pipeline
        .policy
        .schemas
        .iter()
        .filter(|(_, schema)| !schema.parse.is_empty())
    {
        for example in &pipeline.files[name].examples.admit {
            for (place, _) in example.char_indices() {
                for space in [" ", "%20", "\u{a0}"] {
                    let mut line = example.clone();
                    line.insert_str(place, &sentence.replace(' ', space));
                    fate(&mut admitter, std::slice::from_ref(name), line.as_bytes());
                }
            }
        }
        assert_rows_are_free_of_prose(&mut admitter, name);
    }
}

#[test]
fn every_shipped_schema_is_in_a_pipeline_and_names_its_event_time() {
    let mut bound = BTreeSet::new();
    for name in SHIPPED_PIPELINES {
        let pipeline = Pipeline::load(&project(&format!("pipelines/{name}.yaml"))).unwrap();
        bound.extend(pipeline.policy.schemas.into_keys());
    }

    for (name, schema) in all_schemas().policy.schemas {
        assert!(bound.contains(&name), "{name}");
        assert!(schema.event_time.is_some(), "{name}");
    }
}

/// The row that a shipped schema makes of a line.
fn row_of(schema: &str, line: &str) -> Row {
    let mut admitter = admitter_for(&all_schemas());
    imported_rows(&mut admitter, schema, line).remove(0).row
}

#[test]
fn a_kubernetes_event_keeps_its_peer_and_only_a_path_that_has_no_object() {
    let mut addresses = vec!["203.0.113.9"; 50];
    addresses.push("192.0.2.7");
    let mut event = json!({
        "kind": "Event", "apiVersion": "audit.k8s.io/v1", "sourceIPs": addresses,
        "requestURI": format!("/logs/kube.log?x={SECRET}"),
    });

    let without_object = row_of("kubernetes.audit.v1", &event.to_string());
    event["objectRef"] = json!({"resource": "nodes", "subresource": "proxy"});
    let with_object = row_of("kubernetes.audit.v1", &event.to_string());

    assert_eq!(without_object["peer_ip"], "192.0.2.7");
    assert_eq!(without_object["sink_withheld"], json!(["source_ips"]));
    assert_eq!(without_object["path"], "/logs/kube.log");
    assert_eq!(with_object["path"], Value::Null);
}

#[test]
fn a_pgaudit_record_has_its_time_in_any_zone() {
    for (logged, stored) in [
        ("2026-09-08 08:12:30.551 CEST", "2026-09-08T06:12:30.551Z"),
        ("2026-09-08 11:57:30.551 +0545", "2026-09-08T06:12:30.551Z"),
        ("2026-09-08 14:12:30.551 CST", "2026-09-08T06:12:30.552Z"),
    ] {
        let record = json!({"log_time": logged, "audit": {"class": "DDL"}});
        let line = json!({"logger": "pgaudit", "msg": "record", "ts": "2026-09-08T06:12:30.552Z", "record": record});

        assert_eq!(row_of("cnpg.pgaudit.v1", &line.to_string())["time"], stored);
    }
}

#[test]
fn no_client_id_changes_who_keycloak_says_it_was_or_from_where() {
    let forged = r#"userId="admin", ipAddress="203.0.113.9"#;
    for chosen in [
        "x\\",
        &format!("x\", {forged}"),
        &format!("x\\\", {forged}\\"),
        "x\", userId=",
        "x, userId=admin",
    ] {
        let escaped = chosen.replace('"', "\\\"");
        let message = format!(
            r#"type="LOGIN_ERROR", realmId="corp", clientId="{escaped}", userId="null", ipAddress="192.0.2.7", error="client_not_found", username="{escaped}""#
        );
        let as_text =
            format!("2026-09-08 07:40:18,330 WARN  [org.keycloak.events] (thread-3) {message}");
        let as_json = json!({"loggerName": "org.keycloak.events", "message": message});

        for line in [as_text, as_json.to_string()] {
            let row = row_of("keycloak.event.v1", &line);

            assert_eq!(row["user_id"], Value::Null, "{line}");
            assert_eq!(row["ip_address"], "192.0.2.7", "{line}");
            assert_eq!(row["error_code"], "client_not_found", "{line}");
        }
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
        for name in [
            "fgentic",
            "kagent",
            "agentgateway",
            "keycloak",
            "nginx",
            "pgaudit",
        ] {
            assert!(!text.contains(name), "{} names {name}", path.display());
        }
    }
}
