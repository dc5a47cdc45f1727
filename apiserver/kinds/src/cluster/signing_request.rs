//! CertificateSigningRequests. The spec never changes; `approval` decides, and `status` carries the certificate.

use std::collections::{HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_model::go_format::Quoted;
use keelson_model::names::{self, Violations};
use keelson_model::status::FieldErrors;
use keelson_model::time::Time;
use serde_json::{Value, json};
use x509_parser::pem::Pem;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use super::steps::excusing_stored;
use crate::columns::{self, Column};
use crate::common::FieldRef;
use crate::metadata::NameRule;
use crate::rules::{Rules, visit_mut};
use crate::{Change, SelectableField, Strategy, metadata};

/// A domain, a slash, and a path that has room for a namespace, a dot and a name.
const MAX_SIGNER_BYTES: usize = 253 + 1 + 63 + 1 + 253;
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

pub struct SigningRequest;

impl Strategy for SigningRequest {
    fn name_rule(&self) -> NameRule {
        NameRule::Any
    }

    fn prepare(&self, object: &mut Value, Change { old, subresource, user }: Change) {
        let mut status = object.take_field("status");
        let Some(old) = old else {
            let mut requester = user.info();
            object.set_default("spec", json!({}));
            for field in ["username", "uid", "groups", "extra"] {
                object["spec"].set(field, requester.take_field(field));
            }
            return;
        };
        match subresource {
            "status" => DECISIONS.iter().for_each(|kind| restore_conditions(&mut status, &old["status"], kind)),
            "approval" => status.set("certificate", old["status"]["certificate"].clone()),
            _ => status = old["status"].clone(),
        }
        if !subresource.is_empty() {
            stamp_conditions(&mut status, &old["status"]);
        }
        object.set("spec", old["spec"].clone());
        object.set("status", status);
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let Some(old) = old else {
            return validate_spec(FieldRef::new(&object["spec"], "spec"), errors);
        };
        let (status, old) = (&object["status"], &old["status"]);
        excusing_stored(status, Some(old), errors, validate_conditions);
        for kind in ["Approved", "Denied", "Failed"] {
            let now = conditions(status, kind).count();
            let before = conditions(old, kind).count();
            if now < before {
                errors.forbidden("status.conditions", format!("updates may not remove a condition of type {kind:?}"));
            } else if now > before && subresource != "approval" && DECISIONS.contains(&kind) {
                errors.forbidden("status.conditions", format!("updates may not add a condition of type {kind:?}"));
            }
        }
        if status["certificate"] != old["certificate"] {
            if !old["certificate"].is_null() {
                errors.forbidden("status.certificate", "updates may not modify existing certificate content");
            }
            if let Some(Err(why)) = status.get("certificate").map(check_certificates) {
                errors.invalid("status.certificate", "<certificate data>", why);
            }
        }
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
            request["spec"]["expirationSeconds"].as_i64().map_or("<none>".to_owned(), columns::duration)
        };
        vec![
            Column::name(),
            Column::age(),
            Column::text("SignerName", "Who is asked to sign.", "spec.signerName", "<none>"),
            Column::text("Requestor", "Who asked.", "spec.username", ""),
            Column::new("RequestedDuration", "How long the certificate should last.", lifetime),
            Column::new("Condition", "How far the request has come.", progress),
        ]
    }
}

fn conditions<'a>(status: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    status["conditions"].items().iter().filter(move |condition| condition["type"] == kind)
}

/// Takes back edits to the conditions of one type. Adding or removing one is left for validation to refuse.
fn restore_conditions(status: &mut Value, old: &Value, kind: &str) {
    if conditions(status, kind).count() == conditions(old, kind).count() {
        let mut stored = conditions(old, kind);
        visit_mut(status, "conditions", &mut |condition| {
            if condition["type"] == kind {
                *condition = stored.next().cloned().unwrap_or_default();
            }
        });
    }
}

