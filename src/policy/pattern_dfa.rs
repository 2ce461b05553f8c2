//! A string pattern as a deterministic automaton over bytes.
//!
//! Admission uses it to check values. The review walks its states to count and compare the strings
//! of a pattern, which gives the same answer however the pattern is written.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::{primitives::StateID, start};
use regex_automata::{Anchored, MatchKind};

use super::string_pattern::StringPattern;

/// The most bytes of memory for each stage of compiling one pattern.
const SIZE_LIMIT: Option<usize> = Some(2 << 20);

/// A compiled [`StringPattern`].
pub struct PatternDfa {
    /// It knows nothing of `max_len`.
    dfa: dense::DFA<Vec<u32>>,
    start: StateID,
    /// The longest string that it admits, in bytes.
    pub max_len: usize,
    fixed_form: Option<FixedForm>,
}

/// A pattern that is one class of bytes for each place, as a UUID's is. No step through such a
/// string needs to wait for the one before.
struct FixedForm {
    length: usize,
    /// Indexed by the byte. Bit `n` is set if the byte may be at place `n`.
    places: Box<[u64; 256]>,
}

impl FixedForm {
    #[inline]
    fn admits(&self, text: &[u8]) -> bool {
        if text.len() != self.length {
            return false;
        }
        let mut fitting = 1;
        for (place, byte) in text.iter().enumerate() {
            fitting &= self.places[usize::from(*byte)] >> place;
        }
        fitting == 1
    }
}

impl PatternDfa {
    /// Compiles a pattern. It gives `None` if the pattern is too large.
    pub fn of(pattern: &StringPattern) -> Option<Self> {
        let nfa_config = thompson::Config::new()
            .utf8(false)
            .which_captures(thompson::WhichCaptures::None)
            .nfa_size_limit(SIZE_LIMIT);
        let nfa = thompson::Compiler::new()
            .configure(nfa_config)
            .build_from_hir(&pattern.hir)
            .ok()?;

        let dfa_config = dense::Config::new()
            .match_kind(MatchKind::All)
            .start_kind(StartKind::Anchored)
            .dfa_size_limit(SIZE_LIMIT)
            .determinize_size_limit(SIZE_LIMIT);
        let dfa = dense::Builder::new()
            .configure(dfa_config)
            .build_from_nfa(&nfa)
            .ok()?;

        let start_config = start::Config::new().anchored(Anchored::Yes);
        let start = dfa.start_state(&start_config).ok()?;
        let mut compiled = Self {
            dfa,
            start,
            max_len: pattern.max_len,
            fixed_form: None,
        };
        compiled.fixed_form = compiled.find_fixed_form();
        Some(compiled)
    }

    /// Walks the automaton for as long as every byte that may come next leads to the same state.
    fn find_fixed_form(&self) -> Option<FixedForm> {
        let mut places = Box::new([0; 256]);
        let mut state = self.start;
        let mut length = 0;
        while !self.accepts(state) {
            if length == self.max_len.min(u64::BITS as usize) {
                return None;
            }
            let (_, only_next) = self.steps(state).next()?;
            for (byte, next) in self.steps(state) {
                if next != only_next {
                    return None;
                }
                places[usize::from(byte)] |= 1 << length;
            }
            state = only_next;
            length += 1;
        }

        // The automaton reports a match one byte late, so one more step is always possible.
        let can_go_on = self
            .steps(state)
            .any(|(_, next)| self.accepts(next) || self.steps(next).next().is_some());
        (!can_go_on).then_some(FixedForm { length, places })
    }

    /// Whether the whole of `text` matches, and is short enough.
    #[inline]
    pub fn admits(&self, text: &[u8]) -> bool {
        if let Some(form) = &self.fixed_form {
            return form.admits(text);
        }

        let mut state = self.start;
        let mut rest = text;
        while let Some((byte, after)) = rest.split_first() {
            let before = state;
            state = self.dfa.next_state(before, *byte);
            rest = after;

            // Most of an identifier leaves the state as it is. Those steps all start from one
            // state, so the processor need not wait for one before it takes the next.
            if state == before {
                let staying = after
                    .iter()
                    .take_while(|byte| self.dfa.next_state(state, **byte) == state)
                    .count();
                rest = &after[staying..];
            }
        }
        text.len() <= self.max_len && self.accepts(state)
    }

