//! PriorityClasses. The values above a billion are reserved for two system classes, which cannot be deleted.

use keelson_model::ValueExt;
use keelson_model::names::Check;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::FieldChecks;
use crate::{Change, Strategy, metadata};

const MAX_USER_PRIORITY: i64 = 1_000_000_000;

/// A PriorityClass that the server creates.
#[derive(Clone, Copy)]
pub struct SystemPriorityClass {
    /// Begins with `system-`, a prefix that no other class may have.
    pub name: &'static str,
    /// The priority, which is above any that a user's class may have.
    pub value: i64,
    /// The text for people in the object's `description`.
    pub description: &'static str,
}

/// The classes that every cluster has.
pub const SYSTEM_PRIORITY_CLASSES: [SystemPriorityClass; 2] = [
    SystemPriorityClass {
        name: "system-node-critical",
        value: 2_000_001_000,
        description: "For system pods that must stay on their node.",
    },
    SystemPriorityClass {
        name: "system-cluster-critical",
        value: 2_000_000_000,
        description: "For system pods that must run somewhere in the cluster.",
    },
];

pub struct PriorityClass;

impl Strategy for PriorityClass {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn set_defaults(&self, object: &mut Value) {
        object.set_default("preemptionPolicy", "PreemptLowerPriority");
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        // The generation starts at 1, and no update raises it.
        common::update_generation(object, change, |_, _| false);
    }

    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let name = object["metadata"]["name"].text();
        let value = object["value"].number();
        let policy = FieldRef::new(&object["preemptionPolicy"], "preemptionPolicy");
        if let Some(old) = old {
            if value != old["value"].number() {
                errors.forbidden("value", "may not be changed in an update.");
            }
            return errors.immutable(policy, &policy, &old["preemptionPolicy"]);
        }
        if !name.starts_with("system-") {
            if value > MAX_USER_PRIORITY {
                let detail = format!("maximum allowed value of a user defined priority is {MAX_USER_PRIORITY}");
                errors.forbidden("value", detail);
            }
        } else if let Err(detail) = check_system_class(object) {
            let reserved = "priority class names with 'system-' prefix are reserved for system use only";
            errors.forbidden("metadata.name", format_args!("{reserved}. error: {detail}"));
        }
        errors.require_one_of(policy, &["PreemptLowerPriority", "Never"]);
    }

    fn check_delete(&self, object: &Value) -> Result<(), &'static str> {
        if SYSTEM_PRIORITY_CLASSES.iter().any(|class| object["metadata"]["name"] == class.name) {
            return Err("this is a system priority class and cannot be deleted");
        }
        Ok(())
    }

    fn columns(&self) -> Vec<Column> {
        let is_default = |class: &Value| class["globalDefault"] == true;
        vec![
            Column::name(),
            Column::new("Value", "The priority of its pods.", |class| class["value"].number()).of_type("integer"),
            Column::new("Global-Default", "Whether pods that name no class get it.", is_default).of_type("boolean"),
            Column::age(),
            Column::text("PreemptionPolicy", "Whether its pods push out lesser ones.", "preemptionPolicy", ""),
        ]
    }
}

/// A class whose name begins with `system-` must be one of [`SYSTEM_PRIORITY_CLASSES`], with its value.
fn check_system_class(class: &Value) -> Check {
    let name = class["metadata"]["name"].text();
    let Some(known) = SYSTEM_PRIORITY_CLASSES.iter().find(|known| known.name == name) else {
        return Err(format!("{name} is not a known system priority class").into());
    };
    if class["value"] != known.value {
        return Err(format!("value of {name} PriorityClass must be {}", known.value).into());
    }
    if class["globalDefault"] == true {
        return Err(format!("globalDefault of {name} PriorityClass must be false").into());
    }
    Ok(())
}
