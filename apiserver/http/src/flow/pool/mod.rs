//! The seats of every priority level, and the queues for them.
//!
//! - **Borrowing.** A level can always use its nominal seats. Beyond those, it borrows what other levels may lend and
//!   are not using. A lender never waits for its seats to come back, so the server's total can be exceeded until the
//!   borrowing requests end.
//! - **Shuffle sharding.** Each flow is dealt a hand of its level's queues, and a request joins the shortest of them.
//!   So a heavy flow delays a light one only if it fills every queue in the light flow's hand.
//! - **Fair queuing.** A queue's virtual time is the seat-seconds that it has used. The queue with the least goes next.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

/// How long a request is assumed to run when it starts. Its queue's virtual time is corrected when it ends.
const ESTIMATED_SECONDS: f64 = 0.003;
/// Bounds the work of dealing a hand. Validation allows only smaller hands.
const MAX_HAND_SIZE: u32 = 64;

/// The seats and queues of all priority levels. They share one lock, because levels borrow from each other.
#[derive(Default)]
pub struct Pool {
    state: Mutex<State>,
}

/// The limits of each priority level that has any, by the level's name.
pub type LimitsByLevel = BTreeMap<Arc<str>, Limits>;

/// The limits of one priority level.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    /// The level's own seats.
    pub nominal: u32,
    /// How many of those other levels may borrow.
    pub lendable: u32,
    /// How many seats the level may borrow.
    pub borrowable: u32,
    /// Zero if the level rejects a request that finds no seat.
    pub queues: u32,
    /// How many queues each flow is dealt.
    pub hand_size: u32,
    /// How many requests may wait in one queue.
    pub queue_length: u32,
}

/// Why a request got no seats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// The level is full, and has no queues.
    ConcurrencyLimit,
    QueueFull,
    TimedOut,
}

/// A request's seats, or its place in a queue. Either is given up when the ticket is dropped.
pub struct Ticket {
    pool: Arc<Pool>,
    level: Arc<str>,
    seats: u32,
    /// `None` if the request got its seats without joining a queue.
    place: Option<Place>,
    /// When the request got its seats.
    started: Instant,
}

#[derive(Default)]
struct State {
    levels: BTreeMap<Arc<str>, Level>,
    /// The sum of every level's `waiting`.
    waiting: usize,
    next_waiter_id: u64,
}

#[derive(Default)]
struct Level {
    limits: Limits,
    /// The seats that running requests hold, borrowed ones included.
    used_seats: u32,
    /// The number of waiters in all the level's queues.
    waiting: usize,
    /// By index. A queue is present only while it has a request that waits or runs.
    queues: HashMap<u32, Queue>,
    /// The highest virtual time at which a queue has been served. A queue that was idle resumes from here, so that it
    /// gets no credit for the time in which it had nothing to run.
    virtual_time: f64,
}

#[derive(Default)]
struct Queue {
    waiters: VecDeque<Waiter>,
    /// The number of requests that have left the queue, and still hold their seats.
    running: u32,
    virtual_time: f64,
}

struct Waiter {
    /// Rises with the order of arrival.
    id: u64,
    seats: u32,
    wake: oneshot::Sender<()>,
}

/// Where a request was queued.
#[derive(Clone, Copy)]
struct Place {
    queue: u32,
    waiter_id: u64,
}

/// What became of a request that was not rejected on arrival.
enum Arrival {
    Seated,
    Queued { place: Place, woken: oneshot::Receiver<()> },
}

/// The request that is to run next at one level.
struct Next {
    queue: u32,
    seats: u32,
}

impl Pool {
    /// Replaces the limits of all levels. A level that is no longer listed stays while it has requests.
    pub fn configure(&self, limits: LimitsByLevel) {
        let mut state = self.state.lock();
        state
            .levels
            .retain(|name, level| limits.contains_key(name) || level.used_seats > 0 || level.waiting > 0);
        for (name, limits) in limits {
            state.levels.entry(name).or_default().limits = limits;
        }
        state.dispatch();
    }

    /// Takes `seats` at a level, waiting for them if the level has queues.
    ///
    /// `flow_hash` and `on_wait` are called only if the request finds no free seats. The value that `on_wait` returns
    /// is held for as long as the request waits.
    pub async fn acquire<Guard>(
        self: &Arc<Self>,
        level: &Arc<str>,
        seats: u32,
        flow_hash: impl FnOnce() -> u64,
        longest_wait: Duration,
        on_wait: impl FnOnce() -> Guard,
    ) -> Result<Ticket, Rejection> {
        let arrival = self.state.lock().arrive(level, seats, flow_hash)?;
        // The ticket exists before the wait, so that a request that times out or is cancelled leaves its queue.
        let mut ticket = Ticket {
            pool: Arc::clone(self),
            level: Arc::clone(level),
            seats,
            place: None,
            started: Instant::now(),
        };
        if let Arrival::Queued { place, woken } = arrival {
            ticket.place = Some(place);
            let _guard = on_wait();
            if timeout(longest_wait, woken).await.is_err() {
                return Err(Rejection::TimedOut);
            }
            ticket.started = Instant::now();
        }
        Ok(ticket)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.pool.state.lock().release(self);
    }
}

