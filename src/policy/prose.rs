//! Whether a pattern admits words or prose.
//!
//! The judgement is made on the pattern's automaton, so two patterns that admit the same strings
//! get the same answer however they are written. A state is *free* if it offers a wide choice of
//! letters. A list of fixed words has a free state only where a word begins, so it offers few ways
//! to fill five characters. A pattern that can spell offers many.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use regex_automata::util::primitives::StateID;

use super::pattern_dfa::PatternDfa;

/// A state is free if it offers this many letters. Hex digits offer six.
const FREE_LETTERS: u64 = 7;
/// A pattern can spell if its free letters give this many ways to fill [`STRETCH`] successive
/// characters. Two free letters give 676, and a list of seventy SQL keywords gives fewer.
const SPELLINGS: u64 = 1000;
const STRETCH: usize = 5;

/// The first bytes of UTF-8's longer characters, with how many bytes follow.
const LEAD_BYTES: [(RangeInclusive<u8>, usize); 3] =
    [(0xc2..=0xdf, 1), (0xe0..=0xef, 2), (0xf0..=0xf4, 3)];
const FOLLOWING_BYTES: RangeInclusive<u8> = 0x80..=0xbf;
/// No white space or control character comes after the ideographic space.
const LAST_SEPARATOR: char = '\u{3000}';

/// What a pattern leaves to the emitter.
#[derive(Clone, Copy)]
pub(super) struct Freedom {
    /// The emitter chooses at least one letter, so a list of such values can spell.
    pub has_free_letters: bool,
    /// The emitter chooses the letters. Hex digits and listed words don't allow that.
    pub can_spell: bool,
    /// It admits words with white space between them, or text in a script that needs none.
    pub can_hold_prose: bool,
}

impl Freedom {
    /// A name has too few words for prose, but the emitter chooses them.
    pub(super) const OF_A_NAME: Self = Self {
        has_free_letters: true,
        can_spell: true,
        can_hold_prose: false,
    };

    pub(super) fn of(dfa: &PatternDfa) -> Self {
        let graph = CharacterGraph::of(dfa);
        let free_states = graph.free_states();
        let has_wide_script = graph.has_wide_script();
        let can_spell = has_wide_script || graph.most_spellings() >= SPELLINGS;

        Self {
            has_free_letters: !free_states.is_empty(),
            can_spell,
            can_hold_prose: has_wide_script || (can_spell && graph.has_two_words(&free_states)),
        }
    }
}

/// A pattern's automaton, with steps of one character in place of one byte.
///
/// It has the states that some admitted string passes through, and every step leads to one of them.
struct CharacterGraph(BTreeMap<StateID, NextCharacters>);

impl CharacterGraph {
    fn of(dfa: &PatternDfa) -> Self {
        let useful = dfa.useful_states();
        let separators: Vec<char> = ('\0'..=LAST_SEPARATOR)
            .filter(|c| c.is_whitespace() || c.is_control())
            .collect();

        let mut graph = BTreeMap::new();
        for &state in &useful {
            let mut next = NextCharacters::default();
            next.add_ascii(dfa, state, &useful);
            next.add_beyond_ascii(dfa, state, &useful);
            next.after_separators = separators
                .iter()
                .map(|separator| dfa.after(state, *separator))
                .filter(|after| useful.contains(after))
                .collect();
            graph.insert(state, next);
        }
        Self(graph)
    }

    fn free_states(&self) -> BTreeSet<StateID> {
        self.0
            .iter()
            .filter(|(_, next)| next.is_free())
            .map(|(state, _)| *state)
            .collect()
    }

    /// Whether some state offers a free choice from a script that may need no spaces.
    fn has_wide_script(&self) -> bool {
        self.0
            .values()
            .any(|next| next.wide_letters >= FREE_LETTERS)
    }

    /// Whether a string can have a free letter, later a separator, and later another free letter.
    fn has_two_words(&self, free_states: &BTreeSet<StateID>) -> bool {
        let after_a_word = self.reachable_from(free_states);

        let mut after_a_separator = BTreeSet::new();
        for state in &after_a_word {
            after_a_separator.extend(&self.0[state].after_separators);
        }
        !self
            .reachable_from(&after_a_separator)
            .is_disjoint(free_states)
    }

    /// `starts`, and every state that follows one of them.
    fn reachable_from(&self, starts: &BTreeSet<StateID>) -> BTreeSet<StateID> {
        let mut reached = BTreeSet::new();
        let mut pending: Vec<StateID> = starts.iter().copied().collect();
        while let Some(state) = pending.pop() {
            if reached.insert(state) {
                pending.extend(self.0[&state].steps.keys());
            }
        }
        reached
    }

    /// The most ways, from any state, to fill [`STRETCH`] characters by choosing free letters.
    fn most_spellings(&self) -> u64 {
        let mut spellings = BTreeMap::new();
        for _ in 0..STRETCH {
            let mut one_longer = BTreeMap::new();
            for (state, next) in &self.0 {
                one_longer.insert(*state, next.spellings(&spellings));
            }
            spellings = one_longer;
        }
        spellings.into_values().max().unwrap_or(1)
    }
}

