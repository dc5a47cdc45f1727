//! The Lock and Election services.
//!
//! Both keep the queue of contenders that [`keelson_api::concurrency`] describes. They are built from ordinary reads,
//! transactions and watches in the caller's own session, so the caller needs permission for the queue's keys.

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use keelson_api::election::LeaderKey;
use keelson_api::pb::compare::{CompareTarget, TargetUnion};
use keelson_api::pb::request_op::Request;
use keelson_api::pb::response_op::Response;
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Code, Error, concurrency, election, lock, mvcc, pb};
use keelson_engine::{LeaseId, Revision};

use super::{Session, unexpected_reply};

/// The TTL of the lease that is granted for a caller who brings none.
const DEFAULT_LEASE_SECONDS: i64 = 60;

/// A contender that has reached the front of its queue.
struct Winner {
    key: LeaderKey,
    /// The header from when the contender joined the queue.
    joined_header: Option<pb::ResponseHeader>,
    /// The header from when it was found to be first.
    won_header: Option<pb::ResponseHeader>,
}

impl Session {
    pub(super) async fn lock(&self, request: lock::LockRequest) -> Result<lock::LockResponse, Error> {
        let winner = self.contend(request.name, LeaseId(request.lease), Bytes::new()).await.map_err(unknown)?;
        Ok(lock::LockResponse { header: winner.won_header, key: winner.key.key })
    }

    pub(super) async fn unlock(&self, request: lock::UnlockRequest) -> Result<lock::UnlockResponse, Error> {
        let delete = pb::DeleteRangeRequest { key: request.key, ..Default::default() };
        let response = self.delete_range(delete).await.map_err(unknown)?;
        Ok(lock::UnlockResponse { header: response.header })
    }

    pub(super) async fn campaign(
        &self,
        request: election::CampaignRequest,
    ) -> Result<election::CampaignResponse, Error> {
        let winner = self.contend(request.name, LeaseId(request.lease), request.value).await.map_err(unknown)?;
        Ok(election::CampaignResponse { header: winner.joined_header, leader: Some(winner.key) })
    }

    /// Changes the leader's value, without another election.
    pub(super) async fn proclaim(
        &self,
        request: election::ProclaimRequest,
    ) -> Result<election::ProclaimResponse, Error> {
        let leader = request.leader.ok_or_else(no_leader_key)?;
        let response = self.txn(update_value(&leader, request.value)).await.map_err(unknown)?;
        if !response.succeeded {
            return Err(unknown("election: not leader"));
        }
        Ok(election::ProclaimResponse { header: response.header })
    }

    pub(super) async fn resign(&self, request: election::ResignRequest) -> Result<election::ResignResponse, Error> {
        let leader = request.leader.ok_or_else(no_leader_key)?;
        let response = self.txn(leave_queue(&leader)).await.map_err(unknown)?;
        Ok(election::ResignResponse { header: response.header })
    }

    pub(super) async fn leader(&self, request: election::LeaderRequest) -> Result<election::LeaderResponse, Error> {
        let mut first = self.range(concurrency::first_contender(&request.name)).await.map_err(unknown)?;
        let kv = first.kvs.pop().ok_or_else(|| unknown("election: no leader"))?;
        Ok(election::LeaderResponse { header: first.header, kv: Some(kv) })
    }

    /// Streams each leader, and each value that it proclaims, in order.
    pub(super) async fn observe(
        mut self,
        request: election::LeaderRequest,
    ) -> Result<BoxStream<'static, Result<election::LeaderResponse, Error>>, Error> {
        // The reads and the watch below are not sent to the client, so they need no reservation. The route reserves the
        // memory for each response.
        self.recipient = None;
        let first_contender = concurrency::first_contender(&request.name);
        let current = revision_of(self.range(first_contender.clone()).await?.header);
        let changes = self.changed_revisions(concurrency::watch_contenders(&request.name, current.next().0));
        // `changes` ends only if a compaction overtakes the watch.
        let revisions = stream::iter([Ok(current)]).chain(changes).chain(stream::iter([Err(Error::Compacted)]));

        // Reading at the revision of every change misses no leader, however briefly it led.
        let leaders = revisions.and_then(move |revision| {
            let session = self.clone();
            let read = pb::RangeRequest { revision: revision.0, serializable: true, ..first_contender.clone() };
            async move {
                let kv = session.range(read).await?.kvs.pop();
                Ok(election::LeaderResponse { header: session.shared.header(revision), kv })
            }
        });

