//! LimitRanger applies a namespace's LimitRanges: default resources for containers, and bounds on containers, pods and
//! claims.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_kinds::workloads::{pod_limits, pod_requests};
use keelson_model::{Quantity, ValueExt};
use keelson_storage::Entry;
use serde_json::{Value, json};

use super::objects::items_mut;
use super::{Result, forbid_if_any};

/// The lists of containers that LimitRanges apply to, each with what messages call its items.
const CONTAINER_LISTS: [(&str, &str); 2] = [("containers", "container"), ("initContainers", "init container")];

/// One of the two amounts that can be stated for a resource.
#[derive(Clone, Copy)]
enum Side {
    Request,
    Limit,
}

impl Side {
    /// The field of a `resources` object.
    fn field(self) -> &'static str {
        match self {
            Self::Request => "requests",
            Self::Limit => "limits",
        }
    }

    /// The field of a LimitRange's item that has the defaults.
    fn default_field(self) -> &'static str {
        match self {
            Self::Request => "defaultRequest",
            Self::Limit => "default",
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Limit => "limit",
        }
    }

    fn amount(self, resources: &Value, name: &str) -> Option<Quantity> {
        resources[self.field()].get(name).map(Quantity::of)
    }
}

fn items_of(range: &Entry) -> &[Value] {
    range.shared()["spec"]["limits"].items()
}

/// Fills in the requests and limits that containers leave out, and records that in an annotation.
pub fn fill_defaults(ranges: &[Arc<Entry>], pod: &mut Value) {
    for range in ranges {
        let defaults = [Side::Request, Side::Limit].map(|side| (side, container_defaults(range, side)));
        let mut notes = Vec::new();
        for (list, noun) in CONTAINER_LISTS {
            for container in items_mut(&mut pod["spec"], list) {
                for (side, amounts) in &defaults {
                    let filled = fill_missing(container, *side, amounts).join(", ");
                    if !filled.is_empty() {
                        notes.push(format!("{filled} {} for {noun} {}", side.noun(), container["name"].text()));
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

/// A range's default amounts by resource. If several items have a default for a resource, the last counts.
fn container_defaults(range: &Entry, side: Side) -> BTreeMap<&String, &Value> {
    let for_containers = items_of(range).iter().filter(|item| item["type"] == "Container");
    for_containers.flat_map(|item| item[side.default_field()].entries()).collect()
}

/// Returns the names of the resources that were filled in.
fn fill_missing<'a>(container: &mut Value, side: Side, defaults: &BTreeMap<&'a String, &Value>) -> Vec<&'a str> {
    let mut filled = Vec::new();
    for (&name, &amount) in defaults {
        if container["resources"][side.field()][name].is_null() {
            container["resources"][side.field()].set(name, amount.clone());
            filled.push(name.as_str());
        }
    }
    filled
}

/// Reports all violations of the first range that the pod violates.
pub fn validate_pod(ranges: &[Arc<Entry>], pod: &Value) -> Result {
    let spec = &pod["spec"];
    for range in ranges {
        let mut violations = Vec::new();
        for item in items_of(range) {
            match item["type"].text() {
                "Container" => {
                    for container in CONTAINER_LISTS.iter().flat_map(|(list, _)| spec[list].items()) {
                        check_compute_resources(item, &container["resources"], &mut violations);
                    }
                }
                "Pod" => check_compute_resources(item, &pod_totals(spec), &mut violations),
                _ => {}
            }
        }
        forbid_if_any(&violations)?;
    }
    Ok(())
}

/// The same for a PersistentVolumeClaim, of which only the requests count.
pub fn validate_claim(ranges: &[Arc<Entry>], claim: &Value) -> Result {
    let resources = &claim["spec"]["resources"];
    for range in ranges {
        let mut violations = Vec::new();
        for item in items_of(range).iter().filter(|item| item["type"] == "PersistentVolumeClaim") {
            check_bound(item, Bound::Min, &[Side::Request], resources, &mut violations);
            check_bound(item, Bound::Max, &[Side::Request], resources, &mut violations);
        }
        forbid_if_any(&violations)?;
    }
    Ok(())
}

/// What a pod asks for as a whole. Its overhead, and what it was given before a resize, do not count here.
fn pod_totals(spec: &Value) -> Value {
    let relevant_part =
        |container: &Value| json!({"resources": container["resources"], "restartPolicy": container["restartPolicy"]});
    let mut pod = json!({"spec": {"resources": spec["resources"]}});
    for (list, _) in CONTAINER_LISTS {
        pod["spec"][list] = spec[list].items().iter().map(relevant_part).collect();
    }
    json!({"requests": Value::from_iter(pod_requests(&pod)), "limits": Value::from_iter(pod_limits(&pod))})
}

fn check_compute_resources(item: &Value, resources: &Value, violations: &mut Vec<String>) {
    check_bound(item, Bound::Min, &[Side::Request, Side::Limit], resources, violations);
    check_bound(item, Bound::Max, &[Side::Limit, Side::Request], resources, violations);
    check_ratios(item, resources, violations);
}

#[derive(Clone, Copy)]
enum Bound {
    Min,
    Max,
}

/// Checks `resources` against the minimums or the maximums of one item. The first of `sides` must be stated, and the
/// other is checked only if it is.
fn check_bound(item: &Value, bound: Bound, sides: &[Side], resources: &Value, violations: &mut Vec<String>) {
    let (field, adjective) = match bound {
        Bound::Min => ("min", "minimum"),
        Bound::Max => ("max", "maximum"),
    };
    let required_side = sides[0];
    for (name, allowed) in item[field].entries() {
        let allowed = Quantity::of(allowed);
        let rule = || format!("{adjective} {name} usage per {} is {allowed}", item["type"].text());
        if required_side.amount(resources, name).is_none() {
            violations.push(format!("{}.  No {} is specified", rule(), required_side.noun()));
            continue;
        }
        for side in sides {
            let Some(amount) = side.amount(resources, name) else { continue };
            let is_outside = match bound {
                Bound::Min => amount < allowed,
                Bound::Max => amount > allowed,
            };
            if is_outside {
                violations.push(format!("{}, but {} is {amount}", rule(), side.noun()));
                break;
            }
        }
    }
}

fn check_ratios(item: &Value, resources: &Value, violations: &mut Vec<String>) {
    for (name, max_ratio) in item["maxLimitRequestRatio"].entries() {
        let max_ratio = Quantity::of(max_ratio);
        let request = Side::Request.amount(resources, name).unwrap_or_default();
        let limit = Side::Limit.amount(resources, name).unwrap_or_default();
        let problem = if request.is_zero() {
            "no request is specified or request is 0".to_owned()
        } else if limit.is_zero() {
            "no limit is specified or limit is 0".to_owned()
        } else if limit.times(1000) > request.times(max_ratio.thousandths()) {
            format!("provided ratio is {:.6}", limit.approximate() / request.approximate())
        } else {
            continue;
        };
        let kind = item["type"].text();
        violations.push(format!("{name} max limit to request ratio per {kind} is {max_ratio}, but {problem}"));
    }
}
