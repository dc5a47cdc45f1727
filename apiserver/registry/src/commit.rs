//! The commit loop, through which every write to every kind and subresource goes.
//!
//! A write is decided against the cached object and committed by compare-and-swap, so it usually costs the store one
//! call. The cache may be stale: an outcome that the swap would not check, be it a refusal, "no change" or a dry
//! run, is confirmed against the store before it is given.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use keelson_api::mvcc::KeyValue;
use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use serde_json::Value;

use crate::decide::{self, Plan};
use crate::{Attempt, Batch, Caller, DeleteOptions, Operation, ReadFrom, Registry, Write, delete};
use keelson_model::authorization::Attributes;
use keelson_storage::{Edit, Revision, Step, key};
use keelson_storage::{Entry, ListOptions, Page, Resource};

/// Generated names end with five of these. With no vowels, they spell no words.
const SUFFIX_CHARACTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const MAX_NAME_PREFIX: usize = 58;
const NAME_ATTEMPTS: usize = 8;
/// Deletions in flight for one collection, which the store can sync together.
const PARALLEL_DELETES: usize = 32;

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub resource: &'a Resource,
    pub namespace: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Created,
    /// Or left as it was.
    Updated,
    Removed,
}

/// The outcome of a write that succeeded.
pub struct Committed {
    /// The object after the write, or its last state if the write removed it.
    pub entry: Arc<Entry>,
    /// What became of the object.
    pub effect: Effect,
}

enum Commit {
    Done(Arc<Entry>),
    /// Something has changed since the decision. With what the object's key holds now.
    Overtaken(Option<KeyValue>),
    /// The store refused the value for its size.
    TooLarge(Status),
}

impl<'a> Target<'a> {
    pub fn new(resource: &'a Resource, namespace: &'a str, name: &'a str) -> Self {
        Self { resource, namespace, name, subresource: "" }
    }

    fn attempt(self, registry: &'a Registry, caller: &'a Caller, batch: &'a Batch) -> Attempt<'a> {
        let Self { resource, namespace, name, subresource } = self;
        let kind = &*resource.kind;
        let operation = Operation::Create;
        Attempt {
            registry,
            caller,
            operation,
            resource: kind,
            kind,
            namespace,
            name,
            subresource,
            old: None,
            batch,
        }
    }

    /// Carries out a decision, if the key is still at `seen` and the batch holds.
    async fn carry_out(self, key: &Arc<str>, seen: Revision, decision: Plan, attempt: &Attempt<'_>) -> Result<Commit> {
        let resource = self.resource;
        let store_key = self.resource.store_key(key);
        let (plain, last) = match decision {
            Plan::Store(encoded, object) => (Some(Bytes::from(resource.plain(encoded, object).await?)), None),
            Plan::Remove(last) => (None, Some(last)),
            Plan::Keep => unreachable!("nothing is carried out for an unchanged object"),
        };
        let mut revision = seen;
        if !attempt.caller.dry_run {
            let edit = match &plain {
                Some(plain) => {
                    let lease = resource.storage.lease(resource.ttl).await?;
                    Edit::Put(resource.seal(&store_key, plain.clone())?, lease)
                }
                None => Edit::Delete,
            };
            let Some(others) = attempt.batch.settle(&resource.storage).await? else {
                return Ok(Commit::Overtaken(resource.storage.get(store_key).await?));
            };
            match resource.storage.swap(Step { key: store_key, seen, edit }, others).await {
                Ok(Ok(committed)) => {
                    revision = committed;
                    resource.record_write(committed);
                    if attempt.operation == Operation::Create {
                        let last_create = &attempt.registry.last_create;
                        last_create.record(&attempt.caller.user, &resource.kind, &resource.cache, committed);
                    }
                }
                Ok(Err(stored)) => return Ok(Commit::Overtaken(stored)),
                Err(failure) if failure.is_too_large() => return Ok(Commit::TooLarge(failure.into())),
                Err(failure) => return Err(failure.into()),
            }
        }
        let key = Arc::clone(key);
        Ok(Commit::Done(match plain {
            Some(plain) if attempt.caller.dry_run => resource.read_back(key, revision, &plain).await?,
            Some(plain) => match resource.cache.known(&key, revision) {
                Some(entry) => entry,
                None => {
                    resource.read_back(key, revision, &plain).await.inspect(|entry| resource.cache.expect(entry))?
                }
            },
            None => {
                let entry = Entry::from_object(&resource.kind, key, seen, &last.unwrap_or_default());
                Arc::new(entry.map_err(Status::internal)?)
            }
        }))
    }
}

impl Registry {
    /// Creates an object under its own name, or under one made from its `generateName`. It conforms to its schema.
    pub async fn create(
        &self,
        resource: &Resource,
        namespace: &str,
        object: Value,
        caller: &Caller,
    ) -> Result<Arc<Entry>> {
        self.create_from(resource, namespace, &|| Ok(object.clone()), caller).await
    }

