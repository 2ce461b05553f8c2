//! Turns a pattern into steps that each take a whole run of bytes, for `pattern_search`.
//!
//! A pattern has no steps, and is left to the library, if it has an assertion other than the end of
//! the text, a Unicode class, or an unlimited repeat of something that can be empty.

use regex_syntax::hir::{Class, Hir, HirKind, Look, Repetition};

use super::bytes::find_any;

/// This bounds the memory of the steps.
const MAX_STEPS: usize = 256;

/// An index among a pattern's steps.
pub(super) type StepId = usize;

/// A pattern, as steps that each name the next.
pub(super) struct PatternSteps {
    pub steps: Vec<Step>,
    pub first: StepId,
}

#[derive(Clone)]
pub(super) struct Step {
    /// Set if a group starts or ends where this step starts. The slots are numbered as the library
    /// numbers them.
    pub slot: Option<usize>,
    pub action: Action,
    /// What can be at the place where this step starts, if the pattern is to match from there.
    pub starts_with: Lookahead,
}

#[derive(Clone)]
#[repr(u8)]
pub(super) enum Action {
    Byte {
        byte: u8,
        next: StepId,
    },
    Literal {
        bytes: Box<[u8]>,
        next: StepId,
    },
    Run(Run),
    /// Does nothing but carry a mark.
    Pass {
        next: StepId,
    },
    /// The first of these that leads to a match is taken.
    Choice(Vec<StepId>),
    EndOfText {
        next: StepId,
    },
    Matched,
}

/// From `min` to `max` bytes of one class.
#[derive(Clone)]
pub(super) struct Run {
    pub class: ByteClass,
    pub min: usize,
    pub max: usize,
    pub lengths: Lengths,
    pub next: StepId,
}

/// Which lengths of a run are tried.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lengths {
    /// No shorter one could lead to a match.
    OnlyLongest,
    LongestFirst,
    ShortestFirst,
}

#[derive(Clone)]
pub(super) struct ByteClass {
    /// Indexed by the byte.
    has: Box<[bool; 256]>,
    /// The bytes that it lacks.
    others: OtherBytes,
}

#[derive(Clone, Copy)]
enum OtherBytes {
    None,
    /// They are the same byte if there is only one.
    Two([u8; 2]),
    More,
}

/// A set of bytes, which may also hold the end of the text.
#[derive(Clone)]
pub(super) struct Lookahead {
    /// Indexed by the byte.
    bytes: [bool; 256],
    end_of_text: bool,
}

impl PatternSteps {
    /// Returns `None` if the expression can't be written as steps.
    pub fn of(expression: &Hir) -> Option<Self> {
        let mut pattern = Self {
            steps: Vec::new(),
            first: 0,
        };
        let matched = pattern.add(Action::Matched, Lookahead::ANYTHING)?;
        pattern.first = pattern.add_expression(expression, matched)?;
        Some(pattern)
    }

    /// Adds the steps of an expression that `next` follows, and returns the first of them. Steps
    /// are added from last to first, so each knows what can follow it.
    fn add_expression(&mut self, expression: &Hir, next: StepId) -> Option<StepId> {
        match expression.kind() {
            HirKind::Empty => Some(next),
            HirKind::Literal(literal) => {
                let bytes = literal.0.clone();
                let mut starts_with = Lookahead::NOTHING;
                starts_with.bytes[usize::from(bytes[0])] = true;
                match bytes[..] {
                    [byte] => self.add(Action::Byte { byte, next }, starts_with),
                    _ => self.add(Action::Literal { bytes, next }, starts_with),
                }
            }
            HirKind::Class(_) => self.add_run(ByteClass::of(expression)?, 1, 1, true, next),
            HirKind::Look(Look::End) => {
                let mut starts_with = Lookahead::NOTHING;
                starts_with.end_of_text = true;
                self.add(Action::EndOfText { next }, starts_with)
            }
            HirKind::Look(_) => None,
            HirKind::Repetition(repetition) => self.add_repetition(repetition, next),
            HirKind::Capture(group) => {
                let start_slot = 2 * group.index as usize;
                let end = self.add_mark(start_slot + 1, next)?;
                let inside = self.add_expression(&group.sub, end)?;
                self.add_mark(start_slot, inside)
            }
            HirKind::Concat(parts) => {
                let mut first = next;
                for part in parts.iter().rev() {
                    first = self.add_expression(part, first)?;
                }
                Some(first)
            }
            HirKind::Alternation(branches) => {
                let mut choices = Vec::new();
                for branch in branches {
                    choices.push(self.add_expression(branch, next)?);
                }
                self.add_choice(choices)
            }
        }
    }

    /// The copies that a group must have are written out, so that `x{2,}` becomes `xxx*`.
    fn add_repetition(&mut self, repetition: &Repetition, next: StepId) -> Option<StepId> {
        let min = repetition.min as usize;
        let max = repetition.max.map_or(usize::MAX, |max| max as usize);
        if let Some(class) = ByteClass::of(&repetition.sub) {
            return self.add_run(class, min, max, repetition.greedy, next);
        }
        if min > MAX_STEPS {
            return None;
        }

        let mut first = match repetition.max {
            Some(_) => self.add_optional_copies(repetition, max - min, next)?,
            None => self.add_loop(repetition, next)?,
        };
        for _ in 0..min {
            first = self.add_expression(&repetition.sub, first)?;
        }
        Some(first)
    }

    /// Writes `x{0,2}` as `(x(x)?)?`.
    fn add_optional_copies(
        &mut self,
        repetition: &Repetition,
        count: usize,
        next: StepId,
    ) -> Option<StepId> {
        let mut first = next;
        for _ in 0..count {
            let once_more = self.add_expression(&repetition.sub, first)?;
            first = self.add_choice(in_order_of_preference(repetition, once_more, next))?;
        }
        Some(first)
    }

