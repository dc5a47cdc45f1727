//! Bounds the memory of responses, from before they are built until their last byte is sent.
//!
//! A call reserves memory from a pool that all connections share, builds its response, and hands that to its connection
//! as a [`PendingResponse`]. The memory returns to the pool when the socket has taken the last piece. Small responses
//! skip the pools, up to an allowance for each connection.
//!
//! Invariants:
//! - A call that waits for memory holds none, so waiting cannot deadlock.
//! - Memory that is held for a client who does not read comes back soon after anyone waits for it: see
//!   [`ConnectionBudget::stalled`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::net::Pieces;

/// A response up to this size needs no reservation, while its connection is within its allowance.
pub(super) const SMALL_BYTES: u64 = 16 << 10;
/// How many bytes of small responses one connection may leave unread. Further ones need a reservation too.
const SMALL_ALLOWANCE_BYTES: usize = 1 << 20;
/// Responses up to this size have a pool of their own, so that no long list holds up the read of one object.
pub(super) const MEDIUM_BYTES: u64 = 4 << 20;
const MEDIUM_POOL_BYTES: u64 = 64 << 20;
/// The pool for all larger responses. A response that exceeds it takes the whole pool, and so goes alone.
const LARGE_POOL_BYTES: u64 = 256 << 20;

/// A response is handed to the socket in pieces of this size, and each piece that is taken counts as progress.
const PIECE_BYTES: usize = 64 << 10;
/// How often a client's progress is checked. Its pauses are counted in checks and not by the clock, so that a stall of
/// our own thread is not blamed on the client.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// After this many checks without progress, a client counts as not reading.
const MAX_IDLE_CHECKS: u32 = 4;
/// A client that has taken more than the kernel's buffers hold is known to read, and may pause for longer.
const PROVEN_BYTES: u64 = 16 << 20;
const MAX_IDLE_CHECKS_IF_PROVEN: u32 = 20;
/// The time that a client has for one response, however steadily it reads others. Each piece that is taken extends the
/// time, so that a response of any size can be finished at [`SLOWEST_BYTES_PER_SECOND`].
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_PER_SECOND: f64 = (4 << 20) as f64;

/// Which pool a response draws on.
#[derive(Clone, Copy)]
enum SizeClass {
    Medium,
    Large,
}

/// The pools of memory that all connections share.
pub(crate) struct Budget {
    medium: Pool,
    large: Pool,
}

struct Pool {
    /// The pool's size.
    bytes: u64,
    /// One permit for each free byte.
    free: Arc<Semaphore>,
    /// How many calls are waiting for this pool.
    waiting: AtomicUsize,
}

impl Default for Budget {
    fn default() -> Self {
        let pool = |bytes| Pool { bytes, free: Arc::new(Semaphore::new(bytes as usize)), waiting: AtomicUsize::new(0) };
        Self { medium: pool(MEDIUM_POOL_BYTES), large: pool(LARGE_POOL_BYTES) }
    }
}

impl Budget {
    fn pool(&self, class: SizeClass) -> &Pool {
        match class {
            SizeClass::Medium => &self.medium,
            SizeClass::Large => &self.large,
        }
    }
}

/// Counts a call as waiting for a pool, until this is dropped.
struct WaitGuard<'a>(&'a Pool);

impl<'a> WaitGuard<'a> {
    fn new(pool: &'a Pool) -> Self {
        pool.waiting.fetch_add(1, Ordering::Relaxed);
        Self(pool)
    }
}

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The memory for one response. Dropping it gives the memory back to its pool.
pub(crate) struct Reservation {
    class: SizeClass,
    bytes: OwnedSemaphorePermit,
}

impl Reservation {
    fn shrink_to(&mut self, bytes: usize) {
        let surplus = self.bytes.num_permits().saturating_sub(bytes);
        drop(self.bytes.split(surplus));
    }
}

/// One connection's use of the [`Budget`], and the record of how well its client reads.
pub(crate) struct ConnectionBudget {
    budget: Arc<Budget>,
    /// A call holds one of these locks while it waits for that pool. A connection therefore has only one place in the
    /// pool's queue, and connections take turns.
    medium_queue: tokio::sync::Mutex<()>,
    large_queue: tokio::sync::Mutex<()>,
    /// The responses with a reservation that the client has not read in full, by [`PendingResponse::id`].
    unsent: Mutex<BTreeMap<u64, Unsent>>,
    /// Notified when a response is added to `unsent`.
    response_queued: Notify,
    /// All that the socket has ever taken of responses with a reservation.
    taken_bytes: AtomicU64,
    /// How much of [`SMALL_ALLOWANCE_BYTES`] is in use.
    unsent_small_bytes: AtomicUsize,
}

