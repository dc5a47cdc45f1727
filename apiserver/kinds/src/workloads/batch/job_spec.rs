//! Defaults and validates a `JobSpec`, as both a Job and a CronJob hold it. The selector is left to them.

use std::collections::HashSet;

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::indexes;
use crate::common::FieldRef;
use crate::fields::{default_if_empty, ensure_struct, visit_mut};
use crate::rules::{FieldChecks, validate_domain_prefixed_path};
use crate::workloads::spec;

/// The limit on an Indexed Job's `parallelism` and `maxFailedIndexes`. With more completions than this, the lists of
/// indexes in the status could outgrow an object, so [`TIGHT_INDEX_LIMIT`] applies instead.
const INDEX_LIMIT: i64 = 100_000;
const TIGHT_INDEX_LIMIT: i64 = 10_000;
const MAX_RULES: usize = 20;
/// A list that is far too long has been refused already, so only this many of its rules are looked at.
const MAX_VALIDATED_RULES: usize = 10 * MAX_RULES;
const MAX_EXIT_CODES: usize = 255;
const MAX_MANAGED_BY_BYTES: usize = 63;
const MAX_INDEXES_BYTES: usize = 64 << 10;
const NON_NEGATIVE_FIELDS: [&str; 7] = [
    "parallelism",
    "completions",
    "activeDeadlineSeconds",
    "backoffLimit",
    "ttlSecondsAfterFinished",
    "backoffLimitPerIndex",
    "maxFailedIndexes",
];

pub fn is_indexed(spec: &Value) -> bool {
    spec["completionMode"] == "Indexed"
}

pub fn set_defaults(spec: &mut Value) {
    ensure_struct(spec, "template");
    visit_mut(spec, "podFailurePolicy.rules.onPodConditions", &mut |pattern| {
        default_if_empty(pattern, "status", "True")
    });
}

/// `old` is the stored spec.
pub fn validate(spec: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
    errors.check_non_negative_fields(spec, &NON_NEGATIVE_FIELDS);
    if !spec["maxFailedIndexes"].is_null() && spec["backoffLimitPerIndex"].is_null() {
        errors.required(spec.field("backoffLimitPerIndex"), "when maxFailedIndexes is specified");
    }
    let managed_by = spec.field("managedBy");
    if !managed_by.is_null() {
        validate_domain_prefixed_path(managed_by, errors);
    }
    errors.check_max_bytes(managed_by, MAX_MANAGED_BY_BYTES);
    validate_completion_mode(spec, errors);

    let failure_policy = spec.field("podFailurePolicy");
    errors.check_max_items(failure_policy.field("rules"), MAX_RULES);
    for rule in failure_policy.field("rules").elements().take(MAX_VALIDATED_RULES) {
        validate_failure_rule(rule, &spec, errors);
    }
    if let Some(policy) = spec.field("successPolicy").present() {
        validate_success_policy(policy, &spec, errors);
    }
    let replacements: &[&str] = if failure_policy.is_null() {
        &["Failed", "TerminatingOrFailed"]
    } else {
        &["Failed"]
    };
    errors.one_of_if_set(spec.field("podReplacementPolicy"), replacements);

    let template = spec.field("template");
    spec::validate_template(template, old.map(|old| &old["template"]), errors);
    validate_restart_policy(template.field("spec"), &failure_policy, errors);
}

/// A Job's pods must be able to finish. `Always` is the default, so upstream reports it as a missing value.
fn validate_restart_policy(pod_spec: FieldRef, failure_policy: &Value, errors: &mut FieldErrors) {
    let restart = pod_spec.field("restartPolicy");
    match restart.text() {
        "Always" => errors.required(restart, "valid values: \"OnFailure\", \"Never\""),
        "OnFailure" if !failure_policy.is_null() => {
            errors.invalid_field(restart, "only \"Never\" is supported when podFailurePolicy is specified");
        }
        other => errors.one_of(restart, other, &["OnFailure", "Never"]),
    }
}

pub fn warn(spec: FieldRef, warnings: &mut Vec<String>) {
    if is_indexed(&spec)
        && spec["completions"].number() > INDEX_LIMIT
        && spec["parallelism"].number() > TIGHT_INDEX_LIMIT
    {
        warnings.push(format!(
            "{spec}: In Indexed Jobs with a number of completions higher than 10^5 and a parallelism higher than 10^4, \
             Kubernetes might not be able to track completedIndexes when a big number of indexes fail"
        ));
    }
}

/// Validates `completionMode`, and the fields whose limits depend on it.
fn validate_completion_mode(spec: FieldRef, errors: &mut FieldErrors) {
    let mode = spec.field("completionMode");
    let completions = spec.field("completions");
    let parallelism = spec.field("parallelism");
    let per_index = spec.field("backoffLimitPerIndex");
    let max_failed = spec.field("maxFailedIndexes");
    errors.one_of_if_set(mode, &["NonIndexed", "Indexed"]);
    if mode.is_null() || mode.text() == "NonIndexed" {
        for field in [per_index, max_failed].into_iter().filter_map(FieldRef::present) {
            errors.invalid_field(field, "requires indexed completion mode");
        }
    }
    if !is_indexed(&spec) {
        return;
    }

    if completions.is_null() {
        errors.required(completions, "when completion mode is Indexed");
    }
    if parallelism.number() > INDEX_LIMIT {
        errors.invalid_field(
            parallelism,
            format_args!("must be less than or equal to {INDEX_LIMIT} when completion mode is Indexed"),
        );
    }
    if !completions.is_null() && max_failed.as_i64() > completions.as_i64() {
        errors.invalid_field(max_failed, "must be less than or equal to completions");
    }
    if max_failed.number() > INDEX_LIMIT {
        errors.invalid_field(max_failed, format_args!("must be less than or equal to {INDEX_LIMIT}"));
    }

    // With very many completions and a backoff limit for each index, the list of failed indexes must be bounded.
    if completions.number() <= INDEX_LIMIT || per_index.is_null() {
        return;
    }
    if max_failed.is_null() {
        errors.required(max_failed, format_args!("must be specified when completions is above {INDEX_LIMIT}"));
    }
    for field in [parallelism, max_failed].into_iter().filter(|field| field.number() > TIGHT_INDEX_LIMIT) {
        let detail = format!(
            "must be less than or equal to {TIGHT_INDEX_LIMIT} when completions are above {INDEX_LIMIT} and used \
             with backoff limit per index"
        );
        errors.invalid_field(field, detail);
    }
}

