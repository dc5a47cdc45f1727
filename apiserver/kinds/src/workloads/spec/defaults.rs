//! Sets the defaults of a `PodSpec`, and the further defaults that a pod gets and a template does not.

use keelson_model::ValueExt;
use serde_json::{Value, json};

use super::probes::PROBES;
use super::{CONTAINER_LISTS, amounts, image};
use crate::cluster::{is_huge_pages, round_resources, set_claim_spec_defaults};
use crate::fields::{default_if_empty, ensure_struct, visit_mut};

/// The annotations that held init containers before there was a field for them. They are dropped.
const RETIRED_ANNOTATIONS: [&str; 4] = [
    "pod.alpha.kubernetes.io/init-containers",
    "pod.beta.kubernetes.io/init-containers",
    "pod.alpha.kubernetes.io/init-container-statuses",
    "pod.beta.kubernetes.io/init-container-statuses",
];

/// Defaults a `PodTemplateSpec`, or the `metadata` and `spec` of a pod.
pub fn set_template_defaults(template: &mut Value) {
    drop_retired_annotations(template);
    let spec = ensure_struct(template, "spec");
    default_if_empty(spec, "dnsPolicy", "ClusterFirst");
    default_if_empty(spec, "restartPolicy", "Always");
    default_if_empty(spec, "schedulerName", "default-scheduler");
    ensure_struct(spec, "securityContext");
    spec.set_default("terminationGracePeriodSeconds", 30);
    // `serviceAccount` is a deprecated alias, which is kept equal to `serviceAccountName`.
    if spec["serviceAccountName"].is_null() {
        spec.set("serviceAccountName", spec["serviceAccount"].clone());
    } else if spec["serviceAccount"] != spec["serviceAccountName"] {
        spec.set("serviceAccount", spec["serviceAccountName"].clone());
    }
    for list in CONTAINER_LISTS {
        visit_mut(spec, list, &mut set_container_defaults);
    }
    visit_mut(spec, "volumes", &mut set_volume_defaults);
    round_resources(spec, "overhead");
    visit_mut(spec, "resources", &mut round_requirements);
}

fn drop_retired_annotations(template: &mut Value) {
    if RETIRED_ANNOTATIONS.iter().all(|key| template["metadata"]["annotations"][key].is_null()) {
        return;
    }
    let metadata = &mut template["metadata"];
    for key in RETIRED_ANNOTATIONS {
        metadata["annotations"].take_field(key);
    }
    if metadata["annotations"].entries().next().is_none() {
        metadata.take_field("annotations");
    }
}

/// Defaults a pod. The steps before the last are not applied to templates.
pub fn set_pod_defaults(pod: &mut Value) {
    let spec = ensure_struct(pod, "spec");
    let on_host_network = spec["hostNetwork"] == true;
    for list in ["containers", "initContainers"] {
        visit_mut(spec, list, &mut |container| {
            visit_mut(container, "resources", &mut default_requests_to_limits);
            if on_host_network {
                visit_mut(container, "ports", &mut |port| {
                    port.set_default("hostPort", port["containerPort"].as_i64().filter(|number| *number != 0));
                });
            }
        });
    }
    if amounts::has_pod_level(spec) {
        set_pod_resources_defaults(spec);
    }
    spec.set_default("enableServiceLinks", true);
    if spec["terminationGracePeriodSeconds"].number() < 0 {
        spec.set("terminationGracePeriodSeconds", 1);
    }
    set_template_defaults(pod);
}

/// A resource with a limit and no request gets the limit as its request.
fn default_requests_to_limits(resources: &mut Value) {
    let unrequested = |(name, _): &(&String, &Value)| resources["requests"][name].is_null();
    let missing: Vec<_> = resources["limits"]
        .entries()
        .filter(unrequested)
        .map(|(name, limit)| (name.clone(), limit.clone()))
        .collect();
    for (name, limit) in missing {
        resources["requests"][name] = limit;
    }
}

