//! Defaults, validation and warnings for a `PodSpec`, whether it is in a pod or in a workload's template.
//!
//! `validate_with_ratchet` lists the steps of validation in upstream's order. The submodules hold the steps.

pub mod amounts;
pub mod annotations;
mod containers;
pub mod defaults;
mod dns;
mod environment;
pub mod gates;
mod image;
mod mounts;
mod os;
mod overlaps;
mod probes;
mod projections;
mod ratchet;
pub mod resources;
pub mod scheduling;
pub mod security;
pub mod volume_sources;
pub mod volumes;
pub mod warnings;

use std::collections::BTreeSet;

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

pub use self::containers::check_image_whitespace;
use self::ratchet::Ratchet;
use crate::common::{self, FieldRef};
use crate::network;
use crate::rules::{FieldChecks, MAX_INT32, ROOT_PATH};

/// The fields of a `PodSpec` that hold containers, in the order in which the containers start.
pub const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

/// What the validation of one container needs to know about the rest of the pod.
struct PodContext<'a, 'b> {
    spec: &'a Value,
    volumes: volumes::ValidVolumes<'a>,
    /// The names in the pod's `resourceClaims`.
    claim_names: BTreeSet<&'a str>,
    ratchet: &'a Ratchet<'b>,
}

/// Calls `visit` on every init, regular and ephemeral container, with its field path.
pub fn visit_containers(spec: FieldRef, mut visit: impl FnMut(FieldRef)) {
    for list in CONTAINER_LISTS {
        for container in spec.field(list).elements() {
            visit(container);
        }
    }
}

/// Every init, regular and ephemeral container.
pub fn all_containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.into_iter().flat_map(|list| spec[list].items())
}

/// Whether an init container is a sidecar, which keeps running beside the regular containers.
pub fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

pub fn is_windows(spec: &Value) -> bool {
    spec["os"]["name"] == "windows"
}

/// Validates a `PodSpec`. `pod_metadata` is `None` for a template, and `old` is the stored spec on an update.
pub fn validate_pod_spec(spec: FieldRef, pod_metadata: Option<&Value>, old: Option<&Value>, errors: &mut FieldErrors) {
    validate_with_ratchet(spec, pod_metadata, &Ratchet::new(old), errors);
}

