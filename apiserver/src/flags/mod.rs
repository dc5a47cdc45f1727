//! kube-apiserver's flags, and `keelson apiserver`: a server on a remote store.

mod serving;
mod store;
mod upstream;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use clap::{Args, Command, FromArgMatches};
use keelson_inputs::GoStyle;
use keelson_model::table::Names;
use keelson_net::TcpListener;

use crate::server::{Error, Server};

/// kube-apiserver's flags. Those not listed here are accepted if they only tune, and otherwise refused.
#[derive(clap::Args)]
#[group(skip)]
#[command(args_override_self = true)]
pub struct Flags {
    /// Turns built-in APIs off or on, as in batch/v1=false or apps/v1/daemonsets=false
    #[arg(long, value_delimiter = ',', value_name = "SETTINGS")]
    pub(crate) runtime_config: Vec<String>,
    /// Accept pods with privileged containers
    #[arg(long, switch())]
    pub(crate) allow_privileged: Option<bool>,
    #[command(flatten)]
    pub(crate) store: store::StoreFlags,
    #[command(flatten)]
    pub(crate) serving: serving::ServingFlags,
    #[command(flatten)]
    pub(crate) tls: keelson_authn::TlsFlags,
    #[command(flatten)]
    pub(crate) authentication: keelson_authn::Flags,
    #[command(flatten)]
    pub(crate) authorization: keelson_authz::Flags,
    #[command(flatten)]
    pub(crate) flow: keelson_flow::Flags,
    #[command(flatten)]
    pub(crate) audit: keelson_audit::Flags,
    #[command(flatten)]
    pub(crate) encryption: keelson_encryption::Flags,
    #[command(flatten)]
    pub(crate) admission: keelson_admission::Flags,
    #[command(flatten)]
    pub(crate) services: keelson_services::Flags,
    #[command(flatten)]
    pub(crate) controllers: crate::controllers::ControllerFlags,
    #[command(flatten)]
    pub(crate) upstream: upstream::Given,
    #[arg(skip)]
    pub(crate) read_only: bool,
}

impl Flags {
    /// Of a repeated flag that takes one value, the last counts.
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let command = Self::augment_args(Command::new("apiserver").no_binary_name(true));
        Self::from_arg_matches(&command.try_get_matches_from(arguments)?)
    }

    /// For looking at a store as it is: the server writes nothing, calls no webhook of the cluster's, and runs no
    /// controller.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        (self.read_only, self.store.etcd_compaction_interval) = (true, std::time::Duration::ZERO);
        self
    }
}

/// Serves until `shutdown` completes.
pub async fn run(flags: Flags, when_ready: impl FnOnce(), shutdown: impl Future<Output = ()>) -> Result<(), Error> {
    if flags.store.etcd_servers.is_empty() {
        return Err(Error::new("--etcd-servers must be given"));
    }
    let store = flags.store.client(&flags.store.etcd_servers)?;
    let address = SocketAddr::new(flags.serving.bind_address, flags.serving.secure_port);
    let cannot_listen = |error| Error::new(format!("cannot listen on {address}: {error}"));
    let listener = TcpListener::bind(address).map_err(cannot_listen)?;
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

/// The narrowest setting that covers a resource decides. Without one it is on.
pub fn is_enabled(runtime_config: &[String], names: &Names) -> bool {
    let setting = |wanted: &str| {
        let mut settings = runtime_config.iter().rev().map(|each| each.split_once('=').unwrap_or((each, "true")));
        let found = settings.find(|(key, _)| key.trim().replace("api/v1", "v1").trim_start_matches('/') == wanted);
        found.map(|(_, value)| value.trim() != "false")
    };
    let level = if names.version().contains("beta") { "api/beta" } else { "api/ga" };
    let keys = [&format!("{}/{}", names.api_version, names.plural), &names.api_version, level, "api/all"];
    keys.into_iter().find_map(setting).unwrap_or(true)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_narrowest_runtime_setting_decides() {
        let config = ["api/all=false", "api/v1", "apps/v1=true", "apps/v1/daemonsets=false"].map(str::to_owned);
        let enabled = ["pods", "deployments", "daemonsets", "jobs"].map(|plural| {
            let names = keelson_model::table::resources().iter().find(|names| names.plural == plural);
            super::is_enabled(&config, names.unwrap())
        });
        assert_eq!(enabled, [true, true, false, false]);
    }
}
