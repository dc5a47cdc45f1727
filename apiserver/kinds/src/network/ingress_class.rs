//! IngressClasses, each of which names the controller that serves the Ingresses of that class.

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::ingress;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::{FieldChecks, validate_domain_prefixed_path};
use crate::{Change, Strategy, metadata};

const MAX_CONTROLLER_BYTES: usize = 250;

pub struct IngressClass;

impl Strategy for IngressClass {
    fn set_defaults(&self, object: &mut Value) {
        if let Some(parameters) = object.pointer_mut("/spec/parameters") {
            parameters.set_default("scope", "Cluster");
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::update_generation(object, change, |object, old| {
            !common::semantic_equal("networking.v1.IngressClassSpec", &object["spec"], &old["spec"])
        });
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        let controller = spec.field("controller");
        if let Some(old) = change.old {
            errors.immutable_string(controller, &old["spec"]["controller"]);
        }
        errors.check_max_bytes(controller, MAX_CONTROLLER_BYTES);
        validate_domain_prefixed_path(controller, errors);
        let Some(parameters) = spec.field("parameters").present() else {
            return;
        };
        ingress::validate_reference(parameters, errors);
        errors.one_of_if_set(parameters.field("scope"), &["Cluster", "Namespace"]);
        let namespace = parameters.field("namespace");
        match (parameters["scope"].text(), namespace.as_str()) {
            ("Namespace", None) => errors.required(namespace, "`parameters.scope` is set to 'Namespace'"),
            ("Namespace", Some(name)) => errors.check(namespace, name, names::dns_label),
            ("Cluster", Some(_)) => errors.forbidden(namespace, "`parameters.scope` is set to 'Cluster'"),
            _ => {}
        }
    }

    fn columns(&self) -> Vec<Column> {
        let parameters = |object: &Value| {
            let Some(parameters) = object["spec"].get("parameters") else {
                return "<none>".to_owned();
            };
            let group = parameters["apiGroup"].as_str().map(|group| format!(".{group}")).unwrap_or_default();
            format!("{}{group}/{}", parameters["kind"].text(), parameters["name"].text())
        };
        vec![
            Column::name(),
            Column::text("Controller", "The controller that serves this class.", "spec.controller", ""),
            Column::new("Parameters", "The object that configures it.", parameters),
            Column::age(),
        ]
    }
}
