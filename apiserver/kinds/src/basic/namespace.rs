//! Namespaces. A deleted namespace stays, in the phase `Terminating`, until its `spec.finalizers` is emptied through
//! the `finalize` subresource.

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::{Value, json};

use crate::columns::Column;
use crate::metadata::{self, KUBERNETES_FINALIZER, NameRule};
use crate::{Change, SelectableField, Strategy, common};

pub struct Namespace;

impl Strategy for Namespace {
    fn name_rule(&self) -> NameRule {
        NameRule::Label
    }

    fn set_defaults(&self, object: &mut Value) {
        if let Some(name) = object["metadata"]["name"].as_str().map(str::to_owned) {
            object["metadata"]["labels"].set("kubernetes.io/metadata.name", name);
        }
        object["status"].set_default("phase", "Active");
    }

    fn prepare(&self, object: &mut Value, Change { old, subresource, .. }: Change) {
        if let Some(old) = old {
            if subresource != "finalize" {
                object.set("spec", old["spec"].clone());
            }
            if subresource != "status" {
                object.set("status", old["status"].clone());
            }
        } else {
            let mut finalizers = object["spec"]["finalizers"].items().to_vec();
            if !finalizers.iter().any(|finalizer| finalizer == KUBERNETES_FINALIZER) {
                finalizers.push(KUBERNETES_FINALIZER.into());
            }
            object.set("spec", json!({"finalizers": finalizers}));
            object.take_field("status");
        }
        // A generated name was not known when the defaults were set, and a create has just lost its phase.
        self.set_defaults(object);
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        for (index, finalizer) in object["spec"]["finalizers"].items().iter().enumerate() {
            // Upstream's field path has the index only on an update.
            let field = if old.is_some() {
                format!("spec.finalizers[{index}]")
            } else {
                "spec.finalizers".to_owned()
            };
            errors.check(field, finalizer.text(), |name| {
                names::all([names::qualified_name(name), metadata::check_core_finalizer(name)])
            });
        }
        let (phase, detail) = match object["metadata"]["deletionTimestamp"] {
            Value::Null => ("Active", "may only be 'Active' if `deletionTimestamp` is empty"),
            _ => ("Terminating", "may only be 'Terminating' if `deletionTimestamp` is not empty"),
        };
        if subresource == "status" && object["status"]["phase"] != phase {
            errors.invalid("status.Phase", object["status"]["phase"].clone(), detail);
        }
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        common::spec_or_status_reset_fields(subresource)
    }

    fn has_own_finalizers(&self, object: &Value) -> bool {
        !object["spec"]["finalizers"].items().is_empty()
    }

    fn begin_deletion(&self, object: &mut Value) {
        object["status"].set("phase", "Terminating");
    }

    fn selectable_fields(&self) -> Vec<SelectableField> {
        vec![SelectableField::new("status.phase")]
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), Column::text("Status", "Active or Terminating.", "status.phase", ""), Column::age()]
    }
}
