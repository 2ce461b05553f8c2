//! The command line: parses the arguments, runs one command, and chooses the exit status.
//!
//! Each command is a struct of its arguments with a `run` method, which calls the library and
//! prints the result. A command that ran exits with its [`Status`], and one that could not run
//! exits with 2.

mod allocator;
#[cfg(feature = "kafka")]
mod archiver;
mod audit;
mod caveats;
mod demo;
mod doctor;
mod import;
mod keygen;
mod maintain;
mod options;
mod output;
mod preview;
#[cfg(feature = "query")]
mod query;
mod run;
mod schema;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

/// The exit status after an error or a panic. clap gives the same for arguments that it refuses.
const COULD_NOT_RUN: u8 = 2;
/// Planning a query recurses as deep as its SQL goes. Only the part of a stack that is used takes
/// memory.
#[cfg(feature = "query")]
const STACK_BYTES: usize = 256 << 20;

/// The exit status of a command that ran.
#[derive(Clone, Copy, PartialEq)]
enum Status {
    /// It is done, and its answer is whole.
    Done = 0,
    /// A check found a problem.
    Problem = 1,
    /// It answered, and the answer may be incomplete.
    Incomplete = 3,
}

impl Status {
    fn of_check(has_passed: bool) -> Self {
        if has_passed {
            Self::Done
        } else {
            Self::Problem
        }
    }
}

/// How a command ended. An error means that it could not run.
type Outcome = anyhow::Result<Status>;

/// Keeps approved audit records from pod logs in a locked, signed Parquet archive
#[derive(Parser)]
#[command(name = "auditsink", version, max_term_width = 110)]
#[command(
    after_help = "Start with `auditsink demo`. RUST_LOG sets how much is logged.\n\
        Exit status: 0 done, 1 a check found a problem, 2 could not run, \
        3 the answer may be incomplete."
)]
enum Command {
    /// Run sample pod logs through the real pipeline, into a local archive
    #[command(after_help = "Example:\n  auditsink demo /tmp/auditsink-demo")]
    Demo(demo::Demo),
    /// Follow this node's pod logs, and archive the approved records
    #[command(after_help = "Examples:\n  \
            auditsink run shop.yaml --archive s3://audit/prod --signing-key keys/signing.key\n  \
            auditsink run shop.yaml --dry-run")]
    Run(run::RunCommand),
    /// Archive the records in a JSON document or in JSON Lines
    #[command(after_help = "Example:\n  \
            curl -s \"$API/orders\" | auditsink import shop.yaml shop.order.v1 - \
            --state import-state")]
    Import(import::ImportCommand),
    /// Store in the archive what agents have published to Kafka
    #[cfg(feature = "kafka")]
    #[command(after_help = "Example:\n  \
            auditsink archiver shop.yaml --kafka kafka:9092 --key agents.pub \
            --signing-key keys/signing.key")]
    Archiver(archiver::ArchiverCommand),
    /// Check a pipeline against this node and its bucket
    #[command(after_help = "Example:\n  auditsink doctor shop.yaml --archive s3://audit/prod")]
    Doctor(doctor::DoctorCommand),
    /// Write DIR/signing.key and DIR/signing.pub
    #[command(after_help = "Examples:\n  \
            auditsink keygen keys\n  \
            auditsink keygen maintainer-keys --role maintainer")]
    Keygen(keygen::KeygenCommand),
    /// Write, review and approve a policy
    #[command(
        subcommand,
        after_help = "Example:\n  \
            auditsink schema diff shop.yaml && auditsink schema approve shop.yaml"
    )]
    Schema(schema::SchemaCommand),
    /// Check every byte of an archive against its signatures
    #[command(after_help = "Example:\n  \
            auditsink verify --archive s3://audit/prod --key signing.pub --heads heads.json \
            --save-heads heads.json")]
    Verify(audit::Verify),
    /// Show when each node was listening, and what may have been missed
    #[command(after_help = "Example:\n  \
            auditsink coverage --archive s3://audit/prod --key signing.pub --from 7d \
            --format html > coverage.html")]
    Coverage(audit::CoverageCommand),
    /// Run read-only SQL over an archive, or list its tables
    #[cfg(feature = "query")]
    #[command(after_help = "Example:\n  \
            auditsink query --archive s3://audit/prod --key signing.pub \
            --param clerk=u-204 \\\n    \
            'select * from shop_refund_v1 where clerk = $clerk'")]
    Query(query::Query),
    /// Build an evidence bundle from a recipe, or list the recipes
    #[cfg(feature = "query")]
    #[command(after_help = "Example:\n  \
            auditsink evidence shop.yaml refund \"$ID\" --archive s3://audit/prod \
            --key signing.pub --format html")]
    Evidence(query::EvidenceCommand),
    /// Print an archive's table definitions for another SQL engine
    #[command(after_help = "Example:\n  \
            auditsink tables --engine athena --archive s3://audit/prod --key signing.pub")]
    Tables(audit::Tables),
    /// Write an index and rollups for each closed day, which makes queries fast
    #[command(after_help = "Example:\n  \
            auditsink compact --archive s3://audit/prod --key signing.pub \
            --signing-key maintainer.key")]
    Compact(maintain::Compact),
    /// Show what is past its retention and not held, and with --delete remove it
    #[command(after_help = "Example:\n  \
            auditsink expire --delete --archive s3://audit/prod --key signing.pub \
            --signing-key maintainer.key")]
    Expire(maintain::Expire),
    /// Place, list and release legal holds
    #[command(
        subcommand,
        after_help = "Example:\n  \
            auditsink hold place case-41 --from 2026-09-01 --to 2026-10-01 \
            --reason 'Notice of claim' \\\n    \
            --archive s3://audit/prod --key signing.pub --signing-key maintainer.key"
    )]
    Hold(maintain::HoldCommand),
    /// Sign that a finding of `verify` is known, so that it is listed but no longer fails
    #[command(after_help = "Example:\n  \
            auditsink acknowledge tables/stray.csv --reason 'Copied in by mistake' \\\n    \
            --archive s3://audit/prod --key signing.pub --signing-key maintainer.key")]
    Acknowledge(maintain::Acknowledge),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  \
            auditsink completions bash > ~/.local/share/bash-completion/completions/auditsink")]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Parses the arguments and the variables, or exits with clap's message.
    fn from_environment() -> Self {
        let matches = with_variables(Self::command()).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }

    /// The level that is logged unless `RUST_LOG` says otherwise.
    fn default_log_level(&self) -> tracing::Level {
        match self {
            // The demo tells in its own words what the log would.
            Self::Demo(_) => tracing::Level::ERROR,
            _ => tracing::Level::INFO,
        }
    }

    /// Whether the command must keep within a limit on its memory, and so can't trade memory for
    /// speed.
    fn has_memory_limit(&self) -> bool {
        match self {
            Self::Run(command) => !command.once,
            #[cfg(feature = "query")]
            Self::Query(_) | Self::Evidence(_) => true,
            _ => false,
        }
    }

    fn run(self) -> Outcome {
        if !self.has_memory_limit() {
            allocator::reuse_freed_memory();
        }

        match self {
            Self::Demo(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Import(command) => command.run(),
            #[cfg(feature = "kafka")]
            Self::Archiver(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Keygen(command) => command.run(),
            Self::Schema(command) => command.run(),
            Self::Verify(command) => block_on(command.run()),
            Self::Coverage(command) => block_on(command.run()),
            #[cfg(feature = "query")]
            Self::Query(command) => with_deep_stacks(|| command.run()),
            #[cfg(feature = "query")]
            Self::Evidence(command) => with_deep_stacks(|| command.run()),
            Self::Tables(command) => block_on(command.run()),
            Self::Compact(command) => block_on(command.run()),
            Self::Expire(command) => block_on(command.run()),
            Self::Hold(command) => block_on(command.run()),
            Self::Acknowledge(command) => block_on(command.run()),
            Self::Completions { shell } => print_completions(shell),
        }
    }
}

/// Gives every flag of a command and its subcommands an `AUDITSINK_*` variable.
fn with_variables(command: clap::Command) -> clap::Command {
    command
        .mut_args(with_variable)
        .mut_subcommands(with_variables)
}

fn with_variable(arg: clap::Arg) -> clap::Arg {
    let Some(long) = arg.get_long() else {
        return arg;
    };

    // clap wants a name that lasts as long as the process.
    let name = format!("AUDITSINK_{}", long.to_uppercase().replace('-', "_"));
    let name: &'static str = name.leak();
    arg.env(name).hide_env_values(true)
}

fn print_completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "auditsink", &mut script);
    output::print(String::from_utf8(script)?)?;
    Ok(Status::Done)
}

