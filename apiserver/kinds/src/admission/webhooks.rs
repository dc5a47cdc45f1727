//! MutatingWebhookConfiguration and ValidatingWebhookConfiguration.

use std::collections::HashSet;

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::client::{validate_webhook_service, validate_webhook_url};
use super::expressions::Checker;
use super::{Phase, choice, matching};
use crate::columns::Column;
use crate::common::{FieldRef, semantic_equal, update_generation};
use crate::{Change, Strategy};

/// The versions of AdmissionReview that this server can send.
pub const REVIEW_VERSIONS: [&str; 2] = ["v1", "v1beta1"];
const HARMLESS: [&str; 2] = ["None", "NoneOnDryRun"];

pub(super) struct Configuration(pub Phase);

/// What an older API let into the stored object, and an update may therefore keep.
struct Leniency {
    side_effects: bool,
    unknown_versions: bool,
    repeated_names: bool,
}

impl Leniency {
    fn after(old: &[Value]) -> Self {
        Self {
            side_effects: old.iter().any(|hook| !HARMLESS.contains(&hook["sideEffects"].text())),
            unknown_versions: !old.iter().all(speaks_known_version),
            repeated_names: old.iter().map(|hook| hook["name"].text()).collect::<HashSet<_>>().len() < old.len(),
        }
    }
}

impl Strategy for Configuration {
    fn set_defaults(&self, object: &mut Value) {
        for hook in object.get_mut("webhooks").into_iter().flat_map(ValueExt::items_mut) {
            matching::set_defaults(hook);
            hook.set_default("failurePolicy", "Fail");
            hook.set_default("timeoutSeconds", 10);
            if self.0 == Phase::Mutating {
                hook.set_default("reinvocationPolicy", "Never");
            }
            if let Some(service) = hook.pointer_mut("/clientConfig/service") {
                service.set_default("port", 443);
            }
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        let schema = match self.0 {
            Phase::Mutating => "admissionregistration.v1.MutatingWebhook",
            Phase::Validating => "admissionregistration.v1.ValidatingWebhook",
        };
        update_generation(object, change, |new, old| {
            let new = new["webhooks"].items();
            let old = old["webhooks"].items();
            new.len() != old.len() || new.iter().zip(old).any(|(new, old)| !semantic_equal(schema, new, old))
        });
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        let old = change.old.map_or(&Value::Null, |old| &old["webhooks"]);
        let checker = Checker::new(false, old);
        let leniency = Leniency::after(old.items());
        let mut seen = HashSet::new();
        for hook in FieldRef::new(&object["webhooks"], "webhooks").elements() {
            let name = hook.value["name"].text();
            check_name(hook.field("name"), errors);
            hook.field("rules").elements().for_each(|rule| matching::check_rule(rule, errors));
            check_calling(hook, &leniency, errors);
            checker.conditions(hook.field("matchConditions"), errors);
            check_versions(hook, &leniency, errors);
            if !seen.insert(name) && !name.is_empty() && !leniency.repeated_names {
                errors.duplicate(hook.field("name"), name);
            }
        }
    }

    fn requires_resource_version(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        let count = Column::new("Webhooks", "How many webhooks it has.", |object| object["webhooks"].items().len());
        vec![Column::name(), count.of_type("integer"), Column::age()]
    }
}

fn check_name(name: FieldRef, errors: &mut FieldErrors) {
    match names::dns_subdomain(name.text()) {
        _ if name.text().is_empty() => errors.required(name, ""),
        Err(faults) => errors.invalid(name, name.text(), faults.joined(",")),
        Ok(()) if name.text().split('.').count() < 3 => {
            errors.invalid(name, name.text(), "should be a domain with at least three segments separated by dots");
        }
        Ok(()) => {}
    }
}

fn check_calling(hook: FieldRef, leniency: &Leniency, errors: &mut FieldErrors) {
    choice(hook.field("failurePolicy"), &["Fail", "Ignore"], errors);
    matching::check_match_policy(hook, errors);
    let effects = hook.field("sideEffects");
    let allowed: &[&str] = if leniency.side_effects {
        &["None", "NoneOnDryRun", "Some", "Unknown"]
    } else {
        &HARMLESS
    };
    match effects.present() {
        None => errors.required(effects, format!("must specify one of {}", allowed.join(", "))),
        Some(_) => choice(effects, allowed, errors),
    }
    let timeout = hook.field("timeoutSeconds");
    if !(1..=30).contains(&timeout.number()) {
        errors.invalid(timeout, timeout.number(), "the timeout value must be between 1 and 30 seconds");
    }
    matching::check_selectors(hook, errors);
    if let Some(policy) = hook.field("reinvocationPolicy").present() {
        choice(policy, &["IfNeeded", "Never"], errors);
    }
    let client = hook.field("clientConfig");
    match (client.field("url").present(), client.field("service").present()) {
        (Some(url), None) => validate_webhook_url(url, errors),
        (None, Some(service)) => validate_webhook_service(service, errors),
        _ => errors.required(client, "exactly one of url or service is required"),
    }
}

fn check_versions(hook: FieldRef, leniency: &Leniency, errors: &mut FieldErrors) {
    let versions = hook.field("admissionReviewVersions");
    let mut seen = HashSet::new();
    for version in versions.elements() {
        match seen.insert(version.value) {
            true => errors.check(version, version.text(), names::dns_1035_label),
            false => errors.invalid(version, version.text(), "duplicate version"),
        }
    }
    if seen.is_empty() {
        errors.required(versions, "must specify one of v1, v1beta1");
    } else if !speaks_known_version(&hook) && !leniency.unknown_versions {
        errors.invalid(versions, versions.items(), "must include at least one of v1, v1beta1");
    }
}

fn speaks_known_version(hook: &Value) -> bool {
    hook["admissionReviewVersions"]
        .items()
        .iter()
        .any(|version| REVIEW_VERSIONS.contains(&version.text()))
}
