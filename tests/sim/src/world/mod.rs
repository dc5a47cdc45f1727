//! The simulated world: one queue of events in order of time, and one source of randomness.
//!
//! Machines are numbered from zero in the order in which they were made.

mod calls;
mod driver;
mod machine;
mod network;
mod oracle;
mod script;
mod snapshots;
mod watches;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub use calls::Answer;
use calls::{OpenCall, Ticket};
use keelson_check::History;
use keelson_engine::{LogWrite, Staging, Task};
use keelson_member::state::Cluster;
use keelson_member::{Input, Published};
use keelson_raft::MemberId;
use machine::Machine;
pub use machine::Stop;

use crate::{Count, Counts, Failure, MILLISECOND, Settings, Time, Verdict, ensure, one_in};

/// Far more than any run takes, so that a member that spins fails it.
const MAX_STEPS: u64 = 5_000_000;

pub struct World {
    pub settings: Settings,
    pub history: History,
    pub counts: Counts,
    /// Of every event's time and every message's bytes.
    pub digest: u64,
    pub(crate) random: fastrand::Rng,
    pub(crate) machines: Vec<Machine>,
    /// The members, as of the newest entry that anybody has applied.
    pub(crate) roster: Arc<Cluster>,
    pub(crate) notices: VecDeque<Notice>,
    pub(crate) streams: BTreeMap<usize, watches::Stream>,
    now: Time,
    steps: u64,
    /// Each event's time, its number, and its place in `events`.
    queue: BinaryHeap<Reverse<(Time, u64, usize)>>,
    events: Vec<Option<Event>>,
    free_places: Vec<usize>,
    numbers: u64,
    cluster_id: u64,
    links: BTreeMap<(usize, usize), network::Link>,
    transfers: BTreeMap<u64, snapshots::Transfer>,
    open_calls: BTreeMap<usize, OpenCall>,
    oracle: oracle::Oracle,
}

enum Event {
    Message {
        from: usize,
        to: usize,
        bytes: Bytes,
    },
    Start(usize),
    GiveUp(usize),
    Offer(u64),
    Pump(usize),
    Timer(u8),
    /// Lost if the machine's process ends first.
    Local(usize, Work),
}

enum Work {
    Input(Input<Ticket>),
    Write(LogWrite),
    Task(Task),
    Receive(u64, Box<Staging>),
    Dispatch,
}

/// What a random run reacts to.
pub(crate) enum Notice {
    Timer(u8),
    Answered(usize),
    /// The machine is at a delicate point: it has just voted, been elected, first committed, or taken a snapshot.
    Delicate(usize),
}

impl World {
    /// Founds a cluster and starts its members.
    pub fn new(seed: u64, settings: Settings) -> Self {
        let founders = (0..settings.members).map(|number| (format!("m{number}"), vec![format!("peer-{number}")]));
        let (cluster, cluster_id) = keelson_member::bootstrap_cluster(founders, &seed.to_string());
        let mut world = Self {
            settings,
            history: History::default(),
            counts: Counts::default(),
            digest: 0,
            random: fastrand::Rng::with_seed(seed),
            machines: Vec::new(),
            roster: Arc::new(cluster),
            notices: VecDeque::new(),
            streams: BTreeMap::new(),
            now: 0,
            steps: 0,
            queue: BinaryHeap::new(),
            events: Vec::new(),
            free_places: Vec::new(),
            numbers: 0,
            cluster_id,
            links: BTreeMap::new(),
            transfers: BTreeMap::new(),
            open_calls: BTreeMap::new(),
            oracle: oracle::Oracle::default(),
        };
        for id in world.roster.member_ids().collect::<Vec<_>>() {
            world.add_machine(id, false);
        }
        world
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// The time for the history. It rises with each reading, so that the order of calls is never in doubt.
    fn stamp(&mut self) -> Duration {
        self.now += 1;
        Duration::from_micros(self.now)
    }

    /// Does the next thing that happens, if that is no later than `limit`. Otherwise moves the time there.
    pub(crate) fn step(&mut self, limit: Time) -> Verdict<bool> {
        let wakes = self.machines.iter().enumerate().map(|(at, machine)| (machine.next_turn(), at));
        let (wake, machine) = wakes.min().unwrap_or((Time::MAX, 0));
        let due = self.queue.peek().map_or(Time::MAX, |next| next.0.0);
        self.now = self.now.max(wake.min(due).min(limit));
        if wake.min(due) > limit {
            return Ok(false);
        }
        self.steps += 1;
        ensure!(self.steps < MAX_STEPS, "Progress: something spins");
        self.trace(self.now);
        if wake < due {
            self.turn(machine)?;
        } else if let Some(Reverse((_, _, place))) = self.queue.pop() {
            self.free_places.push(place);
            self.events[place].take().map_or(Ok(()), |event| self.happen(event))?;
        }
        Ok(true)
    }

    fn happen(&mut self, event: Event) -> Verdict {
        match event {
            Event::Message { from, to, bytes } => return self.deliver(from, to, bytes),
            Event::Start(machine) => return self.start(machine),
            Event::Pump(stream) => return self.pump(stream),
            Event::Local(machine, work) => return self.work(machine, work),
            Event::GiveUp(call) => self.give_up(call),
            Event::Offer(transfer) => self.offer(transfer),
            Event::Timer(token) => self.notices.push_back(Notice::Timer(token)),
        }
        Ok(())
    }

    fn after(&mut self, delay: Time, event: Event) {
        let place = self.free_places.pop().unwrap_or_else(|| {
            self.events.push(None);
            self.events.len() - 1
        });
        self.events[place] = Some(event);
        let number = self.number();
        self.queue.push(Reverse((self.now.saturating_add(delay), number, place)));
    }

    pub(crate) fn set_timer(&mut self, delay: Time, token: u8) {
        self.after(delay, Event::Timer(token));
    }

    fn number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    /// Half to twice the usual, and now and then much longer.
    fn delay(&mut self, usual: Time) -> Time {
        self.random.u64(usual / 2..=usual * 2) + self.stall()
    }

    fn stall(&mut self) -> Time {
        if one_in(&mut self.random, self.settings.stalls) {
            self.random.u64(..40 * MILLISECOND)
        } else {
            0
        }
    }

    fn trace(&mut self, value: u64) {
        self.digest = (self.digest.rotate_left(5) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    pub(crate) fn count(&mut self, count: Count) {
        self.counts.add(count, 1);
    }

    /// What readers on the machine see, if it is up.
    pub fn published(&self, machine: usize) -> Option<&Arc<Published>> {
        self.machines[machine].process.as_ref().map(|process| &process.published)
    }

    /// Of those that believe they lead, the one with the latest term.
    pub fn leader(&self) -> Option<usize> {
        let stats = |at: usize| Some((self.published(at)?.stats, at));
        let leaders = (0..self.machines.len())
            .filter_map(stats)
            .filter(|(stats, at)| stats.leader == Some(self.id(*at)));
        leaders.max_by_key(|(stats, _)| stats.term).map(|(_, at)| at)
    }

    pub fn id(&self, machine: usize) -> MemberId {
        self.machines[machine].id
    }

    pub(crate) fn machine_of(&self, id: MemberId) -> Option<usize> {
        self.machines.iter().position(|machine| machine.id == id)
    }

    /// Checks all that clients have seen. Watchers of every key must have received every revision.
    pub fn check(&self) -> Verdict {
        keelson_check::check(&self.history).map_err(|violation| Failure(violation.to_string()))
    }
}
