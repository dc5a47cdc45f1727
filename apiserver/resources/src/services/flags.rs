//! kube-apiserver's flags for Services.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use keelson_kinds::network::parse_cidr;
use keelson_text::flags::GoStyle;

use super::cluster_ips::nth_host;

const DEFAULT_CLUSTER_IP_RANGE: &str = "10.0.0.0/24";
const DEFAULT_NODE_PORT_RANGE: &str = "30000-32767";
/// A range must have at least eight addresses.
const MIN_HOST_BITS: u8 = 3;

/// Where Services get their addresses and ports, and how they are reached.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "services")]
#[command(next_help_heading = "Services")]
pub struct Flags {
    /// Where Services' cluster IPs come from: one CIDR, or one of each IP family
    #[arg(long, value_name = "CIDR[,CIDR]", default_value = DEFAULT_CLUSTER_IP_RANGE, value_parser = parse_ip_ranges)]
    pub(super) service_cluster_ip_range: ClusterIpRanges,

    /// Where Services' node ports come from
    #[arg(long, value_name = "FIRST-LAST", default_value = DEFAULT_NODE_PORT_RANGE, value_parser = parse_port_range)]
    pub(super) service_node_port_range: RangeInclusive<u16>,

    /// Gives the kubernetes Service this node port
    #[arg(long, value_name = "PORT", default_value_t = 0, hide_default_value = true)]
    pub(super) kubernetes_service_node_port: u16,

    /// This server's address in the kubernetes Service's endpoints. A loopback address is not published
    /// [default: --bind-address]
    #[arg(long, value_name = "IP")]
    pub advertise_address: Option<IpAddr>,

    /// Whether this server keeps the kubernetes Service's endpoints
    #[arg(long, value_name = "TYPE", value_enum, default_value_t = EndpointReconciler::Lease)]
    pub(super) endpoint_reconciler_type: EndpointReconciler,

    /// Calls a webhook's Service at one of its endpoints, rather than at its cluster IP
    #[arg(long, switch(), action = clap::ArgAction::Set, default_value_t = false)]
    pub enable_aggregator_routing: bool,
}

/// The value of `--service-cluster-ip-range`.
#[derive(Clone, Debug)]
pub(super) struct ClusterIpRanges {
    /// Its IP family is the default one of Services.
    pub primary: IpNet,
    /// Of the other IP family, in a dual-stack cluster.
    secondary: Option<IpNet>,
}

/// The value of `--endpoint-reconciler-type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum EndpointReconciler {
    #[value(alias = "master-count")]
    Lease,
    None,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum RangeError {
    #[error("{0:?} is not a CIDR such as 10.96.0.0/16")]
    NotCidr(String),
    #[error("{0} has fewer than 8 addresses")]
    TooSmall(IpNet),
    #[error("give one CIDR, or one of IPv4 and one of IPv6")]
    WrongFamilies,
    #[error("give ports from 1 to 65535, the lower first, such as 30000-32767")]
    WrongPorts,
}

impl Default for Flags {
    fn default() -> Self {
        Self {
            service_cluster_ip_range: parse_ip_ranges(DEFAULT_CLUSTER_IP_RANGE).expect("the default is valid"),
            service_node_port_range: parse_port_range(DEFAULT_NODE_PORT_RANGE).expect("the default is valid"),
            kubernetes_service_node_port: 0,
            advertise_address: None,
            endpoint_reconciler_type: EndpointReconciler::Lease,
            enable_aggregator_routing: false,
        }
    }
}

impl Flags {
    /// The cluster IP of the `kubernetes` Service.
    pub fn kubernetes_address(&self) -> IpAddr {
        self.service_cluster_ip_range.first_address()
    }
}

impl ClusterIpRanges {
    /// The primary range comes first.
    pub fn iter(&self) -> impl Iterator<Item = IpNet> {
        std::iter::once(self.primary).chain(self.secondary)
    }

    /// The address that is kept for the `kubernetes` Service.
    pub fn first_address(&self) -> IpAddr {
        nth_host(self.primary, 0)
    }
}

fn parse_ip_ranges(text: &str) -> Result<ClusterIpRanges, RangeError> {
    let ranges = text.split(',').map(parse_ip_range).collect::<Result<Vec<_>, _>>()?;
    match ranges[..] {
        [primary] => Ok(ClusterIpRanges { primary, secondary: None }),
        [primary, secondary] if primary.addr().is_ipv4() != secondary.addr().is_ipv4() => {
            Ok(ClusterIpRanges { primary, secondary: Some(secondary) })
        }
        _ => Err(RangeError::WrongFamilies),
    }
}

fn parse_ip_range(text: &str) -> Result<IpNet, RangeError> {
    let range = parse_cidr(text.trim()).ok_or_else(|| RangeError::NotCidr(text.to_owned()))?;
    if range.max_prefix_len() - range.prefix_len() < MIN_HOST_BITS {
        return Err(RangeError::TooSmall(range));
    }
    Ok(range.trunc())
}

/// Reads `FIRST-LAST`, `FIRST+OFFSET`, or one port.
fn parse_port_range(text: &str) -> Result<RangeInclusive<u16>, RangeError> {
    let parse = |number: &str| number.trim().parse::<u16>().map_err(|_| RangeError::WrongPorts);
    let (first, second) = text.split_once(['-', '+']).unwrap_or((text, text));
    let first = parse(first)?;
    let second = parse(second)?;
    let last = if text.contains('+') {
        first.checked_add(second).ok_or(RangeError::WrongPorts)?
    } else {
        second
    };
    if first == 0 || last < first {
        return Err(RangeError::WrongPorts);
    }
    Ok(first..=last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn port_ranges_are_read_as_kube_apiserver_reads_them() {
        assert_eq!(["1-5", "1+4", "7"].map(parse_port_range), [Ok(1..=5), Ok(1..=5), Ok(7..=7)]);
        for text in ["", "0-5", "5-1", "65535+1", "1-65536", "1-2-3"] {
            assert!(parse_port_range(text).is_err(), "{text}");
        }
    }

    #[test]
    fn ip_ranges_are_read_as_kube_apiserver_reads_them() {
        let ranges: Vec<_> = parse_ip_ranges("fd00::1/112, 10.0.0.9/24").unwrap().iter().collect();
        assert_eq!(format!("{ranges:?}"), "[fd00::/112, 10.0.0.0/24]");
        for text in ["", "10.0.0.0", "10.0.0.0/30", "10.0.0.0/24,10.1.0.0/24"] {
            assert!(parse_ip_ranges(text).is_err(), "{text}");
        }
    }
}
