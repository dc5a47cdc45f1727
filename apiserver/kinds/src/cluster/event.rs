//! Events. Core v1 and events.k8s.io/v1 serve the same objects under different field names, and the newer is stricter.

use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::names::{self};
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use crate::columns::{Column, time_since};
use crate::common::{self, FieldRef};
use crate::metadata::NameRule;
use crate::rules::Rules;
use crate::{Change, SelectableField, Strategy, metadata};

/// The fields that the groups name differently: core's name, then the newer one.
const RENAMED: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("source", "deprecatedSource"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
    ("count", "deprecatedCount"),
    ("reportingComponent", "reportingController"),
];

/// The fields that an update through the newer group may not change, by core's names.
const FIXED: [(&str, Zero); 13] = [
    ("involvedObject", Zero::Struct("core.v1.ObjectReference")),
    ("reason", Zero::Text),
    ("message", Zero::Text),
    ("source", Zero::Struct("core.v1.EventSource")),
    ("firstTimestamp", Zero::Null),
    ("lastTimestamp", Zero::Null),
    ("count", Zero::Number),
    ("type", Zero::Text),
    ("eventTime", Zero::Null),
    ("action", Zero::Text),
    ("related", Zero::Pointer("core.v1.ObjectReference")),
    ("reportingComponent", Zero::Text),
    ("reportingInstance", Zero::Text),
];

