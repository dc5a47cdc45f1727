//! RuntimeClasses: which container runtime a pod gets, with what overhead, and on which nodes.

use std::collections::HashSet;

use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::node_labels;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::FieldChecks;
use crate::{Change, Strategy, workloads};

pub struct RuntimeClass;

impl Strategy for RuntimeClass {
    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        let class = FieldRef::new(object, "");
        errors.check_string(class.field("handler"), names::dns_label);
        workloads::validate_overhead(FieldRef::new(&object["overhead"]["podFixed"], "overhead"), errors);
        let scheduling = class.field("scheduling");
        common::validate_labels(scheduling.field("nodeSelector"), errors);
        let tolerations = scheduling.field("tolerations");
        // The repeated segment is in upstream's field path.
        workloads::validate_tolerations(FieldRef::new(&tolerations, "scheduling.tolerations.tolerations"), errors);
        let mut seen = HashSet::new();
        for toleration in tolerations.elements() {
            if !seen.insert(["key", "operator", "value", "effect"].map(|part| toleration.value[part].text())) {
                errors.duplicate(toleration, BadValue::typed(&toleration, "core.v1.Toleration"));
            }
        }
        if let Some(old) = old {
            errors.immutable_string(class.field("handler"), &old["handler"]);
        }
    }

    fn warnings(&self, object: &Value, _: Change, warnings: &mut Vec<String>) {
        let advice = object["scheduling"]["nodeSelector"].entries().filter_map(|(key, _)| node_labels::advice(key));
        warnings.extend(advice.map(|advice| format!("scheduling.nodeSelector: {advice}")));
    }

    fn allows_create_on_update(&self) -> bool {
        true
    }

    fn requires_resource_version(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), Column::text("Handler", "The runtime's name on the node.", "handler", ""), Column::age()]
    }
}
