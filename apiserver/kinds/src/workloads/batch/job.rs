//! Jobs. Unless one asks to choose its own selector, it is given one that takes only its own pods.

use keelson_model::selector::selects;
use keelson_model::status::FieldErrors;
use keelson_model::time::Time;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::job_spec::{self, is_indexed};
use super::job_status;
use crate::columns::{Column, duration};
use crate::common::{self, FieldRef};
use crate::rules::{Rules, section};
use crate::workloads::columns;
use crate::workloads::spec::scheduling::take_node_affinity;
use crate::workloads::workload::{SELECTOR, Workload, is_new_generation, is_well_formed, selects_own_pods};
use crate::{Change, SelectableField};

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";
/// Each label that a Job's pods get, and the field of its metadata that gives the value. The first two are older.
const LABELS: [(&str, &str); 4] =
    [("controller-uid", "uid"), ("job-name", "name"), (UID_LABEL, "uid"), ("batch.kubernetes.io/job-name", "name")];

pub struct Job;

impl Workload for Job {
    const SPEC: &str = "batch.v1.JobSpec";
    const ORPHANS: bool = true;
    const CHECKS_NAMES_ON_UPDATE: bool = true;
    const ORPHAN_WARNING: Option<&str> = Some(
        "child pods are preserved by default when jobs are deleted; set propagationPolicy=Background to remove them or \
         set propagationPolicy=Orphan to suppress this warning",
    );

    fn fill(object: &mut Value) {
        let spec = &mut object["spec"];
        job_spec::fill(spec);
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
        // A Job with no labels gets its pods', which are not all known until it has a selector.
        if !spec["selector"].is_null() {
            let labels = spec["template"]["metadata"]["labels"].clone();
            section(object, "metadata").set_default("labels", labels);
        }
    }

    fn prepare(object: &mut Value, change: Change) {
        if change.old.is_none() && object["spec"]["manualSelector"] != true {
            let labelled = !object["spec"]["template"]["metadata"]["labels"].is_null();
            for (label, source) in LABELS {
                let value = object["metadata"][source].text().to_owned();
                if label == UID_LABEL {
                    object["spec"]["selector"]["matchLabels"].set_default(label, value.clone());
                }
                object["spec"]["template"]["metadata"]["labels"].set_default(label, value);
            }
            // A name that no label can hold is refused where the writer gave labels, and in the template.
            if labelled || names::label_value(object["metadata"]["name"].text()).is_ok() {
                Self::fill(object);
            }
        }
    }

    fn check_spec(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
        let spec = object.field("spec");
        if !spec["selector"].is_null() && spec["manualSelector"] != true {
            generated_selector(spec, &object["metadata"], old, errors);
        }
        job_spec::validate(spec, old.map(|old| &old["spec"]), errors);
        if spec["selector"].is_null() {
            errors.required(spec.field("selector"), "");
        }
        common::label_selector(spec.field("selector"), errors);
        selects_own_pods(spec, errors);
        if is_indexed(&spec) && spec["completions"].number() > 0 {
            let host = format!("{}-{}", object["metadata"]["name"].text(), spec["completions"].number() - 1);
            if names::dns_label(&host).is_err() {
                let why = format!("will not able to create pod with invalid DNS label: {host:.300}");
                errors.refuse_text(object.field("metadata").field("name"), &why);
            }
        }
        if let Some(old) = old {
            check_change(spec, old, errors);
        }
    }

    fn check_status(object: FieldRef, old: &Value, errors: &mut FieldErrors) {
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
        let own = [
            Column::new("Status", "How far it has come.", stage),
            Column::new("Completions", "The pods that have succeeded, of those needed.", completions),
            Column::new("Duration", "How long it has run.", |job| {
                let time = |key: &str| Time::parse(job["status"][key].text());
                let end = time("completionTime").unwrap_or_else(Time::now);
                time("startTime").map(|start| duration(end.seconds() - start.seconds())).unwrap_or_default()
            }),
        ];
        columns::around(own, Self::TEMPLATE, columns::selector("spec.selector"))
    }
}