fn validate_with_ratchet(spec: FieldRef, pod_metadata: Option<&Value>, ratchet: &Ratchet, errors: &mut FieldErrors) {
    let volumes = volumes::validate(spec, pod_metadata, ratchet, errors);
    let claim_names = validate_resource_claims(spec, pod_metadata, errors);
    let pod = PodContext { spec: spec.value, volumes, claim_names, ratchet };
    containers::validate(spec, &pod, errors);
    resources::validate_pod_resources(spec, &pod.claim_names, ratchet, errors);
    if spec["hostNetwork"] == true {
        validate_host_network_ports(spec, pod_metadata, errors);
    }

    errors.require_one_of(spec.field("restartPolicy"), &["Always", "OnFailure", "Never"]);
    errors.require_one_of(spec.field("dnsPolicy"), &["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    common::validate_labels(spec.field("nodeSelector"), errors);
    security::validate_pod_security_context(spec, ratchet, errors);
    scheduling::validate_affinity(spec.field("affinity"), ratchet, errors);
    dns::validate(spec, errors);
    for gate in spec.field("readinessGates").elements() {
        errors.check_string(gate.field("conditionType"), names::qualified_name);
    }
    scheduling::validate_scheduling_gates(spec.field("schedulingGates"), errors);
    scheduling::validate_topology_spread(spec.field("topologySpreadConstraints"), ratchet, errors);
    os::validate_host_processes(spec, errors);
    os::validate_user_namespace(spec, ratchet, errors);

    errors.check_if_set(spec.field("serviceAccountName"), names::dns_subdomain);
    errors.check_if_set(spec.field("nodeName"), names::dns_subdomain);
    errors.check_range(spec.field("activeDeadlineSeconds"), 1, MAX_INT32);
    errors.check_if_set(spec.field("hostname"), names::dns_label);
    errors.check_if_set(spec.field("subdomain"), names::dns_label);
    scheduling::validate_tolerations(spec.field("tolerations"), errors);
    validate_host_aliases(spec.field("hostAliases"), errors);
    errors.check_if_set(spec.field("priorityClassName"), names::dns_subdomain);
    errors.check_if_set(spec.field("runtimeClassName"), names::dns_subdomain);
    if let Some(policy) = spec.field("preemptionPolicy").present() {
        errors.require_one_of(policy, &["PreemptLowerPriority", "Never"]);
    }
    if let Some(overhead) = spec.field("overhead").present() {
        resources::validate_pod_overhead(overhead, ratchet, errors);
    }
    os::validate_os_specific_fields(spec, errors);
}

/// Validates a `PodTemplateSpec`. `old` is the stored template on an update.
pub fn validate_template(template: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
    // Upstream's field paths leave out `metadata`, as in `spec.template.labels`.
    let path = template.to_string();
    let metadata = FieldRef::new(&template.value["metadata"], &path);
    let spec = template.field("spec");
    common::validate_labels(metadata.field("labels"), errors);
    common::validate_annotations(metadata.field("annotations"), errors);
    annotations::validate(metadata.field("annotations"), &spec, old, errors);
    validate_pod_spec(spec, None, old.map(|old| &old["spec"]), errors);
    annotations::validate_profiles_match_fields(&metadata["annotations"], spec, errors);
    errors.forbid_if_set(spec.field("ephemeralContainers"), "ephemeral containers not allowed in pod template");
}

fn validate_host_aliases(aliases: FieldRef, errors: &mut FieldErrors) {
    for alias in aliases.elements() {
        errors.check_string(alias.field("ip"), network::check_ip);
        for hostname in alias.field("hostnames").elements() {
            errors.check_string(hostname, names::dns_subdomain);
        }
    }
}

/// Validates `resourceClaims`, and returns the names by which containers may refer to them.
fn validate_resource_claims<'a>(
    spec: FieldRef<'a>,
    pod_metadata: Option<&Value>,
    errors: &mut FieldErrors,
) -> BTreeSet<&'a str> {
    let claims = spec.value["resourceClaims"].items();
    if !claims.is_empty() && pod_metadata.is_some_and(annotations::is_mirror) {
        errors.forbidden(ROOT_PATH, "static pods do not support resource claims");
        return claims.iter().map(|claim| claim["name"].text()).filter(|name| !name.is_empty()).collect();
    }
    let mut claim_names = BTreeSet::new();
    for (claim, value) in spec.field("resourceClaims").elements().zip(claims) {
        let name = claim.field("name");
        if errors.require(name) {
            if claim_names.insert(value["name"].text()) {
                errors.check_string(name, names::dns_label);
            } else {
                errors.duplicate(name, name.text());
            }
        }
        validate_claim_source(claim, errors);
    }
    claim_names
}

/// A `PodResourceClaim` names either an existing claim or a template for one.
fn validate_claim_source(claim: FieldRef, errors: &mut FieldErrors) {
    const TYPE: &str = "core.v1.PodResourceClaim";
    let claim_name = claim.field("resourceClaimName");
    let template_name = claim.field("resourceClaimTemplateName");
    if claim_name.is_null() && template_name.is_null() {
        errors.invalid_struct(claim, TYPE, "must specify one of: `resourceClaimName`, `resourceClaimTemplateName`");
    } else if !claim_name.is_null() && !template_name.is_null() {
        let detail = "at most one of `resourceClaimName` or `resourceClaimTemplateName` may be specified";
        errors.invalid_struct(claim, TYPE, detail);
    }
    errors.check_if_set(claim_name, names::dns_subdomain);
    errors.check_if_set(template_name, names::dns_subdomain);
}

/// On the host's network, a host port must equal its container port. Defaulting fills in only a pod's host ports, so a
/// template may leave them out.
fn validate_host_network_ports(spec: FieldRef, pod_metadata: Option<&Value>, errors: &mut FieldErrors) {
    let is_template = pod_metadata.is_none();
    for container in spec.field("containers").elements() {
        for port in container.field("ports").elements() {
            let host_port = port.field("hostPort");
            if is_template && host_port.is_null() {
                continue;
            }
            if host_port.number() != port["containerPort"].number() {
                errors.invalid(host_port, host_port.number(), "must match `containerPort` when `hostNetwork` is true");
            }
        }
    }
}
