//! Nodes. Unlike other kinds, a node may be created with its status.

use std::collections::{BTreeSet, HashSet};

use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::{Value, json};

use super::resources::{round_resources, validate_resource_quantity};
use super::shared::{comma_list, drop_disabled_feature};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::strings;
use crate::json_errors::{self, Expected};
use crate::rules::FieldChecks;
use crate::{Change, SelectableField, Strategy, metadata, network};

const TAINTS_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/taints";
const AVOID_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/preferAvoidPods";

pub struct Node;

impl Strategy for Node {
    fn set_defaults(&self, object: &mut Value) {
        if let Some(status) = object.get_mut("status") {
            if status["allocatable"].is_null() {
                status.set("allocatable", status["capacity"].clone());
            }
            round_resources(status, "capacity");
            round_resources(status, "allocatable");
        }
        // If `podCIDR` and `podCIDRs` disagree, the older `podCIDR` wins, because an old client changes only that.
        if let Some(spec) = object.get_mut("spec") {
            match spec["podCIDR"].as_str() {
                Some(first) if spec["podCIDRs"][0] != first => spec.set("podCIDRs", json!([first])),
                _ => spec.set("podCIDR", spec["podCIDRs"][0].clone()),
            }
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        if change.old.is_some() {
            common::reset_spec_or_status(object, change);
        }
        drop_disabled_feature(object, change.old, &["spec.configSource"]);
        drop_disabled_feature(object, change.old, &["status.config"]);
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let node = FieldRef::new(object, "");
        let spec = node.field("spec");
        let status = node.field("status");
        let annotations = &object["metadata"]["annotations"];
        validate_taints_annotation(annotations[TAINTS_ANNOTATION].text(), errors);
        validate_avoid_pods_annotation(annotations[AVOID_ANNOTATION].text(), errors);
        // Upstream reports the taints, and the swap capacity below, under `metadata`.
        validate_taints(FieldRef::new(&spec["taints"], "metadata.taints"), errors);
        for list in ["capacity", "allocatable"].map(|name| status.field(name)) {
            for (name, _) in list.entries() {
                validate_resource_quantity(name, list.field(name), errors);
            }
        }
        if subresource.is_empty() {
            if let Some(bytes) = status["nodeInfo"]["swap"]["capacity"].as_i64()
                && bytes <= 0
            {
                errors.invalid("metadata.nodeSwapStatus.capacity", bytes, "must be greater than zero");
            }
            validate_pod_cidrs(spec.field("podCIDRs"), errors);
        }
        if let Some(old) = old {
            validate_update(spec, status, &old["spec"], errors);
        }
    }

    fn warnings(&self, object: &Value, change: Change, warnings: &mut Vec<String>) {
        if !change.subresource.is_empty() {
            return;
        }
        let spec = FieldRef::new(&object["spec"], "spec");
        if !spec["configSource"].is_null() {
            warnings.push("spec.configSource: the feature is removed".to_owned());
        }
        if !spec["externalID"].is_null() {
            warnings.push("spec.externalID: this field is deprecated, and is unused by Kubernetes".to_owned());
        }
        for range in spec.field("podCIDRs").elements() {
            network::warn_of_cidr(range, range.text(), warnings);
        }
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        common::spec_or_status_reset_fields(subresource)
    }

    fn key_prefix(&self) -> Option<&str> {
        Some("minions")
    }

    fn selectable_fields(&self) -> Vec<SelectableField> {
        vec![SelectableField { absent: "false", ..SelectableField::new("spec.unschedulable") }]
    }

    fn columns(&self) -> Vec<Column> {
        let address = |name, description, kind: &'static str| {
            Column::new(name, description, move |node: &Value| {
                let found = node["status"]["addresses"].items().iter().find(|address| address["type"] == kind);
                found.map_or("<none>", |address| address["address"].text()).to_owned()
            })
        };
        let node_info = |name, description, path| Column::text(name, description, path, "<unknown>").wide();
        vec![
            Column::name(),
            Column::new("Status", "Whether it is ready, and takes new pods.", status_cell),
            Column::new("Roles", "The roles that its labels give it.", roles_cell),
            Column::age(),
            Column::text("Version", "Its kubelet's version.", "status.nodeInfo.kubeletVersion", ""),
            address("Internal-IP", "Its first address inside the cluster.", "InternalIP").wide(),
            address("External-IP", "Its first address outside the cluster.", "ExternalIP").wide(),
            node_info("OS-Image", "Its operating system.", "status.nodeInfo.osImage"),
            node_info("Kernel-Version", "Its kernel's version.", "status.nodeInfo.kernelVersion"),
            node_info("Container-Runtime", "What runs its containers.", "status.nodeInfo.containerRuntimeVersion"),
        ]
    }
}

/// A node has one pod CIDR, or one of each IP family.
fn validate_pod_cidrs(cidrs: FieldRef, errors: &mut FieldErrors) {
    for cidr in cidrs.elements() {
        errors.check_string(cidr, network::check_cidr);
    }
    if cidrs.items().len() < 2 {
        return;
    }
    let parsed: Vec<_> = strings(&cidrs).map(network::parse_cidr).collect();
    if let Some(index) = parsed.iter().position(Option::is_none) {
        let text = cidrs[index].text();
        let detail = format!(
            "invalid PodCIDRs. failed to check with dual stack with error:invalid CIDR[{index}]: <nil> (invalid CIDR \
             address: {text})"
        );
        errors.internal(cidrs, detail);
    }
    let is_dual_stack =
        matches!(parsed[..], [Some(first), Some(second)] if first.addr().is_ipv4() != second.addr().is_ipv4());
    if !is_dual_stack {
        errors.invalid_field(cidrs, "may specify no more than one CIDR for each IP family");
    }
}

