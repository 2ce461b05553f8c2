//! Flags that several commands share.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;

use crate::admit::PseudonymKey;
use crate::agent::AgentConfig;
use crate::agent::run::{Destination, Loaded};
use crate::catalog::{ArchiveClient, Heads};
use crate::format::keys::{Signer, TrustedKeys};
use crate::policy::signers::AllowedSigners;
use crate::policy::{Approved, Pipeline, Settings, settings};
use crate::spool::{LastGood, StateDirectory};

const MAX_INPUT_BYTES: u64 = 256 << 20;

/// Each overrides the pipeline file.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Agent settings, which override the pipeline's")]
pub struct AgentOptions {
    /// A directory, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    pub archive: Option<String>,
    /// The kubelet's pod logs [default: /var/log/pods]
    #[arg(long, value_name = "DIR")]
    pub pod_logs: Option<PathBuf>,
    /// Holds the spool, and is used by one process at a time [default: /var/lib/auditsink]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// This node's name [default: the host's]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub node: Option<String>,
    /// A writer's private key [default: one made in the state directory]
    #[arg(long, value_name = "FILE")]
    pub signing_key: Option<PathBuf>,
    /// The secret for fields that are stored as pseudonyms
    #[arg(long, value_name = "FILE")]
    pub pseudonym_key: Option<PathBuf>,
    /// Run only on a policy that one of these reviewers has signed
    #[arg(long, value_name = "FILE")]
    pub allowed_signers: Option<PathBuf>,
    /// Seal an object at this age [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = settings::parse_flush_interval)]
    pub flush_interval: Option<Duration>,
    /// Seal an object when its rows take this much memory [default: 5MiB]
    #[arg(long, value_name = "SIZE", value_parser = settings::parse_flush_size)]
    pub flush_size: Option<usize>,
    /// Pause reading when this much waits to be uploaded [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = settings::parse_spool_size)]
    pub spool_size: Option<u64>,
    /// Reject longer lines [default: 1MiB]
    #[arg(long, value_name = "SIZE", value_parser = settings::parse_max_line)]
    pub max_line: Option<usize>,
    /// Reject records that are nested deeper [default: 64]
    #[arg(long, value_name = "N", value_parser = settings::parse_max_depth)]
    pub max_depth: Option<usize>,
    /// The kubelet's containerLogMaxFiles [default: 5]
    #[arg(long, value_name = "N", value_parser = settings::parse_kubelet_max_files)]
    pub kubelet_max_files: Option<usize>,
    /// Bytes to read from one container in a second [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = settings::parse_read_rate)]
    pub read_rate: Option<u64>,
    /// Requests to a bucket in a second [default: 100]
    #[arg(long, value_name = "N", value_parser = settings::parse_upload_rate)]
    pub upload_rate: Option<usize>,
    /// Bytes to hold open in deleted logs, beyond which they become a gap [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = settings::parse_max_deleted)]
    pub max_deleted: Option<u64>,
    /// After a change to or from Kafka, send half-delivered rows again. Some may then be stored twice
    #[arg(long)]
    pub resend: bool,
    #[cfg(feature = "kafka")]
    #[command(flatten)]
    pub kafka: KafkaOptions,
}

#[cfg(feature = "kafka")]
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Fleet mode")]
pub struct KafkaOptions {
    /// Go through Kafka: HOST:PORT, or several with commas
    #[arg(long = "kafka", value_name = "BROKERS")]
    brokers: Option<String>,
    #[arg(
        long,
        value_name = "NAME",
        default_value = "auditsink",
        help = "The topic"
    )]
    kafka_topic: String,
    /// librdkafka's settings, one key=value on each line
    #[arg(long, value_name = "FILE")]
    kafka_config: Option<PathBuf>,
    /// Take a setting from a file, as in sasl.password=/secrets/password
    #[arg(long, value_name = "SETTING=FILE", value_parser = pair::<PathBuf>, value_delimiter = ',')]
    kafka_secret: Vec<(String, PathBuf)>,
}

#[cfg(feature = "kafka")]
impl KafkaOptions {
    pub fn connection(&self) -> anyhow::Result<Option<crate::fleet::Connection>> {
        let connect = |brokers| {
            crate::fleet::Connection::new(
                brokers,
                &self.kafka_topic,
                self.kafka_config.as_deref(),
                &self.kafka_secret,
            )
        };
        Ok(self.brokers.as_deref().map(connect).transpose()?)
    }
}

impl AgentOptions {
    /// A dry run is how a policy is tried before its approval, so it passes `false`.
    pub fn load(&self, path: &Path, needs_approval: bool) -> anyhow::Result<Loaded> {
        let pipeline = Pipeline::load(path)?;
        let read_signers = |list| AllowedSigners::read_apart_from(list, &pipeline.inputs);
        let signers = self
            .allowed_signers
            .as_deref()
            .map(read_signers)
            .transpose()?;
        let approved = match pipeline.approved(signers.as_ref()) {
            Err(_) if !needs_approval => {
                pipeline.pass_review()?;
                Approved {
                    policy: pipeline.policy.clone(),
                    approval: None,
                }
            }
            approved => approved?,
        };
        let Pipeline {
            settings,
            mut inputs,
            ..
        } = pipeline;
        let config = self.config(approved, settings)?;
        inputs.push(crate::policy::Lock::path_for(path));
        inputs.extend(self.allowed_signers.clone());
        inputs.extend(config.settings.pseudonym_key.clone());
        Ok((config, inputs))
    }

