//! Self-contained HTML and Markdown, from templates that escape every value.

use minijinja::value::Serde;
use minijinja::{Environment, Value};

static TEMPLATES: include_dir::Dir<'_> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src/pages");

/// Text that stays text in a Markdown table or list.
fn markdown(value: Value) -> String {
    let text = crate::display::printable(&value.to_string().replace('\n', " "));
    text.chars()
        .flat_map(|c| {
            "\\`*_[]<>|#!~&$@"
                .contains(c)
                .then_some('\\')
                .into_iter()
                .chain([c])
        })
        .collect()
}

/// Where a time lies between two others, as a percentage.
fn position(time: &str, from: &str, to: &str) -> f64 {
    let [time, from, to] = [time, from, to].map(|time| {
        time.parse::<jiff::Timestamp>()
            .unwrap_or_default()
            .as_microsecond() as f64
    });
    (1e5 * (time - from) / (to - from).max(1.0))
        .round()
        .clamp(0.0, 1e5)
        / 1e3
}

pub fn render(template: &str, page: &impl serde::Serialize) -> Result<String, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_loader(|name| {
        Ok(TEMPLATES
            .get_file(name)
            .and_then(|file| file.contents_utf8())
            .map(str::to_owned))
    });
    environment.add_filter("md", markdown);
    environment.add_filter("visible", |value: Value| {
        crate::display::printable(&value.to_string())
    });
    environment.add_function("position", position);
    environment.get_template(template)?.render(Serde(page))
}
