//! What the followed file's writer and logrotate do, one system call's worth at a time.

use std::collections::VecDeque;

use super::account::FILE;
use super::world::World;
use crate::rig::logrotate::{FollowedFile, RotationStep};

/// The followed file, which may be in the middle of a rotation.
pub struct RotatedFile {
    pub file: FollowedFile,
    /// What is left of a rotation.
    steps: VecDeque<RotationStep>,
    /// Whether there may be a file that the agent has not opened.
    pub has_unseen_file: bool,
    /// Whether the current policy follows it.
    pub is_bound: bool,
}

impl RotatedFile {
    /// A file that the agent follows and has seen.
    pub fn new(file: FollowedFile) -> Self {
        Self {
            file,
            steps: VecDeque::new(),
            has_unseen_file: false,
            is_bound: true,
        }
    }
}

impl World {
    /// Prints a line to the followed file, or takes some steps of its rotation.
    pub fn followed_file_changes(&mut self) {
        // What is rotated away while no policy binds the file was never to be collected.
        if self.random.u32(..3) == 0 || !self.followed.is_bound {
            let (text, number) = self.begin_line(FILE);
            self.followed.file.print(&text);
            self.account.finish(number, self.node.clock.tick());
            return;
        }

        // An empty file is not rotated, as with logrotate's `notifempty`.
        let followed = &mut self.followed;
        if followed.steps.is_empty() && followed.file.path.metadata().unwrap().len() > 0 {
            followed.steps = followed.file.rotation().into();
        }

        while let Some(step) = self.followed.steps.pop_front() {
            self.take_logrotate_step(&step);
            if self.random.bool() {
                break;
            }
        }
    }

    fn take_logrotate_step(&mut self, step: &RotationStep) {
        let truncates = *step == RotationStep::Truncate;
        let deletes = matches!(step, RotationStep::Remove(path) if path.exists());
        let destroys = truncates || deletes;
        if destroys && self.is_calm {
            self.rest_despite_crashes();
        }

        self.followed.file.take(step);

        if destroys {
            // No descriptor keeps what a truncation takes.
            let is_held = self.node.is_running() && !self.followed.has_unseen_file && !truncates;
            let time = self.node.clock.tick();
            self.account.note_deletion(FILE, is_held, time);
        }
        self.followed.has_unseen_file = true;
    }
}
