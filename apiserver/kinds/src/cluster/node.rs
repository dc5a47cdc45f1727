//! Nodes. Unlike other kinds, one may be created with its status.

use std::collections::{BTreeSet, HashSet};

use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::{Value, json};

use super::resources::{resource_amount, round_resources};
use super::steps::{drop_gated, joined};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::json_errors::{self, Wanted};
use crate::rules::Rules;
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
        // Where the two disagree the older field wins, since an old client changes only that one.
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
        drop_gated(object, change.old, &["spec.configSource"]);
        drop_gated(object, change.old, &["status.config"]);
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let node = FieldRef::new(object, "");
        let spec = node.field("spec");
        let status = node.field("status");

        validate_annotations(&object["metadata"]["annotations"], errors);
        validate_taints(FieldRef::new(&spec["taints"], "metadata.taints"), errors);
        for list in ["capacity", "allocatable"].map(|name| status.field(name)) {
            list.entries().for_each(|(name, _)| resource_amount(name, list.field(name), errors));
        }
        if subresource.is_empty() {
            if let Some(bytes @ ..=0) = status["nodeInfo"]["swap"]["capacity"].as_i64() {
                errors.invalid("metadata.nodeSwapStatus.capacity", bytes, "must be greater than zero");
            }
            validate_pod_ranges(spec.field("podCIDRs"), errors);
        }
        if let Some(old) = old {
            validate_change(spec, status, &old["spec"], errors);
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
        spec.field("podCIDRs")
            .elements()
            .for_each(|range| network::cidr_warning(range, range.text(), warnings));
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
        let fact = |name, description, path| Column::text(name, description, path, "<unknown>").wide();
        vec![
            Column::name(),
            Column::new("Status", "Whether it is ready, and takes new pods.", readiness),
            Column::new("Roles", "The roles that its labels give it.", roles),
            Column::age(),
            Column::text("Version", "Its kubelet's version.", "status.nodeInfo.kubeletVersion", ""),
            address("Internal-IP", "Its first address inside the cluster.", "InternalIP").wide(),
            address("External-IP", "Its first address outside the cluster.", "ExternalIP").wide(),
            fact("OS-Image", "Its operating system.", "status.nodeInfo.osImage"),
            fact("Kernel-Version", "Its kernel's version.", "status.nodeInfo.kernelVersion"),
            fact("Container-Runtime", "What runs its containers.", "status.nodeInfo.containerRuntimeVersion"),
        ]
    }
}

fn validate_pod_ranges(ranges: FieldRef, errors: &mut FieldErrors) {
    ranges.elements().for_each(|range| errors.check(range, range.text(), network::cidr));
    if ranges.items().len() > 1 {
        let families: Vec<_> = ranges
            .elements()
            .map(|range| network::parse_cidr(range.text()).map(|range| range.addr().is_ipv4()))
            .collect();
        if let Some(index) = families.iter().position(Option::is_none) {
            let range = ranges[index].text();
            let why = format!(
                "invalid PodCIDRs. failed to check with dual stack with error:invalid CIDR[{index}]: <nil> (invalid \
                 CIDR address: {range})"
            );
            errors.internal(ranges, why);
        }
        if !matches!(families[..], [Some(first), Some(second)] if first != second) {
            errors.invalid(ranges, ranges.value.clone(), "may specify no more than one CIDR for each IP family");
        }
    }
}

fn validate_taints(taints: FieldRef, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for taint in taints.elements() {
        errors.check(taint.field("key"), taint["key"].text(), names::qualified_name);
        errors.check_joined(taint.field("value"), taint["value"].text(), ";", names::label_value);
        let effect = taint.field("effect");
        if errors.need(effect) {
            errors.one_of(effect, effect.text(), &["NoSchedule", "PreferNoSchedule", "NoExecute"]);
        }
        if !seen.insert((taint.value["key"].text(), taint.value["effect"].text())) {
            errors.duplicate_with_detail(
                taint,
                BadValue::typed(&taint, "core.v1.Taint"),
                "taints must be unique by key and effect pair",
            );
        }
    }
}

