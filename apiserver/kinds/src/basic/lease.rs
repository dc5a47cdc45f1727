//! Leases, on which leader election and node heartbeats rest.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::columns::Column;
use crate::{Change, Strategy};

pub struct Lease;

impl Strategy for Lease {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn prepare(&self, object: &mut Value, Change { old, .. }: Change) {
        // Coordinated leader election is off, so its fields can be kept but not introduced.
        for field in ["strategy", "preferredHolder"] {
            if old.is_none_or(|old| old["spec"][field].is_null()) {
                object["spec"].take_field(field);
            }
        }
    }

    fn validate(&self, object: &Value, _: Change, errors: &mut FieldErrors) {
        if let Some(seconds @ ..=0) = object["spec"]["leaseDurationSeconds"].as_i64() {
            errors.invalid("spec.leaseDurationSeconds", seconds, "must be greater than 0");
        }
        if let Some(transitions @ ..0) = object["spec"]["leaseTransitions"].as_i64() {
            errors.invalid("spec.leaseTransitions", transitions, "must be greater than or equal to 0");
        }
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
