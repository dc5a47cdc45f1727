//! A container's environment, and the references to the pod's own fields that volumes use too.

use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt};

use crate::common::FieldRef;
use crate::rules::{Rules, require, subdomain_prefix};

const FIELDS: [&str; 9] = [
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
/// Known fields that no variable may hold.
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
        errors.need_spelled(variable.field("name"), variable_name);
        if let Some(source) = variable.field("valueFrom").present() {
            value_source(source, !variable["value"].is_null(), errors);
        }
    }
    let imports = container.field("envFrom");
    for import in imports.elements() {
        errors.spelled_if_set(import.field("prefix"), variable_name);
        let references = ["configMapRef", "secretRef"].map(|name| import.field(name).present());
        for reference in references.iter().flatten() {
            errors.need_spelled(reference.field("name"), subdomain_prefix);
        }
        match references {
            [None, None] => errors.invalid(imports, "", "must specify one of: `configMapRef` or `secretRef`"),
            [Some(_), Some(_)] => errors.invalid(imports, "", ONLY_ONE),
            _ => {}
        }
    }
}

fn variable_name(name: &str) -> Check {
    require(
        name.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'='),
        "a valid environment variable name must consist only of printable ASCII characters other than '='",
    )
}

fn value_source(source: FieldRef, has_value: bool, errors: &mut FieldErrors) {
    for kind in ["fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef", "fileKeyRef"] {
        let Some(reference) = source.field(kind).present() else { continue };
        match kind {
            "fieldRef" => field_reference(reference, &FIELDS, errors),
            "resourceFieldRef" => resource_reference(reference, false, errors),
            "fileKeyRef" => errors.need_each(reference, &["volumeName", "path", "key"]),
            _ => {
                errors.spelled(reference.field("name"), names::dns_subdomain);
                errors.need_spelled(reference.field("key"), names::data_key);
            }
        }
    }
    let why = match source.entries().count() {
        0 => "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`",
        _ if has_value => "may not be specified when `value` is not empty",
        1 => return,
        _ => ONLY_ONE,
    };
    errors.invalid(source, "", why);
}

/// An `ObjectFieldSelector`: one of `supported`, or one label or annotation.
pub fn field_reference(reference: FieldRef, supported: &[&str], errors: &mut FieldErrors) {
    let path = reference.field("fieldPath");
    if !errors.need(path) {
        return;
    }
    let name = if path.text() == "spec.host" { "spec.nodeName" } else { path.text() };
    match name.strip_suffix("']").and_then(|rest| rest.split_once("['")) {
        _ if reference["apiVersion"] != "v1" => {
            let version = reference["apiVersion"].text();
            errors.refuse(path, format_args!("error converting fieldPath: unsupported pod version: {version}"));
        }
        Some(("metadata.labels", key)) => errors.check(reference, key, names::qualified_name),
        Some(("metadata.annotations", key)) => errors.check(reference, &key.to_lowercase(), names::qualified_name),
        Some(_) => {
            errors.refuse(
                path,
                format_args!("error converting fieldPath: field label does not support subscript: {name}"),
            );
        }
        None if FIELDS.contains(&name) || OTHER_FIELDS.contains(&name) => errors.one_of(path, name, supported),
        _ => errors.refuse(path, format_args!("error converting fieldPath: field label not supported: {name}")),
    }
}

/// A `ResourceFieldSelector`. In a volume it must say which container it means.
pub fn resource_reference(reference: FieldRef, in_volume: bool, errors: &mut FieldErrors) {
    let resource = reference.field("resource");
    let divisor = reference.field("divisor");
    let name = resource.text();
    let huge_pages = name.starts_with("limits.hugepages-") || name.starts_with("requests.hugepages-");
    if (!in_volume || errors.need(reference.field("containerName"))) && !huge_pages {
        errors.need_choice(resource, &RESOURCES);
    }
    let divisors: &[&str] = if name.ends_with(".cpu") { &["1m", "1"] } else { &BYTE_DIVISORS };
    if (huge_pages || RESOURCES.contains(&name))
        && !Quantity::of(&divisor).is_zero()
        && !divisors.contains(&divisor.text())
    {
        let values = if name.ends_with(".cpu") {
            divisors.join(" and ")
        } else {
            divisors.join(", ")
        };
        let called = match name.split_once('.').unwrap_or_default().1 {
            _ if huge_pages => "hugepages",
            "ephemeral-storage" => "local ephemeral storage",
            other => other,
        };
        errors.invalid(
            divisor,
            name,
            format_args!("only divisor's values {values} are supported with the {called} resource"),
        );
    }
}
