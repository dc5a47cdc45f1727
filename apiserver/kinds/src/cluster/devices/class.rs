//! DeviceClasses: named selections of devices, with their configuration.

use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::selector::{self, Expressions};
use super::{MAX_ITEMS, validate_configuration, validate_list};
use crate::cluster::shared::drop_disabled_feature;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::{Change, Strategy, metadata};

pub struct DeviceClass;

impl Strategy for DeviceClass {
    fn prepare(&self, object: &mut Value, change: Change) {
        drop_disabled_feature(object, change.old, &["spec.extendedResourceName"]);
        common::update_generation(object, change, |class, old| {
            !common::semantic_equal("resource.v1.DeviceClassSpec", &class["spec"], &old["spec"])
        });
    }

    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        let is_stored = old.is_some_and(|old| old["spec"]["selectors"] == spec["selectors"]);
        let expressions = if is_stored { Expressions::Stored } else { Expressions::New };
        selector::validate(spec.field("selectors"), expressions, errors);
        validate_list(spec.field("config"), MAX_ITEMS, errors, validate_configuration);
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), Column::age()]
    }
}
