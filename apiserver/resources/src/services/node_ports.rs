//! Node ports, and the port of a load balancer's health check. A number serves every protocol of its Service.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use keelson_kinds::network::service::{allocates_node_ports, has_node_ports, needs_health_check_node_port};
use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use serde_json::Value;

use super::allocator::{Job, internal};
use super::bitmap::{Bitmap, Stored};
use super::built_in;

/// A writer may hold its turn through a slow webhook. The next then goes ahead, and the store decides.
const PATIENCE: Duration = Duration::from_secs(2);
/// A dry run's ports count on from the highest that it has claimed, or else begin here, outside the default range.
const FIRST_PLACEHOLDER: i64 = 32769;
const HEALTH_CHECK: &str = "healthCheckNodePort";

/// The ports that a Service with this `spec` holds.
pub fn held(spec: &Value) -> impl Iterator<Item = i64> {
    of_ports(spec).chain(spec[HEALTH_CHECK].as_i64().filter(|_| needs_health_check_node_port(spec)))
}

fn of_ports(spec: &Value) -> impl Iterator<Item = i64> {
    let ports = if has_node_ports(spec) { spec["ports"].items() } else { &[] };
    ports.iter().filter_map(|port| port["nodePort"].as_i64())
}

/// Claims what `spec` newly asks for or needs, and frees what it no longer has. A null `spec` has nothing.
pub async fn settle(job: &Job<'_>, spec: &mut Value) -> Result<()> {
    let lacks = allocates_node_ports(spec) && spec["ports"].items().iter().any(|port| port["nodePort"].is_null());
    let gains_check = needs_health_check_node_port(spec) && !needs_health_check_node_port(job.old);
    if !lacks && !gains_check && held(spec).eq(held(job.old)) && of_ports(spec).eq(of_ports(job.old)) {
        return distinct(job, spec);
    }
    if !job.pretend {
        job.attempt
            .batch
            .hold(tokio::time::timeout(PATIENCE, Arc::clone(&job.allocator.turn).lock_owned()).await);
    }
    let services = built_in(job.attempt.catalog(), "services")?;
    let Stored { key, revision, bitmap } = Stored::read(&services, &job.allocator.ports).await?;
    let mut claims = Claims { job, bitmap: bitmap.clone(), asked: held(spec).collect(), highest: None };
    if has_node_ports(spec) {
        claims.for_ports(spec)?;
        distinct(job, spec)?;
    }
    if gains_check {
        let port = match spec[HEALTH_CHECK].as_i64() {
            Some(port) => claims
                .take(port)
                .map(|()| port)
                .map_err(|why| internal(&format!("failed to allocate requested HealthCheck NodePort {port}: {why}")))?,
            None => claims.take_any()?,
        };
        spec.set(HEALTH_CHECK, port);
    }
    let kept: BTreeSet<_> = held(spec).collect();
    held(job.old)
        .filter(|port| !kept.contains(port))
        .for_each(|port| claims.bitmap.set(port, false));
    if !job.pretend && claims.bitmap != bitmap {
        job.attempt.batch.put_raw(&services.storage, key, revision, claims.bitmap.encode());
    }
    Ok(())
}

/// On an update, upstream refuses a repeated node port before validation could, and so with another code.
fn distinct(job: &Job, spec: &Value) -> Result<()> {
    let mut seen = BTreeSet::new();
    let ports = if has_node_ports(spec) && !job.old.is_null() {
        spec["ports"].items()
    } else {
        &[]
    };
    let mut pairs = ports.iter().filter_map(|port| Some((port["protocol"].text(), port["nodePort"].as_i64()?)));
    match pairs.find(|pair| !seen.insert(*pair)) {
        Some((protocol, port)) => Err(Status::internal(format!("duplicate nodePort: {{{protocol:.20} {port}}}"))),
        None => Ok(()),
    }
}

struct Claims<'a> {
    job: &'a Job<'a>,
    bitmap: Bitmap,
    /// What the Service names itself, which no free choice may take from it.
    asked: BTreeSet<i64>,
    highest: Option<i64>,
}

impl Claims<'_> {
    fn for_ports(&mut self, spec: &mut Value) -> Result<()> {
        let fills = allocates_node_ports(spec);
        let creates = self.job.old.is_null();
        let ports = spec.get_mut("ports").map_or(&mut [][..], ValueExt::items_mut);
        // In a new Service, entries of one port number share a node port, as DNS over TCP and UDP does.
        let named = ports.iter().rev().filter_map(|port| Some((port["port"].number(), port["nodePort"].as_i64()?)));
        let (named, mut shared): (HashMap<_, _>, HashMap<_, _>) = (named.collect(), HashMap::new());
        let mut owned: BTreeSet<_> = of_ports(self.job.old).collect();
        for (index, port) in ports.iter_mut().enumerate().filter(|(_, port)| fills || !port["nodePort"].is_null()) {
            let number = port["port"].number();
            let asked = port["nodePort"].as_i64();
            let sibling = shared.get(&number).or(named.get(&number)).copied().filter(|_| creates);
            let node_port = match asked.or(sibling) {
                None => self.take_any()?,
                Some(wanted) => {
                    let has_it = if creates {
                        shared.get(&number) == Some(&wanted)
                    } else {
                        !owned.insert(wanted)
                    };
                    if !has_it {
                        let field = format!("spec.ports[{index}].nodePort");
                        self.take(wanted).map_err(|why| self.job.invalid(&field, wanted, &why))?;
                    }
                    wanted
                }
            };
            shared.entry(number).or_insert(node_port);
            port.set("nodePort", node_port);
        }
        Ok(())
    }

    fn take(&mut self, port: i64) -> std::result::Result<(), String> {
        if self.bitmap.has(port) {
            return Err("provided port is already allocated".to_owned());
        }
        if !self.bitmap.covers(port) && !self.job.pretend {
            let range = self.bitmap.range_text();
            return Err(format!("provided port is not in the valid range. The range of valid ports is {range}"));
        }
        self.mark(port);
        Ok(())
    }

    fn take_any(&mut self) -> Result<i64> {
        let free = match self.job.pretend {
            true => Some(self.highest.map_or(FIRST_PLACEHOLDER, |highest| highest.max(0) + 1)),
            false => self.bitmap.free().find(|port| !self.asked.contains(port)),
        };
        let port = free.ok_or_else(|| internal("failed to allocate a nodePort: range is full"))?;
        self.mark(port);
        Ok(port)
    }

    fn mark(&mut self, port: i64) {
        self.bitmap.set(port, true);
        self.highest = self.highest.max(Some(port));
    }
}
