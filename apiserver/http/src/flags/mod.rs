//! kube-apiserver's flags, and `keelson apiserver`: a server on a remote store.

pub mod feature_gates;
pub mod runtime_config;
mod serving;
mod store;
mod upstream;

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, Command, FromArgMatches};
use keelson_listen::TcpListener;
use keelson_net::command_line;
use keelson_text::flags::GoStyle;

use self::runtime_config::RuntimeConfig;
use crate::{Error, Server};

const DEFAULT_PORT: u16 = 6443;

/// kube-apiserver's flags. Those not listed here are accepted if they only tune, and otherwise refused.
#[derive(clap::Args)]
#[group(skip)]
#[command(args_override_self = true)]
pub struct Flags {
    /// Turns built-in API groups, versions or resources off or on, as in batch/v1=false or apps/v1/daemonsets=false.
    /// The most specific setting wins
    #[arg(long, value_delimiter = ',', value_name = "SETTINGS")]
    runtime_config: Vec<String>,
    /// Feature gates, as NAME=BOOL pairs. A setting that would change how this server behaves is refused
    #[arg(long, value_delimiter = ',', value_name = "SETTINGS")]
    feature_gates: Vec<String>,
    /// Accept pods with privileged containers
    #[arg(long, switch())]
    pub(crate) allow_privileged: Option<bool>,
    #[command(flatten)]
    pub(crate) store: store::StoreFlags,
    #[command(flatten)]
    pub(crate) serving: serving::ServingFlags,
    #[command(flatten)]
    pub(crate) tls: keelson_net::serving::TlsFlags,
    #[command(flatten)]
    pub(crate) authentication: keelson_auth::authn::Flags,
    #[command(flatten)]
    pub(crate) authorization: keelson_auth::authz::Flags,
    #[command(flatten)]
    pub(crate) flow: crate::flow::Flags,
    #[command(flatten)]
    pub(crate) audit: crate::audit::Flags,
    #[command(flatten)]
    pub(crate) encryption: keelson_storage::encryption::Flags,
    #[command(flatten)]
    pub(crate) admission: keelson_admission::Flags,
    #[command(flatten)]
    pub(crate) services: keelson_resources::services::Flags,
    #[command(flatten)]
    pub(crate) controllers: crate::controllers::ControllerFlags,
    #[command(flatten)]
    pub(crate) upstream: upstream::InertFlags,
    /// Set by [`Flags::read_only`], and not by a flag.
    #[arg(skip)]
    pub(crate) read_only: bool,
}

