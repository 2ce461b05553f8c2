//! The flags that say which archive to read, and whose signatures to believe in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};

use crate::catalog::{ArchiveClient, Heads};
use crate::format::keys::{Signer, TrustedKeys};
use crate::policy::signers::AllowedSigners;

/// An archive, with the keys and saved heads to check it against.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "The archive, and whom to trust")]
pub struct ArchiveOptions {
    /// A directory, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    pub archive: Option<String>,
    /// A trusted public key. Give each writer's and each maintainer's
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    pub key: Vec<PathBuf>,
    /// A key that is trusted only up to the saved heads
    #[arg(long, value_name = "FILE", value_delimiter = ',', requires = "heads")]
    pub retired_key: Vec<PathBuf>,
    /// Heads saved by an earlier `verify`, which show whether a chain was cut short
    #[arg(long, value_name = "FILE")]
    pub heads: Option<PathBuf>,
}

impl ArchiveOptions {
    /// The archive's URL or directory. An empty one counts as not given.
    pub fn url(&self) -> anyhow::Result<&str> {
        self.archive
            .as_deref()
            .filter(|url| !url.is_empty())
            .context("say where the archive is, with --archive URL")
    }

    /// Opens the archive. `signer` is trusted as well as the keys that the flags name.
    pub async fn open(&self, signer: Option<&Signer>) -> anyhow::Result<ArchiveClient> {
        let url = self.url()?;
        ensure!(
            !self.key.is_empty() || !self.retired_key.is_empty(),
            "give the public key to trust, with --key FILE"
        );
        ensure!(
            url.contains("://") || Path::new(url).is_dir(),
            "{url} is not a directory; check --archive"
        );

        let mut keys = TrustedKeys::read(&self.key, &self.retired_key)?;
        if let Some(signer) = signer {
            keys.add(signer);
        }
        let heads = match &self.heads {
            Some(path) => Heads::read(path)
                .with_context(|| format!("{} does not hold saved heads", path.display()))?,
            None => Heads::default(),
        };

        Ok(ArchiveClient {
            store: crate::store::open(url).await?,
            keys: Arc::new(keys),
            heads: Arc::new(heads),
        })
    }
}

/// The reviewers whose approval of an archive's policies counts.
#[derive(clap::Args)]
pub struct Reviewers {
    /// Name the reviewers who approved each policy from this list, and fail an approval by anyone
    /// else
    #[arg(long, value_name = "FILE")]
    allowed_signers: Option<PathBuf>,
}

impl Reviewers {
    /// Reads the list, if one was given.
    pub fn read(&self) -> anyhow::Result<Option<AllowedSigners>> {
        match &self.allowed_signers {
            Some(path) => Ok(Some(AllowedSigners::read(path)?)),
            None => Ok(None),
        }
    }
}
