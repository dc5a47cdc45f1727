//! Calls like kube-apiserver's, at a steady pace.
//!
//! No call waits for another. So a member that is frozen or cut off is asked all along, also after the others have
//! moved on, which is when a deposed leader could give a stale answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use keelson_api::pb::response_op::Response::ResponseRange;
use keelson_api::{Error, methods, pb};
use keelson_check::Request;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::counts::Count;
use crate::journal::{Journal, in_time};
use crate::shapes::{self, EVENTS, RESOURCES};

/// Between bursts, which have two operations on average.
const PAUSE: Duration = Duration::from_millis(20);
const MAX_OPEN_PER_MEMBER: usize = 64;
/// For each resource. Few, so that writers collide.
const NAMES: u32 = 12;

struct Traffic {
    journal: Arc<Journal>,
    /// The revision at which each key is believed to have last changed. Like a watch cache, it can be stale.
    cache: Mutex<HashMap<Bytes, i64>>,
    /// The one that new events share. It may have run out.
    lease: AtomicI64,
}

pub(crate) async fn run(journal: Arc<Journal>, mut rng: Rng) {
    let rooms: Vec<_> = journal.clients.iter().map(|_| Arc::new(Semaphore::new(MAX_OPEN_PER_MEMBER))).collect();
    let traffic = Arc::new(Traffic { journal, cache: Mutex::default(), lease: AtomicI64::new(0) });
    let mut open = JoinSet::new();
    for number in 1.. {
        let member = rng.usize(..rooms.len());
        let rng_of_one = rng.fork();
        let runs = traffic.journal.state().servers[member].is_some();
        if runs && let Ok(room) = rooms[member].clone().try_acquire_owned() {
            let traffic = traffic.clone();
            open.spawn(async move {
                // The history has the failures.
                _ = traffic.operate(member, number, rng_of_one).await;
                drop(room);
            });
        }
        while open.try_join_next().is_some() {}
        if rng.bool() {
            sleep(PAUSE).await;
        }
    }
}

/// Unique, and mostly small.
fn value(number: i64, rng: &mut Rng) -> Bytes {
    let padding = if rng.u8(..100) == 0 {
        rng.usize(..20_000)
    } else {
        rng.usize(..100)
    };
    format!("{number}{}", ".".repeat(padding)).into()
}

impl Traffic {
    async fn operate(&self, member: usize, number: i64, mut rng: Rng) -> Result<(), Error> {
        let key = Bytes::from(format!("{}default/{}", RESOURCES[rng.usize(..2)], rng.u32(..NAMES)));
        match rng.u32(..1000) {
            0..500 => self.write(member, &key, value(number, &mut rng), rng.u8(..4) == 0).await,
            500..570 => self.post_event(member, number, rng).await,
            570..920 => self.get(member, &key).await,
            920..970 => self.list(member, rng).await,
            970..985 => self.compact(member, rng).await,
            985..995 => {
                let revision = self.journal.state().recorded;
                let hashes = (0..self.journal.clients.len()).map(|member| self.journal.hash(member, revision));
                futures_util::future::join_all(hashes).await.into_iter().try_for_each(|hash| hash.map(drop))
            }
            _ => {
                in_time(self.journal.clients[member].call(&methods::DEFRAGMENT, pb::DefragmentRequest {})).await?;
                self.journal.count(Count::Defragmentations, 1);
                Ok(())
            }
        }
    }

    fn remember(&self, key: &Bytes, found: &pb::RangeResponse) {
        self.cache.lock().insert(key.clone(), found.kvs.first().map_or(0, |kv| kv.mod_revision));
    }

    async fn get(&self, member: usize, key: &Bytes) -> Result<(), Error> {
        self.remember(key, &self.journal.range(member, shapes::get(key)).await?);
        self.journal.count(Count::Gets, 1);
        Ok(())
    }

    /// Gives whether the comparison held.
    async fn swap(&self, member: usize, key: &Bytes, value: Option<Bytes>) -> Result<bool, Error> {
        let revision = self.cache.lock().get(key).copied().unwrap_or(0);
        let (change, count) = match value {
            Some(value) => (shapes::put(key, value, 0), if revision == 0 { Count::Creates } else { Count::Updates }),
            None if revision == 0 => return Ok(false),
            None => (shapes::delete(key), Count::Deletes),
        };
        let answer = self.journal.txn(member, shapes::swap(key, revision, change)).await?;
        self.journal.count(if answer.succeeded { count } else { Count::Conflicts }, 1);
        if answer.succeeded {
            let revision = if count == Count::Deletes {
                0
            } else {
                shapes::revision(&answer.header)
            };
            self.cache.lock().insert(key.clone(), revision);
        } else if let Some(pb::ResponseOp { response: Some(ResponseRange(found)) }) = answer.responses.first() {
            self.remember(key, found);
        } else {
            self.get(member, key).await?;
        }
        Ok(answer.succeeded)
    }

    /// After a conflict it tries once more, from what it has learnt.
    async fn write(&self, member: usize, key: &Bytes, value: Bytes, deletes: bool) -> Result<(), Error> {
        let value = (!deletes).then_some(value);
        if !self.swap(member, key, value.clone()).await? {
            self.swap(member, key, value).await?;
        }
        Ok(())
    }

    async fn post_event(&self, member: usize, number: i64, mut rng: Rng) -> Result<(), Error> {
        if rng.u8(..4) == 0 || self.lease.load(Relaxed) == 0 {
            self.journal
                .call(member, Request::Grant(pb::LeaseGrantRequest { id: number, ttl: rng.i64(1..=2) }))
                .await?;
            self.lease.store(number, Relaxed);
        }
        let key = format!("{EVENTS}default/{number}").into();
        let put = shapes::put(&key, value(number, &mut rng), self.lease.load(Relaxed));
        self.journal.txn(member, shapes::swap(&key, 0, put)).await.map(drop)
    }

    /// Later pages may go to other members, as they do behind several API servers.
    async fn list(&self, mut member: usize, mut rng: Rng) -> Result<(), Error> {
        let mut request = shapes::list(rng.choice(RESOURCES));
        loop {
            request.limit = (request.limit * 2).max(rng.i64(2..8));
            let page = self.journal.range(member, request.clone()).await?;
            let Some(last) = page.kvs.last().filter(|_| page.count > page.kvs.len() as i64) else {
                self.journal.count(Count::Lists, (request.revision != 0).into());
                return Ok(());
            };
            request.key = [&last.key[..], b"\0"].concat().into();
            if request.revision == 0 {
                request.revision = shapes::revision(&page.header);
            }
            member = rng.usize(..self.journal.clients.len());
            sleep(Duration::from_millis(rng.u64(..200))).await;
        }
    }

    async fn compact(&self, member: usize, mut rng: Rng) -> Result<(), Error> {
        let revision = self.journal.state().recorded - rng.i64(0..40);
        if revision > 1 && self.swap(member, &"compact_rev_key".into(), Some(revision.to_string().into())).await? {
            self.journal.call(member, Request::Compact(revision)).await?;
            self.journal.count(Count::Compactions, 1);
        }
        Ok(())
    }
}
