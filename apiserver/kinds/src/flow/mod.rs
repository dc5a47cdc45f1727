//! FlowSchemas and PriorityLevelConfigurations, which configure API Priority and Fairness, and what the two share.

pub mod defaults;
mod level;
mod schema;

use std::collections::HashSet;
use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::common::{self, FieldRef};
use crate::{Change, Strategy};

pub(crate) fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    match (api_version, plural) {
        ("flowcontrol.apiserver.k8s.io/v1", "flowschemas") => Some(Arc::new(schema::FlowSchema)),
        ("flowcontrol.apiserver.k8s.io/v1", "prioritylevelconfigurations") => Some(Arc::new(level::PriorityLevel)),
        _ => None,
    }
}

/// A write to `status` changes no metadata but `managedFields`. `spec_type` is the generated table's name for the spec.
fn prepare(object: &mut Value, change: Change, spec_type: &str) {
    common::reset_spec_or_status(object, change);
    if change.subresource == "status"
        && let Some(old) = change.old
    {
        let managed_fields = object["metadata"].take_field("managedFields");
        object.set("metadata", old["metadata"].clone());
        object["metadata"].set("managedFields", managed_fields);
    }
    common::update_generation(object, change, |new, old| {
        !common::semantic_equal(spec_type, &new["spec"], &old["spec"])
    });
}

fn reset_fields(subresource: &str) -> &'static [&'static str] {
    if subresource == "status" {
        &["metadata", "spec"]
    } else {
        &["status"]
    }
}

fn validate_status(object: &Value, errors: &mut FieldErrors) {
    let conditions = FieldRef::new(&object["status"]["conditions"], "status.conditions");
    let mut types = HashSet::new();
    for condition in conditions.elements() {
        let condition_type = condition.value["type"].text();
        if !types.insert(condition_type) {
            errors.duplicate(condition.field("type"), condition_type);
        }
        if condition_type.is_empty() {
            errors.required(condition.field("type"), "");
        }
    }
}

/// A mandatory object must have its default spec. `spec` is the part of the object's spec to compare, and `spec_type`
/// is the generated table's name for it.
fn validate_mandatory_spec(
    object: &Value,
    spec: &Value,
    spec_type: &str,
    default_specs: fn() -> Vec<(&'static str, Value)>,
    errors: &mut FieldErrors,
) {
    let name = object["metadata"]["name"].text();
    if !defaults::MANDATORY.contains(&name) {
        return;
    }
    let has_default_spec = default_specs().iter().any(|(default_name, default_spec)| {
        *default_name == name && common::semantic_equal(spec_type, spec, default_spec)
    });
    if has_default_spec {
        return;
    }
    let is_exempt_level = name == "exempt" && spec_type == level::SPEC;
    let except = if is_exempt_level { " except the 'spec.exempt' field" } else { "" };
    let detail = format!("spec of '{name}'{except} must equal the fixed value");
    errors.invalid("spec", BadValue::typed(&object["spec"], spec_type), detail);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::defaults;
    use crate::testing::{invalid_fields, write};

    #[test]
    fn the_defaults_are_valid_and_complete_and_the_mandatory_ones_immutable() {
        for (plural, all) in [("flowschemas", defaults::schemas()), ("prioritylevelconfigurations", defaults::levels())]
        {
            for (name, spec) in all {
                let object = json!({"metadata": {"name": name}, "spec": spec});
                let stored = write(&format!("flowcontrol.apiserver.k8s.io/v1/{plural}"), "", object, None).unwrap();
                assert_eq!(stored["spec"], spec);
            }
        }
        let other = json!({"metadata": {"name": "catch-all"}, "spec": defaults::levels()[2].1});
        assert_eq!(
            invalid_fields("flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations", other, None),
            ["spec"]
        );
    }
}
