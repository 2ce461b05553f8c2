//! Rules out a credential in a string without searching for one. Values are short, so looking up
//! each three bytes in a table costs far less than a search.
//!
//! This admits nothing more than the search would. The table is made from the search's own pattern,
//! and marks every three bytes with which a match can start. A string with none of them has no
//! match. Two starts may share a slot, which only causes a search that finds nothing.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::literal::Extractor;

const START_LEN: usize = 3;
const SLOT_BITS: u32 = 14;
const SLOTS: usize = 1 << SLOT_BITS;

/// No credential is shorter than a password in a URL.
const SHORTEST_MATCH: usize = "://:x@".len();

/// The first three bytes of everything that a pattern matches.
pub struct MatchStarts {
    /// Indexed by [`slot_of`].
    is_start: Box<[bool; SLOTS]>,
}

impl MatchStarts {
    /// Panics unless every match of `pattern` starts with three known bytes, and is at least
    /// [`SHORTEST_MATCH`] long.
    pub fn new(pattern: &str) -> Self {
        let mut parser = ParserBuilder::new().unicode(false).utf8(false).build();
        let pattern = parser.parse(pattern).expect("the shapes are valid");
        assert!(pattern.properties().minimum_len() >= Some(SHORTEST_MATCH));

        let starts = Extractor::new()
            .limit_literal_len(START_LEN)
            .extract(&pattern);
        let starts = starts
            .literals()
            .expect("each shape starts with three known bytes");

        let mut is_start = Box::new([false; SLOTS]);
        for start in starts {
            let bytes = start.as_bytes();
            is_start[slot_of([bytes[0], bytes[1], bytes[2], 0])] = true;
        }
        Self { is_start }
    }

    /// False only if the pattern matches nowhere in `text`.
    #[inline]
    pub fn may_match(&self, text: &[u8]) -> bool {
        // No match fits in what is left after this many windows.
        let windows = text.len().saturating_sub(SHORTEST_MATCH - 1);

        // The loop has no early exit, so that it needs no branch on the bytes.
        let mut has_start = false;
        for window in text.array_windows().take(windows) {
            has_start |= self.is_start[slot_of(*window)];
        }
        has_start
    }
}

/// Hashes the first three bytes. Four are quicker to load, and the multiplier's low byte is zero,
/// which shifts the fourth out.
#[inline(always)]
fn slot_of(window: [u8; 4]) -> usize {
    let hash = u32::from_le_bytes(window).wrapping_mul(0x3779_b100);
    (hash >> (u32::BITS - SLOT_BITS)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_is_never_ruled_out_wherever_it_is() {
        let starts = MatchStarts::new("a[bc]d...");
        for before in 0..20 {
            for fourth in 0..=u8::MAX {
                let text = [&*vec![b'x'; before], b"acd", &[fourth], b"yz"].concat();
                assert!(starts.may_match(&text));
            }
        }
        assert!(!starts.may_match(b"xxxxxxxx"));
    }
}
