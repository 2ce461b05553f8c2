//! The real tail, admit, spool and archive code, taken one step at a time on a clock that the test moves.

use auditsink::progress::unwatched;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use auditsink::agent::handover::{Writer, choose_chain};
use auditsink::agent::upload::{ArchiveDelivery, Delivery, KeyFile};
use auditsink::agent::{Agent, AgentConfig, AgentError};
use auditsink::catalog::{ArchiveClient, Catalog};
use auditsink::clock::{Clock, Now, SystemClock, Window};
use auditsink::completeness::{Completeness, Question, Scope};
use auditsink::coverage::{Coverage, CoverageOptions};
use auditsink::format::keys::{Role, Signer, TrustedKeys};
use auditsink::policy::{Approved, Schema, Settings};
use auditsink::spool::{MaxObjectBytes, Spool};
use auditsink::tail::{Discovery, Progress};
use auditsink::verify::Verification;
use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;

use super::disk::Disk;
use super::logs::Container;
use super::store::Memory;
use super::{GAPS, REFUNDS, SHOP, block_on, numbers, texts};

pub static WRITER: LazyLock<Signer> = LazyLock::new(|| Signer::generate(Role::Writer));
pub static MAINTAINER: LazyLock<Signer> = LazyLock::new(|| Signer::generate(Role::Maintainer));

pub struct TestClock(Mutex<Now>);

impl TestClock {
    pub fn at(wall: Timestamp) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Now {
            wall,
            ..SystemClock.now()
        })))
    }

    pub fn advance(&self, by: Duration) {
        let mut now = self.0.lock().unwrap();
        (now.wall, now.steady) = (now.wall + by, now.steady + by);
    }

    /// Sets the wall clock alone, as a wrong clock or its correction does.
    pub fn set(&self, wall: Timestamp) {
        self.0.lock().unwrap().wall = wall;
    }

    /// No two frames have the same time.
    pub fn tick(&self) -> Timestamp {
        self.advance(Duration::from_micros(10));
        self.now().wall
    }
}

impl Clock for TestClock {
    fn now(&self) -> Now {
        *self.0.lock().unwrap()
    }
}

struct Process {
    agent: Agent,
    discovery: Discovery,
    delivery: ArchiveDelivery,
    spool: Arc<Spool>,
}

pub struct Node {
    pub folder: TempDir,
    pub clock: Arc<TestClock>,
    pub disk: Disk,
    pub store: Memory,
    pub config: AgentConfig,
    process: Option<Process>,
}

