//! The server's side of a TLS handshake, with certificates that follow their files.
//!
//! The handshake checks only that a client holds its certificate's key. The chain is judged afterwards, so that a
//! stranger gets a 401 that a person can read instead of a TLS alert.

mod options;

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use keelson_model::names::dns_subdomain;
use keelson_net::inputs::files::{REFRESH_PERIOD, Watched, about};
use keelson_tls::{Certificate, ClientVerifier, identity, parse_certificates, parse_private_key};
use rustls::server::Acceptor;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ConfigBuilder, DistinguishedName, ServerConfig, WantsVerifier};
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use self::options::PairFiles;
use crate::authn::{Authenticator, Peer};

pub use options::TlsFlags;

pub struct Tls {
    /// The default one, then those of `--tls-sni-cert-key`.
    pairs: Vec<(PairFiles, Watched<CertifiedKey>)>,
    base: ConfigBuilder<ServerConfig, WantsVerifier>,
    protocols: Vec<Vec<u8>>,
    authenticator: Arc<Authenticator>,
    current: ArcSwap<Configs>,
}

#[derive(Default)]
struct Configs {
    /// In the order of the pairs.
    each: Vec<Arc<ServerConfig>>,
    by_name: HashMap<String, usize>,
    authorities: Vec<DistinguishedName>,
}

impl Tls {
    pub fn new(
        cert: &Path,
        key: &Path,
        flags: &TlsFlags,
        authenticator: Arc<Authenticator>,
    ) -> Result<Arc<Self>, String> {
        let default = PairFiles { cert: cert.into(), key: key.into(), names: Vec::new() };
        let watch = |files: PairFiles| {
            let pair = Watched::new(vec![files.cert.clone(), files.key.clone()], |contents| load(&files, contents))?;
            Ok::<_, String>((files, pair))
        };
        let pairs = [default]
            .into_iter()
            .chain(flags.tls_sni_cert_key.iter().cloned())
            .map(watch)
            .collect::<Result<_, _>>()?;
        let tls = Self {
            pairs,
            base: flags.base()?,
            protocols: flags.protocols(),
            authenticator,
            current: ArcSwap::default(),
        };
        tls.configure();
        Ok(Arc::new(tls))
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<(TlsStream<TcpStream>, Peer)> {
        let address = socket.local_addr()?.ip().to_canonical();
        let started = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        // A client that dials an IP address sends no name.
        let name = started.client_hello().server_name().map_or_else(|| address.to_string(), str::to_owned);
        let config = self.current.load().choose(&name);
        let stream = started.into_stream(config).await?;
        let peer = Peer::new(stream.get_ref().1.peer_certificates().unwrap_or_default());
        Ok((stream, peer))
    }

    /// Reloads certificates whose files change. It never ends.
    pub async fn maintain(self: Arc<Self>) {
        loop {
            tokio::time::sleep(REFRESH_PERIOD).await;
            let mut changed = false;
            for (files, pair) in &self.pairs {
                changed |= pair.refresh(|contents| load(files, contents));
            }
            let names = self.authenticator.certificates.authority_names();
            let current = self.current.load();
            if changed
                || !names
                    .iter()
                    .map(AsRef::<[u8]>::as_ref)
                    .eq(current.authorities.iter().map(AsRef::<[u8]>::as_ref))
            {
                self.configure();
            }
        }
    }

    fn configure(&self) {
        let authorities = self.authenticator.certificates.authority_names();
        let verifier = Arc::new(ClientVerifier::deferring(authorities.clone()));
        let config = |(_, pair): &(_, Watched<CertifiedKey>)| {
            let resolver = Arc::new(SingleCertAndKey::from(Arc::clone(&pair.get())));
            let builder = self.base.clone().with_client_cert_verifier(Arc::clone(&verifier) as _);
            let mut config = builder.with_cert_resolver(resolver);
            config.alpn_protocols.clone_from(&self.protocols);
            Arc::new(config)
        };
        // Names on the command line come before those in certificates, and earlier pairs before later ones.
        let named = self.pairs.iter().enumerate().skip(1);
        let given = named.clone().map(|(index, (files, _))| (index, files.names.clone()));
        let unnamed = named.filter(|(_, (files, _))| files.names.is_empty());
        let mut by_name = HashMap::new();
        for (index, names) in given.chain(unnamed.map(|(index, (_, pair))| (index, names_in(&pair.get().cert[0])))) {
            for name in names {
                by_name.entry(name.to_ascii_lowercase()).or_insert(index);
            }
        }
        self.current
            .store(Arc::new(Configs { each: self.pairs.iter().map(config).collect(), by_name, authorities }));
    }
}

impl Configs {
    fn choose(&self, name: &str) -> Arc<ServerConfig> {
        let wildcard = || self.by_name.get(&format!("*.{}", name.split_once('.')?.1));
        Arc::clone(&self.each[self.by_name.get(name).or_else(wildcard).copied().unwrap_or(0)])
    }
}

fn load(files: &PairFiles, contents: &[Vec<u8>]) -> Result<CertifiedKey, String> {
    let chain = parse_certificates(&contents[0]).map_err(|why| about(&files.cert, why))?;
    let key = parse_private_key(&contents[1]).map_err(|why| about(&files.key, why))?;
    identity(chain, key)
        .map_err(|error| format!("cannot serve TLS with {} and {}: {error}", files.cert.display(), files.key.display()))
}

/// Its DNS names, and its common name if that is one. IP addresses are left out, as a proxy may hide the one dialled.
fn names_in(der: &[u8]) -> Vec<String> {
    let Ok(certificate) = Certificate::parse(der) else {
        return Vec::new();
    };
    let is_host_name = |name: &&str| dns_subdomain(name).is_ok() && name.parse::<std::net::IpAddr>().is_err();
    let common = certificate.common_name().filter(is_host_name).map(str::to_owned);
    common.into_iter().chain(certificate.dns_names().iter().cloned()).collect()
}
