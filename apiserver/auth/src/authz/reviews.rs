//! The reviews by which a client asks what someone may do.

use std::sync::Arc;

use keelson_kinds::common::FieldRef;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::selector::{LabelSelector, parse_fields, selector_text};
use keelson_model::status::{FieldErrors, Result, Status};
use keelson_model::user::User;
use keelson_model::{ValueExt, names};
use keelson_registry::{Action, Attempt, HookFuture};
use serde_json::{Value, json};

use crate::authz::chain::{Chain, Link};
use crate::authz::node::node_name;

pub struct AccessReview;

pub struct RulesReview(pub Arc<Chain>);

impl Action for AccessReview {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, mut review: Value) -> HookFuture<'a, Value> {
        Box::pin(async move {
            let about_self = attempt.kind.names.kind.starts_with("Self");
            validate(attempt, &review, about_self)?;
            let spec = &review["spec"];
            let user = if about_self {
                Arc::clone(&attempt.caller.user)
            } else {
                Arc::new(user_of(spec))
            };
            let asked = &spec["resourceAttributes"];
            let url = &spec["nonResourceAttributes"];
            let [verb, group, version, resource, subresource, namespace, name] =
                ["verb", "group", "version", "resource", "subresource", "namespace", "name"]
                    .map(|key| asked[key].text());
            let field_selector = &field_selector(&asked["fieldSelector"]);
            let label_selector = &label_selector(&asked["labelSelector"]);
            let version = if version.is_empty() { "*" } else { version };
            let access = match url {
                Value::Null => Attributes {
                    verb,
                    group,
                    version,
                    resource,
                    subresource,
                    namespace,
                    name,
                    field_selector,
                    label_selector,
                    path: "",
                },
                // Without a path it would be taken for a question about resources.
                _ => Attributes {
                    verb: url["verb"].text(),
                    path: url["path"].as_str().unwrap_or(" "),
                    ..Attributes::default()
                },
            };
            let mut status = match attempt.registry.authorize(&user, &access).await {
                Decision::Allow(reason) => json!({"allowed": true, "reason": reason}),
                Decision::Deny(reason) => json!({"denied": true, "reason": reason}),
                Decision::NoOpinion(reason) => json!({"reason": reason}),
                Decision::Failed(cause) => json!({"evaluationError": cause}),
            };
            let ignored = [
                ("fieldSelector", parse_fields(field_selector).ok().map(|terms| terms.len())),
                ("labelSelector", LabelSelector::parse(label_selector).ok().map(|labels| labels.requirements().len())),
            ];
            let ignored = ignored.into_iter().filter_map(|(key, understood)| {
                let how = match understood {
                    Some(count) if count >= asked[key]["requirements"].items().len() => return None,
                    Some(1..) => "partially ignored",
                    _ => "ignored",
                };
                Some(format!("spec.resourceAttributes.{key} {how} due to parse error"))
            });
            let errors: Vec<_> =
                status["evaluationError"].as_str().map(str::to_owned).into_iter().chain(ignored).collect();
            status.set("evaluationError", (!errors.is_empty()).then(|| errors.join("; ")));
            review.set("status", status);
            Ok(review)
        })
    }
}

fn validate(attempt: &Attempt, review: &Value, about_self: bool) -> Result<()> {
    let spec = FieldRef::new(&review["spec"], "spec");
    let mut errors = FieldErrors::default();
    let asked = spec.field("resourceAttributes");
    let url = spec.field("nonResourceAttributes");
    match (asked.is_null(), url.is_null()) {
        (false, false) => {
            errors.invalid(url, url.value.clone(), "cannot be specified in combination with resourceAttributes")
        }
        (true, true) => errors.invalid(
            asked,
            Value::Null,
            "exactly one of nonResourceAttributes or resourceAttributes must be specified",
        ),
        _ => {}
    }
    if !about_self && spec["user"].is_null() && spec["groups"].is_null() {
        errors.invalid("spec.user", "", "at least one of user or group must be specified");
    }
    for key in ["fieldSelector", "labelSelector"] {
        let Some(selector) = asked.field(key).present() else { continue };
        selector
            .field("requirements")
            .elements()
            .for_each(|each| validate_requirement(each, key == "labelSelector", &mut errors));
        match (selector["rawSelector"].is_null(), selector["requirements"].is_null()) {
            (false, false) => errors.invalid(
                selector.field("rawSelector"),
                selector["rawSelector"].clone(),
                "may not specified at the same time as requirements",
            ),
            (true, true) => {
                errors.required(selector.field("requirements"), "either requirements or rawSelector is required")
            }
            _ => {}
        }
    }
    if review["metadata"]
        .entries()
        .any(|(key, _)| !["namespace", "managedFields"].contains(&key.as_str()))
    {
        errors.invalid("metadata", review["metadata"].clone(), "must be empty");
    }
    if attempt.resource.names.namespaced {
        if !asked.is_null() && asked["namespace"] != attempt.namespace {
            errors.invalid(asked.field("namespace"), asked["namespace"].text(), "must match metadata.namespace");
        }
        if !url.is_null() {
            errors.invalid(url, url.value.clone(), "disallowed on this kind of request");
        }
    }
    errors.finish(keelson_model::status::ObjectRef { group: attempt.kind.group(), kind: "", name: "" })
}