    /// The same, but each attempt gets the object from `read`. A second attempt is rare, and a copy is not cheap.
    pub async fn create_from(
        &self,
        resource: &Resource,
        namespace: &str,
        read: &(dyn Fn() -> Result<Value> + Sync),
        caller: &Caller,
    ) -> Result<Arc<Entry>> {
        let kind = &*resource.kind;
        let warnings = caller.recorder.warning_count();
        let mut names_left = NAME_ATTEMPTS;
        let mut live = caller.dry_run;
        let mut keeps_managed_fields = true;
        loop {
            let mut object = read()?;
            let batch = Batch::default();
            let given = object["metadata"]["name"].text().to_owned();
            let attempt = Target::new(resource, namespace, &given).attempt(self, caller, &batch);
            let version = decide::propose_new(resource, &attempt, &mut object, live).await?;

            let [given, prefix] = ["name", "generateName"].map(|key| object["metadata"][key].text());
            let generated = given.is_empty() && !prefix.is_empty();
            let name = if generated { generate_name(prefix) } else { given.to_owned() };
            let target = Target::new(resource, namespace, &name);
            let key = Arc::from(key(namespace, &name));
            let attempt = target.attempt(self, caller, &batch);
            let mut decision = decide::create(resource, &attempt, object).await?;
            if !keeps_managed_fields {
                decision = without_managed_fields(resource, decision);
            }
            let taken = match caller.dry_run {
                true => resource.storage.get(resource.store_key(&key)).await?,
                false => None,
            };
            let outcome = match taken {
                None => target.carry_out(&key, version, decision, &attempt).await?,
                taken => Commit::Overtaken(taken),
            };
            match outcome {
                Commit::Done(entry) => return Ok(entry),
                Commit::TooLarge(_) if keeps_managed_fields => keeps_managed_fields = false,
                Commit::TooLarge(status) => return Err(status),
                Commit::Overtaken(Some(_)) if generated && names_left > 1 => names_left -= 1,
                Commit::Overtaken(Some(stored)) => {
                    let existing = resource.entry(Some(stored)).await.ok().flatten();
                    let going =
                        existing.is_some_and(|entry| !entry.shared()["metadata"]["deletionTimestamp"].is_null());
                    return Err(Status::already_exists(kind.by_resource(&name), going));
                }
                Commit::Overtaken(None) => {}
            }
            live = true;
            caller.recorder.truncate_warnings(warnings);
        }
    }

    /// Deletes each object of a list, and gives the list. After a failure no further deletion begins, but those under
    /// way are finished, since one may be between its two transactions.
    pub async fn delete_all(
        &self,
        resource: &Arc<Resource>,
        listing: &ListOptions,
        options: DeleteOptions,
        caller: &Caller,
    ) -> Result<Page> {
        let page = resource.list(listing).await?;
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
        first_failure.get().cloned().map_or(Ok(page), Err)
    }

    pub async fn commit(&self, target: Target<'_>, write: &Write, caller: &Caller) -> Result<Committed> {
        let (entry, effect) = self.commit_twice(target, write, caller).await?;
        Ok(Committed { entry, effect })
    }

    async fn commit_twice(&self, target: Target<'_>, write: &Write, caller: &Caller) -> Result<(Arc<Entry>, Effect)> {
        let (entry, effect) = self.commit_once(target, write, caller).await?;
        // An object with a grace period of zero is marked first and then removed, so that watchers see the mark.
        if matches!(write, Write::Delete(_)) && effect == Effect::Updated {
            let marked = entry.object()?;
            if delete::is_due(&target.resource.kind, &marked) {
                if caller.dry_run {
                    return Ok((entry, Effect::Removed));
                }
                let uid = Some(marked["metadata"]["uid"].text().to_owned());
                let write = Write::Delete(DeleteOptions { uid, grace_seconds: Some(0), ..DeleteOptions::default() });
                return match Box::pin(self.commit_once(target, &write, &caller.follow_up(false))).await {
                    Err(gone) if matches!(gone.code, StatusCode::NOT_FOUND | StatusCode::CONFLICT) => {
                        Ok((entry, Effect::Removed))
                    }
                    outcome => outcome,
                };
            }
        }
        Ok((entry, effect))
    }

