//! The seats of every priority level, and the queues for them.
//!
//! - A level can always use its own seats. Beyond them it borrows, at once, what other levels may lend and are not
//!   using. A lender never waits for its seats to come back, so the total can be exceeded until those requests end.
//! - A flow is dealt a hand of its level's queues, and joins the shortest. The queue that has had the least
//!   seat-time goes next. So a heavy flow delays a light one only if it fills all of that one's hand.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

/// What a queue is charged for a seat in advance, until the request's real time is known.
const ADVANCE_SECONDS: f64 = 0.003;
/// Above what validation lets a level ask for.
const MAX_HAND: u32 = 64;

#[derive(Default)]
pub struct Pool(Mutex<State>);

#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub nominal: u32,
    pub lendable: u32,
    pub borrowable: u32,
    /// 0 if it rejects what it has no seat for.
    pub queues: u32,
    pub hand: u32,
    pub length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NoSeats,
    QueueFull,
    Late,
}

#[derive(Default)]
struct State {
    levels: BTreeMap<Arc<str>, Level>,
    waiting: usize,
    next_id: u64,
}

#[derive(Default)]
struct Level {
    limits: Limits,
    used: u32,
    waiting: usize,
    /// Only those with requests waiting or running.
    queues: HashMap<u32, Queue>,
    /// The seat-time of the queue that went last. An idle queue starts from here, so that it saves up nothing.
    clock: f64,
}

#[derive(Default)]
struct Queue {
    waiters: VecDeque<Waiter>,
    running: u32,
    served: f64,
}

struct Waiter {
    id: u64,
    seats: u32,
    wake: oneshot::Sender<()>,
}

/// Seats, or a place in a queue. Either is given up when this is dropped.
pub struct Ticket {
    pool: Arc<Pool>,
    level: Arc<str>,
    seats: u32,
    /// The queue, and the request's id in it.
    queued: Option<(u32, u64)>,
    began: Instant,
}

impl Pool {
    /// A level that is gone stays until its requests are done.
    pub fn configure(&self, limits: BTreeMap<Arc<str>, Limits>) {
        let mut state = self.0.lock();
        state
            .levels
            .retain(|name, level| limits.contains_key(name) || level.used > 0 || level.waiting > 0);
        for (name, limits) in limits {
            state.levels.entry(name).or_default().limits = limits;
        }
        state.dispatch();
    }

    /// `flow` gives the hash of the request's flow. What `on_wait` gives is kept while the request waits.
    pub async fn take<T>(
        self: &Arc<Self>,
        name: &Arc<str>,
        seats: u32,
        flow: impl FnOnce() -> u64,
        patience: Duration,
        on_wait: impl FnOnce() -> T,
    ) -> Result<Ticket, Refusal> {
        let waiting = self.0.lock().join(name, seats, flow)?;
        let queued = waiting.as_ref().map(|waiting| waiting.0);
        let mut ticket =
            Ticket { pool: Arc::clone(self), level: Arc::clone(name), seats, queued, began: Instant::now() };
        if let Some((_, woken)) = waiting {
            let _counted = on_wait();
            drop(timeout(patience, woken).await.map_err(|_| Refusal::Late)?);
            ticket.began = Instant::now();
        }
        Ok(ticket)
    }
}

type Waiting = ((u32, u64), oneshot::Receiver<()>);

impl State {
    /// `None` if it has its seats already.
    fn join(&mut self, name: &Arc<str>, seats: u32, flow: impl FnOnce() -> u64) -> Result<Option<Waiting>, Refusal> {
        let free = self.levels.get(name).is_none_or(|level| level.waiting == 0 && self.fits(level, seats));
        let level = self.levels.entry(Arc::clone(name)).or_default();
        if free {
            level.used += seats;
            return Ok(None);
        }
        let index = level.shortest_queue(flow()).ok_or(Refusal::NoSeats)?;
        if level
            .queues
            .get(&index)
            .is_some_and(|queue| queue.waiters.len() >= level.limits.length as usize)
        {
            return Err(Refusal::QueueFull);
        }
        let queue = level.queues.entry(index).or_default();
        if queue.waiters.is_empty() {
            queue.served = queue.served.max(level.clock);
        }
        let (wake, woken) = oneshot::channel();
        let id = self.next_id;
        queue.waiters.push_back(Waiter { id, seats, wake });
        (level.waiting, self.waiting, self.next_id) = (level.waiting + 1, self.waiting + 1, id + 1);
        self.dispatch();
        Ok(Some(((index, id), woken)))
    }

