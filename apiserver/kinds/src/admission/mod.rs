//! Webhook configurations, admission policies and their bindings.

mod binding;
mod client;
mod expressions;
mod matching;
mod policy;
mod webhooks;

use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;

pub use client::{validate_webhook_service, validate_webhook_url};
pub use expressions::{ExpressionKind, Scope};
pub use webhooks::REVIEW_VERSIONS;

use crate::Strategy;
use crate::common::FieldRef;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Mutating,
    Validating,
}

pub(crate) fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    Some(match (api_version.strip_prefix("admissionregistration.k8s.io/")?, plural) {
        ("v1", "mutatingwebhookconfigurations") => Arc::new(webhooks::Configuration(Phase::Mutating)),
        ("v1", "validatingwebhookconfigurations") => Arc::new(webhooks::Configuration(Phase::Validating)),
        ("v1beta1", "mutatingadmissionpolicies") => Arc::new(policy::Policy(Phase::Mutating)),
        ("v1", "validatingadmissionpolicies") => Arc::new(policy::Policy(Phase::Validating)),
        ("v1beta1", "mutatingadmissionpolicybindings") => Arc::new(binding::Binding(Phase::Mutating)),
        ("v1", "validatingadmissionpolicybindings") => Arc::new(binding::Binding(Phase::Validating)),
        _ => return None,
    })
}

fn choice(place: FieldRef, supported: &[&str], errors: &mut FieldErrors) {
    errors.one_of(place, place.text(), supported);
}

fn required_choice(place: FieldRef, supported: &[&str], errors: &mut FieldErrors) {
    if place.text().is_empty() {
        errors.required(place, "")
    } else {
        choice(place, supported, errors)
    }
}
