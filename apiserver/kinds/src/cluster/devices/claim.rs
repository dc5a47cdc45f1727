//! ResourceClaims, and the templates that they are made from. The spec of both is immutable.

use std::collections::HashSet;

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::selector::{self, Expressions};
use super::{
    MAX_ITEMS, claim_status, validate_attribute_name, validate_configuration, validate_list, validate_unique,
    validate_unique_by,
};
use crate::cluster::shared::{comma_list, drop_disabled_feature};
use crate::columns::Column;
use crate::common::{self, FieldRef, value_at};
use crate::fields::{ensure_struct, reset_client_metadata, visit_mut};
use crate::rules::FieldChecks;
use crate::{Change, Strategy, metadata, workloads};

const MAX_SUBREQUESTS: usize = 8;
const ADMIN_LABEL: &str = "resource.kubernetes.io/admin-access";

/// For each feature whose gate is off, the dotted paths of its fields in a claim. Tolerations and `distinctAttribute`
/// belong to such features too, but upstream keeps them.
const DISABLED_FEATURES: [&[&str]; 2] = [
    // DRAConsumableCapacity.
    &[
        "spec.devices.requests.exactly.capacity",
        "spec.devices.requests.firstAvailable.capacity",
        "status.allocation.devices.results.shareID",
        "status.allocation.devices.results.consumedCapacity",
        "status.devices.shareID",
    ],
    // DRADeviceBindingConditions.
    &[
        "status.allocation.allocationTimestamp",
        "status.allocation.devices.results.bindingConditions",
        "status.allocation.devices.results.bindingFailureConditions",
    ],
];

pub struct ResourceClaim;

impl Strategy for ResourceClaim {
    fn set_defaults(&self, object: &mut Value) {
        ensure_struct(object, "spec");
        set_request_defaults(object);
        let tolerations = "status.allocation.devices.results.tolerations";
        visit_mut(object, tolerations, &mut |toleration| toleration.set_default("operator", "Equal"));
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
        for paths in &DISABLED_FEATURES {
            drop_disabled_feature(object, change.old, paths);
        }
        if change.subresource == "status"
            && let Some(old) = change.old
        {
            reset_client_metadata(object, old);
            claim_status::drop_deallocated_reports(object, old);
        }
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        if subresource == "status"
            && let Some(old) = old
        {
            claim_status::validate(object, old, errors);
            return;
        }
        let spec = FieldRef::new(&object["spec"], "spec");
        let is_stored =
            old.is_some_and(|old| common::semantic_equal("resource.v1.ResourceClaimSpec", &spec, &old["spec"]));
        let expressions = if is_stored { Expressions::Stored } else { Expressions::New };
        validate_devices(spec.field("devices"), expressions, errors);
        if old.is_some() && !is_stored {
            errors.invalid_struct(spec, "resource.v1.ResourceClaimSpec", "field is immutable");
        }
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        common::spec_or_status_reset_fields(subresource)
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), Column::new("State", "How far it has come.", state_cell), Column::age()]
    }
}

pub struct ResourceClaimTemplate;

impl Strategy for ResourceClaimTemplate {
    fn set_defaults(&self, object: &mut Value) {
        set_request_defaults(ensure_struct(object, "spec"));
    }

    fn prepare(&self, object: &mut Value, Change { old, .. }: Change) {
        // A template's `spec` has the shape of a claim: a `metadata` and a `spec`.
        visit_mut(object, "spec", &mut |claim| {
            for paths in &DISABLED_FEATURES {
                drop_disabled_feature(claim, old.map(|old| &old["spec"]), paths);
            }
        });
    }

    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let claim = FieldRef::new(&object["spec"], "spec");
        let is_stored = old
            .is_some_and(|old| common::semantic_equal("resource.v1.ResourceClaimTemplateSpec", &claim, &old["spec"]));
        workloads::validate_claim_template_metadata(claim.field("metadata"), errors);
        let expressions = if is_stored { Expressions::Stored } else { Expressions::New };
        validate_devices(claim.field("spec").field("devices"), expressions, errors);
        if old.is_some() && !is_stored {
            errors.invalid_struct(claim, "resource.v1.ResourceClaimTemplateSpec", "field is immutable");
        }
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), Column::age()]
    }
}

/// Refuses `adminAccess` to devices unless the `namespace` object is labelled to allow it. `object` is a ResourceClaim
/// or a ResourceClaimTemplate, and `old` is the stored one on an update.
pub fn validate_admin_access(object: &Value, old: Option<&Value>, namespace: &Value, errors: &mut FieldErrors) {
    const REQUESTS: &str = "spec.devices.requests";
    const RESULTS: &str = "status.allocation.devices.results";
    if namespace["metadata"]["labels"][ADMIN_LABEL] == "true" {
        return;
    }
    let has_admin_access = |item: &Value| item["adminAccess"] == true || item["exactly"]["adminAccess"] == true;
    let mut forbid_first_in = |path: &str, reported_path: &str| {
        if let Some(index) = value_at(object, path).items().iter().position(has_admin_access) {
            let detail =
                format!("admin access to devices requires the `{ADMIN_LABEL}: true` label on the containing namespace");
            errors.forbidden(format_args!("{reported_path}[{index}].adminAccess"), detail);
        }
    };
    match old {
        None => {
            forbid_first_in(REQUESTS, REQUESTS);
            // Upstream reports a template's requests under a claim's field path.
            forbid_first_in("spec.spec.devices.requests", REQUESTS);
        }
        // Access that has been granted already survives the label's removal.
        Some(old) if value_at(old, RESULTS).items().iter().any(has_admin_access) => {}
        Some(_) => forbid_first_in(RESULTS, RESULTS),
    }
}

