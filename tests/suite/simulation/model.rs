//! One run: a node whose logs are written and rotated, and what happens to its agent and its archive meanwhile.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use auditsink::agent::AgentError;
use auditsink::catalog::ArchiveClient;
use auditsink::maintain::Maintainer;
use auditsink::policy::Emitter;
use fastrand::Rng;

use super::account::{Account, FILE};
use super::kubelet::{MAX_FILES, Pod, Till};
use crate::rig::logrotate::{FollowedFile, Options};
use crate::rig::store::{Fault, Memory};
use crate::rig::{MAINTAINER, Node, SHOP, block_on};
use auditsink::progress::unwatched;

#[derive(Clone, Copy, Debug, Default)]
pub struct Plan {
    pub seed: u64,
    /// The only crash, by its durable step. 0 is none at all.
    pub crash_at: Option<u64>,
    pub disk_lies: bool,
}

pub struct World {
    pub node: Node,
    pub account: Account,
    pub crashes: u64,
    pub story: Vec<String>,
    /// Files are deleted only once the agent has had time for them, so nothing may be lost.
    pub is_calm: bool,
    pub(super) pods: Vec<Pod>,
    pub(super) pods_made: usize,
    pub(super) kubelet_max_files: usize,
    pub(super) till: Till,
    pub(super) random: Rng,
    plan: Plan,
}

impl World {
    pub fn run(plan: Plan) -> Self {
        let mut world = Self::new(plan);
        for _ in 0..if plan.crash_at.is_some() { 80 } else { 240 } {
            match world.random.u32(..100) {
                0..56 => world.kubelet_acts(),
                56..72 => world.till_acts(),
                _ => world.agent_acts(),
            }
        }

        for index in 0..world.pods.len() {
            world.finish_line(index);
        }
        if !world.till.is_bound {
            world.reload();
        }
        while world
            .rest()
            .and_then(|()| world.attempt(Node::try_stop))
            .is_none()
        {}
        world
    }

    fn new(plan: Plan) -> Self {
        let mut random = Rng::with_seed(plan.seed);
        let mut node = Node::new();
        let settings = &mut node.config.settings;
        settings.kubelet_max_files = MAX_FILES;
        settings.flush_interval = Duration::from_secs([1, 5, 60][random.usize(..3)]);
        settings.flush_size = [1 << 10, 1 << 20][random.usize(..2)];
        settings.spool_size = [12 << 10, 1 << 30, 1 << 30][random.usize(..3)];
        // With two, the number of durable steps depends on which thread reads what.
        settings.threads = if plan.crash_at.is_some() {
            1
        } else {
            random.usize(1..=2)
        };

        let options = Options::all(random.usize(1..=2))
            .nth(random.usize(..8))
            .unwrap();
        let file = FollowedFile::new(&node.followed_file(), options);
        // The binary makes a new spool under another name, so a crash never leaves half of one.
        node.start();
        node.disk
            .lies
            .store(plan.disk_lies, std::sync::atomic::Ordering::Relaxed);
        node.disk.fuse.restart(plan.crash_at.unwrap_or(0));
        Self {
            node,
            account: Account::default(),
            crashes: 0,
            story: vec![format!("{options:?}")],
            is_calm: random.u32(..3) == 0,
            pods: Vec::new(),
            pods_made: 0,
            kubelet_max_files: MAX_FILES + random.usize(..2),
            till: Till {
                file,
                steps: VecDeque::new(),
                has_unseen: false,
                is_bound: true,
            },
            random,
            plan,
        }
    }

    /// Adds to the story that a failure prints, with every log and its size.
    fn note(&mut self, event: &str) {
        let pods = self
            .pods
            .iter()
            .map(|pod| (pod.logs.pod.as_str(), pod.logs.folder.as_path()));
        let mut logs = BTreeSet::new();
        for (source, folder) in pods.chain([(FILE, self.till.file.path.parent().unwrap())]) {
            for file in folder.read_dir().into_iter().flatten().flatten() {
                logs.insert(format!(
                    "{source}/{}:{}",
                    file.file_name().display(),
                    file.metadata().unwrap().len()
                ));
            }
        }
        self.story.push(format!(
            "{} {} {event} {logs:?}",
            self.node.now(),
            self.account.lines.len()
        ));
    }

