//! The silences that count against one scope of a question.
//!
//! Those are the timeline's that touch it, and the parts of its window for which the archive does
//! not speak at all: before the first report, after the last, and where reports have expired. An
//! end of the window that is open has no such part.

use jiff::Timestamp;

use super::hole::{EVERY_NODE, Hole, HoleReason, ONGOING};
use super::not_collected;
use super::question::{Scope, Tolerance};
use super::timeline::Timeline;
use crate::clock::Window;

/// A scope, once the expiry of reports has been taken into account.
pub(super) struct EffectiveScope<'a> {
    table: Option<&'a str>,
    window: Window,
    /// The time through which reports that the scope needs may have expired.
    expired_through: Option<Timestamp>,
}

impl<'a> EffectiveScope<'a> {
    /// `expired_through` is the end of the latest report in the window that may have expired.
    pub fn new(scope: &'a Scope, mut expired_through: Option<Timestamp>) -> Self {
        // A scope with no table and no start asks only about what the archive still keeps.
        let mut window = scope.window;
        if scope.table.is_none() && window.from.is_none() {
            window.from = expired_through.take();
        }
        Self {
            table: scope.table.as_deref(),
            window,
            expired_through,
        }
    }

    /// Whether the hole may have cost the scope a record.
    pub fn is_touched_by(&self, hole: &Hole) -> bool {
        hole.overlaps(self.window) && self.table.is_none_or(|table| hole.affects(table))
    }

    /// Its silences. Each has an end, and is marked as tolerated if it passes.
    pub fn silences(&self, timeline: &Timeline<'_>, tolerate: Tolerance) -> Vec<Hole> {
        let now = timeline.input.now;

        let mut silences = self.silences_before_reports(timeline);
        silences.extend(self.silences_after_reports(timeline));
        if let Some(table) = self.table {
            silences.extend(not_collected::silences(timeline, table));
        }
        silences.retain(|silence| self.counts(silence));
        let within = timeline
            .silences
            .iter()
            .filter(|silence| self.counts(silence));
        silences.extend(within.cloned());

        if let Some(silence) = self.no_such_period(now) {
            silences.push(silence);
        }
        if let Some(through) = self.expired_through {
            let reason = HoleReason::ManifestsExpired;
            silences.push(Hole::new(EVERY_NODE, reason, None, through));
        }

        // None is cut to fit, so a long silence that barely touches the window is not tolerated.
        let horizon = self.window.to.map_or(now, |to| to.max(now));
        for silence in &mut silences {
            if silence.to == ONGOING {
                silence.to = silence.from.map_or(horizon, |from| from.max(horizon));
            }
            silence.apply_tolerance(tolerate);
        }
        silences
    }

    fn counts(&self, silence: &Hole) -> bool {
        self.is_touched_by(silence) && !silence.only_borders_on(self.window)
    }

    /// The parts of the window before the first report of the archive, and of each expected node.
    fn silences_before_reports(&self, timeline: &Timeline<'_>) -> Vec<Hole> {
        let mut silences = Vec::new();
        match timeline.start() {
            Some(start) => silences.extend(self.time_before(EVERY_NODE, start)),
            None => silences.push(self.never_watched(EVERY_NODE, timeline)),
        }

        for node in timeline.input.expected_nodes {
            let reported = timeline.reported.get(node);
            match reported.and_then(|ranges| ranges.first()) {
                Some(first) => silences.extend(self.time_before(node, first.start())),
                None => silences.push(self.never_watched(node, timeline)),
            }
        }
        silences
    }

    /// The part of the window before a node's first report, which began at `first`.
    fn time_before(&self, node: &str, first: Timestamp) -> Option<Hole> {
        let from = self.window.from?;
        if from >= first {
            return None;
        }
        // Where manifests have expired, the first that is left is not the first that was written.
        if self.expired_through.is_some_and(|through| through >= first) {
            return None;
        }

        // A window must hold some reported time, however short it is.
        let reaches_reports = self.window.to.is_none_or(|to| to >= first);
        let silence = Hole::new(node, HoleReason::BeforeFirstManifest, Some(from), first);
        Some(silence.tolerable_if(reaches_reports))
    }

    /// The silence of a node that has no report at all.
    fn never_watched(&self, node: &str, timeline: &Timeline<'_>) -> Hole {
        // The silence must touch the window, so it has no start unless one is before the window's
        // end.
        let mut from = self.window.from.or(timeline.start());
        if self.window.to.is_some_and(|to| from >= Some(to)) {
            from = None;
        }
        Hole::new(node, HoleReason::NoChain, from, ONGOING)
    }

