//! Runs the member's steps, and carries out what each step asks for.
//!
//! A step feeds the member its queued inputs, lets it replicate and apply, and hands its outputs to the threads that do
//! the I/O: `log`, `background`, `watches` and `peers`.
//!
//! Waking a thread can cost more than a sync. So the member is behind a lock, and a thread that has input for it runs a
//! step itself if that lock is free. The `member` thread keeps time, and runs the steps that are too long for the
//! others.
//!
//! Invariants:
//! - Events leave their queue only under the lock, so the member gets them in order.
//! - No step waits for the disk. A member with a stuck disk still answers, and gives up the lead.
//! - The member has at most one log write and one background task under way, so handing one over never blocks.
//! - A state is published before any request that led to it is answered, and published states never go back.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TrySendError};
use keelson_engine::{LogWrite, Task};
use keelson_member::{Fault, Input, Member, Published};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::lanes::Replies;
use crate::peer::Peers;
use crate::shared::{Shared, Waiter};
use crate::{Error, background, fatal};

const MAX_EVENTS_PER_STEP: usize = 256;
/// The most entries that a thread with other urgent work applies itself.
const FEW_ENTRIES: u64 = 64;
/// While single writes follow each other this closely, the `log` thread stays awake for the next. Waking it would add a
/// third to each write's time. It yields to any other thread meanwhile.
const LINGER: Duration = Duration::from_micros(400);

/// Something for the member's next step.
///
/// The queue of events has no limit of its own, since every request holds a slot and every batch of peers' messages
/// holds a permit.
pub(crate) enum Event {
    Inputs {
        inputs: Vec<Input<Waiter>>,
        /// For peers' messages, their share of the inbound budget. It is released once the member has handled them.
        permit: Option<OwnedSemaphorePermit>,
    },
    /// The member is to finish the I/O that is under way, and close.
    Stop,
}

impl Event {
    pub fn single(input: Input<Waiter>) -> Self {
        Self::Inputs { inputs: vec![input], permit: None }
    }
}

/// The thread that runs a step, which decides how much applying that step can afford.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Runner {
    /// Applies nothing, since a lane's other connections would wait.
    Lane,
    /// Applies a few entries, since heartbeats would wait.
    Peers,
    /// Applies a few entries, or any number if there is no batch to write.
    Log,
    /// Applies any number.
    Member,
}

/// What a step leaves for the `member` thread.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Remaining {
    /// Nothing is due before the member's next timer.
    Nothing,
    /// Another step is needed at once.
    Work,
}

/// The way to the member, for any thread.
pub(crate) struct Driver {
    events: Sender<Event>,
    /// Wakes the `member` thread. It holds one signal, since one wake-up serves any number of events.
    wakeups: Sender<()>,
    /// `None` before the start, and after a stop or a fault.
    running: Mutex<Option<Running>>,
}

/// The receiving ends of a [`Driver`]'s channels, which [`Driver::start`] needs.
pub(crate) struct Receivers {
    events: Receiver<Event>,
    wakeups: Receiver<()>,
}

impl Driver {
    /// Events may be posted at once. They wait until [`Self::start`].
    pub fn new() -> (Self, Receivers) {
        let (events, event_receiver) = crossbeam_channel::unbounded();
        let (wakeups, wakeup_receiver) = crossbeam_channel::bounded(1);
        let receivers = Receivers { events: event_receiver, wakeups: wakeup_receiver };
        (Self { events, wakeups, running: Mutex::new(None) }, receivers)
    }

    /// Starts the member's threads, and returns the `member` thread. That thread ends after [`Event::Stop`] or a fault,
    /// with the data directory closed.
    pub fn start(
        shared: &Arc<Shared>,
        member: Member<Waiter>,
        Receivers { events, wakeups }: Receivers,
        mut peers: Peers,
        lanes: Vec<mpsc::UnboundedSender<Replies>>,
    ) -> Result<JoinHandle<()>, Error> {
        let (log_writes, log_write_receiver) = crossbeam_channel::bounded(1);
        let (tasks, task_receiver) = crossbeam_channel::bounded(1);
        let workers = [
            spawn("log", shared, move |shared| write_log(shared, &log_write_receiver))?,
            spawn("background", shared, move |shared| background::run(shared, &task_receiver))?,
            spawn("watches", shared, |shared| shared.dispatcher.run(shared))?,
        ];
        peers.connect_all(&shared.state().cluster);

        let outputs = OutputRouter { shared: shared.clone(), peers, lanes, log_writes, tasks };
        let running = Running { member, events, started: Instant::now(), stopping: false, outputs };
        let previous = shared.driver.running.lock().replace(running);
        assert!(previous.is_none(), "the driver was started twice");

        spawn("member", shared, move |shared| {
            // Closing the member drops the senders too, which ends the `log` and `background` threads.
            if let Some(running) = shared.driver.run_until_stopped(&wakeups)
                && let Err(fault) = running.close()
            {
                shared.fail(fault);
            }
            shared.dispatcher.stop();
            // After a fault the disk may never answer, so the workers are not waited for.
            if !shared.has_failed() {
                for worker in workers {
                    let _ = worker.join();
                }
            }
        })
    }

