//! What the kubelet, its pods and logrotate do, one system call's worth at a time.

use std::collections::VecDeque;
use std::path::PathBuf;

use super::account::{FILE, Kind};
use super::model::World;
use crate::rig::logrotate::{FollowedFile, Step};
use crate::rig::logs::Container;
use crate::rig::{SECRET, noise, refund, refund_with};

/// What the agent is told. The kubelet may keep more.
pub const MAX_FILES: usize = 4;

enum Rotation {
    Idle,
    /// The oldest file has been deleted, if there was one too many.
    Begun,
    Compressed(Option<PathBuf>),
    Renamed(PathBuf),
}

pub struct Pod {
    pub logs: Container,
    rotation: Rotation,
    /// What is left of a line that is being printed in chunks, and its number.
    unfinished: Option<(Vec<u8>, usize)>,
    /// Whether it has made a file since the agent last looked.
    pub has_unseen: bool,
}

pub struct Till {
    pub file: FollowedFile,
    /// What is left of a rotation.
    pub steps: VecDeque<Step>,
    pub has_unseen: bool,
    pub is_bound: bool,
}

impl World {
    pub fn kubelet_acts(&mut self) {
        if self.pods.is_empty() || (self.pods.len() < 3 && self.random.u32(..12) == 0) {
            let logs = self.node.container(&format!("p{}", self.pods_made));
            self.account.made_pods.insert(logs.pod.clone());
            self.pods.push(Pod {
                logs,
                rotation: Rotation::Idle,
                unfinished: None,
                has_unseen: true,
            });
            self.pods_made += 1;
        }
        let index = self.random.usize(..self.pods.len());
        let is_idle = matches!(self.pods[index].rotation, Rotation::Idle);
        match self.random.u32(..100) {
            0..45 => self.print(index),
            45..50 => {
                let time = self.pods[index].logs.frame("stderr F", noise());
                let number = self
                    .account
                    .begin(&self.pods[index].logs.pod, Kind::Noise, time);
                self.account.finish(number, time);
            }
            50..92 => self.rotate(index),
            92..96 if is_idle => self.restart(index),
            96.. if is_idle => {
                self.finish_line(index);
                self.deleting(index, |pod| pod.logs.delete());
                let pod = self.pods.remove(index);
                self.account.deleted_pods.insert(pod.logs.pod);
            }
            _ => {}
        }
    }

