//! ValidatingAdmissionPolicy and MutatingAdmissionPolicy.

use std::collections::HashSet;

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::{Map, Value};

use super::expressions::Checker;
use super::{ExpressionKind, Phase, choice, matching, required_choice};
use crate::columns::Column;
use crate::common::{self, FieldRef, semantic_equal, update_generation};
use crate::{Change, Strategy};

const NO_EXPRESSION: &str = "expression is not specified";
const MAX_ANNOTATIONS: usize = 20;
const MAX_ANNOTATION_EXPRESSION_BYTES: usize = 5 << 10;
const RESERVED_WORDS: &str = "true false null in as break const continue else for function if import let loop \
    package namespace return var void while";

pub(super) struct Policy(pub Phase);

impl Strategy for Policy {
    fn set_defaults(&self, object: &mut Value) {
        object.set_default("spec", Map::new());
        object["spec"].set_default("failurePolicy", "Fail");
        object["spec"].get_mut("matchConstraints").into_iter().for_each(matching::set_defaults);
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        let schema = match self.0 {
            Phase::Mutating => "admissionregistration.v1beta1.MutatingAdmissionPolicySpec",
            Phase::Validating => "admissionregistration.v1.ValidatingAdmissionPolicySpec",
        };
        common::reset_spec_or_status(object, change);
        if let Some(old) = change.old.filter(|_| change.subresource == "status") {
            for key in ["labels", "annotations", "finalizers", "ownerReferences"] {
                object["metadata"].set(key, old["metadata"][key].clone());
            }
        }
        update_generation(object, change, |new, old| !semantic_equal(schema, &new["spec"], &old["spec"]));
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        if change.subresource == "status" {
            return check_status(FieldRef::new(&object["status"], "status"), errors);
        }
        let spec = FieldRef::new(&object["spec"], "spec");
        choice(spec.field("failurePolicy"), &["Fail", "Ignore"], errors);
        let parameters = spec.field("paramKind").present().inspect(|kind| check_parameter_kind(*kind, errors));
        let constraints = spec.field("matchConstraints");
        if constraints.is_null() {
            errors.required(constraints, "");
        } else {
            matching::check_criteria(constraints, self.0, errors);
            if constraints["resourceRules"].items().is_empty() {
                errors.required(constraints.field("resourceRules"), "");
            }
        }

        let mut checker = Checker::new(parameters.is_some(), change.old.map_or(&Value::Null, |old| &old["spec"]));
        // First, since conditions may not read variables.
        checker.conditions(spec.field("matchConditions"), errors);
        for variable in spec.field("variables").elements() {
            check_identifier(variable.field("name"), errors);
            let program = checker.check(ExpressionKind::Variable, variable.field("expression"), NO_EXPRESSION, errors);
            checker.scope.define(variable["name"].text(), program);
        }
        if self.0 == Phase::Mutating {
            check_mutations(spec, &checker, errors);
            return required_choice(spec.field("reinvocationPolicy"), &["IfNeeded", "Never"], errors);
        }
        let lists = ["validations", "auditAnnotations"].map(|key| spec.field(key));
        if lists.iter().all(|list| list.items().is_empty()) {
            let why = "validations or auditAnnotations must contain at least one item";
            lists.iter().for_each(|list| errors.required(list, why));
        }
        lists[0].elements().for_each(|validation| check_validation(validation, &checker, errors));
        check_annotations(lists[1], object["metadata"]["name"].text(), &checker, errors);
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        if subresource == "status" {
            &["spec", "metadata"]
        } else {
            &["status"]
        }
    }

    fn requires_resource_version(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        let (name, key) = if self.0 == Phase::Mutating {
            ("Mutations", "mutations")
        } else {
            ("Validations", "validations")
        };
        let count = Column::new(name, "How many it has.", move |policy| policy["spec"][key].items().len());
        let kind =
            Column::new("ParamKind", "The kind of its parameters.", |policy| match &policy["spec"]["paramKind"] {
                Value::Null => "<unset>".to_owned(),
                kind => format!("{}/{}", kind["apiVersion"].text(), kind["kind"].text()),
            });
        vec![Column::name(), count.of_type("integer"), kind, Column::age()]
    }
}

