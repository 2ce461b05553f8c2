//! How much a field can carry, and whether one type admits anything that another refuses.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::{primitives::StateID, start};
use regex_automata::{Anchored, MatchKind};

use super::{Field, FieldType, StringPattern};

const SIZE_LIMIT: Option<usize> = Some(2 << 20);
const PSEUDONYM_BITS: f64 = 128.0;

/// A [`StringPattern`] as a state machine, which checks strings, and whose strings can be counted and compared.
pub struct PatternDfa {
    dfa: dense::DFA<Vec<u32>>,
    pub(super) start: StateID,
    pub max_len: usize,
}

impl PatternDfa {
    /// `None` if the pattern is too large.
    pub fn of(shape: &StringPattern) -> Option<Self> {
        let config = thompson::Config::new()
            .utf8(false)
            .which_captures(thompson::WhichCaptures::None);
        let nfa = thompson::Compiler::new()
            .configure(config.nfa_size_limit(SIZE_LIMIT))
            .build_from_hir(&shape.hir);
        let config = dense::Config::new()
            .match_kind(MatchKind::All)
            .start_kind(StartKind::Anchored)
            .dfa_size_limit(SIZE_LIMIT)
            .determinize_size_limit(SIZE_LIMIT);
        let dfa = dense::Builder::new()
            .configure(config)
            .build_from_nfa(&nfa.ok()?)
            .ok()?;
        let start = dfa
            .start_state(&start::Config::new().anchored(Anchored::Yes))
            .ok()?;
        Some(Self {
            dfa,
            start,
            max_len: shape.max_len,
        })
    }

    #[inline]
    pub fn admits(&self, text: &[u8]) -> bool {
        let (mut state, mut rest) = (self.start, text);
        // Most of an identifier leaves the state as it is, and those steps need not wait for each other.
        while let Some((byte, after)) = rest.split_first() {
            let before = state;
            state = self.dfa.next_state(before, *byte);
            let stays = |byte: &u8| self.dfa.next_state(state, *byte) == state;
            rest = if before == state {
                &after[after.iter().take_while(|byte| stays(byte)).count()..]
            } else {
                after
            };
        }
        text.len() <= self.max_len && self.accepts(state)
    }

    fn accepts(&self, state: StateID) -> bool {
        self.dfa.is_match_state(self.dfa.next_eoi_state(state))
    }

    pub(super) fn after(&self, state: StateID, character: char) -> StateID {
        let mut buffer = [0; 4];
        character
            .encode_utf8(&mut buffer)
            .bytes()
            .fold(state, |state, byte| self.dfa.next_state(state, byte))
    }

    /// The states that some admitted string passes through.
    pub(super) fn useful_states(&self) -> BTreeSet<StateID> {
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

        let mut useful = BTreeSet::new();
        pending.extend(predecessors.keys().filter(|state| self.accepts(**state)));
        while let Some(state) = pending.pop() {
            if useful.insert(state) {
                pending.extend(&predecessors[&state]);
            }
        }
        useful
    }

    pub(super) fn steps(&self, state: StateID) -> impl Iterator<Item = (u8, StateID)> {
        let all = (0..=u8::MAX).map(move |byte| (byte, self.dfa.next_state(state, byte)));
        all.filter(|(_, next)| !self.dfa.is_dead_state(*next))
    }

    /// log2 of the number of strings, counting `""`. Counts are kept as logarithms because they overflow a float.
    fn bits(&self) -> f64 {
        let add =
            |a: f64, b: f64| a.max(b) + (-(a - b).abs()).exp2().ln_1p() / std::f64::consts::LN_2;
        let (mut total, mut reached) = (0.0, BTreeMap::from([(self.start, 0.0)]));
        let mut fan_out: BTreeMap<StateID, BTreeMap<StateID, f64>> = BTreeMap::new();
        for _ in 0..self.max_len {
            let mut next = BTreeMap::new();
            for (state, ways) in reached {
                let targets = fan_out.entry(state).or_insert_with(|| {
                    let mut targets = BTreeMap::new();
                    self.steps(state)
                        .for_each(|(_, target)| *targets.entry(target).or_default() += 1.0);
                    targets
                });
                for (target, bytes) in targets {
                    let ways = ways + bytes.log2();
                    next.entry(*target)
                        .and_modify(|sum| *sum = add(*sum, ways))
                        .or_insert(ways);
                }
            }
            reached = next;
            total = reached
                .iter()
                .filter(|(state, _)| self.accepts(**state))
                .map(|(_, n)| *n)
                .fold(total, add);
        }
        total
    }

