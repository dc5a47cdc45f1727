//! Claims and releases the node ports of Services, and the ports of load balancers' health checks.
//!
//! A port belongs to one Service, for every protocol. The ports in use are recorded in one bitmap, which is written in
//! the Service's transaction on the condition that it has not changed since it was read.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use keelson_kinds::network::service::{allocates_node_ports, has_node_ports, needs_health_check_node_port};
use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use serde_json::Value;

use super::allocator::{Allocation, internal_error};
use super::port_bitmap::{PortBitmap, StoredBitmap};
use super::stored::SERVICES;

/// A writer may hold the lock through a slow webhook. After this long the next one goes ahead, and the store decides.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// The first port that a dry run is given, which is outside the default range.
const FIRST_PLACEHOLDER: i64 = 32769;
const HEALTH_CHECK_FIELD: &str = "healthCheckNodePort";

/// Why a Service cannot have the port that it asks for.
#[derive(Debug, thiserror::Error)]
enum ClaimError {
    #[error("provided port is already allocated")]
    Taken,
    #[error("provided port is not in the valid range. The range of valid ports is {range}")]
    OutOfRange { range: String },
}

/// One attempt's changes to the bitmap.
struct PortClaims<'a> {
    allocation: &'a Allocation<'a>,
    bitmap: PortBitmap,
    /// The ports that the Service names itself. A free choice must not take one before its own turn comes.
    requested: BTreeSet<i64>,
    /// The highest port claimed so far, from which placeholders count on.
    highest: Option<i64>,
}

/// Claims the ports that `spec` newly asks for or needs, and releases those that it no longer holds.
pub(super) async fn claim_and_release(allocation: &Allocation<'_>, spec: &mut Value) -> Result<()> {
    let Allocation { allocator, attempt, old_spec, is_simulated } = *allocation;
    let lacks_port = allocates_node_ports(spec) && spec["ports"].items().iter().any(|port| port["nodePort"].is_null());
    let gains_health_check = needs_health_check_node_port(spec) && !needs_health_check_node_port(old_spec);
    let holds_same_ports = held_by(spec).eq(held_by(old_spec)) && node_ports(spec).eq(node_ports(old_spec));
    if !lacks_port && !gains_health_check && holds_same_ports {
        return check_no_duplicates(allocation, spec);
    }

    if !is_simulated {
        let lock = Arc::clone(&allocator.node_port_lock).lock_owned();
        attempt.batch.hold(tokio::time::timeout(LOCK_TIMEOUT, lock).await);
    }
    let services = SERVICES.of(attempt.catalog())?;
    let stored = StoredBitmap::read(&services, &allocator.node_port_range).await?;
    let requested = held_by(spec).collect();
    let mut claims = PortClaims { allocation, bitmap: stored.bitmap.clone(), requested, highest: None };

    if has_node_ports(spec) {
        claims.claim_node_ports(spec)?;
        check_no_duplicates(allocation, spec)?;
    }
    if gains_health_check {
        claims.claim_health_check_port(spec)?;
    }
    let kept: BTreeSet<_> = held_by(spec).collect();
    for port in held_by(old_spec).filter(|port| !kept.contains(port)) {
        claims.bitmap.remove(port);
    }

    if !is_simulated && claims.bitmap != stored.bitmap {
        attempt.batch.put_raw(&services.storage, stored.key, stored.revision, claims.bitmap.encode());
    }
    Ok(())
}

/// All the ports that a Service with this `spec` holds.
pub(super) fn held_by(spec: &Value) -> impl Iterator<Item = i64> {
    let health_check_port = if needs_health_check_node_port(spec) {
        spec[HEALTH_CHECK_FIELD].as_i64()
    } else {
        None
    };
    node_ports(spec).chain(health_check_port)
}

/// The node ports in `spec.ports`, if the Service's type has any.
fn node_ports(spec: &Value) -> impl Iterator<Item = i64> {
    let ports = if has_node_ports(spec) { spec["ports"].items() } else { &[] };
    ports.iter().filter_map(|port| port["nodePort"].as_i64())
}

