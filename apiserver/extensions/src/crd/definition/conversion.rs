//! The checks of `spec.conversion`. Causes name its fields as `v1beta1` did, since upstream's do.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_kinds::admission::{validate_webhook_service, validate_webhook_url};
use keelson_kinds::common::FieldRef;
use keelson_model::names;

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;
use x509_parser::pem::Pem;

use super::{conditions, spec};

const REVIEW_VERSIONS: [&str; 2] = ["v1", "v1beta1"];

pub fn check(conversion: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
    spec::choice(conversion.field("strategy"), &["None", "Webhook"], errors);
    let client = FieldRef::new(&conversion["webhook"]["clientConfig"], "spec.conversion.webhookClientConfig");
    let versions = &conversion["webhook"]["conversionReviewVersions"];
    let versions = FieldRef::new(versions, "spec.conversion.conversionReviewVersions");
    if conversion["strategy"] != "Webhook" {
        for field in [client, versions].iter().filter(|field| field.is_object() || !field.items().is_empty()) {
            errors.forbidden(field, "should not be set when strategy is not set to Webhook");
        }
        return;
    }
    match (client.field("url").present(), client.field("service").present()) {
        (Some(url), None) => validate_webhook_url(url, errors),
        (None, Some(service)) => validate_webhook_service(service, errors),
        _ if client.is_null() => errors.required(client, "required when strategy is set to Webhook"),
        _ => errors.required(client, "exactly one of url or service is required"),
    }
    // A bundle is often filled in after the definition is created. Once that serves, it may not be broken.
    let serves = |old: &Value| {
        conditions::holds(&old["status"], conditions::ESTABLISHED) && !has_bad_bundle(&old["spec"]["conversion"])
    };
    if old.is_some_and(serves) && has_bad_bundle(&conversion) {
        errors.invalid(
            client.field("caBundle"),
            client["caBundle"].text(),
            "unable to load root certificates: unable to parse bytes as PEM block",
        );
    }
    let mut seen = HashSet::new();
    for version in versions.elements() {
        if seen.insert(version.value) {
            errors.check(version, version.text(), names::dns_1035_label);
        } else {
            errors.invalid(version, version.text(), "duplicate version");
        }
    }
    let unknown = |conversion: &Value| {
        review_version(conversion).is_none() && !conversion["webhook"]["conversionReviewVersions"].items().is_empty()
    };
    if seen.is_empty() {
        errors.required(versions, "");
    } else if unknown(&conversion) && !old.is_some_and(|old| unknown(&old["spec"]["conversion"])) {
        errors.invalid(versions, versions.items(), "must include at least one of v1, v1beta1");
    }
}

/// The version of ConversionReview to send.
pub fn review_version(conversion: &Value) -> Option<&str> {
    let wanted = conversion["webhook"]["conversionReviewVersions"].items().iter();
    wanted.map(Value::text).find(|version| REVIEW_VERSIONS.contains(version))
}

pub fn has_bad_bundle(conversion: &Value) -> bool {
    let bundle = BASE64_STANDARD
        .decode(conversion["webhook"]["clientConfig"]["caBundle"].text())
        .unwrap_or_default();
    let is_certificate = |pem: Pem| pem.label == "CERTIFICATE" && pem.parse_x509().is_ok();
    !bundle.is_empty() && !Pem::iter_from_buffer(&bundle).map_while(Result::ok).any(is_certificate)
}
