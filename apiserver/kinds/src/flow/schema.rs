//! FlowSchemas, which assign requests to priority levels.

use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::names::{self, Check, Violations};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::defaults;
use crate::columns::Column;
use crate::common::FieldRef;
use crate::rules::FieldChecks;
use crate::{Change, Strategy, metadata};

const SPEC: &str = "flowcontrol.v1.FlowSchemaSpec";
const DEFAULT_PRECEDENCE: i64 = 1000;
const MAX_PRECEDENCE: i64 = 10_000;
const DISTINGUISHER_METHODS: [&str; 2] = ["ByNamespace", "ByUser"];
const VERBS: [&str; 9] = ["create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"];

pub struct FlowSchema;

impl Strategy for FlowSchema {
    fn set_defaults(&self, object: &mut Value) {
        if object["spec"]["matchingPrecedence"].number() == 0 {
            object["spec"].set("matchingPrecedence", DEFAULT_PRECEDENCE);
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        super::prepare(object, change, SPEC);
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        if change.subresource == "status" {
            super::validate_status(object, errors);
            return;
        }
        metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        let precedence = spec.field("matchingPrecedence");
        match precedence.number() {
            1 if object["metadata"]["name"] != "exempt" => {
                errors.invalid(precedence, 1, "only the schema named 'exempt' may have matchingPrecedence 1");
            }
            1..=MAX_PRECEDENCE => {}
            other @ ..=0 => errors.invalid(precedence, other, "must be a positive value"),
            other => errors.invalid(precedence, other, "must not be greater than 10000"),
        }
        let method = spec.field("distinguisherMethod");
        if !method.is_null() && !DISTINGUISHER_METHODS.contains(&method["type"].text()) {
            let bad_value = BadValue::typed(&method, "flowcontrol.v1.FlowDistinguisherMethod");
            errors.unsupported(method.field("type"), bad_value, &DISTINGUISHER_METHODS);
        }
        match spec["priorityLevelConfiguration"]["name"].text() {
            "" => errors.required("spec.priorityLevelConfiguration.name", "must reference a priority level"),
            name => errors.check("spec.priorityLevelConfiguration.name", name, names::dns_subdomain),
        }
        for rule in spec.field("rules").elements() {
            validate_rule(rule, errors);
        }
        super::validate_mandatory_spec(object, &object["spec"], SPEC, defaults::schemas, errors);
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
    let subjects = rule.field("subjects");
    let resources = rule.field("resourceRules");
    let urls = rule.field("nonResourceRules");
    if subjects.items().is_empty() {
        errors.required(subjects, "subjects must contain at least one value");
    }
    for subject in subjects.elements() {
        validate_subject(subject, errors);
    }
    if resources.items().is_empty() && urls.items().is_empty() {
        errors.required(rule, "at least one of resourceRules and nonResourceRules has to be non-empty");
    }
    for rule in resources.elements() {
        validate_resource_rule(rule, errors);
    }
    for rule in urls.elements() {
        validate_verbs(rule.field("verbs"), errors);
        let list = rule.field("nonResourceURLs");
        if validate_wildcard_list(list, "nonResourceURLs must contain at least one value", "non-resource URLs", errors)
        {
            for url in list.elements() {
                errors.check_string(url, check_url_path);
            }
        }
    }
}

fn validate_verbs(verbs: FieldRef, errors: &mut FieldErrors) {
    if validate_wildcard_list(verbs, "verbs must contain at least one value", "verbs", errors)
        && !verbs.items().iter().all(|verb| VERBS.contains(&verb.text()))
    {
        errors.unsupported(verbs, verbs.items(), &VERBS);
    }
}

fn validate_resource_rule(rule: FieldRef, errors: &mut FieldErrors) {
    validate_verbs(rule.field("verbs"), errors);
    validate_wildcard_list(
        rule.field("apiGroups"),
        "resource rules must supply at least one api group",
        "api groups",
        errors,
    );
    validate_wildcard_list(
        rule.field("resources"),
        "resource rules must supply at least one resource",
        "resources",
        errors,
    );
    let namespaces = rule.field("namespaces");
    if rule["clusterScope"] == true && namespaces.items().is_empty() {
        return;
    }
    let empty_detail = "resource rules that are not cluster scoped must supply at least one namespace";
    if validate_wildcard_list(namespaces, empty_detail, "namespaces", errors) {
        let explained =
            |violations: Violations| violations.prefixed("each member of this list must be '*' or a DNS-1123 label; ");
        for name in namespaces.elements() {
            errors.check_string(name, |name| names::dns_label(name).map_err(explained));
        }
    }
}

/// A list must have an entry, and `*` must stand alone. Returns whether the caller has entries to validate, which is so
/// if the list is valid and is not `*`.
fn validate_wildcard_list(list: FieldRef, empty_detail: &str, plural: &str, errors: &mut FieldErrors) -> bool {
    if !errors.require_with_detail(list, empty_detail) {
        return false;
    }
    let has_wildcard = list.items().iter().any(|item| item == "*");
    if has_wildcard && list.items().len() > 1 {
        errors.invalid_field(list, format_args!("if '*' is present, must not specify other {plural}"));
    }
    !has_wildcard
}

fn check_url_path(text: &str) -> Check {
    names::require(!text.is_empty(), "must not be empty")?;
    names::require(text.starts_with('/'), "must start with slash")?;
    names::require(!text.contains(' '), "must not contain white-space")?;
    names::require(!text.contains("//"), "must not contain double slash")?;
    names::require(!text.strip_suffix("/*").unwrap_or(text).contains('*'), "wildcard can only do suffix matching")
}

/// A subject has exactly one of the fields `serviceAccount`, `user` and `group`: the one that its `kind` names.
fn validate_subject(subject: FieldRef, errors: &mut FieldErrors) {
    const FIELD_BY_KIND: [(&str, &str); 3] =
        [("ServiceAccount", "serviceAccount"), ("User", "user"), ("Group", "group")];
    let kind = subject["kind"].text();
    let Some(&(_, key)) = FIELD_BY_KIND.iter().find(|(known_kind, _)| *known_kind == kind) else {
        errors.one_of(subject.field("kind"), kind, &["Group", "ServiceAccount", "User"]);
        return;
    };
    let identity = subject.field(key);
    if identity.is_null() {
        errors.required(identity, format_args!("{key} is required when subject kind is '{kind}'"));
    } else if kind == "ServiceAccount" {
        validate_service_account(identity, errors);
    } else {
        errors.require(identity.field("name"));
    }
    for (other_kind, other_key) in FIELD_BY_KIND {
        if other_kind != kind {
            let detail = format_args!("{other_key} is forbidden when subject kind is not '{other_kind}'");
            errors.forbid_if_set(subject.field(other_key), detail);
        }
    }
}

fn validate_service_account(account: FieldRef, errors: &mut FieldErrors) {
    if account["name"] != "*" {
        errors.require_valid(account.field("name"), names::dns_subdomain);
    }
    let namespace = account.field("namespace");
    if errors.require_with_detail(namespace, "must specify namespace for service account") {
        errors.check_string(namespace, names::dns_label);
    }
}
