//! Validates a write to a Job's status, whichever controller makes it.
//!
//! Most rules apply only when a field that they concern changes. A stored status may break a rule that is newer than
//! it, or that a change of the spec has made it break, and the controller must still be able to mend it.

use std::collections::HashSet;
use std::fmt::Display;

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::indexes;
use super::job_spec::is_indexed;
use crate::common::FieldRef;
use crate::rules::FieldChecks;

// A Job first gains an interim condition, and then, once its pods have terminated, the matching terminal one.
const COMPLETE: &str = "Complete";
const FAILED: &str = "Failed";
/// The interim condition that comes before `Complete`.
const SUCCESS_CRITERIA_MET: &str = "SuccessCriteriaMet";
/// The interim condition that comes before `Failed`.
const FAILURE_TARGET: &str = "FailureTarget";

/// Whether a status has this condition, and it is true.
fn is_condition_true(status: &Value, condition_type: &str) -> bool {
    status["conditions"]
        .items()
        .iter()
        .any(|condition| condition["type"] == condition_type && condition["status"] == "True")
}

fn is_finished(status: &Value) -> bool {
    is_condition_true(status, COMPLETE) || is_condition_true(status, FAILED)
}

/// A write to a Job's status.
#[derive(Clone, Copy)]
struct StatusUpdate<'a> {
    status: FieldRef<'a>,
    /// The stored status.
    old: &'a Value,
    spec: &'a Value,
}

pub fn validate(status: FieldRef, spec: &Value, old: &Value, errors: &mut FieldErrors) {
    let update = StatusUpdate { status, old, spec };
    errors.check_non_negative_fields(status, &["active", "succeeded", "failed", "ready", "terminating"]);
    update.validate_uncounted_pods(errors);
    update.validate_completion(errors);
    update.validate_finished_job(errors);
    update.validate_index_sets(errors);
    update.validate_running_pods(errors);
    update.validate_success_criteria(errors);
    update.validate_no_regression(errors);
}

