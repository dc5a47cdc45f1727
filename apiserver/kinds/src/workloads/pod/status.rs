//! A pod's status, as its kubelet and the scheduler write it.

use std::collections::{HashMap, HashSet};

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::{Value, json};

use crate::cluster::round_resources;
use crate::common::FieldRef;
use crate::network;
use crate::rules::{Rules, drop_unless_used, section, visit_mut};
use crate::workloads::spec::{defaults, is_sidecar, is_windows};

const LISTS: [&str; 3] = ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"];

/// `podIP` is the first of `podIPs`. Where they disagree it wins, as an older kubelet sets no other.
pub fn fill(status: &mut Value) {
    match (&status["podIP"], status["podIPs"][0]["ip"].text()) {
        (Value::Null, "") => {}
        (Value::Null, first) => status.set("podIP", first.to_owned()),
        (address, first) if address != first => status.set("podIPs", json!([{"ip": address}])),
        _ => {}
    }
    for list in LISTS {
        visit_mut(status, list, &mut |container| {
            round_resources(container, "allocatedResources");
            visit_mut(container, "resources", &mut defaults::round_requirements);
        });
    }
}

pub fn prepare(pod: &mut Value, old: &Value) {
    pod.set("spec", old["spec"].clone());
    for key in ["ownerReferences", "deletionTimestamp"] {
        pod["metadata"].set(key, old["metadata"][key].clone());
    }
    let (status, old) = (section(pod, "status"), &old["status"]);
    // A writer that does not know these fields must not erase them.
    status.set_default("qosClass", old["qosClass"].clone());
    status.set_default("observedGeneration", old["observedGeneration"].clone());
    let mut observed: HashMap<_, Vec<_>> = HashMap::new();
    for condition in old["conditions"].items().iter().rev() {
        observed.entry(condition["type"].text()).or_default().push(&condition["observedGeneration"]);
    }
    visit_mut(status, "conditions", &mut |condition| {
        let before = observed.get_mut(condition["type"].text()).and_then(Vec::pop);
        condition.set_default("observedGeneration", before.cloned());
    });
    drop_unless_used(status, Some(old), "", "extendedResourceClaimStatus");
    for list in LISTS {
        drop_unless_used(status, None, list, "allocatedResourcesStatus");
    }
}

pub fn validate(status: FieldRef, old_pod: &Value, errors: &mut FieldErrors) {
    let spec = &old_pod["spec"];
    let old = &old_pod["status"];
    for condition in status.field("conditions").elements() {
        observed_generation(condition, errors);
        errors.spelled(condition.field_as("type", "Type"), names::qualified_name);
    }
    if status["nominatedNodeName"] != old["nominatedNodeName"] {
        errors.spelled_if_set(status.field("nominatedNodeName"), names::dns_subdomain);
    }
    observed_generation(status, errors);
    errors.immutable(status.field("qosClass"), &status["qosClass"], &old["qosClass"]);
    for list in LISTS {
        no_revivals(status.field(list), list, spec, old, errors);
    }
    claims(status.field("resourceClaimStatuses"), spec, errors);
    addresses(status.field("podIPs"), errors);
    let hosts = status.field("hostIPs");
    if let Some(first) = hosts.elements().next().filter(|first| first["ip"].text() != status["hostIP"].text()) {
        errors.refuse_text(first.field("ip"), "must be equal to `hostIP`");
    }
    addresses(hosts, errors);
    for list in LISTS {
        status
            .field(list)
            .elements()
            .for_each(|container| user(container.field("user").field("linux"), spec, errors));
    }
}

fn observed_generation(holder: FieldRef, errors: &mut FieldErrors) {
    if holder["observedGeneration"].number() < 0 {
        errors.refuse(holder.field("observedGeneration"), "must be a non-negative integer");
    }
}

pub fn warn(status: FieldRef, warnings: &mut Vec<String>) {
    for list in ["podIPs", "hostIPs"] {
        status
            .field(list)
            .elements()
            .for_each(|each| network::ip_warning(each.field("ip"), each["ip"].text(), warnings));
    }
}

/// A container that has ended stays so, unless its policy is to restart.
fn no_revivals(statuses: FieldRef, list: &str, spec: &Value, old: &Value, errors: &mut FieldErrors) {
    let policy = if list == "ephemeralContainerStatuses" {
        "Never"
    } else {
        spec["restartPolicy"].text()
    };
    if policy == "Always" {
        return;
    }
    let alive = statuses.items().iter().filter(|status| status["state"]["terminated"].is_null());
    let mut alive: HashSet<_> = alive.map(|status| status["name"].text()).collect();
    if list == "initContainerStatuses" {
        for sidecar in spec["initContainers"].items().iter().filter(|container| is_sidecar(container)) {
            alive.remove(sidecar["name"].text());
        }
    }
    for (index, before) in old[list].items().iter().enumerate() {
        let end = &before["state"]["terminated"];
        let may_retry = policy == "OnFailure" && end["exitCode"].number() != 0;
        if !end.is_null() && !may_retry && alive.contains(before["name"].text()) {
            errors.forbidden(
                format_args!("{statuses}[{index}].state"),
                "may not be transitioned to non-terminated state",
            );
        }
    }
}

fn user(linux: FieldRef, spec: &Value, errors: &mut FieldErrors) {
    if is_windows(spec) {
        return errors.ban(linux, "cannot be set for a windows pod");
    }
    let groups = linux.field("supplementalGroups");
    for id in [linux.field("uid"), linux.field("gid")].into_iter().chain(groups.elements()) {
        errors.between(id, 0, i32::MAX.into());
    }
}

fn claims(statuses: FieldRef, spec: &Value, errors: &mut FieldErrors) {
    let declared: HashSet<_> = spec["resourceClaims"].items().iter().map(|claim| claim["name"].text()).collect();
    let mut seen = HashSet::new();
    for status in statuses.elements() {
        let name = status.field("name");
        if !declared.contains(name.text()) {
            errors.refuse_text(name, "must match the name of an entry in `spec.resourceClaims`");
        }
        if !seen.insert(status.value["name"].text()) {
            errors.duplicate(name, name.text());
        }
        errors.spelled_if_set(status.field_as("resourceClaimName", "name"), names::dns_subdomain);
    }
}

fn addresses(list: FieldRef, errors: &mut FieldErrors) {
    list.elements().for_each(|each| errors.check(each, each["ip"].text(), network::ip));
    let parsed: Option<Vec<_>> = list.items().iter().map(|each| network::parse_ip(each["ip"].text())).collect();
    if list.items().len() < 2 {
        return;
    }
    let mut texts = list.items().iter().map(|each| each["ip"].text()).enumerate();
    if let Some((index, text)) = texts.find(|(_, text)| network::parse_ip(text).is_none()) {
        errors.internal(list, format_args!("failed to check for dual stack with error:invalid IP[{index}]: {text}"));
    }
    if !matches!(parsed.as_deref(), Some([one, other]) if one.is_ipv4() != other.is_ipv4()) {
        errors.refuse_typed(list, "core.v1.PodIP", "may specify no more than one IP for each IP family");
    }
}