    /// The parts of the window that lie after a last report, and are not overdue yet.
    fn silences_after_reports(&self, timeline: &Timeline<'_>) -> Vec<Hole> {
        let Some(to) = self.window.to else {
            return Vec::new();
        };

        let mut silences = Vec::new();
        for pending in &timeline.not_yet_reported {
            if pending.from < Some(to) {
                // Here too, the window must hold some reported time.
                let reaches_reports = self.window.from <= pending.from;
                let mut silence = pending.clone().tolerable_if(reaches_reports);
                silence.to = to;
                silences.push(silence);
            }
        }
        silences
    }

    /// The silence of a window that starts in the future, or after its own end.
    fn no_such_period(&self, now: Timestamp) -> Option<Hole> {
        let from = self.window.from?;
        let to = self.window.to.unwrap_or(from);
        if from <= now && from <= to {
            return None;
        }
        Some(Hole::new(
            EVERY_NODE,
            HoleReason::NoSuchPeriod,
            Some(from),
            to,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::HoleReason::*;
    use super::*;
    use crate::completeness::timeline::TimelineInput;
    use crate::format::manifest::ManifestKind::{Data, Start, Stop};
    use crate::format::manifest::testing::{at, report};

    #[derive(Debug, PartialEq)]
    enum Judgement {
        Passes(HoleReason),
        Fails(HoleReason),
    }
    use Judgement::{Fails, Passes};

    fn window(from: i64, to: i64) -> Window {
        Window {
            from: Some(at(from)),
            to: Some(at(to)),
        }
    }

    fn judge_input(
        input: TimelineInput<'_>,
        window: Window,
        expired_through: Option<Timestamp>,
    ) -> Vec<Judgement> {
        let scope = Scope {
            table: None,
            window,
        };
        let scope = EffectiveScope::new(&scope, expired_through);

        let mut judgements = Vec::new();
        for silence in scope.silences(&Timeline::new(input), Tolerance::Default) {
            if silence.tolerated {
                judgements.push(Passes(silence.reason));
            } else {
                judgements.push(Fails(silence.reason));
            }
        }
        judgements
    }

    /// The agent ran from 0 to 100, and from 200. It last reported at 260, and now it is 300.
    fn judge(window: Window) -> Vec<Judgement> {
        let reports = [
            report(Stop, 0, 100),
            report(Start, 200, 200),
            report(Data, 200, 260),
        ];
        judge_input(TimelineInput::for_test(&reports, at(300)), window, None)
    }

    #[test]
    fn a_silence_counts_in_full_unless_it_only_borders_on_the_window() {
        assert_eq!(judge(window(0, 100)), []);
        assert_eq!(judge(window(200, 260)), []);
        assert_eq!(judge(window(0, 101)), [Fails(Restart)]);
        assert_eq!(judge(Window::default()), [Fails(Restart)]);
    }

    #[test]
    fn a_window_may_start_shortly_before_the_reports_if_it_reaches_them() {
        assert_eq!(judge(window(-30, 50)), [Passes(BeforeFirstManifest)]);
        assert_eq!(judge(window(-31, 50)), [Fails(BeforeFirstManifest)]);
        assert_eq!(judge(window(-10, -5)), [Fails(BeforeFirstManifest)]);
    }

    #[test]
    fn a_window_may_end_shortly_after_the_reports_if_it_reaches_them() {
        assert_eq!(judge(window(250, 290)), [Passes(NotYetReported)]);
        assert_eq!(judge(window(250, 291)), [Fails(NotYetReported)]);
        assert_eq!(judge(window(265, 270)), [Fails(NotYetReported)]);
    }

    #[test]
    fn a_window_in_the_future_or_in_reverse_never_passes() {
        let future = Window {
            from: Some(at(301)),
            to: None,
        };

        assert_eq!(judge(future), [Fails(NoSuchPeriod)]);
        assert_eq!(judge(window(50, 40)), [Fails(NoSuchPeriod)]);
    }

    #[test]
    fn an_empty_archive_or_an_absent_node_never_passes() {
        let empty = TimelineInput::for_test(&[], at(60));
        assert_eq!(judge_input(empty, window(10, 10), None), [Fails(NoChain)]);

        let reports = [report(Data, 0, 60)];
        let expected = ["absent".to_owned()];
        let mut input = TimelineInput::for_test(&reports, at(60));
        input.expected_nodes = &expected;
        assert_eq!(judge_input(input, window(10, 20), None), [Fails(NoChain)]);
    }

    #[test]
    fn expired_reports_fail_only_a_window_that_asks_for_their_time() {
        let reports = [report(Data, 0, 60)];
        let input = TimelineInput::for_test(&reports, at(60));
        let judge = |window| judge_input(input, window, Some(at(0)));

        assert_eq!(judge(Window::default()), []);
        assert_eq!(judge(window(-100, 60)), [Fails(ManifestsExpired)]);
    }
}
