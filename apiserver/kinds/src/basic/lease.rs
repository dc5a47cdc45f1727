//! Leases, which leader election and node heartbeats use.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::columns::Column;
use crate::common::FieldRef;
use crate::rules::FieldChecks;
use crate::{Change, Strategy};

pub struct Lease;

impl Strategy for Lease {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn prepare(&self, object: &mut Value, Change { old, .. }: Change) {
        // The gate for coordinated leader election is off, so its fields can be kept but not introduced.
        for field in ["strategy", "preferredHolder"] {
            if old.is_none_or(|old| old["spec"][field].is_null()) {
                object["spec"].take_field(field);
            }
        }
    }

    fn validate(&self, object: &Value, _: Change, errors: &mut FieldErrors) {
        if let Some(seconds) = object["spec"]["leaseDurationSeconds"].as_i64()
            && seconds <= 0
        {
            errors.invalid("spec.leaseDurationSeconds", seconds, "must be greater than 0");
        }
        errors.check_non_negative(FieldRef::new(&object["spec"]["leaseTransitions"], "spec.leaseTransitions"));
    }

    fn allows_create_on_update(&self) -> bool {
        true
    }

    fn requires_resource_version(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), Column::text("Holder", "Who holds it now.", "spec.holderIdentity", ""), Column::age()]
    }
}
