//! Events. Core v1 and `events.k8s.io/v1` serve the same objects under different field names, and the second validates
//! them more strictly. This file names fields as core does, and [`Event::field_name`] translates.

use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::{Value, json};

use crate::columns::{Column, time_since};
use crate::common::{self, FieldRef};
use crate::metadata::{self, NameRule};
use crate::rules::FieldChecks;
use crate::{Change, SelectableField, Strategy};

const MAX_SHORT_FIELD_BYTES: usize = 128;
const MAX_MESSAGE_BYTES: usize = 1024;

/// The fields that the two groups name differently: core's name, then that of `events.k8s.io`.
const RENAMED: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("source", "deprecatedSource"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
    ("count", "deprecatedCount"),
    ("reportingComponent", "reportingController"),
];

/// The fields that an update through `events.k8s.io` may not change.
const IMMUTABLE_FIELDS: [(&str, Zero); 13] = [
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

/// The Go zero value of a field, which an error shows if the field is absent.
enum Zero {
    Text,
    Number,
    Null,
    /// An empty struct, by the generated table's name for it.
    Struct(&'static str),
    /// A nil pointer to such a struct.
    Pointer(&'static str),
}

/// The strategy for events in one of the two API groups.
#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Core,
    /// `events.k8s.io`.
    EventsGroup,
}

impl Event {
    /// This group's name for the field that core calls `core_name`.
    fn field_name(self, core_name: &'static str) -> &'static str {
        if self == Self::Core {
            return core_name;
        }
        match RENAMED.iter().find(|(name, _)| *name == core_name) {
            Some((_, new_name)) => new_name,
            None => core_name,
        }
    }

    /// The group that serves an `apiVersion`.
    fn of(api_version: &str) -> Self {
        if api_version == "v1" { Self::Core } else { Self::EventsGroup }
    }

    /// Renames the fields. One that holds a zero value is dropped, since the groups differ in which of those they keep.
    fn convert(self, mut object: Value, to: Self) -> Value {
        for (core, _) in RENAMED {
            let value = object.take_field(self.field_name(core));
            let is_zero = value == "" || value == 0;
            object.set(to.field_name(core), if is_zero { Value::Null } else { value });
        }
        object
    }

    /// The rules of both groups. Errors use core's field names, except for the reporting controller.
    fn validate_shared_rules(self, object: &Value, errors: &mut FieldErrors) {
        let event = FieldRef::new(object, "");
        let has_time = !object["eventTime"].is_null();
        let namespace = object["metadata"]["namespace"].text();
        let object_namespace = object[self.field_name("involvedObject")]["namespace"].text();
        // An event with an `eventTime` is of the newer style, which may live in another namespace than its object.
        let is_allowed_namespace = match object_namespace {
            "" => namespace == "default" || (has_time && namespace == "kube-system"),
            _ => has_time || namespace == object_namespace,
        };
        if !is_allowed_namespace {
            errors.invalid("involvedObject.namespace", object_namespace, "does not match event.namespace");
        }
        if !has_time {
            return;
        }
        let controller = event.field(self.field_name("reportingComponent"));
        errors.require(controller);
        errors.check_string(controller, names::qualified_name);
        for name in ["reportingInstance", "action", "reason"] {
            errors.require(event.field(name));
            validate_length(event.field(name), MAX_SHORT_FIELD_BYTES, errors);
        }
        validate_length(event.field_as(self.field_name("message"), "message"), MAX_MESSAGE_BYTES, errors);
    }

    /// The further rules of `events.k8s.io` for a create.
    fn validate_create(self, object: &Value, errors: &mut FieldErrors) {
        if object["eventTime"].is_null() {
            errors.required("eventTime", "");
        }
        if !matches!(object["type"].text(), "Normal" | "Warning") {
            errors.invalid("type", "", format!("has invalid value: {:.300}", object["type"].text()));
        }
        for field in ["firstTimestamp", "lastTimestamp", "count", "source"] {
            let value = &object[self.field_name(field)];
            if !value.is_null() && !value.as_object().is_some_and(|fields| fields.is_empty()) {
                errors.invalid(field, "", "needs to be unset");
            }
        }
    }

    /// The further rules of `events.k8s.io` for an update, which may change only the series.
    fn validate_update(self, object: &Value, old: &Value, errors: &mut FieldErrors) {
        for (core, zero) in IMMUTABLE_FIELDS {
            let field = self.field_name(core);
            // The field is compared inside an otherwise empty event, whose schema says which values are equal.
            let alone = |event: &Value| Value::from_iter([(field, event[field].clone())]);
            if object[field] == old[field] || common::semantic_equal("events.v1.Event", &alone(object), &alone(old)) {
                continue;
            }
            let given = object.get(field).cloned();
            let bad_value = match zero {
                Zero::Text => BadValue::from(given.unwrap_or("".into())),
                Zero::Number => BadValue::from(given.unwrap_or(0.into())),
                Zero::Null => BadValue::from(given),
                Zero::Struct(name) => BadValue::typed(&given.unwrap_or(json!({})), name),
                Zero::Pointer(name) => BadValue::typed(&given.unwrap_or_default(), name),
            };
            let reported_name = if core == "reportingComponent" { field } else { core };
            errors.invalid(reported_name, bad_value, "field is immutable");
        }
    }

    /// The `Object` cell, such as `pod/web`.
    fn involved_object(self, event: &Value) -> String {
        let involved_object = &event[self.field_name("involvedObject")];
        let kind = involved_object["kind"].text().to_lowercase();
        let name = involved_object["name"].text();
        if name.is_empty() { kind } else { format!("{kind}/{name}") }
    }

    /// The `Source` cell: the component and its instance, from the older fields or else the newer ones.
    fn source(self, event: &Value) -> String {
        let source = &event[self.field_name("source")];
        let component = source["component"].as_str().unwrap_or(event[self.field_name("reportingComponent")].text());
        match source["host"].as_str().unwrap_or(event["reportingInstance"].text()) {
            "" => component.to_owned(),
            instance => format!("{component}, {instance}"),
        }
    }

    fn first_seen(self, event: &Value) -> String {
        let first = &event[self.field_name("firstTimestamp")];
        time_since(if first.is_null() { &event["eventTime"] } else { first })
    }

    fn last_seen(self, event: &Value) -> String {
        match (&event["series"], &event[self.field_name("lastTimestamp")]) {
            (Value::Null, Value::Null) => self.first_seen(event),
            (Value::Null, last) => time_since(last),
            (series, _) => time_since(&series["lastObservedTime"]),
        }
    }

    fn count(self, event: &Value) -> i64 {
        match &event["series"] {
            Value::Null => event[self.field_name("count")].as_i64().unwrap_or(1),
            series => series["count"].number(),
        }
    }
}

impl Strategy for Event {
    /// Event recorders name an event after its object, whose name may be anything.
    fn name_rule(&self) -> NameRule {
        NameRule::Deferred
    }

    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        self.validate_shared_rules(object, errors);
        if *self == Self::Core {
            return;
        }
        if old.is_none() {
            metadata::validate(&object["metadata"], |name, field| NameRule::Subdomain.check(name, field), errors);
        }
        metadata::validate_core_finalizers(object, errors);
        validate_series(&object["series"], old.and_then(|old| old.get("series")), errors);
        match old {
            Some(old) => self.validate_update(object, old, errors),
            None => self.validate_create(object, errors),
        }
    }

    fn allows_create_on_update(&self) -> bool {
        true
    }

    fn is_garbage_collected(&self) -> bool {
        false
    }

    fn stored_as(&self) -> Option<&'static str> {
        match self {
            Self::Core => None,
            Self::EventsGroup => Some("v1"),
        }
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
            Vec::from(parts.map(|part| SelectableField::new(format!("{}.{part}", self.field_name("involvedObject")))));
        fields.extend(["reason", "type", self.field_name("reportingComponent")].map(SelectableField::new));
        if *self == Self::Core {
            let paths = vec!["source.component".into(), "reportingComponent".into()];
            fields.push(SelectableField { paths, ..SelectableField::new("source") });
        }
        fields
    }

    fn columns(&self) -> Vec<Column> {
        let group = *self;
        let part = move |event: &Value| event[group.field_name("involvedObject")]["fieldPath"].text().to_owned();
        let message = move |event: &Value| event[group.field_name("message")].text().trim().to_owned();
        vec![
            Column::new("Last Seen", "The time since it last happened.", move |event| group.last_seen(event)),
            Column::text("Type", "Normal or Warning.", "type", ""),
            Column::text("Reason", "What happened, in a word.", "reason", ""),
            Column::new("Object", "What it happened to.", move |event| group.involved_object(event)),
            Column::new("Subobject", "The part of that object.", part).wide(),
            Column::new("Source", "Who reported it.", move |event| group.source(event)).wide(),
            Column::new("Message", "What happened, in full.", message),
            Column::new("First Seen", "The time since it first happened.", move |event| group.first_seen(event)).wide(),
            Column::new("Count", "How often it has happened.", move |event| group.count(event)).wide(),
            Column::name().wide(),
        ]
    }
}

/// A series is validated only if it is new or has changed.
fn validate_series(series: &Value, stored: Option<&Value>, errors: &mut FieldErrors) {
    let is_unchanged = |stored| common::semantic_equal("events.v1.EventSeries", series, stored);
    if series.is_null() || stored.is_some_and(is_unchanged) {
        return;
    }
    if series["count"].number() < 2 {
        errors.invalid("series.count", "", "should be at least 2");
    }
    if series["lastObservedTime"].is_null() {
        errors.required("series.lastObservedTime", "");
    }
}

fn validate_length(text: FieldRef, limit: usize, errors: &mut FieldErrors) {
    if text.text().len() > limit {
        errors.invalid(text, "", format_args!("can have at most {limit} characters"));
    }
}