impl State {
    fn arrive(&mut self, name: &Arc<str>, seats: u32, flow_hash: impl FnOnce() -> u64) -> Result<Arrival, Rejection> {
        let can_start = self.levels.get(name).is_none_or(|level| level.waiting == 0 && self.has_room(level, seats));
        let level = self.levels.entry(Arc::clone(name)).or_default();
        if can_start {
            level.used_seats += seats;
            return Ok(Arrival::Seated);
        }

        let index = level.shortest_queue(flow_hash()).ok_or(Rejection::ConcurrencyLimit)?;
        let max_waiters = level.limits.queue_length as usize;
        if level.queues.get(&index).is_some_and(|queue| queue.waiters.len() >= max_waiters) {
            return Err(Rejection::QueueFull);
        }
        let queue = level.queues.entry(index).or_default();
        if queue.waiters.is_empty() {
            queue.virtual_time = queue.virtual_time.max(level.virtual_time);
        }
        let place = Place { queue: index, waiter_id: self.next_waiter_id };
        let (wake, woken) = oneshot::channel();
        queue.waiters.push_back(Waiter { id: place.waiter_id, seats, wake });
        level.waiting += 1;
        self.waiting += 1;
        self.next_waiter_id += 1;
        self.dispatch();
        Ok(Arrival::Queued { place, woken })
    }

    fn release(&mut self, ticket: &Ticket) {
        let Some(level) = self.levels.get_mut(&ticket.level) else { return };
        let mut holds_seats = true;
        if let Some(place) = ticket.place {
            let queue = level.queues.entry(place.queue).or_default();
            if let Some(position) = queue.waiters.iter().position(|waiter| waiter.id == place.waiter_id) {
                queue.waiters.remove(position);
                level.waiting -= 1;
                self.waiting -= 1;
                holds_seats = false;
            } else {
                queue.running -= 1;
                let unestimated_seconds = ticket.started.elapsed().as_secs_f64() - ESTIMATED_SECONDS;
                queue.virtual_time += f64::from(ticket.seats) * unestimated_seconds;
            }
            if queue.waiters.is_empty() && queue.running == 0 {
                level.queues.remove(&place.queue);
            }
        }
        if holds_seats {
            level.used_seats -= ticket.seats;
        }
        self.dispatch();
    }

    /// Whether `level` can start a request of `seats` at once, with its own seats or by borrowing.
    fn has_room(&self, level: &Level, seats: u32) -> bool {
        // An idle level takes any request. Otherwise a request that is wider than the level would never run.
        if level.used_seats == 0 {
            return true;
        }
        let to_borrow = (level.used_seats + seats).saturating_sub(level.limits.nominal);
        if to_borrow == 0 {
            return true;
        }
        let others = self.levels.values().filter(|other| !std::ptr::eq(*other, level));
        to_borrow <= level.limits.borrowable && i64::from(to_borrow) <= others.map(Level::seats_to_lend).sum()
    }

    /// Starts waiting requests for as long as any fits. The level that has borrowed the least goes first.
    fn dispatch(&mut self) {
        while self.waiting > 0 {
            let ready = self.levels.iter().filter_map(|(name, level)| {
                let next = level.next_request()?;
                self.has_room(level, next.seats).then_some((level.borrowed_seats(), name, next.queue))
            });
            let Some((_, name, queue)) = ready.min() else { return };
            let name = Arc::clone(name);
            self.levels.entry(name).or_default().start_first_waiter(queue);
            self.waiting -= 1;
        }
    }
}

impl Level {
    fn borrowed_seats(&self) -> u32 {
        self.used_seats.saturating_sub(self.limits.nominal)
    }

    /// Negative while the level is borrowing. A level with waiting requests lends nothing.
    fn seats_to_lend(&self) -> i64 {
        let idle = i64::from(self.limits.nominal) - i64::from(self.used_seats);
        let lendable = if self.waiting > 0 { 0 } else { self.limits.lendable };
        idle.min(lendable.into())
    }

    /// The shortest queue in a flow's hand. Returns `None` if the level has no queues.
    fn shortest_queue(&self, flow_hash: u64) -> Option<u32> {
        let load = |index: &u32| self.queues.get(index).map_or((0, 0), |queue| (queue.waiters.len(), queue.running));
        self.deal_hand(flow_hash).into_iter().min_by_key(load)
    }

    /// Distinct queue indexes, which are always the same for the same flow.
    fn deal_hand(&self, flow_hash: u64) -> Vec<u32> {
        let Limits { queues, hand_size, .. } = self.limits;
        let mut hand = Vec::new();
        for position in 0..hand_size.min(queues).min(MAX_HAND_SIZE) {
            let mut hasher = DefaultHasher::new();
            (flow_hash, position).hash(&mut hasher);
            let mut index = (hasher.finish() % u64::from(queues)) as u32;
            while hand.contains(&index) {
                index = (index + 1) % queues;
            }
            hand.push(index);
        }
        hand
    }

    /// The first waiter of the queue with the least virtual time. Between equal queues, the earlier waiter wins.
    fn next_request(&self) -> Option<Next> {
        let heads = self.queues.iter().filter_map(|(index, queue)| Some((*index, queue, queue.waiters.front()?)));
        let (index, _, waiter) = heads.min_by(|(_, left, left_waiter), (_, right, right_waiter)| {
            left.virtual_time.total_cmp(&right.virtual_time).then(left_waiter.id.cmp(&right_waiter.id))
        })?;
        Some(Next { queue: index, seats: waiter.seats })
    }

    fn start_first_waiter(&mut self, index: u32) {
        let queue = self.queues.entry(index).or_default();
        let Some(Waiter { seats, wake, .. }) = queue.waiters.pop_front() else {
            return;
        };
        self.virtual_time = self.virtual_time.max(queue.virtual_time);
        queue.virtual_time += f64::from(seats) * ESTIMATED_SECONDS;
        queue.running += 1;
        self.used_seats += seats;
        self.waiting -= 1;
        // If the request has just been cancelled, its ticket is about to release the seats.
        _ = wake.send(());
    }
}

#[cfg(test)]
mod tests;
