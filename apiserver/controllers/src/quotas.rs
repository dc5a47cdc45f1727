//! Counts what each ResourceQuota's namespace uses, and writes it to the quota's status.
//!
//! Admission charges a quota before the object exists, so a count at that moment would undo the charge. Therefore a
//! create never starts a count. A deletion does, as does a change in what an object uses, or in the quota's terms.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use keelson_kinds::quota::{matches_resource_name, matches_scopes, usage, usage_depends_on_content};
use keelson_model::{Quantity, ValueExt};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::api::{self, JSON, METADATA_LIST, Result};
use crate::discovery::{Resource, Served};
use crate::informers::{Detail, Event};
use crate::object::Object;
use crate::queue::{Outcome, Queue};
use crate::{Context, Controller, split_key};

/// Mends a charge whose create failed, and drops pods whose grace period has run out.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(300);
/// Deletions come in batches, and one count serves them all.
const BATCH: Duration = Duration::from_millis(200);
/// Time for a create that was charged to be stored.
const IN_FLIGHT: Duration = Duration::from_secs(1);

pub struct Quotas {
    context: Arc<Context>,
    state: Mutex<State>,
    hasher: RandomState,
    queue: Queue,
}

#[derive(Default)]
struct State {
    served: Arc<Served>,
    /// The specs of quotas, by namespace and name.
    specs: HashMap<String, BTreeMap<String, Value>>,
    /// For each resource that is watched in full: a hash of what each object uses, by a hash of its UID.
    prints: HashMap<String, HashMap<u64, u64>>,
    /// The keys of quotas whose usage is known to have changed since their last count.
    outdated: HashSet<String>,
}

impl State {
    /// The keys of a namespace's quotas that limit a resource.
    fn limiting(&self, namespace: &str, resource: &Resource) -> Vec<String> {
        let quotas = self.specs.get(namespace).into_iter().flatten().filter(|each| limits(each.1, resource));
        quotas.map(|(name, _)| format!("{namespace}/{name}")).collect()
    }
}

fn limits(spec: &Value, resource: &Resource) -> bool {
    let measured = |(name, _): (&String, _)| matches_resource_name(&resource.group, &resource.plural, name);
    spec["hard"].entries().any(measured) && resource.namespaced && resource.is_followed()
}

impl Controller for Quotas {
    fn wants(&self, resource: &Resource) -> Option<Detail> {
        if resource.id == "resourcequotas" {
            return Some(Detail::Full);
        }
        let limited = self.state.lock().specs.values().flat_map(BTreeMap::values).any(|spec| limits(spec, resource));
        limited.then(|| {
            if usage_depends_on_content(&resource.group, &resource.plural) {
                Detail::Full
            } else {
                Detail::Metadata
            }
        })
    }

    fn observe(&self, resource: &Arc<Resource>, event: Event) {
        let mut state = self.state.lock();
        if resource.id == "resourcequotas" {
            self.observe_quota(&mut state, event);
        }
        match event {
            Event::Listing => drop(state.prints.remove(&resource.id)),
            Event::Listed => self.recount_all(&state, resource),
            Event::Deleted(object) => {
                if let Some(prints) = state.prints.get_mut(&resource.id) {
                    prints.remove(&self.hasher.hash_one(&object.metadata.uid));
                }
                self.recount(&mut state, &object.metadata.namespace, resource);
            }
            Event::Present(object)
                if !object.spec.is_null() && usage_depends_on_content(&resource.group, &resource.plural) =>
            {
                let uid = self.hasher.hash_one(&object.metadata.uid);
                let print = self.print(resource, object);
                let old = state.prints.entry(resource.id.clone()).or_default().insert(uid, print);
                if old.is_some_and(|old| old != print) {
                    self.recount(&mut state, &object.metadata.namespace, resource);
                }
            }
            Event::Present(_) => {}
        }
    }

    fn discovered(&self, served: &Arc<Served>) {
        let mut state = self.state.lock();
        let earlier = std::mem::replace(&mut state.served, served.clone());
        for new in served.resources.values().filter(|resource| !earlier.resources.contains_key(&resource.id)) {
            self.recount_all(&state, new);
        }
    }

    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn reconcile(&self, key: Arc<str>) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            let client = &self.context.client;
            let (namespace, name) = split_key(&key);
            let path = api::core(namespace, "resourcequotas", name);
            // The quota is read first, so that a charge during the count makes the write conflict.
            let Some(mut quota) = client.get(&path, JSON).await? else {
                return Ok(None);
            };
            let mut used = self.count(namespace, &quota).await?;
            let fell = |(name, now): (&String, _)| Quantity::of(now) < Quantity::of(&quota["status"]["used"][name]);
            // A fall that no event explains may be a create that is charged and not yet stored.
            if used.entries().any(fell) && !self.state.lock().outdated.contains(&*key) {
                tokio::time::sleep(IN_FLIGHT).await;
                used = self.count(namespace, &quota).await?;
            }
            if !same(&quota["spec"]["hard"], &quota["status"]["hard"]) || !same(&used, &quota["status"]["used"]) {
                quota.set("status", json!({"hard": quota["spec"]["hard"], "used": used}));
                client.replace(&format!("{path}/status"), &quota).await?;
            }
            self.state.lock().outdated.remove(&*key);
            Ok(Some(RECOUNT_INTERVAL))
        })
    }
}

