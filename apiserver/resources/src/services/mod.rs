//! What Services need beyond their own objects: cluster IPs, node ports, the `kubernetes` Service, and the way to a
//! webhook behind a Service.
//!
//! An address or port is claimed and released in the same store transaction as its Service, in the forms that
//! kube-apiserver stores. So nothing leaks, and no two Services share one, whichever API servers made them.

mod allocator;
mod bands;
mod cluster_ips;
mod endpoints;
mod flags;
mod kubernetes;
mod node_ports;
mod port_bitmap;
mod repair;
mod stored;
mod webhooks;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use keelson_kinds::network::check_endpoint_ip;
use keelson_model::status;
use keelson_registry::{CommitHook, Registry};
use tokio::time::sleep;

use self::allocator::Allocator;
use self::flags::EndpointReconciler;
pub use self::flags::Flags;
use self::kubernetes::IfExists;
use self::repair::Repair;
pub use self::webhooks::{PostError, WebhookClient, WebhookError};

/// How often the `kubernetes` Service is checked, and this server's place among its endpoints renewed.
const RECONCILE_INTERVAL: Duration = Duration::from_secs(10);
const REPAIR_INTERVAL: Duration = Duration::from_secs(180);

/// One API server's part in allocating for Services and in keeping the `kubernetes` Service.
pub struct Services {
    allocator: Arc<Allocator>,
    /// The port to which the `kubernetes` Service sends traffic.
    port: u16,
    /// The node port of the `kubernetes` Service, if it is to have one.
    node_port: Option<u16>,
    /// This server's address among that Service's endpoints. `None` if the server leaves them alone.
    endpoint_address: Option<IpAddr>,
}

/// Flags that contradict each other.
#[derive(Debug, thiserror::Error)]
pub enum FlagsError {
    /// The `kubernetes` Service could never be given this node port.
    #[error("--kubernetes-service-node-port {0} is outside --service-node-port-range")]
    NodePortOutOfRange(u16),
    /// The `kubernetes` Service could not lead to this server.
    #[error("--advertise-address {address} is not of the same IP family as --service-cluster-ip-range {range}")]
    WrongAddressFamily {
        /// The address that this server would publish.
        address: IpAddr,
        /// The primary range, which gives that Service its family.
        range: IpNet,
    },
}

impl Services {
    /// `listening` is where this server takes HTTPS.
    pub fn new(flags: &Flags, listening: SocketAddr) -> Result<Self, FlagsError> {
        let ranges = flags.service_cluster_ip_range.clone();
        keelson_kinds::network::service::set_primary_range(ranges.primary);

        let ports = flags.service_node_port_range.clone();
        let node_port = match flags.kubernetes_service_node_port {
            0 => None,
            port if ports.contains(&port) => Some(port),
            port => return Err(FlagsError::NodePortOutOfRange(port)),
        };
        Ok(Self {
            allocator: Arc::new(Allocator::new(ranges, ports)),
            port: listening.port(),
            node_port,
            endpoint_address: endpoint_address(flags, listening.ip())?,
        })
    }

    /// The hook that claims and releases addresses and ports in each write of a Service.
    pub fn commit_hook(&self) -> Arc<dyn CommitHook> {
        self.allocator.clone()
    }

    /// Makes the default ServiceCIDR and the `kubernetes` Service. The `default` namespace must exist.
    pub async fn start(&self, registry: &Registry) -> status::Result<()> {
        let (service_cidr, service) = tokio::join!(
            kubernetes::ensure_service_cidr(registry, &self.allocator.ranges),
            kubernetes::ensure_service(registry, self, IfExists::Update)
        );
        service_cidr.and(service)
    }

    /// Keeps what [`Self::start`] made, this server's place among the endpoints, and the records of what Services hold.
    /// It never returns, and must be dropped before [`Self::leave`].
    pub async fn run(&self, registry: &Registry) {
        // Two loops, so that a long repair cannot let this server's endpoint expire.
        tokio::join!(self.keep_reconciling(registry), self.keep_repairing(registry));
    }

    /// Takes this server out of the `kubernetes` Service's endpoints, as it begins to stop.
    pub async fn leave(&self, registry: &Registry) {
        if let Some(address) = self.endpoint_address {
            log_failure("withdraw this server's endpoint", endpoints::withdraw(registry, address, self.port).await);
        }
    }

    async fn keep_reconciling(&self, registry: &Registry) {
        loop {
            if let Some(address) = self.endpoint_address {
                log_failure("renew this server's endpoint", endpoints::renew(registry, address, self.port).await);
            }
            let service_cidr = kubernetes::ensure_service_cidr(registry, &self.allocator.ranges).await;
            log_failure("keep the default ServiceCIDR", service_cidr);
            let service = kubernetes::ensure_service(registry, self, IfExists::Leave).await;
            log_failure("keep the kubernetes Service", service);
            sleep(RECONCILE_INTERVAL).await;
        }
    }

    async fn keep_repairing(&self, registry: &Registry) {
        let mut repair = Repair::default();
        loop {
            log_failure("check the addresses and ports of Services", repair.pass(registry, &self.allocator).await);
            sleep(REPAIR_INTERVAL).await;
        }
    }
}

/// The address that this server puts among the `kubernetes` Service's endpoints, if it has one that pods can reach.
fn endpoint_address(flags: &Flags, listening: IpAddr) -> Result<Option<IpAddr>, FlagsError> {
    let address = flags.advertise_address.filter(|address| !address.is_unspecified()).unwrap_or(listening);
    if flags.endpoint_reconciler_type == EndpointReconciler::None || address.is_loopback() {
        return Ok(None);
    }
    if let Err(reason) = check_endpoint_ip(&address.to_string()) {
        tracing::warn!("the kubernetes Service will not lead here: --advertise-address {reason}");
        return Ok(None);
    }
    let range = flags.service_cluster_ip_range.primary;
    if address.is_ipv4() != range.addr().is_ipv4() {
        return Err(FlagsError::WrongAddressFamily { address, range });
    }
    Ok(Some(address))
}

/// Background work only logs a failure, since its next turn tries again.
fn log_failure(task: &str, outcome: status::Result<()>) {
    if let Err(status) = outcome {
        tracing::warn!(cause = ?status.message, "could not {task}");
    }
}
