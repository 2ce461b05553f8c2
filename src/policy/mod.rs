//! What may be kept: schemas, their sources, retention and the lock mode.
//!
//! A policy goes from YAML files to an agent in three steps.
//!
//! 1. [`Pipeline::load`] reads the files as people write them (`pipeline_file`, `schema_file`,
//!    `field_entry`, `parsing_entry`) and resolves them into a [`Policy`] (`model`, `schema`,
//!    `field`, `parsing`).
//! 2. [`Pipeline::approve`] reviews it for fields that could hold content or secrets (`check`,
//!    `names`, `prose`) or can hold nothing (`reachability`), compares it with the last approved
//!    one (`diff`), and gives a [`LockFile`], which reviewers may sign ([`signers`]).
//! 3. [`Pipeline::approved`] gives an agent the policy, but only if the lock file pins exactly that
//!    policy.
//!
//! A pipeline also holds [`Settings`]. They change how an agent runs and not what it stores, so
//! they need no approval.

mod approval;
mod built_in;
mod capacity;
mod check;
mod diff;
mod document;
mod dropped_columns;
mod field;
mod field_entry;
mod globs;
mod inclusion;
mod key_path;
mod load;
mod lock;
mod model;
mod named_types;
mod names;
mod overrides;
mod parsing;
mod parsing_entry;
mod pattern_dfa;
mod pipeline_file;
mod prose;
mod reachability;
mod schema;
mod schema_file;
mod schema_rules;
pub mod settings;
pub mod signers;
mod string_pattern;

pub use approval::{ApprovalError, Approved, NewLock};
pub use built_in::{GAPS, REJECTIONS, provenance_columns};
pub use capacity::{bits, can_hold_space};
pub use diff::{Effect, PolicyChange, diff};
pub use document::{Diagnostic, Document, suggest, yaml_files};
pub use field::{ColumnType, Field, FieldType, List, MAX_EMAIL_LEN, Unit};
pub use globs::{compile_glob, split_folder};
pub use key_path::{KeyPath, ListStep, Take};
pub use load::{Pipeline, WrittenSchema, state_directory_of};
pub use lock::LockFile;
pub use model::{Emitter, LockMode, Policy, Source};
pub use named_types::{PatternsFile, named_patterns};
pub use names::{naming_key, says_content, says_secret, split_words};
pub use overrides::{InvalidSetting, Overrides};
pub use parsing::{Escapes, Parsing, TextFormat, URL_PARTS, parse_text_pattern};
pub use pattern_dfa::PatternDfa;
pub use pipeline_file::PipelineFile;
pub use reachability::looks_like_a_list_step;
pub use schema::{Condition, ConditionTest, OnViolation, Scalar, Schema, table_name};
pub use schema_file::{Examples, MAX_PARSINGS, RefusedExample, SchemaFile};
pub use settings::Settings;
pub use string_pattern::StringPattern;
