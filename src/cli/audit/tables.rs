//! `tables`: prints the definitions by which another SQL engine can read an archive.

use super::catalog::read_catalog;
use crate::catalog::{self, Catalog, Engine};
use crate::cli::options::ArchiveOptions;
use crate::cli::output::{complain, print};
use crate::cli::{Outcome, Status};
use crate::store;

/// The arguments of `tables`.
#[derive(clap::Args)]
pub struct Tables {
    /// The engine that will run the definitions
    #[arg(long, value_enum)]
    engine: EngineName,
    #[command(flatten)]
    archive: ArchiveOptions,
}

/// An [`Engine`] as a value of a flag, so that the library needs no clap.
#[derive(Clone, Copy, clap::ValueEnum)]
enum EngineName {
    Duckdb,
    Spark,
    Trino,
    Athena,
}

impl From<EngineName> for Engine {
    fn from(name: EngineName) -> Self {
        match name {
            EngineName::Duckdb => Self::Duckdb,
            EngineName::Spark => Self::Spark,
            EngineName::Trino => Self::Trino,
            EngineName::Athena => Self::Athena,
        }
    }
}

impl Tables {
    /// Prints the definitions. The exit status says whether the archive could be read whole.
    pub async fn run(self) -> Outcome {
        let catalog = read_catalog(&self.archive, &[]).await?;
        for finding in &catalog.findings {
            complain(format_args!("error: {finding}"));
        }

        let engine = Engine::from(self.engine);
        let root = store::identity(self.archive.url()?);
        let mut definitions = String::new();
        for table in catalog::tables(&catalog.policies_by_age()).values() {
            definitions += &engine.define(table, &root, has_rows(&catalog, &table.table()));
        }
        print(definitions)?;

        if catalog.findings.is_empty() && !catalog.untrusted.is_empty() {
            return Ok(Status::Incomplete);
        }
        Ok(Status::of_check(catalog.findings.is_empty()))
    }
}

fn has_rows(catalog: &Catalog, table: &str) -> bool {
    catalog
        .entries
        .iter()
        .filter_map(|entry| entry.object.rows.as_ref())
        .any(|rows| rows.table == table)
}