    /// Writes `x*` as a choice to which the steps of `x` lead back.
    fn add_loop(&mut self, repetition: &Repetition, next: StepId) -> Option<StepId> {
        if repetition.sub.properties().minimum_len()? == 0 {
            return None;
        }

        let choice = self.add(Action::Choice(Vec::new()), Lookahead::ANYTHING)?;
        let once_more = self.add_expression(&repetition.sub, choice)?;
        let choices = in_order_of_preference(repetition, once_more, next);
        self.steps[choice] = Step {
            slot: None,
            starts_with: self.start_of_any(&choices),
            action: Action::Choice(choices),
        };
        Some(choice)
    }

    fn add_run(
        &mut self,
        class: ByteClass,
        min: usize,
        max: usize,
        is_greedy: bool,
        next: StepId,
    ) -> Option<StepId> {
        let after = &self.steps[next].starts_with;
        let can_be_followed_by_own_byte = (0..256).any(|byte| class.has[byte] && after.bytes[byte]);
        let lengths = if min == max || !can_be_followed_by_own_byte {
            Lengths::OnlyLongest
        } else if is_greedy {
            Lengths::LongestFirst
        } else {
            Lengths::ShortestFirst
        };

        let mut starts_with = Lookahead::NOTHING;
        starts_with.bytes = *class.has;
        if min == 0 {
            starts_with.include(after);
        }

        let run = Run {
            class,
            min,
            max,
            lengths,
            next,
        };
        self.add(Action::Run(run), starts_with)
    }

    /// A copy of `next` carries the mark if it can, which saves taking a step. It can't if it has a
    /// mark already, or is a choice, which may be the start of a loop and not finished yet.
    fn add_mark(&mut self, slot: usize, next: StepId) -> Option<StepId> {
        let mut step = self.steps[next].clone();
        if step.slot.is_some() || matches!(step.action, Action::Choice(_)) {
            step.action = Action::Pass { next };
        }

        let marked = self.add(step.action, step.starts_with)?;
        self.steps[marked].slot = Some(slot);
        Some(marked)
    }

    fn add_choice(&mut self, choices: Vec<StepId>) -> Option<StepId> {
        let starts_with = self.start_of_any(&choices);
        self.add(Action::Choice(choices), starts_with)
    }

    fn start_of_any(&self, choices: &[StepId]) -> Lookahead {
        let mut starts_with = Lookahead::NOTHING;
        for &choice in choices {
            starts_with.include(&self.steps[choice].starts_with);
        }
        starts_with
    }

    fn add(&mut self, action: Action, starts_with: Lookahead) -> Option<StepId> {
        if self.steps.len() == MAX_STEPS {
            return None;
        }
        self.steps.push(Step {
            slot: None,
            action,
            starts_with,
        });
        Some(self.steps.len() - 1)
    }
}

fn in_order_of_preference(repetition: &Repetition, once_more: StepId, next: StepId) -> Vec<StepId> {
    if repetition.greedy {
        vec![once_more, next]
    } else {
        vec![next, once_more]
    }
}

impl Run {
    /// The length of the longest run with which the text starts. It may be less than `min`.
    #[inline(always)]
    pub fn longest_in(&self, text: &[u8]) -> usize {
        self.class.length_of_run(&text[..text.len().min(self.max)])
    }
}

impl ByteClass {
    /// Returns `None` unless the expression matches exactly one byte.
    fn of(expression: &Hir) -> Option<Self> {
        let mut has = Box::new([false; 256]);
        match expression.kind() {
            HirKind::Literal(literal) if literal.0.len() == 1 => {
                has[usize::from(literal.0[0])] = true;
            }
            HirKind::Class(class) => {
                let class = match class {
                    Class::Bytes(class) => class.clone(),
                    Class::Unicode(class) => class.to_byte_class()?,
                };
                for range in class.ranges() {
                    has[usize::from(range.start())..=usize::from(range.end())].fill(true);
                }
            }
            _ => return None,
        }

        let others: Vec<u8> = (0..=u8::MAX)
            .filter(|byte| !has[usize::from(*byte)])
            .collect();
        let others = match others[..] {
            [] => OtherBytes::None,
            [other] => OtherBytes::Two([other, other]),
            [one, another] => OtherBytes::Two([one, another]),
            _ => OtherBytes::More,
        };
        Some(Self { has, others })
    }

    /// Whether the byte is in the class.
    #[inline(always)]
    pub fn has(&self, byte: u8) -> bool {
        self.has[usize::from(byte)]
    }

    /// How many bytes at the start of the text are in the class.
    #[inline(always)]
    fn length_of_run(&self, text: &[u8]) -> usize {
        let first_other = match self.others {
            OtherBytes::None => None,
            OtherBytes::Two(others) => find_any(others, text),
            OtherBytes::More => text.iter().position(|byte| !self.has(*byte)),
        };
        first_other.unwrap_or(text.len())
    }
}

impl Lookahead {
    const NOTHING: Self = Self {
        bytes: [false; 256],
        end_of_text: false,
    };
    const ANYTHING: Self = Self {
        bytes: [true; 256],
        end_of_text: true,
    };

    fn include(&mut self, other: &Self) {
        for (has, other_has) in self.bytes.iter_mut().zip(other.bytes) {
            *has |= other_has;
        }
        self.end_of_text |= other.end_of_text;
    }

    /// Whether what the text has at this offset is in the set.
    #[inline(always)]
    pub fn allows(&self, text: &[u8], at: usize) -> bool {
        match text.get(at) {
            Some(byte) => self.bytes[usize::from(*byte)],
            None => self.end_of_text,
        }
    }
}
