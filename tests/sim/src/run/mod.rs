//! One random run: load and faults until enough operations are answered, then a time without faults, then the checks.
//!
//! Four actors work on the world, each on a timer of its own: `clients`, `watchers`, `faults` and `operator`. At the
//! end, `settle` demands that the cluster recovers completely.

mod clients;
mod faults;
mod operator;
mod settle;
mod watchers;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use self::clients::Clients;
use self::faults::Faults;
use self::operator::Operator;
use self::watchers::Watchers;
use crate::world::{Actor, Notice};
use crate::{Count, Counts, Failure, RunFailure, SECOND, Settings, Time, Verdict, World};

/// A run goes on until this many operations have been answered.
pub const OPERATIONS: u64 = 1000;
/// Faults stop at this time, even if they have let few operations through.
const FAULTS_END: Time = 6 * SECOND;
/// How long the cluster may take over each step of its recovery, once the faults have stopped.
const RECOVERY_TIMEOUT: Time = 30 * SECOND;

/// What a run that passed has done.
#[derive(Debug)]
pub struct Report {
    /// What the run reached.
    pub counts: Counts,
    /// A hash of everything that happened, which is the same for the same seed.
    pub digest: u64,
}

struct Run {
    world: World,
    clients: Clients,
    watchers: Watchers,
    faults: Faults,
    operator: Operator,
    phase: Phase,
}

/// A run passes through these in order.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Clients make calls, and faults strike.
    Faults,
    /// The faults have stopped, and clients go on until enough of their calls are answered.
    Load,
    /// The clients have stopped too.
    Settle,
}

/// Makes a cluster from the seed, runs it under load and faults, and makes every check.
pub fn run(seed: u64) -> Result<Report, RunFailure> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut run = Run {
        world: World::new(random.u64(..), Settings::random(&mut random)),
        clients: Clients::new(&mut random),
        watchers: Watchers::default(),
        faults: Faults::new(&mut random),
        operator: Operator::new(&mut random),
        phase: Phase::Faults,
    };
    let verdict = catch_unwind(AssertUnwindSafe(|| run.play())).unwrap_or_else(|panic| Err(panic_failure(&*panic)));
    match verdict {
        Ok(()) => Ok(Report { counts: run.world.counts, digest: run.world.digest }),
        Err(failure) => Err(RunFailure { seed, time: run.world.now(), failure }),
    }
}

fn panic_failure(panic: &(dyn Any + Send)) -> Failure {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let literal = panic.downcast_ref::<&str>().copied();
    Failure::Panic(formatted.or(literal).unwrap_or("no message").into())
}

impl Run {
    fn play(&mut self) -> Verdict {
        self.world.count(Count::Runs);
        for actor in [Actor::Clients, Actor::Watchers, Actor::Faults, Actor::Operator] {
            self.world.set_timer(0, actor);
        }
        while !self.has_enough_answers() && self.world.now() < FAULTS_END {
            self.pass(SECOND / 20)?;
        }

        self.phase = Phase::Load;
        self.stop_faults();
        self.wait_until("answer operations", |run| Ok(run.has_enough_answers()))?;

        self.phase = Phase::Settle;
        let settled = self.settle();
        // The history is checked even if settling failed, since a wrong history says more than a lack of progress.
        let checked = self.world.check();
        let segments_freed = self.world.machines.iter().map(|machine| machine.segments_freed()).sum();
        self.world.counts.add(Count::SegmentsFreed, segments_freed);
        match (settled, checked) {
            (Err(settling), Err(history)) => Err(Failure::Both { settling: settling.into(), history: history.into() }),
            (settled, checked) => settled.and(checked),
        }
    }

    fn has_enough_answers(&self) -> bool {
        self.world.counts.get(Count::Answered) >= OPERATIONS
    }

    /// Lets time pass, and lets the actors react to what happens.
    fn pass(&mut self, duration: Time) -> Verdict {
        let limit = self.world.now() + duration;
        while self.world.step(limit)? {
            while let Some(notice) = self.world.notices.pop_front() {
                match notice {
                    Notice::Timer(Actor::Clients) if self.phase != Phase::Settle => self.make_random_call()?,
                    Notice::Timer(Actor::Watchers) => self.run_watchers(),
                    Notice::Timer(Actor::Faults) if self.phase == Phase::Faults => self.inject_timed_fault(),
                    Notice::Timer(Actor::Operator) => self.run_operator()?,
                    Notice::Answered(call) => self.observe_answer(call),
                    Notice::CriticalMoment(machine) if self.phase == Phase::Faults => self.maybe_inject_fault(machine),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Lets time pass until `is_done`. `goal` completes the sentence "the cluster fails to ...".
    fn wait_until(&mut self, goal: &str, mut is_done: impl FnMut(&mut Self) -> Verdict<bool>) -> Verdict {
        let deadline = self.world.now() + RECOVERY_TIMEOUT;
        while !is_done(self)? {
            if self.world.now() >= deadline {
                let machines = self.describe_machines();
                return Err(Failure::Progress(format!("without faults, the cluster fails to {goal}{machines}")));
            }
            self.pass(SECOND / 25)?;
        }
        Ok(())
    }

    /// A line for each machine, with the members that it knows and its statistics.
    fn describe_machines(&self) -> String {
        let mut text = String::new();
        for machine in 0..self.world.machines.len() {
            let published = self.world.published(machine);
            let state = published.map(|published| (Vec::from_iter(published.cluster.members.keys()), published.stats));
            text += &format!("\n  machine {machine}, {:x}: {state:x?}", self.world.id(machine));
        }
        text
    }

    /// A random machine that is up, even one that has been removed or has no data yet. Gives up after a few tries.
    fn any_running_machine(&mut self) -> Option<usize> {
        for _ in 0..4 {
            let machine = self.world.random.usize(..self.world.machines.len());
            if self.world.process(machine).is_some() {
                return Some(machine);
            }
        }
        None
    }
}
