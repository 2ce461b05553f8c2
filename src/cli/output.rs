//! Results go to stdout. Logs, progress and complaints go to stderr.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tracing_subscriber::filter::{EnvFilter, filter_fn};
use tracing_subscriber::prelude::*;

use crate::display::without_controls;
use crate::progress::ProgressMeter;
use crate::progress::SharedMeter;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum PageFormat {
    Text,
    Json,
    Html,
}

#[derive(clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    pub format: Format,
}

impl Output {
    pub fn show(
        &self,
        value: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        if self.format == Format::Json {
            print_json(value)
        } else {
            print(text())
        }
    }
}

pub fn print(text: impl Display) -> anyhow::Result<()> {
    match writeln!(
        std::io::stdout(),
        "{}",
        without_controls(text.to_string().trim_end())
    ) {
        // The exit status still has to say what the check found.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => Ok(outcome?),
    }
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

pub fn complain(text: impl Display) {
    // There is nowhere left to say that stderr is closed.
    let _ = writeln!(std::io::stderr(), "{}", without_controls(&text.to_string()));
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        cause
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    })
}

/// One line for each item, after a label.
pub fn lines<T: Display>(label: &str, items: impl IntoIterator<Item = T>) -> String {
    items
        .into_iter()
        .map(|item| format!("{label}{}\n", crate::display::printable(&item.to_string())))
        .collect()
}

/// As in "1 row" and "2 rows".
pub fn count<N: Display>(number: N, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Drawn only on a terminal.
pub fn progress(template: &str) -> SharedMeter {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    std::sync::Arc::new(
        ProgressBar::new(0)
            .with_style(style)
            .with_finish(ProgressFinish::AndClear),
    )
}

impl ProgressMeter for ProgressBar {
    fn add_total(&self, units: u64) {
        self.inc_length(units);
    }

    fn add_done(&self, units: u64) {
        self.inc(units);
    }
}

pub fn verifying() -> SharedMeter {
    progress("verifying {wide_bar} {bytes} of {total_bytes}, {eta} left")
}

/// stderr, for whole log lines. A name in one can come from a folder or a policy.
struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        std::io::stderr().write_all(without_controls(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn start_logging(default: tracing::Level) {
    // A panic's message can quote the text that a slice was cut from.
    std::panic::set_hook(Box::new(|panic| {
        complain(format_args!(
            "internal error at {}; please report it",
            panic
                .location()
                .map_or("an unknown place".into(), ToString::to_string)
        ));
    }));
    // Below warnings, libraries log requests and their credentials.
    // rdkafka repeats what librdkafka has just said.
    let is_news = |event: &tracing::Metadata<'_>| {
        *event.level() <= tracing::Level::WARN && !event.target().starts_with("rdkafka")
    };
    let is_ours = filter_fn(move |event| event.target().starts_with("auditsink") || is_news(event));
    let filter = EnvFilter::builder()
        .with_default_directive(default.into())
        .from_env_lossy();
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(|| Log)
        .with_ansi(false)
        .with_target(false)
        .log_internal_errors(false);
    let layer = if std::io::stderr().is_terminal() {
        layer.boxed()
    } else {
        layer.json().flatten_event(true).boxed()
    };
    // Not as the layer's own filters: those can drop the event that follows a library's refused one.
    tracing_subscriber::registry()
        .with(layer)
        .with(filter)
        .with(is_ours)
        .init();
}