impl Flags {
    /// Parses a command line without the program's name. If a flag that takes one value is repeated, the last counts.
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let command = Self::augment_args(Command::new("apiserver").no_binary_name(true));
        let arguments = command_line::normalise(&command, arguments);
        Self::from_arg_matches(&command.try_get_matches_from(arguments)?)
    }

    /// Refuses the settings that this server would otherwise accept and not obey.
    pub(crate) fn validate(&self) -> Result<(), Error> {
        self.upstream.validate()?;
        feature_gates::validate(&self.feature_gates).map_err(Error::FeatureGates)?;
        self.runtime_config()?;
        Ok(())
    }

    pub(crate) fn runtime_config(&self) -> Result<RuntimeConfig, Error> {
        RuntimeConfig::new(&self.runtime_config).map_err(Error::RuntimeConfig)
    }

    /// Where to listen. A server that advertises itself to other hosts must be open to them, as kubeadm expects.
    pub fn bind_address(&self) -> IpAddr {
        match (self.serving.bind_address, self.services.advertise_address) {
            (Some(address), _) => address,
            (None, Some(IpAddr::V4(advertised))) if !advertised.is_loopback() => Ipv4Addr::UNSPECIFIED.into(),
            (None, Some(IpAddr::V6(advertised))) if !advertised.is_loopback() => Ipv6Addr::UNSPECIFIED.into(),
            (None, _) => Ipv4Addr::LOCALHOST.into(),
        }
    }

    /// The address that the server gives as its own. Returns `None` if the flags name no specific address.
    pub fn advertise_address(&self) -> Option<IpAddr> {
        let mut candidates = self.services.advertise_address.into_iter().chain([self.bind_address()]);
        candidates.find(|address| !address.is_unspecified())
    }

    /// The value of `--secure-port`, without its default.
    pub fn secure_port(&self) -> Option<u16> {
        self.serving.secure_port
    }

    /// Whether `--etcd-servers` is given.
    pub fn names_a_store(&self) -> bool {
        !self.store.etcd_servers.is_empty()
    }

    /// The names and addresses by which clients may call, for a certificate that is made for this server.
    pub fn host_names(&self) -> Vec<String> {
        let bind_address = self.bind_address();
        let mut addresses = vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into(), bind_address];
        addresses.extend(self.services.advertise_address);
        let mut names = vec!["localhost".to_owned()];
        if let Some(host) = &self.serving.external_hostname {
            // The flag's value may include a port.
            match host.parse::<http::uri::Authority>() {
                Ok(authority) => names.push(authority.host().to_owned()),
                Err(_) => names.push(host.clone()),
            }
        }
        if bind_address.is_unspecified() {
            match if_addrs::get_if_addrs() {
                Ok(interfaces) => addresses.extend(interfaces.iter().map(if_addrs::Interface::ip)),
                Err(error) => tracing::warn!(%error, "cannot list this host's addresses for the certificate"),
            }
        }
        if !bind_address.is_loopback() {
            // Pods call through the `kubernetes` Service.
            addresses.push(self.services.kubernetes_address());
            names.extend(["kubernetes", "kubernetes.default", "kubernetes.default.svc"].map(str::to_owned));
        }
        names.extend(addresses.iter().filter(|address| !address.is_unspecified()).map(IpAddr::to_string));
        names
    }

    /// Makes a server that shows a store as it is: it writes nothing, calls none of the cluster's webhooks, and runs no
    /// controller.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        self.read_only = true;
        self.store.etcd_compaction_interval = Duration::ZERO;
        self
    }
}

/// Runs a server on the store that the flags name, until `shutdown` completes. `when_ready` is called once it serves.
pub async fn run(flags: Flags, when_ready: impl FnOnce(), shutdown: impl Future<Output = ()>) -> Result<(), Error> {
    if !flags.names_a_store() {
        return Err(Error::NoStore);
    }
    let store = flags.store.client(&flags.store.etcd_servers)?;
    let address = SocketAddr::new(flags.bind_address(), flags.secure_port().unwrap_or(DEFAULT_PORT));
    let listener = TcpListener::bind(address).map_err(|cause| Error::Listen { address, cause })?;
    let address = listener.address();

    let mut shutdown = pin!(shutdown);
    let server = tokio::select! {
        server = Server::start(flags, listener, Arc::new(store)) => server?,
        () = &mut shutdown => return Ok(()),
    };
    tracing::info!("serving the Kubernetes API on https://{address}");
    when_ready();
    shutdown.await;
    server.stop().await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> Flags {
        Flags::parse(line.split_whitespace().map(OsString::from)).unwrap()
    }

    #[test]
    fn the_server_leaves_loopback_only_when_a_flag_says_so() {
        for (line, expected) in [
            ("", "127.0.0.1"),
            ("--advertise-address= --bind-address=", "127.0.0.1"),
            ("--advertise-address=127.0.0.1", "127.0.0.1"),
            ("--advertise-address=::1", "127.0.0.1"),
            ("--advertise-address=192.0.2.1", "0.0.0.0"),
            ("--advertise-address=2001:db8::1", "::"),
            ("--advertise-address=192.0.2.1 --bind-address=127.0.0.1", "127.0.0.1"),
            ("--bind-address=192.0.2.2", "192.0.2.2"),
        ] {
            assert_eq!(flags(line).bind_address().to_string(), expected, "{line}");
        }
    }

    #[test]
    fn a_certificate_covers_each_way_to_the_server() {
        let line =
            "--advertise-address=192.0.2.1 --external-hostname=api.example --service-cluster-ip-range=10.9.0.0/16";
        let names = flags(line).host_names();
        for expected in ["127.0.0.1", "192.0.2.1", "api.example", "10.9.0.1", "kubernetes.default.svc"] {
            assert!(names.iter().any(|name| name == expected), "{expected} is not in {names:?}");
        }
    }
}
