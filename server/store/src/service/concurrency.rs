//! The Lock and Election services, built on the caller's own access to keys.
//!
//! Both keep a queue of keys, `NAME/LEASE`, in order of creation, and the first holds the lock or leads. Clients that
//! do the same by themselves share the queue.

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use keelson_api::pb::compare::{CompareTarget, TargetUnion};
use keelson_api::pb::request_op::Request;
use keelson_api::pb::response_op::Response;
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Code, Error, concurrency, election, lock, mvcc, pb};
use keelson_engine::Revision;

use super::{Session, unexpected};

/// The TTL of the lease that is granted for a caller who brings none.
const OWN_LEASE_SECONDS: i64 = 60;

/// etcd gives every error of these services the code Unknown.
fn failure(message: impl ToString) -> Error {
    Error::Other(Code::Unknown, message.to_string())
}

/// Runs `then` if `key` was created at this revision, and otherwise reads it.
fn if_created(key: &Bytes, revision: i64, then: Request) -> pb::TxnRequest {
    let target = CompareTarget::Create.into();
    let target_union = Some(TargetUnion::CreateRevision(revision));
    let read = Request::RequestRange(pb::RangeRequest { key: key.clone(), ..Default::default() });
    pb::TxnRequest {
        compare: vec![pb::Compare { key: key.clone(), target, target_union, ..Default::default() }],
        success: vec![pb::RequestOp { request: Some(then) }],
        failure: vec![pb::RequestOp { request: Some(read) }],
    }
}

fn put(leader: &election::LeaderKey, value: Bytes) -> Request {
    // A leader that lost its lease would lead for ever.
    let key = leader.key.clone();
    let lease = leader.lease;
    let ignore_lease = leader.lease == 0;
    Request::RequestPut(pb::PutRequest { key, value, lease, ignore_lease, ..Default::default() })
}

fn leave(place: &election::LeaderKey) -> pb::TxnRequest {
    let delete = pb::DeleteRangeRequest { key: place.key.clone(), ..Default::default() };
    if_created(&place.key, place.rev, Request::RequestDeleteRange(delete))
}

fn revision_of(header: Option<pb::ResponseHeader>) -> i64 {
    header.map_or(0, |header| header.revision)
}

/// The first place in a queue, with the headers from when the caller joined and from when it came first.
struct Turn {
    place: election::LeaderKey,
    joined: Option<pb::ResponseHeader>,
    first: Option<pb::ResponseHeader>,
}

/// Leaves the queue if the call is dropped while it waits.
struct Waiting(Option<(Session, pb::TxnRequest)>);

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some((session, leave)) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            // If this fails, the key goes with its lease.
            runtime.spawn(async move { session.txn(leave).await });
        }
    }
}

impl Session {
    /// Joins a queue, or keeps the caller's place in it, and waits to be first.
    async fn take_turn(&self, name: Bytes, mut lease: i64, value: Bytes) -> Result<Turn, Error> {
        if lease == 0 {
            lease = self.lease_grant(pb::LeaseGrantRequest { id: 0, ttl: OWN_LEASE_SECONDS }).await?.id;
        }
        let mut place = election::LeaderKey { key: concurrency::contender_key(&name, lease), name, rev: 0, lease };
        let mut joined = self.txn(if_created(&place.key, 0, put(&place, value.clone()))).await?;
        place.rev = revision_of(joined.header);
        if let Some(Response::ResponseRange(held)) = joined.responses.pop().and_then(|op| op.response) {
            let Some(held) = held.kvs.first() else { return unexpected() };
            place.rev = held.create_revision;
            if held.value != value {
                self.txn(if_created(&place.key, place.rev, put(&place, value))).await?;
            }
        }
        let mut waiting = Waiting(Some((self.clone(), leave(&place))));
        loop {
            // The caller and the one just ahead of it.
            let last = self.range(concurrency::last_contenders(&place.name, place.rev, 2)).await?;
            match &last.kvs[..] {
                [own] if own.key == place.key => {
                    waiting.0 = None;
                    return Ok(Turn { place, joined: joined.header, first: last.header });
                }
                [own, ahead] if own.key == place.key => {
                    let request = pb::WatchCreateRequest { key: ahead.key.clone(), ..Default::default() };
                    self.changes_after(revision_of(last.header), request).try_next().await?;
                }
                _ => return Err(failure("the lease ended, or its key was deleted, while waiting")),
            }
        }
    }

