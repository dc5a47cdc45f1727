//! The four fields that must agree about a Service's addresses: `clusterIP`, `clusterIPs`, `ipFamilies` and
//! `ipFamilyPolicy`.

use std::collections::HashSet;

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::is_external_name;
use crate::common::FieldRef;
use crate::fields::strings;
use crate::network::{check_ip, family, parse_ip};
use crate::rules::FieldChecks;

const FAMILIES: &[&str] = &["IPv4", "IPv6"];
const POLICY_PATH: &str = "spec.ipFamilyPolicy";

/// Validates the four fields against each other, without regard to the cluster's ranges.
pub fn validate(spec: FieldRef, errors: &mut FieldErrors) {
    let addresses = spec.field("clusterIPs");
    let families = spec.field("ipFamilies");
    let items = addresses.items();
    match (spec["clusterIP"].as_str(), items.first()) {
        (Some(_), None) => errors.required(addresses, ""),
        (Some(primary), Some(first)) if first != primary => {
            errors.invalid(addresses, items, "first value must match `clusterIP`");
        }
        (None, Some(_)) => errors.invalid(addresses, items, "must be empty when `clusterIP` is not specified"),
        _ => {}
    }
    let mut seen = HashSet::new();
    for family in families.elements() {
        errors.one_of_if_set(family, FAMILIES);
        if !seen.insert(family.value) {
            errors.duplicate(family, family.text());
        }
    }
    errors.one_of_if_set(spec.field("ipFamilyPolicy"), &["PreferDualStack", "RequireDualStack", "SingleStack"]);
    let is_headless = addresses[0] == "None";
    if is_headless && items.len() > 1 {
        errors.invalid(addresses, items, "'None' must be the first and only value");
    }
    for address in addresses.elements().skip(usize::from(is_headless)) {
        errors.check_string(address, check_ip);
    }
    if items.len() > 2 {
        errors.invalid(addresses, items, "may only hold up to 2 values");
    }
    validate_address_families(addresses, &families, errors);
}

/// The addresses must be of different families, and of those that `ipFamilies` lists in the same positions.
fn validate_address_families(addresses: FieldRef, declared_families: &Value, errors: &mut FieldErrors) {
    let actual_families: Option<Vec<_>> = strings(&addresses).map(|text| parse_ip(text).map(family)).collect();
    // A malformed address has been reported already, and `None` has no family.
    let Some(actual_families) = actual_families else { return };
    if actual_families.len() > 1 && actual_families.iter().all(|family| *family == actual_families[0]) {
        errors.invalid(addresses, addresses.items(), "may specify no more than one IP for each IP family");
    }
    for (index, address) in addresses.elements().enumerate() {
        let declared = declared_families[index].text();
        if declared != actual_families[index] && FAMILIES.contains(&declared) {
            let detail = format!("expected an {declared} value as indicated by `ipFamilies[{index}]`");
            errors.invalid_string(address, detail);
        }
    }
}

/// Fills in `ipFamilyPolicy` and `ipFamilies`. `served` are the cluster's IP families, with the primary one first, and
/// `old` is the stored spec on an update.
///
/// If it adds no error, every address in `clusterIPs` is well formed and has its entry in `ipFamilies`.
pub fn init_ip_families(spec: &mut Value, old: Option<&Value>, served: &[&'static str], errors: &mut FieldErrors) {
    // A PreferDualStack Service keeps its families when the cluster gains or loses one, until its client changes them.
    let is_unchanged_preference = |old: &Value| {
        old["ipFamilyPolicy"] == "PreferDualStack"
            && ["type", "ipFamilyPolicy", "clusterIPs", "ipFamilies"]
                .iter()
                .all(|field| spec[field] == old[field])
    };
    if is_external_name(spec) || old.is_some_and(is_unchanged_preference) {
        return;
    }
    // A headless Service with no selector does not depend on which families the cluster has.
    let is_selectorless_headless = spec["clusterIP"] == "None" && spec["selector"].is_null();
    let inherited = old.and_then(|old| old["ipFamilyPolicy"].as_str());
    let default_policy = if is_selectorless_headless {
        "RequireDualStack"
    } else {
        "SingleStack"
    };
    spec.set_default("ipFamilyPolicy", inherited.unwrap_or(default_policy));
    validate(FieldRef::new(spec, "spec"), errors);
    if !errors.is_empty() {
        return;
    }

    let policy = spec["ipFamilyPolicy"].text().to_owned();
    for field in ["clusterIPs", "ipFamilies"] {
        fit_to_policy(field, spec, old.map_or(&Value::Null, |old| &old[field]), &policy, errors);
    }

    // An address with no entry in `ipFamilies` implies one.
    let mut families: Vec<_> = strings(&spec["ipFamilies"]).map(str::to_owned).collect();
    let implied = strings(&spec["clusterIPs"]).filter_map(parse_ip).map(family).enumerate().skip(families.len());
    for (index, family) in implied {
        if !served.contains(&family) {
            let detail = format!("{family} is not configured on this cluster");
            errors.invalid(format_args!("spec.clusterIPs[{index}]"), spec["clusterIPs"].clone(), detail);
        }
        families.push(family.to_owned());
    }
    if errors.is_empty() && !is_selectorless_headless {
        if policy == "RequireDualStack" && served.len() < 2 {
            errors.invalid(POLICY_PATH, &*policy, "this cluster is not configured for dual-stack services");
        }
        for (index, family) in families.iter().enumerate() {
            if !served.contains(&family.as_str()) {
                let detail = "not configured on this cluster";
                errors.invalid(format_args!("spec.ipFamilies[{index}]"), family.as_str(), detail);
            }
        }
    }

    // What is still missing comes from the cluster.
    if families.is_empty() {
        families.extend(served.first().map(|&primary| primary.to_owned()));
    }
    if policy != "SingleStack" && families.len() == 1 && (is_selectorless_headless || served.len() == 2) {
        let other_family = if families[0] == "IPv4" { "IPv6" } else { "IPv4" };
        families.push(other_family.to_owned());
    }
    spec.set("ipFamilies", families);
}

/// Only a change to `SingleStack` takes a Service from two families to one. If the client left the list `field`
/// unchanged, it is shortened to match.
fn fit_to_policy(field: &str, spec: &mut Value, old_list: &Value, policy: &str, errors: &mut FieldErrors) {
    let Some(Value::Array(list)) = spec.get_mut(field) else { return };
    let (singular, plural) = if field == "clusterIPs" {
        ("cluster IP", "cluster IPs")
    } else {
        ("IP family", "IP families")
    };
    if policy != "SingleStack" {
        if list.len() < old_list.items().len() {
            let detail = format_args!("must be 'SingleStack' to release the secondary {singular}");
            errors.invalid(POLICY_PATH, policy, detail);
        }
    } else if list == old_list.items() {
        list.truncate(1);
    } else if list.len() == 2 {
        let detail =
            format_args!("must be 'RequireDualStack' or 'PreferDualStack' when multiple {plural} are specified");
        errors.invalid(POLICY_PATH, policy, detail);
    }
}
