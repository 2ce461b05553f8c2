//! The real tail, admit, spool and archive code, taken one step at a time on a clock that the test
//! moves.
//!
//! The logs are real files in a temporary folder. The spool's disk and the store are in memory.
//! Each `try_` method returns the error of an injected crash, and its plain twin panics on any.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use auditsink::agent::handover::{ChainOwner, choose_chain};
use auditsink::agent::upload::{ArchiveDelivery, Delivery, KeyFile};
use auditsink::agent::{Agent, AgentConfig, AgentError, AgentSetup, TICK};
use auditsink::clock::Clock;
use auditsink::format::keys::{Role, Signer};
use auditsink::policy::{Approved, Schema, Settings};
use auditsink::spool::{MaxObjectBytes, Spool};
use auditsink::store::StoreError;
use auditsink::tail::{Discovery, Progress, RemovalWatch};
use jiff::Timestamp;
use tempfile::TempDir;

use super::disk::Disk;
use super::logs::Container;
use super::store::MemoryStore;
use super::{GAPS, REFUNDS, SHOP, TestClock, numbers, texts};

/// The key with which every node signs.
pub static WRITER: LazyLock<Signer> = LazyLock::new(|| Signer::generate(Role::Writer));
/// The key with which every archive is looked after.
pub static MAINTAINER: LazyLock<Signer> = LazyLock::new(|| Signer::generate(Role::Maintainer));

/// The path of the followed file, as the shop's policy spells it.
const FOLLOWED_FILE: &str = "till/till.log";

/// What an agent holds in memory, and so loses when it ends.
struct RunningAgent {
    agent: Agent,
    discovery: Discovery,
    delivery: ArchiveDelivery,
    spool: Arc<Spool>,
}

/// A node on which an agent may run, and the archive that it writes.
pub struct Node {
    /// Holds the logs and the signing key.
    pub folder: TempDir,
    pub clock: Arc<TestClock>,
    /// Holds the spool.
    pub disk: Disk,
    pub store: MemoryStore,
    /// What the next start or reload will enforce.
    pub config: AgentConfig,
    running: Option<RunningAgent>,
    /// The watch of a process that stands by, and will be the next agent.
    standby: Option<RemovalWatch>,
}

impl Node {
    /// `node-1` at noon on 1 January 2027, with no logs, no state and an empty archive.
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let pod_logs = folder.path().join("pods");
        std::fs::create_dir(&pod_logs).unwrap();
        WRITER.write(folder.path()).unwrap();

        let followed_file = folder.path().join(FOLLOWED_FILE);
        let config = AgentConfig {
            approved: Approved {
                policy: SHOP.policy.clone(),
                approval: None,
            },
            settings: Settings {
                pod_logs,
                files: [(FOLLOWED_FILE.to_owned(), followed_file)].into(),
                node: "node-1".into(),
                threads: 1,
                ..Settings::default()
            },
            pseudonyms: None,
        };