/// A small response, which counts against its connection's allowance until it is dropped.
struct SmallResponse {
    encoded: Vec<u8>,
    connection: Arc<ConnectionBudget>,
}

impl AsRef<[u8]> for SmallResponse {
    fn as_ref(&self) -> &[u8] {
        &self.encoded
    }
}

impl Drop for SmallResponse {
    fn drop(&mut self) {
        self.connection.unsent_small_bytes.fetch_sub(self.encoded.len(), Ordering::Relaxed);
    }
}

/// What [`ConnectionBudget::stalled`] needs to know about a pending response.
struct Unsent {
    class: SizeClass,
    deadline: Instant,
}

/// A response that is built and waits for its client. It holds its reservation until its last piece is dropped.
pub(crate) struct PendingResponse {
    /// The response's key in its connection's `unsent`.
    id: u64,
    connection: Arc<ConnectionBudget>,
    _reservation: Reservation,
}

impl PendingResponse {
    /// The same bytes, cut into pieces that each report the client's progress when the socket has taken them.
    pub fn track(self: &Arc<Self>, parts: impl IntoIterator<Item = Bytes>) -> Pieces {
        let mut pieces = Pieces::default();
        for mut rest in parts {
            while !rest.is_empty() {
                let bytes = rest.split_to(rest.len().min(PIECE_BYTES));
                pieces.extend([Bytes::from_owner(Piece { bytes, response: self.clone() })]);
            }
        }
        pieces
    }
}

impl Drop for PendingResponse {
    fn drop(&mut self) {
        self.connection.unsent.lock().remove(&self.id);
    }
}

/// A piece of a pending response. It is dropped once it has been written to the socket, or the call has ended.
struct Piece {
    bytes: Bytes,
    response: Arc<PendingResponse>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        let PendingResponse { id, connection, .. } = &*self.response;
        connection.taken_bytes.fetch_add(self.bytes.len() as u64, Ordering::Relaxed);
        let earned = Duration::from_secs_f64(self.bytes.len() as f64 / SLOWEST_BYTES_PER_SECOND);
        let mut unsent = connection.unsent.lock();
        unsent.get_mut(id).expect("a response is listed while it has pieces").deadline += earned;
    }
}

