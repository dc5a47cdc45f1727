//! Jobs. Unless `manualSelector` is set, a Job is given a selector and labels that match only its own pods.

use keelson_model::selector::selects;
use keelson_model::status::FieldErrors;
use keelson_model::time::Time;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::job_spec::{self, is_indexed};
use super::job_status;
use crate::columns::{Column, human_duration};
use crate::common::{self, FieldRef};
use crate::fields::ensure_struct;
use crate::rules::FieldChecks;
use crate::workloads::columns;
use crate::workloads::spec::scheduling::copy_node_affinity;
use crate::workloads::workload::{
    SELECTOR, Workload, is_new_generation, is_valid_selector, validate_selector_matches_template,
};
use crate::{Change, SelectableField};

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";
/// How many of [`GENERATED_LABELS`] a Job has if it was created before there were labels with a prefix.
const LEGACY_LABEL_COUNT: usize = 2;
/// The labels that a Job's pods are given, with the legacy ones first.
const GENERATED_LABELS: [GeneratedLabel; 4] = [
    GeneratedLabel { key: "controller-uid", source: "uid" },
    GeneratedLabel { key: "job-name", source: "name" },
    GeneratedLabel { key: UID_LABEL, source: "uid" },
    GeneratedLabel { key: "batch.kubernetes.io/job-name", source: "name" },
];

struct GeneratedLabel {
    key: &'static str,
    /// The field of the Job's metadata that gives the label's value.
    source: &'static str,
}

pub struct Job;

impl Workload for Job {
    const SPEC: &str = "batch.v1.JobSpec";
    const ORPHANS_BY_DEFAULT: bool = true;
    const CHECKS_NAMES_ON_UPDATE: bool = true;
    const ORPHAN_WARNING: Option<&str> = Some(
        "child pods are preserved by default when jobs are deleted; set propagationPolicy=Background to remove them or \
         set propagationPolicy=Orphan to suppress this warning",
    );

    fn set_defaults(object: &mut Value) {
        let spec = &mut object["spec"];
        job_spec::set_defaults(spec);
        if spec["parallelism"].is_null() {
            spec.set("parallelism", 1);
            spec.set_default("completions", 1);
        }
        spec.set_default("backoffLimit", if spec["backoffLimitPerIndex"].is_null() { 6 } else { i32::MAX });
        spec.set_default("completionMode", "NonIndexed");
        spec.set_default("suspend", false);
        spec.set_default("manualSelector", false);
        let replacement = if spec["podFailurePolicy"].is_null() {
            "TerminatingOrFailed"
        } else {
            "Failed"
        };
        spec.set_default("podReplacementPolicy", replacement);
        // A Job with no labels gets those of its pods, which are not all known until it has a selector.
        if !spec["selector"].is_null() {
            let labels = spec["template"]["metadata"]["labels"].clone();
            ensure_struct(object, "metadata").set_default("labels", labels);
        }
    }

    fn prepare(object: &mut Value, change: Change) {
        if change.old.is_some() || object["spec"]["manualSelector"] == true {
            return;
        }
        let had_template_labels = !object["spec"]["template"]["metadata"]["labels"].is_null();
        generate_selector(object);
        // Defaulting again copies the generated labels to the Job itself. If the name is not a valid label value,
        // upstream reports that for the Job's labels only when the client labelled the template.
        if had_template_labels || names::label_value(object["metadata"]["name"].text()).is_ok() {
            Self::set_defaults(object);
        }
    }

    fn validate(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
        let spec = object.field("spec");
        if !spec["selector"].is_null() && spec["manualSelector"] != true {
            validate_generated_selector(spec, &object["metadata"], old, errors);
        }
        job_spec::validate(spec, old.map(|old| &old["spec"]), errors);
        if spec["selector"].is_null() {
            errors.required(spec.field("selector"), "");
        }
        common::validate_label_selector(spec.field("selector"), errors);
        validate_selector_matches_template(spec, errors);
        if is_indexed(&spec) && spec["completions"].number() > 0 {
            // The pod with the highest index has the longest host name.
            let host = format!("{}-{}", object["metadata"]["name"].text(), spec["completions"].number() - 1);
            if names::dns_label(&host).is_err() {
                let detail = format!("will not able to create pod with invalid DNS label: {host:.300}");
                errors.invalid_string(object.field("metadata").field("name"), detail);
            }
        }
        if let Some(old) = old {
            validate_update(spec, old, errors);
        }
    }

    fn validate_status(object: FieldRef, old: &Value, errors: &mut FieldErrors) {
        job_status::validate(object.field("status"), &object["spec"], &old["status"], errors);
    }

    fn warn(object: FieldRef, old: Option<&Value>, warnings: &mut Vec<String>) {
        if old.is_none_or(|old| is_new_generation(&object, old)) {
            job_spec::warn(object.field("spec"), warnings);
        }
    }

    fn selectable_fields() -> Vec<SelectableField> {
        vec![SelectableField { name: "status.successful".into(), paths: vec!["status.succeeded".into()], absent: "0" }]
    }

    fn columns() -> Vec<Column> {
        let own_columns = [
            Column::new("Status", "How far it has come.", status_cell),
            Column::new("Completions", "The pods that have succeeded, of those needed.", completions_cell),
            Column::new("Duration", "How long it has run.", duration_cell),
        ];
        columns::table(own_columns, Self::TEMPLATE, Some(columns::selector("spec.selector")))
    }
}

