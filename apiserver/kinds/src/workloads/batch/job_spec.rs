//! A `JobSpec` but for its selector, as both a Job and a CronJob hold it.

use std::collections::HashSet;

use keelson_model::ValueExt;
use keelson_model::names;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::indexes;
use crate::common::FieldRef;
use crate::rules::{Rules, at_most, domain_and_path, or_text, section, visit_mut};
use crate::workloads::spec;

/// Above this many completions, the lists of indexes in a status could outgrow an object, so tighter limits apply.
const MANY: i64 = 100_000;
const TIGHT_LIMIT: i64 = 10_000;
const MAX_RULES: usize = 20;
const MAX_INDEXES_BYTES: usize = 64 << 10;
const COUNTS: [&str; 7] = [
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

pub fn fill(spec: &mut Value) {
    section(spec, "template");
    visit_mut(spec, "podFailurePolicy.rules.onPodConditions", &mut |pattern| or_text(pattern, "status", "True"));
}

/// `old` is the stored spec.
pub fn validate(spec: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
    errors.none_negative(spec, &COUNTS);
    if !spec["maxFailedIndexes"].is_null() && spec["backoffLimitPerIndex"].is_null() {
        errors.required(spec.field("backoffLimitPerIndex"), "when maxFailedIndexes is specified");
    }
    let manager = spec.field("managedBy");
    if !manager.is_null() {
        domain_and_path(manager, errors);
    }
    if manager.text().len() > 63 {
        errors.too_long(manager, 63);
    }
    completion(spec, errors);
    let failure = spec.field("podFailurePolicy");
    let template = spec.field("template");
    at_most(failure.field("rules"), MAX_RULES, errors);
    failure
        .field("rules")
        .elements()
        .take(10 * MAX_RULES)
        .for_each(|rule| failure_rule(rule, &spec, errors));
    if let Some(policy) = spec.field("successPolicy").present() {
        success_policy(policy, &spec, errors);
    }
    let replacements: &[&str] = if failure.is_null() {
        &["Failed", "TerminatingOrFailed"]
    } else {
        &["Failed"]
    };
    errors.choice_if_set(spec.field("podReplacementPolicy"), replacements);
    spec::validate_template(template, old.map(|old| &old["template"]), errors);
    let pod = template.field("spec");
    let restart = pod.field("restartPolicy");
    match restart.text() {
        "Always" => errors.required(restart, "valid values: \"OnFailure\", \"Never\""),
        "OnFailure" if !failure.is_null() => {
            errors.refuse(restart, "only \"Never\" is supported when podFailurePolicy is specified");
        }
        other => errors.one_of(restart, other, &["OnFailure", "Never"]),
    }
}

pub fn warn(spec: FieldRef, warnings: &mut Vec<String>) {
    if is_indexed(&spec) && spec["completions"].number() > MANY && spec["parallelism"].number() > TIGHT_LIMIT {
        warnings.push(format!(
            "{spec}: In Indexed Jobs with a number of completions higher than 10^5 and a parallelism higher than 10^4, \
             Kubernetes might not be able to track completedIndexes when a big number of indexes fail"
        ));
    }
}

fn completion(spec: FieldRef, errors: &mut FieldErrors) {
    let [mode, completions, parallelism, per_index, most_failed] =
        ["completionMode", "completions", "parallelism", "backoffLimitPerIndex", "maxFailedIndexes"]
            .map(|name| spec.field(name));
    errors.choice_if_set(mode, &["NonIndexed", "Indexed"]);

    if mode.is_null() || mode.text() == "NonIndexed" {
        for field in [per_index, most_failed].into_iter().filter_map(FieldRef::present) {
            errors.refuse(field, "requires indexed completion mode");
        }
    }
    if !is_indexed(&spec) {
        return;
    }
    if completions.is_null() {
        errors.required(completions, "when completion mode is Indexed");
    }
    if parallelism.number() > MANY {
        errors
            .refuse(parallelism, format_args!("must be less than or equal to {MANY} when completion mode is Indexed"));
    }
    if !completions.is_null() && most_failed.as_i64() > completions.as_i64() {
        errors.refuse(most_failed, "must be less than or equal to completions");
    }
    if most_failed.number() > MANY {
        errors.refuse(most_failed, format_args!("must be less than or equal to {MANY}"));
    }
    if completions.number() <= MANY || per_index.is_null() {
        return;
    }
    if most_failed.is_null() {
        errors.required(most_failed, format_args!("must be specified when completions is above {MANY}"));
    }
    for field in [parallelism, most_failed].into_iter().filter(|field| field.number() > TIGHT_LIMIT) {
        let why = format!(
            "must be less than or equal to {TIGHT_LIMIT} when completions are above {MANY} and used with backoff \
             limit per index"
        );
        errors.refuse(field, why);
    }
}

fn failure_rule(rule: FieldRef, spec: &Value, errors: &mut FieldErrors) {
    let [action, codes, patterns] = ["action", "onExitCodes", "onPodConditions"].map(|name| rule.field(name));
    listed_choice(action, &["Count", "FailIndex", "FailJob", "Ignore"], errors);
    if action.text() == "FailIndex" && spec["backoffLimitPerIndex"].is_null() {
        errors.refuse(action, "requires the backoffLimitPerIndex to be set");
    }
    if !codes.is_null() {
        exit_codes(codes, &spec["template"]["spec"], errors);
    }
    at_most(patterns, MAX_RULES, errors);
    for pattern in patterns.elements() {
        errors.spelled(pattern.field("type"), names::qualified_name);
        listed_choice(pattern.field("status"), &["False", "True", "Unknown"], errors);
    }
    match (codes.is_null(), patterns.items().is_empty()) {
        (true, true) => {
            errors.invalid_without_value(rule, "specifying one of OnExitCodes and OnPodConditions is required")
        }
        (false, false) => {
            errors.invalid_without_value(rule, "specifying both OnExitCodes and OnPodConditions is not supported")
        }
        _ => {}
    }
}

fn exit_codes(codes: FieldRef, pod: &Value, errors: &mut FieldErrors) {
    let [operator, name, values] = ["operator", "containerName", "values"].map(|name| codes.field(name));
    listed_choice(operator, &["In", "NotIn"], errors);
    let mut containers = pod["containers"].items().iter().chain(pod["initContainers"].items());
    if !name.is_null() && !containers.any(|container| container["name"].text() == name.text()) {
        errors.refuse(name, "must be one of the container or initContainer names in the pod template");
    }
    if values.items().is_empty() {
        errors.refuse(values, "at least one value is required");
    }
    at_most(values, 255, errors);
    let mut seen = HashSet::new();
    for code in values.elements() {
        if operator.text() == "In" && code.number() == 0 {
            errors.refuse(code, "must not be 0 for the In operator");
        }
        if !seen.insert(code.number()) {
            errors.duplicate(code, code.number());
        }
    }
    if !values.items().is_sorted_by_key(ValueExt::number) {
        errors.refuse(values, "must be ordered");
    }
}

fn success_policy(policy: FieldRef, spec: &Value, errors: &mut FieldErrors) {
    if !is_indexed(spec) {
        return errors.refuse_typed(policy, "batch.v1.SuccessPolicy", "requires indexed completion mode");
    }
    let rules = policy.field("rules");
    let completions = spec["completions"].number();
    errors.need_because(rules, "at least one rules must be specified when the successPolicy is specified");
    at_most(rules, MAX_RULES, errors);
    for rule in rules.elements() {
        let listed = rule.field("succeededIndexes");
        let count = rule.field("succeededCount");
        if listed.is_null() && count.is_null() {
            errors.required(rule, "at least one of succeededCount or succeededIndexes must be specified");
        }
        if listed.text().len() > MAX_INDEXES_BYTES {
            errors.too_long(listed, MAX_INDEXES_BYTES);
        }
        let total = indexes::count("succeededIndexes", listed.text(), completions).unwrap_or_else(|why| {
            errors.refuse(listed, why);
            0
        });
        errors.none_negative(rule, &["succeededCount"]);
        let Some(wanted) = count.as_i64() else { continue };
        if wanted > completions {
            let why = format!("must be less than or equal to {completions} (the number of specified completions)");
            errors.refuse(count, why);
        }
        if !listed.is_null() && wanted > total {
            let why = format!(
                "must be less than or equal to {total} (the number of indexes in the specified succeededIndexes \
                 field)"
            );
            errors.refuse(count, why);
        }
    }
}

/// A required word, whose absence is answered with the choices too.
fn listed_choice(word: FieldRef, supported: &[&str], errors: &mut FieldErrors) {
    match word.text() {
        "" => errors.required(word, format_args!("valid values: [\"{}\"]", supported.join("\" \""))),
        given => errors.one_of(word, given, supported),
    }
}
