//! Namespaces. A deleted one stays, Terminating, until `spec.finalizers` is emptied through `finalize`.

use keelson_model::Fields;
use keelson_model::names::{self, Check};
use serde_json::{Value, json};

use super::{Column, Strategy, metadata};
use crate::status::Causes;

/// Removed by whoever has emptied the namespace.
pub const KUBERNETES_FINALIZER: &str = "kubernetes";

pub struct Namespace;

impl Strategy for Namespace {
    fn check_name(&self, name: &str) -> Check {
        names::dns_label(name)
    }

    fn prepare(&self, object: &mut Value, old: Option<&Value>, subresource: &str) {
        if let Some(old) = old {
            for (section, changed_through) in [("spec", "finalize"), ("status", "status")] {
                if subresource != changed_through {
                    object.set(section, old[section].clone());
                }
            }
        } else {
            let mut finalizers = object["spec"]["finalizers"].items().to_vec();
            if !finalizers.iter().any(|finalizer| finalizer == KUBERNETES_FINALIZER) {
                finalizers.push(KUBERNETES_FINALIZER.into());
            }
            object.set("spec", json!({"finalizers": finalizers}));
            object.take_field("status");
        }
        if object["status"]["phase"].is_null() {
            object["status"].set("phase", "Active");
        }
        let name = object["metadata"]["name"].clone();
        object["metadata"]["labels"].set("kubernetes.io/metadata.name", name);
    }

    fn validate(&self, object: &Value, old: Option<&Value>, subresource: &str, causes: &mut Causes) {
        if old.is_none() || subresource.is_empty() {
            metadata::validate_core_finalizers(object, causes);
        }
        for (index, finalizer) in object["spec"]["finalizers"].items().iter().enumerate() {
            let field = if old.is_some() { format!("spec.finalizers[{index}]") } else { "spec.finalizers".to_owned() };
            causes
                .check(field, finalizer.text(), |name| names::qualified_name(name).and(metadata::core_finalizer(name)));
        }
        let (phase, why) = match object["metadata"]["deletionTimestamp"] {
            Value::Null => ("Active", "may only be 'Active' if `deletionTimestamp` is empty"),
            _ => ("Terminating", "may only be 'Terminating' if `deletionTimestamp` is not empty"),
        };
        if subresource == "status" && object["status"]["phase"] != phase {
            causes.invalid("status.Phase", object["status"]["phase"].clone(), why);
        }
    }

    fn holds(&self, object: &Value) -> bool {
        !object["spec"]["finalizers"].items().is_empty()
    }

    fn begin_deletion(&self, object: &mut Value) {
        object["status"].set("phase", "Terminating");
    }

    fn selectable(&self) -> &'static [&'static str] {
        &["status.phase"]
    }

    fn columns(&self) -> &'static [Column] {
        &[Column {
            name: "Status",
            description: "Active or Terminating.",
            cell: |object| object["status"]["phase"].clone(),
        }]
    }
}