fn generate_selector(job: &mut Value) {
    for GeneratedLabel { key, source } in GENERATED_LABELS {
        let value = job["metadata"][source].text().to_owned();
        if key == UID_LABEL {
            job["spec"]["selector"]["matchLabels"].set_default(key, value.clone());
        }
        job["spec"]["template"]["metadata"]["labels"].set_default(key, value);
    }
}

/// The template must have the generated labels, and the selector must match a pod that has only those.
fn validate_generated_selector(spec: FieldRef, metadata: &Value, old: Option<&Value>, errors: &mut FieldErrors) {
    let (legacy_labels, prefixed_labels) = GENERATED_LABELS.split_at(LEGACY_LABEL_COUNT);
    let predates_prefixes = old.is_some_and(|old| {
        let old_labels = &old["spec"]["template"]["metadata"]["labels"];
        prefixed_labels.iter().any(|label| old_labels[label.key].is_null())
    });
    let required_labels = if predates_prefixes { legacy_labels } else { &GENERATED_LABELS };
    let expected: Value = required_labels.iter().map(|label| (label.key, metadata[label.source].text())).collect();

    let labels = FieldRef::new(&spec.value["template"]["metadata"]["labels"], "spec.template.metadata.labels");
    for GeneratedLabel { key, .. } in required_labels {
        if labels[key] == expected[key] {
            continue;
        }
        let detail = format!("must be '{}'", expected[key].text());
        if labels[key].is_null() {
            errors.required(labels.key(key), detail);
        } else {
            errors.invalid(labels.key(key), labels.value.clone(), detail);
        }
    }
    let selector = spec.field("selector");
    if is_valid_selector(selector) && !selects(&selector, &expected) {
        errors.invalid_struct(selector, SELECTOR, "`selector` not auto-generated");
    }
}

fn validate_update(spec: FieldRef, old_job: &Value, errors: &mut FieldErrors) {
    let old = &old_job["spec"];
    let completions = spec.field("completions");
    if !is_indexed(&spec) {
        errors.immutable(completions, &completions, &old["completions"]);
    } else if !completions.is_null() && *completions != old["completions"] && *completions != spec["parallelism"] {
        errors.invalid_field(completions, "can only be modified in tandem with spec.parallelism");
    }
    errors.immutable_struct(spec.field("selector"), &old["selector"], SELECTOR);
    validate_template_update(spec, old_job, errors);
    errors.immutable(spec.field("completionMode"), &spec["completionMode"], &old["completionMode"]);
    errors.immutable_struct(spec.field("podFailurePolicy"), &old["podFailurePolicy"], "batch.v1.PodFailurePolicy");
    for key in ["backoffLimitPerIndex", "managedBy"] {
        errors.immutable(spec.field(key), &spec[key], &old[key]);
    }
    errors.immutable_struct(spec.field("successPolicy"), &old["successPolicy"], "batch.v1.SuccessPolicy");
}

/// The template is immutable, but for the scheduling fields and the metadata of a suspended Job that has never run.
/// A queueing controller uses those to decide where the Job goes.
fn validate_template_update(spec: FieldRef, old_job: &Value, errors: &mut FieldErrors) {
    let old = &old_job["spec"];
    let mut allowed = old["template"].clone();
    if old["suspend"] == true && old_job["status"]["startTime"].is_null() {
        let template = &spec["template"];
        copy_node_affinity(&mut allowed["spec"], &template["spec"]);
        for key in ["nodeSelector", "tolerations", "schedulingGates"] {
            allowed["spec"].set(key, template["spec"][key].clone());
        }
        for key in ["labels", "annotations"] {
            allowed["metadata"].set(key, template["metadata"][key].clone());
        }
    }
    errors.immutable_struct(spec.field("template"), &allowed, "core.v1.PodTemplateSpec");
}

/// The `Status` cell.
fn status_cell(job: &Value) -> &'static str {
    let is_true = |condition_type: &&str| {
        let condition = job["status"]["conditions"]
            .items()
            .iter()
            .find(|condition| condition["type"] == *condition_type);
        condition.is_some_and(|condition| condition["status"] == "True")
    };
    if let Some(outcome) = ["Complete", "Failed"].into_iter().find(is_true) {
        return outcome;
    }
    if job["metadata"].get("deletionTimestamp").is_some() {
        return "Terminating";
    }
    ["Suspended", "FailureTarget", "SuccessCriteriaMet"]
        .into_iter()
        .find(is_true)
        .unwrap_or("Running")
}

/// The `Duration` cell, which is empty until the Job starts.
fn duration_cell(job: &Value) -> String {
    let Some(start) = Time::parse(job["status"]["startTime"].text()) else { return String::new() };
    let end = Time::parse(job["status"]["completionTime"].text()).unwrap_or_else(Time::now);
    human_duration(end.seconds() - start.seconds())
}

/// The `Completions` cell. A Job with no `completions` is done once any one pod succeeds.
fn completions_cell(job: &Value) -> String {
    let succeeded = job["status"]["succeeded"].number();
    match (job["spec"]["completions"].as_i64(), job["spec"]["parallelism"].number()) {
        (Some(needed), _) => format!("{succeeded}/{needed}"),
        (None, parallelism @ 2..) => format!("{succeeded}/1 of {parallelism}"),
        (None, _) => format!("{succeeded}/1"),
    }
}
