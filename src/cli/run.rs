//! The commands that run on a node: `run`, `import`, `archiver`, `doctor` and `keygen`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use super::options::{AgentOptions, archive_url, read_input};
use super::output::{Output, complain, count, lines, print};
use super::{Outcome, Status};
use crate::admit::RawLine;
use crate::admit::import::ImportError;
use crate::agent::AgentConfig;
use crate::agent::dry_run::{Drifted, Preview, dry_run};
use crate::agent::import::{Failure, import};
use crate::agent::run::{AgentProcess, Loaded, Reload};
use crate::doctor;
use crate::format::keys::{PRIVATE_FILE, PUBLIC_FILE, Role, Signer};
use crate::policy::Emitter;
use crate::provenance::Tally;

#[derive(clap::Args)]
pub struct Run {
    pipeline: PathBuf,
    /// Read what is there, store it, and exit
    #[arg(long)]
    pub once: bool,
    /// Show what would be stored, and write nothing. The policy need not be approved
    #[arg(long)]
    dry_run: bool,
    /// In a dry run, name the undeclared keys. Their names can be content
    #[arg(long, requires = "dry_run")]
    show_unknown_keys: bool,
    /// Serve /metrics, /healthz and /readyz, as on 0.0.0.0:9090
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    agent: AgentOptions,
}

fn reload(load: impl Fn() -> anyhow::Result<Loaded> + 'static, inputs: Vec<PathBuf>) -> Reload {
    Reload::new(
        Box::new(move || load().map_err(|error| format!("{error:#}"))),
        inputs,
    )
}

/// An approved policy that can also be enforced here.
fn load_usable(options: &AgentOptions, pipeline: &Path) -> anyhow::Result<Loaded> {
    let (config, inputs) = options.load(pipeline, true)?;
    config.admitter()?;
    Ok((config, inputs))
}

impl Run {
    pub fn run(self) -> Outcome {
        super::allocator::share_one_arena();
        if self.dry_run {
            let (config, _) = self.agent.load(&self.pipeline, false)?;
            let preview = dry_run(&config, self.show_unknown_keys)?;
            self.output.show(&preview, || describe(&preview))?;
        } else if self.once {
            let (config, _) = load_usable(&self.agent, &self.pipeline)?;
            self.open(&config)?.once(config)?;
        } else {
            self.follow()?;
        }
        Ok(Status::Done)
    }

    fn open(&self, config: &AgentConfig) -> anyhow::Result<AgentProcess> {
        let process = AgentProcess::open(&config.settings, self.agent.destination(config)?)?;
        if let Some(address) = self.listen {
            process.listen(address)?;
        }
        Ok(process)
    }

    /// A refused policy stops no running agent, so it must not stop one that restarts either.
    fn follow(self) -> anyhow::Result<()> {
        let (config, inputs, refusal) = match load_usable(&self.agent, &self.pipeline) {
            Ok((config, inputs)) => (config, inputs, None),
            Err(refusal) => match self.agent.last_good(&self.pipeline)? {
                Some(config) => (config, Vec::new(), Some(refusal)),
                None => return Err(refusal),
            },
        };
        let process = self.open(&config)?;
        let mut reload = reload(move || load_usable(&self.agent, &self.pipeline), inputs);
        if let Some(refusal) = refusal {
            reload.refuse(&format!("{refusal:#}"), process.metrics());
        }
        Ok(process.follow(config, reload)?)
    }
}

pub const TALLY_HEADER: [&str; 6] = [
    "source",
    "lines",
    "noise",
    "admitted",
    "incomplete",
    "rejected",
];

pub fn tally_row(tally: &Tally) -> Vec<String> {
    let counts = [
        tally.lines,
        tally.noise,
        tally.admitted.values().sum(),
        tally.withheld.values().sum(),
        tally.rejected,
    ];
    std::iter::once(tally.origin.to_string())
        .chain(counts.map(|count| count.to_string()))
        .collect()
}

pub fn describe_drift(preview: &Preview) -> String {
    let line = |Drifted {
                    schema,
                    field,
                    why,
                    count,
                }: &Drifted| {
        format!(
            "{count} x {}: {why}",
            [schema.as_deref().or(Some("a line")), field.as_deref()]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" ")
        )
    };
    let kinds = [
        ("withheld  ", &preview.withheld),
        ("dropped   ", &preview.unknown_keys),
        ("rejected  ", &preview.rejected),
    ];
    kinds
        .map(|(label, all)| lines(label, all.iter().map(line)))
        .concat()
}

