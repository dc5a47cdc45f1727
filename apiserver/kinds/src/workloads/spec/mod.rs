//! A `PodSpec`, whether in a pod or in a template.

pub mod amounts;
pub mod annotations;
mod containers;
pub mod defaults;
mod dns;
mod environment;
pub mod gates;
mod image;
mod later_rules;
mod mounts;
mod os;
mod overlaps;
mod probes;
mod projections;
pub mod resources;
pub mod scheduling;
pub mod security;
pub mod volumes;
pub mod warnings;

use std::collections::BTreeSet;

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

pub use self::containers::trimmed_image;
use self::later_rules::LaterRules;
use crate::common::{self, FieldRef};
use crate::network;
use crate::rules::{MAX_INT32, Rules, WHOLE};

pub const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

/// What the check of one container needs to know of the rest.
struct Surroundings<'a, 'b> {
    spec: &'a Value,
    volumes: volumes::Valid<'a>,
    claims: BTreeSet<&'a str>,
    later: &'a LaterRules<'b>,
}

/// Calls `visit` on every container, of whichever sort.
pub fn each_container(spec: FieldRef, mut visit: impl FnMut(FieldRef)) {
    for list in CONTAINER_LISTS {
        spec.field(list).elements().for_each(&mut visit);
    }
}

pub fn all_containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.into_iter().flat_map(|list| spec[list].items())
}

/// Whether an init container goes on running beside the others.
pub fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

pub fn is_windows(spec: &Value) -> bool {
    spec["os"]["name"] == "windows"
}

/// `pod` is the metadata of a pod, and `None` for a template. `old` is the stored spec.
pub fn validate(spec: FieldRef, pod: Option<&Value>, old: Option<&Value>, errors: &mut FieldErrors) {
    validate_with(spec, pod, &LaterRules::excusing(old), errors);
}

fn validate_with(spec: FieldRef, pod: Option<&Value>, later: &LaterRules, errors: &mut FieldErrors) {
    let volumes = volumes::validate(spec, pod, later, errors);
    let claims = resource_claims(spec, pod, errors);
    let around = Surroundings { spec: spec.value, volumes, claims, later };
    containers::validate(spec, &around, errors);
    resources::pod_level(spec, &around.claims, later, errors);
    if spec["hostNetwork"] == true {
        host_ports(spec, pod.is_some(), errors);
    }
    errors.need_choice(spec.field("restartPolicy"), &["Always", "OnFailure", "Never"]);
    errors.need_choice(spec.field("dnsPolicy"), &["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    common::validate_labels(spec.field("nodeSelector"), errors);
    security::pod_context(spec, later, errors);
    scheduling::affinity(spec.field("affinity"), later, errors);
    dns::validate(spec, errors);
    for gate in spec.field("readinessGates").elements() {
        errors.spelled(gate.field("conditionType"), names::qualified_name);
    }
    scheduling::gates(spec.field("schedulingGates"), errors);
    scheduling::spreading(spec.field("topologySpreadConstraints"), later, errors);
    os::host_processes(spec, errors);
    os::user_namespace(spec, later, errors);
    errors.spelled_if_set(spec.field("serviceAccountName"), names::dns_subdomain);
    errors.spelled_if_set(spec.field("nodeName"), names::dns_subdomain);
    errors.between(spec.field("activeDeadlineSeconds"), 1, MAX_INT32);
    errors.spelled_if_set(spec.field("hostname"), names::dns_label);
    errors.spelled_if_set(spec.field("subdomain"), names::dns_label);
    scheduling::tolerations(spec.field("tolerations"), errors);
    for alias in spec.field("hostAliases").elements() {
        errors.spelled(alias.field("ip"), network::ip);
        alias.field("hostnames").elements().for_each(|name| errors.spelled(name, names::dns_subdomain));
    }
    errors.spelled_if_set(spec.field("priorityClassName"), names::dns_subdomain);
    errors.spelled_if_set(spec.field("runtimeClassName"), names::dns_subdomain);
    if let Some(policy) = spec.field("preemptionPolicy").present() {
        errors.need_choice(policy, &["PreemptLowerPriority", "Never"]);
    }
    if let Some(overhead) = spec.field("overhead").present() {
        resources::pod_overhead(overhead, later, errors);
    }
    os::lacking_fields(spec, errors);
}

/// A `PodTemplateSpec`. `old` is the stored one.
pub fn validate_template(template: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
    // Causes leave out the step `metadata`.
    let path = template.to_string();
    let metadata = &template.value["metadata"];
    let spec = template.field("spec");
    let metadata = FieldRef::new(metadata, &path);
    common::validate_labels(metadata.field("labels"), errors);
    common::validate_annotations(metadata.field("annotations"), errors);
    annotations::validate(metadata.field("annotations"), &spec, old, errors);
    validate(spec, None, old.map(|old| &old["spec"]), errors);
    annotations::agree_with_fields(&metadata["annotations"], spec, errors);
    errors.ban(spec.field("ephemeralContainers"), "ephemeral containers not allowed in pod template");
}

fn resource_claims<'a>(spec: FieldRef<'a>, pod: Option<&Value>, errors: &mut FieldErrors) -> BTreeSet<&'a str> {
    let list = spec.value["resourceClaims"].items();
    let mut seen = BTreeSet::new();
    if !list.is_empty() && pod.is_some_and(annotations::is_mirror) {
        errors.forbidden(WHOLE, "static pods do not support resource claims");
        return list.iter().map(|claim| claim["name"].text()).filter(|name| !name.is_empty()).collect();
    }
    for (claim, value) in spec.field("resourceClaims").elements().zip(list) {
        let name = claim.field("name");
        if errors.need(name) && !seen.insert(value["name"].text()) {
            errors.duplicate(name, name.text());
        } else if !name.text().is_empty() {
            errors.spelled(name, names::dns_label);
        }
        let sources = ["resourceClaimName", "resourceClaimTemplateName"].map(|name| claim.field(name));
        if sources[0].is_null() == sources[1].is_null() {
            let why = if sources[0].is_null() {
                "must specify one of: `resourceClaimName`, `resourceClaimTemplateName`"
            } else {
                "at most one of `resourceClaimName` or `resourceClaimTemplateName` may be specified"
            };
            errors.refuse_typed(claim, "core.v1.PodResourceClaim", why);
        }
        sources.into_iter().for_each(|source| errors.spelled_if_set(source, names::dns_subdomain));
    }
    seen
}

/// Only a pod has its host ports filled in, so a template may leave them out.
fn host_ports(spec: FieldRef, is_pod: bool, errors: &mut FieldErrors) {
    for container in spec.field("containers").elements() {
        for port in container.field("ports").elements() {
            let host = port.field("hostPort");
            if (is_pod || !host.is_null()) && host.number() != port["containerPort"].number() {
                errors.invalid(host, host.number(), "must match `containerPort` when `hostNetwork` is true");
            }
        }
    }
}
