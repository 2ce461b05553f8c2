//! Runs a recipe on an archive, and bundles its rows with their verdicts, their sources and their limits.

mod recipe;

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use futures::TryStreamExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::recipe::{Recipe, recipes};
use self::recipe::{Shape, Step};
use crate::clock::Window;
use crate::completeness::{self, Completeness, Scope};
use crate::digest::Digest;
use crate::display::{Row, try_to_json};
use crate::policy::{Diagnostic, Policy, REJECTIONS, Schema, table_name};
use crate::query::{Parameter, Parameters, Session, explain, time_of};

/// The bundle's key for everything that the recipe does not shape.
const RESERVED: &str = "evidence";
const MAX_ROWS: usize = 100_000;

#[derive(Debug, thiserror::Error)]
pub enum EvidenceError {
    #[error(transparent)]
    Recipe(#[from] Diagnostic),
    #[error("{0}")]
    Usage(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail,
    Uncertain,
    NotApplicable,
    NotAttributable,
    NotCollected,
    /// Of a whole bundle: nothing failed, but something is uncertain or was not heard.
    #[serde(skip_deserializing)]
    Incomplete,
}

#[derive(Serialize)]
pub struct Checked {
    pub name: String,
    pub says: String,
    pub verdict: Verdict,
    pub detail: Option<String>,
    /// It needs a stream that the policy never collects. That is a limit of the bundle, and no hole in it.
    pub is_limit: bool,
}

#[derive(Serialize)]
pub struct Section {
    pub name: String,
    pub title: String,
    pub columns: Vec<String>,
    pub rows: Vec<Row>,
    pub not_collected: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct Cited {
    pub path: String,
    pub sha256: Digest,
    pub manifest: String,
}

#[derive(Serialize)]
pub struct Evidence {
    pub generated_at: Timestamp,
    pub archive: String,
    pub version: &'static str,
    pub recipe: String,
    pub purpose: String,
    pub parameters: BTreeMap<String, Option<String>>,
    pub verdict: Verdict,
    pub checks: Vec<Checked>,
    pub sections: Vec<Section>,
    pub objects: Vec<Cited>,
    pub window: Window,
    #[serde(flatten)]
    pub completeness: Completeness,
    /// By table, how many `unique` keys have rows that differ in their values.
    pub conflicts: BTreeMap<String, usize>,
    pub withheld: Vec<Row>,
    pub rejections: Vec<Row>,
    pub not_collected: BTreeSet<String>,
    /// By table, when a policy first collected it, if the window starts before that.
    pub collected_since: BTreeMap<String, Timestamp>,
    pub limits: Vec<String>,
}

#[derive(Serialize)]
pub struct Bundle {
    #[serde(flatten)]
    pub shaped: Row,
    pub evidence: Evidence,
}

/// A statement's result.
struct Found {
    columns: SchemaRef,
    batches: Vec<RecordBatch>,
    rows: Vec<Row>,
    /// What it read, directly or through earlier steps, that no policy collected.
    not_collected: BTreeSet<String>,
}

struct Run<'a> {
    session: &'a mut Session,
    recipe: &'a Recipe,
    parameters: Parameters,
    /// By table or step.
    not_collected: BTreeMap<String, BTreeSet<String>>,
    /// The policy of the recipe's pipeline.
    approved: &'a Policy,
}

impl Run<'_> {
    /// `place` is where the recipe has the SQL.
    async fn select(&self, sql: &str, place: &[&str]) -> Result<Found, Diagnostic> {
        let run = async {
            let (frame, tables) = self.session.plan(sql, &self.parameters).await?;
            let stream = crate::query::execute(frame.limit(0, Some(MAX_ROWS + 1))?).await?;
            let (columns, batches): (_, Vec<_>) = (stream.schema(), stream.try_collect().await?);
            let rows = batches
                .iter()
                .map(try_to_json)
                .collect::<Result<Vec<_>, _>>()?
                .concat();
            if rows.len() > MAX_ROWS {
                return Err(DataFusionError::Execution(format!(
                    "it finds over {MAX_ROWS} rows; narrow the window, or use `query`"
                )));
            }
            let not_collected = tables
                .iter()
                .filter_map(|table| self.not_collected.get(table))
                .flatten()
                .cloned()
                .collect();
            Ok(Found {
                columns,
                batches,
                rows,
                not_collected,
            })
        };
        run.await
            .map_err(|error| self.recipe.document.problem(place, explain(&error, sql)))
    }

    async fn step(
        &mut self,
        name: &str,
        step: &Step,
        bundle: &mut Bundle,
    ) -> Result<(), Diagnostic> {
        let Found {
            columns,
            batches,
            rows,
            not_collected,
        } = self.select(&step.sql, &["steps", name]).await?;
        let misnamed = |_| {
            self.recipe
                .document
                .problem(&["steps", name], "a table has this name; rename the step")
        };
        self.session
            .keep(name, columns.clone(), batches)
            .map_err(misnamed)?;
        if let Some((last, parents)) = step.into.split_last() {
            let value = match (step.shape, &rows[..]) {
                (Shape::Rows, rows) => json!(rows),
                (Shape::Row, [row]) => json!(row),
                (Shape::Value, [row]) => json!(row.values().next()),
                _ => Value::Null,
            };
            // Nothing is placed inside what an earlier step left null.
            let parent = parents.iter().try_fold(&mut bundle.shaped, |object, key| {
                object.entry(key).or_insert(json!({})).as_object_mut()
            });
            parent.and_then(|parent| parent.insert(last.clone(), value));
        }
        if let Some(title) = step.title.clone() {
            let columns = columns
                .fields()
                .iter()
                .map(|field| field.name().clone())
                .collect();
            bundle.evidence.sections.push(Section {
                name: name.to_owned(),
                title,
                columns,
                rows,
                not_collected: not_collected.clone(),
            });
        }
        self.not_collected.insert(name.to_owned(), not_collected);
        Ok(())
    }

    /// Anything but one row with a verdict is a failure.
    async fn check(&self, name: &str, check: &recipe::Check) -> Result<Checked, Diagnostic> {
        let found = self.select(&check.sql, &["checks", name]).await?;
        let mut cells = found
            .rows
            .first()
            .filter(|_| found.rows.len() == 1)
            .into_iter()
            .flat_map(|row| row.values());
        let (verdict, detail) = match cells.next() {
            Some(Value::Bool(true)) => (Verdict::Pass, None),
            Some(Value::String(text)) => {
                let (word, detail) = text
                    .split_once(": ")
                    .map_or((text.as_str(), None), |(word, detail)| {
                        (word, Some(detail.to_owned()))
                    });
                (
                    serde_json::from_value(word.into()).unwrap_or(Verdict::Fail),
                    detail,
                )
            }
            _ => (Verdict::Fail, None),
        };
        let mut checked = Checked {
            name: name.to_owned(),
            says: check.says.clone(),
            verdict,
            detail: detail.or(cells.next().and_then(Value::as_str).map(str::to_owned)),
            is_limit: false,
        };
        if !found.not_collected.is_empty() && verdict == Verdict::Pass {
            checked.verdict = Verdict::NotCollected;
            checked.detail = Some(not_collected(&found.not_collected));
        }
        checked.is_limit = checked.verdict == Verdict::NotCollected
            && !found.not_collected.is_empty()
            && found
                .not_collected
                .iter()
                .all(|schema| !self.approved.schemas.contains_key(schema));
        Ok(checked)
    }

    async fn window(&self) -> Result<Window, Diagnostic> {
        let Some(sql) = &self.recipe.file.window else {
            return Ok(Window::default());
        };
        let found = self.select(sql, &["window"]).await?;
        let row = found.batches.iter().find(|batch| batch.num_rows() > 0);
        let end = |index: usize| {
            time_of(&ScalarValue::try_from_array(row?.columns().get(index)?, 0).ok()?)
        };
        Ok(Window {
            from: end(0),
            to: end(1),
        })
    }

    /// What the window's other rows say about how complete the evidence can be.
    async fn add_context(
        &mut self,
        evidence: &mut Evidence,
        mut tables: BTreeSet<String>,
    ) -> Result<(), Diagnostic> {
        let Window { from, to } = evidence.window;
        tables.extend(
            self.session
                .scopes()
                .into_iter()
                .filter_map(|scope| scope.table),
        );
        tables.retain(|table| {
            !table.starts_with("auditsink_") && !self.not_collected.contains_key(table)
        });
        let scope = |table: &String| Scope {
            table: Some(table.clone()),
            window: evidence.window,
        };
        let mut scopes: Vec<_> = tables.iter().map(scope).collect();
        if scopes.is_empty() {
            scopes.push(Scope {
                table: None,
                window: evidence.window,
            });
        }
        let conflicts = self.session.conflicts(&scopes).await;
        evidence.conflicts =
            conflicts.map_err(|error| self.recipe.document.problem(&[], explain(&error, "")))?;

        let starts = tables.iter().filter_map(|table| {
            Some((
                table.clone(),
                self.session.catalog().collected_since(table)?,
            ))
        });
        evidence.collected_since = starts.filter(|(_, since)| from < Some(*since)).collect();
        let ends = [("from", from), ("to", to)].map(|(name, time)| {
            (
                name.to_owned(),
                Parameter {
                    value: time.map(|time| time.to_string()),
                    arrow_type: None,
                },
            )
        });
        self.parameters = ends.into();
        let within = [
            from.map(|_| "sink_time >= $from"),
            to.map(|_| "sink_time <= $to"),
            Some("true"),
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" and ");
        for table in &tables {
            let sql = format!(
                "select '{table}' as \"table\", field, count(*) as rows from (select unnest(sink_withheld) as field from {table} where {within}) group by 2 order by 2"
            );
            evidence.withheld.extend(self.select(&sql, &[]).await?.rows);
        }
        let sql = format!(
            "select reason, schema, sum(count) as lines from {REJECTIONS} where {within} group by 1, 2 order by 1, 2"
        );
        if self.session.tables.contains_key(REJECTIONS) {
            evidence.rejections = self.select(&sql, &[]).await?.rows;
        }
        evidence.rejections.retain(|row| {
            row["schema"]
                .as_str()
                .is_none_or(|schema| tables.contains(&table_name(schema)))
        });
        // Last, so that it knows of every object that was read.
        let completeness = self.session.exact_completeness(scopes).await;
        evidence.completeness =
            completeness.map_err(|error| self.recipe.document.problem(&[], error.to_string()))?;
        Ok(())
    }
}

fn not_collected(schemas: &BTreeSet<String>) -> String {
    format!(
        "No policy of this archive collected {}.",
        Vec::from_iter(schemas.iter().cloned()).join(" or ")
    )
}

fn own_check(name: &str, says: &str, failure: Option<String>) -> Checked {
    Checked {
        name: name.to_owned(),
        says: says.to_owned(),
        verdict: if failure.is_some() {
            Verdict::Fail
        } else {
            Verdict::Pass
        },
        detail: failure,
        is_limit: false,
    }
}

/// `schemas` are the recipe's, and `approved` is its pipeline's policy. `session` must cite its rows.
pub async fn build(
    session: &mut Session,
    archive: &str,
    recipe: &Recipe,
    schemas: Vec<Schema>,
    approved: &Policy,
    parameters: Parameters,
) -> Result<Bundle, Diagnostic> {
    let (file, tables) = (&recipe.file, schemas.iter().map(Schema::table).collect());
    let mut missing = BTreeMap::new();
    for schema in schemas {
        let has_expired = session
            .catalog()
            .ledger
            .has_expired_rows_of(&schema.table());
        let table = session.tables.entry(schema.table()).or_insert_with(|| {
            if !has_expired {
                missing.insert(schema.table(), BTreeSet::from([schema.name.clone()]));
            }
            schema.clone()
        });
        // A recipe is written for today's schema, and the archive may hold only older ones.
        let newer: Vec<_> = schema
            .fields
            .into_iter()
            .filter(|field| table.fields.iter().all(|known| known.name != field.name))
            .collect();
        table.fields.extend(newer);
    }
    let evidence = Evidence {
        generated_at: Timestamp::now(),
        archive: archive.to_owned(),
        version: env!("CARGO_PKG_VERSION"),
        recipe: recipe.name.clone(),
        purpose: file.purpose.trim().to_owned(),
        parameters: parameters
            .iter()
            .map(|(name, parameter)| (name.clone(), parameter.value.clone()))
            .collect(),
        verdict: Verdict::Fail,
        not_collected: missing.values().flatten().cloned().collect(),
        limits: file.limits.clone(),
        checks: Vec::new(),
        sections: Vec::new(),
        objects: Vec::new(),
        window: Window::default(),
        completeness: Completeness::default(),
        conflicts: BTreeMap::new(),
        withheld: Vec::new(),
        rejections: Vec::new(),
        collected_since: BTreeMap::new(),
    };
    let mut bundle = Bundle {
        shaped: Row::new(),
        evidence,
    };
    let mut run = Run {
        session,
        recipe,
        parameters,
        not_collected: missing,
        approved,
    };
    for (name, step) in &file.steps {
        run.step(name, step, &mut bundle).await?;
    }
    let evidence = &mut bundle.evidence;
    for (name, check) in &file.checks {
        evidence.checks.push(run.check(name, check).await?);
    }
    evidence.window = run.window().await?;
    run.add_context(evidence, tables).await?;
    conclude(evidence, run.session, &file.requires, approved);
    Ok(bundle)
}

fn conclude(evidence: &mut Evidence, session: &Session, required: &[String], approved: &Policy) {
    let rows = evidence.sections.iter().flat_map(|section| &section.rows);
    let cited: BTreeSet<_> = rows
        .filter_map(|row| row.get("sink_object")?.as_str())
        .collect();
    let entries = session
        .catalog()
        .entries
        .iter()
        .filter(|entry| cited.contains(entry.object.path.as_str()));
    evidence.objects = entries
        .map(|entry| Cited {
            path: entry.object.path.clone(),
            sha256: entry.object.sha256,
            manifest: entry.manifest.clone(),
        })
        .collect();
    let lacking: BTreeSet<_> = required
        .iter()
        .filter(|name| evidence.not_collected.contains(*name))
        .cloned()
        .collect();
    let mut intact = own_check(
        "archive_intact",
        "The chains are whole, and each object read matches its signed digest.",
        evidence
            .completeness
            .findings
            .first()
            .map(ToString::to_string),
    );
    if intact.verdict == Verdict::Pass && !session.verifies() {
        (intact.verdict, intact.detail) = (
            Verdict::Uncertain,
            Some("With --no-verify, no digest was checked.".into()),
        );
    }
    evidence.checks.extend([
        own_check(
            "collected",
            "The archive collects the streams that this evidence rests on.",
            (!lacking.is_empty()).then(|| not_collected(&lacking)),
        ),
        intact,
    ]);

    let (due, never): (Vec<_>, Vec<_>) = evidence
        .not_collected
        .iter()
        .partition(|name| approved.schemas.contains_key(*name));
    for name in never {
        evidence.limits.push(format!(
            "The policy does not collect {name}, so nothing here rests on it."
        ));
    }

    let has_failed = evidence
        .checks
        .iter()
        .any(|check| check.verdict == Verdict::Fail);
    let is_open = |check: &Checked| {
        matches!(check.verdict, Verdict::Uncertain | Verdict::NotCollected) && !check.is_limit
    };
    let is_whole = evidence.completeness.verdict() == completeness::Verdict::Whole;
    evidence.verdict = if has_failed {
        Verdict::Fail
    } else if is_whole
        && due.is_empty()
        && evidence.conflicts.is_empty()
        && !evidence.checks.iter().any(is_open)
    {
        Verdict::Pass
    } else {
        Verdict::Incomplete
    };
}
