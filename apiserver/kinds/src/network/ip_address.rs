//! IPAddresses: one object for each address in use, named by it, so that the store lets only one owner have it.

use keelson_model::ValueExt;
use keelson_model::names::{self};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::metadata::NameRule;

use crate::columns::Column;
use crate::common::FieldRef;
use crate::rules::Rules;
use crate::{Change, Strategy, metadata};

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
            errors.immutable_typed(parent, &old["spec"]["parentRef"], "networking.v1.ParentReference");
        }
    }

    fn columns(&self) -> Vec<Column> {
        let parent = |object: &Value| {
            let Some(parent) = object["spec"].get("parentRef") else {
                return "<none>".to_owned();
            };
            let part = |before, name| parent[name].as_str().map(|part| format!("{before}{part}")).unwrap_or_default();
            let resource = (part("", "resource") + &part(".", "group")).to_lowercase();
            format!("{resource}{}/{}", part("/", "namespace"), parent["name"].text())
        };
        vec![Column::name(), Column::new("ParentRef", "The object that has the address.", parent)]
    }
}

fn validate_parent(parent: FieldRef, errors: &mut FieldErrors) {
    if parent.is_null() {
        return errors.required(parent, "");
    }
    errors.spelled_if_set(parent.field("group"), names::dns_subdomain);
    errors.need_spelled(parent.field("resource"), names::path_segment);
    errors.need_spelled(parent.field("name"), names::path_segment);
    errors.spelled_if_set(parent.field("namespace"), names::path_segment);
}
