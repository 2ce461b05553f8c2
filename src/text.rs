//! Text as editors save it.

/// Some editors put this at the start of a UTF-8 file. It is no part of the text.
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The text, without a byte-order mark at its start.
pub fn without_bom(text: &str) -> &str {
    text.trim_start_matches(BYTE_ORDER_MARK)
}

/// The same for bytes, which need not be valid UTF-8.
#[inline]
pub fn bytes_without_bom(bytes: &[u8]) -> &[u8] {
    bytes
        .strip_prefix(BYTE_ORDER_MARK.as_bytes())
        .unwrap_or(bytes)
}
