//! HorizontalPodAutoscalers. They are stored as autoscaling/v2, whose rules also judge a write in v1.

mod rules;
mod targets;
mod v1;

use std::borrow::Cow;

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use super::steps::drop_gated;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::{Change, Strategy, metadata};

const V1: &str = "autoscaling/v1";
const V2: &str = "autoscaling/v2";

#[derive(Clone, Copy, PartialEq)]
pub enum Autoscaler {
    V1,
    V2,
}

impl Autoscaler {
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
            fill_spec(&mut object["spec"]);
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        // In v1, parts of the spec and of the status are among the annotations.
        if *self == Self::V1 {
            let has_only_cpu = change.subresource == "status" && !v1::has_current_metrics(object);
            let mut newer = v1::to_v2(object.take());
            let old = change.old.map(|old| self.in_v2(old));
            Self::V2.prepare(&mut newer, Change { old: old.as_deref(), ..change });
            *object = v1::from_v2(newer);
            if has_only_cpu {
                v1::drop_current_metrics(object);
            }
            return;
        }
        common::reset_spec_or_status(object, change);
        drop_gated(object, change.old, &["spec.behavior.scaleUp.tolerance", "spec.behavior.scaleDown.tolerance"]);
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        if subresource == "status" {
            let status = FieldRef::new(&object["status"], "status");
            common::not_negative(status.field("currentReplicas"), errors);
            return common::not_negative(status.field("desiredReplicas"), errors);
        }
        let object = self.in_v2(object);
        let old = old.map(|old| self.in_v2(old));
        rules::validate_spec(FieldRef::new(&object["spec"], "spec"), old.as_ref().map(|old| &old["spec"]), errors);
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        common::spec_or_status_reset_fields(subresource)
    }

    fn stored_as(&self) -> Option<&'static str> {
        (*self == Self::V1).then_some(V2)
    }

    fn convert_to(&self, object: Value, api_version: &str) -> Value {
        match (self, api_version) {
            (Self::V1, V2) => upgrade(object),
            (Self::V2, V1) => v1::from_v2(object),
            _ => object,
        }
    }

    fn convert_from(&self, object: Value, api_version: &str) -> Value {
        match (api_version, self) {
            (V1, Self::V2) => upgrade(object),
            (V2, Self::V1) => v1::from_v2(object),
            _ => object,
        }
    }

    fn columns(&self) -> Vec<Column> {
        let version = *self;
        let reference = |scaler: &Value| {
            let target = &scaler["spec"]["scaleTargetRef"];
            format!("{}/{}", target["kind"].text(), target["name"].text())
        };
        let number = |path| move |scaler: &Value| common::value_at(scaler, path).number();
        vec![
            Column::name(),
            Column::new("Reference", "What it scales.", reference),
            Column::new("Targets", "Each metric's present and wanted value.", move |scaler| {
                targets::describe(&version.in_v2(scaler))
            }),
            Column::new("MinPods", "The fewest replicas.", |scaler| scaler["spec"]["minReplicas"].to_string()),
            Column::new("MaxPods", "The most replicas.", number("spec.maxReplicas")),
            Column::new("Replicas", "How many there are now.", number("status.currentReplicas")),
            Column::age(),
        ]
    }
}

fn upgrade(object: Value) -> Value {
    let mut object = v1::to_v2(object);
    fill_spec(&mut object["spec"]);
    object
}

fn cpu_target(percent: Value) -> Value {
    let target = json!({"type": "Utilization", "averageUtilization": percent});
    json!({"type": "Resource", "resource": {"name": "cpu", "target": target}})
}

fn fill_metrics(spec: &mut Value) {
    if spec["metrics"].items().is_empty() {
        spec.set("metrics", [cpu_target(80.into())]);
    }
}

fn fill_spec(spec: &mut Value) {
    fill_metrics(spec);
    let Some(behavior) = spec.get_mut("behavior") else { return };
    let policy = |kind, value| json!({"type": kind, "value": value, "periodSeconds": 15});
    behavior["scaleUp"].set_default("stabilizationWindowSeconds", 0);
    behavior["scaleUp"].set_default("policies", [policy("Pods", 4), policy("Percent", 100)]);
    behavior["scaleDown"].set_default("policies", [policy("Percent", 100)]);
    ["scaleUp", "scaleDown"]
        .iter()
        .for_each(|direction| behavior[direction].set_default("selectPolicy", "Max"));
}
