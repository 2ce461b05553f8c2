//! What may be kept: schemas, their sources, retention and the lock mode, from YAML files to an approved [`Policy`].

mod built_in;
mod capacity;
mod check;
mod diff;
mod document;
mod field_entry;
mod load;
mod lock;
mod model;
mod names;
mod pipeline_file;
mod prose;
mod schema_file;
pub mod settings;
mod shape;
pub mod signers;

pub use built_in::{GAPS, REJECTIONS, provenance_columns};
pub use capacity::{PatternDfa, bits};
pub use diff::{Effect, PolicyChange, diff};
pub use document::{Diagnostic, Document, suggest};
pub use field_entry::PatternsFile;
pub use load::{Pipeline, named_patterns, state_directory_of, yaml_files};
pub use lock::{ApprovalError, Approved, Lock};
pub use model::{
    Condition, Emitter, Field, FieldType, KeyPath, List, LockMode, OnViolation, Policy, Scalar,
    Schema, Source, Test, Unit, table_name,
};
pub use names::says_content_or_secret;
pub use pipeline_file::PipelineFile;
pub use schema_file::{Examples, Refusal, SchemaFile};
pub use settings::Settings;
pub use shape::StringPattern;

/// A policy's globs were checked when it was loaded.
pub fn compile_glob(glob: &str) -> globset::GlobSet {
    globset::Glob::new(glob)
        .and_then(|glob| globset::GlobSet::new([glob]))
        .unwrap_or_default()
}

/// A glob for rotated files, as its folder and the glob for the names there. The folder may be empty.
pub fn split_folder(glob: &str) -> (&str, &str) {
    glob.split_at(glob.rfind('/').map_or(0, |slash| slash + 1))
}

fn glob_matches(glob: &str, text: &str) -> bool {
    compile_glob(glob).is_match(text)
}