    /// The revisions at which what `request` watches changes. It ends if the watch is compacted.
    fn changes_after(&self, revision: i64, request: pb::WatchCreateRequest) -> BoxStream<'static, Result<i64, Error>> {
        let create = RequestUnion::CreateRequest(pb::WatchCreateRequest { start_revision: revision + 1, ..request });
        let responses = self.clone().watch(stream::iter([pb::WatchRequest { request_union: Some(create) }]).boxed());
        let revisions = |response: pb::WatchResponse| {
            let changed = response.events.into_iter().filter_map(|event| Some(Ok(event.kv?.mod_revision)));
            stream::iter(changed.chain(response.canceled.then(|| Err(failure(response.cancel_reason)))))
        };
        let open = responses.try_take_while(|response| std::future::ready(Ok(response.compact_revision == 0)));
        open.map_ok(revisions).try_flatten().boxed()
    }

    pub(super) async fn lock(&self, request: lock::LockRequest) -> Result<lock::LockResponse, Error> {
        let turn = self.take_turn(request.name, request.lease, Bytes::new()).await.map_err(failure)?;
        Ok(lock::LockResponse { header: turn.first, key: turn.place.key })
    }

    pub(super) async fn unlock(&self, request: lock::UnlockRequest) -> Result<lock::UnlockResponse, Error> {
        let deleted = self.delete_range(pb::DeleteRangeRequest { key: request.key, ..Default::default() }).await;
        Ok(lock::UnlockResponse { header: deleted.map_err(failure)?.header })
    }

    pub(super) async fn campaign(
        &self,
        request: election::CampaignRequest,
    ) -> Result<election::CampaignResponse, Error> {
        let turn = self.take_turn(request.name, request.lease, request.value).await.map_err(failure)?;
        Ok(election::CampaignResponse { header: turn.joined, leader: Some(turn.place) })
    }

    pub(super) async fn proclaim(
        &self,
        request: election::ProclaimRequest,
    ) -> Result<election::ProclaimResponse, Error> {
        let leader = request.leader.ok_or_else(no_leader_key)?;
        let response = self
            .txn(if_created(&leader.key, leader.rev, put(&leader, request.value)))
            .await
            .map_err(failure)?;
        let proclaimed = response.succeeded.then_some(election::ProclaimResponse { header: response.header });
        proclaimed.ok_or_else(|| failure("election: not leader"))
    }

    pub(super) async fn resign(&self, request: election::ResignRequest) -> Result<election::ResignResponse, Error> {
        let response = self.txn(leave(&request.leader.ok_or_else(no_leader_key)?)).await.map_err(failure)?;
        Ok(election::ResignResponse { header: response.header })
    }

    pub(super) async fn leader(&self, request: election::LeaderRequest) -> Result<election::LeaderResponse, Error> {
        let mut first = self.range(concurrency::first_contender(&request.name)).await.map_err(failure)?;
        let kv = first.kvs.pop().ok_or_else(|| failure("election: no leader"))?;
        Ok(election::LeaderResponse { header: first.header, kv: Some(kv) })
    }

    /// Each leader and each value that it proclaims, in order.
    pub(super) async fn observe(
        mut self,
        request: election::LeaderRequest,
    ) -> Result<BoxStream<'static, Result<election::LeaderResponse, Error>>, Error> {
        // What is read here is not sent as it is, so it takes no room. The route finds room for each response.
        self.recipient = None;
        let queue = concurrency::first_contender(&request.name);
        let now = revision_of(self.range(queue.clone()).await?.header);
        let watched = concurrency::watch_contenders(&request.name, now + 1);
        let revisions = stream::iter([Ok(now)])
            .chain(self.changes_after(now, watched))
            .chain(stream::iter([Err(Error::Compacted)]));
        let firsts = revisions.and_then(move |revision| {
            let session = self.clone();
            let request = pb::RangeRequest { revision, serializable: true, ..queue.clone() };
            async move { Ok((session.range(request).await?.kvs.pop(), session.shared.header(Revision(revision)))) }
        });
        let mut told: Option<mvcc::KeyValue> = None;
        let news = firsts.try_filter_map(move |(kv, header)| {
            let is_new = kv.is_some() && std::mem::replace(&mut told, kv.clone()) != kv;
            std::future::ready(Ok(is_new.then_some(election::LeaderResponse { header, kv })))
        });
        Ok(news.boxed())
    }
}

fn no_leader_key() -> Error {
    failure("\"leader\" field must be provided")
}
