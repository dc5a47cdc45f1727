//! Flow schemas and priority levels.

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

/// A write to `status` changes no metadata either, but for who owns what.
fn prepare(object: &mut Value, change: Change, spec: &str) {
    common::reset_spec_or_status(object, change);
    if let Some(old) = change.old.filter(|_| change.subresource == "status") {
        let managed = object["metadata"].take_field("managedFields");
        object.set("metadata", old["metadata"].clone());
        object["metadata"].set("managedFields", managed);
    }
    common::update_generation(object, change, |new, old| !common::semantic_equal(spec, &new["spec"], &old["spec"]));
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
        let kind = condition.value["type"].text();
        if !types.insert(kind) {
            errors.duplicate(condition.field("type"), kind);
        }
        if kind.is_empty() {
            errors.required(condition.field("type"), "");
        }
    }
}

/// `name` is that of the spec's struct.
fn validate_fixed(
    object: &Value,
    spec: &Value,
    name: &str,
    all: fn() -> Vec<(&'static str, Value)>,
    errors: &mut FieldErrors,
) {
    let own = object["metadata"]["name"].text();
    if defaults::MANDATORY.contains(&own)
        && !all().iter().any(|fixed| fixed.0 == own && common::semantic_equal(name, spec, &fixed.1))
    {
        let is_exempt_level = own == "exempt" && name.ends_with("LevelConfigurationSpec");
        let except = if is_exempt_level { " except the 'spec.exempt' field" } else { "" };
        let why = format!("spec of '{own}'{except} must equal the fixed value");
        errors.invalid("spec", BadValue::typed(&object["spec"], name), why);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::defaults;
    use crate::testing::{objections, write};

    #[test]
    fn the_defaults_are_valid_and_whole_and_the_mandatory_ones_fixed() {
        for (plural, all) in [("flowschemas", defaults::schemas()), ("prioritylevelconfigurations", defaults::levels())]
        {
            for (name, spec) in all {
                let object = json!({"metadata": {"name": name}, "spec": spec});
                let stored = write(&format!("flowcontrol.apiserver.k8s.io/v1/{plural}"), "", object, None).unwrap();
                assert_eq!(stored["spec"], spec);
            }
        }
        let other = json!({"metadata": {"name": "catch-all"}, "spec": defaults::levels()[2].1});
        assert_eq!(objections("flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations", other, None), ["spec"]);
    }
}
