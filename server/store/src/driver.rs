//! Runs the member, and does what it asks on three more threads: the log, background tasks and watches.
//!
//! Waking a thread can cost more than a sync. So the member is behind a lock, and a thread that has news for it runs a
//! round itself if the lock is free. The member's own thread keeps time, and does the rounds that are too long for
//! the others. It never waits for the disk, so a member with a stuck disk still answers and gives up the lead.
//!
//! Events are taken from their queue only under the lock, which keeps them in order.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use keelson_engine::{LogWrite, Task};
use keelson_member::{Fault, Input, Member, Published};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use crate::Error;
use crate::background;
use crate::fatal::spawn_thread;
use crate::lanes::Replies;
use crate::peer::Peers;
use crate::shared::{Shared, Waiter};

/// Batches taken in one round, at most.
const EVENTS_PER_ROUND: usize = 256;
/// The most entries that the peers' thread applies itself, and the log's while it has a batch waiting.
const FEW_ENTRIES: u64 = 64;
/// While single writes follow each other this closely, the log's thread stays awake for the next. Waking it would add
/// a third to each. It yields to any other thread meanwhile.
const LINGER: Duration = Duration::from_micros(400);

/// The queue of these has no limit of its own: requests hold slots, and peers' messages hold the permit here.
pub(crate) enum Event {
    Inputs(Vec<Input<Waiter>>, Option<OwnedSemaphorePermit>),
    Stop,
}

/// The thread that runs a round, which decides how much applying it can afford.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Runner {
    Lane,
    Peers,
    Log,
    Member,
}

pub(crate) struct Driver {
    events: Sender<Event>,
    nudges: Sender<()>,
    /// Empty before the start, and after a stop or a fault.
    running: Mutex<Option<Running>>,
}

/// The receiving ends of a `Driver`'s queues.
pub(crate) struct Queues(Receiver<Event>, Receiver<()>);

struct Running {
    member: Member<Waiter>,
    events: Receiver<Event>,
    started: Instant,
    stopping: bool,
    outlets: Outlets,
}

struct Outlets {
    shared: Arc<Shared>,
    peers: Peers,
    lanes: Vec<Replies>,
    writes: Sender<LogWrite>,
    tasks: Sender<Task>,
}

impl Driver {
    pub fn new() -> (Self, Queues) {
        let (events, queued) = crossbeam_channel::unbounded();
        let (nudges, nudged) = crossbeam_channel::bounded(1);
        (Self { events, nudges, running: Mutex::new(None) }, Queues(queued, nudged))
    }

    /// The thread that is returned ends after `Event::Stop` or a fault, with the data directory closed.
    pub fn start(
        shared: &Arc<Shared>,
        member: Member<Waiter>,
        Queues(events, nudged): Queues,
        mut peers: Peers,
        lanes: Vec<Replies>,
    ) -> Result<JoinHandle<()>, Error> {
        let (writes, log) = worker("log", shared, write_log)?;
        let (tasks, upkeep) = worker("background", shared, background::run)?;
        let own = shared.clone();
        let watches = spawn_thread("watches", move || own.dispatcher.run(&own))?;
        peers.connect_all(&shared.state().cluster);
        let outlets = Outlets { shared: shared.clone(), peers, lanes, writes, tasks };
        *shared.driver.running.lock() =
            Some(Running { member, events, started: Instant::now(), stopping: false, outlets });

        let own = shared.clone();
        spawn_thread("member", move || {
            let closed = own.driver.keep_time(&nudged).map(|running| running.member.close());
            if let Some(Err(fault)) = closed {
                own.fail(fault);
            }
            own.dispatcher.stop();
            // After a fault the disk may never answer.
            if own.faults.capacity() > 0 && !own.faults.is_closed() {
                [log, upkeep, watches].into_iter().for_each(|thread| drop(thread.join()));
            }
        })
    }

    /// Leaves an event to the member's thread. Once the member has stopped, it is dropped.
    pub fn post(&self, event: Event) {
        let _ = self.events.send(event);
        let _ = self.nudges.try_send(());
    }

    /// Handles an event on this thread, unless another is running a round.
    pub fn offer(&self, event: Event, runner: Runner) {
        let _ = self.events.send(event);
        // The disk idles until the log's thread has its next batch, so that thread may as well wait for its turn.
        let running = if runner == Runner::Log {
            Some(self.running.lock())
        } else {
            self.running.try_lock()
        };
        if !running.is_some_and(|mut running| round(&mut running, runner)) {
            let _ = self.nudges.try_send(());
        }
    }

    /// Gives the member once it has come to rest, or nothing after a fault.
    fn keep_time(&self, nudged: &Receiver<()>) -> Option<Running> {
        loop {
            let mut slot = self.running.lock();
            let done = round(&mut slot, Runner::Member);
            let running = slot.as_mut()?;
            if running.stopping && running.member.prepare_to_close() {
                return slot.take();
            }
            let wake = running.started + running.member.next_wake();
            let rests = done || running.stopping;
            // Fairly, or a long run of rounds would keep the log waiting.
            parking_lot::MutexGuard::unlock_fair(slot);
            if rests {
                let _ = nudged.recv_deadline(wake);
            }
        }
    }
}

