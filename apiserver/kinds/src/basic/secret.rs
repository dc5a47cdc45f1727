//! Secrets. No error or warning may show a secret's value, beyond the one character at which its JSON is malformed.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use keelson_tls::{IdentityError, identity, parse_certificates, parse_private_key};
use serde_json::Value;

use super::config_map::{MAX_DATA_BYTES, data_column, decoded_length, validate_data, validate_immutable};
use crate::columns::Column;
use crate::json_errors::{self, Expected};
use crate::{Change, SelectableField, Strategy, metadata};

const ACCOUNT_ANNOTATION: &str = "kubernetes.io/service-account.name";

pub struct Secret;

impl Strategy for Secret {
    fn set_defaults(&self, object: &mut Value) {
        // `stringData` is write-only. Its entries are encoded into `data`.
        for (key, text) in object.take_field("stringData").entries() {
            object["data"].set(key, BASE64_STANDARD.encode(text.text()));
        }
        if object["type"].is_null() {
            object.set("type", "Opaque");
        }
    }

    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        if let Some(old) = old {
            errors.immutable("type", &object["type"], &old["type"]);
        }
        validate_immutable(object, old, errors);
        if validate_data(object, "data", decoded_length, errors) > MAX_DATA_BYTES {
            errors.too_long("data", MAX_DATA_BYTES);
        }
        validate_required_keys(object, errors);
    }

    fn warnings(&self, object: &Value, _: Change, warnings: &mut Vec<String>) {
        if object["type"] == "kubernetes.io/tls" {
            let decoded = |key: &str| BASE64_STANDARD.decode(object["data"][key].text()).unwrap_or_default();
            if let Err(warning) = check_key_pair(&decoded("tls.crt"), &decoded("tls.key")) {
                warnings.push(warning.to_owned());
            }
        }
    }

    fn selectable_fields(&self) -> Vec<SelectableField> {
        vec![SelectableField::new("type")]
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), Column::text("Type", "What it is for.", "type", ""), data_column(), Column::age()]
    }
}

/// Each built-in type of Secret requires certain keys.
fn validate_required_keys(secret: &Value, errors: &mut FieldErrors) {
    let data = &secret["data"];
    let mut report_missing = |key: &str| errors.required(format_args!("data[{key}]"), "");
    match secret["type"].text() {
        "kubernetes.io/tls" => {
            for key in ["tls.crt", "tls.key"] {
                if data[key].is_null() {
                    report_missing(key);
                }
            }
        }
        "kubernetes.io/basic-auth" if data["username"].is_null() && data["password"].is_null() => {
            report_missing("username");
            report_missing("password");
        }
        "kubernetes.io/ssh-auth" if data["ssh-privatekey"].text().is_empty() => report_missing("ssh-privatekey"),
        "kubernetes.io/dockercfg" => validate_json(data, ".dockercfg", errors),
        "kubernetes.io/dockerconfigjson" => validate_json(data, ".dockerconfigjson", errors),
        "kubernetes.io/service-account-token"
            if secret["metadata"]["annotations"][ACCOUNT_ANNOTATION].text().is_empty() =>
        {
            errors.required(format_args!("metadata.annotations[{ACCOUNT_ANNOTATION}]"), "");
        }
        _ => {}
    }
}

/// The entry `key` is required, and must hold a JSON object.
fn validate_json(data: &Value, key: &str, errors: &mut FieldErrors) {
    let Some(encoded) = data[key].as_str() else {
        errors.required(format_args!("data[{key}]"), "");
        return;
    };
    let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    if let Err(detail) = json_errors::read(&bytes, Expected::Object, "map[string]interface {}") {
        errors.invalid(format_args!("data[{key}]"), "<secret contents redacted>", detail);
    }
}

/// The error is a warning, in the words of Go's `tls.X509KeyPair`.
fn check_key_pair(certificate: &[u8], key: &[u8]) -> Result<(), &'static str> {
    let chain = parse_certificates(certificate).map_err(|_| "tls: failed to find any PEM data in certificate input")?;
    let key = parse_private_key(key).map_err(|_| "tls: failed to find any PEM data in key input")?;
    match identity(chain, key) {
        Err(IdentityError::KeyMismatch) => Err("tls: private key does not match public key"),
        Err(IdentityError::Certificate(_)) => Err("x509: malformed certificate"),
        // A key of an algorithm that this server cannot read may still suit whoever uses the Secret.
        Ok(_) | Err(IdentityError::UnsupportedKey) => Ok(()),
    }
}
