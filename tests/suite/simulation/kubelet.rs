//! What the kubelet and its pods do, one system call's worth at a time.
//!
//! A method's `index` is a pod's place in [`World::pods`].

use std::path::PathBuf;
use std::time::Duration;

use super::account::LineKind;
use super::world::World;
use crate::rig::logs::Container;
use crate::rig::noise;

/// How many files of a container the agent is told that the kubelet keeps. It may keep more.
pub const MAX_FILES: usize = 4;
/// The least time from a pod's exit to the deletion of its logs, as measured on a real kubelet.
const LOGS_OUTLIVE_POD: Duration = Duration::from_millis(300);

/// How far the kubelet has got with rotating a log.
enum RotationStage {
    Idle,
    /// The oldest file has been deleted, if there was one too many.
    Begun,
    /// The previous file, if there was one, lies at this path beside its gzip copy.
    Compressed(Option<PathBuf>),
    /// The log has this name, and the runtime has not yet reopened it.
    Renamed(PathBuf),
}

/// A line that is being printed in chunks.
struct UnfinishedLine {
    number: usize,
    /// What is left to print.
    rest: Vec<u8>,
}

/// A pod with one container.
pub struct Pod {
    pub logs: Container,
    rotation: RotationStage,
    unfinished: Option<UnfinishedLine>,
    /// Whether it has made a file since the agent last looked.
    pub has_unseen_file: bool,
}

impl World {
    /// One random event for one pod. There are up to three pods.
    pub fn kubelet_acts(&mut self) {
        if self.pods.is_empty() || (self.pods.len() < 3 && self.random.u32(..12) == 0) {
            self.make_pod();
        }

        let index = self.random.usize(..self.pods.len());
        let is_idle = matches!(self.pods[index].rotation, RotationStage::Idle);
        match self.random.u32(..100) {
            0..45 => self.print(index),
            45..50 => self.print_on_stderr(index),
            50..92 => self.rotate(index),
            92..96 if is_idle => self.restart(index),
            96.. if is_idle => self.delete_pod(index),
            _ => {}
        }
    }

    fn make_pod(&mut self) {
        let logs = self.node.container(&format!("p{}", self.pods_made));
        self.pods_made += 1;
        self.node.date_log_root();
        self.pods.push(Pod {
            logs,
            rotation: RotationStage::Idle,
            unfinished: None,
            has_unseen_file: true,
        });
    }

    fn delete_pod(&mut self, index: usize) {
        self.finish_line(index);
        self.node.clock.advance(LOGS_OUTLIVE_POD);

        self.delete_files(index, Container::delete);
        self.node.date_log_root();
        self.pods.remove(index);
    }

    /// Prints one chunk on stdout, which is usually the last of its line.
    fn print(&mut self, index: usize) {
        if self.pods[index].unfinished.is_none() {
            let source = self.pods[index].logs.pod.clone();
            let (text, number) = self.begin_line(&source);
            self.pods[index].unfinished = Some(UnfinishedLine {
                number,
                rest: text.into_bytes(),
            });
        }

        if self.random.u32(..4) > 0 {
            self.finish_line(index);
            return;
        }

        let pod = &mut self.pods[index];
        let line = pod.unfinished.as_mut().expect("a line has begun");
        let length = self.random.usize(..=line.rest.len());
        let chunk: Vec<u8> = line.rest.drain(..length).collect();
        pod.logs.frame("stdout P", chunk);
    }

    fn print_on_stderr(&mut self, index: usize) {
        let logs = &mut self.pods[index].logs;
        let time = logs.frame("stderr F", noise());
        let number = self.account.begin(&logs.pod, LineKind::Noise, time);
        self.account.finish(number, time);
    }

    /// Prints the rest of the pod's unfinished line, if it has one.
    pub fn finish_line(&mut self, index: usize) {
        let pod = &mut self.pods[index];
        if let Some(line) = pod.unfinished.take() {
            let time = pod.logs.print(line.rest);
            self.account.finish(line.number, time);
        }
    }

    /// In a calm run, lets the agent commit all that the pod has begun to print.
    fn wait_if_calm(&mut self, index: usize) {
        if self.is_calm {
            self.finish_line(index);
            self.rest_despite_crashes();
        }
    }

    /// Whether a running agent has all of the pod's files open.
    fn is_held(&self, index: usize) -> bool {
        self.node.is_running() && !self.pods[index].has_unseen_file
    }

    /// Has `delete` remove some of the pod's files, and enters that in the account.
    fn delete_files(&mut self, index: usize, delete: impl FnOnce(&Container)) {
        self.wait_if_calm(index);

        let logs = &self.pods[index].logs;
        delete(logs);

        let is_held = self.is_held(index);
        let time = self.node.clock.tick();
        self.account.note_deletion(&logs.pod, is_held, time);
    }

    /// Takes one step of a rotation, so that anything can happen between two.
    fn rotate(&mut self, index: usize) {
        let stage = std::mem::replace(&mut self.pods[index].rotation, RotationStage::Idle);
        self.pods[index].rotation = match stage {
            RotationStage::Idle => {
                self.begin_rotation(index);
                return;
            }
            RotationStage::Begun => RotationStage::Compressed(self.pods[index].logs.compress()),
            RotationStage::Compressed(plain) => {
                self.wait_if_calm(index);
                if let Some(plain) = plain {
                    std::fs::remove_file(plain).unwrap();
                }
                RotationStage::Renamed(self.pods[index].logs.rename())
            }
            RotationStage::Renamed(renamed) => {
                let logs = &mut self.pods[index].logs;
                let reopening_fails = self.random.u32(..10) == 0;
                if reopening_fails {
                    std::fs::rename(renamed, logs.live()).unwrap();
                }
                logs.reopen();
                RotationStage::Idle
            }
        };

        // So many files, none of which the agent knows, may have had an older one.
        let logs = &self.pods[index].logs;
        if logs.rotated().len() >= MAX_FILES - 2 && !self.is_calm {
            let is_held = self.is_held(index);
            let time = self.node.clock.tick();
            self.account.note_doubt(&logs.pod, is_held, time);
        }
        self.pods[index].has_unseen_file = true;
    }

    /// The first step of a rotation, which makes no file.
    fn begin_rotation(&mut self, index: usize) {
        // The kubelet rotates only a file that has grown.
        let logs = &self.pods[index].logs;
        if logs.live().metadata().unwrap().len() == 0 {
            return;
        }

        let rotated = logs.rotated();
        if rotated.len() > self.kubelet_max_files - 2 {
            self.delete_files(index, |_| std::fs::remove_file(&rotated[0]).unwrap());
        }
        self.pods[index].rotation = RotationStage::Begun;
    }

    /// Restarts the container. The kubelet keeps the files of one earlier restart.
    fn restart(&mut self, index: usize) {
        self.finish_line(index);
        if let Some(earlier) = self.pods[index].logs.restart.checked_sub(1) {
            self.delete_files(index, |logs| delete_files_of_restart(logs, earlier));
        }

        self.pods[index].logs.restart();
        self.pods[index].has_unseen_file = true;
    }
}

fn delete_files_of_restart(logs: &Container, restart: u32) {
    let prefix = format!("{restart}.log");
    for entry in logs.folder.read_dir().unwrap() {
        let entry = entry.unwrap();
        if entry.file_name().to_str().unwrap().starts_with(&prefix) {
            std::fs::remove_file(entry.path()).unwrap();
        }
    }
}
