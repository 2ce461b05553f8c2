//! A kubelet with its pods, and what happens to the agent meanwhile. It keeps its own account of what was printed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use auditsink::agent::AgentError;
use fastrand::Rng;
use jiff::Timestamp;

use crate::rig::logs::Container;
use crate::rig::store::Fault;
use crate::rig::{Node, SECRET, noise, refund, refund_with};

const MAX_FILES: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
pub struct Plan {
    pub seed: u64,
    /// The only crash, by its durable step. 0 is none at all.
    pub crash_at: Option<u64>,
    pub disk_lies: bool,
}

pub struct Record {
    pub pod: String,
    /// Of its first and last frame.
    pub times: (Timestamp, Timestamp),
}

#[derive(Default)]
pub struct Printed {
    pub lines: u64,
    pub malformed: u64,
}

enum Rotation {
    Idle,
    Compressed(Option<PathBuf>),
    Renamed(PathBuf),
}

struct Pod {
    logs: Container,
    rotation: Rotation,
    /// What is left of a line that is being printed in chunks, and its record's number.
    unfinished: Option<(Vec<u8>, Option<u64>)>,
    /// Whether it has made a file since the agent last looked.
    has_unseen: bool,
    is_half_rotated: bool,
}

pub struct World {
    pub node: Node,
    pub records: Vec<Record>,
    pub printed: BTreeMap<String, Printed>,
    /// Pods of which something was deleted that the agent can't have known to be read. Only these may have a gap.
    pub exposed: BTreeSet<String>,
    /// Pods that an agent saw with their oldest file deleted, and the rotation that does so not yet finished.
    pub half_rotated: BTreeSet<String>,
    pub crashes: u64,
    pub story: Vec<String>,
    /// Pods of which something was deleted since the agent was last at rest. A crash exposes them.
    at_risk: BTreeSet<String>,
    pods: Vec<Pod>,
    random: Rng,
    plan: Plan,
    /// The kubelet deletes only what the agent has had time for, so nothing may be lost.
    is_calm: bool,
}

impl World {
    pub fn run(plan: Plan) -> Self {
        let (mut random, mut node) = (Rng::with_seed(plan.seed), Node::new());
        let settings = &mut node.mandate.settings;
        settings.kubelet_max_files = MAX_FILES;
        settings.flush_interval = Duration::from_secs([1, 5, 60][random.usize(..3)]);
        settings.flush_size = [1 << 10, 1 << 20][random.usize(..2)];
        settings.spool_size = [12 << 10, 1 << 30, 1 << 30][random.usize(..3)];
        // The binary makes a new spool under another name, so a crash never leaves half of one.
        node.start();
        node.disk.lies.store(plan.disk_lies, std::sync::atomic::Ordering::Relaxed);
        node.disk.fuse.restart(plan.crash_at.unwrap_or(0));
        let (records, printed, exposed, at_risk, pods) = Default::default();
        let mut world = Self {
            node,
            records,
            printed,
            exposed,
            half_rotated: BTreeSet::new(),
            crashes: 0,
            story: Vec::new(),
            at_risk,
            pods,
            is_calm: random.bool(),
            random,
            plan,
        };
        for _ in 0..if plan.crash_at.is_some() { 60 } else { 200 } {
            if world.random.u32(..100) < 70 { world.kubelet_acts() } else { world.agent_acts() }
        }
        (0..world.pods.len()).for_each(|index| world.finish_line(index));
        while world.rest().and_then(|()| world.attempt(Node::try_stop)).is_none() {}
        world
    }

    /// Adds to the story that a failure prints, with every log and its size.
    fn note(&mut self, event: &str) {
        let logs = self
            .pods
            .iter()
            .flat_map(|pod| pod.logs.folder.read_dir().into_iter().flatten().flatten().map(move |file| (pod, file)));
        let logs: BTreeSet<_> = logs
            .map(|(pod, file)| {
                format!("{}/{}:{}", pod.logs.pod, file.file_name().display(), file.metadata().unwrap().len())
            })
            .collect();
        self.story.push(format!("{event} {logs:?}"));
    }

