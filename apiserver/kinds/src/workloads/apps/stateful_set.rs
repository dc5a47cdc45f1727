//! StatefulSets, whose pods keep their names and their volumes.

use std::collections::HashSet;

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::{Value, json};

use super::{
    ReplicaSet, validate_collision_count, validate_long_running, validate_replica_counters, validate_replica_selector,
};
use crate::Change;
use crate::cluster::{round_resources, set_claim_spec_defaults, validate_claim_spec};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::{default_if_empty, drop_disabled_field, ensure_struct, visit_mut};
use crate::metadata::NameRule;
use crate::rules::{FieldChecks, passes, require};
use crate::workloads::columns;
use crate::workloads::spec::{self, warnings};
use crate::workloads::workload::Workload;

const IMMUTABLE_FIELDS: [&str; 4] = ["selector", "volumeClaimTemplates", "serviceName", "podManagementPolicy"];
const RETENTION_POLICY: &str = "persistentVolumeClaimRetentionPolicy";

pub struct StatefulSet;

impl Workload for StatefulSet {
    const SPEC: &str = "apps.v1.StatefulSetSpec";
    const WARNS_OF_NAME: bool = false;
    const NAME_RULE: NameRule = NameRule::Label;

    fn set_defaults(object: &mut Value) {
        ReplicaSet::set_defaults(object);
        let spec = &mut object["spec"];
        default_if_empty(spec, "podManagementPolicy", "OrderedReady");
        spec.set_default("revisionHistoryLimit", 10);
        for key in ["whenDeleted", "whenScaled"] {
            default_if_empty(ensure_struct(spec, RETENTION_POLICY), key, "Retain");
        }
        let strategy = ensure_struct(spec, "updateStrategy");
        // As in upstream, a client that names `RollingUpdate` itself gets no default `rollingUpdate`.
        if strategy["type"].is_null() {
            strategy.set("type", "RollingUpdate");
            ensure_struct(strategy, "rollingUpdate");
        }
        if strategy["type"] == "RollingUpdate" {
            visit_mut(strategy, "rollingUpdate", &mut |rolling| rolling.set_default("partition", 0));
        }
        visit_mut(spec, "volumeClaimTemplates", &mut |claim| {
            claim.set("apiVersion", "v1");
            claim.set("kind", "PersistentVolumeClaim");
            set_claim_spec_defaults(ensure_struct(claim, "spec"));
            default_if_empty(ensure_struct(claim, "status"), "phase", "Pending");
            round_resources(claim, "status.capacity");
            round_resources(claim, "status.allocatedResources");
        });
    }

    fn prepare(object: &mut Value, change: Change) {
        drop_disabled_field(object, change.old, "spec.updateStrategy.rollingUpdate", "maxUnavailable");
    }

    fn validate(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
        let spec = object.field("spec");
        validate_policies(spec, errors);
        // The claim templates and the service's name are immutable, so only a create validates them.
        if old.is_none() {
            for claim in spec.field("volumeClaimTemplates").elements() {
                validate_claim_spec(claim.field("spec"), errors);
            }
        }
        errors.check_non_negative_fields(spec, &["replicas", "minReadySeconds"]);
        errors.check_non_negative(spec.field("ordinals").field("start"));
        if old.is_none() && !spec["serviceName"].text().is_empty() {
            errors.check_string(spec.field("serviceName"), names::dns_label);
        }
        let old_spec = old.map(|old| &old["spec"]);
        if validate_replica_selector(spec, "statefulset", "", errors) {
            validate_template_with_ratcheting(&spec, old_spec, errors);
        }
        validate_long_running(spec.field("template").field("spec"), "StatefulSet", errors);
        if let Some(old_spec) = old_spec {
            validate_immutable_fields(spec, old_spec, errors);
        }
    }

    fn validate_status(object: FieldRef, old: &Value, errors: &mut FieldErrors) {
        let status = object.field("status");
        let counters = ["readyReplicas", "currentReplicas", "updatedReplicas", "availableReplicas"];
        errors.check_non_negative(status.field("replicas"));
        errors.check_non_negative_fields(status, &counters);
        errors.check_non_negative_fields(status, &["observedGeneration", "collisionCount"]);
        validate_replica_counters(status, &counters, "status.readyReplicas", errors);
        validate_collision_count(status, old, errors);
    }

