//! ValidatingAdmissionPolicyBinding and MutatingAdmissionPolicyBinding.

use std::collections::HashSet;

use keelson_model::selector::selector_text;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::{Phase, choice, matching, required_choice};
use crate::columns::Column;
use crate::common::{FieldRef, label_selector, semantic_equal, update_generation};
use crate::{Change, Strategy};

const EXCLUSIVE: &str = "name and selector are mutually exclusive";

pub(super) struct Binding(pub Phase);

impl Strategy for Binding {
    fn set_defaults(&self, object: &mut Value) {
        object.pointer_mut("/spec/matchResources").into_iter().for_each(matching::set_defaults);
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        let schema = match self.0 {
            Phase::Mutating => "admissionregistration.v1beta1.MutatingAdmissionPolicyBindingSpec",
            Phase::Validating => "admissionregistration.v1.ValidatingAdmissionPolicyBindingSpec",
        };
        update_generation(object, change, |new, old| !semantic_equal(schema, &new["spec"], &old["spec"]));
    }

    fn validate(&self, object: &Value, _: Change, errors: &mut FieldErrors) {
        let spec = FieldRef::new(&object["spec"], "spec");
        let policy = spec.field("policyName");
        match policy.text() {
            "" => errors.required(policy, ""),
            name => errors.check(policy, name, names::dns_subdomain),
        }
        if let Some(reference) = spec.field("paramRef").present() {
            check_reference(reference, errors);
        }
        if let Some(criteria) = spec.field("matchResources").present() {
            matching::check_criteria(criteria, self.0, errors);
        }
        if self.0 == Phase::Validating {
            check_actions(spec.field("validationActions"), errors);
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

fn check_reference(reference: FieldRef, errors: &mut FieldErrors) {
    let name = reference.field("name");
    let selector = reference.field("selector");
    let has_name = !name.text().is_empty();
    if has_name {
        errors.check(name, name.text(), names::path_segment);
        if !selector.is_null() {
            errors.forbidden(name, EXCLUSIVE);
        }
    }
    label_selector(selector, errors);
    match (has_name, selector.is_null()) {
        (true, false) => errors.forbidden(selector, EXCLUSIVE),
        (false, true) => errors.required(reference, "one of name or selector must be specified"),
        _ => {}
    }
    required_choice(reference.field("parameterNotFoundAction"), &["Deny", "Allow"], errors);
}

fn check_actions(actions: FieldRef, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for action in actions.elements() {
        choice(action, &["Audit", "Deny", "Warn"], errors);
        if !seen.insert(action.value.text()) {
            errors.duplicate(action, action.text());
        }
    }
    if seen.is_empty() {
        errors.required(actions, "at least one validation action is required");
    } else if seen.contains("Deny") && seen.contains("Warn") {
        let why = "must not contain both Deny and Warn (repeating the same validation failure information in the \
                   API response and headers serves no purpose)";
        errors.invalid(actions, actions.items(), why);
    }
}
