//! MutatingWebhookConfigurations and ValidatingWebhookConfigurations.

use std::collections::HashSet;

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::client::{validate_webhook_service, validate_webhook_url};
use super::expressions::ExpressionValidator;
use super::{Phase, Scope, matching};
use crate::columns::Column;
use crate::common::{FieldRef, semantic_equal, update_generation};
use crate::fields::list_mut;
use crate::rules::FieldChecks;
use crate::{Change, Strategy};

/// The versions of AdmissionReview that this server can send.
pub const REVIEW_VERSIONS: [&str; 2] = ["v1", "v1beta1"];
/// The values of `sideEffects` that let a webhook be called on a dry run. v1 allows no others.
const DRY_RUN_SAFE_SIDE_EFFECTS: [&str; 2] = ["None", "NoneOnDryRun"];

pub(super) struct Configuration {
    pub phase: Phase,
}

/// Which rules the stored webhooks break, because v1beta1 did not have them. An update may go on breaking those.
struct Leniency {
    /// Some webhook has `sideEffects` of `Some` or `Unknown`.
    side_effects: bool,
    /// Some webhook lists none of [`REVIEW_VERSIONS`].
    unknown_versions: bool,
    /// Two webhooks have the same name.
    repeated_names: bool,
}

impl Leniency {
    fn for_stored(old: &[Value]) -> Self {
        Self {
            side_effects: old.iter().any(|webhook| !DRY_RUN_SAFE_SIDE_EFFECTS.contains(&webhook["sideEffects"].text())),
            unknown_versions: !old.iter().all(lists_known_version),
            repeated_names: old.iter().map(|webhook| webhook["name"].text()).collect::<HashSet<_>>().len() < old.len(),
        }
    }
}

impl Strategy for Configuration {
    fn set_defaults(&self, object: &mut Value) {
        for webhook in list_mut(object, "webhooks") {
            matching::set_defaults(webhook);
            webhook.set_default("failurePolicy", "Fail");
            webhook.set_default("timeoutSeconds", 10);
            if self.phase == Phase::Mutating {
                webhook.set_default("reinvocationPolicy", "Never");
            }
            if let Some(service) = webhook.pointer_mut("/clientConfig/service") {
                service.set_default("port", 443);
            }
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        let webhook_type = match self.phase {
            Phase::Mutating => "admissionregistration.v1.MutatingWebhook",
            Phase::Validating => "admissionregistration.v1.ValidatingWebhook",
        };
        update_generation(object, change, |new, old| {
            let new = new["webhooks"].items();
            let old = old["webhooks"].items();
            new.len() != old.len() || new.iter().zip(old).any(|(new, old)| !semantic_equal(webhook_type, new, old))
        });
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        let old = change.old.map_or(&Value::Null, |old| &old["webhooks"]);
        let validator = ExpressionValidator::new(Scope::for_webhook(), old);
        let leniency = Leniency::for_stored(old.items());
        let mut seen = HashSet::new();
        for webhook in FieldRef::new(&object["webhooks"], "webhooks").elements() {
            let name = webhook.value["name"].text();
            validate_name(webhook.field("name"), errors);
            for rule in webhook.field("rules").elements() {
                matching::validate_rule(rule, errors);
            }
            validate_call_settings(webhook, &leniency, errors);
            validator.validate_match_conditions(webhook.field("matchConditions"), errors);
            validate_review_versions(webhook, &leniency, errors);
            if !seen.insert(name) && !name.is_empty() && !leniency.repeated_names {
                errors.duplicate(webhook.field("name"), name);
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

fn validate_name(name: FieldRef, errors: &mut FieldErrors) {
    match names::dns_subdomain(name.text()) {
        _ if name.text().is_empty() => errors.required(name, ""),
        Err(violations) => errors.invalid_string(name, violations.joined(",")),
        Ok(()) if name.text().split('.').count() < 3 => {
            errors.invalid_string(name, "should be a domain with at least three segments separated by dots");
        }
        Ok(()) => {}
    }
}

/// Validates the fields that say when, where and how a webhook is called.
fn validate_call_settings(webhook: FieldRef, leniency: &Leniency, errors: &mut FieldErrors) {
    errors.check_one_of(webhook.field("failurePolicy"), &["Fail", "Ignore"]);
    matching::validate_match_policy(webhook, errors);
    let effects = webhook.field("sideEffects");
    let allowed: &[&str] = if leniency.side_effects {
        &["None", "NoneOnDryRun", "Some", "Unknown"]
    } else {
        &DRY_RUN_SAFE_SIDE_EFFECTS
    };
    match effects.present() {
        None => errors.required(effects, format!("must specify one of {}", allowed.join(", "))),
        Some(_) => errors.check_one_of(effects, allowed),
    }
    let timeout = webhook.field("timeoutSeconds");
    if !(1..=30).contains(&timeout.number()) {
        errors.invalid(timeout, timeout.number(), "the timeout value must be between 1 and 30 seconds");
    }
    matching::validate_selectors(webhook, errors);
    errors.one_of_if_set(webhook.field("reinvocationPolicy"), &["IfNeeded", "Never"]);
    let client = webhook.field("clientConfig");
    match (client.field("url").present(), client.field("service").present()) {
        (Some(url), None) => validate_webhook_url(url, errors),
        (None, Some(service)) => validate_webhook_service(service, errors),
        _ => errors.required(client, "exactly one of url or service is required"),
    }
}

fn validate_review_versions(webhook: FieldRef, leniency: &Leniency, errors: &mut FieldErrors) {
    let versions = webhook.field("admissionReviewVersions");
    let mut seen = HashSet::new();
    for version in versions.elements() {
        if seen.insert(version.value) {
            errors.check_string(version, names::dns_1035_label);
        } else {
            errors.invalid_string(version, "duplicate version");
        }
    }
    if seen.is_empty() {
        errors.required(versions, "must specify one of v1, v1beta1");
    } else if !lists_known_version(&webhook) && !leniency.unknown_versions {
        errors.invalid(versions, versions.items(), "must include at least one of v1, v1beta1");
    }
}

fn lists_known_version(webhook: &Value) -> bool {
    webhook["admissionReviewVersions"]
        .items()
        .iter()
        .any(|version| REVIEW_VERSIONS.contains(&version.text()))
}
