//! A controller's work queue: the keys that it has to reconcile, each with the time when it is due.
//!
//! Invariants:
//! - A key waits at most once, for the earliest time that anyone asked for. So there are no more keys than objects.
//! - A key is never reconciled twice at once. A key that is added while it runs gets another turn afterwards.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::client::Failure;

/// How many keys of one queue are reconciled at once.
const WORKERS: usize = 16;
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// Enough doublings to pass [`MAX_BACKOFF`], and too few to overflow.
const MAX_DOUBLINGS: u32 = 16;
/// Failures are common while objects come and go, so a key is logged only after more than this many in a row.
const UNLOGGED_FAILURES: u32 = 5;

/// The result of reconciling a key.
pub type Outcome = Result<Requeue, Failure>;

/// Whether a key that was reconciled needs another turn even if no event asks for one.
#[derive(Clone, Copy)]
pub enum Requeue {
    No,
    After(Duration),
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    key_added: Notify,
}

#[derive(Default)]
struct State {
    /// Every key that is waiting or running.
    entries: HashMap<Arc<str>, Entry>,
    /// The keys that have a due time and are not running, earliest first.
    waiting: BTreeSet<(Instant, Arc<str>)>,
}

#[derive(Default)]
struct Entry {
    /// When the key's next turn is. A running key has this only if it was added again meanwhile.
    due: Option<Instant>,
    is_running: bool,
    /// How many of the key's turns in a row have failed.
    failures: u32,
}

impl Queue {
    pub fn add(&self, key: &str) {
        self.add_after(key, Duration::ZERO);
    }

    pub fn add_after(&self, key: &str, delay: Duration) {
        self.state.lock().schedule(key.into(), Instant::now() + delay);
        self.key_added.notify_one();
    }

    /// Ends every backoff. This is for when the cause of the failures may have gone.
    pub fn retry_failures(&self) {
        let failing_keys = self.state.lock().failing_keys();
        for key in failing_keys {
            self.add(&key);
        }
    }

    /// Passes each key to `reconcile` when it is due. It never returns. `controller` is the name to log.
    pub async fn run<'a>(&self, controller: &str, reconcile: &(dyn Fn(Arc<str>) -> BoxFuture<'a, Outcome> + Sync)) {
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < WORKERS {
                let Some(key) = self.state.lock().start(Instant::now()) else {
                    break;
                };
                running.push(reconcile(key.clone()).map(move |outcome| (key, outcome)));
            }

            let wake_at = if running.len() < WORKERS {
                self.state.lock().next_due()
            } else {
                None
            };
            tokio::select! {
                Some((key, outcome)) = running.next() => {
                    let failures = self.state.lock().finish(key.clone(), &outcome, Instant::now());
                    if let Err(error) = outcome && failures > UNLOGGED_FAILURES {
                        tracing::warn!(controller, ?key, error = ?error.to_string(), "will try again");
                    }
                }
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
                () = self.key_added.notified() => {}
            }
        }
    }
}

impl State {
    /// Makes `key` due at `due`, unless it is due sooner already.
    fn schedule(&mut self, key: Arc<str>, due: Instant) {
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.due.is_some_and(|earlier| earlier <= due) {
            return;
        }
        if let Some(later) = entry.due.replace(due) {
            self.waiting.remove(&(later, key.clone()));
        }
        if !entry.is_running {
            self.waiting.insert((due, key));
        }
    }

    fn next_due(&self) -> Option<Instant> {
        self.waiting.first().map(|(due, _)| *due)
    }

    fn failing_keys(&self) -> Vec<Arc<str>> {
        self.entries
            .iter()
            .filter(|(_, entry)| entry.failures > 0)
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// Takes the earliest key that is due, and marks it as running.
    fn start(&mut self, now: Instant) -> Option<Arc<str>> {
        if self.next_due()? > now {
            return None;
        }
        let (_, key) = self.waiting.pop_first()?;
        let entry = self.entries.get_mut(&key)?;
        entry.due = None;
        entry.is_running = true;
        Some(key)
    }

    /// Ends a key's turn, and returns how many times in a row it has failed. A conflict is a failure like any other.
    fn finish(&mut self, key: Arc<str>, outcome: &Outcome, now: Instant) -> u32 {
        let entry = self.entries.remove(&key).unwrap_or_default();
        let requeue_at = match outcome {
            Ok(Requeue::No) => None,
            Ok(Requeue::After(delay)) => Some(now + *delay),
            Err(_) => Some(now + backoff(entry.failures)),
        };
        let failures = if outcome.is_ok() { 0 } else { entry.failures.saturating_add(1) };

        if let Some(due) = [entry.due, requeue_at].into_iter().flatten().min() {
            self.entries.insert(key.clone(), Entry { failures, ..Entry::default() });
            self.schedule(key, due);
        } else if self.entries.is_empty() {
            // Give back the memory that a burst of keys took.
            self.entries.shrink_to(WORKERS);
        }
        failures
    }
}

/// The pause after `failures` earlier failures. It doubles each time, and is shortened at random by up to a quarter so
/// that keys that failed together do not return together.
pub fn backoff(failures: u32) -> Duration {
    let pause = FIRST_BACKOFF * (1 << failures.min(MAX_DOUBLINGS));
    pause.min(MAX_BACKOFF).mul_f64(1.0 - fastrand::f64() / 4.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_key_waits_once_for_its_earliest_time() {
        let mut state = State::default();
        let now = Instant::now();
        for due in [now + HOUR, now, now + HOUR] {
            state.schedule("a".into(), due);
        }
        assert_eq!(state.start(now).as_deref(), Some("a"));
        state.finish("a".into(), &Ok(Requeue::No), now);
        assert_eq!(state.start(now + HOUR), None);
        assert!(state.entries.is_empty());
    }

    #[test]
    fn a_key_added_while_it_runs_gets_a_turn_afterwards() {
        let mut state = State::default();
        let now = Instant::now();
        state.schedule("a".into(), now);
        let key = state.start(now).unwrap();
        state.schedule("a".into(), now);
        assert_eq!(state.start(now), None);
        state.finish(key, &Ok(Requeue::After(HOUR)), now);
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
            state.finish(key, &Err(Failure::Timeout), now);
            let due = state.next_due().unwrap();
            waits.push(due - now);
            now = due;
        }
        assert!(waits[..12].is_sorted() && waits[0] <= FIRST_BACKOFF);
        assert!((MAX_BACKOFF / 2..=MAX_BACKOFF).contains(&waits[39]));
        let key = state.start(now).unwrap();
        assert_eq!(state.finish(key, &Ok(Requeue::After(HOUR)), now), 0);
    }
}
