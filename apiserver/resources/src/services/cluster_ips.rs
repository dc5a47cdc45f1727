//! Claims and releases the cluster IPs of Services.
//!
//! A claim is an IPAddress object that is named by the address and names its Service. It is created in the Service's
//! transaction, on the condition that it is absent, so no address is claimed twice. Addresses come from the
//! ServiceCIDRs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ipnet::IpNet;
use keelson_kinds::network::service::{is_external_name, is_headless};
use keelson_kinds::network::{family, parse_cidr, parse_ip};
use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_model::time::Time;
use keelson_storage::{Resource, Revision};
use serde_json::{Value, json};

use super::allocator::{Allocation, internal_error};
use super::bands::{LowBand, allocation_order};
use super::kubernetes;
use super::stored::{IP_ADDRESSES, SERVICE_CIDRS};

/// The label, and its value, of the IPAddresses that API servers make.
const MANAGED_BY_LABEL: &str = "ipaddress.kubernetes.io/managed-by";
const MANAGED_BY_API_SERVER: &str = "ipallocator.k8s.io";

/// The Service that an address is claimed for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Owner<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

/// The addresses that one attempt can choose from.
struct AddressPool<'a> {
    allocation: &'a Allocation<'a>,
    ip_addresses: Arc<Resource>,
    service_cidrs: Arc<Resource>,
}

/// Gives each of the Service's new IP families an address: the one that `spec` asks for, or else a free one.
pub(super) async fn claim(allocation: &Allocation<'_>, spec: &mut Value) -> Result<()> {
    let Some(first_new_family) = first_new_family(allocation, spec) else {
        return Ok(());
    };
    let catalog = allocation.attempt.catalog();
    let pool = AddressPool {
        allocation,
        ip_addresses: IP_ADDRESSES.of(catalog)?,
        service_cidrs: SERVICE_CIDRS.of(catalog)?,
    };

    // `clusterIPs` runs parallel to `ipFamilies`, but may be shorter.
    let mut cluster_ips = spec["clusterIPs"].items().to_vec();
    for (index, family) in spec["ipFamilies"].items().iter().enumerate().skip(first_new_family) {
        let address = match cluster_ips.get(index).and_then(|requested| parse_ip(requested.text())) {
            Some(requested) => {
                if let Some(reason) = pool.why_unavailable(requested).await? {
                    let reason = format!("failed to allocate IP {}: {reason}", cluster_ips[index].text());
                    return Err(allocation.invalid("spec.clusterIPs", cluster_ips, &reason));
                }
                requested
            }
            None => {
                let free = pool.choose(family.text()).await?;
                cluster_ips.push(free.to_string().into());
                free
            }
        };
        if !allocation.is_simulated {
            pool.add_claim(address).await?;
        }
    }
    spec.set("clusterIP", cluster_ips.first().cloned());
    spec.set("clusterIPs", cluster_ips);
    Ok(())
}

/// The index in `ipFamilies` from which on the Service needs new addresses. `None` if it needs none. Any other change
/// of address is left for validation to refuse.
fn first_new_family(allocation: &Allocation, spec: &Value) -> Option<usize> {
    let old_spec = allocation.old_spec;
    if is_external_name(spec) {
        return None;
    }
    if (allocation.is_create() || is_external_name(old_spec)) && !is_headless(spec) {
        return Some(0);
    }

    let [_, second_family] = spec["ipFamilies"].items() else { return None };
    let becomes_dual_stack = old_spec["ipFamilies"].items().len() == 1 && held_by(old_spec).next().is_some();
    let cluster_has_family = allocation.allocator.ranges.iter().any(|range| *second_family == family(range.addr()));
    // Even a Service that wrongly turns headless gets its second address if it can, which validation then names.
    (becomes_dual_stack && (cluster_has_family || !is_headless(spec))).then_some(1)
}

