//! Jobs and CronJobs: the workloads whose pods run to completion.

mod cron_job;
mod indexes;
mod job;
mod job_spec;
mod job_status;
mod schedule;

pub use cron_job::CronJob;
pub use job::Job;