/// Fills in `spec.resources`. A missing request is the containers' total, or else the pod-level limit.
fn set_pod_resources_defaults(spec: &mut Value) {
    let limits = amounts::container_total(spec, "limits");
    let requests = amounts::container_total(spec, "requests");
    let resources = &mut spec["resources"];
    for (name, total) in limits {
        if is_huge_pages(&name) && resources["requests"][&name].is_null() {
            resources["limits"].set_default(&name, total);
        }
    }
    if resources["limits"].is_null() {
        return;
    }
    let from_containers = requests.into_iter().filter(|(name, _)| matches!(&**name, "cpu" | "memory"));
    let from_limits = amounts::parse(&resources["limits"]).into_iter().filter(|(name, _)| amounts::is_pod_level(name));
    for (name, amount) in from_containers.chain(from_limits) {
        resources["requests"].set_default(&name, amount);
    }
}

/// Rounds the quantities of a `ResourceRequirements` up to thousandths.
pub fn round_requirements(resources: &mut Value) {
    round_resources(resources, "limits");
    round_resources(resources, "requests");
}

fn set_container_defaults(container: &mut Value) {
    if container["imagePullPolicy"].is_null() {
        container.set("imagePullPolicy", image::default_pull_policy(container["image"].text()));
    }
    default_if_empty(container, "terminationMessagePath", "/dev/termination-log");
    default_if_empty(container, "terminationMessagePolicy", "File");
    visit_mut(container, "ports", &mut |port| default_if_empty(port, "protocol", "TCP"));
    visit_mut(container, "env.valueFrom.fieldRef", &mut set_field_reference_defaults);
    visit_mut(container, "env.valueFrom.fileKeyRef", &mut |reference| reference.set_default("optional", false));
    visit_mut(container, "resources", &mut round_requirements);
    for probe in PROBES {
        visit_mut(container, probe, &mut set_probe_defaults);
    }
    for http_get in ["lifecycle.postStart.httpGet", "lifecycle.preStop.httpGet"] {
        visit_mut(container, http_get, &mut set_http_get_defaults);
    }
}

fn set_probe_defaults(probe: &mut Value) {
    probe.set_default("timeoutSeconds", 1);
    probe.set_default("periodSeconds", 10);
    probe.set_default("successThreshold", 1);
    probe.set_default("failureThreshold", 3);
    visit_mut(probe, "httpGet", &mut set_http_get_defaults);
    visit_mut(probe, "grpc", &mut |call| call.set_default("service", ""));
}

fn set_http_get_defaults(http_get: &mut Value) {
    default_if_empty(http_get, "path", "/");
    default_if_empty(http_get, "scheme", "HTTP");
}

fn set_field_reference_defaults(reference: &mut Value) {
    default_if_empty(reference, "apiVersion", "v1");
}

/// A volume that names no source is an `emptyDir`.
fn set_volume_defaults(volume: &mut Value) {
    if volume.entries().all(|(key, _)| key == "name") {
        volume.set("emptyDir", json!({}));
    }
    set_volume_source_defaults(volume);
}

/// Defaults whichever sources a pod's volume or a PersistentVolume's spec has.
pub fn set_volume_source_defaults(parent: &mut Value) {
    for (kind, source) in parent.as_object_mut().into_iter().flatten() {
        match kind.as_str() {
            "hostPath" => source.set_default("type", ""),
            "iscsi" => source.set_default("iscsiInterface", "default"),
            "rbd" => {
                source.set_default("pool", "rbd");
                source.set_default("user", "admin");
                source.set_default("keyring", "/etc/ceph/keyring");
            }
            "scaleIO" => {
                source.set_default("storageMode", "ThinProvisioned");
                source.set_default("fsType", "xfs");
            }
            "azureDisk" => {
                source.set_default("cachingMode", "ReadWrite");
                source.set_default("kind", "Shared");
                source.set_default("fsType", "ext4");
                source.set_default("readOnly", false);
            }
            "ephemeral" => {
                visit_mut(source, "volumeClaimTemplate", &mut |template| {
                    set_claim_spec_defaults(ensure_struct(template, "spec"))
                });
            }
            "secret" | "configMap" | "downwardAPI" | "projected" => {
                source.set_default("defaultMode", 0o644);
                visit_mut(source, "items.fieldRef", &mut set_field_reference_defaults);
                visit_mut(source, "sources.downwardAPI.items.fieldRef", &mut set_field_reference_defaults);
                visit_mut(source, "sources.serviceAccountToken", &mut |token| {
                    token.set_default("expirationSeconds", 3600)
                });
            }
            _ => {}
        }
    }
}