/// A thread that does one job at a time.
fn worker<J: Send + 'static>(
    name: &str,
    shared: &Arc<Shared>,
    run: fn(&Shared, Receiver<J>),
) -> Result<(Sender<J>, JoinHandle<()>), Error> {
    let (jobs, taken) = crossbeam_channel::bounded(1);
    let own = shared.clone();
    Ok((jobs, spawn_thread(name, move || run(&own, taken))?))
}

fn write_log(shared: &Shared, writes: Receiver<LogWrite>) {
    let mut free_since = Instant::now();
    for write in &writes {
        let is_lone_writer = write.entry_count() == 1 && free_since.elapsed() < LINGER;
        let written = shared.metrics.time(&shared.metrics.log_sync, || write.run());
        shared.driver.offer(Event::Inputs(vec![Input::Written(written)], None), Runner::Log);
        shared.dispatcher.help(shared);
        free_since = Instant::now();
        while is_lone_writer && writes.is_empty() && free_since.elapsed() < LINGER {
            std::thread::yield_now();
        }
    }
}

/// Returns whether that left nothing for the member's thread to do. A fault ends the member on any thread.
fn round(slot: &mut Option<Running>, runner: Runner) -> bool {
    let Some(running) = slot else { return false };
    let error = match running.round(runner) {
        Ok(done) => return done,
        Err(fault) => fault,
    };
    running.outlets.shared.fail(error);
    *slot = None;
    false
}

impl Running {
    fn round(&mut self, runner: Runner) -> Result<bool, Fault> {
        let member = &mut self.member;
        member.set_time(self.started.elapsed())?;
        for event in self.events.try_iter().take(EVENTS_PER_ROUND) {
            match event {
                Event::Inputs(inputs, _permit) => inputs.into_iter().try_for_each(|input| member.handle(input))?,
                Event::Stop => self.stopping = true,
            }
        }
        member.replicate()?;
        let writes_next = member.outputs().write.is_some();
        self.outlets.carry_out(member);
        let affordable = match runner {
            Runner::Lane => member.backlog() == 0,
            Runner::Peers => member.backlog() <= FEW_ENTRIES,
            Runner::Log => !writes_next || member.backlog() <= FEW_ENTRIES,
            Runner::Member => true,
        };
        if affordable {
            member.apply()?;
            self.outlets.carry_out(member);
        }
        if runner != Runner::Log {
            self.outlets.shared.dispatcher.wake();
        }
        let waits = self.events.is_empty() && member.next_wake() > self.started.elapsed();
        Ok(affordable && waits && !self.stopping)
    }
}

impl Outlets {
    fn carry_out(&mut self, member: &mut Member<Waiter>) {
        let out = member.outputs();
        // A worker that is gone has panicked, and has reported that.
        if let Some(write) = out.write.take() {
            let _ = self.writes.send(write);
        }
        if let Some(task) = out.task.take() {
            let _ = self.tasks.send(task);
        }
        self.peers.send(out.messages.drain(..));
        out.snapshots.drain(..).for_each(|snapshot| self.peers.send_snapshot(snapshot));

        let states = out.published.take().map(|new| {
            let old = self.shared.state();
            if old.view.history_complete_after() != new.view.history_complete_after() && self.shared.hub.has_watchers()
            {
                self.shared.dispatcher.keep(old.clone());
            }
            self.shared.published.store(new.clone());
            (old, new)
        });
        if !out.replies.is_empty() {
            let mut batches: Vec<_> = self.lanes.iter().map(|_| Vec::new()).collect();
            for (waiter, outcome) in out.replies.drain(..) {
                match waiter.lane {
                    Some(lane) => batches[lane].push((waiter, outcome)),
                    None => drop(waiter.reply.send(outcome)),
                }
            }
            let filled = self.lanes.iter().zip(batches).filter(|(_, batch)| !batch.is_empty());
            filled.for_each(|(lane, batch)| drop(lane.send(batch)));
        }
        if let Some((old, new)) = states {
            self.announce(&old, new);
        }
    }

    fn announce(&mut self, old: &Published, new: Arc<Published>) {
        let members_changed = !Arc::ptr_eq(&old.cluster, &new.cluster);
        if members_changed {
            self.peers.connect_all(&new.cluster);
        }
        if members_changed || old.stats.leader != new.stats.leader || !Arc::ptr_eq(&old.alarms, &new.alarms) {
            self.shared.changes.send_replace(());
        }
        if new.view.revision() > old.view.revision() && self.shared.hub.has_watchers() {
            self.shared.dispatcher.queue(new);
        }
    }
}
