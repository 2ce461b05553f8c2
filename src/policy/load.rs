//! Reads a pipeline, the pipelines that it extends and the schemas that they admit.
//!
//! Each pipeline file is a layer. Loading goes over the layers twice, base first. The first pass
//! settles the settings, the retention and the folders of schemas. The second adds the sources, so
//! that a base's schemas get the final retention, and can be replaced by those of a later folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::document::{Diagnostic, Document, suggest, yaml_files};
use super::model::{Emitter, Policy, check_retention};
use super::named_types::{NamedTypes, is_patterns_file};
use super::pipeline_file::PipelineFile;
use super::schema_file::{Examples, SchemaFile};
use super::settings::Settings;

const MAX_EXTENDS: usize = 8;

/// A schema as it was written, beside what the policy keeps of it.
pub struct WrittenSchema {
    /// Its file, in which a problem can be pointed at.
    pub file: Document,
    /// The lines that `schema test` tries.
    pub examples: Examples,
}

/// A policy as its files stand, approved or not.
pub struct Pipeline {
    /// The path by which it was loaded.
    pub path: PathBuf,
    /// The part that needs approval.
    pub policy: Policy,
    /// The part that doesn't.
    pub settings: Settings,
    /// Each schema's file and examples, by name. It has the same keys as the policy's `schemas`.
    pub files: BTreeMap<String, WrittenSchema>,
    /// Its own file and those that it extends, base first.
    pub layers: Vec<PathBuf>,
    /// The layers, and every YAML file in their folders of schemas.
    pub inputs: Vec<PathBuf>,
}

/// One pipeline file.
struct PipelineLayer {
    file: Document,
    written: PipelineFile,
}

/// A folder of schemas, with the named patterns that they can use.
struct SchemaFolder {
    path: PathBuf,
    types: NamedTypes,
}

impl Pipeline {
    /// Loads a pipeline. It fails at the first mistake, and leaves the review to [`Self::review`].
    pub fn load(path: &Path) -> Result<Self, Diagnostic> {
        let layers = read_layers(path)?;
        let mut pipeline = Self::empty(path);

        // The folder of the last layer comes first, because it is searched first.
        let mut folders = Vec::new();
        for layer in &layers {
            pipeline.layers.push(layer.file.path.clone());
            pipeline.inputs.push(layer.file.path.clone());
            layer.apply_settings(&mut pipeline.settings)?;
            layer.apply_lock_and_retention(&mut pipeline.policy)?;

            if let Some(path) = layer.schema_folder()? {
                pipeline.inputs.extend(yaml_files(&path)?);
                let types = NamedTypes::load(&path)?;
                folders.insert(0, SchemaFolder { path, types });
            }
        }

        for layer in &layers {
            pipeline.add_sources(layer, &folders)?;
        }
        if pipeline.policy.sources.is_empty() {
            let fix = "list at least one source under `sources`";
            return Err(layers[0].file.problem(&["sources"], fix));
        }
        Ok(pipeline)
    }

    /// Loads a pipeline, one schema, or a folder of schemas. Schemas on their own have no source.
    pub fn load_any(path: &Path) -> Result<Self, Diagnostic> {
        if path.is_dir() {
            Self::load_schema_folder(path)
        } else if Document::read(path)?.has_key("fields")? {
            Self::load_one_schema(path)
        } else {
            Self::load(path)
        }
    }

    fn load_schema_folder(folder: &Path) -> Result<Self, Diagnostic> {
        let mut paths = yaml_files(folder)?;
        paths.retain(|path| !is_patterns_file(path));
        if paths.is_empty() {
            let fix = "holds no schema; name a pipeline, a schema or a folder of schemas";
            return Err(Diagnostic::in_file(folder, fix));
        }

        let types = NamedTypes::load(folder)?;
        let mut pipeline = Self::empty(folder);
        for path in &paths {
            pipeline.add_schema(path, &types)?;
        }
        Ok(pipeline)
    }

    fn load_one_schema(path: &Path) -> Result<Self, Diagnostic> {
        let folder = match path.parent() {
            Some(parent) if parent != Path::new("") => parent,
            _ => Path::new("."),
        };
        let types = NamedTypes::load(folder)?;

        let mut pipeline = Self::empty(path);
        pipeline.add_schema(path, &types)?;
        Ok(pipeline)
    }

