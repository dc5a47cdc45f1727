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

/// A response up to this size needs no room, while its connection is within its allowance.
pub(super) const SMALL_BYTES: u64 = 16 << 10;
/// The small responses that one connection may leave unread. Further ones take room like larger ones.
const SMALL_ALLOWANCE_BYTES: usize = 1 << 20;
/// Responses up to this size have a pool of their own, so that no long list holds up the read of one object.
pub(super) const MEDIUM_BYTES: u64 = 4 << 20;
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
/// The time for one response, however steadily its client reads others. It grows as the response is read, so that one
/// of any size can be finished at the pace below.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_PER_SECOND: f64 = (4 << 20) as f64;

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

impl Room {
    fn shrink_to(&mut self, bytes: usize) {
        let surplus = self.bytes.num_permits().saturating_sub(bytes);
        drop(self.bytes.split(surplus));
    }
}

/// One connection's use of the budget.
pub(crate) struct Reader {
    budget: Arc<Budget>,
    /// A connection has one place in each pool's queue, so that connections take turns.
    medium_turn: tokio::sync::Mutex<()>,
    large_turn: tokio::sync::Mutex<()>,
    unsent: Mutex<BTreeMap<u64, Unsent>>,
    began_sending: Notify,
    taken_bytes: AtomicU64,
    unsent_small_bytes: AtomicUsize,
}

/// A small response, which counts against its connection's allowance until it is dropped.
struct Small {
    encoded: Vec<u8>,
    reader: Arc<Reader>,
}

impl AsRef<[u8]> for Small {
    fn as_ref(&self) -> &[u8] {
        &self.encoded
    }
}

impl Drop for Small {
    fn drop(&mut self) {
        self.reader.unsent_small_bytes.fetch_sub(self.encoded.len(), Ordering::Relaxed);
    }
}

struct Unsent {
    class: Class,
    deadline: Instant,
}

/// Room whose response waits for the client. It lives until the last piece that it tracks is dropped.
pub(crate) struct Sending {
    /// Its key in the reader's `unsent`.
    number: u64,
    reader: Arc<Reader>,
    _room: Room,
}

impl Sending {
    /// The same bytes, in pieces that report the client's progress.
    pub fn track(self: &Arc<Self>, parts: impl IntoIterator<Item = Bytes>) -> Pieces {
        let mut pieces = Pieces::default();
        for mut rest in parts {
            while !rest.is_empty() {
                let bytes = rest.split_to(rest.len().min(PIECE_BYTES));
                pieces.extend([Bytes::from_owner(Piece { bytes, of: self.clone() })]);
            }
        }
        pieces
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        self.reader.unsent.lock().remove(&self.number);
    }
}

struct Piece {
    bytes: Bytes,
    of: Arc<Sending>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        let Sending { number, reader, .. } = &*self.of;
        reader.taken_bytes.fetch_add(self.bytes.len() as u64, Ordering::Relaxed);
        let earned = Duration::from_secs_f64(self.bytes.len() as f64 / SLOWEST_BYTES_PER_SECOND);
        reader.unsent.lock().get_mut(number).expect("a response is listed while it has pieces").deadline += earned;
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
            unsent_small_bytes: AtomicUsize::new(0),
        }
    }

    pub fn is_within_allowance(&self) -> bool {
        self.unsent_small_bytes.load(Ordering::Relaxed) < SMALL_ALLOWANCE_BYTES
    }

    /// For a small response that has no room.
    pub fn send_small(self: Arc<Self>, encoded: Vec<u8>) -> Pieces {
        self.unsent_small_bytes.fetch_add(encoded.len(), Ordering::Relaxed);
        Bytes::from_owner(Small { encoded, reader: self }).into()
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

    /// To be called once the response is built, since the client is not to blame for the time before.
    pub fn begin_sending(self: &Arc<Self>, room: Room) -> Arc<Sending> {
        let mut unsent = self.unsent.lock();
        let number = unsent.last_key_value().map_or(0, |(last, _)| last + 1);
        unsent.insert(number, Unsent { class: room.class, deadline: Instant::now() + SEND_TIMEOUT });
        self.began_sending.notify_one();
        Arc::new(Sending { number, reader: self.clone(), _room: room })
    }

    /// Keeps as much of the room as `encoded` fills, until all the pieces have been dropped.
    pub fn send(self: &Arc<Self>, encoded: Vec<u8>, mut room: Room) -> Pieces {
        room.shrink_to(encoded.len());
        self.begin_sending(room).track([encoded.into()])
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
                if let Some(deadline) = self.deadline_if_in_the_way()
                    && (idle_checks >= patience || Instant::now() >= deadline)
                {
                    return;
                }
            }
        }
    }

    /// The first deadline of the responses whose room someone waits for.
    fn deadline_if_in_the_way(&self) -> Option<Instant> {
        let is_wanted = |unsent: &&Unsent| self.budget.pool(unsent.class).waiting.load(Ordering::Relaxed) > 0;
        self.unsent.lock().values().filter(is_wanted).map(|unsent| unsent.deadline).min()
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
        assert!(stalled.deadline_if_in_the_way().is_none());

        let mut for_large = pin!(other.reserve(LARGE_POOL_BYTES));
        assert!(for_large.as_mut().now_or_never().is_none());
        stalled.stalled().await;
        drop(unread);
        for_large.await;
    }
}
