//! ValidatingAdmissionPolicies and MutatingAdmissionPolicies, which do with CEL expressions what a webhook would.

use std::collections::HashSet;

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::{Map, Value};

use super::expressions::ExpressionValidator;
use super::{ExpressionKind, Phase, Scope, matching};
use crate::columns::Column;
use crate::common::{self, FieldRef, semantic_equal, update_generation};
use crate::fields::reset_client_metadata;
use crate::rules::FieldChecks;
use crate::{Change, Strategy};

const NO_EXPRESSION: &str = "expression is not specified";
const MAX_ANNOTATIONS: usize = 20;
const MAX_ANNOTATION_EXPRESSION_BYTES: usize = 5 << 10;

pub(super) struct Policy {
    pub phase: Phase,
}

impl Strategy for Policy {
    fn set_defaults(&self, object: &mut Value) {
        object.set_default("spec", Map::new());
        object["spec"].set_default("failurePolicy", "Fail");
        if let Some(constraints) = object["spec"].get_mut("matchConstraints") {
            matching::set_defaults(constraints);
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        let spec_type = match self.phase {
            Phase::Mutating => "admissionregistration.v1beta1.MutatingAdmissionPolicySpec",
            Phase::Validating => "admissionregistration.v1.ValidatingAdmissionPolicySpec",
        };
        common::reset_spec_or_status(object, change);
        if change.subresource == "status"
            && let Some(old) = change.old
        {
            reset_client_metadata(object, old);
        }
        update_generation(object, change, |new, old| !semantic_equal(spec_type, &new["spec"], &old["spec"]));
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        if change.subresource == "status" {
            validate_status(FieldRef::new(&object["status"], "status"), errors);
            return;
        }
        let spec = FieldRef::new(&object["spec"], "spec");
        errors.check_one_of(spec.field("failurePolicy"), &["Fail", "Ignore"]);
        let param_kind = spec.field("paramKind");
        if !param_kind.is_null() {
            validate_param_kind(param_kind, errors);
        }
        let constraints = spec.field("matchConstraints");
        if constraints.is_null() {
            errors.required(constraints, "");
        } else {
            matching::validate_match_resources(constraints, self.phase, errors);
            if constraints["resourceRules"].items().is_empty() {
                errors.required(constraints.field("resourceRules"), "");
            }
        }

        let old_spec = change.old.map_or(&Value::Null, |old| &old["spec"]);
        let mut validator = ExpressionValidator::new(Scope::for_policy(&spec), old_spec);
        // The match conditions come first, because they may not read variables.
        validator.validate_match_conditions(spec.field("matchConditions"), errors);
        for variable in spec.field("variables").elements() {
            validate_identifier(variable.field("name"), errors);
            let program =
                validator.validate(ExpressionKind::Variable, variable.field("expression"), NO_EXPRESSION, errors);
            validator.scope.define(variable["name"].text(), program);
        }
        match self.phase {
            Phase::Mutating => {
                validate_mutations(spec, &validator, errors);
                errors.require_one_of(spec.field("reinvocationPolicy"), &["IfNeeded", "Never"]);
            }
            Phase::Validating => {
                validate_validations_and_annotations(spec, object["metadata"]["name"].text(), &validator, errors)
            }
        }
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
        let (name, key) = if self.phase == Phase::Mutating {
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

fn validate_param_kind(parameters: FieldRef, errors: &mut FieldErrors) {
    let api_version = parameters.field("apiVersion");
    let kind = parameters.field("kind");
    let (group, version) = api_version.text().split_once('/').unwrap_or(("", api_version.text()));
    if api_version.text().is_empty() {
        errors.required(api_version, "");
    } else if let Err(detail) = common::group_version(api_version.text()) {
        errors.invalid_string(api_version, detail);
    } else {
        if !group.is_empty() {
            errors.check_joined(api_version, group, ",", names::dns_subdomain);
        }
        match version {
            "" => errors.invalid_string(api_version, "version must be specified"),
            _ => errors.check_joined(api_version, version, ",", names::dns_1035_label),
        }
    }
    errors.require_valid(kind, names::kind);
}

/// A variable's name must be usable in CEL, as `variables.NAME`.
fn validate_identifier(name: FieldRef, errors: &mut FieldErrors) {
    let text = name.text();
    if text.trim().is_empty() {
        errors.required(name, "name is not specified");
    } else if text.starts_with(|first: char| first.is_ascii_digit())
        || !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        || keelson_cel::is_reserved(text)
    {
        errors.invalid(name, text, "must be a valid CEL identifier");
    }
}

/// A validating policy needs at least one validation or audit annotation. `policy` is its name.
fn validate_validations_and_annotations(
    spec: FieldRef,
    policy: &str,
    validator: &ExpressionValidator,
    errors: &mut FieldErrors,
) {
    let validations = spec.field("validations");
    let annotations = spec.field("auditAnnotations");
    if validations.items().is_empty() && annotations.items().is_empty() {
        let detail = "validations or auditAnnotations must contain at least one item";
        errors.required(validations, detail);
        errors.required(annotations, detail);
    }
    for validation in validations.elements() {
        validate_validation(validation, validator, errors);
    }
    validate_audit_annotations(annotations, policy, validator, errors);
}

/// Validates one item of `spec.validations`: its expression, and the message that a client gets if that is false.
fn validate_validation(validation: FieldRef, validator: &ExpressionValidator, errors: &mut FieldErrors) {
    _ = validator.validate(ExpressionKind::Condition, validation.field("expression"), NO_EXPRESSION, errors);
    let message = validation.field("message");
    let message_expression = validation.field("messageExpression");
    for field in [message_expression, message] {
        let is_only_whitespace = !field.text().is_empty() && field.text().trim().is_empty();
        if is_only_whitespace {
            errors.invalid_string(field, "must be non-empty if specified");
        }
    }
    if !message_expression.text().trim().is_empty() {
        _ = validator.validate(ExpressionKind::Message, message_expression, "", errors);
    }
    if message.text().trim().contains(['\n', '\r']) {
        errors.invalid_string(message, "must not contain line breaks");
    }
    errors.one_of_if_set(validation.field("reason"), &["Forbidden", "Invalid", "RequestEntityTooLarge"]);
}

/// In the audit log, an annotation's key follows the name of its `policy` and a slash.
fn validate_audit_annotations(
    annotations: FieldRef,
    policy: &str,
    validator: &ExpressionValidator,
    errors: &mut FieldErrors,
) {
    let count = annotations.items().len();
    let mut seen = HashSet::new();
    if count > MAX_ANNOTATIONS {
        errors.invalid(annotations, count, format!("must not have more than {MAX_ANNOTATIONS} auditAnnotations"));
    }
    for annotation in annotations.elements() {
        let key = annotation.field("key");
        let source = annotation.field("valueExpression");
        if policy.is_empty() {
            errors.invalid_string(key, "requires metadata.name be non-empty");
        } else {
            errors.check(key, &format!("{policy}/{}", key.text()), names::qualified_name);
        }
        if source.text().trim().len() > MAX_ANNOTATION_EXPRESSION_BYTES {
            errors.required(source, format!("must not exceed {MAX_ANNOTATION_EXPRESSION_BYTES} bytes in length"));
        } else {
            _ = validator.validate(ExpressionKind::AuditAnnotation, source, "valueExpression is not specified", errors);
        }
        if !seen.insert(key.text().to_owned()) {
            errors.duplicate(key, key.text());
        }
    }
}

fn validate_mutations(spec: FieldRef, validator: &ExpressionValidator, errors: &mut FieldErrors) {
    let mutations = spec.field("mutations");
    errors.require_with_detail(mutations, "mutations must contain at least one item");
    // A mutation has the field that its `patchType` names, and not the other.
    for mutation in mutations.elements() {
        let patch_type = mutation.field("patchType");
        errors.require_one_of(patch_type, &["ApplyConfiguration", "JSONPatch"]);
        let (kind, key, other) = match patch_type.text() {
            "ApplyConfiguration" => (ExpressionKind::ApplyConfiguration, "applyConfiguration", "jsonPatch"),
            "JSONPatch" => (ExpressionKind::JsonPatch, "jsonPatch", "applyConfiguration"),
            _ => continue,
        };
        let when = format!("be specified when patchType is {}", patch_type.text());
        match mutation.field(key).present() {
            Some(body) => _ = validator.validate(kind, body.field("expression"), "", errors),
            None => errors.required(mutation.field(key), format!("must {when}")),
        }
        if let Some(stray) = mutation.field(other).present() {
            errors.invalid(stray, format!("{{{other}}}"), format!("must not {when}"));
        }
    }
}

fn validate_status(status: FieldRef, errors: &mut FieldErrors) {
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
    common::validate_conditions(status.field("conditions"), errors);
}
