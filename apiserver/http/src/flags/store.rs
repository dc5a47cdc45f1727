//! The flags that say where objects are kept.

use std::path::PathBuf;
use std::time::Duration;

use keelson_api::client::{Client, Options};
use keelson_api::tls::client_config;

use crate::Error;

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub struct StoreFlags {
    /// The store's client URLs, separated by commas
    #[arg(long, value_delimiter = ',', value_name = "URLS")]
    pub etcd_servers: Vec<String>,
    /// Resources that are kept in other stores, each as GROUP/RESOURCE#URL;URL
    #[arg(long, value_delimiter = ',', value_parser = Override::parse, value_name = "OVERRIDES")]
    pub etcd_servers_overrides: Vec<Override>,
    /// The authorities of the store's certificate
    #[arg(long, value_name = "FILE")]
    etcd_cafile: Option<PathBuf>,
    /// The certificate to show to the store
    #[arg(long, requires = "etcd_keyfile", value_name = "FILE")]
    etcd_certfile: Option<PathBuf>,
    /// The key of --etcd-certfile
    #[arg(long, requires = "etcd_certfile", value_name = "FILE")]
    etcd_keyfile: Option<PathBuf>,
    /// What every key in the store begins with
    #[arg(long, default_value = "/registry", value_name = "PREFIX")]
    pub etcd_prefix: String,
    /// How often to compact the store's history; 0 for never
    #[arg(long, default_value = "5m", value_parser = keelson_text::go::parse_duration, value_name = "DURATION")]
    pub etcd_compaction_interval: Duration,
    /// How long an Event is kept after its last change
    #[arg(long, default_value = "1h", value_parser = keelson_text::go::parse_duration, value_name = "DURATION")]
    pub event_ttl: Duration,
}

#[derive(Clone)]
pub struct Override {
    pub group: String,
    pub plural: String,
    pub servers: Vec<String>,
}

impl Override {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let form = "it must be GROUP/RESOURCE#URL;URL, with an empty GROUP for the core group";
        let (resource, servers) = text.split_once('#').ok_or(form)?;
        let (group, plural) = resource.split_once('/').filter(|parts| !parts.1.is_empty()).ok_or(form)?;
        Ok(Self {
            group: group.into(),
            plural: plural.into(),
            servers: servers.split(';').map(Into::into).collect(),
        })
    }
}

impl StoreFlags {
    pub fn client(&self, servers: &[String]) -> Result<Client, Error> {
        let [ca, cert, key] = [&self.etcd_cafile, &self.etcd_certfile, &self.etcd_keyfile].map(Option::as_deref);
        let tls = ca.or(cert).map(|_| client_config(ca, cert, key)).transpose().map_err(Error::new)?;
        // A member that is cut off from its leader then ends our watches instead of leaving the caches stale.
        let options = Options { endpoints: servers.to_vec(), tls, require_leader: true, ..Options::default() };
        Client::new(options).map_err(|error| Error::new(format!("--etcd-servers: {error}")))
    }
}
