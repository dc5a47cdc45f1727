//! CronJobs, which make a Job on a schedule.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::{job_spec, schedule};
use crate::columns::{Column, time_since};
use crate::common::FieldRef;
use crate::rules::{Rules, or_text, section};
use crate::workloads::columns;
use crate::workloads::workload::{SELECTOR, Workload};

/// Leaves room in a Job's name for the time that the controller adds.
const MAX_NAME_BYTES: usize = 52;

pub struct CronJob;

impl Workload for CronJob {
    const SPEC: &str = "batch.v1.CronJobSpec";
    const TEMPLATE: &str = "spec.jobTemplate.spec.template";

    fn fill(object: &mut Value) {
        let spec = &mut object["spec"];
        or_text(spec, "concurrencyPolicy", "Allow");
        spec.set_default("suspend", false);
        spec.set_default("successfulJobsHistoryLimit", 3);
        spec.set_default("failedJobsHistoryLimit", 1);
        job_spec::fill(section(section(spec, "jobTemplate"), "spec"));
    }

    fn check_spec(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
        let (spec, old) = (object.field("spec"), old.map(|old| &old["spec"]));

        let when = spec.field("schedule");
        let zone = spec.field("timeZone");
        errors.need_spelled(when, schedule::schedule);
        if names_zone(&spec) && !old.is_some_and(names_zone) {
            errors.refuse(when, "cannot use TZ or CRON_TZ in schedule, use timeZone field instead");
        } else if names_zone(&spec) && !zone.is_null() {
            errors.refuse(when, "cannot use both timeZone field and TZ or CRON_TZ in schedule");
        }
        errors.none_negative(spec, &["startingDeadlineSeconds"]);
        if old.is_none_or(|old| old["timeZone"] != *zone) {
            errors.spelled_if_set(zone, schedule::time_zone);
        }
        errors.need_choice(spec.field("concurrencyPolicy"), &["Allow", "Forbid", "Replace"]);

        let template = spec.field("jobTemplate");
        let job = template.field("spec");
        job_spec::validate(job, old.map(|old| &old["jobTemplate"]["spec"]), errors);
        if let Some(selector) = job.field("selector").present() {
            errors.refuse_typed(selector, SELECTOR, "`selector` will be auto-generated");
        }
        if job["manualSelector"] == true {
            errors.unsupported(job.field("manualSelector"), true, &["nil", "false"]);
        }
        errors.none_negative(spec, &["successfulJobsHistoryLimit", "failedJobsHistoryLimit"]);
        if old.is_none() && object["metadata"]["name"].text().len() > MAX_NAME_BYTES {
            errors.refuse(object.field("metadata").field("name"), "must be no more than 52 characters");
        }
    }

    fn warn(object: FieldRef, _old: Option<&Value>, warnings: &mut Vec<String>) {
        job_spec::warn(object.field("spec").field("jobTemplate").field("spec"), warnings);
        if names_zone(&object["spec"]) {
            warnings.push("cannot use TZ or CRON_TZ in spec.schedule, use timeZone instead".to_owned());
        }
    }

    fn columns() -> Vec<Column> {
        let suspend = |job: &Value| {
            if job["spec"]["suspend"] == true { "True" } else { "False" }
        };
        let last = |job: &Value| job["status"].get("lastScheduleTime").map_or("<none>".to_owned(), time_since);
        let own = [
            Column::text("Schedule", "When it runs.", "spec.schedule", ""),
            Column::text("Timezone", "The time zone of the schedule.", "spec.timeZone", "<none>"),
            Column::new("Suspend", "Whether it is paused.", suspend).of_type("boolean"),
            Column::new("Active", "How many of its Jobs are running.", |job| job["status"]["active"].items().len())
                .of_type("integer"),
            Column::new("Last Schedule", "The time since it last made a Job.", last),
        ];
        columns::around(own, Self::TEMPLATE, columns::selector("spec.jobTemplate.spec.selector"))
    }
}

fn names_zone(spec: &Value) -> bool {
    spec["schedule"].text().contains("TZ")
}
