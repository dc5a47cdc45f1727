//! The keys that a controller has to look at.
//!
//! Invariants:
//! - A key waits at most once, for the earliest time that anyone asked for. So there are no more keys than objects.
//! - A key is never worked on twice at once. One that is added meanwhile gets another turn afterwards.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::api::Failure;

const WORKERS: usize = 16;
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// Failures are common while objects come and go, so only those that last are logged.
const QUIET_FAILURES: u32 = 5;

/// When to look at the key again, if no event asks for that sooner.
pub type Outcome = Result<Option<Duration>, Failure>;

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    added: Notify,
}

#[derive(Default)]
struct State {
    slots: HashMap<Arc<str>, Slot>,
    /// The slots that are due at some time, and not running.
    waiting: BTreeSet<(Instant, Arc<str>)>,
}

#[derive(Default)]
struct Slot {
    due: Option<Instant>,
    running: bool,
    failures: u32,
}

impl Queue {
    pub fn add(&self, key: &str) {
        self.add_after(key, Duration::ZERO);
    }

    pub fn add_after(&self, key: &str, delay: Duration) {
        self.state.lock().schedule(key.into(), Instant::now() + delay);
        self.added.notify_one();
    }

    /// Ends every backoff, for when the cause of the failures may have gone.
    pub fn retry_failures(&self) {
        let failing = |(key, slot): (&Arc<str>, &Slot)| (slot.failures > 0).then(|| key.clone());
        let keys: Vec<_> = self.state.lock().slots.iter().filter_map(failing).collect();
        keys.iter().for_each(|key| self.add(key));
    }

    /// Gives each key to `reconcile` when it is due, for ever.
    pub async fn work<'a>(&self, controller: &str, reconcile: &(dyn Fn(Arc<str>) -> BoxFuture<'a, Outcome> + Sync)) {
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < WORKERS {
                let Some(key) = self.state.lock().start(Instant::now()) else {
                    break;
                };
                running.push(reconcile(key.clone()).map(move |outcome| (key, outcome)));
            }
            let next = self.state.lock().waiting.first().map(|first| first.0).filter(|_| running.len() < WORKERS);
            tokio::select! {
                Some((key, outcome)) = running.next() => {
                    let failures = self.state.lock().finish(key.clone(), &outcome, Instant::now());
                    if let (Err(error), true) = (outcome, failures > QUIET_FAILURES) {
                        tracing::warn!(controller, ?key, error = ?error.to_string(), "will try again");
                    }
                }
                () = tokio::time::sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
                () = self.added.notified() => {}
            }
        }
    }
}

impl State {
    fn schedule(&mut self, key: Arc<str>, due: Instant) {
        let slot = self.slots.entry(key.clone()).or_default();
        if slot.due.is_some_and(|earlier| earlier <= due) {
            return;
        }
        if let Some(later) = slot.due.replace(due) {
            self.waiting.remove(&(later, key.clone()));
        }
        if !slot.running {
            self.waiting.insert((due, key));
        }
    }

    fn start(&mut self, now: Instant) -> Option<Arc<str>> {
        self.waiting.first().filter(|first| first.0 <= now)?;
        let (_, key) = self.waiting.pop_first()?;
        let slot = self.slots.get_mut(&key)?;
        (slot.due, slot.running) = (None, true);
        Some(key)
    }

    /// Gives how many times in a row the key has failed. A conflict is a failure like any other.
    fn finish(&mut self, key: Arc<str>, outcome: &Outcome, now: Instant) -> u32 {
        let slot = self.slots.remove(&key).unwrap_or_default();
        let (again, failures) = match outcome {
            Ok(again) => (*again, 0),
            Err(_) => (Some(backoff(slot.failures)), slot.failures.saturating_add(1)),
        };
        if let Some(due) = slot.due.into_iter().chain(again.map(|delay| now + delay)).min() {
            self.slots.insert(key.clone(), Slot { failures, ..Slot::default() });
            self.schedule(key, due);
        } else if self.slots.is_empty() {
            self.slots.shrink_to(16);
        }
        failures
    }
}

/// Doubles with each failure, and is spread so that keys that failed together do not return together.
pub fn backoff(failures: u32) -> Duration {
    (FIRST_BACKOFF * (1 << failures.min(16))).min(MAX_BACKOFF).mul_f64(1.0 - fastrand::f64() / 4.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_key_waits_once_for_its_earliest_time() {
        let mut state = State::default();
        let now = Instant::now();
        [now + HOUR, now, now + HOUR].into_iter().for_each(|due| state.schedule("a".into(), due));
        assert_eq!(state.start(now).as_deref(), Some("a"));
        state.finish("a".into(), &Ok(None), now);
        assert_eq!(state.start(now + HOUR), None);
        assert!(state.slots.is_empty());
    }

    #[test]
    fn a_key_added_while_it_runs_gets_a_turn_afterwards() {
        let mut state = State::default();
        let now = Instant::now();
        state.schedule("a".into(), now);
        let key = state.start(now).unwrap();
        state.schedule("a".into(), now);
        assert_eq!(state.start(now), None);
        state.finish(key, &Ok(Some(HOUR)), now);
        assert_eq!(state.start(now).as_deref(), Some("a"));
    }

    #[test]
    fn failures_back_off_up_to_a_limit_and_success_forgets_them() {
        let mut state = State::default();
        let mut now = Instant::now();
        state.schedule("a".into(), now);
        let mut waits = Vec::new();
        for _ in 0..40 {
            let key = state.start(now).unwrap();
            state.finish(key, &Err(Failure::Other(String::new())), now);
            let due = state.waiting.first().unwrap().0;
            waits.push(due - now);
            now = due;
        }
        assert!(waits[..12].is_sorted() && waits[0] <= FIRST_BACKOFF);
        assert!((MAX_BACKOFF / 2..=MAX_BACKOFF).contains(&waits[39]));
        let key = state.start(now).unwrap();
        assert_eq!(state.finish(key, &Ok(Some(HOUR)), now), 0);
    }
}
