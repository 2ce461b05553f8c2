//! A recipe: parameters, SQL steps, checks and limits, in `recipes/NAME.yaml` beside a pipeline.
//!
//! The types here mirror the file, whose keys docs/recipes.md describes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;

use crate::policy::{Diagnostic, Document, Pipeline, Schema, yaml_files};

/// The bundle's key for everything that the recipe does not shape.
const RESERVED_KEY: &str = "evidence";

/// A recipe that has been read and checked.
pub struct Recipe {
    /// The file's name, without its extension.
    pub(super) name: String,
    /// The file's text, so that a problem can name its line.
    pub(super) document: Document,
    pub(super) file: RecipeFile,
}

/// What a recipe's file says. Each map keeps the file's order.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RecipeFile {
    purpose: String,
    /// The schemas without which the bundle fails.
    #[serde(default)]
    pub requires: Vec<String>,
    /// The other schemas that the recipe reads.
    #[serde(default)]
    uses: Vec<String>,
    #[serde(default)]
    pub parameters: IndexMap<String, RecipeParameter>,
    pub steps: IndexMap<String, RecipeStep>,
    /// There is at least one.
    pub checks: IndexMap<String, RecipeCheck>,
    /// The SQL for the first and the last moment that the answer depends on.
    pub window: Option<String>,
    /// What the bundle does not prove.
    pub limits: Vec<String>,
}

/// A value that the user gives, and that the SQL reads as `$name`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RecipeParameter {
    #[serde(rename = "type")]
    pub kind: ParameterType,
    /// An optional parameter that is not given is null.
    #[serde(default)]
    pub optional: bool,
    pub why: String,
}

/// How a parameter's argument is read.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ParameterType {
    Text,
    Timestamp,
    Int,
    /// The argument is a path, and the value is that file's text.
    File,
}

/// A query whose result later SQL can read as a table, under the step's name.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RecipeStep {
    pub sql: String,
    /// With a title, the result is a section of the bundle.
    pub title: Option<String>,
    /// The keys that lead to the result's place in the JSON. With none, it has no place there.
    #[serde(default)]
    pub into: Vec<String>,
    #[serde(default, rename = "as")]
    pub shape: ResultShape,
}

/// The form in which a step's result is placed in the JSON.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ResultShape {
    /// An array of objects.
    #[default]
    Rows,
    /// One object, or null unless there is exactly one row.
    Row,
    /// The first column of that one row.
    Value,
}

/// A claim, and the query that gives its verdict.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RecipeCheck {
    pub says: String,
    pub sql: String,
}

/// The paths of a pipeline's recipes, by name. It also has those of the pipelines that it extends.
pub fn recipes(pipeline: &Pipeline) -> Result<BTreeMap<String, PathBuf>, Diagnostic> {
    let mut recipes = BTreeMap::new();
    for layer in &pipeline.layers {
        let folder = layer.with_file_name("recipes");
        if !folder.is_dir() {
            continue;
        }
        for path in yaml_files(&folder)? {
            recipes.insert(stem(&path), path);
        }
    }
    Ok(recipes)
}

fn stem(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default();
    stem.to_string_lossy().into_owned()
}

impl Recipe {
    /// Reads a recipe's file. Its SQL is not parsed until it runs.
    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let document = Document::read(path)?;
        let file: RecipeFile = document.parse()?;

        if file.checks.is_empty() {
            let message = "add a check, or the bundle could never fail";
            return Err(document.problem(&["checks"], message));
        }
        for (name, step) in &file.steps {
            if step.into.first().is_some_and(|key| key == RESERVED_KEY) {
                let message = "the key `evidence` is auditsink's own; choose another";
                return Err(document.problem(&["steps", name, "into"], message));
            }
        }

        Ok(Self {
            name: stem(path),
            document,
            file,
        })
    }

    /// One sentence on what the bundle answers.
    pub fn purpose(&self) -> &str {
        self.file.purpose.trim()
    }

    /// The name and the parameters, as in `delegation event_id [ghost]`.
    pub fn usage(&self) -> String {
        let mut words = vec![self.name.clone()];
        for (name, parameter) in &self.file.parameters {
            if parameter.optional {
                words.push(format!("[{name}]"));
            } else {
                words.push(name.clone());
            }
        }
        words.join(" ")
    }

    /// The schemas that the recipe names, whether or not the pipeline admits them.
    pub fn schemas(&self, pipeline: &Pipeline) -> Result<Vec<Schema>, Diagnostic> {
        let mut schemas = Vec::new();
        for name in self.file.requires.iter().chain(&self.file.uses) {
            let Some(schema) = find_schema(pipeline, name)? else {
                let message =
                    format!("no schema is named {name}; add it to the pipeline's schemas");
                return Err(self.document.problem(&["uses"], message));
            };
            schemas.push(schema);
        }
        Ok(schemas)
    }

    /// False only if the recipe names schemas, and the pipeline admits none of them.
    pub fn concerns(&self, pipeline: &Pipeline) -> bool {
        let mut names = self.file.requires.iter().chain(&self.file.uses).peekable();
        names.peek().is_none() || names.any(|name| pipeline.policy.schemas.contains_key(name))
    }
}

/// The schema in the pipeline's policy, or else in a file of that name in the pipeline's folders.
fn find_schema(pipeline: &Pipeline, name: &str) -> Result<Option<Schema>, Diagnostic> {
    if let Some(schema) = pipeline.policy.schemas.get(name) {
        return Ok(Some(schema.clone()));
    }

    let Some(path) = pipeline.inputs.iter().rfind(|path| stem(path) == name) else {
        return Ok(None);
    };
    let loaded = Pipeline::load_any(path)?;
    Ok(loaded.policy.schemas.get(name).cloned())
}
