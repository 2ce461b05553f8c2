//! What a bundle holds.
//!
//! These types are serialised as they are, for the JSON output and for the HTML page. So the names
//! and the order of their fields are part of the interface that docs/auditing.md describes.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::recipe::Recipe;
use crate::clock::Window;
use crate::completeness::Completeness;
use crate::digest::Digest;
use crate::display::Row;
use crate::query::Parameters;

/// The answer to one recipe.
#[derive(Serialize)]
pub struct Bundle {
    /// What the steps placed with `into`. It never has the key `evidence`, as reading a recipe
    /// checks.
    #[serde(flatten)]
    pub shaped: Row,
    /// Everything that the recipe does not shape.
    pub evidence: Evidence,
}

/// The part of a bundle that has the same form for every recipe.
#[derive(Serialize)]
pub struct Evidence {
    /// When the recipe began to run, by this machine's clock.
    pub generated_at: Timestamp,
    /// The archive's URL or folder, as the user gave it.
    pub archive: String,
    /// The version of auditsink that made the bundle.
    pub version: &'static str,
    /// The recipe's name.
    pub recipe: String,
    /// What the recipe says that it answers.
    pub purpose: String,
    /// The value of each parameter, or `None` for an optional one that was not given.
    pub parameters: BTreeMap<String, Option<String>>,
    /// The verdict of the whole bundle: `Pass`, `Fail` or `Incomplete`.
    pub verdict: EvidenceVerdict,
    /// The recipe's checks in its order, and then auditsink's own.
    pub checks: Vec<CheckResult>,
    /// The results of the steps that have a title.
    pub sections: Vec<Section>,
    /// Each object that a row of a section names in its `sink_object`.
    pub objects: Vec<CitedObject>,
    /// The times that the answer depends on.
    pub window: Window,
    /// What qualifies an answer about the window, for the tables that the recipe reads.
    #[serde(flatten)]
    pub completeness: Completeness,
    /// By table, how many `unique` keys have rows that differ in their values.
    pub conflicts: BTreeMap<String, usize>,
    /// For each table and field, how many rows in the window had that field withheld.
    pub withheld: Vec<Row>,
    /// For each reason and schema, how many lines in the window were rejected.
    pub rejections: Vec<Row>,
    /// The schemas that the recipe names, and that no policy of the archive collected.
    pub not_collected: BTreeSet<String>,
    /// By table, when a policy first collected it, if the window starts before that.
    pub collected_since: BTreeMap<String, Timestamp>,
    /// What the bundle does not prove.
    pub limits: Vec<String>,
}

impl Evidence {
    /// The evidence of a recipe that has not run yet. It fails until it is concluded.
    pub(super) fn new(archive: &str, recipe: &Recipe, parameters: &Parameters) -> Self {
        let values = parameters
            .iter()
            .map(|(name, parameter)| (name.clone(), parameter.value.clone()));

        Self {
            generated_at: Timestamp::now(),
            archive: archive.to_owned(),
            version: env!("CARGO_PKG_VERSION"),
            recipe: recipe.name.clone(),
            purpose: recipe.purpose().to_owned(),
            parameters: values.collect(),
            verdict: EvidenceVerdict::Fail,
            checks: Vec::new(),
            sections: Vec::new(),
            objects: Vec::new(),
            window: Window::default(),
            completeness: Completeness::default(),
            conflicts: BTreeMap::new(),
            withheld: Vec::new(),
            rejections: Vec::new(),
            not_collected: BTreeSet::new(),
            collected_since: BTreeMap::new(),
            limits: recipe.file.limits.clone(),
        }
    }
}

/// The verdict of one check, or of a whole bundle.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EvidenceVerdict {
    /// The records show that it holds.
    Pass,
    /// The records contradict it, or the check gave no verdict.
    Fail,
    /// The records leave it open.
    Uncertain,
    /// There was nothing of this kind to check.
    NotApplicable,
    /// The records can't tie it to anyone.
    NotAttributable,
    /// It needs records that the archive never collected.
    NotCollected,
    /// Nothing failed, but something is uncertain or records may be missing. Only a whole bundle
    /// has this verdict, so a check's SQL can't give it.
    #[serde(skip_deserializing)]
    Incomplete,
}

/// What one check found.
#[derive(Serialize)]
pub struct CheckResult {
    /// The check's key in the recipe.
    pub name: String,
    /// The claim that was checked.
    pub says: String,
    /// This is never `Incomplete`.
    pub verdict: EvidenceVerdict,
    /// The reason for the verdict, if the check gave one.
    pub detail: Option<String>,
    /// Whether it needs a stream that the policy never collects. That is a limit of the bundle, and
    /// does not make it incomplete.
    pub is_limit: bool,
}

/// The rows of one step, as the bundle shows them.
#[derive(Serialize)]
pub struct Section {
    /// The step's key in the recipe.
    pub name: String,
    /// The heading above the rows.
    pub title: String,
    /// The names of the columns, which a result with no rows has too.
    pub columns: Vec<String>,
    /// Every row that the step found.
    pub rows: Vec<Row>,
    /// The schemas that the step read, directly or through earlier steps, and that no policy
    /// collected.
    pub not_collected: BTreeSet<String>,
}

/// Where an auditor finds some rows, and the signature that covers them.
#[derive(Serialize)]
pub struct CitedObject {
    /// The object's path in the archive.
    pub path: String,
    /// The digest that was signed for it.
    pub sha256: Digest,
    /// The path of the manifest or ledger entry that names the object.
    pub manifest: String,
}

/// The detail of a check that needed these schemas.
pub(super) fn describe_not_collected(schemas: &BTreeSet<String>) -> String {
    let names: Vec<&str> = schemas.iter().map(String::as_str).collect();
    format!(
        "No policy of this archive collected {}.",
        names.join(" or ")
    )
}
