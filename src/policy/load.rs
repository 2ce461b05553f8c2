//! Reads a pipeline, the pipelines that it extends and the schemas that they admit.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::document::{Diagnostic, Document, suggest};
use super::field_entry::{NamedTypes, is_patterns_file};
use super::model::{Emitter, FORMAT, FieldType, LockMode, Policy, Source};
use super::pipeline_file::{DEFAULT_RETENTION_DAYS, PipelineFile, check_retention};
use super::schema_file::{Examples, SchemaFile};
use super::settings::Settings;

const MAX_EXTENDS: usize = 8;

/// A policy as its files stand, approved or not.
pub struct Pipeline {
    pub path: PathBuf,
    pub policy: Policy,
    pub settings: Settings,
    /// By schema name.
    pub files: BTreeMap<String, (Document, Examples)>,
    /// Its own file and those that it extends, base first.
    pub layers: Vec<PathBuf>,
    /// Every file that was read.
    pub inputs: Vec<PathBuf>,
}

impl Pipeline {
    fn empty(path: &Path) -> Self {
        let policy = Policy {
            format: FORMAT,
            lock: LockMode::default(),
            retention_days: DEFAULT_RETENTION_DAYS,
            sources: Vec::new(),
            schemas: BTreeMap::new(),
        };
        Self {
            path: path.to_owned(),
            policy,
            settings: Settings::default(),
            files: BTreeMap::new(),
            layers: Vec::new(),
            inputs: Vec::new(),
        }
    }

    pub fn load(path: &Path) -> Result<Self, Diagnostic> {
        let mut pipeline = Self::empty(path);
        let layers = read_layers(path)?;
        let mut folders = Vec::new();
        for (file, layer) in &layers {
            pipeline.layers.push(file.path.clone());
            pipeline.inputs.push(file.path.clone());
            pipeline.settings.apply(layer, file)?;
            pipeline.policy.lock = layer.archive.lock.unwrap_or(pipeline.policy.lock);
            let days = check_retention(
                layer
                    .archive
                    .retention_days
                    .unwrap_or(pipeline.policy.retention_days),
            );
            pipeline.policy.retention_days =
                days.map_err(|fix| file.problem(&["archive", "retention_days"], fix))?;
            if let Some(folder) = layer.schemas.as_ref().map(|folder| file.resolve(folder)) {
                if !folder.is_dir() {
                    let fix = format!(
                        "{} is not a folder; give the path relative to this file",
                        folder.display()
                    );
                    return Err(file.problem(&["schemas"], fix));
                }
                pipeline.inputs.extend(yaml_files(&folder)?);
                folders.insert(0, (NamedTypes::load(&folder)?, folder));
            }
        }
        for (file, layer) in &layers {
            for (index, entry) in layer.sources.iter().enumerate() {
                let source = entry.resolve(file, index)?;
                if let Emitter::Files { path, .. } = &source.emitter {
                    pipeline
                        .settings
                        .files
                        .insert(path.clone(), file.resolve(path));
                }
                pipeline.add_source(source, &folders, |item, fix| {
                    file.problem(
                        &["sources", &index.to_string(), "admit", &item.to_string()],
                        fix,
                    )
                })?;
            }
        }
        if pipeline.policy.sources.is_empty() {
            return Err(layers[0]
                .0
                .problem(&["sources"], "list at least one source under `sources`"));
        }
        Ok(pipeline)
    }

    /// A pipeline, one schema, or a folder of schemas. Schemas on their own have no source.
    pub fn load_any(path: &Path) -> Result<Self, Diagnostic> {
        let (folder, paths) = if path.is_dir() {
            (
                path,
                yaml_files(path)?
                    .into_iter()
                    .filter(|path| !is_patterns_file(path))
                    .collect(),
            )
        } else if Document::read(path)?.has_key("fields")? {
            (
                path.parent()
                    .filter(|parent| *parent != Path::new(""))
                    .unwrap_or(Path::new(".")),
                vec![path.to_owned()],
            )
        } else {
            return Self::load(path);
        };
        if paths.is_empty() {
            return Err(Diagnostic::in_file(
                path,
                "holds no schema; name a pipeline, a schema or a folder of schemas",
            ));
        }
        let (mut pipeline, types) = (Self::empty(path), NamedTypes::load(folder)?);
        paths
            .iter()
            .try_for_each(|path| pipeline.add_schema(path, &types))?;
        Ok(pipeline)
    }