/// Two annotations hold JSON for the scheduler.
fn validate_annotations(annotations: &Value, errors: &mut FieldErrors) {
    const FIELD: &str = "metadata.annotations";
    let parse = |key: &str, wanted, go_type: &str, field: &str, errors: &mut FieldErrors| {
        let text = annotations[key].as_str().filter(|text| !text.is_empty())?;
        json_errors::read(text.as_bytes(), wanted, go_type)
            .inspect_err(|why| errors.invalid(field, key, why))
            .ok()
    };
    if let Some(taints) = parse(TAINTS_ANNOTATION, Wanted::Array, "[]core.Taint", FIELD, errors) {
        validate_taints(FieldRef::new(&taints, &format!("{FIELD}.{TAINTS_ANNOTATION}")), errors);
    }
    let avoided = parse(AVOID_ANNOTATION, Wanted::Object, "v1.AvoidPods", "metadata.annotations.AvoidPods", errors)
        .unwrap_or_default();
    for (index, entry) in avoided["preferAvoidPods"].items().iter().enumerate() {
        let field = format!("{FIELD}.{AVOID_ANNOTATION}[{index}]");
        let owner = &entry["podSignature"]["podController"];
        if owner.is_null() {
            errors.required(format_args!("{field}.PodSignature"), "");
        } else if owner["controller"] != true {
            let field = format_args!("{field}.PodSignature.PodController.Controller");
            errors.invalid(field, false, "must point to a controller");
        }
    }
}

fn validate_change(spec: FieldRef, status: FieldRef, old: &Value, errors: &mut FieldErrors) {
    let addresses = status.field("addresses");
    let mut seen = HashSet::new();
    for address in addresses.elements() {
        if !seen.insert((address.value["type"].text(), address.value["address"].text())) {
            errors.duplicate(address, BadValue::typed(&address, "core.v1.NodeAddress"));
        }
    }
    for (field, called) in [("podCIDRs", "podCIDR"), ("providerID", "providerID")] {
        if !old[field].is_null() && old[field] != spec[field] {
            let why = format!("node updates may not change {called} except from \"\" to valid");
            errors.forbidden(spec.field(field), &why);
        }
    }
    if old["externalID"] != spec["externalID"] {
        errors.forbidden(spec.field("externalID"), "may not be updated");
    }
    let config = status.field("config");
    let sources = ["assigned", "active", "lastKnownGood"].map(|name| config.field(name));
    for source in sources.into_iter().chain([spec.field("configSource")]).filter_map(FieldRef::present) {
        let Some(map) = source.field("configMap").present() else {
            errors.refuse_typed(source, "core.v1.NodeConfigSource", "exactly one reference subfield must be non-nil");
            continue;
        };
        errors.need_spelled(map.field("namespace"), names::dns_label);
        errors.need_spelled(map.field("name"), names::dns_subdomain);
        errors.need_spelled(map.field("kubeletConfigKey"), names::data_key);
    }
}

fn readiness(node: &Value) -> String {
    let ready = node["status"]["conditions"].items().iter().rfind(|condition| condition["type"] == "Ready");
    let word = ready.map_or("Unknown", |ready| if ready["status"] == "True" { "Ready" } else { "NotReady" });
    format!(
        "{word}{}",
        if node["spec"]["unschedulable"] == true {
            ",SchedulingDisabled"
        } else {
            ""
        }
    )
}

fn roles(node: &Value) -> String {
    let labels = &node["metadata"]["labels"];
    let by_key = labels.entries().filter_map(|(key, _)| key.strip_prefix("node-role.kubernetes.io/"));
    let roles: BTreeSet<_> =
        by_key.chain([labels["kubernetes.io/role"].text()]).filter(|role| !role.is_empty()).collect();
    joined(roles, "<none>")
}
