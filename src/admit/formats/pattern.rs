//! A regular expression with named groups, and the one that describes a prefix.
//!
//! A quick search is tried first. Where it gives up, the library's engines decide. Both take time
//! that is linear in the text, whatever the pattern.

use regex_automata::meta::{Cache, Regex};
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Anchored, Input};
use regex_syntax::hir::{Hir, Look};

use crate::admit::escapes::Encoding;
use crate::admit::fast::pattern_search::{Outcome, PatternSearch};
use crate::admit::raw_value::ValueSpan;
use crate::policy::{Escapes, parse_text_pattern};

/// A compiled expression that must match from the start of a text.
struct AnchoredRegex {
    quick: Option<PatternSearch>,
    regex: Regex,
    cache: Cache,
}

impl AnchoredRegex {
    fn new(expression: Hir) -> Self {
        let quick = PatternSearch::of(&expression);
        let anchored = Hir::concat(vec![Hir::look(Look::Start), expression]);
        let config = Regex::config().utf8_empty(false).nfa_size_limit(None);
        let regex = Regex::builder()
            .configure(config)
            .build_from_hir(&anchored)
            .expect("it was compiled when the policy was loaded");
        Self {
            quick,
            cache: regex.create_cache(),
            regex,
        }
    }

    /// Where the match ends, if there is one. `slots` get the start and the end of as many groups
    /// as they have room for. The first group is the whole match, and its slots are not to be used.
    #[inline]
    fn search(&mut self, text: &[u8], slots: &mut [Option<NonMaxUsize>]) -> Option<usize> {
        let Some(quick) = &mut self.quick else {
            return self.search_with_library(text, slots);
        };
        let end = match quick.search(text) {
            Outcome::Match(end) => end,
            Outcome::NoMatch => return None,
            Outcome::GaveUp => return self.search_with_library(text, slots),
        };

        slots.fill(None);
        for mark in quick.marks() {
            if let Some(slot) = slots.get_mut(mark.slot) {
                *slot = NonMaxUsize::new(mark.offset);
            }
        }
        Some(end)
    }

    /// `slots` must have room for the first group.
    fn search_with_library(
        &mut self,
        text: &[u8],
        slots: &mut [Option<NonMaxUsize>],
    ) -> Option<usize> {
        let input = Input::new(text).anchored(Anchored::Yes);
        self.regex
            .search_slots_with(&mut self.cache, &input, slots)?;
        Some(slots[1]?.get())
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
        self.0.search(text, &mut [None; 2])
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
        if self.whole.search(&text[start..], &mut self.slots).is_none() {
            return false;
        }

        // Most texts have no escape at all, which is quicker to see than for each group.
        let encoding = self.encoding.filter(|encoding| encoding.has_escape(text));
        for (value, group) in values.iter_mut().zip(&self.named_groups) {
            if let [Some(from), Some(to)] = self.slots[2 * group..2 * group + 2] {
                let range = start + from.get()..start + to.get();
                *value = Some(ValueSpan::of_text(text, range, encoding));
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

    /// Makes a pattern over the letters `a`, `b` and `c`.
    fn random_pattern(random: &mut fastrand::Rng, depth: usize) -> String {
        const ATOMS: [&str; 10] = [
            "a", "b", "ab", "", ".", "[ab]", "[^a]", "[^bc]", "[b-c]", "$",
        ];
        const REPEATS: [&str; 14] = [
            "", "", "", "", "?", "??", "*", "*?", "+", "+?", "{2}", "{0,2}", "{1,3}?", "{2,}",
        ];

        let mut pattern = String::new();
        for _ in 0..random.usize(1..4) {
            let mut inner = || random_pattern(&mut random.fork(), depth.saturating_sub(1));
            let part = match depth {
                0 => None,
                _ => Some((inner(), inner())),
            };
            pattern += &match (part, random.usize(..6)) {
                (Some((first, _)), 0 | 1) => format!("({first})"),
                (Some((first, second)), 2) => format!("(?:{first}|{second})"),
                _ => format!("(?:{})", ATOMS[random.usize(..ATOMS.len())]),
            };
            pattern += REPEATS[random.usize(..REPEATS.len())];
        }
        pattern
    }

    #[test]
    fn the_quick_search_finds_the_groups_that_the_library_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut quick_matches = 0;
        for _ in 0..1500 {
            let pattern = random_pattern(&mut random, 2) + ["", "$"][random.usize(..2)];
            let mut regex = AnchoredRegex::new(parse_text_pattern(&pattern).unwrap());
            let mut found = vec![None; regex.regex.group_info().slot_len()];
            let mut expected = found.clone();

            for _ in 0..20 {
                let text: String = (0..random.usize(..8))
                    .map(|_| random.char('a'..='c'))
                    .collect();
                let end = regex.search(text.as_bytes(), &mut found);
                let expected_end = regex.search_with_library(text.as_bytes(), &mut expected);
                assert_eq!(end, expected_end, "{pattern} on {text}");
                if end.is_some() {
                    assert_eq!(found[2..], expected[2..], "{pattern} on {text}");
                    quick_matches += usize::from(regex.quick.is_some());
                }
            }
        }
        assert!(quick_matches > 5000, "{quick_matches}");
    }

    #[test]
    fn a_text_that_would_take_the_quick_search_long_is_left_to_the_library() {
        let pattern = "(?<a>.*)@(?<b>.*)@(?<c>.*)!(?<d>.*)";
        let text = format!("x@y@z!{}", "@".repeat(5000));
        let mut quick = PatternSearch::of(&parse_text_pattern(pattern).unwrap()).unwrap();
        assert!(quick.search(text.as_bytes()) == Outcome::GaveUp);

        let mut values = [None; 4];
        assert!(PatternFormat::new(pattern, Escapes::None).cut(text.as_bytes(), 0, &mut values));
        assert_eq!(show(&text, &values[..3]), "x|y|z");

        let mut repeated = PatternFormat::new("(?:(?<last>[a-z]),)+", Escapes::None);
        let text = "a,".repeat(100_000) + "z,";
        assert!(repeated.cut(text.as_bytes(), 0, &mut values));
        assert_eq!(show(&text, &values[..1]), "z");
    }
}