    /// What this node's agent last ran under, if its state has that and it would still be allowed.
    pub fn last_good(&self, path: &Path) -> anyhow::Result<Option<AgentConfig>> {
        let named = self
            .state
            .clone()
            .or_else(|| crate::policy::state_directory_of(path).ok());
        let state = named.unwrap_or(Settings::default().state);
        if !StateDirectory::has_spool(&state) {
            return Ok(None);
        }
        let directory = StateDirectory::lock(&state)?;
        let spool = directory.open_spool()?;
        let Some(LastGood {
            policy,
            mut approval,
            settings,
        }) = spool.last_good()?
        else {
            return Ok(None);
        };
        let policy = spool.policy(policy)?;

        if let Some(list) = &self.allowed_signers {
            let files = Pipeline::load(path)
                .map_or_else(|_| vec![path.to_owned()], |pipeline| pipeline.inputs);
            let signers = AllowedSigners::read_apart_from(list, &files)?;
            let signatures = Vec::from_iter(approval.map(|approval| approval.signature));
            approval = signers.find_approval(&policy.canonical(), &signatures, Timestamp::now());
            if approval.is_none() {
                return Ok(None);
            }
        }
        self.config(
            Approved { policy, approval },
            Settings { state, ..settings },
        )
        .map(Some)
    }

    fn config(&self, approved: Approved, mut settings: Settings) -> anyhow::Result<AgentConfig> {
        macro_rules! take {
            ($($plain:ident),*; $($optional:ident),*) => {
                $(settings.$plain = self.$plain.clone().unwrap_or(settings.$plain);)*
                $(settings.$optional = self.$optional.clone().or(settings.$optional);)*
            };
        }
        take!(pod_logs, state, node, flush_interval, flush_size, spool_size, max_line, max_depth, kubelet_max_files,
            read_rate, upload_rate, max_deleted; archive, signing_key, pseudonym_key);
        settings.resend = self.resend;
        let pseudonyms = settings
            .pseudonym_key
            .as_deref()
            .map(pseudonym_key)
            .transpose()?;
        Ok(AgentConfig {
            approved,
            settings,
            pseudonyms,
        })
    }

    pub fn destination(&self, config: &AgentConfig) -> anyhow::Result<Destination> {
        #[cfg(feature = "kafka")]
        if let Some(connection) = self.kafka.connection()? {
            return Ok(connection.destination());
        }
        archive_url(config).map(Destination::Archive)
    }
}

pub fn archive_url(config: &AgentConfig) -> anyhow::Result<String> {
    config
        .settings
        .archive
        .clone()
        .filter(|url| !url.is_empty())
        .context("say where the archive is, with --archive or the pipeline's `archive.url`")
}

pub fn pseudonym_key(path: &Path) -> anyhow::Result<PseudonymKey> {
    PseudonymKey::new(&read_input(path)?).with_context(|| path.display().to_string())
}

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
    pub fn url(&self) -> anyhow::Result<&str> {
        self.archive
            .as_deref()
            .filter(|url| !url.is_empty())
            .context("say where the archive is, with --archive URL")
    }

    /// It also trusts `signer`.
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
        signer.into_iter().for_each(|signer| keys.add(signer));
        let read = |path: &PathBuf| {
            Heads::read(path)
                .with_context(|| format!("{} does not hold saved heads", path.display()))
        };
        let heads = self
            .heads
            .as_ref()
            .map(read)
            .transpose()?
            .unwrap_or_default();
        Ok(ArchiveClient {
            store: crate::store::open(url).await?,
            keys: Arc::new(keys),
            heads: Arc::new(heads),
        })
    }
}

#[derive(clap::Args)]
pub struct Reviewers {
    /// Name the reviewers who approved each policy from this list, and fail an approval by anyone else
    #[arg(long, value_name = "FILE")]
    allowed_signers: Option<PathBuf>,
}

impl Reviewers {
    pub fn read(&self) -> anyhow::Result<Option<AllowedSigners>> {
        Ok(self
            .allowed_signers
            .as_deref()
            .map(AllowedSigners::read)
            .transpose()?)
    }
}

pub fn pair<T: From<String>>(text: &str) -> Result<(String, T), String> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned().into()))
        .ok_or_else(|| "write it as NAME=VALUE".into())
}

/// A file, or stdin for `-`.
pub fn read_input(path: &Path) -> anyhow::Result<Vec<u8>> {
    let (name, mut bytes) = (|| path.display().to_string(), Vec::new());
    let too_large = || format!("{} is over the limit of 256 MiB; split it", name());
    ensure!(
        path.metadata().map_or(0, |about| about.len()) <= MAX_INPUT_BYTES,
        too_large()
    );
    let input: Box<dyn Read> = if path == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).with_context(name)?)
    };
    if input
        .take(MAX_INPUT_BYTES + 1)
        .read_to_end(&mut bytes)
        .with_context(name)? as u64
        > MAX_INPUT_BYTES
    {
        bail!(too_large());
    }
    Ok(bytes)
}
