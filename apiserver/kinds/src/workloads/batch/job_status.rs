//! What a Job's status may say, and how it may move on, whichever controller writes it.
//!
//! Most rules apply only when a field that they concern changes: a status that broke one before it existed, or that a
//! change of the spec has overtaken, must not stop the controller from mending it.

use std::collections::HashSet;
use std::fmt::Display;

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::indexes;
use super::job_spec::is_indexed;
use crate::common::FieldRef;
use crate::rules::Rules;

const COMPLETE: &str = "Complete";
const FAILED: &str = "Failed";
const MET: &str = "SuccessCriteriaMet";
const FAILING: &str = "FailureTarget";

/// Whether a status has this condition, and it is true.
fn holds(status: &Value, kind: &str) -> bool {
    status["conditions"]
        .items()
        .iter()
        .any(|condition| condition["type"] == kind && condition["status"] == "True")
}

fn is_finished(status: &Value) -> bool {
    holds(status, COMPLETE) || holds(status, FAILED)
}

/// A write to a Job's status.
#[derive(Clone, Copy)]
struct Update<'a> {
    status: FieldRef<'a>,
    old: &'a Value,
    spec: &'a Value,
}

pub fn validate(status: FieldRef, spec: &Value, old: &Value, errors: &mut FieldErrors) {
    let update = Update { status, old, spec };
    errors.none_negative(status, &["active", "succeeded", "failed", "ready", "terminating"]);
    update.uncounted_pods(errors);
    update.completion(errors);
    update.finished_job(errors);
    update.index_sets(errors);
    update.running_pods(errors);
    update.success_criteria(errors);
    update.nothing_taken_back(errors);
}