fn generated_selector(spec: FieldRef, metadata: &Value, old: Option<&Value>, errors: &mut FieldErrors) {
    let predates_prefixes = old.is_some_and(|old| {
        LABELS[2..]
            .iter()
            .any(|(label, _)| old["spec"]["template"]["metadata"]["labels"][label].is_null())
    });
    let wanted = &LABELS[..if predates_prefixes { 2 } else { 4 }];
    let expected: Value = wanted.iter().map(|(label, source)| (*label, metadata[source].text())).collect();
    let labels = FieldRef::new(&spec.value["template"]["metadata"]["labels"], "spec.template.metadata.labels");
    for (key, _) in wanted.iter().filter(|(key, _)| labels[key] != expected[key]) {
        let why = format!("must be '{}'", expected[key].text());
        if labels[key].is_null() {
            errors.required(labels.key(key), why);
        } else {
            errors.invalid(labels.key(key), labels.value.clone(), why);
        }
    }
    let selector = spec.field("selector");
    if is_well_formed(selector) && !selects(&selector, &expected) {
        errors.refuse_typed(selector, SELECTOR, "`selector` not auto-generated");
    }
}

fn check_change(spec: FieldRef, old_job: &Value, errors: &mut FieldErrors) {
    let old = &old_job["spec"];
    let completions = spec.field("completions");
    if !is_indexed(&spec) {
        errors.immutable(completions, &completions, &old["completions"]);
    } else if !completions.is_null() && *completions != old["completions"] && *completions != spec["parallelism"] {
        errors.refuse(completions, "can only be modified in tandem with spec.parallelism");
    }
    errors.immutable_typed(spec.field("selector"), &old["selector"], SELECTOR);
    check_template_change(spec, old_job, errors);
    errors.immutable(spec.field("completionMode"), &spec["completionMode"], &old["completionMode"]);
    errors.immutable_typed(spec.field("podFailurePolicy"), &old["podFailurePolicy"], "batch.v1.PodFailurePolicy");
    for key in ["backoffLimitPerIndex", "managedBy"] {
        errors.immutable(spec.field(key), &spec[key], &old[key]);
    }
    errors.immutable_typed(spec.field("successPolicy"), &old["successPolicy"], "batch.v1.SuccessPolicy");
}

fn check_template_change(spec: FieldRef, old_job: &Value, errors: &mut FieldErrors) {
    let old = &old_job["spec"];
    // A queue may still steer a Job that has never run.
    let mut allowed = old["template"].clone();
    if old["suspend"] == true && old_job["status"]["startTime"].is_null() {
        let template = &spec["template"];
        take_node_affinity(&mut allowed["spec"], &template["spec"]);
        for key in ["nodeSelector", "tolerations", "schedulingGates"] {
            allowed["spec"].set(key, template["spec"][key].clone());
        }
        for key in ["labels", "annotations"] {
            allowed["metadata"].set(key, template["metadata"][key].clone());
        }
    }
    errors.immutable_typed(spec.field("template"), &allowed, "core.v1.PodTemplateSpec");
}

fn stage(job: &Value) -> &'static str {
    let reached = |stage: &&str| {
        let condition = job["status"]["conditions"].items().iter().find(|condition| condition["type"] == *stage);
        condition.is_some_and(|condition| condition["status"] == "True")
    };
    let first = |stages: &[&'static str]| stages.iter().copied().find(reached);
    first(&["Complete", "Failed"])
        .or(job["metadata"].get("deletionTimestamp").map(|_| "Terminating"))
        .or(first(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]))
        .unwrap_or("Running")
}

fn completions(job: &Value) -> String {
    let succeeded = job["status"]["succeeded"].number();
    match (job["spec"]["completions"].as_i64(), job["spec"]["parallelism"].number()) {
        (Some(needed), _) => format!("{succeeded}/{needed}"),
        (None, parallelism @ 2..) => format!("{succeeded}/1 of {parallelism}"),
        (None, _) => format!("{succeeded}/1"),
    }
}
