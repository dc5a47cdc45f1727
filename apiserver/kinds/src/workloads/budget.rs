//! PodDisruptionBudgets, which bound how many of a set of pods may be evicted.

use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::columns::count;
use super::workload::{at_most_all, count_or_percent, is_well_formed};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::metadata::NameRule;
use crate::rules::Rules;
use crate::{Change, Strategy};

pub struct PodDisruptionBudget;

impl Strategy for PodDisruptionBudget {
    fn name_rule(&self) -> NameRule {
        NameRule::Deferred
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
        common::update_generation(object, change, |object, old| {
            !common::semantic_equal("policy.v1.PodDisruptionBudgetSpec", &object["spec"], &old["spec"])
        });
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        let spec = FieldRef::new(&object["spec"], "spec");
        let status = FieldRef::new(&object["status"], "status");
        if change.subresource == "status" {
            common::conditions(status.field("conditions"), errors);
            return errors
                .none_negative(status, &["disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods"]);
        }
        let least = spec.field("minAvailable");
        let most = spec.field("maxUnavailable");
        if !least.is_null() && !most.is_null() {
            errors.refuse_typed(
                spec,
                "policy.v1.PodDisruptionBudgetSpec",
                "minAvailable and maxUnavailable cannot be both set",
            );
        }
        for bound in [least, most] {
            let number = count_or_percent(bound, errors);
            at_most_all(bound, number, errors);
        }
        // One that was stored before label values were checked must stay writable.
        if change.old.is_none_or(|old| is_well_formed(FieldRef::new(&old["spec"]["selector"], ""))) {
            common::label_selector(spec.field("selector"), errors);
        }
        errors.choice_if_set(spec.field("unhealthyPodEvictionPolicy"), &["AlwaysAllow", "IfHealthyBudget"]);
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
