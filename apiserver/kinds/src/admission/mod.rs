//! The kinds that configure dynamic admission: webhook configurations, admission policies and their bindings.
//!
//! This module validates them. The admission crate runs them, and compiles their CEL expressions with the same
//! [`Scope`].

mod binding;
mod client;
mod expressions;
mod matching;
mod policy;
mod webhooks;

use std::sync::Arc;

use crate::Strategy;
pub use client::{validate_webhook_service, validate_webhook_url};
pub use expressions::{ExpressionError, ExpressionKind, Scope};
pub use webhooks::REVIEW_VERSIONS;

/// Each of the kinds comes in a mutating and a validating form, which share a strategy.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Mutating,
    Validating,
}

pub(crate) fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    Some(match (api_version.strip_prefix("admissionregistration.k8s.io/")?, plural) {
        ("v1", "mutatingwebhookconfigurations") => Arc::new(webhooks::Configuration { phase: Phase::Mutating }),
        ("v1", "validatingwebhookconfigurations") => Arc::new(webhooks::Configuration { phase: Phase::Validating }),
        ("v1beta1", "mutatingadmissionpolicies") => Arc::new(policy::Policy { phase: Phase::Mutating }),
        ("v1", "validatingadmissionpolicies") => Arc::new(policy::Policy { phase: Phase::Validating }),
        ("v1beta1", "mutatingadmissionpolicybindings") => Arc::new(binding::Binding { phase: Phase::Mutating }),
        ("v1", "validatingadmissionpolicybindings") => Arc::new(binding::Binding { phase: Phase::Validating }),
        _ => return None,
    })
}
