//! The part that this crate takes in each write of a Service.

use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::IpNet;
use keelson_kinds::Kind;
use keelson_kinds::network::family;
use keelson_kinds::network::service::init_ip_families;
use keelson_model::status::{FieldErrors, Result, Status};
use keelson_registry::{Attempt, CommitHook, HookFuture};
use serde_json::Value;
use tokio::sync::Mutex;

use super::{cluster_ips, node_ports};

pub struct Allocator {
    /// From the flags: they say which families the cluster has, and the first is its primary one.
    pub ranges: Vec<IpNet>,
    pub ports: RangeInclusive<u16>,
    /// Writers of the node ports' one key take turns, since all but one would lose the race. Safety is the store's.
    pub turn: Arc<Mutex<()>>,
}

/// One attempt at a write, as allocation sees it.
pub struct Job<'a> {
    pub allocator: &'a Allocator,
    pub attempt: &'a Attempt<'a>,
    /// The stored `spec`, or null.
    pub old: &'a Value,
    /// The object will not be stored, so it gets placeholders and claims nothing.
    pub pretend: bool,
}

impl Allocator {
    pub fn new(ranges: Vec<IpNet>, ports: RangeInclusive<u16>) -> Self {
        Self { ranges, ports, turn: Arc::default() }
    }

    async fn allocate(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
        let stored = attempt.old.unwrap_or(&Value::Null);
        let mut job = Job { allocator: self, attempt, old: &stored["spec"], pretend: attempt.caller.dry_run };
        if object.is_null() {
            cluster_ips::release(&job, &Value::Null).await?;
            return node_ports::settle(&job, &mut Value::Null).await;
        }
        // An update that removes the last finalizer is followed by the removal, which releases what was stored.
        job.pretend |=
            !stored["metadata"]["deletionTimestamp"].is_null() && object["metadata"].get("finalizers").is_none();
        let spec = &mut object["spec"];
        let mut errors = FieldErrors::default();
        let served: Vec<_> = self.ranges.iter().map(|range| family(range.addr())).collect();
        init_ip_families(spec, attempt.old.map(|old| &old["spec"]), &served, &mut errors);
        errors.finish(attempt.resource.by_kind(attempt.name))?;
        cluster_ips::claim(&job, spec).await?;
        cluster_ips::release(&job, spec).await?;
        node_ports::settle(&job, spec).await
    }
}

impl CommitHook for Allocator {
    fn handles(&self, kind: &Kind) -> bool {
        kind.names.plural == "services" && kind.group().is_empty()
    }

    fn plan<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> HookFuture<'a> {
        Box::pin(async move {
            if attempt.subresource == "status" && !object.is_null() {
                return Ok(());
            }
            self.allocate(attempt, object).await
        })
    }
}

impl Job<'_> {
    pub fn invalid(&self, field: &str, value: impl Into<Value>, why: &str) -> Status {
        let mut errors = FieldErrors::default();
        errors.invalid(field, value, why);
        errors.into_status(self.attempt.resource.by_kind(self.attempt.name))
    }
}

/// How upstream reports a range that is full.
pub fn internal(why: &str) -> Status {
    let details = serde_json::json!({"causes": [{"message": why}]});
    Status { details, ..Status::internal(format!("Internal error occurred: {why}")) }
}
