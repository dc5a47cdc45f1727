//! Ingresses: HTTP routes from outside to Services.

use keelson_model::ValueExt;
use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::{balancer, ip, or_else, port, port_name};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::Rules;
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
            for point in balancer::points(object).elements() {
                errors.spelled_if_set(point.field("ip"), ip);
                errors.spelled_if_set(point.field("hostname"), balancer::host_name);
            }
            return;
        }
        let spec = FieldRef::new(&object["spec"], "spec");
        if spec["rules"].is_null() && spec["defaultBackend"].is_null() {
            errors.invalid(spec, (), "either `defaultBackend` or `rules` must be specified");
        }
        if let Some(backend) = spec.field("defaultBackend").present() {
            validate_backend(backend, errors);
        }
        // Early releases let two mistakes through. An object that has one may keep making it.
        let old = change.old.map_or(&Value::Null, |old| &old["spec"]);
        let mut earlier = FieldErrors::default();
        let wildcards = old["rules"].items().iter().filter(|rule| is_wildcard(rule));
        wildcards.for_each(|rule| validate_paths(FieldRef::new(rule, ""), &mut earlier));
        let mut secrets = old["tls"].items().iter().filter_map(|tls| tls["secretName"].as_str());
        let any_secret_name = secrets.any(|name| names::dns_subdomain(name).is_err());
        for rule in spec.field("rules").elements() {
            errors.spelled_if_set(rule.field("host"), |name| names::all([balancer::not_an_address(name), host(name)]));
            if earlier.is_empty() || !is_wildcard(&rule) {
                validate_paths(rule, errors);
            }
        }
        for tls in spec.field("tls").elements() {
            tls.field("hosts").elements().for_each(|name| errors.spelled_if_set(name, host));
            if !any_secret_name {
                errors.spelled_if_set(tls.field("secretName"), names::dns_subdomain);
            }
        }
        errors.spelled_if_set(spec.field("ingressClassName"), names::dns_subdomain);
        if let (None, Some(annotated), Some(named)) = (
            change.old,
            object["metadata"]["annotations"][CLASS_ANNOTATION].as_str(),
            spec["ingressClassName"].as_str(),
        ) && annotated != named
        {
            let field = format_args!("annotations.{CLASS_ANNOTATION}");
            errors.invalid(field, annotated, "must match `ingressClassName` when both are specified");
        }
    }

    fn warnings(&self, object: &Value, change: Change, warnings: &mut Vec<String>) {
        let annotated = !object["metadata"]["annotations"][CLASS_ANNOTATION].is_null();
        if change.subresource == "status" {
            balancer::warnings(object, warnings);
        } else if change.old.is_none() && annotated && object["spec"]["ingressClassName"].is_null() {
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
            Column::new("Hosts", "The hosts that its rules name.", hosts),
            Column::new("Address", "Where it takes traffic.", |object| balancer::addresses(object).join(",")),
            Column::new("Ports", "The ports that it takes traffic on.", ports),
            Column::age(),
        ]
    }
}

/// The first three hosts. Whatever rules follow them are counted, with or without a host.
fn hosts(object: &Value) -> String {
    let rules = object["spec"]["rules"].items();
    let mut rest = rules.iter();
    let shown = rest.by_ref().filter_map(|rule| rule["host"].as_str()).take(3).collect::<Vec<_>>().join(",");
    if rest.next().is_some() {
        format!("{shown} + {} more...", rules.len() - 3)
    } else {
        or_else(shown, "*")
    }
}

fn is_wildcard(rule: &Value) -> bool {
    rule["host"].text().contains('*')
}

fn host(name: &str) -> Check {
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
                errors.check(path, path.text(), |path| names::all([absolute(path), normalized(path)]))
            }
            Some("ImplementationSpecific") => errors.spelled_if_set(path, absolute),
            Some(other) => errors.one_of(path_type, other, &["Exact", "ImplementationSpecific", "Prefix"]),
        }
        validate_backend(route.field("backend"), errors);
    }
}

fn absolute(path: &str) -> Check {
    names::require(path.starts_with('/'), "must be an absolute path")
}

fn normalized(path: &str) -> Check {
    let within = ["//", "/./", "/../", "%2f", "%2F"].into_iter().filter(|part| path.contains(part));
    let within = within.map(|part| format!("must not contain '{part}'"));
    let at_end = ["/..", "/."].into_iter().filter(|part| path.ends_with(part));
    let at_end = at_end.map(|part| format!("cannot end with '{part}'"));
    names::all(within.chain(at_end).map(|fault| Err(fault.into())))
}

fn validate_backend(backend: FieldRef, errors: &mut FieldErrors) {
    let service = match (backend.field("resource").present(), backend.field("service").present()) {
        (Some(_), Some(_)) => return errors.invalid(backend, "", "cannot set both resource and service backends"),
        (None, None) => return errors.invalid(backend, "", "resource or service backend is required"),
        (Some(resource), None) => return validate_reference(resource, errors),
        (None, Some(service)) => service,
    };
    errors.need_spelled(service.field("name"), names::dns_1035_label);
    let target = service.field("port");
    match (target.field("name").present(), target.field("number").present()) {
        (Some(_), Some(_)) => errors.invalid(backend, "", "cannot set both port name & port number"),
        (None, None) => errors.required(backend, "port name or number is required"),
        (Some(name), None) => errors.spelled_if_set(name, port_name),
        (None, Some(number)) => port(number, errors),
    }
}

/// A reference to an object of any kind, by `apiGroup`, `kind` and `name`.
pub fn validate_reference(reference: FieldRef, errors: &mut FieldErrors) {
    errors.spelled_if_set(reference.field("apiGroup"), names::dns_subdomain);
    errors.need_spelled(reference.field("kind"), names::path_segment);
    errors.need_spelled(reference.field("name"), names::path_segment);
}
