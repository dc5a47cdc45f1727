//! The plugins that tell the scheduler how urgent a pod is, and where it may run.

use std::sync::Arc;

use keelson_model::status::Result;
use keelson_model::{Quantity, ValueExt};
use keelson_registry::Attempt;
use keelson_storage::{CacheView, Entry, Resource};
use serde_json::{Value, json};

use crate::builtin::common::{Ruling, content, push, recent, refuse, require, stored};

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

pub struct Priorities {
    classes: Arc<Resource>,
    default: CacheView<Result<Option<Arc<Entry>>>>,
}

impl Priorities {
    pub fn new(classes: Arc<Resource>) -> Self {
        Self { classes, default: CacheView::default() }
    }

    /// Gives a new pod the values of its class, and keeps them through updates.
    pub async fn assign(&self, attempt: &Attempt<'_>, pod: &mut Value) -> Result<()> {
        if let Some(old) = attempt.old {
            ["priority", "preemptionPolicy"]
                .into_iter()
                .for_each(|key| pod["spec"].set_default(key, old["spec"][key].clone()));
            return Ok(());
        }
        let spec = &pod["spec"];
        let class = match spec["priorityClassName"].text() {
            "" => self.default_class().await?,
            name => {
                let missing = || refuse(attempt, pod, format!("no PriorityClass with name {name} was found"));
                Some(recent(&self.classes, "", name).await?.ok_or_else(missing)?)
            }
        };
        let values = content(&class);
        let priority = values["value"].number();
        let policy = values["preemptionPolicy"].as_str().unwrap_or("PreemptLowerPriority");
        let conflict = |what: &str, given: &dyn ToString, computed: &dyn ToString| {
            let given = given.to_string();
            let computed = computed.to_string();
            let why = format!(
                "the {what} ({given}) must not be provided in pod spec; priority admission controller computed \
                 {computed} from the given PriorityClass name"
            );
            Err(refuse(attempt, pod, why))
        };
        if let Some(given) = spec["priority"].as_i64().filter(|given| *given != priority) {
            return conflict("integer value of priority", &given, &priority);
        } else if let Some(given) = spec["preemptionPolicy"].as_str().filter(|given| *given != policy) {
            return conflict("string value of PreemptionPolicy", &given, &policy);
        }
        let spec = &mut pod["spec"];
        spec.set("priorityClassName", class.as_deref().map(Entry::name));
        spec.set("priority", priority);
        spec.set("preemptionPolicy", policy);
        Ok(())
    }

    pub async fn check_class(&self, attempt: &Attempt<'_>, class: &Value) -> Result<()> {
        if class["globalDefault"] == true
            && let Some(default) = self.default_class().await?
            && (attempt.old.is_none() || default.name() != attempt.name)
        {
            let why =
                format!("PriorityClass {} is already marked as default. Only one default can exist", default.name());
            return Err(refuse(attempt, class, why));
        }
        Ok(())
    }

    /// A race can leave several. The lowest then counts.
    async fn default_class(&self) -> Result<Option<Arc<Entry>>> {
        self.classes.catch_up().await;
        let find = |_: Option<&_>| {
            let marked =
                self.classes.all_cached("")?.into_iter().filter(|class| class.shared()["globalDefault"] == true);
            Ok(marked.min_by_key(|class| class.shared()["value"].number()))
        };
        Result::clone(&self.default.get(&[&self.classes], find))
    }
}

/// DefaultTolerationSeconds: a pod stays for a while on a node that is not ready, or cannot be reached.
pub fn tolerate_outages(seconds: [i64; 2], pod: &mut Value) {
    let tolerations = &mut pod["spec"]["tolerations"];
    for (key, seconds) in [NOT_READY, UNREACHABLE].into_iter().zip(seconds) {
        let covers =
            |each: &Value| [key, ""].contains(&each["key"].text()) && matches!(each["effect"].text(), "NoExecute" | "");
        if !tolerations.items().iter().any(covers) {
            let toleration =
                json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
            push(tolerations, toleration);
        }
    }
}

/// TaintNodesByCondition: nothing is scheduled to a new node until a controller has seen that it is ready.
pub fn taint_new_node(node: &mut Value) {
    let taints = &mut node["spec"]["taints"];
    if !taints.items().iter().any(|taint| taint["key"] == NOT_READY && taint["effect"] == "NoSchedule") {
        push(taints, json!({"key": NOT_READY, "effect": "NoSchedule"}));
    }
}

