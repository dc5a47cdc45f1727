//! FlowSchemas.

use keelson_model::status::Causes;
use keelson_model::{Fields, names};
use serde_json::Value;

use super::defaults;
use crate::columns::Column;
use crate::common::Place;
use crate::{Change, Strategy};

const SPEC: &str = "flowcontrol.v1.FlowSchemaSpec";
const VERBS: [&str; 9] = ["create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"];

pub struct FlowSchema;

impl Strategy for FlowSchema {
    fn fill_defaults(&self, object: &mut Value) {
        if object["spec"]["matchingPrecedence"].number() == 0 {
            object["spec"].set("matchingPrecedence", 1000);
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        super::prepare(object, change, SPEC);
    }

    fn validate(&self, object: &Value, change: Change, causes: &mut Causes) {
        super::validate_status(object, causes);
        if change.subresource == "status" {
            return;
        }
        crate::metadata::validate_core_finalizers(object, causes);
        let spec = Place::new(&object["spec"], "spec");
        let precedence = spec.field("matchingPrecedence");
        match precedence.number() {
            1 if object["metadata"]["name"] != "exempt" => {
                causes.invalid(precedence, 1, "only the schema named 'exempt' may have matchingPrecedence 1");
            }
            1..=10_000 => {}
            other => causes.invalid(precedence, other, "must be between 1 and 10000"),
        }
        if let Some(method) = spec.field("distinguisherMethod").present() {
            causes.one_of(method.field("type"), method["type"].text(), &["ByNamespace", "ByUser"]);
        }
        match spec["priorityLevelConfiguration"]["name"].text() {
            "" => causes.required("spec.priorityLevelConfiguration.name", "must reference a priority level"),
            name => causes.check("spec.priorityLevelConfiguration.name", name, names::dns_subdomain),
        }
        spec.field("rules").each().for_each(|rule| validate_rule(rule, causes));
        super::validate_fixed(object, &object["spec"], SPEC, defaults::schemas, causes);
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        super::reset_fields(subresource)
    }

    fn columns(&self) -> Vec<Column> {
        let dangling = |schema: &Value| {
            let found = schema["status"]["conditions"].items().iter().find(|condition| condition["type"] == "Dangling");
            found.map_or("?", |condition| condition["status"].text()).to_owned()
        };
        vec![
            Column::name(),
            Column::text("PriorityLevel", "Where its requests go.", "spec.priorityLevelConfiguration.name", ""),
            Column::new("MatchingPrecedence", "The lowest is tried first.", |schema| {
                schema["spec"]["matchingPrecedence"].number()
            }),
            Column::text(
                "DistinguisherMethod",
                "What tells its flows apart.",
                "spec.distinguisherMethod.type",
                "<none>",
            ),
            Column::age(),
            Column::new("MissingPL", "Whether its priority level is missing.", dangling),
        ]
    }
}

fn validate_rule(rule: Place, causes: &mut Causes) {
    let [subjects, resources, urls] = ["subjects", "resourceRules", "nonResourceRules"].map(|name| rule.field(name));
    if subjects.items().is_empty() {
        causes.required(subjects, "subjects must contain at least one value");
    }
    subjects.each().for_each(|subject| validate_subject(subject, causes));
    if resources.items().is_empty() && urls.items().is_empty() {
        causes.required(rule, "at least one of resourceRules and nonResourceRules has to be non-empty");
    }
    for rule in resources.each().chain(urls.each()) {
        let verbs = rule.field("verbs");
        if is_listed(verbs, causes) && !verbs.items().iter().all(|verb| VERBS.contains(&verb.text())) {
            causes.one_of(verbs, &verbs.value.to_string(), &VERBS);
        }
    }
    for rule in resources.each() {
        is_listed(rule.field("apiGroups"), causes);
        is_listed(rule.field("resources"), causes);
        let namespaces = rule.field("namespaces");
        if (rule["clusterScope"] != true || !namespaces.is_null()) && is_listed(namespaces, causes) {
            namespaces.each().for_each(|name| causes.check(name, name.text(), names::dns_label));
        }
    }
    for rule in urls.each() {
        let list = rule.field("nonResourceURLs");
        if is_listed(list, causes) {
            list.each().for_each(|url| causes.check(url, url.text(), path));
        }
    }
}

/// Checks that a list has something, and `*` only alone. Says whether it has entries that are yet to be checked.
fn is_listed(list: Place, causes: &mut Causes) -> bool {
    let wildcard = list.items().iter().any(|item| item == "*");
    match list.items().len() {
        0 => causes.required(list, "must contain at least one value"),
        2.. if wildcard => causes.invalid(list, list.value.clone(), "if '*' is present, nothing else may be"),
        _ => return !wildcard,
    }
    false
}

fn path(text: &str) -> names::Check {
    let fixed = text.strip_suffix("/*").unwrap_or(text);
    if !text.starts_with('/') || text.contains(' ') || text.contains("//") || fixed.contains('*') {
        return Err("must start with a slash, have no space or double slash, and have '*' only as its last segment");
    }
    Ok(())
}

fn validate_subject(subject: Place, causes: &mut Causes) {
    let sections = [("Group", "group"), ("ServiceAccount", "serviceAccount"), ("User", "user")];
    let kind = subject["kind"].text();
    let Some(&(_, own)) = sections.iter().find(|section| section.0 == kind) else {
        return causes.one_of(subject.field("kind"), kind, &sections.map(|section| section.0));
    };
    for other in
        sections.iter().filter(|section| section.1 != own).filter_map(|section| subject.field(section.1).present())
    {
        causes.forbidden(other, &format!("is forbidden when subject kind is '{kind}'"));
    }
    let section = subject.field(own);
    if section.is_null() {
        return causes.required(section, &format!("is required when subject kind is '{kind}'"));
    }
    let (name, namespace) = (section.field("name"), section.field("namespace"));
    match name.text() {
        "" => causes.required(name, ""),
        text if kind == "ServiceAccount" && text != "*" => causes.check(name, text, names::dns_subdomain),
        _ => {}
    }
    match namespace.text() {
        _ if kind != "ServiceAccount" => {}
        "" => causes.required(namespace, "must specify namespace for service account"),
        text => causes.check(namespace, text, names::dns_label),
    }
}
