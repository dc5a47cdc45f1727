//! The simulated world: one queue of events in order of time, and one source of randomness.
//!
//! Each module adds one part of the world's behaviour:
//!
//! | Module | Part |
//! | --- | --- |
//! | `machine` | Starting and stopping members, and faults of their disks and clocks |
//! | `driver` | Stepping a member, and carrying out its outputs |
//! | `network`, `snapshots` | What passes between members |
//! | `calls`, `watches` | What passes between clients and members, which is recorded in the history |
//! | `invariants` | The checks that look inside members |
//! | `script` | Conveniences for scripted tests |
//!
//! Machines, calls and watch streams are each known by a number, which counts from zero in the order of their making.

mod calls;
mod driver;
mod invariants;
mod machine;
mod network;
mod queue;
mod script;
mod snapshots;
mod watches;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelson_check::History;
use keelson_engine::{LogWrite, Staging, Task};
use keelson_member::state::Cluster;
use keelson_member::{Input, Published};
use keelson_raft::MemberId;

pub use self::calls::Answer;
pub(crate) use self::calls::MAX_TXN_OPS;
use self::calls::{OpenCall, ReplyTo};
pub use self::machine::Stop;
use self::machine::{Machine, Process};
use self::queue::EventQueue;
pub(crate) use self::watches::FAST_PACE;
use crate::{Count, Counts, Failure, MILLISECOND, Settings, Time, Verdict, one_in};

/// Far more steps than any run takes, so that a member that spins fails the run.
const MAX_STEPS: u64 = 5_000_000;
/// The longest that a thread stalls.
const MAX_STALL: Time = 40 * MILLISECOND;

/// A cluster, with everything around it.
pub struct World {
    /// A change applies from then on. Some settings are read only when a member starts.
    pub settings: Settings,
    /// Everything that clients have sent and received.
    pub history: History,
    /// What has happened so far.
    pub counts: Counts,
    /// A running hash of every event's time and every message's bytes.
    pub digest: u64,
    pub(crate) random: fastrand::Rng,
    /// Every machine that was ever made. None is ever taken out, so its position is its number.
    pub(crate) machines: Vec<Machine>,
    /// The membership as of the newest entry that any member has applied.
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) notices: VecDeque<Notice>,
    /// The watch streams that are open, by number.
    pub(crate) streams: BTreeMap<usize, watches::Stream>,
    now: Time,
    steps: u64,
    events: EventQueue<Event>,
    /// The latest number given to an event, a process or a snapshot transfer.
    last_sequence: u64,
    cluster_id: u64,
    /// By the sending and the receiving machine.
    links: BTreeMap<(usize, usize), network::Link>,
    snapshot_transfers: BTreeMap<u64, snapshots::Transfer>,
    /// The calls whose clients are still waiting, by number.
    open_calls: BTreeMap<usize, OpenCall>,
    observed: invariants::Observed,
}

/// Something that is scheduled to happen.
enum Event {
    /// A message between members arrives.
    Message {
        from: usize,
        to: usize,
        bytes: Bytes,
    },
    Start {
        machine: usize,
    },
    /// A client stops waiting.
    CallTimeout {
        call: usize,
    },
    /// A leader's offer of a snapshot arrives.
    SnapshotOffer {
        transfer: u64,
    },
    /// A watch stream's client is ready for another response.
    PollStream {
        stream: usize,
    },
    Timer(Actor),
    /// Work within a process, which is lost if the process ends first.
    Local {
        machine: usize,
        work: Work,
    },
}

/// What the real server does on threads other than the member's.
enum Work {
    /// An input reaches the member's queue.
    Input(Input<ReplyTo>),
    /// The log's thread writes and syncs a batch.
    Write(LogWrite),
    /// A background task runs, such as a checkpoint.
    Task(Task),
    /// A snapshot's bytes arrive, and are written to disk.
    ReceiveSnapshot { transfer: u64, staging: Box<Staging> },
    /// The watch hub hands new events to its watchers.
    Dispatch,
}

/// The parts of a random run that act on a timer.
#[derive(Clone, Copy)]
pub(crate) enum Actor {
    Clients,
    Watchers,
    Faults,
    Operator,
}

/// What the world tells a random run, so that the run can react.
pub(crate) enum Notice {
    Timer(Actor),
    /// The call with this number was answered.
    Answered(usize),
    /// A fault at this machine would be especially telling now: it has just voted, been elected, made its term's first
    /// commit, or sent or received a snapshot.
    CriticalMoment(usize),
}

impl World {
    /// Founds a cluster. Its members start as soon as time passes.
    pub fn new(seed: u64, settings: Settings) -> Self {
        let founders = (0..settings.members).map(|number| (format!("m{number}"), vec![format!("peer-{number}")]));
        let (cluster, cluster_id) = keelson_member::bootstrap_cluster(founders, &seed.to_string());
        let founder_ids: Vec<_> = cluster.member_ids().collect();
        let mut world = Self {
            settings,
            history: History::default(),
            counts: Counts::default(),
            digest: 0,
            random: fastrand::Rng::with_seed(seed),
            machines: Vec::new(),
            cluster: Arc::new(cluster),
            notices: VecDeque::new(),
            streams: BTreeMap::new(),
            now: 0,
            steps: 0,
            events: EventQueue::new(),
            last_sequence: 0,
            cluster_id,
            links: BTreeMap::new(),
            snapshot_transfers: BTreeMap::new(),
            open_calls: BTreeMap::new(),
            observed: invariants::Observed::default(),
        };
        for id in founder_ids {
            world.add_founding_machine(id);
        }
        world
    }

