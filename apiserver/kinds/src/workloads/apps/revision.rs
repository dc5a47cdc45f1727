//! ControllerRevisions, in which StatefulSets and DaemonSets keep their earlier templates.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::workloads::columns::count;
use crate::{Change, Strategy, metadata};

pub struct ControllerRevision;

impl Strategy for ControllerRevision {
    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        common::not_negative(FieldRef::new(&object["revision"], "revision"), errors);
        let data = &object["data"];
        match change.old {
            Some(old) => errors.immutable("data", data, &old["data"]),
            None if data.is_null() => errors.required("data", "data is mandatory"),
            None if !data.is_object() => errors.required("data", "data must be a valid JSON object"),
            None => {}
        }
    }

    fn columns(&self) -> Vec<Column> {
        let controller = Column::new("Controller", "The object whose revision it is.", |revision| {
            let owner =
                revision["metadata"]["ownerReferences"].items().iter().find(|owner| owner["controller"] == true);
            owner.map_or("<none>".to_owned(), |owner| {
                let group = owner["apiVersion"].text().split_once('/').map(|(group, _)| format!(".{group}"));
                format!("{}{}/{}", owner["kind"].text().to_lowercase(), group.unwrap_or_default(), owner["name"].text())
            })
        });
        vec![
            Column::name(),
            controller,
            count("Revision", "Its place in the order.", "revision").of_type("string"),
            Column::age(),
        ]
    }
}
