//! PodTemplates, which hold a pod template that no built-in controller acts on.

use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::columns;
use super::spec::{self, defaults, gates, warnings};
use super::workload::is_new_generation;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::ensure_struct;
use crate::{Change, Strategy, metadata};

pub struct PodTemplate;

impl Strategy for PodTemplate {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn set_defaults(&self, object: &mut Value) {
        defaults::set_template_defaults(ensure_struct(object, "template"));
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        gates::drop_disabled_in_template(object, change.old, "template");
        common::update_generation(object, change, |object, old| {
            !common::semantic_equal("core.v1.PodTemplateSpec", &object["template"], &old["template"])
        });
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let old = change.old.map(|old| &old["template"]);
        spec::validate_template(FieldRef::new(&object["template"], "template"), old, errors);
    }

    fn warnings(&self, object: &Value, change: Change, warnings: &mut Vec<String>) {
        if change.old.is_none_or(|old| is_new_generation(object, old)) {
            warnings::warn_of_template(FieldRef::new(&object["template"], "template"), warnings);
        }
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        let [containers, images] = columns::containers("template");
        let labels = columns::labels("Pod Labels", "The labels that its pods get.", "template.metadata.labels");
        vec![Column::name(), containers, images, labels]
    }
}