    async fn commit_once(&self, target: Target<'_>, write: &Write, caller: &Caller) -> Result<(Arc<Entry>, Effect)> {
        let resource = target.resource;
        let key: Arc<str> = key(target.namespace, target.name).into();
        // Without a cached object there is nothing to gain by guessing. `live` says that `current` was read just now.
        let (mut current, mut live) = match resource.cache.get(&key).filter(|_| !caller.dry_run) {
            None => (resource.load(&key).await?, true),
            cached => (cached, false),
        };
        let warnings = caller.recorder.warning_count();
        let mut keeps_managed_fields = true;
        loop {
            keelson_offload::expect_bytes(current.as_ref().map_or(0, |entry| entry.json().len())).await;
            let batch = Batch::default();
            let seen = current.as_ref().map_or(Revision::ZERO, |entry| entry.revision);
            let mut old = current.as_deref().map(Entry::object).transpose()?;
            // Or the defaults that the new object gets would count as changes.
            if let (Some(old), Some(_)) = (&mut old, resource.kind.built_in_schema()) {
                resource.kind.strategy.set_defaults_on_read(old);
            }
            let operation = match (write, &old) {
                (Write::Delete(_), _) => Operation::Delete,
                (_, Some(_)) => Operation::Update,
                (_, None) => Operation::Create,
            };
            let attempt = Attempt { operation, old: old.as_ref(), ..target.attempt(self, caller, &batch) };
            let decision = self.decide(resource, &attempt, write).await;
            if !live && matches!(decision, Err(_) | Ok(Plan::Keep)) {
                (current, live) = (resource.load(&key).await?, true);
                if current.as_ref().map_or(Revision::ZERO, |entry| entry.revision) != seen {
                    caller.recorder.truncate_warnings(warnings);
                    continue;
                }
            }

            let (mut decision, effect) = match (decision?, current.clone()) {
                (Plan::Keep, Some(entry)) => {
                    let rewrites = operation == Operation::Update && Box::pin(resource.is_outdated(&key)).await?;
                    if !rewrites && !batch.has_writes() {
                        return Ok((entry, Effect::Updated));
                    }
                    (decide::store(resource, entry.object()?), Effect::Updated)
                }
                (Plan::Keep, None) => return Err(Status::not_found(resource.kind.by_resource(target.name))),
                (decision @ Plan::Remove(_), _) => (decision, Effect::Removed),
                (decision, Some(_)) => (decision, Effect::Updated),
                (decision, None) => (decision, Effect::Created),
            };
            if !keeps_managed_fields {
                decision = without_managed_fields(resource, decision);
            }
            match target.carry_out(&key, seen, decision, &attempt).await? {
                Commit::Done(entry) => return Ok((entry, effect)),
                Commit::Overtaken(stored) => (current, live) = (resource.entry(stored).await?, true),
                // An apply is meaningless without its record of ownership.
                Commit::TooLarge(_) if keeps_managed_fields && !matches!(write, Write::Apply { .. }) => {
                    keeps_managed_fields = false;
                }
                Commit::TooLarge(status) => return Err(status),
            }
            caller.recorder.truncate_warnings(warnings);
        }
    }

    async fn decide(&self, resource: &Resource, attempt: &Attempt<'_>, write: &Write) -> Result<Plan> {
        let kind = &*resource.kind;
        let Some(old) = attempt.old else {
            let creates = match write {
                Write::Replace(object) => {
                    decide::check_name(attempt.name, object)?;
                    kind.strategy.allows_create_on_update()
                }
                Write::Apply { .. } => true,
                _ => false,
            };
            if !creates || !attempt.subresource.is_empty() {
                return Err(Status::not_found(kind.by_resource(attempt.name)));
            }
            if attempt.caller.admitted {
                let group = kind.group();
                let version = kind.version();
                let resource = kind.names.plural.as_str();
                let Attempt { namespace, name, caller, .. } = *attempt;
                let access =
                    Attributes { verb: "create", group, version, resource, namespace, name, ..Attributes::default() };
                access.require_allowed(&caller.user, self.authorize(&caller.user, &access).await)?;
            }
            attempt.admit_to_namespace(ReadFrom::Store).await?;
            return decide::decide(resource, attempt, write).await;
        };
        match write {
            Write::Delete(options) => {
                self.hooks.namespaces.admit_delete(attempt)?;
                delete::decide(resource, attempt, options, old).await
            }
            Write::Edit(edit) => {
                let mut object = old.clone();
                edit(&mut object)?;
                Ok(decide::store_if_changed(resource, object, old))
            }
            _ => decide::decide(resource, attempt, write).await,
        }
    }
}

/// Managed fields can be as large as the rest of an object, which may fit in the store without them.
fn without_managed_fields(resource: &Resource, decision: Plan) -> Plan {
    let Plan::Store(_, mut object) = decision else {
        return decision;
    };
    object["metadata"].take_field("managedFields");
    decide::store(resource, object)
}

fn generate_name(prefix: &str) -> String {
    let suffix = (0..5).map(|_| char::from(SUFFIX_CHARACTERS[fastrand::usize(..SUFFIX_CHARACTERS.len())]));
    prefix.chars().take(MAX_NAME_PREFIX).chain(suffix).collect()
}
