//! Conveniences for scripted tests. They panic where a random run would return a failure.

use keelson_api::pb;
use keelson_check::{Call, Exchange, Outcome, Request};
use keelson_engine::Revision;

use super::{FAST_PACE, World};
use crate::{SECOND, Settings, Time, requests};

/// How long a script waits for anything, in simulated time. It is longer than any timeout of a member's.
const SCRIPT_TIMEOUT: Time = 30 * SECOND;

impl World {
    /// Founds a cluster, and waits until every member has announced itself and all have applied the announcements.
    pub fn ready(seed: u64, settings: Settings) -> Self {
        let mut world = Self::new(seed, settings);
        world.wait("the cluster to start", |world| {
            let all_announced = world.cluster.members.values().all(|member| member.incarnation != 0);
            let is_current =
                |machine| world.published(machine).is_some_and(|published| published.cluster == world.cluster);
            all_announced && (0..world.machines.len()).all(is_current)
        });
        world
    }

    /// Lets time pass.
    pub fn pass(&mut self, duration: Time) {
        let limit = self.now + duration;
        while self.step(limit).unwrap() {}
    }

    /// Lets time pass until `is_done`, which is asked after every event. `goal` names what is awaited, for the panic.
    #[track_caller]
    pub fn wait(&mut self, goal: &str, mut is_done: impl FnMut(&Self) -> bool) {
        let limit = self.now + SCRIPT_TIMEOUT;
        while !is_done(self) {
            assert!(self.step(limit).unwrap(), "waited in vain for {goal}");
        }
    }

    /// Waits for a leader. Returns its machine, and all the other machines.
    pub fn leader_and_followers(&mut self) -> (usize, Vec<usize>) {
        self.wait("a leader", |world| world.leader().is_some());
        let leader = self.leader().unwrap();
        let followers = (0..self.machines.len()).filter(|&machine| machine != leader).collect();
        (leader, followers)
    }

    /// Begins a call without letting time pass, and returns the call's number.
    pub fn begin_call(&mut self, machine: usize, request: Request) -> usize {
        self.call(machine, request, SCRIPT_TIMEOUT).unwrap()
    }

    /// Waits until a call has ended, whatever its outcome.
    #[track_caller]
    pub fn await_call(&mut self, call: usize) -> &Call {
        self.wait("an answer", |world| !world.is_open(call));
        &self.history.calls[call]
    }

    /// Makes a call that must succeed. Returns the response's revision, or 0 if it has none.
    #[track_caller]
    pub fn call_ok(&mut self, machine: usize, request: Request) -> i64 {
        let number = self.begin_call(machine, request);
        let call = self.await_call(number);
        assert!(matches!(call.outcome, Outcome::Answered(_)), "{call:?}");
        call.revision().unwrap_or(0)
    }

    /// The newest revision that readers on the machine see, or 0 if it is down.
    pub fn revision(&self, machine: usize) -> i64 {
        self.published(machine).map_or(0, |published| published.view.revision().0)
    }

    /// The last index of the machine's log, synced or not, or 0 if it is down.
    pub fn last_index(&self, machine: usize) -> u64 {
        self.process(machine).map_or(0, |process| process.member.engine().log().last().index.0)
    }

    /// The index just before the first entry of the machine's log, or 0 if it is down.
    pub fn log_base(&self, machine: usize) -> u64 {
        self.process(machine).map_or(0, |process| process.member.engine().log().base().index.0)
    }

    /// How many watchers the machine's hub has. A watcher that has fallen behind is not among them.
    pub fn watcher_count(&self, machine: usize) -> usize {
        self.process(machine).map_or(0, |process| process.hub.watcher_count())
    }

    /// Opens a stream with one watcher and a fast client, and returns the stream's number.
    pub fn watch(&mut self, machine: usize, request: pb::WatchCreateRequest) -> usize {
        let stream = self.open_stream(machine, FAST_PACE).expect("the machine is up");
        self.send_watch_request(stream, requests::create_watch(request));
        stream
    }

    /// The responses that a stream's client has received so far.
    pub fn received(&self, stream: usize) -> impl DoubleEndedIterator<Item = &pb::WatchResponse> {
        self.history.streams[stream].iter().filter_map(|(_, exchange)| match exchange {
            Exchange::Received(response) => Some(response),
            Exchange::Sent(_) => None,
        })
    }

    /// Checks everything that clients have seen. The checks need every revision's events, so this first watches all
    /// that the machine has not compacted.
    #[track_caller]
    pub fn check_history(&mut self, machine: usize) {
        let newest = self.call_ok(machine, requests::get("any"));
        let start = self.published(machine).unwrap().view.compacted().max(Revision::FIRST).0;
        let stream = self.watch(machine, requests::everything_from(start));
        let has_no_events = newest == Revision::FIRST.0;
        self.wait("the whole history", |world| has_no_events || world.streams[&stream].event_revision >= newest);
        self.record_hashes();
        self.check().unwrap();
    }
}
