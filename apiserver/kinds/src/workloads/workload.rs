//! What all the kinds that make pods from a template have in common.

use keelson_model::ValueExt;
use keelson_model::names::Pattern;
use keelson_model::selector::{selector_text, selects};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::spec::{defaults, gates, warnings};
use crate::columns::Column;
use crate::common::{self, FieldRef, value_at};
use crate::metadata::NameRule;
use crate::rules::{Rules, passes, section, visit_mut};
use crate::{Change, Scale, SelectableField, Strategy, metadata};

pub const SELECTOR: &str = "meta.v1.LabelSelector";
const PERCENT: Pattern = Pattern {
    rule: "a valid percent string must be a numeric string followed by an ending '%'",
    examples: &["1%", "93%"],
    regex: "[0-9]+%",
};

/// A kind with a `spec` that holds a pod template, and a `status` that its controller writes.
pub trait Workload: Send + Sync {
    /// The table's name for the spec.
    const SPEC: &str;
    const TEMPLATE: &str = "spec.template";
    /// Whether a delete that names no policy leaves the pods.
    const ORPHANS: bool = false;
    const ORPHAN_WARNING: Option<&str> = None;
    /// Whether its name becomes part of its pods' host names, and yet need not be a DNS label.
    const NAMES_HOSTS: bool = true;
    const KEY_PREFIX: Option<&str> = None;
    /// What a write to `status` cannot change.
    const KEPT_FROM_STATUS: &[&str] = &["spec"];

    const NAME_RULE: NameRule = NameRule::Subdomain;
    const CHECKS_NAMES_ON_UPDATE: bool = false;

    /// All but the template's defaults. `spec` is present.
    fn fill(object: &mut Value);

    /// Runs after the status has been split off, and before the generation is counted.
    fn prepare(_object: &mut Value, _change: Change) {}

    /// Whether an update is a new generation.
    fn changed(object: &Value, old: &Value) -> bool {
        !common::semantic_equal(Self::SPEC, &object["spec"], &old["spec"])
    }

    fn check_spec(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors);

    fn check_status(_object: FieldRef, _old: &Value, _causes: &mut FieldErrors) {}

    /// The object whose template an update warns about, if any.
    fn reviewed<'a>(object: &'a Value, old: &'a Value) -> Option<&'a Value> {
        is_new_generation(object, old).then_some(object)
    }

    /// Besides the warnings about its name and its template.
    fn warn(_object: FieldRef, _old: Option<&Value>, _warnings: &mut Vec<String>) {}

    fn selector_text(selector: &Value) -> String {
        selector_text(selector)
    }

    fn selectable_fields() -> Vec<SelectableField> {
        Vec::new()
    }

    fn columns() -> Vec<Column>;
}

/// The strategy of a workload.
pub struct Served<W>(pub W);

impl<W: Workload> Strategy for Served<W> {
    fn name_rule(&self) -> NameRule {
        W::NAME_RULE
    }

    fn checks_names_on_update(&self, subresource: &str) -> bool {
        W::CHECKS_NAMES_ON_UPDATE && subresource.is_empty()
    }

    fn set_defaults(&self, object: &mut Value) {
        section(object, "spec");
        W::fill(object);
        visit_mut(object, W::TEMPLATE, &mut defaults::fill_template);
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
        W::prepare(object, change);
        if change.subresource.is_empty() {
            gates::drop_disabled_in_template(object, change.old, W::TEMPLATE);
            common::update_generation(object, change, W::changed);
        }
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        match change.old {
            Some(old) if change.subresource == "status" => W::check_status(FieldRef::new(object, ""), old, errors),
            old => W::check_spec(FieldRef::new(object, ""), old, errors),
        }
    }

    fn warnings(&self, object: &Value, Change { old, subresource, .. }: Change, warnings: &mut Vec<String>) {
        if !subresource.is_empty() {
            return;
        }
        if W::NAMES_HOSTS && old.is_none() {
            warnings::of_name(object, "Pod names and hostnames", warnings);
        }
        if let Some(object) = old.map_or(Some(object), |old| W::reviewed(object, old)) {
            warnings::of_template(FieldRef::new(value_at(object, W::TEMPLATE), W::TEMPLATE), warnings);
        }
        W::warn(FieldRef::new(object, ""), old, warnings);
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        if subresource == "status" {
            W::KEPT_FROM_STATUS
        } else {
            &["status"]
        }
    }

    fn orphans_by_default(&self) -> bool {
        W::ORPHANS
    }

    fn orphan_warning(&self) -> Option<&'static str> {
        W::ORPHAN_WARNING
    }

    fn key_prefix(&self) -> Option<&str> {
        W::KEY_PREFIX
    }

    fn scale(&self, object: &Value) -> Result<Scale, String> {
        let wanted = object["spec"]["replicas"].number();
        let present = object["status"]["replicas"].number();
        Ok(Scale {
            spec_replicas: wanted,
            status_replicas: present,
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

pub fn is_new_generation(object: &Value, old: &Value) -> bool {
    object["metadata"]["generation"] != old["metadata"]["generation"]
}

pub fn is_well_formed(selector: FieldRef) -> bool {
    passes(|errors| common::label_selector(selector, errors))
}

/// The template's labels must be selected, if the selector is well formed.
pub fn selects_own_pods(spec: FieldRef, errors: &mut FieldErrors) {
    let selector = spec.field("selector");
    if !selects(&selector, &spec["template"]["metadata"]["labels"]) && is_well_formed(selector) {
        labels_do_not_match(spec, errors);
    }
}

pub fn labels_do_not_match(spec: FieldRef, errors: &mut FieldErrors) {
    let why = "`selector` does not match template `labels`";
    errors.refuse(spec.field("template").field("metadata").field("labels"), why);
}

/// Checks a count of pods that may also be a percentage, and gives its number.
pub fn count_or_percent(place: FieldRef, errors: &mut FieldErrors) -> i64 {
    let Some(text) = place.as_str() else {
        common::not_negative(place, errors);
        return place.number();
    };
    match text
        .strip_suffix('%')
        .filter(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
    {
        Some(digits) => digits.parse().unwrap_or(i64::MAX),
        None => {
            errors.refuse(place, PERCENT);
            text.parse().unwrap_or(0)
        }
    }
}

/// For a count of pods that `count_or_percent` has read as `number`, and that is a part of those that there are.
pub fn at_most_all(place: FieldRef, number: i64, errors: &mut FieldErrors) {
    if place.text().ends_with('%') && number > 100 {
        errors.refuse(place, "must not be greater than 100%");
    }
}