impl ConnectionBudget {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self {
            budget,
            medium_queue: Default::default(),
            large_queue: Default::default(),
            unsent: Mutex::default(),
            response_queued: Notify::new(),
            taken_bytes: AtomicU64::new(0),
            unsent_small_bytes: AtomicUsize::new(0),
        }
    }

    /// Whether another small response may be sent without a reservation.
    pub fn is_within_allowance(&self) -> bool {
        self.unsent_small_bytes.load(Ordering::Relaxed) < SMALL_ALLOWANCE_BYTES
    }

    /// Counts a small response against the allowance, until the pieces that are returned have been dropped.
    pub fn send_small(self: Arc<Self>, encoded: Vec<u8>) -> Pieces {
        self.unsent_small_bytes.fetch_add(encoded.len(), Ordering::Relaxed);
        Bytes::from_owner(SmallResponse { encoded, connection: self }).into()
    }

    /// The pool that a response of this size draws on, and how much it takes.
    fn pool_and_bytes_for(&self, bytes: u64) -> (SizeClass, u32) {
        let class = if bytes <= MEDIUM_BYTES {
            SizeClass::Medium
        } else {
            SizeClass::Large
        };
        (class, bytes.min(self.budget.pool(class).bytes) as u32)
    }

    /// Reserves memory if that needs no waiting.
    pub fn try_reserve(&self, bytes: u64) -> Option<Reservation> {
        let (class, bytes) = self.pool_and_bytes_for(bytes);
        let bytes = self.budget.pool(class).free.clone().try_acquire_many_owned(bytes).ok()?;
        Some(Reservation { class, bytes })
    }

    /// Waits until the memory is free. The caller must hold no other reservation meanwhile.
    pub async fn reserve(&self, bytes: u64) -> Reservation {
        if let Some(reservation) = self.try_reserve(bytes) {
            return reservation;
        }
        let (class, bytes) = self.pool_and_bytes_for(bytes);
        let pool = self.budget.pool(class);
        let _waiting = WaitGuard::new(pool);
        let _place_in_queue = match class {
            SizeClass::Medium => self.medium_queue.lock().await,
            SizeClass::Large => self.large_queue.lock().await,
        };
        let bytes = pool.free.clone().acquire_many_owned(bytes).await.expect("a pool is never closed");
        Reservation { class, bytes }
    }

    /// Starts the client's time for a response. Call it once the response is built, since the client is not to blame
    /// for the time before.
    pub fn begin_sending(self: &Arc<Self>, reservation: Reservation) -> Arc<PendingResponse> {
        let mut unsent = self.unsent.lock();
        let id = unsent.last_key_value().map_or(0, |(last, _)| last + 1);
        unsent.insert(id, Unsent { class: reservation.class, deadline: Instant::now() + SEND_TIMEOUT });
        self.response_queued.notify_one();
        Arc::new(PendingResponse { id, connection: self.clone(), _reservation: reservation })
    }

    /// Gives back what `encoded` does not need of the reservation, and keeps the rest until all pieces have been
    /// dropped.
    pub fn send(self: &Arc<Self>, encoded: Vec<u8>, mut reservation: Reservation) -> Pieces {
        reservation.shrink_to(encoded.len());
        self.begin_sending(reservation).track([encoded.into()])
    }

    /// Completes when this connection holds memory that others wait for, and its client is not reading or takes too
    /// long. The connection must then be closed, since nothing else takes back what has been queued for its socket.
    pub async fn stalled(&self) {
        loop {
            self.response_queued.notified().await;
            let mut idle_checks = 0;
            while !self.unsent.lock().is_empty() {
                let taken = self.taken_bytes.load(Ordering::Relaxed);
                tokio::time::sleep(CHECK_INTERVAL).await;
                if self.taken_bytes.load(Ordering::Relaxed) == taken {
                    idle_checks += 1;
                } else {
                    idle_checks = 0;
                }

                let max_idle_checks = if taken < PROVEN_BYTES {
                    MAX_IDLE_CHECKS
                } else {
                    MAX_IDLE_CHECKS_IF_PROVEN
                };
                if let Some(deadline) = self.first_contended_deadline()
                    && (idle_checks >= max_idle_checks || Instant::now() >= deadline)
                {
                    return;
                }
            }
        }
    }

    /// The earliest deadline among the unsent responses whose pool some call is waiting for.
    fn first_contended_deadline(&self) -> Option<Instant> {
        let is_contended = |unsent: &&Unsent| self.budget.pool(unsent.class).waiting.load(Ordering::Relaxed) > 0;
        self.unsent.lock().values().filter(is_contended).map(|unsent| unsent.deadline).min()
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use bytes::Buf;
    use futures_util::FutureExt;

    use super::*;

    fn connections() -> [Arc<ConnectionBudget>; 2] {
        let budget = Arc::new(Budget::default());
        [(); 2].map(|()| Arc::new(ConnectionBudget::new(budget.clone())))
    }

    #[tokio::test]
    async fn a_reservation_shrinks_to_the_encoding_and_is_released_with_its_last_byte() {
        let [first, second] = connections();
        let reservation = first.reserve(10 * LARGE_POOL_BYTES).await;
        assert!(second.try_reserve(MEDIUM_BYTES + 1).is_none());
        assert!(second.try_reserve(MEDIUM_BYTES).is_some());

        let encoded: Vec<u8> = (0..3 * PIECE_BYTES + 5).map(|position| (position % 251) as u8).collect();
        let mut pieces = first.send(encoded.clone(), reservation);
        assert!(second.try_reserve(LARGE_POOL_BYTES - encoded.len() as u64).is_some());
        assert_eq!(pieces.copy_to_bytes(encoded.len() - 1), encoded[..encoded.len() - 1]);
        assert!(second.try_reserve(LARGE_POOL_BYTES).is_none());
        drop(pieces);
        assert!(second.try_reserve(LARGE_POOL_BYTES).is_some());
    }

    #[tokio::test]
    async fn an_unread_response_is_contended_only_while_someone_waits_for_its_pool() {
        let [stalled, other] = connections();
        let unread = stalled.send(vec![0; PIECE_BYTES], stalled.reserve(LARGE_POOL_BYTES).await);
        let medium: Vec<_> = std::iter::from_fn(|| other.try_reserve(MEDIUM_BYTES)).collect();
        assert_eq!(medium.len() as u64, MEDIUM_POOL_BYTES / MEDIUM_BYTES);
        let mut for_medium = pin!(other.reserve(MEDIUM_BYTES));
        assert!(for_medium.as_mut().now_or_never().is_none());
        assert!(stalled.first_contended_deadline().is_none());

        let mut for_large = pin!(other.reserve(LARGE_POOL_BYTES));
        assert!(for_large.as_mut().now_or_never().is_none());
        stalled.stalled().await;
        drop(unread);
        for_large.await;
    }
}
