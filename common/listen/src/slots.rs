//! Shares out the process's limit on open files among the kinds of connection.
//!
//! Each kind has a pool of slots, and a connection holds its slot for as long as it is open. When a pool is empty, a
//! waiting connection displaces those that have made no request, so that idle sockets cannot lock clients out.

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;

/// The clients' share is no larger than this, however high the limit is.
const MAX_CLIENT_FILES: u64 = 65_536;
/// How long a new connection may take over its first request before a waiting one can displace it.
const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(2);
/// How often a waiting connection looks for unused ones to displace.
const DISPLACE_INTERVAL: Duration = Duration::from_millis(100);

/// The pools are global because a process has one table of open files, however many servers it runs. The limit is read
/// at the first connection.
static POOLS: LazyLock<Pools> = LazyLock::new(|| {
    let shares = Shares::for_limit(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));
    Pools {
        clients: Pool::new(shares.clients),
        probes: Pool::new(shares.probes),
        peers: Pool::new(shares.peers),
        outbound: Pool::new(shares.outbound),
    }
});

/// Who a listener is for. Clients, probes and peers have separate shares, so that none can shut out another.
#[derive(Clone, Copy, Debug)]
pub enum Callers {
    /// Clients of the store or of the API server.
    Clients,
    /// Clients whose bytes are passed on through a second socket. Each takes two files of the clients' share.
    RelayedClients,
    /// Health probes and scrapes of metrics, on a listener of their own.
    Probes,
    /// The other members of the store's cluster.
    Peers,
}

/// The files that each kind of connection may take. The rest are the process's own.
#[derive(Debug, PartialEq)]
struct Shares {
    clients: u64,
    probes: u64,
    peers: u64,
    outbound: u64,
}

impl Shares {
    fn for_limit(limit: u64) -> Self {
        // The reserve is for the process's own files. A quarter of it may go to calls that the process makes.
        let reserve = (limit / 8).clamp(128, 4096).min(limit / 2);
        let peers = (limit / 16).clamp(8, 256);
        let probes = (limit / 32).clamp(2, 256);
        let clients = limit.saturating_sub(reserve + peers + probes).clamp(2, MAX_CLIENT_FILES);
        Self { clients, probes, peers, outbound: (reserve / 4).max(1) }
    }
}

struct Pools {
    clients: Pool,
    probes: Pool,
    peers: Pool,
    outbound: Pool,
}

/// The slots of one kind of connection.
struct Pool {
    /// One permit for each file that is free.
    files: Arc<Semaphore>,
    /// Notified at every [`DISPLACE_INTERVAL`] while a connection waits for a slot.
    crowded: Arc<Notify>,
}

impl Pool {
    fn new(files: u64) -> Self {
        Self { files: Arc::new(Semaphore::new(files as usize)), crowded: Arc::default() }
    }

    /// Waits until this many files are free, and meanwhile asks unused connections to close.
    async fn take(&self, files: u32) -> Slot {
        let mut acquire = pin!(self.files.clone().acquire_many_owned(files));
        loop {
            tokio::select! {
                biased;
                files = &mut acquire => {
                    let files = files.expect("a pool is never closed");
                    return Slot { _files: files, crowded: self.crowded.clone(), used: Notify::new() };
                }
                () = sleep(DISPLACE_INTERVAL) => self.crowded.notify_waiters(),
            }
        }
    }
}

/// One connection's place among the open files. Keep it until the socket is closed.
pub struct Slot {
    _files: OwnedSemaphorePermit,
    /// The pool's signal that another connection is waiting.
    crowded: Arc<Notify>,
    /// Notified at each request. `Notify` keeps the signal until [`Self::unless_displaced`] looks for it.
    used: Notify,
}

impl Slot {
    pub(crate) async fn take(callers: Callers) -> Self {
        match callers {
            Callers::Clients => POOLS.clients.take(1).await,
            Callers::RelayedClients => POOLS.clients.take(2).await,
            Callers::Probes => POOLS.probes.take(1).await,
            Callers::Peers => POOLS.peers.take(1).await,
        }
    }

    /// Waits for a slot for a call that this process makes, since clients can cause any number of such calls. The slot
    /// comes from the clients' share while that has room, and otherwise from a small share of its own.
    pub async fn for_outbound_call() -> Self {
        tokio::select! {
            biased;
            slot = POOLS.clients.take(1) => slot,
            slot = POOLS.outbound.take(1) => slot,
        }
    }

    /// Records that the caller has made a request. From then on the connection is never displaced.
    pub fn mark_used(&self) {
        self.used.notify_one();
    }

    /// Runs the connection's `work`. Gives `None` if the connection was still unused when another needed its place.
    pub async fn unless_displaced<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        let displaced = async {
            sleep(FIRST_REQUEST_GRACE).await;
            self.crowded.notified().await;
        };
        tokio::select! {
            biased;
            output = &mut work => return Some(output),
            () = self.used.notified() => {}
            () = displaced => return None,
        }
        Some(work.await)
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_shares_leave_a_reserve_at_every_limit() {
        for limit in (256..100_000).chain([1 << 20, u64::MAX]) {
            let Shares { clients, probes, peers, outbound } = Shares::for_limit(limit);
            assert!(clients + probes + peers + outbound + 96 <= limit, "{limit}");
        }
        assert_eq!(Shares::for_limit(1024), Shares { clients: 800, probes: 32, peers: 64, outbound: 32 });
        assert_eq!(Shares::for_limit(65_536), Shares { clients: 60_928, probes: 256, peers: 256, outbound: 1024 });
    }

    #[tokio::test]
    async fn a_waiting_connection_displaces_an_unused_one_but_never_a_used_one() {
        let pool = Pool::new(2);
        let used = pool.take(1).await;
        used.mark_used();
        let used = tokio::spawn(async move { used.unless_displaced(pending::<()>()).await });
        let unused = pool.take(1).await;
        let unused = tokio::spawn(async move { unused.unless_displaced(pending::<()>()).await });
        assert!(pool.take(1).now_or_never().is_none());

        let _newcomer = pool.take(1).await;
        assert_eq!(unused.await.unwrap(), None);
        assert!(!used.is_finished());
    }
}