    /// An idle level takes any request, or one that is wider than the level would never run.
    fn fits(&self, level: &Level, seats: u32) -> bool {
        let beyond = (level.used + seats).saturating_sub(level.limits.nominal);
        let spare = || {
            let others = self.levels.values().filter(|other| !std::ptr::eq(*other, level));
            let idle = |other: &Level| i64::from(other.limits.nominal) - i64::from(other.used);
            // A level that is borrowing counts as less than nothing, and one with a queue lends nothing.
            others
                .map(|other| idle(other).min(if other.waiting > 0 { 0 } else { other.limits.lendable.into() }))
                .sum::<i64>()
        };
        level.used == 0 || beyond == 0 || beyond <= level.limits.borrowable && i64::from(beyond) <= spare()
    }

    /// Of the levels that could go on, the one that has borrowed least does.
    fn dispatch(&mut self) {
        while self.waiting > 0 {
            let ready = self.levels.iter().filter_map(|(name, level)| {
                let (index, seats) = level.next()?;
                self.fits(level, seats)
                    .then(|| (level.used.saturating_sub(level.limits.nominal), Arc::clone(name), index))
            });
            let Some((_, name, index)) = ready.min() else { return };
            self.levels.entry(name).or_default().start(index);
            self.waiting -= 1;
        }
    }
}

impl Level {
    fn shortest_queue(&self, flow: u64) -> Option<u32> {
        let Limits { queues, hand, .. } = self.limits;
        let mut dealt = Vec::new();
        for round in 0..hand.min(queues).min(MAX_HAND) {
            let mut hasher = DefaultHasher::new();
            (flow, round).hash(&mut hasher);
            let mut card = (hasher.finish() % u64::from(queues)) as u32;
            while dealt.contains(&card) {
                card = (card + 1) % queues;
            }
            dealt.push(card);
        }
        let load = |index: &u32| self.queues.get(index).map_or((0, 0), |queue| (queue.waiters.len(), queue.running));
        dealt.into_iter().min_by_key(load)
    }

    /// The queue whose turn it is, and the seats that its first request needs.
    fn next(&self) -> Option<(u32, u32)> {
        let firsts = self
            .queues
            .iter()
            .filter_map(|(index, queue)| Some((queue.served, queue.waiters.front()?, *index)));
        let (_, first, index) =
            firsts.min_by(|left, right| left.0.total_cmp(&right.0).then(left.1.id.cmp(&right.1.id)))?;
        Some((index, first.seats))
    }

    fn start(&mut self, index: u32) {
        let queue = self.queues.entry(index).or_default();
        let Some(Waiter { seats, wake, .. }) = queue.waiters.pop_front() else {
            return;
        };
        self.clock = self.clock.max(queue.served);
        queue.served += f64::from(seats) * ADVANCE_SECONDS;
        queue.running += 1;
        (self.used, self.waiting) = (self.used + seats, self.waiting - 1);
        // If the client has gone, its ticket is about to give the seats back.
        _ = wake.send(());
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let state = &mut *self.pool.0.lock();
        let Some(level) = state.levels.get_mut(&self.level) else { return };
        let mut seats = self.seats;
        if let Some((index, id)) = self.queued {
            let queue = level.queues.entry(index).or_default();
            if let Some(position) = queue.waiters.iter().position(|waiter| waiter.id == id) {
                queue.waiters.remove(position);
                (seats, level.waiting, state.waiting) = (0, level.waiting - 1, state.waiting - 1);
            } else {
                queue.running -= 1;
                queue.served += f64::from(seats) * (self.began.elapsed().as_secs_f64() - ADVANCE_SECONDS);
            }
            if queue.waiters.is_empty() && queue.running == 0 {
                level.queues.remove(&index);
            }
        }
        level.used -= seats;
        state.dispatch();
    }
}

#[cfg(test)]
mod tests;
