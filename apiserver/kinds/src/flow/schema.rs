//! FlowSchemas.

use keelson_model::go_format::BadValue;
use keelson_model::names::Violations;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::defaults;
use crate::columns::Column;
use crate::common::FieldRef;
use crate::rules::Rules;
use crate::{Change, Strategy};

const SPEC: &str = "flowcontrol.v1.FlowSchemaSpec";
const METHODS: [&str; 2] = ["ByNamespace", "ByUser"];
const VERBS: [&str; 9] = ["create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"];

pub struct FlowSchema;

impl Strategy for FlowSchema {
    fn set_defaults(&self, object: &mut Value) {
        if object["spec"]["matchingPrecedence"].number() == 0 {
            object["spec"].set("matchingPrecedence", 1000);
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        super::prepare(object, change, SPEC);
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        if change.subresource == "status" {
            return super::validate_status(object, errors);
        }
        crate::metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        let precedence = spec.field("matchingPrecedence");
        match precedence.number() {
            1 if object["metadata"]["name"] != "exempt" => {
                errors.invalid(precedence, 1, "only the schema named 'exempt' may have matchingPrecedence 1");
            }
            1..=10_000 => {}
            other @ ..=0 => errors.invalid(precedence, other, "must be a positive value"),
            other => errors.invalid(precedence, other, "must not be greater than 10000"),
        }
        let method = spec.field("distinguisherMethod");
        if !method.is_null() && !METHODS.contains(&method["type"].text()) {
            let shown = BadValue::typed(&method, "flowcontrol.v1.FlowDistinguisherMethod");
            errors.unsupported(method.field("type"), shown, &METHODS);
        }
        match spec["priorityLevelConfiguration"]["name"].text() {
            "" => errors.required("spec.priorityLevelConfiguration.name", "must reference a priority level"),
            name => errors.check("spec.priorityLevelConfiguration.name", name, names::dns_subdomain),
        }
        spec.field("rules").elements().for_each(|rule| validate_rule(rule, errors));
        super::validate_fixed(object, &object["spec"], SPEC, defaults::schemas, errors);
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

fn validate_rule(rule: FieldRef, errors: &mut FieldErrors) {
    let [subjects, resources, urls] = ["subjects", "resourceRules", "nonResourceRules"].map(|name| rule.field(name));
    if subjects.items().is_empty() {
        errors.required(subjects, "subjects must contain at least one value");
    }
    subjects.elements().for_each(|subject| validate_subject(subject, errors));
    if resources.items().is_empty() && urls.items().is_empty() {
        errors.required(rule, "at least one of resourceRules and nonResourceRules has to be non-empty");
    }
    resources.elements().for_each(|rule| validate_resource_rule(rule, errors));
    for rule in urls.elements() {
        validate_verbs(rule.field("verbs"), errors);
        let list = rule.field("nonResourceURLs");
        if is_listed(list, "nonResourceURLs must contain at least one value", "non-resource URLs", errors) {
            list.elements().for_each(|url| errors.check(url, url.text(), path));
        }
    }
}

fn validate_verbs(verbs: FieldRef, errors: &mut FieldErrors) {
    if is_listed(verbs, "verbs must contain at least one value", "verbs", errors)
        && !verbs.items().iter().all(|verb| VERBS.contains(&verb.text()))
    {
        errors.unsupported(verbs, verbs.items(), &VERBS);
    }
}

fn validate_resource_rule(rule: FieldRef, errors: &mut FieldErrors) {
    validate_verbs(rule.field("verbs"), errors);
    is_listed(rule.field("apiGroups"), "resource rules must supply at least one api group", "api groups", errors);
    is_listed(rule.field("resources"), "resource rules must supply at least one resource", "resources", errors);
    let namespaces = rule.field("namespaces");
    if rule["clusterScope"] == true && namespaces.items().is_empty() {
        return;
    }
    let needed = "resource rules that are not cluster scoped must supply at least one namespace";
    if is_listed(namespaces, needed, "namespaces", errors) {
        let explained =
            |faults: Violations| faults.prefixed("each member of this list must be '*' or a DNS-1123 label; ");
        namespaces
            .elements()
            .for_each(|name| errors.spelled(name, |name| names::dns_label(name).map_err(explained)));
    }
}

/// Checks that a list has something, and `*` only alone. Says whether it has entries that are yet to be checked.
fn is_listed(list: FieldRef, if_empty: &str, plural: &str, errors: &mut FieldErrors) -> bool {
    let wildcard = list.items().iter().any(|item| item == "*");
    match list.items().len() {
        0 => errors.required(list, if_empty),
        2.. if wildcard => {
            errors.invalid(list, list.value.clone(), format_args!("if '*' is present, must not specify other {plural}"))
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

fn validate_subject(subject: FieldRef, errors: &mut FieldErrors) {
    let sections = [("Group", "group"), ("ServiceAccount", "serviceAccount"), ("User", "user")];
    let kind = subject["kind"].text();
    let Some(&(_, own)) = sections.iter().find(|section| section.0 == kind) else {
        return errors.one_of(subject.field("kind"), kind, &sections.map(|section| section.0));
    };
    validate_section(kind, own, subject.field(own), errors);
    for (other_kind, other) in [sections[1], sections[2], sections[0]].into_iter().filter(|section| section.1 != own) {
        errors.ban(subject.field(other), format_args!("{other} is forbidden when subject kind is not '{other_kind}'"));
    }
}

fn validate_section(kind: &str, key: &str, section: FieldRef, errors: &mut FieldErrors) {
    if section.is_null() {
        return errors.required(section, format_args!("{key} is required when subject kind is '{kind}'"));
    }
    let name = section.field("name");
    let namespace = section.field("namespace");
    match name.text() {
        "" => errors.required(name, ""),
        text if kind == "ServiceAccount" && text != "*" => errors.check(name, text, names::dns_subdomain),
        _ => {}
    }
    match namespace.text() {
        _ if kind != "ServiceAccount" => {}
        "" => errors.required(namespace, "must specify namespace for service account"),
        text => errors.check(namespace, text, names::dns_label),
    }
}