fn validate_taints(taints: FieldRef, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for taint in taints.elements() {
        errors.check_string(taint.field("key"), names::qualified_name);
        errors.check_joined(taint.field("value"), taint["value"].text(), ";", names::label_value);
        errors.require_one_of(taint.field("effect"), &["NoSchedule", "PreferNoSchedule", "NoExecute"]);
        if !seen.insert((taint.value["key"].text(), taint.value["effect"].text())) {
            let detail = "taints must be unique by key and effect pair";
            errors.duplicate_with_detail(taint, BadValue::typed(&taint, "core.v1.Taint"), detail);
        }
    }
}

/// The annotation holds a list of taints as JSON.
fn validate_taints_annotation(json: &str, errors: &mut FieldErrors) {
    if json.is_empty() {
        return;
    }
    match json_errors::read(json.as_bytes(), Expected::Array, "[]core.Taint") {
        Ok(taints) => {
            validate_taints(FieldRef::new(&taints, &format!("metadata.annotations.{TAINTS_ANNOTATION}")), errors)
        }
        Err(detail) => errors.invalid("metadata.annotations", TAINTS_ANNOTATION, detail),
    }
}

/// The annotation holds JSON that names the controllers whose pods the scheduler should keep off the node.
fn validate_avoid_pods_annotation(json: &str, errors: &mut FieldErrors) {
    if json.is_empty() {
        return;
    }
    let avoided = match json_errors::read(json.as_bytes(), Expected::Object, "v1.AvoidPods") {
        Ok(avoided) => avoided,
        Err(detail) => {
            errors.invalid("metadata.annotations.AvoidPods", AVOID_ANNOTATION, detail);
            return;
        }
    };
    for (index, entry) in avoided["preferAvoidPods"].items().iter().enumerate() {
        let field = format!("metadata.annotations.{AVOID_ANNOTATION}[{index}]");
        let owner = &entry["podSignature"]["podController"];
        if owner.is_null() {
            errors.required(format_args!("{field}.PodSignature"), "");
        } else if owner["controller"] != true {
            let field = format_args!("{field}.PodSignature.PodController.Controller");
            errors.invalid(field, false, "must point to a controller");
        }
    }
}

/// The rules that upstream applies only on an update. `old` is the stored spec.
fn validate_update(spec: FieldRef, status: FieldRef, old: &Value, errors: &mut FieldErrors) {
    let addresses = status.field("addresses");
    let mut seen = HashSet::new();
    for address in addresses.elements() {
        if !seen.insert((address.value["type"].text(), address.value["address"].text())) {
            errors.duplicate(address, BadValue::typed(&address, "core.v1.NodeAddress"));
        }
    }
    for (field, reported_name) in [("podCIDRs", "podCIDR"), ("providerID", "providerID")] {
        if !old[field].is_null() && old[field] != spec[field] {
            let detail = format!("node updates may not change {reported_name} except from \"\" to valid");
            errors.forbidden(spec.field(field), detail);
        }
    }
    if old["externalID"] != spec["externalID"] {
        errors.forbidden(spec.field("externalID"), "may not be updated");
    }
    let config = status.field("config");
    for name in ["assigned", "active", "lastKnownGood"] {
        validate_config_source(config.field(name), errors);
    }
    validate_config_source(spec.field("configSource"), errors);
}

/// Validates a `NodeConfigSource`, if there is one.
fn validate_config_source(source: FieldRef, errors: &mut FieldErrors) {
    if source.is_null() {
        return;
    }
    let Some(config_map) = source.field("configMap").present() else {
        errors.invalid_struct(source, "core.v1.NodeConfigSource", "exactly one reference subfield must be non-nil");
        return;
    };
    errors.require_valid(config_map.field("namespace"), names::dns_label);
    errors.require_valid(config_map.field("name"), names::dns_subdomain);
    errors.require_valid(config_map.field("kubeletConfigKey"), names::data_key);
}

/// The `Status` cell, such as `Ready,SchedulingDisabled`.
fn status_cell(node: &Value) -> String {
    let ready = node["status"]["conditions"].items().iter().rfind(|condition| condition["type"] == "Ready");
    let mut text = String::from(match ready {
        None => "Unknown",
        Some(ready) if ready["status"] == "True" => "Ready",
        Some(_) => "NotReady",
    });
    if node["spec"]["unschedulable"] == true {
        text.push_str(",SchedulingDisabled");
    }
    text
}

fn roles_cell(node: &Value) -> String {
    let labels = &node["metadata"]["labels"];
    let by_key = labels.entries().filter_map(|(key, _)| key.strip_prefix("node-role.kubernetes.io/"));
    let roles: BTreeSet<_> =
        by_key.chain([labels["kubernetes.io/role"].text()]).filter(|role| !role.is_empty()).collect();
    comma_list(roles, "<none>")
}
