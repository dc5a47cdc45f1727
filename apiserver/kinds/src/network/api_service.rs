//! APIServices. They are stored and checked, but no request is passed on to the Service that one names.

use keelson_model::ValueExt;
use keelson_model::go_format::Quoted;
use keelson_model::names::{self};
use keelson_model::status::FieldErrors;
use keelson_model::time::Time;
use serde_json::{Value, json};

use super::called_port;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::metadata::NameRule;
use crate::rules::Rules;
use crate::{Change, Strategy, metadata};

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
            Some(old) if change.subresource == "status" => {
                for field in ["labels", "annotations", "finalizers", "ownerReferences"] {
                    object["metadata"].set(field, old["metadata"][field].clone());
                }
            }
            _ => {}
        }
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        if change.subresource == "status" {
            for condition in FieldRef::new(&object["status"]["conditions"], "status.conditions").elements() {
                errors.one_of(condition.field("status"), condition["status"].text(), &["True", "False", "Unknown"]);
            }
            return;
        }
        let spec = FieldRef::new(&object["spec"], "spec");
        let name = format!("{}.{}", spec["version"].text(), spec["group"].text());
        let name_rule = |given: &str, _| {
            names::path_segment(given)?;
            if given == name {
                Ok(())
            } else {
                Err(format!("must be `spec.version+\".\"+spec.group`: {}", Quoted(&name)).into())
            }
        };
        metadata::validate(&object["metadata"], name_rule, errors);
        if spec["group"].is_null() && spec["version"] != "v1" {
            errors.required(spec.field("group"), "only v1 may have an empty group and it better be legacy kube");
        }
        errors.spelled_if_set(spec.field("group"), names::dns_subdomain);
        errors.check(spec.field("version"), spec["version"].text(), names::dns_1035_label);
        for (priority, max) in [(spec.field("groupPriorityMinimum"), 20_000), (spec.field("versionPriority"), 1000)] {
            if !(1..=max).contains(&priority.number()) {
                errors.invalid(priority, priority.number(), format!("must be positive and less than {max}"));
            }
        }
        let bundle = spec.field("caBundle");
        let insecure = spec.field("insecureSkipTLSVerify");
        let Some(service) = spec.field("service").present() else {
            if !bundle.is_null() {
                let bytes = bundle.text().trim_end_matches('=').len() * 3 / 4;
                errors.invalid(bundle, format!("{bytes} bytes"), "local APIServices may not have a caBundle");
            }
            if !insecure.is_null() {
                errors.invalid(insecure, true, "local APIServices may not have insecureSkipTLSVerify");
            }
            return;
        };
        errors.need_spelled(service.field("namespace"), |_| Ok(()));
        errors.need_spelled(service.field("name"), |_| Ok(()));
        called_port(service.field("port"), errors);
        if !insecure.is_null() && !bundle.is_null() {
            errors.invalid(insecure, true, "may not be true if caBundle is present");
        }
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
            Column::new("Available", "Whether it answers.", availability),
            Column::age(),
        ]
    }
}

fn availability(object: &Value) -> String {
    let found = object["status"]["conditions"].items().iter().find(|condition| condition["type"] == "Available");
    match found.map(|condition| (condition["status"].text(), condition["reason"].text())) {
        None => "Unknown".to_owned(),
        Some((status @ "True", _) | (status, "")) => status.to_owned(),
        Some((status, reason)) => format!("{status} ({reason})"),
    }
}
