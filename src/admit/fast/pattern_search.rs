//! Finds a pattern's groups by trying its steps in order, a run of bytes at a time.
//!
//! This finds what the library would, or gives up. It tries the choices in the library's order of
//! preference, and passes over only those that can't match the next byte. It gives up once it has
//! done a few times more work than the text is long, so the time stays linear. In any case it finds
//! only offsets, and a field's type still judges what lies between them.

use regex_syntax::hir::Hir;

use super::bytes::equal;
use super::pattern_steps::{Action, Lengths, PatternSteps, Run, Step, StepId};

/// A search may do this much work for each byte of the text and each step of the pattern. Trying a
/// choice is one unit of work, and so is looking at a byte.
const WORK_ALLOWED: usize = 8;
/// Each choice that could still be taken back has a call on the stack.
const MAX_OPEN_CHOICES: usize = 200;

/// A pattern that must match from the start of a text.
pub(in crate::admit) struct PatternSearch {
    pattern: PatternSteps,
    /// The list is kept here so that no line allocates one.
    marks: Vec<Mark>,
}

/// Where a group starts or ends. Of two marks for one slot, the later holds.
#[derive(Clone, Copy)]
pub(in crate::admit) struct Mark {
    pub slot: usize,
    pub offset: usize,
}

/// What a search came to.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::admit) enum Outcome {
    /// The match ends at this offset.
    Match(usize),
    NoMatch,
    GaveUp,
}

/// A search of one text.
struct Search<'a> {
    steps: &'a [Step],
    text: &'a [u8],
    /// The marks on the way from the first step to the current one.
    marks: &'a mut Vec<Mark>,
    open_choices: usize,
    work_done: usize,
    max_work: usize,
}

impl PatternSearch {
    /// Returns `None` if only the library can match the expression.
    pub fn of(expression: &Hir) -> Option<Self> {
        Some(Self {
            pattern: PatternSteps::of(expression)?,
            marks: Vec::new(),
        })
    }

    /// Matches the start of the text.
    #[inline]
    pub fn search(&mut self, text: &[u8]) -> Outcome {
        self.marks.clear();
        let mut search = Search {
            steps: &self.pattern.steps,
            text,
            marks: &mut self.marks,
            open_choices: 0,
            work_done: 0,
            max_work: WORK_ALLOWED * (text.len() + self.pattern.steps.len()),
        };
        search.try_from(self.pattern.first, 0)
    }

    /// The marks of the last search, if it found a match.
    #[inline]
    pub fn marks(&self) -> &[Mark] {
        &self.marks
    }
}

impl Search<'_> {
    /// Matches the rest of the pattern. If it doesn't match, the marks are left as they were.
    #[inline(always)]
    fn try_from(&mut self, step: StepId, at: usize) -> Outcome {
        self.work_done += 1;
        if !self.steps[step].starts_with.allows(self.text, at) {
            return Outcome::NoMatch;
        }
        if self.work_done > self.max_work || self.open_choices == MAX_OPEN_CHOICES {
            return Outcome::GaveUp;
        }

        let mark_count = self.marks.len();
        self.open_choices += 1;
        let outcome = self.follow(step, at);
        self.open_choices -= 1;
        if outcome == Outcome::NoMatch {
            self.marks.truncate(mark_count);
        }
        outcome
    }

    /// Takes steps up to the first that has a choice, and hands the rest to that one.
    fn follow(&mut self, mut next: StepId, start: usize) -> Outcome {
        let steps = self.steps;
        let text = self.text;
        let mut rest = &text[start..];
        let offset_of = |rest: &[u8]| text.len() - rest.len();

        let last_action = loop {
            let step = &steps[next];
            if let Some(slot) = step.slot {
                let offset = offset_of(rest);
                self.marks.push(Mark { slot, offset });
            }

            match &step.action {
                Action::Byte { byte, next: after } if rest.first() == Some(byte) => {
                    rest = &rest[1..];
                    next = *after;
                }
                Action::Literal { bytes, next: after } if starts_with(rest, bytes) => {
                    rest = &rest[bytes.len()..];
                    next = *after;
                }
                Action::Run(run) if run.lengths == Lengths::OnlyLongest => {
                    let length = run.longest_in(rest);
                    rest = &rest[length..];
                    if length < run.min {
                        break None;
                    }
                    next = run.next;
                }
                Action::EndOfText { next: after } if rest.is_empty() => next = *after,
                Action::Pass { next: after } => next = *after,
                action => break Some(action),
            }
        };

        let at = offset_of(rest);
        self.work_done += at - start;
        match last_action {
            Some(Action::Run(run)) if run.lengths == Lengths::LongestFirst => {
                self.try_longest_first(run, at)
            }
            Some(Action::Run(run)) => self.try_shortest_first(run, at),
            Some(Action::Choice(choices)) => self.try_each(choices, at),
            Some(Action::Matched) => Outcome::Match(at),
            _ => Outcome::NoMatch,
        }
    }

    fn try_longest_first(&mut self, run: &Run, at: usize) -> Outcome {
        let longest = run.longest_in(&self.text[at..]);
        self.work_done += longest;
        for length in (run.min..longest + 1).rev() {
            let outcome = self.try_from(run.next, at + length);
            if outcome != Outcome::NoMatch {
                return outcome;
            }
        }
        Outcome::NoMatch
    }

    fn try_shortest_first(&mut self, run: &Run, at: usize) -> Outcome {
        let after = &self.steps[run.next].starts_with;
        let end = self.text.len().min(at.saturating_add(run.max));
        let mut offset = at;
        loop {
            if after.allows(self.text, offset) && offset - at >= run.min {
                let outcome = self.try_from(run.next, offset);
                if outcome != Outcome::NoMatch {
                    return outcome;
                }
            }

            if offset == end || !run.class.has(self.text[offset]) {
                self.work_done += offset - at;
                return Outcome::NoMatch;
            }
            offset += 1;
        }
    }

    fn try_each(&mut self, choices: &[StepId], at: usize) -> Outcome {
        for &choice in choices {
            let outcome = self.try_from(choice, at);
            if outcome != Outcome::NoMatch {
                return outcome;
            }
        }
        Outcome::NoMatch
    }
}

#[inline(always)]
fn starts_with(text: &[u8], start: &[u8]) -> bool {
    text.get(..start.len())
        .is_some_and(|found| equal(found, start))
}
