//! HorizontalPodAutoscalers. They are stored as `autoscaling/v2`, and a write in v1 is validated by v2's rules.

mod layout;
mod targets;
mod v1;
mod validate;

use std::borrow::Cow;

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use super::shared::drop_disabled_feature;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::FieldChecks;
use crate::{Change, Strategy, metadata};

const V1: &str = "autoscaling/v1";
const V2: &str = "autoscaling/v2";

/// The strategy for one of the two served versions.
#[derive(Clone, Copy, PartialEq)]
pub enum Autoscaler {
    V1,
    V2,
}

impl Autoscaler {
    /// An object of this version, in the form of v2.
    fn in_v2(self, object: &Value) -> Cow<'_, Value> {
        match self {
            Self::V1 => Cow::Owned(v1::to_v2(object.clone())),
            Self::V2 => Cow::Borrowed(object),
        }
    }
}

impl Strategy for Autoscaler {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn set_defaults(&self, object: &mut Value) {
        object["spec"].set_default("minReplicas", 1);
        if *self == Self::V2 {
            v1::drop_annotations(object);
            set_v2_spec_defaults(&mut object["spec"]);
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        // In v1, parts of the spec and of the status are among the annotations, so the object is prepared as v2.
        if *self == Self::V1 {
            let has_only_cpu = change.subresource == "status" && !v1::has_current_metrics(object);
            let mut v2_object = v1::to_v2(object.take());
            let old = change.old.map(|old| self.in_v2(old));
            Self::V2.prepare(&mut v2_object, Change { old: old.as_deref(), ..change });
            *object = v1::from_v2(v2_object);
            if has_only_cpu {
                v1::drop_current_metrics(object);
            }
            return;
        }
        common::reset_spec_or_status(object, change);
        drop_disabled_feature(
            object,
            change.old,
            &["spec.behavior.scaleUp.tolerance", "spec.behavior.scaleDown.tolerance"],
        );
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        if subresource == "status" {
            let status = FieldRef::new(&object["status"], "status");
            errors.check_non_negative(status.field("currentReplicas"));
            errors.check_non_negative(status.field("desiredReplicas"));
            return;
        }
        let object = self.in_v2(object);
        let old = old.map(|old| self.in_v2(old));
        validate::validate_spec(FieldRef::new(&object["spec"], "spec"), old.as_ref().map(|old| &old["spec"]), errors);
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        common::spec_or_status_reset_fields(subresource)
    }

    fn stored_as(&self) -> Option<&'static str> {
        match self {
            Self::V1 => Some(V2),
            Self::V2 => None,
        }
    }

    fn convert_to(&self, object: Value, api_version: &str) -> Value {
        match (self, api_version) {
            (Self::V1, V2) => to_v2_with_defaults(object),
            (Self::V2, V1) => v1::from_v2(object),
            _ => object,
        }
    }

    fn convert_from(&self, object: Value, api_version: &str) -> Value {
        match (api_version, self) {
            (V1, Self::V2) => to_v2_with_defaults(object),
            (V2, Self::V1) => v1::from_v2(object),
            _ => object,
        }
    }

    fn columns(&self) -> Vec<Column> {
        let version = *self;
        let reference = |autoscaler: &Value| {
            let target = &autoscaler["spec"]["scaleTargetRef"];
            format!("{}/{}", target["kind"].text(), target["name"].text())
        };
        let number = |path| move |autoscaler: &Value| common::value_at(autoscaler, path).number();
        vec![
            Column::name(),
            Column::new("Reference", "What it scales.", reference),
            Column::new("Targets", "Each metric's present and wanted value.", move |autoscaler| {
                targets::describe(&version.in_v2(autoscaler))
            }),
            Column::new("MinPods", "The fewest replicas.", |autoscaler| autoscaler["spec"]["minReplicas"].to_string()),
            Column::new("MaxPods", "The most replicas.", number("spec.maxReplicas")),
            Column::new("Replicas", "How many there are now.", number("status.currentReplicas")),
            Column::age(),
        ]
    }
}

/// Converts from v1, and sets the defaults that only v2 has.
fn to_v2_with_defaults(object: Value) -> Value {
    let mut object = v1::to_v2(object);
    set_v2_spec_defaults(&mut object["spec"]);
    object
}

/// The v2 metric for a target of CPU utilization.
fn cpu_target(percent: Value) -> Value {
    let target = json!({"type": "Utilization", "averageUtilization": percent});
    json!({"type": "Resource", "resource": {"name": "cpu", "target": target}})
}

/// An autoscaler with no metric aims at 80% of the pods' CPU requests.
fn set_default_metric(spec: &mut Value) {
    if spec["metrics"].items().is_empty() {
        spec.set("metrics", [cpu_target(80.into())]);
    }
}

/// An absent `behavior` stays absent. One that is present gets rules for both directions.
fn set_v2_spec_defaults(spec: &mut Value) {
    set_default_metric(spec);
    let Some(behavior) = spec.get_mut("behavior") else { return };
    let policy = |kind, value| json!({"type": kind, "value": value, "periodSeconds": 15});
    behavior["scaleUp"].set_default("stabilizationWindowSeconds", 0);
    behavior["scaleUp"].set_default("policies", [policy("Pods", 4), policy("Percent", 100)]);
    behavior["scaleDown"].set_default("policies", [policy("Percent", 100)]);
    for direction in ["scaleUp", "scaleDown"] {
        behavior[direction].set_default("selectPolicy", "Max");
    }
}