impl StatusUpdate<'_> {
    /// Whether the condition is true in the new status.
    fn is(&self, condition: &str) -> bool {
        is_condition_true(&self.status, condition)
    }

    /// Whether the condition is true in the stored status.
    fn was(&self, condition: &str) -> bool {
        is_condition_true(self.old, condition)
    }

    fn changes(&self, key: &str) -> bool {
        self.status[key] != self.old[key]
    }

    /// Whether the Job is finished, and this write either finishes it or changes the field `key`.
    fn finishes_with(&self, key: &str) -> bool {
        is_finished(&self.status) && (!is_finished(self.old) || self.changes(key))
    }

    fn report_conditions(&self, detail: impl Display, errors: &mut FieldErrors) {
        errors.invalid_without_value(self.status.field("conditions"), detail);
    }

    /// A pod's UID may appear only once in the two lists together.
    fn validate_uncounted_pods(&self, errors: &mut FieldErrors) {
        let uncounted = self.status.field("uncountedTerminatedPods");
        let lists = ["succeeded", "failed"].map(|key| uncounted.field(key));
        let mut seen = HashSet::new();
        for uid in lists.iter().flat_map(|list| list.elements()) {
            if uid.text().is_empty() {
                errors.invalid_field(uid, "must not be empty");
            } else if !seen.insert(uid.value) {
                errors.duplicate(uid, uid.text());
            }
        }
    }

    /// `Complete` excludes failure and goes with a `completionTime`. A terminal condition needs its interim one.
    fn validate_completion(&self, errors: &mut FieldErrors) {
        let is_complete = self.is(COMPLETE);
        for other in [FAILED, FAILURE_TARGET] {
            if is_complete && self.is(other) && !(self.was(COMPLETE) && self.was(other)) {
                self.report_conditions(format_args!("cannot set Complete=True and {other}=true conditions"), errors);
            }
        }
        let completion_time = self.status.field("completionTime");
        if self.changes("completionTime") || is_complete != self.was(COMPLETE) {
            if is_complete && completion_time.is_null() {
                errors.required(completion_time, "completionTime is required for Complete jobs");
            } else if !is_complete && !completion_time.is_null() {
                let detail = "cannot set completionTime when there is no Complete=True condition";
                errors.invalid_field(completion_time, detail);
            }
        }
        // Coerced timestamps are in UTC, so they sort as text.
        let ends_early = !completion_time.is_null() && completion_time.text() < self.status["startTime"].text();
        if ends_early && (self.changes("startTime") || self.changes("completionTime")) {
            errors.invalid_field(completion_time, "must be equal to or after `startTime`");
        }
        if !self.was(FAILED) || self.changes("failedIndexes") {
            self.require_interim_condition(FAILED, FAILURE_TARGET, errors);
        }
        if !self.was(COMPLETE) {
            self.require_interim_condition(COMPLETE, SUCCESS_CRITERIA_MET, errors);
        }
    }

    fn require_interim_condition(&self, terminal: &str, interim: &str, errors: &mut FieldErrors) {
        if self.is(terminal) && !self.is(interim) {
            let detail = format_args!("cannot set {terminal}=True condition without the {interim}=true condition");
            self.report_conditions(detail, errors);
        }
    }

    fn validate_finished_job(&self, errors: &mut FieldErrors) {
        self.validate_no_pods_left("active", errors);
        let never_had_to_start = self.spec["suspend"] == true && self.spec["completions"] == 0;
        if self.finishes_with("startTime") && self.status["startTime"].is_null() && !never_had_to_start {
            errors.required(self.status.field("startTime"), "startTime is required for finished job");
        }
        let uncounted = self.status.field("uncountedTerminatedPods");
        if self.finishes_with("uncountedTerminatedPods") && uncounted.entries().next().is_some() {
            errors.invalid_struct(uncounted, "batch.v1.UncountedTerminatedPods", "must be empty for finished job");
        }
    }

    /// A finished Job may count no pods in the field `key`.
    fn validate_no_pods_left(&self, key: &str, errors: &mut FieldErrors) {
        if self.status[key].number() > 0 && self.finishes_with(key) {
            errors.invalid_field(self.status.field(key), format_args!("{key}>0 is invalid for finished job"));
        }
    }

    fn validate_index_sets(&self, errors: &mut FieldErrors) {
        let completed = self.status.field("completedIndexes");
        let failed = self.status.field("failedIndexes");
        let completed_changed = self.changes("completedIndexes");
        let failed_changed = self.changes("failedIndexes");
        let has_limit_per_index = !self.spec["backoffLimitPerIndex"].is_null();
        let completions = self.spec["completions"].as_i64();
        if let Some(completions) = completions {
            if completed_changed {
                errors.check_string(completed, |text| indexes::count("completedIndexes", text, completions).map(drop));
            }
            if failed_changed && has_limit_per_index {
                errors.check_string(failed, |text| indexes::count("failedIndexes", text, completions).map(drop));
            }
        }
        if completed_changed && !completed.is_null() && !is_indexed(self.spec) {
            errors.invalid_field(completed, "cannot set non-empty completedIndexes when non-indexed completion mode");
        }
        if failed_changed && !failed.is_null() && !has_limit_per_index {
            errors.invalid_field(failed, "cannot set non-null failedIndexes when backoffLimitPerIndex is null");
        }
        if (completed_changed || failed_changed)
            && let Some(completions) = completions
        {
            errors.check_string(failed, |failed| indexes::check_disjoint(completed.text(), failed, completions));
        }
    }

    fn validate_running_pods(&self, errors: &mut FieldErrors) {
        self.validate_no_pods_left("terminating", errors);
        let ready = self.status.field("ready");
        if (self.changes("ready") || self.changes("active")) && ready.as_i64() > Some(self.status["active"].number()) {
            errors.invalid_field(ready, "cannot set more ready pods than active");
        }
    }

    fn validate_success_criteria(&self, errors: &mut FieldErrors) {
        for other in [FAILED, FAILURE_TARGET] {
            if self.is(SUCCESS_CRITERIA_MET) && self.is(other) {
                self.report_conditions(
                    format_args!("cannot set {SUCCESS_CRITERIA_MET}=True and {other}=true conditions"),
                    errors,
                );
            }
        }
        if !self.spec["successPolicy"].is_null() && self.is(COMPLETE) && !self.is(SUCCESS_CRITERIA_MET) {
            let detail = "cannot set Complete=True for Job with SuccessPolicy unless SuccessCriteriaMet=True";
            self.report_conditions(detail, errors);
        }
    }

    fn validate_counter_not_decreased(&self, key: &str, errors: &mut FieldErrors) {
        let count = self.status.field(key);
        if count.number() < self.old[key].number() {
            errors.invalid(count, count.number(), format_args!("cannot decrease the {key} counter"));
        }
    }

    /// Final conditions, counters and timestamps only move forward.
    fn validate_no_regression(&self, errors: &mut FieldErrors) {
        for condition_type in [FAILED, COMPLETE, FAILURE_TARGET] {
            if self.was(condition_type) && !self.is(condition_type) {
                self.report_conditions(
                    format_args!("cannot disable the terminal {condition_type}=True condition"),
                    errors,
                );
            }
        }
        self.validate_counter_not_decreased("failed", errors);
        // Scaling an Indexed Job down forgets the successes of the indexes that go.
        let is_elastic = is_indexed(self.spec) && self.spec["completions"] == self.spec["parallelism"];
        if !is_elastic {
            self.validate_counter_not_decreased("succeeded", errors);
        }

        let completion_time = self.status.field("completionTime");
        if self.changes("completionTime") && !completion_time.is_null() && !self.old["completionTime"].is_null() {
            errors.invalid_field(completion_time, "field is immutable");
        }

        // The start time may change only while the Job is suspended, or as it resumes.
        let is_resumed_condition =
            |condition: &Value| condition["type"] == "Suspended" && condition["status"] == "False";
        let is_resuming = self.was("Suspended") && self.status["conditions"].items().iter().any(is_resumed_condition);
        let may_restart = self.spec["suspend"] == true || is_resuming;
        if self.changes("startTime") && !self.old["startTime"].is_null() && !may_restart {
            errors.required(self.status.field("startTime"), "startTime cannot be removed for unsuspended job");
        }

        if self.was(SUCCESS_CRITERIA_MET) && !self.is(SUCCESS_CRITERIA_MET) {
            self.report_conditions("cannot disable the SuccessCriteriaMet=True condition", errors);
        }
        if self.was(COMPLETE) && !self.was(SUCCESS_CRITERIA_MET) && self.is(SUCCESS_CRITERIA_MET) {
            self.report_conditions(
                "cannot set SuccessCriteriaMet=True for Job already has Complete=true conditions",
                errors,
            );
        }
    }
}
