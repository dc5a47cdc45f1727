//! LimitRanger: a namespace's default resources for containers, and its bounds on containers, pods and claims.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_kinds::workloads::{pod_limits, pod_requests};
use keelson_model::{Quantity, ValueExt};
use keelson_storage::Entry;
use serde_json::{Value, json};

use crate::builtin::common::{Ruling, each_mut, summarize};

const LISTS: [(&str, &str); 2] = [("containers", "container"), ("initContainers", "init container")];

pub fn fill_defaults(ranges: &[Arc<Entry>], pod: &mut Value) {
    for range in ranges {
        let sides =
            [("requests", "defaultRequest", "request"), ("limits", "default", "limit")].map(|(side, key, word)| {
                let items = range.shared()["spec"]["limits"].items().iter().filter(|item| item["type"] == "Container");
                (side, items.flat_map(|item| item[key].entries()).collect::<BTreeMap<_, _>>(), word)
            });
        let mut notes = Vec::new();
        for (list, role) in LISTS {
            for container in each_mut(&mut pod["spec"], list) {
                for (side, defaults, word) in &sides {
                    let mut filled = Vec::new();
                    for (name, amount) in defaults {
                        if container["resources"][side][name].is_null() {
                            container["resources"][side].set(name, Value::clone(amount));
                            filled.push(name.as_str());
                        }
                    }
                    if !filled.is_empty() {
                        notes.push(format!("{} {word} for {role} {}", filled.join(", "), container["name"].text()));
                    }
                }
            }
        }
        if !notes.is_empty() {
            let note = format!("LimitRanger plugin set: {}", notes.join("; "));
            pod["metadata"]["annotations"].set("kubernetes.io/limit-ranger", note);
        }
    }
}

/// `kind` is `Pod` or `PersistentVolumeClaim`. The first range that is broken answers.
pub fn check(ranges: &[Arc<Entry>], kind: &str, object: &Value) -> Ruling {
    ranges.iter().try_for_each(|range| {
        let spec = &object["spec"];
        let mut faults = Vec::new();
        for item in range.shared()["spec"]["limits"].items() {
            match (kind, item["type"].text()) {
                ("Pod", "Container") => {
                    let containers = LISTS.iter().flat_map(|list| spec[list.0].items());
                    containers.for_each(|container| compare(item, &container["resources"], &mut faults));
                }
                ("Pod", "Pod") => compare(item, &totals(spec), &mut faults),
                ("PersistentVolumeClaim", "PersistentVolumeClaim") => compare(item, &spec["resources"], &mut faults),
                _ => {}
            }
        }
        summarize(faults)
    })
}

/// What a pod asks for as a whole. Its overhead, and what it was given before a resize, do not count here.
fn totals(spec: &Value) -> Value {
    let mut pod = json!({"spec": {"resources": spec["resources"]}});
    for (list, _) in LISTS {
        let needs = |each: &Value| json!({"resources": each["resources"], "restartPolicy": each["restartPolicy"]});
        pod["spec"][list] = spec[list].items().iter().map(needs).collect();
    }
    json!({"requests": Value::from_iter(pod_requests(&pod)), "limits": Value::from_iter(pod_limits(&pod))})
}

/// Holds `resources` against one item of a range. A claim has only requests.
fn compare(item: &Value, resources: &Value, faults: &mut Vec<String>) {
    let kind = item["type"].text();
    let amount = |side: &str, name: &str| resources[side].get(name).map(Quantity::of);
    let is_claim = kind == "PersistentVolumeClaim";
    for (key, word, beyond) in
        [("min", "minimum", std::cmp::Ordering::Less), ("max", "maximum", std::cmp::Ordering::Greater)]
    {
        for (name, bound) in item[key].entries() {
            let bound = Quantity::of(bound);
            let request = ("request", amount("requests", name));
            let limit = ("limit", amount("limits", name));
            // The first of them must be given.
            let sides = match key {
                _ if is_claim => &[request][..],
                "min" => &[request, limit],
                _ => &[limit, request],
            };
            let outside = sides
                .iter()
                .find_map(|(side, given)| Some((side, given.filter(|it| it.cmp(&bound) == beyond)?)));
            let fault = match (sides[0], outside) {
                ((side, None), _) => format!(".  No {side} is specified"),
                (_, Some((side, given))) => format!(", but {side} is {given}"),
                _ => continue,
            };
            faults.push(format!("{word} {name} usage per {kind} is {bound}{fault}"));
        }
    }
    for (name, ratio) in item["maxLimitRequestRatio"].entries().filter(|_| !is_claim) {
        let ratio = Quantity::of(ratio);
        let [request, limit] = ["requests", "limits"].map(|side| amount(side, name).unwrap_or_default());
        let fault = if request.is_zero() {
            "no request is specified or request is 0".to_owned()
        } else if limit.is_zero() {
            "no limit is specified or limit is 0".to_owned()
        } else if limit.times(1000) > request.times(ratio.thousandths()) {
            format!("provided ratio is {:.6}", limit.approximate() / request.approximate())
        } else {
            continue;
        };
        faults.push(format!("{name} max limit to request ratio per {kind} is {ratio}, but {fault}"));
    }
}