/// On an update, kube-apiserver refuses a repeated node port before validation can, and therefore with another code.
fn check_no_duplicates(allocation: &Allocation, spec: &Value) -> Result<()> {
    if allocation.is_create() || !has_node_ports(spec) {
        return Ok(());
    }
    let mut seen = BTreeSet::new();
    for port in spec["ports"].items() {
        let protocol = port["protocol"].text();
        if let Some(node_port) = port["nodePort"].as_i64()
            && !seen.insert((protocol, node_port))
        {
            return Err(Status::internal(format!("duplicate nodePort: {{{protocol:.20} {node_port}}}")));
        }
    }
    Ok(())
}

impl PortClaims<'_> {
    /// Claims the node port of each entry in `spec.ports`, and chooses one for those that need it.
    fn claim_node_ports(&mut self, spec: &mut Value) -> Result<()> {
        let chooses_ports = allocates_node_ports(spec);
        let ports = spec.get_mut("ports").map_or(&mut [][..], ValueExt::items_mut);
        // For each value of `port`, the first node port that an entry with that value asks for.
        let mut requested_by_number = HashMap::new();
        for port in &*ports {
            if let Some(node_port) = port["nodePort"].as_i64() {
                requested_by_number.entry(port["port"].number()).or_insert(node_port);
            }
        }

        // For each value of `port`, the first node port that an entry with that value has been given.
        let mut claimed_by_number = HashMap::new();
        let mut held: BTreeSet<_> = node_ports(self.allocation.old_spec).collect();
        for (index, port) in ports.iter_mut().enumerate() {
            if !chooses_ports && port["nodePort"].is_null() {
                continue;
            }
            let number = port["port"].number();
            let requested = port["nodePort"].as_i64();
            let node_port = if self.allocation.is_create() {
                // In a new Service, entries with the same `port` share a node port, as DNS over TCP and UDP does.
                let shared = claimed_by_number.get(&number).copied();
                match requested.or(shared).or(requested_by_number.get(&number).copied()) {
                    Some(node_port) if Some(node_port) == shared => node_port,
                    Some(node_port) => self.claim_for_entry(index, node_port)?,
                    None => self.claim_any()?,
                }
            } else {
                match requested {
                    Some(node_port) if held.insert(node_port) => self.claim_for_entry(index, node_port)?,
                    Some(already_held) => already_held,
                    None => self.claim_any()?,
                }
            };
            claimed_by_number.entry(number).or_insert(node_port);
            port.set("nodePort", node_port);
        }
        Ok(())
    }

    fn claim_health_check_port(&mut self, spec: &mut Value) -> Result<()> {
        let Some(port) = spec[HEALTH_CHECK_FIELD].as_i64() else {
            spec.set(HEALTH_CHECK_FIELD, self.claim_any()?);
            return Ok(());
        };
        self.claim(port).map_err(|error| {
            internal_error(&format!("failed to allocate requested HealthCheck NodePort {port}: {error}"))
        })
    }

    /// Claims `port` for the entry at `index` in `spec.ports`, and gives it back.
    fn claim_for_entry(&mut self, index: usize, port: i64) -> Result<i64> {
        match self.claim(port) {
            Ok(()) => Ok(port),
            Err(error) => {
                Err(self.allocation.invalid(&format!("spec.ports[{index}].nodePort"), port, &error.to_string()))
            }
        }
    }

    fn claim(&mut self, port: i64) -> std::result::Result<(), ClaimError> {
        if self.bitmap.contains(port) {
            return Err(ClaimError::Taken);
        }
        if !self.bitmap.is_in_range(port) && !self.allocation.is_simulated {
            return Err(ClaimError::OutOfRange { range: self.bitmap.range_text() });
        }
        self.record(port);
        Ok(())
    }

    /// Claims a free port, or makes up a placeholder for a Service that will not be stored.
    fn claim_any(&mut self) -> Result<i64> {
        let port = if self.allocation.is_simulated {
            self.highest.map_or(FIRST_PLACEHOLDER, |highest| highest.max(0) + 1)
        } else {
            let free = self.bitmap.free_ports().find(|port| !self.requested.contains(port));
            free.ok_or_else(|| internal_error("failed to allocate a nodePort: range is full"))?
        };
        self.record(port);
        Ok(port)
    }

    fn record(&mut self, port: i64) {
        self.bitmap.insert(port);
        self.highest = self.highest.max(Some(port));
    }
}
