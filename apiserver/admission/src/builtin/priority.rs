//! Priority copies the values of a pod's PriorityClass into the pod, and keeps a second class from becoming the
//! default.

use std::fmt::Display;
use std::sync::Arc;

use keelson_model::{ValueExt, status};
use keelson_registry::Attempt;
use keelson_storage::{CacheView, Entry, Resource};
use serde_json::Value;

use super::{Result, forbid, lookup};

pub struct Priority {
    classes: Arc<Resource>,
    /// The class with `globalDefault`, if there is one. It is an error if some class cannot be decoded.
    default_class: CacheView<status::Result<Option<Arc<Entry>>>>,
}

impl Priority {
    pub fn new(classes: Arc<Resource>) -> Self {
        Self { classes, default_class: CacheView::default() }
    }

    /// Gives a new pod the values of its class. An update that leaves them out keeps the stored ones.
    pub async fn mutate_pod(&self, attempt: &Attempt<'_>, pod: &mut Value) -> Result {
        let spec = &mut pod["spec"];
        if let Some(old) = attempt.old {
            for field in ["priority", "preemptionPolicy"] {
                spec.set_default(field, old["spec"][field].clone());
            }
            return Ok(());
        }

        let entry = self.class_named(spec["priorityClassName"].text()).await?;
        let class = lookup::object_or_null(&entry);
        let priority = class["value"].number();
        let policy = class["preemptionPolicy"].as_str().unwrap_or("PreemptLowerPriority");
        if let Some(given) = spec["priority"].as_i64()
            && given != priority
        {
            return forbid_mismatch("integer value of priority", given, priority);
        }
        if let Some(given) = spec["preemptionPolicy"].as_str()
            && given != policy
        {
            return forbid_mismatch("string value of PreemptionPolicy", given, policy);
        }
        spec.set("priorityClassName", entry.as_deref().map(Entry::name));
        spec.set("priority", priority);
        spec.set("preemptionPolicy", policy);
        Ok(())
    }

    pub async fn validate_class(&self, attempt: &Attempt<'_>, class: &Value) -> Result {
        if class["globalDefault"] != true {
            return Ok(());
        }
        let Some(default) = self.default_class().await? else { return Ok(()) };
        let updates_the_default = attempt.old.is_some() && default.name() == attempt.name;
        if updates_the_default {
            return Ok(());
        }
        forbid(format!("PriorityClass {} is already marked as default. Only one default can exist", default.name()))
    }

    /// An empty `name` stands for the default class, which need not exist.
    async fn class_named(&self, name: &str) -> Result<Option<Arc<Entry>>> {
        if name.is_empty() {
            return Ok(self.default_class().await?);
        }
        match lookup::find_fresh(&self.classes, "", name).await? {
            Some(class) => Ok(Some(class)),
            None => forbid(format!("no PriorityClass with name {name} was found")),
        }
    }

    /// A race can leave several defaults. The one with the lowest priority then counts.
    async fn default_class(&self) -> status::Result<Option<Arc<Entry>>> {
        self.classes.catch_up().await;
        let default = self.default_class.get(&[&self.classes], |_| {
            let classes = self.classes.all_cached("")?.into_iter();
            let defaults = classes.filter(|class| class.shared()["globalDefault"] == true);
            Ok(defaults.min_by_key(|class| class.shared()["value"].number()))
        });
        (*default).clone()
    }
}

fn forbid_mismatch(what: &str, given: impl Display, computed: impl Display) -> Result {
    forbid(format!(
        "the {what} ({given}) must not be provided in pod spec; priority admission controller computed {computed} from \
         the given PriorityClass name"
    ))
}
