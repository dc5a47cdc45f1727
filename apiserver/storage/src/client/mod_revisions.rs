//! Asks the store at which revision keys were last changed, many keys to a call. Nearly every get begins with that.
//!
//! All the queries that arrive during one call share the next. That call begins after each of them was made, so every
//! answer is as linearizable as a read of its own.

use std::sync::Arc;

use bytes::Bytes;
use keelson_api::pb::request_op::Request::RequestRange;
use keelson_api::pb::response_op::Response::ResponseRange;
use keelson_api::{Code, pb};
use tokio::sync::{mpsc, oneshot};

use super::{Result, Store, StoreError, with_timeout};
use crate::Revision;

/// Half of what etcd allows in one transaction by default.
const KEYS_PER_CALL: usize = 64;

/// The handle of a task that batches the queries. The task ends when the handle is dropped.
pub(super) struct ModRevisionReader {
    store: Arc<dyn Store>,
    /// Bounded by the number of requests in flight, each of which waits for its query.
    queries: mpsc::UnboundedSender<Query>,
}

struct Query {
    key: Bytes,
    answer: oneshot::Sender<Answer<Revision>>,
}

/// How a shared call ended.
enum Answer<T> {
    Read(T),
    Failed(StoreError),
    /// The transaction failed, and single reads may do better: the store's client repeats a read on another member,
    /// but never a transaction.
    ReadAlone,
}

impl ModRevisionReader {
    pub fn start(store: Arc<dyn Store>) -> Self {
        let (queries, receiver) = mpsc::unbounded_channel();
        tokio::spawn(answer_queries(Arc::clone(&store), receiver));
        Self { store, queries }
    }

    /// The key's mod revision, or zero if the key is absent.
    pub async fn read(&self, key: Bytes) -> Result<Revision> {
        let (sender, receiver) = oneshot::channel();
        // If the task is gone, the sender is dropped here and the receiver fails.
        _ = self.queries.send(Query { key: key.clone(), answer: sender });
        match receiver.await {
            Ok(Answer::Read(revision)) => Ok(revision),
            Ok(Answer::Failed(error)) => Err(error),
            Ok(Answer::ReadAlone) | Err(_) => Box::pin(read_one(&*self.store, key)).await,
        }
    }
}

async fn answer_queries(store: Arc<dyn Store>, mut receiver: mpsc::UnboundedReceiver<Query>) {
    let mut queries = Vec::new();
    while receiver.recv_many(&mut queries, KEYS_PER_CALL).await > 0 {
        queries.retain(|query| !query.answer.is_closed());
        let mut keys: Vec<_> = queries.iter().map(|query| query.key.clone()).collect();
        keys.sort_unstable();
        keys.dedup();

        let shared_answer = match &keys[..] {
            [] => continue,
            [key] => match read_one(&*store, key.clone()).await {
                Ok(revision) => Answer::Read(vec![revision]),
                Err(error) => Answer::Failed(error),
            },
            _ => read_many(&*store, &keys).await,
        };

        for query in queries.drain(..) {
            let answer = match &shared_answer {
                Answer::Read(revisions) => Answer::Read(revisions[keys.partition_point(|key| *key < query.key)]),
                Answer::Failed(error) => Answer::Failed(error.clone()),
                Answer::ReadAlone => Answer::ReadAlone,
            };
            _ = query.answer.send(answer);
        }
    }
}

async fn read_one(store: &dyn Store, key: Bytes) -> Result<Revision> {
    let response = with_timeout(store.range(key_only_request(key))).await?;
    Ok(mod_revision_in(&response))
}

/// Reads all `keys` in one transaction. A successful answer has one revision for each key, in the same order.
async fn read_many(store: &dyn Store, keys: &[Bytes]) -> Answer<Vec<Revision>> {
    let read = |key: &Bytes| pb::RequestOp { request: Some(RequestRange(key_only_request(key.clone()))) };
    let request = pb::TxnRequest { success: keys.iter().map(read).collect(), ..Default::default() };
    let response = match with_timeout(store.txn(request)).await {
        Ok(response) => response,
        // The callers have waited long enough.
        Err(error) if error.0.code() == Code::DeadlineExceeded => return Answer::Failed(error),
        Err(_) => return Answer::ReadAlone,
    };

    let revision_in = |operation: &pb::ResponseOp| match &operation.response {
        Some(ResponseRange(range)) => Some(mod_revision_in(range)),
        _ => None,
    };
    let revisions: Vec<_> = response.responses.iter().map_while(revision_in).collect();
    if revisions.len() == keys.len() {
        Answer::Read(revisions)
    } else {
        Answer::ReadAlone
    }
}

fn key_only_request(key: Bytes) -> pb::RangeRequest {
    pb::RangeRequest { key, keys_only: true, ..Default::default() }
}

fn mod_revision_in(response: &pb::RangeResponse) -> Revision {
    response.kvs.first().map_or(Revision::ZERO, Revision::of_key)
}
