//! What a Job's status may say, and how it may move on, whichever controller writes it.
//!
//! Most rules apply only when a field that they concern changes: a status that broke one before it existed, or that a
//! change of the spec has overtaken, must not stop the controller from mending it.

use std::collections::HashSet;

use keelson_model::Fields;
use keelson_model::status::Causes;
use serde_json::Value;

use super::indexes;
use super::job_spec::is_indexed;
use crate::common::Place;
use crate::rules::Rules;

const MET: &str = "SuccessCriteriaMet";
const FAILING: &str = "FailureTarget";

/// Whether a status has this condition, and it is true.
fn holds(status: &Value, kind: &str) -> bool {
    status["conditions"].items().iter().any(|condition| condition["type"] == kind && condition["status"] == "True")
}

fn is_finished(status: &Value) -> bool {
    holds(status, "Complete") || holds(status, "Failed")
}

pub fn validate(status: Place, spec: &Value, old: &Value, causes: &mut Causes) {
    conditions(status, spec, old, causes);
    counts(status, spec, old, causes);
    times(status, spec, old, causes);
    index_sets(status, spec, old, causes);
}

fn conditions(status: Place, spec: &Value, old: &Value, causes: &mut Causes) {
    let (is, was) = (|kind| holds(&status, kind), |kind| holds(old, kind));
    let mut refuse = |why: String| causes.add("FieldValueInvalid", status.field("conditions"), "Invalid value", &why);
    for (one, other) in [("Complete", "Failed"), ("Complete", FAILING), (MET, "Failed"), (MET, FAILING)] {
        if is(one) && is(other) && (one == MET || !was(one) || !was(other)) {
            refuse(format!("cannot set {one}=True and {other}=true conditions"));
        }
    }
    let failed_anew = !was("Failed") || status["failedIndexes"] != old["failedIndexes"];
    let complete_anew = !was("Complete") || !spec["successPolicy"].is_null();
    for (end, herald, anew) in [("Failed", FAILING, failed_anew), ("Complete", MET, complete_anew)] {
        if anew && is(end) && !is(herald) {
            refuse(format!("cannot set {end}=True condition without the {herald}=true condition"));
        }
    }
    for kind in ["Failed", "Complete", FAILING, MET].into_iter().filter(|kind| was(kind) && !is(kind)) {
        refuse(format!("cannot disable the terminal {kind}=True condition"));
    }
    if was("Complete") && !was(MET) && is(MET) {
        refuse(format!("cannot set {MET}=True for Job already has Complete=true conditions"));
    }
}

fn counts(status: Place, spec: &Value, old: &Value, causes: &mut Causes) {
    causes.none_negative(status, &["active", "succeeded", "failed", "ready", "terminating"]);
    let changed = |key: &str| status[key] != old[key];
    let finished_with = |key: &str| is_finished(&status) && (!is_finished(old) || changed(key));
    for key in ["active", "terminating"].into_iter().filter(|key| finished_with(key) && status[key].number() > 0) {
        causes.refuse(status.field(key), &format!("{key}>0 is invalid for finished job"));
    }
    if (changed("ready") || changed("active")) && status["ready"].as_i64() > Some(status["active"].number()) {
        causes.refuse(status.field("ready"), "cannot set more ready pods than active");
    }
    // Scaling an Indexed Job down forgets the successes of the indexes that go.
    let elastic = is_indexed(spec) && spec["completions"] == spec["parallelism"];
    for key in ["failed", "succeeded"].into_iter().filter(|key| *key == "failed" || !elastic) {
        if status[key].number() < old[key].number() {
            causes.invalid(status.field(key), status[key].number(), &format!("cannot decrease the {key} counter"));
        }
    }
    let (uncounted, mut seen) = (status.field("uncountedTerminatedPods"), HashSet::new());
    let lists = ["succeeded", "failed"].map(|key| uncounted.field(key));
    for uid in lists.iter().flat_map(|list| list.each()) {
        if uid.text().is_empty() {
            causes.refuse(uid, "must not be empty");
        } else if !seen.insert(uid.value) {
            causes.duplicate(uid, uid.text());
        }
    }
    if finished_with("uncountedTerminatedPods") && uncounted.entries().next().is_some() {
        causes.refuse(uncounted, "uncountedTerminatedPods needs to be empty for finished job");
    }
}

fn times(status: Place, spec: &Value, old: &Value, causes: &mut Causes) {
    let (start, end) = (status.field("startTime"), status.field("completionTime"));
    let (start_moved, end_moved) = (*start != old["startTime"], *end != old["completionTime"]);
    let (complete, suspended) = (holds(&status, "Complete"), spec["suspend"] == true);
    if end_moved || complete != holds(old, "Complete") {
        if complete && end.is_null() {
            causes.required(end, "completionTime is required for Complete jobs");
        } else if !complete && !end.is_null() {
            causes.refuse(end, "cannot set completionTime when there is no Complete=True condition");
        }
    }
    // Conforming times sort as text.
    if (start_moved || end_moved) && !end.is_null() && end.text() < start.text() {
        causes.refuse(end, "completionTime cannot be set before startTime");
    }
    if end_moved && !end.is_null() && !old["completionTime"].is_null() {
        causes.refuse(end, "completionTime cannot be mutated");
    }
    let never_had_to_start = suspended && spec["completions"] == 0;
    if is_finished(&status) && (start_moved || !is_finished(old)) && start.is_null() && !never_had_to_start {
        causes.required(start, "startTime is required for finished job");
    }
    let awake = |condition: &Value| condition["type"] == "Suspended" && condition["status"] == "False";
    let resuming = holds(old, "Suspended") && status["conditions"].items().iter().any(awake);
    if start_moved && !old["startTime"].is_null() && !suspended && !resuming {
        causes.required(start, "startTime cannot be removed for unsuspended job");
    }
}

fn index_sets(status: Place, spec: &Value, old: &Value, causes: &mut Causes) {
    let (completed, failed) = (status.field("completedIndexes"), status.field("failedIndexes"));
    let (completed_moved, failed_moved) = (*completed != old["completedIndexes"], *failed != old["failedIndexes"]);
    let per_index = !spec["backoffLimitPerIndex"].is_null();
    if completed_moved && !completed.is_null() && !is_indexed(spec) {
        causes.refuse(completed, "cannot set non-empty completedIndexes when non-indexed completion mode");
    }
    if failed_moved && !failed.is_null() && !per_index {
        causes.refuse(failed, "cannot set non-null failedIndexes when backoffLimitPerIndex is null");
    }
    let Some(completions) = spec["completions"].as_i64() else { return };
    for (set, checked) in [(completed, completed_moved), (failed, failed_moved && per_index)] {
        if checked {
            causes.spelled(set, |text| indexes::count(text, completions).map(drop));
        }
    }
    if completed_moved || failed_moved {
        causes.spelled(failed, |failed| indexes::disjoint(completed.text(), failed, completions));
    }
}
