//! What a definition's status should be: which of its names are free, and its conditions.

use std::collections::HashSet;

use keelson_model::ValueExt;
use serde_json::{Value, json};

use crate::crd::definition::approval::Approval;
use crate::crd::definition::conditions::{self, APPROVED, ESTABLISHED, NAMES_ACCEPTED, TERMINATING};
use crate::crd::definition::{CLEANUP_FINALIZER, conversion};

/// Each with the reason for a conflict, and whether it names a kind. Kinds and resources do not conflict.
const NAMES: [(&str, &str, bool); 5] = [
    ("plural", "PluralConflict", false),
    ("singular", "SingularConflict", false),
    ("shortNames", "ShortNamesConflict", false),
    ("kind", "KindConflict", true),
    ("listKind", "ListKindConflict", true),
];

/// The names that the definitions of one group hold, each with whether it is a kind's.
#[derive(Default)]
pub struct Taken(HashSet<(bool, String)>);

impl Taken {
    pub fn add(&mut self, accepted: &Value) {
        for (key, _, is_kind) in NAMES {
            self.0.extend(words(&accepted[key]).map(|word| (is_kind, word.to_owned())));
        }
    }
}

fn words(value: &Value) -> impl Iterator<Item = &str> {
    value.as_str().into_iter().chain(value.items().iter().map(Value::text))
}

pub fn awaits_cleanup(definition: &Value) -> bool {
    let metadata = &definition["metadata"];
    !metadata["deletionTimestamp"].is_null()
        && metadata["finalizers"].items().iter().any(|name| name == CLEANUP_FINALIZER)
}

/// Adds the names that it grants to `taken`.
pub fn wanted(definition: &Value, taken: &mut Taken) -> Value {
    let mut status = definition["status"].clone();
    status.set_default("acceptedNames", json!({}));
    let conflict = grant(&definition["spec"]["names"], &mut status["acceptedNames"], taken);
    taken.add(&status["acceptedNames"]);
    let established = conditions::holds(&status, ESTABLISHED);
    let mut set = |name, holds, reason: &str, message: &str| conditions::set(&mut status, name, holds, reason, message);
    match &conflict {
        Some((reason, message)) => set(NAMES_ACCEPTED, false, reason, message),
        None => set(NAMES_ACCEPTED, true, "NoConflicts", "no conflicts found"),
    }
    match conflict {
        _ if established => {}
        Some(_) => set(ESTABLISHED, false, "NotAccepted", "not all names are accepted"),
        None if conversion::has_bad_bundle(&definition["spec"]["conversion"]) => {
            set(ESTABLISHED, false, "InvalidCABundle", "The conversion webhook CABundle is invalid");
        }
        None => set(ESTABLISHED, true, "InitialNamesAccepted", "the initial names have been accepted"),
    }
    let has = |name: &str, reason: &str| {
        let all = definition["status"]["conditions"].items();
        all.iter().any(|condition| condition["type"] == name && condition["reason"] == reason)
    };
    // A refusal that kube-apiserver has worded stays, or the two would overwrite each other for ever.
    if let Some(approval) = Approval::of(definition) {
        let (reason, message) = approval.explain(definition);
        if approval == Approval::Approved || !has(APPROVED, reason) {
            set(APPROVED, approval == Approval::Approved, reason, &message);
        }
    }
    if awaits_cleanup(definition) && has(TERMINATING, "InstanceDeletionPending") {
        set(TERMINATING, true, "InstanceDeletionInProgress", "CustomResource deletion is in progress");
    } else if !awaits_cleanup(definition) && conditions::holds(&definition["status"], TERMINATING) {
        set(TERMINATING, false, "InstanceDeletionCompleted", "removed all instances");
    }
    status
}

/// Accepts each name that is free or already its own. Gives the reason and the message of the last conflict.
fn grant(asked: &Value, accepted: &mut Value, taken: &Taken) -> Option<(&'static str, String)> {
    let mut conflict = None;
    for (key, reason, is_kind) in NAMES {
        let own: HashSet<_> = words(&accepted[key]).collect();
        let used =
            words(&asked[key]).filter(|word| !own.contains(word) && taken.0.contains(&(is_kind, (*word).to_owned())));
        match &used.map(|word| format!("{word:?} is already in use")).collect::<Vec<_>>()[..] {
            [] => accepted.set(key, asked[key].clone()),
            [one] => conflict = Some((reason, one.clone())),
            several => conflict = Some((reason, format!("[{}]", several.join(", ")))),
        }
    }
    accepted.set("categories", asked["categories"].clone());
    conflict
}
