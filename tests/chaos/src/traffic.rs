//! Makes calls like kube-apiserver's, at a steady pace.
//!
//! No operation waits for another. So a member that is frozen or cut off keeps getting requests even after the others
//! have moved on, which is when a deposed leader could give a stale answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::future::join_all;
use keelson_api::pb::response_op::Response::ResponseRange;
use keelson_api::{Error, methods, pb};
use keelson_check::Request;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::counts::Count;
use crate::faults::one_in;
use crate::journal::{Journal, with_timeout};
use crate::requests::{self, CONFIG_MAPS, EVENTS, NO_LEASE, NOT_FOUND, PODS, RESOURCES};

/// The pause between bursts of operations. A burst has two operations on average.
const BURST_INTERVAL: Duration = Duration::from_millis(20);
const MAX_IN_FLIGHT_PER_MEMBER: usize = 64;
/// There are few names, so that writers collide.
const NAMES_PER_RESOURCE: u32 = 12;
/// The key by which kube-apiservers agree on which of them compacts.
static COMPACTION_KEY: Bytes = Bytes::from_static(b"compact_rev_key");

/// Starts operations on random members until it is cancelled.
pub(crate) async fn run(journal: Arc<Journal>, mut rng: Rng) {
    let slots: Vec<_> = journal.clients.iter().map(|_| Arc::new(Semaphore::new(MAX_IN_FLIGHT_PER_MEMBER))).collect();
    let traffic = Arc::new(Traffic { journal, mod_revisions: Mutex::default(), lease: AtomicI64::new(NO_LEASE) });
    let mut operations = JoinSet::new();
    for serial in 1.. {
        let member = rng.usize(..slots.len());
        let operation_rng = rng.fork();
        let is_running = traffic.journal.state().pids[member].is_some();
        if is_running && let Ok(slot) = slots[member].clone().try_acquire_owned() {
            let traffic = traffic.clone();
            operations.spawn(async move {
                // Failures are expected, and the history has them.
                _ = traffic.run_operation(member, serial, operation_rng).await;
                drop(slot);
            });
        }
        while operations.try_join_next().is_some() {}
        if rng.bool() {
            sleep(BURST_INTERVAL).await;
        }
    }
}

/// What all operations share.
struct Traffic {
    journal: Arc<Journal>,
    /// The revision at which each key is believed to have last changed. Like a watch cache, this can be stale.
    mod_revisions: Mutex<HashMap<Bytes, i64>>,
    /// The lease that new events share. It may have expired.
    lease: AtomicI64,
}

/// What a write does to its key.
#[derive(Clone)]
enum Change {
    Put(Bytes),
    Delete,
}

impl Traffic {
    /// Runs one random operation. `serial` is unique to it, and makes its value, event name or lease id unique.
    async fn run_operation(&self, member: usize, serial: i64, mut rng: Rng) -> Result<(), Error> {
        let rng = &mut rng;
        let resource = [PODS, CONFIG_MAPS][rng.usize(..2)];
        let key = Bytes::from(format!("{resource}default/{}", rng.u32(..NAMES_PER_RESOURCE)));
        match rng.u32(..1000) {
            0..500 => {
                let value = unique_value(serial, rng);
                let change = if one_in(4, rng) { Change::Delete } else { Change::Put(value) };
                self.write(member, &key, change).await
            }
            500..570 => self.create_event(member, serial, rng).await,
            570..920 => self.get(member, &key).await,
            920..970 => self.list(member, rng).await,
            970..985 => self.compact(member, rng).await,
            985..995 => self.hash_every_member().await,
            _ => self.defragment(member).await,
        }
    }

    fn remember(&self, key: &Bytes, response: &pb::RangeResponse) {
        let mod_revision = response.kvs.first().map_or(NOT_FOUND, |kv| kv.mod_revision);
        self.mod_revisions.lock().insert(key.clone(), mod_revision);
    }

    async fn get(&self, member: usize, key: &Bytes) -> Result<(), Error> {
        let response = self.journal.range(member, requests::get(key)).await?;
        self.remember(key, &response);
        self.journal.count(Count::Gets);
        Ok(())
    }

    /// After a conflict it tries once more, from the revision that the conflict revealed.
    async fn write(&self, member: usize, key: &Bytes, change: Change) -> Result<(), Error> {
        if !self.compare_and_swap(member, key, change.clone()).await? {
            self.compare_and_swap(member, key, change).await?;
        }
        Ok(())
    }

