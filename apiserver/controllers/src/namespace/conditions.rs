//! What keeps a deleted namespace from going, and the conditions that report it.
//!
//! The conditions' types, reasons and messages are kube-controller-manager's, because scripts match them.

use std::collections::BTreeMap;

use keelson_model::time::Time;
use serde_json::{Value, json};

use crate::client::Failure;
use crate::discovery::Resource;
use crate::object::Metadata;

/// What was left, or went wrong, in one attempt to empty a namespace.
#[derive(Default)]
pub(super) struct Remaining {
    discovery_failures: Vec<String>,
    deletion_failures: Vec<String>,
    /// How many objects remain, by `PLURAL.GROUP`.
    objects: BTreeMap<String, usize>,
    /// How many of those objects have each finalizer.
    finalizers: BTreeMap<String, usize>,
}

/// One of a namespace's conditions. Each reports a problem, so "False" is the good state.
struct Condition {
    kind: &'static str,
    status: &'static str,
    reason: &'static str,
    message: String,
}

impl Remaining {
    pub fn add_discovery_failure(&mut self, message: String) {
        self.discovery_failures.push(message);
    }

    pub fn add_deletion_failure(&mut self, resource: &Resource, failure: &Failure) {
        self.deletion_failures.push(format!("{}: {failure}", resource.id));
    }

    pub fn add_objects(&mut self, resource: &Resource, objects: Vec<Metadata>) {
        for object in objects {
            *self.objects.entry(format!("{}.{}", resource.plural, resource.group)).or_default() += 1;
            for finalizer in object.finalizers {
                *self.finalizers.entry(finalizer).or_default() += 1;
            }
        }
    }

    pub fn has_objects(&self) -> bool {
        !self.objects.is_empty()
    }

    pub fn has_deletion_failures(&self) -> bool {
        !self.deletion_failures.is_empty()
    }

    /// Whether the namespace is known to be empty.
    pub fn is_nothing(&self) -> bool {
        self.discovery_failures.is_empty() && !self.has_deletion_failures() && !self.has_objects()
    }

    /// Returns `old` with this controller's conditions brought up to date. Other conditions stay as they are.
    pub fn update_conditions(&self, old: &[Value]) -> Vec<Value> {
        let mut conditions = old.to_vec();
        for Condition { kind, status, reason, message } in self.conditions() {
            let since = match old.iter().find(|old| old["type"] == kind && old["status"] == status) {
                Some(unchanged) => unchanged["lastTransitionTime"].clone(),
                None => Time::now().text().into(),
            };
            let new = json!({
                "type": kind,
                "status": status,
                "reason": reason,
                "message": message,
                "lastTransitionTime": since,
            });
            match conditions.iter_mut().find(|condition| condition["type"] == kind) {
                Some(condition) => *condition = new,
                None => conditions.push(new),
            }
        }
        conditions
    }

    fn conditions(&self) -> [Condition; 5] {
        let discovery = Condition::good(
            "NamespaceDeletionDiscoveryFailure",
            "ResourcesDiscovered",
            "All resources successfully discovered",
        );
        // Aggregated discovery gives groups and versions apart, so this one never fails.
        let parsing = Condition::good(
            "NamespaceDeletionGroupVersionParsingFailure",
            "ParsedGroupVersions",
            "All legacy kube types successfully parsed",
        );
        let deletion = Condition::good(
            "NamespaceDeletionContentFailure",
            "ContentDeleted",
            "All content successfully deleted, may be waiting on finalization",
        );
        let content =
            Condition::good("NamespaceContentRemaining", "ContentRemoved", "All content successfully removed");
        let finalizers = Condition::good(
            "NamespaceFinalizersRemaining",
            "ContentHasNoFinalizers",
            "All content-preserving finalizers finished",
        );

        let failed = format!("Failed to delete all resource types, {} remaining", self.deletion_failures.len());
        [
            discovery.unless(&self.discovery_failures, "DiscoveryFailed", "Discovery failed for some groups"),
            parsing,
            deletion.unless(&self.deletion_failures, "ContentDeletionFailed", &failed),
            content.unless(&describe(&self.objects, "has"), "SomeResourcesRemain", "Some resources are remaining"),
            finalizers.unless(
                &describe(&self.finalizers, "in"),
                "SomeFinalizersRemain",
                "Some content in the namespace has finalizers remaining",
            ),
        ]
    }
}

impl Condition {
    fn good(kind: &'static str, reason: &'static str, message: &str) -> Self {
        Self { kind, status: "False", reason, message: message.to_owned() }
    }

    /// Turns a good condition into one that lists `problems`, if there are any.
    fn unless(self, problems: &[String], reason: &'static str, summary: &str) -> Self {
        if problems.is_empty() {
            return self;
        }
        Self {
            kind: self.kind,
            status: "True",
            reason,
            message: format!("{summary}: {}", problems.join(", ")),
        }
    }
}

/// Words each count as in `pods. has 2 resource instances`, where `link` is `has`.
fn describe(counts: &BTreeMap<String, usize>, link: &str) -> Vec<String> {
    counts.iter().map(|(name, count)| format!("{name} {link} {count} resource instances")).collect()
}