/// The characters that may come next in one state.
#[derive(Default)]
struct NextCharacters {
    /// Each state that one character leads to, with the number of letters that do. That is 0 for a
    /// state that only digits or punctuation lead to.
    steps: BTreeMap<StateID, u64>,
    /// How many letters there are, without regard to case. Every character outside ASCII is one.
    letters: u64,
    /// How many of them have three or four bytes, as in the scripts with no space between words.
    wide_letters: u64,
    /// The states that white space or a control character leads to.
    after_separators: BTreeSet<StateID>,
}

impl NextCharacters {
    fn is_free(&self) -> bool {
        self.letters >= FREE_LETTERS
    }

    fn add_ascii(&mut self, dfa: &PatternDfa, state: StateID, useful: &BTreeSet<StateID>) {
        let mut letters = BTreeSet::new();
        let mut letter_steps = BTreeSet::new();
        for (byte, next) in dfa.steps(state) {
            if !byte.is_ascii() || !useful.contains(&next) {
                continue;
            }
            self.steps.entry(next).or_default();
            if byte.is_ascii_alphabetic() {
                let letter = byte.to_ascii_lowercase();
                letters.insert(letter);
                letter_steps.insert((letter, next));
            }
        }

        self.letters += letters.len() as u64;
        for (_, next) in letter_steps {
            *self.steps.entry(next).or_default() += 1;
        }
    }

    fn add_beyond_ascii(&mut self, dfa: &PatternDfa, state: StateID, useful: &BTreeSet<StateID>) {
        for (lead_bytes, following) in LEAD_BYTES {
            let mut reached = advance(dfa, &BTreeMap::from([(state, 1)]), lead_bytes);
            for _ in 0..following {
                reached = advance(dfa, &reached, FOLLOWING_BYTES);
            }
            reached.retain(|next, _| useful.contains(next));

            for (next, characters) in reached {
                *self.steps.entry(next).or_default() += characters;
                self.letters += characters;
                if following > 1 {
                    self.wide_letters += characters;
                }
            }
        }
    }

    /// The ways to go on from this state, given the ways to go on from each next one.
    ///
    /// Only a free state multiplies them. Any other passes on those of its best step.
    fn spellings(&self, later: &BTreeMap<StateID, u64>) -> u64 {
        let mut by_best_step = 1;
        let mut by_any_letter = 0_u64;
        for (next, letters) in &self.steps {
            let ways = later.get(next).copied().unwrap_or(1);
            by_best_step = by_best_step.max(ways);
            by_any_letter = by_any_letter.saturating_add(ways.saturating_mul(*letters));
        }

        if self.is_free() {
            by_any_letter.max(by_best_step)
        } else {
            by_best_step
        }
    }
}

/// Takes one of `bytes` from each state. Both maps count the ways to reach a state.
fn advance(
    dfa: &PatternDfa,
    from: &BTreeMap<StateID, u64>,
    bytes: RangeInclusive<u8>,
) -> BTreeMap<StateID, u64> {
    let mut reached = BTreeMap::new();
    for (state, ways) in from {
        for (byte, next) in dfa.steps(*state) {
            if bytes.contains(&byte) {
                *reached.entry(next).or_default() += ways;
            }
        }
    }
    reached
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::StringPattern;

    fn holds_prose(pattern: &str) -> bool {
        let dfa = PatternDfa::of(&StringPattern::parse(pattern, 64).unwrap()).unwrap();
        Freedom::of(&dfa).can_hold_prose
    }

    #[test]
    fn patterns_that_admit_sentences_are_prose() {
        for pattern in [
            ".*",
            ".+",
            "[^\"]+",
            r"\S+",
            r"[\w ]+",
            "[ -~]+",
            r"[a-z]+(\s[a-z]+)*",
            "[a-z\t]+",
        ] {
            assert!(holds_prose(pattern), "{pattern}");
        }
    }

    #[test]
    fn it_does_not_matter_how_the_classes_are_written() {
        let patterns = [
            "([a-l]?[m-x]?[yz ]?)+",
            "([a-e]*[f-j]*[k-o]*[p-t]*[u-z]* ?)*",
            "(a?b?c?d?e?f?g?h?i?j?k?l?m?n?o?p?q?r?s?t?u?v?w?x?y?z? ?)+",
            "([a-z] )+",
            "(?u)[а-я ]+",
            "(?u)[a-z\u{a0}]+",
            "(?u)[ぁ-ん]+",
        ];
        for pattern in patterns {
            assert!(holds_prose(pattern), "{pattern}");
        }
    }

    #[test]
    fn identifiers_and_listed_words_are_not_prose() {
        let patterns = [
            r"\w+",
            "u-[0-9]+",
            "@[!-9;-~]+:[a-z.]+",
            "(ALTER|BEGIN|CREATE|DROP|EXPLAIN|FETCH|GRANT|LOCK) (TABLE|ROLE)",
            "((AS|ON|TO|CAST|DROP|EVENT|FAMILY|GRANT|INTO|LABEL|ROLE|SYSTEM|USER|VIEW) ?)+",
            r"[\d-]+ [\d:]+ UTC",
            "[0-9a-fA-F ]+",
            "[A-Z]{3} [0-9]+",
            "(GET|PUT) [a-z/]+",
            "(?u)[a-zà-ÿ]+",
        ];
        for pattern in patterns {
            assert!(!holds_prose(pattern), "{pattern}");
        }
    }
}
