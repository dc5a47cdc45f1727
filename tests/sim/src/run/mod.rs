//! One random run: load and faults until enough operations are answered, then calm, then the checks.

mod clients;
mod faults;
mod operator;
mod settle;
mod watchers;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::world::Notice;
use crate::{Count, Counts, Failure, SECOND, Settings, Time, Verdict, World, ensure};

/// A run goes on until this many operations have been answered.
pub const OPERATIONS: u64 = 1000;
/// Faults stop by then, even if they have let few operations through.
const FAULTS_FOR: Time = 6 * SECOND;
/// How long the cluster may take over anything once faults have stopped.
const GRACE: Time = 30 * SECOND;

const CLIENTS: u8 = 0;
const WATCHERS: u8 = 1;
const FAULTS: u8 = 2;
const OPERATOR: u8 = 3;

#[derive(Debug)]
pub struct Report {
    pub counts: Counts,
    /// The same for the same seed.
    pub digest: u64,
}

struct Run {
    world: World,
    clients: clients::Clients,
    watchers: watchers::Watchers,
    faults: faults::Faults,
    operator: operator::Operator,
    loaded: bool,
    calm: bool,
}

pub fn run(seed: u64) -> Result<Report, Failure> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut run = Run {
        world: World::new(random.u64(..), Settings::random(&mut random)),
        clients: clients::Clients::new(&mut random),
        watchers: watchers::Watchers::default(),
        faults: faults::Faults::new(&mut random),
        operator: operator::Operator::new(&mut random),
        loaded: true,
        calm: false,
    };
    let verdict = catch_unwind(AssertUnwindSafe(|| run.play())).unwrap_or_else(|_| Err(Failure("Panic".into())));
    verdict.map_err(|Failure(why)| Failure(format!("seed {seed}, at {} ms: {why}", run.world.now() / 1000)))?;
    Ok(Report { counts: run.world.counts, digest: run.world.digest })
}

impl Run {
    fn play(&mut self) -> Verdict {
        self.world.count(Count::Runs);
        [CLIENTS, WATCHERS, FAULTS, OPERATOR]
            .into_iter()
            .for_each(|timer| self.world.set_timer(0, timer));
        let enough = |run: &Self| run.world.counts.get(Count::Answered) >= OPERATIONS;
        while !enough(self) && self.world.now() < FAULTS_FOR {
            self.pass(SECOND / 20)?;
        }
        self.stop_faults();
        self.until("answer operations", |run| Ok(enough(run)))?;
        self.loaded = false;
        // A history that is wrong says more than the lack of progress that may follow from it.
        let settled = self.settle();
        let checked = self.world.check();
        let freed = self.world.machines.iter().map(|machine| machine.segments_freed()).sum();
        self.world.counts.add(Count::SegmentsFreed, freed);
        match (settled, checked) {
            (Err(first), Err(second)) => Err(Failure(format!("{}\nand then {}", first.0, second.0))),
            (settled, checked) => settled.and(checked),
        }
    }

    fn pass(&mut self, time: Time) -> Verdict {
        let limit = self.world.now() + time;
        while self.world.step(limit)? {
            while let Some(notice) = self.world.notices.pop_front() {
                match notice {
                    Notice::Timer(CLIENTS) if self.loaded => self.call()?,
                    Notice::Timer(WATCHERS) => self.tend_watchers(),
                    Notice::Timer(FAULTS) if !self.calm => self.strike(),
                    Notice::Timer(OPERATOR) => self.operate()?,
                    Notice::Answered(call) => self.learn(call),
                    Notice::Delicate(machine) if !self.calm => self.ambush(machine),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> Verdict<bool>) -> Verdict {
        let deadline = self.world.now() + GRACE;
        while !done(self)? {
            ensure!(
                self.world.now() < deadline,
                "Progress: without faults, the cluster fails to {what}{}",
                self.describe()
            );
            self.pass(SECOND / 25)?;
        }
        Ok(())
    }

    fn describe(&self) -> String {
        let line = |at: usize| {
            let published =
                self.world.published(at).map(|it| (it.cluster.members.keys().collect::<Vec<_>>(), it.stats));
            format!("\n  machine {at}, {:x}: {published:x?}", self.world.id(at))
        };
        (0..self.world.machines.len()).map(line).collect()
    }

    /// Any machine that is up, even one that has been removed or has no data yet.
    fn any_machine(&mut self) -> Option<usize> {
        let count = self.world.machines.len();
        (0..4)
            .map(|_| self.world.random.usize(..count))
            .find(|at| self.world.machines[*at].process.is_some())
    }
}
