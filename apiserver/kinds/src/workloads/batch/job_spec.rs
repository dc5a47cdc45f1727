//! A `JobSpec` but for its selector, as both a Job and a CronJob hold it.

use std::collections::HashSet;

use keelson_model::Fields;
use keelson_model::names;
use keelson_model::status::Causes;
use serde_json::Value;

use super::indexes;
use crate::common::Place;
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
pub fn validate(spec: Place, old: Option<&Value>, causes: &mut Causes) {
    causes.none_negative(spec, &COUNTS);
    if !spec["maxFailedIndexes"].is_null() && spec["backoffLimitPerIndex"].is_null() {
        causes.required(spec.field("backoffLimitPerIndex"), "when maxFailedIndexes is specified");
    }
    let manager = spec.field("managedBy");
    if !manager.is_null() {
        domain_and_path(manager, causes);
    }
    if manager.text().len() > 63 {
        causes.too_long(manager, 63);
    }
    completion(spec, causes);
    let failure = spec.field("podFailurePolicy");
    let template = spec.field("template");
    at_most(failure.field("rules"), MAX_RULES, causes);
    failure
        .field("rules")
        .each()
        .take(10 * MAX_RULES)
        .for_each(|rule| failure_rule(rule, &spec, causes));
    if let Some(policy) = spec.field("successPolicy").present() {
        success_policy(policy, &spec, causes);
    }
    let replacements: &[&str] = if failure.is_null() {
        &["Failed", "TerminatingOrFailed"]
    } else {
        &["Failed"]
    };
    causes.choice_if_set(spec.field("podReplacementPolicy"), replacements);
    spec::validate_template(template, old.map(|old| &old["template"]), causes);
    let pod = template.field("spec");
    let restart = pod.field("restartPolicy");
    match restart.text() {
        "Always" => causes.required(restart, "valid values: \"OnFailure\", \"Never\""),
        "OnFailure" if !failure.is_null() => {
            causes.refuse(restart, "only \"Never\" is supported when podFailurePolicy is specified");
        }
        other => causes.one_of(restart, other, &["OnFailure", "Never"]),
    }
}

pub fn warn(spec: Place, warnings: &mut Vec<String>) {
    if is_indexed(&spec) && spec["completions"].number() > MANY && spec["parallelism"].number() > TIGHT_LIMIT {
        warnings.push(format!(
            "{spec}: In Indexed Jobs with a number of completions higher than 10^5 and a parallelism higher than 10^4, \
             Kubernetes might not be able to track completedIndexes when a big number of indexes fail"
        ));
    }
}

fn completion(spec: Place, causes: &mut Causes) {
    let [mode, completions, parallelism, per_index, most_failed] =
        ["completionMode", "completions", "parallelism", "backoffLimitPerIndex", "maxFailedIndexes"]
            .map(|name| spec.field(name));
    causes.choice_if_set(mode, &["NonIndexed", "Indexed"]);

    if mode.is_null() || mode.text() == "NonIndexed" {
        for field in [per_index, most_failed].into_iter().filter_map(Place::present) {
            causes.refuse(field, "requires indexed completion mode");
        }
    }
    if !is_indexed(&spec) {
        return;
    }
    if completions.is_null() {
        causes.required(completions, "when completion mode is Indexed");
    }
    if parallelism.number() > MANY {
        causes
            .refuse(parallelism, format_args!("must be less than or equal to {MANY} when completion mode is Indexed"));
    }
    if !completions.is_null() && most_failed.as_i64() > completions.as_i64() {
        causes.refuse(most_failed, "must be less than or equal to completions");
    }
    if most_failed.number() > MANY {
        causes.refuse(most_failed, format_args!("must be less than or equal to {MANY}"));
    }
    if completions.number() <= MANY || per_index.is_null() {
        return;
    }
    if most_failed.is_null() {
        causes.required(most_failed, format_args!("must be specified when completions is above {MANY}"));
    }
    for field in [parallelism, most_failed].into_iter().filter(|field| field.number() > TIGHT_LIMIT) {
        let why = format!(
            "must be less than or equal to {TIGHT_LIMIT} when completions are above {MANY} and used with backoff \
             limit per index"
        );
        causes.refuse(field, why);
    }
}

