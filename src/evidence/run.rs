//! Runs a recipe's SQL: its steps, its checks and its window.
//!
//! A schema that no policy of the archive collected is an empty table, and a check on an empty
//! table can pass for lack of bad rows. So the run tracks which results rest on such a table,
//! directly or through earlier steps, and takes the pass away from each check that does.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use futures::TryStreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::bundle::{CheckResult, EvidenceVerdict, Section, describe_not_collected};
use super::recipe::{Recipe, RecipeCheck, RecipeStep, ResultShape};
use crate::clock::Window;
use crate::display::{Row, try_to_json};
use crate::policy::{Diagnostic, Policy, Schema};
use crate::query::{Parameters, PlannedQuery, Session, execute, explain, time_of};

/// A result is held in memory, and may be shown in full.
const MAX_ROWS: usize = 100_000;

/// One recipe, while it runs in one session.
pub(super) struct RecipeRun<'a> {
    session: &'a mut Session,
    recipe: &'a Recipe,
    /// By table or step, the schemas that it rests on and that no policy collected. Every step
    /// that has run has an entry, and a table has one only if it was not collected.
    not_collected: BTreeMap<String, BTreeSet<String>>,
}

/// What one statement found.
pub(super) struct StatementResult {
    columns: SchemaRef,
    batches: Vec<RecordBatch>,
    /// The rows of `batches`, as JSON.
    pub rows: Vec<Row>,
    /// The schemas that it read, directly or through earlier steps, and that no policy collected.
    not_collected: BTreeSet<String>,
}

impl<'a> RecipeRun<'a> {
    /// A run in which no SQL has been run yet.
    pub fn new(session: &'a mut Session, recipe: &'a Recipe) -> Self {
        Self {
            session,
            recipe,
            not_collected: BTreeMap::new(),
        }
    }

    /// The session, which knows what has been read so far.
    pub fn session(&self) -> &Session {
        self.session
    }

    /// Whether this names a step, or a table that no policy collected. Neither has stored rows.
    pub fn is_step_or_not_collected(&self, name: &str) -> bool {
        self.not_collected.contains_key(name)
    }

    /// A problem at this place in the recipe's file.
    pub fn problem(&self, place: &[&str], message: impl std::fmt::Display) -> Diagnostic {
        self.recipe.document.problem(place, message)
    }

    /// Gives the session the recipe's tables, and returns the schemas that no policy collected. A
    /// recipe is written for today's schemas, and the archive may hold only older ones, or none.
    pub fn declare_tables(&mut self, schemas: &[Schema]) -> BTreeSet<String> {
        let mut not_collected = BTreeSet::new();
        for schema in schemas {
            let table = schema.table();
            let has_expired = self.session.catalog().ledger.has_expired_rows_of(&table);
            if !self.session.has_table(&table) && !has_expired {
                let own_name = BTreeSet::from([schema.name.clone()]);
                self.not_collected.insert(table, own_name);
                not_collected.insert(schema.name.clone());
            }
            self.session.declare_table(schema);
        }
        not_collected
    }

    /// Runs a step, keeps its result as a table, and places it in `shaped` if the step says where.
    /// It returns a section if the step has a title.
    pub async fn run_step(
        &mut self,
        name: &str,
        step: &RecipeStep,
        parameters: &Parameters,
        shaped: &mut Row,
    ) -> Result<Option<Section>, Diagnostic> {
        let place = ["steps", name];
        let result = self.select(&step.sql, parameters, &place).await?;

        let columns = result.columns;
        let kept = self.session.keep(name, columns.clone(), result.batches);
        if kept.is_err() {
            return Err(self.problem(&place, "a table has this name; rename the step"));
        }
        self.not_collected
            .insert(name.to_owned(), result.not_collected.clone());

        if !step.into.is_empty() {
            insert_at(shaped, &step.into, in_shape(&result.rows, step.shape));
        }

        let Some(title) = &step.title else {
            return Ok(None);
        };
        let column_names = columns.fields().iter().map(|field| field.name().clone());
        Ok(Some(Section {
            name: name.to_owned(),
            title: title.clone(),
            columns: column_names.collect(),
            rows: result.rows,
            not_collected: result.not_collected,
        }))
    }

    /// Runs a check. `approved` is the policy of the recipe's pipeline.
    pub async fn run_check(
        &self,
        name: &str,
        check: &RecipeCheck,
        parameters: &Parameters,
        approved: &Policy,
    ) -> Result<CheckResult, Diagnostic> {
        let place = ["checks", name];
        let result = self.select(&check.sql, parameters, &place).await?;
        let (verdict, detail) = verdict_and_detail(&result.rows);
        let mut checked = CheckResult {
            name: name.to_owned(),
            says: check.says.clone(),
            verdict,
            detail,
            is_limit: false,
        };

        let lacking = &result.not_collected;
        if lacking.is_empty() {
            return Ok(checked);
        }
        if checked.verdict == EvidenceVerdict::Pass {
            checked.verdict = EvidenceVerdict::NotCollected;
            checked.detail = Some(describe_not_collected(lacking));
        }
        if checked.verdict == EvidenceVerdict::NotCollected {
            let is_approved = |schema| approved.schemas.contains_key(schema);
            checked.is_limit = !lacking.iter().any(is_approved);
        }
        Ok(checked)
    }

