//! The JSON in which a v1 autoscaler's annotations carry the fields that only v2 has.
//!
//! That JSON has its own names and nesting. A [`Layout`] maps it to v2's fields, and serves for both writing and
//! reading. The text is built directly, because the order of its keys must be upstream's, and a `Value` sorts its keys.

use keelson_model::ValueExt;
use serde_json::{Value, json};

use self::IfAbsent::{EmptyString, Null, Omit, Zero, ZeroQuantity};
use crate::common::value_at;

/// The keys of a JSON object in an annotation, in the order in which they are written. A list of such objects has the
/// layout of its items. With no keys, the value is the same as in v2.
#[derive(Clone, Copy)]
pub struct Layout {
    keys: &'static [Key],
}

#[derive(Clone, Copy)]
struct Key {
    /// The key in the annotation.
    name: &'static str,
    /// The dotted path of the same value in v2, from the enclosing object.
    v2_path: &'static str,
    if_absent: IfAbsent,
    /// The layout of the key's value.
    layout: Layout,
}

/// What is written for a key whose v2 field is absent: the zero value of its Go field, unless that is `omitempty`.
#[derive(Clone, Copy, PartialEq)]
enum IfAbsent {
    Omit,
    Null,
    EmptyString,
    Zero,
    /// The quantity `"0"`. Such a key is also read as zero if it is missing.
    ZeroQuantity,
}

impl IfAbsent {
    fn json(self) -> Option<&'static str> {
        match self {
            Omit => None,
            Null => Some("null"),
            EmptyString => Some(r#""""#),
            Zero => Some("0"),
            ZeroQuantity => Some(r#""0""#),
        }
    }
}

impl Key {
    const fn new(name: &'static str, v2_path: &'static str, if_absent: IfAbsent) -> Self {
        Self { name, v2_path, if_absent, layout: Layout::new(&[]) }
    }

    const fn with_layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// The `"name":value` for this key, from the enclosing v2 object. `None` if the key is left out.
    fn write(&self, parent: &Value) -> Option<String> {
        let json = match value_at(parent, self.v2_path) {
            Value::Null => self.if_absent.json()?.to_owned(),
            value => self.layout.write(value),
        };
        Some(format!("\"{}\":{json}", self.name))
    }

    /// This key's v2 value, from the enclosing object of an annotation. Keys match in any case, as they do in Go.
    fn read(&self, parent: &Value) -> Option<Value> {
        match parent.entries().find(|(name, value)| name.eq_ignore_ascii_case(self.name) && !value.is_null()) {
            Some((_, value)) => Some(self.layout.read(value)),
            None if self.if_absent == ZeroQuantity => Some("0".into()),
            None => None,
        }
    }
}

impl Layout {
    const fn new(keys: &'static [Key]) -> Self {
        Self { keys }
    }

    /// Turns a v2 value into the text of an annotation.
    pub fn write(&self, value: &Value) -> String {
        if self.keys.is_empty() {
            return value.to_string();
        }
        if let Value::Array(items) = value {
            let items: Vec<_> = items.iter().map(|item| self.write(item)).collect();
            return format!("[{}]", items.join(","));
        }
        let entries: Vec<_> = self.keys.iter().filter_map(|key| key.write(value)).collect();
        format!("{{{}}}", entries.join(","))
    }

    /// Turns an annotation's parsed JSON into a v2 value. A value of the wrong type is kept, for `coerce` to refuse.
    pub fn read(&self, value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(|item| self.read(item)).collect(),
            Value::Object(_) if !self.keys.is_empty() => {
                let mut object = json!({});
                for key in self.keys {
                    if let Some(field) = key.read(value) {
                        let slot = key.v2_path.split('.').fold(&mut object, |parent, segment| &mut parent[segment]);
                        *slot = field;
                    }
                }
                object
            }
            other => other.clone(),
        }
    }
}

const REFERENCE: Layout = Layout::new(&[
    Key::new("kind", "kind", EmptyString),
    Key::new("name", "name", EmptyString),
    Key::new("apiVersion", "apiVersion", Omit),
]);

