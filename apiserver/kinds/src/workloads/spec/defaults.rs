//! The defaults of a `PodSpec`, and the further ones that only a pod gets.

use keelson_model::ValueExt;
use serde_json::{Value, json};

use super::{CONTAINER_LISTS, amounts, image};
use crate::cluster::{fill_claim_spec, is_huge_pages, round_resources};
use crate::rules::{or_text, section, visit_mut};

/// Where init containers were kept before they had a field.
const RETIRED_ANNOTATIONS: [&str; 4] = [
    "pod.alpha.kubernetes.io/init-containers",
    "pod.beta.kubernetes.io/init-containers",
    "pod.alpha.kubernetes.io/init-container-statuses",
    "pod.beta.kubernetes.io/init-container-statuses",
];

/// A `PodTemplateSpec`, or the part of a pod that is like one.
pub fn fill_template(template: &mut Value) {
    if RETIRED_ANNOTATIONS.iter().any(|key| !template["metadata"]["annotations"][key].is_null()) {
        let metadata = &mut template["metadata"];
        RETIRED_ANNOTATIONS.iter().for_each(|key| drop(metadata["annotations"].take_field(key)));
        if metadata["annotations"].entries().next().is_none() {
            metadata.take_field("annotations");
        }
    }
    let spec = section(template, "spec");
    or_text(spec, "dnsPolicy", "ClusterFirst");
    or_text(spec, "restartPolicy", "Always");
    or_text(spec, "schedulerName", "default-scheduler");
    section(spec, "securityContext");
    spec.set_default("terminationGracePeriodSeconds", 30);
    if spec["serviceAccountName"].is_null() {
        spec.set("serviceAccountName", spec["serviceAccount"].clone());
    } else if spec["serviceAccount"] != spec["serviceAccountName"] {
        spec.set("serviceAccount", spec["serviceAccountName"].clone());
    }
    for list in CONTAINER_LISTS {
        visit_mut(spec, list, &mut fill_container);
    }
    visit_mut(spec, "volumes", &mut fill_volume);
    round_resources(spec, "overhead");
    visit_mut(spec, "resources", &mut round_requirements);
}

pub fn fill_pod(pod: &mut Value) {
    let spec = section(pod, "spec");
    let on_host_network = spec["hostNetwork"] == true;
    for list in ["containers", "initContainers"] {
        visit_mut(spec, list, &mut |container| {
            visit_mut(container, "resources", &mut request_the_limits);
            if on_host_network {
                visit_mut(container, "ports", &mut |port| {
                    port.set_default("hostPort", port["containerPort"].as_i64().filter(|number| *number != 0));
                });
            }
        });
    }
    if amounts::has_pod_level(spec) {
        fill_pod_level(spec);
    }
    spec.set_default("enableServiceLinks", true);
    if spec["terminationGracePeriodSeconds"].number() < 0 {
        spec.set("terminationGracePeriodSeconds", 1);
    }
    fill_template(pod);
}

fn request_the_limits(resources: &mut Value) {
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

/// What the pod does not state follows from its containers, or else from its own limits.
fn fill_pod_level(spec: &mut Value) {
    let [limits, requests] = ["limits", "requests"].map(|side| amounts::of_containers(spec, side));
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
    let from_limits = amounts::read(&resources["limits"]).into_iter().filter(|(name, _)| amounts::is_pod_level(name));
    for (name, amount) in from_containers.chain(from_limits) {
        resources["requests"].set_default(&name, amount);
    }
}

pub fn round_requirements(resources: &mut Value) {
    round_resources(resources, "limits");
    round_resources(resources, "requests");
}

fn fill_container(container: &mut Value) {
    if container["imagePullPolicy"].is_null() {
        container.set("imagePullPolicy", image::pull_policy(container["image"].text()));
    }
    or_text(container, "terminationMessagePath", "/dev/termination-log");
    or_text(container, "terminationMessagePolicy", "File");
    visit_mut(container, "ports", &mut |port| or_text(port, "protocol", "TCP"));
    visit_mut(container, "env.valueFrom.fieldRef", &mut fill_field_reference);
    visit_mut(container, "env.valueFrom.fileKeyRef", &mut |reference| reference.set_default("optional", false));
    visit_mut(container, "resources", &mut round_requirements);
    for probe in ["livenessProbe", "readinessProbe", "startupProbe"] {
        visit_mut(container, probe, &mut fill_probe);
    }
    for request in ["lifecycle.postStart.httpGet", "lifecycle.preStop.httpGet"] {
        visit_mut(container, request, &mut fill_request);
    }
}

fn fill_probe(probe: &mut Value) {
    for (key, number) in
        [("timeoutSeconds", 1), ("periodSeconds", 10), ("successThreshold", 1), ("failureThreshold", 3)]
    {
        probe.set_default(key, number);
    }
    visit_mut(probe, "httpGet", &mut fill_request);
    visit_mut(probe, "grpc", &mut |call| call.set_default("service", ""));
}

fn fill_request(request: &mut Value) {
    or_text(request, "path", "/");
    or_text(request, "scheme", "HTTP");
}

fn fill_field_reference(reference: &mut Value) {
    or_text(reference, "apiVersion", "v1");
}

fn fill_volume(volume: &mut Value) {
    if volume.entries().all(|(key, _)| key == "name") {
        volume.set("emptyDir", json!({}));
    }
    fill_volume_sources(volume);
}

/// Fills the defaults of whichever sources a pod's volume or a PersistentVolume's spec has.
pub fn fill_volume_sources(parent: &mut Value) {
    for (kind, source) in parent.as_object_mut().into_iter().flatten() {
        let texts: &[(&str, &str)] = match kind.as_str() {
            "hostPath" => &[("type", "")],
            "iscsi" => &[("iscsiInterface", "default")],
            "rbd" => &[("pool", "rbd"), ("user", "admin"), ("keyring", "/etc/ceph/keyring")],
            "scaleIO" => &[("storageMode", "ThinProvisioned"), ("fsType", "xfs")],
            "azureDisk" => &[("cachingMode", "ReadWrite"), ("kind", "Shared"), ("fsType", "ext4")],
            _ => &[],
        };
        texts.iter().for_each(|(key, text)| source.set_default(key, *text));
        match kind.as_str() {
            "azureDisk" => source.set_default("readOnly", false),
            "ephemeral" => {
                visit_mut(source, "volumeClaimTemplate", &mut |template| fill_claim_spec(section(template, "spec")));
            }
            "secret" | "configMap" | "downwardAPI" | "projected" => {
                source.set_default("defaultMode", 0o644);
                visit_mut(source, "items.fieldRef", &mut fill_field_reference);
                visit_mut(source, "sources.downwardAPI.items.fieldRef", &mut fill_field_reference);
                visit_mut(source, "sources.serviceAccountToken", &mut |token| {
                    token.set_default("expirationSeconds", 3600)
                });
            }
            _ => {}
        }
    }
}
