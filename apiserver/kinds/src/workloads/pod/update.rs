//! What an update may change in a pod's spec, and the `ephemeralcontainers` subresource.

use std::collections::{HashMap, HashSet};

use keelson_model::ValueExt;
use keelson_model::go_format::{BadValue, Quoted};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::same_spec;
use crate::common::{self, FieldRef};
use crate::fields::list_mut;
use crate::rules::{FieldChecks, MAX_INT32};
use crate::workloads::spec::scheduling::{REQUIRED, copy_node_affinity};
use crate::workloads::spec::{amounts, annotations, is_windows};

const EPHEMERAL_CONTAINER: &str = "core.v1.EphemeralContainer";
const NODE_TERM: &str = "core.v1.NodeSelectorTerm";
const IMMUTABLE_SPEC_DETAIL: &str = "pod updates may not change fields other than `spec.containers[*].image`,\
                     `spec.initContainers[*].image`,`spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to \
                     existing tolerations),`spec.terminationGracePeriodSeconds` (allow it to be set to 1 if it was \
                     previously negative)";

/// If this pod cannot be written through this subresource at all, the reason.
pub fn unsupported_subresource(subresource: &str, pod: &Value, old: &Value) -> Option<&'static str> {
    let is_mirror = annotations::is_mirror(&old["metadata"]);
    match subresource {
        "ephemeralcontainers" if is_mirror => Some("static pods do not support ephemeral containers"),
        "resize" if [pod, old].iter().any(|pod| amounts::has_pod_level(&pod["spec"])) => {
            Some("pods with pod-level resources cannot be resized")
        }
        "resize" if is_mirror => Some("static pods cannot be resized"),
        "resize" if is_windows(&old["spec"]) => Some("windows pods cannot be resized"),
        _ => None,
    }
}

/// Resets the spec, and the metadata that a client may set, to the stored pod's. Returns the spec that was sent.
pub fn reset_to_stored(pod: &mut Value, old: &Value) -> Value {
    for key in ["labels", "annotations", "finalizers", "ownerReferences", "deletionTimestamp"] {
        pod["metadata"].set(key, old["metadata"][key].clone());
    }
    std::mem::replace(&mut pod["spec"], old["spec"].clone())
}

/// Resets everything to the stored pod but `ephemeralContainers`.
pub fn keep_only_ephemeral(pod: &mut Value, old: &Value) {
    let containers = reset_to_stored(pod, old).take_field("ephemeralContainers");
    pod["spec"].set("ephemeralContainers", containers);
}

/// Ephemeral containers may be added, but never changed or removed.
pub fn validate_ephemeral(spec: FieldRef, old: &Value, errors: &mut FieldErrors) {
    let list = spec.field("ephemeralContainers");
    let by_name: HashMap<_, _> = list.items().iter().map(|container| (container["name"].text(), container)).collect();
    for old_container in old["ephemeralContainers"].items() {
        let (verb, diff) = match by_name.get(old_container["name"].text()) {
            None => ("removed", String::new()),
            Some(container) if common::semantic_equal(EPHEMERAL_CONTAINER, container, old_container) => continue,
            Some(container) => ("changed", BadValue::diff(old_container, container, EPHEMERAL_CONTAINER).to_string()),
        };
        let name = Quoted(old_container["name"].text());
        errors.forbidden(list, format_args!("existing ephemeral containers {name} may not be {verb}\n{diff}"));
    }
}

/// Validates an update of the resource itself. `old` is the stored spec.
pub fn validate_update(spec: FieldRef, old: &Value, errors: &mut FieldErrors) {
    for list in ["containers", "initContainers"] {
        if spec[list].items().len() != old[list].items().len() {
            errors.forbidden(spec.field(list), "pod updates may not add or remove containers");
            return;
        }
    }

    // The deadline may be set or shortened. As in upstream, two of these errors end the validation.
    let deadline = spec.field("activeDeadlineSeconds");
    match (deadline.as_i64(), old["activeDeadlineSeconds"].as_i64()) {
        (Some(seconds), _) if !(0..=MAX_INT32).contains(&seconds) => {
            errors.check_range(deadline, 0, MAX_INT32);
            return;
        }
        (Some(seconds), Some(old_seconds)) if seconds > old_seconds => {
            errors.invalid_field(deadline, "must be less than or equal to previous value");
            return;
        }
        (None, Some(_)) => errors.invalid_field(deadline, "must not update from a positive integer to nil value"),
        _ => {}
    }
    if same_spec(&spec, old) {
        return;
    }

    validate_tolerations_only_added(spec.field("tolerations"), old, errors);
    validate_gates_only_removed(spec.field("schedulingGates"), old, errors);
    if is_gated(old) {
        validate_nodes_only_narrowed(spec, old, errors);
    }
    let remainder = without_allowed_changes(&spec, old);
    if !same_spec(&remainder, old) {
        errors.forbidden(
            spec,
            format_args!("{IMMUTABLE_SPEC_DETAIL}\n{}", BadValue::diff(old, &remainder, "core.v1.PodSpec")),
        );
    }
}

