//! Writes to the store. Each is one transaction, which reads its main key back if a condition fails.

use std::time::Duration;

use bytes::Bytes;
use keelson_api::mvcc::KeyValue;
use keelson_api::pb::compare::{CompareResult, CompareTarget, TargetUnion};
use keelson_api::pb::request_op::Request;
use keelson_api::pb::response_op::Response;
use keelson_api::{Error, pb};

use super::{LeaseId, Result, Storage, StoreError, retry_while_leaderless};
use crate::Revision;

/// One key's part in a transaction: a condition, and what to do with the key if all conditions hold.
pub struct ConditionalEdit {
    /// The whole key in the store.
    pub key: Bytes,
    /// The mod revision that the key must still have. Zero means that it must be absent.
    pub expected: Revision,
    /// What becomes of the key.
    pub edit: Edit,
}

/// What a transaction does with one key.
pub enum Edit {
    /// Nothing. The key is only a condition.
    Keep,
    /// Sets the key's value.
    Put {
        /// Encoded and, where that is configured, encrypted.
        value: Bytes,
        /// Without a lease, the key never expires.
        lease: Option<LeaseId>,
    },
    /// Removes the key.
    Delete,
}

/// The store's answer to a transaction.
pub enum TxnOutcome {
    /// Every condition held, and the edits were made at this revision.
    Committed(Revision),
    /// The condition on some key failed, and nothing was changed. With what the main key holds.
    Conflict(Option<KeyValue>),
}

impl TxnOutcome {
    /// Whether the edits were made.
    pub fn is_committed(&self) -> bool {
        matches!(self, Self::Committed(_))
    }
}

impl Storage {
    /// Makes all the edits if every key is as expected, and otherwise none.
    pub async fn compare_and_swap(&self, main: ConditionalEdit, others: Vec<ConditionalEdit>) -> Result<TxnOutcome> {
        let main_key = main.key.clone();
        let mut conditions = Vec::new();
        let mut writes = Vec::new();
        for ConditionalEdit { key, expected, edit } in std::iter::once(main).chain(others) {
            conditions.push(equals(key.clone(), CompareTarget::Mod, TargetUnion::ModRevision(expected.get())));
            match edit {
                Edit::Keep => {}
                Edit::Put { value, lease } => writes.push(put_request(key, value, lease)),
                Edit::Delete => writes.push(delete_request(key)),
            }
        }
        self.transact(conditions, writes, main_key).await
    }

    /// Puts a key that holds no API object, if its mod revision is still `expected`. Says whether it was.
    pub async fn put_if_unchanged(&self, key: Bytes, expected: Revision, value: Bytes) -> Result<bool> {
        let put = ConditionalEdit { key, expected, edit: Edit::Put { value, lease: None } };
        Ok(self.compare_and_swap(put, Vec::new()).await?.is_committed())
    }

    /// Puts `value` if the key has been written exactly `version` times.
    pub(crate) async fn put_if_version(&self, key: Bytes, version: i64, value: Bytes) -> Result<TxnOutcome> {
        let condition = equals(key.clone(), CompareTarget::Version, TargetUnion::Version(version));
        self.transact(vec![condition], vec![put_request(key.clone(), value, None)], key).await
    }

    /// Puts a key that holds no API object, whatever it held before. The key expires after `ttl`.
    pub async fn put_with_ttl(&self, key: Bytes, value: Bytes, ttl: Duration) -> Result<()> {
        let lease = self.grant_lease(ttl).await?;
        self.transact(Vec::new(), vec![put_request(key.clone(), value, Some(lease))], key).await?;
        Ok(())
    }

    /// Deletes a key that holds no API object, whatever it held.
    pub async fn delete(&self, key: Bytes) -> Result<()> {
        self.transact(Vec::new(), vec![delete_request(key.clone())], key).await?;
        Ok(())
    }

    /// Makes `writes` if all `conditions` hold, and otherwise reads `main_key`.
    async fn transact(
        &self,
        conditions: Vec<pb::Compare>,
        writes: Vec<Request>,
        main_key: Bytes,
    ) -> Result<TxnOutcome> {
        let operation = |request| pb::RequestOp { request: Some(request) };
        let read_back = Request::RequestRange(pb::RangeRequest { key: main_key, ..Default::default() });
        let request = pb::TxnRequest {
            compare: conditions,
            success: writes.into_iter().map(operation).collect(),
            failure: vec![operation(read_back)],
        };

        let outcome = retry_while_leaderless(|| self.0.store.txn(request.clone())).await;
        if matches!(outcome, Err(StoreError(Error::LeaseNotFound))) {
            self.forget_shared_lease();
        }
        let mut response = outcome?;
        if response.succeeded {
            return Ok(TxnOutcome::Committed(Revision::of_header(&response.header)));
        }
        match response.responses.pop().and_then(|operation| operation.response) {
            Some(Response::ResponseRange(mut range)) => Ok(TxnOutcome::Conflict(range.kvs.pop())),
            _ => Err(StoreError::internal("the store left out the read of a failed transaction")),
        }
    }
}

fn equals(key: Bytes, target: CompareTarget, value: TargetUnion) -> pb::Compare {
    pb::Compare {
        result: CompareResult::Equal.into(),
        target: target.into(),
        key,
        target_union: Some(value),
        range_end: Bytes::new(),
    }
}

fn put_request(key: Bytes, value: Bytes, lease: Option<LeaseId>) -> Request {
    let lease = lease.map_or(0, |LeaseId(id)| id);
    Request::RequestPut(pb::PutRequest { key, value, lease, ..Default::default() })
}

fn delete_request(key: Bytes) -> Request {
    Request::RequestDeleteRange(pb::DeleteRangeRequest { key, ..Default::default() })
}
