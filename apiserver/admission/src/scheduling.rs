//! The plugins that tell the scheduler how urgent a pod is, and where it may run.

use std::sync::Arc;

use keelson_model::Fields;
use keelson_model::status::Result;
use keelson_registry::{Attempt, Derived, Entry, Resource};
use serde_json::{Value, json};

use crate::common::{push, refuse};

pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

pub struct Priorities {
    classes: Arc<Resource>,
    default: Derived<Option<Arc<Entry>>>,
}

impl Priorities {
    pub fn new(classes: Arc<Resource>) -> Self {
        Self { classes, default: Derived::default() }
    }

    /// Gives a new pod the values of its class, and keeps them through updates.
    pub async fn assign(&self, attempt: &Attempt<'_>, pod: &mut Value) -> Result<()> {
        if let Some(old) = attempt.old {
            ["priority", "preemptionPolicy"].into_iter().for_each(|key| pod["spec"].or_set(key, old["spec"][key].clone()));
            return Ok(());
        }
        let spec = &Value::get(pod, "spec").unwrap_or(&Value::Null);
        let class = match spec["priorityClassName"].text() {
            "" => self.default_class(),
            name => {
                let missing = || refuse(attempt, pod, format!("no PriorityClass with name {name} was found"));
                Some(self.classes.find("", name).await?.ok_or_else(missing)?)
            }
        };
        let values = class.as_deref().map_or(&Value::Null, Entry::shared);
        let priority = values["value"].number();
        let policy = values["preemptionPolicy"].as_str().unwrap_or("PreemptLowerPriority");
        let conflict = |what: &str, given: &dyn ToString, computed: &dyn ToString| {
            let (given, computed) = (given.to_string(), computed.to_string());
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
            && let Some(default) = self.default_class()
            && (attempt.old.is_none() || default.name() != attempt.name)
        {
            let why = format!("PriorityClass {} is already marked as default. Only one default can exist", default.name());
            return Err(refuse(attempt, class, why));
        }
        Ok(())
    }

    /// A race can leave several. The lowest then counts.
    fn default_class(&self) -> Option<Arc<Entry>> {
        let find = |_: Option<&_>| {
            let marked = self.classes.all_cached("").into_iter().filter(|class| class.shared()["globalDefault"] == true);
            marked.min_by_key(|class| class.shared()["value"].number())
        };
        Option::clone(&self.default.get(&[&self.classes], find))
    }
}

/// DefaultTolerationSeconds: a pod stays for a while on a node that is not ready, or cannot be reached.
pub fn tolerate_outages(seconds: [i64; 2], pod: &mut Value) {
    let tolerations = &mut pod["spec"]["tolerations"];
    for (key, seconds) in [NOT_READY, UNREACHABLE].into_iter().zip(seconds) {
        let covers =
            |each: &Value| [key, ""].contains(&each["key"].text()) && matches!(each["effect"].text(), "NoExecute" | "");
        if !tolerations.items().iter().any(covers) {
            let toleration = json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
            push(tolerations, toleration);
        }
    }
}