    fn next_line(&mut self, source: &str) -> (String, usize) {
        let n = self.account.lines.len() as u64;
        let leak = format!(r#","customer_note":"{SECRET}","{SECRET}":1,"outcome":"{SECRET}""#);
        let (text, kind) = match self.random.u32(..20) {
            0..11 => (refund(n), Kind::Record),
            11..15 => (refund_with(n, &leak), Kind::Record),
            15 => (refund_with(n, &format!(",{SECRET}")), Kind::Malformed),
            _ => (format!("{} {n}", noise()), Kind::Noise),
        };
        (
            text,
            self.account.begin(source, kind, self.node.clock.tick()),
        )
    }

    fn print(&mut self, index: usize) {
        if self.pods[index].unfinished.is_none() {
            let (text, number) = self.next_line(&self.pods[index].logs.pod.clone());
            self.pods[index].unfinished = Some((text.into_bytes(), number));
        }
        if self.random.u32(..4) > 0 {
            return self.finish_line(index);
        }
        let Pod {
            logs,
            unfinished: Some((rest, _)),
            ..
        } = &mut self.pods[index]
        else {
            unreachable!()
        };
        logs.frame(
            "stdout P",
            rest.drain(..self.random.usize(..=rest.len())).as_slice(),
        );
    }

    pub fn finish_line(&mut self, index: usize) {
        if let Some((rest, number)) = self.pods[index].unfinished.take() {
            let time = self.pods[index].logs.print(rest);
            self.account.finish(number, time);
        }
    }

    fn wait_if_calm(&mut self, index: usize) {
        if self.is_calm {
            self.finish_line(index);
            self.rest_at_last();
        }
    }

    fn deleting(&mut self, index: usize, delete: impl FnOnce(&Pod)) {
        self.wait_if_calm(index);
        let pod = &self.pods[index];
        delete(pod);
        self.account.note_deletion(
            &pod.logs.pod,
            self.node.is_running() && !pod.has_unseen,
            self.node.clock.tick(),
        );
    }

    /// One step of a rotation, so that anything can happen between two.
    fn rotate(&mut self, index: usize) {
        let rotated = self.pods[index].logs.rotated();
        let next = match std::mem::replace(&mut self.pods[index].rotation, Rotation::Idle) {
            // The kubelet rotates only a file that has grown.
            Rotation::Idle if self.pods[index].logs.live().metadata().unwrap().len() == 0 => return,
            Rotation::Idle => {
                if rotated.len() > self.kubelet_max_files - 2 {
                    self.deleting(index, |_| std::fs::remove_file(&rotated[0]).unwrap());
                }
                self.pods[index].rotation = Rotation::Begun;
                return;
            }
            Rotation::Begun => Rotation::Compressed(self.pods[index].logs.compress()),
            Rotation::Compressed(plain) => {
                self.wait_if_calm(index);
                if let Some(plain) = plain {
                    std::fs::remove_file(plain).unwrap();
                }
                Rotation::Renamed(self.pods[index].logs.rename())
            }
            Rotation::Renamed(renamed) => {
                let logs = &mut self.pods[index].logs;
                if self.random.u32(..10) == 0 {
                    std::fs::rename(renamed, logs.live()).unwrap();
                }
                logs.reopen();
                Rotation::Idle
            }
        };
        let pod = &mut self.pods[index];
        pod.rotation = next;
        // So many files, none of which the agent knows, may have had an older one.
        if pod.logs.rotated().len() >= MAX_FILES - 2 && !self.is_calm {
            let is_held = self.node.is_running() && !pod.has_unseen;
            self.account
                .note_doubt(&pod.logs.pod, is_held, self.node.clock.tick());
        }
        pod.has_unseen = true;
    }

    /// The kubelet keeps the files of one earlier restart.
    fn restart(&mut self, index: usize) {
        self.finish_line(index);
        if let Some(old) = self.pods[index].logs.restart.checked_sub(1) {
            self.deleting(index, |pod| {
                for entry in pod.logs.folder.read_dir().unwrap().map(Result::unwrap) {
                    if entry
                        .file_name()
                        .to_str()
                        .unwrap()
                        .starts_with(&format!("{old}.log"))
                    {
                        std::fs::remove_file(entry.path()).unwrap();
                    }
                }
            });
        }
        self.pods[index].logs.restart();
        self.pods[index].has_unseen = true;
    }

    pub fn till_acts(&mut self) {
        // What is rotated away while no policy binds the file was never to be collected.
        if self.random.u32(..3) == 0 || !self.till.is_bound {
            let (text, number) = self.next_line(FILE);
            self.till.file.print(&text);
            return self.account.finish(number, self.node.clock.tick());
        }
        // logrotate's `notifempty`.
        if self.till.steps.is_empty() && self.till.file.path.metadata().unwrap().len() > 0 {
            self.till.steps = self.till.file.rotation().into();
        }
        while let Some(step) = self.till.steps.pop_front() {
            self.take_step(&step);
            if self.random.bool() {
                break;
            }
        }
    }

    fn take_step(&mut self, step: &Step) {
        let destroys =
            *step == Step::Truncate || matches!(step, Step::Remove(path) if path.exists());
        if destroys && self.is_calm {
            self.rest_at_last();
        }
        self.till.file.take(step);
        if destroys {
            // No descriptor keeps what a truncation takes.
            let is_held =
                self.node.is_running() && !self.till.has_unseen && *step != Step::Truncate;
            self.account
                .note_deletion(FILE, is_held, self.node.clock.tick());
        }
        self.till.has_unseen = true;
    }
}
