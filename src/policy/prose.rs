//! Whether a pattern admits words or prose.
//!
//! The judgement is made on the pattern's automaton, so two patterns that admit the same strings get the same answer
//! however they are written. A state is *free* if it offers a wide choice of letters. A list of fixed words has a free
//! state only where a word begins, so it offers few ways to fill five characters. A pattern that can spell offers many.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use regex_automata::util::primitives::StateID;

use super::capacity::PatternDfa;

/// Hex digits offer six letters.
const FREE_LETTERS: u64 = 7;
/// A pattern can spell if its free letters give this many ways to fill [`STRETCH`] successive characters. Two free
/// letters give 676, and a list of seventy SQL keywords gives fewer.
const SPELLINGS: u64 = 1000;
const STRETCH: usize = 5;
/// The first bytes of UTF-8's longer characters, with how many bytes follow.
const LEAD_BYTES: [(RangeInclusive<u8>, usize); 3] =
    [(0xc2..=0xdf, 1), (0xe0..=0xef, 2), (0xf0..=0xf4, 3)];

/// The characters that may come next in one state.
#[derive(Default)]
struct Choices {
    /// Each state that one character leads to, with the number of letters that do.
    steps: BTreeMap<StateID, u64>,
    /// Without regard to case. Every character outside ASCII counts as a letter.
    letters: u64,
    /// Those of three or four bytes, which include the scripts that put no space between words.
    wide_letters: u64,
    /// The states that white space or a control character leads to.
    after_separators: BTreeSet<StateID>,
}

/// What a pattern leaves to the emitter.
pub(super) struct Freedom {
    /// The emitter chooses at least one letter, so a list of such values can spell.
    pub has_free_letters: bool,
    /// The emitter chooses the letters. Hex digits and listed words don't allow that.
    pub can_spell: bool,
    /// It admits words with white space between them, or text in a script that needs none.
    pub can_hold_prose: bool,
}

impl Freedom {
    pub fn of(language: &PatternDfa) -> Self {
        let useful = language.useful_states();
        let separators: Vec<char> = ('\0'..='\u{3000}')
            .filter(|c| c.is_whitespace() || c.is_control())
            .collect();
        let mut choices = BTreeMap::new();
        for state in &useful {
            choices.insert(*state, Choices::of(language, *state, &useful, &separators));
        }

        let has_wide_script = choices
            .values()
            .any(|choice| choice.wide_letters >= FREE_LETTERS);
        let free_states = choices
            .iter()
            .filter(|(_, choice)| choice.letters >= FREE_LETTERS);
        let free_states: BTreeSet<StateID> = free_states.map(|(state, _)| *state).collect();
        let after_a_word = reachable(&choices, free_states.iter().copied());
        let after_a_space = after_a_word
            .iter()
            .flat_map(|state| &choices[state].after_separators)
            .copied();
        let has_two_words = !reachable(&choices, after_a_space).is_disjoint(&free_states);

        let can_spell = has_wide_script || most_spellings(&choices) >= SPELLINGS;
        Self {
            has_free_letters: !free_states.is_empty(),
            can_spell,
            can_hold_prose: has_wide_script || (can_spell && has_two_words),
        }
    }
}

impl Choices {
    fn of(
        language: &PatternDfa,
        state: StateID,
        useful: &BTreeSet<StateID>,
        separators: &[char],
    ) -> Self {
        let mut choices = Self::default();
        let mut ascii_letters = BTreeMap::<u8, BTreeSet<StateID>>::new();
        for (byte, next) in language.steps(state) {
            if !byte.is_ascii() || !useful.contains(&next) {
                continue;
            }
            let letters = choices.steps.entry(next).or_default();
            if byte.is_ascii_alphabetic()
                && ascii_letters
                    .entry(byte.to_ascii_lowercase())
                    .or_default()
                    .insert(next)
            {
                *letters += 1;
            }
        }
        choices.letters = ascii_letters.len() as u64;

        for (lead_bytes, following) in LEAD_BYTES {
            let mut reached = advance(language, &BTreeMap::from([(state, 1)]), lead_bytes);
            for _ in 0..following {
                reached = advance(language, &reached, 0x80..=0xbf);
            }
            reached.retain(|next, _| useful.contains(next));
            let characters: u64 = reached.values().sum();
            for (next, letters) in reached {
                *choices.steps.entry(next).or_default() += letters;
            }
            choices.letters += characters;
            if following > 1 {
                choices.wide_letters += characters;
            }
        }

        choices.after_separators = separators
            .iter()
            .map(|separator| language.after(state, *separator))
            .collect();
        choices
            .after_separators
            .retain(|next| useful.contains(next));
        choices
    }

    /// The ways to go on from this state, given the ways to go on from each next one.
    fn spellings(&self, later: &BTreeMap<StateID, u64>) -> u64 {
        let mut by_best_step = 1;
        let mut by_any_letter = 0_u64;
        for (next, letters) in &self.steps {
            let ways = later.get(next).copied().unwrap_or(1);
            by_best_step = by_best_step.max(ways);
            by_any_letter = by_any_letter.saturating_add(ways.saturating_mul(*letters));
        }
        if self.letters >= FREE_LETTERS {
            by_any_letter.max(by_best_step)
        } else {
            by_best_step
        }
    }
}

/// `starts`, and every state that follows one of them.
fn reachable(
    choices: &BTreeMap<StateID, Choices>,
    starts: impl Iterator<Item = StateID>,
) -> BTreeSet<StateID> {
    let mut reached = BTreeSet::new();
    let mut pending: Vec<StateID> = starts.collect();
    while let Some(state) = pending.pop() {
        if reached.insert(state) {
            pending.extend(choices[&state].steps.keys());
        }
    }
    reached
}

/// Takes one of `bytes` from each state. Both maps count the ways to reach a state.
fn advance(
    language: &PatternDfa,
    from: &BTreeMap<StateID, u64>,
    bytes: RangeInclusive<u8>,
) -> BTreeMap<StateID, u64> {
    let mut reached = BTreeMap::new();
    for (state, ways) in from {
        for (byte, next) in language.steps(*state) {
            if bytes.contains(&byte) {
                *reached.entry(next).or_default() += ways;
            }
        }
    }
    reached
}

/// The most ways, from any state, to fill [`STRETCH`] characters by choosing among free letters.
fn most_spellings(choices: &BTreeMap<StateID, Choices>) -> u64 {
    let mut spellings = BTreeMap::<StateID, u64>::new();
    for _ in 0..STRETCH {
        let one_longer = choices
            .iter()
            .map(|(state, choice)| (*state, choice.spellings(&spellings)));
        spellings = one_longer.collect();
    }
    spellings.into_values().max().unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::StringPattern;

    fn holds_prose(pattern: &str) -> bool {
        let language = PatternDfa::of(&StringPattern::parse(pattern, 64).unwrap()).unwrap();
        Freedom::of(&language).can_hold_prose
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
