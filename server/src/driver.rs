//! Runs the member on its own thread, and does what it asks on three more: the log, background tasks and watches.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use keelson_engine::{Task, Write};
use keelson_member::{Fault, Input, Member, Published};
use tokio::sync::OwnedSemaphorePermit;

use crate::Error;
use crate::lanes::Replies;
use crate::peer::Peers;
use crate::shared::{Shared, Waiter};

/// Batches taken between two rounds of the member, at most.
const EVENTS_PER_ROUND: usize = 256;
/// States waiting to be dispatched to watchers. Any more are skipped, and the next dispatch covers their changes.
pub(crate) const DISPATCH_BACKLOG: usize = 16;

/// The channel of these has no limit of its own: requests hold slots, and peers' messages hold the permit here.
pub(crate) enum Event {
    Inputs(Vec<Input<Waiter>>, Option<OwnedSemaphorePermit>),
    Stop,
}

pub(crate) enum Dispatch {
    Of(Arc<Published>),
    Newest,
    Stop,
}

/// Starts a thread whose panic stops the member, instead of leaving it half alive.
pub(crate) fn spawn(
    name: &str,
    shared: &Arc<Shared>,
    work: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    let (faults, panicked) = (shared.faults.clone(), Error::Panic(name.into()));
    let guarded = move || {
        if std::panic::catch_unwind(AssertUnwindSafe(work)).is_err() {
            let _ = faults.try_send(panicked);
        }
    };
    std::thread::Builder::new().name(name.into()).spawn(guarded).map_err(Error::Thread)
}

/// A thread that does one job at a time and reports each to the member.
fn worker<J: Send + 'static>(
    name: &str,
    shared: &Arc<Shared>,
    run: fn(&Shared, J) -> Input<Waiter>,
) -> Result<(Sender<J>, JoinHandle<()>), Error> {
    let ((jobs, taken), own) = (crossbeam_channel::bounded(1), shared.clone());
    Ok((jobs, spawn(name, shared, move || taken.into_iter().for_each(|job| own.tell(run(&own, job))))?))
}

pub(crate) struct Driver {
    shared: Arc<Shared>,
    peers: Peers,
    lanes: Vec<Replies>,
    writes: Sender<Write>,
    tasks: Sender<Task>,
    dispatches: Sender<Dispatch>,
}

impl Driver {
    /// The thread that is returned ends after `Event::Stop` or a fault, with the data directory closed.
    pub fn start(
        shared: &Arc<Shared>,
        member: Member<Waiter>,
        events: Receiver<Event>,
        (dispatches, to_dispatch): (Sender<Dispatch>, Receiver<Dispatch>),
        peers: Peers,
        lanes: Vec<Replies>,
    ) -> Result<JoinHandle<()>, Error> {
        let (writes, log) = worker("log", shared, |shared, write: Write| {
            Input::Written(shared.metrics.time(&shared.metrics.log_sync, || write.run()))
        })?;
        let (tasks, background) = worker("background", shared, |shared, task: Task| {
            Input::TaskDone(shared.metrics.time(&shared.metrics.background_task, || task.run()))
        })?;
        let own = shared.clone();
        let watches = spawn("watches", shared, move || dispatch(&own, &to_dispatch))?;
        let mut driver = Self { shared: shared.clone(), peers, lanes, writes, tasks, dispatches };
        spawn("member", shared, move || {
            if let Err(fault) = driver.run(member, events) {
                driver.shared.fail(fault);
            }
            let _ = driver.dispatches.send(Dispatch::Stop);
            let faulted = driver.shared.faults.capacity() == 0 || driver.shared.faults.is_closed();
            drop(driver);
            // After a fault the disk may never answer.
            if !faulted {
                [log, background, watches].into_iter().for_each(|thread| drop(thread.join()));
            }
        })
    }

    fn run(&mut self, mut member: Member<Waiter>, events: Receiver<Event>) -> Result<(), Fault> {
        let started = Instant::now();
        let mut stopping = false;
        self.peers.connect_all(&self.shared.state().cluster);
        while !(stopping && member.wind_down()) {
            let first = events.recv_deadline(started + member.next_wake()).ok();
            member.set_time(started.elapsed())?;
            for event in first.into_iter().chain(events.try_iter().take(EVENTS_PER_ROUND)) {
                match event {
                    Event::Inputs(inputs, _permit) => inputs.into_iter().try_for_each(|input| member.handle(input))?,
                    Event::Stop => stopping = true,
                }
            }
            member.replicate()?;
            self.carry_out(&mut member);
            member.apply()?;
            self.carry_out(&mut member);
        }
        member.close()
    }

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

        let states = out.published.take().map(|new| (self.shared.published.swap(new.clone()), new));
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
            let _ = self.dispatches.try_send(Dispatch::Of(new));
        }
    }
}

fn dispatch(shared: &Shared, queue: &Receiver<Dispatch>) {
    while let Ok(first) = queue.recv() {
        let mut states: Vec<Arc<Published>> = Vec::new();
        for order in std::iter::once(first).chain(queue.try_iter().take(DISPATCH_BACKLOG)) {
            match order {
                Dispatch::Of(state) => states.push(state),
                Dispatch::Newest => {}
                Dispatch::Stop => return,
            }
        }
        states.push(shared.state());
        // The newest state covers the others, unless a compaction has taken some of their changes since.
        states.dedup_by(|newer, kept| {
            let covers = newer.view.intact_after() == kept.view.intact_after();
            if covers {
                std::mem::swap(newer, kept);
            }
            covers
        });
        if let Err(error) = states.iter().try_for_each(|state| shared.hub.dispatch(&state.view)) {
            shared.fail(error);
        }
    }
}
