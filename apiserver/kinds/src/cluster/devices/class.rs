//! DeviceClasses: named selections of devices, with their configuration.

use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::{MAX_ITEMS, configuration, list, selector};
use crate::cluster::steps::drop_gated;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::{Change, Strategy, metadata};

pub struct Class;

impl Strategy for Class {
    fn prepare(&self, object: &mut Value, change: Change) {
        drop_gated(object, change.old, &["spec.extendedResourceName"]);
        common::update_generation(object, change, |class, old| {
            !common::semantic_equal("resource.v1.DeviceClassSpec", &class["spec"], &old["spec"])
        });
    }

    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        let is_stored = old.is_some_and(|old| old["spec"]["selectors"] == spec["selectors"]);
        selector::validate(spec.field("selectors"), !is_stored, errors);
        list(spec.field("config"), MAX_ITEMS, errors, configuration);
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), Column::age()]
    }
}
