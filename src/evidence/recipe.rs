//! A recipe: parameters, SQL steps, checks and limits, in `recipes/NAME.yaml` beside a pipeline.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;

use super::EvidenceError;
use crate::policy::{Diagnostic, Document, Pipeline, Schema, suggest, yaml_files};
use crate::query::{Parameter, Parameters};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecipeFile {
    pub purpose: String,
    #[serde(default)]
    pub requires: Vec<String>,
    #[serde(default)]
    pub uses: Vec<String>,
    #[serde(default)]
    pub parameters: IndexMap<String, Declared>,
    pub steps: IndexMap<String, Step>,
    pub checks: IndexMap<String, Check>,
    pub window: Option<String>,
    pub limits: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declared {
    #[serde(rename = "type")]
    kind: Kind,
    #[serde(default)]
    optional: bool,
    why: String,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Text,
    Timestamp,
    Int,
    File,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub sql: String,
    pub title: Option<String>,
    #[serde(default)]
    pub into: Vec<String>,
    #[serde(default, rename = "as")]
    pub shape: Shape,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    #[default]
    Rows,
    Row,
    Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub says: String,
    pub sql: String,
}

pub struct Recipe {
    pub name: String,
    pub document: Document,
    pub file: RecipeFile,
}

/// By name. A pipeline also has the recipes of those that it extends.
pub fn recipes(pipeline: &Pipeline) -> Result<BTreeMap<String, PathBuf>, Diagnostic> {
    let folders = pipeline
        .layers
        .iter()
        .map(|layer| layer.with_file_name("recipes"))
        .filter(|folder| folder.is_dir());
    let paths = folders
        .map(|folder| yaml_files(&folder))
        .collect::<Result<Vec<_>, _>>()?
        .concat();
    Ok(paths.into_iter().map(|path| (stem(&path), path)).collect())
}

fn stem(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

impl Recipe {
    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let document = Document::read(path)?;
        let file: RecipeFile = document.parse()?;
        if file.checks.is_empty() {
            return Err(
                document.problem(&["checks"], "add a check, or the bundle could never fail")
            );
        }
        if let Some((name, _)) = file
            .steps
            .iter()
            .find(|(_, step)| step.into.first().is_some_and(|key| key == super::RESERVED))
        {
            return Err(document.problem(
                &["steps", name, "into"],
                "the key `evidence` is auditsink's own; choose another",
            ));
        }
        Ok(Self {
            name: stem(path),
            document,
            file,
        })
    }

    pub fn usage(&self) -> String {
        let word = |(name, declared): (&String, &Declared)| {
            if declared.optional {
                format!(" [{name}]")
            } else {
                format!(" {name}")
            }
        };
        self.name.clone() + &self.file.parameters.iter().map(word).collect::<String>()
    }

    /// The schemas that it names, from the pipeline's folders whether or not the pipeline admits them.
    pub fn schemas(&self, pipeline: &Pipeline) -> Result<Vec<Schema>, Diagnostic> {
        let schema = |name: &String| {
            let path =
                pipeline.inputs.iter().rev().find(|path| {
                    stem(path) == *name && !pipeline.policy.schemas.contains_key(name)
                });
            let loaded = path.map(|path| Pipeline::load_any(path)).transpose()?;
            let found = loaded
                .as_ref()
                .unwrap_or(pipeline)
                .policy
                .schemas
                .get(name)
                .cloned();
            found.ok_or_else(|| {
                self.document.problem(
                    &["uses"],
                    format!("no schema is named {name}; add it to the pipeline's schemas"),
                )
            })
        };
        self.file
            .requires
            .iter()
            .chain(&self.file.uses)
            .map(schema)
            .collect()
    }

    /// Each argument is NAME=VALUE for a declared name, or else the next parameter's value.
    pub fn bind(&self, arguments: &[String]) -> Result<Parameters, EvidenceError> {
        let declared = &self.file.parameters;
        let misuse = |problem: String| {
            let whys: String = declared
                .iter()
                .map(|(name, declared)| format!("\n  {name}: {}", declared.why.trim()))
                .collect();
            EvidenceError::Usage(format!("{problem}\nusage: {}{whys}", self.usage()))
        };
        let named = |argument: &String| {
            argument
                .split_once('=')
                .is_some_and(|(name, _)| declared.contains_key(name))
        };
        let is_name = |name: &&str| {
            !name.is_empty()
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        };
        if let Some(name) = arguments
            .iter()
            .filter(|argument| !named(argument))
            .filter_map(|argument| Some(argument.split_once('=')?.0))
            .find(is_name)
        {
            return Err(misuse(format!(
                "there is no parameter {name}{}; if it is all a value, give it as NAME=VALUE",
                suggest(name, declared.keys().map(String::as_str))
            )));
        }
        let mut given: BTreeMap<_, _> = arguments
            .iter()
            .filter(|argument| named(argument))
            .filter_map(|argument| argument.split_once('='))
            .collect();
        let mut unnamed = arguments
            .iter()
            .filter(|argument| !named(argument))
            .map(String::as_str);
        let mut parameters = Parameters::new();
        for (name, Declared { kind, optional, .. }) in declared {
            let value = match given
                .remove(name.as_str())
                .or_else(|| unnamed.next())
                .filter(|text| !text.is_empty())
            {
                Some(text) => Some(
                    kind.read(text)
                        .map_err(|fix| misuse(format!("{name}: {fix}")))?,
                ),
                None if *optional => None,
                None => {
                    return Err(misuse(format!(
                        "{name} is missing; an ID that starts with $ needs single quotes in a shell"
                    )));
                }
            };
            parameters.insert(
                name.clone(),
                Parameter {
                    value,
                    arrow_type: Some(kind.arrow_type()),
                },
            );
        }
        unnamed.next().map_or(Ok(parameters), |extra| {
            Err(misuse(format!(
                "there is no parameter for {}",
                crate::display::printable(extra)
            )))
        })
    }
}

impl Kind {
    fn read(self, text: &str) -> Result<String, String> {
        match self {
            Self::Text => Ok(text.to_owned()),
            Self::Timestamp => crate::clock::parse(text).map(|time| time.to_string()),
            Self::Int => text
                .parse::<i64>()
                .map(|number| number.to_string())
                .map_err(|_| "give a whole number".into()),
            Self::File => Document::read(Path::new(text))
                .map(|file| file.text().to_owned())
                .map_err(|problem| problem.to_string()),
        }
    }

    fn arrow_type(self) -> &'static str {
        match self {
            Self::Text | Self::File => "Utf8",
            Self::Timestamp => r#"Timestamp(Microsecond, Some("UTC"))"#,
            Self::Int => "Int64",
        }
    }
}
