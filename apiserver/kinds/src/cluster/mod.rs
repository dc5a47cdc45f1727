//! Nodes, storage, devices and the other kinds that describe a cluster.

mod autoscaler;
mod devices;
mod event;
mod limit_range;
mod node;
pub(crate) mod node_labels;
mod priority_class;
mod quota;
mod resources;
mod runtime_class;
mod service_account;
mod signing_request;
mod steps;
mod storage;

use std::sync::Arc;

pub use devices::claim::validate_admin_access;
pub use priority_class::SYSTEM_PRIORITY_CLASSES;
pub(crate) use resources::{container_resource_name, may_overcommit, resource_amount, resource_name, round_resources};
pub use resources::{is_extended_resource, is_huge_pages};
pub(crate) use storage::claim_spec::{claim_spec, fill_claim_spec};

pub(crate) use steps::driver_name;

use crate::Strategy;

pub(crate) fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    Some(match (api_version, plural) {
        ("v1", "events") => Arc::new(event::Event::Core),
        ("v1", "limitranges") => Arc::new(limit_range::LimitRange),
        ("v1", "nodes") => Arc::new(node::Node),
        ("v1", "persistentvolumeclaims") => Arc::new(storage::claim::Claim),
        ("v1", "persistentvolumes") => Arc::new(storage::volume::Volume),
        ("v1", "resourcequotas") => Arc::new(quota::ResourceQuota),
        ("v1", "serviceaccounts") => Arc::new(service_account::ServiceAccount),
        ("autoscaling/v1", "horizontalpodautoscalers") => Arc::new(autoscaler::Autoscaler::V1),
        ("autoscaling/v2", "horizontalpodautoscalers") => Arc::new(autoscaler::Autoscaler::V2),
        ("certificates.k8s.io/v1", "certificatesigningrequests") => Arc::new(signing_request::SigningRequest),
        ("events.k8s.io/v1", "events") => Arc::new(event::Event::Newer),
        ("node.k8s.io/v1", "runtimeclasses") => Arc::new(runtime_class::RuntimeClass),
        ("resource.k8s.io/v1", "deviceclasses") => Arc::new(devices::class::Class),
        ("resource.k8s.io/v1", "resourceclaims") => Arc::new(devices::claim::Claim),
        ("resource.k8s.io/v1", "resourceclaimtemplates") => Arc::new(devices::claim::Template),
        ("resource.k8s.io/v1", "resourceslices") => Arc::new(devices::slice::Slice),
        ("scheduling.k8s.io/v1", "priorityclasses") => Arc::new(priority_class::PriorityClass),
        ("storage.k8s.io/v1", "csidrivers") => Arc::new(storage::csi::Driver),
        ("storage.k8s.io/v1", "csinodes") => Arc::new(storage::csi::Node),
        ("storage.k8s.io/v1", "csistoragecapacities") => Arc::new(storage::csi::Capacity),
        ("storage.k8s.io/v1", "storageclasses") => Arc::new(storage::class::StorageClass),
        ("storage.k8s.io/v1", "volumeattachments") => Arc::new(storage::attachment::Attachment),
        ("storage.k8s.io/v1", "volumeattributesclasses") => Arc::new(storage::class::AttributesClass),
        _ => return None,
    })
}

#[cfg(test)]
mod tests;
