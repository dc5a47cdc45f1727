//! Ingresses: HTTP routes from outside the cluster to Services.

use keelson_model::ValueExt;
use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::{MAX_SHOWN_ITEMS, check_ip, check_port_name, load_balancer};
use crate::columns::{Column, or_placeholder};
use crate::common::{self, FieldRef};
use crate::network::validate_port;
use crate::rules::{FieldChecks, passes};
use crate::{Change, Strategy, metadata};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

pub struct Ingress;

impl Strategy for Ingress {
    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
        common::update_generation(object, change, |object, old| {
            !common::semantic_equal("networking.v1.IngressSpec", &object["spec"], &old["spec"])
        });
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        if change.subresource == "status" {
            for point in load_balancer::ingress_points(object).elements() {
                errors.check_if_set(point.field("ip"), check_ip);
                errors.check_if_set(point.field("hostname"), load_balancer::check_host_name);
            }
            return;
        }
        let spec = FieldRef::new(&object["spec"], "spec");
        if spec["rules"].is_null() && spec["defaultBackend"].is_null() {
            errors.invalid(spec, Value::Null, "either `defaultBackend` or `rules` must be specified");
        }
        if let Some(backend) = spec.field("defaultBackend").present() {
            validate_backend(backend, errors);
        }
        let old_spec = change.old.map_or(&Value::Null, |old| &old["spec"]);
        validate_rules(spec.field("rules"), &old_spec["rules"], errors);
        validate_tls(spec.field("tls"), &old_spec["tls"], errors);
        errors.check_if_set(spec.field("ingressClassName"), names::dns_subdomain);
        if change.old.is_none()
            && let Some(annotated_class) = object["metadata"]["annotations"][CLASS_ANNOTATION].as_str()
            && let Some(class) = spec["ingressClassName"].as_str()
            && annotated_class != class
        {
            let field = format_args!("annotations.{CLASS_ANNOTATION}");
            errors.invalid(field, annotated_class, "must match `ingressClassName` when both are specified");
        }
    }

    fn warnings(&self, object: &Value, change: Change, warnings: &mut Vec<String>) {
        let has_class_annotation = !object["metadata"]["annotations"][CLASS_ANNOTATION].is_null();
        if change.subresource == "status" {
            load_balancer::warn_of_status(object, warnings);
        } else if change.old.is_none() && has_class_annotation && object["spec"]["ingressClassName"].is_null() {
            warnings.push(format!(
                "annotation {CLASS_ANNOTATION:?} is deprecated, please use 'spec.ingressClassName' instead"
            ));
        }
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        common::spec_or_status_reset_fields(subresource)
    }

    fn key_prefix(&self) -> Option<&str> {
        Some("ingress")
    }

    fn columns(&self) -> Vec<Column> {
        let ports = |object: &Value| {
            if object["spec"]["tls"].is_null() { "80" } else { "80, 443" }
        };
        vec![
            Column::name(),
            Column::text("Class", "The IngressClass that serves it.", "spec.ingressClassName", "<none>"),
            Column::new("Hosts", "The hosts that its rules name.", hosts_cell),
            Column::new("Address", "Where it takes traffic.", |object| load_balancer::addresses(object).join(",")),
            Column::new("Ports", "The ports that it takes traffic on.", ports),
            Column::age(),
        ]
    }
}

/// Early releases did not validate the paths of a rule with a wildcard host. If the stored rules have an invalid one of
/// those, none of them is validated.
fn validate_rules(rules: FieldRef, old_rules: &Value, errors: &mut FieldErrors) {
    let mut stored_wildcard_rules = old_rules.items().iter().filter(|rule| is_wildcard(rule));
    let validates_wildcards =
        stored_wildcard_rules.all(|rule| passes(|errors| validate_paths(FieldRef::new(rule, ""), errors)));
    for rule in rules.elements() {
        errors.check_if_set(rule.field("host"), |name| {
            names::all([load_balancer::check_not_an_address(name), check_host(name)])
        });
        if validates_wildcards || !is_wildcard(&rule) {
            validate_paths(rule, errors);
        }
    }
}

