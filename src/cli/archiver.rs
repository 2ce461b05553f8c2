//! `archiver`: stores in the archive what agents have published to Kafka.
//!
//! An archiver loads its pipeline as an agent does, and accepts every agent's flag, so that one set
//! of flags or variables serves both. Its help shows only those that it uses.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use clap::Arg;

use super::options::{AgentOptions, ApprovalNeed, archive_url};
use super::run::reload_with;
use super::{Outcome, Status};
use crate::agent::run::{Loaded, on_signal};
use crate::fleet::archiver::{Archiver, ArchiverKeys, StopFlag};

/// The arguments of `archiver`.
#[derive(clap::Args)]
#[command(mut_args(adapt_help))]
pub struct ArchiverCommand {
    pipeline: PathBuf,
    /// A public key of the agents, or of another archiver
    #[arg(long, value_name = "FILE", value_delimiter = ',', required = true)]
    key: Vec<PathBuf>,
    /// Pass over the batches that this key signed, as a gap. A paused archiver logs the key in this
    /// form
    #[arg(long, value_name = "HEX", value_delimiter = ',', value_parser = parse_public_key)]
    skip_key: Vec<[u8; 32]>,
    /// Store what the topic holds now, and exit
    #[arg(long)]
    once: bool,
    /// Serve /metrics, /healthz and /readyz, as on 0.0.0.0:9090
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    agent: AgentOptions,
}

impl ArchiverCommand {
    /// Runs the archiver until a signal, or with `--once` to the present end of the topic.
    pub fn run(self) -> Outcome {
        let Loaded { config, inputs } = self.load()?;
        let connection = self.agent.kafka.connection()?;
        let connection = connection.context("give the brokers, with --kafka HOST:PORT")?;
        let keys = ArchiverKeys::read(&config.settings, self.key.clone(), self.skip_key.clone())?;
        let url = archive_url(&config)?;

        let archiver = Archiver::open(connection, &url, config, keys)?;
        if let Some(address) = self.listen {
            archiver.listen(address).context("--listen")?;
        }

        let stop = StopFlag::default();
        let flag = stop.clone();
        on_signal(move || flag.set())?;

        if self.once {
            archiver.once(&stop)?;
        } else {
            let reload = reload_with(move || self.load(), inputs);
            archiver.follow(reload, &stop)?;
        }
        Ok(Status::Done)
    }

    fn load(&self) -> anyhow::Result<Loaded> {
        self.agent.load(&self.pipeline, ApprovalNeed::Required)
    }
}

/// Hides a flag that an archiver has no use for, and describes the others as it uses them.
fn adapt_help(arg: Arg) -> Arg {
    const SETTINGS: &str = "Settings, which override the pipeline's";

    match arg.get_long() {
        None | Some("key" | "skip-key" | "once" | "listen") => arg,
        Some("kafka" | "kafka-topic" | "kafka-config" | "kafka-secret") => arg,
        Some("archive" | "signing-key" | "allowed-signers" | "flush-interval") => {
            arg.help_heading(SETTINGS)
        }
        Some("state") => arg.help_heading(SETTINGS).help(
            "Holds the key that is made if no signing key is given [default: /var/lib/auditsink]",
        ),
        Some(_) => arg.hide(true),
    }
}

fn parse_public_key(text: &str) -> Result<[u8; 32], &'static str> {
    hex::FromHex::from_hex(text.trim())
        .map_err(|_| "give the key's 64 hex digits, as the archiver logs them")
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command};

    use super::*;

    fn command() -> Command {
        ArchiverCommand::augment_args(Command::new("archiver"))
    }

    #[test]
    fn help_shows_only_the_flags_that_an_archiver_uses() {
        let command = command();
        let mut shown: Vec<_> = command
            .get_arguments()
            .filter(|arg| !arg.is_hide_set())
            .filter_map(Arg::get_long)
            .collect();
        shown.sort_unstable();

        assert_eq!(
            shown.join(" "),
            "allowed-signers archive flush-interval kafka kafka-config kafka-secret kafka-topic \
             key listen once signing-key skip-key state"
        );
    }

    #[test]
    fn an_agents_other_flags_are_still_accepted() {
        let line = "archiver shop.yaml --key a.pub --node n --pod-logs logs --resend";

        assert!(command().try_get_matches_from(line.split(' ')).is_ok());
    }
}
