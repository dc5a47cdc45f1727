//! Cluster IPs. Each is an IPAddress object, named by the address and lying within a ServiceCIDR.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use keelson_kinds::network::service::{is_external_name, is_headless};
use keelson_kinds::network::{family, parse_cidr, parse_ip};
use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_model::time::Time;
use keelson_storage::{Resource, Revision};
use serde_json::{Value, json};

use super::allocator::{Job, internal};
use super::kubernetes::NAME;
use super::{bands, built_in};

const MANAGED_BY: &str = "ipaddress.kubernetes.io/managed-by";
const MANAGER: &str = "ipallocator.k8s.io";
/// Beyond this size, the low band no longer grows.
const MAX_COUNTED: u64 = 1 << 16;

/// The addresses that a Service with this `spec` holds.
pub fn held(spec: &Value) -> impl Iterator<Item = IpAddr> {
    spec["clusterIPs"].items().iter().filter_map(|address| parse_ip(address.text()))
}

/// The IPAddress of a Service.
pub fn record(address: IpAddr, namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "IPAddress",
        "metadata": {
            "name": address.to_string(), "labels": {"ipaddress.kubernetes.io/ip-family": family(address), MANAGED_BY: MANAGER},
        },
        "spec": {"parentRef": {"resource": "services", "namespace": namespace, "name": name}},
    })
}

/// The namespace and name of the Service that an IPAddress was made for. `None` if an API server did not make it.
pub fn owner(record: &Value) -> Option<(&str, &str)> {
    let parent = &record["spec"]["parentRef"];
    let ours = record["metadata"]["labels"][MANAGED_BY] == MANAGER && parent["resource"] == "services";
    ours.then(|| (parent["namespace"].text(), parent["name"].text()))
}

/// The address at `offset`, where 0 is the one after the network's own.
pub fn nth(range: IpNet, offset: u64) -> IpAddr {
    match range.network() {
        IpAddr::V4(network) => Ipv4Addr::from_bits(network.to_bits() + 1 + offset as u32).into(),
        IpAddr::V6(network) => Ipv6Addr::from_bits(network.to_bits() + 1 + u128::from(offset)).into(),
    }
}

/// The addresses that can be given out, in the order to try them.
fn candidates(range: IpNet) -> impl Iterator<Item = IpAddr> + Send {
    let size = 1_u64.checked_shl((range.max_prefix_len() - range.prefix_len()).into()).unwrap_or(u64::MAX);
    let count = size.saturating_sub(if range.addr().is_ipv4() { 2 } else { 1 });
    bands::order(count, bands::low_band(size.min(MAX_COUNTED), 16, 256)).map(move |offset| nth(range, offset))
}

fn is_host(range: IpNet, address: IpAddr) -> bool {
    range.contains(&address) && address != range.network() && (address.is_ipv6() || address != range.broadcast())
}

/// The ranges of one family that are ready and not being deleted. The flags' stand in until the default one is made.
fn open_ranges(job: &Job, all: &Resource, wanted: &str) -> Result<Vec<IpNet>> {
    let mut ranges = if all.cached("", NAME)?.is_none() {
        job.allocator.ranges.clone()
    } else {
        Vec::new()
    };
    for entry in all.all_cached("")? {
        let object = entry.shared();
        let ready = object["status"]["conditions"].items().iter().find(|condition| condition["type"] == "Ready");
        if ready.is_none_or(|ready| ready["status"] == "True") && object["metadata"]["deletionTimestamp"].is_null() {
            ranges.extend(object["spec"]["cidrs"].items().iter().filter_map(|range| parse_cidr(range.text())));
        }
    }
    ranges.retain(|range| family(range.addr()) == wanted);
    Ok(ranges)
}

