//! Nodes, storage, devices, and the other kinds that describe a cluster or set its policies: quotas, limits,
//! priorities, autoscalers, events, service accounts and certificate signing requests.

mod autoscaler;
mod devices;
mod event;
mod limit_range;
mod node;
pub(crate) mod node_labels;
mod pem;
mod priority_class;
mod quota;
mod resources;
mod runtime_class;
mod service_account;
mod shared;
mod signing_request;
mod storage;

use std::sync::Arc;

use crate::Strategy;
pub use devices::claim::validate_admin_access;
pub use priority_class::{SYSTEM_PRIORITY_CLASSES, SystemPriorityClass};
pub use resources::{is_extended_resource, is_huge_pages};
pub(crate) use resources::{
    may_overcommit, round_resources, validate_container_resource_name, validate_resource_name,
    validate_resource_quantity,
};
pub(crate) use shared::validate_driver_name;
pub(crate) use storage::claim_spec::{set_claim_spec_defaults, validate_claim_spec};

pub(crate) fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    Some(match (api_version, plural) {
        ("v1", "events") => Arc::new(event::Event::Core),
        ("v1", "limitranges") => Arc::new(limit_range::LimitRange),
        ("v1", "nodes") => Arc::new(node::Node),
        ("v1", "persistentvolumeclaims") => Arc::new(storage::claim::PersistentVolumeClaim),
        ("v1", "persistentvolumes") => Arc::new(storage::volume::PersistentVolume),
        ("v1", "resourcequotas") => Arc::new(quota::ResourceQuota),
        ("v1", "serviceaccounts") => Arc::new(service_account::ServiceAccount),
        ("autoscaling/v1", "horizontalpodautoscalers") => Arc::new(autoscaler::Autoscaler::V1),
        ("autoscaling/v2", "horizontalpodautoscalers") => Arc::new(autoscaler::Autoscaler::V2),
        ("certificates.k8s.io/v1", "certificatesigningrequests") => {
            Arc::new(signing_request::CertificateSigningRequest)
        }
        ("events.k8s.io/v1", "events") => Arc::new(event::Event::EventsGroup),
        ("node.k8s.io/v1", "runtimeclasses") => Arc::new(runtime_class::RuntimeClass),
        ("resource.k8s.io/v1", "deviceclasses") => Arc::new(devices::class::DeviceClass),
        ("resource.k8s.io/v1", "resourceclaims") => Arc::new(devices::claim::ResourceClaim),
        ("resource.k8s.io/v1", "resourceclaimtemplates") => Arc::new(devices::claim::ResourceClaimTemplate),
        ("resource.k8s.io/v1", "resourceslices") => Arc::new(devices::slice::ResourceSlice),
        ("scheduling.k8s.io/v1", "priorityclasses") => Arc::new(priority_class::PriorityClass),
        ("storage.k8s.io/v1", "csidrivers") => Arc::new(storage::csi::CsiDriver),
        ("storage.k8s.io/v1", "csinodes") => Arc::new(storage::csi::CsiNode),
        ("storage.k8s.io/v1", "csistoragecapacities") => Arc::new(storage::csi::CsiStorageCapacity),
        ("storage.k8s.io/v1", "storageclasses") => Arc::new(storage::class::StorageClass),
        ("storage.k8s.io/v1", "volumeattachments") => Arc::new(storage::attachment::VolumeAttachment),
        ("storage.k8s.io/v1", "volumeattributesclasses") => Arc::new(storage::class::VolumeAttributesClass),
        _ => return None,
    })
}

#[cfg(test)]
mod tests;
