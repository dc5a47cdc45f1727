//! Bounds the memory of large responses, from before they are built until their last byte is sent.
//!
//! Invariants:
//! - A call that waits for room holds none, so waiting cannot deadlock.
//! - Room that is held by a client who does not read comes back soon after anyone waits for it: see
//!   [`Reader::stalled`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::net::Pieces;

/// A response up to this size needs no room. The limit on calls bounds those.
pub(super) const SMALL_BYTES: u64 = 16 << 10;
/// Responses up to this size have a pool of their own, so that no long list holds up the read of one object.
const MEDIUM_BYTES: u64 = 4 << 20;
const MEDIUM_POOL_BYTES: u64 = 64 << 20;
/// A response that is larger still takes all of it, and so goes alone.
const LARGE_POOL_BYTES: u64 = 256 << 20;

/// A response is handed over in pieces of this size, and each that is taken counts as progress.
const PIECE_BYTES: usize = 64 << 10;
/// Pauses are counted in checks and not by the clock, so that a stall of our own thread is not blamed on the client.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const IDLE_CHECKS: u32 = 4;
/// A client that has taken more than the kernel's buffers hold is known to read, and may pause for longer.
const PROVEN_BYTES: u64 = 16 << 20;
const IDLE_CHECKS_IF_PROVEN: u32 = 20;
/// For one response, however steadily its client reads it or others.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
enum Class {
    Medium,
    Large,
}

/// Shared by all connections.
pub(crate) struct Budget {
    medium: Pool,
    large: Pool,
}

struct Pool {
    bytes: u64,
    free: Arc<Semaphore>,
    waiting: AtomicUsize,
}

impl Default for Budget {
    fn default() -> Self {
        let pool = |bytes| Pool { bytes, free: Arc::new(Semaphore::new(bytes as usize)), waiting: AtomicUsize::new(0) };
        Self { medium: pool(MEDIUM_POOL_BYTES), large: pool(LARGE_POOL_BYTES) }
    }
}

impl Budget {
    fn pool(&self, class: Class) -> &Pool {
        match class {
            Class::Medium => &self.medium,
            Class::Large => &self.large,
        }
    }
}

/// Counts a call as waiting until it is dropped.
struct Waiting<'a>(&'a Pool);

impl<'a> Waiting<'a> {
    fn new(pool: &'a Pool) -> Self {
        pool.waiting.fetch_add(1, Ordering::Relaxed);
        Self(pool)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The memory for one response. Dropping it gives the memory back.
pub(crate) struct Room {
    class: Class,
    bytes: OwnedSemaphorePermit,
}

/// One connection's use of the budget.
pub(crate) struct Reader {
    budget: Arc<Budget>,
    /// A connection has one place in each pool's queue, so that connections take turns.
    medium_turn: tokio::sync::Mutex<()>,
    large_turn: tokio::sync::Mutex<()>,
    /// By number, and so oldest first.
    unsent: Mutex<BTreeMap<u64, Unsent>>,
    began_sending: Notify,
    taken_bytes: AtomicU64,
}

struct Unsent {
    class: Class,
    since: Instant,
}

/// An encoded response, which lives until the last of its pieces is dropped.
struct Sending {
    encoded: Vec<u8>,
    number: u64,
    reader: Arc<Reader>,
    _room: Room,
}

impl Drop for Sending {
    fn drop(&mut self) {
        self.reader.unsent.lock().remove(&self.number);
    }
}

struct Piece {
    of: Arc<Sending>,
    start: usize,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        let rest = &self.of.encoded[self.start..];
        &rest[..rest.len().min(PIECE_BYTES)]
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.of.reader.taken_bytes.fetch_add(self.as_ref().len() as u64, Ordering::Relaxed);
    }
}

impl Reader {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self {
            budget,
            medium_turn: Default::default(),
            large_turn: Default::default(),
            unsent: Mutex::default(),
            began_sending: Notify::new(),
            taken_bytes: AtomicU64::new(0),
        }
    }

    /// The pool that a response of this size draws on, and how much it takes.
    fn claim(&self, bytes: u64) -> (Class, u32) {
        let class = if bytes <= MEDIUM_BYTES { Class::Medium } else { Class::Large };
        (class, bytes.min(self.budget.pool(class).bytes) as u32)
    }

    pub fn try_reserve(&self, bytes: u64) -> Option<Room> {
        let (class, bytes) = self.claim(bytes);
        let bytes = self.budget.pool(class).free.clone().try_acquire_many_owned(bytes).ok()?;
        Some(Room { class, bytes })
    }

