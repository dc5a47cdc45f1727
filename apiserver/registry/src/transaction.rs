//! The last step of an attempt: one compare-and-swap of the object's key, together with the attempt's batch.

use std::sync::Arc;

use bytes::Bytes;
use keelson_api::mvcc::KeyValue;
use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_storage::{ConditionalEdit, Edit, Entry, Resource, Revision, TxnOutcome};
use serde_json::Value;

use crate::{Attempt, Operation};

/// The commit of one attempt. In a dry run it leaves the store alone, and gives the answer that a real one would.
pub(crate) struct Transaction<'a> {
    pub resource: &'a Resource,
    pub attempt: &'a Attempt<'a>,
    /// The object's key within the resource.
    pub key: &'a Arc<str>,
    /// The mod revision that the attempt was planned against, or zero if the object was absent.
    pub expected: Revision,
}

/// How a transaction ended, unless the store failed.
pub(crate) enum Commit<T> {
    Done(T),
    Rejected(Rejection),
}

/// Why nothing was stored, in a case where another attempt may do better.
pub(crate) enum Rejection {
    /// The object or a key of the batch has changed since the plan. With what the object's key holds at present.
    Conflict(Option<KeyValue>),
    /// The store refused the value for its size. With the error for the client.
    TooLarge(Status),
}

/// Whether an object is stored with `metadata.managedFields`. Those can be as large as the rest of it, so an object
/// that is too large for the store is attempted once more without them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ManagedFields {
    Keep,
    Drop,
}

impl Transaction<'_> {
    /// Stores `object`, and gives it as a read would.
    pub async fn put(&self, mut object: Value, managed_fields: ManagedFields) -> Result<Commit<Arc<Entry>>> {
        let resource = self.resource;
        // The resource version is never stored, since it is the key's mod revision.
        object["metadata"].take_field("resourceVersion");
        if managed_fields == ManagedFields::Drop {
            object["metadata"].take_field("managedFields");
        }
        let encoded = resource.encode(object).await?;
        if self.attempt.caller.dry_run {
            return Ok(Commit::Done(resource.read_back(Arc::clone(self.key), self.expected, &encoded).await?));
        }

        let store_key = resource.store_key(self.key);
        let lease = resource.lease().await?;
        let value = resource.encrypt(&store_key, encoded.clone())?;
        let revision = match self.submit(store_key, Edit::Put { value, lease }).await? {
            Commit::Done(revision) => revision,
            Commit::Rejected(rejection) => return Ok(Commit::Rejected(rejection)),
        };

        // The reflector needs the same entry, and whichever of the two comes first decodes it for both.
        if let Some(entry) = resource.cache.decoded(self.key, revision) {
            return Ok(Commit::Done(entry));
        }
        let entry = resource.read_back(Arc::clone(self.key), revision, &encoded).await?;
        resource.cache.remember_decoded(&entry);
        Ok(Commit::Done(entry))
    }

    /// Removes the object, and gives `last_state` with the resource version that it had.
    pub async fn remove(&self, last_state: Value) -> Result<Commit<Arc<Entry>>> {
        if !self.attempt.caller.dry_run
            && let Commit::Rejected(rejection) = self.submit(self.resource.store_key(self.key), Edit::Delete).await?
        {
            return Ok(Commit::Rejected(rejection));
        }
        let entry = Entry::from_object(&self.resource.kind, Arc::clone(self.key), self.expected, &last_state);
        Ok(Commit::Done(Arc::new(entry.map_err(Status::internal)?)))
    }

    async fn submit(&self, store_key: Bytes, edit: Edit) -> Result<Commit<Revision>> {
        let storage = &self.resource.storage;
        let Some(other_edits) = self.attempt.batch.commit_outside(storage).await? else {
            return Ok(Commit::Rejected(Rejection::Conflict(storage.get(store_key).await?)));
        };
        let own_edit = ConditionalEdit { key: store_key, expected: self.expected, edit };
        match storage.compare_and_swap(own_edit, other_edits).await {
            Ok(TxnOutcome::Committed(revision)) => {
                self.record(revision);
                Ok(Commit::Done(revision))
            }
            Ok(TxnOutcome::Conflict(stored)) => Ok(Commit::Rejected(Rejection::Conflict(stored))),
            Err(error) if error.is_too_large() => Ok(Commit::Rejected(Rejection::TooLarge(error.into()))),
            Err(error) => Err(error.into()),
        }
    }

    /// Notes the write for the requests that must wait until a cache has it.
    fn record(&self, revision: Revision) {
        let Self { resource, attempt, .. } = self;
        resource.record_write(revision);
        if attempt.operation == Operation::Create {
            attempt
                .registry
                .last_create
                .record(&attempt.caller.user, &resource.kind, &resource.cache, revision);
        }
    }
}