    /// Whether a string may end in this state.
    fn accepts(&self, state: StateID) -> bool {
        self.dfa.is_match_state(self.dfa.next_eoi_state(state))
    }

    /// The state that a character leads to.
    pub(super) fn after(&self, mut state: StateID, character: char) -> StateID {
        for byte in character.encode_utf8(&mut [0; 4]).bytes() {
            state = self.dfa.next_state(state, byte);
        }
        state
    }

    /// Each byte that may come next in a state, with the state that it leads to.
    pub(super) fn steps(&self, state: StateID) -> impl Iterator<Item = (u8, StateID)> {
        (0..=u8::MAX)
            .map(move |byte| (byte, self.dfa.next_state(state, byte)))
            .filter(|(_, next)| !self.dfa.is_dead_state(*next))
    }

    /// The states that some matching string passes through.
    pub(super) fn useful_states(&self) -> BTreeSet<StateID> {
        let predecessors = self.predecessors();

        let mut useful = BTreeSet::new();
        let mut pending: Vec<StateID> = predecessors.keys().copied().collect();
        pending.retain(|state| self.accepts(*state));
        while let Some(state) = pending.pop() {
            if useful.insert(state) {
                pending.extend(&predecessors[&state]);
            }
        }
        useful
    }

    /// Whether some matching string has this character in it.
    pub(super) fn admits_a_string_with(&self, character: char) -> bool {
        let useful = self.useful_states();
        let mut next_states = useful.iter().map(|state| self.after(*state, character));
        next_states.any(|next| useful.contains(&next))
    }

    /// Every state that can be reached, with the states that lead to it in one step.
    fn predecessors(&self) -> BTreeMap<StateID, BTreeSet<StateID>> {
        let mut predecessors = BTreeMap::from([(self.start, BTreeSet::new())]);
        let mut pending = vec![self.start];
        while let Some(state) = pending.pop() {
            for (_, next) in self.steps(state) {
                if !predecessors.contains_key(&next) {
                    pending.push(next);
                }
                predecessors.entry(next).or_default().insert(state);
            }
        }
        predecessors
    }

    /// The base-2 logarithm of the number of strings that it admits, counting `""`, which passes
    /// every string type.
    ///
    /// Every count here is kept as its logarithm, because the counts overflow a float.
    pub(super) fn bits(&self) -> f64 {
        let mut fan_outs = BTreeMap::new();
        let mut total = 0.0;
        // For each state, how many strings of the current length lead to it.
        let mut reached = BTreeMap::from([(self.start, 0.0)]);

        for _ in 0..self.max_len {
            let mut one_longer = BTreeMap::new();
            for (state, strings) in reached {
                let fan_out = fan_outs.entry(state).or_insert_with(|| self.fan_out(state));
                for (next, bytes) in fan_out {
                    let strings = strings + bytes.log2();
                    one_longer
                        .entry(*next)
                        .and_modify(|sum| *sum = log_of_sum(*sum, strings))
                        .or_insert(strings);
                }
            }
            reached = one_longer;

            for (state, strings) in &reached {
                if self.accepts(*state) {
                    total = log_of_sum(total, *strings);
                }
            }
        }
        total
    }

    /// Each state that follows this one, with the number of bytes that lead there.
    fn fan_out(&self, state: StateID) -> BTreeMap<StateID, f64> {
        let mut fan_out = BTreeMap::new();
        for (_, next) in self.steps(state) {
            *fan_out.entry(next).or_default() += 1.0;
        }
        fan_out
    }

