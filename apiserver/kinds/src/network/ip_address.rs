//! IPAddresses. Each is named by an address that is in use, so the store lets only one owner have that address.

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use crate::columns::Column;
use crate::common::FieldRef;
use crate::metadata::{self, NameRule};
use crate::rules::FieldChecks;
use crate::{Change, Strategy};

pub struct IpAddress;

impl Strategy for IpAddress {
    fn name_rule(&self) -> NameRule {
        NameRule::IpAddress
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let parent = FieldRef::new(&object["spec"]["parentRef"], "spec.parentRef");
        validate_parent(parent, errors);
        if let Some(old) = change.old {
            errors.immutable_struct(parent, &old["spec"]["parentRef"], "networking.v1.ParentReference");
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), Column::new("ParentRef", "The object that has the address.", parent_name)]
    }
}

/// Names the owner as `resource.group/namespace/name`, without the parts that it lacks.
fn parent_name(object: &Value) -> String {
    let Some(parent) = object["spec"].get("parentRef") else { return "<none>".to_owned() };
    let mut resource = parent["resource"].text().to_owned();
    if let Some(group) = parent["group"].as_str() {
        resource = format!("{resource}.{group}");
    }
    let resource = resource.to_lowercase();
    let name = parent["name"].text();
    match parent["namespace"].as_str() {
        Some(namespace) => format!("{resource}/{namespace}/{name}"),
        None => format!("{resource}/{name}"),
    }
}

fn validate_parent(parent: FieldRef, errors: &mut FieldErrors) {
    if parent.is_null() {
        errors.required(parent, "");
        return;
    }
    errors.check_if_set(parent.field("group"), names::dns_subdomain);
    errors.require_valid(parent.field("resource"), names::path_segment);
    errors.require_valid(parent.field("name"), names::path_segment);
    errors.check_if_set(parent.field("namespace"), names::path_segment);
}