/// Releases the addresses that the stored Service holds and `spec` does not.
pub(super) async fn release(allocation: &Allocation<'_>, spec: &Value) -> Result<()> {
    if allocation.is_simulated {
        return Ok(());
    }
    let is_dropped = |old: &IpAddr| held_by(spec).all(|kept| kept != *old);
    let dropped: Vec<_> = held_by(allocation.old_spec).filter(is_dropped).collect();
    for address in dropped {
        let ip_addresses = IP_ADDRESSES.of(allocation.attempt.catalog())?;
        let name = address.to_string();
        if let Some(claim) = ip_addresses.live("", &name).await?
            && Owner::of_claim(claim.shared()) == Some(Owner::of_allocation(allocation))
        {
            allocation.attempt.batch.delete(&ip_addresses, "", &name, claim.revision);
        }
    }
    Ok(())
}

/// The addresses that a Service with this `spec` holds. A headless Service holds none.
pub(super) fn held_by(spec: &Value) -> impl Iterator<Item = IpAddr> {
    spec["clusterIPs"].items().iter().filter_map(|address| parse_ip(address.text()))
}

/// The IPAddress object that claims `address`.
pub(super) fn claim_object(address: IpAddr, owner: Owner) -> Value {
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IPAddress",
        "metadata": {
            "name": address.to_string(),
            "labels": {"ipaddress.kubernetes.io/ip-family": family(address), MANAGED_BY_LABEL: MANAGED_BY_API_SERVER},
        },
        "spec": {"parentRef": {"resource": "services", "namespace": owner.namespace, "name": owner.name}},
    })
}

impl<'a> Owner<'a> {
    /// `None` unless an API server made this IPAddress for a Service.
    pub fn of_claim(claim: &'a Value) -> Option<Self> {
        let parent = &claim["spec"]["parentRef"];
        if claim["metadata"]["labels"][MANAGED_BY_LABEL] != MANAGED_BY_API_SERVER || parent["resource"] != "services" {
            return None;
        }
        Some(Self { namespace: parent["namespace"].text(), name: parent["name"].text() })
    }

    fn of_allocation(allocation: &Allocation<'a>) -> Self {
        Self { namespace: allocation.attempt.namespace, name: allocation.attempt.name }
    }
}

impl AddressPool<'_> {
    /// Why the Service cannot have the address that it asks for, or `None` if it can.
    async fn why_unavailable(&self, address: IpAddr) -> Result<Option<String>> {
        if !self.covers(address)? {
            // The ServiceCIDR may have been created a moment ago.
            self.service_cidrs.wait_until_fresh().await?;
            if !self.covers(address)? {
                return self.out_of_range_reason(address).map(Some);
            }
        }
        if !self.allocation.is_simulated && self.ip_addresses.live("", &address.to_string()).await?.is_some() {
            return Ok(Some("provided IP is already allocated".to_owned()));
        }
        Ok(None)
    }

    fn covers(&self, address: IpAddr) -> Result<bool> {
        Ok(self.usable_ranges(family(address))?.into_iter().any(|range| is_host_of(range, address)))
    }

    /// As in kube-apiserver, only a dry run is told the valid ranges.
    fn out_of_range_reason(&self, address: IpAddr) -> Result<String> {
        if !self.allocation.attempt.caller.dry_run {
            return Ok("the provided network does not match the current range".to_owned());
        }
        let ranges: Vec<_> = self.usable_ranges(family(address))?.iter().map(IpNet::to_string).collect();
        let ranges = ranges.join(", ");
        Ok(format!("the provided IP ({address}) is not in the valid range. The range of valid IPs is {ranges}"))
    }

    /// A free address of an IP family.
    async fn choose(&self, family: &str) -> Result<IpAddr> {
        if let Some(address) = self.find_free(family).await? {
            return Ok(address);
        }
        // The caches may lack a new range, or still have claims that are gone.
        self.service_cidrs.wait_until_fresh().await?;
        self.ip_addresses.wait_until_fresh().await?;
        self.find_free(family)
            .await?
            .ok_or_else(|| internal_error("failed to allocate a serviceIP: range is full"))
    }

    async fn find_free(&self, family: &str) -> Result<Option<IpAddr>> {
        for range in self.usable_ranges(family)? {
            // The network's own address serves as a placeholder, since no Service can hold it.
            if self.allocation.is_simulated {
                return Ok(Some(range.network()));
            }
            for address in candidates(range) {
                let name = address.to_string();
                // An address whose claim is unreadable counts as taken.
                let looks_free = matches!(self.ip_addresses.cached("", &name), Ok(None));
                if looks_free && self.ip_addresses.live("", &name).await?.is_none() {
                    return Ok(Some(address));
                }
            }
        }
        Ok(None)
    }

    /// The ranges of one IP family whose ServiceCIDRs are ready and are not being deleted. The ranges in the flags
    /// stand in for the default ServiceCIDR until that is made.
    fn usable_ranges(&self, ip_family: &str) -> Result<Vec<IpNet>> {
        let mut ranges = Vec::new();
        if self.service_cidrs.cached("", kubernetes::NAME)?.is_none() {
            ranges.extend(self.allocation.allocator.ranges.iter());
        }
        for entry in self.service_cidrs.all_cached("")? {
            let service_cidr = entry.shared();
            if is_usable(service_cidr) {
                ranges
                    .extend(service_cidr["spec"]["cidrs"].items().iter().filter_map(|range| parse_cidr(range.text())));
            }
        }
        ranges.retain(|range| family(range.addr()) == ip_family);
        Ok(ranges)
    }

    /// Adds the address's claim to the Service's transaction.
    async fn add_claim(&self, address: IpAddr) -> Result<()> {
        let mut claim = claim_object(address, Owner::of_allocation(self.allocation));
        claim["metadata"].set("uid", uuid::Uuid::new_v4().to_string());
        claim["metadata"].set("creationTimestamp", Time::now().text());
        self.allocation.attempt.batch.put(&self.ip_addresses, Revision::ZERO, claim).await
    }
}

