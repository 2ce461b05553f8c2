//! A regular expression with named groups, and the one that describes a prefix.
//!
//! The library's engines take time that is linear in the text, whatever the pattern.

use regex_automata::meta::{Cache, Regex};
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Anchored, Input};
use regex_syntax::hir::{Hir, Look};

use crate::admit::escapes::Encoding;
use crate::admit::raw_value::ValueSpan;
use crate::policy::{Escapes, parse_text_pattern};

/// A compiled expression that must match from the start of a text.
struct AnchoredRegex {
    regex: Regex,
    cache: Cache,
}

impl AnchoredRegex {
    fn new(expression: Hir) -> Self {
        let anchored = Hir::concat(vec![Hir::look(Look::Start), expression]);
        let config = Regex::config().utf8_empty(false).nfa_size_limit(None);
        let regex = Regex::builder()
            .configure(config)
            .build_from_hir(&anchored)
            .expect("it was compiled when the policy was loaded");
        Self {
            cache: regex.create_cache(),
            regex,
        }
    }
}

/// A policy's patterns were parsed when it was loaded, so this is not expected to fail.
fn parse_or_match_nothing(pattern: &str) -> Hir {
    parse_text_pattern(pattern).unwrap_or_else(|_| Hir::fail())
}

pub(super) struct Prefix(AnchoredRegex);

impl Prefix {
    pub fn new(pattern: &str) -> Self {
        Self(AnchoredRegex::new(parse_or_match_nothing(pattern)))
    }

    /// Where the prefix ends, if the text starts with it.
    #[inline]
    pub fn end_in(&mut self, text: &[u8]) -> Option<usize> {
        let AnchoredRegex { regex, cache } = &mut self.0;
        let input = Input::new(text).anchored(Anchored::Yes);
        Some(regex.search_half_with(cache, &input)?.offset())
    }
}

pub(in crate::admit) struct PatternFormat {
    whole: AnchoredRegex,
    /// The start and the end of each group.
    slots: Vec<Option<NonMaxUsize>>,
    /// The number of each group that has a name, from left to right.
    named_groups: Vec<usize>,
    encoding: Option<Encoding>,
}

impl PatternFormat {
    pub fn new(pattern: &str, escapes: Escapes) -> Self {
        let expression = parse_or_match_nothing(pattern);
        let whole = AnchoredRegex::new(Hir::concat(vec![expression, Hir::look(Look::End)]));

        let groups = whole.regex.group_info();
        let names = groups.all_names().filter(|(_, _, name)| name.is_some());
        Self {
            slots: vec![None; groups.slot_len()],
            named_groups: names.map(|(_, group, _)| group).collect(),
            encoding: Encoding::of(escapes),
            whole,
        }
    }

    /// A group that took no part in the match has no value.
    #[inline]
    pub fn cut(&mut self, text: &[u8], start: usize, values: &mut [Option<ValueSpan>]) -> bool {
        let AnchoredRegex { regex, cache } = &mut self.whole;
        let input = Input::new(&text[start..]).anchored(Anchored::Yes);
        if regex
            .search_slots_with(cache, &input, &mut self.slots)
            .is_none()
        {
            return false;
        }

        for (value, group) in values.iter_mut().zip(&self.named_groups) {
            if let [Some(from), Some(to)] = self.slots[2 * group..2 * group + 2] {
                let range = start + from.get()..start + to.get();
                *value = Some(ValueSpan::of_text(text, range, self.encoding));
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::formats::show;

    #[test]
    fn a_pattern_matches_all_of_the_text_or_none() {
        let mut format = PatternFormat::new(r"(?<a>\d+)(-(?<b>\w+))?|x", Escapes::None);
        let mut cut = |text: &str| {
            let mut values = [None; 2];
            format
                .cut(text.as_bytes(), 0, &mut values)
                .then(|| show(text, &values))
        };

        assert_eq!(cut("12-ab").unwrap(), "12|ab");
        assert_eq!(cut("12").unwrap(), "12|-");
        for text in ["said 12", "12 more", "12\n", "xx", "said x"] {
            assert_eq!(cut(text), None, "{text}");
        }
    }
}