impl Quotas {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, state: Mutex::default(), hasher: RandomState::new(), queue: Queue::default() }
    }

    fn observe_quota(&self, state: &mut State, event: Event) {
        match event {
            Event::Listing => state.specs.clear(),
            Event::Listed => self.context.listing.reconsider(),
            Event::Present(Object { metadata, spec, status }) => {
                let near = state.specs.entry(metadata.namespace.clone()).or_default();
                let changed = near.insert(metadata.name.clone(), spec.clone()).as_ref() != Some(spec);
                if changed {
                    self.context.listing.reconsider();
                }
                if changed || !same(&spec["hard"], &status["hard"]) {
                    self.queue.add(&metadata.key());
                }
            }
            Event::Deleted(Object { metadata, .. }) => {
                let near = state.specs.entry(metadata.namespace.clone()).or_default();
                near.remove(&metadata.name);
                state.outdated.remove(&metadata.key());
                if near.is_empty() {
                    state.specs.remove(&metadata.namespace);
                }
                self.context.listing.reconsider();
            }
        }
    }

    fn recount(&self, state: &mut State, namespace: &str, resource: &Resource) {
        for key in state.limiting(namespace, resource) {
            self.queue.add_after(&key, BATCH);
            state.outdated.insert(key);
        }
    }

    fn recount_all(&self, state: &State, resource: &Resource) {
        let keys = state.specs.keys().flat_map(|namespace| state.limiting(namespace, resource));
        keys.for_each(|key| self.queue.add_after(&key, BATCH));
    }

    /// Differs when an update changes what the object uses, or which scopes it is in.
    fn print(&self, resource: &Resource, object: &Object) -> u64 {
        let object = json!({"spec": object.spec, "status": object.status});
        let used = usage(&resource.group, &resource.plural, &object);
        let used: Vec<_> = used.iter().map(|(name, amount)| (name, amount.thousandths())).collect();
        let terminating = object["spec"]["activeDeadlineSeconds"].is_null();
        self.hasher.hash_one((used, terminating, keelson_kinds::quota::attributes_classes(&object)))
    }

    /// The quota's `status.used`. A name that nothing measures has no figure, or zero if its resource has gone.
    async fn count(&self, namespace: &str, quota: &Value) -> Result<Value> {
        let served = self.state.lock().served.clone();
        let spec = &quota["spec"];
        let mut totals = BTreeMap::new();
        for resource in served.resources.values() {
            if !limits(spec, resource) {
                continue;
            }
            let group = resource.group.as_str();
            let plural = resource.plural.as_str();
            let names = spec["hard"]
                .entries()
                .map(|each| each.0)
                .filter(|name| matches_resource_name(group, plural, name));
            totals.extend(names.map(|name| (name.clone(), Quantity::default())));
            let mut add = |object: Value| {
                if matches_scopes(spec, group, plural, &object) {
                    for (name, amount) in usage(group, plural, &object) {
                        totals.entry(name).and_modify(|total| *total = *total + amount);
                    }
                }
            };
            let accept = if usage_depends_on_content(group, plural) {
                JSON
            } else {
                METADATA_LIST
            };
            self.context.client.list(&resource.path(namespace, ""), accept, &mut add).await?;
        }
        let figure = |name: &String| {
            totals
                .get(name)
                .map(|total| Value::from(*total))
                .or_else(|| quota["status"]["used"].get(name).map(|_| "0".into()))
        };
        let used: Map<_, _> =
            spec["hard"].entries().filter_map(|(name, _)| Some((name.clone(), figure(name)?))).collect();
        Ok(used.into())
    }
}

/// Whether two lists of resources have the same names and amounts.
fn same(one: &Value, other: &Value) -> bool {
    one.entries().count() == other.entries().count()
        && one
            .entries()
            .all(|(name, amount)| other.get(name).is_some_and(|its| Quantity::of(its) == Quantity::of(amount)))
}
