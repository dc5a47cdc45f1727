//! What an update may change in a pod's spec, and the adding of ephemeral containers.

use std::collections::{HashMap, HashSet};

use keelson_model::ValueExt;
use keelson_model::go_format::{BadValue, Quoted};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::same_spec;
use crate::common::{self, FieldRef};
use crate::rules::{MAX_INT32, Rules};
use crate::workloads::spec::scheduling::{REQUIRED, take_node_affinity};
use crate::workloads::spec::{amounts, annotations, is_windows};

const EPHEMERAL_CONTAINER: &str = "core.v1.EphemeralContainer";
const NODE_TERM: &str = "core.v1.NodeSelectorTerm";
const FIXED: &str = "pod updates may not change fields other than `spec.containers[*].image`,\
                     `spec.initContainers[*].image`,`spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to \
                     existing tolerations),`spec.terminationGracePeriodSeconds` (allow it to be set to 1 if it was \
                     previously negative)";

/// Why this pod cannot be written through this subresource at all.
pub fn ruled_out(subresource: &str, pod: &Value, old: &Value) -> Option<&'static str> {
    let mirror = annotations::is_mirror(&old["metadata"]);
    match subresource {
        "ephemeralcontainers" if mirror => Some("static pods do not support ephemeral containers"),
        "resize" if [pod, old].iter().any(|pod| amounts::has_pod_level(&pod["spec"])) => {
            Some("pods with pod-level resources cannot be resized")
        }
        "resize" if mirror => Some("static pods cannot be resized"),
        "resize" if is_windows(&old["spec"]) => Some("windows pods cannot be resized"),
        _ => None,
    }
}

/// Puts back the stored spec and metadata, and returns the spec that was sent.
pub fn take_back(pod: &mut Value, old: &Value) -> Value {
    for key in ["labels", "annotations", "finalizers", "ownerReferences", "deletionTimestamp"] {
        pod["metadata"].set(key, old["metadata"][key].clone());
    }
    std::mem::replace(&mut pod["spec"], old["spec"].clone())
}

pub fn keep_only_ephemeral(pod: &mut Value, old: &Value) {
    let containers = take_back(pod, old).take_field("ephemeralContainers");
    pod["spec"].set("ephemeralContainers", containers);
}

pub fn validate_ephemeral(spec: FieldRef, old: &Value, errors: &mut FieldErrors) {
    let list = spec.field("ephemeralContainers");
    let by_name: HashMap<_, _> = list.items().iter().map(|container| (container["name"].text(), container)).collect();
    for before in old["ephemeralContainers"].items() {
        let (fate, diff) = match by_name.get(before["name"].text()) {
            None => ("removed", String::new()),
            Some(now) if common::semantic_equal(EPHEMERAL_CONTAINER, now, before) => continue,
            Some(now) => ("changed", BadValue::diff(before, now, EPHEMERAL_CONTAINER).to_string()),
        };
        let name = Quoted(before["name"].text());
        errors.forbidden(list, format_args!("existing ephemeral containers {name} may not be {fate}\n{diff}"));
    }
}

pub fn validate(spec: FieldRef, old: &Value, errors: &mut FieldErrors) {
    for list in ["containers", "initContainers"] {
        if spec[list].items().len() != old[list].items().len() {
            return errors.forbidden(spec.field(list), "pod updates may not add or remove containers");
        }
    }
    let deadline = spec.field("activeDeadlineSeconds");
    match (deadline.as_i64(), old["activeDeadlineSeconds"].as_i64()) {
        (Some(now), _) if !(0..=MAX_INT32).contains(&now) => return errors.between(deadline, 0, MAX_INT32),
        (Some(now), Some(before)) if now > before => {
            return errors.refuse(deadline, "must be less than or equal to previous value");
        }
        (None, Some(_)) => errors.refuse(deadline, "must not update from a positive integer to nil value"),
        _ => {}
    }
    if same_spec(&spec, old) {
        return;
    }
    only_added_tolerations(spec.field("tolerations"), old, errors);
    let gates: HashSet<_> = old["schedulingGates"].items().iter().map(|gate| gate["name"].text()).collect();
    for gate in spec.field("schedulingGates").elements().filter(|gate| !gates.contains(gate["name"].text())) {
        let why = format!("only deletion is allowed, but found new scheduling gate '{:.300}'", gate["name"].text());
        errors.forbidden(gate.field("name"), &why);
    }
    // The new spec, with every change that is allowed taken back.
    let mut rest = spec.value.clone();
    for list in ["containers", "initContainers"] {
        let containers = rest.get_mut(list).map(ValueExt::items_mut).unwrap_or_default();
        containers
            .iter_mut()
            .zip(old[list].items())
            .for_each(|(new, old)| new.set("image", old["image"].clone()));
    }
    for key in ["activeDeadlineSeconds", "tolerations", "schedulingGates"] {
        rest.set(key, old[key].clone());
    }
    if old["terminationGracePeriodSeconds"].number() < 0 && spec["terminationGracePeriodSeconds"] == 1 {
        rest.set("terminationGracePeriodSeconds", old["terminationGracePeriodSeconds"].clone());
    }
    if !gates.is_empty() {
        only_narrowed_nodes(spec, old, errors);
        rest.set("nodeSelector", old["nodeSelector"].clone());
        if spec["affinity"]["nodeAffinity"] != old["affinity"]["nodeAffinity"] {
            take_node_affinity(&mut rest, old);
        }
    }
    if !same_spec(&rest, old) {
        errors.forbidden(spec, format_args!("{FIXED}\n{}", BadValue::diff(old, &rest, "core.v1.PodSpec")));
    }
}

fn only_added_tolerations(tolerations: FieldRef, old: &Value, errors: &mut FieldErrors) {
    fn identity(toleration: &Value) -> [&str; 4] {
        ["key", "operator", "value", "effect"].map(|key| toleration[key].text())
    }
    let kept: HashSet<_> = tolerations.items().iter().map(identity).collect();
    if !old["tolerations"].items().iter().all(|toleration| kept.contains(&identity(toleration))) {
        errors.forbidden(tolerations, "existing toleration can not be modified except its tolerationSeconds");
    }
}

/// While a pod is gated, the set of nodes that it may run on can shrink.
fn only_narrowed_nodes(spec: FieldRef, old: &Value, errors: &mut FieldErrors) {
    let selector = spec.field("nodeSelector");
    if old["nodeSelector"].entries().any(|(key, value)| selector[key] != *value) {
        errors.refuse(selector, "only additions to spec.nodeSelector are allowed (no mutations or deletions)");
    }
    let path = format!("spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms");
    let [now, before] = [spec.value, old].map(|spec| &spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]);
    let terms = FieldRef::new(now, &path);
    let before = before.items();
    if !before.is_empty() && now.items().len() != before.len() {
        return errors.refuse_typed(
            terms,
            NODE_TERM,
            "no additions/deletions to non-empty NodeSelectorTerms list are allowed",
        );
    }
    for (term, before) in terms.elements().zip(before) {
        let lists = ["matchExpressions", "matchFields"].map(|key| (term.value[key].items(), before[key].items()));
        // An empty term matches no node, so whatever is added to it widens the set.
        let widened = lists.iter().all(|list| list.1.is_empty()) && lists.iter().any(|list| !list.0.is_empty());
        if widened || !lists.iter().all(|(now, before)| now.starts_with(before)) {
            errors.refuse_typed(term, NODE_TERM, "only additions are allowed (no mutations or deletions)");
        }
    }
}
