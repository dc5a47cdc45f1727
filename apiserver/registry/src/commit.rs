//! The commit loop, through which goes every write to a named object, of any kind and subresource.
//!
//! A write is planned against the cached object and committed by compare-and-swap, so it usually costs the store one
//! call. The cache may be stale, and only the swap would notice. So an outcome that involves no swap, be it a refusal,
//! "no change" or a dry run, is confirmed against the store before it is given.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_storage::{Entry, ListOptions, Page, Resource, Revision, object_key};
use serde_json::Value;

use crate::plan::{self, Plan};
use crate::transaction::{Commit, ManagedFields, Rejection, Transaction};
use crate::{Attempt, Batch, Caller, Committed, DeleteOptions, Effect, Operation, Registry, Target, Write, delete};

/// How many deletes of one collection are in flight at once, so that the store can sync them together.
const PARALLEL_DELETES: usize = 32;

/// The state of the object that an attempt is planned against.
struct Current {
    /// `None` if the object is absent.
    entry: Option<Arc<Entry>>,
    /// Whether this came from the store during this request, and not from the cache.
    is_confirmed: bool,
}

impl Registry {
    /// Updates, patches, applies or deletes one object, attempting it again for as long as it loses races.
    ///
    /// The future is boxed so that it is compiled once, and not again in each crate that awaits it.
    pub fn commit<'a>(
        &'a self,
        target: Target<'a>,
        write: &'a Write,
        caller: &'a Caller,
    ) -> BoxFuture<'a, Result<Committed>> {
        Box::pin(self.commit_and_finish_deletion(target, write, caller))
    }

    async fn commit_and_finish_deletion(
        &self,
        target: Target<'_>,
        write: &Write,
        caller: &Caller,
    ) -> Result<Committed> {
        let committed = self.commit_loop(target, write, caller).await?;

        // An object with a grace period of zero is marked first and removed second, so that watchers see the mark.
        let was_marked = matches!(write, Write::Delete(_)) && committed.effect == Effect::Updated;
        if !was_marked {
            return Ok(committed);
        }
        let marked = committed.entry.object()?;
        if !delete::is_due_for_removal(&target.resource.kind, &marked) {
            return Ok(committed);
        }
        let as_removed = Committed { effect: Effect::Removed, ..committed };
        if caller.dry_run {
            return Ok(as_removed);
        }

        let uid = Some(marked["metadata"]["uid"].text().to_owned());
        let removal = Write::Delete(DeleteOptions { uid, grace_seconds: Some(0), ..DeleteOptions::default() });
        match Box::pin(self.commit_loop(target, &removal, &caller.follow_up())).await {
            // Someone else has removed it meanwhile, and may have created another of the same name.
            Err(status) if matches!(status.code, StatusCode::NOT_FOUND | StatusCode::CONFLICT) => Ok(as_removed),
            outcome => outcome,
        }
    }

    /// Deletes each object of a list, and gives the list. After a failure no further delete begins, but those under
    /// way are finished, since one may be between marking its object and removing it.
    pub async fn delete_all(
        &self,
        resource: &Arc<Resource>,
        list_options: &ListOptions,
        options: DeleteOptions,
        caller: &Caller,
    ) -> Result<Page> {
        let page = resource.list(list_options).await?;
        let write = &Write::Delete(options);
        let first_failure = &OnceLock::new();
        let delete = |entry: Arc<Entry>| async move {
            if first_failure.get().is_some() {
                return;
            }
            let target = Target::new(resource, entry.namespace(), entry.name());
            if let Err(status) = self.commit(target, write, caller).await
                && status.code != StatusCode::NOT_FOUND
            {
                first_failure.get_or_init(|| status);
            }
        };
        stream::iter(page.entries.clone()).for_each_concurrent(PARALLEL_DELETES, delete).await;
        match first_failure.get() {
            Some(status) => Err(status.clone()),
            None => Ok(page),
        }
    }

    /// Makes attempts until one is committed, changes nothing, or is refused.
    async fn commit_loop(&self, target: Target<'_>, write: &Write, caller: &Caller) -> Result<Committed> {
        let resource = target.resource;
        let key: Arc<str> = object_key(target.namespace, target.name).into();
        let mut current = match resource.cache.get(&key) {
            Some(cached) if !caller.dry_run => Current { entry: Some(cached), is_confirmed: false },
            // An object that is not cached is more likely new than absent, so there is nothing to gain by guessing.
            _ => Current::confirmed(resource.load(&key).await?),
        };
        let earlier_warnings = caller.recorder.warning_count();
        let mut managed_fields = ManagedFields::Keep;

        loop {
            keelson_offload::expect_bytes(current.entry.as_ref().map_or(0, |entry| entry.json().len())).await;
            let expected = current.revision();
            let old = current.object(resource)?;
            let batch = Batch::default();
            let operation = operation_of(write, old.as_ref());
            let attempt = Attempt { operation, old: old.as_ref(), ..Attempt::create(self, target, caller, &batch) };
            let planned = plan::plan(resource, &attempt, write).await;

            let needs_no_swap = matches!(planned, Err(_) | Ok(Plan::Keep));
            if needs_no_swap && !current.is_confirmed {
                current = Current::confirmed(resource.load(&key).await?);
                if current.revision() != expected {
                    caller.recorder.truncate_warnings(earlier_warnings);
                    continue;
                }
            }

            let (object, effect) = match (planned?, &current.entry) {
                (Plan::Store(object), None) => (object, Effect::Created),
                (Plan::Store(object), Some(_)) => (object, Effect::Updated),
                (Plan::Remove(last_state), _) => (last_state, Effect::Removed),
                (Plan::Keep, None) => return Err(Status::not_found(resource.kind.by_resource(target.name))),
                (Plan::Keep, Some(entry)) => {
                    // An unchanged object is stored all the same if its stored form is outdated, or to carry the batch.
                    let is_outdated = operation == Operation::Update && Box::pin(resource.needs_rewrite(&key)).await?;
                    if !is_outdated && !batch.has_writes() {
                        return Ok(Committed { entry: Arc::clone(entry), effect: Effect::Updated });
                    }
                    (entry.object()?, Effect::Updated)
                }
            };

            let transaction = Transaction { resource, attempt: &attempt, key: &key, expected };
            let commit = match effect {
                Effect::Created | Effect::Updated => transaction.put(object, managed_fields).await?,
                Effect::Removed => transaction.remove(object).await?,
            };
            match commit {
                Commit::Done(entry) => return Ok(Committed { entry, effect }),
                Commit::Rejected(Rejection::Conflict(stored)) => {
                    current = Current::confirmed(resource.decode(stored).await?);
                }
                Commit::Rejected(Rejection::TooLarge(status)) => {
                    // An apply is meaningless without its record of ownership.
                    if managed_fields == ManagedFields::Drop || matches!(write, Write::Apply { .. }) {
                        return Err(status);
                    }
                    managed_fields = ManagedFields::Drop;
                }
            }
            caller.recorder.truncate_warnings(earlier_warnings);
        }
    }
}

impl Current {
    fn confirmed(entry: Option<Arc<Entry>>) -> Self {
        Self { entry, is_confirmed: true }
    }

    /// The mod revision of the object's key, which is zero if the object is absent.
    fn revision(&self) -> Revision {
        self.entry.as_ref().map_or(Revision::ZERO, |entry| entry.revision)
    }

    /// The object to plan against.
    fn object(&self, resource: &Resource) -> Result<Option<Value>> {
        let Some(entry) = &self.entry else { return Ok(None) };
        let mut object = entry.object()?;
        // Some built-in kinds are cached without their defaults. Those that the new object gets must not count as
        // changes.
        if resource.kind.built_in_schema().is_some() {
            resource.kind.strategy.set_defaults_on_read(&mut object);
        }
        Ok(Some(object))
    }
}

fn operation_of(write: &Write, old: Option<&Value>) -> Operation {
    match (write, old) {
        (Write::Delete(_), _) => Operation::Delete,
        (_, Some(_)) => Operation::Update,
        (_, None) => Operation::Create,
    }
}