fn check_parameter_kind(parameters: FieldRef, errors: &mut FieldErrors) {
    let api_version = parameters.field("apiVersion");
    let kind = parameters.field("kind");
    let (group, version) = api_version.text().split_once('/').unwrap_or(("", api_version.text()));
    if api_version.text().is_empty() {
        errors.required(api_version, "");
    } else if let Err(why) = common::group_version(api_version.text()) {
        errors.invalid(api_version, api_version.text(), why);
    } else {
        if !group.is_empty() {
            errors.check_joined(api_version, group, ",", names::dns_subdomain);
        }
        match version {
            "" => errors.invalid(api_version, api_version.text(), "version must be specified"),
            _ => errors.check_joined(api_version, version, ",", names::dns_1035_label),
        }
    }
    match kind.text() {
        "" => errors.required(kind, ""),
        text => errors.check(kind, text, names::kind),
    }
}

fn check_identifier(name: FieldRef, errors: &mut FieldErrors) {
    let text = name.text();
    if text.trim().is_empty() {
        errors.required(name, "name is not specified");
    } else if text.starts_with(|first: char| first.is_ascii_digit())
        || !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        || RESERVED_WORDS.split(' ').any(|word| word == text)
    {
        errors.invalid(name, text, "must be a valid CEL identifier");
    }
}

fn check_validation(validation: FieldRef, checker: &Checker, errors: &mut FieldErrors) {
    _ = checker.check(ExpressionKind::Condition, validation.field("expression"), NO_EXPRESSION, errors);
    let message = validation.field("message");
    let computed = validation.field("messageExpression");
    for blank in [computed, message]
        .iter()
        .filter(|given| !given.text().is_empty() && given.text().trim().is_empty())
    {
        errors.invalid(blank, blank.text(), "must be non-empty if specified");
    }
    if !computed.text().trim().is_empty() {
        _ = checker.check(ExpressionKind::Message, computed, "", errors);
    }
    if message.text().trim().contains(['\n', '\r']) {
        errors.invalid(message, message.text(), "must not contain line breaks");
    }
    if let Some(reason) = validation.field("reason").present() {
        choice(reason, &["Forbidden", "Invalid", "RequestEntityTooLarge"], errors);
    }
}

fn check_annotations(annotations: FieldRef, policy: &str, checker: &Checker, errors: &mut FieldErrors) {
    let count = annotations.items().len();
    let mut seen = HashSet::new();
    if count > MAX_ANNOTATIONS {
        errors.invalid(annotations, count, format!("must not have more than {MAX_ANNOTATIONS} auditAnnotations"));
    }
    for annotation in annotations.elements() {
        let key = annotation.field("key");
        let source = annotation.field("valueExpression");
        if policy.is_empty() {
            errors.invalid(key, key.text(), "requires metadata.name be non-empty");
        } else {
            errors.check(key, &format!("{policy}/{}", key.text()), names::qualified_name);
        }
        if source.text().trim().len() > MAX_ANNOTATION_EXPRESSION_BYTES {
            errors.required(source, format!("must not exceed {MAX_ANNOTATION_EXPRESSION_BYTES} bytes in length"));
        } else {
            _ = checker.check(ExpressionKind::AuditAnnotation, source, "valueExpression is not specified", errors);
        }
        if !seen.insert(key.text().to_owned()) {
            errors.duplicate(key, key.text());
        }
    }
}

fn check_mutations(spec: FieldRef, checker: &Checker, errors: &mut FieldErrors) {
    let mutations = spec.field("mutations");
    if mutations.items().is_empty() {
        errors.required(mutations, "mutations must contain at least one item");
    }
    for mutation in mutations.elements() {
        let how = mutation.field("patchType");
        required_choice(how, &["ApplyConfiguration", "JSONPatch"], errors);
        let (role, own, other) = match how.text() {
            "ApplyConfiguration" => (ExpressionKind::ApplyConfiguration, "applyConfiguration", "jsonPatch"),
            "JSONPatch" => (ExpressionKind::JsonPatch, "jsonPatch", "applyConfiguration"),
            _ => continue,
        };
        let when = format!("be specified when patchType is {}", how.text());
        match mutation.field(own).present() {
            Some(body) => _ = checker.check(role, body.field("expression"), "", errors),
            None => errors.required(mutation.field(own), format!("must {when}")),
        }
        if let Some(stray) = mutation.field(other).present() {
            errors.invalid(stray, format!("{{{other}}}"), format!("must not {when}"));
        }
    }
}

fn check_status(status: FieldRef, errors: &mut FieldErrors) {
    for warning in status.field("typeChecking").field("expressionWarnings").elements() {
        let text = warning.field("warning");
        let field = warning.field("fieldRef");
        if text.text().is_empty() {
            errors.required(text, "");
        }
        if field.text().trim().is_empty() {
            errors.required(field, "");
        }
    }
    common::conditions(status.field("conditions"), errors);
}
