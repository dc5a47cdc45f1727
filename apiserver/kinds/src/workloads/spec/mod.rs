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

use keelson_model::status::Causes;
use keelson_model::{Fields, names};
use serde_json::Value;

pub use self::containers::trimmed_image;
use self::later_rules::LaterRules;
use crate::common::{self, Place};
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
pub fn each_container(spec: Place, mut visit: impl FnMut(Place)) {
    for list in CONTAINER_LISTS {
        spec.field(list).each().for_each(&mut visit);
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
pub fn validate(spec: Place, pod: Option<&Value>, old: Option<&Value>, causes: &mut Causes) {
    validate_with(spec, pod, &LaterRules::excusing(old), causes);
}

fn validate_with(spec: Place, pod: Option<&Value>, later: &LaterRules, causes: &mut Causes) {
    let volumes = volumes::validate(spec, pod, later, causes);
    let claims = resource_claims(spec, pod, causes);
    let around = Surroundings { spec: spec.value, volumes, claims, later };
    containers::validate(spec, &around, causes);
    resources::pod_level(spec, &around.claims, later, causes);
    if spec["hostNetwork"] == true {
        host_ports(spec, pod.is_some(), causes);
    }
    causes.need_choice(spec.field("restartPolicy"), &["Always", "OnFailure", "Never"]);
    causes.need_choice(spec.field("dnsPolicy"), &["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    common::labels(spec.field("nodeSelector"), causes);
    security::pod_context(spec, later, causes);
    scheduling::affinity(spec.field("affinity"), later, causes);
    dns::validate(spec, causes);
    for gate in spec.field("readinessGates").each() {
        causes.spelled(gate.field("conditionType"), names::qualified_name);
    }
    scheduling::gates(spec.field("schedulingGates"), causes);
    scheduling::spreading(spec.field("topologySpreadConstraints"), later, causes);
    os::host_processes(spec, causes);
    os::user_namespace(spec, later, causes);
    causes.spelled_if_set(spec.field("serviceAccountName"), names::dns_subdomain);
    causes.spelled_if_set(spec.field("nodeName"), names::dns_subdomain);
    causes.between(spec.field("activeDeadlineSeconds"), 1, MAX_INT32);
    causes.spelled_if_set(spec.field("hostname"), names::dns_label);
    causes.spelled_if_set(spec.field("subdomain"), names::dns_label);
    scheduling::tolerations(spec.field("tolerations"), causes);
    for alias in spec.field("hostAliases").each() {
        causes.spelled(alias.field("ip"), network::ip);
        alias.field("hostnames").each().for_each(|name| causes.spelled(name, names::dns_subdomain));
    }
    causes.spelled_if_set(spec.field("priorityClassName"), names::dns_subdomain);
    causes.spelled_if_set(spec.field("runtimeClassName"), names::dns_subdomain);
    if let Some(policy) = spec.field("preemptionPolicy").present() {
        causes.need_choice(policy, &["PreemptLowerPriority", "Never"]);
    }
    if let Some(overhead) = spec.field("overhead").present() {
        resources::pod_overhead(overhead, later, causes);
    }
    os::lacking_fields(spec, causes);
}

/// A `PodTemplateSpec`. `old` is the stored one.
pub fn validate_template(template: Place, old: Option<&Value>, causes: &mut Causes) {
    // Causes leave out the step `metadata`.
    let path = template.to_string();
    let metadata = &template.value["metadata"];
    let spec = template.field("spec");
    let metadata = Place::new(metadata, &path);
    common::labels(metadata.field("labels"), causes);
    common::annotations(metadata.field("annotations"), causes);
    annotations::validate(metadata.field("annotations"), &spec, old, causes);
    validate(spec, None, old.map(|old| &old["spec"]), causes);
    annotations::agree_with_fields(&metadata["annotations"], spec, causes);
    causes.ban(spec.field("ephemeralContainers"), "ephemeral containers not allowed in pod template");
}

fn resource_claims<'a>(spec: Place<'a>, pod: Option<&Value>, causes: &mut Causes) -> BTreeSet<&'a str> {
    let list = spec.value["resourceClaims"].items();
    let mut seen = BTreeSet::new();
    if !list.is_empty() && pod.is_some_and(annotations::is_mirror) {
        causes.forbidden(WHOLE, "static pods do not support resource claims");
        return list.iter().map(|claim| claim["name"].text()).filter(|name| !name.is_empty()).collect();
    }
    for (claim, value) in spec.field("resourceClaims").each().zip(list) {
        let name = claim.field("name");
        if causes.need(name) && !seen.insert(value["name"].text()) {
            causes.duplicate(name, name.text());
        } else if !name.text().is_empty() {
            causes.spelled(name, names::dns_label);
        }
        let sources = ["resourceClaimName", "resourceClaimTemplateName"].map(|name| claim.field(name));
        if sources[0].is_null() == sources[1].is_null() {
            let why = if sources[0].is_null() {
                "must specify one of: `resourceClaimName`, `resourceClaimTemplateName`"
            } else {
                "at most one of `resourceClaimName` or `resourceClaimTemplateName` may be specified"
            };
            causes.refuse_typed(claim, "core.v1.PodResourceClaim", why);
        }
        sources.into_iter().for_each(|source| causes.spelled_if_set(source, names::dns_subdomain));
    }
    seen
}

/// Only a pod has its host ports filled in, so a template may leave them out.
fn host_ports(spec: Place, is_pod: bool, causes: &mut Causes) {
    for container in spec.field("containers").each() {
        for port in container.field("ports").each() {
            let host = port.field("hostPort");
            if (is_pod || !host.is_null()) && host.number() != port["containerPort"].number() {
                causes.invalid(host, host.number(), "must match `containerPort` when `hostNetwork` is true");
            }
        }
    }
}
