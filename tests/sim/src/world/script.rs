//! For tests that tell a story. These panic where a random run would report.

use keelson_api::pb;
use keelson_check::{Call, Exchange, Outcome, Request};
use keelson_engine::Revision;

use super::World;
use crate::{SECOND, Settings, Time, shapes};

/// Simulated, and longer than any timeout.
const PATIENCE: Time = 30 * SECOND;

impl World {
    /// A cluster whose members all know their leader and each other's names.
    pub fn ready(seed: u64, settings: Settings) -> Self {
        let mut world = Self::new(seed, settings);
        world.wait("the cluster to start", |world| {
            let announced = world.roster.members.values().all(|member| member.incarnation != 0);
            announced
                && (0..world.machines.len()).all(|at| world.published(at).is_some_and(|it| it.cluster == world.roster))
        });
        world
    }

    pub fn pass(&mut self, time: Time) {
        let limit = self.now + time;
        while self.step(limit).unwrap() {}
    }

    #[track_caller]
    pub fn wait(&mut self, what: &str, mut done: impl FnMut(&Self) -> bool) {
        let limit = self.now + PATIENCE;
        while !done(self) {
            assert!(self.step(limit).unwrap(), "waited in vain for {what}");
        }
    }

    /// The leader, and the other machines.
    pub fn roles(&mut self) -> (usize, Vec<usize>) {
        self.wait("a leader", |world| world.leader().is_some());
        let leader = self.leader().unwrap();
        (leader, (0..self.machines.len()).filter(|at| *at != leader).collect())
    }

    pub fn begin(&mut self, machine: usize, request: Request) -> usize {
        self.call(machine, request, PATIENCE).unwrap()
    }

    #[track_caller]
    pub fn end(&mut self, call: usize) -> &Call {
        self.wait("an answer", |world| !world.is_open(call));
        &self.history.calls[call]
    }

    /// Makes a call that must succeed. Gives the revision, if its response has one.
    #[track_caller]
    pub fn must(&mut self, machine: usize, request: Request) -> i64 {
        let call = self.begin(machine, request);
        let call = self.end(call);
        assert!(matches!(call.outcome, Outcome::Answered(_)), "{call:?}");
        call.revision().unwrap_or(0)
    }

    pub fn revision(&self, machine: usize) -> i64 {
        self.published(machine).map_or(0, |published| published.view.revision().0)
    }

    pub fn last_index(&self, machine: usize) -> u64 {
        self.machines[machine]
            .process
            .as_ref()
            .map_or(0, |process| process.member.engine().log().last().index.0)
    }

    pub fn log_base(&self, machine: usize) -> u64 {
        self.machines[machine]
            .process
            .as_ref()
            .map_or(0, |process| process.member.engine().log().base().index.0)
    }

    /// Those that are live.
    pub fn watcher_count(&self, machine: usize) -> usize {
        self.machines[machine].process.as_ref().map_or(0, |process| process.hub.watcher_count())
    }

    pub fn watch(&mut self, machine: usize, request: pb::WatchCreateRequest) -> usize {
        let stream = self.open_stream(machine, 100).expect("the machine is up");
        self.tell_stream(stream, shapes::create(request));
        stream
    }

    pub fn received(&self, stream: usize) -> impl DoubleEndedIterator<Item = &pb::WatchResponse> {
        self.history.streams[stream].iter().filter_map(|(_, exchange)| match exchange {
            Exchange::Received(response) => Some(response),
            Exchange::Sent(_) => None,
        })
    }

    /// Reads the history that the machine has not compacted, and then checks all that clients have seen.
    #[track_caller]
    pub fn check_through(&mut self, machine: usize) {
        let newest = self.must(machine, shapes::get("any"));
        let start = self.published(machine).unwrap().view.compacted().max(Revision::FIRST).0;
        let stream = self.watch(machine, shapes::everything_from(start));
        self.wait("the whole history", |world| newest == 1 || world.streams[&stream].newest_event >= newest);
        self.record_hashes();
        self.check().unwrap();
    }
}
