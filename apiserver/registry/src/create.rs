//! The attempts at a POST, which creates an object under its own name or under a generated one.
//!
//! Nothing is read first. The transaction requires the key to be absent, and its failure says that the name is taken.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use keelson_api::mvcc::KeyValue;
use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_storage::{Entry, Resource, object_key};
use serde_json::Value;

use crate::transaction::{Commit, ManagedFields, Rejection, Transaction};
use crate::{Attempt, Batch, Caller, ReadFrom, Registry, Target, plan};

/// What the suffix of a generated name is made of. With no vowels, it spells no words.
const SUFFIX_CHARACTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
/// `generateName` is cut to this many characters, so that the whole name fits the 63 of a DNS label.
const MAX_PREFIX_LENGTH: usize = 63 - SUFFIX_LENGTH;
/// How many generated names are tried before the client is told that one exists.
const MAX_GENERATED_NAMES: usize = 8;

impl Registry {
    /// Creates an object that conforms to its schema, under its `name` or under one made from its `generateName`.
    pub async fn create(
        &self,
        resource: &Resource,
        namespace: &str,
        object: Value,
        caller: &Caller,
    ) -> Result<Arc<Entry>> {
        self.create_from(resource, namespace, &|| Ok(object.clone()), caller).await
    }

    /// Like [`Self::create`], but each attempt gets the object from `decode`. A second attempt is rare, so decoding the
    /// body again for it is cheaper than copying the object for every first one.
    ///
    /// The future is boxed so that it is compiled once, and not again in each crate that awaits it.
    pub fn create_from<'a>(
        &'a self,
        resource: &'a Resource,
        namespace: &'a str,
        decode: &'a (dyn Fn() -> Result<Value> + Sync),
        caller: &'a Caller,
    ) -> BoxFuture<'a, Result<Arc<Entry>>> {
        Box::pin(self.create_loop(resource, namespace, decode, caller))
    }

    async fn create_loop(
        &self,
        resource: &Resource,
        namespace: &str,
        decode: &(dyn Fn() -> Result<Value> + Sync),
        caller: &Caller,
    ) -> Result<Arc<Entry>> {
        let earlier_warnings = caller.recorder.warning_count();
        let mut names_left = MAX_GENERATED_NAMES;
        let mut read_from = if caller.dry_run { ReadFrom::Store } else { ReadFrom::Cache };
        let mut managed_fields = ManagedFields::Keep;
        loop {
            // Mutating admission sees the client's name, and may change it.
            let mut object = decode()?;
            let batch = Batch::default();
            let client_name = object["metadata"]["name"].text().to_owned();
            let attempt = Attempt::create(self, Target::new(resource, namespace, &client_name), caller, &batch);
            let expected = plan::begin_post(resource, &attempt, &mut object, read_from).await?;

            let given_name = object["metadata"]["name"].text();
            let prefix = object["metadata"]["generateName"].text();
            let is_generated = given_name.is_empty() && !prefix.is_empty();
            let name = if is_generated {
                generate_name(prefix)
            } else {
                given_name.to_owned()
            };
            let attempt = Attempt { name: &name, ..attempt };
            plan::finish_create(&attempt, &mut object).await?;

            let key = Arc::from(object_key(namespace, &name));
            // A dry run has no transaction to find out that the name is taken.
            let commit = if caller.dry_run
                && let Some(existing) = resource.storage.get(resource.store_key(&key)).await?
            {
                Commit::Rejected(Rejection::Conflict(Some(existing)))
            } else {
                Transaction { resource, attempt: &attempt, key: &key, expected }
                    .put(object, managed_fields)
                    .await?
            };

            let rejection = match commit {
                Commit::Done(entry) => return Ok(entry),
                Commit::Rejected(rejection) => rejection,
            };
            match rejection {
                Rejection::TooLarge(_) if managed_fields == ManagedFields::Keep => managed_fields = ManagedFields::Drop,
                Rejection::TooLarge(status) => return Err(status),
                Rejection::Conflict(Some(_)) if is_generated && names_left > 1 => names_left -= 1,
                Rejection::Conflict(Some(existing)) => return Err(already_exists(resource, &name, existing).await),
                // The name is free, so it was a key of the batch that had changed.
                Rejection::Conflict(None) => {}
            }
            read_from = ReadFrom::Store;
            caller.recorder.truncate_warnings(earlier_warnings);
        }
    }
}

async fn already_exists(resource: &Resource, name: &str, existing: KeyValue) -> Status {
    let is_being_deleted = match resource.decode(Some(existing)).await {
        Ok(Some(entry)) => !entry.shared()["metadata"]["deletionTimestamp"].is_null(),
        _ => false,
    };
    Status::already_exists(resource.kind.by_resource(name), is_being_deleted)
}

fn generate_name(prefix: &str) -> String {
    let random_character = || char::from(SUFFIX_CHARACTERS[fastrand::usize(..SUFFIX_CHARACTERS.len())]);
    let suffix = std::iter::repeat_with(random_character).take(SUFFIX_LENGTH);
    prefix.chars().take(MAX_PREFIX_LENGTH).chain(suffix).collect()
}