fn is_gated(spec: &Value) -> bool {
    !spec["schedulingGates"].items().is_empty()
}

/// A copy of the new spec in which every mutable field has its stored value. It must equal the stored spec.
fn without_allowed_changes(spec: &Value, old: &Value) -> Value {
    const GRACE_PERIOD: &str = "terminationGracePeriodSeconds";
    let mut copy = spec.clone();
    for list in ["containers", "initContainers"] {
        for (container, old_container) in list_mut(&mut copy, list).iter_mut().zip(old[list].items()) {
            container.set("image", old_container["image"].clone());
        }
    }
    for key in ["activeDeadlineSeconds", "tolerations", "schedulingGates"] {
        copy.set(key, old[key].clone());
    }
    if old[GRACE_PERIOD].number() < 0 && spec[GRACE_PERIOD] == 1 {
        copy.set(GRACE_PERIOD, old[GRACE_PERIOD].clone());
    }
    if is_gated(old) {
        copy.set("nodeSelector", old["nodeSelector"].clone());
        if spec["affinity"]["nodeAffinity"] != old["affinity"]["nodeAffinity"] {
            copy_node_affinity(&mut copy, old);
        }
    }
    copy
}

fn validate_gates_only_removed(gates: FieldRef, old: &Value, errors: &mut FieldErrors) {
    let old_names: HashSet<_> = old["schedulingGates"].items().iter().map(|gate| gate["name"].text()).collect();
    for gate in gates.elements() {
        let name = gate["name"].text();
        if !old_names.contains(name) {
            let detail = format!("only deletion is allowed, but found new scheduling gate '{name:.300}'");
            errors.forbidden(gate.field("name"), detail);
        }
    }
}

/// Every stored toleration must still be there. `old` is the stored spec.
fn validate_tolerations_only_added(tolerations: FieldRef, old: &Value, errors: &mut FieldErrors) {
    /// Everything about a toleration but its `tolerationSeconds`, which may change.
    fn identity(toleration: &Value) -> [&str; 4] {
        ["key", "operator", "value", "effect"].map(|key| toleration[key].text())
    }
    let kept: HashSet<_> = tolerations.items().iter().map(identity).collect();
    if !old["tolerations"].items().iter().all(|toleration| kept.contains(&identity(toleration))) {
        errors.forbidden(tolerations, "existing toleration can not be modified except its tolerationSeconds");
    }
}

/// While a pod has scheduling gates, the set of nodes that it may run on can shrink, but not grow.
fn validate_nodes_only_narrowed(spec: FieldRef, old: &Value, errors: &mut FieldErrors) {
    let selector = spec.field("nodeSelector");
    if old["nodeSelector"].entries().any(|(key, value)| selector[key] != *value) {
        errors.invalid_field(selector, "only additions to spec.nodeSelector are allowed (no mutations or deletions)");
    }
    let path = format!("spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms");
    let terms = FieldRef::new(&spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"], &path);
    let old_terms = old["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].items();
    if !old_terms.is_empty() && terms.items().len() != old_terms.len() {
        let detail = "no additions/deletions to non-empty NodeSelectorTerms list are allowed";
        errors.invalid_struct(terms, NODE_TERM, detail);
        return;
    }
    for (term, old_term) in terms.elements().zip(old_terms) {
        if !only_narrows(&term, old_term) {
            errors.invalid_struct(term, NODE_TERM, "only additions are allowed (no mutations or deletions)");
        }
    }
}

/// Whether a node selector term is the stored one, perhaps with further requirements at the end.
fn only_narrows(term: &Value, old: &Value) -> bool {
    const LISTS: [&str; 2] = ["matchExpressions", "matchFields"];
    let is_empty = |term: &Value| LISTS.iter().all(|list| term[list].items().is_empty());
    // An empty term matches no node, so anything that is added to it widens the set.
    if is_empty(old) {
        return is_empty(term);
    }
    LISTS.iter().all(|list| term[list].items().starts_with(old[list].items()))
}
