//! The resource quota controller counts what each ResourceQuota's namespace uses, and writes that to the quota's
//! status.
//!
//! Admission charges a quota before the object exists, so a count at that moment would undo the charge. A create
//! therefore never starts a count. A deletion does, and so does a change in what an object uses or in the quota's spec.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use keelson_kinds::quota::{
    attributes_classes, matches_resource_name, matches_scopes, usage, usage_depends_on_content,
};
use keelson_model::{Quantity, ValueExt};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::client::{JSON, METADATA_LIST, Result};
use crate::discovery::{Discovery, Resource};
use crate::informers::{Detail, Event};
use crate::object::{Object, split_key};
use crate::queue::{Outcome, Queue, Requeue};
use crate::{Context, Controller, paths};

const QUOTAS: &str = "resourcequotas";
/// A regular count undoes a charge whose create failed, and drops pods whose grace period has run out.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(300);
/// Deletions come in batches. After this delay, one count serves a whole batch.
const BATCH_DELAY: Duration = Duration::from_millis(200);
/// How long a create that was charged may take to be stored.
const CREATE_IN_FLIGHT: Duration = Duration::from_secs(1);

pub struct ResourceQuotaController {
    context: Arc<Context>,
    state: Mutex<State>,
    hasher: RandomState,
    queue: Queue,
}

#[derive(Default)]
struct State {
    discovery: Arc<Discovery>,
    /// The spec of each quota, by namespace and then by name.
    specs: HashMap<String, BTreeMap<String, Value>>,
    /// A hash of what each object uses, by resource id and then by a hash of the object's UID. Only the resources that
    /// are watched in full are here.
    usage_hashes: HashMap<String, HashMap<u64, u64>>,
    /// The keys of the quotas whose usage is known to have changed since their last count.
    outdated: HashSet<String>,
}

impl State {
    /// The keys of the quotas in `namespace` that limit `resource`.
    fn quotas_limiting(&self, namespace: &str, resource: &Resource) -> Vec<String> {
        let quotas = self.specs.get(namespace).into_iter().flatten();
        quotas
            .filter(|(_, spec)| limits(spec, resource))
            .map(|(name, _)| format!("{namespace}/{name}"))
            .collect()
    }
}

impl Controller for ResourceQuotaController {
    fn wants(&self, resource: &Resource) -> Option<Detail> {
        if resource.id == QUOTAS {
            return Some(Detail::Full);
        }
        let is_limited = self.state.lock().specs.values().flat_map(BTreeMap::values).any(|spec| limits(spec, resource));
        if !is_limited {
            None
        } else if needs_full_objects(resource) {
            Some(Detail::Full)
        } else {
            Some(Detail::Metadata)
        }
    }

    fn observe(&self, resource: &Arc<Resource>, event: Event) {
        let mut state = self.state.lock();
        if resource.id == QUOTAS {
            self.observe_quota(&mut state, event);
        }
        // A quota can limit the number of quotas, so they are observed as usage too.
        self.observe_usage(&mut state, resource, event);
    }

    fn discovered(&self, discovery: &Arc<Discovery>) {
        let mut state = self.state.lock();
        let earlier = std::mem::replace(&mut state.discovery, discovery.clone());
        for resource in discovery.resources.values() {
            if !earlier.resources.contains_key(&resource.id) {
                self.recount_everywhere(&state, resource);
            }
        }
    }

    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn reconcile(&self, key: Arc<str>) -> BoxFuture<'_, Outcome> {
        Box::pin(async move { self.sync_quota(&key).await })
    }
}

