//! What the agent does, and what happens to it and to its archive.

use std::sync::Arc;

use auditsink::agent::AgentError;
use auditsink::catalog::ArchiveClient;
use auditsink::policy::Emitter;
use auditsink::progress::unwatched;
use jiff::civil::Date;

use super::world::World;
use crate::rig::store::{MemoryStore, StoreFault};
use crate::rig::upkeep::maintainer_of;
use crate::rig::{Node, SHOP, block_on};

/// The agent died in the middle of an action. The account already knows.
struct Crashed;

impl World {
    /// One random event for the agent, its store or its clock.
    pub fn agent_acts(&mut self) {
        // A crash only cuts the event short, and a later one starts the agent again.
        let (Ok(()) | Err(Crashed)) = self.try_agent_event();
    }

    fn try_agent_event(&mut self) -> Result<(), Crashed> {
        let choice = self.random.u32(..100);
        if !self.node.is_running() {
            if choice < 40 {
                self.look()?;
            }
            return Ok(());
        }

        let may_crash = self.scenario.crash_at.is_none();
        match choice {
            0..14 => self.look()?,
            14..16 => self.node.stand_by(),
            16..44 => {
                // The binary takes in what discovery has seen before each step.
                self.look()?;
                self.attempt("step", Node::try_step)?;
            }
            44..62 => self.attempt("upload", Node::try_upload)?,
            62..68 => self.rest()?,
            68..72 => self.reload(),
            72..76 => self.compact(),
            76..82 => {
                let fault = [StoreFault::Refused, StoreFault::ReplyLost][self.random.usize(..2)];
                self.node.store.inject(fault);
            }
            82..86 => {
                let seconds = [3, 70, 40_000][self.random.usize(..3)];
                self.node.seconds_pass(seconds);
            }
            86..90 => self.stop()?,
            90..93 if may_crash => self.crash(),
            _ if may_crash => {
                let fuse = &self.node.disk.fuse;
                fuse.blow_at(fuse.steps() + self.random.u64(1..12));
            }
            _ => {}
        }
        Ok(())
    }

    /// Runs one action of the agent, in which the fuse may blow.
    fn attempt<T>(
        &mut self,
        name: &str,
        action: fn(&mut Node) -> Result<T, AgentError>,
    ) -> Result<(), Crashed> {
        self.note(name);
        let outcome = action(&mut self.node);

        if self.node.disk.fuse.is_blown() {
            self.crash();
            return Err(Crashed);
        }
        outcome.expect("only a crash makes the agent fail");
        Ok(())
    }

    /// Kills the agent, and half of the time cuts the power too.
    fn crash(&mut self) {
        self.node.kill();

        // These numbers are apart from the run's own, since how many are drawn depends on what is
        // unsynced, and that depends on the writer's random name.
        let mut random = self.random.fork();
        if random.bool() {
            self.node.disk.cut_power(&mut random);
        }

        self.crashes += 1;
        self.note("crash");
        self.account.note_exit();
    }

    /// Lets the agent see every log, and starts it if it isn't running.
    fn look(&mut self) -> Result<(), Crashed> {
        if self.node.is_running() {
            self.note("discover");
            self.node.discover();
        } else {
            self.attempt("start", Node::try_start)?;
        }

        for pod in &mut self.pods {
            pod.has_unseen_file = false;
        }
        self.followed.has_unseen_file = !self.followed.is_bound;
        Ok(())
    }

    /// Lets the agent read and commit everything.
    fn rest(&mut self) -> Result<(), Crashed> {
        self.look()?;
        self.attempt("settle", Node::try_settle)?;
        self.account.note_rest(self.followed.is_bound);
        Ok(())
    }

    /// Lets the agent read and commit everything, however often it crashes.
    pub fn rest_despite_crashes(&mut self) {
        while self.rest().is_err() {}
    }

    fn stop(&mut self) -> Result<(), Crashed> {
        self.look()?;
        self.attempt("stop", Node::try_stop)?;
        self.account.note_rest(self.followed.is_bound);
        self.account.note_exit();
        Ok(())
    }

    /// Ends the run with everything read and stored.
    pub fn stop_despite_crashes(&mut self) {
        loop {
            self.rest_despite_crashes();
            if self.attempt("stop", Node::try_stop).is_ok() {
                return;
            }
        }
    }

    /// Approves a new policy. It binds the followed file again if the last did not, and otherwise
    /// may unbind it.
    pub fn reload(&mut self) {
        let unbinds = self.followed.is_bound && self.random.u32(..3) == 0;
        if unbinds {
            self.rest_despite_crashes();
        }
        self.followed.is_bound = !unbinds;

        let policy = &mut self.node.config.approved.policy;
        policy.retention_days += 1;
        policy.sources.clone_from(&SHOP.policy.sources);
        if unbinds {
            let sources = &mut policy.sources;
            sources.retain(|source| !matches!(source.emitter, Emitter::Files { .. }));
        }

        if self.node.is_running() {
            // After a crash, the next start enforces the new policy.
            let (Ok(()) | Err(Crashed)) = self.attempt("reload", Node::try_reload);
        }
    }

    /// Indexes everything up to now, so that each manifest that is still to come arrives late.
    fn compact(&mut self) {
        self.note("compact");
        if self.node.store.paths("manifests/").is_empty() || self.scenario.disk_lies {
            return;
        }

        // The maintainer is another process, so it shares neither the agent's fuse nor its faults.
        let archive = self.node.archive();
        let store = MemoryStore {
            objects: self.node.store.objects.clone(),
            skew: archive.store.skew(),
            ..MemoryStore::default()
        };
        let maintainer = maintainer_of(ArchiveClient {
            store: Arc::new(store),
            ..archive
        });
        block_on(maintainer.compact(Some(Date::MAX), &unwatched())).unwrap();
    }
}