/// Fills the times that the writer left out. A condition that has not changed keeps the time of its last change.
fn stamp_conditions(status: &mut Value, old: &Value) {
    let state = |condition: &Value| ["type", "status"].map(|key| condition[key].text().to_owned());
    let stored = old["conditions"].items().iter().map(|old| (state(old), &old["lastTransitionTime"]));
    let (changed_at, now): (HashMap<_, _>, _) = (stored.collect(), Time::now().text());
    visit_mut(status, "conditions", &mut |condition| {
        let since = changed_at.get(&state(condition)).and_then(|time| time.as_str());
        condition.set_default("lastTransitionTime", since.unwrap_or(&now));
        condition.set_default("lastUpdateTime", now.as_str());
    });
}

fn validate_spec(spec: FieldRef, errors: &mut FieldErrors) {
    if let Err(why) = check_request(&spec["request"]) {
        // A private key is easily pasted here by mistake, and must not reach the logs of clients and servers.
        let bytes = BASE64_STANDARD.decode(spec["request"].text()).unwrap_or_default();
        if String::from_utf8_lossy(&bytes).contains("PRIVATE KEY") {
            errors.invalid(spec.field("request"), "<request data>", why);
        } else {
            errors.refuse(spec.field("request"), why);
        }
    }
    let usages = spec.field("usages");
    let mut seen = HashSet::new();
    if usages.is_null() {
        errors.required(usages, "");
    }
    for usage in usages.elements() {
        errors.one_of(usage, usage.text(), &USAGES);
        if !seen.insert(usage.value) {
            errors.duplicate(usage, usage.text());
        }
    }
    validate_signer(spec.field("signerName"), errors);
    if let Some(seconds @ ..600) = spec["expirationSeconds"].as_i64() {
        let why = "may not specify a duration less than 600 seconds (10 minutes)";
        errors.invalid(spec.field("expirationSeconds"), seconds, why);
    }
}

fn validate_signer(signer: FieldRef, errors: &mut FieldErrors) {
    if !errors.need(signer) {
        return;
    }
    let Some((domain, path)) = signer.text().split_once('/').filter(|(_, path)| !path.contains('/')) else {
        let why = "must be a fully qualified domain and path of the form 'example.com/signer-name'";
        return errors.invalid(signer, signer.text(), why);
    };
    if signer.text() == "kubernetes.io/legacy-unknown" {
        errors.invalid(signer, signer.text(), "the legacy signerName is not allowed via this API version");
    }
    if domain.len() > 253 {
        errors.too_long(signer, 253);
    }
    if let Some(label) = domain.split('.').find(|label| names::dns_label(label).is_err()) {
        let named = |faults: Violations| faults.prefixed(&format!("validating label {}: ", Quoted(label)));
        errors.check(signer, domain, |_| names::dns_label(label).map_err(named));
    }
    if !domain.contains('.') {
        errors.invalid(signer, domain, "should be a domain with at least two segments separated by dots");
    }
    if let Some(label) = path.split('.').find(|label| names::dns_subdomain(label).is_err()) {
        let named = |faults: Violations| faults.prefixed(&format!("validating label {}: ", Quoted(label)));
        errors.check(signer, path, |_| names::dns_subdomain(label).map_err(named));
    }
    if signer.text().len() > MAX_SIGNER_BYTES {
        errors.too_long(signer, MAX_SIGNER_BYTES);
    }
}

fn validate_conditions(status: &Value, errors: &mut FieldErrors) {
    let list = FieldRef::new(&status["conditions"], "status.conditions");
    let mut seen = HashSet::new();
    for condition in list.elements() {
        let kind = condition.value["type"].text();
        let state = condition.field("status");
        errors.need(condition.field("type"));
        if errors.need(state) {
            let is_final = DECISIONS.contains(&kind) || kind == "Failed";
            errors.one_of(state, state.text(), if is_final { &["True"] } else { &["False", "True", "Unknown"] });
        }
        if !seen.insert(kind) {
            errors.duplicate(condition.field("type"), kind);
        }
        if DECISIONS.contains(&kind) && DECISIONS.iter().all(|decision| seen.contains(decision)) {
            errors.invalid(list, kind, "Approved and Denied conditions are mutually exclusive");
        }
    }
}

