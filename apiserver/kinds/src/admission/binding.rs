//! ValidatingAdmissionPolicyBindings and MutatingAdmissionPolicyBindings, which put a policy into force.

use std::collections::HashSet;

use keelson_model::selector::selector_text;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::{Phase, matching};
use crate::columns::Column;
use crate::common::{FieldRef, semantic_equal, update_generation, validate_label_selector};
use crate::rules::FieldChecks;
use crate::{Change, Strategy};

const EXCLUSIVE: &str = "name and selector are mutually exclusive";

pub(super) struct Binding {
    pub phase: Phase,
}

impl Strategy for Binding {
    fn set_defaults(&self, object: &mut Value) {
        if let Some(match_resources) = object.pointer_mut("/spec/matchResources") {
            matching::set_defaults(match_resources);
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        let spec_type = match self.phase {
            Phase::Mutating => "admissionregistration.v1beta1.MutatingAdmissionPolicyBindingSpec",
            Phase::Validating => "admissionregistration.v1.ValidatingAdmissionPolicyBindingSpec",
        };
        update_generation(object, change, |new, old| !semantic_equal(spec_type, &new["spec"], &old["spec"]));
    }

    fn validate(&self, object: &Value, _: Change, errors: &mut FieldErrors) {
        let spec = FieldRef::new(&object["spec"], "spec");
        errors.require_valid(spec.field("policyName"), names::dns_subdomain);
        if let Some(reference) = spec.field("paramRef").present() {
            validate_param_ref(reference, errors);
        }
        if let Some(match_resources) = spec.field("matchResources").present() {
            matching::validate_match_resources(match_resources, self.phase, errors);
        }
        if self.phase == Phase::Validating {
            validate_actions(spec.field("validationActions"), errors);
        }
    }

    fn requires_resource_version(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        let parameters = Column::new("ParamRef", "The parameters that it gives the policy.", |binding| {
            let reference = &binding["spec"]["paramRef"];
            match reference["name"].text() {
                _ if reference.is_null() => "<unset>".to_owned(),
                "" => selector_text(&reference["selector"]),
                name => format!("{}/{name}", reference["namespace"].as_str().unwrap_or("*")),
            }
        });
        let policy = Column::text("PolicyName", "The policy that it puts in force.", "spec.policyName", "");
        vec![Column::name(), policy, parameters, Column::age()]
    }
}

/// A `ParamRef` has exactly one of `name` and `selector`.
fn validate_param_ref(reference: FieldRef, errors: &mut FieldErrors) {
    let name = reference.field("name");
    let selector = reference.field("selector");
    let has_name = !name.text().is_empty();
    if has_name {
        errors.check_string(name, names::path_segment);
        if !selector.is_null() {
            errors.forbidden(name, EXCLUSIVE);
        }
    }
    validate_label_selector(selector, errors);
    if has_name {
        errors.forbid_if_set(selector, EXCLUSIVE);
    } else if selector.is_null() {
        errors.required(reference, "one of name or selector must be specified");
    }
    errors.require_one_of(reference.field("parameterNotFoundAction"), &["Deny", "Allow"]);
}

fn validate_actions(actions: FieldRef, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for action in actions.elements() {
        errors.check_one_of(action, &["Audit", "Deny", "Warn"]);
        if !seen.insert(action.value.text()) {
            errors.duplicate(action, action.text());
        }
    }
    if seen.is_empty() {
        errors.required(actions, "at least one validation action is required");
    } else if seen.contains("Deny") && seen.contains("Warn") {
        let detail = "must not contain both Deny and Warn (repeating the same validation failure information in the \
                   API response and headers serves no purpose)";
        errors.invalid(actions, actions.items(), detail);
    }
}
