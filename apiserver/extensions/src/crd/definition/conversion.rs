//! Validates `spec.conversion`. Errors name its fields as `v1beta1` did, because upstream's errors do.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_kinds::admission::{validate_webhook_service, validate_webhook_url};
use keelson_kinds::common::FieldRef;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;
use x509_parser::pem::Pem;

use super::{conditions, spec};

const REVIEW_VERSIONS: [&str; 2] = ["v1", "v1beta1"];

/// `old` is the whole stored definition, on an update.
pub fn validate(conversion: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
    spec::validate_required_enum(conversion.field("strategy"), &["None", "Webhook"], errors);
    let client = FieldRef::new(&conversion["webhook"]["clientConfig"], "spec.conversion.webhookClientConfig");
    let versions = &conversion["webhook"]["conversionReviewVersions"];
    let versions = FieldRef::new(versions, "spec.conversion.conversionReviewVersions");
    if conversion["strategy"] != "Webhook" {
        for field in [client, versions].iter().filter(|field| field.is_object() || !field.items().is_empty()) {
            errors.forbidden(field, "should not be set when strategy is not set to Webhook");
        }
        return;
    }
    validate_client_config(client, conversion.value, old, errors);
    validate_review_versions(versions, conversion.value, old, errors);
}

fn validate_client_config(client: FieldRef, conversion: &Value, old: Option<&Value>, errors: &mut FieldErrors) {
    match (client.field("url").present(), client.field("service").present()) {
        (Some(url), None) => validate_webhook_url(url, errors),
        (None, Some(service)) => validate_webhook_service(service, errors),
        _ if client.is_null() => errors.required(client, "required when strategy is set to Webhook"),
        _ => errors.required(client, "exactly one of url or service is required"),
    }

    // A CA bundle is often injected after the definition is created, so it is checked only once the definition serves.
    let was_serving = |old: &Value| {
        conditions::is_true(&old["status"], conditions::ESTABLISHED)
            && !has_invalid_ca_bundle(&old["spec"]["conversion"])
    };
    if old.is_some_and(was_serving) && has_invalid_ca_bundle(conversion) {
        errors.invalid(
            client.field("caBundle"),
            client["caBundle"].text(),
            "unable to load root certificates: unable to parse bytes as PEM block",
        );
    }
}

fn validate_review_versions(versions: FieldRef, conversion: &Value, old: Option<&Value>, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for version in versions.elements() {
        if seen.insert(version.value) {
            errors.check(version, version.text(), names::dns_1035_label);
        } else {
            errors.invalid(version, version.text(), "duplicate version");
        }
    }
    let has_only_unknown_versions = |conversion: &Value| {
        review_version(conversion).is_none() && !conversion["webhook"]["conversionReviewVersions"].items().is_empty()
    };
    if seen.is_empty() {
        errors.required(versions, "");
    } else if has_only_unknown_versions(conversion)
        && !old.is_some_and(|old| has_only_unknown_versions(&old["spec"]["conversion"]))
    {
        errors.invalid(versions, versions.items(), "must include at least one of v1, v1beta1");
    }
}

/// The version of ConversionReview to send: the first that the webhook accepts and this server knows.
pub fn review_version(conversion: &Value) -> Option<&str> {
    let accepted = conversion["webhook"]["conversionReviewVersions"].items().iter();
    accepted.map(Value::text).find(|version| REVIEW_VERSIONS.contains(version))
}

/// Whether the webhook has a CA bundle in which there is no certificate.
pub fn has_invalid_ca_bundle(conversion: &Value) -> bool {
    let bundle = BASE64_STANDARD
        .decode(conversion["webhook"]["clientConfig"]["caBundle"].text())
        .unwrap_or_default();
    let is_certificate = |pem: Pem| pem.label == "CERTIFICATE" && pem.parse_x509().is_ok();
    !bundle.is_empty() && !Pem::iter_from_buffer(&bundle).map_while(Result::ok).any(is_certificate)
}