    /// Whether some string is in `self` and not in `other`.
    fn exceeds(&self, other: &Self) -> bool {
        let mut reached = HashSet::from([(self.start, other.start)]);
        let mut seen = HashSet::new();
        for length in 1..=self.max_len {
            let step = |(ours, theirs)| {
                self.steps(ours)
                    .map(move |(b, next)| (next, other.dfa.next_state(theirs, b)))
            };
            reached = reached.into_iter().flat_map(step).collect();
            if self.max_len <= other.max_len {
                // Only the shortest way to a pair of states matters, unless length alone can exceed.
                reached.retain(|pair| seen.insert(*pair));
            }
            let refused = |theirs| length > other.max_len || !other.accepts(theirs);
            if reached
                .iter()
                .any(|(ours, theirs)| self.accepts(*ours) && refused(*theirs))
            {
                return true;
            }
        }
        false
    }
}

/// The most bits that an emitter can put into one row through this field.
pub fn bits(field: &Field) -> u64 {
    let item = match &field.kind {
        FieldType::Bool => 1.0,
        FieldType::Int { min, max, .. } => {
            ((i128::from(*max) - i128::from(*min) + 1) as f64).log2()
        }
        // The years 1 to 9999, in microseconds.
        FieldType::Timestamp { .. } => 58.2,
        FieldType::Count => 32.0,
        FieldType::Float { .. } | FieldType::Duration { .. } => 64.0,
        text => StringPattern::of(text).map_or(0.0, |shape| {
            PatternDfa::of(&shape).map_or(8.0 * shape.max_len as f64, |language| language.bits())
        }),
    };
    let item = if field.pseudonym {
        item.min(PSEUDONYM_BITS)
    } else {
        item
    };
    // Shorter lists are further values, though never more than one bit's worth. The slack absorbs rounding.
    (field
        .list
        .as_ref()
        .map_or(item, |list| item * list.max_items as f64 + 1.0)
        - 1e-9)
        .ceil() as u64
}

/// Whether `new` admits a value that `old` refuses. Types that can't be compared count as doing so.
pub fn admits_more(new: &FieldType, old: &FieldType) -> bool {
    match (new, old) {
        _ if new == old => false,
        (
            FieldType::Int { min, max, quoted },
            FieldType::Int {
                min: old_min,
                max: old_max,
                quoted: old_quoted,
            },
        ) => min < old_min || max > old_max || quoted > old_quoted,
        (FieldType::Float { quoted }, FieldType::Float { quoted: old_quoted }) => {
            quoted > old_quoted
        }
        (FieldType::Timestamp { unit: None }, FieldType::Timestamp { .. }) => false,
        _ => match [new, old].map(|kind| PatternDfa::of(&StringPattern::of(kind)?)) {
            [Some(new), Some(old)] => new.exceeds(&old),
            _ => true,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
                values: vec!["a".into(), "ab".into(), "c".into()]
            }) - 2.0)
                .abs()
                < 1e-9
        );
        assert!((bits(pattern("[A-Za-z0-9_-]+", 1024)) - 6144.0).abs() < 0.1);
    }

    #[test]
    fn patterns_are_compared_by_what_they_admit() {
        assert!(!admits_more(
            &pattern(r"\d+", 8),
            &pattern("[0-9]{1,9}", 12)
        ));
        assert!(admits_more(&pattern(r"\d+", 9), &pattern(r"\d+", 8)));
        assert!(!admits_more(&pattern(r"\d{4}", 9), &pattern(r"\d+", 8)));
        assert!(admits_more(&pattern("[0-9a]+", 8), &pattern(r"\d+", 8)));
        assert!(!admits_more(
            &FieldType::Enum {
                values: vec!["ok".into()]
            },
            &pattern("[a-z]+", 8)
        ));
        assert!(admits_more(&FieldType::Uuid, &FieldType::Count));
    }
}
