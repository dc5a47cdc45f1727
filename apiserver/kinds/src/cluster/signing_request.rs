//! CertificateSigningRequests.
//!
//! The spec never changes. Only the `approval` subresource may add the conditions `Approved` and `Denied`, and only
//! `status` may set the certificate, once. No final condition may ever be removed.

use std::collections::{HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_model::go_format::Quoted;
use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use keelson_model::time::Time;
use serde_json::{Value, json};

use super::pem::{check_certificates, check_request};
use super::shared::validate_ratcheting;
use crate::columns::{self, Column};
use crate::common::FieldRef;
use crate::fields::visit_mut;
use crate::metadata::{self, NameRule};
use crate::rules::FieldChecks;
use crate::{Change, SelectableField, Strategy};

const MAX_DOMAIN_BYTES: usize = 253;
/// A signer's name is a domain, a slash, and a path that has room for a namespace, a dot and an object's name.
const MAX_SIGNER_BYTES: usize = MAX_DOMAIN_BYTES + 1 + 63 + 1 + 253;
const MIN_EXPIRATION_SECONDS: i64 = 600;
/// The condition types that only an approver may add.
const DECISIONS: [&str; 2] = ["Approved", "Denied"];

const USAGES: [&str; 23] = [
    "any",
    "cert sign",
    "client auth",
    "code signing",
    "content commitment",
    "crl sign",
    "data encipherment",
    "decipher only",
    "digital signature",
    "email protection",
    "encipher only",
    "ipsec end system",
    "ipsec tunnel",
    "ipsec user",
    "key agreement",
    "key encipherment",
    "microsoft sgc",
    "netscape sgc",
    "ocsp signing",
    "s/mime",
    "server auth",
    "signing",
    "timestamping",
];

pub struct CertificateSigningRequest;

impl Strategy for CertificateSigningRequest {
    fn name_rule(&self) -> NameRule {
        NameRule::Any
    }

    fn prepare(&self, object: &mut Value, Change { old, subresource, user }: Change) {
        let mut status = object.take_field("status");
        let Some(old) = old else {
            // The server records who asked, whatever the client claims.
            let mut requester = user.info();
            object.set_default("spec", json!({}));
            for field in ["username", "uid", "groups", "extra"] {
                object["spec"].set(field, requester.take_field(field));
            }
            return;
        };
        match subresource {
            "status" => {
                for decision in DECISIONS {
                    restore_conditions(&mut status, &old["status"], decision);
                }
            }
            "approval" => status.set("certificate", old["status"]["certificate"].clone()),
            _ => status = old["status"].clone(),
        }
        if !subresource.is_empty() {
            set_condition_times(&mut status, &old["status"]);
        }
        object.set("spec", old["spec"].clone());
        object.set("status", status);
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let Some(old) = old else {
            validate_spec(FieldRef::new(&object["spec"], "spec"), errors);
            return;
        };
        let status = &object["status"];
        let old_status = &old["status"];
        validate_ratcheting(status, Some(old_status), errors, validate_conditions);
        validate_final_conditions(status, old_status, subresource, errors);
        validate_certificate(status, old_status, errors);
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        match subresource {
            "status" => &["spec", "status.conditions"],
            "approval" => &["spec", "status.certificate"],
            _ => &["spec", "status"],
        }
    }

    fn selectable_fields(&self) -> Vec<SelectableField> {
        vec![SelectableField::new("spec.signerName")]
    }

    fn columns(&self) -> Vec<Column> {
        let lifetime = |request: &Value| {
            request["spec"]["expirationSeconds"]
                .as_i64()
                .map_or("<none>".to_owned(), columns::human_duration)
        };
        vec![
            Column::name(),
            Column::age(),
            Column::text("SignerName", "Who is asked to sign.", "spec.signerName", "<none>"),
            Column::text("Requestor", "Who asked.", "spec.username", ""),
            Column::new("RequestedDuration", "How long the certificate should last.", lifetime),
            Column::new("Condition", "How far the request has come.", condition_cell),
        ]
    }
}

fn conditions_of_type<'a>(status: &'a Value, condition_type: &'a str) -> impl Iterator<Item = &'a Value> {
    status["conditions"].items().iter().filter(move |condition| condition["type"] == condition_type)
}

/// Undoes edits to the conditions of one type. If one was added or removed, that is left for validation to refuse.
fn restore_conditions(status: &mut Value, old: &Value, condition_type: &str) {
    if conditions_of_type(status, condition_type).count() == conditions_of_type(old, condition_type).count() {
        let mut stored = conditions_of_type(old, condition_type);
        visit_mut(status, "conditions", &mut |condition| {
            if condition["type"] == condition_type {
                *condition = stored.next().cloned().unwrap_or_default();
            }
        });
    }
}

/// Fills in the timestamps that the writer left out. A condition whose status is unchanged keeps its transition time.
fn set_condition_times(status: &mut Value, old: &Value) {
    let type_and_status = |condition: &Value| ["type", "status"].map(|key| condition[key].text().to_owned());
    let transition_times: HashMap<_, _> = old["conditions"]
        .items()
        .iter()
        .map(|old| (type_and_status(old), &old["lastTransitionTime"]))
        .collect();
    let now = Time::now().text();
    visit_mut(status, "conditions", &mut |condition| {
        let stored_time = transition_times.get(&type_and_status(condition)).and_then(|time| time.as_str());
        condition.set_default("lastTransitionTime", stored_time.unwrap_or(&now));
        condition.set_default("lastUpdateTime", now.as_str());
    });
}

fn validate_final_conditions(status: &Value, old: &Value, subresource: &str, errors: &mut FieldErrors) {
    for condition_type in ["Approved", "Denied", "Failed"] {
        let count = conditions_of_type(status, condition_type).count();
        let old_count = conditions_of_type(old, condition_type).count();
        if count < old_count {
            errors.forbidden(
                "status.conditions",
                format!("updates may not remove a condition of type {condition_type:?}"),
            );
        } else if count > old_count && subresource != "approval" && DECISIONS.contains(&condition_type) {
            errors
                .forbidden("status.conditions", format!("updates may not add a condition of type {condition_type:?}"));
        }
    }
}

fn validate_certificate(status: &Value, old: &Value, errors: &mut FieldErrors) {
    if status["certificate"] == old["certificate"] {
        return;
    }
    if !old["certificate"].is_null() {
        errors.forbidden("status.certificate", "updates may not modify existing certificate content");
    }
    if let Some(certificate) = status.get("certificate")
        && let Err(detail) = check_certificates(certificate)
    {
        errors.invalid("status.certificate", "<certificate data>", detail);
    }
}

fn validate_spec(spec: FieldRef, errors: &mut FieldErrors) {
    if let Err(detail) = check_request(&spec["request"]) {
        // A private key is easily pasted here by mistake, and must not reach the logs of clients and servers.
        let bytes = BASE64_STANDARD.decode(spec["request"].text()).unwrap_or_default();
        if String::from_utf8_lossy(&bytes).contains("PRIVATE KEY") {
            errors.invalid(spec.field("request"), "<request data>", detail);
        } else {
            errors.invalid_field(spec.field("request"), detail);
        }
    }
    let usages = spec.field("usages");
    let mut seen = HashSet::new();
    if usages.is_null() {
        errors.required(usages, "");
    }
    for usage in usages.elements() {
        errors.check_one_of(usage, &USAGES);
        if !seen.insert(usage.value) {
            errors.duplicate(usage, usage.text());
        }
    }
    validate_signer(spec.field("signerName"), errors);
    if let Some(seconds) = spec["expirationSeconds"].as_i64()
        && seconds < MIN_EXPIRATION_SECONDS
    {
        let detail = "may not specify a duration less than 600 seconds (10 minutes)";
        errors.invalid(spec.field("expirationSeconds"), seconds, detail);
    }
}

fn validate_signer(signer: FieldRef, errors: &mut FieldErrors) {
    if !errors.require(signer) {
        return;
    }
    let Some((domain, path)) = signer.text().split_once('/').filter(|(_, path)| !path.contains('/')) else {
        let detail = "must be a fully qualified domain and path of the form 'example.com/signer-name'";
        errors.invalid_string(signer, detail);
        return;
    };
    if signer.text() == "kubernetes.io/legacy-unknown" {
        errors.invalid_string(signer, "the legacy signerName is not allowed via this API version");
    }
    if domain.len() > MAX_DOMAIN_BYTES {
        errors.too_long(signer, MAX_DOMAIN_BYTES);
    }
    errors.check(signer, domain, |domain| check_labels(domain, names::dns_label));
    if !domain.contains('.') {
        errors.invalid(signer, domain, "should be a domain with at least two segments separated by dots");
    }
    errors.check(signer, path, |path| check_labels(path, names::dns_subdomain));
    errors.check_max_bytes(signer, MAX_SIGNER_BYTES);
}

/// Checks the parts between the dots of `text`, and stops at the first that fails.
fn check_labels(text: &str, check: fn(&str) -> Check) -> Check {
    for label in text.split('.') {
        check(label).map_err(|violations| violations.prefixed(&format!("validating label {}: ", Quoted(label))))?;
    }
    Ok(())
}

fn validate_conditions(status: &Value, errors: &mut FieldErrors) {
    let list = FieldRef::new(&status["conditions"], "status.conditions");
    let mut seen = HashSet::new();
    for condition in list.elements() {
        let condition_type = condition.value["type"].text();
        let condition_status = condition.field("status");
        errors.require(condition.field("type"));
        if errors.require(condition_status) {
            let is_final = DECISIONS.contains(&condition_type) || condition_type == "Failed";
            let supported: &[&str] = if is_final { &["True"] } else { &["False", "True", "Unknown"] };
            errors.check_one_of(condition_status, supported);
        }
        if !seen.insert(condition_type) {
            errors.duplicate(condition.field("type"), condition_type);
        }
        if DECISIONS.contains(&condition_type) && DECISIONS.iter().all(|decision| seen.contains(decision)) {
            errors.invalid(list, condition_type, "Approved and Denied conditions are mutually exclusive");
        }
    }
}

/// The `Condition` cell, such as `Approved,Issued`.
fn condition_cell(request: &Value) -> String {
    let status = &request["status"];
    let has = |condition_type: &str| conditions_of_type(status, condition_type).next().is_some();
    let mut text = ["Denied", "Approved"]
        .into_iter()
        .find(|decision| has(decision))
        .unwrap_or("Pending")
        .to_owned();
    if has("Failed") {
        text.push_str(",Failed");
    }
    if !status["certificate"].is_null() {
        text.push_str(",Issued");
    }
    text
}
