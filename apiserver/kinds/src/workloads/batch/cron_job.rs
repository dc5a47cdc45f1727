//! CronJobs, which create a Job on a schedule.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::{job_spec, schedule};
use crate::columns::{Column, time_since};
use crate::common::FieldRef;
use crate::fields::{default_if_empty, ensure_struct};
use crate::rules::FieldChecks;
use crate::workloads::columns;
use crate::workloads::workload::{SELECTOR, Workload};

/// A Job's name may have 63 bytes, and the controller appends 11 to the CronJob's name to make one.
const MAX_NAME_BYTES: usize = 52;

pub struct CronJob;

impl Workload for CronJob {
    const SPEC: &str = "batch.v1.CronJobSpec";
    const TEMPLATE: &str = "spec.jobTemplate.spec.template";

    fn set_defaults(object: &mut Value) {
        let spec = &mut object["spec"];
        default_if_empty(spec, "concurrencyPolicy", "Allow");
        spec.set_default("suspend", false);
        spec.set_default("successfulJobsHistoryLimit", 3);
        spec.set_default("failedJobsHistoryLimit", 1);
        job_spec::set_defaults(ensure_struct(ensure_struct(spec, "jobTemplate"), "spec"));
    }

    fn validate(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
        let spec = object.field("spec");
        let old = old.map(|old| &old["spec"]);
        let schedule_field = spec.field("schedule");
        let zone = spec.field("timeZone");
        errors.require_valid(schedule_field, schedule::check_schedule);
        // A zone inside the schedule is tolerated only if the stored schedule has one too.
        if has_zone_in_schedule(&spec) && !old.is_some_and(has_zone_in_schedule) {
            errors.invalid_field(schedule_field, "cannot use TZ or CRON_TZ in schedule, use timeZone field instead");
        } else if has_zone_in_schedule(&spec) && !zone.is_null() {
            errors.invalid_field(schedule_field, "cannot use both timeZone field and TZ or CRON_TZ in schedule");
        }
        errors.check_non_negative(spec.field("startingDeadlineSeconds"));
        if old.is_none_or(|old| old["timeZone"] != *zone) {
            errors.check_if_set(zone, schedule::check_time_zone);
        }
        errors.require_one_of(spec.field("concurrencyPolicy"), &["Allow", "Forbid", "Replace"]);

        let template = spec.field("jobTemplate");
        let job = template.field("spec");
        job_spec::validate(job, old.map(|old| &old["jobTemplate"]["spec"]), errors);
        if let Some(selector) = job.field("selector").present() {
            errors.invalid_struct(selector, SELECTOR, "`selector` will be auto-generated");
        }
        if job["manualSelector"] == true {
            errors.unsupported(job.field("manualSelector"), true, &["nil", "false"]);
        }
        errors.check_non_negative_fields(spec, &["successfulJobsHistoryLimit", "failedJobsHistoryLimit"]);
        if old.is_none() && object["metadata"]["name"].text().len() > MAX_NAME_BYTES {
            errors.invalid_field(object.field("metadata").field("name"), "must be no more than 52 characters");
        }
    }

    fn warn(object: FieldRef, _old: Option<&Value>, warnings: &mut Vec<String>) {
        job_spec::warn(object.field("spec").field("jobTemplate").field("spec"), warnings);
        if has_zone_in_schedule(&object["spec"]) {
            warnings.push("cannot use TZ or CRON_TZ in spec.schedule, use timeZone instead".to_owned());
        }
    }

    fn columns() -> Vec<Column> {
        let suspend = |job: &Value| {
            if job["spec"]["suspend"] == true { "True" } else { "False" }
        };
        let last_schedule = |job: &Value| job["status"].get("lastScheduleTime").map_or("<none>".to_owned(), time_since);
        let own_columns = [
            Column::text("Schedule", "When it runs.", "spec.schedule", ""),
            Column::text("Timezone", "The time zone of the schedule.", "spec.timeZone", "<none>"),
            Column::new("Suspend", "Whether it is paused.", suspend).of_type("boolean"),
            Column::new("Active", "How many of its Jobs are running.", |job| job["status"]["active"].items().len())
                .of_type("integer"),
            Column::new("Last Schedule", "The time since it last made a Job.", last_schedule),
        ];
        columns::table(own_columns, Self::TEMPLATE, Some(columns::selector("spec.jobTemplate.spec.selector")))
    }
}

fn has_zone_in_schedule(spec: &Value) -> bool {
    spec["schedule"].text().contains("TZ")
}
