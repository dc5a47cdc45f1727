//! StatefulSets, whose pods keep their names and their volumes.

use std::collections::HashSet;

use keelson_model::ValueExt;
use keelson_model::names::{self};
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use super::{ReplicaSet, collision_count, never_finishes, replica_selector, within_replicas};
use crate::Change;
use crate::cluster::{claim_spec, fill_claim_spec, round_resources};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::metadata::NameRule;
use crate::rules::{Rules, drop_unless_used, or_text, passes, require, section, visit_mut};
use crate::workloads::columns;
use crate::workloads::spec::{self, warnings};
use crate::workloads::workload::Workload;

const FIXED: [&str; 4] = ["selector", "volumeClaimTemplates", "serviceName", "podManagementPolicy"];
const RETENTION: &str = "persistentVolumeClaimRetentionPolicy";

pub struct StatefulSet;

impl Workload for StatefulSet {
    const SPEC: &str = "apps.v1.StatefulSetSpec";
    const NAMES_HOSTS: bool = false;

    const NAME_RULE: NameRule = NameRule::Label;

    fn fill(object: &mut Value) {
        ReplicaSet::fill(object);
        let spec = &mut object["spec"];
        or_text(spec, "podManagementPolicy", "OrderedReady");
        spec.set_default("revisionHistoryLimit", 10);
        for moment in ["whenDeleted", "whenScaled"] {
            or_text(section(spec, RETENTION), moment, "Retain");
        }
        let strategy = section(spec, "updateStrategy");
        if strategy["type"].is_null() {
            strategy.set("type", "RollingUpdate");
            section(strategy, "rollingUpdate");
        }
        if strategy["type"] == "RollingUpdate" {
            visit_mut(strategy, "rollingUpdate", &mut |rolling| rolling.set_default("partition", 0));
        }
        visit_mut(spec, "volumeClaimTemplates", &mut |claim| {
            claim.set("apiVersion", "v1");
            claim.set("kind", "PersistentVolumeClaim");
            fill_claim_spec(section(claim, "spec"));
            or_text(section(claim, "status"), "phase", "Pending");
            round_resources(claim, "status.capacity");
            round_resources(claim, "status.allocatedResources");
        });
    }

    fn prepare(object: &mut Value, change: Change) {
        drop_unless_used(object, change.old, "spec.updateStrategy.rollingUpdate", "maxUnavailable");
    }

    fn check_spec(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
        let spec = object.field("spec");
        policies(spec, errors);
        if old.is_none() {
            spec.field("volumeClaimTemplates")
                .elements()
                .for_each(|claim| claim_spec(claim.field("spec"), errors));
        }
        errors.none_negative(spec, &["replicas", "minReadySeconds"]);
        errors.none_negative(spec.field("ordinals"), &["start"]);
        if old.is_none() && !spec["serviceName"].text().is_empty() {
            errors.spelled(spec.field("serviceName"), names::dns_label);
        }
        // Templates were not always checked, and a set that has a wrong one must stay writable.
        let old_spec = old.map(|old| &old["spec"]);
        let was_valid = |old: &Value| passes(|errors| template(old, Some(&old["template"]), errors));
        if replica_selector(spec, "statefulset", "", errors) {
            let mut found = FieldErrors::default();
            template(&spec, old_spec.map(|old| &old["template"]), &mut found);
            if !found.is_empty() && old_spec.is_none_or(was_valid) {
                errors.append(found);
            }
        }
        never_finishes(spec.field("template").field("spec"), "StatefulSet", errors);
        let Some(old_spec) = old_spec else { return };
        let fixed = |spec: &Value| FIXED.iter().map(|key| (*key, spec[key].clone())).collect::<Value>();
        if !common::semantic_equal(Self::SPEC, &fixed(&spec), &fixed(old_spec)) {
            let why = "updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', \
                       'updateStrategy', 'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and \
                       'minReadySeconds' are forbidden";
            errors.forbidden(spec, why);
        }
    }

    fn check_status(object: FieldRef, old: &Value, errors: &mut FieldErrors) {
        let status = object.field("status");
        let parts = ["readyReplicas", "currentReplicas", "updatedReplicas", "availableReplicas"];
        errors.none_negative(status, &["replicas"]);
        errors.none_negative(status, &parts);
        errors.none_negative(status, &["observedGeneration", "collisionCount"]);
        within_replicas(status, &parts, "status.readyReplicas", errors);
        collision_count(status, old, errors);
    }

    fn warn(object: FieldRef, _old: Option<&Value>, warnings: &mut Vec<String>) {
        let spec = object.field("spec");
        spec.field("volumeClaimTemplates")
            .elements()
            .for_each(|claim| warnings::of_claim(claim, &claim["spec"], warnings));
        if spec["revisionHistoryLimit"].number() < 0 {
            let advice = "a negative value retains all historical revisions; a value >= 0 is recommended";
            warnings.push(format!("spec.revisionHistoryLimit: {advice}"));
        }
    }

    fn columns() -> Vec<Column> {
        columns::around([columns::ready()], Self::TEMPLATE, None)
    }
}

fn policies(spec: FieldRef, errors: &mut FieldErrors) {
    errors.spelled(spec.field("podManagementPolicy"), |policy| {
        require(matches!(policy, "OrderedReady" | "Parallel"), "must be 'OrderedReady' or 'Parallel'")
    });
    let strategy = spec.field("updateStrategy");
    let rolling = strategy.field("rollingUpdate");
    match strategy["type"].text() {
        "OnDelete" if rolling.is_null() => {}
        "OnDelete" => errors.refuse_typed(
            rolling,
            "apps.v1.RollingUpdateStatefulSetStrategy",
            "only allowed for updateStrategy 'RollingUpdate'",
        ),
        "RollingUpdate" => errors.none_negative(rolling, &["partition"]),
        _ => {
            errors.refuse_typed(strategy, "apps.v1.StatefulSetUpdateStrategy", "must be 'RollingUpdate' or 'OnDelete'")
        }
    }
    for moment in ["whenDeleted", "whenScaled"] {
        errors.choice_if_set(spec.field(RETENTION).field(moment), &["Retain", "Delete"]);
    }
}

/// Checks the template as its pods will be: with a volume for each claim, in place of any of the same name.
fn template(spec: &Value, old: Option<&Value>, errors: &mut FieldErrors) {
    let mut template = spec["template"].clone();
    let mut claimed = HashSet::new();
    let names = spec["volumeClaimTemplates"].items().iter().map(|claim| claim["metadata"]["name"].text());
    let mut volumes: Vec<_> = names
        .filter(|name| claimed.insert(*name))
        .map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}))
        .collect();
    let others = template["spec"]["volumes"]
        .items()
        .iter()
        .filter(|volume| !claimed.contains(volume["name"].text()));
    volumes.extend(others.cloned());
    template["spec"].set("volumes", volumes);
    // The controller sets these.
    template["spec"].take_field("hostname");
    template["spec"].take_field("subdomain");
    spec::validate_template(FieldRef::new(&template, StatefulSet::TEMPLATE), old, errors);
}