    /// Whether it admits a string that `other` refuses. The empty string is left out, because
    /// admission lets it pass every string type.
    ///
    /// Both automata are run side by side on every string of one length, then of the next.
    pub(super) fn admits_more_than(&self, other: &Self) -> bool {
        let mut reached = HashSet::from([(self.start, other.start)]);
        let mut seen = HashSet::new();

        for length in 1..=self.max_len {
            let mut one_longer = HashSet::new();
            for (ours, theirs) in reached {
                for (byte, next) in self.steps(ours) {
                    one_longer.insert((next, other.dfa.next_state(theirs, byte)));
                }
            }
            reached = one_longer;

            // Only the shortest way to a pair of states matters, unless a string can be refused
            // for its length alone.
            if self.max_len <= other.max_len {
                reached.retain(|pair| !seen.contains(pair));
                seen.extend(reached.iter().copied());
            }
            // A pattern that is not approved yet may have no bound.
            if reached.is_empty() {
                break;
            }

            for (ours, theirs) in &reached {
                let is_refused = length > other.max_len || !other.accepts(*theirs);
                if self.accepts(*ours) && is_refused {
                    return true;
                }
            }
        }
        false
    }
}

/// Gives log2(x + y) from log2(x) and log2(y), without working out x or y.
fn log_of_sum(a: f64, b: f64) -> f64 {
    let smaller_over_larger = (-(a - b).abs()).exp2();
    a.max(b) + smaller_over_larger.ln_1p() / std::f64::consts::LN_2
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::FieldType;

    fn pattern(pattern: &str, max_len: usize) -> FieldType {
        FieldType::Pattern {
            pattern: pattern.into(),
            max_len,
        }
    }

    #[test]
    fn bits_count_the_strings_of_a_pattern() {
        let bits = |kind| {
            PatternDfa::of(&StringPattern::of(&kind).unwrap())
                .unwrap()
                .bits()
        };
        assert!((bits(pattern("[01]+", 3)) - 15f64.log2()).abs() < 1e-9);
        assert!((bits(FieldType::Sha256) - 256.0).abs() < 1e-9);
        assert!(
            (bits(FieldType::Enum {
                values: vec!["a".into(), "ab".into(), "c".into()],
                other: None,
            }) - 2.0)
                .abs()
                < 1e-9
        );
        assert!((bits(pattern("[A-Za-z0-9_-]+", 1024)) - 6144.0).abs() < 0.1);
    }

    #[test]
    fn a_fixed_form_admits_what_its_automaton_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for (pattern, max_len, is_fixed) in [
            ("[ab]{2}c[bc]", 4, true),
            ("[ab]{2}c[bc]", 3, false),
            ("ab|bc", 4, false),
            ("[ab]c?", 4, false),
            ("a(bc)*", 4, false),
            ("[abc]{65}", 65, false),
        ] {
            let compile =
                || PatternDfa::of(&StringPattern::parse(pattern, max_len).unwrap()).unwrap();
            let quick = compile();
            let mut plain = compile();
            plain.fixed_form = None;

            assert_eq!(quick.fixed_form.is_some(), is_fixed, "{pattern}");
            for _ in 0..2000 {
                let text: Vec<u8> = (0..random.usize(..6))
                    .map(|_| random.u8(b'a'..=b'd'))
                    .collect();
                assert_eq!(quick.admits(&text), plain.admits(&text), "{pattern}");
            }
        }

        for kind in [FieldType::Uuid, FieldType::Sha256] {
            let dfa = PatternDfa::of(&StringPattern::of(&kind).unwrap()).unwrap();
            assert!(dfa.fixed_form.is_some());
        }
    }

    #[test]
    fn a_pattern_covers_the_whole_value() {
        let dfa = PatternDfa::of(&StringPattern::parse("a|b", 8).unwrap()).unwrap();
        assert_eq!(
            ["a", "b", "ab", "a\n", "xb"].map(|text| dfa.admits(text.as_bytes())),
            [true, true, false, false, false]
        );
    }
}