/// A rule of a pod failure policy has an action, and matches either on exit codes or on pod conditions.
fn validate_failure_rule(rule: FieldRef, spec: &Value, errors: &mut FieldErrors) {
    let action = rule.field("action");
    let codes = rule.field("onExitCodes");
    let patterns = rule.field("onPodConditions");
    require_listed_choice(action, &["Count", "FailIndex", "FailJob", "Ignore"], errors);
    if action.text() == "FailIndex" && spec["backoffLimitPerIndex"].is_null() {
        errors.invalid_field(action, "requires the backoffLimitPerIndex to be set");
    }
    if !codes.is_null() {
        validate_exit_codes(codes, &spec["template"]["spec"], errors);
    }
    errors.check_max_items(patterns, MAX_RULES);
    for pattern in patterns.elements() {
        errors.check_string(pattern.field("type"), names::qualified_name);
        require_listed_choice(pattern.field("status"), &["False", "True", "Unknown"], errors);
    }
    let has_codes = !codes.is_null();
    let has_patterns = !patterns.items().is_empty();
    if !has_codes && !has_patterns {
        errors.invalid_without_value(rule, "specifying one of OnExitCodes and OnPodConditions is required");
    } else if has_codes && has_patterns {
        errors.invalid_without_value(rule, "specifying both OnExitCodes and OnPodConditions is not supported");
    }
}

fn validate_exit_codes(codes: FieldRef, pod_spec: &Value, errors: &mut FieldErrors) {
    let operator = codes.field("operator");
    let name = codes.field("containerName");
    let values = codes.field("values");
    require_listed_choice(operator, &["In", "NotIn"], errors);
    let mut containers = pod_spec["containers"].items().iter().chain(pod_spec["initContainers"].items());
    if !name.is_null() && !containers.any(|container| container["name"].text() == name.text()) {
        errors.invalid_field(name, "must be one of the container or initContainer names in the pod template");
    }
    if values.items().is_empty() {
        errors.invalid_field(values, "at least one value is required");
    }
    errors.check_max_items(values, MAX_EXIT_CODES);
    let mut seen = HashSet::new();
    for code in values.elements() {
        if operator.text() == "In" && code.number() == 0 {
            errors.invalid_field(code, "must not be 0 for the In operator");
        }
        if !seen.insert(code.number()) {
            errors.duplicate(code, code.number());
        }
    }
    if !values.items().is_sorted_by_key(ValueExt::number) {
        errors.invalid_field(values, "must be ordered");
    }
}

fn validate_success_policy(policy: FieldRef, spec: &Value, errors: &mut FieldErrors) {
    if !is_indexed(spec) {
        errors.invalid_struct(policy, "batch.v1.SuccessPolicy", "requires indexed completion mode");
        return;
    }
    let rules = policy.field("rules");
    errors.require_with_detail(rules, "at least one rules must be specified when the successPolicy is specified");
    errors.check_max_items(rules, MAX_RULES);
    for rule in rules.elements() {
        validate_success_rule(rule, spec["completions"].number(), errors);
    }
}

/// A rule of a success policy names a set of indexes, a number of successes, or a number within a set.
fn validate_success_rule(rule: FieldRef, completions: i64, errors: &mut FieldErrors) {
    let indexes = rule.field("succeededIndexes");
    let count = rule.field("succeededCount");
    if indexes.is_null() && count.is_null() {
        errors.required(rule, "at least one of succeededCount or succeededIndexes must be specified");
    }
    errors.check_max_bytes(indexes, MAX_INDEXES_BYTES);
    let total = match indexes::count("succeededIndexes", indexes.text(), completions) {
        Ok(total) => total,
        Err(violations) => {
            errors.invalid_field(indexes, violations);
            0
        }
    };
    errors.check_non_negative(count);
    let Some(required_count) = count.as_i64() else { return };
    if required_count > completions {
        let detail = format!("must be less than or equal to {completions} (the number of specified completions)");
        errors.invalid_field(count, detail);
    }
    if !indexes.is_null() && required_count > total {
        let detail = format!(
            "must be less than or equal to {total} (the number of indexes in the specified succeededIndexes field)"
        );
        errors.invalid_field(count, detail);
    }
}

/// As `require_one_of`, but the error for an absent value lists the choices too.
fn require_listed_choice(field: FieldRef, supported: &[&str], errors: &mut FieldErrors) {
    match field.text() {
        "" => errors.required(field, format_args!("valid values: [\"{}\"]", supported.join("\" \""))),
        given => errors.one_of(field, given, supported),
    }
}
