//! kube-apiserver's flags for Services.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use keelson_kinds::network::parse_cidr;

const DEFAULT_RANGE: &str = "10.0.0.0/24";
const DEFAULT_PORTS: &str = "30000-32767";
/// A range has room for eight addresses at least.
const MIN_HOST_BITS: u8 = 3;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "services")]
pub struct Flags {
    /// Where Services' cluster IPs come from: one CIDR, or one of each IP family
    #[arg(long, value_name = "CIDR[,CIDR]", default_value = DEFAULT_RANGE, value_parser = ranges)]
    pub(crate) service_cluster_ip_range: Ranges,

    /// Where Services' node ports come from
    #[arg(long, value_name = "FIRST-LAST", default_value = DEFAULT_PORTS, value_parser = ports)]
    pub(crate) service_node_port_range: RangeInclusive<u16>,

    /// Gives the kubernetes Service this node port
    #[arg(long, value_name = "PORT", default_value_t = 0, hide_default_value = true)]
    pub(crate) kubernetes_service_node_port: u16,

    /// This server's address in the kubernetes Service's endpoints [default: --bind-address]
    #[arg(long, value_name = "IP")]
    pub advertise_address: Option<IpAddr>,

    /// Whether this server keeps the kubernetes Service's endpoints
    #[arg(long, value_name = "TYPE", value_enum, default_value_t = Reconciler::Lease)]
    pub(crate) endpoint_reconciler_type: Reconciler,

    /// Calls a webhook's Service at one of its endpoints, rather than at its cluster IP
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, action = clap::ArgAction::Set)]
    #[arg(default_value_t = false, default_missing_value = "true")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub enable_aggregator_routing: bool,
}

/// One or two, of different families.
#[derive(Clone, Debug)]
pub(crate) struct Ranges(pub Vec<IpNet>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Reconciler {
    #[value(alias = "master-count")]
    Lease,
    None,
}

impl Default for Flags {
    fn default() -> Self {
        Self {
            service_cluster_ip_range: ranges(DEFAULT_RANGE).expect("the default is valid"),
            service_node_port_range: ports(DEFAULT_PORTS).expect("the default is valid"),
            kubernetes_service_node_port: 0,
            advertise_address: None,
            endpoint_reconciler_type: Reconciler::Lease,
            enable_aggregator_routing: false,
        }
    }
}

impl Flags {
    /// The cluster IP of the `kubernetes` Service.
    pub fn kubernetes_address(&self) -> IpAddr {
        super::cluster_ips::nth(self.service_cluster_ip_range.0[0], 0)
    }
}

fn ranges(text: &str) -> Result<Ranges, String> {
    let range = |text: &str| match parse_cidr(text.trim()) {
        None => Err(format!("{text:?} is not a CIDR such as 10.96.0.0/16")),
        Some(range) if range.max_prefix_len() - range.prefix_len() < MIN_HOST_BITS => {
            Err(format!("{range} has fewer than 8 addresses"))
        }
        Some(range) => Ok(range.trunc()),
    };
    let ranges = text.split(',').map(range).collect::<Result<Vec<_>, _>>()?;
    match ranges[..] {
        [_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)] => Ok(Ranges(ranges)),
        _ => Err("give one CIDR, or one of IPv4 and one of IPv6".to_owned()),
    }
}

/// `FIRST-LAST`, `FIRST+MORE`, or one port.
pub(crate) fn ports(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let number = |text: &str| text.trim().parse::<u16>().ok();
    let (first, rest) = text.split_once(['-', '+']).unwrap_or((text, text));
    let last = if text.contains('+') {
        number(first).zip(number(rest)).and_then(|(a, b)| a.checked_add(b))
    } else {
        number(rest)
    };
    let range = number(first).zip(last).filter(|(first, last)| (1..=*last).contains(first));
    range
        .map(|(first, last)| first..=last)
        .ok_or("give ports from 1 to 65535, the lower first, such as 30000-32767")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_read_as_upstream_spells_them() {
        assert_eq!(["1-5", "1+4", "7"].map(ports), [Ok(1..=5), Ok(1..=5), Ok(7..=7)]);
        assert!(["", "0-5", "5-1", "65535+1", "1-65536", "1-2-3"].iter().all(|text| ports(text).is_err()));
        assert_eq!(format!("{:?}", ranges("fd00::1/112, 10.0.0.9/24").unwrap().0), "[fd00::/112, 10.0.0.0/24]");
        assert!(
            ["", "10.0.0.0", "10.0.0.0/30", "10.0.0.0/24,10.1.0.0/24"]
                .iter()
                .all(|text| ranges(text).is_err())
        );
    }
}