impl Update<'_> {
    fn is(&self, condition: &str) -> bool {
        holds(&self.status, condition)
    }

    fn was(&self, condition: &str) -> bool {
        holds(self.old, condition)
    }

    fn changes(&self, key: &str) -> bool {
        self.status[key] != self.old[key]
    }

    /// Whether the Job is finished, and either that or this field is new.
    fn finishes_with(&self, key: &str) -> bool {
        is_finished(&self.status) && (!is_finished(self.old) || self.changes(key))
    }

    fn refuse_conditions(&self, why: impl Display, errors: &mut FieldErrors) {
        errors.invalid_without_value(self.status.field("conditions"), why);
    }

    fn uncounted_pods(&self, errors: &mut FieldErrors) {
        let uncounted = self.status.field("uncountedTerminatedPods");
        let lists = ["succeeded", "failed"].map(|key| uncounted.field(key));
        let mut seen = HashSet::new();
        for uid in lists.iter().flat_map(|list| list.elements()) {
            if uid.text().is_empty() {
                errors.refuse(uid, "must not be empty");
            } else if !seen.insert(uid.value) {
                errors.duplicate(uid, uid.text());
            }
        }
    }

    fn completion(&self, errors: &mut FieldErrors) {
        let is_complete = self.is(COMPLETE);
        for other in [FAILED, FAILING] {
            if is_complete && self.is(other) && !(self.was(COMPLETE) && self.was(other)) {
                self.refuse_conditions(format_args!("cannot set Complete=True and {other}=true conditions"), errors);
            }
        }
        let end = self.status.field("completionTime");
        if self.changes("completionTime") || is_complete != self.was(COMPLETE) {
            if is_complete && end.is_null() {
                errors.required(end, "completionTime is required for Complete jobs");
            } else if !is_complete && !end.is_null() {
                errors.refuse(end, "cannot set completionTime when there is no Complete=True condition");
            }
        }
        // Conforming times sort as text.
        let ends_early = !end.is_null() && end.text() < self.status["startTime"].text();
        if ends_early && (self.changes("startTime") || self.changes("completionTime")) {
            errors.refuse(end, "must be equal to or after `startTime`");
        }
        let failed_anew = !self.was(FAILED) || self.changes("failedIndexes");
        for (end, herald, is_new) in [(FAILED, FAILING, failed_anew), (COMPLETE, MET, !self.was(COMPLETE))] {
            if is_new && self.is(end) && !self.is(herald) {
                let why = format_args!("cannot set {end}=True condition without the {herald}=true condition");
                self.refuse_conditions(why, errors);
            }
        }
    }

    fn finished_job(&self, errors: &mut FieldErrors) {
        self.none_left("active", errors);
        let never_had_to_start = self.spec["suspend"] == true && self.spec["completions"] == 0;
        if self.finishes_with("startTime") && self.status["startTime"].is_null() && !never_had_to_start {
            errors.required(self.status.field("startTime"), "startTime is required for finished job");
        }
        let uncounted = self.status.field("uncountedTerminatedPods");
        if self.finishes_with("uncountedTerminatedPods") && uncounted.entries().next().is_some() {
            errors.refuse_typed(uncounted, "batch.v1.UncountedTerminatedPods", "must be empty for finished job");
        }
    }

    fn none_left(&self, key: &str, errors: &mut FieldErrors) {
        if self.status[key].number() > 0 && self.finishes_with(key) {
            errors.refuse(self.status.field(key), format_args!("{key}>0 is invalid for finished job"));
        }
    }

    fn index_sets(&self, errors: &mut FieldErrors) {
        let completed = self.status.field("completedIndexes");
        let failed = self.status.field("failedIndexes");
        let completed_moved = self.changes("completedIndexes");
        let failed_moved = self.changes("failedIndexes");
        let per_index = !self.spec["backoffLimitPerIndex"].is_null();
        let completions = self.spec["completions"].as_i64();
        for (key, is_checked) in [("completedIndexes", completed_moved), ("failedIndexes", failed_moved && per_index)] {
            if is_checked && let Some(completions) = completions {
                errors.spelled(self.status.field(key), |text| indexes::count(key, text, completions).map(drop));
            }
        }
        if completed_moved && !completed.is_null() && !is_indexed(self.spec) {
            errors.refuse(completed, "cannot set non-empty completedIndexes when non-indexed completion mode");
        }
        if failed_moved && !failed.is_null() && !per_index {
            errors.refuse(failed, "cannot set non-null failedIndexes when backoffLimitPerIndex is null");
        }
        if (completed_moved || failed_moved)
            && let Some(completions) = completions
        {
            errors.spelled(failed, |failed| indexes::disjoint(completed.text(), failed, completions));
        }
    }

    fn running_pods(&self, errors: &mut FieldErrors) {
        self.none_left("terminating", errors);
        let ready = self.status.field("ready");
        if (self.changes("ready") || self.changes("active")) && ready.as_i64() > Some(self.status["active"].number()) {
            errors.refuse(ready, "cannot set more ready pods than active");
        }
    }

    fn success_criteria(&self, errors: &mut FieldErrors) {
        for other in [FAILED, FAILING].into_iter().filter(|other| self.is(MET) && self.is(other)) {
            self.refuse_conditions(format_args!("cannot set {MET}=True and {other}=true conditions"), errors);
        }
        if !self.spec["successPolicy"].is_null() && self.is(COMPLETE) && !self.is(MET) {
            let why = "cannot set Complete=True for Job with SuccessPolicy unless SuccessCriteriaMet=True";
            self.refuse_conditions(why, errors);
        }
    }

    fn nothing_taken_back(&self, errors: &mut FieldErrors) {
        for kind in [FAILED, COMPLETE, FAILING].into_iter().filter(|kind| self.was(kind) && !self.is(kind)) {
            self.refuse_conditions(format_args!("cannot disable the terminal {kind}=True condition"), errors);
        }
        // Scaling an Indexed Job down forgets the successes of the indexes that go.
        let is_elastic = is_indexed(self.spec) && self.spec["completions"] == self.spec["parallelism"];
        for key in ["failed", "succeeded"].into_iter().filter(|key| *key == "failed" || !is_elastic) {
            let count = self.status.field(key);
            if count.number() < self.old[key].number() {
                errors.invalid(count, count.number(), format_args!("cannot decrease the {key} counter"));
            }
        }
        let end = self.status.field("completionTime");
        if self.changes("completionTime") && !end.is_null() && !self.old["completionTime"].is_null() {
            errors.refuse(end, "field is immutable");
        }
        let awake = |condition: &Value| condition["type"] == "Suspended" && condition["status"] == "False";
        let is_resuming = self.was("Suspended") && self.status["conditions"].items().iter().any(awake);
        if self.changes("startTime") && !self.old["startTime"].is_null() && self.spec["suspend"] != true && !is_resuming
        {
            errors.required(self.status.field("startTime"), "startTime cannot be removed for unsuspended job");
        }
        if self.was(MET) && !self.is(MET) {
            self.refuse_conditions("cannot disable the SuccessCriteriaMet=True condition", errors);
        }
        if self.was(COMPLETE) && !self.was(MET) && self.is(MET) {
            self.refuse_conditions(
                "cannot set SuccessCriteriaMet=True for Job already has Complete=true conditions",
                errors,
            );
        }
    }
}