/// One item of v2's `spec.metrics`.
pub const METRIC: Layout = Layout::new(&[
    Key::new("type", "type", EmptyString),
    Key::new("object", "object", Omit).with_layout(OBJECT),
    Key::new("pods", "pods", Omit).with_layout(PODS),
    Key::new("resource", "resource", Omit).with_layout(RESOURCE),
    Key::new("containerResource", "containerResource", Omit).with_layout(RESOURCE),
    Key::new("external", "external", Omit).with_layout(EXTERNAL),
]);
const OBJECT: Layout = Layout::new(&[
    Key::new("target", "describedObject", Omit).with_layout(REFERENCE),
    Key::new("metricName", "metric.name", EmptyString),
    Key::new("targetValue", "target.value", ZeroQuantity),
    Key::new("selector", "metric.selector", Omit).with_layout(SELECTOR),
    Key::new("averageValue", "target.averageValue", Omit),
]);
const PODS: Layout = Layout::new(&[
    Key::new("metricName", "metric.name", EmptyString),
    Key::new("targetAverageValue", "target.averageValue", ZeroQuantity),
    Key::new("selector", "metric.selector", Omit).with_layout(SELECTOR),
]);
const RESOURCE: Layout = Layout::new(&[
    Key::new("name", "name", EmptyString),
    Key::new("targetAverageUtilization", "target.averageUtilization", Omit),
    Key::new("targetAverageValue", "target.averageValue", Omit),
    Key::new("container", "container", Omit),
]);
const EXTERNAL: Layout = Layout::new(&[
    Key::new("metricName", "metric.name", EmptyString),
    Key::new("metricSelector", "metric.selector", Omit).with_layout(SELECTOR),
    Key::new("targetValue", "target.value", Omit),
    Key::new("targetAverageValue", "target.averageValue", Omit),
]);
const SELECTOR: Layout = Layout::new(&[
    Key::new("matchLabels", "matchLabels", Omit),
    Key::new("matchExpressions", "matchExpressions", Omit),
]);

/// One item of v2's `status.currentMetrics`.
pub const CURRENT_METRIC: Layout = Layout::new(&[
    Key::new("type", "type", EmptyString),
    Key::new("object", "object", Omit).with_layout(CURRENT_OBJECT),
    Key::new("pods", "pods", Omit).with_layout(CURRENT_PODS),
    Key::new("resource", "resource", Omit).with_layout(CURRENT_RESOURCE),
    Key::new("containerResource", "containerResource", Omit).with_layout(CURRENT_RESOURCE),
    Key::new("external", "external", Omit).with_layout(CURRENT_EXTERNAL),
]);
const CURRENT_OBJECT: Layout = Layout::new(&[
    Key::new("target", "describedObject", Omit).with_layout(REFERENCE),
    Key::new("metricName", "metric.name", EmptyString),
    Key::new("currentValue", "current.value", ZeroQuantity),
    Key::new("selector", "metric.selector", Omit).with_layout(SELECTOR),
    Key::new("averageValue", "current.averageValue", Omit),
]);
const CURRENT_PODS: Layout = Layout::new(&[
    Key::new("metricName", "metric.name", EmptyString),
    Key::new("currentAverageValue", "current.averageValue", ZeroQuantity),
    Key::new("selector", "metric.selector", Omit).with_layout(SELECTOR),
]);
const CURRENT_RESOURCE: Layout = Layout::new(&[
    Key::new("name", "name", EmptyString),
    Key::new("currentAverageUtilization", "current.averageUtilization", Omit),
    Key::new("currentAverageValue", "current.averageValue", ZeroQuantity),
    Key::new("container", "container", Omit),
]);
const CURRENT_EXTERNAL: Layout = Layout::new(&[
    Key::new("metricName", "metric.name", EmptyString),
    Key::new("metricSelector", "metric.selector", Omit).with_layout(SELECTOR),
    Key::new("currentValue", "current.value", ZeroQuantity),
    Key::new("currentAverageValue", "current.averageValue", Omit),
]);

/// One item of v2's `status.conditions`.
pub const CONDITION: Layout = Layout::new(&[
    Key::new("type", "type", EmptyString),
    Key::new("status", "status", EmptyString),
    Key::new("lastTransitionTime", "lastTransitionTime", Null),
    Key::new("reason", "reason", Omit),
    Key::new("message", "message", Omit),
]);

/// v2's `spec.behavior`. Upstream encodes its internal type here, so the keys are the names of Go fields.
pub const BEHAVIOR: Layout = Layout::new(&[
    Key::new("ScaleUp", "scaleUp", Null).with_layout(SCALING_RULES),
    Key::new("ScaleDown", "scaleDown", Null).with_layout(SCALING_RULES),
]);
const SCALING_RULES: Layout = Layout::new(&[
    Key::new("StabilizationWindowSeconds", "stabilizationWindowSeconds", Null),
    Key::new("SelectPolicy", "selectPolicy", Null),
    Key::new("Policies", "policies", Null).with_layout(POLICY),
    Key::new("Tolerance", "tolerance", Null),
]);
const POLICY: Layout = Layout::new(&[
    Key::new("Type", "type", EmptyString),
    Key::new("Value", "value", Zero),
    Key::new("PeriodSeconds", "periodSeconds", Zero),
]);
