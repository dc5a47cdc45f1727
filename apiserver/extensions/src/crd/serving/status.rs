//! What a definition's status should be: which of its names are free, and its conditions.

use std::collections::HashSet;

use keelson_model::ValueExt;
use serde_json::{Value, json};

use crate::crd::definition::approval::Approval;
use crate::crd::definition::conditions::{self, APPROVED, ESTABLISHED, NAMES_ACCEPTED, TERMINATING};
use crate::crd::definition::{CLEANUP_FINALIZER, conversion};

/// Kinds conflict only with kinds, and the names of resources only with each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum NameClass {
    Resource,
    Kind,
}

/// A field of `spec.names` that must be unique within the group.
struct NameField {
    key: &'static str,
    class: NameClass,
    conflict_reason: &'static str,
}

const NAME_FIELDS: [NameField; 5] = [
    NameField { key: "plural", class: NameClass::Resource, conflict_reason: "PluralConflict" },
    NameField { key: "singular", class: NameClass::Resource, conflict_reason: "SingularConflict" },
    NameField { key: "shortNames", class: NameClass::Resource, conflict_reason: "ShortNamesConflict" },
    NameField { key: "kind", class: NameClass::Kind, conflict_reason: "KindConflict" },
    NameField { key: "listKind", class: NameClass::Kind, conflict_reason: "ListKindConflict" },
];

/// The accepted names of the definitions in one group.
#[derive(Default)]
pub struct UsedNames(HashSet<(NameClass, String)>);

impl UsedNames {
    /// Adds a definition's `status.acceptedNames`.
    pub fn add(&mut self, accepted: &Value) {
        for field in NAME_FIELDS {
            self.0.extend(names_in(&accepted[field.key]).map(|name| (field.class, name.to_owned())));
        }
    }

    fn contains(&self, class: NameClass, name: &str) -> bool {
        self.0.contains(&(class, name.to_owned()))
    }
}

/// Why the condition `NamesAccepted` is false.
struct Conflict {
    reason: &'static str,
    message: String,
}

/// Whether a definition has been deleted, and is kept until its objects are gone.
pub fn awaits_cleanup(definition: &Value) -> bool {
    let metadata = &definition["metadata"];
    !metadata["deletionTimestamp"].is_null()
        && metadata["finalizers"].items().iter().any(|name| name == CLEANUP_FINALIZER)
}

/// The status that `definition` should have. The names that it accepts are added to `used`.
pub fn desired(definition: &Value, used: &mut UsedNames) -> Value {
    let mut status = definition["status"].clone();
    status.set_default("acceptedNames", json!({}));
    let conflict = accept_names(&definition["spec"]["names"], &mut status["acceptedNames"], used);
    used.add(&status["acceptedNames"]);
    match &conflict {
        Some(Conflict { reason, message }) => conditions::set(&mut status, NAMES_ACCEPTED, false, reason, message),
        None => conditions::set(&mut status, NAMES_ACCEPTED, true, "NoConflicts", "no conflicts found"),
    }

    // A definition that has been established stays so, whatever conflicts come later.
    if !conditions::is_true(&status, ESTABLISHED) {
        let (is_established, reason, message) = if conflict.is_some() {
            (false, "NotAccepted", "not all names are accepted")
        } else if conversion::has_invalid_ca_bundle(&definition["spec"]["conversion"]) {
            (false, "InvalidCABundle", "The conversion webhook CABundle is invalid")
        } else {
            (true, "InitialNamesAccepted", "the initial names have been accepted")
        };
        conditions::set(&mut status, ESTABLISHED, is_established, reason, message);
    }
    set_approval_condition(definition, &mut status);
    set_terminating_condition(definition, &mut status);
    status
}

fn set_approval_condition(definition: &Value, status: &mut Value) {
    let Some(approval) = Approval::of(definition) else { return };
    let is_approved = approval == Approval::Approved;
    // A refusal with the same reason keeps its message. If kube-apiserver has worded it differently, the two servers
    // would otherwise overwrite each other for ever.
    if is_approved || !has_reason(status, APPROVED, approval.reason()) {
        conditions::set(status, APPROVED, is_approved, approval.reason(), &approval.message(definition));
    }
}

fn set_terminating_condition(definition: &Value, status: &mut Value) {
    if awaits_cleanup(definition) {
        if has_reason(status, TERMINATING, "InstanceDeletionPending") {
            let message = "CustomResource deletion is in progress";
            conditions::set(status, TERMINATING, true, "InstanceDeletionInProgress", message);
        }
    } else if conditions::is_true(status, TERMINATING) {
        conditions::set(status, TERMINATING, false, "InstanceDeletionCompleted", "removed all instances");
    }
}

fn has_reason(status: &Value, condition_type: &str, reason: &str) -> bool {
    let conditions = status["conditions"].items();
    conditions
        .iter()
        .any(|condition| condition["type"] == condition_type && condition["reason"] == reason)
}

/// Accepts each requested field whose names are all free or already the definition's own. Returns the last conflict.
fn accept_names(requested: &Value, accepted: &mut Value, used: &UsedNames) -> Option<Conflict> {
    let mut conflict = None;
    for NameField { key, class, conflict_reason: reason } in NAME_FIELDS {
        let own: HashSet<_> = names_in(&accepted[key]).collect();
        let messages: Vec<_> = names_in(&requested[key])
            .filter(|name| !own.contains(name) && used.contains(class, name))
            .map(|name| format!("{name:?} is already in use"))
            .collect();
        match &messages[..] {
            [] => accepted.set(key, requested[key].clone()),
            [message] => conflict = Some(Conflict { reason, message: message.clone() }),
            _ => conflict = Some(Conflict { reason, message: format!("[{}]", messages.join(", ")) }),
        }
    }
    accepted.set("categories", requested["categories"].clone());
    conflict
}

/// The names in a field that holds either one name or a list of them.
fn names_in(field: &Value) -> impl Iterator<Item = &str> {
    field.as_str().into_iter().chain(field.items().iter().map(Value::text))
}
