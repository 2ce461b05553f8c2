//! One run: a node whose logs are written and rotated while things happen to its agent.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use auditsink::policy::Settings;
use fastrand::Rng;

use super::account::{Account, FILE, LineKind};
use super::kubelet::{MAX_FILES, Pod};
use super::logrotate::RotatedFile;
use crate::rig::logrotate::{Directives, FollowedFile};
use crate::rig::{Node, SECRET, noise, refund, refund_with};

/// Everything that decides what a run does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scenario {
    pub seed: u64,
    /// The only crash, by its durable step. 0 is none at all. With `None`, crashes are random.
    pub crash_at: Option<u64>,
    /// Whether the disk reports syncs early, which must break a promise sooner or later.
    pub disk_lies: bool,
}

/// A node, with the models that act on it.
pub struct World {
    pub scenario: Scenario,
    pub random: Rng,
    pub node: Node,
    pub account: Account,
    pub crashes: u64,
    /// What has happened, for a failure to print.
    pub story: Vec<String>,
    /// Files are deleted only once the agent has had time for them, so nothing may be lost.
    pub is_calm: bool,
    /// The pods that have not been deleted.
    pub pods: Vec<Pod>,
    pub pods_made: usize,
    /// How many files the kubelet really keeps, which is at least [`MAX_FILES`].
    pub kubelet_max_files: usize,
    pub followed: RotatedFile,
}

impl World {
    /// Plays a scenario to its end, where the agent has read everything and stopped cleanly.
    pub fn run(scenario: Scenario) -> Self {
        let mut world = Self::new(scenario);

        // A scenario with one crash is played again for each of its steps, so it is shorter.
        let actions = if scenario.crash_at.is_some() { 80 } else { 240 };
        for _ in 0..actions {
            match world.random.u32(..100) {
                0..56 => world.kubelet_acts(),
                56..72 => world.followed_file_changes(),
                _ => world.agent_acts(),
            }
        }

        for index in 0..world.pods.len() {
            world.finish_line(index);
        }
        if !world.followed.is_bound {
            world.reload();
        }
        world.stop_despite_crashes();
        world
    }

    fn new(scenario: Scenario) -> Self {
        let mut random = Rng::with_seed(scenario.seed);
        let mut node = Node::new();
        choose_settings(&mut node.config.settings, scenario, &mut random);

        let kept_files = random.usize(1..=2);
        let directives = Directives::all(kept_files)[random.usize(..8)];
        let file = FollowedFile::new(&node.followed_file(), directives);
        let is_calm = random.u32(..3) == 0;
        let kubelet_max_files = MAX_FILES + random.usize(..2);

        // The binary makes a new spool under another name, so a crash never leaves half of one.
        // Faults therefore begin only after the first start.
        node.start();
        node.disk.lies.store(scenario.disk_lies, Relaxed);
        node.disk.fuse.restart(scenario.crash_at.unwrap_or(0));

        Self {
            scenario,
            random,
            node,
            account: Account::default(),
            crashes: 0,
            story: vec![format!("{directives:?}")],
            is_calm,
            pods: Vec::new(),
            pods_made: 0,
            kubelet_max_files,
            followed: RotatedFile::new(file),
        }
    }

    /// Makes up a source's next line and enters it in the account. Returns its text and its number.
    pub fn begin_line(&mut self, source: &str) -> (String, usize) {
        let n = self.account.lines.len() as u64;
        let content = format!(r#","customer_note":"{SECRET}","{SECRET}":1,"outcome":"{SECRET}""#);
        let (text, kind) = match self.random.u32(..20) {
            0..11 => (refund(n), LineKind::Record),
            11..15 => (refund_with(n, &content), LineKind::Record),
            15 => (refund_with(n, &format!(",{SECRET}")), LineKind::Malformed),
            _ => (format!("{} {n}", noise()), LineKind::Noise),
        };

        let number = self.account.begin(source, kind, self.node.clock.tick());
        (text, number)
    }

    /// Adds an event to the story, with every log and its size.
    pub fn note(&mut self, event: &str) {
        let mut logs = BTreeSet::new();
        for pod in &self.pods {
            logs.extend(describe_logs(&pod.logs.pod, &pod.logs.folder));
        }
        let folder = self.followed.file.path.parent().unwrap();
        logs.extend(describe_logs(FILE, folder));

        let now = self.node.now();
        let lines = self.account.lines.len();
        self.story.push(format!("{now} {lines} {event} {logs:?}"));
    }
}

fn choose_settings(settings: &mut Settings, scenario: Scenario, random: &mut Rng) {
    settings.kubelet_max_files = MAX_FILES;
    settings.flush_interval = Duration::from_secs([1, 5, 60][random.usize(..3)]);
    settings.flush_size = [1 << 10, 1 << 20][random.usize(..2)];
    settings.spool_size = [12 << 10, 1 << 30, 1 << 30][random.usize(..3)];

    // With two threads, the number of durable steps depends on which of them reads what.
    settings.threads = if scenario.crash_at.is_some() {
        1
    } else {
        random.usize(1..=2)
    };
}

/// Each file of a source's folder, as `source/name:size`.
fn describe_logs(source: &str, folder: &Path) -> Vec<String> {
    let Ok(files) = folder.read_dir() else {
        return Vec::new();
    };

    let mut logs = Vec::new();
    for file in files.flatten() {
        let size = file.metadata().unwrap().len();
        logs.push(format!("{source}/{}:{size}", file.file_name().display()));
    }
    logs
}