/// Early releases did not validate the names of secrets. If a stored one is invalid, none is validated.
fn validate_tls(entries: FieldRef, old_entries: &Value, errors: &mut FieldErrors) {
    let mut stored_names = old_entries.items().iter().filter_map(|tls| tls["secretName"].as_str());
    let validates_secret_names = stored_names.all(|name| names::dns_subdomain(name).is_ok());
    for tls in entries.elements() {
        for name in tls.field("hosts").elements() {
            errors.check_if_set(name, check_host);
        }
        if validates_secret_names {
            errors.check_if_set(tls.field("secretName"), names::dns_subdomain);
        }
    }
}

/// The `Hosts` cell, which shows the first few hosts. As in upstream, rules with no host are counted among the rest.
fn hosts_cell(object: &Value) -> String {
    let rules = object["spec"]["rules"].items();
    let mut rest = rules.iter();
    let hosts = rest.by_ref().filter_map(|rule| rule["host"].as_str());
    let shown = hosts.take(MAX_SHOWN_ITEMS).collect::<Vec<_>>().join(",");
    if rest.next().is_some() {
        format!("{shown} + {} more...", rules.len() - MAX_SHOWN_ITEMS)
    } else {
        or_placeholder(shown, "*")
    }
}

fn is_wildcard(rule: &Value) -> bool {
    rule["host"].text().contains('*')
}

fn check_host(name: &str) -> Check {
    if name.contains('*') {
        names::wildcard_subdomain(name)
    } else {
        names::dns_subdomain(name)
    }
}

fn validate_paths(rule: FieldRef, errors: &mut FieldErrors) {
    let Some(http) = rule.field("http").present() else { return };
    if http["paths"].items().is_empty() {
        errors.required(http.field("paths"), "");
    }
    for route in http.field("paths").elements() {
        let path = route.field("path");
        let path_type = route.field("pathType");
        match path_type.as_str() {
            None => {
                errors.required(path_type, "pathType must be specified");
                continue;
            }
            Some("Exact" | "Prefix") => {
                errors.check_string(path, |path| names::all([check_absolute_path(path), check_normalized_path(path)]))
            }
            Some("ImplementationSpecific") => errors.check_if_set(path, check_absolute_path),
            Some(other) => errors.one_of(path_type, other, &["Exact", "ImplementationSpecific", "Prefix"]),
        }
        validate_backend(route.field("backend"), errors);
    }
}

fn check_absolute_path(path: &str) -> Check {
    names::require(path.starts_with('/'), "must be an absolute path")
}

/// A path may have no empty, `.` or `..` segment, and no escaped slash.
fn check_normalized_path(path: &str) -> Check {
    let mut violations = Vec::new();
    for part in ["//", "/./", "/../", "%2f", "%2F"] {
        if path.contains(part) {
            violations.push(Err(format!("must not contain '{part}'").into()));
        }
    }
    for suffix in ["/..", "/."] {
        if path.ends_with(suffix) {
            violations.push(Err(format!("cannot end with '{suffix}'").into()));
        }
    }
    names::all(violations)
}

fn validate_backend(backend: FieldRef, errors: &mut FieldErrors) {
    match (backend.field("resource").present(), backend.field("service").present()) {
        (Some(_), Some(_)) => errors.invalid(backend, "", "cannot set both resource and service backends"),
        (None, None) => errors.invalid(backend, "", "resource or service backend is required"),
        (Some(resource), None) => validate_reference(resource, errors),
        (None, Some(service)) => validate_service_backend(backend, service, errors),
    }
}

fn validate_service_backend(backend: FieldRef, service: FieldRef, errors: &mut FieldErrors) {
    errors.require_valid(service.field("name"), names::dns_1035_label);
    let port = service.field("port");
    match (port.field("name").present(), port.field("number").present()) {
        (Some(_), Some(_)) => errors.invalid(backend, "", "cannot set both port name & port number"),
        (None, None) => errors.required(backend, "port name or number is required"),
        (Some(name), None) => errors.check_if_set(name, check_port_name),
        (None, Some(number)) => validate_port(number, errors),
    }
}

/// Validates a reference to an object of any kind, by `apiGroup`, `kind` and `name`.
pub fn validate_reference(reference: FieldRef, errors: &mut FieldErrors) {
    errors.check_if_set(reference.field("apiGroup"), names::dns_subdomain);
    errors.require_valid(reference.field("kind"), names::path_segment);
    errors.require_valid(reference.field("name"), names::path_segment);
}