/// Gives each of the Service's new families an address: the one that it asks for, or a free one.
pub async fn claim(job: &Job<'_>, spec: &mut Value) -> Result<()> {
    let families = spec["ipFamilies"].items().to_vec();
    let lacks_second = || job.allocator.ranges.iter().all(|range| families[1] != family(range.addr()));
    let first_new = match job.old["ipFamilies"].items().len() {
        _ if is_external_name(spec) => return Ok(()),
        _ if (job.old.is_null() || is_external_name(job.old)) && !is_headless(spec) => 0,
        // Even a Service that wrongly turns headless gets its second address, which validation then names.
        1 if families.len() == 2 && held(job.old).next().is_some() && !(is_headless(spec) && lacks_second()) => 1,
        // Any other change of address is for validation to refuse.
        _ => return Ok(()),
    };
    let records = built_in(job.attempt.catalog(), "ipaddresses")?;
    let ranges = built_in(job.attempt.catalog(), "servicecidrs")?;
    let mut addresses = spec["clusterIPs"].items().to_vec();
    for (index, family) in families.iter().map(ValueExt::text).enumerate().skip(first_new) {
        let address = match addresses.get(index).and_then(|asked| parse_ip(asked.text())) {
            Some(asked) => {
                if let Some(why) = objection(job, &records, &ranges, asked).await? {
                    let why = format!("failed to allocate IP {}: {why}", addresses[index].text());
                    return Err(job.invalid("spec.clusterIPs", addresses, &why));
                }
                asked
            }
            None => {
                let free = choose(job, &records, &ranges, family).await?;
                addresses.push(free.to_string().into());
                free
            }
        };
        if !job.pretend {
            let mut record = record(address, job.attempt.namespace, job.attempt.name);
            record["metadata"].set("uid", uuid::Uuid::new_v4().to_string());
            record["metadata"].set("creationTimestamp", Time::now().text());
            job.attempt.batch.put(&records, Revision::ZERO, record).await?;
        }
    }
    spec.set("clusterIP", addresses.first().cloned());
    spec.set("clusterIPs", addresses);
    Ok(())
}

/// Why an address cannot be had.
async fn objection(job: &Job<'_>, records: &Resource, ranges: &Resource, asked: IpAddr) -> Result<Option<String>> {
    let open = || open_ranges(job, ranges, family(asked));
    let fits = || open().map(|ranges| ranges.into_iter().any(|range| is_host(range, asked)));
    if !fits()? {
        ranges.wait_until_fresh().await?;
    }
    if !fits()? {
        // Upstream names the range only in a dry run.
        if !job.attempt.caller.dry_run {
            return Ok(Some("the provided network does not match the current range".to_owned()));
        }
        let valid = open()?.iter().map(IpNet::to_string).collect::<Vec<_>>().join(", ");
        return Ok(Some(format!(
            "the provided IP ({asked}) is not in the valid range. The range of valid IPs is {valid}"
        )));
    }
    let taken = !job.pretend && records.live("", &asked.to_string()).await?.is_some();
    Ok(taken.then(|| "provided IP is already allocated".to_owned()))
}

async fn choose(job: &Job<'_>, records: &Resource, ranges: &Resource, family: &str) -> Result<IpAddr> {
    for caught_up in [false, true] {
        if caught_up {
            ranges.wait_until_fresh().await?;
            records.wait_until_fresh().await?;
        }
        for range in open_ranges(job, ranges, family)? {
            if job.pretend {
                return Ok(range.network());
            }
            for address in candidates(range) {
                let name = address.to_string();
                // An address whose record is unreadable is taken.
                if matches!(records.cached("", &name), Ok(None)) && records.live("", &name).await?.is_none() {
                    return Ok(address);
                }
            }
        }
    }
    Err(internal("failed to allocate a serviceIP: range is full"))
}

/// Frees the addresses that the stored Service has and `spec` has not.
pub async fn release(job: &Job<'_>, spec: &Value) -> Result<()> {
    let freed: Vec<_> = held(job.old).filter(|old| !job.pretend && held(spec).all(|kept| kept != *old)).collect();
    for address in freed {
        let records = built_in(job.attempt.catalog(), "ipaddresses")?;
        let name = address.to_string();
        if let Some(record) = records.live("", &name).await?
            && owner(record.shared()) == Some((job.attempt.namespace, job.attempt.name))
        {
            job.attempt.batch.delete(&records, "", &name, record.revision);
        }
    }
    Ok(())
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
            assert!(offered.len() == count && offered.iter().all(|address| is_host(range, *address)), "{range}");
        }
    }
}