    fn warn(object: FieldRef, _old: Option<&Value>, warnings: &mut Vec<String>) {
        let spec = object.field("spec");
        for claim in spec.field("volumeClaimTemplates").elements() {
            warnings::warn_of_claim(claim, &claim["spec"], warnings);
        }
        if spec["revisionHistoryLimit"].number() < 0 {
            let advice = "a negative value retains all historical revisions; a value >= 0 is recommended";
            warnings.push(format!("spec.revisionHistoryLimit: {advice}"));
        }
    }

    fn columns() -> Vec<Column> {
        columns::table([columns::ready()], Self::TEMPLATE, None)
    }
}

fn validate_immutable_fields(spec: FieldRef, old: &Value, errors: &mut FieldErrors) {
    let immutable_part = |spec: &Value| IMMUTABLE_FIELDS.iter().map(|key| (*key, spec[key].clone())).collect::<Value>();
    if !common::semantic_equal(StatefulSet::SPEC, &immutable_part(&spec), &immutable_part(old)) {
        let detail = "updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', \
                      'updateStrategy', 'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and \
                      'minReadySeconds' are forbidden";
        errors.forbidden(spec, detail);
    }
}

/// Validates the policies for managing pods, updating them, and retaining their claims.
fn validate_policies(spec: FieldRef, errors: &mut FieldErrors) {
    errors.check_string(spec.field("podManagementPolicy"), |policy| {
        require(matches!(policy, "OrderedReady" | "Parallel"), "must be 'OrderedReady' or 'Parallel'")
    });
    let strategy = spec.field("updateStrategy");
    let rolling = strategy.field("rollingUpdate");
    match strategy["type"].text() {
        "OnDelete" if rolling.is_null() => {}
        "OnDelete" => errors.invalid_struct(
            rolling,
            "apps.v1.RollingUpdateStatefulSetStrategy",
            "only allowed for updateStrategy 'RollingUpdate'",
        ),
        "RollingUpdate" => errors.check_non_negative(rolling.field("partition")),
        _ => errors.invalid_struct(
            strategy,
            "apps.v1.StatefulSetUpdateStrategy",
            "must be 'RollingUpdate' or 'OnDelete'",
        ),
    }
    for key in ["whenDeleted", "whenScaled"] {
        errors.one_of_if_set(spec.field(RETENTION_POLICY).field(key), &["Retain", "Delete"]);
    }
}

/// Kubernetes did not always validate a StatefulSet's template, so a set whose stored template is invalid may keep
/// an invalid one.
fn validate_template_with_ratcheting(spec: &Value, old: Option<&Value>, errors: &mut FieldErrors) {
    let mut found = FieldErrors::default();
    validate_template(spec, old.map(|old| &old["template"]), &mut found);
    let was_valid = |old: &Value| passes(|errors| validate_template(old, Some(&old["template"]), errors));
    if !found.is_empty() && old.is_none_or(was_valid) {
        errors.append(found);
    }
}

/// Validates the template as its pods will be: with a volume for each claim template, in place of any of that name.
fn validate_template(spec: &Value, old: Option<&Value>, errors: &mut FieldErrors) {
    let mut template = spec["template"].clone();
    let mut claimed = HashSet::new();
    let mut volumes = Vec::new();
    for claim in spec["volumeClaimTemplates"].items() {
        let name = claim["metadata"]["name"].text();
        if claimed.insert(name) {
            volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
        }
    }
    for volume in template["spec"]["volumes"].items() {
        if !claimed.contains(volume["name"].text()) {
            volumes.push(volume.clone());
        }
    }
    template["spec"].set("volumes", volumes);
    // The controller overwrites these two fields.
    template["spec"].take_field("hostname");
    template["spec"].take_field("subdomain");
    spec::validate_template(FieldRef::new(&template, StatefulSet::TEMPLATE), old, errors);
}
