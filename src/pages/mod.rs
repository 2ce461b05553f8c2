//! Self-contained HTML and Markdown pages, from the templates in this folder.
//!
//! An HTML template escapes every value by default, and a Markdown template passes free text
//! through the filter `md`. Templates can also use the filter `visible`, which shows control
//! characters as escapes, and the function `position`.
//!
//! Each HTML page extends `base.html`, which holds the styles. `caveats.html` has the parts that
//! the coverage page and the evidence page share.

use jiff::Timestamp;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Value};

use crate::display::printable;

static TEMPLATES: include_dir::Dir<'_> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src/pages");

/// Each of these can mean something in Markdown, or in GitHub's additions to it.
const MARKDOWN_PUNCTUATION: &str = "\\`*_[]<>|#!~&$@";

/// Renders the template of this file name. The fields of `page` are its variables.
pub fn render(template: &str, page: &impl serde::Serialize) -> Result<String, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_loader(|name| Ok(load_template(name)));
    environment.add_filter("md", escape_markdown);
    environment.add_filter("visible", |value: Value| printable(&value.to_string()));
    environment.add_function("position", position);

    // In HTML, a line that holds only a template tag leaves nothing behind. In Markdown every line
    // break counts, so those templates say for themselves which ones to drop.
    if template.ends_with(".html") {
        let mut syntax = SyntaxConfig::builder();
        syntax.trim_blocks(true).lstrip_blocks(true);
        environment.set_syntax(syntax.build()?);
    }

    environment.get_template(template)?.render(Serde(page))
}

fn load_template(name: &str) -> Option<String> {
    let text = TEMPLATES.get_file(name)?.contents_utf8()?;
    Some(text.to_owned())
}

/// The value as text that stays text in a Markdown table or list.
fn escape_markdown(value: Value) -> String {
    let one_line = printable(&value.to_string().replace('\n', " "));

    let mut escaped = String::with_capacity(one_line.len());
    for character in one_line.chars() {
        if MARKDOWN_PUNCTUATION.contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// Where a time lies between two others, as a percentage from 0 to 100 with three decimals.
fn position(time: &str, from: &str, to: &str) -> f64 {
    let elapsed = microseconds(time) - microseconds(from);
    let length = (microseconds(to) - microseconds(from)).max(1.0);

    let thousandths_of_a_percent = (100_000.0 * elapsed / length).round();
    thousandths_of_a_percent.clamp(0.0, 100_000.0) / 1000.0
}

/// A template has times as the text that they were serialised to.
fn microseconds(time: &str) -> f64 {
    let time: Timestamp = time.parse().unwrap_or_default();
    time.as_microsecond() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_end_a_markdown_cell_or_start_a_link() {
        let escaped = escape_markdown(Value::from("a|b\n[c](d) <e> @f"));
        assert_eq!(escaped, r"a\|b \[c\](d) \<e\> \@f");
    }

    #[test]
    fn a_position_stays_on_the_timeline() {
        let from = "2026-09-08T01:00:00Z";
        let to = "2026-09-08T04:00:00Z";
        assert_eq!(position("2026-09-08T02:00:00Z", from, to), 33.333);
        assert_eq!(position("2026-09-08T00:00:00Z", from, to), 0.0);
        assert_eq!(position("2026-09-09T00:00:00Z", from, to), 100.0);
        assert_eq!(position(from, from, from), 0.0);
    }
}
