//! Compiles the regular expressions that admission itself writes.

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

/// Compiles a pattern over bytes, since a line need not be UTF-8. It gives `None` if the pattern is
/// invalid or too large.
pub(super) fn compile(pattern: &str) -> Option<Regex> {
    let syntax = syntax::Config::new().unicode(false).utf8(false);
    Regex::builder().syntax(syntax).build(pattern).ok()
}