/// What a field is when it is absent. Structs go by the table's names.
enum Zero {
    Text,
    Number,
    Null,
    Struct(&'static str),
    Pointer(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Core,
    Newer,
}

impl Event {
    /// This group's name for a field of core's.
    fn name(self, core: &'static str) -> &'static str {
        RENAMED
            .iter()
            .find(|names| self == Self::Newer && names.0 == core)
            .map_or(core, |names| names.1)
    }

    fn of(api_version: &str) -> Self {
        if api_version == "v1" { Self::Core } else { Self::Newer }
    }

    fn convert(self, mut object: Value, to: Self) -> Value {
        for (core, _) in RENAMED {
            let value = object.take_field(self.name(core));
            let is_zero = value == "" || value == 0;
            object.set(to.name(core), Some(value).filter(|_| !is_zero));
        }
        object
    }

    /// What both groups ask. Causes use core's names, but for the reporting controller.
    fn validate_either(self, object: &Value, errors: &mut FieldErrors) {
        let event = FieldRef::new(object, "");
        let has_time = !object["eventTime"].is_null();
        let own = object["metadata"]["namespace"].text();
        let subjects = object[self.name("involvedObject")]["namespace"].text();
        let fits = match subjects {
            "" => own == "default" || has_time && own == "kube-system",
            _ => has_time || own == subjects,
        };
        if !fits {
            errors.invalid("involvedObject.namespace", subjects, "does not match event.namespace");
        }
        if !has_time {
            return;
        }
        let controller = event.field(self.name("reportingComponent"));
        errors.need(controller);
        errors.check(controller, controller.text(), names::qualified_name);
        for name in ["reportingInstance", "action", "reason"] {
            errors.need(event.field(name));
            short_enough(event.field(name), 128, errors);
        }
        short_enough(event.field_as(self.name("message"), "message"), 1024, errors);
    }

    fn validate_first(self, object: &Value, errors: &mut FieldErrors) {
        if object["eventTime"].is_null() {
            errors.required("eventTime", "");
        }
        if !matches!(object["type"].text(), "Normal" | "Warning") {
            errors.invalid("type", "", format!("has invalid value: {:.300}", object["type"].text()));
        }
        for field in ["firstTimestamp", "lastTimestamp", "count", "source"] {
            let value = &object[self.name(field)];
            if !value.is_null() && !value.as_object().is_some_and(|fields| fields.is_empty()) {
                errors.invalid(field, "", "needs to be unset");
            }
        }
    }

    /// Only the series may change.
    fn validate_change(self, object: &Value, old: &Value, errors: &mut FieldErrors) {
        for (core, zero) in FIXED {
            let field = self.name(core);
            let alone = |event: &Value| Value::from_iter([(field, event[field].clone())]);
            if object[field] == old[field] || common::semantic_equal("events.v1.Event", &alone(object), &alone(old)) {
                continue;
            }
            let given = object.get(field).cloned();
            let shown = match zero {
                Zero::Text => BadValue::from(given.unwrap_or("".into())),
                Zero::Number => BadValue::from(given.unwrap_or(0.into())),
                Zero::Null => BadValue::from(given),
                Zero::Struct(name) => BadValue::typed(&given.unwrap_or(json!({})), name),
                Zero::Pointer(name) => BadValue::typed(&given.unwrap_or_default(), name),
            };
            errors.invalid(if core == "reportingComponent" { field } else { core }, shown, "field is immutable");
        }
    }

    fn subject(self, event: &Value) -> String {
        let subject = &event[self.name("involvedObject")];
        let kind = subject["kind"].text().to_lowercase();
        let name = subject["name"].text();
        if name.is_empty() { kind } else { format!("{kind}/{name}") }
    }

    fn source(self, event: &Value) -> String {
        let source = &event[self.name("source")];
        let component = source["component"].as_str().unwrap_or(event[self.name("reportingComponent")].text());
        match source["host"].as_str().unwrap_or(event["reportingInstance"].text()) {
            "" => component.to_owned(),
            instance => format!("{component}, {instance}"),
        }
    }

    fn first_seen(self, event: &Value) -> String {
        let first = &event[self.name("firstTimestamp")];
        time_since(if first.is_null() { &event["eventTime"] } else { first })
    }

    fn last_seen(self, event: &Value) -> String {
        match (&event["series"], &event[self.name("lastTimestamp")]) {
            (Value::Null, Value::Null) => self.first_seen(event),
            (Value::Null, last) => time_since(last),
            (series, _) => time_since(&series["lastObservedTime"]),
        }
    }

    fn count(self, event: &Value) -> i64 {
        match &event["series"] {
            Value::Null => event[self.name("count")].as_i64().unwrap_or(1),
            series => series["count"].number(),
        }
    }
}

impl Strategy for Event {
    fn is_garbage_collected(&self) -> bool {
        false
    }

    /// Recorders name an event after its subject, whose name may be anything.
    fn name_rule(&self) -> NameRule {
        NameRule::Deferred
    }

    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        self.validate_either(object, errors);
        if *self == Self::Core {
            return;
        }
        if old.is_none() {
            metadata::validate(&object["metadata"], |name, field| NameRule::Subdomain.check(name, field), errors);
        }
        metadata::validate_core_finalizers(object, errors);
        let series = &object["series"];
        let stored = old.and_then(|old| old.get("series"));
        if !series.is_null()
            && stored.is_none_or(|stored| !common::semantic_equal("events.v1.EventSeries", series, stored))
        {
            if series["count"].number() < 2 {
                errors.invalid("series.count", "", "should be at least 2");
            }
            if series["lastObservedTime"].is_null() {
                errors.required("series.lastObservedTime", "");
            }
        }
        match old {
            Some(old) => self.validate_change(object, old, errors),
            None => self.validate_first(object, errors),
        }
    }

    fn allows_create_on_update(&self) -> bool {
        true
    }

    fn stored_as(&self) -> Option<&'static str> {
        (*self == Self::Newer).then_some("v1")
    }

    fn convert_to(&self, object: Value, api_version: &str) -> Value {
        self.convert(object, Self::of(api_version))
    }

    fn convert_from(&self, object: Value, api_version: &str) -> Value {
        Self::of(api_version).convert(object, *self)
    }

    fn selectable_fields(&self) -> Vec<SelectableField> {
        let parts = ["kind", "namespace", "name", "uid", "apiVersion", "resourceVersion", "fieldPath"];
        let mut fields =
            Vec::from(parts.map(|part| SelectableField::new(format!("{}.{part}", self.name("involvedObject")))));
        fields.extend(["reason", "type", self.name("reportingComponent")].map(SelectableField::new));
        if *self == Self::Core {
            let paths = vec!["source.component".into(), "reportingComponent".into()];
            fields.push(SelectableField { paths, ..SelectableField::new("source") });
        }
        fields
    }

    fn columns(&self) -> Vec<Column> {
        let group = *self;
        let part = move |event: &Value| event[group.name("involvedObject")]["fieldPath"].text().to_owned();
        let message = move |event: &Value| event[group.name("message")].text().trim().to_owned();
        vec![
            Column::new("Last Seen", "The time since it last happened.", move |event| group.last_seen(event)),
            Column::text("Type", "Normal or Warning.", "type", ""),
            Column::text("Reason", "What happened, in a word.", "reason", ""),
            Column::new("Object", "What it happened to.", move |event| group.subject(event)),
            Column::new("Subobject", "The part of that object.", part).wide(),
            Column::new("Source", "Who reported it.", move |event| group.source(event)).wide(),
            Column::new("Message", "What happened, in full.", message),
            Column::new("First Seen", "The time since it first happened.", move |event| group.first_seen(event)).wide(),
            Column::new("Count", "How often it has happened.", move |event| group.count(event)).wide(),
            Column::name().wide(),
        ]
    }
}

fn short_enough(text: FieldRef, limit: usize, errors: &mut FieldErrors) {
    if text.text().len() > limit {
        errors.invalid(text, "", format_args!("can have at most {limit} characters"));
    }
}
