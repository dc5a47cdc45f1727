//! ResourceClaims, and the templates that they are made from. The spec of neither can change.

use std::collections::HashSet;

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::{MAX_ITEMS, attribute_name, claim_status, configuration, list, selector, unique};
use crate::cluster::steps::{drop_gated, joined, keep_metadata};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::{Rules, section, visit_mut};
use crate::{Change, Strategy, metadata, workloads};

const MAX_ALTERNATIVES: usize = 8;
const ADMIN_LABEL: &str = "resource.kubernetes.io/admin-access";

/// The fields of a claim that belong to features that are off, by feature. Tolerations and `distinctAttribute` belong
/// to such features too, yet upstream keeps them.
const GATED: [&[&str]; 2] = [
    &[
        "spec.devices.requests.exactly.capacity",
        "spec.devices.requests.firstAvailable.capacity",
        "status.allocation.devices.results.shareID",
        "status.allocation.devices.results.consumedCapacity",
        "status.devices.shareID",
    ],
    &[
        "status.allocation.allocationTimestamp",
        "status.allocation.devices.results.bindingConditions",
        "status.allocation.devices.results.bindingFailureConditions",
    ],
];

pub struct Claim;

impl Strategy for Claim {
    fn set_defaults(&self, object: &mut Value) {
        section(object, "spec");
        fill_requests(object);
        let tolerations = "status.allocation.devices.results.tolerations";
        visit_mut(object, tolerations, &mut |toleration| toleration.set_default("operator", "Equal"));
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
        GATED.iter().for_each(|paths| drop_gated(object, change.old, paths));
        if let Some(old) = change.old.filter(|_| change.subresource == "status") {
            keep_metadata(object, old);
            claim_status::forget_released(object, old);
        }
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        if let Some(old) = old.filter(|_| subresource == "status") {
            return claim_status::validate(object, old, errors);
        }
        let spec = FieldRef::new(&object["spec"], "spec");
        let is_stored =
            old.is_some_and(|old| common::semantic_equal("resource.v1.ResourceClaimSpec", &spec, &old["spec"]));
        validate_devices(spec.field("devices"), !is_stored, errors);
        if old.is_some() && !is_stored {
            errors.refuse_typed(spec, "resource.v1.ResourceClaimSpec", "field is immutable");
        }
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        common::spec_or_status_reset_fields(subresource)
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), Column::new("State", "How far it has come.", state), Column::age()]
    }
}

pub struct Template;

impl Strategy for Template {
    fn set_defaults(&self, object: &mut Value) {
        fill_requests(section(object, "spec"));
    }

    fn prepare(&self, object: &mut Value, Change { old, .. }: Change) {
        visit_mut(object, "spec", &mut |claim| {
            GATED.iter().for_each(|paths| drop_gated(claim, old.map(|old| &old["spec"]), paths));
        });
    }

    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let claim = FieldRef::new(&object["spec"], "spec");
        let is_stored = old
            .is_some_and(|old| common::semantic_equal("resource.v1.ResourceClaimTemplateSpec", &claim, &old["spec"]));

        workloads::template_metadata(claim.field("metadata"), errors);
        validate_devices(claim.field("spec").field("devices"), !is_stored, errors);
        if old.is_some() && !is_stored {
            errors.refuse_typed(claim, "resource.v1.ResourceClaimTemplateSpec", "field is immutable");
        }
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), Column::age()]
    }
}

/// Refuses administrative access to devices where the `namespace` object is not labelled for it. `object` is a
/// ResourceClaim or a ResourceClaimTemplate, and `old` the stored one.
pub fn validate_admin_access(object: &Value, old: Option<&Value>, namespace: &Value, errors: &mut FieldErrors) {
    let wants = |item: &Value| item["adminAccess"] == true || item["exactly"]["adminAccess"] == true;
    let results = "status.allocation.devices.results";
    let lists = match old {
        None => &[
            ("spec.devices.requests", "spec.devices.requests"),
            ("spec.spec.devices.requests", "spec.devices.requests"),
        ][..],
        Some(old) if common::value_at(old, results).items().iter().any(wants) => &[],
        Some(_) => &[(results, results)],
    };
    for (path, called) in lists.iter().filter(|_| namespace["metadata"]["labels"][ADMIN_LABEL] != "true") {
        if let Some(index) = common::value_at(object, path).items().iter().position(wants) {
            let why =
                format!("admin access to devices requires the `{ADMIN_LABEL}: true` label on the containing namespace");
            errors.forbidden(format_args!("{called}[{index}].adminAccess"), &why);
        }
    }
}

