//! Mends the records of addresses and ports where they disagree with the Services.
//!
//! Our own writes cannot bring that about. A person who deletes an IPAddress can, and so can a kube-apiserver that
//! dies between claiming and storing. Since one may be between the two right now, a claim is freed only when two
//! passes in a row found no Service for it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use keelson_model::status::Result;
use keelson_registry::{Caller, DeleteOptions, Registry, Target, Write};
use keelson_storage::{Resource, Revision};

use super::allocator::Allocator;
use super::bitmap::{Bitmap, Stored};
use super::kubernetes::save;
use super::{built_in, cluster_ips};

/// What the previous pass found unused.
#[derive(Default)]
pub struct Repair {
    /// By name and revision.
    addresses: HashSet<(Arc<str>, Revision)>,
    ports: HashSet<i64>,
}

impl Repair {
    pub async fn pass(&mut self, registry: &Registry, allocator: &Allocator) -> Result<()> {
        let services = built_in(registry.catalog(), "services")?;
        self.mend_ports(&services, allocator).await?;
        self.mend_addresses(registry, &services).await
    }

    async fn mend_ports(&mut self, services: &Resource, allocator: &Allocator) -> Result<()> {
        // The Services are read second. If one changes its ports meanwhile, the swap below fails.
        let Stored { key, revision, bitmap: stored } = Stored::read(services, &allocator.ports).await?;
        let mut mended = Bitmap::of_services(services, &allocator.ports).await?;
        let ports = allocator.ports.clone().map(i64::from);
        let unused: HashSet<_> = ports.filter(|port| stored.has(*port) && !mended.has(*port)).collect();
        unused.difference(&self.ports).for_each(|port| mended.set(*port, true));
        self.ports = unused;
        if mended != stored && services.storage.put_if(key, revision, mended.encode()).await? {
            tracing::info!("mended the record of the node ports in use");
        }
        Ok(())
    }

    async fn mend_addresses(&mut self, registry: &Registry, services: &Resource) -> Result<()> {
        let records = built_in(registry.catalog(), "ipaddresses")?;
        records.wait_until_fresh().await?;
        let recorded = records.all_cached("")?;
        services.wait_until_fresh().await?;
        let mut holders = HashMap::new();
        for entry in services.all_cached("")? {
            for address in cluster_ips::held(&entry.object()?["spec"]) {
                let name = address.to_string();
                if records.find("", &name).await?.is_none()
                    && services
                        .live(entry.namespace(), entry.name())
                        .await?
                        .is_some_and(|live| live.revision == entry.revision)
                {
                    tracing::info!(%address, "restoring a Service's missing IPAddress");
                    save(registry, &records, cluster_ips::record(address, entry.namespace(), entry.name())).await?;
                }
                holders.insert(name, Arc::clone(&entry));
            }
        }
        let suspects = std::mem::take(&mut self.addresses);
        for record in recorded {
            let object = record.object()?;
            let seen = (Arc::clone(&record.key), record.revision);
            let holder = holders.get(record.name()).map(|service| (service.namespace(), service.name()));
            if cluster_ips::owner(&object).is_none_or(|owner| Some(owner) == holder) {
                continue;
            }
            if suspects.contains(&seen) {
                tracing::info!(address = ?record.name(), "freeing an IPAddress that its Service does not have");
                let resource_version = Some(record.revision.to_string());
                let write = Write::Delete(DeleteOptions { resource_version, ..DeleteOptions::default() });
                match registry.commit(Target::new(&records, "", record.name()), &write, &Caller::server()).await {
                    Err(status) if status.code != 404 && status.code != 409 => return Err(status),
                    _ => {}
                }
            }
            self.addresses.insert(seen);
        }
        Ok(())
    }
}
