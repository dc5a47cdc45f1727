//! The flags that say where objects are kept.

use std::path::PathBuf;
use std::time::Duration;

use keelson_api::client::{Client, Options};
use keelson_api::tls::client_config;
use keelson_text::flags::GoStyle;
use keelson_text::go::parse_duration;

use crate::Error;

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub struct StoreFlags {
    /// The store's client URLs, separated by commas. Calls fail over between the URLs. Required, except under `keelson
    /// up`
    #[arg(long, value_delimiter = ',', value_name = "URLS")]
    pub etcd_servers: Vec<String>,
    /// Resources to keep in other stores, each as GROUP/RESOURCE#URL;URL, such as /events#https://a:2379;https://b:2379
    #[arg(long, value_delimiter = ',', value_parser = Override::parse, value_name = "OVERRIDES")]
    pub etcd_servers_overrides: Vec<Override>,
    /// The certificate authorities that verify the stores' certificates
    #[arg(long, file())]
    etcd_cafile: Option<PathBuf>,
    /// The client certificate for TLS to the stores
    #[arg(long, requires = "etcd_keyfile", file())]
    etcd_certfile: Option<PathBuf>,
    /// The private key of --etcd-certfile
    #[arg(long, requires = "etcd_certfile", file())]
    etcd_keyfile: Option<PathBuf>,
    /// The prefix of every key in the store
    #[arg(long, default_value = "/registry", value_name = "PREFIX")]
    pub etcd_prefix: String,
    /// How often to compact the store's history. With 0, this server never compacts
    #[arg(long, default_value = "5m", value_parser = parse_duration, value_name = "DURATION")]
    pub etcd_compaction_interval: Duration,
    /// How long an Event is kept after its last change
    #[arg(long, default_value = "1h", value_parser = parse_duration, value_name = "DURATION")]
    pub event_ttl: Duration,
}

/// A resource that is kept in a store of its own.
#[derive(Clone)]
pub struct Override {
    pub group: String,
    pub plural: String,
    pub servers: Vec<String>,
}

impl Override {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let usage = "it must be GROUP/RESOURCE#URL;URL, with an empty GROUP for the core group";
        let (resource, servers) = text.split_once('#').ok_or(usage)?;
        let (group, plural) = resource.split_once('/').filter(|(_, plural)| !plural.is_empty()).ok_or(usage)?;
        Ok(Self {
            group: group.into(),
            plural: plural.into(),
            servers: servers.split(';').map(Into::into).collect(),
        })
    }
}

impl StoreFlags {
    /// A client for the store at `servers`. It connects when it is first used.
    pub fn client(&self, servers: &[String]) -> Result<Client, Error> {
        let ca = self.etcd_cafile.as_deref();
        let certificate = self.etcd_certfile.as_deref();
        let mut tls = None;
        if ca.is_some() || certificate.is_some() {
            tls = Some(client_config(ca, certificate, self.etcd_keyfile.as_deref()).map_err(Error::StoreTls)?);
        }
        // With `require_leader`, a member without a leader ends our watches instead of leaving the caches stale.
        let options = Options { endpoints: servers.to_vec(), tls, require_leader: true, ..Options::default() };
        Client::new(options).map_err(Error::StoreEndpoints)
    }
}