    /// `None` if the agent crashed.
    fn attempt<T>(&mut self, action: impl FnOnce(&mut Node) -> Result<T, AgentError>) -> Option<T> {
        self.note(std::any::type_name_of_val(&action).rsplit(':').next().unwrap());
        let outcome = action(&mut self.node);
        if !self.node.disk.fuse.is_blown() {
            return Some(outcome.expect("only a crash makes the agent fail"));
        }
        self.crash();
        None
    }

    fn crash(&mut self) {
        self.node.kill();
        // Apart from the run's own numbers, since what is unsynced depends on the writer's random name.
        let mut random = self.random.fork();
        if random.bool() {
            self.node.disk.cut_power(&mut random);
        }
        self.crashes += 1;
        self.note("crash");
        self.exposed.append(&mut self.at_risk);
    }

    fn look(&mut self) -> Option<()> {
        match self.node.is_running() {
            true => {
                self.note("discover");
                self.node.discover();
            }
            false => self.attempt(Node::try_start)?,
        }
        for pod in &mut self.pods {
            if std::mem::take(&mut pod.has_unseen) && pod.is_half_rotated {
                self.half_rotated.insert(pod.logs.pod.clone());
            }
        }
        Some(())
    }

    /// Lets the agent read and commit everything.
    fn rest(&mut self) -> Option<()> {
        self.look()?;
        self.attempt(Node::try_settle)?;
        // The start of an unfinished line is kept only as a position.
        self.at_risk.retain(|name| self.pods.iter().any(|pod| pod.logs.pod == *name && pod.unfinished.is_some()));
        Some(())
    }

    fn agent_acts(&mut self) {
        let (choice, may_crash) = (self.random.u32(..100), self.plan.crash_at.is_none());
        match choice {
            _ if !self.node.is_running() => _ = (choice < 40).then(|| self.look()),
            0..20 => _ = self.look(),
            // The binary takes in what discovery has seen before each step.
            20..50 => _ = self.look().and_then(|()| self.attempt(Node::try_step)),
            50..70 => _ = self.attempt(Node::try_upload),
            70..76 => _ = self.rest(),
            76..82 => self
                .node
                .store
                .faults
                .lock()
                .unwrap()
                .push_back([Fault::Refused, Fault::ReplyLost][self.random.usize(..2)]),
            82..86 => self.node.clock.advance(Duration::from_secs([3, 70, 40_000][self.random.usize(..3)])),
            86..90 => {
                self.attempt(Node::try_stop);
                self.exposed.extend(
                    std::mem::take(&mut self.at_risk)
                        .into_iter()
                        .filter(|name| self.pods.iter().any(|pod| pod.logs.pod == *name && pod.unfinished.is_some())),
                );
            }
            90..93 if may_crash => self.crash(),
            _ if may_crash => self.node.disk.fuse.blow_at(self.node.disk.fuse.steps() + self.random.u64(1..12)),
            _ => {}
        }
    }

    fn kubelet_acts(&mut self) {
        if self.pods.is_empty() || (self.pods.len() < 3 && self.random.u32(..12) == 0) {
            let name = format!("p{}", self.printed.len());
            self.pods.push(Pod {
                logs: self.node.container(&name),
                rotation: Rotation::Idle,
                unfinished: None,
                has_unseen: true,
                is_half_rotated: false,
            });
            self.printed.insert(name, Printed::default());
        }
        let index = self.random.usize(..self.pods.len());
        let is_idle = matches!(self.pods[index].rotation, Rotation::Idle);
        match self.random.u32(..100) {
            0..55 => self.print(index),
            55..60 => {
                self.pods[index].logs.frame("stderr F", noise());
                self.account(index).lines += 1;
            }
            60..94 => self.rotate(index),
            94..97 if is_idle => self.restart(index),
            97.. if is_idle => {
                self.finish_line(index);
                self.deleting(index, |pod| pod.logs.delete());
                self.pods.remove(index);
            }
            _ => {}
        }
    }

    fn account(&mut self, index: usize) -> &mut Printed {
        self.printed.get_mut(&self.pods[index].logs.pod).unwrap()
    }