        let disk = Disk::default();
        let store = MemoryStore {
            fuse: disk.fuse.clone(),
            ..MemoryStore::default()
        };
        Self {
            folder,
            clock: TestClock::at("2027-01-01T12:00:00Z".parse().unwrap()),
            disk,
            store,
            config,
            running: None,
            standby: None,
        }
    }

    /// Another node, with the same archive and clock.
    pub fn neighbour(&self, name: &str) -> Self {
        let mut other = Self::new();
        other.store.objects = self.store.objects.clone();
        other.clock = self.clock.clone();
        other.config.settings.node = name.to_owned();
        other
    }

    /// Signs with a key that readers don't trust.
    pub fn use_unknown_key(&self) {
        std::fs::remove_file(self.signing_key()).unwrap();
        let unknown = Signer::generate(Role::Writer);
        unknown.write(self.folder.path()).unwrap();
    }

    /// The file of the key with which its agent signs.
    pub fn signing_key(&self) -> PathBuf {
        self.folder.path().join("signing.key")
    }

    /// The file of that key's public half.
    pub fn public_key(&self) -> PathBuf {
        self.folder.path().join("signing.pub")
    }

    /// A schema of the policy that the next start or reload will enforce.
    pub fn schema(&mut self, name: &str) -> &mut Schema {
        self.config.approved.policy.schemas.get_mut(name).unwrap()
    }

    /// The time on its wall clock.
    pub fn now(&self) -> Timestamp {
        self.clock.now().wall
    }

    /// Moves the clock on, with no work by the agent.
    pub fn seconds_pass(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
    }

    /// Moves the clock on, with no work by the agent.
    pub fn days_pass(&self, days: u64) {
        self.seconds_pass(days * 86_400);
    }

    /// The path that the policy follows.
    pub fn followed_file(&self) -> PathBuf {
        self.folder.path().join(FOLLOWED_FILE)
    }

    /// Starts a container that the policy binds.
    pub fn container(&self, pod: &str) -> Container {
        let root = &self.config.settings.pod_logs;
        Container::new(root, ("shop", pod, "api"), self.clock.clone())
    }

    /// Dates the last change of the pod log root by the node's clock, as its own kernel would.
    pub fn date_log_root(&self) {
        let root = File::open(&self.config.settings.pod_logs).unwrap();
        let since_1970 = self.clock.tick().as_duration().unsigned_abs();
        root.set_modified(UNIX_EPOCH + since_1970).unwrap();
    }

    /// Whether an agent has started, and has not been stopped or killed since.
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Whether the agent has stopped reading because its spool is full.
    pub fn is_paused(&mut self) -> bool {
        self.running().agent.is_paused()
    }

    fn running(&mut self) -> &mut RunningAgent {
        self.running.as_mut().expect("the agent is running")
    }

    /// Starts an agent on the node's state. It finds the logs, and reads none yet.
    pub fn try_start(&mut self) -> Result<(), AgentError> {
        self.clock.tick();
        let spool = Arc::new(Spool::open(self.disk.clone())?);
        let delivery = self.open_delivery(&spool)?;

        let setup = AgentSetup {
            spool: spool.clone(),
            limit: MaxObjectBytes(None),
            metrics: Arc::default(),
            removals: self.standby.take(),
            state_was_damaged: false,
        };
        let (agent, discovery) = Agent::start(self.config.clone(), setup, &*self.clock)?;

        self.running = Some(RunningAgent {
            agent,
            discovery,
            delivery,
            spool,
        });
        Ok(())
    }

    fn open_delivery(&self, spool: &Spool) -> Result<ArchiveDelivery, AgentError> {
        let writer = ChainOwner {
            node: &self.config.settings.node,
            owner: "test",
            home: "memory",
            is_relayed: false,
            resends: false,
        };
        let chain = choose_chain(spool, writer)?.chain;
        let key = KeyFile::read(self.signing_key())?;
        let store = Arc::new(self.store.clone());
        let clock = self.clock.clone();
        Ok(ArchiveDelivery::new(store, chain, key, clock, 0))
    }

    /// See [`Self::try_start`].
    pub fn start(&mut self) {
        self.try_start().unwrap();
    }

    /// Starts a process that stands by, unless one does already. The next start is its own.
    pub fn stand_by(&mut self) {
        if self.standby.is_none() {
            self.standby = Some(RemovalWatch::new(self.config.bindings(), &*self.clock));
        }
    }

    /// Tells the agent what has changed among the logs since it last looked.
    pub fn discover(&mut self) {
        if let Some(watch) = &mut self.standby {
            watch.look(&*self.clock);
        }

        let now = self.clock.now();
        let running = self.running();
        running.agent.see(running.discovery.changes(), now);
    }

    /// Lets one tick pass, and runs one step of the agent.
    pub fn try_step(&mut self) -> Result<Progress, AgentError> {
        self.clock.advance(TICK);
        let now = self.clock.now();
        Ok(self.running().agent.step(now)?)
    }

    /// Lets the agent look at the logs, and run one step.
    pub fn step(&mut self) -> Progress {
        self.discover();
        self.try_step().unwrap()
    }

    /// Reads until there is nothing left, and commits that.
    pub fn try_settle(&mut self) -> Result<(), AgentError> {
        self.discover();
        while self.try_step()? != Progress::CaughtUp {
            if self.is_paused() {
                self.try_upload()?;
            }
        }

        self.seconds_pass(2);
        self.try_step()?;
        Ok(())
    }

    /// See [`Self::try_settle`].
    pub fn settle(&mut self) {
        self.try_settle().unwrap();
    }

    /// Makes one attempt at the oldest sealed batch. Returns whether there was one.
    pub fn try_upload(&mut self) -> Result<bool, AgentError> {
        let running = self.running();
        deliver_oldest(&mut running.delivery, &running.spool)
    }

    /// Stores every sealed batch.
    pub fn upload(&mut self) {
        while self.try_upload().unwrap() {}
    }

    /// Lets a running agent work and upload for this many seconds.
    pub fn run_for(&mut self, seconds: u64) {
        let end = self.now() + Duration::from_secs(seconds);
        while self.now() < end {
            self.settle();
            self.upload();
        }
    }

    /// Reads what is left, stores everything and ends the agent, as SIGTERM does.
    pub fn try_stop(&mut self) -> Result<(), AgentError> {
        self.discover();
        self.running().agent.drain();
        while self.try_step()? != Progress::CaughtUp {
            self.try_upload()?;
        }

        let RunningAgent {
            agent,
            mut delivery,
            spool,
            ..
        } = self.running.take().unwrap();
        agent.stop(self.clock.now())?;
        while deliver_oldest(&mut delivery, &spool)? {}
        Ok(())
    }

    /// See [`Self::try_stop`].
    pub fn stop(&mut self) {
        self.try_stop().unwrap();
    }

    /// Starts and stops an agent, as `run --once` does.
    pub fn once(&mut self) {
        self.start();
        self.stop();
    }

    /// Ends the agent as `kill -9` does.
    pub fn kill(&mut self) {
        // The fuse is blown while the spool is dropped, so that it gets no chance to close.
        let fuse = &self.disk.fuse;
        fuse.blow_at(fuse.steps() + 1);
        fuse.step();
        self.running = None;
        fuse.blow_at(0);
    }

    /// Kills the agent, and leaves the next one an empty disk.
    pub fn lose_state(&mut self) {
        self.kill();
        self.disk = Disk::default();
    }

    /// Has the running agent enforce the node's `config`, as a changed ConfigMap would.
    pub fn try_reload(&mut self) -> Result<(), AgentError> {
        self.discover();
        self.change_and_survey()
    }

    /// As [`Self::reload`], when discovery has not yet noticed what has changed among the logs.
    pub fn reload_before_looking(&mut self) {
        self.change_and_survey().unwrap();
    }

    fn change_and_survey(&mut self) -> Result<(), AgentError> {
        let config = self.config.clone();
        let now = self.clock.now();

        let running = self.running();
        running.agent.change(config, now)?;
        running.discovery.rebind(running.agent.bindings());
        running.agent.see(running.discovery.survey(), now);
        Ok(())
    }

    /// See [`Self::try_reload`].
    pub fn reload(&mut self) {
        self.try_reload().unwrap();
    }

    /// The numbers of the refunds in the writers' objects, sorted.
    pub fn stored_refunds(&self) -> Vec<u64> {
        numbers(&self.store.rows(REFUNDS), "n")
    }

    /// Stops the agent if it runs. The archive must then verify, and hold exactly these refunds and
    /// gaps with exactly these reasons.
    #[track_caller]
    pub fn expect(&mut self, refunds: impl IntoIterator<Item = u64>, gaps: &[&str]) {
        if self.is_running() {
            self.settle();
            self.stop();
        }

        assert_eq!(self.stored_refunds(), Vec::from_iter(refunds));
        assert_eq!(texts(&self.store.rows(GAPS), "reason"), gaps);
        assert_eq!(self.findings(), []);
    }
}

/// Makes one attempt at the oldest sealed batch, and returns whether there was one. A fault of the
/// store is no error, since the uploader would try again.
fn deliver_oldest(delivery: &mut ArchiveDelivery, spool: &Spool) -> Result<bool, AgentError> {
    let Some(waiting) = spool.next_sealed_batch()? else {
        return Ok(false);
    };
    match futures::executor::block_on(delivery.deliver(spool, waiting)) {
        Ok(()) | Err(AgentError::Store(StoreError::Unavailable(_))) => Ok(true),
        Err(error) => Err(error),
    }
}
