//! Runs a recipe on an archive, and bundles its rows with their verdicts, sources and limits.
//!
//! `recipe` reads the file, and `arguments` binds its parameters. [`build`] then goes through three
//! stages, each of which fills in more of the types in `bundle`:
//!
//! 1. `run` runs the recipe's steps and checks, and finds its window.
//! 2. `context` adds what else the archive says about that window: holes, conflicts and the like.
//! 3. `conclude` adds auditsink's own checks, and gives the bundle its verdict.

mod arguments;
mod bundle;
mod conclude;
mod context;
mod recipe;
mod run;

pub use self::bundle::{Bundle, CheckResult, Evidence, EvidenceVerdict, Section};
pub use self::recipe::{Recipe, recipes};
use self::run::RecipeRun;
use crate::display::Row;
use crate::policy::{Diagnostic, Policy, Schema};
use crate::query::{Parameters, Session};

/// Runs the recipe in a session that cites its rows.
///
/// `archive` is the name that the bundle gives the archive. `schemas` are those that the recipe
/// names, and `approved` is the policy of its pipeline.
pub async fn build(
    session: &mut Session,
    archive: &str,
    recipe: &Recipe,
    schemas: &[Schema],
    approved: &Policy,
    parameters: &Parameters,
) -> Result<Bundle, Diagnostic> {
    let mut evidence = Evidence::new(archive, recipe, parameters);
    let mut shaped = Row::new();

    let mut run = RecipeRun::new(session, recipe);
    evidence.not_collected = run.declare_tables(schemas);
    for (name, step) in &recipe.file.steps {
        let section = run.run_step(name, step, parameters, &mut shaped).await?;
        evidence.sections.extend(section);
    }
    for (name, check) in &recipe.file.checks {
        let result = run.run_check(name, check, parameters, approved).await?;
        evidence.checks.push(result);
    }
    evidence.window = run.find_window(parameters).await?;

    context::add_context(&mut evidence, &run, schemas).await?;
    conclude::conclude(&mut evidence, session, &recipe.file.requires, approved);
    Ok(Bundle { shaped, evidence })
}