    /// The times that the answer depends on. An end that the recipe doesn't give is open.
    pub async fn find_window(&self, parameters: &Parameters) -> Result<Window, Diagnostic> {
        let Some(sql) = &self.recipe.file.window else {
            return Ok(Window::default());
        };
        let result = self.select(sql, parameters, &["window"]).await?;
        let Some(batch) = result.batches.iter().find(|batch| batch.num_rows() > 0) else {
            return Ok(Window::default());
        };

        Ok(Window {
            from: time_in_first_row(batch, 0),
            to: time_in_first_row(batch, 1),
        })
    }

    /// Runs one statement. `place` is where the recipe's file has the SQL, for an error to name.
    pub async fn select(
        &self,
        sql: &str,
        parameters: &Parameters,
        place: &[&str],
    ) -> Result<StatementResult, Diagnostic> {
        let result = self.try_select(sql, parameters).await;
        result.map_err(|error| self.problem(place, explain(&error, sql)))
    }

    async fn try_select(
        &self,
        sql: &str,
        parameters: &Parameters,
    ) -> Result<StatementResult, DataFusionError> {
        let PlannedQuery { rows, tables } = self.session.plan(sql, parameters).await?;
        // One row more than the limit is enough to tell that there are too many.
        let stream = execute(rows.limit(0, Some(MAX_ROWS + 1))?).await?;
        let columns = stream.schema();
        let batches: Vec<RecordBatch> = stream.try_collect().await?;

        let mut rows = Vec::new();
        for batch in &batches {
            rows.extend(try_to_json(batch)?);
        }
        if rows.len() > MAX_ROWS {
            return Err(DataFusionError::Execution(format!(
                "it finds over {MAX_ROWS} rows; narrow the window, or use `query`"
            )));
        }

        let mut not_collected = BTreeSet::new();
        for table in &tables {
            if let Some(schemas) = self.not_collected.get(table) {
                not_collected.extend(schemas.iter().cloned());
            }
        }
        Ok(StatementResult {
            columns,
            batches,
            rows,
            not_collected,
        })
    }
}

fn in_shape(rows: &[Row], shape: ResultShape) -> Value {
    match (shape, rows) {
        (ResultShape::Rows, _) => json!(rows),
        (ResultShape::Row, [row]) => json!(row),
        (ResultShape::Value, [row]) => json!(row.values().next()),
        (ResultShape::Row | ResultShape::Value, _) => Value::Null,
    }
}

/// Puts the value at the end of `keys`, and makes the objects on the way. Nothing is placed inside
/// what is no object, such as the null of an earlier step that found no row.
fn insert_at(mut object: &mut Row, keys: &[String], value: Value) {
    let Some((last, parents)) = keys.split_last() else {
        return;
    };
    for key in parents {
        let Value::Object(inner) = object.entry(key).or_insert(json!({})) else {
            return;
        };
        object = inner;
    }
    object.insert(last.clone(), value);
}

/// Reads a check's result. Anything but one row that starts with a verdict is a failure.
///
/// The verdict is `true`, or a word such as `'uncertain'`. The detail follows that word after a
/// colon, or is the second column.
fn verdict_and_detail(rows: &[Row]) -> (EvidenceVerdict, Option<String>) {
    let [row] = rows else {
        return (EvidenceVerdict::Fail, None);
    };
    let mut cells = row.values();
    let first_cell = cells.next();
    let mut detail = cells.next().and_then(Value::as_str);

    let verdict = match first_cell {
        Some(Value::Bool(holds)) if *holds => EvidenceVerdict::Pass,
        Some(Value::String(text)) => {
            let mut word = text.as_str();
            if let Some((before, after)) = text.split_once(": ") {
                word = before;
                detail = Some(after);
            }
            serde_json::from_value(word.into()).unwrap_or(EvidenceVerdict::Fail)
        }
        _ => EvidenceVerdict::Fail,
    };
    (verdict, detail.map(str::to_owned))
}

fn time_in_first_row(batch: &RecordBatch, column: usize) -> Option<Timestamp> {
    let column = batch.columns().get(column)?;
    let value = ScalarValue::try_from_array(column, 0).ok()?;
    time_of(&value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_check(rows: Value) -> (EvidenceVerdict, Option<String>) {
        let rows: Vec<Row> = serde_json::from_value(rows).unwrap();
        verdict_and_detail(&rows)
    }

    #[test]
    fn anything_but_one_row_with_a_verdict_fails() {
        for rows in [
            json!([]),
            json!([{"a": true}, {"a": true}]),
            json!([{"a": false}]),
            json!([{"a": null}]),
            json!([{"a": 1}]),
            json!([{"a": "passed"}]),
            json!([{"a": "incomplete"}]),
        ] {
            let failure = (EvidenceVerdict::Fail, None);
            assert_eq!(read_check(rows.clone()), failure, "{rows}");
        }
    }

    #[test]
    fn a_detail_after_the_verdict_wins_over_the_second_column() {
        assert_eq!(
            read_check(json!([{"a": true, "b": "second"}])),
            (EvidenceVerdict::Pass, Some("second".into()))
        );
        assert_eq!(
            read_check(json!([{"a": "uncertain: one: two", "b": "second"}])),
            (EvidenceVerdict::Uncertain, Some("one: two".into()))
        );
    }

    #[test]
    fn a_step_adds_to_an_earlier_object_and_leaves_a_null_alone() {
        let mut shaped = Row::new();
        insert_at(&mut shaped, &["job".into(), "id".into()], json!(1));
        insert_at(&mut shaped, &["job".into(), "state".into()], json!(2));
        insert_at(&mut shaped, &["task".into()], Value::Null);
        insert_at(&mut shaped, &["task".into(), "id".into()], json!(3));

        let expected = json!({"job": {"id": 1, "state": 2}, "task": null});
        assert_eq!(Value::Object(shaped), expected);
    }
}
