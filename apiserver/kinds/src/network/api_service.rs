//! APIServices, each of which says who serves one version of an API group: this server (a *local* one), or a Service.
//!
//! They are stored and validated, but no request is passed on to the Service that one names.

use keelson_model::go_format::Quoted;
use keelson_model::status::FieldErrors;
use keelson_model::time::Time;
use keelson_model::{ValueExt, names};
use serde_json::{Value, json};

use super::validate_service_reference_port;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::reset_client_metadata;
use crate::metadata::{self, NameRule};
use crate::rules::FieldChecks;
use crate::{Change, Strategy};

const MAX_GROUP_PRIORITY: i64 = 20_000;
const MAX_VERSION_PRIORITY: i64 = 1000;

pub struct ApiService;

impl Strategy for ApiService {
    fn name_rule(&self) -> NameRule {
        NameRule::Deferred
    }

    fn set_defaults(&self, object: &mut Value) {
        if let Some(service) = object.pointer_mut("/spec/service") {
            service.set_default("port", 443);
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
        match change.old {
            None if common::value_at(object, "spec.service").is_null() => {
                let available = json!({
                    "type": "Available", "status": "True", "lastTransitionTime": Time::now().text(),
                    "reason": "Local", "message": "Local APIServices are always available",
                });
                object.set("status", json!({"conditions": [available]}));
            }
            Some(old) if change.subresource == "status" => reset_client_metadata(object, old),
            _ => {}
        }
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        if change.subresource == "status" {
            for condition in FieldRef::new(&object["status"]["conditions"], "status.conditions").elements() {
                errors.check_one_of(condition.field("status"), &["True", "False", "Unknown"]);
            }
            return;
        }
        let spec = FieldRef::new(&object["spec"], "spec");
        let expected_name = format!("{}.{}", spec["version"].text(), spec["group"].text());
        let name_rule = |name: &str, _| {
            names::path_segment(name)?;
            if name != expected_name {
                return Err(format!("must be `spec.version+\".\"+spec.group`: {}", Quoted(&expected_name)).into());
            }
            Ok(())
        };
        metadata::validate(&object["metadata"], name_rule, errors);
        if spec["group"].is_null() && spec["version"] != "v1" {
            errors.required(spec.field("group"), "only v1 may have an empty group and it better be legacy kube");
        }
        errors.check_if_set(spec.field("group"), names::dns_subdomain);
        errors.check_string(spec.field("version"), names::dns_1035_label);
        validate_priority(spec.field("groupPriorityMinimum"), MAX_GROUP_PRIORITY, errors);
        validate_priority(spec.field("versionPriority"), MAX_VERSION_PRIORITY, errors);
        validate_backend(spec, errors);
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        if subresource == "status" {
            &["spec", "metadata"]
        } else {
            &["status"]
        }
    }

    fn requires_resource_version(&self) -> bool {
        true
    }

    fn key_prefix(&self) -> Option<&str> {
        Some("apiregistration.k8s.io/apiservices")
    }

    fn columns(&self) -> Vec<Column> {
        let service = |object: &Value| match &object["spec"]["service"] {
            Value::Null => "Local".to_owned(),
            service => format!("{}/{}", service["namespace"].text(), service["name"].text()),
        };
        vec![
            Column::name(),
            Column::new("Service", "The Service that serves the group and version.", service),
            Column::new("Available", "Whether it answers.", available_cell),
            Column::age(),
        ]
    }
}

fn validate_priority(priority: FieldRef, max: i64, errors: &mut FieldErrors) {
    if !(1..=max).contains(&priority.number()) {
        errors.invalid(priority, priority.number(), format!("must be positive and less than {max}"));
    }
}

/// Validates `service`, and the TLS settings, which a local APIService may not have.
fn validate_backend(spec: FieldRef, errors: &mut FieldErrors) {
    let ca_bundle = spec.field("caBundle");
    let insecure = spec.field("insecureSkipTLSVerify");
    let Some(service) = spec.field("service").present() else {
        if !ca_bundle.is_null() {
            let decoded_bytes = ca_bundle.text().trim_end_matches('=').len() * 3 / 4;
            errors.invalid(ca_bundle, format!("{decoded_bytes} bytes"), "local APIServices may not have a caBundle");
        }
        if !insecure.is_null() {
            errors.invalid(insecure, true, "local APIServices may not have insecureSkipTLSVerify");
        }
        return;
    };
    errors.require_fields(service, &["namespace", "name"]);
    validate_service_reference_port(service.field("port"), errors);
    if !insecure.is_null() && !ca_bundle.is_null() {
        errors.invalid(insecure, true, "may not be true if caBundle is present");
    }
}

/// The `Available` cell, such as `True` or `False (MissingEndpoints)`.
fn available_cell(object: &Value) -> String {
    let conditions = object["status"]["conditions"].items();
    let Some(condition) = conditions.iter().find(|condition| condition["type"] == "Available") else {
        return "Unknown".to_owned();
    };
    let status = condition["status"].text();
    let reason = condition["reason"].text();
    if status == "True" || reason.is_empty() {
        status.to_owned()
    } else {
        format!("{status} ({reason})")
    }
}
