//! ControllerRevisions, in which StatefulSets and DaemonSets keep their earlier templates.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::columns::Column;
use crate::common::FieldRef;
use crate::rules::FieldChecks;
use crate::workloads::columns::count;
use crate::{Change, Strategy, metadata};

pub struct ControllerRevision;

impl Strategy for ControllerRevision {
    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        errors.check_non_negative(FieldRef::new(&object["revision"], "revision"));
        let data = &object["data"];
        match change.old {
            Some(old) => errors.immutable("data", data, &old["data"]),
            None if data.is_null() => errors.required("data", "data is mandatory"),
            None if !data.is_object() => errors.required("data", "data must be a valid JSON object"),
            None => {}
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::name(),
            Column::new("Controller", "The object whose revision it is.", controller_name),
            count("Revision", "Its place in the order.", "revision").of_type("string"),
            Column::age(),
        ]
    }
}

/// Names the controlling owner as kubectl does, such as `daemonset.apps/agent`.
fn controller_name(revision: &Value) -> String {
    let owners = revision["metadata"]["ownerReferences"].items();
    let Some(owner) = owners.iter().find(|owner| owner["controller"] == true) else {
        return "<none>".to_owned();
    };
    let kind = owner["kind"].text().to_lowercase();
    let name = owner["name"].text();
    match owner["apiVersion"].text().split_once('/') {
        Some((group, _)) => format!("{kind}.{group}/{name}"),
        None => format!("{kind}/{name}"),
    }
}