    /// `None` if the agent crashed.
    fn attempt<T>(&mut self, action: impl FnOnce(&mut Node) -> Result<T, AgentError>) -> Option<T> {
        self.note(
            std::any::type_name_of_val(&action)
                .rsplit(':')
                .next()
                .unwrap(),
        );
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
        self.account.note_exit();
    }

    fn look(&mut self) -> Option<()> {
        if self.node.is_running() {
            self.note("discover");
            self.node.discover();
        } else {
            self.attempt(Node::try_start)?;
        }
        for pod in &mut self.pods {
            pod.has_unseen = false;
        }
        self.till.has_unseen = !self.till.is_bound;
        Some(())
    }

    /// Lets the agent read and commit everything.
    fn rest(&mut self) -> Option<()> {
        self.look()?;
        self.attempt(Node::try_settle)?;
        self.note_rest();
        Some(())
    }

    fn note_rest(&mut self) {
        self.account
            .note_rest(|source| source != FILE || self.till.is_bound);
    }

    /// As [`Self::rest`], however often the agent crashes.
    pub(super) fn rest_at_last(&mut self) {
        while self.rest().is_none() {}
    }

    fn agent_acts(&mut self) {
        let choice = self.random.u32(..100);
        let may_crash = self.plan.crash_at.is_none();
        if !self.node.is_running() && choice >= 40 {
            return;
        }
        match choice {
            _ if !self.node.is_running() => _ = self.look(),
            0..16 => _ = self.look(),
            // The binary takes in what discovery has seen before each step.
            16..44 => _ = self.look().and_then(|()| self.attempt(Node::try_step)),
            44..62 => _ = self.attempt(Node::try_upload),
            62..68 => _ = self.rest(),
            68..72 => self.reload(),
            72..76 => self.compact(),
            76..82 => {
                let fault = [Fault::Refused, Fault::ReplyLost][self.random.usize(..2)];
                self.node.store.faults.lock().unwrap().push_back(fault);
            }
            82..86 => self
                .node
                .clock
                .advance(Duration::from_secs([3, 70, 40_000][self.random.usize(..3)])),
            86..90 => self.stop(),
            90..93 if may_crash => self.crash(),
            _ if may_crash => self
                .node
                .disk
                .fuse
                .blow_at(self.node.disk.fuse.steps() + self.random.u64(1..12)),
            _ => {}
        }
    }

    fn stop(&mut self) {
        if self
            .look()
            .and_then(|()| self.attempt(Node::try_stop))
            .is_some()
        {
            self.note_rest();
            self.account.note_exit();
        }
    }

    /// A new policy, which binds the followed file again if the last did not, and otherwise may unbind it.
    fn reload(&mut self) {
        let must_unbind = self.till.is_bound && self.random.u32(..3) == 0;
        if must_unbind {
            self.rest_at_last();
        }
        self.till.is_bound = !must_unbind;
        let policy = &mut self.node.config.approved.policy;
        policy.retention_days += 1;
        policy.sources.clone_from(&SHOP.policy.sources);
        policy
            .sources
            .retain(|source| !(must_unbind && matches!(source.emitter, Emitter::Files { .. })));
        if self.node.is_running() {
            self.attempt(Node::try_reload);
        }
    }

    /// Indexes everything up to now, so that each manifest that is still to come arrives late.
    fn compact(&mut self) {
        self.note("compact");
        let archive = self.node.archive();
        let store = Memory {
            objects: self.node.store.objects.clone(),
            skew: archive.store.skew(),
            ..Memory::default()
        };
        let archive = ArchiveClient {
            store: Arc::new(store),
            ..archive
        };
        if self.node.store.paths("manifests/").is_empty() || self.plan.disk_lies {
            return;
        }
        let maintainer = block_on(Maintainer::open(archive, MAINTAINER.clone())).unwrap();
        block_on(maintainer.compact(Some(jiff::civil::Date::MAX), &unwatched())).unwrap();
    }
}