    fn add_source(
        &mut self,
        source: Source,
        folders: &[(NamedTypes, PathBuf)],
        problem: impl Fn(usize, String) -> Diagnostic,
    ) -> Result<(), Diagnostic> {
        for (item, name) in source.admit.iter().enumerate() {
            if self.files.contains_key(name) {
                continue;
            }
            let mut places = folders
                .iter()
                .map(|(types, folder)| (types, folder.join(format!("{name}.yaml"))));
            match (
                places.find(|(_, path)| path.is_file() && !name.contains('/')),
                folders.first(),
            ) {
                (Some((types, path)), _) => self.add_schema(&path, types)?,
                (None, Some((_, folder))) => {
                    let files = yaml_files(folder)?;
                    let near = suggest(
                        name,
                        files.iter().filter_map(|path| path.file_stem()?.to_str()),
                    );
                    let fix = format!(
                        "no schema is named {name}{near}; add {name}.yaml to {}",
                        folder.display()
                    );
                    return Err(problem(item, fix));
                }
                (None, None) => {
                    return Err(problem(
                        item,
                        "say where schemas are kept, as in `schemas: ../schemas`".into(),
                    ));
                }
            }
        }
        self.policy.sources.push(source);
        Ok(())
    }

    fn add_schema(&mut self, path: &Path, types: &NamedTypes) -> Result<(), Diagnostic> {
        let file = Document::read(path)?;
        let written: SchemaFile = file.parse()?;
        let schema = written.resolve(&file, types, self.policy.retention_days)?;
        if let Some(twin) = self
            .policy
            .schemas
            .values()
            .find(|other| other.table() == schema.table())
        {
            let fix = format!(
                "{} would share the table {}; rename one of them",
                twin.name,
                schema.table()
            );
            return Err(file.problem(&["name"], fix));
        }
        self.files
            .insert(schema.name.clone(), (file, written.examples));
        self.policy.schemas.insert(schema.name.clone(), schema);
        Ok(())
    }
}

/// The state directory that a pipeline names. Its schemas need not be valid.
pub fn state_directory_of(path: &Path) -> Result<PathBuf, Diagnostic> {
    let mut state = Settings::default().state;
    for (file, layer) in read_layers(path)? {
        if let Some(folder) = &layer.agent.state {
            state = file.resolve(folder);
        }
    }
    Ok(state)
}

/// The pipeline and those that it extends, base first.
fn read_layers(path: &Path) -> Result<Vec<(Document, PipelineFile)>, Diagnostic> {
    let (mut layers, mut file) = (Vec::new(), Document::read(path)?);
    loop {
        let layer: PipelineFile = file.parse()?;
        let base = match &layer.extends {
            Some(_) if layers.len() == MAX_EXTENDS => {
                let fix = format!(
                    "pipelines extend each other in a circle, or over {MAX_EXTENDS} deep; remove one link"
                );
                return Err(file.problem(&["extends"], fix));
            }
            Some(base) => Some(
                Document::read(&file.resolve(base))
                    .map_err(|cause| file.problem(&["extends"], cause))?,
            ),
            None => None,
        };
        layers.insert(0, (file, layer));
        let Some(base) = base else { return Ok(layers) };
        file = base;
    }
}

/// Sorted, and without the hidden files that editors and macOS leave.
pub fn yaml_files(folder: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries
        .map_err(|error| Diagnostic::in_file(folder, format!("cannot be listed: {error}")))?;
    let visible = entries
        .iter()
        .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let mut paths: Vec<_> = visible
        .map(|entry| entry.path())
        .filter(|p| p.extension() == Some("yaml".as_ref()))
        .collect();
    paths.sort();
    Ok(paths)
}

/// The named patterns in a folder of schemas.
pub fn named_patterns(folder: &Path) -> Result<Vec<(String, FieldType)>, Diagnostic> {
    Ok(NamedTypes::load(folder)?
        .iter()
        .map(|(name, kind)| (name.clone(), kind.clone()))
        .collect())
}