    pub async fn reserve(&self, bytes: u64) -> Room {
        if let Some(room) = self.try_reserve(bytes) {
            return room;
        }
        let (class, bytes) = self.claim(bytes);
        let pool = self.budget.pool(class);
        let _waiting = Waiting::new(pool);
        let _turn = match class {
            Class::Medium => self.medium_turn.lock().await,
            Class::Large => self.large_turn.lock().await,
        };
        let bytes = pool.free.clone().acquire_many_owned(bytes).await.expect("a pool is never closed");
        Room { class, bytes }
    }

    /// Keeps as much of the room as `encoded` fills, until all the pieces have been dropped.
    pub fn send(self: &Arc<Self>, encoded: Vec<u8>, mut room: Room) -> Pieces {
        let surplus = room.bytes.num_permits().saturating_sub(encoded.len());
        drop(room.bytes.split(surplus));

        let mut unsent = self.unsent.lock();
        let number = unsent.last_key_value().map_or(0, |(last, _)| last + 1);
        unsent.insert(number, Unsent { class: room.class, since: Instant::now() });
        drop(unsent);
        self.began_sending.notify_one();

        let sending = Arc::new(Sending { encoded, number, reader: self.clone(), _room: room });
        let starts = (0..sending.encoded.len()).step_by(PIECE_BYTES);
        let mut pieces = Pieces::default();
        pieces.extend(starts.map(|start| Bytes::from_owner(Piece { of: sending.clone(), start })));
        pieces
    }

    /// Completes when the client holds room that others wait for, and is not reading or takes too long.
    /// The connection must then be closed, since nothing else takes back what has been queued for its socket.
    pub async fn stalled(&self) {
        loop {
            self.began_sending.notified().await;
            let mut idle_checks = 0;
            while !self.unsent.lock().is_empty() {
                let taken = self.taken_bytes.load(Ordering::Relaxed);
                tokio::time::sleep(CHECK_INTERVAL).await;
                if self.taken_bytes.load(Ordering::Relaxed) == taken {
                    idle_checks += 1;
                } else {
                    idle_checks = 0;
                }
                let patience = if taken < PROVEN_BYTES { IDLE_CHECKS } else { IDLE_CHECKS_IF_PROVEN };
                if let Some(since) = self.in_the_way_since()
                    && (idle_checks >= patience || since.elapsed() >= SEND_TIMEOUT)
                {
                    return;
                }
            }
        }
    }

    /// When the oldest response that someone waits for was ready to be sent.
    fn in_the_way_since(&self) -> Option<Instant> {
        let is_wanted = |unsent: &&Unsent| self.budget.pool(unsent.class).waiting.load(Ordering::Relaxed) > 0;
        self.unsent.lock().values().find(is_wanted).map(|unsent| unsent.since)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use bytes::Buf;
    use futures_util::FutureExt;

    use super::*;

    fn readers() -> [Arc<Reader>; 2] {
        let budget = Arc::new(Budget::default());
        [(); 2].map(|()| Arc::new(Reader::new(budget.clone())))
    }

    #[tokio::test]
    async fn room_shrinks_to_the_encoding_and_comes_back_with_its_last_byte() {
        let [first, second] = readers();
        let room = first.reserve(10 * LARGE_POOL_BYTES).await;
        assert!(second.try_reserve(MEDIUM_BYTES + 1).is_none());
        assert!(second.try_reserve(MEDIUM_BYTES).is_some());

        let encoded: Vec<u8> = (0..3 * PIECE_BYTES + 5).map(|at| (at % 251) as u8).collect();
        let mut pieces = first.send(encoded.clone(), room);
        assert!(second.try_reserve(LARGE_POOL_BYTES - encoded.len() as u64).is_some());
        assert_eq!(pieces.copy_to_bytes(encoded.len() - 1), encoded[..encoded.len() - 1]);
        assert!(second.try_reserve(LARGE_POOL_BYTES).is_none());
        drop(pieces);
        assert!(second.try_reserve(LARGE_POOL_BYTES).is_some());
    }

    #[tokio::test]
    async fn an_unread_response_is_in_the_way_only_while_someone_waits_for_its_pool() {
        let [stalled, other] = readers();
        let unread = stalled.send(vec![0; PIECE_BYTES], stalled.reserve(LARGE_POOL_BYTES).await);
        let medium: Vec<_> = std::iter::from_fn(|| other.try_reserve(MEDIUM_BYTES)).collect();
        assert_eq!(medium.len() as u64, MEDIUM_POOL_BYTES / MEDIUM_BYTES);
        let mut for_medium = pin!(other.reserve(MEDIUM_BYTES));
        assert!(for_medium.as_mut().now_or_never().is_none());
        assert!(stalled.in_the_way_since().is_none());

        let mut for_large = pin!(other.reserve(LARGE_POOL_BYTES));
        assert!(for_large.as_mut().now_or_never().is_none());
        stalled.stalled().await;
        drop(unread);
        for_large.await;
    }
}