impl ResourceQuotaController {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, state: Mutex::default(), hasher: RandomState::new(), queue: Queue::default() }
    }

    /// Tracks the quotas' specs, which decide what else must be watched.
    fn observe_quota(&self, state: &mut State, event: Event) {
        match event {
            Event::ListStarted => state.specs.clear(),
            Event::ListFinished => self.context.informers.notify_wants_changed(),
            Event::Applied(Object { metadata, spec, status }) => {
                let specs = state.specs.entry(metadata.namespace.clone()).or_default();
                let old_spec = specs.insert(metadata.name.clone(), spec.clone());
                let spec_changed = old_spec.as_ref() != Some(spec);
                if spec_changed {
                    self.context.informers.notify_wants_changed();
                }
                if spec_changed || !same_amounts(&spec["hard"], &status["hard"]) {
                    self.queue.add(&metadata.key());
                }
            }
            Event::Deleted(Object { metadata, .. }) => {
                if let Some(specs) = state.specs.get_mut(&metadata.namespace) {
                    specs.remove(&metadata.name);
                    if specs.is_empty() {
                        state.specs.remove(&metadata.namespace);
                    }
                }
                state.outdated.remove(&metadata.key());
                self.context.informers.notify_wants_changed();
            }
        }
    }

    /// Queues the quotas whose usage an event may have changed.
    fn observe_usage(&self, state: &mut State, resource: &Resource, event: Event) {
        match event {
            Event::ListStarted => {
                state.usage_hashes.remove(&resource.id);
            }
            Event::ListFinished => self.recount_everywhere(state, resource),
            Event::Deleted(object) => {
                if let Some(hashes) = state.usage_hashes.get_mut(&resource.id) {
                    hashes.remove(&self.hasher.hash_one(&object.metadata.uid));
                }
                self.recount_namespace(state, &object.metadata.namespace, resource);
            }
            Event::Applied(object) if !object.spec.is_null() && needs_full_objects(resource) => {
                let uid_hash = self.hasher.hash_one(&object.metadata.uid);
                let new_hash = self.usage_hash(resource, object);
                let old_hash = state.usage_hashes.entry(resource.id.clone()).or_default().insert(uid_hash, new_hash);
                if old_hash.is_some_and(|old_hash| old_hash != new_hash) {
                    self.recount_namespace(state, &object.metadata.namespace, resource);
                }
            }
            Event::Applied(_) => {}
        }
    }

    /// Queues the quotas of a namespace whose usage did change. Marking them as outdated lets a lower count be written
    /// at once.
    fn recount_namespace(&self, state: &mut State, namespace: &str, resource: &Resource) {
        for key in state.quotas_limiting(namespace, resource) {
            self.queue.add_after(&key, BATCH_DELAY);
            state.outdated.insert(key);
        }
    }

    /// Queues every quota that limits `resource`. No change is known, so none is marked as outdated.
    fn recount_everywhere(&self, state: &State, resource: &Resource) {
        for namespace in state.specs.keys() {
            for key in state.quotas_limiting(namespace, resource) {
                self.queue.add_after(&key, BATCH_DELAY);
            }
        }
    }

    /// A hash that changes when an update changes what the object uses, or which quota scopes it is in.
    fn usage_hash(&self, resource: &Resource, object: &Object) -> u64 {
        let object = json!({"spec": object.spec, "status": object.status});
        let used = usage(&resource.group, &resource.plural, &object);
        let used: Vec<_> = used.iter().map(|(name, amount)| (name, amount.thousandths())).collect();
        let has_deadline = !object["spec"]["activeDeadlineSeconds"].is_null();
        self.hasher.hash_one((used, has_deadline, attributes_classes(&object)))
    }

    async fn sync_quota(&self, key: &str) -> Outcome {
        let client = &self.context.client;
        let (namespace, name) = split_key(key);
        let path = paths::object(paths::CORE, namespace, QUOTAS, name);
        // The quota is read before the count, so that a charge during the count makes the write conflict.
        let Some(mut quota) = client.get(&path, JSON).await? else {
            return Ok(Requeue::No);
        };

        let mut used = self.count_usage(namespace, &quota).await?;
        let recorded = &quota["status"]["used"];
        let has_fallen = used.entries().any(|(name, amount)| Quantity::of(amount) < Quantity::of(&recorded[name]));
        // A fall that no event explains may be a create that is charged and not yet stored.
        if has_fallen && !self.state.lock().outdated.contains(key) {
            tokio::time::sleep(CREATE_IN_FLIGHT).await;
            used = self.count_usage(namespace, &quota).await?;
        }

        if !same_amounts(&quota["spec"]["hard"], &quota["status"]["hard"]) || !same_amounts(&used, recorded) {
            quota.set("status", json!({"hard": quota["spec"]["hard"], "used": used}));
            client.replace(&format!("{path}/status"), &quota).await?;
        }
        self.state.lock().outdated.remove(key);
        Ok(Requeue::After(RECOUNT_INTERVAL))
    }

    /// Lists everything that `quota` limits, and returns what its `status.used` should be.
    async fn count_usage(&self, namespace: &str, quota: &Value) -> Result<Value> {
        let discovery = self.state.lock().discovery.clone();
        let spec = &quota["spec"];
        let mut totals = BTreeMap::new();
        for resource in discovery.resources.values() {
            if limits(spec, resource) {
                self.add_usage(&mut totals, namespace, spec, resource).await?;
            }
        }

        let mut used = Map::new();
        for (name, _) in spec["hard"].entries() {
            if let Some(total) = totals.get(name) {
                used.insert(name.clone(), Value::from(*total));
            } else if quota["status"]["used"].get(name).is_some() {
                // The name was counted before, so its resource has gone. A name that never was counted gets no figure.
                used.insert(name.clone(), "0".into());
            }
        }
        Ok(used.into())
    }

    /// Adds to `totals` what the objects of one resource use, for the names that `spec` limits.
    async fn add_usage(
        &self,
        totals: &mut BTreeMap<String, Quantity>,
        namespace: &str,
        spec: &Value,
        resource: &Resource,
    ) -> Result<()> {
        let Resource { group, plural, .. } = resource;
        for (name, _) in spec["hard"].entries() {
            if matches_resource_name(group, plural, name) {
                totals.insert(name.clone(), Quantity::default());
            }
        }
        let mut add_object = |object: Value| {
            if matches_scopes(spec, group, plural, &object) {
                for (name, amount) in usage(group, plural, &object) {
                    totals.entry(name).and_modify(|total| *total = *total + amount);
                }
            }
        };
        let accept = if needs_full_objects(resource) { JSON } else { METADATA_LIST };
        self.context.client.list(&resource.collection_path(namespace), accept, &mut add_object).await
    }
}

/// Whether a quota with this `spec` limits anything that objects of `resource` use.
fn limits(spec: &Value, resource: &Resource) -> bool {
    spec["hard"]
        .entries()
        .any(|(name, _)| matches_resource_name(&resource.group, &resource.plural, name))
        && resource.namespaced
        && resource.is_monitored()
}

/// Whether objects of `resource` use more than a count of one, as pods use CPU.
fn needs_full_objects(resource: &Resource) -> bool {
    usage_depends_on_content(&resource.group, &resource.plural)
}

/// Whether two resource lists have the same names and amounts, however the amounts are written.
fn same_amounts(left: &Value, right: &Value) -> bool {
    let is_in_right = |(name, amount): (&String, &Value)| {
        right.get(name).is_some_and(|other| Quantity::of(other) == Quantity::of(amount))
    };
    left.entries().count() == right.entries().count() && left.entries().all(is_in_right)
}
