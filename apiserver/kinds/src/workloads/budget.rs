//! PodDisruptionBudgets, which limit how many of a set of pods may be evicted at a time.

use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::columns::count;
use super::workload::{is_valid_selector, validate_count_or_percent, validate_max_100_percent};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::metadata::NameRule;
use crate::rules::FieldChecks;
use crate::{Change, Strategy};

const SPEC: &str = "policy.v1.PodDisruptionBudgetSpec";

pub struct PodDisruptionBudget;

impl Strategy for PodDisruptionBudget {
    fn name_rule(&self) -> NameRule {
        NameRule::Deferred
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
        common::update_generation(object, change, |object, old| {
            !common::semantic_equal(SPEC, &object["spec"], &old["spec"])
        });
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        let spec = FieldRef::new(&object["spec"], "spec");
        let status = FieldRef::new(&object["status"], "status");
        if change.subresource == "status" {
            common::validate_conditions(status.field("conditions"), errors);
            errors.check_non_negative_fields(
                status,
                &["disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods"],
            );
            return;
        }
        let min_available = spec.field("minAvailable");
        let max_unavailable = spec.field("maxUnavailable");
        if !min_available.is_null() && !max_unavailable.is_null() {
            errors.invalid_struct(spec, SPEC, "minAvailable and maxUnavailable cannot be both set");
        }
        for bound in [min_available, max_unavailable] {
            let number = validate_count_or_percent(bound, errors);
            validate_max_100_percent(bound, number, errors);
        }
        // A budget that was stored before label values were checked must stay writable.
        if change.old.is_none_or(|old| is_valid_selector(FieldRef::new(&old["spec"]["selector"], ""))) {
            common::validate_label_selector(spec.field("selector"), errors);
        }
        errors.one_of_if_set(spec.field("unhealthyPodEvictionPolicy"), &["AlwaysAllow", "IfHealthyBudget"]);
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        common::spec_or_status_reset_fields(subresource)
    }

    fn requires_resource_version(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        let bound = |name, description, key: &'static str| {
            Column::new(name, description, move |budget| match &budget["spec"][key] {
                Value::Null => "N/A".to_owned(),
                Value::String(percent) => percent.clone(),
                number => number.to_string(),
            })
        };
        vec![
            Column::name(),
            bound("Min Available", "How many pods must stay available.", "minAvailable"),
            bound("Max Unavailable", "How many pods may be unavailable.", "maxUnavailable"),
            count("Allowed Disruptions", "How many pods may be evicted now.", "status.disruptionsAllowed"),
            Column::age(),
        ]
    }
}
