//! FlowSchemas.

use keelson_model::names::Faults;
use keelson_model::shown::Shown;
use keelson_model::status::Causes;
use keelson_model::{Fields, names};
use serde_json::Value;

use super::defaults;
use crate::columns::Column;
use crate::common::Place;
use crate::rules::Rules;
use crate::{Change, Strategy};

const SPEC: &str = "flowcontrol.v1.FlowSchemaSpec";
const METHODS: [&str; 2] = ["ByNamespace", "ByUser"];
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
        if change.subresource == "status" {
            return super::validate_status(object, causes);
        }
        crate::metadata::validate_core_finalizers(object, causes);
        let spec = Place::new(&object["spec"], "spec");
        let precedence = spec.field("matchingPrecedence");
        match precedence.number() {
            1 if object["metadata"]["name"] != "exempt" => {
                causes.invalid(precedence, 1, "only the schema named 'exempt' may have matchingPrecedence 1");
            }
            1..=10_000 => {}
            other @ ..=0 => causes.invalid(precedence, other, "must be a positive value"),
            other => causes.invalid(precedence, other, "must not be greater than 10000"),
        }
        let method = spec.field("distinguisherMethod");
        if !method.is_null() && !METHODS.contains(&method["type"].text()) {
            let shown = Shown::typed(&method, "flowcontrol.v1.FlowDistinguisherMethod");
            causes.unsupported(method.field("type"), shown, &METHODS);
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
    resources.each().for_each(|rule| validate_resource_rule(rule, causes));
    for rule in urls.each() {
        validate_verbs(rule.field("verbs"), causes);
        let list = rule.field("nonResourceURLs");
        if is_listed(list, "nonResourceURLs must contain at least one value", "non-resource URLs", causes) {
            list.each().for_each(|url| causes.check(url, url.text(), path));
        }
    }
}

fn validate_verbs(verbs: Place, causes: &mut Causes) {
    if is_listed(verbs, "verbs must contain at least one value", "verbs", causes)
        && !verbs.items().iter().all(|verb| VERBS.contains(&verb.text()))
    {
        causes.unsupported(verbs, verbs.items(), &VERBS);
    }
}

fn validate_resource_rule(rule: Place, causes: &mut Causes) {
    validate_verbs(rule.field("verbs"), causes);
    is_listed(rule.field("apiGroups"), "resource rules must supply at least one api group", "api groups", causes);
    is_listed(rule.field("resources"), "resource rules must supply at least one resource", "resources", causes);
    let namespaces = rule.field("namespaces");
    if rule["clusterScope"] == true && namespaces.items().is_empty() {
        return;
    }
    let needed = "resource rules that are not cluster scoped must supply at least one namespace";
    if is_listed(namespaces, needed, "namespaces", causes) {
        let explained = |faults: Faults| faults.prefixed("each member of this list must be '*' or a DNS-1123 label; ");
        namespaces
            .each()
            .for_each(|name| causes.spelled(name, |name| names::dns_label(name).map_err(explained)));
    }
}

/// Checks that a list has something, and `*` only alone. Says whether it has entries that are yet to be checked.
fn is_listed(list: Place, if_empty: &str, plural: &str, causes: &mut Causes) -> bool {
    let wildcard = list.items().iter().any(|item| item == "*");
    match list.items().len() {
        0 => causes.required(list, if_empty),
        2.. if wildcard => {
            causes.invalid(list, list.value.clone(), format_args!("if '*' is present, must not specify other {plural}"))
        }
        _ => return !wildcard,
    }
    false
}

fn path(text: &str) -> names::Check {
    names::require(!text.is_empty(), "must not be empty")?;
    names::require(text.starts_with('/'), "must start with slash")?;
    names::require(!text.contains(' '), "must not contain white-space")?;
    names::require(!text.contains("//"), "must not contain double slash")?;
    names::require(!text.strip_suffix("/*").unwrap_or(text).contains('*'), "wildcard can only do suffix matching")
}

fn validate_subject(subject: Place, causes: &mut Causes) {
    let sections = [("Group", "group"), ("ServiceAccount", "serviceAccount"), ("User", "user")];
    let kind = subject["kind"].text();
    let Some(&(_, own)) = sections.iter().find(|section| section.0 == kind) else {
        return causes.one_of(subject.field("kind"), kind, &sections.map(|section| section.0));
    };
    validate_section(kind, own, subject.field(own), causes);
    for (other_kind, other) in [sections[1], sections[2], sections[0]].into_iter().filter(|section| section.1 != own) {
        causes.ban(subject.field(other), format_args!("{other} is forbidden when subject kind is not '{other_kind}'"));
    }
}

fn validate_section(kind: &str, key: &str, section: Place, causes: &mut Causes) {
    if section.is_null() {
        return causes.required(section, format_args!("{key} is required when subject kind is '{kind}'"));
    }
    let name = section.field("name");
    let namespace = section.field("namespace");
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
