//! Secrets. No message here may show a value, beyond the one character at which its JSON breaks.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use keelson_tls::{IdentityError, identity, parse_certificates, parse_private_key};
use serde_json::Value;

use super::config_map::{MAX_DATA_BYTES, data_column, decoded_length, validate_data, validate_immutable};
use crate::columns::Column;
use crate::json_errors::{self, Wanted};
use crate::{Change, SelectableField, Strategy, metadata};

const ACCOUNT_ANNOTATION: &str = "kubernetes.io/service-account.name";

pub struct Secret;

impl Strategy for Secret {
    fn set_defaults(&self, object: &mut Value) {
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
        let data = &object["data"];
        let absent = |key: &&str| data[key].is_null();
        let missing = match object["type"].text().strip_prefix("kubernetes.io/").unwrap_or_default() {
            "tls" => ["tls.crt", "tls.key"].into_iter().filter(absent).collect(),
            "basic-auth" if ["username", "password"].iter().all(absent) => vec!["username", "password"],
            "ssh-auth" if data["ssh-privatekey"].text().is_empty() => vec!["ssh-privatekey"],
            "dockercfg" => return validate_json(data, ".dockercfg", errors),
            "dockerconfigjson" => return validate_json(data, ".dockerconfigjson", errors),
            "service-account-token" if object["metadata"]["annotations"][ACCOUNT_ANNOTATION].text().is_empty() => {
                return errors.required(format_args!("metadata.annotations[{ACCOUNT_ANNOTATION}]"), "");
            }
            _ => Vec::new(),
        };
        missing.iter().for_each(|key| errors.required(format_args!("data[{key}]"), ""));
    }

    fn warnings(&self, object: &Value, _: Change, warnings: &mut Vec<String>) {
        if object["type"] == "kubernetes.io/tls" {
            let decoded = |key: &str| BASE64_STANDARD.decode(object["data"][key].text()).unwrap_or_default();
            warnings.extend(check_key_pair(&decoded("tls.crt"), &decoded("tls.key")).err().map(str::to_owned));
        }
    }

    fn selectable_fields(&self) -> Vec<SelectableField> {
        vec![SelectableField::new("type")]
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), Column::text("Type", "What it is for.", "type", ""), data_column(), Column::age()]
    }
}

fn validate_json(data: &Value, key: &str, errors: &mut FieldErrors) {
    let Some(encoded) = data[key].as_str() else {
        return errors.required(format_args!("data[{key}]"), "");
    };
    let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    if let Err(why) = json_errors::read(&bytes, Wanted::Object, "map[string]interface {}") {
        errors.invalid(format_args!("data[{key}]"), "<secret contents redacted>", why);
    }
}

fn check_key_pair(certificate: &[u8], key: &[u8]) -> Result<(), &'static str> {
    let chain = parse_certificates(certificate).map_err(|_| "tls: failed to find any PEM data in certificate input")?;
    let key = parse_private_key(key).map_err(|_| "tls: failed to find any PEM data in key input")?;
    match identity(chain, key) {
        Err(IdentityError::KeyMismatch) => Err("tls: private key does not match public key"),
        Err(IdentityError::Certificate(_)) => Err("x509: malformed certificate"),
        // A key of a kind that cannot be read here may well suit whoever uses the Secret.
        Ok(_) | Err(IdentityError::UnsupportedKey) => Ok(()),
    }
}