    fn empty(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            policy: Policy::empty(),
            settings: Settings::default(),
            files: BTreeMap::new(),
            layers: Vec::new(),
            inputs: Vec::new(),
        }
    }

    /// Adds a layer's sources, and the schemas that they admit.
    fn add_sources(
        &mut self,
        layer: &PipelineLayer,
        folders: &[SchemaFolder],
    ) -> Result<(), Diagnostic> {
        let file = &layer.file;
        for (index, entry) in layer.written.sources.iter().enumerate() {
            let source = entry.resolve(file, index)?;
            if let Emitter::Files { path, .. } = &source.emitter {
                self.settings.files.insert(path.clone(), file.resolve(path));
            }

            for (item, name) in source.admit.iter().enumerate() {
                if self.files.contains_key(name) {
                    continue;
                }
                let Some((path, types)) = find_schema(name, folders) else {
                    let place = ["sources", &index.to_string(), "admit", &item.to_string()];
                    return Err(file.problem(&place, fix_for_missing_schema(name, folders)?));
                };
                self.add_schema(&path, types)?;
            }
            self.policy.sources.push(source);
        }
        Ok(())
    }

    fn add_schema(&mut self, path: &Path, types: &NamedTypes) -> Result<(), Diagnostic> {
        let file = Document::read(path)?;
        let written: SchemaFile = file.parse()?;
        let schema = written.resolve(&file, types, self.policy.retention_days)?;

        let table = schema.table();
        if let Some(other) = self.policy.declared_schema_of(&table) {
            let other = &other.name;
            let fix = format!("{other} would share the table {table}; rename one of them");
            return Err(file.problem(&["name"], fix));
        }

        let name = schema.name.clone();
        let examples = written.examples;
        self.files
            .insert(name.clone(), WrittenSchema { file, examples });
        self.policy.schemas.insert(name, schema);
        Ok(())
    }
}

impl PipelineLayer {
    fn apply_settings(&self, settings: &mut Settings) -> Result<(), Diagnostic> {
        if let Some(url) = &self.written.archive.url {
            if url.contains("://") {
                settings.archive = Some(url.clone());
            } else {
                settings.archive = Some(self.file.resolve(url).display().to_string());
            }
        }

        let overrides = &self.written.agent;
        overrides
            .apply(settings, self.file.folder())
            .map_err(|invalid| self.file.problem(&["agent", invalid.key], &invalid))
    }

    fn apply_lock_and_retention(&self, policy: &mut Policy) -> Result<(), Diagnostic> {
        let archive = &self.written.archive;
        if let Some(lock) = archive.lock {
            policy.lock = lock;
        }
        if let Some(days) = archive.retention_days {
            check_retention(days)
                .map_err(|fix| self.file.problem(&["archive", "retention_days"], fix))?;
            policy.retention_days = days;
        }
        Ok(())
    }

    /// The folder of schemas, if this layer names one.
    fn schema_folder(&self) -> Result<Option<PathBuf>, Diagnostic> {
        let Some(written) = &self.written.schemas else {
            return Ok(None);
        };

        let folder = self.file.resolve(written);
        if !folder.is_dir() {
            let folder = folder.display();
            let fix = format!("{folder} is not a folder; give the path relative to this file");
            return Err(self.file.problem(&["schemas"], fix));
        }
        Ok(Some(folder))
    }
}

/// The state directory that a pipeline names. Its schemas and other settings need not be valid.
pub fn state_directory_of(path: &Path) -> Result<PathBuf, Diagnostic> {
    let mut state = Settings::default().state;
    for layer in read_layers(path)? {
        if let Some(folder) = layer.written.agent.state() {
            state = layer.file.resolve(folder);
        }
    }
    Ok(state)
}

/// Reads a pipeline and those that it extends, base first. There is at least one.
fn read_layers(path: &Path) -> Result<Vec<PipelineLayer>, Diagnostic> {
    let mut layers = Vec::new();
    let mut next_file = Some(Document::read(path)?);

    while let Some(file) = next_file.take() {
        let written: PipelineFile = file.parse()?;
        if let Some(base) = &written.extends {
            if layers.len() == MAX_EXTENDS {
                let fix = format!(
                    "pipelines extend each other in a circle, or over {MAX_EXTENDS} deep; \
                     remove one link"
                );
                return Err(file.problem(&["extends"], fix));
            }
            let base = Document::read(&file.resolve(base))
                .map_err(|cause| file.problem(&["extends"], cause))?;
            next_file = Some(base);
        }
        layers.push(PipelineLayer { file, written });
    }

    layers.reverse();
    Ok(layers)
}

/// A schema's file in the first folder that has it, with that folder's named patterns.
fn find_schema<'a>(name: &str, folders: &'a [SchemaFolder]) -> Option<(PathBuf, &'a NamedTypes)> {
    // Such a name would lead into another folder.
    if name.contains('/') {
        return None;
    }
    for folder in folders {
        let path = folder.path.join(format!("{name}.yaml"));
        if path.is_file() {
            return Some((path, &folder.types));
        }
    }
    None
}

fn fix_for_missing_schema(name: &str, folders: &[SchemaFolder]) -> Result<String, Diagnostic> {
    let Some(folder) = folders.first() else {
        return Ok("say where schemas are kept, as in `schemas: ../schemas`".into());
    };

    let files = yaml_files(&folder.path)?;
    let known = files.iter().filter_map(|path| path.file_stem()?.to_str());
    Ok(format!(
        "no schema is named {name}{}; add {name}.yaml to {}",
        suggest(name, known),
        folder.path.display()
    ))
}
