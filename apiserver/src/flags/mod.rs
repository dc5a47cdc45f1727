//! `keelson apiserver`: a server on a remote store, set up by kube-apiserver's flags.

mod upstream;

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use keelson_api::client::{Client, Options};
use keelson_api::tls::client_config;
use keelson_pki::Authority;
use tokio::net::TcpListener;

use crate::server::{Config, Error, Server};

/// kube-apiserver's flags. Those not listed here are accepted if they only tune, and otherwise refused.
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Flags {
    /// The store's client URLs, separated by commas
    #[arg(long, required = true, value_delimiter = ',', value_name = "URLS")]
    etcd_servers: Vec<String>,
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
    etcd_prefix: String,
    /// How often to compact the store's history; 0 for never
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration, value_name = "DURATION")]
    etcd_compaction_interval: Duration,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1", value_name = "IP")]
    bind_address: IpAddr,
    /// The port to listen on
    #[arg(long, default_value_t = 6443, value_name = "PORT")]
    secure_port: u16,
    /// Where apiserver.crt and apiserver.key are, or are made, if --tls-cert-file is not given
    #[arg(long, default_value = "/var/run/kubernetes", value_name = "DIR")]
    cert_dir: PathBuf,
    /// The server's certificate chain
    #[arg(long, requires = "tls_private_key_file", value_name = "FILE")]
    tls_cert_file: Option<PathBuf>,
    /// The key of --tls-cert-file
    #[arg(long, requires = "tls_cert_file", value_name = "FILE")]
    tls_private_key_file: Option<PathBuf>,
    /// The authorities of client certificates
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,
    /// Finish deleting namespaces, which is otherwise left to a controller manager
    #[arg(long, env = "KEELSON_CONTROLLERS")]
    keelson_controllers: bool,
    #[command(flatten)]
    upstream: upstream::Given,
}

/// Serves until `shutdown` completes.
pub async fn run(flags: Flags, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
    flags.upstream.judge()?;
    let (config, store) = (flags.config()?, flags.store()?);
    if config.client_ca_file.is_none() {
        tracing::warn!("without --client-ca-file nobody can log in");
    }
    let address = SocketAddr::new(flags.bind_address, flags.secure_port);
    let cannot_listen = |error| Error::new(format!("cannot listen on {address}: {error}"));
    let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;

    let mut shutdown = pin!(shutdown);
    let server = tokio::select! {
        server = Server::start(config, listener, Arc::new(store)) => server?,
        () = &mut shutdown => return Ok(()),
    };
    tracing::info!("serving the Kubernetes API on https://{address}");
    shutdown.await;
    server.stop().await;
    Ok(())
}

impl Flags {
    fn config(&self) -> Result<Config, Error> {
        let given = self.tls_cert_file.clone().zip(self.tls_private_key_file.clone());
        let (cert_file, key_file) = given.map_or_else(|| self.pair_in_cert_dir(), Ok)?;
        Ok(Config {
            cert_file,
            key_file,
            client_ca_file: self.client_ca_file.clone(),
            prefix: self.etcd_prefix.clone(),
            compaction_interval: self.etcd_compaction_interval,
            finish_namespaces: self.keelson_controllers,
        })
    }

    /// A pair that is there is the user's, and is never touched. One that we make is followed by its authority, so
    /// that clients can trust the file itself, as they do upstream's.
    fn pair_in_cert_dir(&self) -> Result<(PathBuf, PathBuf), Error> {
        let [cert_file, key_file] = ["apiserver.crt", "apiserver.key"].map(|name| self.cert_dir.join(name));
        if !cert_file.exists() {
            let made = self.cert_dir.join("self-signed");
            if fs::read(&key_file).is_ok_and(|key| Some(key) != fs::read(made.join("apiserver.key")).ok()) {
                let (cert, key) = (cert_file.display(), key_file.display());
                return Err(Error::new(format!("{key} has no {cert} beside it; add that, or remove the key")));
            }
            let make = || {
                let authority = Authority::open(&made, "ca", "keelson-apiserver")?;
                let address = self.bind_address.to_string();
                let pair = authority.server("apiserver", &["localhost", "127.0.0.1", "::1", &address])?;
                keelson_pki::write_private(&key_file, &pair.key_pem)?;
                keelson_pki::write_private(&cert_file, &(pair.cert_pem + authority.cert_pem()))
            };
            make().map_err(|error| Error::new(format!("cannot make a certificate in --cert-dir: {error}")))?;
        }
        Ok((cert_file, key_file))
    }

    fn store(&self) -> Result<Client, Error> {
        let [ca, cert, key] = [&self.etcd_cafile, &self.etcd_certfile, &self.etcd_keyfile].map(Option::as_deref);
        let tls = ca.or(cert).map(|_| client_config(ca, cert, key)).transpose().map_err(Error::new)?;
        // A member that is cut off from its leader then ends our watches instead of leaving the caches stale.
        let options = Options { endpoints: self.etcd_servers.clone(), tls, require_leader: true, ..Options::default() };
        Client::new(options).map_err(|error| Error::new(format!("--etcd-servers: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn a_lone_key_in_the_cert_dir_is_replaced_only_if_it_is_ours() {
        let directory = tempfile::tempdir().unwrap();
        let arguments = ["apiserver", "--etcd-servers=unused", "--cert-dir", directory.path().to_str().unwrap()];
        let matches = Flags::augment_args(Command::new("apiserver")).get_matches_from(arguments);
        let flags = Flags::from_arg_matches(&matches).unwrap();
        let (cert, key) = flags.pair_in_cert_dir().unwrap();
        fs::remove_file(&cert).unwrap();
        flags.pair_in_cert_dir().unwrap();

        fs::remove_file(&cert).unwrap();
        fs::write(&key, "mine").unwrap();
        assert!(flags.pair_in_cert_dir().unwrap_err().to_string().contains("apiserver.key has no"));
        assert_eq!(fs::read_to_string(key).unwrap(), "mine");
    }
}
