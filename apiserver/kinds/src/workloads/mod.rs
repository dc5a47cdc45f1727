//! Pods, and the kinds that run them.

mod apps;
mod batch;
mod budget;
mod columns;
mod pod;
mod spec;
mod template;
mod workload;

use std::sync::Arc;

pub use spec::CONTAINER_LISTS;
pub use spec::amounts::{Amounts, pod_limits, pod_requests, qos_class};
pub(crate) use spec::defaults::fill_volume_sources;
pub(crate) use spec::resources::overhead;
pub(crate) use spec::scheduling::{node_selector, tolerations};
pub use spec::security::allow_privileged;
pub(crate) use spec::volumes::{iscsi, template_metadata, volume_source};
use workload::Served;

use crate::Strategy;

pub(crate) fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    Some(match (api_version, plural) {
        ("v1", "pods") => Arc::new(pod::Pod),
        ("v1", "podtemplates") => Arc::new(template::PodTemplate),
        ("v1", "replicationcontrollers") => Arc::new(Served(apps::ReplicationController)),
        ("apps/v1", "controllerrevisions") => Arc::new(apps::ControllerRevision),
        ("apps/v1", "daemonsets") => Arc::new(Served(apps::DaemonSet)),
        ("apps/v1", "deployments") => Arc::new(Served(apps::Deployment)),
        ("apps/v1", "replicasets") => Arc::new(Served(apps::ReplicaSet)),
        ("apps/v1", "statefulsets") => Arc::new(Served(apps::StatefulSet)),
        ("batch/v1", "cronjobs") => Arc::new(Served(batch::CronJob)),
        ("batch/v1", "jobs") => Arc::new(Served(batch::Job)),
        ("policy/v1", "poddisruptionbudgets") => Arc::new(budget::PodDisruptionBudget),
        _ => return None,
    })
}

#[cfg(test)]
mod tests;
