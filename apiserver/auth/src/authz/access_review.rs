//! SubjectAccessReview, which asks whether a user may do one thing. LocalSubjectAccessReview asks that within one
//! namespace, and SelfSubjectAccessReview asks it about the caller.

use std::sync::Arc;

use keelson_kinds::common::FieldRef;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::selector::{LabelSelector, parse_fields, selector_text};
use keelson_model::status::{FieldErrors, ObjectRef, Result};
use keelson_model::user::User;
use keelson_model::{ValueExt, names};
use keelson_registry::{Action, Attempt, HookFuture};
use serde_json::{Value, json};

pub(super) struct AccessReview;

impl Action for AccessReview {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, mut review: Value) -> HookFuture<'a, Value> {
        Box::pin(async move {
            validate(attempt, &review)?;
            let status = status_for(attempt, &review["spec"]).await;
            review.set("status", status);
            Ok(review)
        })
    }
}

fn is_self_review(attempt: &Attempt) -> bool {
    attempt.kind.names.kind.starts_with("Self")
}

async fn status_for(attempt: &Attempt<'_>, spec: &Value) -> Value {
    let user = if is_self_review(attempt) {
        Arc::clone(&attempt.caller.user)
    } else {
        Arc::new(user_in(spec))
    };
    let resource = &spec["resourceAttributes"];
    let field_selector = field_selector_text(&resource["fieldSelector"]);
    let label_selector = label_selector_text(&resource["labelSelector"]);
    let attributes =
        Attributes { field_selector: &field_selector, label_selector: &label_selector, ..attributes_in(spec) };

    let mut evaluation_errors = Vec::new();
    let mut status = match attempt.registry.authorize(&user, &attributes).await {
        Decision::Allow(reason) => json!({"allowed": true, "reason": reason}),
        Decision::Deny(reason) => json!({"denied": true, "reason": reason}),
        Decision::NoOpinion(reason) => json!({"reason": reason}),
        Decision::Failed(cause) => {
            evaluation_errors.push(cause);
            json!({})
        }
    };

    let parsed_fields = parse_fields(&field_selector).ok().map(|terms| terms.len());
    let parsed_labels = LabelSelector::parse(&label_selector).ok().map(|selector| selector.requirements().len());
    evaluation_errors.extend(describe_ignored(resource, "fieldSelector", parsed_fields));
    evaluation_errors.extend(describe_ignored(resource, "labelSelector", parsed_labels));
    if !evaluation_errors.is_empty() {
        status.set("evaluationError", evaluation_errors.join("; "));
    }
    status
}

fn user_in(spec: &Value) -> User {
    let strings = |list: &Value| list.items().iter().map(|item| item.text().to_owned()).collect();
    User {
        name: spec["user"].text().into(),
        uid: spec["uid"].text().into(),
        groups: strings(&spec["groups"]),
        extra: spec["extra"].entries().map(|(key, values)| (key.clone(), strings(values))).collect(),
    }
}

/// What a review asks about, except for its selectors.
fn attributes_in(spec: &Value) -> Attributes<'_> {
    let non_resource = &spec["nonResourceAttributes"];
    if !non_resource.is_null() {
        // An empty path would make this a question about resources, so a missing one becomes a space.
        let path = non_resource["path"].as_str().unwrap_or(" ");
        return Attributes { verb: non_resource["verb"].text(), path, ..Attributes::default() };
    }
    let resource = &spec["resourceAttributes"];
    let version = resource["version"].text();
    Attributes {
        verb: resource["verb"].text(),
        group: resource["group"].text(),
        version: if version.is_empty() { "*" } else { version },
        resource: resource["resource"].text(),
        subresource: resource["subresource"].text(),
        namespace: resource["namespace"].text(),
        name: resource["name"].text(),
        ..Attributes::default()
    }
}

/// Writes a review's field selector as a query would have it. Requirements that a query cannot express are left out,
/// which only widens the question.
fn field_selector_text(selector: &Value) -> String {
    if let Some(raw) = selector["rawSelector"].as_str() {
        return raw.to_owned();
    }
    let terms: Vec<_> = selector["requirements"].items().iter().filter_map(field_selector_term).collect();
    terms.join(",")
}

fn field_selector_term(requirement: &Value) -> Option<String> {
    let operator = match requirement["operator"].text() {
        "In" => "=",
        "NotIn" => "!=",
        _ => return None,
    };
    let [value] = requirement["values"].items() else { return None };
    let key = requirement["key"].text();
    if key.is_empty() || key.contains([',', '=', '!', '\\']) {
        return None;
    }
    let escaped = value.text().replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
    Some(format!("{key}{operator}{escaped}"))
}