fn describe(preview: &Preview) -> String {
    if preview.sources.is_empty() {
        return "No container or file on this node is bound by the pipeline. Nothing was written."
            .into();
    }
    let sources = crate::display::table(&TALLY_HEADER, preview.sources.iter().map(tally_row));
    let rows = lines(
        "first row of ",
        preview
            .first_rows
            .iter()
            .map(|(table, row)| format!("{table}: {row}")),
    );
    format!(
        "{sources}\n\n{}\n{rows}\nNothing was written.",
        describe_drift(preview)
    )
}

#[derive(clap::Args)]
pub struct Import {
    pipeline: PathBuf,
    /// A schema that the pipeline admits from `import: true`
    schema: String,
    /// Up to 256 MiB, or - for stdin
    file: PathBuf,
    /// Store a rejection for each record that is refused, instead of storing nothing
    #[arg(long)]
    keep_going: bool,
    /// Count what would be stored, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    agent: AgentOptions,
}

impl Import {
    pub fn run(self) -> Outcome {
        let (config, _) = self.agent.load(&self.pipeline, !self.dry_run)?;
        let sources = config
            .approved
            .policy
            .sources
            .iter()
            .filter(|source| source.emitter == Emitter::Import);
        let names: Vec<_> = sources
            .flat_map(|source| &source.admit)
            .map(String::as_str)
            .collect();
        ensure!(
            names.contains(&self.schema.as_str()),
            "{} admits no import of {}; add it under a source with `import: true`. It imports: [{}]",
            self.pipeline.display(),
            self.schema,
            names.join(", ")
        );
        let destination = (!self.dry_run)
            .then(|| self.agent.destination(&config))
            .transpose()?;
        let outcome = match import(
            &config,
            destination,
            &self.schema,
            RawLine::new(&read_input(&self.file)?),
            self.keep_going,
        ) {
            Err(error @ Failure::Input(ImportError::Rejected { .. } | ImportError::NoMatch(_))) => {
                complain(format_args!("{}: {error}", self.file.display()));
                return Ok(Status::Problem);
            }
            Err(error @ Failure::Input(_)) => anyhow::bail!("{}: {error}", self.file.display()),
            outcome => outcome?,
        };
        let (rows, tally) = (
            count(outcome.tally.admitted.values().sum::<u64>(), "row"),
            &outcome.tally,
        );
        let verb = if self.dry_run {
            "Would store"
        } else if outcome.is_new {
            "Stored"
        } else {
            "Already stored"
        };
        let (incomplete, id) = (tally.withheld.values().sum::<u64>(), &outcome.id);
        let text = format!(
            "{verb} {rows} as {id}: {incomplete} incomplete, {} rejected, {} not matched.",
            tally.rejected, tally.noise
        );
        self.output.show(&outcome, || text).map(|()| Status::Done)
    }
}

#[cfg(feature = "kafka")]
#[derive(clap::Args)]
pub struct Archiver {
    pipeline: PathBuf,
    /// A public key of the agents, or of another archiver
    #[arg(long, value_name = "FILE", value_delimiter = ',', required = true)]
    key: Vec<PathBuf>,
    /// Pass over the batches that this key signed, as a gap. A paused archiver logs the key in this form
    #[arg(long, value_name = "HEX", value_delimiter = ',', value_parser = public_key)]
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

#[cfg(feature = "kafka")]
fn public_key(text: &str) -> Result<[u8; 32], &'static str> {
    hex::FromHex::from_hex(text.trim())
        .map_err(|_| "give the key's 64 hex digits, as the archiver logs them")
}

