//! The commit hook that gives a Service its cluster IPs and node ports, and takes them back.

use std::ops::RangeInclusive;
use std::sync::Arc;

use keelson_kinds::Kind;
use keelson_kinds::network::family;
use keelson_kinds::network::service::init_ip_families;
use keelson_model::status::{FieldErrors, Result, Status};
use keelson_registry::{Attempt, CommitHook, HookFuture};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::flags::ClusterIpRanges;
use super::{cluster_ips, node_ports};

pub(super) struct Allocator {
    /// From the flags. They say which IP families the cluster has.
    pub ranges: ClusterIpRanges,
    pub node_port_range: RangeInclusive<u16>,
    /// All node ports are recorded in one key. Its writers take turns, since all but one would lose the race. This only
    /// saves attempts: it is the store's compare-and-swap that keeps two Services from sharing a port.
    pub node_port_lock: Arc<Mutex<()>>,
}

/// The allocation for one attempt at a write of a Service.
pub(super) struct Allocation<'a> {
    pub allocator: &'a Allocator,
    pub attempt: &'a Attempt<'a>,
    /// The `spec` of the stored Service, or null for a create.
    pub old_spec: &'a Value,
    /// Set if the Service will not be stored. It then gets placeholders, and claims and releases nothing.
    pub is_simulated: bool,
}

impl CommitHook for Allocator {
    fn handles(&self, kind: &Kind) -> bool {
        kind.names.plural == "services" && kind.group().is_empty()
    }

    fn plan<'a>(&'a self, attempt: &'a Attempt<'a>, service: &'a mut Value) -> HookFuture<'a> {
        Box::pin(async move {
            if service.is_null() {
                self.release_all(attempt).await
            } else if attempt.subresource == "status" {
                Ok(())
            } else {
                self.allocate(attempt, service).await
            }
        })
    }
}

impl Allocator {
    pub fn new(ranges: ClusterIpRanges, node_port_range: RangeInclusive<u16>) -> Self {
        Self { ranges, node_port_range, node_port_lock: Arc::default() }
    }

    async fn allocate(&self, attempt: &Attempt<'_>, service: &mut Value) -> Result<()> {
        let mut allocation = Allocation::new(self, attempt);
        // An update that takes away the last finalizer is followed by the removal, which releases what was stored.
        let is_being_deleted = attempt.old.is_some_and(|old| !old["metadata"]["deletionTimestamp"].is_null());
        if is_being_deleted && service["metadata"].get("finalizers").is_none() {
            allocation.is_simulated = true;
        }

        let spec = &mut service["spec"];
        let mut errors = FieldErrors::default();
        let families: Vec<_> = self.ranges.iter().map(|range| family(range.addr())).collect();
        init_ip_families(spec, attempt.old.map(|old| &old["spec"]), &families, &mut errors);
        errors.finish(attempt.resource.by_kind(attempt.name))?;

        cluster_ips::claim(&allocation, spec).await?;
        cluster_ips::release(&allocation, spec).await?;
        node_ports::claim_and_release(&allocation, spec).await
    }

    /// A null `spec` holds nothing, so everything that the stored Service holds is released.
    async fn release_all(&self, attempt: &Attempt<'_>) -> Result<()> {
        let allocation = Allocation::new(self, attempt);
        cluster_ips::release(&allocation, &Value::Null).await?;
        node_ports::claim_and_release(&allocation, &mut Value::Null).await
    }
}

impl<'a> Allocation<'a> {
    fn new(allocator: &'a Allocator, attempt: &'a Attempt<'a>) -> Self {
        let old_spec = attempt.old.map_or(&Value::Null, |old| &old["spec"]);
        Self { allocator, attempt, old_spec, is_simulated: attempt.caller.dry_run }
    }

    pub fn is_create(&self) -> bool {
        self.old_spec.is_null()
    }

    /// The error for a Service that asks for something which it cannot have.
    pub fn invalid(&self, field: &str, value: impl Into<Value>, reason: &str) -> Status {
        let mut errors = FieldErrors::default();
        errors.invalid(field, value, reason);
        errors.into_status(self.attempt.resource.by_kind(self.attempt.name))
    }
}

/// The form in which kube-apiserver reports a range that is full, and some other failures to allocate.
pub(super) fn internal_error(cause: &str) -> Status {
    let details = json!({"causes": [{"message": cause}]});
    Status { details, ..Status::internal(format!("Internal error occurred: {cause}")) }
}
