//! The wrapper that keeps what a pod printed out of logs, errors and metrics.

use super::json;
use crate::text::bytes_without_bom;

/// What a pod printed. It has no `Debug`, `Display` or `Serialize`, and only `admit` can look
/// inside it.
#[derive(Clone, Copy)]
pub struct RawLine<'a>(&'a [u8]);

impl<'a> RawLine<'a> {
    /// Wraps a line, a buffer of many lines, or a record to import.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Whether it is one whole JSON object, which no further byte could complete.
    pub fn is_whole_object(self) -> bool {
        let line = bytes_without_bom(self.0);
        line.trim_ascii_start().starts_with(b"{") && json::is_one_value(line)
    }

    #[inline]
    pub(super) fn bytes(self) -> &'a [u8] {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_closed_object_is_whole() {
        for line in ["{}", r#" {"a":[1]} "#, "\u{feff}{}"] {
            assert!(RawLine::new(line.as_bytes()).is_whole_object(), "{line}");
        }
        for line in ["", "[]", "12", r#"{"a":1"#, "{}{}"] {
            assert!(!RawLine::new(line.as_bytes()).is_whole_object(), "{line}");
        }
    }
}
