//! The shipped schemas, against lines as their emitters print them.

use std::collections::BTreeSet;

use auditsink::admit::{Admitter, RawLine};
use auditsink::display::{Row, to_json};
use auditsink::policy::{Pipeline, table_name};
use auditsink::review::examples::{self, Fate, fate};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::rig::entries::{Entry, Source};
use crate::rig::{Node, REJECTIONS, SECRET, holds_secret, json_lines, project};

#[derive(Deserialize)]
struct Case {
    #[serde(flatten)]
    entry: Entry,
    schema: Option<String>,
    rejected: Option<String>,
    withheld: BTreeSet<String>,
    unknown: u64,
}

fn everything() -> Pipeline {
    Pipeline::load(&project("pipelines/fgentic-extended.yaml")).unwrap()
}

#[test]
fn every_shipped_pipeline_is_approved_and_passes_its_examples() {
    for name in ["fgentic", "fgentic-extended", "kubernetes-audit"] {
        let pipeline = Pipeline::load(&project(&format!("pipelines/{name}.yaml"))).unwrap();
        assert!(
            pipeline.approved(None).unwrap().approval.is_none(),
            "a shipped lock claims no reviewer"
        );
        let (count, problems) = examples::test(&pipeline);
        assert!(
            count > 0 && problems.is_empty() && pipeline.review().is_empty(),
            "{name}: {problems:?}"
        );
    }
}

#[test]
fn every_fixture_line_has_its_verdict() {
    let (pipeline, mut node, cases) = (
        everything(),
        Node::new(),
        json_lines::<Case>("tests/fixtures/streams.jsonl"),
    );
    let root = node.folder.path().to_owned();
    node.config.settings.files = pipeline
        .settings
        .files
        .keys()
        .map(|path| (path.clone(), root.join(&path[1..])))
        .collect();
    node.config.approved.policy = pipeline.policy.clone();
    let offsets: Vec<_> = cases.iter().map(|case| case.entry.print(&root)).collect();
    node.once();
    let tables = pipeline
        .policy
        .schemas
        .keys()
        .map(|name| table_name(name))
        .chain([REJECTIONS.to_owned()]);
    let stored: Vec<_> = tables
        .flat_map(|table| {
            node.store
                .rows(&table)
                .into_iter()
                .map(move |row| (table.clone(), row))
        })
        .collect();
    let mut admitter = node.config.admitter().unwrap();
    for (
        Case {
            entry,
            schema,
            rejected,
            withheld,
            unknown,
        },
        offset,
    ) in cases.iter().zip(offsets)
    {
        let at = |is_source: &dyn Fn(&Row) -> bool| {
            stored
                .iter()
                .filter(|(_, row)| row["sink_offset"].as_u64() == offset && is_source(row))
                .cloned()
                .collect()
        };
        let rows: Vec<_> = match &entry.from {
            Source::Pod {
                namespace,
                pod,
                container,
                ..
            } => at(&|row| {
                json!([
                    row["sink_namespace"],
                    row["sink_pod"],
                    row["sink_container"]
                ]) == json!([namespace, pod, container])
            }),
            Source::File { file } => {
                at(&|row| row["sink_file"].as_str().unwrap().starts_with(file))
            }
            Source::Import { import } => {
                let batches = admitter
                    .import(
                        import,
                        RawLine::new(entry.line.as_bytes()),
                        Default::default(),
                        true,
                    )
                    .unwrap()
                    .batches;
                batches
                    .iter()
                    .flat_map(|batch| {
                        to_json(batch.rows())
                            .into_iter()
                            .map(|row| (batch.table().to_owned(), row))
                    })
                    .collect()
            }
        };
        assert!(
            !holds_secret(json!(rows).to_string().as_bytes()),
            "{}",
            entry.line
        );
        let verdict = |(table, row): &(String, Row)| match table.as_str() {
            REJECTIONS => row["reason"].clone(),
            _ => json!([
                table,
                BTreeSet::<String>::deserialize(&row["sink_withheld"]).unwrap(),
                row["sink_unknown_fields"]
            ]),
        };
        let expected = rejected.as_ref().map(|reason| json!(reason)).or(schema
            .as_ref()
            .map(|name| json!([table_name(name), withheld, unknown])));
        let mut found: Vec<_> = rows.iter().map(verdict).collect();
        found.dedup();
        assert_eq!(found, Vec::from_iter(expected), "{}", entry.line);
    }
    let covered: BTreeSet<_> = cases
        .iter()
        .filter_map(|case| case.schema.as_ref())
        .collect();
    assert_eq!(covered, pipeline.policy.schemas.keys().collect());
}

#[test]
fn prose_in_any_field_of_any_shipped_schema_is_found_nowhere() {
    let pipeline = everything();
    let mut admitter = Admitter::new(&pipeline.policy, &pipeline.settings, None).unwrap();
    let prose = [
        format!("{SECRET} has a plan"),
        format!("{SECRET}的计划"),
        format!("{SECRET}\u{a0}x"),
    ];
    for (name, schema) in &pipeline.policy.schemas {
        let example: Value = serde_json::from_str(&pipeline.files[name].1.admit[0]).unwrap();
        for (field, prose) in schema
            .fields
            .iter()
            .flat_map(|field| prose.iter().map(move |prose| (field, prose)))
        {
            let as_written = field
                .from
                .0
                .iter()
                .fold(&example, |value, key| &value[key])
                .as_str()
                .unwrap_or_default();
            for value in [
                json!(prose),
                json!(format!("{as_written}{prose}")),
                json!({prose: prose}),
                json!([prose]),
            ] {
                let (mut record, is_counted) = (
                    example.clone(),
                    value.is_array() && field.kind == auditsink::policy::FieldType::Count,
                );
                *field
                    .from
                    .0
                    .iter()
                    .fold(&mut record, |value, key| &mut value[key]) = value;
                if let Fate::Stored { withheld, .. } = fate(
                    &mut admitter,
                    std::slice::from_ref(name),
                    record.to_string().as_bytes(),
                ) {
                    assert!(
                        is_counted || withheld.contains(&field.name),
                        "{name} {}",
                        field.name
                    );
                }
            }
        }
        let rows: Vec<_> = admitter
            .take()
            .iter()
            .flat_map(|batch| to_json(batch.rows()))
            .collect();
        assert!(
            !rows.is_empty() && !holds_secret(json!(rows).to_string().as_bytes()),
            "{name}"
        );
    }
}

#[test]
fn a_line_that_is_torn_before_its_nested_marker_is_rejected() {
    let pipeline = everything();
    let mut admitter = Admitter::new(&pipeline.policy, &pipeline.settings, None).unwrap();
    let torn = fate(
        &mut admitter,
        &["fgentic.usage-receipt.v1".into()],
        br#"{"receipt":{"azp":"a"#,
    );
    assert_eq!(torn, Fate::Rejected("malformed".into()));
}

#[test]
fn the_engine_holds_no_name_of_a_platform() {
    for entry in walkdir::WalkDir::new(project("src"))
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file())
    {
        let text = std::fs::read_to_string(entry.path())
            .unwrap()
            .to_lowercase();
        assert!(
            !["fgentic", "kagent", "agentgateway"]
                .iter()
                .any(|name| text.contains(name)),
            "{}",
            entry.path().display()
        );
    }
}