fn fill_requests(claim: &mut Value) {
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

/// What constraints, configurations and results may refer to: `request`, or `request/alternative`.
pub(super) struct RequestNames(HashSet<String>);

impl RequestNames {
    pub fn of(devices: &Value) -> Self {
        let mut names = HashSet::new();
        for request in devices["requests"].items() {
            let name = request["name"].text();
            names.insert(name.to_owned());
            names
                .extend(request["firstAvailable"].items().iter().map(|each| format!("{name}/{}", each["name"].text())));
        }
        Self(names)
    }

    pub fn check(&self, name: FieldRef, errors: &mut FieldErrors) {
        if name.text().matches('/').count() <= 1 {
            name.text().split('/').for_each(|part| errors.check(name, part, names::dns_label));
        }
        if !self.0.contains(name.text()) {
            let why =
                "must be the name of a request in the claim or the name of a request and a subrequest separated by '/'";
            errors.refuse_text(name, why);
        }
    }

    pub fn check_each(&self, names: FieldRef, errors: &mut FieldErrors) {
        list(names, MAX_ITEMS, errors, |name, errors| self.check(name, errors));
        unique(names, &[], errors);
    }
}

fn validate_devices(devices: FieldRef, compile: bool, errors: &mut FieldErrors) {
    let requests = devices.field("requests");
    let names = RequestNames::of(&devices);
    list(requests, MAX_ITEMS, errors, |request, errors| validate_request(request, compile, errors));
    unique(requests, &["name"], errors);
    list(devices.field("constraints"), MAX_ITEMS, errors, |constraint, errors| {
        names.check_each(constraint.field("requests"), errors);
        let mut attributes = ["matchAttribute", "distinctAttribute"]
            .into_iter()
            .filter_map(|name| constraint.field(name).present());
        let Some(attribute) = attributes.next() else {
            return errors.required(constraint.field("matchAttribute"), "");
        };
        attribute_name(attribute, attribute.text(), errors);
        if !attribute.text().is_empty() && !attribute.text().contains('/') {
            errors.refuse(attribute, "must include a domain");
        }
    });
    list(devices.field("config"), MAX_ITEMS, errors, |config, errors| {
        names.check_each(config.field("requests"), errors);
        configuration(config, errors);
    });
}

fn validate_request(request: FieldRef, compile: bool, errors: &mut FieldErrors) {
    errors.spelled(request.field("name"), names::dns_label);
    let exactly = request.field("exactly");
    let alternatives = request.field("firstAvailable");
    list(alternatives, MAX_ALTERNATIVES, errors, |alternative, errors| {
        errors.spelled(alternative.field("name"), names::dns_label);
        validate_wish(alternative, compile, errors);
    });
    unique(alternatives, &["name"], errors);
    if !exactly.is_null() {
        validate_wish(exactly, compile, errors);
    }
    match (exactly.is_null(), alternatives.is_null()) {
        (true, true) => errors.required(request, "exactly one of `exactly` or `firstAvailable` is required"),
        (false, false) => {
            let why = "exactly one of `exactly` or `firstAvailable` is required, but multiple fields are set";
            errors.invalid(request, Value::Null, why);
        }
        _ => {}
    }
}

/// Which devices, and how many.
fn validate_wish(wish: FieldRef, compile: bool, errors: &mut FieldErrors) {
    errors.need_spelled(wish.field("deviceClassName"), names::dns_subdomain);
    selector::validate(wish.field("selectors"), compile, errors);
    for toleration in wish.field("tolerations").elements() {
        let [key, operator, value, effect] = ["key", "operator", "value", "effect"].map(|name| toleration.field(name));
        errors.spelled_if_set(key, names::qualified_name);
        errors.need_choice(operator, &["Equal", "Exists"]);
        errors.choice_if_set(effect, &["NoExecute", "NoSchedule"]);
        match operator.text() {
            "Exists" if !value.is_null() => errors.refuse(value, "must be empty for operator `Exists`"),
            "Equal" => errors.spelled(value, names::label_value),
            _ => {}
        }
    }
    let mode = wish.field("allocationMode");
    let count = wish.field("count");
    match mode.text() {
        "All" if !count.is_null() => errors.refuse(count, "must not be specified when allocationMode is 'All'"),
        "ExactCount" if count.number() <= 0 => errors.refuse(count, "must be greater than zero"),
        other => errors.one_of(mode, other, &["All", "ExactCount"]),
    }
}

fn state(claim: &Value) -> String {
    let is_deleted = !claim["metadata"]["deletionTimestamp"].is_null();
    let status = &claim["status"];
    let is_allocated = !status["allocation"].is_null();
    let words = [
        ("deleted", is_deleted),
        ("allocated", is_allocated),
        ("reserved", is_allocated && !status["reservedFor"].is_null()),
    ];
    joined(words.into_iter().filter(|word| word.1).map(|word| word.0), "pending")
}