/// The same as [`field_selector_text`], for labels.
fn label_selector_text(selector: &Value) -> String {
    if let Some(raw) = selector["rawSelector"].as_str() {
        return raw.to_owned();
    }
    let has_known_operator =
        |requirement: &&Value| matches!(requirement["operator"].text(), "In" | "NotIn" | "Exists" | "DoesNotExist");
    let requirements: Vec<_> = selector["requirements"].items().iter().filter(has_known_operator).collect();
    selector_text(&json!({"matchExpressions": requirements}))
}

/// Says so if the authorizers did not see all of the selector `key`. `parsed` is how many requirements they saw, or
/// `None` if the selector was malformed.
fn describe_ignored(resource: &Value, key: &str, parsed: Option<usize>) -> Option<String> {
    let extent = match parsed {
        Some(count) if count >= resource[key]["requirements"].items().len() => return None,
        Some(0) | None => "ignored",
        Some(_) => "partially ignored",
    };
    Some(format!("spec.resourceAttributes.{key} {extent} due to parse error"))
}

fn validate(attempt: &Attempt, review: &Value) -> Result<()> {
    let mut errors = FieldErrors::default();
    let spec = FieldRef::new(&review["spec"], "spec");
    let resource = spec.field("resourceAttributes");
    let non_resource = spec.field("nonResourceAttributes");
    if !resource.is_null() && !non_resource.is_null() {
        let message = "cannot be specified in combination with resourceAttributes";
        errors.invalid(non_resource, non_resource.value.clone(), message);
    }
    if resource.is_null() && non_resource.is_null() {
        let message = "exactly one of nonResourceAttributes or resourceAttributes must be specified";
        errors.invalid(resource, Value::Null, message);
    }
    if !is_self_review(attempt) && spec["user"].is_null() && spec["groups"].is_null() {
        errors.invalid("spec.user", "", "at least one of user or group must be specified");
    }

    validate_selector(resource.field("fieldSelector"), validate_field_requirement, &mut errors);
    validate_selector(resource.field("labelSelector"), validate_label_requirement, &mut errors);

    if review["metadata"].entries().any(|(key, _)| key != "namespace" && key != "managedFields") {
        errors.invalid("metadata", review["metadata"].clone(), "must be empty");
    }
    let is_local_review = attempt.resource.names.namespaced;
    if is_local_review {
        if !resource.is_null() && resource["namespace"] != attempt.namespace {
            errors.invalid(resource.field("namespace"), resource["namespace"].text(), "must match metadata.namespace");
        }
        if !non_resource.is_null() {
            errors.invalid(non_resource, non_resource.value.clone(), "disallowed on this kind of request");
        }
    }
    errors.finish(ObjectRef { group: attempt.kind.group(), kind: "", name: "" })
}

fn validate_selector(
    selector: FieldRef,
    validate_requirement: fn(FieldRef, &mut FieldErrors),
    errors: &mut FieldErrors,
) {
    if selector.is_null() {
        return;
    }
    let raw = selector.field("rawSelector");
    let requirements = selector.field("requirements");
    for requirement in requirements.elements() {
        validate_operator(requirement, errors);
        validate_requirement(requirement, errors);
    }
    if !raw.is_null() && !requirements.is_null() {
        errors.invalid(raw, raw.value.clone(), "may not specified at the same time as requirements");
    }
    if raw.is_null() && requirements.is_null() {
        errors.required(requirements, "either requirements or rawSelector is required");
    }
}

/// An unknown operator passes, since a newer client may know it.
fn validate_operator(requirement: FieldRef, errors: &mut FieldErrors) {
    let values = requirement.field("values");
    let has_values = !values.items().is_empty();
    match requirement["operator"].text() {
        "In" | "NotIn" if !has_values => {
            errors.required(values, "must be specified when `operator` is 'In' or 'NotIn'");
        }
        "Exists" | "DoesNotExist" if has_values => {
            errors.forbidden(values, "may not be specified when `operator` is 'Exists' or 'DoesNotExist'");
        }
        _ => {}
    }
}

fn validate_field_requirement(requirement: FieldRef, errors: &mut FieldErrors) {
    let key = requirement.field("key");
    if key.text().is_empty() {
        errors.required(key, "must be specified");
    }
}

fn validate_label_requirement(requirement: FieldRef, errors: &mut FieldErrors) {
    let key = requirement.field("key");
    errors.check(key, key.text(), names::qualified_name);
    let values = requirement.field("values");
    for value in values.elements() {
        errors.check(value, value.text(), names::label_value);
    }
}