        let mut last_sent: Option<mvcc::KeyValue> = None;
        let new_leaders = leaders.try_filter(move |leader| {
            let is_new = leader.kv.is_some() && leader.kv != last_sent;
            if is_new {
                last_sent.clone_from(&leader.kv);
            }
            std::future::ready(is_new)
        });
        Ok(new_leaders.boxed())
    }

    /// Joins a queue, and waits to be first. If the call fails or is canceled while it waits, it leaves the queue.
    async fn contend(&self, name: Bytes, mut lease: LeaseId, value: Bytes) -> Result<Winner, Error> {
        if lease == LeaseId::NONE {
            let grant = pb::LeaseGrantRequest { id: LeaseId::NONE.0, ttl: DEFAULT_LEASE_SECONDS };
            lease = LeaseId(self.lease_grant(grant).await?.id);
        }
        let (key, joined_header) = self.join_queue(name, lease, value).await?;

        let mut guard = LeaveOnDrop { session: self, leave: Some(leave_queue(&key)) };
        let won_header = self.wait_until_first(&key).await?;
        guard.leave = None;
        Ok(Winner { key, joined_header, won_header })
    }

    /// Creates the contender's key. If the same lease is in the queue already, it keeps its place and gets `value`.
    async fn join_queue(
        &self,
        name: Bytes,
        lease: LeaseId,
        value: Bytes,
    ) -> Result<(LeaderKey, Option<pb::ResponseHeader>), Error> {
        let mut key = LeaderKey { key: concurrency::contender_key(&name, lease.0), name, rev: 0, lease: lease.0 };
        // A key that does not exist has the create revision zero.
        let mut response = self.txn(if_created_at(&key.key, Revision::ZERO, put_value(&key, value.clone()))).await?;
        match response.responses.pop().and_then(|op| op.response) {
            Some(Response::ResponseRange(existing)) => {
                let existing = existing.kvs.first().ok_or_else(unexpected_reply)?;
                key.rev = existing.create_revision;
                if existing.value != value {
                    self.txn(update_value(&key, value)).await?;
                }
            }
            _ => key.rev = revision_of(response.header).0,
        }
        Ok((key, response.header))
    }

    /// Returns the header of the read that found no contender ahead of `own`.
    async fn wait_until_first(&self, own: &LeaderKey) -> Result<Option<pb::ResponseHeader>, Error> {
        loop {
            let response = self.range(concurrency::last_contenders(&own.name, own.rev, 2)).await?;
            let ahead = match &response.kvs[..] {
                [last] if last.key == own.key => return Ok(response.header),
                [last, ahead] if last.key == own.key => ahead,
                _ => return Err(unknown("the lease ended, or its key was deleted, while waiting")),
            };
            let start_revision = revision_of(response.header).next().0;
            let watch = pb::WatchCreateRequest { key: ahead.key.clone(), start_revision, ..Default::default() };
            self.changed_revisions(watch).try_next().await?;
        }
    }

    /// The revision of each event of a watch. The stream ends if a compaction overtakes the watch.
    fn changed_revisions(&self, watch: pb::WatchCreateRequest) -> BoxStream<'static, Result<Revision, Error>> {
        let create = pb::WatchRequest { request_union: Some(RequestUnion::CreateRequest(watch)) };
        let responses = self.clone().watch(stream::iter([create]).boxed());
        let responses = responses.try_take_while(|response| std::future::ready(Ok(response.compact_revision == 0)));
        let revisions = responses.map_ok(|response| {
            let revisions =
                response.events.into_iter().filter_map(|event| event.kv).map(|kv| Revision(kv.mod_revision));
            let cancellation = response.canceled.then(|| Err(unknown(response.cancel_reason)));
            stream::iter(revisions.map(Ok).chain(cancellation))
        });
        revisions.try_flatten().boxed()
    }
}

/// Takes a contender out of its queue when it is dropped, unless `leave` has been cleared.
struct LeaveOnDrop<'a> {
    session: &'a Session,
    leave: Option<pb::TxnRequest>,
}

impl Drop for LeaveOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(leave) = self.leave.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let session = self.session.clone();
            // If this fails, the key still goes when its lease ends.
            runtime.spawn(async move { session.txn(leave).await });
        }
    }
}

/// A transaction that runs `then` if `key` was created at `revision`, and otherwise reads that key.
fn if_created_at(key: &Bytes, revision: Revision, then: Request) -> pb::TxnRequest {
    let compare = pb::Compare {
        key: key.clone(),
        target: CompareTarget::Create.into(),
        target_union: Some(TargetUnion::CreateRevision(revision.0)),
        ..Default::default()
    };
    let read = Request::RequestRange(pb::RangeRequest { key: key.clone(), ..Default::default() });
    pb::TxnRequest {
        compare: vec![compare],
        success: vec![pb::RequestOp { request: Some(then) }],
        failure: vec![pb::RequestOp { request: Some(read) }],
    }
}

/// Gives a contender a new value, if it still has its place in the queue.
fn update_value(contender: &LeaderKey, value: Bytes) -> pb::TxnRequest {
    if_created_at(&contender.key, Revision(contender.rev), put_value(contender, value))
}

/// Deletes a contender's key, if it still has its place in the queue.
fn leave_queue(contender: &LeaderKey) -> pb::TxnRequest {
    let delete = pb::DeleteRangeRequest { key: contender.key.clone(), ..Default::default() };
    if_created_at(&contender.key, Revision(contender.rev), Request::RequestDeleteRange(delete))
}

fn put_value(contender: &LeaderKey, value: Bytes) -> Request {
    Request::RequestPut(pb::PutRequest {
        key: contender.key.clone(),
        value,
        lease: contender.lease,
        // A client may leave the lease out. The key must then keep the one it has, or it would lead for ever.
        ignore_lease: LeaseId(contender.lease) == LeaseId::NONE,
        ..Default::default()
    })
}

fn revision_of(header: Option<pb::ResponseHeader>) -> Revision {
    header.map_or(Revision::ZERO, |header| Revision(header.revision))
}

/// etcd gives every error of these services the code Unknown.
fn unknown(message: impl ToString) -> Error {
    Error::Other(Code::Unknown, message.to_string())
}

fn no_leader_key() -> Error {
    unknown("\"leader\" field must be provided")
}
