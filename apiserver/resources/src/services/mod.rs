//! What Services need beyond their own objects: cluster IPs, node ports, the `kubernetes` Service, and the way to a
//! webhook behind one.
//!
//! An address or port is claimed and released in the same store transaction as its Service, in the forms that
//! kube-apiserver stores. So nothing leaks, and no two Services share one, whichever API servers made them.

mod allocator;
mod bands;
mod bitmap;
mod cluster_ips;
mod endpoints;
mod flags;
mod kubernetes;
mod node_ports;
mod repair;
mod webhooks;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use keelson_kinds::network::check_endpoint_ip;
use keelson_model::status::{Result, Status};
use keelson_registry::{CommitHook, Registry};
use keelson_storage::{Catalog, Resource};
use tokio::time::sleep;

pub use flags::Flags;
pub use webhooks::WebhookClient;

use allocator::Allocator;
use flags::Reconciler;
use repair::Repair;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(10);
const REPAIR_INTERVAL: Duration = Duration::from_secs(180);

pub struct Services {
    allocator: Arc<Allocator>,
    /// Where the `kubernetes` Service sends traffic.
    port: u16,
    node_port: Option<u16>,
    /// This server's address among that Service's endpoints. `None` if it leaves them alone.
    address: Option<IpAddr>,
}

impl Services {
    /// `listening` is where this server takes HTTPS. `Err` says which flags are wrong.
    pub fn new(flags: &Flags, listening: SocketAddr) -> std::result::Result<Self, String> {
        let ranges = flags.service_cluster_ip_range.0.clone();
        let ports = flags.service_node_port_range.clone();
        if let Some(&primary) = ranges.first() {
            keelson_kinds::network::service::set_primary_range(primary);
        }
        let node_port = Some(flags.kubernetes_service_node_port).filter(|port| *port != 0);
        if let Some(port) = node_port.filter(|port| !ports.contains(port)) {
            return Err(format!("--kubernetes-service-node-port {port} is outside --service-node-port-range"));
        }
        let address = flags.advertise_address.filter(|address| !address.is_unspecified()).unwrap_or(listening.ip());
        let address = match check_endpoint_ip(&address.to_string()) {
            _ if flags.endpoint_reconciler_type == Reconciler::None || address.is_loopback() => None,
            Err(why) => {
                tracing::warn!("the kubernetes Service will not lead here: --advertise-address {why}");
                None
            }
            Ok(()) if address.is_ipv4() != ranges[0].addr().is_ipv4() => {
                return Err(format!(
                    "--advertise-address {address} is not of the same IP family as --service-cluster-ip-range {}",
                    ranges[0]
                ));
            }
            Ok(()) => Some(address),
        };
        Ok(Self {
            allocator: Arc::new(Allocator::new(ranges, ports)),
            port: listening.port(),
            node_port,
            address,
        })
    }

    pub fn commit_hook(&self) -> Arc<dyn CommitHook> {
        self.allocator.clone()
    }

    /// Makes the default ServiceCIDR and the `kubernetes` Service. The `default` namespace must exist.
    pub async fn start(&self, registry: &Registry) -> Result<()> {
        let (range, service) = tokio::join!(
            kubernetes::keep_range(registry, &self.allocator.ranges),
            kubernetes::keep_service(registry, self, true)
        );
        range.and(service)
    }

    /// Keeps what `start` made, this server's place among the endpoints, and the records of what Services hold.
    /// Drop it before `leave`.
    pub async fn run(&self, registry: &Registry) {
        // Apart, so that a long repair cannot let this server's endpoint expire.
        tokio::join!(self.keep(registry), self.repair(registry));
    }

    async fn keep(&self, registry: &Registry) {
        loop {
            if let Some(address) = self.address {
                complain("renew this server's endpoint", endpoints::renew(registry, address, self.port).await);
            }
            complain("keep the default ServiceCIDR", kubernetes::keep_range(registry, &self.allocator.ranges).await);
            complain("keep the kubernetes Service", kubernetes::keep_service(registry, self, false).await);
            sleep(UPKEEP_INTERVAL).await;
        }
    }

    async fn repair(&self, registry: &Registry) {
        let mut repair = Repair::default();
        loop {
            complain("check the addresses and ports of Services", repair.pass(registry, &self.allocator).await);
            sleep(REPAIR_INTERVAL).await;
        }
    }

    /// Takes this server out of the `kubernetes` Service's endpoints, as it begins to stop.
    pub async fn leave(&self, registry: &Registry) {
        if let Some(address) = self.address {
            complain("withdraw this server's endpoint", endpoints::withdraw(registry, address, self.port).await);
        }
    }
}

fn complain(task: &str, outcome: Result<()>) {
    if let Err(status) = outcome {
        tracing::warn!(cause = ?status.message, "could not {task}");
    }
}

fn built_in(catalog: &Catalog, plural: &str) -> Result<Arc<Resource>> {
    let api_version = match plural {
        "ipaddresses" | "servicecidrs" => "networking.k8s.io/v1",
        "endpointslices" => "discovery.k8s.io/v1",
        _ => "v1",
    };
    catalog
        .resource(api_version, plural)
        .ok_or_else(|| Status::internal(format!("{plural} are not served")))
}