#[cfg(feature = "kafka")]
impl Archiver {
    pub fn run(self) -> Outcome {
        use std::sync::Arc;
        use std::sync::atomic::{AtomicBool, Ordering};

        use anyhow::Context;

        use crate::agent::upload::KeyFile;
        use crate::fleet::archiver::{self, KeyFiles, Shared};

        let (config, inputs) = self.agent.load(&self.pipeline, true)?;
        let connection = self
            .agent
            .kafka
            .connection()?
            .context("give the brokers, with --kafka HOST:PORT")?;
        let own_key =
            || anyhow::Ok(crate::spool::StateDirectory::lock(&config.settings.state)?.own_key()?);
        let mut key = KeyFile::read(
            config
                .settings
                .signing_key
                .clone()
                .map_or_else(own_key, Ok)?,
        )?;
        let mut key_files = KeyFiles::new(self.key);
        let keys = key_files.read(&mut key)?;
        let runtime = tokio::runtime::Runtime::new()?;
        let store = runtime.block_on(crate::store::open(&archive_url(&config)?))?;
        let archive = crate::catalog::ArchiveClient {
            store,
            keys,
            heads: Arc::default(),
        };
        let (metrics, stop) = (
            Arc::<crate::metrics::Metrics>::default(),
            Arc::<AtomicBool>::default(),
        );
        self.listen
            .map(|address| crate::metrics::serve(runtime.handle(), address, metrics.clone()))
            .transpose()
            .context("--listen")?;
        let stopped = stop.clone();
        crate::agent::run::on_signal(move || stopped.store(true, Ordering::Relaxed))?;
        let shared = Arc::new(Shared {
            connection,
            archive: archive.into(),
            skipped_keys: self.skip_key,
            key: key.into(),
            config: config.into(),
            metrics,
            runtime: runtime.handle().clone(),
            workers: 0.into(),
        });
        let outcome = if self.once {
            archiver::once(shared, stop)
        } else {
            archiver::follow(
                shared,
                reload(move || self.agent.load(&self.pipeline, true), inputs),
                key_files,
                stop,
            )
        };
        // Workers that are still waiting on the store end with the process.
        std::mem::forget(runtime);
        Ok(outcome.map(|()| Status::Done)?)
    }
}

#[derive(clap::Args)]
pub struct Doctor {
    pipeline: PathBuf,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    agent: AgentOptions,
}

impl Doctor {
    pub fn run(self) -> Outcome {
        let (config, _) = self.agent.load(&self.pipeline, true)?;
        #[cfg(feature = "kafka")]
        let relay = self
            .agent
            .kafka
            .connection()?
            .map(|connection| connection.replicas());
        #[cfg(not(feature = "kafka"))]
        let relay = None;
        relay.is_none().then(|| archive_url(&config)).transpose()?;
        let checks = crate::agent::run::runtime()?.block_on(crate::doctor::examine(&config, relay));
        let ok = checks
            .iter()
            .all(|check| check.status != doctor::Status::Problem);
        let line = |check: &crate::doctor::Check| {
            let fix = check
                .fix
                .map(|fix| format!("{:23}fix: {fix}\n", ""))
                .unwrap_or_default();
            format!(
                "{:8} {:13} {}\n{fix}",
                check.status,
                check.name,
                crate::display::printable(&check.detail)
            )
        };
        self.output
            .show(&serde_json::json!({"ok": ok, "checks": checks}), || {
                checks.iter().map(line).collect()
            })
            .map(|()| Status::of_check(ok))
    }
}

#[derive(clap::Args)]
pub struct Keygen {
    dir: PathBuf,
    /// What the key may sign
    #[arg(long, value_enum, default_value = "writer")]
    role: KeyRole,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum KeyRole {
    /// Appends records. Nodes hold these.
    Writer,
    /// Compacts, expires, holds and acknowledges.
    Maintainer,
}

impl From<KeyRole> for Role {
    fn from(role: KeyRole) -> Self {
        match role {
            KeyRole::Writer => Self::Writer,
            KeyRole::Maintainer => Self::Maintainer,
        }
    }
}

impl Keygen {
    pub fn run(self) -> Outcome {
        let (private, public) = (self.dir.join(PRIVATE_FILE), self.dir.join(PUBLIC_FILE));
        ensure!(
            !private.exists(),
            "{} exists, and a key is never replaced; give another folder",
            private.display()
        );
        Signer::generate(Role::from(self.role)).write(&self.dir)?;
        print(format_args!(
            "Keep {} secret. Give {} to auditors.",
            private.display(),
            public.display()
        ))
        .map(|()| Status::Done)
    }
}