fn check_request(encoded: &Value) -> Result<(), &'static str> {
    let bytes = BASE64_STANDARD.decode(encoded.text()).unwrap_or_default();
    // Only the first block counts. Readers differ in which malformed blocks they pass over, so where there is a second,
    // a signer might take that one unless the first is beyond doubt.
    let count = |text: &[u8]| bytes.windows(text.len()).filter(|part| *part == text).count();
    if count(b"-----BEGIN") > 1 && !begins_with_plain_request(&bytes) {
        return Err("PEM block type must be CERTIFICATE REQUEST");
    }
    let block = Pem::iter_from_buffer(&bytes).next().and_then(Result::ok);
    let is_ended = count(b"-----END CERTIFICATE REQUEST-----") > 0;
    let block = block.filter(|block| block.label == "CERTIFICATE REQUEST" && is_ended);
    let block = block.ok_or("PEM block type must be CERTIFICATE REQUEST")?;
    let Ok(([], request)) = X509CertificationRequest::from_der(&block.contents) else {
        return Err("is not a PKCS #10 certificate request");
    };
    if !keelson_tls::is_request_signed(&request) {
        return Err("its signature is wrong, or is not by RSA, ECDSA on P-256, P-384 or P-521, or Ed25519");
    }
    Ok(())
}

/// Whether the first PEM block is a request with nothing in it but lines of base64.
fn begins_with_plain_request(pem: &[u8]) -> bool {
    let Ok(text) = std::str::from_utf8(pem) else { return false };
    let mut lines = text.lines().skip_while(|line| !line.contains("-----BEGIN"));
    if lines.next() != Some("-----BEGIN CERTIFICATE REQUEST-----") {
        return false;
    }
    let mut body = String::new();
    for line in lines {
        if line == "-----END CERTIFICATE REQUEST-----" {
            return BASE64_STANDARD.decode(body).is_ok();
        }
        body.push_str(line);
    }
    false
}

fn check_certificates(encoded: &Value) -> Result<(), &'static str> {
    let bytes = BASE64_STANDARD.decode(encoded.text()).unwrap_or_default();
    let mut outcome = Err("must contain at least one CERTIFICATE PEM block");
    for block in Pem::iter_from_buffer(&bytes) {
        let block = block.map_err(|_| "holds a malformed PEM block")?;
        if block.label != "CERTIFICATE" {
            return Err("only CERTIFICATE PEM blocks are allowed");
        }
        block.parse_x509().map_err(|_| "holds a block that is not an X.509 certificate")?;
        outcome = Ok(());
    }
    outcome
}

fn progress(request: &Value) -> String {
    let has = |kind: &&str| conditions(&request["status"], kind).next().is_some();
    let decision = ["Denied", "Approved"].into_iter().find(has).unwrap_or("Pending");
    let issued = !request["status"]["certificate"].is_null();
    format!("{decision}{}{}", if has(&"Failed") { ",Failed" } else { "" }, if issued { ",Issued" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::begins_with_plain_request;

    #[test]
    fn other_blocks_may_follow_a_request_that_every_reader_takes() {
        let block = |body: &str, end: &str| format!("-----BEGIN CERTIFICATE REQUEST-----\n{body}\n-----END {end}\n");
        let plain = block("AAEC", "CERTIFICATE REQUEST-----");
        let is_taken = |first: &str| begins_with_plain_request(format!("{first}{plain}").as_bytes());
        assert!(is_taken(&plain));
        assert!(is_taken(&format!("a comment\n{}", plain.replace('\n', "\r\n"))));
        assert!(!is_taken(&block("AAEC", "CERTIFICATE-----")));
        assert!(!is_taken(&block("AAEC", "CERTIFICATE REQUEST----- and more")));
        assert!(!is_taken(&block("AAE", "CERTIFICATE REQUEST-----")));
        assert!(!is_taken(&format!(" {plain}")));
    }
}