fn failure_rule(rule: Place, spec: &Value, causes: &mut Causes) {
    let [action, codes, patterns] = ["action", "onExitCodes", "onPodConditions"].map(|name| rule.field(name));
    listed_choice(action, &["Count", "FailIndex", "FailJob", "Ignore"], causes);
    if action.text() == "FailIndex" && spec["backoffLimitPerIndex"].is_null() {
        causes.refuse(action, "requires the backoffLimitPerIndex to be set");
    }
    if !codes.is_null() {
        exit_codes(codes, &spec["template"]["spec"], causes);
    }
    at_most(patterns, MAX_RULES, causes);
    for pattern in patterns.each() {
        causes.spelled(pattern.field("type"), names::qualified_name);
        listed_choice(pattern.field("status"), &["False", "True", "Unknown"], causes);
    }
    match (codes.is_null(), patterns.items().is_empty()) {
        (true, true) => causes.invalid_unshown(rule, "specifying one of OnExitCodes and OnPodConditions is required"),
        (false, false) => {
            causes.invalid_unshown(rule, "specifying both OnExitCodes and OnPodConditions is not supported")
        }
        _ => {}
    }
}

fn exit_codes(codes: Place, pod: &Value, causes: &mut Causes) {
    let [operator, name, values] = ["operator", "containerName", "values"].map(|name| codes.field(name));
    listed_choice(operator, &["In", "NotIn"], causes);
    let mut containers = pod["containers"].items().iter().chain(pod["initContainers"].items());
    if !name.is_null() && !containers.any(|container| container["name"].text() == name.text()) {
        causes.refuse(name, "must be one of the container or initContainer names in the pod template");
    }
    if values.items().is_empty() {
        causes.refuse(values, "at least one value is required");
    }
    at_most(values, 255, causes);
    let mut seen = HashSet::new();
    for code in values.each() {
        if operator.text() == "In" && code.number() == 0 {
            causes.refuse(code, "must not be 0 for the In operator");
        }
        if !seen.insert(code.number()) {
            causes.duplicate(code, code.number());
        }
    }
    if !values.items().is_sorted_by_key(Fields::number) {
        causes.refuse(values, "must be ordered");
    }
}

fn success_policy(policy: Place, spec: &Value, causes: &mut Causes) {
    if !is_indexed(spec) {
        return causes.refuse_typed(policy, "batch.v1.SuccessPolicy", "requires indexed completion mode");
    }
    let rules = policy.field("rules");
    let completions = spec["completions"].number();
    causes.need_because(rules, "at least one rules must be specified when the successPolicy is specified");
    at_most(rules, MAX_RULES, causes);
    for rule in rules.each() {
        let listed = rule.field("succeededIndexes");
        let count = rule.field("succeededCount");
        if listed.is_null() && count.is_null() {
            causes.required(rule, "at least one of succeededCount or succeededIndexes must be specified");
        }
        if listed.text().len() > MAX_INDEXES_BYTES {
            causes.too_long(listed, MAX_INDEXES_BYTES);
        }
        let total = indexes::count("succeededIndexes", listed.text(), completions).unwrap_or_else(|why| {
            causes.refuse(listed, why);
            0
        });
        causes.none_negative(rule, &["succeededCount"]);
        let Some(wanted) = count.as_i64() else { continue };
        if wanted > completions {
            let why = format!("must be less than or equal to {completions} (the number of specified completions)");
            causes.refuse(count, why);
        }
        if !listed.is_null() && wanted > total {
            let why = format!(
                "must be less than or equal to {total} (the number of indexes in the specified succeededIndexes \
                 field)"
            );
            causes.refuse(count, why);
        }
    }
}

/// A required word, whose absence is answered with the choices too.
fn listed_choice(word: Place, supported: &[&str], causes: &mut Causes) {
    match word.text() {
        "" => causes.required(word, format_args!("valid values: [\"{}\"]", supported.join("\" \""))),
        given => causes.one_of(word, given, supported),
    }
}