impl Node {
    pub fn new() -> Self {
        let (folder, disk) = (TempDir::new().unwrap(), Disk::default());
        let pod_logs = folder.path().join("pods");
        std::fs::create_dir(&pod_logs).unwrap();
        WRITER.write(folder.path()).unwrap();
        let files = [(
            "till/till.log".to_owned(),
            folder.path().join("till/till.log"),
        )]
        .into();
        let settings = Settings {
            pod_logs,
            files,
            node: "node-1".into(),
            threads: 1,
            ..Settings::default()
        };
        let config = AgentConfig {
            approved: Approved {
                policy: SHOP.policy.clone(),
                approval: None,
            },
            settings,
            pseudonyms: None,
        };
        let store = Memory {
            fuse: disk.fuse.clone(),
            ..Memory::default()
        };
        Self {
            folder,
            clock: TestClock::at("2027-01-01T12:00:00Z".parse().unwrap()),
            disk,
            store,
            config,
            process: None,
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
        std::fs::remove_file(self.folder.path().join("signing.key")).unwrap();
        Signer::generate(Role::Writer)
            .write(self.folder.path())
            .unwrap();
    }

    /// A schema of the policy that the next start or reload will enforce.
    pub fn schema(&mut self, name: &str) -> &mut Schema {
        self.config.approved.policy.schemas.get_mut(name).unwrap()
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now().wall
    }

    /// The path that the policy follows.
    pub fn followed_file(&self) -> std::path::PathBuf {
        self.folder.path().join("till/till.log")
    }

    /// A container that the policy binds.
    pub fn container(&self, pod: &str) -> Container {
        Container::new(
            &self.config.settings.pod_logs,
            ("shop", pod, "api"),
            self.clock.clone(),
        )
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the agent is running")
    }

    pub fn try_start(&mut self) -> Result<(), AgentError> {
        self.clock.tick();
        let (spool, now) = (Arc::new(Spool::open(self.disk.clone())?), self.clock.now());
        let writer = Writer {
            node: &self.config.settings.node,
            owner: "test",
            home: "memory",
            is_relayed: false,
            resends: false,
        };
        let chain = choose_chain(&spool, writer)?.chain;
        let key = KeyFile::read(self.folder.path().join("signing.key"))?;
        let delivery = ArchiveDelivery::new(
            Arc::new(self.store.clone()),
            chain,
            key,
            self.clock.clone(),
            0,
        );
        let mut agent = Agent::new(
            self.config.clone(),
            spool.clone(),
            MaxObjectBytes(None),
            Arc::default(),
            now,
        )?;
        let mut discovery = Discovery::new(agent.bindings(), true);
        agent.see(discovery.survey(), now);
        agent.start(false, now)?;
        self.process = Some(Process {
            agent,
            discovery,
            delivery,
            spool,
        });
        Ok(())
    }

    pub fn start(&mut self) {
        self.try_start().unwrap();
    }

    pub fn discover(&mut self) {
        let now = self.clock.now();
        let Process {
            agent, discovery, ..
        } = self.process();
        agent.see(discovery.changes(), now);
    }

    pub fn try_step(&mut self) -> Result<Progress, AgentError> {
        self.clock.advance(auditsink::agent::TICK);
        let now = self.clock.now();
        Ok(self.process().agent.step(now)?)
    }

    pub fn step(&mut self) -> Progress {
        self.discover();
        self.try_step().unwrap()
    }

    pub fn is_paused(&mut self) -> bool {
        self.process().agent.is_paused()
    }

    /// Reads until there is nothing left, and commits that.
    pub fn try_settle(&mut self) -> Result<(), AgentError> {
        self.discover();
        while self.try_step()? != Progress::CaughtUp {
            if self.is_paused() {
                self.try_upload()?;
            }
        }
        self.clock.advance(Duration::from_secs(2));
        self.try_step().map(drop)
    }

    pub fn settle(&mut self) {
        self.try_settle().unwrap();
    }

    /// One attempt at the oldest sealed batch. False if there is none.
    pub fn try_upload(&mut self) -> Result<bool, AgentError> {
        let Process {
            delivery, spool, ..
        } = self.process();
        deliver(delivery, spool)
    }

    /// As on SIGTERM.
    pub fn try_stop(&mut self) -> Result<(), AgentError> {
        self.discover();
        self.process().agent.drain();
        while self.try_step()? != Progress::CaughtUp {
            self.try_upload()?;
        }
        let Process {
            agent,
            mut delivery,
            spool,
            ..
        } = self.process.take().unwrap();
        agent.stop(self.clock.now())?;
        while deliver(&mut delivery, &spool)? {}
        Ok(())
    }

    pub fn stop(&mut self) {
        self.try_stop().unwrap();
    }

    pub fn once(&mut self) {
        self.start();
        self.stop();
    }

    /// As `kill -9`: the spool gets no chance to close.
    pub fn kill(&mut self) {
        self.disk.fuse.blow_at(self.disk.fuse.steps() + 1);
        self.disk.fuse.step();
        self.process = None;
        self.disk.fuse.blow_at(0);
    }

    pub fn lose_state(&mut self) {
        self.kill();
        self.disk = Disk::default();
    }

    /// Approves the node's `config`, as a changed ConfigMap would.
    pub fn try_reload(&mut self) -> Result<(), AgentError> {
        self.discover();
        let (config, now) = (self.config.clone(), self.clock.now());
        let Process {
            agent, discovery, ..
        } = self.process();
        agent.change(config, now)?;
        discovery.rebind(agent.bindings());
        agent.see(discovery.survey(), now);
        Ok(())
    }

    pub fn reload(&mut self) {
        self.try_reload().unwrap();
    }

    /// Stores every sealed batch that has been sealed.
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

    /// As a reader finds it at the node's time.
    pub fn archive(&self) -> ArchiveClient {
        let mut keys = TrustedKeys::default();
        [&*WRITER, &*MAINTAINER]
            .into_iter()
            .for_each(|signer| keys.add(signer));
        let skew =
            self.clock.now().wall.duration_since(Timestamp::now()) + SignedDuration::from_secs(1);
        ArchiveClient {
            store: Arc::new(Memory {
                skew,
                ..self.store.clone()
            }),
            keys: Arc::new(keys),
            heads: Arc::default(),
        }
    }

    pub fn maintainer(&self) -> auditsink::maintain::Maintainer {
        block_on(auditsink::maintain::Maintainer::open(
            self.archive(),
            MAINTAINER.clone(),
        ))
        .unwrap()
    }

    pub fn days_pass(&self, days: u64) {
        self.clock.advance(Duration::from_secs(days * 86_400));
    }

    /// How many days it compacted.
    pub fn compact(&self) -> usize {
        block_on(self.maintainer().compact(None, &unwatched()))
            .unwrap()
            .len()
    }

    #[cfg(feature = "query")]
    pub fn session(&self) -> auditsink::query::Session {
        let options = auditsink::query::Options {
            verifies: true,
            cites: true,
            memory: 256 << 20,
            pseudonyms: None,
        };
        auditsink::query::Session::new(self.catalog(), options).unwrap()
    }

    #[cfg(feature = "query")]
    pub fn answer(&self, sql: &str) -> (serde_json::Value, Completeness) {
        self.answer_in(&self.session(), sql)
    }

    /// The rows, as one array for each, and what qualifies them.
    #[cfg(feature = "query")]
    pub fn answer_in(
        &self,
        session: &auditsink::query::Session,
        sql: &str,
    ) -> (serde_json::Value, Completeness) {
        let batches: Vec<_> = block_on(async {
            let rows =
                auditsink::query::execute(session.plan(sql, &Default::default()).await.unwrap().0)
                    .await
                    .unwrap();
            futures::TryStreamExt::try_collect(rows).await.unwrap()
        });
        let rows = batches
            .iter()
            .flat_map(auditsink::display::to_json)
            .map(|row| row.into_values().collect::<Vec<_>>());
        (rows.collect(), session.completeness(session.scopes()))
    }

    /// The rows of a query that must exit 0.
    #[cfg(feature = "query")]
    #[track_caller]
    pub fn query(&self, sql: &str) -> serde_json::Value {
        let (rows, completeness) = self.answer(sql);
        assert_eq!(completeness.findings, []);
        assert!(
            !completeness.leaves_signed_rows_out(),
            "{:?} {:?}",
            completeness.untrusted,
            completeness.gaps
        );
        rows
    }

    pub fn verify(&self) -> Verification {
        block_on(Verification::run(self.archive(), None, &unwatched())).unwrap()
    }

    pub fn catalog(&self) -> Catalog {
        block_on(Catalog::read(self.archive(), &[])).unwrap()
    }

    pub fn coverage(&self) -> Coverage {
        Coverage::of(&self.catalog(), &CoverageOptions::default())
    }

    /// As a bundle that reads this table in this window has it.
    pub fn completeness(
        &self,
        table: &str,
        from: Option<Timestamp>,
        to: Option<Timestamp>,
    ) -> Completeness {
        let scope = Scope {
            table: Some(table.to_owned()),
            window: Window { from, to },
        };
        Completeness::of(&self.catalog(), &Question::about(vec![scope]))
    }

    /// Stops the agent if it runs. The archive must then verify, and hold exactly these refunds and gaps.
    #[track_caller]
    pub fn expect(&mut self, refunds: impl IntoIterator<Item = u64>, gaps: &[&str]) {
        if self.is_running() {
            self.settle();
            self.stop();
        }
        assert_eq!(
            numbers(&self.store.rows(REFUNDS), "n"),
            Vec::from_iter(refunds)
        );
        assert_eq!(texts(&self.store.rows(GAPS), "reason"), gaps);
        assert_eq!(self.verify().outcome.findings, []);
    }
}

/// A fault of the store is no error, since the uploader would try again.
fn deliver(delivery: &mut ArchiveDelivery, spool: &Spool) -> Result<bool, AgentError> {
    let Some((id, sealed_batch, link)) = spool.next_sealed_batch()? else {
        return Ok(false);
    };
    match futures::executor::block_on(delivery.deliver(spool, id, sealed_batch, link)) {
        Ok(()) | Err(AgentError::Store(auditsink::store::StoreError::Unavailable(_))) => Ok(true),
        Err(error) => Err(error),
    }
}