    /// Leaves an event to the `member` thread. Once the member has stopped, the event is dropped.
    pub fn post(&self, event: Event) {
        let _ = self.events.send(event);
        self.wake_member_thread();
    }

    /// Posts an event and runs a step on the calling thread, unless another thread is running one.
    pub fn post_and_step(&self, event: Event, runner: Runner) {
        let _ = self.events.send(event);
        let running = match runner {
            // The disk idles until the `log` thread has its next batch, so that thread may as well wait for the lock.
            Runner::Log => Some(self.running.lock()),
            _ => self.running.try_lock(),
        };
        let remaining = running.map_or(Remaining::Work, |mut running| step_or_fail(&mut running, runner));
        if remaining == Remaining::Work {
            self.wake_member_thread();
        }
    }

    fn wake_member_thread(&self) {
        let _ = self.wakeups.try_send(());
    }

    /// The loop of the `member` thread. Returns the member once it is ready to be closed, or `None` after a fault.
    fn run_until_stopped(&self, wakeups: &Receiver<()>) -> Option<Running> {
        loop {
            let mut guard = self.running.lock();
            let remaining = step_or_fail(&mut guard, Runner::Member);
            let running = guard.as_mut()?;
            if running.stopping && running.member.prepare_to_close() {
                return guard.take();
            }
            let next_timer = running.started + running.member.next_wake();
            // A member that is stopping has nothing to do until its I/O completes.
            let may_sleep = remaining == Remaining::Nothing || running.stopping;
            // An unfair unlock would let a long run of steps keep the `log` thread waiting.
            MutexGuard::unlock_fair(guard);
            if may_sleep {
                let _ = wakeups.recv_deadline(next_timer);
            }
        }
    }
}

fn spawn(
    name: &str,
    shared: &Arc<Shared>,
    work: impl FnOnce(&Shared) + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    let shared = shared.clone();
    fatal::spawn_thread(name, move || work(&shared))
}

/// The loop of the `log` thread: writes and syncs one batch, and then runs the step that follows from that.
fn write_log(shared: &Shared, writes: &Receiver<LogWrite>) {
    let mut idle_since = Instant::now();
    for write in writes {
        // A lone client that writes in a loop sends its next write as soon as it has this one's answer.
        let expects_another = write.entry_count() == 1 && idle_since.elapsed() < LINGER;
        let started = Instant::now();
        let written = write.run();
        shared.metrics.log_sync.observe(started.elapsed().as_secs_f64());

        shared.driver.post_and_step(Event::single(Input::Written(written)), Runner::Log);
        shared.dispatcher.dispatch_if_quick(shared);

        idle_since = Instant::now();
        while expects_another && writes.is_empty() && idle_since.elapsed() < LINGER {
            std::thread::yield_now();
        }
    }
}

/// Runs one step, if the member is running. A fault drops the member, so that no thread can run another step.
fn step_or_fail(slot: &mut Option<Running>, runner: Runner) -> Remaining {
    let Some(running) = slot else { return Remaining::Work };
    match running.step(runner) {
        Ok(remaining) => remaining,
        Err(fault) => {
            running.outputs.shared.fail(fault);
            *slot = None;
            // The `member` thread has to wake, and find the member gone.
            Remaining::Work
        }
    }
}

/// All that a step needs, behind the driver's lock.
struct Running {
    member: Member<Waiter>,
    events: Receiver<Event>,
    /// The zero of the member's clock.
    started: Instant,
    /// Whether [`Event::Stop`] has been received.
    stopping: bool,
    outputs: OutputRouter,
}

