//! What the kinds that create pods from a template have in common.
//!
//! Each of them implements [`Workload`], and [`WorkloadStrategy`] makes a [`Strategy`] of that.

use keelson_model::ValueExt;
use keelson_model::names::Pattern;
use keelson_model::selector::{selector_text, selects};
use keelson_model::status::{FieldErrors, Status};
use serde_json::Value;

use super::spec::{defaults, gates, warnings};
use crate::columns::Column;
use crate::common::{self, FieldRef, value_at};
use crate::fields::{ensure_struct, visit_mut};
use crate::metadata::{self, NameRule};
use crate::rules::{FieldChecks, passes};
use crate::{Change, Scale, SelectableField, Strategy};

/// The generated table's name for a `LabelSelector`.
pub const SELECTOR: &str = "meta.v1.LabelSelector";
const PERCENT: Pattern = Pattern {
    rule: "a valid percent string must be a numeric string followed by an ending '%'",
    examples: &["1%", "93%"],
    regex: "[0-9]+%",
};

/// A kind with a `spec` that holds a pod template, and a `status` that its controller writes.
pub trait Workload: Send + Sync {
    /// The generated table's name for the kind's spec.
    const SPEC: &str;
    /// The dotted path of the pod template.
    const TEMPLATE: &str = "spec.template";
    /// See [`Strategy::orphans_by_default`].
    const ORPHANS_BY_DEFAULT: bool = false;
    /// See [`Strategy::orphan_warning`].
    const ORPHAN_WARNING: Option<&str> = None;
    /// Whether a name that is not a DNS label gets a warning, because it becomes part of the pods' host names.
    const WARNS_OF_NAME: bool = true;
    /// See [`Strategy::key_prefix`].
    const KEY_PREFIX: Option<&str> = None;
    /// The dotted paths that a write to `status` cannot change.
    const STATUS_RESET_FIELDS: &[&str] = &["spec"];
    /// See [`Strategy::name_rule`].
    const NAME_RULE: NameRule = NameRule::Subdomain;
    /// See [`Strategy::checks_names_on_update`].
    const CHECKS_NAMES_ON_UPDATE: bool = false;

    /// Sets every default but those inside the pod template. The object has a `spec`.
    fn set_defaults(object: &mut Value);

    /// Runs after the spec or the status has been reset, and before the generation is updated.
    fn prepare(_object: &mut Value, _change: Change) {}

    /// Whether an update starts a new generation.
    fn starts_generation(object: &Value, old: &Value) -> bool {
        !common::semantic_equal(Self::SPEC, &object["spec"], &old["spec"])
    }

    /// Validates a create, or an update of the resource itself. `object` and `old` are whole objects.
    fn validate(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors);

    /// Validates a write to `status`. `object` and `old` are whole objects.
    fn validate_status(_object: FieldRef, _old: &Value, _errors: &mut FieldErrors) {}

    /// On an update, the object whose template gets warnings. `None` if the client has been warned of it already.
    fn object_to_warn_of<'a>(object: &'a Value, old: &'a Value) -> Option<&'a Value> {
        is_new_generation(object, old).then_some(object)
    }

    /// Adds warnings besides those about the name and the template.
    fn warn(_object: FieldRef, _old: Option<&Value>, _warnings: &mut Vec<String>) {}

    /// Writes `spec.selector` in the syntax of a query string, for the `scale` subresource.
    fn selector_text(selector: &Value) -> String {
        selector_text(selector)
    }

    /// See [`Strategy::selectable_fields`].
    fn selectable_fields() -> Vec<SelectableField> {
        Vec::new()
    }

    /// See [`Strategy::columns`].
    fn columns() -> Vec<Column>;
}

/// Adapts a [`Workload`] to [`Strategy`].
pub struct WorkloadStrategy<W>(pub W);

impl<W: Workload> Strategy for WorkloadStrategy<W> {
    fn name_rule(&self) -> NameRule {
        W::NAME_RULE
    }

    fn checks_names_on_update(&self, subresource: &str) -> bool {
        W::CHECKS_NAMES_ON_UPDATE && subresource.is_empty()
    }

