//! Asks the store at which revision keys were last changed. Nearly every read begins with that question.
//!
//! All the questions that arrive during one call share the next. That call begins after each of them was asked, so
//! every answer is as linearizable as a read of its own.

use std::sync::Arc;

use bytes::Bytes;
use keelson_api::pb::request_op::Request::RequestRange;
use keelson_api::pb::response_op::Response::ResponseRange;
use keelson_api::{Code, pb};
use tokio::sync::{mpsc, oneshot};

use crate::Revision;
use crate::storage::{StoreError, in_time};
use crate::store::Store;

/// Half of what etcd allows in one transaction by default.
const KEYS_PER_CALL: usize = 64;

/// `None` tells the asker to read by itself. The queue is bounded by the requests that wait.
type Question = (Bytes, oneshot::Sender<Option<Result<Revision, StoreError>>>);

pub(crate) struct Revisions {
    store: Arc<dyn Store>,
    questions: mpsc::UnboundedSender<Question>,
}

impl Revisions {
    pub fn start(store: Arc<dyn Store>) -> Self {
        let (questions, asked) = mpsc::unbounded_channel();
        tokio::spawn(answer_all(Arc::clone(&store), asked));
        Self { store, questions }
    }

    /// The key's mod revision, or 0 if it is absent.
    pub async fn of(&self, key: Bytes) -> Result<Revision, StoreError> {
        let (answer, answered) = oneshot::channel();
        _ = self.questions.send((key.clone(), answer));
        match answered.await {
            Ok(Some(outcome)) => outcome,
            _ => Box::pin(read_one(&*self.store, key)).await,
        }
    }
}

async fn answer_all(store: Arc<dyn Store>, mut asked: mpsc::UnboundedReceiver<Question>) {
    let mut questions = Vec::new();
    while asked.recv_many(&mut questions, KEYS_PER_CALL).await > 0 {
        questions.retain(|(_, answer)| !answer.is_closed());
        let mut keys: Vec<_> = questions.iter().map(|(key, _)| key.clone()).collect();
        keys.sort_unstable();
        keys.dedup();
        let outcome = match &keys[..] {
            [] => continue,
            [key] => Some(read_one(&*store, key.clone()).await.map(|revision| vec![revision])),
            _ => read_many(&*store, &keys).await,
        };
        for (key, answer) in questions.drain(..) {
            let own = |revisions: &Vec<Revision>| revisions[keys.partition_point(|other| *other < key)];
            _ = answer.send(outcome.as_ref().map(|outcome| outcome.as_ref().map(own).map_err(StoreError::clone)));
        }
    }
}

async fn read_one(store: &dyn Store, key: Bytes) -> Result<Revision, StoreError> {
    Ok(found(&in_time(store.range(request(key))).await?))
}

/// `None` if single reads may do better: a client repeats those on another member, but never a transaction.
async fn read_many(store: &dyn Store, keys: &[Bytes]) -> Option<Result<Vec<Revision>, StoreError>> {
    let success = keys
        .iter()
        .map(|key| pb::RequestOp { request: Some(RequestRange(request(key.clone()))) })
        .collect();
    match in_time(store.txn(pb::TxnRequest { success, ..Default::default() })).await {
        Ok(response) => {
            let revisions = response.responses.iter().map_while(|operation| match &operation.response {
                Some(ResponseRange(range)) => Some(found(range)),
                _ => None,
            });
            Some(Vec::from_iter(revisions)).filter(|revisions| revisions.len() == keys.len()).map(Ok)
        }
        Err(failure) => (failure.0.code() == Code::DeadlineExceeded).then_some(Err(failure)),
    }
}

fn request(key: Bytes) -> pb::RangeRequest {
    pb::RangeRequest { key, keys_only: true, ..Default::default() }
}

fn found(range: &pb::RangeResponse) -> Revision {
    range.kvs.first().map_or(Revision::ZERO, Revision::of_key)
}