/// RuntimeClass: a new pod gets the overhead, node selector and tolerations of its class.
pub async fn apply_runtime_class(attempt: &Attempt<'_>, pod: &mut Value) -> Result<()> {
    let entry = runtime_class(attempt, pod).await?;
    let overhead = &content(&entry)["overhead"];
    let scheduling = &content(&entry)["scheduling"];
    if !overhead.is_null() {
        if !pod["spec"]["overhead"].is_null() {
            same_overhead(overhead, pod).map_err(|why| refuse(attempt, pod, why))?;
        }
        pod["spec"].set("overhead", overhead["podFixed"].clone());
    }
    for (key, wanted) in scheduling["nodeSelector"].entries() {
        if let Some(own) = pod["spec"]["nodeSelector"][key].as_str().filter(|own| wanted != own) {
            let wanted = wanted.text();
            let why = format!(
                "conflict: runtimeClass.scheduling.nodeSelector[{key}] = {wanted}; pod.spec.nodeSelector[{key}] = {own}"
            );
            return Err(refuse(attempt, pod, why));
        }
        pod["spec"]["nodeSelector"].set(key, wanted.clone());
    }
    if !scheduling.is_null() {
        let all = [pod["spec"]["tolerations"].items(), scheduling["tolerations"].items()].concat();
        pod["spec"].set("tolerations", Some(widest(&all)).filter(|kept| !kept.is_empty()));
    }
    Ok(())
}

pub async fn check_overhead(attempt: &Attempt<'_>, pod: &Value) -> Result<()> {
    let ruling = match &content(&runtime_class(attempt, pod).await?)["overhead"] {
        Value::Null if pod["spec"]["overhead"].is_null() => Ok(()),
        Value::Null => Err("pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead".into()),
        overhead => same_overhead(overhead, pod),
    };
    ruling.map_err(|why| refuse(attempt, pod, why))
}

async fn runtime_class(attempt: &Attempt<'_>, pod: &Value) -> Result<Option<Arc<Entry>>> {
    let Some(name) = pod["spec"]["runtimeClassName"].as_str() else {
        return Ok(None);
    };
    let class = recent(&*stored(attempt.catalog(), "node.k8s.io/v1", "runtimeclasses")?, "", name).await?;
    class
        .map(Some)
        .ok_or_else(|| refuse(attempt, pod, format!("pod rejected: RuntimeClass {name:?} not found")))
}

fn same_overhead(overhead: &Value, pod: &Value) -> Ruling {
    let [wanted, own] = [&overhead["podFixed"], &pod["spec"]["overhead"]]
        .map(|list| list.entries().map(|(name, amount)| (name, Quantity::of(amount))));
    require(wanted.eq(own), "pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead")
}

/// Leaves out each toleration that another one includes. Of a list too long to compare in pairs, only repeats go.
fn widest(tolerations: &[Value]) -> Vec<Value> {
    const MAX_COMPARED: usize = 200;
    if tolerations.len() > MAX_COMPARED {
        let mut seen = std::collections::HashSet::new();
        return tolerations.iter().filter(|each| seen.insert(*each)).cloned().collect();
    }
    let includes = |wide: &Value, narrow: &Value| {
        let any_value = wide["operator"] == "Exists";
        let limit = wide["tolerationSeconds"].as_i64();
        let outlasts = |limit| narrow["tolerationSeconds"].as_i64().is_some_and(|seconds| seconds <= limit);
        (wide["key"] == narrow["key"] || any_value && wide["key"].is_null())
            && (wide["effect"] == narrow["effect"] || wide["effect"].is_null())
            && (wide["effect"] != "NoExecute" || limit.is_none_or(outlasts))
            && (any_value || narrow["operator"] == "Equal" && wide["value"] == narrow["value"])
    };
    // Only tolerations of the same key, or of every key, can include one.
    let mut by_key = std::collections::HashMap::<_, Vec<_>>::new();
    tolerations
        .iter()
        .enumerate()
        .for_each(|each| by_key.entry(each.1["key"].text()).or_default().push(each));
    let mut kept = vec![false; tolerations.len()];
    for (index, own) in tolerations.iter().enumerate() {
        let mut rivals = [own["key"].text(), ""].into_iter().filter_map(|key| by_key.get(key)).flatten();
        let covered = rivals.any(|&(at, other)| match other == own {
            true => kept[at],
            false => (kept[at] || at > index) && includes(other, own),
        });
        kept[index] = !covered;
    }
    tolerations.iter().zip(kept).filter(|each| each.1).map(|each| each.0.clone()).collect()
}
