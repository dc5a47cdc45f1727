//! The four fields that must agree about a Service's addresses: `clusterIP`, `clusterIPs`, `ipFamilies` and
//! `ipFamilyPolicy`.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::is_external_name;
use crate::common::FieldRef;
use crate::network::{family, ip, parse_ip, texts};
use crate::rules::Rules;

const FAMILIES: &[&str] = &["IPv4", "IPv6"];
const POLICY: &str = "spec.ipFamilyPolicy";

pub fn validate(spec: FieldRef, errors: &mut FieldErrors) {
    let addresses = spec.field("clusterIPs");
    let families = spec.field("ipFamilies");
    let all = addresses.items();
    match (spec["clusterIP"].as_str(), all.first()) {
        (Some(_), None) => errors.required(addresses, ""),
        (Some(primary), Some(first)) if first != primary => {
            errors.invalid(addresses, all, "first value must match `clusterIP`");
        }
        (None, Some(_)) => errors.invalid(addresses, all, "must be empty when `clusterIP` is not specified"),
        _ => {}
    }
    let mut seen = std::collections::HashSet::new();
    for family in families.elements() {
        errors.choice_if_set(family, FAMILIES);
        if !seen.insert(family.value) {
            errors.duplicate(family, family.text());
        }
    }
    errors.choice_if_set(spec.field("ipFamilyPolicy"), &["PreferDualStack", "RequireDualStack", "SingleStack"]);
    let headless = addresses[0] == "None";
    if headless && all.len() > 1 {
        errors.invalid(addresses, all, "'None' must be the first and only value");
    }
    addresses
        .elements()
        .skip(headless.into())
        .for_each(|address| errors.check(address, address.text(), ip));
    if all.len() > 2 {
        errors.invalid(addresses, all, "may only hold up to 2 values");
    }
    let Some(actual) = texts(&addresses).map(|text| parse_ip(text).map(family)).collect::<Option<Vec<_>>>() else {
        return;
    };
    if actual.len() > 1 && actual.iter().all(|family| *family == actual[0]) {
        errors.invalid(addresses, all, "may specify no more than one IP for each IP family");
    }
    for (index, ((address, actual), wanted)) in addresses.elements().zip(actual).zip(texts(&families)).enumerate() {
        if wanted != actual && FAMILIES.contains(&wanted) {
            errors.invalid(
                address,
                address.text(),
                format!("expected an {wanted} value as indicated by `ipFamilies[{index}]`"),
            );
        }
    }
}

/// Fills `ipFamilyPolicy` and `ipFamilies`, on a cluster that has the families `served`, its primary one first.
/// If it adds no cause, every address in `clusterIPs` is well formed and has its family.
pub fn init_ip_families(spec: &mut Value, old: Option<&Value>, served: &[&'static str], errors: &mut FieldErrors) {
    // A Service that only prefers two families does not follow the cluster from one to two, or back, unasked.
    let untouched = |old: &Value| {
        old["ipFamilyPolicy"] == "PreferDualStack"
            && ["type", "ipFamilyPolicy", "clusterIPs", "ipFamilies"]
                .iter()
                .all(|field| spec[field] == old[field])
    };
    if is_external_name(spec) || old.is_some_and(untouched) {
        return;
    }
    // With no address and no selector, nothing depends on what the cluster has.
    let unbound = spec["clusterIP"] == "None" && spec["selector"].is_null();
    let inherited = old.and_then(|old| old["ipFamilyPolicy"].as_str());
    spec.set_default("ipFamilyPolicy", inherited.unwrap_or(if unbound { "RequireDualStack" } else { "SingleStack" }));
    validate(FieldRef::new(spec, "spec"), errors);
    if !errors.is_empty() {
        return;
    }
    let policy = spec["ipFamilyPolicy"].text().to_owned();
    for field in ["clusterIPs", "ipFamilies"] {
        fit_to_policy(field, spec, old.map_or(&Value::Null, |old| &old[field]), &policy, errors);
    }
    let mut families: Vec<_> = texts(&spec["ipFamilies"]).map(str::to_owned).collect();
    let implied = texts(&spec["clusterIPs"]).filter_map(parse_ip).map(family).enumerate().skip(families.len());
    for (index, family) in implied {
        if !served.contains(&family) {
            let why = format!("{family} is not configured on this cluster");
            errors.invalid(format_args!("spec.clusterIPs[{index}]"), spec["clusterIPs"].clone(), &why);
        }
        families.push(family.to_owned());
    }
    if errors.is_empty() && !unbound {
        if policy == "RequireDualStack" && served.len() < 2 {
            errors.invalid(POLICY, &*policy, "this cluster is not configured for dual-stack services");
        }
        for (index, family) in families.iter().enumerate().filter(|(_, family)| !served.contains(&family.as_str())) {
            errors.invalid(format_args!("spec.ipFamilies[{index}]"), &**family, "not configured on this cluster");
        }
    }
    if families.is_empty() {
        families.extend(served.first().map(|&primary| primary.to_owned()));
    }
    if policy != "SingleStack" && families.len() == 1 && (unbound || served.len() == 2) {
        families.push(if families[0] == "IPv4" { "IPv6" } else { "IPv4" }.to_owned());
    }
    spec.set("ipFamilies", families);
}

/// Only the policy takes a Service from two families to one. A list that was left alone follows it.
fn fit_to_policy(field: &str, spec: &mut Value, before: &Value, policy: &str, errors: &mut FieldErrors) {
    let Some(Value::Array(list)) = spec.get_mut(field) else { return };
    let (singular, plural) = if field == "clusterIPs" {
        ("cluster IP", "cluster IPs")
    } else {
        ("IP family", "IP families")
    };
    if policy != "SingleStack" {
        if list.len() < before.items().len() {
            errors.invalid(POLICY, policy, format_args!("must be 'SingleStack' to release the secondary {singular}"));
        }
    } else if list == before.items() {
        list.truncate(1);
    } else if list.len() == 2 {
        errors.invalid(
            POLICY,
            policy,
            format_args!("must be 'RequireDualStack' or 'PreferDualStack' when multiple {plural} are specified"),
        );
    }
}