/// An unknown operator passes, since a newer client may know it.
fn validate_requirement(requirement: FieldRef, of_labels: bool, errors: &mut FieldErrors) {
    let key = requirement.field("key");
    let values = requirement.field("values");
    match (requirement["operator"].text(), values.items().is_empty()) {
        ("In" | "NotIn", true) => errors.required(values, "must be specified when `operator` is 'In' or 'NotIn'"),
        ("Exists" | "DoesNotExist", false) => {
            errors.forbidden(values, "may not be specified when `operator` is 'Exists' or 'DoesNotExist'");
        }
        _ => {}
    }
    if of_labels {
        errors.check(key, key.text(), names::qualified_name);
        values.elements().for_each(|value| errors.check(value, value.text(), names::label_value));
    } else if key.text().is_empty() {
        errors.required(key, "must be specified");
    }
}

fn user_of(spec: &Value) -> User {
    let texts = |list: &Value| list.items().iter().map(|item| item.text().to_owned()).collect();
    let extra = spec["extra"].entries().map(|(key, values)| (key.clone(), texts(values))).collect();
    User {
        name: spec["user"].text().into(),
        uid: spec["uid"].text().into(),
        groups: texts(&spec["groups"]),
        extra,
    }
}

/// Requirements that a query cannot spell are left out, which only widens the question.
fn field_selector(given: &Value) -> String {
    let term = |requirement: &Value| {
        let operator = [("In", "="), ("NotIn", "!=")].into_iter().find(|each| requirement["operator"] == each.0)?.1;
        let [value] = requirement["values"].items() else { return None };
        let value = value.text().replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        let key = requirement["key"].text();
        (!key.is_empty() && !key.contains([',', '=', '!', '\\'])).then(|| format!("{key}{operator}{value}"))
    };
    let terms = || given["requirements"].items().iter().filter_map(term).collect::<Vec<_>>().join(",");
    given["rawSelector"].as_str().map_or_else(terms, str::to_owned)
}

fn label_selector(given: &Value) -> String {
    let known =
        |requirement: &&Value| matches!(requirement["operator"].text(), "In" | "NotIn" | "Exists" | "DoesNotExist");
    let terms = || {
        selector_text(
            &json!({"matchExpressions": given["requirements"].items().iter().filter(known).collect::<Vec<_>>()}),
        )
    };
    given["rawSelector"].as_str().map_or_else(terms, str::to_owned)
}

impl Action for RulesReview {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, review: Value) -> HookFuture<'a, Value> {
        Box::pin(async move {
            let namespace = review["spec"]["namespace"]
                .as_str()
                .ok_or_else(|| Status::bad_request("no namespace on request"))?;
            let user = &attempt.caller.user;
            let mut rules = Vec::new();
            let mut problems = Vec::new();
            let mut incomplete = false;
            for link in self.0.links.get().iter() {
                match link {
                    Link::Rbac => {
                        for grant in self.0.rbac.grants(user, namespace) {
                            rules.extend_from_slice(grant.rules());
                            problems.extend(grant.problem());
                        }
                    }
                    Link::Allow => rules.extend([
                        json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}),
                        json!({"verbs": ["*"], "nonResourceURLs": ["*"]}),
                    ]),
                    Link::Node if node_name(user).is_none() => {}
                    Link::Node | Link::Webhook(_) => {
                        let name = if matches!(link, Link::Node) { "node" } else { "webhook" };
                        problems.push(format!("{name} authorizer does not support user rule resolution"));
                        incomplete = true;
                    }
                    Link::Deny => {}
                }
            }
            let (resources, urls): (Vec<_>, Vec<_>) =
                rules.into_iter().partition(|rule| rule["nonResourceURLs"].is_null());
            let status = json!({
                "resourceRules": resources, "nonResourceRules": urls, "incomplete": incomplete, "evaluationError": problems.join(", "),
            });
            Ok(json!({"status": status}))
        })
    }
}
