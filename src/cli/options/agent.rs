//! The flags of the commands that run under a pipeline, and the configuration that they give.
//!
//! A configuration is an approved policy with its settings. Both come from the pipeline's files, or
//! else from the agent's state. In either case the flags then override the settings.

use std::path::{Path, PathBuf};

use anyhow::Context;
use jiff::Timestamp;

use super::input::pseudonym_key;
#[cfg(feature = "kafka")]
use super::kafka::KafkaOptions;
use super::setting_flags::SettingFlags;
use crate::agent::AgentConfig;
use crate::agent::run::{Destination, Loaded};
use crate::policy::signers::{AllowedSigners, Approval};
use crate::policy::{Approved, LockFile, Pipeline, Policy, Settings, state_directory_of};
use crate::spool::{SpoolError, StateDirectory};

/// The flags that override a pipeline's settings.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Agent settings, which override the pipeline's")]
pub struct AgentOptions {
    /// A directory, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    pub archive: Option<String>,
    #[command(flatten)]
    pub flags: SettingFlags,
    /// After a change to or from Kafka, send half-delivered rows again. Some may then be stored
    /// twice
    #[arg(long)]
    pub resend: bool,
    #[cfg(feature = "kafka")]
    #[command(flatten)]
    pub kafka: KafkaOptions,
}

/// Whether a command runs only under an approved policy.
#[derive(Clone, Copy, PartialEq)]
pub enum ApprovalNeed {
    /// It stores rows, or checks that they could be stored.
    Required,
    /// It is a dry run, which is how a policy is tried before its approval. The policy must still
    /// pass the review.
    NotYet,
}

impl AgentOptions {
    /// Loads the pipeline at `path`.
    pub fn load(&self, path: &Path, need: ApprovalNeed) -> anyhow::Result<Loaded> {
        let pipeline = Pipeline::load(path)?;
        let signers = match &self.flags.allowed_signers {
            Some(list) => Some(AllowedSigners::read_apart_from(list, &pipeline.inputs)?),
            None => None,
        };

        let approved = match pipeline.approved(signers.as_ref()) {
            Ok(approved) => approved,
            Err(error) if need == ApprovalNeed::Required => return Err(error.into()),
            Err(_) => {
                pipeline.pass_review()?;
                Approved {
                    policy: pipeline.policy.clone(),
                    approval: None,
                }
            }
        };
        let config = self.configure(approved, pipeline.settings)?;

        let mut inputs = pipeline.inputs;
        inputs.push(LockFile::path_for(path));
        inputs.extend(self.flags.allowed_signers.clone());
        inputs.extend(config.settings.pseudonym_key.clone());
        Ok(Loaded { config, inputs })
    }

    /// What this node's agent last ran under, if its state has that and it would still be allowed.
    /// `path` is the pipeline that could not be loaded.
    pub fn last_good(&self, path: &Path) -> anyhow::Result<Option<AgentConfig>> {
        let state = self.state_directory(path);
        if !StateDirectory::has_spool(&state) {
            return Ok(None);
        }

        let directory = match StateDirectory::lock(&state) {
            // The agent that holds it is running under that policy already.
            Err(SpoolError::InUse(_)) => return Ok(None),
            locked => locked?,
        };
        let spool = directory.open_spool()?;
        let Some(last_good) = spool.last_good()? else {
            return Ok(None);
        };
        let policy = spool.policy(last_good.policy)?;

        let mut approval = last_good.approval;
        if let Some(list) = &self.flags.allowed_signers {
            approval = check_approval_again(&policy, approval, list, path)?;
            if approval.is_none() {
                return Ok(None);
            }
        }

        let settings = Settings {
            state,
            ..last_good.settings
        };
        let config = self.configure(Approved { policy, approval }, settings)?;
        Ok(Some(config))
    }

    /// Where sealed batches go: to Kafka if brokers were given, and otherwise to the archive.
    pub fn destination(&self, config: &AgentConfig) -> anyhow::Result<Destination> {
        #[cfg(feature = "kafka")]
        if let Some(connection) = self.kafka.connection()? {
            return Ok(connection.destination());
        }
        Ok(Destination::Archive(archive_url(config)?))
    }

    /// Finds the state directory even if the pipeline is broken.
    fn state_directory(&self, pipeline: &Path) -> PathBuf {
        if let Some(state) = self.flags.overrides.state() {
            return state.to_owned();
        }
        state_directory_of(pipeline).unwrap_or_else(|_| Settings::default().state)
    }

    fn configure(&self, approved: Approved, mut settings: Settings) -> anyhow::Result<AgentConfig> {
        self.override_settings(&mut settings)?;
        let pseudonyms = match &settings.pseudonym_key {
            Some(path) => Some(pseudonym_key(path)?),
            None => None,
        };
        Ok(AgentConfig {
            approved,
            settings,
            pseudonyms,
        })
    }

    fn override_settings(&self, settings: &mut Settings) -> anyhow::Result<()> {
        // A flag's path is relative to the current folder, so it stays as it is.
        self.flags.overrides.apply(settings, Path::new(""))?;
        if let Some(archive) = &self.archive {
            settings.archive = Some(archive.clone());
        }
        settings.resend = self.resend;
        Ok(())
    }
}

/// Checks a stored approval against the `list` of allowed signers as it is now. It gives `None` if
/// there was no approval, or if its signer is no longer allowed.
fn check_approval_again(
    policy: &Policy,
    approval: Option<Approval>,
    list: &Path,
    pipeline: &Path,
) -> anyhow::Result<Option<Approval>> {
    let policy_files = match Pipeline::load(pipeline) {
        Ok(loaded) => loaded.inputs,
        Err(_) => vec![pipeline.to_owned()],
    };
    let signers = AllowedSigners::read_apart_from(list, &policy_files)?;

    let Some(approval) = approval else {
        return Ok(None);
    };
    let signatures = [approval.signature];
    Ok(signers.find_approval(&policy.canonical(), &signatures, Timestamp::now()))
}

/// The archive's URL or directory in a configuration. An empty one counts as not given.
pub fn archive_url(config: &AgentConfig) -> anyhow::Result<String> {
    let url = config.settings.archive.clone();
    url.filter(|url| !url.is_empty())
        .context("say where the archive is, with --archive or the pipeline's `archive.url`")
}