    /// The true time. Each machine has a clock of its own, which may differ.
    pub fn now(&self) -> Time {
        self.now
    }

    /// What readers on the machine see, if it is up.
    pub fn published(&self, machine: usize) -> Option<&Arc<Published>> {
        self.process(machine).map(|process| &process.published)
    }

    /// Of the machines that believe that they lead, the one with the latest term.
    pub fn leader(&self) -> Option<usize> {
        let term_led = |machine: usize| {
            let stats = self.published(machine)?.stats;
            (stats.leader == Some(self.id(machine))).then_some(stats.term)
        };
        (0..self.machines.len())
            .filter(|&machine| term_led(machine).is_some())
            .max_by_key(|&machine| term_led(machine))
    }

    /// The id of the member that runs on the machine.
    pub fn id(&self, machine: usize) -> MemberId {
        self.machines[machine].id
    }

    /// Checks everything that clients have seen. Watchers of every key must have received every revision by now.
    pub fn check(&self) -> Verdict {
        keelson_check::check(&self.history).map_err(|violation| Failure::History(violation.to_string()))
    }

    pub(crate) fn machine_of(&self, id: MemberId) -> Option<usize> {
        self.machines.iter().position(|machine| machine.id == id)
    }

    pub(crate) fn process(&self, machine: usize) -> Option<&Process> {
        self.machines[machine].process.as_ref()
    }

    pub(crate) fn count(&mut self, count: Count) {
        self.counts.add(count, 1);
    }

    pub(crate) fn set_timer(&mut self, delay: Time, actor: Actor) {
        self.schedule(delay, Event::Timer(actor));
    }

    /// Does the next thing that is due, which is an event or a member's step. If nothing is due by `limit`, moves the
    /// time there and returns false.
    pub(crate) fn step(&mut self, limit: Time) -> Verdict<bool> {
        let wake_times = self.machines.iter().map(Machine::next_step_time).enumerate();
        let (machine, wake_time) = wake_times.min_by_key(|&(_, time)| time).unwrap_or((0, Time::MAX));
        let event_time = self.events.next_time();
        let next_time = wake_time.min(event_time);
        self.now = self.now.max(next_time.min(limit));
        if next_time > limit {
            return Ok(false);
        }

        self.steps += 1;
        if self.steps >= MAX_STEPS {
            return Err(Failure::Progress("something spins".into()));
        }
        self.add_to_digest(self.now);
        if wake_time < event_time {
            self.step_member(machine)?;
        } else if let Some(event) = self.events.pop() {
            self.handle_event(event)?;
        }
        Ok(true)
    }

    fn handle_event(&mut self, event: Event) -> Verdict {
        match event {
            Event::Message { from, to, bytes } => self.deliver(from, to, bytes)?,
            Event::Start { machine } => self.start(machine)?,
            Event::CallTimeout { call } => self.abandon_call(call),
            Event::SnapshotOffer { transfer } => self.offer_snapshot(transfer),
            Event::PollStream { stream } => self.poll_stream(stream)?,
            Event::Timer(actor) => self.notices.push_back(Notice::Timer(actor)),
            Event::Local { machine, work } => self.do_work(machine, work)?,
        }
        Ok(())
    }

    fn schedule(&mut self, delay: Time, event: Event) {
        let sequence = self.next_sequence();
        self.events.push(self.now.saturating_add(delay), sequence, event);
    }

    /// Schedules work on a machine, after a random delay of about `usual`.
    fn schedule_work(&mut self, usual: Time, machine: usize, work: Work) {
        let delay = self.random_delay(usual);
        self.schedule(delay, Event::Local { machine, work });
    }

    fn next_sequence(&mut self) -> u64 {
        self.last_sequence += 1;
        self.last_sequence
    }

    /// A time for the history. Each reading moves the clock on, so that the order of calls is never in doubt.
    fn next_timestamp(&mut self) -> Duration {
        self.now += 1;
        Duration::from_micros(self.now)
    }

    /// Half to twice the usual time, and now and then much longer.
    fn random_delay(&mut self, usual: Time) -> Time {
        self.random.u64(usual / 2..=usual * 2) + self.random_stall()
    }

    /// How long a thread is held up. This is nearly always zero.
    fn random_stall(&mut self) -> Time {
        if one_in(&mut self.random, self.settings.stall_odds) {
            self.random.u64(..MAX_STALL)
        } else {
            0
        }
    }

    fn add_to_digest(&mut self, value: u64) {
        // A multiplicative hash. The constant is 2^64 divided by the golden ratio.
        self.digest = (self.digest.rotate_left(5) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
}
