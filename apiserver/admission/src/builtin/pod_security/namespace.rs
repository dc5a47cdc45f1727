//! Checks a namespace's Pod Security labels, and warns when a change would refuse pods that the namespace already has.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_registry::Attempt;
use keelson_storage::Entry;
use serde_json::Value;

use super::PodSecurity;
use super::checks::violations;
use super::policy::{Mode, Policy, Standard};
use crate::builtin::{Result, lookup};

/// The most pods that are looked at when a namespace's enforced standard changes.
const MAX_PODS_CHECKED: usize = 3000;

impl PodSecurity {
    pub async fn validate_namespace(&self, attempt: &Attempt<'_>, namespace: &Value) -> Result {
        let (policy, errors) = self.defaults.for_namespace(namespace);
        let old = attempt.old.map(|old| self.defaults.for_namespace(old));

        // A namespace whose labels were already invalid can still be updated, as long as the errors stay the same.
        let had_same_errors = old.as_ref().is_some_and(|(_, old_errors)| old_errors.items() == errors.items());
        if !had_same_errors {
            errors.finish(attempt.resource.by_kind(attempt.name))?;
        }
        if let Some((old_policy, _)) = old
            && !may_refuse_more(policy.enforce, old_policy.enforce)
        {
            return Ok(());
        }

        if self.exemptions.has_namespace(attempt.name) {
            self.warn_that_labels_are_ignored(attempt, policy, &namespace["metadata"]["labels"]);
        } else if attempt.old.is_some() {
            self.warn_about_existing_pods(attempt, policy.enforce).await?;
        }
        Ok(())
    }

    fn warn_that_labels_are_ignored(&self, attempt: &Attempt, policy: Policy, labels: &Value) {
        if Mode::ALL
            .into_iter()
            .all(|mode| policy.standard(mode).is_equivalent_to(self.defaults.standard(mode)))
        {
            return;
        }
        let mut ignored = Vec::new();
        for mode in Mode::ALL {
            let is_labelled = !labels[mode.level_label()].is_null() || !labels[mode.version_label()].is_null();
            let standard = policy.standard(mode);
            if is_labelled && !standard.is_privileged() {
                ignored.push(format!("{}={standard}", mode.name()));
            }
        }
        if !ignored.is_empty() {
            attempt.caller.recorder.warn(format!(
                "namespace {:?} is exempt from Pod Security, and the policy ({}) will be ignored",
                attempt.name,
                ignored.join(", ")
            ));
        }
    }

    async fn warn_about_existing_pods(&self, attempt: &Attempt<'_>, standard: Standard) -> Result {
        let recorder = &attempt.caller.recorder;
        let namespace = attempt.name;
        let resource = lookup::resource(attempt.catalog(), "v1", "pods")?;
        let Ok(pods) = lookup::list_fresh(&resource, namespace).await else {
            recorder.warn("failed to list pods while checking new PodSecurity enforce level");
            return Ok(());
        };

        let mut names_by_reasons = BTreeMap::<_, Vec<_>>::new();
        for entry in replicas_last(&pods).into_iter().take(MAX_PODS_CHECKED) {
            let pod = entry.object()?;
            let reasons: Vec<_> = violations(standard, &pod).iter().map(|violation| violation.reason).collect();
            if !reasons.is_empty() && !self.exemptions.has_runtime_class_of(&pod) {
                names_by_reasons.entry(reasons.join(", ")).or_default().push(entry.name());
            }
            // Thousands of pods take long enough that other requests must get the thread in between.
            tokio::task::consume_budget().await;
        }

        if pods.len() > MAX_PODS_CHECKED {
            recorder.warn(format!(
                "new PodSecurity enforce level only checked against the first {MAX_PODS_CHECKED} of {} existing pods",
                pods.len()
            ));
        }
        if !names_by_reasons.is_empty() {
            recorder.warn(format!(
                "existing pods in namespace {namespace:?} violate the new PodSecurity enforce level \"{standard}\""
            ));
        }
        let mut lines: Vec<_> = names_by_reasons.iter().map(|(reasons, names)| describe_pods(names, reasons)).collect();
        lines.sort();
        for line in lines {
            recorder.warn(line);
        }
        Ok(())
    }
}

/// Whether the `new` standard could refuse a pod that the `old` one allowed. Another version may have other rules.
fn may_refuse_more(new: Standard, old: Standard) -> bool {
    !new.is_privileged() && (new.minor_version != old.minor_version || new.level > old.level)
}

/// Puts one pod of each controller before all further ones, which most likely have the same violations.
fn replicas_last(pods: &[Arc<Entry>]) -> Vec<&Arc<Entry>> {
    let mut seen_controllers = HashSet::new();
    let (mut ordered, replicas): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| {
        let metadata: Value = serde_json::from_slice(pod.metadata_json()).unwrap_or_default();
        let controller = metadata["ownerReferences"].items().iter().find(|owner| owner["controller"] == true);
        controller.is_none_or(|controller| seen_controllers.insert(controller["uid"].text().to_owned()))
    });
    ordered.extend(replicas);
    ordered
}

/// One warning for all the pods that violate the standard for the same `reasons`.
fn describe_pods(names: &[&str], reasons: &str) -> String {
    let first = names.iter().min().copied().unwrap_or_default();
    match names.len() - 1 {
        0 => format!("{first}: {reasons}"),
        1 => format!("{first} (and 1 other pod): {reasons}"),
        others => format!("{first} (and {others} other pods): {reasons}"),
    }
}