fn set_request_defaults(claim: &mut Value) {
    for path in ["spec.devices.requests.exactly", "spec.devices.requests.firstAvailable"] {
        visit_mut(claim, path, &mut |request| {
            request.set_default("allocationMode", "ExactCount");
            visit_mut(request, "tolerations", &mut |toleration| toleration.set_default("operator", "Equal"));
            if request["allocationMode"] == "ExactCount" {
                request.set_default("count", 1);
            }
        });
    }
}

/// The names by which constraints, configurations and results may refer to a claim's requests: `request`, or
/// `request/subrequest`.
pub(super) struct RequestNames {
    names: HashSet<String>,
}

impl RequestNames {
    pub fn of(devices: &Value) -> Self {
        let mut names = HashSet::new();
        for request in devices["requests"].items() {
            let name = request["name"].text();
            names.insert(name.to_owned());
            for subrequest in request["firstAvailable"].items() {
                names.insert(format!("{name}/{}", subrequest["name"].text()));
            }
        }
        Self { names }
    }

    pub fn validate_reference(&self, name: FieldRef, errors: &mut FieldErrors) {
        if name.text().matches('/').count() <= 1 {
            for part in name.text().split('/') {
                errors.check(name, part, names::dns_label);
            }
        }
        if !self.names.contains(name.text()) {
            let detail =
                "must be the name of a request in the claim or the name of a request and a subrequest separated by '/'";
            errors.invalid_string(name, detail);
        }
    }

    pub fn validate_references(&self, references: FieldRef, errors: &mut FieldErrors) {
        validate_list(references, MAX_ITEMS, errors, |name, errors| self.validate_reference(name, errors));
        validate_unique(references, errors);
    }
}

fn validate_devices(devices: FieldRef, expressions: Expressions, errors: &mut FieldErrors) {
    let requests = devices.field("requests");
    let request_names = RequestNames::of(&devices);
    validate_list(requests, MAX_ITEMS, errors, |request, errors| validate_request(request, expressions, errors));
    validate_unique_by(requests, "name", errors);
    validate_list(devices.field("constraints"), MAX_ITEMS, errors, |constraint, errors| {
        request_names.validate_references(constraint.field("requests"), errors);
        validate_constraint_attribute(constraint, errors);
    });
    validate_list(devices.field("config"), MAX_ITEMS, errors, |config, errors| {
        request_names.validate_references(config.field("requests"), errors);
        validate_configuration(config, errors);
    });
}

fn validate_constraint_attribute(constraint: FieldRef, errors: &mut FieldErrors) {
    let match_attribute = constraint.field("matchAttribute");
    let Some(attribute) = match_attribute.present().or(constraint.field("distinctAttribute").present()) else {
        errors.required(match_attribute, "");
        return;
    };
    validate_attribute_name(attribute, attribute.text(), errors);
    if !attribute.text().is_empty() && !attribute.text().contains('/') {
        errors.invalid_field(attribute, "must include a domain");
    }
}

fn validate_request(request: FieldRef, expressions: Expressions, errors: &mut FieldErrors) {
    errors.check_string(request.field("name"), names::dns_label);
    let exactly = request.field("exactly");
    let subrequests = request.field("firstAvailable");
    validate_list(subrequests, MAX_SUBREQUESTS, errors, |subrequest, errors| {
        errors.check_string(subrequest.field("name"), names::dns_label);
        validate_device_selection(subrequest, expressions, errors);
    });
    validate_unique_by(subrequests, "name", errors);
    if !exactly.is_null() {
        validate_device_selection(exactly, expressions, errors);
    }
    if exactly.is_null() && subrequests.is_null() {
        errors.required(request, "exactly one of `exactly` or `firstAvailable` is required");
    } else if !exactly.is_null() && !subrequests.is_null() {
        let detail = "exactly one of `exactly` or `firstAvailable` is required, but multiple fields are set";
        errors.invalid(request, Value::Null, detail);
    }
}

/// Validates which devices, and how many, an `ExactDeviceRequest` or a `DeviceSubRequest` asks for.
fn validate_device_selection(request: FieldRef, expressions: Expressions, errors: &mut FieldErrors) {
    errors.require_valid(request.field("deviceClassName"), names::dns_subdomain);
    selector::validate(request.field("selectors"), expressions, errors);
    for toleration in request.field("tolerations").elements() {
        let key = toleration.field("key");
        let operator = toleration.field("operator");
        let value = toleration.field("value");
        let effect = toleration.field("effect");
        errors.check_if_set(key, names::qualified_name);
        errors.require_one_of(operator, &["Equal", "Exists"]);
        errors.one_of_if_set(effect, &["NoExecute", "NoSchedule"]);
        match operator.text() {
            "Exists" if !value.is_null() => errors.invalid_field(value, "must be empty for operator `Exists`"),
            "Equal" => errors.check_string(value, names::label_value),
            _ => {}
        }
    }
    let mode = request.field("allocationMode");
    let count = request.field("count");
    match mode.text() {
        "All" if !count.is_null() => errors.invalid_field(count, "must not be specified when allocationMode is 'All'"),
        "ExactCount" if count.number() <= 0 => errors.invalid_field(count, "must be greater than zero"),
        other => errors.one_of(mode, other, &["All", "ExactCount"]),
    }
}

/// The `State` cell, such as `allocated,reserved`.
fn state_cell(claim: &Value) -> String {
    let status = &claim["status"];
    let mut states = Vec::new();
    if !claim["metadata"]["deletionTimestamp"].is_null() {
        states.push("deleted");
    }
    if !status["allocation"].is_null() {
        states.push("allocated");
        if !status["reservedFor"].is_null() {
            states.push("reserved");
        }
    }
    comma_list(states, "pending")
}
