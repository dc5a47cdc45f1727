//! TLS for one side, clients or peers. The files are looked at for each new connection, and read again if they changed.

use std::io;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use keelson_settings::{self as settings, Place, Url};
use parking_lot::Mutex;
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_parser::extensions::GeneralName;

use super::socket::{self, Accepted, Stream};
use super::tls_config::Configs;
use crate::Error;

/// Enough of each file's metadata to tell that it was rewritten or replaced.
type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

pub(crate) struct Tls {
    settings: settings::Tls,
    current: Mutex<(Stamps, Option<Configs>)>,
}

impl Tls {
    pub fn new(settings: &settings::Tls) -> Result<Self, Error> {
        let stamps = stamps(settings);
        let used = settings.identity.is_some() || settings.self_signed || settings.trusted_ca.is_some();
        let configs =
            used.then(|| Configs::load(settings)).transpose().map_err(|error| Error::Tls(error.to_string()))?;
        Ok(Self { settings: settings.clone(), current: Mutex::new((stamps, configs)) })
    }

    fn configs(&self) -> io::Result<Configs> {
        let (stamps, mut current) = (stamps(&self.settings), self.current.lock());
        if current.0 != stamps || current.1.is_none() {
            current.0 = stamps;
            match Configs::load(&self.settings) {
                Ok(configs) => {
                    tracing::info!("loaded the certificates again");
                    current.1 = Some(configs);
                }
                // A certificate and its key are rarely replaced in the same instant.
                Err(error) => tracing::warn!(%error, "keeping the certificates from before"),
            }
        }
        current.1.clone().ok_or_else(|| io::Error::other("TLS is not set up"))
    }

    /// Gives the stream and, if certificates name users here, the caller's common name.
    pub async fn accept(&self, accepted: Accepted, secure: bool) -> io::Result<(Stream, Option<Arc<str>>)> {
        let (from, stream) = (accepted.from, accepted.into_stream()?);
        if !secure {
            return Ok((stream, None));
        }
        let config = self.configs()?.server.ok_or_else(|| io::Error::other("there is no certificate to serve"))?;
        let stream = TlsAcceptor::from(config).accept(stream).await?;
        let name = match stream.get_ref().1.peer_certificates().and_then(<[_]>::first) {
            Some(certificate) => self.check(certificate, from).await?,
            None => None,
        };
        Ok((Box::new(stream), name.filter(|_| self.settings.client_cert_auth)))
    }

    /// The limits on a certificate that its authority vouches for. Gives its common name.
    async fn check(&self, der: &CertificateDer<'_>, from: Option<IpAddr>) -> io::Result<Option<Arc<str>>> {
        let settings::Tls { allowed_common_names, allowed_hostnames, checks_address, .. } = &self.settings;
        let (_, certificate) = x509_parser::parse_x509_certificate(der).map_err(io::Error::other)?;
        let name = certificate.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        if !allowed_common_names.is_empty()
            && !allowed_common_names.iter().any(|allowed| Some(allowed.as_str()) == name)
        {
            return Err(io::Error::other(format!("the common name {name:?} is not allowed")));
        }
        let parsed = ParsedCertificate::try_from(der).map_err(io::Error::other)?;
        let is_for =
            |host: &str| ServerName::try_from(host).is_ok_and(|host| verify_server_name(&parsed, &host).is_ok());
        if !allowed_hostnames.is_empty() && !allowed_hostnames.iter().any(|host| is_for(host)) {
            return Err(io::Error::other("the certificate is for none of the allowed host names"));
        }
        let names = certificate.subject_alternative_name().map_err(io::Error::other)?;
        if let Some((from, names)) = from.filter(|_| *checks_address).zip(names)
            && !is_for(&from.to_string())
            && !may_be_at(&names.value.general_names, from).await
        {
            return Err(io::Error::other(format!("the certificate is not for the caller's address, {from}")));
        }
        Ok(name.map(Arc::from))
    }

    pub async fn dial(&self, url: &Url) -> io::Result<Stream> {
        let stream = socket::dial(&url.place).await?;
        if !url.secure {
            return Ok(stream);
        }
        let host = if let Place::Tcp { host, .. } = &url.place { host } else { "localhost" };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(self.configs()?.client).connect(name, stream).await?))
    }
}

/// Whether one of a certificate's DNS names resolves to `address`. A wildcard cannot be resolved, and passes.
async fn may_be_at(names: &[GeneralName<'_>], address: IpAddr) -> bool {
    for name in names {
        let GeneralName::DNSName(host) = name else { continue };
        let found = tokio::net::lookup_host((*host, 0));
        if host.starts_with("*.") || found.await.is_ok_and(|mut found| found.any(|each| each.ip() == address)) {
            return true;
        }
    }
    !names.iter().any(|name| matches!(name, GeneralName::DNSName(_) | GeneralName::IPAddress(_)))
}

fn stamps(settings: &settings::Tls) -> Stamps {
    let pairs = settings.identity.iter().chain(&settings.dial_identity).flat_map(|(cert, key)| [cert, key]);
    let stamp = |metadata: std::fs::Metadata| (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
    pairs.chain(&settings.trusted_ca).chain(&settings.crl).map(|path| path.metadata().ok().map(stamp)).collect()
}
