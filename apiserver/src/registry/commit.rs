//! The commit loop, through which every write to every kind and subresource goes.
//!
//! A write is decided against the cached object and committed by compare-and-swap, so it usually costs the store one
//! call. The cache may be stale: an outcome that the swap would not check, be it a refusal, "no change" or a dry
//! run, is confirmed against the store before it is given.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use keelson_model::Fields;
use keelson_model::protobuf::Envelope;
use serde_json::{Value, json};

use super::decide::{Decision, decide};
use super::{DeleteOptions, Listing, Page, Registry, Resource, Write, key};
use crate::cache::Entry;
use crate::status::{Result, Status};
use crate::storage::Seen;

const IMMORTAL_NAMESPACES: [&str; 3] = ["default", "kube-system", "kube-public"];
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

impl Registry {
    /// Creates an object under its own name, or under one made from its `generateName`.
    pub async fn create(&self, target: Target<'_>, object: Value, dry_run: bool) -> Result<Arc<Entry>> {
        let [given, prefix] = ["name", "generateName"].map(|key| object["metadata"][key].text().to_owned());
        let generates = given.is_empty() && !prefix.is_empty();
        let (write, mut attempts) = (Write::Create(object), 0);
        loop {
            let name = if generates { generate_name(&prefix) } else { given.clone() };
            attempts += 1;
            match self.commit(Target { name: &name, ..target }, &write, dry_run, &mut Vec::new()).await {
                Err(status) if generates && status.code == StatusCode::CONFLICT && attempts < NAME_ATTEMPTS => {}
                outcome => return outcome.map(|(entry, _)| entry),
            }
        }
    }

    /// Deletes each object of a list, and gives the list.
    pub async fn delete_all(
        &self,
        resource: &Resource,
        listing: &Listing,
        options: DeleteOptions,
        dry_run: bool,
    ) -> Result<Page> {
        let page = resource.list(listing).await?;
        let write = &Write::Delete(options);
        let delete = |entry: Arc<Entry>| async move {
            let target = Target { resource, namespace: entry.namespace(), name: entry.name(), subresource: "" };
            match self.commit(target, write, dry_run, &mut Vec::new()).await {
                Err(status) if status.code != StatusCode::NOT_FOUND => Err(status),
                _ => Ok(()),
            }
        };
        stream::iter(page.entries.clone()).map(Ok).try_for_each_concurrent(PARALLEL_DELETES, delete).await?;
        Ok(page)
    }

    pub async fn commit(
        &self,
        target: Target<'_>,
        write: &Write,
        dry_run: bool,
        warnings: &mut Vec<String>,
    ) -> Result<(Arc<Entry>, Effect)> {
        let (resource, kind) = (target.resource, &target.resource.kind);
        let key: Arc<str> = key(target.namespace, target.name).into();
        let mut current = resource.cache.get(&key);
        // Whether `current` was read from the store during this request.
        let mut live = false;
        loop {
            let revision = current.as_ref().map_or(0, |entry| entry.revision);
            let guard = self.check_lifecycle(target, write, current.is_some(), live || dry_run).await;
            warnings.clear();
            let decision = guard.and_then(|guard| Ok((decide(target, write, current.as_deref(), warnings)?, guard)));
            if !live && (dry_run || matches!(decision, Err(_) | Ok((Decision::Keep, _)))) {
                (current, live) = (resource.load(&key).await?, true);
                if current.as_ref().map_or(0, |entry| entry.revision) != revision {
                    continue;
                }
            }

            let (decision, guard) = decision?;
            let (message, effect) = match (decision, &current) {
                (Decision::Keep, Some(entry)) => return Ok((Arc::clone(entry), Effect::Updated)),
                (Decision::Keep, None) => return Err(Status::not_found(kind.by_resource(target.name))),
                (Decision::Store(message), Some(_)) => (message, Effect::Updated),
                (Decision::Store(message), None) => (message, Effect::Created),
                (Decision::Remove(message), _) => (message, Effect::Removed),
            };
            let stored = (effect != Effect::Removed).then(|| {
                Envelope { api_version: &kind.names.api_version, kind: &kind.names.kind, message: &message }.seal()
            });
            let seen = Seen { key: resource.store_key(&key), revision };
            let swapped =
                if dry_run { Ok(revision) } else { resource.storage.swap(seen, guard, stored.map(Into::into)).await? };
            match swapped {
                Ok(committed) => {
                    let revision = if effect == Effect::Removed { revision } else { committed };
                    let entry = Entry::from_message(kind, key, revision, &message).map_err(Status::internal)?;
                    return Ok((Arc::new(entry), effect));
                }
                Err(stored) => (current, live) = (stored.map(|stored| resource.entry(&stored)).transpose()?, true),
            }
        }
    }

    /// Protects the system namespaces, and keeps new objects out of missing and terminating ones.
    /// For a create, gives the namespace as a guard: the object is stored only if that has not changed since.
    async fn check_lifecycle(
        &self,
        target: Target<'_>,
        write: &Write,
        exists: bool,
        live: bool,
    ) -> Result<Option<Seen>> {
        let (namespaces, kind) = (self.namespaces(), &target.resource.kind);
        let creates = match write {
            Write::Delete(_)
                if std::ptr::eq(target.resource, namespaces) && IMMORTAL_NAMESPACES.contains(&target.name) =>
            {
                return Err(Status::forbidden(kind.by_resource(target.name), "this namespace may not be deleted"));
            }
            Write::Create(_) => true,
            Write::Replace(_) => !exists && kind.strategy.creates_on_update(),
            Write::Patch { .. } | Write::Delete(_) => false,
        };
        if !creates || !kind.names.namespaced {
            return Ok(None);
        }
        let name = target.namespace;
        let active = |entry: &Arc<Entry>| entry.field(&namespaces.kind, "status.phase") != Some("Terminating");
        let namespace = match namespaces.cache.get(name).filter(|entry| !live && active(entry)) {
            Some(cached) => Some(cached),
            None => namespaces.load(name).await?,
        };
        let namespace = namespace.ok_or_else(|| Status::not_found(namespaces.kind.by_resource(name)))?;
        if !active(&namespace) {
            let why = format!("unable to create new content in namespace {name} because it is being terminated");
            let mut status = Status::forbidden(kind.by_resource(target.name), &why);
            let message = format!("namespace {name} is being terminated");
            let cause = json!({"reason": "NamespaceTerminating", "message": message, "field": "metadata.namespace"});
            status.details.set("causes", [cause]);
            return Err(status);
        }
        Ok(Some(Seen { key: namespaces.store_key(name), revision: namespace.revision }))
    }
}

fn generate_name(prefix: &str) -> String {
    let suffix = (0..5).map(|_| char::from(SUFFIX_CHARACTERS[fastrand::usize(..SUFFIX_CHARACTERS.len())]));
    prefix.chars().take(MAX_NAME_PREFIX).chain(suffix).collect()
}
