//! Mends the records of addresses and ports where they disagree with the Services.
//!
//! Keelson's own writes cannot bring that about. A person who deletes an IPAddress can, and so can a kube-apiserver
//! that dies between claiming an address and storing its Service. One may be between those two steps at this very
//! moment, so a claim is released only when two passes in a row have found no Service for it.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use keelson_model::status::Result;
use keelson_registry::{Caller, DeleteOptions, Registry, Target, Write, ignore_lost_race};
use keelson_storage::{Entry, Resource, Revision};

use super::allocator::Allocator;
use super::cluster_ips::{self, Owner};
use super::port_bitmap::{PortBitmap, StoredBitmap};
use super::stored::{IP_ADDRESSES, SERVICES, create_or_replace};

/// The claims that the previous pass found no Service for.
#[derive(Default)]
pub(super) struct Repair {
    /// The names of IPAddresses, each with its revision. One that is written again counts as a new claim.
    unused_addresses: HashMap<Arc<str>, Revision>,
    unused_ports: HashSet<i64>,
}

impl Repair {
    pub async fn pass(&mut self, registry: &Registry, allocator: &Allocator) -> Result<()> {
        let services = SERVICES.of(registry.catalog())?;
        self.repair_ports(&services, allocator).await?;
        self.repair_addresses(registry, &services).await
    }

    async fn repair_ports(&mut self, services: &Resource, allocator: &Allocator) -> Result<()> {
        // The Services are read second. If one changes its ports meanwhile, the write below fails.
        let range = &allocator.node_port_range;
        let stored = StoredBitmap::read(services, range).await?;
        let mut repaired = PortBitmap::of_services(services, range).await?;

        let is_unused = |port: &i64| stored.bitmap.contains(*port) && !repaired.contains(*port);
        let unused: HashSet<_> = range.clone().map(i64::from).filter(is_unused).collect();
        for newly_unused in unused.difference(&self.unused_ports) {
            repaired.insert(*newly_unused);
        }
        self.unused_ports = unused;

        if repaired != stored.bitmap
            && services.storage.put_if_unchanged(stored.key, stored.revision, repaired.encode()).await?
        {
            tracing::info!("mended the record of the node ports in use");
        }
        Ok(())
    }

    async fn repair_addresses(&mut self, registry: &Registry, services: &Resource) -> Result<()> {
        // The claims are read first, so that each one's Service, if it has one, is among those read after.
        let ip_addresses = IP_ADDRESSES.of(registry.catalog())?;
        ip_addresses.wait_until_fresh().await?;
        let claims = ip_addresses.all_cached("")?;
        services.wait_until_fresh().await?;

        let mut service_by_address = HashMap::new();
        for service in services.all_cached("")? {
            for address in cluster_ips::held_by(&service.object()?["spec"]) {
                let name = address.to_string();
                if ip_addresses.find("", &name).await?.is_none() && is_current(services, &service).await? {
                    restore_claim(registry, &ip_addresses, address, &service).await?;
                }
                service_by_address.insert(name, Arc::clone(&service));
            }
        }

        let unused_before = std::mem::take(&mut self.unused_addresses);
        for claim in claims {
            let object = claim.object()?;
            let Some(owner) = Owner::of_claim(&object) else { continue };
            if service_by_address.get(claim.name()).is_some_and(|service| owner_for(service) == owner) {
                continue;
            }
            if unused_before.get(&claim.key) == Some(&claim.revision) {
                release_claim(registry, &ip_addresses, &claim).await?;
            }
            self.unused_addresses.insert(Arc::clone(&claim.key), claim.revision);
        }
        Ok(())
    }
}

fn owner_for(service: &Entry) -> Owner<'_> {
    Owner { namespace: service.namespace(), name: service.name() }
}

/// Whether the store still has this version of the Service. If not, its claim may be gone for a good reason.
async fn is_current(services: &Resource, service: &Entry) -> Result<bool> {
    let live = services.live(service.namespace(), service.name()).await?;
    Ok(live.is_some_and(|live| live.revision == service.revision))
}

async fn restore_claim(registry: &Registry, ip_addresses: &Resource, address: IpAddr, service: &Entry) -> Result<()> {
    tracing::info!(%address, "restoring a Service's missing IPAddress");
    create_or_replace(registry, ip_addresses, cluster_ips::claim_object(address, owner_for(service))).await
}

/// Deletes an IPAddress, unless it has changed or gone since it was read.
async fn release_claim(registry: &Registry, ip_addresses: &Resource, claim: &Entry) -> Result<()> {
    tracing::info!(address = ?claim.name(), "freeing an IPAddress that its Service does not have");
    let resource_version = Some(claim.revision.to_string());
    let write = Write::Delete(DeleteOptions { resource_version, ..DeleteOptions::default() });
    ignore_lost_race(registry.commit(Target::new(ip_addresses, "", claim.name()), &write, &Caller::server()).await)
}
