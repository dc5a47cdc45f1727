//! Nodes, storage, devices and the other kinds that describe a cluster.

mod claim_spec;
mod resources;
mod service_account;

use std::sync::Arc;

pub use claim_spec::{claim_spec, fill_claim_spec};
pub use resources::{
    container_resource_name, is_extended_resource, is_huge_pages, is_native_resource, is_standard_quota_resource,
    may_overcommit, resource_amount, resource_name, round_resources,
};

use crate::Strategy;

pub(crate) fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    Some(match (api_version, plural) {
        ("v1", "serviceaccounts") => Arc::new(service_account::ServiceAccount),
        _ => return None,
    })
}
