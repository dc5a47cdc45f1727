//! Validates a container's environment, and the downward API's references, which volumes use too.

use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt};
use serde_json::Value;

use crate::common::FieldRef;
use crate::rules::{FieldChecks, check_subdomain_prefix, require};

/// The fields of a pod that an environment variable may take its value from.
const VARIABLE_FIELDS: [&str; 9] = [
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
/// Fields that the downward API knows but no variable may use. They get another error than an unknown field does.
const OTHER_FIELDS: [&str; 5] =
    ["metadata.annotations", "metadata.labels", "spec.restartPolicy", "spec.schedulerName", "status.phase"];
const RESOURCES: [&str; 6] = [
    "limits.cpu",
    "limits.ephemeral-storage",
    "limits.memory",
    "requests.cpu",
    "requests.ephemeral-storage",
    "requests.memory",
];
const BYTE_DIVISORS: [&str; 13] = ["1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"];
const ONLY_ONE: &str = "may not have more than one field specified at a time";

pub fn validate(container: FieldRef, errors: &mut FieldErrors) {
    for variable in container.field("env").elements() {
        errors.require_valid(variable.field("name"), check_variable_name);
        if let Some(source) = variable.field("valueFrom").present() {
            validate_value_source(source, &variable["value"], errors);
        }
    }
    let sources = container.field("envFrom");
    for source in sources.elements() {
        errors.check_if_set(source.field("prefix"), check_variable_name);
        let mut reference_count = 0;
        for name in ["configMapRef", "secretRef"] {
            if let Some(reference) = source.field(name).present() {
                reference_count += 1;
                errors.require_valid(reference.field("name"), check_subdomain_prefix);
            }
        }
        match reference_count {
            0 => errors.invalid(sources, "", "must specify one of: `configMapRef` or `secretRef`"),
            1 => {}
            _ => errors.invalid(sources, "", ONLY_ONE),
        }
    }
}

fn check_variable_name(name: &str) -> Check {
    require(
        name.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'='),
        "a valid environment variable name must consist only of printable ASCII characters other than '='",
    )
}

/// Validates a variable's `valueFrom`. `value` is its literal value, which it may not have as well.
fn validate_value_source(source: FieldRef, value: &Value, errors: &mut FieldErrors) {
    for kind in ["fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef", "fileKeyRef"] {
        let Some(reference) = source.field(kind).present() else { continue };
        match kind {
            "fieldRef" => validate_field_reference(reference, &VARIABLE_FIELDS, errors),
            "resourceFieldRef" => validate_resource_reference(reference, UsedIn::Environment, errors),
            "fileKeyRef" => errors.require_fields(reference, &["volumeName", "path", "key"]),
            _ => {
                errors.check_string(reference.field("name"), names::dns_subdomain);
                errors.require_valid(reference.field("key"), names::data_key);
            }
        }
    }
    let detail = match source.entries().count() {
        0 => "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`",
        _ if !value.is_null() => "may not be specified when `value` is not empty",
        1 => return,
        _ => ONLY_ONE,
    };
    errors.invalid(source, "", detail);
}

/// Validates an `ObjectFieldSelector`. It must name one of `supported`, or a single label or annotation.
pub fn validate_field_reference(reference: FieldRef, supported: &[&str], errors: &mut FieldErrors) {
    let path = reference.field("fieldPath");
    if !errors.require(path) {
        return;
    }
    if reference["apiVersion"] != "v1" {
        let version = reference["apiVersion"].text();
        errors.invalid_field(path, format_args!("error converting fieldPath: unsupported pod version: {version}"));
        return;
    }
    // `spec.host` is an old name for `spec.nodeName`.
    let name = if path.text() == "spec.host" { "spec.nodeName" } else { path.text() };
    let map_and_key = name.strip_suffix("']").and_then(|rest| rest.split_once("['"));
    match map_and_key {
        Some(("metadata.labels", key)) => errors.check(reference, key, names::qualified_name),
        Some(("metadata.annotations", key)) => errors.check(reference, &key.to_lowercase(), names::qualified_name),
        Some(_) => {
            errors.invalid_field(
                path,
                format_args!("error converting fieldPath: field label does not support subscript: {name}"),
            );
        }
        None if VARIABLE_FIELDS.contains(&name) || OTHER_FIELDS.contains(&name) => errors.one_of(path, name, supported),
        _ => errors.invalid_field(path, format_args!("error converting fieldPath: field label not supported: {name}")),
    }
}

/// Where a `ResourceFieldSelector` appears. In a volume, it must say which container it means.
#[derive(Clone, Copy, PartialEq)]
pub enum UsedIn {
    Environment,
    Volume,
}

/// Validates a `ResourceFieldSelector`.
pub fn validate_resource_reference(reference: FieldRef, used_in: UsedIn, errors: &mut FieldErrors) {
    let resource = reference.field("resource");
    let name = resource.text();
    let is_huge_pages = name.starts_with("limits.hugepages-") || name.starts_with("requests.hugepages-");
    let has_container = used_in == UsedIn::Environment || errors.require(reference.field("containerName"));
    if has_container && !is_huge_pages {
        errors.require_one_of(resource, &RESOURCES);
    }
    if is_huge_pages || RESOURCES.contains(&name) {
        validate_divisor(reference.field("divisor"), name, errors);
    }
}

/// `resource` is a supported one, such as `limits.cpu`. A divisor of zero means the default.
fn validate_divisor(divisor: FieldRef, resource: &str, errors: &mut FieldErrors) {
    let is_cpu = resource.ends_with(".cpu");
    let supported: &[&str] = if is_cpu { &["1m", "1"] } else { &BYTE_DIVISORS };
    if Quantity::of(&divisor).is_zero() || supported.contains(&divisor.text()) {
        return;
    }
    let values = supported.join(if is_cpu { " and " } else { ", " });
    let (_, name) = resource.split_once('.').unwrap_or_default();
    let description = match name {
        "ephemeral-storage" => "local ephemeral storage",
        _ if name.starts_with("hugepages-") => "hugepages",
        _ => name,
    };
    let detail = format_args!("only divisor's values {values} are supported with the {description} resource");
    errors.invalid(divisor, resource, detail);
}
