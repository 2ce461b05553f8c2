//! All that the commands write. Results go to stdout. Logs, progress and complaints go to stderr.
//!
//! A name in any of those can come from a folder, a policy or an archive, so control characters are
//! escaped on the way out.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::panic::PanicHookInfo;
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{EnvFilter, filter_fn};
use tracing_subscriber::prelude::*;

use crate::display::{printable, without_controls};
use crate::progress::{ProgressMeter, SharedMeter};

/// The forms in which most commands can print their result.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OutputFormat {
    Text,
    Json,
}

/// The forms of a result that can also be a web page.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum PageFormat {
    // A doc comment on one of these would change the layout of `--help`.
    Text,
    Json,
    Html,
}

/// The `--format` flag of a command that prints text or JSON.
#[derive(clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: OutputFormat,
}

impl Output {
    /// Prints `value` as JSON, or what `text` returns, whichever was asked for.
    pub fn show(
        &self,
        value: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        match self.format {
            OutputFormat::Text => print(text()),
            OutputFormat::Json => print_json(value),
        }
    }
}

/// Prints a result, with exactly one newline at its end.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    let text = text.to_string();
    match writeln!(io::stdout(), "{}", without_controls(text.trim_end())) {
        Ok(()) => Ok(()),
        // Though nobody reads on, the exit status still has to say what the check found.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Prints a result as indented JSON.
pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// Writes a warning or an error to stderr.
pub fn complain(text: impl Display) {
    // There is nowhere left to say that stderr is closed.
    let _ = writeln!(io::stderr(), "{}", without_controls(&text.to_string()));
}

/// Whether an error came of the reader closing its pipe, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

/// One line for each item, after a label. No item can start a line of its own.
pub fn lines<T: Display>(label: &str, items: impl IntoIterator<Item = T>) -> String {
    let mut text = String::new();
    for item in items {
        text += &format!("{label}{}\n", printable(&item.to_string()));
    }
    text
}

/// A number with its noun, as in "1 row" and "2 rows".
pub fn count<N: Display>(number: N, noun: &str) -> String {
    let number = number.to_string();
    let ending = if number == "1" { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// A progress bar from an `indicatif` template. It is drawn only on a terminal.
pub fn progress(template: &str) -> SharedMeter {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::new(0)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    Arc::new(bar)
}

/// The progress bar of a verification, which counts bytes.
pub fn verifying() -> SharedMeter {
    progress("verifying {wide_bar} {bytes} of {total_bytes}, {eta} left")
}

impl ProgressMeter for ProgressBar {
    fn add_total(&self, units: u64) {
        self.inc_length(units);
    }

    fn add_done(&self, units: u64) {
        self.inc(units);
    }
}

/// Sends the log to stderr, as text on a terminal and as JSON elsewhere. It logs at the `default`
/// level unless `RUST_LOG` gives another. This also takes over the reporting of panics.
pub fn start_logging(default: Level) {
    std::panic::set_hook(Box::new(report_panic));

    let layer = tracing_subscriber::fmt::layer()
        .with_writer(|| EscapedStderr)
        .with_ansi(false)
        .with_target(false)
        .log_internal_errors(false);
    let layer = if io::stderr().is_terminal() {
        layer.boxed()
    } else {
        layer.json().flatten_event(true).boxed()
    };
    let level_filter = EnvFilter::builder()
        .with_default_directive(default.into())
        .from_env_lossy();

    // The filters are layers of their own. As filters on the layer above, they could drop the event
    // that follows a library's refused one.
    tracing_subscriber::registry()
        .with(layer)
        .with(level_filter)
        .with(filter_fn(may_be_logged))
        .init();
}

/// Says where a panic happened, and no more. Its message can quote content, such as the text that a
/// slice was cut from.
fn report_panic(panic: &PanicHookInfo<'_>) {
    let place = match panic.location() {
        Some(location) => location.to_string(),
        None => "an unknown place".to_owned(),
    };
    complain(format_args!("internal error at {place}; please report it"));
}

/// Decides which events can reach the log at all, whatever `RUST_LOG` says.
fn may_be_logged(event: &Metadata<'_>) -> bool {
    if event.target().starts_with("auditsink") {
        return true;
    }
    // rdkafka repeats what librdkafka has just said.
    if event.target().starts_with("rdkafka") {
        return false;
    }
    // Below warnings, libraries log requests and their credentials.
    *event.level() <= Level::WARN
}

/// Writes whole log lines to stderr, with their control characters escaped.
struct EscapedStderr;

impl Write for EscapedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        io::stderr().write_all(without_controls(&text).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
