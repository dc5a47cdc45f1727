//! Pods, the kinds that create pods from a template, and PodDisruptionBudgets.
//!
//! `spec` has the rules for a `PodSpec`, which all of them share. `workload` turns a kind with a template into a
//! [`Strategy`].

mod apps;
mod batch;
mod budget;
mod columns;
mod pod;
mod spec;
mod template;
mod workload;

use std::sync::Arc;

use crate::Strategy;
pub use spec::CONTAINER_LISTS;
pub use spec::amounts::{Amounts, pod_limits, pod_requests, qos_class};
pub(crate) use spec::defaults::set_volume_source_defaults;
pub(crate) use spec::resources::validate_overhead;
pub(crate) use spec::scheduling::{validate_node_selector, validate_tolerations};
pub use spec::security::allow_privileged;
pub(crate) use spec::volume_sources::{validate_claim_template_metadata, validate_iscsi, validate_volume_source};
use workload::WorkloadStrategy;

pub(crate) fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    Some(match (api_version, plural) {
        ("v1", "pods") => Arc::new(pod::Pod),
        ("v1", "podtemplates") => Arc::new(template::PodTemplate),
        ("v1", "replicationcontrollers") => Arc::new(WorkloadStrategy(apps::ReplicationController)),
        ("apps/v1", "controllerrevisions") => Arc::new(apps::ControllerRevision),
        ("apps/v1", "daemonsets") => Arc::new(WorkloadStrategy(apps::DaemonSet)),
        ("apps/v1", "deployments") => Arc::new(WorkloadStrategy(apps::Deployment)),
        ("apps/v1", "replicasets") => Arc::new(WorkloadStrategy(apps::ReplicaSet)),
        ("apps/v1", "statefulsets") => Arc::new(WorkloadStrategy(apps::StatefulSet)),
        ("batch/v1", "cronjobs") => Arc::new(WorkloadStrategy(batch::CronJob)),
        ("batch/v1", "jobs") => Arc::new(WorkloadStrategy(batch::Job)),
        ("policy/v1", "poddisruptionbudgets") => Arc::new(budget::PodDisruptionBudget),
        _ => return None,
    })
}

#[cfg(test)]
mod tests;