    /// Changes the key if it is still at the remembered revision. Returns whether it was changed.
    async fn compare_and_swap(&self, member: usize, key: &Bytes, change: Change) -> Result<bool, Error> {
        let expected = self.mod_revisions.lock().get(key).copied().unwrap_or(NOT_FOUND);
        let (request, count) = match change {
            Change::Put(value) if expected == NOT_FOUND => (requests::put(key, value, NO_LEASE), Count::Creates),
            Change::Put(value) => (requests::put(key, value, NO_LEASE), Count::Updates),
            Change::Delete if expected == NOT_FOUND => return Ok(false),
            Change::Delete => (requests::delete(key), Count::Deletes),
        };
        let response = self.journal.txn(member, requests::compare_and_swap(key, expected, request)).await?;

        if response.succeeded {
            self.journal.count(count);
            let mod_revision = match count {
                Count::Deletes => NOT_FOUND,
                _ => requests::header_revision(&response.header),
            };
            self.mod_revisions.lock().insert(key.clone(), mod_revision);
            return Ok(true);
        }

        self.journal.count(Count::Conflicts);
        match response.responses.first() {
            Some(pb::ResponseOp { response: Some(ResponseRange(current)) }) => self.remember(key, current),
            _ => self.get(member, key).await?,
        }
        Ok(false)
    }

    /// Creates a key under the shared lease, and sometimes grants a new lease first.
    async fn create_event(&self, member: usize, serial: i64, rng: &mut Rng) -> Result<(), Error> {
        if one_in(4, rng) || self.lease.load(Relaxed) == NO_LEASE {
            let grant = pb::LeaseGrantRequest { id: serial, ttl: rng.i64(1..=2) };
            self.journal.call(member, Request::Grant(grant)).await?;
            self.lease.store(serial, Relaxed);
        }
        let key = format!("{EVENTS}default/{serial}").into();
        let put = requests::put(&key, unique_value(serial, rng), self.lease.load(Relaxed));
        self.journal.txn(member, requests::compare_and_swap(&key, NOT_FOUND, put)).await?;
        Ok(())
    }

    /// Lists a resource in pages. Later pages may go to other members, as they do behind several API servers.
    async fn list(&self, mut member: usize, rng: &mut Rng) -> Result<(), Error> {
        let mut request = requests::list(rng.choice(RESOURCES));
        loop {
            let is_first_page = request.revision == 0;
            request.limit = (request.limit * 2).max(rng.i64(2..8));
            let page = self.journal.range(member, request.clone()).await?;
            let has_more = page.count > page.kvs.len() as i64;
            let last = if has_more { page.kvs.last() } else { None };
            let Some(last) = last else {
                if !is_first_page {
                    self.journal.count(Count::Lists);
                }
                return Ok(());
            };

            request.key = [&last.key[..], b"\0"].concat().into();
            if is_first_page {
                request.revision = requests::header_revision(&page.header);
            }
            member = rng.usize(..self.journal.clients.len());
            sleep(Duration::from_millis(rng.u64(..200))).await;
        }
    }

    async fn compact(&self, member: usize, rng: &mut Rng) -> Result<(), Error> {
        let revision = self.journal.state().recorded_revision - rng.i64(0..40);
        if revision <= 1 {
            return Ok(());
        }
        let claim = Change::Put(revision.to_string().into());
        if self.compare_and_swap(member, &COMPACTION_KEY, claim).await? {
            self.journal.call(member, Request::Compact(revision)).await?;
            self.journal.count(Count::Compactions);
        }
        Ok(())
    }

    async fn hash_every_member(&self) -> Result<(), Error> {
        let revision = self.journal.state().recorded_revision;
        let calls = (0..self.journal.clients.len()).map(|member| self.journal.hash(member, revision));
        for result in join_all(calls).await {
            result?;
        }
        Ok(())
    }

    async fn defragment(&self, member: usize) -> Result<(), Error> {
        with_timeout(self.journal.clients[member].call(&methods::DEFRAGMENT, pb::DefragmentRequest {})).await?;
        self.journal.count(Count::Defragmentations);
        Ok(())
    }
}

/// A value that begins with `serial`. Most are small.
fn unique_value(serial: i64, rng: &mut Rng) -> Bytes {
    let max_padding = if one_in(100, rng) { 20_000 } else { 100 };
    let padding = ".".repeat(rng.usize(..max_padding));
    format!("{serial}{padding}").into()
}