impl Running {
    fn step(&mut self, runner: Runner) -> Result<Remaining, Fault> {
        let member = &mut self.member;
        member.set_time(self.started.elapsed())?;
        for event in self.events.try_iter().take(MAX_EVENTS_PER_STEP) {
            match event {
                Event::Inputs { inputs, permit } => {
                    for input in inputs {
                        member.handle(input)?;
                    }
                    drop(permit);
                }
                Event::Stop => self.stopping = true,
            }
        }

        // The log and the peers get their work first, so that they do it while this thread applies.
        member.replicate()?;
        let has_log_write = member.outputs().write.is_some();
        self.outputs.route(member);

        let may_apply = match runner {
            Runner::Lane => member.backlog() == 0,
            Runner::Peers => member.backlog() <= FEW_ENTRIES,
            Runner::Log => !has_log_write || member.backlog() <= FEW_ENTRIES,
            Runner::Member => true,
        };
        if may_apply {
            member.apply()?;
            self.outputs.route(member);
        }
        // The `log` thread sees to the dispatch itself, once it has released the lock.
        if runner != Runner::Log {
            self.outputs.shared.dispatcher.wake();
        }

        let is_idle = self.events.is_empty() && member.next_wake() > self.started.elapsed();
        Ok(if may_apply && is_idle && !self.stopping {
            Remaining::Nothing
        } else {
            Remaining::Work
        })
    }

    fn close(self) -> Result<(), Fault> {
        self.member.close()
    }
}

/// Takes the member's outputs to the threads that act on them.
struct OutputRouter {
    shared: Arc<Shared>,
    peers: Peers,
    /// By the lane's number.
    lanes: Vec<mpsc::UnboundedSender<Replies>>,
    log_writes: Sender<LogWrite>,
    tasks: Sender<Task>,
}

impl OutputRouter {
    fn route(&mut self, member: &mut Member<Waiter>) {
        let outputs = member.outputs();
        if let Some(write) = outputs.write.take() {
            hand_over(&self.log_writes, write, "log write");
        }
        if let Some(task) = outputs.task.take() {
            hand_over(&self.tasks, task, "background task");
        }
        self.peers.send(outputs.messages.drain(..));
        for snapshot in outputs.snapshots.drain(..) {
            self.peers.send_snapshot(snapshot);
        }

        // A caller must find its write in the published state, but need not wait until the watchers have been told.
        let Some(new) = outputs.published.take() else {
            return self.send_replies(&mut outputs.replies);
        };
        let old = self.publish(new.clone());
        self.send_replies(&mut outputs.replies);
        self.announce_changes(&old, new);
    }

    /// Makes `new` the state that readers get, and returns the state before it.
    fn publish(&self, new: Arc<Published>) -> Arc<Published> {
        let old = self.shared.state();
        // No peer can trip this, since the member refuses a snapshot that is behind it in either number.
        assert!(
            new.stats.applied >= old.stats.applied && new.view.revision() >= old.view.revision(),
            "the published state goes back from index {} and revision {} to index {} and revision {}",
            old.stats.applied,
            old.view.revision(),
            new.stats.applied,
            new.view.revision(),
        );
        let drops_history = old.view.history_complete_after() != new.view.history_complete_after();
        if drops_history && self.shared.hub.has_watchers() {
            self.shared.dispatcher.queue_before_history_is_dropped(old.clone());
        }
        self.shared.published.store(new);
        old
    }

    /// Empties `replies`. Each lane gets its share as one batch, and callers on other threads are answered directly.
    fn send_replies(&self, replies: &mut Replies) {
        if replies.is_empty() {
            return;
        }
        let mut batches: Vec<Replies> = self.lanes.iter().map(|_| Vec::new()).collect();
        for (waiter, outcome) in replies.drain(..) {
            match waiter.lane {
                Some(lane) => {
                    assert!(lane < batches.len(), "a reply is for lane {lane}, of {} lanes", batches.len());
                    batches[lane].push((waiter, outcome));
                }
                None => waiter.answer(outcome),
            }
        }
        for (lane, batch) in self.lanes.iter().zip(batches) {
            if !batch.is_empty() {
                let _ = lane.send(batch);
            }
        }
    }

    /// Tells the peer transport, the waiting calls and the watchers about what differs between two states.
    fn announce_changes(&mut self, old: &Published, new: Arc<Published>) {
        let members_changed = !Arc::ptr_eq(&old.cluster, &new.cluster);
        let alarms_changed = !Arc::ptr_eq(&old.alarms, &new.alarms);
        if members_changed {
            self.peers.connect_all(&new.cluster);
        }
        if members_changed || alarms_changed || old.stats.leader != new.stats.leader {
            self.shared.notify_change();
        }
        if new.view.revision() > old.view.revision() && self.shared.hub.has_watchers() {
            self.shared.dispatcher.queue(new);
        }
    }
}

/// Gives a job to a worker thread. Waiting for that thread here would hold up every step, and could deadlock.
fn hand_over<J>(worker: &Sender<J>, job: J, kind: &str) {
    match worker.try_send(job) {
        Ok(()) => {}
        Err(TrySendError::Full(_)) => panic!("the member began a {kind} while the one before was still queued"),
        Err(TrySendError::Disconnected(_)) => panic!("the member began a {kind} after its thread had ended"),
    }
}
