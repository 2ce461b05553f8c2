//! The first step of every command that answers from an archive's catalog.

use jiff::Timestamp;

use crate::catalog::Catalog;
use crate::cli::options::ArchiveOptions;
use crate::cli::output::{complain, count};

/// Reads the catalog, and warns on stderr if that left manifests out.
///
/// `edges` are the times at which the question starts or ends. No merged report will span one.
pub async fn read_catalog(
    options: &ArchiveOptions,
    edges: &[Timestamp],
) -> anyhow::Result<Catalog> {
    let archive = options.open(None).await?;
    let catalog = Catalog::read(archive, edges).await?;

    if let Some(first) = catalog.untrusted.first() {
        let files = count(catalog.untrusted.len(), "untrusted manifest");
        complain(format_args!(
            "warning: left out {files}, such as {first}. \
             Is a --key missing? `auditsink verify` lists them all."
        ));
    }
    Ok(catalog)
}