    fn print(&mut self, index: usize) {
        if self.pods[index].unfinished.is_none() {
            let (n, leak) = (
                self.records.len() as u64,
                format!(r#","customer_note":"{SECRET}","{SECRET}":1,"outcome":"{SECRET}""#),
            );
            let (line, n) = match self.random.u32(..10) {
                0..5 => (refund(n), Some(n)),
                5..7 => (refund_with(n, &leak), Some(n)),
                7 => (refund_with(n, &format!(",{SECRET}")), None),
                _ => (noise(), None),
            };
            self.account(index).lines += 1;
            self.account(index).malformed += u64::from(n.is_none() && line != noise());
            let now = self.node.clock.tick();
            self.records.extend(n.map(|_| Record { pod: self.pods[index].logs.pod.clone(), times: (now, now) }));
            self.pods[index].unfinished = Some((line.into_bytes(), n));
        }
        if self.random.u32(..4) > 0 {
            return self.finish_line(index);
        }
        let Pod { logs, unfinished: Some((rest, _)), .. } = &mut self.pods[index] else { unreachable!() };
        logs.frame("stdout P", rest.drain(..self.random.usize(..=rest.len())).as_slice());
    }

    fn finish_line(&mut self, index: usize) {
        if let Some((rest, n)) = self.pods[index].unfinished.take() {
            let time = self.pods[index].logs.print(rest);
            n.inspect(|n| self.records[*n as usize].times.1 = time);
        }
    }

    fn deleting(&mut self, index: usize, delete: impl FnOnce(&Pod)) {
        if self.is_calm {
            self.finish_line(index);
            while self.rest().is_none() {}
        }
        let pod = &self.pods[index];
        delete(pod);
        if pod.has_unseen || !self.node.is_running() { &mut self.exposed } else { &mut self.at_risk }
            .insert(pod.logs.pod.clone());
    }

    /// One step of a rotation, so that anything can happen between two.
    fn rotate(&mut self, index: usize) {
        if let (Rotation::Idle, rotated) = (&self.pods[index].rotation, self.pods[index].logs.rotated())
            && rotated.len() > MAX_FILES - 2
        {
            self.deleting(index, |_| std::fs::remove_file(&rotated[0]).unwrap());
            self.pods[index].is_half_rotated = true;
        }
        let pod = &mut self.pods[index];
        pod.rotation = match std::mem::replace(&mut pod.rotation, Rotation::Idle) {
            // The kubelet rotates only a file that has grown.
            Rotation::Idle if pod.logs.live().metadata().unwrap().len() == 0 => Rotation::Idle,
            Rotation::Idle => Rotation::Compressed(pod.logs.compress()),
            Rotation::Compressed(plain) => {
                plain.into_iter().for_each(|plain| std::fs::remove_file(plain).unwrap());
                Rotation::Renamed(pod.logs.rename())
            }
            Rotation::Renamed(renamed) => {
                if self.random.u32(..10) == 0 {
                    std::fs::rename(renamed, pod.logs.live()).unwrap();
                }
                pod.logs.reopen();
                Rotation::Idle
            }
        };
        pod.has_unseen = true;
        // A full set of files that the agent has never seen may have had an older one.
        if pod.logs.rotated().len() >= MAX_FILES - 1 {
            pod.is_half_rotated &= matches!(pod.rotation, Rotation::Compressed(_));
            self.deleting(index, |_| {});
        }
    }

    /// The kubelet keeps the files of one earlier restart.
    fn restart(&mut self, index: usize) {
        self.finish_line(index);
        if let Some(old) = self.pods[index].logs.restart.checked_sub(1) {
            self.deleting(index, |pod| {
                let entries = pod.logs.folder.read_dir().unwrap().map(Result::unwrap);
                let old =
                    entries.filter(|entry| entry.file_name().to_str().unwrap().starts_with(&format!("{old}.log")));
                old.for_each(|entry| std::fs::remove_file(entry.path()).unwrap());
            });
        }
        self.pods[index].logs.restart();
        self.pods[index].has_unseen = true;
    }
}