    fn set_defaults(&self, object: &mut Value) {
        ensure_struct(object, "spec");
        W::set_defaults(object);
        visit_mut(object, W::TEMPLATE, &mut defaults::set_template_defaults);
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
        W::prepare(object, change);
        if change.subresource.is_empty() {
            gates::drop_disabled_in_template(object, change.old, W::TEMPLATE);
            common::update_generation(object, change, W::starts_generation);
        }
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        match change.old {
            Some(old) if change.subresource == "status" => W::validate_status(FieldRef::new(object, ""), old, errors),
            old => W::validate(FieldRef::new(object, ""), old, errors),
        }
    }

    fn warnings(&self, object: &Value, Change { old, subresource, .. }: Change, warnings: &mut Vec<String>) {
        if !subresource.is_empty() {
            return;
        }
        if W::WARNS_OF_NAME && old.is_none() {
            warnings::warn_of_name(object, "Pod names and hostnames", warnings);
        }
        let template_owner = match old {
            None => Some(object),
            Some(old) => W::object_to_warn_of(object, old),
        };
        if let Some(object) = template_owner {
            warnings::warn_of_template(FieldRef::new(value_at(object, W::TEMPLATE), W::TEMPLATE), warnings);
        }
        W::warn(FieldRef::new(object, ""), old, warnings);
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        if subresource == "status" {
            W::STATUS_RESET_FIELDS
        } else {
            &["status"]
        }
    }

    fn orphans_by_default(&self) -> bool {
        W::ORPHANS_BY_DEFAULT
    }

    fn orphan_warning(&self) -> Option<&'static str> {
        W::ORPHAN_WARNING
    }

    fn key_prefix(&self) -> Option<&str> {
        W::KEY_PREFIX
    }

    fn scale(&self, object: &Value) -> Result<Scale, Status> {
        Ok(Scale {
            spec_replicas: object["spec"]["replicas"].number(),
            status_replicas: object["status"]["replicas"].number(),
            selector: W::selector_text(&object["spec"]["selector"]),
        })
    }

    fn selectable_fields(&self) -> Vec<SelectableField> {
        W::selectable_fields()
    }

    fn columns(&self) -> Vec<Column> {
        W::columns()
    }
}

/// Whether `prepare` has raised the generation.
pub fn is_new_generation(object: &Value, old: &Value) -> bool {
    object["metadata"]["generation"] != old["metadata"]["generation"]
}

pub fn is_valid_selector(selector: FieldRef) -> bool {
    passes(|errors| common::validate_label_selector(selector, errors))
}

/// The selector must match the template's labels. A malformed selector is reported elsewhere.
pub fn validate_selector_matches_template(spec: FieldRef, errors: &mut FieldErrors) {
    let selector = spec.field("selector");
    if !selects(&selector, &spec["template"]["metadata"]["labels"]) && is_valid_selector(selector) {
        report_selector_mismatch(spec, errors);
    }
}

pub fn report_selector_mismatch(spec: FieldRef, errors: &mut FieldErrors) {
    let detail = "`selector` does not match template `labels`";
    errors.invalid_field(spec.field("template").field("metadata").field("labels"), detail);
}

/// Validates a number of pods that may also be a percentage. Returns the number, without its percent sign.
pub fn validate_count_or_percent(field: FieldRef, errors: &mut FieldErrors) -> i64 {
    let Some(text) = field.as_str() else {
        errors.check_non_negative(field);
        return field.number();
    };
    if let Some(digits) = text.strip_suffix('%')
        && !digits.is_empty()
        && digits.bytes().all(|byte| byte.is_ascii_digit())
    {
        return digits.parse().unwrap_or(i64::MAX);
    }
    errors.invalid_field(field, PERCENT);
    text.parse().unwrap_or(0)
}

/// `number` is what [`validate_count_or_percent`] returned for the field.
pub fn validate_max_100_percent(field: FieldRef, number: i64, errors: &mut FieldErrors) {
    if field.text().ends_with('%') && number > 100 {
        errors.invalid_field(field, "must not be greater than 100%");
    }
}
