//! One write as quotas see it: whether it is charged at all, which quotas it falls under, and what it uses.

use std::collections::BTreeSet;

use keelson_kinds::quota::{Usage, matches_resource_name, matches_scopes, usage, usage_depends_on_content};
use keelson_model::{Quantity, ValueExt};
use keelson_registry::{Attempt, Operation};
use keelson_storage::Entry;
use serde_json::Value;

use crate::builtin::{Result, forbid};

pub(super) struct QuotaRequest<'a> {
    pub group: &'a str,
    pub plural: &'a str,
    object: &'a Value,
    old: Option<&'a Value>,
}

impl<'a> QuotaRequest<'a> {
    /// Returns `None` for a write that cannot raise what a namespace uses.
    pub fn of(attempt: &Attempt<'a>, object: &'a Value) -> Option<Self> {
        let resource = attempt.resource;
        let request = Self { group: resource.group(), plural: &resource.names.plural, object, old: attempt.old };
        let is_charged = !attempt.namespace.is_empty() && request.can_raise_usage(attempt);
        is_charged.then_some(request)
    }

    fn can_raise_usage(&self, attempt: &Attempt) -> bool {
        let changes = |field: fn(&Value) -> &Value| self.old.is_some_and(|old| field(old) != field(self.object));
        match (self.group, self.plural, attempt.subresource, attempt.operation) {
            ("" | "events.k8s.io", "events", ..) | ("", "bindings", ..) | ("authorization.k8s.io", ..) => false,
            (.., "", Operation::Create) | ("", "pods", "resize", Operation::Update) => true,
            // Gaining a deadline moves a pod from the scope NotTerminating to Terminating.
            ("", "pods", "", Operation::Update) => {
                let has_deadline = |pod: &Value| !pod["spec"]["activeDeadlineSeconds"].is_null();
                self.old.is_some_and(|old| has_deadline(old) != has_deadline(self.object))
            }
            ("", "persistentvolumeclaims", "status", Operation::Update) => {
                changes(|claim| &claim["status"]["allocatedResources"]["storage"])
                    || changes(|claim| &claim["status"]["currentVolumeAttributesClassName"])
                    || changes(|claim| &claim["status"]["modifyVolumeStatus"]["targetVolumeAttributesClassName"])
            }
            (group, plural, "", Operation::Update) => usage_depends_on_content(group, plural),
            _ => false,
        }
    }

    /// Whether the object is in the scopes of a quota with this spec.
    pub fn is_in_scope(&self, quota_spec: &Value) -> bool {
        matches_scopes(quota_spec, self.group, self.plural, self.object)
    }

    /// Whether the object was already in the quota's scopes before this write.
    pub fn was_counted_by(&self, quota: &Entry) -> bool {
        self.old
            .is_some_and(|old| matches_scopes(&quota.shared()["spec"], self.group, self.plural, old))
    }

    /// Whether the object is in the quota's scopes, and counts towards one of the limits in its `spec` or its `status`.
    pub fn is_limited_by(&self, quota: &Entry, spec_or_status: &str) -> bool {
        let quota = quota.shared();
        self.limited_names(&quota[spec_or_status]["hard"]).next().is_some() && self.is_in_scope(&quota["spec"])
    }

    /// The names among a quota's `hard` limits that objects of this resource count towards.
    fn limited_names<'v>(&'v self, hard: &'v Value) -> impl Iterator<Item = &'v str> {
        let names = hard.entries().map(|(name, _)| name.as_str());
        names.filter(|name| matches_resource_name(self.group, self.plural, name))
    }

    /// What the object uses, without the amounts that are zero.
    pub fn usage(&self) -> Result<Usage> {
        let mut used = usage(self.group, self.plural, self.object);
        used.retain(|_, amount| !amount.is_zero());
        let negative: Vec<_> =
            used.iter().filter(|(_, amount)| amount.is_negative()).map(|(name, _)| name.as_str()).collect();
        if !negative.is_empty() {
            return forbid(format!("quota usage is negative for resource(s): {}", negative.join(",")));
        }
        Ok(used)
    }

    /// By how much `new_usage` exceeds what the old object used. Amounts that fall are left to the controller.
    pub fn increase_of(&self, new_usage: &Usage) -> Usage {
        let old_usage = self.old.map(|old| usage(self.group, self.plural, old)).unwrap_or_default();
        let mut increase = Usage::new();
        for (name, amount) in new_usage {
            let difference = *amount - old_usage.get(name).copied().unwrap_or_default();
            if difference > Quantity::default() {
                increase.insert(name.clone(), difference);
            }
        }
        increase
    }

    /// Fails if the object does not state an amount that the quota limits, or the quota's usage is not known yet.
    pub fn require_countable(&self, quota: &Entry) -> Result {
        let status = &quota.shared()["status"];
        let names = || self.limited_names(&status["hard"]);
        let unstated: Vec<_> = names().filter_map(|name| self.describe_unstated(name)).collect();
        if !unstated.is_empty() {
            return forbid(format!("failed quota: {}: must specify {}", quota.name(), unstated.join("; ")));
        }
        if names().any(|name| status["used"][name].is_null()) {
            let names: Vec<_> = names().collect();
            return forbid(format!("status unknown for quota: {}, resources: {}", quota.name(), names.join(",")));
        }
        Ok(())
    }

    /// Names the containers that state no amount for a limit on CPU or memory, such as `limits.cpu`. Such a container
    /// could use any amount, and so escape the quota.
    fn describe_unstated(&self, limit_name: &str) -> Option<String> {
        let spec = &self.object["spec"];
        let has_pod_level_resources =
            !spec["resources"]["requests"].is_null() || !spec["resources"]["limits"].is_null();
        let (side, resource) = limit_name.split_once('.').unwrap_or(("requests", limit_name));
        if has_pod_level_resources || !matches!(resource, "cpu" | "memory") {
            return None;
        }
        let containers = spec["containers"].items().iter().chain(spec["initContainers"].items());
        let names: BTreeSet<_> = containers
            .filter(|container| container["resources"][side][resource].is_null())
            .map(|container| container["name"].text())
            .collect();
        if names.is_empty() {
            return None;
        }
        Some(format!("{limit_name} for: {}", Vec::from_iter(names).join(",")))
    }
}