/// A ServiceCIDR that has no condition `Ready` yet counts as ready.
fn is_usable(service_cidr: &Value) -> bool {
    let conditions = service_cidr["status"]["conditions"].items();
    let ready = conditions.iter().find(|condition| condition["type"] == "Ready");
    ready.is_none_or(|ready| ready["status"] == "True") && service_cidr["metadata"]["deletionTimestamp"].is_null()
}

/// The host address at `offset` in a range. Offset 0 is the address after the network's own.
pub(super) fn nth_host(range: IpNet, offset: u64) -> IpAddr {
    match range.network() {
        IpAddr::V4(network) => Ipv4Addr::from_bits(network.to_bits() + 1 + offset as u32).into(),
        IpAddr::V6(network) => Ipv6Addr::from_bits(network.to_bits() + 1 + u128::from(offset)).into(),
    }
}

/// Every address of a range is a host's, except the network's own and IPv4's broadcast address.
fn is_host_of(range: IpNet, address: IpAddr) -> bool {
    range.contains(&address) && address != range.network() && (address.is_ipv6() || address != range.broadcast())
}

/// The host addresses of a range, in the order in which to try them. Of a huge IPv6 range it gives the first 2^64.
fn candidates(range: IpNet) -> impl Iterator<Item = IpAddr> + Send {
    let host_bits = range.max_prefix_len() - range.prefix_len();
    let size = 1_u64.checked_shl(host_bits.into()).unwrap_or(u64::MAX);
    let reserved = if range.addr().is_ipv4() { 2 } else { 1 };
    let offsets = allocation_order(size.saturating_sub(reserved), LowBand::OF_CLUSTER_IPS.size(size));
    offsets.map(move |offset| nth_host(range, offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_offers_its_hosts_and_nothing_else() {
        let sizes =
            [("10.0.0.8/29", 6), ("255.255.255.254/31", 0), ("255.255.255.255/32", 0), ("fd00::/125", 7), ("::/0", 99)];
        for (range, count) in sizes {
            let range = range.parse().unwrap();
            let offered: Vec<_> = candidates(range).take(99).collect();
            assert_eq!(offered.len(), count, "{range}");
            assert!(offered.iter().all(|address| is_host_of(range, *address)), "{range}");
        }
    }
}