/// Runs a command that is asynchronous.
fn block_on(work: impl Future<Output = Outcome>) -> Outcome {
    tokio::runtime::Runtime::new()?.block_on(work)
}

/// Runs a command that plans SQL, with a deep stack on each of its threads.
#[cfg(feature = "query")]
fn with_deep_stacks<F: Future<Output = Outcome>>(work: impl FnOnce() -> F + Send) -> Outcome {
    // A value that is too large for memory makes Rust abort, and that too must end as "could not
    // run".
    let always = std::sync::Arc::new(true.into());
    signal_hook::flag::register_conditional_shutdown(
        signal_hook::consts::SIGABRT,
        COULD_NOT_RUN.into(),
        always,
    )?;

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;

    // The main thread's stack can't be made deeper, so another thread takes its place.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || runtime.block_on(work()))?;
        match thread.join() {
            Ok(outcome) => outcome,
            Err(panic) => std::panic::resume_unwind(panic),
        }
    })
}

/// Runs the command that the process was started with, and gives its exit status.
pub fn main() -> ExitCode {
    let command = Command::from_environment();
    output::start_logging(command.default_log_level());

    // The panic hook has said where a panic happened, so nothing is left to print.
    let Ok(outcome) = catch_unwind(AssertUnwindSafe(|| command.run())) else {
        return ExitCode::from(COULD_NOT_RUN);
    };

    match outcome {
        Ok(status) => ExitCode::from(status as u8),
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::complain(format_args!("error: {error:#}"));
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}
